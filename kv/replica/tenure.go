package replica

import (
	"context"
	"errors"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	leaseTerm  = time.Second
	renewAhead = leaseTerm / 2
	// anyTime enters for work that needs the lease to be ours, but not to be unexpired.
	anyTime clock.Timestamp = 1
)

// ErrNotServing says that the replica does not lead, or does not hold the keys. The operation had no effect.
var ErrNotServing = errors.New("this replica does not serve the key")

// A tenure is one spell of serving, under one lease. What it keeps in memory ends with it.
type tenure struct {
	lease   uint64    // its number
	leasing *proposal // the request or renewal that is under way
	locks   *lock.Table[string]
	intents []*intent
	// resolving holds the outcomes that are proposed and not yet applied.
	resolving map[participantKey]*proposal
	// fence is at or above every attempt that may have been refused, so later ones need no lookup.
	fence    clock.Timestamp
	counters map[string]*counter
	// It stamps nothing at or below promised. credit is how far ahead the reads since the last write let it promise (R6).
	promised clock.Timestamp
	credit   time.Duration
	awaited  bool // a write is waiting out promised
}

// A proposal is a command on its way through the log.
type proposal struct {
	done     chan struct{}
	err      error
	tenure   *tenure
	intent   *intent         // that it commits or prepares
	decides  *participantKey // whose outcome it logs
	commitAt clock.Timestamp // that outcome
}

// Lead implements raftgroup.StateMachine.
func (r *Replica) Lead(term uint64) {
	r.mu.Lock()
	r.stepDown()
	r.term = term
	r.beginTenure()
	r.mu.Unlock()
	r.env.Changed()
}

// Follow implements raftgroup.StateMachine.
func (r *Replica) Follow() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stepDown()
}

func (r *Replica) stepDown() {
	r.endTenure()
	for _, p := range r.proposals {
		p.err = wire.ErrUnknown
		r.settle(p)
	}
	r.term, r.proposals = 0, nil
}

// beginTenure starts from the applied state. The first request asks for the lease, so an idle range stays quiet.
func (r *Replica) beginTenure() {
	if r.state.Frozen {
		return
	}
	t := &tenure{
		lease: r.state.Lease.Number + 1,
		locks: lock.NewTable[string](lock.RowConflicts, r.env.Clock, nil),
		fence: max(r.env.Clock.Now(), r.state.NewestOutcome), // A restarted clock may be behind.
	}
	t.locks.Adopt(r.bequest)
	for _, cmd := range r.prepared {
		in := newIntent(&cmd.prepare)
		in.stamp, in.logged, in.replica = cmd.stamp, true, r
		t.intents = append(t.intents, in)
	}
	r.tenure = t
}

func (r *Replica) endTenure() {
	if t := r.tenure; t != nil {
		r.tenure = nil
		t.locks.Close(ErrNotServing)
		for _, in := range t.intents {
			in.wake()
		}
	}
}

// propose sends an encoded command to the log. Unless it is urgent, it may wait to share an entry.
func (r *Replica) propose(t *tenure, encoded []byte, urgent bool) *proposal {
	p := &proposal{done: make(chan struct{}), tenure: t}
	r.proposals = append(r.proposals, p)
	if urgent {
		r.group.Load().Propose(r.term, encoded)
	} else {
		r.group.Load().ProposeLater(r.term, encoded)
	}
	return p
}

// settle ends a proposal that was applied, or whose fate will not be known here.
func (r *Replica) settle(p *proposal) {
	t := p.tenure
	switch in := p.intent; {
	case p.err != nil:
		if r.tenure == t {
			r.endTenure() // R3
		}
	case in != nil && in.alone():
		t.drop(in)
		if t.locks.Release(in.Owner, lock.AllMarks); in.Seal != nil {
			t.locks.Release(in.Seal.Owner, lock.Marks{First: holdsStage, Last: holdsStage})
		}
	case in != nil:
		in.logged = true
		in.wake()
	case p.decides != nil:
		delete(t.resolving, *p.decides)
	case p == t.leasing:
		t.leasing = nil
	}
	close(p.done)
}

// wait returns the proposal's result. The caller has unlocked the replica.
func (p *proposal) wait(ctx context.Context) error {
	if err := await(ctx, p.done); err != nil {
		return err
	}
	return p.err
}

// await waits until ready is closed. A value on it comes from TurnAway.
func await(ctx context.Context, ready <-chan struct{}) error {
	select {
	case _, turnedAway := <-ready:
		if turnedAway {
			return wire.ErrUnavailable
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// An access says what enter must make sure of.
type access struct {
	key   []byte
	at    clock.Timestamp // of a read; zero is now
	write bool
	past  bool // a read that any replica may serve, if at is closed
	// blocker returns what to wait for before trying again, or nil. It runs with the replica locked.
	blocker func(t *tenure, at clock.Timestamp) <-chan struct{}
}

// enter returns once the replica may serve a, with the replica locked, and the
// timestamp to use. After an error it is not locked.
func (r *Replica) enter(ctx context.Context, a access) (*tenure, clock.Timestamp, error) {
	if r.Group() == nil {
		return nil, 0, ErrNotServing
	}
	r.env.Clock.Observe(a.at)
	for {
		r.mu.Lock()
		if a.past && a.at <= r.closedUpTo() && r.state.Span.Contains(a.key) {
			a.blocker(&settled, a.at) // It also fits the request to the range.
			return &settled, a.at, nil
		}
		t, held := r.tenure, r.state.Lease
		if t == nil || !r.state.Span.Contains(a.key) {
			r.mu.Unlock()
			return nil, 0, ErrNotServing
		}
		at := a.at
		if at == 0 {
			at = r.env.Clock.Now()
		}
		if t.leasing == nil && (held.Number != t.lease || at >= held.Expiry.Add(-renewAhead)) {
			r.requestLease(t)
		}
		if a.write {
			t.credit, t.awaited = 0, false
		}
		var blocker <-chan struct{}
		switch earliest := max(held.Start, t.promised); {
		case held.Number != t.lease || at >= held.Expiry:
			blocker = t.leasing.done
		case a.write && at <= earliest:
			t.awaited = true
			blocker = after(min(earliest.Sub(at), leaseTerm)) // The clock may jump meanwhile.
		case a.blocker != nil:
			blocker = a.blocker(t, at)
		}
		if blocker == nil {
			return t, at, nil
		}
		r.mu.Unlock()
		if err := await(ctx, blocker); err != nil {
			return nil, 0, err
		}
	}
}

func after(d time.Duration) <-chan struct{} {
	over := make(chan struct{})
	time.AfterFunc(d, func() { close(over) })
	return over
}

func (r *Replica) requestLease(t *tenure) {
	held := r.state.Lease
	cmd := command{kind: kindLease, under: held.Number, lease: held}
	if held.Number != t.lease {
		cmd.lease.Number, cmd.lease.Start = t.lease, held.Expiry
	}
	cmd.lease.Expiry = max(held.Expiry, r.env.Clock.Now().Add(leaseTerm))
	t.leasing = r.propose(t, cmd.encode(), true)
}

// submit proposes cmd, unless t has ended, and waits until it is applied.
func (r *Replica) submit(ctx context.Context, t *tenure, cmd *command) error {
	p, err := r.send(t, cmd)
	if err != nil {
		return err
	}
	return p.wait(ctx)
}

// send is submit without the wait.
func (r *Replica) send(t *tenure, cmd *command) (*proposal, error) {
	cmd.under = t.lease
	encoded := cmd.encode()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tenure != t {
		return nil, ErrNotServing
	}
	return r.propose(t, encoded, true), nil
}
