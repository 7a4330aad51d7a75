package parse

import "strings"

// Kind is the class of a token.
type Kind uint8

// The kinds of token.
const (
	End         Kind = iota
	Word             // an identifier or keyword
	QuotedName       // "name"
	Number           // any numeric constant, well formed or not
	String           // 'text', in one piece
	OtherString      // a string with a prefix, a continuation or dollar quotes
	Parameter        // $1
	Operator         // a run of operator characters, :: or :=
	Punctuation      // any other single byte, or ..
	Unfinished       // a string, name or comment that the input ends inside
)

// A Token is a piece of the input. Start is its byte offset.
type Token struct {
	Kind  Kind
	Start int
	Text  string
}

// Is reports whether t is the given keyword, written in lower case, or the given symbol.
func (t Token) Is(text string) bool {
	if len(t.Text) != len(text) {
		return false
	}
	for i := range len(text) {
		if lower(t.Text[i]) != text[i] {
			return false
		}
	}
	return true
}

// End returns the offset just past t.
func (t Token) End() int { return t.Start + len(t.Text) }

// Name returns the identifier that a Word or QuotedName stands for.
func (t Token) Name() string {
	if t.Kind == QuotedName {
		return strings.ReplaceAll(t.Text[1:len(t.Text)-1], `""`, `"`)
	}
	name := []byte(t.Text)
	for i, c := range name {
		name[i] = lower(c)
	}
	return string(name)
}

// A Lexer cuts text into tokens without allocating. It agrees with PostgreSQL on where
// strings, names and comments begin and end, and leaves every error to the grammar.
type Lexer struct {
	text string
	at   int
}

// NewLexer returns a lexer at the start of text.
func NewLexer(text string) Lexer { return Lexer{text: text} }

const (
	isSpace = 1 << iota
	isDigit
	isLetter
	isOperator
)

var classes = func() (c [256]uint8) {
	for i := range c {
		switch b := byte(i); {
		case strings.IndexByte(" \t\n\r\f\v", b) >= 0:
			c[i] = isSpace
		case b >= '0' && b <= '9':
			c[i] = isDigit
		case lower(b) >= 'a' && lower(b) <= 'z', b == '_', b >= 0x80:
			c[i] = isLetter
		case strings.IndexByte("~!@#^&|`?+-*/%<>=", b) >= 0:
			c[i] = isOperator
		}
	}
	return c
}()

func lower(c byte) byte {
	if c >= 'A' && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func (l *Lexer) peek(n int) byte {
	if l.at+n < len(l.text) {
		return l.text[l.at+n]
	}
	return 0
}

func (l *Lexer) skip(class uint8) {
	at := l.at
	for at < len(l.text) && classes[l.text[at]]&class != 0 {
		at++
	}
	l.at = at
}

func (l *Lexer) sees(a, b byte) bool { return l.peek(0) == a && l.peek(1) == b }

// Next returns the next token, passing over white space and comments.
func (l *Lexer) Next() Token {
	for {
		l.skip(isSpace)
		start := l.at
		switch {
		case start == len(l.text):
			return Token{End, start, ""}
		case l.sees('-', '-'):
			l.lineComment()
		case l.sees('/', '*'):
			if !l.blockComment() {
				return Token{Unfinished, start, l.text[start:]}
			}
		default:
			kind := l.token()
			return Token{kind, start, l.text[start:l.at]}
		}
	}
}

func (l *Lexer) lineComment() {
	for l.at < len(l.text) && l.text[l.at] != '\n' && l.text[l.at] != '\r' {
		l.at++
	}
}

func (l *Lexer) blockComment() bool {
	for depth := 0; l.at < len(l.text); {
		switch {
		case l.sees('/', '*'):
			l.at += 2
			depth++
		case l.sees('*', '/'):
			l.at += 2
			if depth--; depth == 0 {
				return true
			}
		default:
			l.at++
		}
	}
	return false
}

func (l *Lexer) token() Kind {
	c := l.peek(0)
	switch {
	case classes[c] == isLetter:
		return l.word()
	case classes[c] == isDigit, c == '.' && classes[l.peek(1)] == isDigit:
		l.number()
		return Number
	case classes[c] == isOperator:
		for l.at++; classes[l.peek(0)] == isOperator && !l.sees('-', '-') && !l.sees('/', '*'); {
			l.at++
		}
		return Operator
	case c == '\'':
		return l.quoted(String, false)
	case c == '"':
		if !l.closeQuote('"', false) {
			return Unfinished
		}
		return QuotedName
	case c == '$':
		return l.dollar()
	case l.sees(':', ':'), l.sees(':', '='):
		l.at += 2
		return Operator
	case l.sees('.', '.'):
		l.at++
	}
	l.at++
	return Punctuation
}

func (l *Lexer) word() Kind {
	switch c := lower(l.peek(0)); {
	case l.peek(1) == '\'' && (c == 'e' || c == 'b' || c == 'x' || c == 'n'):
		l.at++
		return l.quoted(OtherString, c == 'e')
	case c == 'u' && l.peek(1) == '&' && l.peek(2) == '\'':
		l.at += 2
		return l.quoted(OtherString, false)
	}
	l.restOfWord()
	return Word
}

func (l *Lexer) restOfWord() {
	for l.skip(isLetter | isDigit); l.peek(0) == '$'; l.skip(isLetter | isDigit) {
		l.at++
	}
}

// number takes in any letters that follow: they are a radix, separators, or an error.
func (l *Lexer) number() {
	start := l.at
	l.skip(isDigit | isLetter)
	if len(l.text) > start+1 && l.text[start] == '0' && lower(l.text[start+1]) == 'x' {
		return
	}
	if l.peek(0) == '.' && l.peek(1) != '.' {
		l.at++
		l.skip(isDigit | isLetter)
	}
	if lower(l.text[l.at-1]) == 'e' && (l.peek(0) == '+' || l.peek(0) == '-') && classes[l.peek(1)] == isDigit {
		l.at++
		l.skip(isDigit | isLetter)
	}
}

// closeQuote moves from an opening quote to just past its partner.
func (l *Lexer) closeQuote(quote byte, escapes bool) bool {
	for l.at++; l.at < len(l.text); l.at++ {
		switch c := l.text[l.at]; {
		case c == '\\' && escapes, c == quote && l.peek(1) == quote:
			l.at++
		case c == quote:
			l.at++
			return true
		}
	}
	l.at = len(l.text)
	return false
}

// quoted reads a string, with the pieces that continue it on later lines.
func (l *Lexer) quoted(kind Kind, escapes bool) Kind {
	for ; l.closeQuote('\'', escapes); kind = OtherString {
		end := l.at
		for l.skip(isSpace); l.sees('-', '-'); l.skip(isSpace) {
			l.lineComment()
		}
		if l.peek(0) != '\'' || !strings.ContainsAny(l.text[end:l.at], "\n\r") {
			l.at = end
			return kind
		}
	}
	return Unfinished
}

func (l *Lexer) dollar() Kind {
	start := l.at
	if l.at++; classes[l.peek(0)] == isDigit {
		l.skip(isDigit)
		return Parameter
	}
	if l.skip(isLetter | isDigit); l.peek(0) != '$' {
		l.at = start + 1
		return Punctuation
	}
	l.at++
	tag := l.text[start:l.at]
	length := strings.Index(l.text[l.at:], tag)
	if length < 0 {
		l.at = len(l.text)
		return Unfinished
	}
	l.at += length + len(tag)
	return OtherString
}
