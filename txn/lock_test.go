package txn_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/txn"
)

// oneDeadlocks checks that exactly one of two waits is broken, and that the other then ends well.
func (w *world) oneDeadlocks(first, second <-chan error) {
	w.t.Helper()
	a, b := <-first, <-second
	if a != nil {
		a, b = b, a
	}
	w.must(a)
	w.fails(b, txn.ErrDeadlock)
}

// T2.
func TestRowLocks(t *testing.T) {
	w := newWorld(t)
	w.run("writers go in order of arrival", func(w *world) {
		holder := w.begin(0, repeatable)
		w.must(holder.set("b1=0"))
		var results []<-chan error
		for i := 1; i <= 4; i++ {
			c := w.begin(i%3, repeatable)
			results = append(results, start(func() error { return c.setAndCommit("b1=+" + strconv.Itoa(i)) }))
			w.awaitQueued(i)
		}
		w.must(holder.commit())
		for _, result := range results {
			w.must(<-result)
		}
		w.holds(2, "b1=01234")
	})
	w.run("NOWAIT, SKIP LOCKED, a timeout and a cancel end a wait", func(w *world) {
		w.store("b1=0 b2=0")
		w.begin(0, repeatable).locks("b1", txn.ForShare, "0")
		c := w.begin(2, repeatable)
		_, err := c.lock("b1", txn.ForUpdate, txn.NoWait)
		w.fails(err, txn.ErrLockUnavailable)

		values := make([]txn.Value, 2)
		w.must(c.LockMany(w.t.Context(), [][]byte{[]byte("b2"), []byte("b1")}, txn.ForUpdate, txn.SkipLocked, values))
		w.equal(text(values[0])+text(values[1]), "0"+absent)

		point := c.Savepoint()
		ctx, cancel := context.WithCancel(w.t.Context())
		result := start(func() error {
			_, err := c.Lock(ctx, []byte("b1"), txn.ForUpdate, txn.Block)
			return err
		})
		w.awaitQueued(1)
		cancel()
		w.fails(<-result, context.Canceled)
		c.RollbackTo(point)
		w.awaitQueued(0)

		c.session.SetLockTimeout(10 * time.Millisecond)
		w.fails(c.set("b1=1"), txn.ErrLockTimeout)
	})
	w.run("a savepoint gives back the later locks", func(w *world) {
		c, other := w.begin(0, repeatable), w.begin(2, repeatable)
		c.locks("b1", txn.ForShare, absent)
		point := c.Savepoint()
		w.must(c.set("b1=1 c1=1"))
		c.RollbackTo(point)
		other.locks("c1", txn.ForUpdate, absent)
		other.locks("b1", txn.ForShare, absent)
		_, err := other.lock("b1", txn.ForUpdate, txn.NoWait)
		w.fails(err, txn.ErrLockUnavailable)
	})
	w.run("a blind write queues behind a lock", func(w *world) {
		holder, blind := w.begin(0, repeatable), w.begin(2, repeatable)
		w.must(holder.set("b1=holder"))
		w.must(blind.put("b1", "blind"))
		result := start(blind.commit)
		w.awaitQueued(1)
		w.must(holder.commit())
		w.must(<-result)
		w.holds(1, "b1=blind")
	})
	w.run("a commit that is canceled in a queue has no effect", func(w *world) {
		holder, blind := w.begin(0, repeatable), w.begin(2, repeatable)
		holder.locks("b1", txn.ForUpdate, absent)
		w.must(errors.Join(blind.put("a1", "blind"), blind.put("b1", "blind")))
		ctx, cancel := context.WithCancel(w.t.Context())
		result := start(func() error { return blind.Commit(ctx) })
		w.awaitQueued(1)
		cancel()
		w.fails(<-result, context.Canceled)
		holder.Rollback()
		w.holds(1, "")
	})
	w.run("a deadlock across nodes has one victim", func(w *world) {
		first, second := w.begin(0, repeatable), w.begin(1, repeatable)
		w.must(first.set("b1=+1"))
		w.must(second.set("c1=+2"))
		survivor := start(func() error { return first.setAndCommit("c1=+1") })
		w.awaitQueued(1)
		w.fails(second.setAndCommit("b1=+2"), txn.ErrDeadlock)
		w.must(<-survivor)
		w.holds(2, "b1=1 c1=1")
	})
	w.run("a deadlock of a row and a table has one victim", func(w *world) {
		first, second := w.begin(0, repeatable), w.begin(1, repeatable)
		w.must(first.set("c1=1"))
		w.must(second.LockObject(w.t.Context(), table, txn.AccessShare, txn.Block))
		w.oneDeadlocks(start(func() error { return second.setAndCommit("c1=2") }), start(func() error {
			defer first.Rollback()
			return first.LockObject(w.t.Context(), table, txn.AccessExclusive, txn.Block)
		}))
	})
	w.run("a deadlock through a prepare ends", func(w *world) {
		holder, blind := w.begin(0, repeatable), w.begin(2, repeatable)
		w.must(holder.set("b1=holder"))
		w.must(errors.Join(blind.put("a1", "blind"), blind.put("b1", "blind")))
		result := start(blind.commit)
		w.awaitQueued(1)
		w.must(holder.setAndCommit("a1=holder"))
		w.must(<-result)
		w.holds(1, "a1=blind b1=blind")
	})
	w.run("the locks of a dead gateway are freed", func(w *world) {
		w.must(w.begin(0, repeatable).set("b1=dead"))
		w.CutPower(0)
		w.must(w.begin(2, repeatable).setAndCommit("b1=+alive"))
		w.Start(0)
		w.holds(0, "b1=alive")
	})
}

