// Package ranges declares the functions and operators of ranges and multiranges.
//
// Each is written once, for a set: the ranges of a value that are not empty, in order.
package ranges

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/aggregate"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	for _, typ := range types.All() {
		if typ.Category == types.CategoryRange {
			for _, f := range Constructors(typ) {
				t.Register(f)
			}
		}
	}
	for _, name := range []string{"int4", "int8", "date"} {
		t.Func(name+"range_subdiff("+name+", "+name+") float8", func(_ *call, a []value) (value, error) {
			return types.NewFloat(float64(a[0].Int()) - float64(a[1].Int())), nil
		})
	}
	kinds := []string{"anyrange", "anymultirange"}
	for _, kind := range kinds {
		for _, other := range kinds {
			for _, r := range relations {
				names := r.operator
				if kind == other {
					names += " " + strings.TrimPrefix(kind, "any") + "_" + r.name
				}
				t.Func(names+"("+kind+", "+other+") bool", relating(r.holds))
			}
		}
		declareFor(t, kind)
	}
	t.Func("range_merge(anyrange, anyrange) anyrange", hull)
	t.Func("range_merge(anymultirange) anyrange", hull)
	t.Func("multirange(anyrange) anymultirange", gather)
	t.Set("unnest(anymultirange) setof anyrange", builtin.Elements(builtin.Identity))
}

func declareFor(t *builtin.Table, kind string) {
	declare := func(signature string, f builtin.Scalar) {
		t.Func(strings.NewReplacer("SET", kind, "NAME", strings.TrimPrefix(kind, "any")).Replace(signature), f)
	}
	declare("@> NAME_contains_elem(SET, anyelement) bool", holding(0))
	declare("<@ elem_contained_by_NAME(anyelement, SET) bool", holding(1))
	declare("+ NAME_union(SET, SET) SET", combining(func(a, b set) []value { return slices.Concat(a.ranges, b.ranges) }))
	declare("* NAME_intersect(SET, SET) SET", combining(set.intersect))
	declare("- NAME_minus(SET, SET) SET", combining(set.minus))
	declare("isempty(SET) bool", func(c *call, a []value) (value, error) { return types.NewBool(setOf(c, a, 0).empty()), nil })
	for side, name := range []string{"lower", "upper"} {
		bound := func(suffix string, ifEmpty value, f func(types.Bound) value) {
			declare(name+suffix, func(c *call, a []value) (value, error) {
				s := setOf(c, a, 0)
				if s.empty() {
					return ifEmpty, nil
				}
				return f([...]types.Bound{s.ranges[0].Range().Lower, s.ranges[len(s.ranges)-1].Range().Upper}[side]), nil
			})
		}
		bound("(SET) anyelement", types.Null, func(b types.Bound) value { return b.Value })
		bound("_inc(SET) bool", types.NewBool(false), func(b types.Bound) value { return types.NewBool(b.Inclusive) })
		bound("_inf(SET) bool", types.NewBool(false), func(b types.Bound) value { return types.NewBool(b.Value.IsNull()) })
	}
	t.Aggregate("range_agg("+kind+") anymultirange", aggregate.Collecting(gather))
	t.Aggregate("range_intersect_agg("+kind+") "+kind, aggregate.ByOperator("*"))
}

// Constructors returns the functions that are named for a range or a multirange type.
func Constructors(t *types.Type) []*builtin.Func {
	funcs := []*builtin.Func{
		{Result: t, Args: []*types.Type{t.Subtype, t.Subtype}, Eval: construct},
		{Result: t, Args: []*types.Type{t.Subtype, t.Subtype, types.Text}, Eval: construct},
	}
	if t.Kind == types.KindMultirange {
		funcs = []*builtin.Func{
			{Result: t, Eval: gather},
			{Result: t, Args: []*types.Type{t.Range}, Strict: true, Eval: gather},
			{Result: t, Args: []*types.Type{t.Range.Array}, Variadic: true, Strict: true, Eval: constructMultirange},
		}
	}
	for _, f := range funcs {
		f.Schema, f.Name, f.Kind, f.Volatility = "pg_catalog", f.Result.Name, builtin.KindFunction, builtin.Immutable
	}
	return funcs
}

func construct(c *call, a []value) (value, error) {
	flags := "[)"
	if len(a) > 2 {
		if flags = a[2].Text(); a[2].IsNull() {
			return types.Null, pgerr.New(pgerr.DataException, "range constructor flags argument must not be null")
		} else if !slices.Contains([]string{"[)", "[]", "()", "(]"}, flags) {
			return types.Null, pgerr.New(pgerr.SyntaxError, "invalid range bound flags").WithHint(`Valid values are "[]", "[)", "(]", and "()".`)
		}
	}
	return c.Result.MakeRange(types.Bound{Value: a[0], Inclusive: flags[0] == '['}, types.Bound{Value: a[1], Inclusive: flags[1] == ']'})
}

