package pattern

import (
	"strings"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/regex"
)

func declareRegex(t *builtin.Table) {
	t.Func("substring(text, text) text", substring)
	// overloads declares a function with every prefix of its optional parameters.
	overloads := func(name string, optional ...string) (signatures []string) {
		for i := range len(optional) + 1 {
			signatures = append(signatures, name+"("+strings.Join(append([]string{"string text, pattern text"}, optional[:i]...), ", ")+") ")
		}
		return signatures
	}
	declare := func(name, result string, f func(*search) (value, error), optional ...string) {
		for _, signature := range overloads(name, optional...) {
			if strings.HasPrefix(result, "setof") {
				t.Set(signature+result, builtin.Elements(searching(name, optional, f)))
			} else if name != "regexp_replace" || strings.Contains(signature, "replacement") {
				t.Func(signature+result, searching(name, optional, f))
			}
		}
	}
	const flags, start, nth, subexpr = "flags text", "start int4", "N int4", "subexpr int4"
	declare("regexp_like", "bool", func(s *search) (value, error) {
		found, err := s.re.Matches(s.text, s.Poll)
		return types.NewBool(found), err
	}, flags)
	declare("regexp_match", "text[]", (*search).firstGroups, flags)
	declare("regexp_matches", "setof text[]", (*search).allGroups, flags)
	declare("regexp_split_to_array", "text[]", (*search).split, flags)
	declare("regexp_split_to_table", "setof text", (*search).split, flags)
	declare("regexp_count", "int4", (*search).count, start, flags)
	declare("regexp_instr", "int4", (*search).position, start, nth, "endoption int4", flags, subexpr)
	declare("regexp_substr", "text", (*search).substring, start, nth, flags, subexpr)
	declare("regexp_replace", "text", (*search).replace, "replacement text", start, nth, flags)
	t.Func("regexp_replace(string text, pattern text, replacement text, flags text) text",
		searching("regexp_replace", []string{"replacement text", flags}, (*search).replace))
}

// compiled is the last pattern that a call used.
type compiled struct {
	pattern, flags string
	re             *regex.Regex
}

func compile(c *call, pattern, flags string) (*regex.Regex, error) {
	if last, ok := c.Cache.(*compiled); ok && last.pattern == pattern && last.flags == flags {
		return last.re, nil
	}
	pattern = strings.Clone(pattern)
	re, err := regex.Compile(pattern, flags, c.Collation != nil && c.Collation.ASCII)
	if err == nil {
		c.Cache = &compiled{pattern, strings.Clone(flags), re}
	}
	return re, err
}

func matches(flags string) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		re, err := compile(c, a[1].Text(), flags)
		if err != nil {
			return types.Null, err
		}
		found, err := re.Matches(a[0].Text(), c.Poll)
		return types.NewBool(found), err
	}
}

func substring(c *call, a []value) (value, error) {
	return searching("substring", nil, func(s *search) (value, error) {
		s.group = min(s.re.Groups(), 1)
		return s.substring()
	})(c, a)
}

// search is the arguments of a regexp function.
type search struct {
	*call
	re                *regex.Regex
	text, replacement string
	// from is in bytes. nth counts matches from 1, and is 0 for all of them.
	from, nth, group int
	atEnd            bool
}

func searching(name string, parameters []string, f func(*search) (value, error)) builtin.Scalar {
	return func(c *call, a []value) (_ value, err error) {
		s := search{call: c, text: a[0].Text(), nth: 1}
		flags, counted := "", false
		for i, v := range a[2:] {
			n, valid := int(v.Int()), true
			parameter, _, _ := strings.Cut(parameters[i], " ")
			switch parameter {
			case "flags":
				flags = v.Text()
			case "replacement":
				s.replacement = v.Text()
			case "start":
				if s.from, valid = len(types.FirstChars(s.text, n-1)), n > 0; n-1 > utf8.RuneCountInString(s.text) {
					s.from++
				}
			case "N":
				s.nth, counted, valid = n, true, n > 0 || n == 0 && name == "regexp_replace"
			case "endoption":
				s.atEnd, valid = n == 1, n == 0 || n == 1
			case "subexpr":
				s.group, valid = n, n >= 0
			}
			if !valid {
				return types.Null, builtin.BadArgument(`invalid value for parameter "%s": %d`, parameter, n)
			}
		}
		if strings.Contains(flags, "g") && name != "regexp_replace" && name != "regexp_matches" {
			return types.Null, builtin.BadArgument(`%s() does not support the "global" option`, name)
		} else if strings.Contains(flags, "g") && !counted {
			s.nth = 0
		}
		if s.re, err = compile(c, a[1].Text(), strings.ReplaceAll(flags, "g", "")); err != nil {
			return types.Null, err
		}
		return f(&s)
	}
}

