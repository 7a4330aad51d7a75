package jsonb

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// maxDepth bounds the nesting of a document's text.
const maxDepth = 10000

// parser reads JSON. Unless build is set it only checks the syntax, as the type json does.
type parser struct {
	builder
	rest  string
	build bool
}

// Parse reads a document.
func Parse(text string) (Value, error) {
	p := parser{rest: text, build: true}
	p.out = make([]byte, 0, len(text)+8)
	err := p.document()
	return Value(p.out), err
}

// Validate checks the syntax of a document.
func Validate(text string) error { return (&parser{rest: text}).document() }

func (p *parser) document() error {
	if err := p.value(0); err != nil {
		return err
	} else if p.skipSpace(); p.rest != "" {
		return p.expected("end of input")
	}
	return nil
}

func syntaxError(format string, args ...any) error {
	return pgerr.New(pgerr.InvalidTextRepresentation, "invalid input syntax for type json").WithDetail(format, args...)
}

func (p *parser) expected(what string) error {
	if p.rest == "" {
		return syntaxError("The input string ended unexpectedly.")
	}
	token, valid := p.rest[:1], strings.IndexByte("{}[],:", p.rest[0]) >= 0
	if after := (parser{rest: p.rest[1:]}); token == `"` {
		if _, err := after.string(); err != nil {
			return err
		}
		token, valid = p.rest[:len(p.rest)-len(after.rest)], true
	} else if !valid {
		token = p.rest[:max(tokenLength(p.rest), 1)]
		valid = IsNumber(token) || token == "true" || token == "false" || token == "null"
	}
	if !valid {
		return syntaxError(`Token "%.100s" is invalid.`, token)
	}
	return syntaxError(`Expected %s, but found "%.100s".`, what, token)
}

func inWord(c byte) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || c == '_' || c >= utf8.RuneSelf
}

// tokenLength measures the word, or what is meant for a number, that starts s.
func tokenLength(s string) (n int) {
	numeric := s[0] == '-' || s[0] >= '0' && s[0] <= '9'
	for n < len(s) && (inWord(s[n]) || numeric && (n == 0 || s[n] == '.' && !strings.ContainsAny(s[:min(n, 100)], ".eE") || strings.IndexByte("+-", s[n]) >= 0 && s[n-1]|0x20 == 'e')) {
		n++
	}
	return n
}

// word is take for a keyword.
func (p *parser) word(text string) bool {
	return strings.HasPrefix(p.rest, text) && tokenLength(p.rest) == len(text) && p.take(text)
}

func (p *parser) skipSpace() {
	for p.rest != "" && (p.rest[0] == ' ' || p.rest[0] == '\n' || p.rest[0] == '\t' || p.rest[0] == '\r') {
		p.rest = p.rest[1:]
	}
}

func (p *parser) take(token string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *parser) emit(v Value) error {
	if p.build {
		p.out = append(p.out, v...)
	}
	return nil
}

func (p *parser) value(depth int) error {
	switch {
	case p.take(`"`):
		s, err := p.string()
		if p.build {
			p.out = append(append(p.out, byte(KindString)), s...)
		}
		return err
	case p.take("{"):
		return p.container(KindObject, "}", depth)
	case p.take("["):
		return p.container(KindArray, "]", depth)
	case p.word("null"):
		return p.emit(Null)
	case p.word("true"):
		return p.emit(NewBool(true))
	case p.word("false"):
		return p.emit(NewBool(false))
	}
	end := numberLength(p.rest)
	if end == 0 || end < len(p.rest) && inWord(p.rest[end]) {
		return p.expected("JSON value")
	}
	text := p.rest[:end]
	if p.rest = p.rest[end:]; !p.build {
		return nil
	}
	d, err := numeric.Parse(text)
	p.out = d.AppendStored(append(p.out, byte(KindNumber)))
	return err
}

