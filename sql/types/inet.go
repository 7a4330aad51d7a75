package types

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// NewInet makes an inet or a cidr.
func NewInet(p netip.Prefix) Value { return NewBytes(append(p.Addr().AsSlice(), byte(p.Bits()))) }

// Inet undoes NewInet.
func (v Value) Inet() netip.Prefix {
	b := v.Bytes()
	addr, _ := netip.AddrFromSlice(b[:len(b)-1])
	return netip.PrefixFrom(addr, int(b[len(b)-1]))
}

var inetCodec = codec{
	layout: layoutBytes,
	parse:  parseInet,
	format: func(_ *Env, t *Type, dst []byte, v Value) []byte {
		p := v.Inet()
		if dst = append(dst, AddressText(p.Addr())...); p.IsSingleIP() && !isCIDR(t) {
			return dst
		}
		return strconv.AppendInt(append(dst, '/'), int64(p.Bits()), 10)
	},
	receive: func(_ *Env, t *Type, b []byte) (Value, error) {
		if len(b) < 4 || int(b[3]) != len(b)-4 {
			return Null, errBinary
		}
		addr, _ := netip.AddrFromSlice(b[4:])
		p := netip.PrefixFrom(addr, int(b[1]))
		if !p.IsValid() || b[0] != wireFamily(addr) || isCIDR(t) && p != p.Masked() {
			return Null, errBinary
		}
		return NewInet(p), nil
	},
	send: func(_ *Env, t *Type, dst []byte, v Value) []byte {
		p := v.Inet()
		dst = append(dst, wireFamily(p.Addr()), byte(p.Bits()), byte(NewBool(isCIDR(t)).a), byte(p.Addr().BitLen()/8))
		return append(dst, p.Addr().AsSlice()...)
	},
	compare: compareKeys,
	key:     inetKey,
}

func isCIDR(t *Type) bool { return t.Name == "cidr" }

func wireFamily(addr netip.Addr) byte {
	if addr.Is4() {
		return 2
	}
	return 3
}

// inetKey orders by family, then network, then length of mask, then host.
func inetKey(_ *Type, dst []byte, v Value, _ *Collation) []byte {
	p := v.Inet()
	dst = append(append(dst, wireFamily(p.Addr())), p.Masked().Addr().AsSlice()...)
	return append(append(dst, byte(p.Bits())), p.Addr().AsSlice()...)
}

// AddressText prints an address as PostgreSQL does, which ends one below 2^32 in dotted form.
func AddressText(addr netip.Addr) string {
	if b := addr.As16(); addr.Is6() && [12]byte(b[:]) == [12]byte{} && b[12]|b[13] != 0 {
		return "::" + netip.AddrFrom4([4]byte(b[12:])).String()
	}
	return addr.String()
}

func parseInet(_ *Env, t *Type, s string) (Value, error) {
	host, mask, masked := strings.Cut(s, "/")
	addr, bits, ok := parseHost(host, isCIDR(t))
	if masked {
		n, err := strconv.ParseUint(mask, 10, 8)
		// An inet may leave out only octets that lie beyond its mask.
		ok = ok && err == nil && (isCIDR(t) || int(n)/8 <= bits/8)
		bits = int(n)
	} else if !isCIDR(t) {
		ok = ok && bits == addr.BitLen()
	}
	p := netip.PrefixFrom(addr, bits)
	switch {
	case !ok || !p.IsValid():
		return Null, syntaxError(t, s)
	case isCIDR(t) && p != p.Masked():
		return Null, pgerr.New(pgerr.InvalidTextRepresentation, `invalid cidr value: "%s"`, s).WithDetail("Value has bits set to right of mask.")
	}
	return NewInet(p), nil
}

// parseHost returns an address and the bits of it that were written. With classful set, those are
// at least the bits of its class of network.
func parseHost(s string, classful bool) (addr netip.Addr, bits int, ok bool) {
	if strings.Contains(s, ":") {
		addr, err := netip.ParseAddr(s)
		return addr, 128, err == nil && addr.Zone() == ""
	}
	var octets [4]byte
	for part := range strings.SplitSeq(s, ".") {
		n, err := strconv.ParseUint(part, 10, 8)
		if err != nil || bits == 32 {
			return addr, 0, false
		}
		octets[bits/8], bits = byte(n), bits+8
	}
	switch first := octets[0]; {
	case !classful || first < 128:
	case first == 224 && bits == 8:
		bits = 4
	case first >= 240:
		bits = 32
	case first < 192:
		bits = max(bits, 16)
	case first < 224:
		bits = max(bits, 24)
	}
	return netip.AddrFrom4(octets), bits, true
}
