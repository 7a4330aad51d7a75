// Package object holds the locks that are not on rows: table locks and advisory
// locks. A weak lock is taken on its own node alone, and a strong one on every
// member, so the two always meet (S1).
//
// Invariants:
//   - 1: a granted strong lock is in the table of every member that serves, unless it is an advisory lock of the home's.
//   - 2: a node's caches are invalidated before a strong lock leaves its table.
//   - 3: a member's locks leave the other tables only when it releases them, or has lapsed.
package object

import (
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
)

// An ID names something that can be locked on the whole cluster.
type ID struct {
	Class uint32
	Scope uint32
	ID    uint64
}

// Mode is one of PostgreSQL's table lock modes.
type Mode lock.Mode

// The modes. The first three are weak.
const (
	AccessShare Mode = iota + 1
	RowShare
	RowExclusive
	ShareUpdateExclusive
	Share
	ShareRowExclusive
	Exclusive
	AccessExclusive
)

// Strong reports whether the mode is taken on every member.
func (m Mode) Strong() bool { return m > RowExclusive }

// from returns the set of the given mode and all stronger ones.
func from(mode Mode) lock.ModeSet { return ^(lock.Modes(lock.Mode(mode)) - 1) }

var conflicts = lock.Conflicts{
	AccessShare:          from(AccessExclusive),
	RowShare:             from(Exclusive),
	RowExclusive:         from(Share),
	ShareUpdateExclusive: from(ShareUpdateExclusive),
	Share:                from(RowExclusive) &^ lock.Modes(lock.Mode(Share)),
	ShareRowExclusive:    from(RowExclusive),
	Exclusive:            from(RowShare),
	AccessExclusive:      from(AccessShare),
}

type held = lock.Held[ID]

func codeHeld(h *held, c *codec.Coder) {
	codec.Uint(c, &h.Key.Class)
	codec.Uint(c, &h.Key.Scope)
	codec.Uint(c, &h.Key.ID)
	h.Code(c)
}

// A message is the body of any of this package's calls.
type message struct {
	lock  held
	wait  bool
	marks lock.Marks
	// granted and pending answer a call for a node's strong locks.
	granted, pending []held
	since            uint64 // the first epoch that those lists cover, or zero
}

func (m *message) code(c *codec.Coder) {
	c.Version(1)
	codeHeld(&m.lock, c)
	c.Bool(&m.wait)
	m.marks.Code(c)
	codec.List(c, &m.granted, codeHeld)
	codec.List(c, &m.pending, codeHeld)
	codec.Uint(c, &m.since)
}

func (m *message) encode() []byte {
	c := codec.Encoder(nil)
	m.code(c)
	return c.Output()
}

func decode(data []byte) (m message, err error) {
	c := codec.Decoder(data)
	m.code(c)
	return m, c.Err()
}
