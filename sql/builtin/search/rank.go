package search

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// ranking is the arguments of ts_rank and ts_rank_cd. Their arithmetic is in float32 wherever
// PostgreSQL's is, so that equal ranks are equal on both.
type ranking struct {
	*call
	weights [4]float32
	vector  tsearch.Vector
	query   *query
	method  int64
}

func declareRanks(t *builtin.Table) {
	for _, args := range []string{"(tsvector, tsquery", "(float4[], tsvector, tsquery"} {
		for _, method := range []string{") float4", ", int4) float4"} {
			t.Func("ts_rank"+args+method, ranked((*ranking).byFrequency))
			t.Func("ts_rank_cd"+args+method, ranked((*ranking).byCovers))
		}
	}
}

func ranked(rank func(*ranking) (float64, error)) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		r := &ranking{call: c, weights: [...]float32{0.1, 0.2, 0.4, 1}}
		if c.Args[0] != types.TSVector {
			if err := r.setWeights(a[0].Array()); err != nil {
				return types.Null, err
			}
			a = a[1:]
		}
		if r.vector, r.query = a[0].TSVector(), a[1].TSQuery(); len(r.vector) == 0 || r.query == nil {
			return types.NewFloat(0), nil
		} else if len(a) > 2 {
			r.method = a[2].Int()
		}
		result, err := rank(r)
		return types.NewFloat(float64(float32(result))), err
	}
}

func (r *ranking) setWeights(given *types.Array) error {
	if len(given.Dims) != 1 || len(given.Elems) < len(r.weights) {
		return pgerr.New(pgerr.ArraySubscriptError, "array of weight must have one dimension and four elements")
	} else if slices.ContainsFunc(given.Elems, value.IsNull) {
		return pgerr.New(pgerr.NullValueNotAllowed, "array of weight must not contain nulls")
	}
	for i := range r.weights {
		if w := given.Elems[i].Float(); w > 1 {
			return builtin.BadArgument("weight out of range")
		} else if w >= 0 {
			r.weights[i] = float32(w)
		}
	}
	return nil
}

// normalize divides a rank by what each bit of the method stands for.
// logBase scales the logarithm of the length, and round follows each step.
func (r *ranking) normalize(rank, logBase, coverDistance float64, round func(float64) float64) float64 {
	length, words := 0.0, float64(len(r.vector))
	for _, l := range r.vector {
		length += float64(max(len(l.Positions), 1))
	}
	for bit, divisor := range [...]float64{math.Log(length+1) / logBase, length, coverDistance, words, math.Log(words+1) / math.Ln2} {
		if r.method>>bit&1 != 0 {
			rank = round(rank / divisor)
		}
	}
	const byItselfPlusOne = 32
	if r.method&byItselfPlusOne != 0 {
		rank /= round(rank + 1)
	}
	return rank
}

func (r *ranking) byFrequency() (_ float64, err error) {
	words := r.query.Words()
	slices.SortStableFunc(words, func(a, b *query) int { return strings.Compare(a.Word, b.Word) })
	words = slices.CompactFunc(words, func(a, b *query) bool { return a.Word == b.Word })
	var rank float32
	if len(words) > 1 && (r.query.Op == tsearch.And || r.query.Op == tsearch.Phrase) {
		rank, err = r.closeness(words)
	} else {
		rank = r.frequency(words)
	}
	return r.normalize(float64(rank), math.Ln2, 1, func(x float64) float64 { return float64(float32(x)) }), err
}

// frequency counts the nth occurrence of a word as 1/n², and its heaviest in full.
func (r *ranking) frequency(words []*query) (rank float32) {
	const seriesLimit = 1.64493406685 // π²/6
	for _, word := range words {
		for _, l := range r.vector.Find(word.Word, word.Prefix) {
			var sum, heaviestShare float32
			heaviest := float32(-1)
			for i, p := range placed(l) {
				w := r.weights[p.Weight()]
				share := w / float32((i+1)*(i+1))
				if sum += share; w > heaviest {
					heaviest, heaviestShare = w, share
				}
			}
			rank = float32(float64(rank) + float64(heaviest+sum-heaviestShare)/seriesLimit)
		}
	}
	return rank / float32(len(words))
}

// placed returns a lexeme's positions, or the last place if it has none.
func placed(l tsearch.Lexeme) []tsearch.Position {
	if len(l.Positions) == 0 {
		return []tsearch.Position{tsearch.MaxPlace}
	}
	return l.Positions
}

