package txn_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

// In a staging world, node 0 stages its buffer before nearly every step, node 1
// after a few rows, and node 2 at the usual size.
const eager, sometimes, buffering = 0, 1, 2

func newStagingWorld(t *testing.T) *world {
	t.Parallel()
	hooks := new(sync.Map)
	w := &world{t: t, hooks: hooks, Cluster: testcluster.New(t, 3, func(i int, config *node.Config) {
		config.StageAt, config.LogEntries = [...]int{eager: 1, sometimes: 900, buffering: 0}[i], 32
		config.CommitStep = func(step txn.Step) {
			if hook, ok := hooks.LoadAndDelete(step); ok {
				hook.(func(int))(i)
			}
		}
	})}
	w.placeRanges()
	return w
}

// stages returns a request to remove each idle stage on the running nodes.
func (w *world) stages() (removals []*wire.StageBatch) {
	for i := range 3 {
		if w.Node(i) == nil {
			continue
		}
		for _, r := range w.Node(i).Store.Replicas() {
			for _, stage := range r.Stages() {
				removals = append(removals, &wire.StageBatch{Stage: stage, Start: r.Span().Start, Remove: true})
			}
		}
	}
	return removals
}

func (w *world) awaitNoStages() {
	w.t.Helper()
	w.Eventually("no stage is left", func() bool { return len(w.stages()) == 0 })
}

// stage makes an eager client stage all that it has buffered.
func (c *client) stage() {
	c.w.t.Helper()
	c.w.must(c.Claim(c.w.t.Context(), nil, txn.ForUpdate, nil))
}

func (c *client) stages(assignments string) {
	c.w.t.Helper()
	c.w.must(c.set(assignments))
	c.stage()
}

// refused reports whether another transaction finds key locked.
func (w *world) refused(key string, mode txn.LockMode) bool {
	w.t.Helper()
	c := w.begin(buffering, committed)
	defer c.Rollback()
	_, err := c.lock(key, mode, txn.NoWait)
	if !errors.Is(err, txn.ErrLockUnavailable) {
		w.must(err)
	}
	return err != nil
}

func (w *world) locked(key string, mode txn.LockMode, want bool) {
	w.t.Helper()
	if got := w.refused(key, mode); got != want {
		w.t.Fatalf("a lock on %s in mode %d is refused: %v, want %v", key, mode, got, want)
	}
}

// play runs a seeded script, and returns all that it saw. The last line is the final state.
func (c *client) play(seed uint64, disturb func()) (seen []string) {
	w, ctx, random := c.w, c.w.t.Context(), rand.New(rand.NewPCG(seed, 8))
	key := func() []byte { return fmt.Appendf(nil, "%c%d", 'a'+random.IntN(3), random.IntN(8)) }
	keys := func() [][]byte { return [][]byte{key(), key(), key(), key()}[:1+random.IntN(4)] }
	note := func(keys [][]byte, values []txn.Value, err error) {
		w.must(err)
		for i, value := range values {
			seen = append(seen, fmt.Sprintf("%s=%s touched=%v", keys[i], text(value), value.Touched))
		}
	}
	var cursor *txn.Iterator
	var read []txn.Pair
	finish := func() {
		if cursor != nil {
			rest, err := drain(w.t, cursor)
			w.must(err)
			seen, cursor, read = append(seen, "cursor "+format(append(read, rest...))), nil, nil
		}
	}
	step := func() {
		switch keys, choice := keys(), random.IntN(12); {
		case choice < 4:
			w.must(c.Put(ctx, keys[0], fmt.Appendf(nil, "%d", random.IntN(1000))))
		case choice < 5:
			w.must(c.Delete(ctx, keys[0]))
		case choice < 7:
			values := make([]txn.Value, len(keys))
			note(keys, values, c.GetMany(ctx, keys, values))
		case choice < 9:
			values := make([]txn.Value, len(keys))
			note(keys, values, c.LockMany(ctx, keys, txn.LockMode(1+random.IntN(4)), txn.NoWait, values))
		case choice < 10:
			c.Step()
		case choice < 11:
			finish()
			cursor = c.Scan(txn.Span{Start: keys[0], End: key()}, txn.ScanOptions{Reverse: random.IntN(2) == 0, Hint: 1})
		case cursor != nil:
			pairs, err := cursor.Next(ctx)
			w.must(err)
			read = append(read, pairs...)
		}
	}
	points := []txn.Savepoint{c.Savepoint()}
	for range 25 {
		switch choice := random.IntN(10); {
		case choice < 2:
			points = append(points, c.Savepoint())
		case choice < 3:
			finish()
			points = points[:1+random.IntN(len(points))]
			c.RollbackTo(points[len(points)-1])
		default:
			w.must(c.do(func() error {
				for range 1 + random.IntN(8) {
					step()
				}
				if random.IntN(5) > 0 {
					return nil
				}
				finish()
				return txn.ErrRestart
			}))
		}
		disturb()
	}
	finish()
	return append(seen, c.scan("a", "d", txn.AtSnapshot))
}

