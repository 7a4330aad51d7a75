package wire

import (
	"bytes"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
)

// An Attempt is one try at committing a transaction.
type Attempt struct {
	Gateway uint64          // one run of a gateway's process
	At      clock.Timestamp // when it made the attempt
}

// Code writes or reads a.
func (a *Attempt) Code(c *codec.Coder) {
	codec.Uint(c, &a.Gateway)
	codec.Int64(c, &a.At)
}

// A Participant is an attempt's share of one range, named by its least key (T6).
type Participant struct {
	Attempt Attempt
	Anchor  []byte
}

// Key implements Op for the operations that embed p.
func (p *Participant) Key() []byte { return p.Anchor }

// Code writes or reads p.
func (p *Participant) Code(c *codec.Coder) {
	p.Attempt.Code(c)
	c.Bytes(&p.Anchor)
}

// A Change is what a commit does to a key.
type Change uint8

// The changes.
const (
	Keep Change = iota
	Put
	Delete
)

// A Check is what a commit requires of a key.
type Check uint8

// The checks, weakest first.
const (
	Blind     Check = iota
	Exists          // it has not been deleted
	Unchanged       // it has no version after Since
)

// An Item is a key that a commit writes or checks.
type Item struct {
	Key, Value []byte
	Since      clock.Timestamp
	Change     Change
	Check      Check
	// Held, if not zero, is the mark of a lock on Key that must not have been lost.
	Held lock.Mark
}

// Prepare checks, stamps and logs a participant (T4), and commits it if it is the
// only one (T5). It is sent again only after a Redirect.
type Prepare struct {
	Participant
	Anchors [][]byte // of all participants; empty if this is the only one
	Owner   lock.Owner
	Born    clock.Timestamp // the transaction's age, for wait-die
	Ceiling clock.Timestamp // the greatest stamp allowed (C3)
	StaleAt clock.Timestamp // when others may stop waiting for the gateway (T7)
	Follows clock.Timestamp // the oldest commit that it read early and has not confirmed, or zero (T10)
	Items   []Item          // in key order
	Guards  []Guard
	Seal    *Seal // of a large transaction (T8)

	Stamp clock.Timestamp
}

func (*Prepare) kind() kind               { return kindPrepare }
func (p *Prepare) request(c *codec.Coder) { p.Code(c) }
func (p *Prepare) reply(c *codec.Coder)   { codec.Int64(c, &p.Stamp) }

// Reaches reports whether p names a key at or after the given one.
func (p *Prepare) Reaches(key []byte) bool {
	return len(p.Items) > 0 && bytes.Compare(p.Items[len(p.Items)-1].Key, key) >= 0 ||
		p.Seal != nil && bytes.Compare(p.Seal.End, key) > 0 ||
		slices.ContainsFunc(p.Guards, func(g Guard) bool { return bytes.Compare(g.Span.End, key) > 0 })
}

// Code writes or reads the request.
func (p *Prepare) Code(c *codec.Coder) {
	p.Participant.Code(c)
	c.ByteList(&p.Anchors)
	p.Owner.Code(c)
	codec.Int64(c, &p.Born)
	codec.Int64(c, &p.Ceiling)
	codec.Int64(c, &p.StaleAt)
	codec.Int64(c, &p.Follows)
	CodeItems(c, &p.Items)
	codec.List(c, &p.Guards, (*Guard).Code)
	CodeSeal(c, &p.Seal)
}

// CodeItems writes or reads a list of items.
func CodeItems(c *codec.Coder, items *[]Item) {
	codec.Count(c, items)
	for i := range *items {
		item := &(*items)[i]
		c.Bytes(&item.Key)
		c.Bytes(&item.Value)
		codec.Uint(c, &item.Change)
		codec.Uint(c, &item.Held)
		if codec.Uint(c, &item.Check); item.Check == Unchanged {
			codec.Int64(c, &item.Since)
		}
	}
}

// Resolve tells a participant the outcome, and returns once that is logged.
type Resolve struct {
	Participant
	CommitAt clock.Timestamp // zero aborts
}

func (*Resolve) kind() kind         { return kindResolve }
func (*Resolve) reply(*codec.Coder) {}

func (r *Resolve) request(c *codec.Coder) {
	r.Code(c)
	codec.Int64(c, &r.CommitAt)
}

// Inquire asks what a participant has logged. One that has logged nothing logs a refusal (T7).
type Inquire struct {
	Participant

	// Stamp is when it prepared or, later, when the attempt committed. Zero is a refusal.
	Stamp clock.Timestamp
}

func (*Inquire) kind() kind               { return kindInquire }
func (i *Inquire) request(c *codec.Coder) { i.Code(c) }
func (i *Inquire) reply(c *codec.Coder)   { codec.Int64(c, &i.Stamp) }

// Load writes a batch into storage that nobody else can see (T9).
type Load struct {
	Items []Item // in key order
	// Batch numbers the loader's batches from one. It is the version that is
	// written, which tells a repeated batch from a repeated key.
	Batch clock.Timestamp

	Served    int
	Duplicate []byte // if not empty, a key that another batch wrote; nothing was written
	Busy      bool   // others have been writing on the leader's node
}

// Key implements Op.
func (l *Load) Key() []byte { return l.Items[0].Key }
func (*Load) kind() kind    { return kindLoad }

func (l *Load) request(c *codec.Coder) {
	CodeItems(c, &l.Items)
	codec.Int64(c, &l.Batch)
}

func (l *Load) reply(c *codec.Coder) {
	codec.Uint(c, &l.Served)
	c.Bytes(&l.Duplicate)
	c.Bool(&l.Busy)
}
