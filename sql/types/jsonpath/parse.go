package jsonpath

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/numeric"
	"github.com/spandreldb/spandrel/sql/types/regex"
)

// maxTokens bounds a path, and with it the depth to which reading and running it recurse.
const maxTokens = 50000

type tokenKind uint8

const (
	tokenEnd tokenKind = iota
	tokenSymbol
	tokenWord
	tokenString
	tokenVariable
	tokenNumber
)

// parser reads with one token of lookahead. After an error that token is always the end.
type parser struct {
	rest string
	kind tokenKind
	text string
	err  error

	tokens, filters, subscripts int
	// misplaced is a mistake that is reported only if the syntax is right.
	misplaced string
}

// Parse reads a path.
func Parse(text string) (*Path, error) {
	p := parser{rest: text}
	if p.advance(); p.kind == tokenEnd && p.err == nil {
		return nil, pgerr.New(pgerr.InvalidTextRepresentation, `invalid input syntax for type jsonpath: "%s"`, text)
	}
	path := &Path{strict: !p.take("lax") && p.take("strict")}
	path.root = p.binary(0)
	if p.need(p.kind == tokenEnd); p.misplaced != "" {
		p.fail(pgerr.New(pgerr.SyntaxError, "%s", p.misplaced))
	}
	return path, p.err
}

func (p *parser) fail(err error) {
	if err != nil {
		p.err, p.kind, p.text, p.rest = cmp.Or(p.err, err), tokenEnd, "", ""
	}
}

func (p *parser) need(condition bool) {
	if !condition && p.kind == tokenEnd {
		p.fail(pgerr.New(pgerr.SyntaxError, "syntax error at end of jsonpath input"))
	} else if !condition {
		p.fail(pgerr.New(pgerr.SyntaxError, `syntax error at or near "%s" of jsonpath input`, p.text))
	}
}

const (
	spaces  = " \t\n\r\f"
	special = `?%$.[]{}()|&!=<>@#,*:-+/"` + spaces
)

var numberSyntax = sync.OnceValue(func() *regexp.Regexp {
	const digits = `\d(?:_?\d)*`
	return regexp.MustCompile(`^(?:0[xX][[:xdigit:]](?:_?[[:xdigit:]])*|0[oO][0-7](?:_?[0-7])*|0[bB][01](?:_?[01])*|` +
		`(?:(?:0|[1-9](?:_?\d)*)(?:\.(?:` + digits + `)?)?|\.` + digits + `)(?:[eE][+-]?` + digits + `)?)`)
})

func (p *parser) advance() {
	for p.rest = strings.TrimLeft(p.rest, spaces); strings.HasPrefix(p.rest, "/*"); p.rest = strings.TrimLeft(p.rest, spaces) {
		var closed bool
		_, p.rest, closed = strings.Cut(p.rest[2:], "*/")
		p.need(closed)
	}
	if p.tokens++; p.tokens > maxTokens {
		p.fail(pgerr.TooDeep())
	}
	ordinary := func(i int) bool { return i < len(p.rest) && strings.IndexByte(special, p.rest[i]) < 0 }
	switch number := numberSyntax().FindString(p.rest); {
	case p.rest == "":
		p.kind, p.text = tokenEnd, ""
	case number != "":
		p.kind, p.text, p.rest = tokenNumber, number, p.rest[len(number):]
		if ordinary(0) {
			p.fail(pgerr.New(pgerr.SyntaxError, `trailing junk after numeric literal at or near "%s%.1s" of jsonpath input`, number, p.rest))
		}
	case p.rest[0] == '$' && (ordinary(1) || strings.HasPrefix(p.rest, `$"`)):
		p.kind, p.rest = tokenVariable, p.rest[1:]
		p.name()
	case p.rest[0] == '"':
		p.kind = tokenString
		p.name()
	case ordinary(0):
		p.kind = tokenWord
		p.name()
	default:
		n := 1
		if len(p.rest) > 1 && slices.Contains([]string{"&&", "||", "**", "<=", ">=", "==", "!=", "<>"}, p.rest[:2]) {
			n = 2
		}
		p.kind, p.text, p.rest = tokenSymbol, strings.Replace(p.rest[:n], "<>", "!=", 1), p.rest[n:]
	}
}