func TestStagedBehavesAsBuffered(t *testing.T) {
	w := newStagingWorld(t)
	for seed := range uint64(16) {
		options := []txn.Options{repeatable, committed, serializable, optimistic}[seed/2%4]
		model := w.begin(buffering, options)
		want := model.play(seed, func() {})
		model.Rollback()

		random, c := rand.New(rand.NewPCG(seed, 9)), w.begin(int(seed%2), options)
		got := c.play(seed, func() {
			if random.IntN(50) == 0 {
				w.Place(fmt.Appendf(nil, "%c%d", 'a'+random.IntN(3), random.IntN(8)), random.IntN(3))
			}
		})
		for i := range want {
			if got[i] != want[i] {
				t.Fatalf("seed %d, line %d: staged saw %q, and buffered %q", seed, i, got[i], want[i])
			}
		}
		w.must(c.commit())
		w.holds(buffering, want[len(want)-1])
	}
	w.awaitNoStages()
}

func TestStagesAsLocks(t *testing.T) {
	w := newStagingWorld(t)
	run := func(name string, scenario func(*world)) {
		w.run(name, func(w *world) {
			scenario(w)
			w.awaitNoStages()
		})
	}
	run("modes outlive the lock table and end with a savepoint", func(w *world) {
		w.store("a1=0 a2=0 b1=0 b2=0")
		c := w.begin(eager, repeatable)
		c.claims("a1", txn.ForKeyShare, "0")
		c.stages("a2=1")
		point := c.Savepoint()
		c.stages("a2=- b1=1")
		c.locks("b2", txn.ForShare, "0")
		c.stage()
		w.loseLocks()
		w.locked("a1", txn.ForNoKeyUpdate, false)
		w.locked("a1", txn.ForUpdate, true)
		w.locked("a2", txn.ForKeyShare, true)
		w.locked("b1", txn.ForShare, true)
		w.locked("b2", txn.ForShare, false)
		w.locked("b2", txn.ForNoKeyUpdate, true)
		w.holds(buffering, "a1=0 a2=0 b1=0 b2=0")
		c.RollbackTo(point)
		w.locked("a2", txn.ForKeyShare, false)
		w.locked("a2", txn.ForShare, true)
		w.locked("b1", txn.ForUpdate, false)
		w.locked("b2", txn.ForUpdate, false)
		w.must(c.commit())
		w.locked("a2", txn.ForUpdate, false)
		w.holds(buffering, "a1=0 a2=1 b1=0 b2=0")
	})
	run("a waiter does not hold up the owner, and sees its commit", func(w *world) {
		c := w.begin(eager, repeatable)
		c.stages("a1=x")
		waiter := start(func() error { return w.begin(buffering, committed).setAndCommit("a1=+z") })
		w.awaitQueued(1)
		c.stages("a1=+y")
		w.must(c.commit())
		w.must(<-waiter)
		w.holds(buffering, "a1=xyz")
	})
	run("a writer without locks waits, and then conflicts", func(w *world) {
		c := w.begin(eager, repeatable)
		c.stages("b1=x")
		waiter := start(func() error { return w.begin(buffering, optimistic).setAndCommit("b1=+z") })
		w.awaitQueued(1)
		w.must(c.commit())
		w.fails(<-waiter, txn.ErrSerialization)
		w.holds(buffering, "b1=x")
	})
	run("a batch is checked", func(w *world) {
		c := w.begin(eager, repeatable)
		c.locks("a1", txn.ForUpdate, absent)
		w.loseLocks()
		w.must(w.begin(buffering, committed).setAndCommit("a1=other"))
		w.fails(c.put("a1", "mine"), txn.ErrSerialization)
		c.Rollback()
	})
	run("a deadlock between stages is found", func(w *world) {
		first, second := w.begin(eager, committed), w.begin(eager, committed)
		first.stages("a1=1")
		second.stages("b1=2")
		waiter := start(func() error { return first.setAndCommit("b1=1") })
		w.awaitQueued(1)
		w.fails(second.setAndCommit("a1=2"), txn.ErrDeadlock)
		w.must(<-waiter)
		w.holds(buffering, "a1=1 b1=1")
	})
	run("a batch that was canceled halfway is rolled back", func(w *world) {
		holder, c := w.begin(buffering, committed), w.begin(sometimes, committed)
		holder.locks("b1", txn.ForUpdate, absent)
		w.must(c.put("a1", "kept"))
		point := c.Savepoint()
		w.must(errors.Join(c.put("a1", "undone"), c.put("b1", strings.Repeat("x", 1400))))
		ctx, cancel := context.WithCancel(w.t.Context())
		staging := start(func() error { return c.Put(ctx, []byte("c1"), nil) })
		w.awaitQueued(1)
		cancel()
		w.fails(<-staging, context.Canceled)
		c.RollbackTo(point)
		holder.Rollback()
		w.must(c.setAndCommit("c2=new"))
		w.holds(buffering, "a1=kept c2=new")
	})
	run("write skew is refused", func(w *world) {
		c, other := w.begin(eager, serializable), w.begin(buffering, serializable)
		c.sees("c1", absent)
		other.sees("a1", absent)
		c.stages("a1=1")
		w.must(other.setAndCommit("c1=1"))
		w.fails(c.commit(), txn.ErrSerialization)
		w.holds(buffering, "c1=1")
	})
	run("a parent's check outlives its lost lock", func(w *world) {
		w.store("a1=parent")
		c, child := w.begin(sometimes, committed), w.begin(buffering, committed)
		w.must(c.set("a1=-"))
		w.equal(c.scan("b", "c", txn.Guarded), "")
		w.loseLocks()
		child.claims("a1", txn.ForKeyShare, "parent")
		w.must(child.setAndCommit("b1=child"))
		w.fails(c.setAndCommit("c1="+strings.Repeat("x", 1400)+" c2=x"), txn.ErrSerialization)
	})
	for _, next := range []string{"read", "stage", "commit"} {
		run("a removed stage refuses a "+next, func(w *world) {
			c := w.begin(eager, repeatable)
			c.stages("a1=1 b1=1")
			removals := slices.DeleteFunc(w.stages(), func(s *wire.StageBatch) bool { return string(s.Start) != "b" })
			w.must(w.Node(0).Store.Client().Do(w.t.Context(), removals[0]))
			var err error
			switch next {
			case "read":
				_, err = c.read("b1")
			case "stage":
				err = errors.Join(c.put("b2", "1"), c.put("b3", "1"))
			default:
				err = c.commit()
			}
			w.fails(err, txn.ErrSerialization)
			c.Rollback()
			w.holds(buffering, "")
		})
	}
}

