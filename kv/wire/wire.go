// Package wire defines what a gateway may ask of a range: the operations, their
// replies and errors, and their encoding. A local range gets the same structs
// with no encoding.
package wire

import (
	"bytes"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
)

// A Span is the keys from Start up to, and without, End.
type Span struct{ Start, End []byte }

// Everything is the key space that ranges divide.
var Everything = Span{Start: []byte{0x01}, End: []byte{0xff}}

// MaxBoundary is the length of the longest key at which a range can begin.
const MaxBoundary = 256

// PointSpan returns the span that holds only key.
func PointSpan(key []byte) Span { return Span{key, append(key[:len(key):len(key)], 0)} }

// Contains reports whether key is in s.
func (s Span) Contains(key []byte) bool {
	return bytes.Compare(s.Start, key) <= 0 && bytes.Compare(key, s.End) < 0
}

// Empty reports whether s holds no key.
func (s Span) Empty() bool { return bytes.Compare(s.Start, s.End) >= 0 }

// IsPoint reports whether Start is the only key in s.
func (s Span) IsPoint() bool {
	return len(s.End) == len(s.Start)+1 && s.End[len(s.Start)] == 0 && bytes.HasPrefix(s.End, s.Start)
}

// Intersect returns the keys that are in both spans.
func (s Span) Intersect(other Span) Span {
	if bytes.Compare(other.Start, s.Start) > 0 {
		s.Start = other.Start
	}
	if bytes.Compare(other.End, s.End) < 0 {
		s.End = other.End
	}
	return s
}

// Join returns the least span that holds both.
func (s Span) Join(other Span) Span {
	if s.Empty() {
		return other
	}
	if !other.Empty() && bytes.Compare(other.Start, s.Start) < 0 {
		s.Start = other.Start
	}
	if !other.Empty() && bytes.Compare(other.End, s.End) > 0 {
		s.End = other.End
	}
	return s
}

// Covers reports whether s holds all of other.
func (s Span) Covers(other Span) bool {
	return bytes.Compare(s.Start, other.Start) <= 0 && bytes.Compare(other.End, s.End) <= 0
}

// Overlaps reports whether the spans share a key.
func (s Span) Overlaps(other Span) bool { return !s.Intersect(other).Empty() }

var greatestBoundary = bytes.Repeat([]byte{0xff}, MaxBoundary)

// Last returns a key in the same range as the greatest keys of s. No boundary
// lies between them, because it would be longer than MaxBoundary.
func (s Span) Last() []byte {
	n := len(s.End) - 1
	if s.End[n] == 0 {
		return s.End[:n]
	}
	last := slices.Concat(s.End, greatestBoundary[min(len(s.End), MaxBoundary):])
	last[n]--
	return last
}

// Code writes or reads s.
func (s *Span) Code(c *codec.Coder) {
	c.Bytes(&s.Start)
	c.Bytes(&s.End)
}

// A Pair is a key and its value. Version is when it was committed, or zero for a transaction's own write.
type Pair struct {
	Key, Value []byte
	Version    clock.Timestamp
}

// Code writes or reads p.
func (p *Pair) Code(c *codec.Coder) {
	c.Bytes(&p.Key)
	c.Bytes(&p.Value)
	codec.Int64(c, &p.Version)
}

// A Value is what a point read finds.
type Value struct {
	Data    []byte
	Version clock.Timestamp // of a deletion too; zero for a transaction's own write
	Found   bool
	// Touched is set by a transaction's locking reads when it wrote the key since its last Step.
	Touched bool
	// Skipped says that the key was locked by another, and was not read.
	Skipped bool
}

// Code writes or reads v.
func (v *Value) Code(c *codec.Coder) {
	c.Bytes(&v.Data)
	codec.Int64(c, &v.Version)
	c.Bool(&v.Found)
	c.Bool(&v.Skipped)
}
