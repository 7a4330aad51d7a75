package pgwire

import (
	"fmt"
	"net"
	"testing"
	"time"
)

func TestGuessesAreSpacedOut(t *testing.T) {
	from := func(ip, user string) suspect { return suspectOf(&net.TCPAddr{IP: net.ParseIP(ip), Port: 1}, user) }
	logins, now := throttle{suspects: map[suspect]failures{}}, time.Now()
	verdicts := 0
	for i := range 1000 {
		if _, given := logins.delay(from(fmt.Sprintf("2001:db8::%x", i), "ann"), false, now); given {
			verdicts++
		}
	}
	if verdicts > 12 {
		t.Errorf("1,000 guesses at once got %d verdicts", verdicts)
	}
	guesser := from("2001:db8::1", "ann")
	if _, given := logins.delay(guesser, true, now); given {
		t.Error("a right guess jumped the queue")
	}
	for _, other := range []suspect{from("192.0.2.1", "ann"), from("2001:db8::1", "bob")} {
		if wait, given := logins.delay(other, true, now); wait != 0 || !given {
			t.Errorf("%v waits %v", other, wait)
		}
	}
	for _, want := range []time.Duration{longestPause, 0} {
		if wait, _ := logins.delay(guesser, true, now.Add(time.Minute)); wait != want {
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