// fill writes enough to take several steps to publish, and returns what is then held.
func (c *client) fill(value string) string {
	var fields []string
	for i := range 60 {
		key, value := fmt.Sprintf("%c%02d", 'a'+i/20, i), strings.Repeat(value, 100<<10)
		c.w.must(c.put(key, value))
		fields = append(fields, key+"="+value)
	}
	return strings.Join(fields, " ")
}

// holdsLong is holds for values that are too long to print.
func (w *world) holdsLong(node int, want string) {
	w.t.Helper()
	c := w.begin(node, repeatable)
	defer c.Rollback()
	if got := c.scan("a", "d", txn.AtSnapshot); got != want {
		w.t.Fatalf("node %d reads %d bytes, which are not the %d that were committed", node, len(got), len(want))
	}
}

func TestAStageSurvivesSnapshotsAndFailover(t *testing.T) {
	w := newStagingWorld(t)
	undone := w.begin(eager, committed)
	undone.stages("c99=undone")
	w.CutPower(2)
	undone.Rollback()
	c := w.begin(eager, repeatable)
	want := c.fill("x")
	for range 40 { // More than the log keeps, so node 2 needs a snapshot.
		c.stages("c98=-")
	}
	w.Start(2)
	w.Place([]byte("c"), 2)
	w.Place([]byte("c50"), 2)
	w.CutPower(1)
	w.must(c.commit())
	w.holdsLong(2, want)
	w.awaitNoStages()
}

