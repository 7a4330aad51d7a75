package jsonb

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// AppendQuoted appends s as a JSON string.
func AppendQuoted(dst []byte, s string) []byte {
	dst = append(dst, '"')
	for i := range len(s) {
		if c := s[i]; c >= ' ' && c != '"' && c != '\\' {
			dst = append(dst, c)
		} else if short := strings.IndexByte(escapedBytes, c); short >= 0 {
			dst = append(pgerr.Bounded(dst), '\\', escapeLetters[short])
		} else {
			dst = fmt.Appendf(pgerr.Bounded(dst), `\u%04x`, c)
		}
	}
	return append(dst, '"')
}

// Append appends the text of v.
func (v Value) Append(dst []byte) []byte { return v.print(dst, "") }

func (v Value) String() string { return string(v.Append(nil)) }

// Pretty returns the text of v, indented.
func (v Value) Pretty() string { return string(v.print(nil, "\n")) }

// print writes v on one line if margin is empty. Otherwise margin starts each of its lines.
func (v Value) print(dst []byte, margin string) []byte {
	switch v.Kind() {
	case KindNull:
		return append(dst, "null"...)
	case KindString:
		return AppendQuoted(dst, v.Unquoted())
	case KindNumber:
		return v.Number().Append(dst)
	case KindBool:
		return strconv.AppendBool(dst, v.Bool())
	}
	brackets, comma, inner := [...]string{"[]", "{}"}[v.Kind()-KindArray], ", ", ""
	if margin != "" {
		comma, inner = ",", margin+"    "
	}
	dst = append(dst, brackets[0])
	for i := range v.Len() {
		if i > 0 {
			dst = append(dst, comma...)
		}
		if dst = append(pgerr.Bounded(dst), inner...); v.Kind() == KindArray {
			dst = v.Index(i).print(dst, inner)
		} else {
			m := v.member(i)
			dst = m.Value.print(append(AppendQuoted(dst, m.Key), ": "...), inner)
		}
	}
	return append(append(dst, margin...), brackets[1])
}

// Text is a valid document as it was written, with no space around it. It reads as a Value does,
// but keeps spacing, order and repeated keys. The empty Text stands for one that is missing.
type Text string

// OpenText returns a valid document as a Text, unless it has an escape that no string can hold.
func OpenText(text string) (Text, error) {
	if strings.Contains(text, `\u`) {
		for p, more := (parser{rest: text, build: true}), true; more; {
			if _, p.rest, more = strings.Cut(p.rest, `"`); more {
				if _, err := p.string(); err != nil {
					return "", err
				}
			}
		}
	}
	return Text(strings.TrimSpace(text)), nil
}

func (t Text) String() string { return string(t) }

// Kind returns the type of t, which is not missing.
func (t Text) Kind() Kind {
	switch t[0] {
	case 'n':
		return KindNull
	case '"':
		return KindString
	case 't', 'f':
		return KindBool
	case '[':
		return KindArray
	case '{':
		return KindObject
	}
	return KindNumber
}

// Unquoted returns a string's value, and the text of anything else.
func (t Text) Unquoted() string {
	if t.Kind() != KindString {
		return string(t)
	}
	s, _ := (&parser{rest: string(t[1:])}).string() // A Text is valid.
	return s
}

// Members returns the members of an object, or the elements of an array with empty keys.
func (t Text) Members() []Member[Text] {
	var members []Member[Text]
	p := parser{rest: strings.TrimSpace(string(t[1 : len(t)-1]))}
	for more := p.rest != ""; more; more = p.take(",") {
		var key string
		if t.Kind() == KindObject {
			key, _ = p.memberKey() // A Text is valid.
		}
		p.skipSpace()
		start := p.rest
		p.skipValue()
		members = append(members, Member[Text]{key, Text(start[:len(start)-len(p.rest)])})
	}
	return members
}

// skipValue passes over a value that is known to be valid, which for a container needs only its brackets.
func (p *parser) skipValue() {
	if p.rest[0] != '[' && p.rest[0] != '{' {
		_ = p.value(0)
		return
	}
	for i, depth, quoted := 0, 0, false; ; i++ {
		switch c := p.rest[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			if depth--; depth == 0 {
				p.rest = p.rest[i+1:]
				return
			}
		}
	}
}

// Elements returns the elements of an array.
func (t Text) Elements() []Text {
	var elems []Text
	for _, m := range t.Members() {
		elems = append(elems, m.Value)
	}
	return elems
}

// Index returns an array's element, counting from the end if i is negative. It may be missing.
func (t Text) Index(i int) Text {
	if t.Kind() == KindArray {
		if elems := t.Elements(); i < len(elems) && i >= -len(elems) {
			return elems[(i+len(elems))%len(elems)]
		}
	}
	return ""
}

// Field returns the last value of an object's key. It may be missing.
func (t Text) Field(key string) Text {
	if t.Kind() == KindObject {
		for _, m := range slices.Backward(t.Members()) {
			if m.Key == key {
				return m.Value
			}
		}
	}
	return ""
}

// Document is a Value or a Text.
type Document[D any] interface {
	~string
	Kind() Kind
	String() string
	Unquoted() string
	Index(i int) D
	Field(key string) D
	Elements() []D
	Members() []Member[D]
}

// AppendCompact appends d without spaces. It leaves out the children that keep refuses, and passes
// the strings that are not keys through change.
func AppendCompact[D Document[D]](dst []byte, d D, keep func(parent Kind, child D) bool, change func(string) string) []byte {
	var children []Member[D]
	switch d.Kind() {
	case KindString:
		return AppendQuoted(dst, change(d.Unquoted()))
	case KindObject:
		children = d.Members()
	case KindArray:
		for _, e := range d.Elements() {
			children = append(children, Member[D]{Value: e})
		}
	default:
		return append(dst, d.String()...)
	}
	dst = append(dst, "[{"[d.Kind()-KindArray])
	for i, m := range slices.DeleteFunc(children, func(m Member[D]) bool { return !keep(d.Kind(), m.Value) }) {
		if i > 0 {
			dst = append(dst, ',')
		}
		if d.Kind() == KindObject {
			dst = append(AppendQuoted(dst, m.Key), ':')
		}
		dst = AppendCompact(dst, m.Value, keep, change)
	}
	return append(dst, "]}"[d.Kind()-KindArray])
}
