package replica

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// transferLimit bounds how long a range serves nobody while its leadership moves.
const transferLimit = time.Second

func (r *Replica) split(ctx context.Context, op *wire.Split) error {
	t, _, err := r.enter(ctx, access{key: op.At, at: anyTime})
	if err != nil {
		return err
	}
	span := r.state.Span
	if bytes.Equal(op.At, span.Start) {
		return r.keep(ctx, t, op)
	}
	r.mu.Unlock()
	right, err := r.env.NewRangeID(ctx)
	if err != nil {
		return err
	}
	size, err := r.env.Engine.SizeOf(wire.Span{Start: op.At, End: span.End})
	if err != nil {
		return err
	}
	t, _, err = r.enter(ctx, access{key: op.At, at: anyTime, blocker: func(t *tenure, _ clock.Timestamp) <-chan struct{} {
		for _, in := range t.intents {
			// A lone participant is decided before the split in the log, or not at all.
			if !in.alone() && bytes.Compare(in.Anchor, op.At) < 0 && in.Reaches(op.At) {
				return in.changed()
			}
		}
		return nil
	}})
	if err != nil {
		return err
	}
	if bytes.Equal(op.At, r.state.Span.Start) {
		return r.keep(ctx, t, op)
	}
	return r.yield(t, yield{pin: r.state.Pin, splitAt: op.At, right: right, rightBytes: size, keep: op.Keep}, nil)
}

// keep serves a split at the range's own start. The replica is locked, and is unlocked on return.
func (r *Replica) keep(ctx context.Context, t *tenure, op *wire.Split) error {
	kept := r.state.Kept
	if r.mu.Unlock(); kept || !op.Keep {
		return nil
	}
	return r.submit(ctx, t, &command{kind: kindKeep})
}

func (r *Replica) move(ctx context.Context, op *wire.Move) error {
	if op.To != r.env.Self && r.Locks() != nil && !r.Group().CaughtUp(op.To) {
		return fmt.Errorf("%w: node %d is not ready to lead range %d", wire.ErrTryAgain, op.To, r.id)
	}
	t, _, err := r.enter(ctx, access{key: op.Start, at: anyTime})
	if err != nil {
		return err
	}
	if op.Heeds.Forbids(r.state.Pin.on(r.env.Self)) {
		r.mu.Unlock()
		return errPinned
	}
	return r.yield(t, yield{pin: pin{op.To, op.Stay}}, func() error {
		if op.To == r.env.Self {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, transferLimit)
		defer cancel()
		if err := r.Group().Transfer(ctx, op.To); err != nil {
			return fmt.Errorf("%w: %w", wire.ErrTryAgain, err)
		}
		return nil
	})
}

// yield stops serving, and then logs that the lease ends now, with its locks
// (R1, R3). Once that is applied it calls transfer, and serves again under a new
// lease if it still leads. The replica is locked, and is unlocked on return.
func (r *Replica) yield(t *tenure, y yield, transfer func() error) error {
	r.endTenure()
	y.locks = slices.DeleteFunc(append(y.locks, t.locks.Holds()...), func(held lock.Held[string]) bool {
		return slices.ContainsFunc(r.proposals, func(p *proposal) bool {
			return p.intent != nil && p.intent.alone() && p.intent.Owner == held.Owner
		})
	})
	cmd := command{kind: kindYield, under: t.lease, stamp: max(r.env.Clock.Now(), r.state.Lease.Start, t.promised), yield: y}
	term, p := r.term, r.propose(t, cmd.encode(), true)
	r.mu.Unlock()

	<-p.done // Whatever becomes of the caller, the range must not be left without a server.
	err := p.err
	if err == nil && transfer != nil {
		err = transfer()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.term == term && r.tenure == nil {
		r.beginTenure()
	}
	return err
}
