package pgwire

import (
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	// The pause between verdicts doubles with each failure, from the first to the longest.
	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second
	// No verdict is withheld for longer than longestWait, which is less than clients wait for a connection.
	// Behind a proxy the guesser and the role's real clients share an address, and those must still get in.
	longestWait = 5 * time.Second
	// forgiveAfter is how long failures are remembered, and maxSuspects of how many.
	forgiveAfter = 10 * time.Minute
	maxSuspects  = 10000
)

// A throttle spaces out the verdicts on the passwords that one machine tries for one role. After
// a failure a right password waits its turn too, or a guesser would take silence for a no.
type throttle struct {
	mu       sync.Mutex
	suspects map[suspect]failures
}

type suspect struct {
	network netip.Prefix
	user    string
}

type failures struct {
	pause time.Duration
	next  time.Time // of the latest verdict
}

func suspectOf(address net.Addr, user string) suspect {
	from, _ := netip.ParseAddrPort(address.String()) // All other kinds of address count as one.
	ip := from.Addr().Unmap()
	// One machine commonly has a whole /64.
	network, _ := ip.Prefix(min(ip.BitLen(), 64))
	return suspect{network, user}
}

// delay records an attempt, and returns how long to withhold its verdict.
func (t *throttle) delay(who suspect, succeeded bool, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.suspects[who]
	if now.Sub(f.next) > forgiveAfter {
		f = failures{}
	}
	wait := min(max(0, f.next.Sub(now))+f.pause, longestWait)
	if succeeded {
		delete(t.suspects, who)
		return wait
	}
	for other := range t.suspects {
		if len(t.suspects) < maxSuspects {
			break
		}
		delete(t.suspects, other)
	}
	t.suspects[who] = failures{min(max(firstPause, 2*f.pause), longestPause), now.Add(wait)}
	return wait
}
