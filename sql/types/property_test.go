package types_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

var (
	mood  = types.NewEnum(types.Identity{OID: 20001, ArrayOID: 20002, Name: "mood"}, []types.Label{{Name: "sad", Key: "\x02"}, {Name: "so so", Key: "\x02\x02"}, {Name: "glad", Key: "\x04"}})
	price = types.NewDomain(types.Identity{OID: 20003, ArrayOID: 20004, Name: "price"}, types.Domain{Base: types.Numeric, Typmod: types.NoTypmod}, nil)
	entry = types.NewComposite(types.Identity{OID: 20005, ArrayOID: 20006, Name: "entry"}, []types.Field{
		{Name: "name", Type: types.Text, Typmod: -1}, {Name: "cost", Type: price, Typmod: -1}, {Name: "moods", Type: mood.Array, Typmod: -1},
	})
)

var sampled = []*types.Type{
	types.Bool, types.Int2, types.Int4, types.Int8, types.Oid, types.Float4, types.Float8, types.Numeric, types.Money,
	types.Text, types.BPChar, types.Char, types.Bytea, types.Varbit, types.UUID, types.Inet, types.JSONB,
	types.Date, types.Time, types.TimeTZ, types.Timestamp, types.TimestampTZ, types.Interval,
	types.TSVector, types.TSQuery, types.MACAddr, types.MACAddr8, types.Citext,
	types.Int4Range, types.NumRange, types.Int4Range.Multirange, types.Text.Array, types.Float8.Array, mood, price, entry, entry.Array,
}

// generator makes values that often tie, nearly tie, or sit at the ends of their types.
type generator struct {
	*rand.Rand
	t testing.TB
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) integer(bits int) int64 {
	return pick(g, int64(g.Uint64())>>(64-bits)>>g.IntN(bits), g.Int64N(5)-2, math.MinInt64>>(64-bits), math.MaxInt64>>(64-bits))
}

func (g generator) word(pieces ...string) string {
	var s strings.Builder
	for range g.IntN(4) {
		s.WriteString(pick(g, pieces...))
	}
	return s.String()
}

func (g generator) must(v types.Value, err error) types.Value {
	if err != nil {
		g.t.Fatal(err)
	}
	return v
}

func (g generator) json(depth int) string {
	if depth == 0 || g.IntN(2) == 0 {
		return pick(g, "null", "true", "false", "1", "1.0", "-2.5", "1e30", `""`, `"a"`, `"a\n\"é"`, "[]", "{}")
	}
	a, b := g.json(depth-1), g.json(depth-1)
	return pick(g, "["+a+"]", "["+a+","+b+"]", `{"b":`+a+`,"aa":`+b+"}", `{"b":`+a+`,"b":`+b+"}")
}

func (g generator) nullable(t *types.Type) types.Value {
	if g.IntN(8) == 0 {
		return types.Null
	}
	return g.value(t)
}

func (g generator) value(t *types.Type) types.Value {
	switch t = t.Base(); {
	case t.Elem != nil:
		elems := []types.Value{g.nullable(t.Elem), g.nullable(t.Elem), g.nullable(t.Elem), g.nullable(t.Elem)}
		square := &types.Array{Dims: []types.Dim{{Lower: g.IntN(3) - 1, Len: 2}, {Lower: 1, Len: 2}}, Elems: elems}
		return pick(g, types.NewList(elems[:g.IntN(5)]), types.NewArray(square))
	case t.Fields != nil:
		var fields []types.Value
		for _, f := range t.Fields {
			fields = append(fields, g.nullable(f.Type))
		}
		return types.NewRecord(t, fields)
	case t.Labels != nil:
		return types.NewText(pick(g, t.Labels...).Key)
	case t.Range != nil:
		return t.Range.Union([]types.Value{g.value(t.Range), g.value(t.Range)})
	case t.Subtype != nil:
		lower := g.IntN(5)
		text := fmt.Sprint(pick(g, "[", "("), pick(g, "", fmt.Sprint(lower), fmt.Sprint(lower)), ",", pick(g, "", fmt.Sprint(lower+g.IntN(3))), pick(g, "]", ")"))
		return g.must(t.Parse(types.NewEnv(), text, types.NoTypmod))
	}
	return g.scalar(t)
}

