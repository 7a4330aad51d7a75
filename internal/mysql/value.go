package mysql

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
)

// A literal is a constant. Its kind is quoted, binary or number, or word for NULL.
type literal struct {
	token
	negative bool
	charset  *charset // if it names one
}

// readLiteral reads the constant that begins with t. If there is none, it returns the token that is in the way.
func readLiteral(t token, next func() token) (l literal, ok bool) {
	switch {
	case t.kind == quoted || t.kind == number || t.kind == binary || t.is("NULL"):
		return literal{token: t}, true
	case t.isSymbol('-') || t.isSymbol('+'):
		l.negative = t.text[0] == '-'
		l.token = next()
		return l, l.kind == number
	case t.introduces():
		l.charset = charsetNamed(string(t.text[1:]))
		l.token = next()
		return l, l.kind == quoted || l.kind == binary
	case t.is("TRUE"):
		return literal{token: token{kind: number, line: t.line, text: []byte("1")}}, true
	case t.is("FALSE"):
		return literal{token: token{kind: number, line: t.line, text: []byte("0")}}, true
	}
	return literal{token: t}, false
}

// appendValue appends l as a field in COPY's text format. It refuses what the server would round or guess at,
// and leaves the ranges of types to the server.
func (c *column) appendValue(dst []byte, l *literal, s *settings) ([]byte, error) {
	if l.kind == word {
		return append(dst, `\N`...), nil
	}
	if l.kind == number && c.family != integers && c.family != decimals && c.family != floats && c.family != bits && c.family != texts {
		return dst, fmt.Errorf("the number %.40s is not a value of this column's type", l.text)
	}
	if l.negative {
		dst = append(dst, '-')
	}
	switch c.family {
	case integers, decimals, floats:
		return append(dst, l.text...), c.checkNumber(l)
	case bits:
		return c.appendBits(dst, l)
	case blobs:
		dst = hex.AppendEncode(append(dst, `\\x`...), l.text)
		for range c.width - len(l.text) { // BINARY(n) pads.
			dst = append(dst, "00"...)
		}
		return dst, nil
	case dates, moments, durations:
		if err := c.checkTime(l.text); err != nil || c.family != moments {
			return append(dst, l.text...), err
		}
		return appendText(append(append(dst, l.text...), ' '), []byte(cmp.Or(s.zone, "+00:00")))
	}
	cs := cmp.Or(l.charset, s.client)
	if cs == binaryCharset || l.kind == binary && l.charset == nil {
		cs = c.charset
	}
	text, err := cs.decode(l.text)
	if err != nil {
		return dst, err
	}
	return appendText(dst, text)
}

var (
	plainInCopy = except("\x00\\\t\n\r")
	copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}
)

func appendText(dst, text []byte) ([]byte, error) {
	for {
		n := plainInCopy.span(text)
		if dst = append(dst, text[:n]...); n == len(text) {
			return dst, nil
		}
		if text[n] == 0 {
			return dst, errors.New("the text has a NUL character, which PostgreSQL's text cannot hold: remove it, or make the column a BLOB")
		}
		dst, text = append(dst, '\\', copyEscapes[text[n]]), text[n+1:]
	}
}

var inNumbers = setOf(func(c byte) bool { return digits[c] || c == '.' || c == '-' || c == '+' || c|32 == 'e' })

func (c *column) checkNumber(l *literal) error {
	if l.kind == binary || l.kind == quoted && inNumbers.span(l.text) < len(l.text) {
		return fmt.Errorf("%.40q is not a number", l.text)
	}
	if c.family != decimals {
		return nil
	}
	if bytes.ContainsAny(l.text, "eE") {
		return fmt.Errorf("%.40s is not an exact number", l.text)
	}
	return c.checkFraction(l.text)
}

func (c *column) checkFraction(text []byte) error {
	if point := bytes.IndexByte(text, '.'); point >= 0 && len(bytes.TrimRight(text[point+1:], "0")) > c.scale {
		return fmt.Errorf("%.80s would be rounded to %d places", text, c.scale)
	}
	return nil
}

// fits reports whether text has the form of pattern, in which 0 stands for a digit.
func fits(text []byte, pattern string) bool {
	for i, c := range text {
		if i == len(pattern) || c != pattern[i] && (pattern[i] != '0' || !digits[c]) {
			return false
		}
	}
	return true
}

func (c *column) checkTime(text []byte) error {
	const date, datetime = "0000-00-00", "0000-00-00 00:00:00"
	if c.family == durations {
		unsigned := bytes.TrimPrefix(text, []byte("-"))
		if rest := unsigned[digits.span(unsigned):]; len(rest) < len(":00:00") || !fits(rest, ":00:00.000000") {
			return fmt.Errorf("%.40q is not a time such as 23:59:59", text)
		}
		return c.checkFraction(text)
	}
	switch whole := len(text) == len(date) || len(text) >= len(datetime) && c.typ != "date"; {
	case !whole || !fits(text, datetime+".000000") || len(text) > len(date) && (string(text[11:13]) > "23" || text[17] > '5'):
		return fmt.Errorf("%.40q is not a %s as mysqldump writes it, with the year first", text, c.typ)
	case string(text[:4]) == "0000" || string(text[5:7]) == "00" || string(text[8:10]) == "00":
		return fmt.Errorf("%s is a zero date, which PostgreSQL does not have: change it to NULL or a real date", text)
	}
	return c.checkFraction(text)
}

func (c *column) appendBits(dst []byte, l *literal) ([]byte, error) {
	var value uint64
	var err error
	if l.kind == number {
		value, err = strconv.ParseUint(string(l.text), 10, 64)
	} else {
		for _, b := range l.text {
			value = value<<8 | uint64(b)
		}
	}
	if err != nil || l.negative || l.kind != number && len(l.text) > 8 || value>>c.width != 0 {
		return dst, fmt.Errorf("%.40q does not fit in %d bits", l.text, c.width)
	}
	for i := c.width - 1; i >= 0; i-- {
		dst = append(dst, '0'+byte(value>>i&1))
	}
	return dst, nil
}
