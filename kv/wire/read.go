package wire

import (
	"bytes"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
)

// Wait says what to do about a lock that another holds.
type Wait uint8

// The wait policies.
const (
	Block      Wait = iota
	NoWait          // fail with lock.ErrBusy
	SkipLocked      // mark the value Skipped
	Early           // as Block, for one key, whose value may come from a commit that is not yet durable (T10)
)

// Get reads keys, after locking them if Lock has a mode (T2).
type Get struct {
	Keys    [][]byte
	At      clock.Timestamp // zero reads the newest values
	Lock    lock.Claim
	Wait    Wait
	Past    bool // as in Scan
	Promise Promise

	Values []Value         // for the leading Keys that the range holds
	ReadAt clock.Timestamp // when Values were true
	// Durable is not zero if the value was read early. It is then the version of a durable value of the key.
	Durable clock.Timestamp
}

// Key implements Op.
func (g *Get) Key() []byte { return g.Keys[0] }
func (*Get) kind() kind    { return kindGet }

func (g *Get) request(c *codec.Coder) {
	c.ByteList(&g.Keys)
	codec.Int64(c, &g.At)
	g.Lock.Code(c)
	codec.Uint(c, &g.Wait)
	c.Bool(&g.Past)
	g.Promise.request(c)
}

func (g *Get) reply(c *codec.Coder) {
	codec.List(c, &g.Values, (*Value).Code)
	codec.Int64(c, &g.ReadAt)
	codec.Int64(c, &g.Durable)
	g.Promise.reply(c)
}

// Scan reads a page from one end of a span.
type Scan struct {
	Span    Span
	At      clock.Timestamp
	Reverse bool
	// Past sends it to the nearest replica first, which serves it if At is closed (R4).
	Past  bool
	Limit int
	// Fragment, if set, lets the range reply with what its evaluator makes of the pairs.
	Fragment []byte
	// Parts, unless it is empty, leaves out the keys of Span that are in none of these. They rise and do not overlap.
	Parts []Span
	// Reducer is made from Fragment by the node that serves the scan, and is not sent.
	Reducer Reducer
	Promise Promise

	Pairs  []Pair
	Rest   Span            // what was not covered
	Newest clock.Timestamp // the newest version met, deletions included
}

// A Reducer takes the pairs of a scan as they are read, and makes fewer or smaller ones that stand for them.
type Reducer interface {
	// Add reports whether the page should go on. It copies what it keeps, unless the bytes are lasting.
	Add(key, value []byte, version clock.Timestamp, lasting bool) (more bool)
	Finish() ([]Pair, error)
}

// AppendPair appends to a page that may come to have limit pairs. It sets each field in place, which is far quicker than copying a Pair.
func AppendPair(pairs []Pair, limit int, key, value []byte, version clock.Timestamp) []Pair {
	n := len(pairs)
	if n == cap(pairs) {
		pairs = slices.Grow(pairs, max(1, min(15*n+4, limit-n)))
	}
	pairs = pairs[:n+1]
	last := &pairs[n]
	last.Key, last.Value, last.Version = key, value, version
	return pairs
}

// Overlapping returns those of some rising spans that share a key with s.
func (s Span) Overlapping(spans []Span) []Span {
	spans = spans[sort.Search(len(spans), func(i int) bool { return bytes.Compare(spans[i].End, s.Start) > 0 }):]
	return spans[:sort.Search(len(spans), func(i int) bool { return bytes.Compare(spans[i].Start, s.End) >= 0 })]
}

// Union returns the keys of spans, which it reorders, as spans that rise and do not overlap.
func Union(spans []Span) []Span {
	spans = slices.DeleteFunc(spans, Span.Empty)
	slices.SortFunc(spans, func(a, b Span) int { return bytes.Compare(a.Start, b.Start) })
	joined := make([]Span, 0, len(spans))
	for _, span := range spans {
		if last := len(joined) - 1; last >= 0 && bytes.Compare(span.Start, joined[last].End) <= 0 {
			joined[last] = joined[last].Join(span)
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}

// Key implements Op.
func (s *Scan) Key() []byte {
	if s.Reverse {
		return s.Span.Last()
	}
	return s.Span.Start
}

func (*Scan) kind() kind { return kindScan }

func (s *Scan) request(c *codec.Coder) {
	s.Span.Code(c)
	codec.Int64(c, &s.At)
	c.Bool(&s.Reverse)
	c.Bool(&s.Past)
	codec.Uint(c, &s.Limit)
	c.Bytes(&s.Fragment)
	codec.List(c, &s.Parts, (*Span).Code)
	s.Promise.request(c)
}

func (s *Scan) reply(c *codec.Coder) {
	codec.List(c, &s.Pairs, (*Pair).Code)
	s.Rest.Code(c)
	codec.Int64(c, &s.Newest)
	s.Promise.reply(c)
}

// A Guard asserts that no key of Span has a version after Since.
type Guard struct {
	Span  Span
	Since clock.Timestamp
}

// Code writes or reads g.
func (g *Guard) Code(c *codec.Coder) {
	g.Span.Code(c)
	codec.Int64(c, &g.Since)
}

// Refresh is a read at At that fails with ErrConflict unless its guards hold (T3).
type Refresh struct {
	Guards []Guard // in order of their starts
	At     clock.Timestamp

	End []byte // of the range: what lies beyond it was not checked
}

// Key implements Op.
func (r *Refresh) Key() []byte          { return r.Guards[0].Span.Start }
func (*Refresh) kind() kind             { return kindRefresh }
func (r *Refresh) reply(c *codec.Coder) { c.Bytes(&r.End) }

func (r *Refresh) request(c *codec.Coder) {
	codec.List(c, &r.Guards, (*Guard).Code)
	codec.Int64(c, &r.At)
}

// Release frees an owner's locks in the range that holds Start.
type Release struct {
	Start []byte
	Owner lock.Owner
	Marks lock.Marks

	End []byte // of the range
}

// Key implements Op.
func (r *Release) Key() []byte          { return r.Start }
func (*Release) kind() kind             { return kindRelease }
func (r *Release) reply(c *codec.Coder) { c.Bytes(&r.End) }

func (r *Release) request(c *codec.Coder) {
	c.Bytes(&r.Start)
	r.Owner.Code(c)
	r.Marks.Code(c)
}
