package regex

import (
	"cmp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

const (
	maxNesting = 500
	maxRepeat  = 255
	// maxOptional bounds a run of pieces that may each be empty, all of which are live at every step.
	maxOptional = 2000
	maxPieces   = 200000
	maxRune     = 0x7ffffffe
)

// parser reads a pattern. After an error nothing is left to read.
type parser struct {
	letters
	rest string
	err  error

	literal, expanded          bool
	dotStopsAtLine, lineAnchor bool
	// posix is b or e for a basic or an extended expression.
	posix rune

	// groups has nil for a group that is still open.
	groups                     []*node
	depth, lookarounds, pieces int
	sets                       map[rune]*node
}

func (p *parser) fail(err error) { p.err, p.rest = cmp.Or(p.err, err), "" }

func (p *parser) need(condition bool, problem string) {
	if !condition {
		p.fail(invalid(problem))
	}
}

func (p *parser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) next() rune {
	r, n := utf8.DecodeRuneInString(p.rest)
	p.rest = p.rest[n:]
	return r
}

// setFlags returns the first flag that it does not know.
func (p *parser) setFlags(flags string) string {
	for _, f := range flags {
		switch f {
		case 'i', 'c':
			p.fold = f == 'i'
		case 'x', 't':
			p.expanded = f == 'x'
		case 'n', 'm', 'p', 'w', 's':
			p.dotStopsAtLine, p.lineAnchor = f != 'w' && f != 's', f != 'p' && f != 's'
		case 'q':
			p.literal = true
		case 'b', 'e':
			p.posix, p.literal = f, false
		default:
			return string(f)
		}
	}
	return ""
}

const unbalanced = "parentheses () not balanced"

func (p *parser) document(flags string) *node {
	if bad := p.setFlags(flags); bad != "" {
		p.fail(pgerr.New(pgerr.InvalidParameterValue, `invalid regular expression option: "%s"`, bad))
	}
	if p.literal = p.literal || p.take("***="); !p.literal {
		p.take("***:")
		if p.posix == 0 && len(p.rest) > 2 && p.rest[:2] == "(?" && unicode.IsLetter(rune(p.rest[2])) {
			options, rest, closed := strings.Cut(p.rest[2:], ")")
			p.rest = rest
			p.need(closed && p.setFlags(options) == "", "invalid embedded option")
		}
	}
	if p.posix != 0 && !p.literal {
		p.rest = advanced(p.rest, p.posix == 'b')
	}
	p.expanded, p.sets = p.expanded && !p.literal, map[rune]*node{}
	root := p.choice()
	p.need(p.rest == "", unbalanced)
	return root
}

// skip passes over comments, and over spaces in expanded syntax.
func (p *parser) skip() {
	for !p.literal {
		switch {
		case p.take("(?#"):
			_, p.rest, _ = strings.Cut(p.rest, ")")
		case p.expanded && p.take("#"):
			_, p.rest, _ = strings.Cut(p.rest, "\n")
		case p.expanded && len(strings.TrimLeftFunc(p.rest, unicode.IsSpace)) < len(p.rest):
			p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace)
		default:
			return
		}
	}
}

func (p *parser) choice() *node {
	branches := []*node{p.branch()}
	for p.take("|") {
		branches = append(branches, p.branch())
	}
	if len(branches) == 1 {
		return branches[0]
	}
	return newNode(opChoice, longer, branches...)
}

func (p *parser) count() {
	if p.pieces++; p.pieces > maxPieces {
		p.fail(errTooComplex)
	}
}

func (p *parser) branch() *node {
	var pieces []*node
	optional := 0
	p.count()
	for p.skip(); p.rest != "" && (p.literal || p.rest[0] != '|' && p.rest[0] != ')'); p.skip() {
		piece := p.piece()
		if optional++; !piece.optional {
			optional = 0
		} else if optional > maxOptional {
			p.fail(errTooComplex)
		}
		p.count()
		pieces = append(pieces, piece)
	}
	return sequence(pieces)
}

