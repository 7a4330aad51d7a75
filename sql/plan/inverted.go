package plan

import (
	"github.com/spandreldb/spandrel/sql/builtin/inverted"
	"github.com/spandreldb/spandrel/sql/tree"
)

// searchShare is the guess at the rows that a search of documents or arrays finds.
const searchShare = 0.01

// searches returns the ways to read a condition as a search of one of its operands for the other.
func searches(e *tree.Expr) (found []tree.KeySearch) {
	if e.Op != tree.Call || len(e.Args) != 2 || e.CallsRoutine() {
		return nil
	}
	for side, arg := range e.Args {
		key := arg.Bare()
		if operator := inverted.Operator(e.Func.Func.Name, key.Type, side == 1); operator != "" && key.Type.Base().Is(arg.Type.Base()) {
			found = append(found, tree.KeySearch{Key: key, Operator: operator, Operand: e.Args[1-side]})
		}
	}
	return found
}

// narrows reports false for a search that is known to name no term, such as by a path with no equality.
func narrows(s tree.KeySearch) bool {
	return !isConst(s.Operand) || s.Operand.Value.IsNull() || inverted.Column{Type: s.Key.Type}.Search(s.Operator, s.Operand.Value) != nil
}

// searchAccess returns the access to scan through an inverted index, if any condition can use it. All are still tested.
func (p *planner) searchAccess(scan *tree.Scan, index *tree.Index, conditions []*tree.Expr) (a access, ok bool) {
	own := tree.Output(scan)
	// The path has no keys, because it yields its rows in no order of theirs.
	a = access{path: &tree.Path{Index: &tree.Index{Index: index.Index}}, read: scan.TableRows, residual: conditions}
	if index.Predicate != nil {
		if !tree.Implies(conditions, index.Predicate) {
			return a, false
		}
		a.read *= p.selectivity(index.Predicate)
	}
	keys := make([]*tree.Expr, len(index.Keys))
	for i, k := range index.Keys {
		keys[i] = k.Expr.Bare()
	}
	for _, e := range conditions {
		for _, s := range searches(e) {
			if s.Place = tree.IndexOf(keys, s.Key); s.Place >= 0 && !tree.Uses(s.Operand).Meets(own) && !s.Operand.Volatile() && !s.Operand.HasSubquery() {
				if a.path.Searches = append(a.path.Searches, s); narrows(s) {
					a.read *= p.selectivity(e)
				}
			}
		}
	}
	cost := float64(1+len(a.path.Searches))*requestCost + a.read*(1+fetchCost+testCost*float64(len(conditions)))
	a.Estimate = estimate(scan.TableRows*p.selectivity(conditions...), cost)
	return a, len(a.path.Searches) > 0
}
