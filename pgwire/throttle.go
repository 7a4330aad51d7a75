package pgwire

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	// The pause between verdicts doubles with each failure, from the first to the longest.
	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second
	// Once it is its turn, no verdict is withheld for longer than longestWait, which is less than clients wait for a
	// connection. Behind a proxy the guesser and the role's real clients share an address, and those must still get in.
	longestWait = 5 * time.Second
	// Only maxWithheld have their turn at once, or each further connection would buy more guesses.
	maxWithheld = 50
	// forgiveAfter is how long failures are remembered, and maxSuspects of how many.
	forgiveAfter = 10 * time.Minute
	maxSuspects  = 10000
)

// A throttle spaces out the verdicts on the passwords that one machine tries for one role. After
// a failure a right password waits its turn too, or a guesser would take silence for a no.
type throttle struct {
	mu       sync.Mutex
	suspects map[suspect]failures
	queues   map[suspect]*queue
}

// A queue lasts while a suspect has attempts under way.
type queue struct {
	turns    chan struct{}
	attempts int
}

func newThrottle() *throttle {
	return &throttle{suspects: map[suspect]failures{}, queues: map[suspect]*queue{}}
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

// await returns when the verdict on an attempt may be given.
func (t *throttle) await(ctx context.Context, who suspect, succeeded bool) error {
	q := t.join(who)
	select {
	case q.turns <- struct{}{}:
	case <-ctx.Done():
		t.leave(who, q)
		return ctx.Err()
	}
	// The turn outlasts a client that runs out of time, since its next attempt can tell how this one went.
	over := make(chan struct{})
	time.AfterFunc(t.delay(who, succeeded, time.Now()), func() {
		<-q.turns
		t.leave(who, q)
		close(over)
	})
	select {
	case <-over:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *throttle) join(who suspect) *queue {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[who]
	if q == nil {
		q = &queue{turns: make(chan struct{}, maxWithheld)}
		t.queues[who] = q
	}
	q.attempts++
	return q
}

func (t *throttle) leave(who suspect, q *queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q.attempts--; q.attempts == 0 {
		delete(t.queues, who)
	}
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