func (p *parser) atQuantifier() bool {
	if bound, ok := strings.CutPrefix(p.rest, "{"); ok {
		if p.expanded {
			bound = strings.TrimLeftFunc(bound, unicode.IsSpace)
		}
		return bound != "" && isDigit(rune(bound[0]))
	}
	return p.rest != "" && strings.IndexByte("*+?", p.rest[0]) >= 0
}

func (p *parser) piece() *node {
	if p.literal {
		return p.character(p.next())
	}
	p.need(!p.atQuantifier(), "quantifier operand invalid")
	atom := p.atom()
	if p.skip(); atom.op == opConstraint || !p.atQuantifier() {
		return atom
	}
	least, most, prefers := 0, unlimited, longer
	switch p.next() {
	case '+':
		least = 1
	case '?':
		most = 1
	case '{':
		if least = p.bound(); !p.take(",") {
			most, prefers = least, 0
		} else if p.skip(); !strings.HasPrefix(p.rest, "}") {
			most = p.bound()
		}
		p.need(p.rest != "", "braces {} not balanced")
		p.need(p.take("}") && least <= most, badCount)
	}
	if p.take("?") && prefers != 0 {
		prefers = shorter
	}
	return quantify(atom, least, most, prefers)
}

const badCount = "invalid repetition count(s)"

func (p *parser) bound() int {
	n := 0
	for p.skip(); p.rest != "" && isDigit(rune(p.rest[0])); p.skip() {
		n = 10*n + int(p.next()-'0')
		p.need(n <= maxRepeat, badCount)
	}
	return n
}

func (p *parser) newSet() *charSet { return &charSet{letters: p.letters} }

func (p *parser) character(r rune) *node {
	if p.sets[r] == nil {
		p.sets[r] = p.newSet().add(r, r).seal()
	}
	return p.sets[r]
}

// negate makes s its complement, which in a pattern that heeds lines has no newline.
func (p *parser) negate(s *charSet) *charSet {
	if s.negated = true; p.dotStopsAtLine {
		s.add('\n', '\n')
	}
	return s
}

func constraint(test byte) *node { return &node{op: opConstraint, test: test} }

func (p *parser) atom() *node {
	switch r := p.next(); {
	case r == '(':
		return p.group()
	case (r == '^' || r == '$') && p.lineAnchor:
		return constraint(byte(r))
	case r == '^':
		return constraint('A')
	case r == '$':
		return constraint('Z')
	case r == '.':
		return p.negate(p.newSet()).seal()
	case r == '[' && p.take("[:<:]]"):
		return constraint('m')
	case r == '[' && p.take("[:>:]]"):
		return constraint('M')
	case r == '[':
		return p.bracket()
	case r == '\\':
		return p.escape()
	default:
		return p.character(r)
	}
}

func (p *parser) enclosed() *node {
	if p.depth++; p.depth > maxNesting {
		p.fail(errTooComplex)
	}
	n := p.choice()
	p.need(p.take(")"), unbalanced)
	p.depth--
	return n
}

func (p *parser) group() *node {
	for i, opening := range [...]string{"?=", "?!", "?<=", "?<!"} {
		if p.take(opening) {
			p.lookarounds++
			n := constraint("=!<~"[i])
			n.parts = []*node{p.enclosed()}
			p.lookarounds--
			return n
		}
	}
	if p.take("?:") || p.lookarounds > 0 {
		return p.enclosed()
	}
	p.groups = append(p.groups, nil)
	number := len(p.groups)
	n := newNode(opGroup, 0, p.enclosed())
	n.group, n.captures, p.groups[number-1] = number, true, n
	return n
}

const badEscape = `invalid escape \ sequence`

// shorthand reads the letter of an escape such as \d or \W into s, if one comes next.
func (p *parser) shorthand(s *charSet) bool {
	if p.rest == "" || p.rest[0] < 'A' || shorthands[rune(p.rest[0]|0x20)] == nil {
		return false
	}
	if r := p.next(); r >= 'a' {
		s.classes = append(s.classes, shorthands[r])
	} else {
		s.complements = append(s.complements, shorthands[r|0x20])
	}
	return true
}

