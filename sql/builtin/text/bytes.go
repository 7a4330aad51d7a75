package text

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"hash/crc32"
	"math/bits"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func declareBytes(t *builtin.Table) {
	for _, name := range []string{"text", "bytea"} {
		t.Func("md5("+name+") text", func(_ *call, a []value) (value, error) {
			sum := md5.Sum(a[0].Bytes())
			return types.NewText(hex.EncodeToString(sum[:])), nil
		})
	}
	for i, start := range []func() hash.Hash{sha256.New224, sha256.New, sha512.New384, sha512.New} {
		t.Func([...]string{"sha224", "sha256", "sha384", "sha512"}[i]+"(bytea) bytea", func(_ *call, a []value) (value, error) {
			h := start()
			h.Write(a[0].Bytes())
			return types.NewBytes(h.Sum(nil)), nil
		})
	}
	t.Func("crc32(bytea) int8", measure(func(s string) int { return int(crc32.ChecksumIEEE([]byte(s))) }))
	t.Func("crc32c(bytea) int8", measure(func(s string) int { return int(crc32.Checksum([]byte(s), crc32.MakeTable(crc32.Castagnoli))) }))
	t.Func("encode(bytea, text) text", encode)
	t.Func("decode(text, text) bytea", decode)
	t.Func("reverse(bytea) bytea", transform(func(s string) string {
		b := []byte(s)
		slices.Reverse(b)
		return string(b)
	}))
	t.Func("bit_count(bytea) int8", measure(func(s string) (ones int) {
		for i := range len(s) {
			ones += bits.OnesCount8(s[i])
		}
		return ones
	}))
	t.Func("get_byte(bytea, int4) int4", field(8))
	t.Func("set_byte(bytea, int4, int4) bytea", field(8))
	t.Func("get_bit(bytea, int8) int4", field(1))
	t.Func("set_bit(bytea, int8, int4) bytea", field(1))
	for _, typ := range []*types.Type{types.Int2, types.Int4, types.Int8} {
		t.Cast(builtin.Cast{From: typ, To: types.Bytea, Context: builtin.Explicit, Convert: func(env *types.Env, v value) (value, error) {
			return types.NewBytes(typ.AppendBinary(env, nil, v)), nil
		}})
		t.Cast(builtin.Cast{From: types.Bytea, To: typ, Context: builtin.Explicit, Convert: func(env *types.Env, v value) (value, error) {
			if len(v.Bytes()) > int(typ.Len) {
				return types.Null, types.OutOfRange(typ)
			}
			return typ.ParseBinary(env, append(make([]byte, int(typ.Len)-len(v.Bytes())), v.Bytes()...), types.NoTypmod)
		}})
	}
	for _, typ := range []*types.Type{types.Int2, types.Int4, types.Int8, types.Float4, types.Float8, types.Text} {
		t.Func(typ.Name+"send("+typ.Name+") bytea", func(c *call, a []value) (value, error) {
			return types.NewBytes(typ.AppendBinary(c.Env, nil, a[0])), nil
		})
	}
}

func trimBytes(left, right bool) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		s, set := a[0].Text(), a[1].Text()
		for left && s != "" && strings.IndexByte(set, s[0]) >= 0 {
			s = s[1:]
		}
		for right && s != "" && strings.IndexByte(set, s[len(s)-1]) >= 0 {
			s = s[:len(s)-1]
		}
		return types.NewText(s), nil
	}
}

func checkIndex(i, count int64) error {
	if i < 0 || i >= count {
		return pgerr.New(pgerr.ArraySubscriptError, "index %d out of valid range, 0..%d", i, count-1)
	}
	return nil
}

var errNewBit = builtin.BadArgument("new bit must be 0 or 1")

// field gets, or with a third argument sets, the nth field of so many bits in a bytea.
func field(width int64) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		b, n := a[0].Bytes(), a[1].Int()
		if err := checkIndex(n, 8*int64(len(b))/width); err != nil {
			return types.Null, err
		}
		i, shift, mask := n*width/8, n*width%8, byte(1<<width-1)
		if len(a) == 2 {
			return integer(int(b[i] >> shift & mask))
		} else if width == 1 && a[2].Int()&^1 != 0 {
			return types.Null, errNewBit
		}
		b = bytes.Clone(b)
		b[i] = b[i]&^(mask<<shift) | byte(a[2].Int())<<shift
		return types.NewBytes(b), nil
	}
}

