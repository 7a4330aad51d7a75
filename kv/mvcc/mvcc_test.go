package mvcc

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newEngine has the smallest cache there is, so that it evicts.
func newEngine(t *testing.T, disk vfs.FS) *Engine {
	e, err := Open(Config{Dir: "data", FS: disk, Memory: 1 << 20, Logger: slog.New(slog.DiscardHandler), Fatal: func(err error) { panic(err) }})
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func write(e *Engine, version clock.Timestamp, items ...wire.Item) error {
	batch := e.NewBatch()
	batch.Write(items, version)
	return batch.Commit()
}

func get(e *Engine, key []byte, at clock.Timestamp) (wire.Value, error) {
	reader := e.Reader()
	value, err := reader.Get(key, at)
	return value, errors.Join(err, reader.Close())
}

func same(a, b wire.Value) bool {
	return a.Version == b.Version && a.Found == b.Found && bytes.Equal(a.Data, b.Data)
}

// A model lists each key's versions, oldest first.
type model map[string][]wire.Value

func (m model) get(key string, at clock.Timestamp) (value wire.Value) {
	for _, version := range m[key] {
		if version.Version <= at {
			value = version
		}
	}
	return value
}

func (m model) scan(span wire.Span, at clock.Timestamp) (pairs []wire.Pair, newest clock.Timestamp) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if value := m.get(key, at); span.Contains([]byte(key)) {
			if newest = max(newest, value.Version); value.Found {
				pairs = append(pairs, wire.Pair{Key: []byte(key), Value: value.Data, Version: value.Version})
			}
		}
	}
	return pairs, newest
}

// randomKey makes short keys common, so that they get many versions, from the bytes that stored keys give a meaning.
func randomKey(random *rand.Rand) []byte {
	key := []byte{'k'}
	for range random.IntN(4) {
		key = append(key, []byte{0, 1, versionLen, 0xff}[random.IntN(4)])
	}
	return key
}

func randomSpan(random *rand.Rand) wire.Span {
	for {
		if span := (wire.Span{Start: randomKey(random), End: randomKey(random)}); !span.Empty() {
			return span
		}
	}
}

func randomItem(random *rand.Rand) wire.Item {
	item := wire.Item{Key: randomKey(random), Change: wire.Delete}
	if random.IntN(4) > 0 {
		size := []int{0, 1, 20, 20, chunkSize / 3, chunkSize / 3, chunkSize}[random.IntN(7)]
		item.Change, item.Value = wire.Put, bytes.Repeat([]byte{byte(random.Uint32())}, size)
	}
	return item
}

func checkScan(t *testing.T, e *Engine, m model, op wire.Scan) {
	t.Helper()
	want, wantNewest := m.scan(op.Span, op.At)
	var got []wire.Pair
	var newest clock.Timestamp
	for page := op; !page.Span.Empty(); page.Span = page.Rest {
		must(t, e.Scan(&page, page.Span))
		if len(page.Pairs) > op.Limit {
			t.Fatalf("%d pairs for a limit of %d", len(page.Pairs), op.Limit)
		}
		got, newest = append(got, page.Pairs...), max(newest, page.Newest)
	}
	if op.Reverse {
		slices.Reverse(got)
	}
	if newest != wantNewest || !slices.EqualFunc(got, want, func(a, b wire.Pair) bool {
		return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) && a.Version == b.Version
	}) {
		t.Fatalf("%+v: got %d pairs up to version %d, want %d up to %d", op, len(got), newest, len(want), wantNewest)
	}
}

func TestAgainstAModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, e, m := rand.New(rand.NewPCG(seed, 0)), newEngine(t, vfs.NewMem()), model{}
			for now := clock.Timestamp(1); now < 1200; now++ {
				item := randomItem(random)
				must(t, write(e, now, item, wire.Item{Key: randomKey(random), Change: wire.Keep}))
				m[string(item.Key)] = append(m[string(item.Key)], wire.Value{Data: item.Value, Version: now, Found: item.Change == wire.Put})
				past := 1 + clock.Timestamp(random.Int64N(int64(now)))

				for _, at := range []clock.Timestamp{now, past} {
					key := randomKey(random)
					got, err := get(e, key, at)
					if must(t, err); !same(got, m.get(string(key), at)) {
						t.Fatalf("%q at %d: got version %d, want %d", key, at, got.Version, m.get(string(key), at).Version)
					}
				}
				if now%300 == 0 {
					must(t, e.Flush())
				}
				if now%4 == 0 {
					checkScan(t, e, m, wire.Scan{Span: randomSpan(random), At: past, Reverse: random.IntN(2) == 0, Limit: 1 + random.IntN(30)})
				}

				guard := wire.Guard{Span: randomSpan(random), Since: past - clock.Timestamp(random.IntN(10))}
				if random.IntN(2) == 0 {
					guard.Span = wire.PointSpan(guard.Span.Start)
				}
				guard.Since = max(guard.Since, 0)
				reader := e.Reader()
				changed, err := reader.Changed(guard, past)
				must(t, errors.Join(err, reader.Close()))
				if _, newest := m.scan(guard.Span, past); changed != (newest > guard.Since) {
					t.Fatalf("%+v at %d: changed is %v, and the newest version %d", guard, past, changed, newest)
				}
			}
		})
	}
}

