package txn

import (
	"context"
	"errors"
	"fmt"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Txn is a transaction.
type Txn struct {
	db      *DB
	session *Session
	progress

	buffer  buffer
	reads   readSet
	guards  guardSet // read for constraints
	early   earlyReads
	large   *staging // nil until the buffer is first staged
	inserts *inserts // nil unless a statement has some to finish
	objects []objectLock
	locked  []Span // the ranges, as they were then, in which it asked for row locks

	// Requests are kept, so that a statement allocates none.
	get     wire.Get
	key     [1][]byte
	value   [1]Value
	prepare *wire.Prepare
}

// progress is the part of a Txn that Begin starts afresh.
type progress struct {
	options Options
	owner   lock.Owner // its Epoch is zero until the transaction first needs the cluster
	born    Timestamp

	snapshot Timestamp
	pinned   bool      // the snapshot may not move
	newest   Timestamp // the newest version that it has met (C1)
	lockedAt Timestamp // when its latest explicit lock was held
	lostLock bool      // a range no longer knew one of its row locks
	// loaded keeps its reads at the leaders: a follower may have closed the snapshot, and not yet have the load (R6).
	loaded bool

	statements   uint64
	point        ReadPoint
	inStatement  bool
	statementAt  int  // reads[statementAt:] are the running statement's
	hasRead      bool // the running statement has read at the snapshot
	published    bool // it has sent rows
	explicitLock bool // it has asked for a lock
}

// SetOptions changes the options. Call it before the first read.
func (t *Txn) SetOptions(opts Options) {
	if opts.Past != t.options.Past {
		t.snapshot, t.pinned = 0, false
	}
	t.options = opts
}

// Statement runs one top-level statement: it calls Step, takes a new snapshot under
// ReadCommitted, and calls run. When run returns ErrRestart, it undoes the statement's
// writes, keeps its locks, and calls run again. On any other error the writes stay, until
// RollbackTo or Rollback. Reads and writes outside Statement are allowed, and never restart.
func (t *Txn) Statement(ctx context.Context, run func() error) error {
	t.Step()
	if t.inStatement {
		return run()
	}
	if t.options.Isolation == ReadCommitted && !t.pinned {
		t.snapshot = 0
	}
	t.reads.compact()
	t.statements++
	t.inStatement, t.statementAt, t.published = true, len(t.reads.spans), false
	defer t.endStatement()
	for writes, guards := t.buffer.written(), t.guards.count(); ; {
		t.hasRead = false
		if err := run(); !errors.Is(err, ErrRestart) {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		t.dropInserts()
		if t.buffer.undoWrites(writes); t.large != nil {
			t.large.undoStaged(writes, t.large.locks)
		}
		t.reads.spans = t.reads.spans[:t.statementAt]
		t.guards.undo(guards)
	}
}

func (t *Txn) endStatement() {
	t.inStatement = false
	if t.Step(); t.explicitLock {
		t.NoteExplicitLock()
	}
}

// Step makes the writes so far visible to Get, GetMany and later Scans, like PostgreSQL's command
// counter. Until then only locking reads see them, so a statement does not scan its own output.
func (t *Txn) Step() { t.buffer.stepped = t.buffer.written() }

// Publish must return before any row, command tag or error that depends on the transaction's reads
// leaves the gateway (C1). It is nearly free as a rule. Called inside Statement, to stream rows, it
// also stops that statement from restarting: a conflict is then ErrSerialization.
// Commit includes it; it may also be called after Rollback.
func (t *Txn) Publish(ctx context.Context) error {
	if t.published = true; t.early.revealed {
		if err := t.confirm(ctx); err != nil {
			return err
		}
	}
	if t.newest == 0 {
		return nil
	}
	if err := t.db.cluster.CommitWait(ctx, t.newest); err != nil {
		return translate(err)
	}
	t.newest = 0
	return nil
}

// now returns a timestamp above all acknowledged commits. The others have forgotten
// the table locks of a member that lapsed, so a transaction cannot outlive its own.
func (t *Txn) now(ctx context.Context) (Timestamp, system.Lease, error) {
	now, lease, err := t.session.lease(ctx)
	switch {
	case err != nil:
	case t.born == 0:
		t.born, t.owner.Epoch = now, lease.Member.Epoch
		if !t.pinned {
			t.session.oldest.Store(int64(now))
		}
	case t.owner.Epoch != lease.Member.Epoch:
		err = fmt.Errorf("%w: this node was cut off from the cluster during the transaction", ErrSerialization)
	}
	return now, lease, err
}

// join ties the transaction to this node's membership, which it needs to own locks.
func (t *Txn) join(ctx context.Context) (err error) {
	if t.born == 0 {
		_, _, err = t.now(ctx)
	}
	return err
}

// Snapshot returns the snapshot, taking it if need be (T1). A statement that
// reads nothing should call it too, as the first statement fixes the snapshot.
func (t *Txn) Snapshot(ctx context.Context) (Timestamp, error) {
	if t.snapshot == 0 {
		if t.inPast() {
			err := t.pinPast(ctx)
			return t.snapshot, err
		}
		now, _, err := t.now(ctx)
		if err != nil {
			return 0, err
		}
		t.snapshot = now
	}
	return t.snapshot, nil
}

// ExportSnapshot returns the snapshot, which from then on does not move.
func (t *Txn) ExportSnapshot(ctx context.Context) (Timestamp, error) {
	at, err := t.Snapshot(ctx)
	t.pinned = t.pinned || err == nil && t.options.Isolation != ReadCommitted
	return at, err
}

// Pinned returns the snapshot if it is of the past or is shared with other transactions, or else zero.
func (t *Txn) Pinned() Timestamp {
	if !t.pinned {
		return 0
	}
	return t.snapshot
}

// ImportSnapshot fixes the snapshot. Call it before the first read.
func (t *Txn) ImportSnapshot(ctx context.Context, at Timestamp) error {
	now, _, err := t.now(ctx)
	if err != nil {
		return err
	}
	// Reading in the future would push every clock there.
	if at <= 0 || at > now {
		return fmt.Errorf("%w: no transaction has had that snapshot", ErrSerialization)
	}
	t.pin(at)
	return nil
}

// Require says that the statement depends on something committed at version, such as a cached
// descriptor. If the snapshot is older, it moves up as in T3 (nil, ErrRestart or ErrSerialization).
func (t *Txn) Require(ctx context.Context, version Timestamp) error {
	if t.inPast() {
		if at, err := t.Snapshot(ctx); err != nil || version <= at {
			return err
		}
		return ErrSerialization
	}
	t.newest = max(t.newest, version)
	if t.snapshot == 0 || version <= t.snapshot {
		return nil
	}
	return t.moveUp(ctx)
}

// NoteExplicitLock says that the client has asked for a lock (FOR UPDATE, LOCK, advisory), so that
// later statements must not miss what was committed before it was granted (T3).
func (t *Txn) NoteExplicitLock() {
	if t.explicitLock = t.inStatement; !t.inStatement && !t.options.Optimistic {
		t.lockedAt = t.db.Now()
	}
}

// moveUp moves the snapshot to now, if all that earlier statements read is
// unchanged (T3). It returns ErrRestart if the running statement has read anything.
func (t *Txn) moveUp(ctx context.Context) error {
	restart := t.inStatement && t.hasRead
	if t.pinned || restart && t.published {
		return ErrSerialization
	}
	now, _, err := t.now(ctx)
	if err != nil {
		return err
	}
	earlier := t.reads.spans
	if t.inStatement {
		earlier = earlier[:t.statementAt]
	}
	if err := t.db.refresh(ctx, guardsOf(nil, earlier, t.snapshot), now); err != nil {
		return err
	}
	if t.snapshot = now; restart {
		return ErrRestart
	}
	return nil
}

// A Savepoint marks a point in a transaction. It needs no release.
type Savepoint struct {
	writes, checks, guards, objects int
	mark                            lock.Mark
}

// Savepoint marks the present.
func (t *Txn) Savepoint() Savepoint {
	return Savepoint{t.buffer.written(), t.buffer.checked(), t.guards.count(), len(t.objects), t.session.marks}
}

// RollbackTo undoes the writes and gives back the locks since point, which stays valid.
func (t *Txn) RollbackTo(point Savepoint) {
	t.Reveal() // No write is left to stand or fall with what was read early.
	t.dropInserts()
	t.buffer.undoWrites(point.writes)
	// The client has seen these rows, and their checks will no longer vouch for them.
	for _, undone := range t.buffer.undo[max(0, point.checks-t.buffer.firstCheck):] {
		if undone.was.kind == wire.Blind {
			t.noteKeyRead(t.buffer.rows[undone.row].key)
		}
	}
	t.buffer.undoChecks(point.checks)
	if t.guards.undo(point.guards); t.large != nil {
		t.rollbackStaged(point)
	}
	if t.session.marks > point.mark {
		marks := lock.Marks{First: point.mark + 1, Last: t.session.marks}
		t.db.releaseRows(t.owner, marks, t.locked)
		t.db.objects.Release(t.owner, marks, anyStrong(t.objects[point.objects:]))
		t.objects = t.objects[:point.objects]
	}
}

// Rollback ends the transaction, if it has not ended.
func (t *Txn) Rollback() {
	if t.session.open.Load() == 0 {
		return
	}
	t.dropInserts()
	t.db.releaseRows(t.owner, lock.AllMarks, t.locked)
	if t.large != nil {
		t.db.tellPieces(t.large, true)
		t.large = nil
	}
	if len(t.objects) > 0 {
		t.db.objects.Release(t.owner, lock.AllMarks, anyStrong(t.objects))
	}
	t.session.open.Store(0)
	t.session.oldest.Store(0)
	t.buffer.reset()
	t.early = earlyReads{reads: recycle(t.early.reads)}
	t.reads = readSet{spans: recycle(t.reads.spans)}
	t.guards, t.objects, t.locked = guardSet{recent: recycle(t.guards.recent)}, recycle(t.objects), recycle(t.locked)
	t.get = wire.Get{Keys: recycle(t.get.Keys), Values: recycle(t.get.Values)}
	t.key[0], t.value[0] = nil, Value{}
}
