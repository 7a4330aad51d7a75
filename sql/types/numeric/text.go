package numeric

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Parse reads the text form of numeric.
func Parse(input string) (Decimal, error) {
	s := strings.Trim(input, " \t\n\r\v\f")
	if strings.EqualFold(s, "nan") {
		return nan, nil
	}
	s, negative := cutSign(s)
	d, ok, err := parseUnsigned(s)
	if !ok {
		return d, pgerr.New(pgerr.InvalidTextRepresentation, `invalid input syntax for type numeric: "%s"`, input)
	}
	if negative {
		d = d.Neg()
	}
	return d, err
}

func cutSign(s string) (rest string, negative bool) {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[1:], s[0] == '-'
	}
	return s, false
}

func parseUnsigned(s string) (d Decimal, ok bool, err error) {
	if strings.EqualFold(s, "inf") || strings.EqualFold(s, "infinity") {
		return infinity(1), true, nil
	}
	if len(s) > 2 && s[0] == '0' && strings.IndexByte("xXoObB", s[1]) >= 0 {
		if len(s) > 8*maxWholeDigits {
			return d, true, ErrOverflow
		}
		c, ok := new(big.Int).SetString(s, 0)
		if ok {
			d, err = FromBig(c, 0).Check()
		}
		return d, ok, err
	}
	whole, s := cutDigits(s)
	var fraction string
	if strings.HasPrefix(s, ".") {
		fraction, s = cutDigits(s[1:])
	}
	scale := len(fraction)
	if s != "" && s[0]|0x20 == 'e' {
		unsigned, negative := cutSign(s[1:])
		var digits string
		if digits, s = cutDigits(unsigned); digits == "" {
			return d, false, nil
		}
		exponent, err := strconv.ParseInt(digits, 10, 31)
		if err != nil {
			return d, true, ErrOverflow
		}
		if negative {
			exponent = -exponent
		}
		scale -= int(exponent)
	}
	if s != "" || whole == "" && fraction == "" {
		return d, false, nil
	}
	digits := strings.TrimLeft(whole+fraction, "0")
	switch {
	case scale > maxScale || digits != "" && len(digits)-scale > maxWholeDigits:
		return d, true, ErrOverflow
	case len(digits) < len(smallPowers):
		var c int64
		for i := range len(digits) {
			c = c*10 + int64(digits[i]-'0')
		}
		if c == 0 {
			scale = max(scale, 0)
		}
		return New(c, scale), true, nil
	}
	c, _ := new(big.Int).SetString(strings.Clone(digits), 10)
	return FromBig(c, scale), true, nil
}

// cutDigits splits off the digits that start s, dropping single underscores between them.
func cutDigits(s string) (digits, rest string) {
	isDigit := func(i int) bool { return i < len(s) && s[i] >= '0' && s[i] <= '9' }
	end := 0
	for isDigit(end) || end > 0 && isDigit(end+1) && s[end] == '_' {
		end++
	}
	return strings.ReplaceAll(s[:end], "_", ""), s[end:]
}

func (d Decimal) appendCoefficient(dst []byte) []byte {
	if d.Big != nil {
		return append(dst, strings.TrimPrefix(d.Big.String(), "-")...)
	}
	return strconv.AppendInt(dst, max(d.Small, -d.Small), 10)
}

// Append appends the text form of d.
func (d Decimal) Append(dst []byte) []byte {
	if d.Sign() < 0 {
		dst = append(dst, '-')
	}
	switch d.Form {
	case NaN:
		return append(dst, "NaN"...)
	case Infinity, NegativeInfinity:
		return append(dst, "Infinity"...)
	}
	var buf [20]byte
	digits := d.appendCoefficient(buf[:0])
	whole := len(digits) - int(d.Scale)
	switch {
	case d.Scale == 0:
		return append(dst, digits...)
	case whole > 0:
		return append(append(append(dst, digits[:whole]...), '.'), digits[whole:]...)
	}
	for dst = append(dst, "0."...); whole < 0; whole++ {
		dst = append(dst, '0')
	}
	return append(dst, digits...)
}

func (d Decimal) String() string { return string(d.Append(nil)) }

// Digits appends to an empty buf the digits of a finite d, without zeros at either end.
// The absolute value of d is 0.digits times ten to the power of point.
func (d Decimal) Digits(buf []byte) (digits []byte, point int) {
	digits = d.appendCoefficient(buf)
	return bytes.TrimRight(digits, "0"), len(digits) - int(d.Scale)
}

// FromFloat returns f rounded to the given number of significant digits, or with -1 to the fewest
// that identify it.
func FromFloat(f float64, digits int) Decimal {
	d, err := Parse(strconv.FormatFloat(f, 'g', digits, 64))
	if err != nil {
		return nan // Unreachable: every float is in the range of numeric.
	}
	return d
}

