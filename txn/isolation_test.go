package txn_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/txn"
)

// T1 and C1.
func TestReads(t *testing.T) {
	w := newWorld(t)
	w.run("an acknowledged commit is visible through every node", func(w *world) {
		for i := range 30 {
			n := strconv.Itoa(i)
			w.must(w.begin(i%3, repeatable).setAndCommit("a1=" + n + " b1=" + n + " c1=" + n))
			w.holds((i+1+i/3)%3, "a1="+n+" b1="+n+" c1="+n)
		}
	})
	w.run("a snapshot stays put", func(w *world) {
		w.store("a1=0 b1=0 c1=0")
		c := w.begin(1, repeatable)
		c.sees("a1", "0")
		w.store("a1=1 b1=- c2=1")
		w.equal(c.scan("a", "d", txn.AtSnapshot), "a1=0 b1=0 c1=0")
		w.equal(c.scan("a", "d", txn.Latest), "a1=1 c1=0 c2=1")
		w.must(c.commit())
	})
	w.run("READ COMMITTED takes a snapshot for each statement", func(w *world) {
		c := w.begin(1, committed)
		c.sees("a1", absent)
		w.store("a1=1")
		c.sees("a1", "1")
	})
	w.run("a read neither waits for a lock nor sees its write", func(w *world) {
		w.store("b1=0")
		writer := w.begin(0, repeatable)
		w.must(writer.set("b1=1"))
		w.holds(2, "b1=0")
		writer.Rollback()
		w.holds(2, "b1=0")
	})
	w.run("an imported snapshot is the exporter's", func(w *world) {
		exporter, importer := w.begin(0, repeatable), w.begin(2, repeatable)
		at, err := exporter.ExportSnapshot(w.t.Context())
		w.must(err)
		w.store("b1=1")
		w.must(importer.ImportSnapshot(w.t.Context(), at))
		importer.sees("b1", absent)
		w.fails(exporter.set("b1=2"), txn.ErrSerialization)
		w.fails(w.begin(1, repeatable).ImportSnapshot(w.t.Context(), 2*at), txn.ErrSerialization)
	})
}

// T3.
func TestMovingUp(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	// behind returns a transaction that has read a1 and missed a change of b1.
	behind := func(w *world, options txn.Options) *client {
		w.store("a1=0 b1=0")
		c := w.begin(2, options)
		c.sees("a1", "0")
		w.store("b1=1")
		return c
	}
	w.run("moves if earlier reads still hold", func(w *world) {
		w.must(behind(w, serializable).setAndCommit("b1=+2"))
		w.holds(1, "a1=0 b1=12")
	})
	w.run("refuses if an earlier read has changed", func(w *world) {
		c := behind(w, repeatable)
		w.store("a1=1")
		w.fails(c.set("b1=+2"), txn.ErrSerialization)
	})
	w.run("refuses if an earlier scan has a phantom", func(w *world) {
		c := behind(w, repeatable)
		w.equal(c.scan("a5", "b", txn.AtSnapshot)+c.scan("b5", "c5", txn.AtSnapshot), "")
		w.store("c1=1")
		w.fails(c.set("b1=+2"), txn.ErrSerialization)
	})
	w.run("runs a statement that has read again, without its writes", func(w *world) {
		c := behind(w, repeatable)
		var seen string
		w.must(c.do(func() error {
			value, err := c.Get(ctx, []byte("b1"))
			w.must(err)
			seen += text(value)
			w.must(c.put("c"+text(value), "x"))
			return c.set("b1=+2")
		}))
		w.equal(seen, "01")
		w.must(c.commit())
		w.holds(0, "a1=0 b1=12 c1=x")
	})
	w.run("refuses once the statement has sent rows", func(w *world) {
		c := behind(w, repeatable)
		w.fails(c.do(func() error {
			c.sees("b1", "0")
			w.must(c.Publish(ctx))
			return c.set("b1=+2")
		}), txn.ErrSerialization)
	})
	w.run("a read after an explicit lock misses nothing from before it", func(w *world) {
		c := behind(w, repeatable)
		c.NoteExplicitLock()
		c.sees("b1", "1")
	})
	w.run("a change after an explicit lock moves nothing", func(w *world) {
		c := behind(w, repeatable)
		c.NoteExplicitLock()
		w.store("c1=1")
		c.sees("c1", absent)
	})
	w.run("a scan that has not begun moves with its statement", func(w *world) {
		c := w.begin(2, committed)
		var pairs []txn.Pair
		runs := 0
		w.must(c.do(func() (err error) {
			_, err = c.Snapshot(ctx)
			w.must(err)
			it := c.Scan(txn.PrefixSpan([]byte("a")), txn.ScanOptions{})
			if runs++; runs == 1 {
				w.store("a1=1 b1=1")
			}
			if err := c.set("b1=+2"); err != nil {
				return err
			}
			pairs, err = drain(w.t, it)
			return err
		}))
		w.equal(format(pairs), "a1=1")
	})

	// Each of these reads a1 with no lock that keeps it still.
	for name, read := range map[string]func(*world) *client{
		"FOR KEY SHARE": func(w *world) *client {
			c := w.begin(2, repeatable)
			c.locks("a1", txn.ForKeyShare, "0")
			return c
		},
		"optimistically": func(w *world) *client {
			c := w.begin(2, optimistic)
			c.locks("a1", txn.ForUpdate, "0")
			return c
		},
		"before a rollback to a savepoint": func(w *world) *client {
			c := w.begin(2, repeatable)
			point := c.Savepoint()
			c.locks("a1", txn.ForUpdate, "0")
			c.RollbackTo(point)
			return c
		},
	} {
		w.run("refuses if a row has changed that was read "+name, func(w *world) {
			w.store("a1=0")
			c := read(w)
			w.store("a1=1 b1=1")
			w.fails(c.set("b1=+2"), txn.ErrSerialization)
		})
	}
}

