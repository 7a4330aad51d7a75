// Package txn coordinates transactions over one ordered key space. Locks only
// queue; validation decides. docs/transactions.md states the rules, T1 to T10.
//
// Methods copy the keys and values that they are given. Keys and values that
// they return are immutable, and may be kept. A Session and its Txn belong to
// one goroutine at a time. A wait that its context ends returns context.Cause.
//
// Invariants:
//   - 1: all that a transaction has read was true at its snapshot, except under
//     READ COMMITTED and in the reads that are made for constraints and DDL.
//   - 2: an attempt commits exactly when all its participants have prepared.
//   - 3: a transaction keeps its object locks until its outcome is known.
package txn

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn/object"
)

// The words of the layers below that callers need.
type (
	// A Timestamp is cluster time.
	Timestamp = clock.Timestamp
	// A Span is the keys from Start up to, and without, End.
	Span = wire.Span
	// A Pair is what a scan finds.
	Pair = wire.Pair
	// A Value is what a point read finds.
	Value = wire.Value
	// LockMode is one of PostgreSQL's row lock modes.
	LockMode = lock.Mode
	// Wait says what to do about a lock that another holds.
	Wait = wire.Wait
	// An Object is something other than a row that can be locked on the whole cluster.
	Object = object.ID
	// ObjectMode is one of PostgreSQL's table lock modes.
	ObjectMode = object.Mode
	// A Sequence holds the parameters of a counter.
	Sequence = wire.Sequence
	// SequenceState is a counter's last value, and whether that was handed out.
	SequenceState = wire.SequenceState
	// NodeInfo describes a node.
	NodeInfo = kv.NodeInfo
	// RangeInfo describes a range.
	RangeInfo = kv.RangeInfo
)

// The row lock modes, weakest first.
const (
	ForKeyShare    = lock.ForKeyShare // conflicts only with ForUpdate, and at commit only with deletion
	ForShare       = lock.ForShare
	ForNoKeyUpdate = lock.ForNoKeyUpdate
	ForUpdate      = lock.ForUpdate // take it before deleting a key that others may reference
)

// The wait policies.
const (
	Block      = wire.Block
	NoWait     = wire.NoWait     // ErrLockUnavailable
	SkipLocked = wire.SkipLocked // the row reads as not found
	// Early is Block for a statement that only overwrites the row, ForNoKeyUpdate, and tells only that it did (T10).
	Early = wire.Early
)

// The object lock modes. The first three are taken on this node alone, and are nearly free.
const (
	AccessShare          = object.AccessShare
	RowShare             = object.RowShare
	RowExclusive         = object.RowExclusive
	ShareUpdateExclusive = object.ShareUpdateExclusive
	Share                = object.Share
	ShareRowExclusive    = object.ShareRowExclusive
	Exclusive            = object.Exclusive
	AccessExclusive      = object.AccessExclusive
)

// Advisory is set in the Class of objects that are never locked in the weak modes, nor cached.
const Advisory = object.Advisory

var (
	// ErrRestart says that the snapshot moved up. Return it, wrapped or not, to Statement.
	ErrRestart = errors.New("statement must run again")
	// ErrSerialization says that the transaction cannot commit, and may be retried.
	ErrSerialization = wire.ErrConflict
	// ErrDeadlock picks the transaction whose wait closed a cycle.
	ErrDeadlock = lock.ErrDeadlock
	// ErrLockUnavailable answers NoWait.
	ErrLockUnavailable = lock.ErrBusy
	// ErrLockTimeout ends a wait that outlasts Session.SetLockTimeout.
	ErrLockTimeout = errors.New("canceling statement due to lock timeout")
	// ErrLocksLost says that the session's own locks lapsed with this node's membership. The session must end.
	ErrLocksLost = errors.New("the session lost its locks while this node was cut off from the cluster")
	// ErrOutcomeUnknown says that the commit may or may not have happened.
	ErrOutcomeUnknown = errors.New("the outcome of the commit is unknown")
	// ErrUnavailable says that no quorum answered in time. Nothing was committed.
	ErrUnavailable = route.ErrUnavailable
	// ErrTooLarge refuses a transaction, or a key, past a limit.
	ErrTooLarge = errors.New("limit exceeded")
	// ErrSequenceExhausted says that a counter has no value left.
	ErrSequenceExhausted = wire.ErrExhausted
)

// A DuplicateError names a key that a Loader was given twice, or that Insert found taken.
type DuplicateError struct{ Key []byte }

func (e *DuplicateError) Error() string { return fmt.Sprintf("duplicate key %x", e.Key) }

// translate gives the errors of the layers below the names that callers know.
func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, system.ErrNoQuorum):
		return ErrUnavailable
	case errors.Is(err, lock.ErrWithdrawn):
		return ErrSerialization
	case errors.Is(err, kv.ErrBoundary):
		return fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	return err
}

// Isolation is an isolation level.
type Isolation uint8

// The isolation levels.
const (
	RepeatableRead Isolation = iota
	ReadCommitted
	Serializable
)

// Options shape a transaction. READ ONLY is the caller's to enforce.
type Options struct {
	Isolation  Isolation
	Optimistic bool // take no row locks; conflicts surface at commit
	Past       Past // unless it is zero, the caller must neither write nor lock rows
}

// PrefixSpan returns the span of all keys that begin with prefix.
func PrefixSpan(prefix []byte) Span {
	end := bytes.Clone(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return Span{Start: prefix, End: end}
}
