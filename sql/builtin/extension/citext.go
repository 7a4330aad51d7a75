package extension

import (
	"regexp"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/types"
)

// declareCitext declares what citext has besides its comparisons. Most of it is a function of text with other arguments.
func declareCitext(t *builtin.Table) {
	// The casts convert, though the bytes stay, so that the planner never takes one order for the other.
	unchanged := func(_ *types.Env, v types.Value) (types.Value, error) { return v, nil }
	t.Cast(builtin.Cast{From: types.Citext, To: types.Text, Convert: unchanged})
	t.Cast(builtin.Cast{From: types.Citext, To: types.Varchar, Convert: unchanged})
	t.Cast(builtin.Cast{From: types.Text, To: types.Citext, Context: builtin.Assignment, Convert: unchanged})
	t.Cast(builtin.Cast{From: types.Varchar, To: types.Citext, Context: builtin.Assignment, Convert: unchanged})
	for _, from := range []*types.Type{types.BPChar, types.Bool, types.Inet} {
		t.Cast(builtin.Cast{From: from, To: types.Citext, Context: builtin.Assignment, Convert: t.Converter(from, types.Text)})
	}
	for _, pattern := range []string{"citext", "text"} {
		for operator, function := range [...]string{"texticregexeq", "texticlike"} {
			name, f := strings.Repeat("~", operator+1), t.Declared(function+"(text, text)").Eval
			t.Func(name+" "+name+"*(citext, "+pattern+") bool", f)
			t.Func("!"+name+" !"+name+"*(citext, "+pattern+") bool", builtin.Not(f))
		}
	}
	for _, f := range [...]struct{ name, more, result string }{
		{"regexp_match", "", "text[]"}, {"regexp_matches", "", "setof text[]"}, {"regexp_replace", ", text", "text"},
		{"regexp_split_to_array", "", "text[]"}, {"regexp_split_to_table", "", "setof text"},
	} {
		plain := t.Declared(f.name + "(text, text" + f.more + ", text)")
		// A later flag overrides an earlier one, so c still asks for case to count.
		withFlag := func(a []types.Value) []types.Value {
			a = append(a[:len(a):len(a)], types.NewText(""))[:len(plain.Args)]
			return append(a[:len(a)-1:len(a)-1], types.NewText("i"+a[len(a)-1].Text()))
		}
		for _, flags := range []string{"", ", text"} {
			if signature := f.name + "(citext, citext" + f.more + flags + ") " + f.result; plain.Rows == nil {
				t.Func(signature, func(c *builtin.Call, a []types.Value) (types.Value, error) { return plain.Eval(c, withFlag(a)) })
			} else {
				t.Set(signature, func(c *builtin.Call, a []types.Value) (builtin.Iterator, error) { return plain.Rows(c, withFlag(a)) })
			}
		}
	}
	lower := func(v types.Value) types.Value { return types.NewText(strings.ToLower(v.Text())) }
	strpos, translate := t.Declared("strpos(text, text)").Eval, t.Declared("translate(text, text, text)").Eval
	t.Func("strpos(citext, citext) int4", func(c *builtin.Call, a []types.Value) (types.Value, error) {
		return strpos(c, []types.Value{lower(a[0]), lower(a[1])})
	})
	t.Func("translate(citext, citext, text) text", func(c *builtin.Call, a []types.Value) (types.Value, error) {
		v, err := translate(c, []types.Value{a[0], lower(a[1]), a[2]})
		if err != nil {
			return v, err
		}
		return translate(c, []types.Value{v, types.NewText(strings.ToUpper(a[1].Text())), a[2]})
	})
	literal := func(v types.Value) types.Value { return types.NewText("(?i)" + regexp.QuoteMeta(v.Text())) }
	replace, split := t.Declared("regexp_replace(text, text, text, text)").Eval, t.Declared("regexp_split_to_array(text, text)").Eval
	t.Func("replace(citext, citext, citext) text", func(c *builtin.Call, a []types.Value) (types.Value, error) {
		return replace(c, []types.Value{a[0], literal(a[1]), a[2], types.NewText("g")})
	})
	t.Func("split_part(citext, citext, int4) text", func(c *builtin.Call, a []types.Value) (types.Value, error) {
		parts, err := split(c, []types.Value{a[0], literal(a[1])})
		if err != nil {
			return parts, err
		}
		return parts.Array().Get([]int{int(a[2].Int())}), nil
	})
}
