package clock

import "time"

// A Source is a machine's view of time. Tests and the fault harness embed
// System and override what they want to skew.
type Source interface {
	// Monotonic never goes back, and runs within 200 ppm of real time while the
	// machine is awake. Its origin is arbitrary.
	Monotonic() time.Duration
	// Wall may say anything.
	Wall() time.Time
	// Suspended returns a value that grows whenever Monotonic has stood still.
	Suspended() time.Duration
}

// System is the time of this machine.
var System Source = system{start: time.Now()}

type system struct{ start time.Time }

func (s system) Monotonic() time.Duration { return time.Since(s.start) }

func (system) Wall() time.Time { return time.Now() }

func (s system) Suspended() time.Duration {
	now := time.Now()
	return (now.Round(0).Sub(s.start) - now.Sub(s.start)).Round(time.Second)
}
