// Package array declares the functions and operators of arrays.
package array

import (
	"slices"
	"sort"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/compare"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	declare := func(signature string, f builtin.Scalar) { t.Func(compatible.Replace(signature), f) }
	declare("|| array_append(ARRAY, ELEM) ARRAY nonstrict", func(_ *call, a []value) (value, error) { return extend(a[0], a[1], false) })
	declare("|| array_prepend(ELEM, ARRAY) ARRAY nonstrict", func(_ *call, a []value) (value, error) { return extend(a[1], a[0], true) })
	declare("|| array_cat(ARRAY, ARRAY) ARRAY nonstrict", concatenate)
	declare("array_remove(ARRAY, ELEM) ARRAY nonstrict", searching(remove))
	declare("array_replace(ARRAY, ELEM, ELEM) ARRAY nonstrict", searching(replace))
	declare("array_position(ARRAY, ELEM) int4 nonstrict", searching(position))
	declare("array_position(ARRAY, ELEM, int4) int4 nonstrict", searching(position))
	declare("array_positions(ARRAY, ELEM) int4[] nonstrict", searching(positions))
	declare("width_bucket(ELEM, ARRAY) int4", widthBucket)
	t.Func("@> arraycontains(anyarray, anyarray) bool", containing(true))
	t.Func("<@ arraycontained(anyarray, anyarray) bool", builtin.Commuted(containing(true)))
	t.Func("&& arrayoverlap(anyarray, anyarray) bool", containing(false))

	t.Func("cardinality(anyarray) int4", func(_ *call, a []value) (value, error) { return integer(len(a[0].Array().Elems)), nil })
	t.Func("array_ndims(anyarray) int4", ofDims(func(dims []types.Dim) value { return integer(len(dims)) }))
	t.Func("array_dims(anyarray) text", ofDims(func(dims []types.Dim) value { return types.NewBytes(types.AppendDims(nil, dims)) }))
	t.Func("array_length(anyarray, int4) int4", ofDim(func(d types.Dim) int { return d.Len }))
	t.Func("array_lower(anyarray, int4) int4", ofDim(func(d types.Dim) int { return d.Lower }))
	t.Func("array_upper(anyarray, int4) int4", ofDim(types.Dim.Upper))
	t.Func("array_to_string(anyarray, text) text stable", join)
	t.Func("array_to_string(anyarray, text, text) text stable nonstrict", join)
	t.Func("array_fill(anyelement, int4[]) anyarray nonstrict", fill)
	t.Func("array_fill(anyelement, int4[], int4[]) anyarray nonstrict", fill)
	t.Set("unnest(anyarray) setof anyelement", builtin.Elements(builtin.Identity))
	t.Set("generate_subscripts(anyarray, int4) setof int4", builtin.Elements(subscripts))
	t.Set("generate_subscripts(anyarray, int4, bool) setof int4", builtin.Elements(subscripts))

	t.Func("trim_array(anyarray, int4) anyarray", trim)
	t.Func("array_reverse(anyarray) anyarray", rearranging(func(_ *call, rows [][]value, _ []value) ([][]value, error) {
		slices.Reverse(rows)
		return rows, nil
	}))
	t.Func("array_shuffle(anyarray) anyarray volatile", rearranging(sample))
	t.Func("array_sample(anyarray, int4) anyarray volatile", rearranging(sample))
	for _, args := range []string{"array anyarray", "array anyarray, descending bool", "array anyarray, descending bool, nulls_first bool"} {
		t.Func("array_sort("+args+") anyarray", rearranging(sortRows))
	}
}

var compatible = strings.NewReplacer("ARRAY", "anycompatiblearray", "ELEM", "anycompatible")

func integer(n int) value { return types.NewInt(int64(n)) }

func ofDims(f func([]types.Dim) value) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		if dims := a[0].Array().Dims; len(dims) > 0 {
			return f(dims), nil
		}
		return types.Null, nil
	}
}

func dimension(a []value) (types.Dim, bool) {
	if dims, n := a[0].Array().Dims, int(a[1].Int()); n >= 1 && n <= len(dims) {
		return dims[n-1], true
	}
	return types.Dim{}, false
}

func ofDim(f func(types.Dim) int) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		if d, ok := dimension(a); ok {
			return integer(f(d)), nil
		}
		return types.Null, nil
	}
}

func subscripts(_ *call, a []value) (value, error) {
	d, _ := dimension(a)
	all := make([]value, d.Len)
	for i := range all {
		all[i] = integer(d.Lower + i)
	}
	if len(a) > 2 && a[2].Bool() {
		slices.Reverse(all)
	}
	return types.NewList(all), nil
}