// numberLength measures the number that starts s. It is 0 if there is none.
func numberLength(s string) int {
	i := 0
	one := func(set string) bool {
		found := i < len(s) && strings.IndexByte(set, s[i]) >= 0
		if found {
			i++
		}
		return found
	}
	digits := func() bool {
		start := i
		for i < len(s) && s[i] >= '0' && s[i] <= '9' {
			i++
		}
		return i > start
	}
	if one("-"); !one("0") && !digits() || one(".") && !digits() {
		return 0
	}
	if one("eE") {
		if one("+-"); !digits() {
			return 0
		}
	}
	return i
}

// IsNumber reports whether s is a number in JSON's syntax.
func IsNumber(s string) bool { return s != "" && numberLength(s) == len(s) }

func (p *parser) container(k Kind, closing string, depth int) error {
	if depth == maxDepth {
		return pgerr.TooDeep()
	}
	var c container
	if p.build {
		c = p.open(k)
	}
	for first := true; !p.take(closing); first = false {
		if !first && !p.take(",") {
			return p.expected(`"," or "` + closing + `"`)
		}
		if k == KindObject {
			if first && !strings.HasPrefix(p.rest, `"`) {
				return p.expected(`string or "}"`)
			}
			key, err := p.memberKey()
			if err != nil {
				return err
			} else if p.build {
				p.key(key)
			}
		}
		if err := p.value(depth + 1); err != nil {
			return err
		} else if p.build {
			p.added(&c)
		}
	}
	if p.build {
		p.close(c)
	}
	return nil
}

func (p *parser) memberKey() (string, error) {
	if !p.take(`"`) {
		return "", p.expected("string")
	}
	key, err := p.string()
	if err == nil && !p.take(":") {
		err = p.expected(`":"`)
	}
	return key, err
}

// string reads what follows an opening quote.
func (p *parser) string() (string, error) {
	var unescaped []byte
	for i := 0; i < len(p.rest); i++ {
		switch c := p.rest[i]; {
		case c == '"':
			s := p.rest[:i]
			if p.rest = p.rest[i+1:]; unescaped != nil {
				s = string(append(unescaped, s...))
			}
			return s, nil
		case c < ' ':
			return "", syntaxError("Character with value 0x%02x must be escaped.", c)
		case c == '\\':
			unescaped, p.rest = append(unescaped, p.rest[:i]...), p.rest[i:]
			r, err := p.escape()
			if err != nil {
				return "", err
			}
			unescaped, i = utf8.AppendRune(unescaped, r), -1
		}
	}
	return "", syntaxError("The input string ended unexpectedly.")
}

// escapeLetters and escapedBytes pair the short escapes with what they stand for.
const (
	escapeLetters = `"\bfnrt/`
	escapedBytes  = "\"\\\b\f\n\r\t/"
)

func (p *parser) escape() (rune, error) {
	if len(p.rest) > 1 {
		if i := strings.IndexByte(escapeLetters, p.rest[1]); i >= 0 {
			p.rest = p.rest[2:]
			return rune(escapedBytes[i]), nil
		}
	}
	r, ok := p.codeUnit()
	switch {
	case !ok && strings.HasPrefix(p.rest, `\u`):
		return 0, syntaxError(`"\u" must be followed by four hexadecimal digits.`)
	case !ok:
		return 0, syntaxError(`Escape sequence "%.2s" is invalid.`, p.rest)
	case p.build && r == 0:
		return 0, pgerr.New(pgerr.UntranslatableCharacter, "unsupported Unicode escape sequence").WithDetail(`\u0000 cannot be converted to text.`)
	case utf16.IsSurrogate(r):
		low, _ := p.codeUnit()
		if r = utf16.DecodeRune(r, low); r == utf8.RuneError && p.build {
			return 0, syntaxError("Unicode surrogates must come in pairs, high then low.")
		}
	}
	return r, nil
}

func (p *parser) codeUnit() (rune, bool) {
	if len(p.rest) < 6 || p.rest[:2] != `\u` {
		return 0, false
	}
	n, err := strconv.ParseUint(p.rest[2:6], 16, 16)
	if err == nil {
		p.rest = p.rest[6:]
	}
	return rune(n), err == nil
}
