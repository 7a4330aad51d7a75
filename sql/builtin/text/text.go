// Package text declares the functions, operators and casts of character, byte and bit strings.
package text

import (
	"cmp"
	"math"
	"slices"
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
	declareSequences(t)
	declareCharacters(t)
	declareCasts(t)
	declareBytes(t)
	declareBits(t)
	declareFormat(t)
	declareUnicode(t)
}

// unit is what positions in a string count: characters, or bytes.
type unit struct {
	count func(s string) int
	first func(s string, n int) string
}

var (
	characters = unit{utf8.RuneCountInString, types.FirstChars}
	octets     = unit{func(s string) int { return len(s) }, func(s string, n int) string { return s[:min(n, len(s))] }}
)

func (u unit) after(s string, n int) string { return s[len(u.first(s, n)):] }

func integer(n int) (value, error) { return types.NewInt(int64(n)), nil }

func declareSequences(t *builtin.Table) {
	for i, u := range []unit{characters, octets, octets} {
		declare := func(signature string, f builtin.Scalar) {
			t.Func(strings.ReplaceAll(signature, "T", [...]string{"text", "bytea", "bit"}[i]), f)
		}
		declare("length(T) int4", func(_ *call, a []value) (value, error) { return integer(u.count(a[0].Text())) })
		declare("substring substr(T, int4) T", u.substring)
		declare("substring substr(T, int4, int4) T", u.substring)
		declare("overlay(T, T, int4) T", u.overlay)
		declare("overlay(T, T, int4, int4) T", u.overlay)
		declare("position(T, T) int4", u.position)
	}
	t.Func("strpos(text, text) int4", characters.position)
	t.Func("|| textcat(text, text) text", concatenate)
	t.Func("|| byteacat(bytea, bytea) bytea", concatenate)
	t.Func("|| bitcat(varbit, varbit) varbit", concatenate)
	t.Func("|| anytextcat(anynonarray, text) text stable", concatenateAny)
	t.Func("|| textanycat(text, anynonarray) text stable", concatenateAny)
}

func concatenate(_ *call, a []value) (value, error) {
	return a[0].AppendText(a[1].Text())
}

func joined(parts ...string) (value, error) {
	out, err := pgerr.Append(nil, parts...)
	return types.NewBytes(out), err
}

// repeated returns count copies of s between a head and a tail.
func repeated(head, s string, count int, tail string) (value, error) {
	end := len(head) + count*len(s)
	out, err := pgerr.Grow(nil, end+len(tail)+4) // PostgreSQL's limit counts a header.
	if err != nil {
		return types.Null, err
	}
	for out = append(append(out, head...), s[:min(len(s), end-len(head))]...); len(out) < end; {
		out = append(out, out[len(head):min(len(out), len(head)+end-len(out))]...)
	}
	return types.NewBytes(append(out, tail...)), nil
}

func concatenateAny(c *call, a []value) (value, error) {
	return concatenate(c, []value{asText(c, c.Args[0], a[0]), asText(c, c.Args[1], a[1])})
}

// asText is the cast to text, which differs from the text form for a few types.
func asText(c *call, t *types.Type, v value) value {
	switch t.Base() {
	case types.Text, types.Varchar:
		return v
	case types.BPChar:
		return types.NewText(types.Unpad(v.Text()))
	case types.Bool:
		return boolText(v)
	case types.Inet:
		return types.NewText(types.CIDR.Text(c.Env, v))
	}
	return types.NewText(t.Text(c.Env, v))
}

func boolText(v value) value { return types.NewText([...]string{"false", "true"}[v.Int()]) }

var errNegativeLength = pgerr.New(pgerr.SubstringError, "negative substring length not allowed")

func (u unit) substring(_ *call, a []value) (value, error) {
	start := int(a[1].Int()) - 1
	rest := u.after(a[0].Text(), max(start, 0))
	if len(a) == 2 {
		return types.NewText(rest), nil
	} else if a[2].Int() < 0 {
		return types.Null, errNegativeLength
	}
	return types.NewText(u.first(rest, max(int(a[2].Int())+min(start, 0), 0))), nil
}

func (u unit) overlay(_ *call, a []value) (value, error) {
	s, start, length := a[0].Text(), int(a[2].Int())-1, u.count(a[1].Text())
	if len(a) > 3 {
		length = int(a[3].Int())
	}
	if start < 0 {
		return types.Null, errNegativeLength
	} else if start+length >= math.MaxInt32 {
		return types.Null, types.OutOfRange(types.Int4)
	}
	return joined(u.first(s, start), a[1].Text(), u.after(s, max(start+length, 0)))
}

func (u unit) position(c *call, a []value) (value, error) {
	i := strings.Index(a[0].Text(), a[1].Text())
	if i < 0 || a[0].Text() == "" && c.Args[0] == types.Bit {
		return integer(0)
	}
	return integer(u.count(a[0].Text()[:i]) + 1)
}

func measure(f func(string) int) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return integer(f(a[0].Text())) }
}

func transform(f func(string) string) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return types.NewText(f(a[0].Text())), nil }
}

