// Package aggregate declares the general, statistical and ordered-set aggregates, and the window functions.
package aggregate

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/compare"
	"github.com/spandreldb/spandrel/sql/builtin/number"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

type (
	call        = builtin.Call
	value       = types.Value
	accumulator = builtin.Accumulator
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	t.Aggregate("count() int8", start[count])
	t.Aggregate("count(any) int8", start[count])
	t.Aggregate("regr_count(float8, float8) int8", start[count])
	t.Aggregate("any_value(anyelement) anyelement", folding(func(_ *call, kept, _ value) (value, error) { return kept, nil }))
	for name := range strings.FieldsSeq(`int2 int4 int8 float4 float8 numeric money oid text bpchar bytea
		date time timetz timestamp timestamptz interval inet tid xid8 pg_lsn citext anyarray anyenum record`) {
		t.Aggregate("min("+name+") "+name, extreme(-1))
		t.Aggregate("max("+name+") "+name, extreme(1))
	}
	t.Aggregate("bool_and every(bool) bool", bitwise(func(x, y int64) int64 { return x & y }))
	t.Aggregate("bool_or(bool) bool", bitwise(func(x, y int64) int64 { return x | y }))
	for _, name := range []string{"int2", "int4", "int8"} {
		t.Aggregate("bit_and("+name+") "+name, bitwise(func(x, y int64) int64 { return x & y }))
		t.Aggregate("bit_or("+name+") "+name, bitwise(func(x, y int64) int64 { return x | y }))
		t.Aggregate("bit_xor("+name+") "+name, bitwise(func(x, y int64) int64 { return x ^ y }))
	}
	t.Aggregate("bit_and(bit) bit", ByOperator("&"))
	t.Aggregate("bit_or(bit) bit", ByOperator("|"))
	t.Aggregate("bit_xor(bit) bit", ByOperator("#"))
	for _, name := range []string{"float4", "float8"} {
		t.Aggregate("sum("+name+") "+name, folding(func(c *call, sum, v value) (value, error) {
			return number.AddFloats(c.Result, sum.Float(), v.Float())
		}))
	}
	t.Aggregate("sum(money) money", ByOperator("+"))
	t.Aggregate("sum(interval) interval", ByOperator("+"))
	t.Aggregate("string_agg(value text, delimiter text) text nonstrict", start[joined])
	t.Aggregate("string_agg(value bytea, delimiter bytea) bytea nonstrict", start[joined])
	t.Aggregate("array_agg(anynonarray) anyarray nonstrict", Collecting(func(_ *call, rows []value) (value, error) {
		return types.NewList(rows), nil
	}))
	t.Aggregate("array_agg(anyarray) anyarray nonstrict", Collecting(stack))
	declareMoments(t)
	declareOrdered(t)
	for signature := range strings.SplitSeq(windowFunctions, "\n") {
		t.Add(signature+" nonstrict", builtin.Func{Kind: builtin.KindWindow})
	}
}

const windowFunctions = `row_number rank dense_rank() int8
percent_rank cume_dist() float8
ntile(int4) int4
lag lead first_value last_value(anyelement) anyelement
lag lead nth_value(anyelement, int4) anyelement
lag lead(anycompatible, int4, anycompatible) anycompatible`

// start begins a group whose state starts as the zero value of A.
func start[A any, P interface {
	*A
	accumulator
}](*call) accumulator {
	return P(new(A))
}

// saveValues and loadValues write and read a partial state.
func saveValues(t *types.Type, dst []byte, values ...value) []byte {
	for _, v := range values {
		dst = t.AppendFramed(dst, v)
	}
	return dst
}

func loadValues(t *types.Type, state []byte, values []value) (err error) {
	for i := 0; i < len(values) && err == nil; i++ {
		values[i], state, err = t.LoadFramed(state)
	}
	return err
}

type count int64

func (n *count) Add(*call, []value) error    { *n++; return nil }
func (n *count) Result(*call) (value, error) { return types.NewInt(int64(*n)), nil }

func (n *count) Remove(*call, []value) (bool, error) { *n--; return true, nil }

func (n *count) AppendState(_ *call, dst []byte) []byte {
	return types.Int8.AppendStored(dst, types.NewInt(int64(*n)))
}

