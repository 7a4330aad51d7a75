package system

import (
	"context"
	"time"
)

const (
	// patience is how long a request waits for a quorum. It outlasts a lapse.
	patience   = 8 * time.Second
	firstRetry = 2 * time.Millisecond
	lastRetry  = 200 * time.Millisecond
	// complainAfter is how long background work may fail before it is logged.
	complainAfter = 10 * time.Second
)

// A signal wakes all who wait on it, and costs nothing while nobody does.
// Cluster.mu guards it.
type signal struct{ waiting chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) fire() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// await blocks until done holds. done runs under c.mu, after each change.
func (c *Cluster) await(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		if done() {
			c.mu.Unlock()
			return nil
		}
		changed := c.changed.next()
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.ctx.Done():
			return ErrNoQuorum
		}
	}
}

// withPatience returns a context whose cause is ErrNoQuorum if patience runs out.
func withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, ErrNoQuorum)
}

// A backoff spaces out attempts.
type backoff struct{ delay time.Duration }

// sleep reports false if ctx has ended.
func (b *backoff) sleep(ctx context.Context) bool {
	b.delay = min(max(2*b.delay, firstRetry), lastRetry)
	select {
	case <-time.After(b.delay):
		return true
	case <-ctx.Done():
		return false
	}
}

// keep runs work in the background whenever it is needed. needed runs under c.mu.
func (c *Cluster) keep(what string, needed func() bool, work func(context.Context) error) {
	c.running.Go(func() {
		var retry backoff
		var failing time.Time
		for c.await(c.ctx, needed) == nil && c.ctx.Err() == nil {
			err := work(c.ctx)
			switch {
			case err == nil:
				retry, failing = backoff{}, time.Time{}
				continue
			case failing.IsZero():
				failing = time.Now()
			case time.Since(failing) > complainAfter && c.ctx.Err() == nil:
				c.config.Logger.Warn("still trying to "+what, "error", err)
				failing = time.Now()
			}
			retry.sleep(c.ctx)
		}
	})
}