var table = txn.Object{Class: 1, ID: 1}

// S1 and C3.
func TestObjectLocks(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	w.run("modes conflict across nodes as in PostgreSQL", func(w *world) {
		for held, row := range []string{
			".......X", "......XX", "....XXXX", "...XXXXX", "..XX.XXX", "..XXXXXX", ".XXXXXXX", "XXXXXXXX",
		} {
			holder, got := w.begin(held%3, repeatable), ""
			w.must(holder.LockObject(ctx, table, txn.ObjectMode(held+1), txn.Block))
			for asked := txn.AccessShare; asked <= txn.AccessExclusive; asked++ {
				c := w.begin((held+1)%3, repeatable)
				if err := c.LockObject(ctx, table, asked, txn.NoWait); err == nil {
					got += "."
				} else if errors.Is(err, txn.ErrLockUnavailable) {
					got += "X"
				}
				c.Rollback()
			}
			holder.Rollback()
			w.equal(got, row)
		}
	})
	w.run("every node invalidates before the commit returns", func(w *world) {
		var invalidated [3]atomic.Bool
		for i := range invalidated {
			w.DB(i).OnInvalidate(func(object txn.Object) { invalidated[i].CompareAndSwap(false, object == table) })
		}
		c := w.begin(1, repeatable)
		w.must(c.LockObject(ctx, table, txn.AccessExclusive, txn.Block))
		w.must(c.setAndCommit("a1=1"))
		for i := range invalidated {
			if !invalidated[i].Load() {
				w.t.Errorf("node %d kept its caches", i)
			}
		}
	})
	w.run("a session's lock stacks and outlives its transactions", func(w *world) {
		holder, other := w.begin(0, repeatable), w.begin(1, repeatable)
		for range 2 {
			w.must(holder.session.LockObject(ctx, table, txn.Exclusive, txn.Block))
		}
		w.must(holder.commit())
		for range 2 {
			w.fails(other.LockObject(ctx, table, txn.Exclusive, txn.NoWait), txn.ErrLockUnavailable)
			holder.session.UnlockObject(table, txn.Exclusive)
		}
		w.must(other.LockObject(ctx, table, txn.Exclusive, txn.NoWait))
	})
	w.run("a node that joins learns the locks that are held", func(w *world) {
		w.Stop(2)
		w.must(w.begin(0, repeatable).LockObject(ctx, table, txn.AccessExclusive, txn.Block))
		w.Start(2)
		w.fails(w.begin(2, repeatable).LockObject(ctx, table, txn.AccessShare, txn.NoWait), txn.ErrLockUnavailable)
	})
	w.run("a member that lapsed commits nothing under its old locks", func(w *world) {
		writer, holder, ddl := w.begin(2, repeatable), w.begin(2, repeatable), w.begin(0, repeatable)
		w.must(holder.session.LockObject(ctx, txn.Object{Class: 2}, txn.Exclusive, txn.Block))
		w.must(writer.LockObject(ctx, table, txn.RowExclusive, txn.Block))
		w.must(writer.set("a1=1"))
		w.Isolate(2)
		w.must(ddl.LockObject(ctx, table, txn.AccessExclusive, txn.Block))
		ddl.Rollback()
		w.Reconnect(2)
		w.fails(writer.commit(), txn.ErrSerialization)
		_, err := holder.read("a1")
		w.fails(err, txn.ErrLocksLost)
		w.holds(2, "")
	})
}
