// Package txn coordinates transactions over one ordered key space.
//
// Methods copy the keys and values that they are given. Keys and values that
// they return are immutable, and may be kept. Values may be empty. A Session
// and its Txn belong to one goroutine at a time. A wait that its context ends
// returns context.Cause.
package txn

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tidwall/btree"
)

// Timestamp will be an alias of clock.Timestamp.
type Timestamp int64

// Time converts t.
func (t Timestamp) Time() time.Time { return time.Unix(0, int64(t)) }

// A Span is the keys from Start up to, and without, End.
type Span struct{ Start, End []byte }

// PrefixSpan returns the span of all keys that begin with prefix.
func PrefixSpan(prefix []byte) Span {
	end := bytes.Clone(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return Span{prefix, end}
}

// A Pair is a key and its value. Version is when it was committed, or zero for the transaction's own write.
type Pair struct {
	Key, Value []byte
	Version    Timestamp
}

// A Value is what a point read finds.
type Value struct {
	Data    []byte
	Version Timestamp // zero for the transaction's own write
	Found   bool
	// Touched is set by locking reads when the transaction wrote the key since its last Step.
	Touched bool
}

// Errors.
var (
	// ErrRestart says that the snapshot moved up. Return it, wrapped or not, to Statement.
	ErrRestart = errors.New("statement must run again")
	// ErrSerialization is 40001. The transaction did not commit, and may be retried.
	ErrSerialization = errors.New("could not serialize access due to concurrent update")
	// ErrDeadlock is 40P01.
	ErrDeadlock = errors.New("deadlock detected")
	// ErrLockUnavailable is 55P03, from NoWait.
	ErrLockUnavailable = errors.New("could not obtain lock")
	// ErrLockTimeout is 55P03, from Session.SetLockTimeout.
	ErrLockTimeout = errors.New("canceling statement due to lock timeout")
	// ErrOutcomeUnknown is 40003: the commit may or may not have happened.
	ErrOutcomeUnknown = errors.New("the outcome of the commit is unknown")
	// ErrUnavailable says that no quorum answered in time. Nothing was committed.
	ErrUnavailable = errors.New("cannot reach a quorum")
	// ErrTooLarge is 54000.
	ErrTooLarge = errors.New("transaction is too large")
	// ErrSequenceExhausted is 2200H.
	ErrSequenceExhausted = errors.New("sequence is exhausted")
)

// A DuplicateError names a key that a Loader was given twice.
type DuplicateError struct{ Key []byte }

func (e *DuplicateError) Error() string { return fmt.Sprintf("duplicate key %x", e.Key) }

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
}

// LockMode is one of PostgreSQL's row lock modes.
type LockMode uint8

// The row lock modes, weakest first.
const (
	ForKeyShare LockMode = iota + 1 // conflicts only with ForUpdate, and at commit only with deletion of the key
	ForShare
	ForNoKeyUpdate
	ForUpdate // take it before deleting a key that others may reference
)

// Wait says what to do about a lock that another holds.
type Wait uint8

// The wait policies.
const (
	Block      Wait = iota
	NoWait          // ErrLockUnavailable
	SkipLocked      // the row reads as not found
)

// An Object names something other than a row that can be locked on the whole cluster.
type Object struct {
	Class uint32
	Scope uint32
	ID    uint64
}

// ObjectMode is one of PostgreSQL's table lock modes. The first three are weak:
// they are taken on this node alone, and nearly free. The rest are taken on every member.
type ObjectMode uint8

// The object lock modes.
const (
	AccessShare ObjectMode = iota + 1
	RowShare
	RowExclusive
	ShareUpdateExclusive
	Share
	ShareRowExclusive
	Exclusive
	AccessExclusive
)

// DB is a node's gateway to the cluster's data. It is safe for concurrent use.
type DB struct {
	mu         sync.Mutex
	data       *btree.BTreeG[Pair]
	last       Timestamp
	sequences  map[string]SequenceState
	invalidate []func(Object)
}

