package types

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

var floatCodec = codec{
	parse:   parseFloat,
	format:  formatFloat,
	receive: func(_ *Env, t *Type, b []byte) (Value, error) { return loadFloat(t, b) },
	send:    func(_ *Env, t *Type, dst []byte, v Value) []byte { return storeFloat(t, dst, v) },
	store:   storeFloat,
	load:    loadFloat,
	compare: func(_ *Type, a, b Value, _ *Collation) int { return CompareFloats(a.Float(), b.Float()) },
	key: func(_ *Type, dst []byte, v Value, _ *Collation) []byte {
		u := v.a | 1<<63
		switch f := v.Float(); {
		case math.IsNaN(f):
			u = math.MaxUint64
		case f < 0:
			u = ^v.a
		}
		return binary.BigEndian.AppendUint64(dst, u)
	},
}

// CompareFloats orders floats with NaN equal to itself and above all else.
func CompareFloats(a, b float64) int {
	switch {
	case a < b:
		return -1
	case a == b, math.IsNaN(a) && math.IsNaN(b):
		return 0
	case math.IsNaN(b):
		return -1
	}
	return 1
}

func parseFloat(_ *Env, t *Type, s string) (Value, error) {
	text := trimSpace(s)
	if len(text) == 4 && (text[0] == '-' || text[0] == '+') && strings.EqualFold(text[1:], "nan") {
		text = text[1:]
	}
	f, err := strconv.ParseFloat(text, 8*int(t.Len))
	if err == nil && f == 0 {
		if mantissa, _, _ := strings.Cut(strings.ToLower(text), "e"); strings.ContainsAny(mantissa, "123456789") {
			err = strconv.ErrRange
		}
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return Null, pgerr.New(pgerr.NumericValueOutOfRange, `"%s" is out of range for type %s`, text, t)
	case err != nil || strings.Contains(text, "_"):
		return Null, syntaxError(t, s)
	}
	return NewFloat(f), nil
}

func formatFloat(env *Env, t *Type, dst []byte, v Value) []byte {
	f, bits, digits := v.Float(), 8*int(t.Len), 15
	if bits == 32 {
		digits = 6
	}
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case env.ExtraFloatDigits <= 0:
		return strconv.AppendFloat(dst, f, 'g', max(1, digits+env.ExtraFloatDigits), bits)
	case f != 0 && (abs < 1e-4 && (bits == 64 || float32(abs) < 1e-4) || abs >= math.Pow10(digits)):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

func storeFloat(t *Type, dst []byte, v Value) []byte {
	if t.Len == 4 {
		return binary.BigEndian.AppendUint32(dst, math.Float32bits(float32(v.Float())))
	}
	return binary.BigEndian.AppendUint64(dst, v.a)
}

func loadFloat(_ *Type, b []byte) (Value, error) {
	switch len(b) {
	case 4:
		return NewFloat(float64(math.Float32frombits(binary.BigEndian.Uint32(b)))), nil
	case 8:
		return newPair(binary.BigEndian.Uint64(b), 0), nil
	}
	return Null, errCorrupt
}