// reshape returns elems in the shape of model, with a new length for the first dimension.
func reshape(model *types.Array, length int, elems []value) (value, error) {
	if len(elems) == 0 || len(model.Dims) == 0 {
		return types.NewList(elems), nil
	}
	dims := slices.Clone(model.Dims)
	dims[0].Len = length
	_, err := types.CountElems(dims)
	return types.NewArray(&types.Array{Dims: dims, Elems: elems}), err
}

func extend(v, elem value, front bool) (value, error) {
	if v.IsNull() {
		v = types.NewList(nil)
	}
	a := v.Array()
	if len(a.Dims) > 1 {
		return types.Null, pgerr.New(pgerr.DataException, "argument must be empty or one-dimensional array")
	} else if front {
		return reshape(a, len(a.Elems)+1, append([]value{elem}, a.Elems...))
	}
	return a.Append(elem)
}

func concatenate(_ *call, args []value) (value, error) {
	if args[1].IsNull() || !args[0].IsNull() && len(args[1].Array().Dims) == 0 {
		return args[0], nil
	} else if args[0].IsNull() || len(args[0].Array().Dims) == 0 {
		return args[1], nil
	}
	a, b := args[0].Array(), args[1].Array()
	if err := pgerr.CheckSize(args[0].Size() + args[1].Size()); err != nil {
		return types.Null, err
	}
	outer, inner := a, b
	if len(b.Dims) > len(a.Dims) {
		outer, inner = b, a
	}
	switch elems := slices.Concat(a.Elems, b.Elems); {
	case slices.Equal(outer.Dims[1:], inner.Dims):
		return reshape(outer, outer.Dims[0].Len+1, elems)
	case slices.Equal(a.Dims[1:], b.Dims[1:]):
		return reshape(a, a.Dims[0].Len+b.Dims[0].Len, elems)
	}
	return types.Null, pgerr.New(pgerr.ArraySubscriptError, "cannot concatenate incompatible arrays")
}

// searching is for functions that look for their second argument, which may be NULL, in their first.
func searching(f func(a *types.Array, wanted func(value) bool, rest []value) (value, error)) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		if err := compare.NeedOrder(c.Args[1]); err != nil || a[0].IsNull() {
			return types.Null, err
		}
		return f(a[0].Array(), func(v value) bool { return c.Args[1].CompareIn(v, a[1], types.Order{}) == 0 }, a[2:])
	}
}

func needFlat(a *types.Array, action string) error {
	if len(a.Dims) > 1 {
		return pgerr.Unsupported("%s multidimensional arrays", action)
	}
	return nil
}

func remove(a *types.Array, wanted func(value) bool, _ []value) (value, error) {
	if err := needFlat(a, "removing elements from"); err != nil {
		return types.Null, err
	}
	kept := slices.DeleteFunc(slices.Clone(a.Elems), wanted)
	return reshape(a, len(kept), kept)
}

func replace(a *types.Array, wanted func(value) bool, rest []value) (value, error) {
	return a.Map(func(v value) (value, error) {
		if wanted(v) {
			return rest[0], nil
		}
		return v, nil
	})
}

func positions(a *types.Array, wanted func(value) bool, _ []value) (value, error) {
	var found []value
	for i, v := range a.Elems {
		if wanted(v) {
			found = append(found, integer(a.Dims[0].Lower+i))
		}
	}
	return types.NewList(found), needFlat(a, "searching for elements in")
}

func position(a *types.Array, wanted func(value) bool, from []value) (value, error) {
	if err := needFlat(a, "searching for elements in"); err != nil {
		return types.Null, err
	} else if len(from) > 0 && from[0].IsNull() && len(a.Elems) > 0 {
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "initial position must not be null")
	}
	for i, v := range a.Elems {
		if at := a.Dims[0].Lower + i; (len(from) == 0 || int64(at) >= from[0].Int()) && wanted(v) {
			return integer(at), nil
		}
	}
	return types.Null, nil
}

// containing tests whether the first array has all of the second's elements, or else any of them.
func containing(all bool) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		elem := c.Args[0].Elem
		if err := compare.NeedOrder(elem); err != nil {
			return types.Null, err
		}
		const fewEnoughToScan = 16
		have, order := a[0].Array().Elems, func(x, y value) int { return elem.CompareIn(x, y, types.Order{}) }
		sorted := min(len(have), len(a[1].Array().Elems)) > fewEnoughToScan
		if sorted {
			have = slices.SortedFunc(slices.Values(have), order)
		}
		for _, wanted := range a[1].Array().Elems {
			found := !wanted.IsNull()
			if found && sorted {
				_, found = slices.BinarySearchFunc(have, wanted, order)
			} else if found {
				found = slices.ContainsFunc(have, func(v value) bool { return order(v, wanted) == 0 })
			}
			if err := c.Poll(); err != nil || found != all {
				return types.NewBool(found), err
			}
		}
		return types.NewBool(all), nil
	}
}

