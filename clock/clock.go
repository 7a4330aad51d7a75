// Package clock issues the timestamps that order transactions, and holds the
// rules that make their order agree with real time. It does no I/O.
// docs/clock.md states the rules, C1 to C6.
//
// Invariants:
//   - 1: Now never repeats or goes back, whatever the wall clock does.
//   - 2: after Observe(t), every later Now is greater than t.
//   - 3: a clock keeps running from wherever it was pushed to, at a rate within
//     500 ppm of real time.
package clock

import (
	"sync/atomic"
	"time"
)

// A Timestamp is cluster time in nanoseconds since the Unix epoch. Zero is "none".
type Timestamp int64

// At returns the timestamp that stands for t.
func At(t time.Time) Timestamp { return Timestamp(t.UnixNano()) }

// Time returns t in UTC.
func (t Timestamp) Time() time.Time { return time.Unix(0, int64(t)).UTC() }

// Add returns t+d.
func (t Timestamp) Add(d time.Duration) Timestamp { return t + Timestamp(d) }

// Sub returns t-u.
func (t Timestamp) Sub(u Timestamp) time.Duration { return time.Duration(t - u) }

// A Clock is monotonic time plus an offset that only grows. It is safe for
// concurrent use.
type Clock struct {
	source Source
	slew   atomic.Pointer[slew]
	offset atomic.Int64
	last   atomic.Int64 // the greatest value issued or observed
}

// A slew is monotonic time, run slightly fast or slow from some moment on.
type slew struct {
	since  time.Duration
	gained time.Duration // before since
	ppm    int64
}

func (s *slew) at(mono time.Duration) int64 {
	return int64(mono+s.gained) + (mono-s.since).Microseconds()*s.ppm/1000
}

// New returns a clock that reads source, or System if source is nil.
//
// The clock starts near zero and learns the time through Observe. Were it to
// start from its own wall clock, one wrong machine could push a whole cluster
// into the future (C5).
func New(source Source) *Clock {
	if source == nil {
		source = System
	}
	c := &Clock{source: source}
	c.slew.Store(&slew{})
	c.offset.Store(-int64(source.Monotonic()))
	return c
}

// Wall reads the machine's wall clock, which orders nothing.
func (c *Clock) Wall() time.Time { return c.source.Wall() }

// Now returns a timestamp greater than all that were issued or observed.
func (c *Clock) Now() Timestamp { return c.nowAt(c.source.Monotonic()) }

func (c *Clock) nowAt(mono time.Duration) Timestamp {
	running := c.slew.Load().at(mono) + c.offset.Load()
	for {
		last := c.last.Load()
		now := max(running, last+1)
		if !c.last.CompareAndSwap(last, now) {
			continue
		}
		if now > running {
			c.runFrom(now)
		}
		return Timestamp(now)
	}
}

// Observe makes every later Now greater than t.
func (c *Clock) Observe(t Timestamp) {
	if int64(t) > c.last.Load() {
		c.runFrom(int64(t))
		raise(&c.last, int64(t))
	}
}

// runFrom keeps invariant 3. Others extrapolate from any value that they hear
// of, so the clock must not stand still at one until its source catches up.
func (c *Clock) runFrom(t int64) {
	raise(&c.offset, t-c.slew.Load().at(c.source.Monotonic()))
}

func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); {
		old = v.Load()
	}
}

// steer makes the clock run ppm fast from now on. Calls must not overlap.
func (c *Clock) steer(ppm int64) {
	old := c.slew.Load()
	if old.ppm == ppm {
		return
	}
	mono := c.source.Monotonic()
	c.slew.Store(&slew{since: mono, gained: time.Duration(old.at(mono)) - mono, ppm: ppm})
	// Readers used the old rate until the store, however late that came.
	c.runFrom(old.at(c.source.Monotonic()) + c.offset.Load())
}
