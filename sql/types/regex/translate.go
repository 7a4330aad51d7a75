package regex

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

const (
	maxNesting = 500
	maxRepeat  = 255
)

// translator rewrites a pattern in the syntax that both engines share.
type translator struct {
	strings.Builder
	rest string

	literal, expanded, fold    bool
	dotStopsAtLine, lineAnchor bool

	groups int
	// open has an entry for each unclosed parenthesis: its group's number, or one of the two below.
	open       []int
	backtracks bool
	// shortest says that the first quantifier prefers a short match, as the whole pattern then does.
	// allShort makes every quantifier do so.
	decided, shortest, allShort bool
}

const (
	plainGroup = -iota
	lookaround
)

func translate(pattern, flags string, allShort bool) (*translator, error) {
	t := &translator{rest: pattern, allShort: allShort}
	if bad := t.setFlags(flags); bad != "" {
		return nil, pgerr.New(pgerr.InvalidParameterValue, `invalid regular expression option: "%s"`, bad)
	}
	if !t.literal && t.take("***=") {
		t.literal = true
	} else if !t.literal {
		t.take("***:")
		if len(t.rest) > 2 && t.rest[:2] == "(?" && unicode.IsLetter(rune(t.rest[2])) {
			options, rest, closed := strings.Cut(t.rest[2:], ")")
			if t.rest = rest; !closed || t.setFlags(options) != "" {
				return nil, invalid("invalid embedded option")
			}
		}
	}
	if t.fold {
		t.WriteString("(?i)")
	}
	if t.literal {
		t.WriteString(regexp.QuoteMeta(t.rest))
		return t, nil
	}
	return t, t.pattern()
}

// setFlags returns the first flag that it does not know.
func (t *translator) setFlags(flags string) string {
	for _, f := range flags {
		switch f {
		case 'i', 'c':
			t.fold = f == 'i'
		case 'x', 't':
			t.expanded = f == 'x'
		case 'n', 'm', 'p', 'w', 's':
			t.dotStopsAtLine, t.lineAnchor = f != 'w' && f != 's', f != 'p' && f != 's'
		case 'q':
			t.literal = true
		default:
			return string(f)
		}
	}
	return ""
}

func (t *translator) take(prefix string) (found bool) {
	t.rest, found = strings.CutPrefix(t.rest, prefix)
	return found
}

func (t *translator) next() rune {
	r, n := utf8.DecodeRuneInString(t.rest)
	t.rest = t.rest[n:]
	return r
}

func (t *translator) either(condition bool, yes, no string) {
	if condition {
		t.WriteString(yes)
	} else {
		t.WriteString(no)
	}
}

var errParentheses = invalid("parentheses () not balanced")

func (t *translator) pattern() (err error) {
	repeatable := false
	for t.rest != "" && err == nil {
		switch r := t.next(); {
		case t.expanded && unicode.IsSpace(r):
		case t.expanded && r == '#':
			_, t.rest, _ = strings.Cut(t.rest, "\n")
		case r == '(' && t.take("?#"):
			_, t.rest, _ = strings.Cut(t.rest, ")")
		case r == '*' || r == '+' || r == '?' || r == '{' && t.rest != "" && unicode.IsDigit(rune(t.rest[0])):
			if !repeatable {
				return invalid("quantifier operand invalid")
			}
			repeatable, err = false, t.quantifier(r)
		default:
			repeatable, err = t.atom(r)
		}
	}
	if err == nil && len(t.open) > 0 {
		return errParentheses
	}
	return err
}

func (t *translator) quantifier(r rune) error {
	exact := false
	if t.WriteRune(r); r == '{' {
		bounds, rest, closed := strings.Cut(t.rest, "}")
		low, high, ranged := strings.Cut(bounds, ",")
		from, err := strconv.Atoi(low)
		to := from
		if err == nil && high != "" {
			to, err = strconv.Atoi(high)
		}
		if !closed {
			return invalid("braces {} not balanced")
		} else if err != nil || to < from || to > maxRepeat {
			return invalid("invalid repetition count(s)")
		}
		t.WriteString(bounds + "}")
		t.rest, exact = rest, !ranged
	}
	short := t.take("?")
	if !t.decided && !exact {
		t.decided, t.shortest = true, short
	}
	t.either(short || t.allShort && !strings.HasSuffix(t.rest, "$"), "?", "")
	return nil
}

func (t *translator) atom(r rune) (repeatable bool, err error) {
	switch r {
	case '(':
		return false, t.openGroup()
	case ')':
		if len(t.open) == 0 {
			return false, errParentheses
		}
		t.WriteByte(')')
		repeatable, t.open = t.open[len(t.open)-1] != lookaround, t.open[:len(t.open)-1]
		return repeatable, nil
	case '|':
		if t.WriteByte('|'); len(t.open) == 0 || !t.decided {
			t.decided, t.shortest = true, false
		}
		return false, nil
	case '^':
		t.either(t.lineAnchor, "(?m:^)", `\A`)
		return false, nil
	case '$':
		t.either(t.lineAnchor, "(?m:$)", `\z`)
		return false, nil
	case '.':
		t.either(t.dotStopsAtLine, ".", "(?s:.)")
	case '[':
		if t.take("[:<:]]") {
			return t.boundary('m'), nil
		} else if t.take("[:>:]]") {
			return t.boundary('M'), nil
		}
		return true, t.bracket()
	case '\\':
		return t.escape()
	default:
		t.WriteString(regexp.QuoteMeta(string(r)))
	}
	return true, nil
}