func (g generator) scalar(t *types.Type) types.Value {
	parsed := func(text string) types.Value { return g.must(t.Parse(types.NewEnv(), text, types.NoTypmod)) }
	switch t {
	case types.TSVector:
		return parsed(g.word("a ", "a:1 ", "a:1B,2 ", "'é''' ", "ab:3A "))
	case types.TSQuery:
		return parsed(g.word("a & ", "!b | ", "(a:*A | 'é') <2> ", "b <-> ") + pick(g, "a", "b", "a:B"))
	case types.MACAddr, types.MACAddr8:
		return parsed(strings.Repeat(pick(g, "00", "7f", "ff"), int(t.Len)-1) + pick(g, "00", "01"))
	case types.Citext:
		return parsed(g.word("a", "A", "é", "É", "b"))
	case types.Bool:
		return types.NewBool(g.IntN(2) == 0)
	case types.Int2, types.Int4, types.Int8, types.Money:
		return types.NewInt(g.integer(8 * int(t.Len)))
	case types.Oid, types.Char:
		return types.NewInt(g.Int64N(1 << (8 * t.Len)))
	case types.Float4, types.Float8:
		f := pick(g, math.Float64frombits(g.Uint64()), g.NormFloat64(), 0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1))
		if t == types.Float4 {
			f = float64(float32(f))
		}
		return types.NewFloat(f)
	case types.Numeric:
		large := new(big.Int).Mul(big.NewInt(g.integer(64)), big.NewInt(g.integer(64)))
		return types.NewNumeric(pick(g, numeric.New(g.integer(64), g.IntN(30)-5), numeric.FromInt(g.integer(3)).Round(g.IntN(25)),
			numeric.FromBig(large, g.IntN(50)), numeric.Decimal{Form: numeric.Form(g.IntN(4) - 1)}))
	case types.Text, types.BPChar:
		return types.NewText(g.word("a", "B", "é", " ", `"`, `\`, ",", "{", ")", "NULL", "\x01"))
	case types.Bytea:
		return types.NewText(g.word("\x00", "\x01", "\xff", `\`))
	case types.Varbit:
		return types.NewText(g.word("0", "1", "10110"))
	case types.UUID:
		return types.NewUUID([16]byte{0: pick[byte](g, 0, 0x80, 0xff), 8: pick[byte](g, 0, 0x80), 15: byte(g.IntN(2))})
	case types.Inet:
		addr := netip.MustParseAddr(pick(g, "10.0.0.0", "10.1.0.1", "10.128.0.0", "::1", "::1.2.3.4", "fe80::1:2"))
		return types.NewInet(netip.PrefixFrom(addr, pick(g, 0, 8, 9, 16, addr.BitLen())))
	case types.JSONB:
		return g.must(t.Parse(types.NewEnv(), g.json(3), types.NoTypmod))
	case types.Date:
		return types.NewInt(pick(g, g.integer(22), datetime.Early, datetime.Late))
	case types.Timestamp, types.TimestampTZ:
		return types.NewInt(pick(g, g.integer(58), datetime.Early, datetime.Late))
	case types.Time:
		return types.NewInt(pick(g, g.Int64N(datetime.Day), datetime.Day))
	case types.TimeTZ:
		return types.NewTimeTZ(datetime.TimeTZ{Clock: g.Int64N(25) * datetime.Hour, Offset: (g.IntN(9) - 4) * 1800})
	}
	return types.NewInterval(datetime.Interval{Months: int32(g.integer(9)), Days: 30 * int32(g.integer(9)), Micros: g.integer(60)})
}

func eachType(t *testing.T, test func(t *testing.T, typ *types.Type, g generator)) {
	for _, typ := range sampled {
		t.Run(typ.Name, func(t *testing.T) { test(t, typ, generator{rand.New(rand.NewPCG(1, uint64(typ.OID))), t}) })
	}
}

func show(typ *types.Type, v types.Value) string {
	if v.IsNull() {
		return "(null)"
	}
	return typ.Text(types.NewEnv(), v)
}

// Invariants 2 and 3.
func TestKeysSortAsValuesDo(t *testing.T) {
	eachType(t, func(t *testing.T, typ *types.Type, g generator) {
		for range 1500 {
			o := types.Order{Desc: g.IntN(2) == 0, NullsFirst: g.IntN(2) == 0, Collation: pick(g, nil, nil, types.CollationByName("en-x-icu"))}
			a, b := g.nullable(typ), g.nullable(typ)
			aKey, bKey, order := typ.AppendKey(nil, a, o), typ.AppendKey(nil, b, o), typ.CompareIn(a, b, o)
			if bytes.Compare(aKey, bKey) != order || order != 0 && bytes.HasPrefix(aKey, bKey) || order == 0 && typ.Hash(7, a) != typ.Hash(7, b) {
				t.Fatalf("%s and %s compare as %d under %+v, with the keys %x and %x", show(typ, a), show(typ, b), order, o, aKey, bKey)
			}
			decoded, rest, err := typ.DecodeKey(slices.Concat(aKey, bKey), o)
			if err != nil || !bytes.Equal(rest, bKey) || typ.KeyHoldsValue(o) && show(typ, decoded) != show(typ, a) {
				t.Fatalf("the key of %s decodes to %s, then %x (%v)", show(typ, a), show(typ, decoded), rest, err)
			}
		}
	})
}

func TestEveryFormReadsBack(t *testing.T) {
	eachType(t, func(t *testing.T, typ *types.Type, g generator) {
		for range 500 {
			env, v := types.NewEnv(), g.value(typ)
			env.ByteaEscape, env.Zone = g.IntN(2) == 0, datetime.LoadZone(pick(g, "UTC", "America/New_York", "Asia/Kathmandu"))
			if _, err := env.SetIntervalStyle(pick(g, "postgres", "postgres_verbose", "sql_standard", "iso_8601")); err != nil {
				t.Fatal(err)
			}
			framed, rest, err := typ.LoadFramed(append(typ.AppendFramed(nil, v), 9))
			for form, back := range map[string]types.Value{
				"text":   g.must(typ.Parse(env, typ.Text(env, v), types.NoTypmod)),
				"binary": g.must(typ.ParseBinary(env, typ.AppendBinary(env, nil, v), types.NoTypmod)),
				"stored": g.must(framed, err).Clone(),
			} {
				if show(typ, back) != show(typ, v) || len(rest) != 1 {
					t.Fatalf("%s came back from its %s form as %s", show(typ, v), form, show(typ, back))
				}
			}
		}
	})
}

func TestDamagedInputGetsAnSQLState(t *testing.T) {
	eachType(t, func(t *testing.T, typ *types.Type, g generator) {
		env := types.NewEnv()
		damage := func(b []byte, with byte) []byte {
			i := g.IntN(len(b) + 1)
			return pick(g, b[:i], b[i:], slices.Concat(b[:i], []byte{with}, b[min(i+g.IntN(2), len(b)):]))
		}
		check := func(input []byte, v types.Value, err error) {
			if err == nil {
				typ.AppendKey(typ.AppendText(env, nil, v), v, types.Order{})
			} else if pgerr.From(err).Code == pgerr.InternalError {
				t.Fatalf("%q: %v", input, err)
			}
		}
		for range 1500 {
			text := damage(typ.AppendText(env, nil, g.value(typ)), pick(g, []byte(`09-+:.,/ "\{}[]()eTP_`)...))
			v, err := typ.Parse(env, string(text), types.NoTypmod)
			check(text, v, err)
			binary := damage(typ.AppendBinary(env, nil, g.value(typ)), pick[byte](g, 0, 1, 0x7f, 0xff))
			v, err = typ.ParseBinary(env, binary, types.NoTypmod)
			check(binary, v, err)
		}
	})
}

