package mvcc

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

func job(n int) []byte { return fmt.Appendf(nil, "q%06d", n) }

// head returns the first key of a queue, or its last, and how many keys it met on the way.
func head(t *testing.T, e *Engine, at clock.Timestamp, reverse bool) (first string, met int) {
	_, err := e.visit(wire.Everything, []wire.Span{wire.Everything}, at, at, reverse, func(key []byte, v visited, _ bool) bool {
		if met++; v.data != nil {
			first = string(key)
		}
		return v.data == nil
	})
	if err != nil {
		t.Error(err)
	}
	return first, met
}

func TestDeletedRowsDoNotSlowAQueue(t *testing.T) {
	const jobs = 5000
	for _, reverse := range []bool{false, true} {
		e, now := newEngine(t, vfs.NewMem()), clock.Timestamp(1)
		var order [][]byte
		for n := range jobs {
			order = append(order, job(n))
			must(t, write(e, now, wire.Item{Key: job(n), Change: wire.Put}))
		}
		if reverse {
			slices.Reverse(order)
		}
		for n, key := range order {
			if first, met := head(t, e, now, reverse); first != string(key) || met > 2*minGap {
				t.Fatalf("after %d deletions the head is %q, behind %d keys; want %q", n, first, met, key)
			}
			now++
			must(t, write(e, now, wire.Item{Key: key, Change: wire.Delete}))
		}
	}
}

func TestGapsHideNothing(t *testing.T) {
	const keys = 400
	random, e, m := rand.New(rand.NewPCG(1, 2)), newEngine(t, vfs.NewMem()), model{}
	for now := clock.Timestamp(1); now < 400; now++ {
		first, count, change := random.IntN(keys), 1+random.IntN(80), wire.Delete
		if random.IntN(2) == 0 {
			count, change = 1+random.IntN(2), wire.Put
		}
		for n := first; n < first+count; n++ {
			must(t, write(e, now, wire.Item{Key: job(n), Change: change}))
			m[string(job(n))] = append(m[string(job(n))], wire.Value{Version: now, Found: change == wire.Put})
		}
		for range 3 {
			start := random.IntN(keys)
			span, at := wire.Span{Start: job(start), End: job(start + 1 + random.IntN(keys))}, max(1, now-clock.Timestamp(random.IntN(3)))
			op := wire.Scan{Span: span, At: at, Reverse: random.IntN(2) == 0, Limit: 2 * keys}
			must(t, e.Scan(&op, span))
			want, newest := m.scan(span, at)
			if op.Reverse {
				slices.Reverse(want)
			}
			if !slices.EqualFunc(op.Pairs, want, func(a, b wire.Pair) bool { return slices.Equal(a.Key, b.Key) }) || op.Newest < newest || op.Newest > at {
				t.Fatalf("at %d, %q has %v up to version %d; want %v up to %d", at, span, op.Pairs, op.Newest, want, newest)
			}
			reader, since := e.Reader(), at-clock.Timestamp(random.IntN(5))
			if changed, err := reader.Changed(wire.Guard{Span: span, Since: max(0, since)}, at); err != nil || changed != (newest > max(0, since)) {
				t.Fatalf("%q changed at %d, and since %d the answer is %v, %v", span, newest, since, changed, err)
			}
		}
	}
	if len(e.gaps.list) == 0 {
		t.Fatal("no gap was learned")
	}
}

func TestAWriteIsNotMissedWhileAGapIsLearned(t *testing.T) {
	e := newEngine(t, vfs.NewMem())
	for n := range 10 * minGap {
		must(t, write(e, 1, wire.Item{Key: job(n), Change: wire.Delete}))
	}
	var done atomic.Bool
	var learner sync.WaitGroup
	defer learner.Wait()
	defer done.Store(true)
	learner.Go(func() {
		for !done.Load() {
			if err := e.learnGap(wire.Everything); err != nil {
				t.Error(err)
			}
		}
	})
	for now := clock.Timestamp(2); now < 2000; now += 2 {
		key := job(int(now) * 7 % (10 * minGap))
		must(t, write(e, now, wire.Item{Key: key, Change: wire.Put}))
		if first, _ := head(t, e, now, false); first != string(key) {
			t.Fatalf("the head is %q, want %q", first, key)
		}
		must(t, write(e, now+1, wire.Item{Key: key, Change: wire.Delete}))
	}
}
