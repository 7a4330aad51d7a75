package mvcc

import (
	"bytes"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

func TestPagesFollowEveryKindOfChange(t *testing.T) {
	const keys = 900
	random, e, m := rand.New(rand.NewPCG(3, 4)), newEngine(t, vfs.NewMem()), model{}
	mostPages := 0
	for now := clock.Timestamp(1); now < 600; now++ {
		var items []wire.Item
		for n, count := random.IntN(keys), 1+random.IntN(40); len(items) < count; n += 1 + 2*random.IntN(3) {
			item := wire.Item{Key: job(n), Change: wire.Delete}
			if random.IntN(8) > 0 {
				item.Change, item.Value = wire.Put, bytes.Repeat([]byte{byte(now)}, random.IntN(700))
			}
			items = append(items, item)
			m[string(item.Key)] = append(m[string(item.Key)], wire.Value{Data: item.Value, Version: now, Found: item.Change == wire.Put})
		}
		if now%20 == 0 {
			tables, err := e.BuildTables(items, now)
			must(t, err)
			must(t, e.Ingest(tables, true))
		} else {
			must(t, write(e, now, items...))
		}
		start := random.IntN(keys)
		if now%50 == 7 {
			batch := e.NewBatch()
			batch.Clear(wire.Span{Start: job(start), End: job(start + 30)})
			must(t, batch.Commit())
			for n := range 30 {
				delete(m, string(job(start+n)))
			}
		}
		at := max(1, now-clock.Timestamp(random.IntN(2)*random.IntN(30)))
		checkScan(t, e, m, wire.Scan{Span: wire.Span{Start: job(start), End: job(start + 1 + random.IntN(300))}, At: at, Reverse: random.IntN(2) == 0, Limit: 1 + random.IntN(200)})
		for range 5 {
			key := job(random.IntN(keys))
			got, err := get(e, key, at)
			if must(t, err); !same(got, m.get(string(key), at)) {
				t.Fatalf("%q at %d: got version %d, want %d", key, at, got.Version, m.get(string(key), at).Version)
			}
		}
		size := 0
		for _, p := range e.pages.byEnd.Values() {
			size += p.size()
		}
		if mostPages = max(mostPages, e.pages.byEnd.Len()); size != e.pages.size || size > e.pages.budget {
			t.Fatalf("the pages take %d bytes, counted as %d, of %d", size, e.pages.size, e.pages.budget)
		}
	}
	if mostPages < 10 {
		t.Errorf("at most %d pages were cached", mostPages)
	}
}

func TestAWriteIsNotMissedWhileAPageIsFilled(t *testing.T) {
	const keys = 50
	e := newEngine(t, vfs.NewMem())
	var done atomic.Bool
	var filler sync.WaitGroup
	defer filler.Wait()
	defer done.Store(true)
	filler.Go(func() {
		for !done.Load() {
			e.pages.forget(wire.Everything)
			if err := e.Scan(&wire.Scan{Span: wire.Everything, At: math.MaxInt64, Limit: keys}, wire.Everything); err != nil {
				t.Error(err)
			}
		}
	})
	for now := clock.Timestamp(1); now < 3000; now++ {
		key := job(int(now) % keys)
		must(t, write(e, now, wire.Item{Key: key, Change: wire.Put}))
		op := wire.Scan{Span: wire.Span{Start: key, End: job(keys)}, At: now, Limit: 1}
		if must(t, e.Scan(&op, op.Span)); op.Newest != now {
			t.Fatalf("after version %d a scan met %d", now, op.Newest)
		}
	}
}

func TestAPageIsNotFilledFromBeforeAnIngest(t *testing.T) {
	e := newEngine(t, vfs.NewMem())
	value := make([]byte, 1000)
	for n := range 60 {
		must(t, write(e, 1, wire.Item{Key: job(n), Change: wire.Put, Value: value}))
	}
	items := []wire.Item{{Key: job(50), Change: wire.Delete}}
	tables, err := e.BuildTables(items, 2)
	must(t, err)
	_, err = e.visit(wire.Everything, []wire.Span{wire.Everything}, 1, 1, false, func(key []byte, _ visited, _ bool) bool {
		if bytes.Equal(key, job(0)) {
			must(t, e.Ingest(tables, true))
		}
		return true
	})
	must(t, err)
	op := wire.Scan{Span: wire.Everything, At: 2, Limit: 100}
	if must(t, e.Scan(&op, op.Span)); len(op.Pairs) != 59 {
		t.Errorf("%d rows are left, want 59", len(op.Pairs))
	}
}