// reference reads the number of a back-reference, and returns 0 if the digits are an octal escape.
func (p *parser) reference() int {
	digits := p.rest[:len(p.rest)-len(strings.TrimLeftFunc(p.rest, isDigit))]
	group, err := strconv.Atoi(digits)
	if err != nil || digits[0] == '0' || len(digits) > 1 && group > len(p.groups) {
		return 0
	}
	p.rest = p.rest[len(digits):]
	return group
}

func (p *parser) escape() *node {
	if s := p.newSet(); p.shorthand(s) {
		return s.seal()
	} else if p.rest != "" && strings.IndexByte("AZmMyY", p.rest[0]) >= 0 {
		return constraint(byte(p.next()))
	} else if group := p.reference(); group > 0 {
		p.need(group <= len(p.groups) && p.groups[group-1] != nil && p.lookarounds == 0, "invalid backreference number")
		return &node{op: opReference, group: group, min: 1, max: 1, refers: true}
	}
	return p.character(p.escapedRune())
}

func (p *parser) number(base, least, most int) rune {
	alphabet := "0123456789abcdefABCDEF"
	if base == 8 {
		alphabet = alphabet[:8]
	}
	head := p.rest[:min(len(p.rest), most)]
	n := len(head) - len(strings.TrimLeft(head, alphabet))
	if base == 8 && n == 3 && head[0] > '3' {
		n--
	}
	r, err := strconv.ParseInt(p.rest[:n], base, 32)
	p.rest = p.rest[n:]
	p.need(err == nil && n >= least && r <= maxRune, badEscape)
	return rune(r)
}

// escapedRune reads what follows a backslash as one character.
func (p *parser) escapedRune() rune {
	const names, meanings = "abBefnrtv", "\a\b\\\x1b\f\n\r\t\v"
	if p.need(p.rest != "", badEscape); p.rest != "" && isDigit(rune(p.rest[0])) {
		return p.number(8, 1, 3)
	}
	switch r := p.next(); {
	case r == 'x':
		return p.number(16, 1, 255)
	case r == 'u':
		return p.number(16, 4, 4)
	case r == 'U':
		return p.number(16, 8, 8)
	case r == 'c' && p.rest != "":
		return p.next() & 0x1f
	case strings.ContainsRune(names, r):
		return rune(meanings[strings.IndexRune(names, r)])
	default:
		p.need(r >= utf8.RuneSelf || !unicode.IsLetter(r), badEscape)
		return r
	}
}

func (p *parser) bracket() *node {
	s := p.newSet()
	if p.take("^") {
		p.negate(s)
	}
	atDash := func() bool { return strings.HasPrefix(p.rest, "-") && !strings.HasPrefix(p.rest, "-]") }
	for first := true; p.err == nil && (first || !p.take("]")); first = false {
		p.need(first || !atDash(), "invalid character range")
		low := p.member(s)
		high := low
		if low >= 0 && atDash() {
			p.next()
			high = p.member(s)
			p.need(low <= high, "invalid character range")
		}
		p.count()
		s.add(low, high)
	}
	return s.seal()
}

// member returns one character in brackets, or adds a class to s and returns -1.
func (p *parser) member(s *charSet) rune {
	p.need(p.rest != "", "brackets [] not balanced")
	for _, mark := range [...]string{":", ".", "="} {
		if !p.take("[" + mark) {
			continue
		}
		name, rest, closed := strings.Cut(p.rest, mark+"]")
		p.rest = rest
		if p.need(closed, "brackets [] not balanced"); mark != ":" {
			p.need(utf8.RuneCountInString(name) == 1, "invalid collating element")
			r, _ := utf8.DecodeRuneInString(name)
			return r
		}
		if p.fold && (name == "upper" || name == "lower") {
			name = "alpha"
		}
		if p.need(classes[name] != nil, "invalid character class"); p.err == nil {
			s.classes = append(s.classes, classes[name])
		}
		return -1
	}
	if !p.take(`\`) {
		return p.next()
	} else if p.shorthand(s) {
		return -1
	}
	p.need(p.reference() == 0, badEscape)
	return p.escapedRune()
}
