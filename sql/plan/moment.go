package plan

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

var testsByName = map[string]builtin.Comparison{
	"=": builtin.Equal, "<": builtin.Less, "<=": builtin.LessOrEqual, ">": builtin.Greater, ">=": builtin.GreaterOrEqual,
}

func isMoment(e *tree.Expr) bool {
	t := e.Type.Base()
	return t == types.Date || t == types.Timestamp || t == types.TimestampTZ
}

// orderTest is Comparison that also knows those between a date and a timestamp, or between the two kinds of timestamp.
func orderTest(e *tree.Expr) builtin.Comparison {
	if e.Op == tree.Call && len(e.Args) == 2 && isMoment(e.Args[0]) && isMoment(e.Args[1]) && !e.CallsRoutine() {
		return max(e.Comparison(), testsByName[e.Func.Func.Name])
	}
	return e.Comparison()
}

// momentBounds restates a restriction whose value is another kind of moment than its key. The bounds may be loose.
func momentBounds(r restriction) []restriction {
	var bounds []restriction
	add := func(test builtin.Comparison, pick tree.Op, widest int64) {
		value := r.momentAsKey(pick)
		// A value that the key's type cannot hold bounds nothing.
		value = tree.New(tree.Try, value.Type, value, tree.Constant(value.Type, types.NewInt(widest)))
		bounds = append(bounds, restriction{key: r.key, value: value, test: test, source: r.source})
	}
	if tree.Holds(r.test, 1) || r.test == builtin.Equal {
		add(builtin.GreaterOrEqual, tree.Least, math.MinInt64)
	}
	if tree.Holds(r.test, -1) || r.test == builtin.Equal {
		add(builtin.LessOrEqual, tree.Greatest, math.MaxInt64)
	}
	return bounds
}

// momentAsKey casts the value to the key's type. Where clocks change, local times do not rise
// with the instants that they name, so pick chooses among the offsets of the days around it.
func (r restriction) momentAsKey(pick tree.Op) *tree.Expr {
	functions := r.source.Func.Call(nil, nil).Registry
	cast := func(e *tree.Expr, to *types.Type) *tree.Expr {
		how, _ := functions.Cast(e.Type, to, types.NoTypmod, builtin.Explicit)
		out := tree.New(tree.Cast, to, e)
		out.Cast = &how
		return out
	}
	if r.value.Type.Base() != types.TimestampTZ {
		return cast(r.value, r.key.Type.Base())
	}
	shift := func(e *tree.Expr, days int64) *tree.Expr {
		out := tree.New(tree.Call, e.Type, e, tree.Constant(types.Interval, types.NewInterval(datetime.Interval{Micros: days * datetime.Day})))
		out.Func, _ = functions.ResolveOperator("+", e.Type.Base(), types.Interval) // It is built in.
		return out
	}
	local := tree.New(pick, types.Timestamp)
	for days := int64(-1); days <= 1; days++ {
		local.Args = append(local.Args, shift(cast(shift(r.value, days), types.Timestamp), -days))
	}
	return cast(local, r.key.Type.Base())
}
