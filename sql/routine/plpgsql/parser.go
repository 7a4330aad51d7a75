package plpgsql

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/types"
)

// maxNesting bounds how deep statements lie within each other.
const maxNesting = 1000

// A parser stops at its first error. From then on it sees only the end of the input, and what it builds is never run.
type parser struct {
	*body
	source string
	tokens []parse.Token
	at     int
	err    error

	scope    *scope
	nesting  int
	conflict host.Conflict

	lines, counted int // source[:counted] holds this many line ends
}

// A scope is a block or a loop.
type scope struct {
	outer  *scope
	label  string
	names  map[string]*variable
	isLoop bool

	exit, next jump
}

func newParser(b *body, source string) *parser {
	p := &parser{body: b, source: source}
	lexer := parse.NewLexer(source)
	for t := lexer.Next(); t.Kind != parse.End; t = lexer.Next() {
		// The lexer takes the =- of "x=-1" for one operator.
		if t.Kind == parse.Operator && len(t.Text) > 1 && t.Text[0] == '=' && strings.Trim(t.Text[1:], "+-") == "" {
			p.tokens = append(p.tokens, parse.Token{Kind: t.Kind, Start: t.Start, Text: "="})
			t.Start, t.Text = t.Start+1, t.Text[1:]
		}
		p.tokens = append(p.tokens, t)
	}
	return p
}

var conflicts = []string{host.Ambiguous: "error", host.UseColumn: "use_column", host.UseVariable: "use_variable"}

func (p *parser) parse() error {
	p.conflict = host.Conflict(max(0, slices.Index(conflicts, p.session.Setting("plpgsql.variable_conflict"))))
	for p.accept("#") {
		switch option, value := p.identifier(), p.identifier(); {
		case option == "variable_conflict" && slices.Contains(conflicts, value):
			p.conflict = host.Conflict(slices.Index(conflicts, value))
		case option != "print_strict_params" && option != "option":
			p.syntaxError()
		}
	}
	p.block = p.parseBlock(p.parseLabel())
	if p.accept(";"); p.peek(0).Kind != parse.End {
		p.syntaxError()
	}
	return p.err
}

func (p *parser) peek(n int) parse.Token {
	if p.err != nil || p.at+n >= len(p.tokens) {
		return parse.Token{Kind: parse.End, Start: len(p.source)}
	}
	return p.tokens[p.at+n]
}

func (p *parser) take() parse.Token {
	t := p.peek(0)
	if t.Kind != parse.End {
		p.at++
	}
	return t
}

func (p *parser) line() int {
	if p.at < len(p.tokens) && p.tokens[p.at].Start > p.counted {
		p.lines += strings.Count(p.source[p.counted:p.tokens[p.at].Start], "\n")
		p.counted = p.tokens[p.at].Start
	}
	return p.lines + 1
}

// sees reports whether the next token is any of the given ones.
func (p *parser) sees(words ...string) bool { return slices.ContainsFunc(words, p.peek(0).Is) }

// accept takes the given sequence of tokens if it is next.
func (p *parser) accept(words ...string) bool {
	for i, word := range words {
		if !p.peek(i).Is(word) {
			return false
		}
	}
	p.at += len(words)
	return true
}

func (p *parser) expect(words ...string) {
	for _, word := range words {
		if !p.accept(word) {
			p.syntaxError()
		}
	}
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func (p *parser) failf(code pgerr.Code, format string, args ...any) {
	p.fail(pgerr.New(code, format, args...))
}

func (p *parser) syntaxError() {
	if t := p.peek(0); t.Kind == parse.End {
		p.failf(pgerr.SyntaxError, "syntax error at end of input")
	} else {
		p.failf(pgerr.SyntaxError, `syntax error at or near "%s"`, t.Text)
	}
}

func isName(t parse.Token) bool {
	return t.Kind == parse.Word || t.Kind == parse.QuotedName || t.Kind == parse.Parameter
}

func nameOf(t parse.Token) string { return types.CutName(t.Name()) }

func (p *parser) identifier() string {
	if !isName(p.peek(0)) {
		p.syntaxError()
	}
	return nameOf(p.take())
}

// dottedName returns the names of a.b.c at the start of tokens.
func dottedName(tokens []parse.Token) (names []string) {
	for i := 0; i < len(tokens) && isName(tokens[i]) && (i == 0 || tokens[i-1].Is(".")); i += 2 {
		names = append(names, nameOf(tokens[i]))
	}
	return names
}

func (p *parser) stringConstant() string {
	t := p.peek(0)
	if t.Kind != parse.String && t.Kind != parse.OtherString {
		p.syntaxError()
		return ""
	}
	node, err := parse.Expr(p.take().Text)
	p.fail(err)
	return node.GetAConst().GetSval().GetSval()
}

// until takes the tokens before the first of the given ones that is outside all brackets and CASEs.
func (p *parser) until(enders ...string) []parse.Token {
	start, brackets, cases := p.at, 0, 0
	for brackets > 0 || !p.sees(enders...) || cases > 0 && !p.sees(";") {
		afterDot := p.at > start && p.tokens[p.at-1].Is(".")
		switch t := p.peek(0); {
		case t.Kind == parse.End, t.Is(";") && brackets == 0, (t.Is(")") || t.Is("]")) && brackets == 0:
			p.syntaxError()
			return nil
		case t.Is("("), t.Is("["):
			brackets++
		case t.Is(")"), t.Is("]"):
			brackets--
		case t.Is("case") && !afterDot:
			cases++
		case t.Is("end") && !afterDot && cases > 0:
			cases--
		}
		p.at++
	}
	return p.tokens[start:p.at:p.at]
}

func (p *parser) text(tokens []parse.Token) string {
	if len(tokens) == 0 {
		return ""
	}
	return p.source[tokens[0].Start:tokens[len(tokens)-1].End()]
}

func (p *parser) push(label string) *scope {
	p.scope = &scope{outer: p.scope, label: label, names: map[string]*variable{}}
	return p.scope
}

func (p *parser) pop() { p.scope = p.scope.outer }

func (p *parser) declare(name string, t *types.Type) *variable {
	v := &variable{name: name, index: len(p.variables), typ: t, typmod: types.NoTypmod}
	p.variables, p.scope.names[name] = append(p.variables, v), v
	return v
}

// lookup finds the variable that a dotted name begins with, and says how many of its parts name it.
func (s *scope) lookup(names []string) (v *variable, used int) {
	for ; s != nil && len(names) > 0; s = s.outer {
		if v := s.names[names[0]]; v != nil && (len(names) == 1 || v.isRow() || v.isPolymorphic()) {
			return v, 1
		}
		if len(names) > 1 && s.label == names[0] && s.names[names[1]] != nil {
			return s.names[names[1]], 2
		}
	}
	return nil, 0
}

// seesVariable returns the variable that the next tokens name, and how many they are.
func (p *parser) seesVariable() (v *variable, tokens int) {
	if p.err != nil {
		return nil, 0
	}
	v, used := p.scope.lookup(dottedName(p.tokens[p.at:]))
	return v, max(0, 2*used-1)
}

func (p *parser) variable() *variable {
	v, tokens := p.seesVariable()
	if p.at += tokens; v == nil {
		p.failf(pgerr.SyntaxError, `"%s" is not a known variable`, p.peek(0).Text)
		return &variable{typ: types.Text}
	}
	return v
}
