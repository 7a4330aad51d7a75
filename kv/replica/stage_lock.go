package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A stage stands in the lock table as one key that its owner holds, so that
// the deadlock detector sees those who wait for it. These are the marks on that key.
const (
	holdsStage  = ^lock.Mark(0) - 1
	awaitsStage = ^lock.Mark(0) - 2
)

// ownStagePause is how long a session waits before it looks again at its own last
// transaction's stage. The lock table would not make it wait for itself.
const ownStagePause = 5 * time.Millisecond

// modeOf returns the lock that keeps an item's change and its check safe.
func modeOf(item *wire.Item) lock.Mode {
	if item.Change == wire.Keep && item.Check == wire.Unchanged {
		return lock.ForShare
	}
	return lockFor[item.Change]
}

func excludes(a, b lock.Mode) bool { return lock.RowConflicts[a]&lock.Modes(b) != 0 }

// heldAs reports whether s holds the key of one of the sorted items in a mode that matches.
func (r *Replica) heldAs(s stage, items []wire.Item, matches func(*wire.Item, lock.Mode) bool) (found bool, err error) {
	err = r.findShelved(s.ID, s.bounds, len(items), func(i int) []byte { return items[i].Key }, func(i int, batches mvcc.Batches) (bool, error) {
		held, err := strongestMode(batches, s.Undone)
		found = matches(&items[i], held)
		return !found, err
	})
	return found, err
}

// lockHolder returns a stage, among those that the range had when it stamped
// the intent, whose locks the intent must wait for. Its After is zero if there is none.
func (r *Replica) lockHolder(in *intent) (stage, error) {
	for _, s := range in.stages {
		if in.Seal != nil && in.Seal.ID == s.ID || s.bounds.Empty() {
			continue
		}
		held, err := r.heldAs(s, in.Items, func(item *wire.Item, held lock.Mode) bool { return excludes(held, modeOf(item)) })
		if held || err != nil {
			return s, err
		}
		// A shelf that was cleared meanwhile may have become versions above the intent's stamp.
		r.mu.Lock()
		cleared := r.state.Stages.find(s.ID).bounds.Empty()
		r.mu.Unlock()
		if cleared {
			return s, nil
		}
	}
	return stage{}, nil
}

// stampClear is stamp, for an intent that no other transaction's stage has locked out.
func (r *Replica) stampClear(ctx context.Context, in *intent) (*tenure, error) {
	for {
		t, err := r.stamp(ctx, in)
		if err != nil || len(in.stages) == 0 {
			return t, err
		}
		holder, err := r.lockHolder(in)
		if holder.After == 0 {
			return t, nil
		}
		r.mu.Lock()
		t.drop(in)
		r.mu.Unlock()
		if err == nil && in.impatient {
			err = wire.ErrConflict
		} else if err == nil {
			err = r.awaitStage(ctx, t, holder, in.Owner, true)
		}
		if err != nil {
			return nil, err
		}
	}
}

// awaitStage waits until the stage may have given up a lock. Without wait it fails with
// lock.ErrBusy instead, but not for a stage whose commit may have been acknowledged.
func (r *Replica) awaitStage(ctx context.Context, t *tenure, s stage, waiter lock.Owner, wait bool) error {
	key := string(shelfOf(s.ID))
	r.mu.Lock()
	now, changing := r.state.Stages.find(s.ID), t.stageBlocker(s.ID)
	switch {
	case r.tenure != t:
		r.mu.Unlock()
		return ErrNotServing
	case now.After != s.After || now.bounds.Empty():
		r.mu.Unlock()
		return nil
	case changing == nil && waiter.Session == s.Owner.Session:
		changing = after(ownStagePause)
	case changing == nil:
		t.locks.Adopt([]lock.Held[string]{{Key: key, Claim: lock.Claim{Owner: s.Owner, Mode: lock.ForUpdate, Mark: holdsStage}}})
	}
	r.mu.Unlock()
	if changing != nil {
		return await(ctx, changing)
	}
	claim := lock.Claim{Owner: waiter, Mode: lock.ForKeyShare, Mark: awaitsStage}
	defer t.locks.Return(key, claim)
	return t.locks.Acquire(ctx, key, claim, wait)
}

// acquire takes a row lock, against the lock table and the stages. It holds nothing
// on the key while it waits for a stage, whose owner may come back for that key.
func (r *Replica) acquire(ctx context.Context, t *tenure, key []byte, claim lock.Claim, wait bool) error {
	for {
		err := t.locks.Acquire(ctx, string(key), claim, wait)
		busy := err != nil && errors.Is(err, lock.ErrBusy)
		if err != nil && !busy {
			return err
		}
		r.mu.Lock()
		all, arriving := r.state.Stages, t.batchBlocker(key)
		r.mu.Unlock()
		if len(all) == 0 && arriving == nil {
			return err
		}
		// Whoever made it busy is about to find the stage and let go, if that is the claimant's.
		holder, readErr := r.keyHolder(all, key, claim, busy)
		switch {
		case readErr != nil:
			return readErr
		case busy && holder.After != 0:
			return nil
		case busy || holder.After == 0 && arriving == nil:
			return err
		}
		t.locks.Return(borrow(key), claim)
		if holder.After == 0 {
			err = await(ctx, arriving)
		} else {
			err = r.awaitStage(ctx, t, holder, claim.Owner, wait)
		}
		if err != nil {
			return err
		}
	}
}

// keyHolder returns another's stage that excludes claim or, with own, the claimant's if that covers it.
func (r *Replica) keyHolder(all stages, key []byte, claim lock.Claim, own bool) (stage, error) {
	for _, s := range all {
		if (s.Owner == claim.Owner) != own {
			continue
		}
		found, err := r.heldAs(s, []wire.Item{{Key: key}}, func(_ *wire.Item, held lock.Mode) bool {
			return own && held >= claim.Mode || !own && excludes(held, claim.Mode)
		})
		if found || err != nil {
			return s, err
		}
	}
	return stage{}, nil
}

// batchBlocker returns what to wait for if a batch with key is on its way to the log, or nil.
func (t *tenure) batchBlocker(key []byte) <-chan struct{} {
	i := slices.IndexFunc(t.intents, func(in *intent) bool { return in.Seal != nil && in.item(key) != nil })
	if i < 0 {
		return nil
	}
	return t.intents[i].changed()
}

// hides reports whether the intent is a prepared stage with unpublished keys in span. The replica is locked.
func (in *intent) hides(span wire.Span) (found bool) {
	if in.alone() {
		return false
	}
	r := in.replica
	span = span.Intersect(r.state.Stages.find(in.Seal.ID).bounds).Intersect(r.state.Span)
	r.check(r.env.Engine.ReadShelf(shelfOf(in.Seal.ID), span, func(shelf *mvcc.ShelfReader) error {
		for range shelf.All(false) {
			found = true
			break
		}
		return shelf.Err()
	}))
	return found
}