// OpenMemory is temporary.
func OpenMemory() *DB {
	return &DB{data: btree.NewBTreeG(func(a, b Pair) bool { return bytes.Compare(a.Key, b.Key) < 0 }), sequences: map[string]SequenceState{}}
}

// Now returns cluster time.
func (db *DB) Now() Timestamp {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.last = max(db.last+1, Timestamp(time.Now().UnixNano()))
	return db.last
}

// NodeID returns this node's id.
func (db *DB) NodeID() uint32 { return 1 }

// OnInvalidate has f called on this node whenever a strong object lock is about to be
// released, wherever its holder ran and however it ended. It is called with the zero
// Object, meaning all of them, when this node may have missed some. f must not block.
// Commit returns only after every member has made its calls.
func (db *DB) OnInvalidate(f func(Object)) { db.invalidate = append(db.invalidate, f) }

// UniqueKeySize is the length of what AppendUniqueKey appends.
const UniqueKeySize = 12

// AppendUniqueKey appends bytes that no node ever produces again. They rise with time.
func (db *DB) AppendUniqueKey(dst []byte) []byte {
	return append(binary.BigEndian.AppendUint64(dst, uint64(db.Now())), 0, 0, 0, 1)
}

// A Sequence holds the parameters of a counter. Counters are outside transactions, and
// each lives under a key that is used for nothing else.
type Sequence struct {
	Start, Increment, Min, Max int64
	Cycle                      bool
}

// SequenceState is a counter's last value, and whether that was handed out.
type SequenceState struct {
	Last   int64
	Called bool
}

// NextValue advances the counter under key. A new one yields seq.Start.
func (db *DB) NextValue(_ context.Context, key []byte, seq Sequence) (int64, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	s, ok := db.sequences[string(key)]
	switch {
	case !ok:
		s.Last = seq.Start
	case !s.Called:
	case seq.Increment > 0 && s.Last > seq.Max-seq.Increment, seq.Increment < 0 && s.Last < seq.Min-seq.Increment:
		if !seq.Cycle {
			return 0, ErrSequenceExhausted
		}
		if s.Last = seq.Min; seq.Increment < 0 {
			s.Last = seq.Max
		}
	default:
		s.Last += seq.Increment
	}
	db.sequences[string(key)] = SequenceState{s.Last, true}
	return s.Last, nil
}

// SetValue sets the counter under key.
func (db *DB) SetValue(_ context.Context, key []byte, state SequenceState) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.sequences[string(key)] = state
	return nil
}

// LastValue reads the counter under key. A new one is at seq.Start, not called.
func (db *DB) LastValue(_ context.Context, key []byte, seq Sequence) (SequenceState, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if s, ok := db.sequences[string(key)]; ok {
		return s, nil
	}
	return SequenceState{Last: seq.Start}, nil
}

// NodeInfo describes a node.
type NodeInfo struct {
	ID                                uint32
	SQLAddress, PeerAddress, Locality string
	Live                              bool
	Replicas, Leaders                 int
	Uncertainty                       time.Duration
}

// RangeInfo describes a range. Leader is zero if it has none.
type RangeInfo struct {
	ID       uint64
	Span     Span
	Leader   uint32
	Replicas []uint32
	Bytes    int64
}

// Nodes lists the cluster's nodes.
func (db *DB) Nodes(context.Context) ([]NodeInfo, error) { return []NodeInfo{{ID: 1, Live: true}}, nil }

// Ranges lists the ranges in key order.
func (db *DB) Ranges(context.Context) ([]RangeInfo, error) {
	return []RangeInfo{{ID: 2, Span: Span{End: []byte{0xff}}, Leader: 1, Replicas: []uint32{1}}}, nil
}

// SplitAt makes a range begin at key.
func (db *DB) SplitAt(context.Context, []byte) error { return errors.ErrUnsupported }

// Scatter spreads over the nodes the leaders of the ranges that overlap span.
func (db *DB) Scatter(context.Context, Span) error { return errors.ErrUnsupported }