func declareCharacters(t *builtin.Table) {
	t.Func("char_length character_length textlen(text) int4", measure(characters.count))
	t.Func("length char_length character_length(bpchar) int4", measure(func(s string) int { return characters.count(types.Unpad(s)) }))
	for _, name := range []string{"text", "bpchar", "bytea"} {
		t.Func("octet_length("+name+") int4", measure(octets.count))
	}
	for _, name := range []string{"text", "bytea"} {
		t.Func("bit_length("+name+") int4", measure(func(s string) int { return 8 * len(s) }))
	}
	t.Func("lower(text) text", func(c *call, a []value) (value, error) { return types.NewText(c.Collation.Lower(a[0].Text())), nil })
	t.Func("casefold(text) text", func(c *call, a []value) (value, error) {
		return types.NewText(c.Collation.Fold(a[0].Text())), nil
	})
	t.Func("upper(text) text", func(c *call, a []value) (value, error) { return types.NewText(c.Collation.Upper(a[0].Text())), nil })
	t.Func("initcap(text) text", func(c *call, a []value) (value, error) { return types.NewText(c.Collation.Title(a[0].Text())), nil })
	for i, trim := range []func(s, set string) string{strings.Trim, strings.TrimLeft, strings.TrimRight} {
		name := [...]string{"btrim", "ltrim", "rtrim"}[i]
		t.Func(name+"(text) text", transform(func(s string) string { return trim(s, " ") }))
		t.Func(name+"(text, text) text", func(_ *call, a []value) (value, error) { return types.NewText(trim(a[0].Text(), a[1].Text())), nil })
		t.Func(name+"(bytea, bytea) bytea", trimBytes(name != "rtrim", name != "ltrim"))
	}
	for _, args := range []string{"(text, int4) text", "(text, int4, text) text"} {
		t.Func("lpad"+args, pad(true))
		t.Func("rpad"+args, pad(false))
	}
	t.Func("left(text, int4) text", func(_ *call, a []value) (value, error) {
		s, n := a[0].Text(), int(a[1].Int())
		if n < 0 {
			n = max(characters.count(s)+n, 0)
		}
		return types.NewText(characters.first(s, n)), nil
	})
	t.Func("right(text, int4) text", func(_ *call, a []value) (value, error) {
		s, drop := a[0].Text(), -int(a[1].Int())
		if drop <= 0 {
			drop = max(characters.count(s)+drop, 0)
		}
		return types.NewText(characters.after(s, drop)), nil
	})
	t.Func("repeat(text, int4) text", func(_ *call, a []value) (value, error) {
		return repeated("", a[0].Text(), max(int(a[1].Int()), 0), "")
	})
	t.Func("reverse(text) text", transform(func(s string) string {
		out := make([]byte, 0, len(s))
		for s != "" {
			_, size := utf8.DecodeLastRuneInString(s)
			out, s = append(out, s[len(s)-size:]...), s[:len(s)-size]
		}
		return types.NewBytes(out).Text()
	}))
	t.Func("replace(text, text, text) text", replace)
	t.Func("translate(text, text, text) text", translate)
	t.Func("split_part(text, text, int4) text", splitPart)
	for _, args := range []string{"(text, text)", "(text, text, text)"} {
		t.Func("string_to_array"+args+" text[] nonstrict", split)
		t.Set("string_to_table"+args+" setof text nonstrict", builtin.Elements(split))
	}
	t.Func("^@ starts_with(text, text) bool", func(_ *call, a []value) (value, error) {
		return types.NewBool(strings.HasPrefix(a[0].Text(), a[1].Text())), nil
	})
	t.Func("ascii(text) int4", measure(func(s string) int {
		for _, r := range s {
			return int(r)
		}
		return 0
	}))
	t.Func("chr(int4) text", builtin.Unary(chr))
	for i, name := range []string{"~<~", "~<=~", "~>=~", "~>~"} {
		for _, typ := range []string{"text", "bpchar"} {
			t.Func(name+"("+typ+", "+typ+") bool", func(c *call, a []value) (value, error) {
				sign := c.Args[0].Compare(a[0], a[1], nil)
				return types.NewBool([...]bool{sign < 0, sign <= 0, sign >= 0, sign > 0}[i]), nil
			})
		}
	}
}

func pad(left bool) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		width, fill := max(int(a[1].Int()), 0), " "
		if len(a) > 2 {
			fill = a[2].Text()
		}
		s := characters.first(a[0].Text(), width)
		if utf8.UTFMax*width > types.MaxSize {
			return types.Null, pgerr.ErrTooLarge
		} else if fill == "" {
			return types.NewText(s), nil
		}
		short, each := width-characters.count(s), characters.count(fill)
		if left {
			return repeated("", fill, short/each, characters.first(fill, short%each)+s)
		}
		return repeated(s, fill, short/each, characters.first(fill, short%each))
	}
}

func replace(_ *call, a []value) (value, error) {
	s, from, to := a[0].Text(), a[1].Text(), a[2].Text()
	if from == "" {
		return a[0], nil
	} else if err := pgerr.CheckSize(len(s) + strings.Count(s, from)*(len(to)-len(from))); err != nil {
		return types.Null, err
	}
	return types.NewText(strings.ReplaceAll(s, from, to)), nil
}

