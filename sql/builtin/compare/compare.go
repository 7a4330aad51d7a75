// Package compare declares the operators of equality and order for every type.
package compare

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// test is one comparison, with its result for less, equal and greater operands.
type test struct {
	operator, suffix string
	comparison       builtin.Comparison
	holds            [3]bool
}

var tests = []test{
	{"=", "eq", builtin.Equal, [3]bool{false, true, false}},
	{"<>", "ne", builtin.NotEqual, [3]bool{true, false, true}},
	{"<", "lt", builtin.Less, [3]bool{true, false, false}},
	{"<=", "le", builtin.LessOrEqual, [3]bool{true, true, false}},
	{">", "gt", builtin.Greater, [3]bool{false, false, true}},
	{">=", "ge", builtin.GreaterOrEqual, [3]bool{false, true, true}},
}

// pairs lists operands that share a representation, after the start of their functions' names.
const pairs = `bool bool; char char; name name; text text; text_ text; nameeqtext name text; texteqname text name;
	bpchar bpchar; bytea bytea; bit bit; varbit varbit; oid oid; oidvector oidvector; numeric_ numeric; cash_ money;
	int2 int2; int24 int2 int4; int28 int2 int8; int42 int4 int2; int4 int4; int48 int4 int8;
	int82 int8 int2; int84 int8 int4; int8 int8;
	float4 float4; float48 float4 float8; float84 float8 float4; float8 float8;
	date_ date; time_ time; timetz_ timetz; timestamp_ timestamp; timestamptz_ timestamptz; interval_ interval;
	tsvector_ tsvector; tsquery_ tsquery; macaddr_ macaddr; macaddr8_ macaddr8;
	uuid_ uuid; jsonb_ jsonb; network_ inet; enum_ anyenum; array_ anyarray; record_ record;
	range_ anyrange; multirange_ anymultirange; xid xid; xid8 xid8; pg_lsn_ pg_lsn; tid tid`

// Declare adds the comparisons to t.
func Declare(t *builtin.Table) {
	for pair := range strings.SplitSeq(pairs, ";") {
		words := strings.Fields(pair)
		prefix, left, right := words[0], words[1], words[len(words)-1]
		for i, test := range tests {
			// The functions of text are texteq and textne, but text_lt and so on.
			if prefix == "text_" && i < 2 || (prefix == "text" || prefix == "xid") && i >= 2 {
				continue
			}
			name := prefix + test.suffix
			if strings.Contains(prefix, "eq") {
				name = strings.Replace(prefix, "eq", test.suffix, 1)
			}
			t.Add(fmt.Sprintf("%s %s(%s, %s) bool", test.operator, name, left, right),
				builtin.Func{Kind: builtin.KindFunction, Comparison: test.comparison, Eval: test.scalar(types.ByName(left))})
		}
	}
	for _, test := range tests {
		t.Add(test.operator+"(citext, citext) bool", builtin.Func{Kind: builtin.KindFunction, Comparison: test.comparison, Eval: test.scalar(types.Citext)})
		t.Func("*"+test.operator+" record_image_"+test.suffix+"(record, record) bool", test.derived(compareImages))
	}
}

func (t test) scalar(typ *types.Type) builtin.Scalar {
	holds := t.holds
	switch {
	case typ == types.Int2, typ == types.Int4, typ == types.Int8:
		return func(_ *builtin.Call, a []types.Value) (types.Value, error) {
			return types.NewBool(holds[1+cmp.Compare(a[0].Int(), a[1].Int())]), nil
		}
	case typ == types.Text && holds[0] == holds[2]:
		return func(_ *builtin.Call, a []types.Value) (types.Value, error) {
			return types.NewBool((a[0].Text() == a[1].Text()) == holds[1]), nil
		}
	case typ.Kind == types.KindPseudo:
		return t.derived(func(c *builtin.Call, a, b types.Value) (int, error) {
			if err := Check(c.Args[0], a, b); err != nil {
				return 0, err
			}
			return c.Args[0].Compare(a, b, c.Collation), nil
		})
	}
	return func(c *builtin.Call, a []types.Value) (types.Value, error) {
		return types.NewBool(holds[1+typ.Compare(a[0], a[1], c.Collation)]), nil
	}
}

// Order compares two values of different types, and returns -1, 0 or 1.
type Order func(c *builtin.Call, a, b types.Value) (int, error)

func (t test) derived(order Order) builtin.Scalar {
	return func(c *builtin.Call, a []types.Value) (types.Value, error) {
		sign, err := order(c, a[0], a[1])
		return types.NewBool(t.holds[1+sign]), err
	}
}

// DeclareMixed adds the six comparisons for operands that share no representation.
// The signature lacks only the operator.
func DeclareMixed(t *builtin.Table, signature string, order Order) {
	for _, test := range tests {
		t.Func(test.operator+signature, test.derived(order))
	}
}

// compareImages orders records by how their fields are stored, so that 1.0 and 1.00 differ. It needs no order of the fields' types.
func compareImages(_ *builtin.Call, a, b types.Value) (sign int, err error) {
	err = eachPair(a.Record(), b.Record(), func(t *types.Type, x, y types.Value) (bool, error) {
		switch t = t.Base(); {
		case x.IsNull() || y.IsNull():
			sign = t.CompareIn(x, y, types.Order{})
		case t.Len > 0 && t.Len <= 8 && t.Category != types.CategoryEnum && t.Category != types.CategoryUser && t != types.Void:
			sign = cmp.Compare(uint64(x.Int()), uint64(y.Int()))
		default:
			sign = bytes.Compare(t.AppendStored(nil, x), t.AppendStored(nil, y))
		}
		return sign != 0, nil
	})
	return sign, err
}

// Check returns an error unless a and b, which are of type t and not NULL, can be compared.
// The fields of anonymous records are not known until they are.
func Check(t *types.Type, a, b types.Value) error {
	if t = t.Base(); !t.Is(types.Record) && t.Kind != types.KindComposite {
		return NeedOrder(t)
	}
	return eachPair(a.Record(), b.Record(), func(t *types.Type, x, y types.Value) (bool, error) {
		err := NeedOrder(t)
		return err != nil || t.CompareIn(x, y, types.Order{}) != 0, err
	})
}

// eachPair visits the fields of two records until that settles their order. Those that it reaches must be alike.
func eachPair(left, right *types.Tuple, visit func(t *types.Type, x, y types.Value) (settled bool, err error)) error {
	for i, f := range left.Type.Fields[:min(len(left.Fields), len(right.Fields))] {
		if other := right.Type.Fields[i].Type; !f.Type.Is(other) {
			return pgerr.New(pgerr.DatatypeMismatch, "cannot compare dissimilar column types %s and %s at record column %d", f.Type, other, i+1)
		}
		if settled, err := visit(f.Type, left.Fields[i], right.Fields[i]); settled {
			return err
		}
	}
	if len(left.Fields) != len(right.Fields) {
		return pgerr.New(pgerr.DatatypeMismatch, "cannot compare record types with different numbers of columns")
	}
	return nil
}

// NeedOrder returns an error unless t has equality and an order.
func NeedOrder(t *types.Type) error {
	if t.Ordered() {
		return nil
	}
	return pgerr.New(pgerr.UndefinedFunction, "could not identify an equality operator for type %s", t)
}
