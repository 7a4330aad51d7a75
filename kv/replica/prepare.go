package replica

import (
	"context"
	"unsafe"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// lockFor gives the lock that an item's change amounts to.
var lockFor = [...]lock.Mode{wire.Keep: lock.ForKeyShare, wire.Put: lock.ForNoKeyUpdate, wire.Delete: lock.ForUpdate}

// prepare checks, stamps, marks and proposes a participant (T4). The intent
// comes before the checks: it keeps the keys still while they are read.
func (r *Replica) prepare(ctx context.Context, op *wire.Prepare) error {
	in := newIntent(op)
	t, err := r.stampClear(ctx, in)
	if err != nil {
		return err
	}
	err = r.validate(op.Items, op.Guards, in.stamp)
	var encoded []byte
	if err == nil {
		cmd := command{kind: kindPrepare, under: t.lease, stamp: in.stamp, prepare: *op}
		if in.alone() {
			cmd.kind = kindCommit
		}
		encoded = cmd.encode()
	}
	op.Stamp = in.stamp
	return r.proposeIntent(ctx, t, in, encoded, err)
}

// proposeIntent logs the intent's command or, if its checks failed with err, drops it.
func (r *Replica) proposeIntent(ctx context.Context, t *tenure, in *intent, encoded []byte, err error) error {
	r.mu.Lock()
	if r.tenure != t {
		err = ErrNotServing
	}
	if err != nil {
		t.drop(in)
		r.mu.Unlock()
		return err
	}
	p := r.propose(t, encoded, true)
	p.intent = in
	t.order(in)
	r.mu.Unlock()
	return p.wait(ctx)
}

// stamp waits until nothing stands in the intent's way, and adds it to the tenure.
func (r *Replica) stamp(ctx context.Context, in *intent) (*tenure, error) {
	for in.replica = r; ; {
		t, now, err := r.enter(ctx, access{key: in.Anchor, write: true, blocker: func(t *tenure, _ clock.Timestamp) <-chan struct{} {
			if rival := t.rival(in); rival != nil && in.mayWaitFor(rival) {
				return rival.changed()
			}
			return nil
		}})
		if err != nil {
			return nil, err
		}
		if err := r.admit(t, in, now); err != nil {
			r.mu.Unlock()
			return nil, err
		}
		item := t.lockedByAnother(in)
		if item == nil {
			in.stamp, in.stages = now, r.state.Stages
			t.intents = append(t.intents, in)
			r.mu.Unlock()
			return t, nil
		}
		if r.mu.Unlock(); in.impatient {
			return nil, wire.ErrConflict
		}
		claim := lock.Claim{Owner: in.Owner, Mode: lockFor[item.Change], Mark: lock.AllMarks.Last}
		if err := t.locks.Acquire(ctx, string(item.Key), claim, true); err != nil {
			return nil, err
		}
	}
}

// admit fails if the participant cannot be stamped, although another attempt might be.
func (r *Replica) admit(t *tenure, in *intent, now clock.Timestamp) error {
	if in.Reaches(r.state.Span.End) {
		return ErrNotServing
	}
	// What was stamped after this lease began is ahead in the same log. Anything older may have been lost.
	if now > in.Ceiling || !in.alone() && t.rival(in) != nil || in.Follows != 0 && in.Follows <= r.state.Lease.Start {
		return wire.ErrTryAgain
	}
	if t.overtaken(in) {
		return wire.ErrConflict
	}
	if in.Seal != nil {
		if err := r.state.Stages.verify(&in.Seal.Stage); err != nil {
			return err
		}
	}
	for i := range in.Items {
		if item := &in.Items[i]; item.Held != 0 && !t.locks.Granted(borrow(item.Key), in.Owner, item.Held) {
			return wire.ErrLockLost
		}
	}
	if in.Attempt.At > t.fence {
		return nil
	}
	_, refused, err := r.outcome(in.Participant)
	if refused || t.resolving[keyOf(in.Participant)] != nil {
		return wire.ErrTryAgain
	}
	return err
}

// mayWaitFor is wait-die: of two attempts that each hold other ranges, only the older waits.
// An attempt that was divided before a merge may meet itself.
func (in *intent) mayWaitFor(rival *intent) bool {
	return in.alone() || rival.alone() || in.Born <= rival.Born && in.Attempt != rival.Attempt
}

func (t *tenure) rival(in *intent) *intent {
	for _, other := range t.intents {
		if !other.ordered && in.conflicts(other) {
			return other
		}
	}
	return nil
}

// lockedByAnother returns an item that must queue for its lock, so that a blind
// or optimistic write does not slip past those who locked the key.
func (t *tenure) lockedByAnother(in *intent) *wire.Item {
	for i := range in.Items {
		if item := &in.Items[i]; t.locks.Excludes(borrow(item.Key), lock.Claim{Owner: in.Owner, Mode: lockFor[item.Change]}) {
			return item
		}
	}
	return nil
}

// borrow views key as a string, for a lookup that does not keep it.
func borrow(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) }
