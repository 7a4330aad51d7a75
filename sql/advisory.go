package sql

import (
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/monitor"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

type advisoryLock struct {
	object txn.Object
	mode   txn.ObjectMode
}

// advisoryLocks keeps a statement that restarts from stacking the session's locks a second time.
type advisoryLocks struct {
	taken []advisoryLock // by this run of the statement
	spare []advisoryLock // by earlier runs, and not asked for again yet
}

func (a *advisoryLocks) restart() { a.spare, a.taken = append(a.spare, a.taken...), a.taken[:0] }

func (s *Session) settleAdvisoryLocks() {
	for _, l := range s.advisory.spare {
		s.store.UnlockObject(l.object, l.mode)
	}
	s.advisory = advisoryLocks{}
}

func (s *Session) lockForSession(l advisoryLock, wait txn.Wait) error {
	a := &s.advisory
	s.tx.repeatable = false
	if i := slices.Index(a.spare, l); i >= 0 {
		a.spare = slices.Delete(a.spare, i, i+1)
	} else if err := s.store.LockObject(s.Context(), l.object, l.mode, wait); err != nil {
		return err
	}
	a.taken = append(a.taken, l)
	return nil
}

func (s *Session) unlockForSession(l advisoryLock) (bool, error) {
	if i := slices.Index(s.advisory.taken, l); i >= 0 {
		s.advisory.taken = slices.Delete(s.advisory.taken, i, i+1)
	} else if err := s.commitToStatement(); err != nil {
		return false, err
	}
	held := s.store.UnlockObject(l.object, l.mode)
	if !held {
		s.warn(pgerr.Warning, "you don't own this advisory lock")
	}
	return held, nil
}

func (s *Session) unlockAdvisoryLocks() {
	s.tx.repeatable, s.advisory = false, advisoryLocks{}
	s.store.UnlockObjects()
}

func (s *Session) advisoryLock(args []types.Value, mode txn.ObjectMode) advisoryLock {
	object := txn.Object{Class: monitor.AdvisoryClass, Scope: uint32(s.database), ID: uint64(args[0].Int())}
	if len(args) == 2 {
		object.Class, object.ID = monitor.AdvisoryPairClass, object.ID<<32|uint64(uint32(args[1].Int()))
	}
	return advisoryLock{object, mode}
}

var void = types.NewText("")

func declareAdvisoryLocks(t *builtin.Table) {
	t.Func("pg_advisory_unlock_all() void volatile", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
		s.unlockAdvisoryLocks()
		return void, nil
	}))
	for _, key := range []string{"(int8)", "(int4, int4)"} {
		for _, kind := range []struct {
			suffix string
			mode   txn.ObjectMode
		}{{"", txn.Exclusive}, {"_shared", txn.Share}} {
			tail := kind.suffix + key
			t.Func("pg_advisory_lock"+tail+" void volatile", advisoryLocker(kind.mode, txn.Block, true))
			t.Func("pg_advisory_xact_lock"+tail+" void volatile", advisoryLocker(kind.mode, txn.Block, false))
			t.Func("pg_try_advisory_lock"+tail+" bool volatile", advisoryLocker(kind.mode, txn.NoWait, true))
			t.Func("pg_try_advisory_xact_lock"+tail+" bool volatile", advisoryLocker(kind.mode, txn.NoWait, false))
			t.Func("pg_advisory_unlock"+tail+" bool volatile", onSession(func(s *Session, args []types.Value) (types.Value, error) {
				held, err := s.unlockForSession(s.advisoryLock(args, kind.mode))
				return types.NewBool(held), err
			}))
		}
	}
}

func advisoryLocker(mode txn.ObjectMode, wait txn.Wait, forSession bool) builtin.Scalar {
	return onSession(func(s *Session, args []types.Value) (_ types.Value, err error) {
		if l := s.advisoryLock(args, mode); forSession {
			err = s.lockForSession(l, wait)
		} else {
			err = s.tx.store.LockObject(s.Context(), l.object, l.mode, wait)
		}
		switch {
		case errors.Is(err, txn.ErrLockUnavailable):
			return types.NewBool(false), nil
		case err != nil:
			return types.Null, err
		}
		if s.tx.store.NoteExplicitLock(); wait == txn.Block {
			return void, nil
		}
		return types.NewBool(true), nil
	})
}
