package clock

/*
#include <stdint.h>
#include <time.h>

// RAW is untouched by time synchronisation, which may bend Go's monotonic clock
// by several percent while it corrects the wall clock. AWAKE and TOTAL run
// together, except that only TOTAL counts a suspend.
#ifdef __APPLE__
#define RAW CLOCK_UPTIME_RAW
#define AWAKE CLOCK_UPTIME_RAW
#define TOTAL CLOCK_MONOTONIC_RAW
#else
#define RAW CLOCK_MONOTONIC_RAW
#define AWAKE CLOCK_MONOTONIC
#define TOTAL CLOCK_BOOTTIME
#endif

static int64_t nanoseconds(clockid_t id) {
	struct timespec t;
	clock_gettime(id, &t);
	return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

static int64_t raw_time(void) { return nanoseconds(RAW); }

// A delay between the two reads can only make the result too small.
static int64_t time_asleep(void) {
	int64_t total = nanoseconds(TOTAL);
	return total - nanoseconds(AWAKE);
}
*/
import "C"

import (
	"sync/atomic"
	"time"
)

// A Source is a machine's view of time. Tests and the fault harness embed
// System and override what they want to skew.
type Source interface {
	// Monotonic never goes back, and runs within 200 ppm of real time while the
	// machine is awake. Its origin is arbitrary.
	Monotonic() time.Duration
	// Wall may say anything.
	Wall() time.Time
	// Suspended returns a value that changes whenever Monotonic has stood still.
	Suspended() time.Duration
}

// System is the time of this machine.
var System Source = newSystem()

// shortestSuspend is above the noise of measuring, and below any real suspend.
const shortestSuspend = time.Millisecond

type system struct{ asleep atomic.Int64 }

func newSystem() *system {
	s := new(system)
	s.asleep.Store(int64(max(C.time_asleep(), C.time_asleep(), C.time_asleep())))
	return s
}

func (*system) Monotonic() time.Duration { return time.Duration(C.raw_time()) }

func (*system) Wall() time.Time { return time.Now() }

func (s *system) Suspended() time.Duration {
	if asleep := int64(C.time_asleep()); asleep > s.asleep.Load()+int64(shortestSuspend) {
		raise(&s.asleep, asleep)
	}
	return time.Duration(s.asleep.Load())
}
