package mvcc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// writeNoise writes a KiB that does not compress to each of the first rows.
func writeNoise(t *testing.T, e *Engine, version clock.Timestamp, rows int) {
	random := rand.NewChaCha8([32]byte{byte(version)})
	for i := range rows {
		item := wire.Item{Key: fmt.Appendf(nil, "k%05d", i), Change: wire.Put, Value: make([]byte, 1<<10)}
		_, err := random.Read(item.Value)
		must(t, errors.Join(err, write(e, version, item)))
	}
}

func compactAll(t *testing.T, e *Engine) {
	bounds := boundsOf(wire.Everything)
	must(t, e.db.Compact(t.Context(), bounds.LowerBound, bounds.UpperBound, false))
}

func TestDeletedRecordsDoNotRewriteTheStore(t *testing.T) {
	e := newEngine(t, vfs.NewMem())
	writeNoise(t, e, 1, 100)
	compactAll(t, e)
	before := e.db.Metrics().Compact.Count

	batch := e.NewBatch()
	for i := range 5000 {
		batch.DeletePlain(fmt.Appendf(nil, "\x00p%05d", i))
	}
	must(t, batch.Commit())
	writeNoise(t, e, 2, 10)
	must(t, e.Flush())
	time.Sleep(100 * time.Millisecond) // Pebble picks compactions in the background.
	if m := e.db.Metrics().Compact; m.Count != before || m.NumInProgress > 0 {
		t.Errorf("one flush led to a compaction: %+v", m)
	}
}

func TestALargeSweepFreesItsSpace(t *testing.T) {
	const rows = 2000
	for _, updated := range []int{rows / 100, rows} {
		e := newEngine(t, vfs.NewMem())
		writeNoise(t, e, 1, rows)
		writeNoise(t, e, 2, updated)
		writeNoise(t, e, 3, updated)
		compactAll(t, e)
		before := e.db.Metrics().Total().TablesSize

		size, _, err := e.Measure(wire.Everything, 1<<30)
		must(t, errors.Join(err, e.RaiseHorizon(3)))
		_, deleted, err := e.Sweep(wire.Everything)
		must(t, errors.Join(err, e.Reclaim(t.Context(), wire.Everything, deleted, size)))
		if left, _, err := e.Measure(wire.Everything, 1<<30); left != size-deleted || err != nil {
			t.Errorf("%d of %d bytes were deleted, and %d are left (%v)", deleted, size, left, err)
		}
		switch after := e.db.Metrics().Total().TablesSize; {
		case updated < rows && after != before:
			t.Errorf("a small sweep rewrote %d bytes as %d", before, after)
		case updated == rows && after > before/2:
			t.Errorf("two thirds were swept, but %d of %d bytes are left", after, before)
		}
	}
}
