package types

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

var byteaCodec = codec{
	layout: layoutBytes,
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		if digits, ok := strings.CutPrefix(s, `\x`); ok {
			return DecodeHex(digits)
		}
		return DecodeEscaped(s)
	},
	format: func(env *Env, _ *Type, dst []byte, v Value) []byte {
		if !env.ByteaEscape {
			return hex.AppendEncode(append(dst, `\x`...), v.Bytes())
		}
		return AppendEscaped(dst, v.Bytes(), func(c byte) bool { return c < ' ' || c > '~' })
	},
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) { return NewBytes(b), nil },
	send:    appendRaw,
}

// DecodeHex reads pairs of hexadecimal digits, which spaces may separate.
func DecodeHex(s string) (Value, error) {
	b := make([]byte, 0, len(s)/2)
	for group := range strings.FieldsSeq(s) {
		var err error
		if b, err = hex.AppendDecode(b, []byte(group)); errors.Is(err, hex.ErrLength) {
			return Null, pgerr.New(pgerr.InvalidParameterValue, "invalid hexadecimal data: odd number of digits")
		} else if err != nil {
			return Null, pgerr.New(pgerr.InvalidParameterValue, `invalid hexadecimal digit: "%s"`, firstNonHex(group))
		}
	}
	return NewBytes(b), nil
}

func firstNonHex(s string) string {
	return FirstChars(strings.TrimLeft(s, "0123456789abcdefABCDEF"), 1)
}

// DecodeEscaped reads the escape format of bytea.
func DecodeEscaped(s string) (Value, error) {
	b := make([]byte, 0, len(s))
	for s != "" {
		switch c, ok := octalEscape(s); {
		case ok:
			b, s = append(b, c), s[4:]
		case s[0] != '\\':
			b, s = append(b, s[0]), s[1:]
		case strings.HasPrefix(s, `\\`):
			b, s = append(b, '\\'), s[2:]
		default:
			return Null, pgerr.New(pgerr.InvalidTextRepresentation, "invalid input syntax for type bytea")
		}
	}
	return NewBytes(b), nil
}

// AppendEscaped appends b in the escape format, with the chosen bytes in octal.
func AppendEscaped(dst, b []byte, octal func(byte) bool) []byte {
	for _, c := range b {
		switch {
		case c == '\\':
			dst = append(dst, `\\`...)
		case octal(c):
			dst = append(dst, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
		default:
			dst = append(dst, c)
		}
	}
	return dst
}

// NewUUID makes a uuid.
func NewUUID(u [16]byte) Value { return loadPair(u[:]) }

// UUID undoes NewUUID.
func (v Value) UUID() (u [16]byte) {
	appendPair(u[:0], v)
	return u
}

var uuidCodec = codec{
	layout: layoutPair,
	parse:  parseUUID,
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		u, from := v.UUID(), 0
		for _, to := range [...]int{4, 6, 8, 10, 16} {
			dst, from = append(hex.AppendEncode(dst, u[from:to]), '-'), to
		}
		return dst[:len(dst)-1]
	},
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) { return loadPair(b), nil },
	send:    func(_ *Env, _ *Type, dst []byte, v Value) []byte { return appendPair(dst, v) },
}

func parseUUID(_ *Env, t *Type, input string) (Value, error) {
	s := input
	if strings.HasPrefix(s, "{") && strings.HasSuffix(s, "}") {
		s = s[1 : len(s)-1]
	}
	var u [16]byte
	for i := 0; i < len(u); i += 2 {
		if i > 0 {
			s = strings.TrimPrefix(s, "-")
		}
		if len(s) < 4 {
			return Null, syntaxError(t, input)
		}
		if _, err := hex.Decode(u[i:], []byte(s[:4])); err != nil {
			return Null, syntaxError(t, input)
		}
		s = s[4:]
	}
	if s != "" {
		return Null, syntaxError(t, input)
	}
	return NewUUID(u), nil
}

// A bit string is held as its text, a byte for each bit, which also gives its order.
var bitCodec = codec{
	layout: layoutBytes,
	parse:  parseBits,
	format: appendRaw,
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) {
		if len(b) < 4 || (uint64(binary.BigEndian.Uint32(b))+7)/8 != uint64(len(b)-4) {
			return Null, errBinary
		}
		return NewBytes(unpackBits(b[4:])[:binary.BigEndian.Uint32(b)]), nil
	},
	send: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(v.Text())))
		for i, bit := range v.Bytes() {
			if i%8 == 0 {
				dst = append(dst, 0)
			}
			dst[len(dst)-1] |= bit & 1 << (7 - i%8)
		}
		return dst
	},
	modifier: &modifier{
		encode: func(t *Type, args []int32) (int32, error) { return encodeLength(t, args, 80<<20) },
		name:   func(t *Type, typmod int32) string { return fmt.Sprintf("%s(%d)", t, typmod) },
		fit:    fitBits,
	},
}

func unpackBits(packed []byte) []byte {
	bits := make([]byte, 8*len(packed))
	for i := range bits {
		bits[i] = '0' + packed[i/8]>>(7-i%8)&1
	}
	return bits
}

func parseBits(_ *Env, _ *Type, s string) (Value, error) {
	if s != "" && s[0]|0x20 == 'x' {
		digits := s[1:]
		packed, err := hex.DecodeString(digits + "0"[:len(digits)%2])
		if err != nil {
			return Null, pgerr.New(pgerr.InvalidTextRepresentation, `"%s" is not a valid hexadecimal digit`, firstNonHex(digits))
		}
		return NewBytes(unpackBits(packed)[:4*len(digits)]), nil
	}
	if s != "" && s[0]|0x20 == 'b' {
		s = s[1:]
	}
	if bad := strings.TrimLeft(s, "01"); bad != "" {
		return Null, pgerr.New(pgerr.InvalidTextRepresentation, `"%s" is not a valid binary digit`, FirstChars(bad, 1))
	}
	return NewText(s), nil
}

func fitBits(t *Type, v Value, typmod int32, explicit bool) (Value, error) {
	s, n, fixed := v.Text(), int(typmod), t.Name == "bit"
	switch {
	case len(s) == n, len(s) < n && !fixed:
		return v, nil
	case !explicit && fixed:
		return Null, pgerr.New(pgerr.StringDataLengthMismatch, "bit string length %d does not match type bit(%d)", len(s), n)
	case !explicit:
		return Null, pgerr.New(pgerr.StringDataRightTruncation, "bit string too long for type bit varying(%d)", n)
	case len(s) > n:
		return NewText(s[:n]), nil
	}
	return NewText(s + strings.Repeat("0", n-len(s))), nil
}
