// Package pattern declares LIKE, SIMILAR TO and the functions of regular expressions.
package pattern

import (
	"strings"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	test := func(operator, function, args string, f builtin.Scalar) {
		t.Func(operator+" "+function+args+" bool", f)
		t.Func("!"+operator+args+" bool", builtin.Not(f))
	}
	for _, name := range []string{"text", "name", "bpchar"} {
		args := "(" + name + ", text)"
		test("~~", name+"like", args, likeBy(characterWidth))
		test("~~*", name+"iclike", args, func(c *call, a []value) (value, error) {
			return like(c, c.Collation.Lower(a[0].Text()), c.Collation.Lower(a[1].Text()), characterWidth)
		})
		test("~", name+"regexeq", args, matches(""))
		test("~*", name+"icregexeq", args, matches("i"))
	}
	test("~~", "bytealike", "(bytea, bytea)", likeBy(byteWidth))
	t.Func("like(text, text) bool", likeBy(characterWidth))
	t.Func("notlike(text, text) bool", builtin.Not(likeBy(characterWidth)))
	t.Func("like_escape(text, text) text", likeEscape(characterWidth))
	t.Func("like_escape(bytea, bytea) bytea", likeEscape(byteWidth))
	t.Func("similar_to_escape(text) text", similarToRegex)
	t.Func("similar_to_escape similar_escape(text, text) text", similarToRegex)
	t.Func("substring(text, text, text) text", func(c *call, a []value) (value, error) {
		regex, err := similarToRegex(c, a[1:])
		if err != nil {
			return types.Null, err
		}
		return substring(c, []value{a[0], regex})
	})
	declareRegex(t)
}

// width gives the bytes in the first unit of a string that is not empty.
type width func(string) int

func characterWidth(s string) int {
	_, n := utf8.DecodeRuneInString(s)
	return n
}

func byteWidth(string) int { return 1 }

func likeBy(w width) builtin.Scalar {
	return func(c *call, a []value) (value, error) { return like(c, a[0].Text(), a[1].Text(), w) }
}

// like backs up only to the last percent sign, which is enough because that one can absorb anything.
func like(c *call, s, p string, w width) (value, error) {
	var retryS, retryP string
	canRetry := false
	for s != "" {
		switch {
		case p == "%":
			return types.NewBool(true), nil
		case p == `\`:
			return types.Null, pgerr.New(pgerr.InvalidEscapeSequence, "LIKE pattern must not end with escape character")
		case p != "" && p[0] == '%':
			p = p[1:]
			retryS, retryP, canRetry = s, p, true
		case p != "" && p[0] == '_':
			s, p = s[w(s):], p[1:]
		case p != "" && p[0] == '\\' && p[1] == s[0]:
			s, p = s[1:], p[2:]
		case p != "" && p[0] != '\\' && p[0] == s[0]:
			s, p = s[1:], p[1:]
		case !canRetry:
			return types.NewBool(false), nil
		default:
			// Only a long partial match makes the retries slow enough to need a check for a cancel.
			const longMatch = 1 << 10
			if len(retryS)-len(s) > longMatch {
				if err := c.Poll(); err != nil {
					return types.Null, err
				}
			}
			retryS = retryS[w(retryS):]
			if first := retryP[0]; first != '%' && first != '_' && first != '\\' {
				next := strings.IndexByte(retryS, first)
				if next < 0 {
					return types.NewBool(false), nil
				}
				retryS = retryS[next:]
			}
			s, p = retryS, retryP
		}
	}
	return types.NewBool(strings.TrimLeft(p, "%") == ""), nil
}

func checkEscape(escape string, w width) error {
	if escape != "" && w(escape) != len(escape) {
		return pgerr.New(pgerr.InvalidEscapeSequence, "invalid escape string").WithHint("Escape string must be empty or one character.")
	}
	return nil
}

// likeEscape rewrites a pattern so that its escape is the backslash.
func likeEscape(w width) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		var out []byte
		escape, escaped := a[1].Text(), false
		for p := a[0].Text(); p != ""; p = p[w(p):] {
			switch c := p[:w(p)]; {
			case escaped:
				out, escaped = append(out, c...), false
			case c == escape:
				out, escaped = append(out, '\\'), true
			case c == `\`:
				out = append(out, `\\`...)
			default:
				out = append(out, c...)
			}
		}
		return types.NewBytes(out), checkEscape(escape, w)
	}
}

// similarToRegex translates SIMILAR TO. The escape and a double quote mark the part that SUBSTRING returns.
func similarToRegex(_ *call, a []value) (value, error) {
	escape := `\`
	if len(a) > 1 {
		escape = a[1].Text()
	}
	separators := []string{"){1,1}?(", "){1,1}(?:"}
	out := []byte("^(?:")
	// members counts the characters since a bracket opened, because a first ] does not close it.
	escaped, depth, members := false, 0, 0
	for _, r := range a[0].Text() {
		c := string(r)
		switch {
		case escaped && c == `"` && depth == 0:
			if len(separators) == 0 {
				return types.Null, pgerr.New(pgerr.InvalidUseOfEscapeCharacter, "SQL regular expression may not contain more than two escape-double-quote separators")
			}
			c, separators, escaped = separators[0], separators[1:], false
		case escaped:
			c, escaped, members = `\`+c, false, members+1
		case c == escape:
			c, escaped = "", true
		case c == `\`:
			c, members = `\\`, members+1
		case c == "[":
			depth, members = depth+1, min(depth, 1)
		case depth > 0 && c == "]" && members > 0:
			depth--
		case depth > 0:
			if c != "^" || out[len(out)-1] != '[' {
				members++
			}
		case c == "%":
			c = ".*"
		case c == "_":
			c = "."
		case c == "(":
			c = "(?:"
		case c == "." || c == "^" || c == "$":
			c = `\` + c
		}
		out = append(out, c...)
	}
	return types.NewBytes(append(out, ")$"...)), checkEscape(escape, characterWidth)
}