func (t *translator) openGroup() error {
	if len(t.open) == maxNesting {
		return errTooComplex
	}
	for _, look := range [...]string{"?=", "?!", "?<=", "?<!"} {
		if t.take(look) {
			t.WriteString("(" + look)
			t.open, t.backtracks = append(t.open, lookaround), true
			return nil
		}
	}
	if t.take("?:") || slices.Contains(t.open, lookaround) {
		t.WriteString("(?:")
		t.open = append(t.open, plainGroup)
		return nil
	}
	t.WriteByte('(')
	t.groups++
	t.open = append(t.open, t.groups)
	return nil
}

func (t *translator) boundary(kind byte) (repeatable bool) {
	t.WriteString([...]string{`\b(?=\w)`, `\b(?<=\w)`, `\b`, `\B`}[strings.IndexByte("mMyY", kind)])
	t.backtracks = true
	return false
}

var classes = map[string]string{
	"alpha": `\p{L}`, "alnum": `\p{L}0-9`, "digit": "0-9", "xdigit": "0-9A-Fa-f", "upper": `\p{Lu}`, "lower": `\p{Ll}`,
	"space": `\t-\r\p{Z}`, "blank": `\t `, "punct": `\p{P}\p{S}`, "cntrl": `\p{Cc}`, "ascii": `\x00-\x7f`, "word": `\p{L}0-9_`,
	"graph": `\p{L}\p{M}\p{N}\p{P}\p{S}`, "print": `\p{L}\p{M}\p{N}\p{P}\p{S}\p{Zs}`,
}

var shorthands = map[byte]string{'d': "digit", 's': "space", 'w': "word"}

var errEscape = invalid(`invalid escape \ sequence`)

func (t *translator) escape() (repeatable bool, err error) {
	if t.rest == "" {
		return false, errEscape
	}
	digits := t.rest[:len(t.rest)-len(strings.TrimLeft(t.rest, "0123456789"))]
	group, _ := strconv.Atoi(digits) // With no digits it is 0, which is no group.
	switch c := t.rest[0]; {
	case c == 'A' || c == 'Z':
		t.either(t.next() == 'A', `\A`, `\z`)
		return false, nil
	case strings.IndexByte("mMyY", c) >= 0:
		return t.boundary(byte(t.next())), nil
	case shorthands[c|0x20] != "" && c >= 'A':
		t.either(t.next() >= 'a', "[", "[^")
		t.WriteString(classes[shorthands[c|0x20]] + "]")
	case c >= '1' && c <= '9' && (len(digits) == 1 || group <= t.groups):
		if group > t.groups || slices.Contains(t.open, group) || slices.Contains(t.open, lookaround) {
			return false, invalid("invalid backreference number")
		}
		t.WriteString(`(?:\` + digits + ")")
		t.rest, t.backtracks = t.rest[len(digits):], true
	default:
		r, err := t.escapedRune()
		t.WriteString(regexp.QuoteMeta(string(r)))
		return true, err
	}
	return true, nil
}

// escapedRune reads what follows a backslash as one character.
func (t *translator) escapedRune() (rune, error) {
	number := func(base, least, most int) (rune, error) {
		alphabet := "0123456789abcdefABCDEF"
		if base == 8 {
			alphabet = alphabet[:8]
		}
		n := min(len(t.rest)-len(strings.TrimLeft(t.rest, alphabet)), most)
		r, err := strconv.ParseInt(t.rest[:n], base, 32)
		if t.rest = t.rest[n:]; err != nil || n < least {
			return 0, errEscape
		}
		return rune(r), nil
	}
	if t.rest == "" {
		return 0, errEscape
	} else if t.rest[0] >= '0' && t.rest[0] <= '9' {
		return number(8, 1, 3)
	}
	switch r := t.next(); {
	case r == 'x':
		return number(16, 1, 255)
	case r == 'u':
		return number(16, 4, 4)
	case r == 'U':
		return number(16, 8, 8)
	case r == 'c' && t.rest != "":
		return t.next() & 0x1f, nil
	case strings.ContainsRune("abBefnrtv", r):
		return rune("\a\b\\\x1b\f\n\r\t\v"[strings.IndexRune("abBefnrtv", r)]), nil
	case r < utf8.RuneSelf && unicode.IsLetter(r):
		return 0, errEscape
	default:
		return r, nil
	}
}

func (t *translator) bracket() error {
	t.WriteByte('[')
	if t.take("^") {
		t.either(t.dotStopsAtLine, `^\n`, "^")
	}
	for first := true; first || !t.take("]"); first = false {
		low, err := t.member()
		if err == nil && !strings.HasPrefix(t.rest, "-]") && t.take("-") {
			t.WriteByte('-')
			var high rune
			if high, err = t.member(); err == nil && (low < 0 || high < low) {
				err = invalid("invalid character range")
			}
		}
		if err != nil {
			return err
		}
	}
	t.WriteByte(']')
	return nil
}

// member translates one character in brackets and returns it, or a class and returns -1.
func (t *translator) member() (r rune, err error) {
	switch {
	case t.rest == "":
		return 0, invalid("brackets [] not balanced")
	case t.take("[:"):
		name, rest, closed := strings.Cut(t.rest, ":]")
		if t.rest = rest; !closed || classes[name] == "" {
			return 0, invalid("invalid character class")
		}
		t.WriteString(classes[name])
		return -1, nil
	case t.take("[.") || t.take("[="):
		if r = t.next(); !t.take(".]") && !t.take("=]") {
			return 0, invalid("invalid collating element")
		}
	case !t.take(`\`):
		r = t.next()
	case t.rest != "" && t.rest[0] >= 'A' && shorthands[t.rest[0]|0x20] != "":
		c := byte(t.next())
		t.either(c >= 'a', classes[shorthands[c]], `\`+string(rune(c)))
		return -1, nil
	default:
		r, err = t.escapedRune()
	}
	t.either(strings.ContainsRune(`\[]^-`, r), `\`+string(r), string(r))
	return r, err
}
