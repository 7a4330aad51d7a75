package wire

import (
	"math"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
)

// A Stage names the batches that a large transaction keeps in the ranges (T8),
// and says what its gateway knows of those in one range.
type Stage struct {
	ID    Attempt
	Owner lock.Owner
	// After is the last batch that the range acknowledged, or zero. A range
	// that lacks it has removed the stage, and answers ErrConflict.
	After uint64
	Undone
}

// Code writes or reads s.
func (s *Stage) Code(c *codec.Coder) {
	s.ID.Code(c)
	s.Owner.Code(c)
	codec.Uint(c, &s.After)
	codec.List(c, (*[]Cut)(&s.Writes), (*Cut).code)
	codec.List(c, (*[]Cut)(&s.Locks), (*Cut).code)
}

// Undone is what a transaction has rolled back since it staged it.
type Undone struct{ Writes, Locks Cuts }

// A Cut voids the events at positions from Keep on, in the batches up to Batch.
type Cut struct {
	Batch uint64
	Keep  int
}

func (cut *Cut) code(c *codec.Coder) {
	codec.Uint(c, &cut.Batch)
	codec.Uint(c, &cut.Keep)
}

// Cuts rise in both Batch and Keep. They are never changed in place.
type Cuts []Cut

// With adds the latest cut, in place of those that it covers.
func (cuts Cuts) With(cut Cut) Cuts {
	n := sort.Search(len(cuts), func(i int) bool { return cuts[i].Keep >= cut.Keep })
	return append(slices.Clip(cuts[:n]), cut)
}

// Kept returns the position before which the events of a batch stand.
func (cuts Cuts) Kept(batch uint64) int {
	if i := sort.Search(len(cuts), func(i int) bool { return cuts[i].Batch >= batch }); i < len(cuts) {
		return cuts[i].Keep
	}
	return math.MaxInt
}

// An Event is a write of a key or, if its Change is Keep, a lock on it. A key's
// history in a batch is a run of events, with its writes newest first.
type Event struct {
	Position int // among its transaction's writes, or among its locks
	Change   Change
	Mode     lock.Mode // of a lock
	Value    []byte
}

// Append adds e to a history.
func (e Event) Append(history []byte) []byte {
	return codec.AppendBytes(append(codec.AppendUint(history, e.Position), byte(e.Change), byte(e.Mode)), e.Value)
}

// ReadEvent reads what Append wrote.
func ReadEvent(r *codec.Reader) Event {
	return Event{Position: int(r.Uint()), Change: Change(r.Byte()), Mode: lock.Mode(r.Byte()), Value: r.Bytes()}
}

// A Seal makes a stage part of a Prepare. The participant is then a whole range: from its anchor up to End.
type Seal struct {
	Stage
	End []byte
}

// CodeSeal writes or reads a seal, which may be nil.
func CodeSeal(c *codec.Coder, seal **Seal) {
	present := *seal != nil
	if c.Bool(&present); !present {
		*seal = nil
		return
	}
	if c.Decoding() {
		*seal = new(Seal) // Its cuts are kept, so a decoder must not reuse them.
	}
	(*seal).Code(c)
	c.Bytes(&(*seal).End)
}

// StageBatch checks a batch as a Prepare would, and logs it in the range that holds
// Start. Without items it only tells the range what is undone. It may be repeated.
type StageBatch struct {
	Stage
	Start []byte
	Batch uint64 // rises with each batch, and with each rollback
	// Items are in key order. Each Value is a history, and each Change the strongest in it.
	Items []Item
	// Inserts says that the checked items took no locks, and must have no value. Where
	// a key has one, or is locked or staged already, the batch fails with ErrConflict.
	Inserts bool
	// Remove logs the end of the stage instead.
	Remove bool

	Range Span // the items beyond it were not staged
}

// Key implements Op.
func (s *StageBatch) Key() []byte          { return s.Start }
func (*StageBatch) kind() kind             { return kindStageBatch }
func (s *StageBatch) reply(c *codec.Coder) { s.Range.Code(c) }

func (s *StageBatch) request(c *codec.Coder) {
	s.Code(c)
	c.Bytes(&s.Start)
	codec.Uint(c, &s.Batch)
	CodeItems(c, &s.Items)
	c.Bool(&s.Inserts)
	c.Bool(&s.Remove)
}

// Recall reads back the latest staged writes before a position: those of Keys
// or, if there are none, a page from one end of Span.
type Recall struct {
	Stage
	Before  int
	Keys    [][]byte // in order
	Span    Span
	Reverse bool
	Limit   int

	Found   []Recalled
	Covered Span // what was looked at
}

// A Recalled is a staged write.
type Recalled struct {
	Key []byte
	Event
}

// Key implements Op.
func (r *Recall) Key() []byte {
	switch {
	case len(r.Keys) > 0:
		return r.Keys[0]
	case r.Reverse:
		return r.Span.Last()
	}
	return r.Span.Start
}

func (*Recall) kind() kind { return kindRecall }

func (r *Recall) request(c *codec.Coder) {
	r.Code(c)
	codec.Uint(c, &r.Before)
	c.ByteList(&r.Keys)
	r.Span.Code(c)
	c.Bool(&r.Reverse)
	codec.Uint(c, &r.Limit)
}

func (r *Recall) reply(c *codec.Coder) {
	codec.List(c, &r.Found, func(found *Recalled, c *codec.Coder) {
		c.Bytes(&found.Key)
		codec.Via(c, &found.Event, Event.Append, ReadEvent)
	})
	r.Covered.Code(c)
}
