package replica

import (
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A commit on one range is ordered once it is proposed: whatever this tenure proposes later is applied
// only after it. To those it is as good as committed, so it gives up its locks and nobody's prepare waits for it (T10).

// order notes that an intent has been proposed. The replica is locked.
func (t *tenure) order(in *intent) {
	if in.alone() && in.Seal == nil {
		in.ordered = true
		t.locks.Release(in.Owner, lock.AllMarks)
	}
}

// overtaken reports whether an ordered commit fails a check of the intent, as it will once it is in the engine.
func (t *tenure) overtaken(in *intent) bool {
	return slices.ContainsFunc(t.intents, func(earlier *intent) bool {
		return earlier.ordered && (earlier.writesInAny(in.Guards) || in.shares(earlier, func(own, theirs *wire.Item) bool {
			return own.Check == wire.Exists && theirs.Change == wire.Delete ||
				own.Check == wire.Unchanged && theirs.Change != wire.Keep && earlier.stamp > own.Since
		}))
	})
}

// orderedValue returns what key will hold, if a read at the given time would wait only for ordered commits that put it.
func (t *tenure) orderedValue(key []byte, at clock.Timestamp) (value wire.Value) {
	for in, item := range t.intentsOn(key, at) {
		switch {
		case item != nil && item.Change == wire.Keep:
		case !in.ordered || item.Change == wire.Delete:
			return wire.Value{}
		case in.stamp > value.Version:
			value = wire.Value{Data: item.Value, Version: in.stamp, Found: true}
		}
	}
	return value
}

// getEarly serves a locked key with its ordered value, if it has one and exists already.
// That it exists is all that its reader may tell, and is then true whatever becomes of the log.
func (r *Replica) getEarly(ctx context.Context, op *wire.Get, locked *tenure) (done bool, err error) {
	t, at, err := r.enter(ctx, access{key: op.Keys[0]})
	if err != nil {
		return false, err
	}
	value := t.orderedValue(op.Keys[0], at)
	r.mu.Unlock()
	if t != locked || !value.Found {
		return false, nil
	}
	reader := r.env.Engine.Reader()
	stored, err := reader.Get(op.Keys[0], at)
	if err := errors.Join(err, reader.Close()); err != nil || !stored.Found {
		return false, err
	}
	op.Values, op.ReadAt, op.Durable = append(op.Values[:0], value), at, stored.Version
	return true, nil
}

// committing reports whether an ordered commit has given up a lock that excludes mode. Whoever will not wait finds it still taken.
func (r *Replica) committing(t *tenure, key []byte, mode lock.Mode) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for in, item := range t.intentsOn(key, r.env.Clock.Now()) {
		if in.ordered && excludes(lockFor[item.Change], mode) {
			return true
		}
	}
	return false
}
