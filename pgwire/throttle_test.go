package pgwire

import (
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestGuessesAreSpacedOut(t *testing.T) {
	from := func(ip, user string) suspect { return suspectOf(&net.TCPAddr{IP: net.ParseIP(ip), Port: 1}, user) }
	logins, now := newThrottle(), time.Now()
	early := 0
	for i := range 1000 {
		if logins.delay(from(fmt.Sprintf("2001:db8::%x", i), "ann"), false, now) < longestWait {
			early++
		}
	}
	if early > 8 {
		t.Errorf("1,000 guesses at once got %d early verdicts", early)
	}
	guesser := from("2001:db8::1", "ann")
	for _, other := range []suspect{from("192.0.2.1", "ann"), from("2001:db8::1", "bob")} {
		if wait := logins.delay(other, true, now); wait != 0 {
			t.Errorf("%v waits %v", other, wait)
		}
	}
	// The right password neither jumps the queue nor is shut out by it.
	for _, want := range []time.Duration{longestWait, 0} {
		if wait := logins.delay(guesser, true, now); wait != want {
			t.Errorf("the right password waits %v, want %v", wait, want)
		}
	}
	for i := range 2 * maxSuspects {
		logins.delay(from("192.0.2.1", fmt.Sprint(i)), false, now)
	}
	if len(logins.suspects) > maxSuspects {
		t.Errorf("%d suspects are remembered", len(logins.suspects))
	}
}

func TestMoreConnectionsBuyNoMoreGuesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logins, who := newThrottle(), suspect{user: "ann"}
		var verdicts atomic.Int64
		for range 500 {
			go func() {
				if logins.await(t.Context(), who, false) == nil {
					verdicts.Add(1)
				}
			}()
		}
		time.Sleep(2 * longestWait)
		if n := verdicts.Load(); n > 3*maxWithheld {
			t.Errorf("%d verdicts within %v", n, 2*longestWait)
		}
		if err := logins.await(t.Context(), who, true); err != nil {
			t.Errorf("the right password got %v", err)
		}
		time.Sleep(startupTimeout)
		if synctest.Wait(); verdicts.Load() != 500 || len(logins.queues) > 0 {
			t.Errorf("in the end there are %d verdicts and %d queues", verdicts.Load(), len(logins.queues))
		}
	})
}
