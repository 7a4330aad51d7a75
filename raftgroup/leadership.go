package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
)

const (
	// transferTimeout bounds how long a transfer holds proposals back.
	transferTimeout = time.Second
	// A follower that lacks no more than this is caught up.
	caughtUpEntries = 256
	caughtUpBytes   = 4 * maxEntry
)

// A leadership is one term in which a replica leads.
type leadership struct {
	*replica
	term   uint64
	ctx    context.Context // ends with the leadership
	cancel context.CancelFunc

	// Guarded by mu.
	queue
	followers []*follower
	serving   bool // an entry of this term is applied
	resigning bool
}

// elected begins a leadership. It runs on the library's main goroutine.
func (r *replica) elected(term uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.replica != r {
		return
	}
	l := &leadership{replica: r, term: term, queue: queue{inFlight: true}}
	l.ctx, l.cancel = context.WithCancel(r.ctx)
	r.lead = l
	r.believe(r.host.self, term)
	l.reviewPeers()
	r.host.config.Logger.Debug("leading a group", "group", r.id, "term", term)
}

// deposed ends the leadership, if there is one, once the library has.
func (r *replica) deposed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.lead
	if l == nil {
		return
	}
	r.lead = nil
	l.cancel()
	// Followers watch only the link, which may well be sound. One that was being removed
	// may yet be needed, if that change is lost.
	for _, p := range slices.Concat(r.config.peers, r.previous.peers) {
		if p.Node != r.host.self {
			r.host.endpoint.Send(p.Node, methodResign, envelope{r.id, p.Replica, l.term}.append(nil))
		}
	}
	if r.leader == r.host.self {
		r.forgetLeader()
	}
	r.notify()
	r.spawn(r.tellFollow)
}

// resign asks the library to step down, and drops later proposals. The term stays,
// so that the replica will not disturb a successor. The caller holds mu.
func (l *leadership) resign() {
	if !l.resigning {
		l.resigning = true
		l.spawn(func() { l.become(l.term) })
	}
}

func (l *leadership) checkQuorum() {
	if !hasQuorum(l.config.peers, l.host.endpoint.Alive) {
		l.resign()
	}
}

// serving returns the leadership that the state machine knows of.
func (g *Group) serving() (*leadership, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lead == nil || !g.lead.serving {
		return nil, ErrNotLeader
	}
	return g.lead, nil
}

// while waits as await does, but fails once the leadership has ended.
func (l *leadership) while(ctx context.Context, done func() bool) error {
	var ok bool
	if err := l.await(ctx, func() bool { ok = done(); return ok || l.lead != l }); err != nil {
		return err
	}
	if !ok {
		return ErrNotLeader
	}
	return nil
}

// CaughtUp reports whether this replica leads, and n is alive and close to the end of the log.
func (g *Group) CaughtUp(n rpc.NodeID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lead != nil && g.lead.caughtUp(n)
}

// Backlog returns how many bytes of the log the slowest follower lacks, among those for which it is kept.
func (g *Group) Backlog() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lead == nil {
		return 0
	}
	return g.log.SizeAfter(g.lead.needed())
}

func (l *leadership) caughtUp(n rpc.NodeID) bool {
	f := l.followerOn(n)
	if f == nil {
		return n == l.host.self
	}
	first, last := l.log.Bounds()
	return f.told > 0 && l.host.endpoint.Alive(n) && f.match >= first &&
		f.match+caughtUpEntries >= last && l.log.SizeAfter(f.match) <= caughtUpBytes
}

// Transfer hands leadership to the voter on another node, and returns once that node
// leads. Earlier proposals are applied first. Later ones wait, and go ahead if the
// transfer fails while this replica still leads.
func (g *Group) Transfer(ctx context.Context, to rpc.NodeID) error {
	l, err := g.serving()
	if err != nil || to == g.host.self {
		return err
	}
	if err := l.transfer(ctx, to); err != nil {
		return fmt.Errorf("handing group %d to node %d: %w", g.id, to, err)
	}
	return nil
}

// transfer avoids the library's own, which fails the proposals that it meets, and
// blocks the group for an election timeout when its one message is lost.
func (l *leadership) transfer(ctx context.Context, to rpc.NodeID) error {
	l.hurry()
	l.mu.Lock()
	f, earlier := l.followerOn(to), l.taken+uint64(len(l.commands))
	voter := f != nil && f.voter
	l.mu.Unlock()
	if !voter {
		return errors.New("it is not a voter")
	}
	holding := false
	err := l.while(ctx, func() bool {
		if !l.held && l.taken >= earlier && l.caughtUp(to) {
			l.held, holding = true, true
		}
		return holding || !l.host.endpoint.Alive(to)
	})
	if err != nil {
		return err
	}
	if !holding {
		return rpc.ErrUnreachable
	}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.held = false
		l.advance()
		l.notify()
	}()

	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	if err := l.while(ctx, func() bool {
		_, last := l.log.Bounds()
		return !l.inFlight && f.match == last && l.applied.Index == last
	}); err != nil {
		return err
	}
	// This replica may learn of the next term before it is asked for its vote, and must not then stand itself.
	l.mu.Lock()
	l.expect(to, electionTime)
	l.mu.Unlock()
	if _, err := l.host.endpoint.Call(ctx, to, methodTakeOver, envelope{l.id, f.Replica, l.term}.append(nil)); err != nil {
		return err
	}
	var successor rpc.NodeID
	if err := l.await(ctx, func() bool {
		successor = l.leader
		return l.lead != l && successor != 0
	}); err != nil {
		return err
	}
	if successor != to {
		return fmt.Errorf("node %d was elected instead", successor)
	}
	return nil
}
