package replica

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A trim corrects the range's size, and deletes a span unless that is empty.
type trim struct {
	span   wire.Span
	growth int64
}

func (t *trim) code(c *codec.Coder) {
	t.span.Code(c)
	codec.Int64(c, &t.growth)
}

func (r *Replica) applyTrim(t trim, horizon clock.Timestamp) {
	a := &r.apply
	a.next.Bytes = max(0, a.next.Bytes+t.growth)
	if !t.span.Empty() {
		r.check(r.env.Engine.RaiseHorizon(horizon))
		a.batch.Clear(t.span)
	}
}

func (r *Replica) clear(ctx context.Context, op *wire.Clear) error {
	r.measuring.Lock()
	defer r.measuring.Unlock()
	t, _, err := r.enter(ctx, access{key: op.Span.Start, at: anyTime})
	if err != nil {
		return err
	}
	part := op.Span.Intersect(r.state.Span)
	op.End = r.state.Span.End
	r.mu.Unlock()
	size, err := r.env.Engine.SizeOf(part)
	if err != nil {
		return err
	}
	return r.submit(ctx, t, &command{kind: kindTrim, stamp: op.Horizon, trim: trim{part, -size}})
}

// Measure logs the range's true size, which collection lowers unseen by the log.
// It returns that, and keys about step bytes apart at which the range could split.
func (r *Replica) Measure(ctx context.Context, step int64) (int64, []mvcc.Cut, error) {
	r.measuring.Lock()
	defer r.measuring.Unlock()
	t, _, err := r.enter(ctx, access{key: r.Span().Start, at: anyTime})
	if err != nil {
		return 0, nil, err
	}
	span, believed := r.state.Span, r.state.Bytes
	r.mu.Unlock()
	size, cuts, err := r.env.Engine.Measure(span, step)
	if err == nil && size != believed {
		err = r.submit(ctx, t, &command{kind: kindTrim, trim: trim{growth: size - believed}})
	}
	return size, cuts, err
}

// checkHistory fails if a change that the checks look for may have been collected. It must follow their reads.
func (r *Replica) checkHistory(items []wire.Item, guards []wire.Guard) error {
	horizon := r.env.Engine.Horizon()
	for i := range items {
		if items[i].Check == wire.Unchanged && items[i].Since < horizon {
			return wire.ErrConflict
		}
	}
	for i := range guards {
		if guards[i].Since < horizon {
			return wire.ErrConflict
		}
	}
	return nil
}

func (r *Replica) pending(ctx context.Context, op *wire.Pending) error {
	t, now, err := r.enter(ctx, access{key: op.Start})
	if err != nil {
		return err
	}
	defer r.mu.Unlock()
	op.Oldest, op.End = now, r.state.Span.End
	for key := range r.prepared {
		op.Oldest = min(op.Oldest, key.attempt.At)
	}
	for _, in := range t.intents {
		op.Oldest = min(op.Oldest, in.Attempt.At)
	}
	return nil
}

// GatewaysBefore lists the gateways of the kept outcomes whose attempts were made before the given time.
func (r *Replica) GatewaysBefore(at clock.Timestamp) (gateways []uint64, err error) {
	err = r.env.Engine.EachPlain(tableSpan(outcomeTable, r.id), func(key, _ []byte) error {
		gateway, made := binary.BigEndian.Uint64(key[tablePrefixLen:]), binary.BigEndian.Uint64(key[tablePrefixLen+8:])
		if clock.Timestamp(made) < at && !slices.Contains(gateways, gateway) {
			gateways = append(gateways, gateway)
		}
		return nil
	})
	return gateways, err
}

// A Check asks each replica for a digest of its span at a time, as it has it at one index of the log.
type Check struct {
	Index uint64
	Span  wire.Span
	At    clock.Timestamp
}

// Compare logs a Check. Its time is one at which no replica, the leader included, has run ahead of the log.
func (r *Replica) Compare(ctx context.Context) error {
	t, now, err := r.enter(ctx, access{key: r.Span().Start})
	if err != nil {
		return err
	}
	at := t.appliedUpTo(now)
	r.mu.Unlock()
	return r.submit(ctx, t, &command{kind: kindCheck, stamp: at})
}
