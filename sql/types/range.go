package types

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// The built-in ranges. Each has a multirange, whose value is a list of disjoint ranges in order.
var (
	Int4Range = defineRange(Identity{3904, 3905, "int4range"}, Identity{4451, 6150, "int4multirange"}, Int4, nextInt)
	Int8Range = defineRange(Identity{3926, 3927, "int8range"}, Identity{4536, 6157, "int8multirange"}, Int8, nextInt)
	NumRange  = defineRange(Identity{3906, 3907, "numrange"}, Identity{4532, 6151, "nummultirange"}, Numeric, nil)
	DateRange = defineRange(Identity{3912, 3913, "daterange"}, Identity{4535, 6155, "datemultirange"}, Date, nextDate)
	TSRange   = defineRange(Identity{3908, 3909, "tsrange"}, Identity{4533, 6152, "tsmultirange"}, Timestamp, nil)
	TSTZRange = defineRange(Identity{3910, 3911, "tstzrange"}, Identity{4534, 6153, "tstzmultirange"}, TimestampTZ, nil)
)

// successor gives the next value of a discrete type, or NULL for an infinity.
type successor func(t *Type, v Value) (Value, error)

func nextInt(t *Type, v Value) (Value, error) {
	if v.a == 1<<(8*t.Len-1)-1 {
		return Null, OutOfRange(t)
	}
	return NewInt(v.Int() + 1), nil
}

// OutOfRange is the error for a number that t cannot hold.
func OutOfRange(t *Type) error { return pgerr.New(pgerr.NumericValueOutOfRange, "%s out of range", t) }

func defineRange(id, multi Identity, subtype *Type, next successor) *Type {
	t := register(NewRangeType(id, multi, subtype, nil))
	t.next = next
	register(t.Multirange)
	return t
}

// NewRangeType makes a continuous range, and its multirange unless multi is zero.
// collation orders the bounds, and may be nil.
func NewRangeType(id, multi Identity, subtype *Type, collation *Collation) *Type {
	t := id.complete(Type{Kind: KindRange, Category: CategoryRange, Len: -1, Subtype: subtype, boundOrder: collation, codec: rangeCodec})
	if multi.OID != 0 {
		t.Multirange = multi.complete(Type{Kind: KindMultirange, Category: CategoryRange, Len: -1, Range: t, codec: multirangeCodec})
	}
	return t
}

// Edge is a place between values, where a range starts or ends.
type Edge struct {
	// Value is NULL at an infinity.
	Value Value
	// Side is -1 just below Value and 1 just above it. At an infinity it is the sign.
	Side int
}

// Start returns the lower edge of a range that is not empty.
func (r *Range) Start() Edge {
	if r.Lower.Inclusive || r.Lower.Value.IsNull() {
		return Edge{r.Lower.Value, -1}
	}
	return Edge{r.Lower.Value, 1}
}

// End returns the upper edge of a range that is not empty.
func (r *Range) End() Edge {
	if r.Upper.Inclusive || r.Upper.Value.IsNull() {
		return Edge{r.Upper.Value, 1}
	}
	return Edge{r.Upper.Value, -1}
}

// CompareEdges orders two edges of the range type t.
func (t *Type) CompareEdges(a, b Edge) int {
	switch {
	case a.Value.IsNull() && b.Value.IsNull():
	case a.Value.IsNull():
		return a.Side
	case b.Value.IsNull():
		return -b.Side
	default:
		if sign := t.Subtype.Compare(a.Value, b.Value, t.boundOrder); sign != 0 {
			return sign
		}
	}
	return cmp.Compare(a.Side, b.Side)
}

// Between returns the range from one edge of a canonical range to another. It may be empty.
func (t *Type) Between(start, end Edge) Value {
	if t.CompareEdges(start, end) >= 0 {
		return NewRange(&Range{Empty: true})
	}
	return NewRange(&Range{
		Lower: Bound{start.Value, start.Side < 0 && !start.Value.IsNull()},
		Upper: Bound{end.Value, end.Side > 0 && !end.Value.IsNull()},
	})
}

// MakeRange checks the bounds, and returns the canonical range of type t between them.
func (t *Type) MakeRange(lower, upper Bound) (Value, error) {
	if !lower.Value.IsNull() && !upper.Value.IsNull() && t.Subtype.Compare(lower.Value, upper.Value, t.boundOrder) > 0 {
		return Null, pgerr.New(pgerr.DataException, "range lower bound must be less than or equal to range upper bound")
	}
	r := Range{Lower: lower, Upper: upper}
	edges := [2]Edge{r.Start(), r.End()}
	if t.next != nil && t.CompareEdges(edges[0], edges[1]) < 0 {
		for i, e := range edges {
			if e.Side < 0 || e.Value.IsNull() {
				continue
			}
			if next, err := t.next(t.Subtype, e.Value); err != nil {
				return Null, err
			} else if !next.IsNull() {
				edges[i] = Edge{next, -1}
			}
		}
	}
	return t.Between(edges[0], edges[1]), nil
}

