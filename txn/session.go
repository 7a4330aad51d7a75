package txn

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/system"
)

// A Session runs one transaction at a time, and owns locks.
type Session struct {
	db          *DB
	id          uint64
	txn         Txn
	begun       uint64        // counts transactions
	open        atomic.Uint64 // the number of the open one, or zero; the janitor reads it
	oldest      atomic.Int64  // the earliest time at which the open one may read, or zero (R5)
	lockTimeout time.Duration
	marks       lock.Mark

	owner lock.Owner // of its own locks
	locks map[objectLock]*sessionLock
}

type objectLock struct {
	object Object
	mode   ObjectMode
}

type sessionLock struct {
	mark  lock.Mark
	count int
}

// NewSession returns a session, which the caller must Close.
func (db *DB) NewSession() *Session {
	s := &Session{db: db, id: rand.Uint64()}
	s.txn.db, s.txn.session = db, s
	db.mu.Lock()
	defer db.mu.Unlock()
	db.sessions[s.id] = s
	return s
}

// Close rolls back any open transaction and releases the session's locks.
func (s *Session) Close() {
	s.txn.Rollback()
	s.UnlockObjects()
	s.db.mu.Lock()
	defer s.db.mu.Unlock()
	delete(s.db.sessions, s.id)
}

// Begin starts a transaction. It does no I/O and allocates nothing: the Txn is
// the session's, and is valid until Commit or Rollback. The snapshot is taken by
// the first read, so take table locks before reading.
func (s *Session) Begin(opts Options) *Txn {
	t := &s.txn
	t.Rollback()
	s.begun++
	s.open.Store(s.begun)
	t.progress = progress{options: opts, owner: lock.Owner{Node: s.db.cluster.Self(), Session: s.id, Txn: s.begun}}
	return t
}

// SetLockTimeout bounds each lock wait. Zero means no bound.
func (s *Session) SetLockTimeout(d time.Duration) { s.lockTimeout = d }

func (s *Session) limitWait(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.lockTimeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, s.lockTimeout, ErrLockTimeout)
}

func (s *Session) nextMark() lock.Mark {
	s.marks++
	return s.marks
}

// lease returns now, under this node's membership, which must be the one that the session's locks were taken in.
func (s *Session) lease(ctx context.Context) (Timestamp, system.Lease, error) {
	now, lease, err := s.db.cluster.Snapshot(ctx)
	if err == nil && len(s.locks) > 0 && lease.Member.Epoch != s.owner.Epoch {
		err = ErrLocksLost
	}
	return now, lease, translate(err)
}

// acquire takes an object lock, and leaves no trace of a request that fails.
func (s *Session) acquire(ctx context.Context, owner lock.Owner, l objectLock, wait Wait) (lock.Mark, error) {
	ctx, cancel := s.limitWait(ctx)
	defer cancel()
	mark := s.nextMark()
	err := s.db.objects.Acquire(ctx, l.object, lock.Claim{Owner: owner, Mode: lock.Mode(l.mode), Mark: mark}, wait == Block)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil && l.mode.Strong() {
		s.db.objects.Release(owner, lock.Marks{First: mark, Last: mark}, true)
	}
	return mark, translate(err)
}

// LockObject takes a lock that outlives transactions. Calls stack.
func (s *Session) LockObject(ctx context.Context, object Object, mode ObjectMode, wait Wait) error {
	_, lease, err := s.lease(ctx)
	if err != nil {
		return err
	}
	l := objectLock{object, mode}
	if held := s.locks[l]; held != nil {
		held.count++
		return nil
	}
	s.owner = lock.Owner{Node: lease.Member.Node, Epoch: lease.Member.Epoch, Session: s.id}
	mark, err := s.acquire(ctx, s.owner, l, wait)
	if err != nil {
		return err
	}
	if s.locks == nil {
		s.locks = map[objectLock]*sessionLock{}
	}
	s.locks[l] = &sessionLock{mark, 1}
	_, _, err = s.lease(ctx)
	return err
}

// Attend has a new session hold object in AccessShare, and nothing else. That concerns this node alone, so a node that
// is cut off grants it without a lease, and its clients can still connect to read the past.
func (s *Session) Attend(ctx context.Context, object Object) error {
	if !s.db.cluster.CutOff() {
		return s.LockObject(ctx, object, AccessShare, Block)
	}
	l := objectLock{object, AccessShare}
	s.owner = lock.Owner{Node: s.db.cluster.Self(), Session: s.id}
	mark, err := s.acquire(ctx, s.owner, l, Block)
	if err == nil {
		s.locks = map[objectLock]*sessionLock{l: {mark, 1}}
	}
	return err
}

// UnlockObject undoes one LockObject, and reports whether there was one.
func (s *Session) UnlockObject(object Object, mode ObjectMode) bool {
	l := objectLock{object, mode}
	held := s.locks[l]
	if held == nil {
		return false
	}
	if held.count--; held.count == 0 {
		delete(s.locks, l)
		s.db.objects.Release(s.owner, lock.Marks{First: held.mark, Last: held.mark}, mode.Strong())
	}
	return true
}

// UnlockObjects undoes every LockObject.
func (s *Session) UnlockObjects() {
	if len(s.locks) == 0 {
		return
	}
	strong := false
	for l := range s.locks {
		strong = strong || l.mode.Strong()
	}
	s.locks = nil
	s.db.objects.Release(s.owner, lock.Marks{Last: s.marks}, strong)
}
