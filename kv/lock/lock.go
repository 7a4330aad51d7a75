// Package lock holds queues of locks in memory. Tables of row locks live at a
// range's leader, and a table of object locks on every node.
//
// Invariants:
//   - 1: no two sessions hold conflicting modes on one key of a table.
//   - 2: conflicting requests are granted in their order of arrival, except
//     that a session which already holds the key goes first.
package lock

import (
	"errors"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// Errors of Acquire.
var (
	ErrBusy      = errors.New("could not obtain lock")
	ErrDeadlock  = errors.New("deadlock detected")
	ErrWithdrawn = errors.New("the lock request was withdrawn")
)

// An Owner is a transaction, or with Txn zero the session itself.
type Owner struct {
	Node    rpc.NodeID
	Epoch   uint64 // of the node's membership
	Session uint64 // unique in the cluster
	Txn     uint64
}

// Code writes or reads o.
func (o *Owner) Code(c *codec.Coder) {
	codec.Uint(c, &o.Node)
	codec.Uint(c, &o.Epoch)
	codec.Uint(c, &o.Session)
	codec.Uint(c, &o.Txn)
}

// A Mode is a kind of lock. Zero is none.
type Mode uint8

// The row lock modes, weakest first.
const (
	ForKeyShare Mode = iota + 1
	ForShare
	ForNoKeyUpdate
	ForUpdate
)

// Conflicts gives, for each mode, the set of modes that it excludes.
type Conflicts []ModeSet

// A ModeSet has a bit for each of its modes.
type ModeSet uint16

// Modes returns the set of the given modes.
func Modes(modes ...Mode) (set ModeSet) {
	for _, mode := range modes {
		set |= 1 << mode
	}
	return set
}

// RowConflicts is PostgreSQL's table for row locks.
var RowConflicts = Conflicts{
	ForKeyShare:    Modes(ForUpdate),
	ForShare:       Modes(ForNoKeyUpdate, ForUpdate),
	ForNoKeyUpdate: Modes(ForShare, ForNoKeyUpdate, ForUpdate),
	ForUpdate:      Modes(ForKeyShare, ForShare, ForNoKeyUpdate, ForUpdate),
}

// A Mark places a lock among its owner's others, so that a savepoint can give back the later ones.
type Mark uint64

// Marks is the marks from First through Last.
type Marks struct{ First, Last Mark }

// AllMarks covers every lock of an owner.
var AllMarks = Marks{0, ^Mark(0)}

// Has reports whether mark is among m.
func (m Marks) Has(mark Mark) bool { return m.First <= mark && mark <= m.Last }

// Code writes or reads m.
func (m *Marks) Code(c *codec.Coder) {
	codec.Uint(c, &m.First)
	codec.Uint(c, &m.Last)
}

// A Claim is a lock that is held or asked for.
type Claim struct {
	Owner Owner
	Mode  Mode
	Mark  Mark
}

// Code writes or reads l.
func (l *Claim) Code(c *codec.Coder) {
	l.Owner.Code(c)
	codec.Uint(c, &l.Mode)
	codec.Uint(c, &l.Mark)
}

// A Held is a granted claim with its key.
type Held[K comparable] struct {
	Key K
	Claim
}

// A Wait is a queued request with those it waits for. Owner and Since identify it.
type Wait struct {
	Owner    Owner
	Since    clock.Timestamp
	Blockers []Owner
}

// Code writes or reads w.
func (w *Wait) Code(c *codec.Coder) {
	w.Owner.Code(c)
	codec.Int64(c, &w.Since)
	codec.List(c, &w.Blockers, (*Owner).Code)
}