func TestTheCacheIsNeverBehindACommit(t *testing.T) {
	const keys, versions = 8, 4000
	e := newEngine(t, vfs.NewMem())
	var committed atomic.Int64
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for floor := int64(0); floor < versions && !t.Failed(); floor = committed.Load() {
				// The key is new to the cache while its first versions are written.
				value, err := get(e, fmt.Append([]byte("k"), floor/keys), math.MaxInt64)
				if err != nil || int64(value.Version) < floor {
					t.Errorf("after version %d, got version %d and error %v", floor, value.Version, err)
				}
			}
		})
	}
	for version := int64(1); version <= versions; version++ {
		if err := write(e, clock.Timestamp(version), wire.Item{Key: fmt.Append([]byte("k"), version/keys), Change: wire.Put}); err != nil {
			t.Error(err)
		}
		committed.Store(version)
	}
	readers.Wait()
}

func TestAnOldReaderDoesNotFillTheCache(t *testing.T) {
	e, key := newEngine(t, vfs.NewMem()), []byte("k")
	old := e.Reader()
	_, err := old.Get([]byte("other"), 9)
	must(t, errors.Join(err, write(e, 5, wire.Item{Key: key, Change: wire.Put})))
	_, err = old.Get(key, 4)
	must(t, errors.Join(err, old.Close()))
	// An outcome that is applied twice writes an old version again.
	for _, repeated := range []clock.Timestamp{2, 3} {
		got, err := get(e, key, 9)
		if must(t, err); got.Version != 5 {
			t.Fatalf("got version %d, want 5", got.Version)
		}
		must(t, write(e, repeated, wire.Item{Key: key, Change: wire.Put}))
	}
}

func TestImportReplacesASpanDurably(t *testing.T) {
	disk := vfs.NewCrashableMem()
	from, to := newEngine(t, vfs.NewMem()), newEngine(t, disk)
	put := func(key string) wire.Item { return wire.Item{Key: []byte(key), Value: []byte(key), Change: wire.Put} }
	must(t, write(from, 2, put("a"), put("b"), put("d")))
	must(t, write(to, 1, put("a"), put("b"), put("c"), put("d")))
	spans := []wire.Span{{Start: []byte("b"), End: []byte("d")}}
	check := func(e *Engine, want ...clock.Timestamp) {
		t.Helper()
		for i, key := range []string{"a", "b", "c", "d"} {
			got, err := get(e, []byte(key), 9)
			if must(t, err); got.Version != want[i] {
				t.Errorf("%s has version %d, want %d", key, got.Version, want[i])
			}
		}
	}
	var stream bytes.Buffer
	snapshot := from.Snapshot()
	must(t, write(from, 3, put("b")))
	must(t, errors.Join(snapshot.Export(bufio.NewWriter(&stream), spans), snapshot.Close()))

	if to.Import(bufio.NewReader(bytes.NewReader(stream.Bytes()[:stream.Len()-1])), spans) == nil {
		t.Error("a stream that ends early was accepted")
	}
	check(to, 1, 1, 1, 1)
	must(t, to.Import(bufio.NewReader(&stream), spans))
	check(to, 1, 2, 0, 1)
	check(newEngine(t, disk.CrashClone(vfs.CrashCloneCfg{})), 1, 2, 0, 1)
}

func TestIngestEndsCachedAbsences(t *testing.T) {
	e, key := newEngine(t, vfs.NewMem()), []byte("k")
	stale := e.Reader()
	_, err := stale.Get(key, 9)
	must(t, err)
	table, err := e.BuildTables([]wire.Item{{Key: []byte("j"), Change: wire.Put}, {Key: key, Value: []byte("v"), Change: wire.Put}}, 1)
	must(t, errors.Join(err, e.Ingest(table, false)))
	// A reader from before the table must not bring the absence back.
	_, err = stale.Get(key, 9)
	must(t, errors.Join(err, stale.Close()))
	for range 2 {
		if got, err := get(e, key, 9); err != nil || !same(got, wire.Value{Data: []byte("v"), Version: 1, Found: true}) {
			t.Fatalf("got %+v (%v)", got, err)
		}
	}
}

func TestAChainOfOverlappingTablesIsCompacted(t *testing.T) {
	e := newEngine(t, vfs.NewMem())
	for i := range byte(3 * mostSublevels) {
		tables, err := e.BuildTables([]wire.Item{{Key: []byte{'k', i}, Change: wire.Put}, {Key: []byte{'k', i + 1}, Change: wire.Put}}, clock.Timestamp(1+i))
		must(t, errors.Join(err, e.Ingest(tables, false)))
	}
	for deadline := time.Now().Add(time.Minute); e.Behind(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("bulk writers would be held back for good")
		}
	}
}