func (n *count) Merge(_ *call, state []byte) error {
	v, err := types.Int8.Load(state)
	*n += count(v.Int())
	return err
}

// fold is an aggregate whose state is its result so far.
type fold struct {
	kept value
	step func(c *call, kept, v value) (value, error)
}

func folding(step func(c *call, kept, v value) (value, error)) func(*call) accumulator {
	return func(*call) accumulator { return &fold{step: step} }
}

func (f *fold) Add(c *call, args []value) (err error) {
	if f.kept.IsNull() {
		f.kept = args[0].Clone()
	} else {
		f.kept, err = f.step(c, f.kept, args[0])
	}
	return err
}

func (f *fold) Result(*call) (value, error)            { return f.kept, nil }
func (f *fold) AppendState(c *call, dst []byte) []byte { return c.Result.AppendFramed(dst, f.kept) }

func (f *fold) Merge(c *call, state []byte) error {
	v, _, err := c.Result.LoadFramed(state)
	if err != nil || v.IsNull() {
		return err
	}
	return f.Add(c, []value{v})
}

func extreme(sign int) func(*call) accumulator {
	return folding(func(c *call, kept, v value) (value, error) {
		if c.Result.Elem != nil || c.Result.Category == types.CategoryPseudo {
			if err := compare.Check(c.Result, kept, v); err != nil {
				return types.Null, err
			}
		}
		if c.Result.Compare(kept, v, c.Collation) == sign {
			return kept, nil
		}
		return v.Clone(), nil
	})
}

func bitwise(f func(x, y int64) int64) func(*call) accumulator {
	return folding(func(_ *call, kept, v value) (value, error) { return types.NewInt(f(kept.Int(), v.Int())), nil })
}

// ByOperator makes the aggregate that joins its inputs with an operator of their type.
func ByOperator(name string) func(*call) accumulator {
	return folding(func(c *call, kept, v value) (value, error) {
		m, ok := c.Cache.(*builtin.Match)
		if !ok {
			var err error
			if m, err = c.Registry.ResolveOperator(name, c.Result, c.Result); err != nil {
				return types.Null, err
			}
			c.Cache = m
		}
		result, err := m.Func.Eval(m.Call(c.Context, c.Collation), []value{kept, v})
		return result.Clone(), err
	})
}

type joined struct {
	text []byte
	some bool
}

func (j *joined) Add(_ *call, args []value) (err error) {
	if args[0].IsNull() {
		return nil
	}
	delimiter := ""
	if j.some && !args[1].IsNull() {
		delimiter = args[1].Text()
	}
	j.text, err = pgerr.Append(j.text, delimiter, args[0].Text())
	j.some = true
	return err
}

func (j *joined) Result(*call) (value, error) {
	if !j.some {
		return types.Null, nil
	}
	return types.NewBytes(j.text), nil
}

// collection keeps the arguments of every row.
type collection struct {
	rows   []value
	size   int
	finish func(c *call, rows []value) (value, error)
}

// Collecting makes an aggregate that is NULL for no rows, and otherwise finish of all their
// arguments, row after row. finish may keep its slice, but not change it.
func Collecting(finish func(c *call, rows []value) (value, error)) func(*call) accumulator {
	return func(*call) accumulator { return &collection{finish: finish} }
}

func (l *collection) Add(_ *call, args []value) error {
	for _, v := range args {
		if err := pgerr.Count(&l.size, v.Size()); err != nil {
			return err
		}
		if len(l.rows) == cap(l.rows) {
			l.rows = slices.Grow(l.rows, len(l.rows)) // The smaller steps of append would copy it many times over.
		}
		l.rows = append(l.rows, v.Clone())
	}
	return nil
}

func (l *collection) Result(c *call) (value, error) {
	if len(l.rows) == 0 {
		return types.Null, nil
	}
	return l.finish(c, slices.Clip(l.rows))
}

func stack(_ *call, arrays []value) (value, error) {
	if slices.ContainsFunc(arrays, value.IsNull) {
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "cannot accumulate null arrays")
	} else if len(arrays[0].Array().Elems) == 0 {
		return types.Null, pgerr.New(pgerr.ArraySubscriptError, "cannot accumulate empty arrays")
	}
	return types.Stack(arrays)
}
