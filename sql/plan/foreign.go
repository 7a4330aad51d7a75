package plan

import (
	"cmp"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// foreignRequestCost is a query to another server, and transferCost a row that comes from there.
	foreignRequestCost, transferCost = 2000, 5
	// foreignKeyCost is looking up one key of a batch, which takes an index that the other side may not have.
	foreignKeyCost = 50
)

// A translator turns the conditions on a foreign table into tests for its server.
type translator struct {
	*tree.Remote
	own *tree.Set
	// batched says that one query serves many left rows of a join, so the tests can use their columns only as keys.
	batched bool
}

// remote returns what a scan of a foreign table asks for under some conditions.
func remote(scan *tree.Scan, conditions []*tree.Expr, batched bool) *tree.Remote {
	t := translator{&tree.Remote{Query: scan.Remote.Query, Role: scan.Remote.Role}, tree.Output(scan), batched}
	t.Wanted, t.Tests = scan.Wanted(), nil
	for _, e := range conditions {
		if test, operand := t.comparison(e); batched && test.Operator == "=" && test.Quantifier == "" && len(tree.Uses(operand).List) > 0 {
			test.Quantifier, test.Operand = "ANY", len(t.Operands)
			t.Tests, t.Operands = append(t.Tests, test), append(t.Operands, operand)
		}
	}
	t.Gathered = len(t.Operands)
	t.Tests = append(t.Tests, t.all(conditions)...)
	return t.Remote
}

// all leaves out what cannot be translated, which only lets more rows through.
func (t translator) all(conditions []*tree.Expr) (tests []foreign.Test) {
	for _, e := range conditions {
		if test, ok := t.test(e); ok {
			tests = append(tests, test)
		}
	}
	return tests
}

func (t translator) test(e *tree.Expr) (test foreign.Test, ok bool) {
	if e.Op == tree.Or {
		for _, arm := range e.Args {
			tests := t.all(arm.Split(tree.And))
			if test.Alternatives = append(test.Alternatives, tests); tests == nil {
				return test, false
			}
		}
		return test, true
	}
	negated := e.Op == tree.Not
	if negated {
		e = e.Args[0]
	}
	test, operand := t.comparison(e)
	if test.Column == nil || t.batched && len(tree.Uses(operand).List) > 0 {
		return test, false
	}
	if test.Negated = test.Negated != negated; operand != nil {
		test.Operand, t.Operands = len(t.Operands), append(t.Operands, operand)
	}
	return test, true
}

func (t translator) column(e *tree.Expr) *catalog.Column {
	if e = e.Bare(); e.Op != tree.Ref || !t.own.Has(e.Column) || !foreign.Comparable(e.Type) {
		return nil
	}
	return t.Table.Columns[e.Column.Num-1]
}

var operatorNames = map[builtin.Comparison]string{
	builtin.Equal: "=", builtin.NotEqual: "<>", builtin.Less: "<", builtin.LessOrEqual: "<=", builtin.Greater: ">", builtin.GreaterOrEqual: ">=",
}

// comparison reads a test of a column against a value that is fixed during the scan. If e is none, the test is zero.
func (t translator) comparison(e *tree.Expr) (none foreign.Test, operand *tree.Expr) {
	switch {
	case e.Op == tree.IsNull && t.column(e.Args[0]) != nil:
		return foreign.Test{Column: t.column(e.Args[0]), Operator: foreign.IsNull}, nil
	case t.column(e) != nil:
		return foreign.Test{Column: t.column(e), Operator: "="}, tree.Bool(true)
	case e.Op != tree.Call && e.Op != tree.Any && e.Op != tree.All || len(e.Args) != 2 || e.CallsRoutine():
		return none, nil
	}
	f, key, operand := e.Func.Func, e.Args[0], e.Args[1]
	order := max(f.Comparison, orderTest(e))
	if e.Op == tree.Call && order != builtin.NoComparison && t.column(key) == nil {
		key, operand, order = operand, key, cmp.Or(mirrored[order], order)
	}
	test := foreign.Test{Column: t.column(key), Operator: operatorNames[order], Quantifier: map[tree.Op]string{tree.Any: "ANY", tree.All: "ALL"}[e.Op]}
	if test.Column == nil || tree.Uses(operand).Meets(t.own) || operand.Volatile() || operand.HasSubquery() {
		return none, nil
	}
	own, other := test.Column.Type.Base(), operand.Type.Base()
	if test.Quantifier != "" {
		other = cmp.Or(other.Elem, types.Unknown).Base()
	}
	like := (f.Name == "~~" || f.Name == "!~~") && e.Op == tree.Call && other == types.Text && own != types.BPChar
	switch {
	case !foreign.Comparable(other) || own.Category != other.Category || !sortsAs(own, other) || !sortsAs(own, f.Args[0]):
	case (own == types.TimestampTZ) != (other == types.TimestampTZ): // That depends on the session's zone.
	case like:
		test.Operator, test.Negated = "LIKE", f.Name == "!~~"
		return test, operand
	case order == builtin.Equal || order == builtin.NotEqual || order != builtin.NoComparison && e.Collation.Bytewise():
		return test, operand
	}
	return none, nil
}

// foreignAccess is bestAccess for a foreign table.
func (p *planner) foreignAccess(scan *tree.Scan, conditions []*tree.Expr) access {
	t := translator{Remote: &tree.Remote{Query: scan.Remote.Query}, own: tree.Output(scan)}
	sent, _ := partition(conditions, func(e *tree.Expr) bool { _, ok := t.test(e); return ok })
	a := access{conditions: conditions, residual: conditions, read: scan.TableRows * p.selectivity(sent...), keyed: remote(scan, conditions, true).Gathered > 0}
	a.Estimate = estimate(scan.TableRows*p.selectivity(conditions...), foreignRequestCost+a.read*transferCost)
	return a
}
