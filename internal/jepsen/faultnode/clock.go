package faultnode

import (
	"sync"
	"time"

	"github.com/spandreldb/spandrel/clock"
)

// A skewedClock is a machine whose wall clock is set wrongly and whose oscillator is off.
type skewedClock struct {
	clock.Source

	mu         sync.Mutex
	wallOffset time.Duration
	driftPPM   int
	since      time.Duration // the true monotonic time at which driftPPM was set
	gained     time.Duration // before then
}

func (c *skewedClock) set(wallOffset time.Duration, driftPPM int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Source.Monotonic()
	c.gained, c.since = c.gain(now), now
	c.wallOffset, c.driftPPM = wallOffset, driftPPM
}

func (c *skewedClock) gain(now time.Duration) time.Duration {
	return c.gained + (now-c.since)*time.Duration(c.driftPPM)/1e6
}

func (c *skewedClock) Monotonic() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Source.Monotonic()
	return now + c.gain(now)
}

func (c *skewedClock) Wall() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Source.Wall().Add(c.wallOffset + c.gain(c.Source.Monotonic()))
}
