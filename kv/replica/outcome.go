package replica

import (
	"context"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// enterSettled enters once nothing about p is on its way to the log.
func (r *Replica) enterSettled(ctx context.Context, p wire.Participant) (*tenure, error) {
	t, _, err := r.enter(ctx, access{key: p.Anchor, at: anyTime, blocker: func(t *tenure, _ clock.Timestamp) <-chan struct{} {
		if in := t.intentOf(p); in != nil && !in.logged {
			return in.changed()
		}
		if resolving := t.resolving[keyOf(p)]; resolving != nil {
			return resolving.done
		}
		return nil
	}})
	return t, err
}

// decide proposes p's outcome. The replica is locked.
func (r *Replica) decide(t *tenure, p wire.Participant, commitAt clock.Timestamp, urgent bool) *proposal {
	cmd := command{kind: kindResolve, under: t.lease, stamp: commitAt, prepare: wire.Prepare{Participant: p}}
	proposed, key := r.propose(t, cmd.encode(), urgent), keyOf(p)
	if t.resolving == nil {
		t.resolving = map[participantKey]*proposal{}
	}
	proposed.decides, proposed.commitAt, t.resolving[key] = &key, commitAt, proposed
	return proposed
}

// conclude returns the outcome of a participant that is not prepared here, logging the
// given one if it has none (T7). Only the log can show that this leader is not deposed,
// and so has missed no prepare. The replica is locked, and is unlocked on return.
func (r *Replica) conclude(ctx context.Context, t *tenure, p wire.Participant, otherwise clock.Timestamp) (clock.Timestamp, error) {
	commitAt, found, err := r.outcome(p)
	if found || err != nil {
		r.mu.Unlock()
		return commitAt, err
	}
	t.fence = max(t.fence, p.Attempt.At)
	logged := r.decide(t, p, otherwise, true)
	r.mu.Unlock()
	return otherwise, logged.wait(ctx)
}

func (r *Replica) inquire(ctx context.Context, op *wire.Inquire) error {
	t, err := r.enterSettled(ctx, op.Participant)
	if err != nil {
		return err
	}
	if in := t.intentOf(op.Participant); in != nil {
		op.Stamp = in.stamp
		r.mu.Unlock()
		return nil
	}
	op.Stamp, err = r.conclude(ctx, t, op.Participant, 0)
	return err
}

// resolve frees a participant's keys at once, and logs its outcome with the next entry (T5).
func (r *Replica) resolve(ctx context.Context, op *wire.Resolve) error {
	r.env.Clock.Observe(op.CommitAt)
	for written := op.CommitAt == 0; ; written = true {
		t, err := r.enterSettled(ctx, op.Participant)
		if err != nil {
			return err
		}
		in := t.intentOf(op.Participant)
		switch {
		case in == nil:
			_, err := r.conclude(ctx, t, op.Participant, op.CommitAt)
			return err
		case written:
			logged := r.decide(t, op.Participant, op.CommitAt, false)
			if t.drop(in); op.CommitAt != 0 {
				t.locks.Release(in.Owner, lock.AllMarks)
				if prepared := r.prepared[keyOf(op.Participant)]; prepared != nil {
					prepared.written = true
				}
			}
			r.mu.Unlock()
			return logged.wait(ctx)
		}
		r.mu.Unlock()
		if in.Seal != nil {
			if err := r.publish(ctx, t, in, op.CommitAt); err != nil {
				return err
			}
			continue
		}
		// The commit is a fact that every log will come to, so its versions may run ahead of this one.
		batch := r.env.Engine.NewBatch()
		batch.Write(in.Items, op.CommitAt)
		if err := batch.Commit(); err != nil {
			return err
		}
	}
}

// TurnAway fails the requests that wait for a prepared participant whose outcome cannot be found out for now.
func (r *Replica) TurnAway(p wire.Participant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tenure == nil {
		return
	}
	for in := r.tenure.intentOf(p); in != nil; {
		select {
		case in.woken <- struct{}{}:
		default:
			return
		}
	}
}

// Forget drops each gateway's outcomes from before the given attempt, about which nobody will ask again.
func (r *Replica) Forget(ctx context.Context, settled []wire.Attempt) error {
	t, _, err := r.enter(ctx, access{key: r.Span().Start, at: anyTime})
	if err != nil {
		return err
	}
	r.mu.Unlock()
	return r.submit(ctx, t, &command{kind: kindForget, settled: settled})
}