// Signal hands message to the OnSignal functions of every live node, this one too. It is best effort.
func (db *DB) Signal(message []byte) {}

// OnSignal has f called with each Signal. It must not block.
func (db *DB) OnSignal(f func(message []byte)) {}

// A Session runs one transaction at a time, and owns locks.
type Session struct {
	db *DB
}

// NewSession returns a session, which the caller must Close.
func (db *DB) NewSession() *Session { return &Session{db: db} }

// Close rolls back any open transaction and releases the session's locks.
func (s *Session) Close() {}

// SetLockTimeout bounds each lock wait. Zero means no bound.
func (s *Session) SetLockTimeout(time.Duration) {}

// LockObject takes a lock that outlives transactions. Calls stack.
func (s *Session) LockObject(context.Context, Object, ObjectMode, Wait) error { return nil }

// UnlockObject undoes one LockObject, and reports whether there was one.
func (s *Session) UnlockObject(Object, ObjectMode) bool { return true }

// UnlockObjects undoes every LockObject.
func (s *Session) UnlockObjects() {}

// Begin starts a transaction. It does no I/O and allocates nothing: the Txn is
// the session's, and is valid until Commit or Rollback. The snapshot is taken by
// the first read, so take table locks before reading.
func (s *Session) Begin(opts Options) *Txn {
	return &Txn{db: s.db}
}

type write struct {
	key, value []byte
	deleted    bool
}

// A Txn is a transaction.
type Txn struct {
	db      *DB
	view    *btree.BTreeG[Pair]
	writes  []write
	stepped int
	pending map[string]write
	strong  []Object
}

// SetOptions changes the options. Call it before the first read.
func (t *Txn) SetOptions(Options) {}

// Statement runs one top-level statement: it calls Step, takes a new snapshot under
// ReadCommitted, and calls run. When run returns ErrRestart, it undoes the statement's
// writes, keeps its locks, and calls run again. On any other error the writes stay, until
// RollbackTo or Rollback. Reads and writes outside Statement are allowed, and never restart.
func (t *Txn) Statement(ctx context.Context, run func() error) error {
	t.Step()
	defer t.Step()
	return run()
}

// Step makes the writes so far visible to Get, GetMany and later Scans, like PostgreSQL's command
// counter. Until then only locking reads and Insert see them, so a statement does not scan its own output.
func (t *Txn) Step() {
	for ; t.stepped < len(t.writes); t.stepped++ {
		t.writes[t.stepped].apply(t.tree(), 0)
	}
	t.pending = nil
}

func (w write) apply(tree *btree.BTreeG[Pair], at Timestamp) {
	if w.deleted {
		tree.Delete(Pair{Key: w.key})
	} else {
		tree.Set(Pair{w.key, w.value, at})
	}
}

func (t *Txn) tree() *btree.BTreeG[Pair] {
	if t.view == nil {
		t.view = t.db.data.Copy()
	}
	return t.view
}

// Publish must return before any row, command tag or error that depends on the transaction's reads
// leaves the gateway (C1). It is nearly free as a rule. Called inside Statement, to stream rows, it
// also stops that statement from restarting: a conflict is then ErrSerialization.
// Commit includes it; it may also be called after Rollback.
func (t *Txn) Publish(context.Context) error { return nil }

// Snapshot returns the snapshot, taking it if need be. Zero-read statements such as
// SELECT 1 should call it too, as the first statement fixes the snapshot.
func (t *Txn) Snapshot(context.Context) (Timestamp, error) { t.tree(); return t.db.Now(), nil }

// ExportSnapshot returns the snapshot, which from then on does not move.
func (t *Txn) ExportSnapshot(ctx context.Context) (Timestamp, error) { return t.Snapshot(ctx) }

// ImportSnapshot fixes the snapshot. Call it before the first read.
func (t *Txn) ImportSnapshot(context.Context, Timestamp) error { return nil }

// Require says that the statement depends on something committed at version, such as a cached
// descriptor. If the snapshot is older, it moves up as in T3 (nil, ErrRestart or ErrSerialization).
func (t *Txn) Require(ctx context.Context, version Timestamp) error { return nil }