// Union returns the multirange that covers the given ranges of type t. It takes ownership of the slice.
func (t *Type) Union(ranges []Value) Value {
	ranges = slices.DeleteFunc(ranges, func(v Value) bool { return v.Range().Empty })
	slices.SortFunc(ranges, func(a, b Value) int { return t.Compare(a, b, nil) })
	merged := ranges[:0]
	for _, v := range ranges {
		last := len(merged) - 1
		if last < 0 || t.CompareEdges(merged[last].Range().End(), v.Range().Start()) < 0 {
			merged = append(merged, v)
		} else if t.CompareEdges(merged[last].Range().End(), v.Range().End()) < 0 {
			merged[last] = t.Between(merged[last].Range().Start(), v.Range().End())
		}
	}
	return NewList(merged)
}

// The flags of a range's binary form, which its stored form shares.
const (
	rangeEmpty = 1 << iota
	rangeLowerInclusive
	rangeUpperInclusive
	rangeLowerInfinite
	rangeUpperInfinite
)

func (r *Range) flags() byte {
	if r.Empty {
		return rangeEmpty
	}
	var flags byte
	for i, set := range [...]bool{r.Lower.Inclusive, r.Upper.Inclusive, r.Lower.Value.IsNull(), r.Upper.Value.IsNull()} {
		if set {
			flags |= rangeLowerInclusive << i
		}
	}
	return flags
}