// closeness takes each pair of occurrences of two words as independent evidence, the stronger the closer they are.
func (r *ranking) closeness(words []*query) (float32, error) {
	const (
		far        = 100
		negligible = 1e-30
		none       = 1e-20
	)
	rank := float32(-1)
	pair := func(a, b tsearch.Lexeme) {
		for _, p := range placed(a) {
			for _, q := range placed(b) {
				distance, nearness := max(p.Place()-q.Place(), q.Place()-p.Place()), float32(negligible)
				if distance == 0 && len(a.Positions) > 0 && len(b.Positions) > 0 {
					continue
				} else if distance > 0 && distance <= far {
					nearness = float32(1 / (1.005 + 0.05*math.Exp(float64(distance)/1.5-2)))
				}
				evidence := float32(math.Sqrt(float64(r.weights[p.Weight()] * r.weights[q.Weight()] * nearness)))
				if rank >= 0 {
					evidence = float32(1 - (1-float64(rank))*(1-float64(evidence)))
				}
				rank = evidence
			}
		}
	}
	// Of the lexemes that a prefix finds, only the last stands for it against later words.
	var earlier []tsearch.Lexeme
	for _, word := range words {
		found := r.vector.Find(word.Word, word.Prefix)
		for _, l := range found {
			for _, other := range earlier {
				pair(l, other)
			}
			if err := r.Poll(); err != nil {
				return 0, err
			}
		}
		earlier = append(earlier, found[max(len(found)-1, 0):]...)
	}
	if rank < 0 {
		return none, nil
	}
	return rank, nil
}

// hit is an occurrence of a lexeme, with the words of the query that accept it.
type hit struct {
	position tsearch.Position
	lexeme   string
	words    []*query
}

func (r *ranking) hits() (hits []hit) {
	for _, word := range r.query.Words() {
		for _, l := range r.vector.Find(word.Word, word.Prefix) {
			for _, p := range l.Positions {
				if word.Accepts(p.Weight()) {
					hits = append(hits, hit{p, l.Word, []*query{word}})
				}
			}
		}
	}
	slices.SortFunc(hits, func(a, b hit) int {
		return cmp.Or(a.position.Place()-b.position.Place(), cmp.Compare(a.position, b.position), strings.Compare(a.lexeme, b.lexeme))
	})
	merged := hits[:0]
	for _, h := range hits {
		if last := len(merged) - 1; last >= 0 && merged[last].position == h.position && merged[last].lexeme == h.lexeme {
			merged[last].words = append(merged[last].words, h.words...)
		} else {
			merged = append(merged, h)
		}
	}
	return merged
}

// stretch is the places of a query's words in a part of a document.
type stretch map[*query][]int

func (s stretch) add(word *query, place int) {
	if i, found := slices.BinarySearch(s[word], place); !found {
		s[word] = slices.Insert(s[word], i, place)
	}
}

func (s stretch) locate(word *query) tsearch.Occurrences { return tsearch.Occurrences{Ends: s[word]} }

// extend takes in hits from first by steps toward last, and returns the one with which the query is satisfied, or -1.
func (r *ranking) extend(hits []hit, first, last, step int) (int, error) {
	s := stretch{}
	for i := first; i != last+step; i += step {
		for _, word := range hits[i].words {
			s.add(word, hits[i].position.Place())
		}
		if err := r.Poll(); err != nil || r.query.Matches(s.locate) {
			return i, err
		}
	}
	return -1, nil
}

// byCovers adds up the shortest stretches that satisfy the query, each the less the more other words it has.
func (r *ranking) byCovers() (float64, error) {
	var rank, covers, inverseGaps, lastMiddle float64
	hits := r.hits()
	for from := 0; from < len(hits); from++ {
		end, err := r.extend(hits, from, len(hits)-1, 1)
		if end >= 0 && err == nil {
			from, err = r.extend(hits, end, from, -1)
		}
		if err != nil {
			return 0, err
		} else if end < 0 {
			break
		}
		var inverseWeights float64
		for _, h := range hits[from : end+1] {
			inverseWeights += 1 / float64(r.weights[h.position.Weight()])
		}
		first, last := hits[from].position.Place(), hits[end].position.Place()
		others := last - first - (end - from)
		if others < 0 {
			others = (end - from) / 2
		}
		rank += float64(end-from+1) / inverseWeights / float64(1+others)
		middle := float64(first+last) / 2
		if covers > 0 && middle > lastMiddle {
			inverseGaps += 1 / (middle - lastMiddle)
		}
		covers, lastMiddle = covers+1, middle
	}
	distance := 1.0
	if inverseGaps > 0 {
		distance = covers / inverseGaps
	}
	return r.normalize(rank, 1, distance, func(x float64) float64 { return x }), nil
}