func TestAStageIsPublishedWholeAfterAPowerCut(t *testing.T) {
	for _, step := range []txn.Step{txn.Preparing, txn.Decided, txn.Announced} {
		t.Run(step.String(), func(t *testing.T) {
			w := newStagingWorld(t)
			c := w.begin(eager, repeatable)
			want, reached := c.fill("x"), make(chan struct{})
			if step == txn.Preparing {
				want = ""
			}
			w.hooks.Store(step, func(int) {
				w.Isolate(0, 1, 2)
				close(reached)
			})
			commit := start(c.commit)
			<-reached
			w.CutPower(0, 1, 2)
			if err := <-commit; err == nil && want == "" {
				t.Fatal("a commit that reached no quorum was acknowledged")
			}
			for i := range 3 {
				w.Start(i)
			}
			w.Eventually("the cluster serves", func() bool {
				return w.DB(1).Run(t.Context(), func(tx *txn.Txn) error { return tx.Delete(t.Context(), []byte("z")) }) == nil
			})
			w.holdsLong(1, want)
			w.awaitNoStages()
		})
	}
}

func TestADeadGatewaysStageIsRemoved(t *testing.T) {
	w := newStagingWorld(t)
	w.begin(eager, repeatable).stages("a1=lost b1=lost")
	w.CutPower(eager)
	w.must(w.begin(buffering, committed).setAndCommit("b1=+new"))
	w.awaitNoStages()
	w.holds(buffering, "b1=new")
}

func TestReadersSeeAStageWholeOrNotAtAll(t *testing.T) {
	w := newStagingWorld(t)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	reader := start(func() (err error) {
		for err == nil && ctx.Err() == nil {
			err = w.DB(buffering).Run(t.Context(), func(tx *txn.Txn) error {
				values := make([]txn.Value, 4)
				err := tx.GetMany(t.Context(), [][]byte{[]byte("a00"), []byte("a19"), []byte("b39"), []byte("c59")}, values)
				if err == nil && slices.ContainsFunc(values, func(v txn.Value) bool { return v.Version != values[0].Version }) {
					return errors.New("a reader saw part of a commit")
				}
				return err
			})
		}
		return err
	})
	for _, value := range []string{"x", "y", "z"} {
		c := w.begin(sometimes, committed)
		want := c.fill(value)
		w.must(c.commit())
		w.holdsLong(eager, want)
	}
	stop()
	w.must(<-reader)
}

// Batches and steps of this size travel as table files, which reach the disk ahead of the ranges' state.
func TestAStageOfTablesReplacesCachedRows(t *testing.T) {
	w := newStagingWorld(t)
	const rows = 900
	key := func(i int) string { return fmt.Sprintf("%c%03d", 'a'+i%3, i) }
	w.store("a000=old b001=old c002=old")
	before := w.begin(eager, repeatable)
	before.sees("a000", "old")
	before.sees("b001", "old")
	before.sees("c005", absent)

	c, value := w.begin(buffering, repeatable), strings.Repeat("v", 8<<10)
	for i := range rows {
		w.must(c.set(key(i) + "=" + value))
	}
	point := c.Savepoint()
	for i := range rows {
		w.must(c.set(key(i) + "=+undone"))
	}
	c.RollbackTo(point)
	w.must(c.setAndCommit("b001=-"))
	before.sees("c002", "old")
	before.Rollback()

	check := func() {
		w.must(w.DB(1).Run(t.Context(), func(tx *txn.Txn) error {
			for i := range rows {
				if got, err := tx.Get(t.Context(), []byte(key(i))); err != nil {
					return err
				} else if got.Found != (i != 1) || got.Found && string(got.Data) != value {
					return fmt.Errorf("%s holds %.20q", key(i), got.Data)
				}
			}
			return nil
		}))
	}
	check()
	w.awaitNoStages()
	w.CutPower(0, 1, 2)
	for i := range 3 {
		w.Start(i)
	}
	w.Eventually("the cluster serves", func() bool {
		return w.DB(1).Run(t.Context(), func(tx *txn.Txn) error { return tx.Delete(t.Context(), []byte("z")) }) == nil
	})
	check()
	w.awaitNoStages()
}

func TestACommitWhoseStagedRowsWereAllUndone(t *testing.T) {
	w := newStagingWorld(t)
	c := w.begin(sometimes, repeatable)
	for i := range 20 {
		point := c.Savepoint()
		w.must(c.put(fmt.Sprint("a", i), "undone"))
		c.RollbackTo(point)
	}
	w.must(c.commit())
	w.holds(eager, "")
}
