package txn_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/txn"
)

// These tests measure the whole process, and so do not run in parallel with others.

func TestAllocations(t *testing.T) {
	ctx, session := t.Context(), testcluster.DB(t).NewSession()
	defer session.Close()
	key, value := []byte("key"), make([]byte, 100)
	for _, c := range []struct {
		name      string
		limit     float64
		statement func(*txn.Txn) error
	}{
		{"an update of one row, with its Raft entry", 36, func(tx *txn.Txn) error {
			_, err := tx.Lock(ctx, key, txn.ForNoKeyUpdate, txn.Block)
			return errors.Join(err, tx.Put(ctx, key, value))
		}},
		{"a point read", 0, func(tx *txn.Txn) error {
			_, err := tx.Get(ctx, key)
			return err
		}},
	} {
		got := testcluster.Allocations(200, func() {
			tx := session.Begin(repeatable)
			if err := errors.Join(tx.Statement(ctx, func() error { return c.statement(tx) }), tx.Commit(ctx)); err != nil {
				t.Fatal(err)
			}
		})
		if got > c.limit {
			t.Errorf("%s makes %v allocations, and may make %v", c.name, got, c.limit)
		}
	}
}

func TestAScanKeepsNoPages(t *testing.T) {
	const rows, rowSize = 256, 16 << 10
	w := &world{t: t, Cluster: testcluster.New(t, 2)}
	w.Place([]byte("a"), 0)
	loader := w.begin(0, repeatable).Load()
	for i := range rows {
		w.must(loader.Add(t.Context(), fmt.Append([]byte("a"), i), make([]byte, rowSize)))
	}
	w.must(loader.Finish(t.Context()))

	c := w.begin(1, repeatable)
	scanAndMeasure := func(times int) int64 {
		for range times {
			_, err := drain(t, c.Scan(txn.PrefixSpan([]byte("a")), txn.ScanOptions{}))
			w.must(err)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const scans = 8
	before := scanAndMeasure(1)
	if grown := scanAndMeasure(scans) - before; grown > scans*rows*rowSize/2 {
		t.Errorf("the heap grew by %d MiB", grown>>20)
	}
}
