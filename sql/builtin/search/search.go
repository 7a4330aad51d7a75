// Package search declares the functions and operators of full-text search.
package search

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

type (
	call  = builtin.Call
	value = types.Value
	query = tsearch.Query
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	configured(t, "to_tsvector(text) tsvector", func(a *analysis, args []value) (value, error) { return a.vector(args[0].Text()) })
	for _, format := range []string{"json", "jsonb"} {
		configured(t, "to_tsvector("+format+") tsvector", jsonVector)
		configured(t, format+"_to_tsvector("+format+", jsonb) tsvector", jsonVector)
	}
	matches := func(c *call, a []value) (value, error) {
		q, err := builtin.Cached(c, a[1].Text(), func(s string) (*query, error) { return types.NewText(s).TSQuery(), nil })
		return types.NewBool(q.Matches(a[0].TSVector().Locate)), err
	}
	t.Func("@@ @@@ ts_match_vq(tsvector, tsquery) bool", matches)
	t.Func("@@ @@@ ts_match_qv(tsquery, tsvector) bool", builtin.Commuted(matches))
	textMatches := withConfig(func(a *analysis, args []value) (v value, err error) {
		q := args[1]
		if a.Args[1] == types.Text {
			q, err = types.NewTSQuery(a.words(args[1].Text(), tsearch.And, query{}).WithoutStops())
		}
		if a.place = 0; err == nil {
			v, err = a.vector(args[0].Text())
		}
		if err != nil {
			return types.Null, err
		}
		return matches(a.call, []value{v, q})
	})
	t.Func("@@ ts_match_tq(text, tsquery) bool stable", textMatches)
	t.Func("@@ ts_match_tt(text, text) bool stable", textMatches)
	t.Func("get_current_ts_config() regconfig stable", func(c *call, _ []value) (value, error) {
		return types.NewOID(types.OID(c.SearchConfig.OID)), nil
	})
	declareVectors(t)
	declareQueries(t)
	declareRanks(t)
	declareHeadlines(t)
	declareInspection(t)
}

// configured declares a function with and without a configuration before its arguments.
func configured(t *builtin.Table, signature string, f func(*analysis, []value) (value, error)) {
	t.Func(signature+" stable", withConfig(f))
	t.Func(strings.Replace(signature, "(", "(regconfig, ", 1), withConfig(f))
}

func withConfig(f func(*analysis, []value) (value, error)) builtin.Scalar {
	return func(c *call, args []value) (value, error) {
		a := &analysis{call: c, config: c.SearchConfig}
		if c.Args[0] == types.RegConfig {
			if a, args = analyze(c, args[0].OID()), args[1:]; a.err != nil {
				return types.Null, a.err
			}
		}
		v, err := f(a, args)
		if a.err != nil {
			return types.Null, a.err
		}
		return v, err
	}
}

func analyze(c *call, config types.OID) *analysis {
	a := &analysis{call: c, config: tsearch.FindConfig(func(c *tsearch.Config) bool { return c.OID == uint32(config) })}
	if a.config == nil {
		a.config, a.err = tsearch.Simple, pgerr.New(pgerr.UndefinedObject, "text search configuration %d does not exist", config)
	}
	return a
}

// Vector is to_tsvector of several texts, whose words are numbered in one series.
func Vector(c *builtin.Context, config types.OID, texts ...string) (types.Value, error) {
	return analyze(&call{Context: c}, config).vector(texts...)
}

func (a *analysis) vector(texts ...string) (value, error) {
	var b vectorBuilder
	for _, text := range texts {
		b.add(a, text)
	}
	return b.finish(a)
}

// vectorBuilder merges lexemes as they come, so that it needs no more memory than its result.
type vectorBuilder struct {
	lexemes []tsearch.Lexeme
	index   map[string]int
}

func (b *vectorBuilder) add(a *analysis, text string) {
	// No vector has room for more lexemes. PostgreSQL keeps one position fewer here than a vector can hold.
	const mostLexemes, mostPositions = 1 << 18, 255
	if b.index == nil {
		b.index = map[string]int{}
	}
	for t := range a.terms(text) {
		if len(b.lexemes) > mostLexemes {
			break
		} else if t.lexeme == "" {
			continue
		}
		i, known := b.index[t.lexeme]
		if !known {
			i = len(b.lexemes)
			b.index[t.lexeme], b.lexemes = i, append(b.lexemes, tsearch.Lexeme{Word: t.lexeme})
		}
		if len(b.lexemes[i].Positions) < mostPositions {
			b.lexemes[i].Positions = append(b.lexemes[i].Positions, tsearch.At(t.place, 0))
		}
	}
}

func (b *vectorBuilder) finish(a *analysis) (value, error) {
	if a.err != nil {
		return types.Null, a.err
	}
	return newVector(b.lexemes)
}

func newVector(lexemes []tsearch.Lexeme) (value, error) {
	v, err := tsearch.NewVector(lexemes)
	return types.NewTSVector(v), err
}

// documentType returns the type of the first argument after any configuration.
func (a *analysis) documentType() *types.Type {
	if a.Args[0] == types.RegConfig {
		return a.Args[1]
	}
	return a.Args[0]
}