func translate(_ *call, a []value) (value, error) {
	from, to := []rune(a[1].Text()), []rune(a[2].Text())
	const fewEnoughToScan = 32
	place := func(r rune) int { return slices.Index(from, r) }
	if len(from) > fewEnoughToScan {
		places := map[rune]int{}
		for i, r := range slices.Backward(from) {
			places[r] = i + 1
		}
		place = func(r rune) int { return places[r] - 1 }
	}
	return types.NewText(strings.Map(func(r rune) rune {
		switch i := place(r); {
		case i < 0:
			return r
		case i < len(to):
			return to[i]
		}
		return -1
	}, a[0].Text())), nil
}

func splitPart(_ *call, a []value) (value, error) {
	s, separator, n := a[0].Text(), a[1].Text(), int(a[2].Int())
	switch {
	case n == 0:
		return types.Null, builtin.BadArgument("field position must not be zero")
	case separator == "" && (n == 1 || n == -1):
		return a[0], nil
	case separator == "":
		return types.NewText(""), nil
	case n < 0:
		n += strings.Count(s, separator) + 2
	}
	for part := range strings.SplitSeq(s, separator) {
		if n--; n == 0 {
			return types.NewText(part), nil
		}
	}
	return types.NewText(""), nil
}

func split(_ *call, a []value) (value, error) {
	var parts []string
	if a[1].IsNull() || a[1].Text() != "" {
		count, err := types.CountElems([]types.Dim{{Len: strings.Count(a[0].Text(), a[1].Text())}})
		if err = cmp.Or(err, pgerr.CheckSize(count*types.Null.Size())); err != nil {
			return types.Null, err
		}
	}
	switch {
	case a[0].IsNull():
		return types.Null, nil
	case a[0].Text() == "":
	case a[1].IsNull():
		parts = strings.Split(a[0].Text(), "")
	case a[1].Text() == "":
		parts = []string{a[0].Text()}
	default:
		parts = strings.Split(a[0].Text(), a[1].Text())
	}
	elems := make([]value, len(parts))
	for i, part := range parts {
		if len(a) < 3 || a[2].IsNull() || part != a[2].Text() {
			elems[i] = types.NewText(part)
		}
	}
	return types.NewList(elems), nil
}

func chr(v value) (value, error) {
	switch r := rune(v.Int()); {
	case r < 0:
		return types.Null, builtin.BadArgument("character number must be positive")
	case r == 0 || !utf8.ValidRune(r):
		return types.Null, pgerr.New(pgerr.ProgramLimitExceeded, "requested character not valid for encoding: %d", r)
	default:
		return types.NewText(string(r)), nil
	}
}

func declareCasts(t *builtin.Table) {
	cast := func(from, to *types.Type, context builtin.CastContext, convert builtin.Converter) {
		t.Cast(builtin.Cast{From: from, To: to, Context: context, Convert: convert})
	}
	same := func(_ *types.Env, v value) (value, error) { return v, nil }
	unpad := func(_ *types.Env, v value) (value, error) { return types.NewText(types.Unpad(v.Text())), nil }
	toName := func(_ *types.Env, v value) (value, error) { return types.NewText(types.CutName(v.Text())), nil }
	for _, typ := range []*types.Type{types.Text, types.Varchar, types.BPChar} {
		context := builtin.Assignment
		if typ == types.Text {
			context = builtin.Implicit
		}
		cast(types.Name, typ, context, same)
		cast(types.Char, typ, context, func(env *types.Env, v value) (value, error) { return types.NewText(types.Char.Text(env, v)), nil })
		cast(typ, types.Char, builtin.Assignment, func(env *types.Env, v value) (value, error) { return types.Char.Parse(env, v.Text(), types.NoTypmod) })
		cast(types.Bool, typ, builtin.Assignment, func(_ *types.Env, v value) (value, error) { return boolText(v), nil })
		if typ != types.BPChar {
			cast(types.BPChar, typ, builtin.Implicit, unpad)
			cast(typ, types.BPChar, builtin.Implicit, nil)
			cast(typ, types.Name, builtin.Implicit, toName)
		}
	}
	cast(types.BPChar, types.Name, builtin.Implicit, func(env *types.Env, v value) (value, error) { return toName(env, types.NewText(types.Unpad(v.Text()))) })
	cast(types.Text, types.Varchar, builtin.Implicit, nil)
	cast(types.Varchar, types.Text, builtin.Implicit, nil)
	cast(types.NodeTree, types.Text, builtin.Implicit, nil)
	cast(types.Char, types.Int4, builtin.Explicit, func(_ *types.Env, v value) (value, error) { return integer(int(int8(v.Int()))) })
	cast(types.Int4, types.Char, builtin.Explicit, func(_ *types.Env, v value) (value, error) {
		if v.Int() != int64(int8(v.Int())) {
			return types.Null, types.OutOfRange(types.Char)
		}
		return integer(int(uint8(v.Int())))
	})
}
