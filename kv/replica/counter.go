package replica

import (
	"context"
	"errors"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A new leader skips what is left of the block, so blocks grow only while they are used up quickly.
const (
	minBlock, maxBlock = 32, 4096
	quickBlock         = 100 * time.Millisecond
)

// A counter hands out values from a block whose end is in the log.
type counter struct {
	state       wire.SequenceState
	sequence    wire.Sequence // that the block was worked out for
	block, left int
	loggedAt    clock.Timestamp
	logging     *proposal
}

// count is a write as far as leases go: an earlier holder must have stopped handing out lower values.
func (r *Replica) count(ctx context.Context, op *wire.Counter) error {
	for {
		t, now, err := r.enter(ctx, access{key: op.Name, write: true, blocker: func(t *tenure, _ clock.Timestamp) <-chan struct{} {
			if c := t.counters[string(op.Name)]; c != nil && c.logging != nil {
				select {
				case <-c.logging.done:
					c.logging = nil
				default:
					return c.logging.done
				}
			}
			return nil
		}})
		if err != nil {
			return err
		}
		logging, err := r.step(t, op, now)
		r.mu.Unlock()
		if logging == nil {
			return err
		}
		if op.Action == wire.Set {
			return logging.wait(ctx)
		}
	}
}

// step serves op, or returns the proposal that must be applied first. The replica is locked.
func (r *Replica) step(t *tenure, op *wire.Counter, now clock.Timestamp) (*proposal, error) {
	c := t.counters[string(op.Name)]
	if c == nil {
		var err error
		if c, err = r.readCounter(op, now); err != nil {
			return nil, err
		}
	}
	switch {
	case op.Action == wire.Peek:
		op.State, op.Left = c.state, int64(c.left)
		return nil, nil
	case op.Action == wire.Set:
		c.state, c.left = op.State, 0
		return r.logCounter(t, op.Name, c, op.State, now), nil
	case c.left > 0 && c.sequence == op.Sequence:
		c.state, _ = c.sequence.Next(c.state)
		c.left--
		op.State = c.state
		return nil, nil
	}
	if c.block = min(2*c.block, maxBlock); c.block == 0 || now.Sub(c.loggedAt) > quickBlock {
		c.block = minBlock
	}
	end := c.state
	// The block follows the value that is being asked for.
	for c.sequence, c.left = op.Sequence, 0; c.left <= c.block; c.left++ {
		next, ok := c.sequence.Next(end)
		if !ok {
			break
		}
		end = next
	}
	if c.left == 0 {
		return nil, wire.ErrExhausted
	}
	return r.logCounter(t, op.Name, c, end, now), nil
}

func (r *Replica) readCounter(op *wire.Counter, now clock.Timestamp) (*counter, error) {
	reader := r.env.Engine.Reader()
	stored, err := reader.Get(op.Name, now)
	if err := errors.Join(err, reader.Close()); err != nil {
		return nil, err
	}
	c := &counter{state: wire.SequenceState{Last: op.Sequence.Start}}
	if !stored.Found {
		return c, nil
	}
	c.state, err = wire.DecodeCounter(stored.Data)
	return c, err
}

func (r *Replica) logCounter(t *tenure, name []byte, c *counter, end wire.SequenceState, now clock.Timestamp) *proposal {
	cmd := command{kind: kindWrite, under: t.lease, stamp: now}
	cmd.prepare.Items = []wire.Item{{Key: name, Value: wire.EncodeCounter(end), Change: wire.Put}}
	if t.counters == nil {
		t.counters = map[string]*counter{}
	}
	t.counters[string(name)], c.loggedAt, c.logging = c, now, r.propose(t, cmd.encode(), true)
	return c.logging
}
