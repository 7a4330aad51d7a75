package window

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Function is one call over a window. Its operands are kept in each row of the partition,
// from a given place on: whether the row passes FILTER, and then the arguments.
type Function struct {
	*tree.WindowCall
	call       *builtin.Call
	filter     eval.Func
	args       eval.List
	place      int
	start, end edge
	// group is that of the row whose result was asked for last.
	group int

	// accumulator has taken in the rows of covered, for which its result is value.
	accumulator builtin.Accumulator
	covered     [3]span
	value       types.Value
	// buckets is the argument of ntile, as of the first row.
	buckets types.Value
}

// Compile compiles a call over a window with the given order. s describes the start of each row.
func Compile(c *tree.WindowCall, order []tree.SortKey, s eval.Scope, place int) *Function {
	return &Function{
		WindowCall: c, call: c.Func.Call(s.Call, c.Collation), filter: s.Compile(c.Filter), args: s.CompileList(c.Args), place: place,
		start: newEdge(c.Frame.Start, c.Frame.Unit, 0, order, s), end: newEdge(c.Frame.End, c.Frame.Unit, 1, order, s),
	}
}

// OperandTypes returns the types of the values that Operands stores.
func (f *Function) OperandTypes() []*types.Type {
	list := []*types.Type{types.Bool}
	for _, arg := range f.Args {
		list = append(list, arg.Type)
	}
	return list
}

// Operands computes the function's part of a row from its start.
func (f *Function) Operands(row rows.Row) error {
	passes, err := f.filter.Holds(row)
	if row[f.place] = types.NewBool(passes); !passes {
		clear(f.arguments(row))
		return err
	}
	return f.args.Into(f.arguments(row), row)
}

func (f *Function) arguments(row rows.Row) rows.Row { return row[f.place+1:][:len(f.args)] }

// Open starts a run.
func (f *Function) Open() error {
	if err := f.start.open(); err != nil {
		return err
	}
	return f.end.open()
}

// Result returns the value of the call for the row at a place.
func (f *Function) Result(p *Partition, at int) (types.Value, error) {
	if at == 0 {
		f.group, f.accumulator = 0, nil
	} else if at == p.start(f.group+1) {
		f.group++
	}
	if f.Func.Func.Kind == builtin.KindAggregate {
		return f.aggregate(p, at)
	}
	count := func(n int) (types.Value, error) { return types.NewInt(int64(n)), nil }
	share := func(part, whole int) (types.Value, error) {
		return types.NewFloat(float64(part) / float64(max(whole, 1))), nil
	}
	switch name := f.Func.Func.Name; name {
	case "row_number":
		return count(at + 1)
	case "rank":
		return count(p.start(f.group) + 1)
	case "dense_rank":
		return count(f.group + 1)
	case "percent_rank":
		return share(p.start(f.group), p.Rows.Len()-1)
	case "cume_dist":
		return share(p.start(f.group+1), p.Rows.Len())
	case "ntile":
		return f.ntile(p, at)
	case "lag":
		return f.shifted(p, at, -1), nil
	case "lead":
		return f.shifted(p, at, 1), nil
	case "first_value", "last_value", "nth_value":
		return f.picked(p, at, name == "last_value")
	default:
		return types.Null, pgerr.Unsupported("the window function %s", name)
	}
}

func (f *Function) ntile(p *Partition, at int) (types.Value, error) {
	if at == 0 || f.buckets.IsNull() {
		f.buckets = f.arguments(p.Rows.At(at))[0]
	}
	if f.buckets.IsNull() {
		return types.Null, nil
	}
	buckets := int(f.buckets.Int())
	if buckets <= 0 {
		return types.Null, pgerr.New(pgerr.InvalidArgumentForNtileFunction, "argument of ntile must be greater than zero")
	}
	// The first buckets have one row more than the rest.
	size, larger := p.Rows.Len()/buckets, p.Rows.Len()%buckets
	if at < larger*(size+1) {
		return types.NewInt(int64(at/(size+1) + 1)), nil
	}
	return types.NewInt(int64((at-larger)/size + 1)), nil
}