// Get reads key at the snapshot.
func (t *Txn) Get(_ context.Context, key []byte) (Value, error) {
	p, ok := t.tree().Get(Pair{Key: key})
	return Value{Data: p.Value, Version: p.Version, Found: ok}, nil
}

// GetMany reads keys, in any order, into values, with one request for each range.
func (t *Txn) GetMany(ctx context.Context, keys [][]byte, values []Value) error {
	for i, key := range keys {
		values[i], _ = t.Get(ctx, key)
	}
	return nil
}

// Lock locks key, present or not, and reads its newest value, in one request. If that is newer than
// the snapshot, the snapshot moves up (T3): silently if the statement has read nothing else, or else
// with ErrRestart; or the answer is ErrSerialization. It sees all of the transaction's writes.
func (t *Txn) Lock(ctx context.Context, key []byte, mode LockMode, wait Wait) (Value, error) {
	if w, ok := t.pending[string(key)]; ok {
		return Value{Data: w.value, Found: !w.deleted, Touched: true}, nil
	}
	return t.Get(ctx, key)
}

// LockMany is Lock for many keys, with one request for each range.
func (t *Txn) LockMany(ctx context.Context, keys [][]byte, mode LockMode, wait Wait, values []Value) error {
	for i, key := range keys {
		values[i], _ = t.Lock(ctx, key, mode, wait)
	}
	return nil
}

// Claim is LockMany for a constraint, and so for INSERT: it locks keys and reads their newest values
// whatever the snapshot, which stays where it is. Commit checks them at every level (T4).
// A unique check claims ForUpdate and then calls Put; a child's check claims its parent's key ForKeyShare.
func (t *Txn) Claim(ctx context.Context, keys [][]byte, mode LockMode, values []Value) error {
	return t.LockMany(ctx, keys, mode, Block, values)
}

// Put buffers a write. Unless the key was locked or claimed it is blind: right for a key that is
// new by construction, or that another locked key guards, as a row does its index entries.
func (t *Txn) Put(ctx context.Context, key, value []byte) error {
	return t.add(write{key: bytes.Clone(key), value: bytes.Clone(value)})
}

// Delete buffers a deletion, as Put does a write.
func (t *Txn) Delete(ctx context.Context, key []byte) error {
	return t.add(write{key: bytes.Clone(key), deleted: true})
}

func (t *Txn) add(w write) error {
	if t.pending == nil {
		t.pending = map[string]write{}
	}
	t.writes, t.pending[string(w.key)] = append(t.writes, w), w
	return nil
}

// ScanView says when a scan reads.
type ScanView uint8

// The views.
const (
	// AtSnapshot is an ordinary read.
	AtSnapshot ScanView = iota
	// Latest reads at a fresh timestamp and is never checked: for DDL and the catalog, under a lock (S2).
	Latest
	// Guarded reads at a fresh timestamp, and Commit checks at every level that the part read is unchanged: for a parent's check (T4).
	Guarded
)

// ScanOptions shape a scan.
type ScanOptions struct {
	Reverse bool
	View    ScanView
	// Hint is how many pairs the caller expects to need; zero if unknown. Later batches grow.
	Hint int
}

// An Iterator yields a scan's pairs in batches. It holds nothing that needs closing. It keeps the
// timestamp and the Step of its creation, and may be used across statements, by a cursor.
type Iterator struct {
	tree    *btree.BTreeG[Pair]
	span    Span
	reverse bool
}

// Scan reads span, merged with the transaction's writes up to its last Step.
func (t *Txn) Scan(span Span, opts ScanOptions) *Iterator {
	tree := t.tree().Copy()
	if opts.View != AtSnapshot {
		tree = t.db.data.Copy()
		for _, w := range t.writes[:t.stepped] {
			w.apply(tree, 0)
		}
	}
	return &Iterator{tree, Span{bytes.Clone(span.Start), bytes.Clone(span.End)}, opts.Reverse}
}