// jsonFilter reads which parts of a document to index: by the kind of a value, or by 0 for the keys.
func jsonFilter(flags jsonb.Value) (wanted []jsonb.Kind, err error) {
	meanings := map[string][]jsonb.Kind{
		"key": {0}, "string": {jsonb.KindString}, "numeric": {jsonb.KindNumber}, "boolean": {jsonb.KindBool},
		"all": {0, jsonb.KindString, jsonb.KindNumber, jsonb.KindBool},
	}
	list := []jsonb.Value{flags}
	if flags.Kind() == jsonb.KindArray {
		list = flags.Elements()
	}
	for _, flag := range list {
		kinds := meanings[strings.ToLower(flag.Unquoted())]
		if kinds == nil {
			return nil, builtin.BadArgument("wrong flag in flag array: %s", flag)
		}
		wanted = append(wanted, kinds...)
	}
	return wanted, nil
}

func jsonVector(a *analysis, args []value) (_ value, err error) {
	wanted := []jsonb.Kind{jsonb.KindString}
	if len(args) > 1 {
		if wanted, err = jsonFilter(args[1].JSONB()); err != nil {
			return types.Null, err
		}
	}
	var b vectorBuilder
	visit := func(k jsonb.Kind, text string) {
		// The gap keeps a phrase from running from one value into the next.
		if slices.Contains(wanted, k) {
			if b.add(a, text); len(b.lexemes) > 0 {
				a.place++
			}
		}
	}
	if a.documentType() == types.JSONB {
		leaves(args[0].JSONB(), visit)
	} else if d, err := jsonb.OpenText(args[0].Text()); err != nil {
		return types.Null, err
	} else {
		leaves(d, visit)
	}
	return b.finish(a)
}

func leaves[D jsonb.Document[D]](d D, visit func(jsonb.Kind, string)) {
	switch d.Kind() {
	case jsonb.KindObject:
		for _, m := range d.Members() {
			visit(0, m.Key)
			leaves(m.Value, visit)
		}
	case jsonb.KindArray:
		for _, e := range d.Elements() {
			leaves(e, visit)
		}
	default:
		visit(d.Kind(), d.Unquoted())
	}
}

// defaultParser is the OID of the only parser.
const defaultParser = 3722

func declareInspection(t *builtin.Table) {
	t.Func("ts_lexize(regdictionary, text) text[]", func(_ *call, a []value) (value, error) {
		dictionary := tsearch.FindConfig(func(c *tsearch.Config) bool { return c.DictionaryOID == uint32(a[0].OID()) })
		if dictionary == nil {
			return types.Null, pgerr.New(pgerr.UndefinedObject, "text search dictionary %d does not exist", a[0].OID())
		}
		return lexemeList(lexize(dictionary, a[1].Text())), nil
	})
	ofParser := func(rows func(c *call, a []value) []value) builtin.SetFunc {
		return func(c *call, a []value) (builtin.Iterator, error) {
			if name := c.Args[0].Text(c.Env, a[0]); tsearch.LocalName(name) != "default" && name != strconv.Itoa(defaultParser) {
				return nil, pgerr.New(pgerr.UndefinedObject, `text search parser "%s" does not exist`, name)
			}
			return builtin.Each(rows(c, a)), nil
		}
	}
	for _, parser := range []string{"parser_name text", "parser_oid oid"} {
		t.Set("ts_token_type("+parser+") setof (tokid int4, alias text, description text)", ofParser(func(c *call, _ []value) (rows []value) {
			for i, k := range kinds[1:] {
				rows = append(rows, types.NewRecord(c.Result, []value{types.NewInt(int64(i + 1)), types.NewText(k[0]), types.NewText(k[1])}))
			}
			return rows
		}))
		t.Set("ts_parse("+parser+", txt text) setof (tokid int4, token text)", ofParser(func(c *call, a []value) (rows []value) {
			for t := range tokens(a[1].Text()) {
				rows = append(rows, types.NewRecord(c.Result, []value{types.NewInt(int64(t.kind)), types.NewText(t.text)}))
			}
			return rows
		}))
	}
	const columns = "document text) setof (alias text, description text, token text, dictionaries regdictionary[], dictionary regdictionary, lexemes text[]) stable"
	t.Set("ts_debug("+columns, builtin.Elements(withConfig(debug)))
	t.Set("ts_debug(config regconfig, "+columns, builtin.Elements(withConfig(debug)))
}

func lexemeList(lexeme string) value {
	if lexeme == "" {
		return types.NewList(nil)
	}
	return types.NewList([]value{types.NewText(lexeme)})
}

func debug(a *analysis, args []value) (value, error) {
	var rows []value
	for t := range a.terms(args[0].Text()) {
		fields := []value{types.NewText(kinds[t.kind][0]), types.NewText(kinds[t.kind][1]), types.NewText(t.text), types.NewList(nil), types.Null, types.Null}
		if dictionary := dictionaryFor(a.config, t.kind); dictionary != nil {
			oid := types.NewOID(types.OID(dictionary.DictionaryOID))
			fields[3], fields[4], fields[5] = types.NewList([]value{oid}), oid, lexemeList(t.lexeme)
		}
		rows = append(rows, types.NewRecord(a.Result, fields))
	}
	return types.NewList(rows), nil
}