// T4.
func TestValidation(t *testing.T) {
	w := newWorld(t)
	for name, level := range map[string]struct {
		options txn.Options
		want    error
	}{"REPEATABLE READ allows": {repeatable, nil}, "SERIALIZABLE refuses": {serializable, txn.ErrSerialization}} {
		w.run(name+" write skew", func(w *world) {
			first, second := w.begin(0, level.options), w.begin(1, level.options)
			first.sees("b1", absent)
			second.sees("c1", absent)
			w.must(first.setAndCommit("c1=1"))
			w.fails(second.setAndCommit("b1=1"), level.want)
		})
		w.run(name+" a phantom in a range that is not written", func(w *world) {
			c := w.begin(1, level.options)
			w.equal(c.scan("b", "d", txn.AtSnapshot), "")
			w.store("c1=1")
			w.fails(c.setAndCommit("a1=1"), level.want)
		})
		w.run(name+" a change of a row read FOR KEY SHARE", func(w *world) {
			w.store("c1=0")
			c := w.begin(1, level.options)
			c.locks("c1", txn.ForKeyShare, "0")
			w.store("c1=1")
			w.fails(c.setAndCommit("a1=1"), level.want)
		})
	}
	w.run("a read-only transaction never aborts", func(w *world) {
		c := w.begin(1, serializable)
		c.sees("a1", absent)
		w.store("a1=1")
		w.must(c.commit())
	})
	w.run("a commit that waits for a lock can be given up", func(w *world) {
		holder := w.begin(0, repeatable)
		holder.locks("a1", txn.ForUpdate, absent)
		for node, keys := range []string{"a1=x", "a1=x", "a1=x b1=x"} {
			c := w.begin(node, optimistic)
			w.must(c.set(keys))
			ctx, cancel := context.WithCancel(w.t.Context())
			commit := start(func() error { return c.Commit(ctx) })
			w.awaitQueued(1)
			cancel()
			w.fails(<-commit, context.Canceled)
			w.awaitQueued(0)
		}
		c := w.begin(1, optimistic)
		c.session.SetLockTimeout(10 * time.Millisecond)
		w.must(c.put("a1", "x"))
		w.fails(c.commit(), txn.ErrLockTimeout)
		holder.Rollback()
		w.holds(2, "")
	})
	w.run("of two optimistic writers the first to commit wins", func(w *world) {
		first, second := w.begin(0, optimistic), w.begin(1, optimistic)
		w.must(first.set("c1=+1"))
		w.must(second.set("b1=2 c1=+2"))
		w.must(first.commit())
		w.fails(second.commit(), txn.ErrSerialization)
		w.holds(2, "c1=1")
	})

	for name, options := range map[string]txn.Options{"READ COMMITTED": committed, "REPEATABLE READ": repeatable} {
		w.run("a lost lock loses no update under "+name, func(w *world) {
			c := w.begin(1, options)
			w.must(c.set("a1=+1 c1=+1"))
			w.loseLocks()
			w.store("c1=+2")
			w.fails(c.commit(), txn.ErrSerialization)
			w.holds(2, "c1=2")
		})
		w.run("a lost lock allows no duplicate under "+name, func(w *world) {
			c := w.begin(1, options)
			c.claims("c1", txn.ForUpdate, absent)
			w.must(c.put("c1", "1"))
			w.loseLocks()
			w.store("c1=2")
			w.fails(c.commit(), txn.ErrSerialization)
		})
	}
	w.run("a lost lock that nobody took costs nothing", func(w *world) {
		c := w.begin(1, repeatable)
		w.must(c.set("a1=1 c1=1"))
		w.loseLocks()
		w.must(c.commit())
		w.holds(2, "a1=1 c1=1")
	})
	w.run("a reader that moved up over a lost lock fails", func(w *world) {
		c := w.begin(1, repeatable)
		c.locks("a1", txn.ForShare, absent)
		w.loseLocks()
		w.store("a1=1 c1=1")
		c.locks("c1", txn.ForShare, "1")
		w.fails(c.commit(), txn.ErrSerialization)
	})

	// The parent is a1, and its children are the keys that begin with c.
	addChild := func(w *world) *client {
		c := w.begin(1, committed)
		c.claims("a1", txn.ForKeyShare, "parent")
		w.must(c.put("c1", "child"))
		return c
	}
	deleteParent := func(w *world) *client {
		c := w.begin(2, committed)
		w.must(c.set("a1=-"))
		w.equal(c.scan("c", "d", txn.Guarded), "")
		return c
	}
	w.run("a child does not conflict with an update of its parent", func(w *world) {
		w.store("a1=parent")
		child := addChild(w)
		w.store("a1=changed")
		w.must(child.commit())
	})
	w.run("a child that lost its lock meets the deletion of its parent", func(w *world) {
		w.store("a1=parent")
		child := addChild(w)
		w.loseLocks()
		w.must(deleteParent(w).commit())
		w.fails(child.commit(), txn.ErrSerialization)
		w.holds(0, "")
	})
	w.run("a parent that lost its lock meets a new child", func(w *world) {
		w.store("a1=parent")
		parent := deleteParent(w)
		w.loseLocks()
		w.must(addChild(w).commit())
		w.fails(parent.commit(), txn.ErrSerialization)
		w.holds(0, "a1=parent c1=child")
	})
	w.run("a parent that lost its lock and has no child commits", func(w *world) {
		w.store("a1=parent")
		parent := deleteParent(w)
		w.loseLocks()
		w.must(parent.commit())
		w.holds(0, "")
	})
}
