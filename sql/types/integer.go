package types

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

var intCodec = codec{layout: layoutInt, parse: parseInt, format: formatInt, receive: receiveInt, send: sendInt}

func parseInt(_ *Env, t *Type, s string) (Value, error) {
	text, base := trimSpace(s), 10
	// Go's literals are PostgreSQL's, except that a leading zero does not mean octal.
	digits := strings.TrimLeft(text, "+-")
	if len(digits) > 1 && digits[0] == '0' && digits[1]|0x20 >= 'b' && digits[1] != '_' {
		base = 0
	} else if strings.Contains(digits, "_") {
		if digits[0] == '_' || strings.HasSuffix(digits, "_") || strings.Contains(digits, "__") {
			return Null, syntaxError(t, s)
		}
		text = strings.ReplaceAll(text, "_", "")
	}
	i, err := strconv.ParseInt(text, base, 8*int(t.Len))
	if err != nil {
		return Null, numberError(t, s, err)
	}
	return NewInt(i), nil
}

func numberError(t *Type, s string, err error) error {
	if errors.Is(err, strconv.ErrRange) {
		return pgerr.New(pgerr.NumericValueOutOfRange, `value "%s" is out of range for type %s`, s, t)
	}
	return syntaxError(t, s)
}

func formatInt(_ *Env, _ *Type, dst []byte, v Value) []byte {
	return strconv.AppendInt(dst, v.Int(), 10)
}

func receiveInt(_ *Env, _ *Type, b []byte) (Value, error) { return NewInt(loadInt(b)), nil }

func sendInt(_ *Env, t *Type, dst []byte, v Value) []byte {
	for n := t.Len - 1; n >= 0; n-- {
		dst = append(dst, byte(v.a>>(8*n)))
	}
	return dst
}

var boolCodec = codec{
	layout: layoutInt,
	parse: func(_ *Env, t *Type, s string) (Value, error) {
		b, ok := ParseBool(trimSpace(s))
		if !ok {
			return Null, syntaxError(t, s)
		}
		return NewBool(b), nil
	},
	format:  func(_ *Env, _ *Type, dst []byte, v Value) []byte { return append(dst, "ft"[v.a]) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) { return NewBool(b[0] != 0), nil },
	send:    sendInt,
}

// ParseBool reads the words that PostgreSQL takes for true and false, and their unique prefixes.
func ParseBool(s string) (value, ok bool) {
	switch s = strings.ToLower(s); {
	case s == "":
		return false, false
	case strings.HasPrefix("true", s), strings.HasPrefix("yes", s), s == "on", s == "1":
		return true, true
	}
	return false, strings.HasPrefix("false", s) || strings.HasPrefix("no", s) || s == "of" || s == "off" || s == "0"
}

var oidCodec = codec{layout: layoutInt, parse: parseOID, format: formatInt, receive: receiveOID, send: sendInt}

func parseOID(_ *Env, t *Type, s string) (Value, error) {
	i, err := strconv.ParseInt(trimSpace(s), 10, 64)
	if err == nil && (i < math.MinInt32 || i > math.MaxUint32) {
		err = strconv.ErrRange
	}
	if err != nil {
		return Null, numberError(t, s, err)
	}
	return NewOID(OID(i)), nil
}

func receiveOID(_ *Env, _ *Type, b []byte) (Value, error) { return NewOID(OID(loadInt(b))), nil }

var regCodec = codec{
	layout: layoutInt,
	parse: func(env *Env, t *Type, s string) (Value, error) {
		switch {
		case s == "-":
			return NewOID(0), nil
		case s != "" && strings.Trim(s, "0123456789") == "" || env.Catalog == nil:
			return parseOID(env, t, s)
		}
		oid, err := env.Catalog.ObjectOID(t, s)
		return NewOID(oid), err
	},
	format: func(env *Env, t *Type, dst []byte, v Value) []byte {
		if v.OID() == 0 {
			return append(dst, '-')
		}
		if env.Catalog != nil {
			if name, found := env.Catalog.ObjectName(t, v.OID()); found {
				return append(dst, name...)
			}
		}
		return formatInt(env, t, dst, v)
	},
	receive: receiveOID,
	send:    sendInt,
}
