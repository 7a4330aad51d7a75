package types

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unsafe"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// NewNumeric makes a numeric.
func NewNumeric(d numeric.Decimal) Value {
	if d.Big != nil {
		return Value{p: unsafe.Pointer(d.Big), b: holdsBig | uint64(d.Scale)}
	}
	return newPair(uint64(d.Small), uint64(uint8(d.Form))<<32|uint64(d.Scale))
}

// Numeric undoes NewNumeric.
func (v Value) Numeric() numeric.Decimal {
	if v.p != unsafe.Pointer(&inline) {
		return numeric.Decimal{Big: (*big.Int)(v.p), Scale: int32(v.b)}
	}
	return numeric.Decimal{Small: v.Int(), Scale: int32(v.b), Form: numeric.Form(v.b >> 32)}
}

var numericCodec = codec{
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		d, err := numeric.Parse(s)
		return NewNumeric(d), err
	},
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte { return v.Numeric().Append(dst) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) {
		if d, ok := numeric.ParseBinary(b); ok {
			return NewNumeric(d), nil
		}
		return Null, errBinary
	},
	send:  func(_ *Env, _ *Type, dst []byte, v Value) []byte { return v.Numeric().AppendBinary(dst) },
	store: func(_ *Type, dst []byte, v Value) []byte { return v.Numeric().AppendStored(dst) },
	load: func(_ *Type, b []byte) (Value, error) {
		if d, ok := numeric.Load(b); ok {
			return NewNumeric(d), nil
		}
		return Null, errCorrupt
	},
	compare: func(_ *Type, a, b Value, _ *Collation) int { return a.Numeric().Cmp(b.Numeric()) },
	key:     func(_ *Type, dst []byte, v Value, _ *Collation) []byte { return v.Numeric().AppendKey(dst) },
	modifier: &modifier{
		encode: encodePrecision,
		name: func(_ *Type, typmod int32) string {
			precision, scale := NumericPrecision(typmod)
			return fmt.Sprintf("numeric(%d,%d)", precision, scale)
		},
		fit: func(_ *Type, v Value, typmod int32, _ bool) (Value, error) {
			d, err := v.Numeric().Fit(NumericPrecision(typmod))
			return NewNumeric(d), err
		},
	},
}

func encodePrecision(_ *Type, args []int32) (int32, error) {
	precision, scale := args[0], int32(0)
	if len(args) > 1 {
		scale = args[1]
	}
	switch {
	case len(args) > 2:
		return 0, errModifier
	case precision < 1 || precision > 1000:
		return 0, pgerr.New(pgerr.InvalidParameterValue, "NUMERIC precision %d must be between 1 and 1000", precision)
	case scale < -1000 || scale > 1000:
		return 0, pgerr.New(pgerr.InvalidParameterValue, "NUMERIC scale %d must be between -1000 and 1000", scale)
	}
	return (precision<<16 | scale&0x7ff) + varHeader, nil
}

// NumericPrecision decodes a modifier of numeric.
func NumericPrecision(typmod int32) (precision, scale int) {
	typmod -= varHeader
	return int(typmod >> 16), int(typmod << 21 >> 21)
}

// Money is written as in the C locale.
var moneyCodec = codec{layout: layoutInt, parse: parseMoney, format: formatMoney, receive: receiveInt, send: sendInt}

func parseMoney(_ *Env, t *Type, s string) (Value, error) {
	body := strings.TrimLeft(s, spaces+"$")
	negative := strings.HasPrefix(body, "-") || strings.HasPrefix(body, "(")
	if negative || strings.HasPrefix(body, "+") {
		body = strings.TrimLeft(body[1:], spaces+"$")
	}
	number := strings.TrimRight(body, spaces+"$)+-")
	negative = negative || strings.Contains(body[len(number):], "-")
	if strings.Trim(number, "0123456789,.") != "" {
		return Null, syntaxError(t, s)
	}
	d, err := numeric.Parse("0" + strings.ReplaceAll(number, ",", ""))
	if err != nil {
		return Null, syntaxError(t, s)
	}
	if negative {
		d = d.Neg()
	}
	cents, ok := d.Shift(2).Int64()
	if !ok {
		return Null, numberError(t, s, strconv.ErrRange)
	}
	return NewInt(cents), nil
}

func formatMoney(_ *Env, _ *Type, dst []byte, v Value) []byte {
	if v.Int() < 0 {
		dst = append(dst, '-')
	}
	dst = append(dst, '$')
	digits := numeric.New(v.Int(), 2).Abs().String()
	for i := range len(digits) {
		if left := len(digits) - i; i > 0 && left > 3 && left%3 == 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, digits[i])
	}
	return dst
}
