package txn

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// releaseLimit bounds the wait for ranges to free locks. The janitor frees what is missed.
const releaseLimit = time.Second

// Lock locks key, present or not, and reads its newest value, in one request. If that is newer than
// the snapshot, the snapshot moves up (T3): silently if the statement has read nothing else, or else
// with ErrRestart; or the answer is ErrSerialization. It sees all of the transaction's writes.
func (t *Txn) Lock(ctx context.Context, key []byte, mode LockMode, wait Wait) (Value, error) {
	t.key[0] = key
	err := t.LockMany(ctx, t.key[:], mode, wait, t.value[:])
	return t.value[0], err
}

// LockMany is Lock for many keys, with one request for each range.
func (t *Txn) LockMany(ctx context.Context, keys [][]byte, mode LockMode, wait Wait, values []Value) error {
	if (mode == ForKeyShare || t.options.Optimistic) && t.options.Isolation != ReadCommitted {
		return t.lockAsRead(ctx, keys, mode, wait, values)
	}
	newest, err := t.lockKeys(ctx, keys, mode, wait, values)
	if err != nil {
		return err
	}
	if snapshot, err := t.Snapshot(ctx); err != nil || newest <= snapshot {
		return err
	}
	return t.moveUp(ctx)
}

// lockAsRead is LockMany for rows that others may go on changing, and which must
// therefore be read at the snapshot, and checked when it moves.
func (t *Txn) lockAsRead(ctx context.Context, keys [][]byte, mode LockMode, wait Wait, values []Value) error {
	for {
		snapshot, err := t.Snapshot(ctx)
		if err != nil {
			return err
		}
		newest, err := t.lockKeys(ctx, keys, mode, wait, values)
		if err != nil {
			return err
		}
		if newest <= snapshot {
			break
		}
		if err := t.moveUp(ctx); err != nil {
			return err
		}
	}
	for i, key := range keys {
		if !values[i].Skipped && t.buffer.find(key).last < 0 {
			t.noteKeyRead(key)
		}
	}
	return nil
}

// Claim is LockMany for a constraint, and so for INSERT: it locks keys and reads their newest values
// whatever the snapshot, which stays where it is. Commit checks them at every level (T4).
// A unique check claims ForUpdate and then calls Put; a child's check claims its parent's key ForKeyShare.
func (t *Txn) Claim(ctx context.Context, keys [][]byte, mode LockMode, values []Value) error {
	_, err := t.lockKeys(ctx, keys, mode, Block, values)
	return err
}

// lockKeys locks and reads keys, notes their checks, and returns the newest version that it met.
func (t *Txn) lockKeys(ctx context.Context, keys [][]byte, mode LockMode, wait Wait, values []Value) (newest Timestamp, err error) {
	if err := t.stageAt(ctx, t.db.config.StageAt); err != nil {
		return 0, err
	}
	if err := t.beforeReading(ctx, keys); err != nil {
		return 0, err
	}
	if wait == Early && (len(keys) > 1 || mode != ForNoKeyUpdate || t.large != nil || !t.inStatement) {
		wait = Block
	}
	var room [1]int
	wanted := room[:0]
	for i, key := range keys {
		r := t.buffer.find(key)
		var own bool
		// A write that looks blind may have a weaker lock that is staged.
		if values[i], own = t.buffer.visible(r, t.buffer.written()); !own || (r.kind != wire.Blind || t.large != nil) && r.mode < mode {
			wanted = append(wanted, i)
		}
		values[i].Touched = own && t.buffer.firstWrite+int(r.last) >= t.visibleWrites()
	}
	if len(wanted) == 0 {
		return 0, nil
	}
	if err := t.join(ctx); err != nil {
		return 0, err
	}
	var staged map[int]Value
	if t.large != nil {
		if staged, err = t.recallLocked(ctx, keys, wanted); err != nil {
			return 0, err
		}
	}
	t.buffer.expect(len(wanted))
	t.get = wire.Get{Keys: t.get.Keys, Values: t.get.Values}
	if !t.options.Optimistic {
		t.get.Lock, t.get.Wait = lock.Claim{Owner: t.owner, Mode: mode, Mark: t.session.nextMark()}, wait
	}
	ctx, cancel := t.session.limitWait(ctx)
	defer cancel()
	err = t.fetch(ctx, keys, wanted, func(i int, value Value, at Timestamp) error {
		if value.Skipped {
			values[i] = value
			return nil
		}
		t.newest = max(t.newest, cmp.Or(t.get.Durable, value.Version))
		index := t.buffer.rowOf(keys[i])
		if t.get.Durable != 0 {
			t.early.add(t.buffer.rows[index].key, value.Version, t.statements)
		}
		switch own, isStaged := staged[i]; {
		case t.buffer.rows[index].last >= 0:
		case isStaged:
			values[i] = own
		default:
			values[i], newest = value, max(newest, value.Version)
		}
		return t.check(index, mode, value, at)
	})
	return newest, err
}

// check notes that a row was locked in mode, and had value at the given time.
func (t *Txn) check(index int32, mode LockMode, value Value, at Timestamp) error {
	c := t.buffer.rows[index].check
	if c.kind == wire.Unchanged && value.Version > c.since || c.kind == wire.Exists && !value.Found {
		return ErrSerialization // Its lock was lost, or there was none.
	}
	if mode <= c.mode {
		return nil
	}
	if c.mode = mode; mode == ForKeyShare && value.Found {
		c.kind, c.since = wire.Exists, at
	} else if c.kind != wire.Unchanged {
		c.kind, c.since = wire.Unchanged, at
	}
	if mode == ForUpdate {
		c.exclusive = t.get.Lock.Mark
	}
	t.buffer.setCheck(index, c)
	return nil
}

func (t *Txn) noteLocked(span Span) {
	for _, known := range slices.Backward(t.locked) {
		if bytes.Equal(known.Start, span.Start) && bytes.Equal(known.End, span.End) {
			return
		}
	}
	t.locked = append(t.locked, span)
}

// releaseRows frees row locks in the ranges that now cover spans.
func (db *DB) releaseRows(owner lock.Owner, marks lock.Marks, spans []Span) {
	if len(spans) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(db.ctx, releaseLimit)
	defer cancel()
	for _, span := range spans {
		for op := (&wire.Release{Owner: owner, Marks: marks}); !span.Empty(); span.Start = op.End {
			if op.Start = span.Start; db.client.Do(ctx, op) != nil {
				break
			}
		}
	}
}

// LockObject takes a lock until the transaction ends, or rolls back to an earlier savepoint.
// Retaking one is nearly free. SkipLocked is as NoWait.
func (t *Txn) LockObject(ctx context.Context, object Object, mode ObjectMode, wait Wait) error {
	l := objectLock{object, mode}
	if slices.Contains(t.objects, l) {
		return nil
	}
	var err error
	if t.inPast() && !mode.Strong() {
		_, err = t.Snapshot(ctx) // It stands in for the lease, so it too must come before the lock.
	} else {
		err = t.join(ctx)
	}
	if err != nil {
		return err
	}
	if _, err := t.session.acquire(ctx, t.owner, l, wait); err != nil {
		return err
	}
	t.objects = append(t.objects, l)
	return nil
}

func anyStrong(locks []objectLock) bool {
	return slices.ContainsFunc(locks, func(l objectLock) bool { return l.mode.Strong() })
}
