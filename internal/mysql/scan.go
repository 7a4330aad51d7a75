package mysql

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	readSize = 256 << 10
	// maxTokenSize is the most that a row of COPY may take.
	maxTokenSize = 256 << 20
)

var (
	errCutShort = errors.New("the dump ends in the middle of a statement, so it was cut short")
	errTooLong  = errors.New("a value is longer than 256 MiB")
)

type tokenKind uint8

const (
	endOfInput tokenKind = iota // also after an error
	endOfStatement
	word       // a keyword, a variable or a bare name
	quotedName // with its quotes and escapes undone, as are the next two
	quoted
	binary // written in hexadecimal or as bits
	number
	symbol // one character
)

type token struct {
	kind   tokenKind
	spaced bool // it does not touch the one before
	line   int
	text   []byte
}

func (t token) is(keyword string) bool {
	return t.kind == word && strings.EqualFold(string(t.text), keyword)
}

func (t token) isAny(keywords ...string) bool { return slices.ContainsFunc(keywords, t.is) }
func (t token) isSymbol(c byte) bool          { return t.kind == symbol && t.text[0] == c }
func (t token) isName() bool                  { return t.kind == word || t.kind == quotedName }
func (t token) ends() bool                    { return t.kind <= endOfStatement }

// A scanner cuts a dump into tokens, as MySQL's client and server do between them. It holds one at a time,
// so that a statement may be of any length.
type scanner struct {
	from   io.Reader
	buffer []byte
	unread []byte // the end of buffer
	err    error  // io.EOF after all is read
	line   int
	text   []byte

	delimiter     string
	conditional   bool // inside /*!40101 … */, which MySQL runs
	ansiQuotes    bool
	noBackslashes bool
}

func newScanner(from io.Reader) *scanner {
	return &scanner{from: from, buffer: make([]byte, readSize), line: 1, delimiter: ";"}
}

// has reports whether n more bytes can be had in s.unread.
func (s *scanner) has(n int) bool { return len(s.unread) >= n || s.fill(n) }

func (s *scanner) fill(n int) bool {
	size := copy(s.buffer, s.unread)
	for size < n && s.err == nil {
		var count int
		count, s.err = s.from.Read(s.buffer[size:])
		size += count
	}
	s.unread = s.buffer[:size]
	return size >= n
}

// peek returns a byte that is to come, or zero.
func (s *scanner) peek(i int) byte {
	if s.has(i + 1) {
		return s.unread[i]
	}
	return 0
}

func (s *scanner) skip(prefix string) bool {
	found := s.has(len(prefix)) && string(s.unread[:len(prefix)]) == prefix
	if found {
		s.unread = s.unread[len(prefix):]
	}
	return found
}

// fail ends the input. What went wrong in reading it comes first.
func (s *scanner) fail(err error) {
	if s.unread = nil; s.err == nil || errors.Is(s.err, io.EOF) {
		s.err = err
	}
}

// A byteSet says which bytes are in it.
type byteSet [256]bool

func setOf(in func(c byte) bool) (set *byteSet) {
	set = new(byteSet)
	for c := range set {
		set[c] = in(byte(c))
	}
	return set
}

func except(chars string) *byteSet {
	return setOf(func(c byte) bool { return strings.IndexByte(chars, c) < 0 })
}

// span counts the leading bytes of text that are in the set.
func (set *byteSet) span(text []byte) int {
	for i, c := range text {
		if !set[c] {
			return i
		}
	}
	return len(text)
}

var (
	digits    = setOf(func(c byte) bool { return '0' <= c && c <= '9' })
	wordBytes = setOf(func(c byte) bool { return digits[c] || 'a' <= c|32 && c|32 <= 'z' || c == '_' || c == '@' || c >= 0x80 })
	visible   = setOf(func(c byte) bool { return c > ' ' })
	inLine    = except("\r\n")
	inComment = except("*\n")
	inQuotes  = except("'\"`\\\n")
)

// take adds to s.text for as long as the bytes are in the set.
func (s *scanner) take(set *byteSet) {
	for s.has(1) {
		n := set.span(s.unread)
		if len(s.text)+n > maxTokenSize {
			s.fail(errTooLong)
			return
		}
		if s.text, s.unread = append(s.text, s.unread[:n]...), s.unread[n:]; len(s.unread) > 0 {
			return
		}
	}
}

func (s *scanner) pass(set *byteSet) {
	for s.has(1) {
		if s.unread = s.unread[set.span(s.unread):]; len(s.unread) > 0 {
			return
		}
	}
}

func (s *scanner) advance() byte {
	c := s.unread[0]
	if s.unread = s.unread[1:]; c == '\n' {
		s.line++
	}
	return c
}

func (s *scanner) takeByte() { s.text = append(s.text, s.advance()) }

