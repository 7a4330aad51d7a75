package types

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

var textCodec = codec{layout: layoutBytes, parse: parseText, format: appendRaw, receive: receiveText, send: appendRaw}

func parseText(_ *Env, _ *Type, s string) (Value, error) { return NewText(s), nil }

func appendRaw(_ *Env, _ *Type, dst []byte, v Value) []byte { return append(dst, v.Text()...) }

// receiveText serves the types whose binary form is their text form.
func receiveText(env *Env, t *Type, b []byte) (Value, error) {
	s := NewBytes(b).Text()
	if err := CheckText(s); err != nil {
		return Null, err
	}
	return t.parse(env, t, s)
}

func sendText(env *Env, t *Type, dst []byte, v Value) []byte { return t.format(env, t, dst, v) }

// varHeader is what PostgreSQL adds to a length to make it a modifier.
const varHeader = 4

var varcharCodec = codec{
	layout: layoutBytes, parse: parseText, format: appendRaw, receive: receiveText, send: appendRaw,
	modifier: &modifier{encode: encodeCharLength, name: nameCharLength, fit: cutText},
}

var bpcharCodec = codec{
	layout: layoutBytes, parse: parseText, format: appendRaw, receive: receiveText, send: appendRaw,
	compare: func(_ *Type, a, b Value, c *Collation) int { return c.Compare(Unpad(a.Text()), Unpad(b.Text())) },
	key:     func(_ *Type, dst []byte, v Value, c *Collation) []byte { return c.appendKey(dst, Unpad(v.Text())) },
	modifier: &modifier{
		encode: encodeCharLength,
		name:   nameCharLength,
		fit: func(t *Type, v Value, typmod int32, explicit bool) (Value, error) {
			short := int(typmod-varHeader) - utf8.RuneCountInString(v.Text())
			switch {
			case short <= 0:
				return cutText(t, v, typmod, explicit)
			case v.Text() == "":
				return NewText(strings.Repeat(" ", short)), nil
			}
			return NewText(v.Text() + strings.Repeat(" ", short)), nil
		},
	},
}

// Unpad removes the trailing spaces of a character(n), which carry no meaning.
func Unpad(s string) string { return strings.TrimRight(s, " ") }

func encodeLength(t *Type, args []int32, limit int32) (int32, error) {
	switch {
	case len(args) != 1:
		return 0, errModifier
	case args[0] < 1:
		return 0, pgerr.New(pgerr.InvalidParameterValue, "length for type %s must be at least 1", t)
	case args[0] > limit:
		return 0, pgerr.New(pgerr.InvalidParameterValue, "length for type %s cannot exceed %d", t, limit)
	}
	return args[0], nil
}

var errModifier = pgerr.New(pgerr.InvalidParameterValue, "invalid type modifier")

func encodeCharLength(t *Type, args []int32) (int32, error) {
	n, err := encodeLength(t, args, 10<<20)
	return n + varHeader, err
}

func nameCharLength(t *Type, typmod int32) string { return fmt.Sprintf("%s(%d)", t, typmod-varHeader) }

func cutText(t *Type, v Value, typmod int32, explicit bool) (Value, error) {
	s := v.Text()
	kept := FirstChars(s, int(typmod-varHeader))
	if !explicit && Unpad(s[len(kept):]) != "" {
		return Null, pgerr.New(pgerr.StringDataRightTruncation, "value too long for type %s", t.Format(typmod))
	}
	return NewText(kept), nil
}

// FirstChars returns the first n characters of s, or all if it has fewer.
func FirstChars(s string, n int) string {
	if n >= len(s) {
		return s
	}
	for i := range s {
		if n--; n < 0 {
			return s[:i]
		}
	}
	return s
}

var nameCodec = codec{
	layout: layoutBytes, format: appendRaw, receive: receiveText, send: appendRaw,
	parse: func(_ *Env, _ *Type, s string) (Value, error) { return NewText(CutName(s)), nil },
}

// QuoteName returns an identifier in double quotes, which is right whatever the reader takes for a keyword.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// CutName cuts s to the 63 bytes of an identifier, at the edge of a character.
func CutName(s string) string {
	end := min(len(s), 63)
	for end < len(s) && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end]
}

var charCodec = codec{
	layout: layoutInt,
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		if s == "" {
			return NewInt(0), nil
		}
		if c, ok := octalEscape(s); ok && len(s) == 4 {
			return NewInt(int64(c)), nil
		}
		return NewInt(int64(s[0])), nil
	},
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		switch {
		case v.a == 0:
			return dst
		case v.a >= utf8.RuneSelf:
			return fmt.Appendf(dst, `\%03o`, v.a)
		}
		return append(dst, byte(v.a))
	},
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) { return NewInt(int64(b[0])), nil },
	send:    sendInt,
}

// octalEscape reads a backslash and three octal digits at the start of s.
func octalEscape(s string) (byte, bool) {
	if len(s) < 4 || s[0] != '\\' {
		return 0, false
	}
	c, err := strconv.ParseUint(s[1:4], 8, 8)
	return byte(c), err == nil
}

var enumCodec = codec{
	layout: layoutBytes, receive: receiveText, send: sendText,
	parse: func(_ *Env, t *Type, s string) (Value, error) {
		for _, l := range t.Labels {
			if l.Name == s {
				return l.Value(t)
			}
		}
		return Null, pgerr.New(pgerr.InvalidTextRepresentation, `invalid input value for enum %s: "%s"`, t, s)
	},
	format: func(_ *Env, t *Type, dst []byte, v Value) []byte {
		for _, l := range t.Labels {
			if l.Key == v.Text() {
				return append(dst, l.Name...)
			}
		}
		return dst
	},
}

var pseudoCodec = codec{
	layout: layoutBytes, format: appendRaw, receive: receiveText, send: appendRaw, unordered: true,
	parse: func(_ *Env, t *Type, _ string) (Value, error) {
		return Null, pgerr.New(pgerr.FeatureNotSupported, "cannot accept a value of type %s", t)
	},
}
