package types

import (
	"encoding/hex"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// A macaddr or a macaddr8 is held as its bytes.
var macCodec = codec{
	layout: layoutBytes, send: appendRaw,
	parse: func(_ *Env, t *Type, s string) (Value, error) {
		if t.Len == 6 {
			return parseMAC(t, s)
		}
		return parseMAC8(t, s)
	},
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		return append(dst, net.HardwareAddr(v.Bytes()).String()...)
	},
	receive: func(_ *Env, t *Type, b []byte) (Value, error) {
		if t.Len == 8 && len(b) == 6 {
			return WidenMAC(NewBytes(b)), nil
		} else if len(b) != int(t.Len) {
			return Null, errBinary
		}
		return NewBytes(b), nil
	},
}

// WidenMAC makes a macaddr8 of a macaddr.
func WidenMAC(v Value) Value { return NewText(v.Text()[:3] + "\xff\xfe" + v.Text()[3:]) }

// macForms has the ways to write a macaddr, in which x is an octet of two digits and X one of any number.
var macForms = sync.OnceValue(func() (forms []*regexp.Regexp) {
	expand := strings.NewReplacer("X", "([[:xdigit:]]+)", "x", "([[:xdigit:]]{1,2})", ".", `\.`)
	for form := range strings.FieldsSeq("X:X:X:X:X:X X-X-X-X-X-X xxx:xxx xxx-xxx xx.xx.xx xx-xx-xx xxxxxx") {
		forms = append(forms, regexp.MustCompile("^"+expand.Replace(form)+"$"))
	}
	return forms
})

func parseMAC(t *Type, s string) (Value, error) {
	for _, form := range macForms() {
		match := form.FindStringSubmatch(trimSpace(s))
		if match == nil || len(strings.Join(match[1:], "")) < 11 && len(match[0])-len(strings.Join(match[1:], "")) < 5 {
			continue
		}
		var octets []byte
		for _, digits := range match[1:] {
			n, err := strconv.ParseUint(digits, 16, 8)
			if err != nil {
				return Null, pgerr.New(pgerr.NumericValueOutOfRange, `invalid octet value in "macaddr" value: "%s"`, s)
			}
			octets = append(octets, byte(n))
		}
		return NewBytes(octets), nil
	}
	return Null, syntaxError(t, s)
}

// parseMAC8 reads pairs of digits, any of which one and the same separator may follow.
func parseMAC8(t *Type, s string) (Value, error) {
	var octets []byte
	rest, separators := trimSpace(s), ":-."
	for len(rest) >= 2 && len(octets) < 8 {
		var err error
		if octets, err = hex.AppendDecode(octets, []byte(rest[:2])); err != nil {
			return Null, syntaxError(t, s)
		}
		if rest = rest[2:]; rest != "" && strings.Contains(separators, rest[:1]) {
			separators, rest = rest[:1], rest[1:]
		}
	}
	switch {
	case rest == "" && len(octets) == 6:
		return WidenMAC(NewBytes(octets)), nil
	case rest == "" && len(octets) == 8:
		return NewBytes(octets), nil
	}
	return Null, syntaxError(t, s)
}
