// Package inverted says what terms a GIN index keeps for a value, and which of them a row must have
// to satisfy an operator.
//
// Invariants:
//   - 1: a row that satisfies the operator satisfies the Query. The reverse need not hold, so the
//     operator is always tested on the rows that are found.
//   - 2: no term is a prefix of another. Terms are stored, and are the same on every node.
package inverted

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/jsonpath"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// Query is a condition on the terms of a row. A nil Query holds for every row.
type Query struct {
	// Term is set in a leaf. With Prefix, any term that begins with it will do.
	Term   []byte
	Prefix bool
	// Otherwise every one of Parts must hold, or with Any one of them.
	Any   bool
	Parts []*Query
}

// All returns the conjunction of some queries.
func All(parts ...*Query) *Query {
	if parts = slices.DeleteFunc(parts, func(q *Query) bool { return q == nil }); len(parts) == 0 {
		return nil
	}
	return &Query{Parts: parts}
}

func anyOf(parts ...*Query) *Query {
	if slices.Contains(parts, nil) {
		return nil
	}
	return &Query{Any: true, Parts: parts}
}

// commuted has the name that an operator has once its operands are swapped.
var commuted = map[string]string{"@>": "<@", "<@": "@>", "&&": "&&", "=": "=", "@@": "@@", "@@@": "@@@"}

// Operator returns the name by which Column.Search knows an operator, or "" if no index of the key's type serves it.
func Operator(name string, key *types.Type, keyOnRight bool) string {
	if keyOnRight {
		name = commuted[name]
	}
	var served []string
	switch key = key.Base(); {
	case key == types.JSONB:
		served = []string{"@>", "?", "?|", "?&", "@?", "@@"}
	case key == types.TSVector:
		served = []string{"@@", "@@@"}
	case key.Elem != nil:
		served = []string{"@>", "<@", "&&", "="}
	}
	if !slices.Contains(served, name) {
		return ""
	}
	return name
}

// Column is one key of an index. Its terms begin with its place.
type Column struct {
	Place int
	Type  *types.Type
}

// Terms calls add with each term of a value that is not NULL. A term may come more than once.
func (c Column) Terms(v types.Value, add func(term []byte)) {
	switch t := c.Type.Base(); t {
	case types.JSONB:
		c.documentTerms(v.JSONB(), add)
	case types.TSVector:
		for _, l := range v.TSVector() {
			add(c.word(l.Word))
		}
	default:
		if len(v.Array().Elems) == 0 {
			add(c.start(tagEmpty))
		}
		for _, e := range v.Array().Elems {
			add(c.element(e))
		}
	}
}

// Search returns what the rows have for which "key operator operand" is true. The operand is not NULL.
func (c Column) Search(operator string, operand types.Value) *Query {
	var terms []*Query
	need := func(term []byte) { terms = append(terms, &Query{Term: term}) }
	switch t := c.Type.Base(); {
	case t == types.TSVector && operand.TSQuery() == nil:
		return anyOf()
	case t == types.TSVector:
		return c.words(operand.TSQuery().Indexable())
	case t == types.JSONB && operator != "@>":
		return c.documentSearch(operator, operand)
	case operator == "@>" && t.Elem != nil && len(operand.Array().Elems) == 0:
		return nil
	}
	if c.Terms(operand, need); operator == "@>" || operator == "=" {
		return All(terms...)
	} else if operator == "<@" {
		need(c.start(tagEmpty))
	}
	return anyOf(terms...)
}

// The second byte of a term.
const (
	tagEmpty = iota
	tagValue
	tagHash
	tagKey
)

func (c Column) start(tag byte) []byte { return append(make([]byte, 0, 16), byte(c.Place), tag) }

func (c Column) hashed(tag byte, hash uint64) []byte {
	return binary.BigEndian.AppendUint64(c.start(tag), hash)
}

func (c Column) element(e types.Value) []byte {
	const longest = 64
	term := c.Type.Base().Elem.AppendKey(c.start(tagValue), e, types.Order{})
	if len(term) > longest {
		return c.hashed(tagHash, xxhash.Sum64(term))
	}
	return term
}

func (c Column) word(word string) []byte { return append(append(c.start(tagValue), word...), 0) }

// AfterWord returns what follows the end of a term, given the bytes after the Term of a query for a prefix.
func AfterWord(rest []byte) []byte { return rest[slices.Index(rest, 0)+1:] }

func (c Column) words(q *tsearch.Query) *Query {
	switch {
	case q == nil:
		return nil
	case q.Op == tsearch.Or:
		return anyOf(c.words(q.Left), c.words(q.Right))
	case q.Op != tsearch.Word:
		return All(c.words(q.Left), c.words(q.Right))
	case q.Prefix:
		return &Query{Term: append(c.start(tagValue), q.Word...), Prefix: true}
	}
	return &Query{Term: c.word(q.Word)}
}

// A path is the hash of the keys that lead into a document. Arrays on the way leave no trace.
type path uint64

func (p path) with(step []byte) path {
	d := xxhash.NewWithSeed(uint64(p))
	_, _ = d.Write(step) // It cannot fail.
	return path(d.Sum64())
}

func (c Column) leaf(at path, scalar jsonb.Value) []byte {
	return c.hashed(tagHash, uint64(at.with(scalar.AppendKey(nil))))
}

func (c Column) topKey(key string) []byte { return c.hashed(tagKey, xxhash.Sum64String(key)) }

// documentTerms gives a term for each scalar with its path, and one for each key at the top.
func (c Column) documentTerms(d jsonb.Value, add func([]byte)) {
	var visit func(at path, d jsonb.Value)
	visit = func(at path, d jsonb.Value) {
		switch d.Kind() {
		case jsonb.KindObject:
			for _, m := range d.Members() {
				visit(at.with([]byte(m.Key)), m.Value)
			}
		case jsonb.KindArray:
			for _, e := range d.Elements() {
				visit(at, e)
			}
		default:
			add(c.leaf(at, d))
		}
	}
	if visit(0, d); d.Kind() == jsonb.KindObject {
		for _, m := range d.Members() {
			add(c.topKey(m.Key))
		}
	}
}

func (c Column) documentSearch(operator string, operand types.Value) *Query {
	has := func(key types.Value) *Query {
		return anyOf(&Query{Term: c.topKey(key.Text())}, &Query{Term: c.leaf(0, jsonb.NewString(key.Text()))})
	}
	var parts []*Query
	switch operator {
	case "?":
		return has(operand)
	case "?|", "?&":
		for _, key := range operand.Array().Elems {
			if !key.IsNull() {
				parts = append(parts, has(key))
			}
		}
		if operator == "?|" {
			return anyOf(parts...)
		}
	default:
		p, err := jsonpath.Parse(operand.Text())
		if err != nil {
			return nil
		}
		for _, leaf := range p.Leaves(operator == "@@") {
			var at path
			for _, key := range leaf.Keys {
				at = at.with([]byte(key))
			}
			parts = append(parts, &Query{Term: c.leaf(at, leaf.Value)})
		}
	}
	return All(parts...)
}