func constructMultirange(c *call, a []value) (value, error) {
	if slices.ContainsFunc(a[0].Array().Elems, value.IsNull) {
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "multirange values cannot contain null members")
	}
	return c.Result.Range.Union(slices.Clone(a[0].Array().Elems)), nil
}

// gather returns the multirange that covers all of a, which are of the first argument's type.
func gather(c *call, a []value) (value, error) {
	var all []value
	for i := range a {
		all = append(all, setOf(c, a[i:], 0).ranges...)
	}
	return c.Result.Range.Union(all), nil
}

type set struct {
	// Type is the range type.
	*types.Type
	ranges []value
}

func setOf(c *call, a []value, i int) set {
	switch t := c.Args[i]; {
	case t.Kind == types.KindMultirange:
		return set{t.Range, a[i].Array().Elems}
	case a[i].Range().Empty:
		return set{t, nil}
	default:
		return set{t, a[i : i+1]}
	}
}

func (s set) empty() bool       { return len(s.ranges) == 0 }
func (s set) start() types.Edge { return s.ranges[0].Range().Start() }
func (s set) end() types.Edge   { return s.ranges[len(s.ranges)-1].Range().End() }

func (s set) intersect(other set) (common []value) {
	for a, b := s.ranges, other.ranges; len(a) > 0 && len(b) > 0; {
		if s.CompareEdges(a[0].Range().End(), b[0].Range().End()) > 0 {
			a, b = b, a
		}
		start := slices.MaxFunc([]types.Edge{a[0].Range().Start(), b[0].Range().Start()}, s.CompareEdges)
		if r := s.Between(start, a[0].Range().End()); !r.Range().Empty {
			common = append(common, r)
		}
		a = a[1:]
	}
	return common
}

func (s set) minus(other set) []value {
	gaps, from := set{Type: s.Type}, types.Edge{Side: -1}
	add := func(to types.Edge) {
		if gap := s.Between(from, to); !gap.Range().Empty {
			gaps.ranges = append(gaps.ranges, gap)
		}
	}
	for _, r := range other.ranges {
		add(r.Range().Start())
		from = r.Range().End()
	}
	add(types.Edge{Side: 1})
	return s.intersect(gaps)
}

// between is for a relation that no empty set has.
func between(holds func(a, b set) bool) func(a, b set) bool {
	return func(a, b set) bool { return !a.empty() && !b.empty() && holds(a, b) }
}

var relations = []struct {
	operator, name string
	holds          func(a, b set) bool
}{
	{"@>", "contains", func(a, b set) bool { return len(b.minus(a)) == 0 }},
	{"<@", "contained_by", func(a, b set) bool { return len(a.minus(b)) == 0 }},
	{"&&", "overlaps", func(a, b set) bool { return len(a.intersect(b)) > 0 }},
	{"<<", "before", between(func(a, b set) bool { return a.CompareEdges(a.end(), b.start()) <= 0 })},
	{">>", "after", between(func(a, b set) bool { return a.CompareEdges(a.start(), b.end()) >= 0 })},
	{"&<", "overleft", between(func(a, b set) bool { return a.CompareEdges(a.end(), b.end()) <= 0 })},
	{"&>", "overright", between(func(a, b set) bool { return a.CompareEdges(a.start(), b.start()) >= 0 })},
	{"-|-", "adjacent", between(func(a, b set) bool {
		return a.CompareEdges(a.end(), b.start()) == 0 || a.CompareEdges(b.end(), a.start()) == 0
	})},
}

func relating(holds func(a, b set) bool) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		return types.NewBool(holds(setOf(c, a, 0), setOf(c, a, 1))), nil
	}
}

// holding tests whether the argument at an index contains the other.
func holding(index int) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		s, below := setOf(c, a, index), types.Edge{Value: a[1-index], Side: -1}
		return types.NewBool(slices.ContainsFunc(s.ranges, func(r value) bool {
			return s.CompareEdges(r.Range().Start(), below) <= 0 && s.CompareEdges(below, r.Range().End()) < 0
		})), nil
	}
}

var emptyRange = types.NewRange(&types.Range{Empty: true})

func combining(f func(a, b set) []value) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		left := setOf(c, a, 0)
		union := left.Union(f(left, setOf(c, a, 1)))
		switch ranges := union.Array().Elems; {
		case c.Result.Kind == types.KindMultirange:
			return union, nil
		case len(ranges) == 0:
			return emptyRange, nil
		case len(ranges) == 1:
			return ranges[0], nil
		}
		return types.Null, pgerr.New(pgerr.DataException, "result of range operation would not be contiguous")
	}
}

func hull(c *call, a []value) (value, error) {
	var all []value
	for i := range a {
		all = append(all, setOf(c, a, i).ranges...)
	}
	s := set{c.Result, c.Result.Union(all).Array().Elems}
	if s.empty() {
		return emptyRange, nil
	}
	return s.Between(s.start(), s.end()), nil
}