// Next returns the next batch, or an empty one at the end. The slice, but not the bytes, may be reused by the next call.
func (it *Iterator) Next(context.Context) ([]Pair, error) {
	var out []Pair
	if it.reverse {
		end := it.span.End
		it.tree.Descend(Pair{Key: end}, func(p Pair) bool {
			if bytes.Compare(p.Key, it.span.Start) < 0 {
				return false
			}
			if !bytes.Equal(p.Key, end) {
				out, it.span.End = append(out, p), p.Key
			}
			return len(out) < 100
		})
		return out, nil
	}
	it.tree.Ascend(Pair{Key: it.span.Start}, func(p Pair) bool {
		if bytes.Compare(p.Key, it.span.End) >= 0 {
			return false
		}
		out = append(out, p)
		return len(out) < 100
	})
	if len(out) > 0 {
		it.span.Start = append(bytes.Clone(out[len(out)-1].Key), 0)
	}
	return out, nil
}

// LockObject takes a lock until the transaction ends, or rolls back to an earlier savepoint.
// Retaking one is nearly free. SkipLocked is as NoWait.
func (t *Txn) LockObject(_ context.Context, object Object, mode ObjectMode, _ Wait) error {
	if mode > RowExclusive {
		t.strong = append(t.strong, object)
	}
	return nil
}

// NoteExplicitLock says that the client has just asked for a lock (FOR UPDATE, LOCK, advisory), so that
// later reads must not miss what was committed before it was granted (T3).
func (t *Txn) NoteExplicitLock() {}

// A Savepoint marks a point in a transaction. It needs no release.
type Savepoint struct{ writes int }

// Savepoint marks the present.
func (t *Txn) Savepoint() Savepoint { return Savepoint{len(t.writes)} }

// RollbackTo undoes the writes and gives back the locks since point, which stays valid.
func (t *Txn) RollbackTo(point Savepoint) {
	t.writes, t.view, t.stepped = t.writes[:point.writes], nil, 0
	t.Step()
}

// A Loader fills storage that nobody else can see (T9).
type Loader struct {
	t    *Txn
	seen map[string]bool
}

// Load returns a loader, for keys in any order, in spans that nothing has written to before.
// What it writes is visible at once at every snapshot, and no rollback undoes it: the caller
// makes it reachable with an ordinary write, and never uses the spans again if that is undone.
func (t *Txn) Load() *Loader { return &Loader{t, map[string]bool{}} }

// Add loads a pair. Add or Finish returns a *DuplicateError if a key is given twice.
func (l *Loader) Add(_ context.Context, key, value []byte) error {
	if l.seen[string(key)] {
		return &DuplicateError{bytes.Clone(key)}
	}
	l.seen[string(key)] = true
	p := Pair{bytes.Clone(key), bytes.Clone(value), 1}
	l.t.db.data.Set(p)
	l.t.tree().Set(p)
	return nil
}

// Finish returns once every pair is durable. A loader that is given up needs no call.
func (l *Loader) Finish(context.Context) error { return nil }

// Commit ends the transaction. On any error but ErrOutcomeUnknown it has rolled back.
func (t *Txn) Commit(context.Context) error {
	at := t.db.Now()
	t.db.mu.Lock()
	for _, w := range t.writes {
		w.apply(t.db.data, at)
	}
	t.db.mu.Unlock()
	t.Rollback()
	return nil
}

// Rollback ends the transaction, if it has not ended.
func (t *Txn) Rollback() {
	for _, object := range t.strong {
		for _, f := range t.db.invalidate {
			f(object)
		}
	}
	*t = Txn{db: t.db}
}

// Run runs f in a transaction of its own and commits, retrying after conflicts. It is for the database's own work.
func (db *DB) Run(ctx context.Context, f func(*Txn) error) error {
	t := db.NewSession().Begin(Options{})
	defer t.Rollback()
	if err := t.Statement(ctx, func() error { return f(t) }); err != nil {
		return err
	}
	return t.Commit(ctx)
}