var rangeCodec = codec{
	parse: parseRange,
	format: func(env *Env, t *Type, dst []byte, v Value) []byte {
		const special = `()[],"\` + spaces
		r := v.Range()
		if r.Empty {
			return append(dst, "empty"...)
		}
		dst = t.Subtype.appendField(env, append(dst, "(["[NewBool(r.Lower.Inclusive).a]), r.Lower.Value, special)
		dst = t.Subtype.appendField(env, append(dst, ','), r.Upper.Value, special)
		return append(dst, ")]"[NewBool(r.Upper.Inclusive).a])
	},
	receive: receiveRange,
	send: func(env *Env, t *Type, dst []byte, v Value) []byte {
		r := v.Range()
		dst = append(dst, r.flags())
		for _, bound := range [...]Value{r.Lower.Value, r.Upper.Value} {
			if !bound.IsNull() {
				dst = t.Subtype.sendPart(env, dst, bound)
			}
		}
		return dst
	},
	store: func(t *Type, dst []byte, v Value) []byte {
		r := v.Range()
		return t.Subtype.AppendFramed(t.Subtype.AppendFramed(append(dst, r.flags()), r.Lower.Value), r.Upper.Value)
	},
	load: loadRange,
	compare: func(t *Type, x, y Value, _ *Collation) int {
		a, b := x.Range(), y.Range()
		if a.Empty || b.Empty {
			return cmp.Compare(NewBool(b.Empty).a, NewBool(a.Empty).a)
		}
		return cmp.Or(t.CompareEdges(a.Start(), b.Start()), t.CompareEdges(a.End(), b.End()))
	},
	key: func(t *Type, dst []byte, v Value, _ *Collation) []byte {
		if r := v.Range(); !r.Empty {
			for _, e := range [...]Edge{r.Start(), r.End()} {
				dst = append(t.Subtype.AppendKey(dst, e.Value, Order{NullsFirst: e.Side < 0, Collation: t.boundOrder}), byte(2+e.Side))
			}
		}
		return dst
	},
}

func malformedRange(t *Type, s, detail string) (Value, error) {
	kind := "range"
	if t.Kind == KindMultirange {
		kind = "multirange"
	}
	return Null, pgerr.New(pgerr.InvalidTextRepresentation, `malformed %s literal: "%s"`, kind, s).WithDetail("%s", detail)
}

const (
	emptyWord     = "empty"
	unexpectedEnd = "Unexpected end of input."
)

func startsEmpty(s string) bool { return strings.EqualFold(s[:min(len(s), len(emptyWord))], emptyWord) }

func parseRange(env *Env, t *Type, input string) (_ Value, err error) {
	s := strings.TrimLeft(input, spaces)
	switch {
	case startsEmpty(s) && trimSpace(s[len(emptyWord):]) != "":
		return malformedRange(t, input, `Junk after "empty" key word.`)
	case startsEmpty(s):
		return NewRange(&Range{Empty: true}), nil
	case s == "" || s[0] != '[' && s[0] != '(':
		return malformedRange(t, input, "Missing left parenthesis or bracket.")
	}
	lowerText, noLower, rest := cutField(s[1:], ",)]")
	if rest != "" && rest[0] != ',' {
		return malformedRange(t, input, "Missing comma after lower bound.")
	}
	upperText, noUpper, rest := cutField(strings.TrimPrefix(rest, ","), ",)]")
	switch {
	case rest == "":
		return malformedRange(t, input, unexpectedEnd)
	case rest[0] == ',':
		return malformedRange(t, input, "Too many commas.")
	case trimSpace(rest[1:]) != "":
		return malformedRange(t, input, "Junk after right parenthesis or bracket.")
	}
	lower, upper := Bound{Inclusive: s[0] == '['}, Bound{Inclusive: rest[0] == ']'}
	if !noLower {
		lower.Value, err = t.Subtype.Parse(env, string(lowerText), NoTypmod)
	}
	if !noUpper && err == nil {
		upper.Value, err = t.Subtype.Parse(env, string(upperText), NoTypmod)
	}
	if err != nil {
		return Null, err
	}
	return t.MakeRange(lower, upper)
}

func receiveRange(env *Env, t *Type, b []byte) (Value, error) {
	r := wireReader{env: env, rest: b}
	flags := loadInt(r.bytes(1))
	if flags&rangeEmpty != 0 {
		return NewRange(&Range{Empty: true}), r.end()
	}
	var bounds [2]Bound
	for i := range bounds {
		if flags&(rangeLowerInfinite<<i) == 0 {
			bounds[i] = Bound{r.value(t.Subtype, NoTypmod), flags&(rangeLowerInclusive<<i) != 0}
		}
	}
	if err := r.end(); err != nil {
		return Null, err
	}
	return t.MakeRange(bounds[0], bounds[1])
}

func loadRange(t *Type, b []byte) (Value, error) {
	if len(b) == 0 {
		return Null, errCorrupt
	}
	lower, rest, err := t.Subtype.LoadFramed(b[1:])
	if err != nil {
		return Null, err
	}
	upper, _, err := t.Subtype.LoadFramed(rest)
	return NewRange(&Range{
		Lower: Bound{lower, b[0]&rangeLowerInclusive != 0},
		Upper: Bound{upper, b[0]&rangeUpperInclusive != 0},
		Empty: b[0]&rangeEmpty != 0,
	}), err
}

var multirangeCodec = codec{
	parse: parseMultirange,
	format: func(env *Env, t *Type, dst []byte, v Value) []byte {
		return v.Array().AppendNested(dst, "{", ",", "}", func(dst []byte, r Value) []byte { return t.Range.AppendText(env, dst, r) })
	},
	receive: func(env *Env, t *Type, b []byte) (Value, error) {
		r := wireReader{env: env, rest: b}
		var ranges []Value
		for count := r.int32(); len(ranges) < count && r.err == nil; {
			ranges = append(ranges, r.value(t.Range, NoTypmod))
		}
		if r.end() != nil || slices.ContainsFunc(ranges, Value.IsNull) {
			return Null, cmp.Or(r.err, error(errBinary))
		}
		return t.Range.Union(ranges), nil
	},
	send: func(env *Env, t *Type, dst []byte, v Value) []byte {
		dst = appendInt32s(dst, len(v.Array().Elems))
		for _, r := range v.Array().Elems {
			dst = t.Range.sendPart(env, dst, r)
		}
		return dst
	},
	store:   func(t *Type, dst []byte, v Value) []byte { return t.Range.Array.AppendStored(dst, v) },
	load:    func(t *Type, b []byte) (Value, error) { return t.Range.Array.Load(b) },
	compare: func(t *Type, a, b Value, _ *Collation) int { return t.Range.Array.Compare(a, b, nil) },
	key:     func(t *Type, dst []byte, v Value, _ *Collation) []byte { return arrayKey(t.Range.Array, dst, v, nil) },
}

func parseMultirange(env *Env, t *Type, s string) (Value, error) {
	rest, opened := strings.CutPrefix(trimSpace(s), "{")
	if !opened {
		return malformedRange(t, s, "Missing left brace.")
	}
	var ranges []Value
	for rest = trimSpace(rest); !strings.HasPrefix(rest, "}"); {
		var comma bool
		if rest, comma = strings.CutPrefix(rest, ","); comma != (len(ranges) > 0) && rest != "" {
			return malformedRange(t, s, [...]string{"Expected range start.", "Expected comma or end of multirange."}[min(len(ranges), 1)])
		}
		rest = trimSpace(rest)
		_, _, closing := cutField(rest, ")]")
		end := len(rest) - len(closing) + 1
		switch {
		case startsEmpty(rest):
			end = len(emptyWord)
		case rest != "" && rest[0] != '[' && rest[0] != '(':
			return malformedRange(t, s, "Expected range start.")
		case closing == "":
			return malformedRange(t, s, unexpectedEnd)
		}
		r, err := parseRange(env, t.Range, rest[:end])
		if err != nil {
			return Null, err
		}
		ranges, rest = append(ranges, r), trimSpace(rest[end:])
	}
	if rest != "}" {
		return malformedRange(t, s, "Junk after closing right brace.")
	}
	return t.Range.Union(ranges), nil
}
