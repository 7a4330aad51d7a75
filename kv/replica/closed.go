package replica

import (
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// settled stands in for the tenure of a read at a closed timestamp, which has nothing to wait for.
var settled tenure

// Closable returns the latest closure up to a time that has passed, if this replica serves.
// It is true once a majority has confirmed the term, since a later leader may be stamping writes.
func (r *Replica) Closable(passed clock.Timestamp) (c wire.Closure, term uint64, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tenure == nil {
		return c, 0, false
	}
	return r.closure(r.tenure.appliedUpTo(passed)), r.term, true
}

func (r *Replica) closure(at clock.Timestamp) wire.Closure {
	return wire.Closure{Range: r.id, Generation: r.state.Generation, Index: r.state.Position.Index, At: at}
}

// A leader promises no less than leastPromise, and no more than mostPromise, which is what a write may have to wait.
const leastPromise, mostPromise = time.Millisecond, 10 * time.Millisecond

// promise closes a little of the future for a range that is read much and not written (R6). The replica is locked.
func (r *Replica) promise(t *tenure, p *wire.Promise) {
	if p.Closure = (wire.Closure{}); !p.Wanted || t == &settled {
		return
	}
	t.credit = min(t.credit+time.Duration(1+p.Spared)*r.env.ReadCredit, mostPromise)
	if t.credit >= leastPromise && !t.awaited && len(t.intents)+len(r.proposals) == 0 {
		t.promised = max(t.promised, min(r.env.Clock.Now().Add(t.credit), r.state.Lease.Expiry-1))
		p.Closure = r.closure(t.promised)
	}
}

// appliedUpTo returns the latest time, up to one that has passed, with no version still to be applied at or below it.
func (t *tenure) appliedUpTo(at clock.Timestamp) clock.Timestamp {
	for _, in := range t.intents {
		at = min(at, in.stamp-1)
	}
	for _, p := range t.resolving {
		if p.commitAt != 0 {
			at = min(at, p.commitAt-1)
		}
	}
	return at
}

// NoteClosed takes a closure that is true. A replica that lags keeps the earliest that it has yet to reach.
func (r *Replica) NoteClosed(c wire.Closure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closedUpTo(); r.closing.At == 0 {
		r.closing = c
	}
}

// closedUpTo returns the time up to which this replica may serve reads by itself. The replica is locked.
func (r *Replica) closedUpTo() clock.Timestamp {
	if r.closing.At != 0 && r.closing.Index <= r.state.Position.Index {
		// In another generation the range may have taken in keys that the closure is not about.
		if r.closing.Generation == r.state.Generation {
			r.closed = max(r.closed, r.closing.At)
		}
		r.closing = wire.Closure{}
	}
	return r.closed
}

// Unclose has a replica that has stopped serve no reads of the past, as its keys may be about to go.
// A closure that comes later counts only once the replica has run again.
func (r *Replica) Unclose() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed, r.closing = 0, wire.Closure{Index: r.state.Position.Index + 1, At: 1}
}
