package mvcc

import (
	"bytes"
	"context"
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
)

// sweepStep is how many versions one call of Sweep looks at, besides those of its last key.
const sweepStep = 1 << 14

var horizonKey = []byte{0, 'h'}

// Horizon returns the time below which versions may be missing (R5). It rises before any
// are deleted, so a read is sound if its timestamp is not below the horizon afterwards.
func (e *Engine) Horizon() clock.Timestamp { return clock.Timestamp(e.horizon.Load()) }

func (e *Engine) loadHorizon() error {
	stored, err := e.GetPlain(horizonKey)
	e.horizon.Store(codec.NewReader(stored).Int64())
	return err
}

// RaiseHorizon gives up the history before to. No later batch survives a crash without it.
func (e *Engine) RaiseHorizon(to clock.Timestamp) error {
	e.raising.Lock()
	defer e.raising.Unlock()
	if to <= e.Horizon() {
		return nil
	}
	return e.storeHorizon(to)
}

func (e *Engine) storeHorizon(to clock.Timestamp) error {
	batch := e.NewBatch()
	batch.SetPlain(horizonKey, codec.AppendInt64(nil, to))
	if err := batch.Commit(); err != nil {
		return err
	}
	e.horizon.Store(int64(to))
	return nil
}

// Sweep deletes, from the first keys of span, what no read at or above the horizon can see: all
// but the newest version at or below it, and that too if it is a deletion. It returns the keys
// that it has not looked at, and the size of the versions that it deleted.
func (e *Engine) Sweep(span wire.Span) (rest wire.Span, deleted int64, err error) {
	// An import could bring back the versions that a deletion hides, just as the deletion goes.
	e.sweeping.Lock()
	defer e.sweeping.Unlock()
	horizon, batch := e.Horizon(), e.NewBatch()
	err = iterate(e.db, span, func(iter *pebble.Iterator) error {
		var current []byte
		hidden, seen := false, 0
		for iter.First(); iter.Valid(); iter.Next() {
			key, version := splitKey(iter.Key())
			if seen++; !bytes.Equal(key, current) {
				if seen > sweepStep { // One key's versions go in one batch.
					rest = wire.Span{Start: bytes.Clone(key), End: span.End}
					break
				}
				current, hidden = append(current[:0], key...), false
			}
			if version > horizon {
				continue
			}
			if value := iter.LazyValue(); hidden || value.Len() == 0 {
				batch.check(batch.open().DeleteSized(iter.Key(), uint32(value.Len()), nil))
				deleted += int64(len(iter.Key()) + value.Len())
			}
			hidden = true
		}
		return nil
	})
	if err != nil {
		return span, 0, err
	}
	return rest, deleted, batch.Commit()
}

// Reclaim frees the space of what sweeps deleted from a span of the given size, if that is worth rewriting
// the rest. Otherwise it is freed when later writes lead to a compaction.
func (e *Engine) Reclaim(ctx context.Context, span wire.Span, deleted, size int64) error {
	if 2*deleted < max(size, int64(e.options.MemTableSize)) {
		return nil
	}
	bounds := boundsOf(span)
	return e.db.Compact(ctx, bounds.LowerBound, bounds.UpperBound, false)
}

// A Cut is a key, and the size of all that comes before it in a span.
type Cut struct {
	Key    []byte
	Before int64
}

// Measure is SizeOf, and also finds keys about step bytes apart at which span could be cut.
func (e *Engine) Measure(span wire.Span, step int64) (size int64, cuts []Cut, err error) {
	var previous []byte
	next := step
	err = each(e.db, span, func(stored, value []byte) error {
		key, _ := splitKey(stored)
		key = key[:min(len(key), wire.MaxBoundary)]
		if !bytes.Equal(key, previous) {
			if previous = append(previous[:0], key...); size >= next {
				cuts, next = append(cuts, Cut{bytes.Clone(key), size}), size+step
			}
		}
		size += int64(len(stored) + len(value))
		return nil
	})
	return size, cuts, err
}

// Head returns the first key of the family that key is in, or else key. A family is a key
// that has a value, and all that extend it by a zero byte and more. They are used together.
func (e *Engine) Head(key []byte) ([]byte, error) {
	reader := Reader{engine: e, scattered: true}
	for i, b := range key {
		if b != 0 {
			continue
		}
		if value, err := reader.Get(key[:i], math.MaxInt64); err != nil || value.Found {
			return key[:i], errors.Join(err, reader.Close())
		}
	}
	return key, reader.Close()
}