// next returns a token whose text is good until the next call.
func (s *scanner) next() (t token) {
	for ; s.has(1); t.spaced = true {
		s.text, t.line = s.text[:0], s.line
		switch c := s.unread[0]; {
		case c == s.delimiter[0] && s.skip(s.delimiter):
			t.kind = endOfStatement
		case digits[c] || c == '.' && digits[s.peek(1)]:
			t.kind = s.number()
		case c == '\'' || c == '"' && !s.ansiQuotes:
			t.kind = s.quote(quoted)
		case c == '`' || c == '"':
			t.kind = s.quote(quotedName)
		case wordBytes[c]:
			t.kind = s.word()
		case c == ' ' || '\t' <= c && c <= '\r':
			s.advance()
			continue
		case c == '#' || c == '-' && s.peek(1) == '-' && s.peek(2) <= ' ':
			s.pass(inLine)
			continue
		case c == '/' && s.skip("/*"):
			s.comment()
			continue
		case c == '*' && s.conditional && s.skip("*/"):
			s.conditional = false
			continue
		default:
			t.kind = symbol
			s.takeByte()
		}
		t.text = s.text
		return t
	}
	return token{line: s.line}
}

func (s *scanner) comment() {
	// No server has the version 999999. MariaDB hides commands for its client behind it.
	if !s.skip("!999999") && s.skip("!") {
		s.conditional = true
		s.pass(digits)
		return
	}
	for s.pass(inComment); !s.skip("*/"); s.pass(inComment) {
		if !s.has(1) {
			s.fail(errCutShort)
			return
		}
		s.advance()
	}
}

func (s *scanner) word() tokenKind {
	// A dollar sign may be part of a name, and of a delimiter.
	for s.take(wordBytes); s.peek(0) == '$' && s.delimiter[0] != '$'; s.take(wordBytes) {
		s.takeByte()
	}
	if len(s.text) > 1 || s.peek(0) != '\'' {
		return word
	}
	prefix := s.text[0] | 32
	if prefix != 'x' && prefix != 'b' && prefix != 'n' {
		return word
	}
	s.text = s.text[:0]
	if kind := s.quote(quoted); kind != quoted || prefix == 'n' {
		return kind
	}
	return s.decode(prefix, s.text)
}

func (s *scanner) number() tokenKind {
	if s.take(digits); s.peek(0) == '.' {
		s.takeByte()
		s.take(digits)
	}
	if !wordBytes[s.peek(0)] {
		return number
	}
	if sign := s.peek(1); s.peek(0)|32 == 'e' && (digits[sign] || (sign == '-' || sign == '+') && digits[s.peek(2)]) {
		s.takeByte()
		s.takeByte()
		s.take(digits)
		return number
	}
	if s.take(wordBytes); bytes.HasPrefix(s.text, []byte("0x")) || bytes.HasPrefix(s.text, []byte("0b")) {
		return s.decode(s.text[1], s.text[2:])
	}
	return word
}

// decode sets s.text to the bytes that hexadecimal or binary digits stand for.
func (s *scanner) decode(base byte, text []byte) tokenKind {
	var err error
	if base == 'x' {
		if len(text)%2 == 1 {
			text = append([]byte{'0'}, text...)
		}
		s.text, err = hex.AppendDecode(nil, text)
	} else {
		s.text = make([]byte, (len(text)+7)/8)
		for i, c := range text {
			place := len(text) - 1 - i
			if s.text[len(s.text)-1-place/8] |= c & 1 << (place % 8); c|1 != '1' {
				err = fmt.Errorf("%q is not a binary digit", c)
			}
		}
	}
	if err != nil {
		s.fail(err)
		return endOfInput
	}
	return binary
}

var unescaped = [256]string{'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`}

func (s *scanner) quote(kind tokenKind) tokenKind {
	closing := s.advance()
	for s.take(inQuotes); s.has(1); s.take(inQuotes) {
		switch c := s.advance(); {
		case c == closing && s.peek(0) != closing:
			return kind
		case c == closing:
			s.takeByte()
		case c != '\\' || kind == quotedName || s.noBackslashes || !s.has(1):
			s.text = append(s.text, c)
		case unescaped[s.unread[0]] != "":
			s.text = append(s.text, unescaped[s.advance()]...)
		default:
			s.takeByte()
		}
	}
	s.fail(errCutShort)
	return endOfInput
}

// changeDelimiter reads the argument of the client's command DELIMITER.
func (s *scanner) changeDelimiter() error {
	const longest = 16
	for s.skip(" ") || s.skip("\t") {
	}
	s.text = s.text[:0]
	if s.take(visible); len(s.text) == 0 || len(s.text) > longest {
		return errors.New("DELIMITER must be followed by a short delimiter")
	}
	s.delimiter = string(s.text)
	return nil
}

// unexpected returns the error for a token that is not what was wanted.
func (s *scanner) unexpected(t token, wanted string) error {
	switch {
	case t.kind == endOfStatement:
		return atLine(t.line, fmt.Errorf("expected %s, but the statement ends", wanted))
	case t.kind != endOfInput:
		return atLine(t.line, fmt.Errorf("expected %s, but found %.40q", wanted, t.text))
	case errors.Is(s.err, io.EOF) || errors.Is(s.err, io.ErrUnexpectedEOF):
		return atLine(t.line, errCutShort)
	}
	return atLine(t.line, s.err)
}