// Float returns the nearest float64, which is infinite if d is too large.
func (d Decimal) Float() float64 {
	if d.Big == nil && d.Form == Finite && max(d.Small, -d.Small) < 1<<53 && d.Scale <= 22 {
		return float64(d.Small) / math.Pow10(int(d.Scale))
	}
	f, _ := strconv.ParseFloat(d.String(), 64) // The only error is that of range.
	return f
}

// AppendKey appends bytes that sort as d does, and are the same for equal values.
func (d Decimal) AppendKey(dst []byte) []byte {
	if d.Form != Finite || d.Sign() == 0 {
		return append(dst, byte(4+2*d.Form))
	}
	var buf [20]byte
	digits, point := d.Digits(buf[:0])
	dst = append(dst, byte(4+d.Sign()))
	start := len(dst)
	point += 1<<23 | 1<<15 | 1<<7 // Positive, and in common values free of zero bytes, which keys escape.
	dst = append(dst, byte(point>>16), byte(point>>8), byte(point))
	for i := 0; i < len(digits); i += 2 {
		pair := 2 + 10*(digits[i]-'0')
		if i+1 < len(digits) {
			pair += digits[i+1] - '0'
		}
		dst = append(dst, pair)
	}
	dst = append(dst, 1)
	if d.Sign() < 0 {
		for i := start; i < len(dst); i++ {
			dst[i] = ^dst[i]
		}
	}
	return dst
}

// The stored form starts with a varint of the scale, above one of these.
const (
	storedSmall = iota
	storedPositive
	storedNegative
	storedSpecial
)

// AppendStored appends the form that Load reads.
func (d Decimal) AppendStored(dst []byte) []byte {
	head := uint64(d.Scale) << 2
	switch {
	case d.Form != Finite:
		return append(dst, storedSpecial, byte(d.Form))
	case d.Big == nil:
		return binary.AppendVarint(binary.AppendUvarint(dst, head+storedSmall), d.Small)
	case d.Sign() < 0:
		return append(binary.AppendUvarint(dst, head|storedNegative), d.Big.Bytes()...)
	}
	return append(binary.AppendUvarint(dst, head|storedPositive), d.Big.Bytes()...)
}

// Load reads all of b, and reports whether AppendStored could have written it.
func Load(b []byte) (Decimal, bool) {
	head, n := binary.Uvarint(b)
	if n <= 0 || n == len(b) {
		return Decimal{}, false
	}
	switch b, scale := b[n:], int(head>>2); head & 3 {
	case storedSmall:
		c, n := binary.Varint(b)
		return New(c, scale), n == len(b)
	case storedPositive:
		return FromBig(new(big.Int).SetBytes(b), scale), true
	case storedNegative:
		return FromBig(new(big.Int).SetBytes(b), scale).Neg(), true
	default:
		return Decimal{Form: Form(b[0])}, true
	}
}

// The sign field of the protocol's binary form, whose digits are in base 10000.
const wireNegative = 0x4000

var wireSigns = map[Form]uint16{NaN: 0xc000, Infinity: 0xd000, NegativeInfinity: 0xf000}

// AppendBinary appends the protocol's binary form.
func (d Decimal) AppendBinary(dst []byte) []byte {
	var buf [20]byte
	digits, point := d.Digits(buf[:0])
	sign, weight, count := wireSigns[d.Form], 0, 0
	if d.Form == Finite && d.Sign() < 0 {
		sign = wireNegative
	}
	pad := -point & 3
	if len(digits) > 0 {
		weight, count = (point-1)>>2, (pad+len(digits)+3)/4
	}
	for _, field := range [...]uint16{uint16(count), uint16(weight), sign, uint16(d.Scale)} {
		dst = binary.BigEndian.AppendUint16(dst, field)
	}
	for group := range count {
		var value uint16
		for i := 4*group - pad; i < 4*group-pad+4; i++ {
			if value *= 10; i >= 0 && i < len(digits) {
				value += uint16(digits[i] - '0')
			}
		}
		dst = binary.BigEndian.AppendUint16(dst, value)
	}
	return dst
}

// ParseBinary reads the protocol's binary form, and reports whether it is well made.
func ParseBinary(b []byte) (Decimal, bool) {
	field := func(i int) int { return int(binary.BigEndian.Uint16(b[2*i:])) }
	if len(b) < 8 || len(b) != 8+2*field(0) || field(3) > maxScale {
		return Decimal{}, false
	}
	if field(2)&^wireNegative != 0 {
		for form, sign := range wireSigns {
			if field(2) == int(sign) {
				return Decimal{Form: form}, true
			}
		}
		return Decimal{}, false
	}
	var d Decimal
	for i := range field(0) {
		if field(4+i) > 9999 {
			return d, false
		}
		d = d.Mul(FromInt(10000)).Add(FromInt(int64(field(4 + i))))
	}
	if field(2) == wireNegative {
		d = d.Neg()
	}
	return d.Shift(4 * (int(int16(field(1))) + 1 - field(0))).Trunc(field(3)), true
}
