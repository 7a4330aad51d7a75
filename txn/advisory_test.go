package txn_test

import (
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/txn"
)

// holdsAtHome takes and frees advisory locks through a node until one stays there, and returns that with its holder.
func (w *world) holdsAtHome(node int) (holder *txn.Session, object txn.Object) {
	w.t.Helper()
	holder, object = w.begin(node, repeatable).session, txn.Object{Class: txn.Advisory, ID: uint64(node)}
	w.Eventually("the node is the home of advisory locks", func() bool {
		for range 200 {
			w.must(holder.LockObject(w.t.Context(), object, txn.Exclusive, txn.Block))
			locks, _ := w.DB((node + 1) % 3).Locks()
			if !slices.ContainsFunc(locks, func(l txn.ObjectLock) bool { return l.Object == object }) {
				return true
			}
			holder.UnlockObjects()
		}
		return false
	})
	return holder, object
}

func TestAdvisoryLocksAtHome(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	holder, object := w.holdsAtHome(0)
	other, theirs := w.begin(1, repeatable).session, txn.Object{Class: txn.Advisory, ID: 9}
	for range 300 { // Enough to make it want to be the home.
		w.fails(other.LockObject(ctx, object, txn.Share, txn.NoWait), txn.ErrLockUnavailable)
	}
	w.must(other.LockObject(ctx, theirs, txn.Share, txn.NoWait))
	w.fails(holder.LockObject(ctx, theirs, txn.Exclusive, txn.NoWait), txn.ErrLockUnavailable)
	other.UnlockObjects()
	w.Stop(2)
	w.Start(2)
	w.fails(w.begin(2, repeatable).LockObject(ctx, object, txn.Exclusive, txn.NoWait), txn.ErrLockUnavailable)
	holder.UnlockObjects()

	// The home moves to where it is used, and is lost with its node's membership.
	holder, object = w.holdsAtHome(1)
	late, heir := w.begin(1, repeatable), w.begin(0, repeatable)
	late.sees("a1", absent)
	w.fails(heir.LockObject(ctx, object, txn.Exclusive, txn.NoWait), txn.ErrLockUnavailable)
	w.Isolate(1)
	w.must(heir.LockObject(ctx, object, txn.Exclusive, txn.Block))
	w.must(heir.LockObject(ctx, theirs, txn.Exclusive, txn.Block))
	w.Reconnect(1)
	if err := late.LockObject(ctx, theirs, txn.Exclusive, txn.NoWait); err == nil {
		t.Error("a home that had lapsed granted a lock that another holds")
	}
	w.fails(holder.LockObject(ctx, theirs, txn.Exclusive, txn.NoWait), txn.ErrLocksLost)
}