func TestALabelFitsBetweenAnyTwo(t *testing.T) {
	r, keys := rand.New(rand.NewPCG(1, 2)), []string{"", ""}
	for n := range 2000 {
		i := [...]int{1, len(keys) - 1, 1 + r.IntN(len(keys)-1)}[n%3]
		key := types.LabelKeyBetween(keys[i-1], keys[i])
		if key <= keys[i-1] || keys[i] != "" && key >= keys[i] {
			t.Fatalf("%x is not between %x and %x", key, keys[i-1], keys[i])
		}
		keys = slices.Insert(keys, i, key)
	}
}

func TestStoredRowsSurviveAddedAndDroppedFields(t *testing.T) {
	id := types.Identity{OID: 20001, Name: "t"}
	before := types.NewComposite(id, []types.Field{{Type: types.Int4, ID: 1}, {Type: types.Text, ID: 2}, {Type: types.Bool, ID: 3}})
	after := types.NewComposite(id, []types.Field{{Type: types.Int4, ID: 1}, {Type: types.Bool, ID: 3}, {Type: types.Date, ID: 4}})
	v, err := after.Load(before.AppendStored(nil, types.NewRecord(before, []types.Value{types.NewInt(5), types.NewText("x"), types.NewBool(true)})))
	if err != nil || show(after, v) != "(5,t,)" {
		t.Fatalf("got %s, %v", show(after, v), err)
	}
}
