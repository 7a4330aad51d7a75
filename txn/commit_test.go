package txn_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/spandreldb/spandrel/txn"
)

// isolateAt cuts a node off when any node reaches step, and then sends the latter.
// A negative node stands for the one that reached it.
func (w *world) isolateAt(step txn.Step, node int) <-chan int {
	reached := make(chan int, 1)
	w.hooks.Store(step, func(at int) {
		if node < 0 {
			node = at
		}
		w.Isolate(node)
		reached <- at
	})
	return reached
}

// T5 and T6.
func TestCommit(t *testing.T) {
	w := newWorld(t)
	w.run("all ranges commit at one timestamp", func(w *world) {
		w.store("a1=1 b1=1 c1=1")
		c, versions := w.begin(1, repeatable), map[txn.Timestamp]bool{}
		for _, key := range []string{"a1", "b1", "c1"} {
			value, err := c.read(key)
			w.must(err)
			versions[value.Version] = true
		}
		if len(versions) != 1 || versions[0] {
			w.t.Errorf("the versions are %v", versions)
		}
	})
	w.run("a split under the prepares makes a new attempt", func(w *world) {
		w.Eventually("earlier commits are over", w.quiet)
		split := make(chan error, 1)
		w.hooks.Store(txn.Preparing, func(int) { split <- w.DB(1).SplitAt(w.t.Context(), []byte("b5")) })
		w.must(w.begin(2, repeatable).setAndCommit("a1=+1 b1=+1 b9=+1"))
		w.must(<-split)
		w.holds(0, "a1=1 b1=1 b9=1")
	})
	w.run("a gateway learns the outcome although a participant dies", func(w *world) {
		w.Eventually("earlier commits are over", w.quiet)
		reached := w.isolateAt(txn.Prepared, 1)
		w.must(w.begin(0, repeatable).setAndCommit("b1=+1 c1=+1"))
		<-reached
		w.CutPower(1)
		w.holds(2, "b1=1 c1=1")
		w.Start(1)
	})
}

// T7.
func TestRecovery(t *testing.T) {
	w := newWorld(t)
	const whole = "b1=1 c1=1"
	for step, outcomes := range map[txn.Step][2]string{
		txn.Preparing: {"", ""}, txn.Prepared: {"", whole}, txn.Decided: {whole, whole}, txn.Announced: {whole, whole},
	} {
		w.run(fmt.Sprint("the gateway dies at ", step), func(w *world) {
			w.placeRanges()
			w.must(w.DB(0).Quiesce(w.t.Context()))
			c, reached := w.begin(0, repeatable), w.isolateAt(step, 0)
			result := start(func() error { return c.setAndCommit(whole) })
			<-reached
			w.CutPower(0)
			got := w.begin(1, repeatable).scan("a", "d", txn.AtSnapshot)
			if got != outcomes[0] {
				w.equal(got, outcomes[1])
			}
			if err := <-result; !errors.Is(err, txn.ErrOutcomeUnknown) && (err == nil) != (got == whole) {
				w.t.Errorf("the client was told %v, and the keys are %q", err, got)
			}
			w.Start(0)
			w.holds(0, got)
		})
	}
	w.run("the gateway dies, and then the node that recovers", func(w *world) {
		w.placeRanges()
		w.must(w.DB(0).Quiesce(w.t.Context()))
		c, recovering := w.begin(0, repeatable), w.isolateAt(txn.Recovering, -1)
		w.isolateAt(txn.Decided, 0)
		result := start(func() error { return c.setAndCommit(whole) })
		second := <-recovering
		w.CutPower(0, second)
		if err := <-result; err != nil {
			w.fails(err, txn.ErrOutcomeUnknown)
		}
		w.Start(0)
		w.Start(second)
		w.holds(0, whole)
	})
}

// T9.
func TestLoad(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	const rows = 3000 // of 4 KiB: several batches
	key := func(prefix string, i int) []byte { return fmt.Appendf(nil, "%c%s%04d", 'a'+i%3, prefix, i) }
	load := func(w *world, prefix string) *txn.Loader {
		loader := w.begin(0, repeatable).Load()
		for i := range rows {
			w.must(loader.Add(ctx, key(prefix, i*7%rows), make([]byte, 4<<10)))
		}
		return loader
	}
	w.run("keys in any order reach their ranges, and survive a loss of power", func(w *world) {
		w.must(load(w, "x").Finish(ctx))
		w.CutPower(1)
		w.Start(1)
		pairs, err := drain(w.t, w.begin(1, repeatable).Scan(txn.Span{Start: []byte("a"), End: []byte("d")}, txn.ScanOptions{}))
		w.must(err)
		w.equal(fmt.Sprint(len(pairs)), fmt.Sprint(rows))
		for i, pair := range pairs {
			w.equal(string(pair.Key), string(key("x", i%(rows/3)*3+i/(rows/3))))
		}
	})
	for prefix, repeated := range map[string]int{"y": 0, "z": rows - 7} {
		w.run(fmt.Sprint("key ", repeated, " is given twice"), func(w *world) {
			loader := load(w, prefix)
			w.must(loader.Add(ctx, key(prefix, repeated), nil))
			duplicate, ok := errors.AsType[*txn.DuplicateError](loader.Finish(ctx))
			if !ok {
				w.t.Fatal("the duplicate was not found")
			}
			w.equal(string(duplicate.Key), string(key(prefix, repeated)))
		})
	}
}

func TestCounters(t *testing.T) {
	w := newWorld(t)
	ctx, name := t.Context(), []byte("b-counter")
	rising, last := txn.Sequence{Start: 1, Increment: 1, Min: 1, Max: 1 << 20}, int64(0)
	for _, disturb := range []func(){
		func() {},
		func() { w.Place([]byte("b"), 2) },
		func() { w.Place([]byte("b-"), 1) },
		func() { w.CutPower(1); w.Start(1) },
	} {
		disturb()
		for i := range 100 {
			value, err := w.DB(i%3).NextValue(ctx, name, rising)
			w.must(err)
			if value <= last {
				t.Fatalf("%d came after %d", value, last)
			}
			last = value
		}
	}
	w.must(w.DB(0).SetValue(ctx, name, txn.SequenceState{Last: rising.Max}))
	value, err := w.DB(1).NextValue(ctx, name, rising)
	w.must(err)
	w.equal(fmt.Sprint(value), fmt.Sprint(rising.Max))
	_, err = w.DB(2).NextValue(ctx, name, rising)
	w.fails(err, txn.ErrSequenceExhausted)
}
