package txn

import (
	"bytes"
	"context"
	"math"
	"slices"

	"github.com/spandreldb/spandrel/kv/wire"
)

// A ReadPoint is a statement's view of the data. The zero one is the present.
type ReadPoint struct {
	statement uint64
	snapshot  Timestamp
	writes    int
}

// ReadPoint returns the view that reads have now, apart from any ReadAt.
func (t *Txn) ReadPoint() ReadPoint { return ReadPoint{t.statements + 1, t.snapshot, t.buffer.stepped} }

// ReadAt has reads keep to point, although triggers or later statements have stepped since.
// Locking reads still see all writes, and set Touched for those since point.
func (t *Txn) ReadAt(point ReadPoint) { t.point = point }

// WrittenSince reports whether the transaction has written or deleted a key since a point.
func (t *Txn) WrittenSince(ctx context.Context, point ReadPoint, key []byte) (written bool, err error) {
	if r := t.buffer.find(key); r != nil && r.last >= 0 {
		return t.buffer.firstWrite+int(r.last) >= point.writes, nil
	}
	if t.large != nil && t.buffer.firstWrite > point.writes {
		err = t.recallKeys(ctx, [][]byte{key}, []int{0}, math.MaxInt, func(_ int, e wire.Event) { written = e.Position >= point.writes })
	}
	return written, err
}

func (t *Txn) visibleWrites() int {
	if t.point.statement == 0 {
		return t.buffer.stepped
	}
	return t.point.writes
}

// earlierSnapshot returns the snapshot of a cursor that has outlived its statement under READ COMMITTED, or zero.
func (t *Txn) earlierSnapshot() Timestamp {
	if t.options.Isolation != ReadCommitted || t.point.statement == t.statements+1 {
		return 0
	}
	return t.point.snapshot
}

// Get reads key at the snapshot.
func (t *Txn) Get(ctx context.Context, key []byte) (Value, error) {
	t.key[0] = key
	err := t.GetMany(ctx, t.key[:], t.value[:])
	return t.value[0], err
}

// GetMany reads keys, in any order, into values, with one request for each range.
func (t *Txn) GetMany(ctx context.Context, keys [][]byte, values []Value) error {
	if err := t.beforeReading(ctx, keys); err != nil {
		return err
	}
	var room [1]int
	wanted := room[:0]
	for i, key := range keys {
		var own bool
		if values[i], own = t.buffer.visible(t.buffer.find(key), t.visibleWrites()); !own {
			wanted = append(wanted, i)
		}
	}
	if t.large != nil {
		var err error
		if wanted, err = t.recallValues(ctx, keys, values, wanted); err != nil {
			return err
		}
	}
	if at := t.earlierSnapshot(); at != 0 {
		_, err := t.readAt(ctx, at, keys, values, wanted)
		return err
	}
	return t.readAtSnapshot(ctx, keys, values, wanted)
}

// readAt reads the wanted keys from their ranges, and returns the newest version that it met.
func (t *Txn) readAt(ctx context.Context, at Timestamp, keys [][]byte, values []Value, wanted []int) (newest Timestamp, err error) {
	t.get = wire.Get{At: at, Past: t.inPast(), Promise: wire.Promise{Declined: t.loaded}, Keys: t.get.Keys, Values: t.get.Values}
	err = t.fetch(ctx, keys, wanted, func(i int, value Value, _ Timestamp) error {
		values[i], newest = value, max(newest, value.Version)
		return nil
	})
	t.newest = max(t.newest, newest)
	return newest, err
}

// readAtSnapshot reads the wanted keys, and notes that it has.
func (t *Txn) readAtSnapshot(ctx context.Context, keys [][]byte, values []Value, wanted []int) error {
	for len(wanted) > 0 {
		at, err := t.readTime(ctx)
		if err != nil {
			return err
		}
		newest, err := t.readAt(ctx, at, keys, values, wanted)
		if err != nil {
			return err
		}
		if newest <= t.snapshot {
			break
		}
		if err := t.moveUp(ctx); err != nil {
			return err
		}
	}
	for _, i := range wanted {
		t.noteKeyRead(keys[i])
	}
	return nil
}

func (t *Txn) noteKeyRead(key []byte) {
	if t.hasRead = true; t.options.Isolation != ReadCommitted {
		t.noteRead(t.buffer.arena.point(key))
	}
}

// readTime is the snapshot, or the time of a later explicit lock. If a read at
// that time meets nothing newer than the snapshot, it was a read at the snapshot (T3).
func (t *Txn) readTime(ctx context.Context) (Timestamp, error) {
	at, err := t.Snapshot(ctx)
	if t.pinned {
		return at, err
	}
	return max(at, t.lockedAt), err
}

func (t *Txn) noteRead(span Span) {
	if t.inStatement {
		t.reads.add(span, t.statementAt)
	} else {
		t.reads.add(span, 0)
	}
}

// fetch sends t.get for the wanted keys, a range at a time, and hands each value to found.
func (t *Txn) fetch(ctx context.Context, keys [][]byte, wanted []int, found func(i int, value Value, at Timestamp) error) error {
	op := &t.get
	if len(wanted) > 1 {
		slices.SortFunc(wanted, func(a, b int) int { return bytes.Compare(keys[a], keys[b]) })
	}
	for len(wanted) > 0 {
		op.Keys = append(op.Keys[:0], keys[wanted[0]])
		if len(wanted) > 1 || op.Lock.Mode != 0 {
			known, err := t.db.client.Locate(ctx, op.Keys[0])
			if err != nil {
				return err
			}
			for n := 1; n < len(wanted) && known.Contains(keys[wanted[n]]); n++ {
				op.Keys = append(op.Keys, keys[wanted[n]])
			}
			if op.Lock.Mode != 0 {
				t.noteLocked(known)
			}
		}
		if err := t.db.client.Do(ctx, op); err != nil {
			return translate(err)
		}
		for n, value := range op.Values {
			if err := found(wanted[n], value, op.ReadAt); err != nil {
				return err
			}
		}
		wanted = wanted[len(op.Values):]
	}
	return nil
}

// Put buffers a write. Unless the key was locked or claimed it is blind: right for a key that is
// new by construction, or that another locked key guards, as a row does its index entries.
func (t *Txn) Put(ctx context.Context, key, value []byte) error {
	return t.write(ctx, key, value, false)
}

// Delete buffers a deletion, as Put does a write.
func (t *Txn) Delete(ctx context.Context, key []byte) error { return t.write(ctx, key, nil, true) }

func (t *Txn) write(ctx context.Context, key, value []byte, deleted bool) error {
	if err := t.stageAt(ctx, t.db.config.StageAt*3/2); err != nil {
		return err
	}
	if err := t.beforeWriting(ctx, key); err != nil {
		return err
	}
	return t.buffer.write(key, value, deleted)
}