// name reads a word or a quoted string into the token.
func (p *parser) name() {
	var text []byte
	ends, quoted := special, p.rest[0] == '"'
	if quoted {
		ends, p.rest = `"`, p.rest[1:]
	}
	for p.rest != "" && strings.IndexByte(ends, p.rest[0]) < 0 {
		if p.rest[0] != '\\' {
			text, p.rest = append(text, p.rest[0]), p.rest[1:]
			continue
		}
		r := p.escape()
		if utf16.IsSurrogate(r) {
			if r = utf16.DecodeRune(r, p.escape()); r == utf8.RuneError {
				p.fail(pgerr.New(pgerr.InvalidTextRepresentation, "invalid input syntax for type jsonpath"))
			}
		} else if r == 0 {
			p.fail(pgerr.New(pgerr.UntranslatableCharacter, "unsupported Unicode escape sequence"))
		}
		text = utf8.AppendRune(text, r)
	}
	if p.text = string(text); quoted {
		p.rest, quoted = strings.CutPrefix(p.rest, `"`)
		p.need(quoted)
	}
}

// escape reads a backslash and what follows. It returns -1 if there is none.
func (p *parser) escape() rune {
	s, found := strings.CutPrefix(p.rest, `\`)
	if !found {
		return -1
	}
	r, n := utf8.DecodeRuneInString(s)
	digits, rest := "", s[n:]
	switch {
	case r == 'u' && strings.HasPrefix(rest, "{"):
		digits, p.rest, found = strings.Cut(rest[1:], "}")
	case r == 'u' && len(rest) >= 4:
		digits, p.rest = rest[:4], rest[4:]
	case r == 'x' && len(rest) >= 2:
		digits, p.rest = rest[:2], rest[2:]
	case r != 'u' && r != 'x' && n > 0:
		if p.rest = rest; strings.ContainsRune("bfnrtv", r) {
			return rune("\b\f\n\r\t\v"[strings.IndexRune("bfnrtv", r)])
		}
		return r
	}
	code, err := strconv.ParseUint(digits, 16, 21)
	p.need(err == nil && found && code <= utf8.MaxRune)
	return rune(code)
}

// take consumes a symbol or a keyword if it comes next.
func (p *parser) take(text string) bool {
	found := (p.kind == tokenSymbol || p.kind == tokenWord) && strings.EqualFold(p.text, text)
	if found {
		p.advance()
	}
	return found
}

// expect consumes a token of a kind, and returns its text.
func (p *parser) expect(kind tokenKind) string {
	text := p.text
	p.need(p.kind == kind)
	p.advance()
	return text
}

// operation makes a node whose operands must all be predicates, or all not.
func (p *parser) operation(k kind, name string, predicates bool, args ...*node) *node {
	p.need(!slices.ContainsFunc(args, func(n *node) bool { return n != nil && n.predicate() != predicates }))
	return &node{kind: k, name: name, args: args}
}

func (p *parser) binary(level int) *node {
	if level == len(operators) {
		return p.unary()
	}
	left, k := p.binary(level+1), [...]kind{kindLogic, kindLogic, kindComparison, kindArithmetic, kindArithmetic}[level]
	for {
		switch i := slices.IndexFunc(operators[level], p.take); {
		case i >= 0:
			left = p.operation(k, operators[level][i], k == kindLogic, left, p.binary(level+1))
		case k == kindComparison && p.take("starts"):
			p.need(p.take("with") && (p.kind == tokenString || p.kind == tokenVariable))
			left = p.operation(k, "starts with", false, left, p.primary())
		case k == kindComparison && p.take("like_regex"):
			left = p.likeRegex(left)
		default:
			return left
		}
	}
}

func (p *parser) likeRegex(subject *node) *node {
	n := p.operation(kindLikeRegex, "", false, subject)
	pattern, flags := p.expect(tokenString), ""
	if p.take("flag") {
		flags = p.expect(tokenString)
	}
	if bad := strings.TrimLeft(flags, "ismxq"); bad != "" {
		p.fail(pgerr.New(pgerr.SyntaxError, "invalid input syntax for type jsonpath").WithDetail(`Unrecognized flag character "%.1s" in LIKE_REGEX predicate.`, bad))
	}
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	for flag := range strings.SplitSeq("ismxq", "") {
		if has(flag) {
			n.name += flag
		}
	}
	if has("x") && !has("q") {
		p.fail(pgerr.Unsupported(`the XQuery flag "x"`))
	}
	// XQuery's s and m become one of PostgreSQL's four flags for newlines.
	lines := map[[2]bool]string{{false, false}: "p", {true, false}: "s", {false, true}: "n", {true, true}: "w"}[[2]bool{has("s"), has("m")}]
	var err error
	n.regex, err = regex.Compile(pattern, strings.NewReplacer("s", "", "m", "", "x", "").Replace(n.name)+lines, false)
	n.literal = jsonb.NewString(pattern)
	p.fail(err)
	return n
}

func (p *parser) unary() *node {
	switch sign := p.text; {
	case p.take("+"), p.take("-"):
		n := p.unary()
		if n.kind != kindLiteral || n.literal.Kind() != jsonb.KindNumber || n.next != nil {
			return p.operation(kindSign, sign, false, n)
		} else if sign == "-" {
			n.literal = jsonb.NewNumber(n.literal.Number().Neg())
		}
		return n
	case p.take("!"):
		return p.operation(kindNot, "", true, p.primary())
	}
	head := p.primary()
	if p.take("is") {
		p.need(p.take("unknown"))
		return p.operation(kindIsUnknown, "", true, head)
	}
	for tail := head; tail != nil; tail = tail.next {
		if tail.next == nil {
			tail.next = p.step()
		}
	}
	return head
}

func (p *parser) parenthesized() *node {
	p.need(p.take("("))
	if p.err != nil {
		return &node{kind: kindRoot}
	}
	n := p.binary(0)
	p.need(p.take(")"))
	return n
}

func (p *parser) primary() *node {
	switch text := p.text; {
	case p.kind == tokenString:
		return &node{literal: jsonb.NewString(p.expect(tokenString))}
	case p.kind == tokenVariable:
		return &node{kind: kindVariable, name: p.expect(tokenVariable)}
	case p.kind == tokenNumber:
		d, err := numeric.Parse(p.expect(tokenNumber))
		p.fail(err)
		return &node{literal: jsonb.NewNumber(d)}
	case text == "null" && p.take(text):
		return &node{literal: jsonb.Null}
	case (text == "true" || text == "false") && p.take(text):
		return &node{literal: jsonb.NewBool(text == "true")}
	case p.take("$"):
		return &node{kind: kindRoot, name: "$"}
	case p.take("@"):
		if p.filters == 0 {
			p.misplaced = cmp.Or(p.misplaced, "@ is not allowed in root expressions")
		}
		return &node{kind: kindCurrent, name: "@"}
	case p.take("last"):
		if p.subscripts == 0 {
			p.misplaced = cmp.Or(p.misplaced, "LAST is allowed only in array subscripts")
		}
		return &node{kind: kindLast, name: "last"}
	case p.take("exists"):
		return p.operation(kindExists, "", false, p.parenthesized())
	}
	return p.parenthesized()
}

// step reads an accessor, or returns nil if none comes next.
func (p *parser) step() *node {
	switch {
	case p.take("?"):
		p.filters++
		defer func() { p.filters-- }()
		return p.operation(kindFilter, "", true, p.parenthesized())
	case p.take("["):
		return p.subscriptList()
	case !p.take("."):
		return nil
	case p.take("*"):
		return &node{kind: kindAnyKey, name: ".*"}
	case p.take("**"):
		n := &node{kind: kindDescendants, last: deepest}
		if p.take("{") {
			n.first = p.level()
			if n.last = n.first; p.take("to") {
				n.last = p.level()
			}
			p.need(p.take("}"))
		}
		return n
	case p.kind == tokenString:
		return &node{kind: kindKey, name: p.expect(tokenString)}
	}
	name := p.expect(tokenWord)
	if !p.take("(") {
		return &node{kind: kindKey, name: name}
	}
	n := &node{kind: kindMethod, name: strings.ToLower(name)}
	m, known := methods[n.name]
	for p.need(known); p.err == nil && !p.take(")"); {
		p.need(len(n.args) < m.maxArgs && (len(n.args) == 0 || p.take(",")) && (n.name == "decimal" || p.kind != tokenSymbol))
		start := p.text + p.rest
		arg := p.unary()
		// A number must be written as an integer.
		written := strings.ToLower(start[:len(start)-min(len(p.rest)+len(p.text), len(start))])
		p.need(m.argKind != jsonb.KindNumber || strings.Contains(written, "0x") || !strings.ContainsAny(written, ".e"))
		p.need(arg.kind == kindLiteral && arg.next == nil && arg.literal.Kind() == m.argKind)
		n.args = append(n.args, arg)
	}
	return n
}

func (p *parser) level() int {
	if p.take("last") {
		return deepest
	}
	level, err := strconv.ParseInt(p.expect(tokenNumber), 0, 32)
	p.need(err == nil)
	return int(level)
}

func (p *parser) subscriptList() *node {
	if p.take("*") {
		p.need(p.take("]"))
		return &node{kind: kindAnyIndex, name: "[*]"}
	}
	var args []*node
	p.subscripts++
	for more := true; more; more = p.take(",") {
		if args = append(args, p.binary(0), nil); p.take("to") {
			args[len(args)-1] = p.binary(0)
		}
	}
	p.subscripts--
	p.need(p.take("]"))
	return p.operation(kindIndex, "", false, args...)
}
