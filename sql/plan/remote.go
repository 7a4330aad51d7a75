package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// leastPushdown is the fewest rows of a scan for which sending a fragment pays.
	leastPushdown = 200
	// leastReduction is how many rows a group must have, on average, for summaries to pay.
	leastReduction = 3
	// mostSifting is the most rows of a hash table whose keys are worth sending to the ranges.
	mostSifting = 100_000
)

// pushToRanges says what of the work just above each large scan the ranges can do.
func (p *planner) pushToRanges(q *tree.Query) {
	tree.Walk(q.Rel, func(r tree.Rel) {
		scan, conditions := tree.FilteredScan(r)
		var aggregate *tree.Aggregate
		runs := 1.0
		switch r := r.(type) {
		case *tree.Aggregate:
			scan, conditions = tree.FilteredScan(r.Input)
			aggregate = r
		case *tree.Join:
			if r.Method == tree.Lookup || r.Method == tree.Batched {
				scan, conditions = tree.FilteredScan(r.Right)
				runs = rowsOf(r.Left)
			}
			if scan != nil && r.Method == tree.Lookup {
				_, conditions = partition(r.On, usesOuter(tree.Output(scan)))
			}
		}
		if scan != nil && scan.Pushdown == nil && (runs*scan.Rows >= leastPushdown || scan.Path == nil && scan.FamilyRows >= leastPushdown) {
			p.pushToScan(scan, conditions, aggregate)
		}
	})
	tree.Walk(q.Rel, sift)
}

// sift has the ranges leave out the rows that a hash join would drop, if that is many of them.
func sift(r tree.Rel) {
	j, ok := r.(*tree.Join)
	if !ok || j.Method != tree.Hash || j.Kind != tree.Inner && j.Kind != tree.Semi && j.Kind != tree.Right || len(j.LeftKeys) == 0 ||
		j.Rows > rowsOf(j.Left)/2 || rowsOf(j.Right) > mostSifting || tree.Volatile(j.Left) {
		return
	}
	for below := j.Left; ; below = *tree.Inputs(below)[0] {
		switch r := below.(type) {
		case *tree.Filter, *tree.Compute:
			continue
		case *tree.Join:
			if r.Kind != tree.Right && r.Kind != tree.Full {
				continue
			}
		case *tree.Scan:
			own := tree.Output(r)
			if key := j.LeftKeys[0]; r.Pushdown != nil && tree.Uses(key).Meets(own) && tree.Uses(key).Within(own) && portable(key, own) && portableType(j.KeyTypes[0]) {
				r.Pushdown.Sifters, j.Sifts = append(r.Pushdown.Sifters, j), true
			}
		}
		return
	}
}

func (p *planner) pushToScan(scan *tree.Scan, conditions []*tree.Expr, aggregate *tree.Aggregate) {
	r, path, own := scan.Table, scan.Path, tree.Output(scan)
	if r.Virtual || r.Partitioning != nil || path != nil && !path.InKeyOrder() {
		return
	}
	secondary := path != nil && path.Index.Storage != r.Storage
	if secondary && table.Covers(r, path.Index.Index, scan.Wanted()) || slices.ContainsFunc(conditions, (*tree.Expr).Volatile) {
		return
	}
	sent, stay := partition(conditions, func(e *tree.Expr) bool { return portable(e, own) })
	if aggregate != nil && (len(stay) > 0 || secondary || path != nil && path.Single || !p.summarizable(aggregate, own)) {
		aggregate = nil
	}
	if aggregate != nil || len(sent) > 0 || len(scan.Wanted()) < len(scan.Columns) || scan.FamilyRows > 0 && !secondary {
		scan.Pushdown = &tree.Pushdown{Conditions: sent, Aggregate: aggregate}
	}
}

func portableType(t *types.Type) bool {
	return t.OID < catalog.FirstUserOID && t.Kind != types.KindPseudo && t.Category != types.CategoryComposite
}

func portableFunc(m *builtin.Match) bool {
	f := m.Func
	return f.OID < catalog.FirstUserOID && f.Schema == "pg_catalog" && f.Volatility == builtin.Immutable && !f.Variadic &&
		!slices.ContainsFunc(m.Params, func(p builtin.Param) bool { return !portableType(p.Type) })
}

// portable reports whether another node can evaluate e over the given columns, once this one has computed the parts that use none of them.
func portable(e *tree.Expr, own *tree.Set) bool {
	if !portableType(e.Type) {
		return false
	}
	if !tree.Uses(e).Meets(own) {
		return e.Find(func(e *tree.Expr) bool {
			return e.Sub != nil || e.OwnVolatility() == builtin.Volatile || e.CallsRoutine() || e.Type.Domain != nil
		}) == nil
	}
	switch e.Op {
	case tree.Ref:
		return e.Column.Table != nil
	case tree.Cast:
		// The text of a float or of bytes depends on settings.
		printed := e.Type.Category == types.CategoryString && e.Args[0].Type.Category != types.CategoryString
		if e.Cast.Volatility != builtin.Immutable || e.Typmod >= 0 || printed || e.Type.Elem != nil {
			return false
		}
	case tree.Call, tree.Same, tree.Any, tree.All:
		if !portableFunc(e.Func) {
			return false
		}
	case tree.And, tree.Or, tree.Not, tree.IsTrue, tree.IsNull, tree.Case, tree.Coalesce, tree.Greatest, tree.Least, tree.Array:
	default:
		return false
	}
	return !slices.ContainsFunc(e.Args, func(arg *tree.Expr) bool { return !portable(arg, own) })
}

func (p *planner) summarizable(a *tree.Aggregate, own *tree.Set) bool {
	possible := a.Sets == nil && !a.Streaming && a.Rows*leastReduction <= max(rowsOf(a.Input), leastReduction)
	tree.EachExpr(a, func(e *tree.Expr) { possible = possible && portable(e, own) })
	return possible && !slices.ContainsFunc(a.Calls, func(c *tree.AggregateCall) bool {
		if c.Distinct || len(c.Order) > 0 || !portableFunc(c.Func) || !portableType(c.Func.Result) {
			return true
		}
		_, partial := c.Func.Func.Aggregate.New(c.Func.Call(p.call, c.Collation)).(builtin.Partial)
		return !partial
	})
}
