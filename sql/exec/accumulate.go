package exec

import (
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// An aggregateCall feeds one aggregate.
type aggregateCall struct {
	*tree.AggregateCall
	call   *builtin.Call
	filter eval.Func
	// direct are computed from the keys of a group, and args, which follow them, from each row.
	direct, args eval.List
	// entry holds the number of a group, the sort keys and the arguments, of which values is the last part.
	entry, values Row
	// sorter gathers the entries of all groups if there are keys, for an aggregate that wants its rows in order or distinct.
	// It does so for one that is growing once memory is short, so that only one group need be held whole.
	sorter   *rows.Sorter
	keys     eval.List
	growing  bool
	argTypes []*types.Type
	// upcoming is the sorter's next entry.
	upcoming Row
}

func (in *Instance) aggregateCall(c *tree.AggregateCall, s eval.Scope, groupKeys layout) *aggregateCall {
	a := &aggregateCall{
		AggregateCall: c, call: c.Func.Call(s.Call, c.Collation), filter: s.Compile(c.Filter),
		direct: s.Over(groupKeys).CompileList(c.Args[:c.Direct]), args: s.CompileList(c.Args[c.Direct:]),
	}
	keys := append([]tree.SortKey{{Expr: tree.Constant(types.Int8, types.Null)}}, c.Order...)
	for _, key := range c.Order {
		a.call.Orders = append(a.call.Orders, key.Order)
	}
	for _, arg := range c.Args {
		if c.Distinct {
			keys = append(keys, tree.SortKey{Expr: arg, Order: types.Order{Collation: arg.Collation}})
		}
	}
	a.entry = make(Row, len(keys)+len(c.Args))
	if a.values, a.growing, a.argTypes = a.entry[len(keys):], a.keepsRows(), exprTypes(c.Args); len(keys) == 1 && !a.growing {
		return a
	}
	a.sorter = in.newSorter(keys, a.argTypes)
	for _, key := range keys[1:] {
		f := s.Compile(key.Expr)
		if i := tree.IndexOf(c.Args[c.Direct:], key.Expr); i >= 0 {
			f = func(Row) (types.Value, error) { return a.values[c.Direct+i], nil }
		}
		a.keys = append(a.keys, f)
	}
	return a
}

// read computes the arguments for a row, and reports whether the aggregate takes it.
func (a *aggregateCall) read(row Row) (bool, error) {
	if ok, err := a.filter.Holds(row); !ok {
		return false, err
	}
	err := a.args.Into(a.values[a.Direct:], row)
	return err == nil && !(a.Func.Func.Strict && hasNull(a.values[a.Direct:])), err
}

// keepsRows reports whether the state of an aggregate grows with each row, as that of array_agg does.
func (a *aggregateCall) keepsRows() bool {
	f := a.Func.Func
	if f.OID >= catalog.FirstUserOID || f.Aggregate.Hypothetical || a.Func.Result.Len >= 0 && !f.Aggregate.Ordered {
		return false
	}
	_, bounded := f.Aggregate.New(a.call).(builtin.Partial)
	return !bounded
}

// gather leaves the row that was just read to the sorter.
func (a *aggregateCall) gather(group int, row Row) error {
	a.entry[0] = types.NewInt(int64(group))
	if err := a.keys.Into(a.entry[1:], row); err != nil {
		return err
	}
	return a.sorter.Add(a.entry)
}

// sort ends the gathering.
func (a *aggregateCall) sort() (err error) {
	if err = a.sorter.Sort(); err == nil {
		a.upcoming, err = a.sorter.Next()
	}
	return err
}

// feedGathered gives an accumulator the rows that were gathered for its group, which has the given key. Groups must come in order.
func (a *aggregateCall) feedGathered(in *Instance, accumulator builtin.Accumulator, group int, key Row) (err error) {
	if a.upcoming == nil || a.upcoming[0].Int() != int64(group) {
		return nil
	}
	first := len(a.entry) - len(a.values)
	err = a.direct.Into(a.values, key)
	for last := Row(nil); err == nil && a.upcoming != nil && a.upcoming[0].Int() == int64(group); {
		args := a.upcoming[first:]
		if !a.Distinct || last == nil || !rows.Equal(a.argTypes, last, args) {
			copy(a.values[a.Direct:], args[a.Direct:])
			err = accumulator.Add(a.call, a.values)
		}
		if last = args; err == nil {
			a.upcoming, err = a.sorter.Next()
		}
		if err == nil {
			err = in.tick()
		}
	}
	return err
}