func encode(_ *call, a []value) (value, error) {
	b := a[0].Bytes()
	if err := pgerr.CheckSize(2 * len(b)); err != nil {
		return types.Null, err
	}
	switch strings.ToLower(a[1].Text()) {
	case "hex":
		return types.NewText(hex.EncodeToString(b)), nil
	case "escape":
		return types.NewBytes(types.AppendEscaped(nil, b, func(c byte) bool { return c == 0 || c >= 0x80 })), nil
	case "base64":
		const perLine = 57
		var out []byte
		for line := range slices.Chunk(b, perLine) {
			if out = base64.StdEncoding.AppendEncode(out, line); len(line) == perLine {
				out = append(out, '\n')
			}
		}
		return types.NewBytes(out), nil
	}
	return types.Null, builtin.BadArgument(`unrecognized encoding: "%s"`, a[1].Text())
}

func decode(_ *call, a []value) (value, error) {
	switch s := a[0].Text(); strings.ToLower(a[1].Text()) {
	case "hex":
		return types.DecodeHex(s)
	case "escape":
		return types.DecodeEscaped(s)
	case "base64":
		b, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s), ""))
		if err != nil {
			return types.Null, builtin.BadArgument("%v", err)
		}
		return types.NewBytes(b), nil
	}
	return types.Null, builtin.BadArgument(`unrecognized encoding: "%s"`, a[1].Text())
}

func declareBits(t *builtin.Table) {
	t.Cast(builtin.Cast{From: types.Bit, To: types.Varbit})
	t.Cast(builtin.Cast{From: types.Varbit, To: types.Bit})
	for _, typ := range []*types.Type{types.Int4, types.Int8} {
		t.Cast(builtin.Cast{From: typ, To: types.Bit, Context: builtin.Explicit, Sized: intToBits})
		t.Cast(builtin.Cast{From: types.Bit, To: typ, Context: builtin.Explicit, Convert: func(_ *types.Env, v value) (value, error) {
			if len(v.Text()) > 8*int(typ.Len) {
				return types.Null, types.OutOfRange(typ)
			}
			var n int64
			for _, bit := range v.Bytes() {
				n = n<<1 | int64(bit&1)
			}
			return types.NewInt(n << (64 - 8*typ.Len) >> (64 - 8*typ.Len)), nil
		}})
	}
	t.Func("& bitand(bit, bit) bit", bitwise(func(x, y byte) byte { return x & y }))
	t.Func("| bitor(bit, bit) bit", bitwise(func(x, y byte) byte { return x | y }))
	t.Func("# bitxor(bit, bit) bit", bitwise(func(x, y byte) byte { return x ^ y }))
	t.Func("~ bitnot(bit) bit", bitwise(func(x, _ byte) byte { return ^x }))
	t.Func("<< bitshiftleft(bit, int4) bit", shiftBits(1))
	t.Func(">> bitshiftright(bit, int4) bit", shiftBits(-1))
	t.Func("bit_length(bit) int4", measure(octets.count))
	t.Func("octet_length(bit) int4", measure(func(s string) int { return (len(s) + 7) / 8 }))
	t.Func("bit_count(bit) int8", measure(func(s string) int { return strings.Count(s, "1") }))
	t.Func("get_bit(bit, int4) int4", bitAt)
	t.Func("set_bit(bit, int4, int4) bit", bitAt)
}

func intToBits(typmod int32) builtin.Converter {
	return func(_ *types.Env, v value) (value, error) {
		out := make([]byte, max(typmod, 1))
		for i := range out {
			out[i] = '0' + byte(v.Int()>>(len(out)-1-i)&1)
		}
		return types.NewBytes(out), nil
	}
}

func bitwise(f func(x, y byte) byte) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		x, y := bytes.Clone(a[0].Bytes()), a[len(a)-1].Bytes()
		if len(x) != len(y) {
			return types.Null, pgerr.New(pgerr.StringDataLengthMismatch, "cannot combine bit strings of different sizes")
		}
		for i := range x {
			x[i] = '0' + f(x[i], y[i])&1
		}
		return types.NewBytes(x), nil
	}
}

func shiftBits(leftward int) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		s := a[0].Text()
		n := min(max(leftward*int(a[1].Int()), -len(s)), len(s))
		if n >= 0 {
			return types.NewText(s[n:] + strings.Repeat("0", n)), nil
		}
		return types.NewText(strings.Repeat("0", -n) + s[:len(s)+n]), nil
	}
}

func bitAt(_ *call, a []value) (value, error) {
	s, i := a[0].Text(), a[1].Int()
	switch err := checkIndex(i, int64(len(s))); {
	case err != nil:
		return types.Null, err
	case len(a) == 2:
		return integer(int(s[i] & 1))
	case a[2].Int()&^1 != 0:
		return types.Null, errNewBit
	}
	return types.NewText(s[:i] + string('0'+rune(a[2].Int())) + s[i+1:]), nil
}
