package kv

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// OutcomeLife is how long an attempt's outcome is kept for a gateway that does not say it is done with it.
	OutcomeLife = time.Hour

	longestCollectPause = time.Minute
	// sweepRest is how many times as long as a step of a sweep took the collector then rests.
	sweepRest = 4
)

// A Collector deletes what nobody needs at or above the horizon.
type Collector func(ctx context.Context, horizon clock.Timestamp) error

// WatchSnapshots gives the store its gateway's oldest open snapshot, or a time that no snapshot is below.
// Until then this node holds back the horizon of all.
func (s *Store) WatchSnapshots(oldest func() clock.Timestamp) {
	s.config.Cluster.Endpoint().Handle(wire.MethodOldest, func(req rpc.Request) {
		go func() { req.Reply(codec.AppendInt64([]byte{1}, oldest())) }()
	})
}

// KeepJournal starts or stops the notes that make wire.Changes quick.
func (s *Store) KeepJournal(on bool) { s.env.Engine.KeepJournal(on, s.env.Clock) }

// OnCollect has f called in each round of collection, while this node leads the first range.
func (s *Store) OnCollect(f Collector) { s.upkeep.collector.Store(&f) }

// Horizon returns a time that the retention window and all open snapshots are at or above (R5).
// It fails if a member does not answer. The snapshots of one that has lapsed are given up.
func (s *Store) Horizon(ctx context.Context) (clock.Timestamp, error) {
	cluster := s.config.Cluster
	horizon := s.env.Clock.Now().Add(-time.Duration(cluster.Setting(system.HistoryRetention)))
	if _, _, err := cluster.Snapshot(ctx); err != nil {
		return 0, err // Only a member is sure to know all members.
	}
	for _, member := range cluster.Members() {
		reply, err := cluster.Endpoint().Call(ctx, member.Node, wire.MethodOldest, nil)
		r := codec.NewReader(reply)
		r.Version(1)
		if horizon = min(horizon, clock.Timestamp(r.Int64())); err != nil || r.Err() != nil {
			return 0, errors.Join(err, r.Err())
		}
	}
	return horizon, nil
}

// Clear deletes every version in span, which nobody may need at or above the horizon.
func (s *Store) Clear(ctx context.Context, span wire.Span, horizon clock.Timestamp) error {
	for !span.Empty() {
		op := &wire.Clear{Span: span, Horizon: horizon}
		if err := s.client.Do(ctx, op); err != nil {
			return err
		}
		span.Start = op.End
	}
	return nil
}

// A debt is what a replica may have to collect. Each node sweeps its own replicas, with no entry in any log.
type debt struct {
	bytes int64           // the range's size when it was last looked at
	due   clock.Timestamp // when the horizon passes it, writes that were never swept are behind it; zero if there are none
	again bool            // it was written after due
}

type collection struct {
	*Store
	last  time.Time
	debts map[*replica.Replica]debt
}

// round collects a few times in each retention period.
func (c *collection) round() {
	retention := time.Duration(c.config.Cluster.Setting(system.HistoryRetention))
	if time.Since(c.last) < min(retention/4, longestCollectPause) {
		return
	}
	c.last = time.Now()
	now := c.env.Clock.Now()
	if err := errors.Join(c.collect(now, retention), c.ForgetOutcomes(c.ctx, now.Add(-OutcomeLife))); err != nil {
		c.config.Logger.Debug("could not collect; will try again", "error", err)
	}
}

// noteWrites brings the debts up to date, and returns the earliest that is due.
func (c *collection) noteWrites(now clock.Timestamp) (earliest clock.Timestamp) {
	before := c.debts
	c.debts, earliest = map[*replica.Replica]debt{}, now
	for _, r := range c.Replicas() {
		d, known := before[r]
		if bytes := r.Status().Bytes; !known || bytes != d.bytes {
			if d.bytes, d.again = bytes, d.due != 0; d.due == 0 {
				d.due = now
			}
		}
		if c.debts[r] = d; d.due != 0 {
			earliest = min(earliest, d.due)
		}
	}
	return earliest
}

func (c *collection) collect(now clock.Timestamp, retention time.Duration) error {
	collector := c.upkeep.collector.Load()
	if c.Redirect(wire.Everything.Start).Leader != c.env.Self {
		collector = nil
	}
	if c.noteWrites(now) > now.Add(-retention) && collector == nil {
		return nil
	}
	horizon, err := c.Horizon(c.ctx)
	if err != nil {
		return err
	}
	for r, d := range c.debts {
		if d.due == 0 || d.due > horizon {
			continue
		}
		if err := c.sweep(r, horizon); err != nil {
			return err
		}
		if d.due = 0; d.again {
			d.due, d.again = now, false
		}
		c.debts[r] = d
	}
	if collector == nil {
		return nil
	}
	return (*collector)(c.ctx, horizon)
}

func (c *collection) sweep(r *replica.Replica, horizon clock.Timestamp) error {
	if err := c.env.Engine.RaiseHorizon(horizon); err != nil {
		return err
	}
	size, total, rest := r.Status().Bytes, int64(0), c.rester()
	for span := r.Span(); !span.Empty(); {
		unswept, deleted, err := c.env.Engine.Sweep(span)
		if err := errors.Join(err, rest()); err != nil {
			return err
		}
		span, total = unswept, total+deleted
	}
	if total > 0 && r.Locks() != nil {
		if _, _, err := r.Measure(c.ctx, math.MaxInt64); err != nil {
			return err
		}
	}
	return c.env.Engine.Reclaim(c.ctx, r.Span(), total, size)
}

// ForgetOutcomes drops, in the ranges that this node leads, the outcomes of attempts made before the given time,
// whatever their gateways say. It keeps those that a participant, in any range, may still have to ask about (T7).
func (s *Store) ForgetOutcomes(ctx context.Context, before clock.Timestamp) error {
	surveyed := false
	for _, r := range s.Replicas() {
		if r.Locks() == nil {
			continue
		}
		gateways, err := r.GatewaysBefore(before)
		if err != nil {
			return err
		} else if len(gateways) == 0 {
			continue
		}
		for op := (wire.Pending{Start: wire.Everything.Start}); !surveyed; op.Start = op.End {
			if err := s.client.Do(ctx, &op); err != nil {
				return err
			}
			before, surveyed = min(before, op.Oldest), !wire.Everything.Contains(op.End)
		}
		settled := make([]wire.Attempt, len(gateways))
		for i, gateway := range gateways {
			settled[i] = wire.Attempt{Gateway: gateway, At: before}
		}
		if err := r.Forget(ctx, settled); err != nil {
			return err
		}
	}
	return nil
}