func widthBucket(c *call, a []value) (value, error) {
	bounds := a[1].Array()
	if len(bounds.Dims) > 1 {
		return types.Null, pgerr.New(pgerr.ArraySubscriptError, "thresholds must be one-dimensional array")
	} else if slices.ContainsFunc(bounds.Elems, value.IsNull) {
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "thresholds array must not contain NULLs")
	} else if err := compare.NeedOrder(c.Args[0]); err != nil {
		return types.Null, err
	}
	return integer(sort.Search(len(bounds.Elems), func(i int) bool { return c.Args[0].Compare(a[0], bounds.Elems[i], c.Collation) < 0 })), nil
}

func join(c *call, a []value) (value, error) {
	if a[0].IsNull() || a[1].IsNull() {
		return types.Null, nil
	}
	size := 0
	for _, v := range a[0].Array().Elems {
		size += len(a[1].Text()) + v.Size() - types.Null.Size()
	}
	if err := pgerr.CheckSize(size); err != nil {
		return types.Null, err
	}
	var out []byte
	between := ""
	for _, v := range a[0].Array().Elems {
		if !v.IsNull() {
			out, between = c.Args[0].Elem.AppendText(c.Env, append(pgerr.Bounded(out), between...), v), a[1].Text()
		} else if len(a) > 2 && !a[2].IsNull() {
			out, between = append(append(pgerr.Bounded(out), between...), a[2].Text()...), a[1].Text()
		}
	}
	return types.NewBytes(out), nil
}

func fill(_ *call, a []value) (value, error) {
	for _, list := range a[1:] {
		if list.IsNull() || slices.ContainsFunc(list.Array().Elems, value.IsNull) {
			return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "dimensions and lower bounds cannot be null")
		} else if len(list.Array().Dims) > 1 || len(list.Array().Elems) != len(a[1].Array().Elems) {
			return types.Null, pgerr.New(pgerr.ArraySubscriptError, "wrong number of array subscripts")
		}
	}
	var dims []types.Dim
	for i, length := range a[1].Array().Elems {
		if dims = append(dims, types.Dim{Lower: 1, Len: int(length.Int())}); len(a) > 2 {
			dims[i].Lower = int(a[2].Array().Elems[i].Int())
		}
	}
	filled, err := types.FilledArray(dims, a[0])
	return types.NewArray(filled), err
}

func trim(_ *call, a []value) (value, error) {
	first, _ := dimension([]value{a[0], integer(1)})
	n := int(a[1].Int())
	if n < 0 || n > first.Len {
		return types.Null, pgerr.New(pgerr.ArraySubscriptError, "number of elements to trim must be between 0 and %d", first.Len)
	}
	return a[0].Array().Slice([]types.Span{{OpenLower: true, Upper: first.Upper() - n}}), nil
}

// rearranging is for functions that reorder an array along its first dimension.
func rearranging(f func(c *call, rows [][]value, options []value) ([][]value, error)) builtin.Scalar {
	return func(c *call, args []value) (value, error) {
		a := args[0].Array()
		var rows [][]value
		if len(a.Dims) > 0 {
			rows = slices.Collect(slices.Chunk(a.Elems, len(a.Elems)/a.Dims[0].Len))
		}
		rows, err := f(c, rows, args[1:])
		if err != nil {
			return types.Null, err
		}
		return reshape(a, len(rows), slices.Concat(rows...))
	}
}

func sample(c *call, rows [][]value, size []value) ([][]value, error) {
	c.Rand().Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	if len(size) == 0 {
		return rows, nil
	} else if n := size[0].Int(); n >= 0 && n <= int64(len(rows)) {
		return rows[:n], nil
	}
	return nil, builtin.BadArgument("sample size must be between 0 and %d", len(rows))
}

func sortRows(c *call, rows [][]value, options []value) ([][]value, error) {
	order, elem := types.Order{Collation: c.Collation}, c.Args[0].Elem
	if len(options) > 0 {
		order.Desc, order.NullsFirst = options[0].Bool(), options[len(options)-1].Bool()
	}
	if err := compare.NeedOrder(elem); err != nil && len(rows) > 1 {
		return nil, err
	} else if len(c.Args) > 1 && len(rows) > 0 && len(rows[0]) > 1 {
		order.NullsFirst = order.Desc // The option is about whole rows, which are never NULL.
	}
	slices.SortStableFunc(rows, func(a, b []value) int {
		return slices.CompareFunc(a, b, func(x, y value) int { return elem.CompareIn(x, y, order) })
	})
	return rows, nil
}
