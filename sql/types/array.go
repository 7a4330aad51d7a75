package types

import (
	"cmp"
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// MaxDims bounds the dimensions of an array.
const MaxDims = 6

// maxElems bounds the elements of an array, so that they take no more than MaxSize in memory.
const maxElems = MaxSize / 24

var (
	errTooManyElems   = pgerr.New(pgerr.ProgramLimitExceeded, "array size exceeds the maximum allowed (%d)", maxElems)
	errSubscriptCount = pgerr.New(pgerr.ArraySubscriptError, "wrong number of array subscripts")
	errSubscriptRange = pgerr.New(pgerr.ArraySubscriptError, "array subscript out of range")
)

// CountElems returns how many elements an array with these dimensions has, or an error if it cannot exist.
func CountElems(dims []Dim) (int, error) {
	if len(dims) > MaxDims {
		return 0, tooManyDims()
	}
	count := min(len(dims), 1)
	for _, d := range dims {
		if count *= d.Len; d.Len < 0 || d.Len > maxElems || count > maxElems {
			return 0, errTooManyElems
		}
		if d.Lower+d.Len > math.MaxInt32 || d.Lower < math.MinInt32 {
			return 0, pgerr.New(pgerr.ProgramLimitExceeded, "array lower bound is too large: %d", d.Lower)
		}
	}
	return count, nil
}

func tooManyDims() error {
	return pgerr.New(pgerr.ProgramLimitExceeded, "number of array dimensions exceeds the maximum allowed (%d)", MaxDims)
}

// FilledArray returns an array with every element set to fill.
func FilledArray(dims []Dim, fill Value) (*Array, error) {
	count, err := CountElems(dims)
	if err != nil || count == 0 {
		return &Array{}, err
	} else if err := pgerr.CheckSize(count * fill.Size()); err != nil {
		return &Array{}, err
	}
	return &Array{Dims: dims, Elems: slices.Repeat([]Value{fill}, count)}, nil
}

// Stack makes an array of one more dimension from arrays of one shape, as ARRAY[[1], [2]] does.
func Stack(arrays []Value) (Value, error) {
	var stacked Array
	for i, v := range arrays {
		var a Array
		if !v.IsNull() {
			a = *v.Array()
		}
		if i == 0 {
			stacked.Dims = append([]Dim{{1, len(arrays)}}, a.Dims...)
			count, err := CountElems(stacked.Dims)
			if err = cmp.Or(err, pgerr.CheckSize(count*Null.Size())); err != nil {
				return Null, err
			}
			stacked.Elems = make([]Value, 0, count)
		} else if !slices.Equal(a.Dims, stacked.Dims[1:]) {
			return Null, pgerr.New(pgerr.ArraySubscriptError, "multidimensional arrays must have array expressions with matching dimensions")
		}
		stacked.Elems = append(stacked.Elems, a.Elems...)
	}
	if len(stacked.Elems) == 0 {
		return NewList(nil), nil
	}
	return NewArray(&stacked), nil
}

// Upper returns the last subscript of the dimension.
func (d Dim) Upper() int { return d.Lower + d.Len - 1 }

func (a *Array) offset(subscripts []int) (int, bool) {
	offset := 0
	for i, d := range a.Dims {
		if subscripts[i] < d.Lower || subscripts[i] > d.Upper() {
			return 0, false
		}
		offset = offset*d.Len + subscripts[i] - d.Lower
	}
	return offset, true
}

// Get returns a[i][j]..., which is NULL outside the array.
func (a *Array) Get(subscripts []int) Value {
	if len(subscripts) == len(a.Dims) {
		if offset, ok := a.offset(subscripts); ok {
			return a.Elems[offset]
		}
	}
	return Null
}

// Span is the subscripts of a slice in one dimension. An open end stands for the array's bound.
type Span struct {
	Lower, Upper         int
	OpenLower, OpenUpper bool
}

// window turns spans into dimensions. Those that spans leave out are whole.
func (a *Array) window(spans []Span) []Dim {
	window := slices.Clone(a.Dims)
	for i, s := range spans {
		if s.OpenLower {
			s.Lower = a.Dims[i].Lower
		}
		if s.OpenUpper {
			s.Upper = a.Dims[i].Upper()
		}
		window[i] = Dim{s.Lower, s.Upper - s.Lower + 1}
	}
	return window
}

// each visits the offsets of the elements in a window, which lies inside a and is not empty.
func (a *Array) each(window []Dim, visit func(offset int)) {
	var walk func(dim, offset int)
	walk = func(dim, offset int) {
		if dim == len(window) {
			visit(offset)
			return
		}
		for i := range window[dim].Len {
			walk(dim+1, offset*a.Dims[dim].Len+window[dim].Lower-a.Dims[dim].Lower+i)
		}
	}
	walk(0, 0)
}

// Slice returns a[l:u][l:u]..., whose subscripts start at 1.
func (a *Array) Slice(spans []Span) Value {
	if len(spans) > len(a.Dims) {
		return NewList(nil)
	}
	var slice Array
	window := a.window(spans)
	for i, w := range window {
		lower, upper := max(w.Lower, a.Dims[i].Lower), min(w.Upper(), a.Dims[i].Upper())
		if lower > upper {
			return NewList(nil)
		}
		window[i] = Dim{lower, upper - lower + 1}
		slice.Dims = append(slice.Dims, Dim{1, window[i].Len})
	}
	a.each(window, func(offset int) { slice.Elems = append(slice.Elems, a.Elems[offset]) })
	return NewArray(&slice)
}

// Set returns a with one element replaced. An array that is empty or has one dimension grows to hold it.
func (a *Array) Set(subscripts []int, v Value) (Value, error) {
	if len(a.Dims) > 0 && len(subscripts) != len(a.Dims) {
		return Null, errSubscriptCount
	}
	if len(a.Dims) == 1 && subscripts[0] == a.Dims[0].Upper()+1 {
		return a.Append(v)
	}
	spans := make([]Span, len(subscripts))
	for i, s := range subscripts {
		spans[i] = Span{Lower: s, Upper: s}
	}
	return a.SetSlice(spans, &Array{Elems: []Value{v}})
}

// SetSlice returns a with a slice replaced by the first elements of source. It grows as in Set.
func (a *Array) SetSlice(spans []Span, source *Array) (Value, error) {
	var window, dims []Dim
	switch {
	case len(a.Dims) == 0:
		for _, s := range spans {
			if s.OpenLower || s.OpenUpper {
				return Null, pgerr.New(pgerr.ArraySubscriptError, "array slice subscript must provide both boundaries")
			}
			window = append(window, Dim{s.Lower, s.Upper - s.Lower + 1})
		}
		dims = window
	case len(spans) > len(a.Dims):
		return Null, errSubscriptCount
	default:
		window, dims = a.window(spans), a.Dims
	}
	if len(a.Dims) == 1 {
		lower := min(dims[0].Lower, window[0].Lower)
		dims = []Dim{{lower, max(dims[0].Upper(), window[0].Upper()) - lower + 1}}
	}
	for i, w := range window {
		if w.Len < 1 {
			return Null, pgerr.New(pgerr.ArraySubscriptError, "upper bound cannot be less than lower bound")
		} else if w.Lower < dims[i].Lower || w.Upper() > dims[i].Upper() {
			return Null, errSubscriptRange
		}
	}
	result, err := FilledArray(dims, Null)
	if err != nil {
		return Null, err
	}
	if count, _ := CountElems(window); count > len(source.Elems) { // The window lies inside dims.
		return Null, pgerr.New(pgerr.ArraySubscriptError, "source array too small")
	}
	if len(a.Dims) > 0 {
		copy(result.Elems[a.Dims[0].Lower-dims[0].Lower:], a.Elems)
	}
	next := source.Elems
	result.each(window, func(offset int) { result.Elems[offset], next = next[0], next[1:] })
	return NewArray(result), nil
}

func compareArrays(t *Type, x, y Value, c *Collation) int {
	a, b := x.Array(), y.Array()
	return cmp.Or(
		slices.CompareFunc(a.Elems, b.Elems, func(a, b Value) int { return t.Elem.CompareIn(a, b, Order{Collation: c}) }),
		cmp.Compare(len(a.Dims), len(b.Dims)),
		slices.CompareFunc(a.Dims, b.Dims, func(a, b Dim) int { return cmp.Compare(a.Len, b.Len) }),
		slices.CompareFunc(a.Dims, b.Dims, func(a, b Dim) int { return cmp.Compare(a.Lower, b.Lower) }),
	)
}

func arrayKey(t *Type, dst []byte, v Value, c *Collation) []byte {
	a := v.Array()
	for _, e := range a.Elems {
		dst = t.Elem.AppendKey(dst, e, Order{Collation: c})
	}
	dst = append(dst, keyNullFirst, byte(len(a.Dims))) // Below every element, so a prefix sorts first.
	for _, d := range a.Dims {
		dst = appendIntKey(dst, int64(d.Len))
	}
	for _, d := range a.Dims {
		dst = appendIntKey(dst, int64(d.Lower))
	}
	return dst
}
