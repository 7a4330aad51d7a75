package replica

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// held returns the leading keys that are in the range. The replica is locked.
func (r *Replica) held(keys [][]byte) [][]byte {
	for i := 1; i < len(keys); i++ {
		if !r.state.Span.Contains(keys[i]) {
			return keys[:i]
		}
	}
	return keys
}

func (r *Replica) get(ctx context.Context, op *wire.Get) error {
	keys, at := op.Keys, op.At
	op.Values = slices.Grow(op.Values[:0], len(keys))[:len(keys)]
	clear(op.Values)
	var locked *tenure
	if op.Lock.Mode != 0 {
		var err error
		if locked, keys, err = r.lockKeys(ctx, op); err != nil {
			return err
		}
	}
	if at == 0 && op.Lock.Mode <= lock.ForKeyShare {
		at = r.env.Clock.Now() // No lock holds writers off, so a reader that followed the present might never catch up.
	}
	if op.Durable = 0; op.Wait == wire.Early {
		if done, err := r.getEarly(ctx, op, locked); done || err != nil {
			return err
		}
	}
	t, at, err := r.enter(ctx, access{key: keys[0], at: at, past: op.Past, blocker: func(t *tenure, at clock.Timestamp) <-chan struct{} {
		keys = r.held(keys)
		for i := range keys {
			if op.Values[i].Skipped {
				continue
			}
			// Whoever holds ForUpdate throughout may rely on having met every commit that checked the key.
			if blocker := t.keyBlocker(keys[i], at, op.Lock.Mode == lock.ForUpdate); blocker != nil {
				return blocker
			}
		}
		return nil
	}})
	if err != nil {
		return err
	}
	r.promise(t, &op.Promise)
	r.mu.Unlock()
	if locked != nil && locked != t {
		return ErrNotServing
	}
	op.Values, op.ReadAt = op.Values[:len(keys)], at
	reader := r.env.Engine.Reader()
	for i := 0; i < len(keys) && err == nil; i++ {
		if reader.Expect(keys, i); !op.Values[i].Skipped {
			op.Values[i], err = reader.Get(keys[i], at)
		}
	}
	return errors.Join(err, reader.Close())
}

// lockKeys locks the leading keys that are in the range, and returns them.
func (r *Replica) lockKeys(ctx context.Context, op *wire.Get) (*tenure, [][]byte, error) {
	t, _, err := r.enter(ctx, access{key: op.Keys[0], at: anyTime})
	if err != nil {
		return nil, nil, err
	}
	keys := r.held(op.Keys)
	r.mu.Unlock()
	wait := op.Wait == wire.Block || op.Wait == wire.Early
	for i, key := range keys {
		err := lock.ErrBusy
		if wait || !r.committing(t, key, op.Lock.Mode) {
			err = r.acquire(ctx, t, key, op.Lock, wait)
		}
		if op.Wait == wire.SkipLocked && errors.Is(err, lock.ErrBusy) {
			op.Values[i].Skipped = true
		} else if err != nil {
			return nil, nil, err
		}
	}
	return t, keys, nil
}

func (r *Replica) scan(ctx context.Context, op *wire.Scan) error {
	var part wire.Span
	t, _, err := r.enter(ctx, access{key: op.Key(), at: op.At, past: op.Past, blocker: func(t *tenure, at clock.Timestamp) <-chan struct{} {
		part = op.Span.Intersect(r.state.Span)
		return t.spanBlocker(part, at)
	}})
	if err != nil {
		return err
	}
	r.promise(t, &op.Promise)
	r.mu.Unlock()
	return r.env.Engine.Scan(op, part)
}

func (r *Replica) history(ctx context.Context, op *wire.History) error {
	var part wire.Span
	_, _, err := r.enter(ctx, access{key: op.Key(), at: op.To, blocker: func(t *tenure, at clock.Timestamp) <-chan struct{} {
		part = op.Span.Intersect(r.state.Span)
		return t.spanBlocker(part, at)
	}})
	if err != nil {
		return err
	}
	r.mu.Unlock()
	return r.env.Engine.History(op, part)
}

func (r *Replica) changes(ctx context.Context, op *wire.Changes) error {
	var part wire.Span
	_, _, err := r.enter(ctx, access{key: op.Start, at: op.To, blocker: func(t *tenure, at clock.Timestamp) <-chan struct{} {
		part = wire.Span{Start: op.Start, End: r.state.Span.End}
		for _, span := range part.Overlapping(op.Spans) {
			if blocker := t.spanBlocker(span.Intersect(part), at); blocker != nil {
				return blocker
			}
		}
		return nil
	}})
	if err != nil {
		return err
	}
	r.mu.Unlock()
	return r.env.Engine.Changes(op, part)
}

func (r *Replica) refresh(ctx context.Context, op *wire.Refresh) error {
	var guards []wire.Guard
	_, _, err := r.enter(ctx, access{key: op.Key(), at: op.At, blocker: func(t *tenure, at clock.Timestamp) <-chan struct{} {
		guards, op.End = guards[:0], r.state.Span.End
		for _, guard := range op.Guards {
			if bytes.Compare(guard.Span.Start, op.End) >= 0 {
				break
			}
			guard.Span = guard.Span.Intersect(r.state.Span)
			if blocker := t.spanBlocker(guard.Span, at); blocker != nil {
				return blocker
			}
			guards = append(guards, guard)
		}
		return nil
	}})
	if err != nil {
		return err
	}
	r.mu.Unlock()
	return r.validate(nil, guards, op.At)
}

// validate fails with ErrConflict unless the checks of items and guards hold at the given time.
func (r *Replica) validate(items []wire.Item, guards []wire.Guard, at clock.Timestamp) (err error) {
	reader := r.env.Engine.Reader()
	defer func() {
		if closeErr := reader.Close(); closeErr != nil {
			err = closeErr
		}
	}()
	for i := range items {
		item := &items[i]
		if item.Check == wire.Blind {
			continue
		}
		value, err := reader.Get(item.Key, at)
		if err != nil {
			return err
		}
		if item.Check == wire.Exists && !value.Found || item.Check == wire.Unchanged && value.Version > item.Since {
			return wire.ErrConflict
		}
	}
	for _, guard := range guards {
		if changed, err := reader.Changed(guard, at); err != nil {
			return err
		} else if changed {
			return wire.ErrConflict
		}
	}
	return r.checkHistory(items, guards)
}

func (r *Replica) release(ctx context.Context, op *wire.Release) error {
	t, _, err := r.enter(ctx, access{key: op.Start, at: anyTime})
	if err != nil {
		return err
	}
	defer r.mu.Unlock()
	t.locks.Release(op.Owner, op.Marks)
	op.End = r.state.Span.End
	return nil
}
