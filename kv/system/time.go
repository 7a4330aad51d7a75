package system

import (
	"context"
	"runtime"
	"time"

	"github.com/spandreldb/spandrel/clock"
)

const (
	// spinBelow is the longest commit wait that yields in a loop. An idle
	// process's timers fire up to a millisecond late.
	spinBelow = 150 * time.Microsecond
	// probeEvery spaces out requests for fresh bounds.
	probeEvery = 500 * time.Microsecond
)

// Snapshot returns a timestamp above that of every commit acknowledged so far,
// through any node, and the lease under which it was taken (C2, C6). Without a
// lease it waits some seconds for one, then fails with ErrNoQuorum.
func (c *Cluster) Snapshot(ctx context.Context) (clock.Timestamp, Lease, error) {
	if now, lease, ok := c.keeper.Snapshot(); ok {
		return now, lease, nil
	}
	return c.awaitSnapshot(ctx)
}

func (c *Cluster) awaitSnapshot(ctx context.Context) (now clock.Timestamp, lease Lease, err error) {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	c.update(c.keeper.Tick)
	err = c.await(ctx, func() (ok bool) {
		now, lease, ok = c.keeper.Snapshot()
		return ok
	})
	if err != nil {
		return 0, Lease{}, err
	}
	return now, lease, nil
}

// CommitWait returns once every later snapshot, on any node, is above t
// (C1, C3). It fails as Snapshot does.
func (c *Cluster) CommitWait(ctx context.Context, t clock.Timestamp) error {
	if c.spin(t) {
		return nil
	}
	ctx, cancel := withPatience(ctx)
	defer cancel()
	for {
		c.mu.Lock()
		tightened := c.tightened.next()
		left, leased := c.keeper.Wait(t)
		var due <-chan time.Time
		if leased && left > spinBelow {
			c.probe()
			due = time.After(left)
		}
		c.mu.Unlock()

		if !leased {
			// The ceiling covers t in any lease under which a snapshot succeeds now.
			if _, _, err := c.awaitSnapshot(ctx); err != nil {
				return err
			}
		} else if due != nil {
			select {
			case <-tightened:
			case <-due:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if c.spin(t) {
			return nil
		}
	}
}

// spin finishes the commit wait for t if it is over or nearly so.
func (c *Cluster) spin(t clock.Timestamp) bool {
	for {
		left, leased := c.keeper.Wait(t)
		if !leased || left == 0 || left > spinBelow {
			return leased && left == 0
		}
		runtime.Gosched()
	}
}

// probe asks the others for a frame. Its stamp will be above this node's clock,
// so one round trip ends the wait. It runs under c.mu.
func (c *Cluster) probe() {
	if now := c.config.Clock.Now(); now.Sub(c.probed) > probeEvery {
		c.probed = now
		c.broadcast(methodProbe, nil)
	}
}

// Uncertainty returns how far the slowest member's clock may be behind this node's.
func (c *Cluster) Uncertainty() time.Duration { return c.keeper.Uncertainty() }

// Passed returns a time for which CommitWait returns at once from now on, even without a lease.
func (c *Cluster) Passed() clock.Timestamp { return c.keeper.Passed() }