func (f *Function) shifted(p *Partition, at, direction int) types.Value {
	args, distance := f.arguments(p.Rows.At(at)), 1
	if len(args) > 1 {
		if args[1].IsNull() {
			return types.Null
		}
		distance = int(args[1].Int())
	}
	switch other := at + direction*distance; {
	case other >= 0 && other < p.Rows.Len():
		return f.arguments(p.Rows.At(other))[0]
	case len(args) > 2:
		return args[2]
	}
	return types.Null
}

// picked returns the argument at one row of the frame.
func (f *Function) picked(p *Partition, at int, last bool) (types.Value, error) {
	n := 1
	if args := f.arguments(p.Rows.At(at)); len(args) > 1 {
		if args[1].IsNull() {
			return types.Null, nil
		}
		if n = int(args[1].Int()); n <= 0 {
			return types.Null, pgerr.New(pgerr.InvalidArgumentForNthValueFunction, "argument of nth_value must be greater than zero")
		}
	}
	spans, err := f.frame(p, at)
	if last {
		slices.Reverse(spans[:])
	}
	for _, s := range spans {
		switch size := s.end - s.start; {
		case n > size:
			n -= size
		case last:
			return f.arguments(p.Rows.At(s.end - 1))[0], err
		default:
			return f.arguments(p.Rows.At(s.start + n - 1))[0], err
		}
	}
	return types.Null, err
}

// aggregate goes on from the last frame if it can, and otherwise starts anew.
func (f *Function) aggregate(p *Partition, at int) (types.Value, error) {
	spans, err := f.frame(p, at)
	if err != nil || f.accumulator != nil && spans == f.covered {
		return f.value, err
	}
	missing, old := spans, f.covered[0]
	goesOn := f.accumulator != nil && f.Frame.Exclude == tree.ExcludeNothing && spans[0].end >= old.end &&
		(spans[0].start == old.start || spans[0].start > old.start && spans[0].start < old.end)
	for i := old.start; goesOn && i < spans[0].start && err == nil; i++ {
		goesOn, err = f.remove(p, i)
	}
	if goesOn {
		missing[0].start = old.end
	} else {
		f.accumulator = f.newAccumulator(f.call)
	}
	for _, s := range missing {
		for i := s.start; i < s.end && err == nil; i++ {
			if err = p.Tick(); err == nil {
				err = f.add(p, i)
			}
		}
	}
	if f.covered = spans; err == nil {
		f.value, err = f.accumulator.Result(f.call)
	}
	return f.value, err
}

// input returns the arguments at a row, and whether the aggregate takes them.
func (f *Function) input(p *Partition, i int) (rows.Row, bool) {
	row := p.Rows.At(i)
	args := f.arguments(row)
	return args, row[f.place].Bool() && (!f.Func.Func.Strict || !slices.ContainsFunc(args, types.Value.IsNull))
}

func (f *Function) add(p *Partition, i int) error {
	if args, taken := f.input(p, i); taken {
		return f.accumulator.Add(f.call, args)
	}
	return nil
}

func (f *Function) remove(p *Partition, i int) (bool, error) {
	sliding, ok := f.accumulator.(builtin.Sliding)
	if args, taken := f.input(p, i); ok && taken {
		return sliding.Remove(f.call, args)
	}
	return ok, nil
}

func (f *Function) newAccumulator(c *builtin.Call) builtin.Accumulator {
	a := f.Func.Func.Aggregate
	if a.NewSliding != nil && f.Frame.Start.Kind != tree.Unbounded && !slices.ContainsFunc(f.Args, (*tree.Expr).Volatile) && (f.Filter == nil || !f.Filter.Volatile()) {
		return a.NewSliding(c)
	}
	return a.New(c)
}
