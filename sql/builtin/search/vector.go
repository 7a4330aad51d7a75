package search

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

func declareVectors(t *builtin.Table) {
	t.Func("length(tsvector) int4", func(_ *call, a []value) (value, error) { return types.NewInt(int64(len(a[0].TSVector()))), nil })
	t.Func("strip(tsvector) tsvector", func(_ *call, a []value) (value, error) {
		v := a[0].TSVector()
		for i := range v {
			v[i].Positions = nil
		}
		return types.NewTSVector(v), nil
	})
	t.Func("|| tsvector_concat(tsvector, tsvector) tsvector", concatenate)
	t.Func("setweight(tsvector, char) tsvector", setWeight)
	t.Func("setweight(tsvector, char, text[]) tsvector", setWeight)
	t.Func("ts_delete(tsvector, text) tsvector", func(_ *call, a []value) (value, error) { return without(a[0], a[1:]), nil })
	t.Func("ts_delete(tsvector, text[]) tsvector", func(_ *call, a []value) (value, error) { return without(a[0], a[1].Array().Elems), nil })
	t.Func("ts_filter(tsvector, char[]) tsvector", filter)
	t.Func("tsvector_to_array(tsvector) text[]", func(_ *call, a []value) (value, error) {
		var words []value
		for _, l := range a[0].TSVector() {
			words = append(words, types.NewText(l.Word))
		}
		return types.NewList(words), nil
	})
	t.Func("array_to_tsvector(text[]) tsvector", fromArray)
	t.Set("unnest(tsvector tsvector) setof (lexeme text, positions int2[], weights text[])", builtin.Elements(unnest))
}

func concatenate(_ *call, a []value) (value, error) {
	left, right, last := a[0].TSVector(), a[1].TSVector(), 0
	for _, l := range left {
		if n := len(l.Positions); n > 0 {
			last = max(last, l.Positions[n-1].Place())
		}
	}
	for _, l := range right {
		for i, p := range l.Positions {
			l.Positions[i] = tsearch.At(last+p.Place(), p.Weight())
		}
	}
	return newVector(append(left, right...))
}

func weightOf(v value) (tsearch.Weight, error) {
	w, ok := tsearch.ParseWeight(byte(v.Int()))
	if v.IsNull() {
		return 0, pgerr.New(pgerr.NullValueNotAllowed, "weight array may not contain nulls")
	} else if !ok {
		return 0, builtin.BadArgument(`unrecognized weight: "%c"`, v.Int())
	}
	return w, nil
}

func wordSet(words []value) map[string]bool {
	set := map[string]bool{}
	for _, w := range words {
		set[w.Text()] = true // NULL reads as the empty word, which no vector has.
	}
	return set
}

func setWeight(_ *call, a []value) (value, error) {
	w, err := weightOf(a[1])
	var chosen map[string]bool
	if len(a) > 2 {
		chosen = wordSet(a[2].Array().Elems)
	}
	v := a[0].TSVector()
	for _, l := range v {
		for i, p := range l.Positions {
			if chosen == nil || chosen[l.Word] {
				l.Positions[i] = tsearch.At(p.Place(), w)
			}
		}
	}
	return types.NewTSVector(v), err
}

func without(vector value, words []value) value {
	unwanted := wordSet(words)
	return types.NewTSVector(slices.DeleteFunc(vector.TSVector(), func(l tsearch.Lexeme) bool { return unwanted[l.Word] }))
}

func filter(_ *call, a []value) (value, error) {
	var wanted [4]bool
	for _, letter := range a[1].Array().Elems {
		w, err := weightOf(letter)
		if err != nil {
			return types.Null, err
		}
		wanted[w] = true
	}
	var kept tsearch.Vector
	for _, l := range a[0].TSVector() {
		if l.Positions = slices.DeleteFunc(l.Positions, func(p tsearch.Position) bool { return !wanted[p.Weight()] }); len(l.Positions) > 0 {
			kept = append(kept, l)
		}
	}
	return types.NewTSVector(kept), nil
}

func fromArray(_ *call, a []value) (value, error) {
	var lexemes []tsearch.Lexeme
	for _, w := range a[0].Array().Elems {
		if w.IsNull() {
			return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "lexeme array may not contain nulls")
		} else if w.Text() == "" {
			return types.Null, pgerr.New(pgerr.ZeroLengthCharacterString, "lexeme array may not contain empty strings")
		}
		lexemes = append(lexemes, tsearch.Lexeme{Word: w.Text()})
	}
	return newVector(lexemes)
}

func unnest(c *call, a []value) (value, error) {
	var rows []value
	for _, l := range a[0].TSVector() {
		var places, weights []value
		for _, p := range l.Positions {
			places, weights = append(places, types.NewInt(int64(p.Place()))), append(weights, types.NewText(p.Weight().String()))
		}
		fields := []value{types.NewText(l.Word), types.Null, types.Null}
		if places != nil {
			fields[1], fields[2] = types.NewList(places), types.NewList(weights)
		}
		rows = append(rows, types.NewRecord(c.Result, fields))
	}
	return types.NewList(rows), nil
}
