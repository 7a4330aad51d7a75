package text

import (
	_ "embed"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func declareFormat(t *builtin.Table) {
	t.Func("concat(variadic any) text stable nonstrict", func(c *call, a []value) (value, error) { return join(c, a, 0, "") })
	t.Func("concat_ws(text, variadic any) text stable nonstrict", func(c *call, a []value) (value, error) {
		if a[0].IsNull() {
			return types.Null, nil
		}
		return join(c, a, 1, a[0].Text())
	})
	t.Func("format(text) text stable nonstrict", format)
	t.Func("format(text, variadic any) text stable nonstrict", format)
	t.Func("quote_ident(text) text", transform(QuoteIdent))
	t.Func("quote_literal(text) text", quoteValue)
	t.Func("quote_literal(anyelement) text stable", quoteValue)
	t.Func("quote_nullable(text) text nonstrict", quoteValue)
	t.Func("quote_nullable(anyelement) text stable nonstrict", quoteValue)
	t.Func("parse_ident(str text, strict bool = true) text[]", parseIdent)
}

// keywordList has the keywords that cannot stand everywhere for a name.
//
//go:embed keywords.txt
var keywordList string

var keywords = slices.Sorted(strings.FieldsSeq(keywordList))

// QuoteIdent puts a name in double quotes, unless SQL reads it the same without them.
func QuoteIdent(name string) string {
	_, keyword := slices.BinarySearch(keywords, name)
	if name != "" && name[0] > '9' && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == "" && !keyword {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// QuoteLiteral returns s as a string constant.
func QuoteLiteral(s string) string {
	s = "'" + strings.ReplaceAll(s, "'", "''") + "'"
	if strings.Contains(s, `\`) {
		return "E" + strings.ReplaceAll(s, `\`, `\\`)
	}
	return s
}

func quoteValue(c *call, a []value) (value, error) {
	if a[0].IsNull() {
		return types.NewText("NULL"), nil
	}
	return types.NewText(QuoteLiteral(asText(c, c.Args[0], a[0]).Text())), nil
}

func join(c *call, a []value, from int, separator string) (value, error) {
	values, typeOf, ok := c.Spread(a, from)
	if !ok {
		return types.Null, nil
	}
	parts, printed := make([]string, 0, 2*len(values)), 0
	for i, v := range values {
		if v.IsNull() {
			continue
		}
		if t := typeOf(i); t.Category != types.CategoryString {
			v = types.NewText(t.Text(c.Env, v))
			if err := pgerr.Count(&printed, len(v.Text())); err != nil {
				return types.Null, err
			}
		}
		parts = append(parts, separator, v.Text())
	}
	return joined(parts[min(1, len(parts)):]...)
}

// formatter is a call of format in progress. Its first error sticks.
type formatter struct {
	*call
	rest   string
	values []value
	typeOf func(int) *types.Type
	next   int
	err    error
}

func (f *formatter) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

func (f *formatter) take(prefix string) (found bool) {
	f.rest, found = strings.CutPrefix(f.rest, prefix)
	return found
}

var errNumberRange = pgerr.New(pgerr.NumericValueOutOfRange, "number is out of range")

// number reads any digits, which must be followed by suffix.
func (f *formatter) number(suffix string) (n int, found bool) {
	after := strings.TrimLeft(f.rest, "0123456789")
	if after == f.rest || !strings.HasPrefix(after, suffix) {
		return 0, false
	}
	parsed, err := strconv.ParseInt(f.rest[:len(f.rest)-len(after)], 10, 32)
	if err != nil {
		f.fail(errNumberRange)
	}
	f.rest = after[len(suffix):]
	return int(parsed), true
}

// argument returns the text of the argument at a position from 1, or of the next one.
func (f *formatter) argument(position int, given bool) (s string, null bool) {
	if given {
		f.next = position - 1
	}
	if f.next < 0 {
		f.fail(builtin.BadArgument("format specifies argument 0, but arguments are numbered from 1"))
	} else if f.next >= len(f.values) {
		f.fail(builtin.BadArgument("too few arguments for format()"))
	} else if f.next++; !f.values[f.next-1].IsNull() {
		return f.typeOf(f.next-1).Text(f.Env, f.values[f.next-1]), false
	}
	return "", true
}

// specifier reads what follows a percent sign, and returns its text and width.
func (f *formatter) specifier() (s string, width int) {
	position, positioned := f.number("$")
	left := false
	for f.take("-") {
		left = true
	}
	if !f.take("*") {
		width, _ = f.number("")
	} else if text, null := f.argument(f.number("$")); !null {
		v, err := types.Int4.Parse(f.Env, text, types.NoTypmod)
		if width = int(v.Int()); width == math.MinInt32 {
			err = errNumberRange
		}
		f.fail(err)
	}
	if left {
		width = min(width, -width)
	}
	kind := types.FirstChars(f.rest, 1)
	if f.take(kind); kind != "s" && kind != "I" && kind != "L" {
		f.fail(builtin.BadArgument(`unrecognized format() type specifier "%s"`, kind))
	}
	switch s, null := f.argument(position, positioned); {
	case kind == "s":
		return s, width
	case kind == "L" && null:
		return "NULL", width
	case kind == "L":
		return QuoteLiteral(s), width
	case null:
		f.fail(pgerr.New(pgerr.NullValueNotAllowed, "null values cannot be formatted as an SQL identifier"))
		return "", 0
	default:
		return QuoteIdent(s), width
	}
}

func format(c *call, a []value) (value, error) {
	if a[0].IsNull() {
		return types.Null, nil
	}
	f := formatter{call: c, rest: a[0].Text()}
	f.values, f.typeOf, _ = c.Spread(a, 1)
	var out strings.Builder
	for size := 0; ; {
		plain, rest, found := strings.Cut(f.rest, "%")
		out.WriteString(plain)
		if f.rest = rest; !found {
			return types.NewText(out.String()), nil
		} else if f.take("%") {
			out.WriteByte('%')
			continue
		}
		s, width := f.specifier()
		if f.fail(pgerr.Count(&size, len(s)+max(width, -width))); f.err != nil {
			return types.Null, f.err
		}
		out.WriteString(strings.Repeat(" ", max(width-characters.count(s), 0)))
		out.WriteString(s)
		out.WriteString(strings.Repeat(" ", max(-width-characters.count(s), 0)))
	}
}

func parseIdent(_ *call, a []value) (value, error) {
	var names []value
	for s, more := a[0].Text(), true; more; {
		name, rest := cutIdent(strings.TrimSpace(s))
		s, more = strings.CutPrefix(strings.TrimSpace(rest), ".")
		if name == "" || !more && s != "" && a[1].Bool() {
			return types.Null, builtin.BadArgument(`string is not a valid identifier: "%s"`, a[0].Text())
		}
		names = append(names, types.NewText(name))
	}
	return types.NewList(names), nil
}

func cutIdent(s string) (name, rest string) {
	if !strings.HasPrefix(s, `"`) {
		rest = strings.TrimLeftFunc(s, func(r rune) bool {
			return r >= 0x80 || r|0x20 >= 'a' && r|0x20 <= 'z' || strings.ContainsRune("0123456789_$", r)
		})
		if s == "" || s[0] <= '9' {
			return "", s
		}
		return types.CCollation.Lower(s[:len(s)-len(rest)]), rest
	}
	for rest = s; strings.HasPrefix(rest, `"`); {
		part, after, closed := strings.Cut(rest[1:], `"`)
		if !closed {
			return "", s
		}
		name, rest = name+`"`+part, after
	}
	return name[1:], rest
}
