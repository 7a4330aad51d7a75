package eval

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const maxDimensions = 6

// container returns the operation that makes, reads or changes an array or a record.
func container(e *tree.Expr) func(values []types.Value) (types.Value, error) {
	switch e.Op {
	case tree.Array:
		return func(values []types.Value) (types.Value, error) { return types.NewList(slices.Clone(values)), nil }
	case tree.Stack:
		return Stack
	case tree.Record:
		return func(values []types.Value) (types.Value, error) {
			return types.NewRecord(e.Type, slices.Clone(values)), nil
		}
	case tree.Field:
		return func(values []types.Value) (types.Value, error) {
			if values[0].IsNull() {
				return types.Null, nil
			}
			if err := CheckRecord(values[0], e.Args[0].Type); err != nil {
				return types.Null, err
			}
			return values[0].Record().Fields[e.Index], nil
		}
	case tree.SetField:
		return func(values []types.Value) (types.Value, error) {
			fields := make([]types.Value, len(e.Type.Base().Fields))
			if !values[0].IsNull() {
				copy(fields, values[0].Record().Fields)
			}
			fields[e.Index] = values[1]
			return types.NewRecord(e.Type.Base(), fields), nil
		}
	}
	s := &subscripts{e: e}
	if e.Op == tree.Element || e.Op == tree.Slice {
		return s.get
	}
	return s.set
}

// CheckRecord refuses a record whose fields are not those that the query took it to have.
func CheckRecord(v types.Value, want *types.Type) error {
	have, want := v.Record().Type, want.Base()
	if have == want || slices.EqualFunc(have.Fields, want.Fields, func(a, b types.Field) bool { return a.Type.Is(b.Type) }) {
		return nil
	}
	return pgerr.New(pgerr.DatatypeMismatch, "returned row and query-specified row do not match")
}

// Stack returns the array whose slices along a new first dimension are the given arrays.
func Stack(arrays []types.Value) (types.Value, error) {
	var inner []types.Dim
	out := &types.Array{}
	for i, v := range arrays {
		var a types.Array
		if !v.IsNull() {
			a = *v.Array()
		}
		if i > 0 && !slices.Equal(a.Dims, inner) {
			return types.Null, pgerr.New(pgerr.ArraySubscriptError, "multidimensional arrays must have array expressions with matching dimensions")
		}
		inner, out.Elems = a.Dims, append(out.Elems, a.Elems...)
	}
	if len(inner) >= maxDimensions {
		return types.Null, pgerr.New(pgerr.ProgramLimitExceeded, "number of array dimensions (%d) exceeds the maximum allowed (%d)", len(inner)+1, maxDimensions)
	}
	if len(inner) > 0 {
		out.Dims = append([]types.Dim{{Lower: 1, Len: len(arrays)}}, inner...)
	}
	return types.NewArray(out), nil
}

type subscripts struct {
	e       *tree.Expr
	indexes []int
	spans   []types.Span
}

// read takes in the values of the subscripts, and reports whether none is NULL.
func (s *subscripts) read(values []types.Value) bool {
	omitted := func(i int) bool { return s.e.Args[1+i].Op == tree.Omitted }
	s.indexes, s.spans = s.indexes[:0], s.spans[:0]
	for i, v := range values {
		if omitted(i) {
			v = types.NewInt(0)
		}
		if v.IsNull() {
			return false
		}
		if s.indexes = append(s.indexes, int(v.Int())); i%2 == 1 {
			s.spans = append(s.spans, types.Span{Lower: s.indexes[i-1], Upper: s.indexes[i], OpenLower: omitted(i - 1), OpenUpper: omitted(i)})
		}
	}
	return true
}

func (s *subscripts) get(values []types.Value) (types.Value, error) {
	switch {
	case values[0].IsNull() || !s.read(values[1:]):
		return types.Null, nil
	case s.e.Op == tree.Slice:
		return values[0].Array().Slice(s.spans), nil
	}
	return values[0].Array().Get(s.indexes), nil
}

func (s *subscripts) set(values []types.Value) (types.Value, error) {
	old, value := &types.Array{}, values[len(values)-1]
	if !values[0].IsNull() {
		old = values[0].Array()
	}
	switch {
	case !s.read(values[1 : len(values)-1]):
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "array subscript in assignment must not be null")
	case s.e.Op == tree.SetElement:
		return old.Set(s.indexes, value)
	case value.IsNull():
		return types.NewArray(old), nil
	}
	return old.SetSlice(s.spans, value.Array())
}

// longestList is the most elements that are searched one by one every time.
const longestList = 8

// A quantifier tests a value against the elements of an array.
type quantifier struct {
	f    *builtin.Func
	call *builtin.Call
	// decisive is the outcome for one element that settles the whole: true for ANY.
	decisive bool
	pair     [2]types.Value

	// key is set for IN and NOT IN. An array that comes a second time is then searched in sorted.
	key     *types.Type
	last    *types.Array
	sorted  []types.Value
	hasNull bool
}

func (s Scope) quantifier(e *tree.Expr) *quantifier {
	q := &quantifier{f: e.Func.Func, call: e.Func.Call(s.Call, e.Collation), decisive: e.Op == tree.Any}
	if q.f.Comparison == builtin.Equal && q.decisive || q.f.Comparison == builtin.NotEqual && !q.decisive {
		q.key = e.KeyType()
	}
	return q
}

func (q *quantifier) test(values []types.Value) (types.Value, error) {
	if values[1].IsNull() {
		return types.Null, nil
	}
	array := values[1].Array()
	if q.key != nil && array == q.last && len(array.Elems) > longestList {
		return q.search(values[0]), nil
	}
	q.last, q.sorted = array, nil
	result := types.NewBool(!q.decisive)
	for _, elem := range array.Elems {
		v := types.Null
		if q.pair = [2]types.Value{values[0], elem}; !q.f.Strict || notNull(values[0]) && notNull(elem) {
			var err error
			if v, err = q.f.Eval(q.call, q.pair[:]); err != nil {
				return v, err
			}
		}
		if v.IsNull() {
			result = v
		} else if v.Bool() == q.decisive {
			return v, nil
		}
	}
	return result, nil
}

func (q *quantifier) search(v types.Value) types.Value {
	if v.IsNull() {
		return v
	}
	compare := func(a, b types.Value) int { return q.key.Compare(a, b, nil) }
	if q.sorted == nil {
		q.sorted = slices.DeleteFunc(slices.Clone(q.last.Elems), types.Value.IsNull)
		q.hasNull = len(q.sorted) < len(q.last.Elems)
		slices.SortFunc(q.sorted, compare)
	}
	if _, found := slices.BinarySearchFunc(q.sorted, v, compare); found || !q.hasNull {
		return types.NewBool(found == q.decisive)
	}
	return types.Null
}
