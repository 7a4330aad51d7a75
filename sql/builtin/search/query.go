package search

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

func declareQueries(t *builtin.Table) {
	configured(t, "to_tsquery(text) tsquery", func(a *analysis, args []value) (value, error) {
		q, err := tsearch.ParseQuery(args[0].Text(), func(word *query) *query { return a.words(word.Word, tsearch.Phrase, *word) })
		if err != nil {
			return types.Null, err
		}
		return types.NewTSQuery(q)
	})
	plain := func(name string, parse func(a *analysis, text string) *query) {
		configured(t, name+"_tsquery(text) tsquery", func(a *analysis, args []value) (value, error) {
			return types.NewTSQuery(parse(a, args[0].Text()).WithoutStops())
		})
	}
	plain("plainto", func(a *analysis, text string) *query { return a.words(text, tsearch.And, query{}) })
	plain("phraseto", func(a *analysis, text string) *query { return a.words(text, tsearch.Phrase, query{}) })
	plain("websearch_to", (*analysis).web)

	t.Func("&& tsquery_and(tsquery, tsquery) tsquery", joining(tsearch.And, 0))
	t.Func("|| tsquery_or(tsquery, tsquery) tsquery", joining(tsearch.Or, 0))
	t.Func("<-> tsquery_phrase(tsquery, tsquery) tsquery", joining(tsearch.Phrase, 1))
	t.Func("tsquery_phrase(tsquery, tsquery, int4) tsquery", func(c *call, a []value) (value, error) {
		if err := tsearch.CheckDistance(int(a[2].Int())); err != nil {
			return types.Null, err
		}
		return joining(tsearch.Phrase, int(a[2].Int()))(c, a)
	})
	t.Func("!! tsquery_not(tsquery) tsquery", func(_ *call, a []value) (value, error) {
		return types.NewTSQuery((&query{Op: tsearch.Not, Right: a[0].TSQuery()}).WithoutStops())
	})
	t.Func("@> tsq_mcontains(tsquery, tsquery) bool", hasWordsOf)
	t.Func("<@ tsq_mcontained(tsquery, tsquery) bool", builtin.Commuted(hasWordsOf))
	t.Func("numnode(tsquery) int4", func(_ *call, a []value) (value, error) {
		var n int64
		for range a[0].TSQuery().Nodes() {
			n++
		}
		return types.NewInt(n), nil
	})
	t.Func("querytree(tsquery) text", func(_ *call, a []value) (value, error) {
		q := a[0].TSQuery()
		if q != nil && q.Indexable() == nil {
			return types.NewText("T"), nil
		}
		return types.NewBytes(q.Indexable().AppendText(nil)), nil
	})
	t.Func("ts_rewrite(tsquery, tsquery, tsquery) tsquery", func(c *call, a []value) (value, error) { return Rewrite(c.Context, a[0], a[1], a[2]) })
}

func joining(op tsearch.Op, distance int) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		return types.NewTSQuery(tsearch.Join(op, distance, a[0].TSQuery(), a[1].TSQuery()))
	}
}

func hasWordsOf(_ *call, a []value) (value, error) {
	present := map[string]bool{}
	for _, w := range a[0].TSQuery().Words() {
		present[w.Word] = true
	}
	for _, w := range a[1].TSQuery().Words() {
		if !present[w.Word] {
			return types.NewBool(false), nil
		}
	}
	return types.NewBool(true), nil
}

// grow counts a node of the query that is being made.
func (a *analysis) grow() {
	if a.nodes++; a.nodes > tsearch.MaxNodes && a.err == nil {
		a.err = pgerr.TooDeep()
	}
}

// words joins the lexemes of a text, each with the weights and prefix of model. With none it is a stop word.
func (a *analysis) words(text string, op tsearch.Op, model query) *query {
	var q *query
	a.place = 0
	last := 0
	for t := range a.terms(text) {
		if t.lexeme == "" {
			continue
		}
		leaf, distance := model, 0
		if leaf.Word = t.lexeme; op == tsearch.Phrase {
			distance = a.place - last
		}
		q, last = tsearch.Join(op, distance, q, &leaf), a.place
		a.grow()
	}
	if q == nil {
		return &query{}
	}
	return q
}

func isWebFiller(r rune) bool {
	return r < utf8.RuneSelf && unicode.IsSpace(r) || strings.ContainsRune(tsearch.Operators, r)
}

// web reads the syntax of search engines: words, "phrases", or, and - for not. Nothing is an error.
func (a *analysis) web(rest string) *query {
	var alternatives, all *query
	for negations := 0; a.err == nil; {
		if rest = strings.TrimLeftFunc(rest, isWebFiller); rest == "" {
			break
		}
		var text string
		switch a.grow(); rest[0] {
		case '-':
			negations, rest = negations+1, rest[1:]
			continue
		case '"':
			text, rest, _ = strings.Cut(rest[1:], `"`)
		default:
			end := 1 + strings.IndexAny(rest[1:]+" ", tsearch.Operators+"\": \t\n\r\v\f")
			text, rest = rest[:end], rest[end:]
		}
		q := a.words(text, tsearch.Phrase, query{})
		for ; negations > 0; negations-- {
			q = &query{Op: tsearch.Not, Right: q}
		}
		all, rest = tsearch.Join(tsearch.And, 0, all, q), strings.TrimLeftFunc(rest, isWebFiller)
		if startsWithOr(rest) {
			alternatives, all, rest = tsearch.Join(tsearch.Or, 0, alternatives, all), nil, rest[len("or"):]
		}
	}
	return tsearch.Join(tsearch.Or, 0, alternatives, all)
}

// startsWithOr reports whether the word "or" comes first, with something after it to be an operand.
func startsWithOr(s string) bool {
	if len(s) < 3 || !strings.EqualFold(s[:2], "or") {
		return false
	}
	next, n := utf8.DecodeRuneInString(s[2:])
	return !isAlnum(next) && next != '-' && next != '_' && strings.TrimSpace(s[2+n:]) != ""
}
