// Package network declares the functions, operators and casts of inet, cidr, macaddr and macaddr8.
package network

import (
	"fmt"
	"math/big"
	"net/netip"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

type (
	call   = builtin.Call
	value  = types.Value
	prefix = netip.Prefix
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	declareMACs(t)
	t.Cast(builtin.Cast{From: types.CIDR, To: types.Inet})
	t.Cast(builtin.Cast{From: types.Inet, To: types.CIDR, Context: builtin.Assignment, Convert: func(_ *types.Env, v value) (value, error) {
		return types.NewInet(v.Inet().Masked()), nil
	}})
	for _, to := range []*types.Type{types.Text, types.Varchar, types.BPChar} {
		t.Cast(builtin.Cast{From: types.Inet, To: to, Context: builtin.Assignment, Convert: func(env *types.Env, v value) (value, error) {
			return types.NewText(types.CIDR.Text(env, v)), nil
		}})
	}
	unary := func(signature string, f func(prefix) value) {
		t.Func(signature, func(_ *call, a []value) (value, error) { return f(a[0].Inet()), nil })
	}
	unary("host(inet) text", func(p prefix) value { return types.NewText(types.AddressText(p.Addr())) })
	unary("masklen(inet) int4", func(p prefix) value { return types.NewInt(int64(p.Bits())) })
	unary("family(inet) int4", func(p prefix) value { return types.NewInt(4 + 2*types.NewBool(p.Addr().Is6()).Int()) })
	unary("network(inet) cidr", func(p prefix) value { return types.NewInet(p.Masked()) })
	unary("netmask(inet) inet", func(p prefix) value {
		return mapBytes(p, p.Addr().BitLen(), func(i int, _ byte) byte { return mask(p, i) })
	})
	unary("hostmask(inet) inet", func(p prefix) value {
		return mapBytes(p, p.Addr().BitLen(), func(i int, _ byte) byte { return ^mask(p, i) })
	})
	unary("broadcast(inet) inet", func(p prefix) value {
		return mapBytes(p, p.Bits(), func(i int, b byte) byte { return b | ^mask(p, i) })
	})
	unary("~ inetnot(inet) inet", func(p prefix) value { return mapBytes(p, p.Bits(), func(_ int, b byte) byte { return ^b }) })
	unary("abbrev(cidr) text", abbreviate)
	t.Func("abbrev(inet) text", func(c *call, a []value) (value, error) { return types.NewText(types.Inet.Text(c.Env, a[0])), nil })
	t.Func("set_masklen(inet, int4) inet", setMask)
	t.Func("set_masklen(cidr, int4) cidr", setMask)

	test := func(names string, f func(p, q prefix) bool) {
		t.Func(names+"(inet, inet) bool", func(_ *call, a []value) (value, error) { return types.NewBool(f(a[0].Inet(), a[1].Inet())), nil })
	}
	test("<< network_sub", func(p, q prefix) bool { return p.Bits() > q.Bits() && p.Overlaps(q) })
	test("<<= network_subeq", func(p, q prefix) bool { return p.Bits() >= q.Bits() && p.Overlaps(q) })
	test(">> network_sup", func(p, q prefix) bool { return p.Bits() < q.Bits() && p.Overlaps(q) })
	test(">>= network_supeq", func(p, q prefix) bool { return p.Bits() <= q.Bits() && p.Overlaps(q) })
	test("&& network_overlap", prefix.Overlaps)
	test("inet_same_family", sameFamily)

	binary := func(signature string, f func(p, q prefix) (value, error)) {
		t.Func(signature, func(_ *call, a []value) (value, error) {
			if !sameFamily(a[0].Inet(), a[1].Inet()) {
				return types.Null, builtin.BadArgument("cannot combine addresses from different families")
			}
			return f(a[0].Inet(), a[1].Inet())
		})
	}
	binary("& inetand(inet, inet) inet", bitwise(func(x, y byte) byte { return x & y }))
	binary("| inetor(inet, inet) inet", bitwise(func(x, y byte) byte { return x | y }))
	binary("inet_merge(inet, inet) cidr", func(p, q prefix) (value, error) {
		for p.Bits() > q.Bits() || !p.Overlaps(q) {
			p = netip.PrefixFrom(p.Addr(), p.Bits()-1)
		}
		return types.NewInet(p.Masked()), nil
	})
	binary("- inetmi(inet, inet) int8", func(p, q prefix) (value, error) {
		if gap := new(big.Int).Sub(number(p), number(q)); gap.IsInt64() {
			return types.NewInt(gap.Int64()), nil
		}
		return types.Null, errRange
	})
	t.Func("+ inetpl(inet, int8) inet", move((*big.Int).Add))
	t.Func("+(int8, inet) inet", builtin.Commuted(move((*big.Int).Add)))
	t.Func("-(inet, int8) inet", move((*big.Int).Sub))
}

var errRange = pgerr.New(pgerr.NumericValueOutOfRange, "result is out of range")

func sameFamily(p, q prefix) bool { return p.Addr().Is4() == q.Addr().Is4() }

func number(p prefix) *big.Int { return new(big.Int).SetBytes(p.Addr().AsSlice()) }

// mask returns one byte of the netmask.
func mask(p prefix, i int) byte { return ^(0xff >> max(p.Bits()-8*i, 0)) }

func mapBytes(p prefix, bits int, f func(i int, b byte) byte) value {
	octets := p.Addr().AsSlice()
	for i, b := range octets {
		octets[i] = f(i, b)
	}
	addr, _ := netip.AddrFromSlice(octets)
	return types.NewInet(netip.PrefixFrom(addr, bits))
}

func bitwise(f func(x, y byte) byte) func(p, q prefix) (value, error) {
	return func(p, q prefix) (value, error) {
		other := q.Addr().AsSlice()
		return mapBytes(p, max(p.Bits(), q.Bits()), func(i int, b byte) byte { return f(b, other[i]) }), nil
	}
}

func move(f func(z, x, y *big.Int) *big.Int) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		p := a[0].Inet()
		n := f(new(big.Int), number(p), big.NewInt(a[1].Int()))
		if n.Sign() < 0 || n.BitLen() > p.Addr().BitLen() {
			return types.Null, errRange
		}
		octets := n.FillBytes(p.Addr().AsSlice())
		return mapBytes(p, p.Bits(), func(i int, _ byte) byte { return octets[i] }), nil
	}
}

func setMask(c *call, a []value) (value, error) {
	addr, bits := a[0].Inet().Addr(), int(a[1].Int())
	if bits == -1 {
		bits = addr.BitLen()
	}
	p := netip.PrefixFrom(addr, bits)
	if !p.IsValid() {
		return types.Null, builtin.BadArgument("invalid mask length: %d", bits)
	} else if c.Result == types.CIDR {
		p = p.Masked()
	}
	return types.NewInet(p), nil
}

// abbreviate leaves out the parts of a network's address that lie beyond its mask.
func abbreviate(p prefix) value {
	text := types.AddressText(p.Addr())
	if p.Addr().Is4() {
		text = strings.Join(strings.Split(text, ".")[:max((p.Bits()+7)/8, 1)], ".")
	} else if head, short := strings.CutSuffix(text, "::"); short && p.Bits() > 16 && (p.Bits()+15)/16 == strings.Count(head, ":")+1 {
		text = head
	}
	return types.NewText(fmt.Sprintf("%s/%d", text, p.Bits()))
}