// each visits the matches that nth selects. A match holds a pair of offsets for each group.
func (s *search) each(visit func(match []int) error) error {
	seen := 0
	for match, err := range s.re.All(s.text, s.from, s.Poll) {
		if seen++; err == nil && (s.nth == 0 || seen == s.nth) {
			err = visit(match)
		}
		if err == nil {
			err = s.Poll()
		}
		if err != nil || seen == s.nth {
			return err
		}
	}
	return nil
}

func (s *search) capture(match []int, group int) value {
	if 2*group >= len(match) || match[2*group] < 0 {
		return types.Null
	}
	return types.NewText(s.text[match[2*group]:match[2*group+1]])
}

func (s *search) allGroups() (value, error) {
	var rows []value
	size := 0
	err := s.each(func(match []int) error {
		var groups []value
		for g := min(s.re.Groups(), 1); g <= s.re.Groups(); g++ {
			groups = append(groups, s.capture(match, g))
		}
		rows = append(rows, types.NewList(groups))
		return pgerr.Count(&size, rows[len(rows)-1].Size())
	})
	return types.NewList(rows), err
}

func (s *search) firstGroups() (value, error) {
	rows, err := s.allGroups()
	return rows.Array().Get([]int{1}), err
}

func (s *search) count() (value, error) {
	var n int64
	s.nth = 0
	err := s.each(func([]int) error { n++; return nil })
	return types.NewInt(n), err
}

// chosenGroup takes the first group of a pattern that has none to be the whole match.
func (s *search) chosenGroup() int {
	if s.group == 1 && s.re.Groups() == 0 {
		return 0
	}
	return s.group
}

func (s *search) substring() (v value, err error) {
	err = s.each(func(match []int) error { v = s.capture(match, s.chosenGroup()); return nil })
	return v, err
}

func (s *search) position() (value, error) {
	position := 0
	err := s.each(func(match []int) error {
		if g := s.chosenGroup(); !s.capture(match, g).IsNull() {
			position = 1 + utf8.RuneCountInString(s.text[:match[2*g+int(types.NewBool(s.atEnd).Int())]])
		}
		return nil
	})
	return types.NewInt(int64(position)), err
}

func (s *search) split() (value, error) {
	var parts []value
	done := 0
	s.nth = 0
	err := s.each(func(match []int) error {
		// An empty match does not split at either end, or straight after another.
		if match[0] < len(s.text) && match[1] > done {
			parts, done = append(parts, types.NewText(s.text[done:match[0]])), match[1]
		}
		_, err := types.CountElems([]types.Dim{{Len: len(parts)}})
		return err
	})
	return types.NewList(append(parts, types.NewText(s.text[done:]))), err
}

func (s *search) replace() (value, error) {
	var out []byte
	done := 0
	err := s.each(func(match []int) error {
		out, done = append(out, s.text[done:match[0]]...), match[1]
		for r := s.replacement; r != ""; r = r[1:] {
			if out = pgerr.Bounded(out); r[0] != '\\' || len(r) == 1 {
				out = append(out, r[0])
			} else if group := strings.IndexByte("&123456789", r[1]); group >= 0 {
				out, r = append(out, s.capture(match, group).Text()...), r[1:]
			} else if out = append(out, '\\'); r[1] == '\\' {
				r = r[1:]
			}
		}
		return nil
	})
	return types.NewBytes(append(out, s.text[done:]...)), err
}
