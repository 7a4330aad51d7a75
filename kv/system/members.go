package system

import (
	"context"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

type (
	// A Member is one spell of a node's membership.
	Member = clock.Member
	// A Lease is a member's right to serve, up to a ceiling.
	Lease = clock.Lease
)

// update runs change under c.mu, then does what the keeper asks for.
func (c *Cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.keeper.Roster()
	change()
	c.noteLapses(before)
	c.endpoint.SetEpoch(c.keeper.Member().Epoch)
	for _, proposal := range c.keeper.Proposals() {
		c.propose(proposal.Append([]byte{commandRoster}), rpc.Request{})
	}
	if c.keeper.News() {
		c.gossip()
	}
	c.changed.fire()
	c.tightened.fire()
}

func (c *Cluster) beat() {
	ticker := time.NewTicker(clock.Beat)
	defer ticker.Stop()
	for doubting := false; ; {
		was := doubting
		c.update(func() {
			c.keeper.Tick()
			c.gossip()
			doubting = c.keeper.Doubting()
		})
		if doubting && !was {
			c.config.Logger.Error("the wall clocks differ by more than --max-offset; commits wait for the farthest node until they agree")
		}
		select {
		case <-ticker.C:
		case <-c.ctx.Done():
			return
		}
	}
}

// gossip runs under c.mu.
func (c *Cluster) gossip() {
	c.broadcast(methodGossip, c.keeper.Gossip().Append(codec.AppendUint(nil, c.book.version)))
}

// broadcast runs under c.mu.
func (c *Cluster) broadcast(m rpc.Method, body []byte) {
	for _, n := range c.book.nodes {
		if n.ID != c.Self() {
			c.endpoint.Send(n.ID, m, body)
		}
	}
}

func (c *Cluster) handleGossip(request rpc.Request) {
	r := codec.NewReader(request.Body)
	bookVersion, gossip := r.Uint(), clock.ReadGossip(r)
	if r.Err() != nil {
		c.config.Logger.Error("cannot read a heartbeat", "node", request.From, "error", r.Err())
		return
	}
	c.update(func() {
		if bookVersion < c.book.version {
			c.endpoint.Send(request.From, methodBook, c.book.append(nil))
		}
		c.keeper.Hear(request.From, gossip)
	})
}

// heard feeds the floor from every batch on every link.
func (c *Cluster) heard(from rpc.NodeID, epoch uint64, sent clock.Timestamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keeper.Heard(Member{Node: from, Epoch: epoch}, sent) {
		c.tightened.fire()
	}
}

// serveWhenAdmitted takes up each new membership. A node that the system range
// still needs as a voter waits to become one, so that three serving nodes
// survive the loss of any.
func (c *Cluster) serveWhenAdmitted(beforeServing func(context.Context, Member) error) {
	var m Member
	c.keep("begin serving", func() bool {
		m = c.keeper.Member()
		return c.keeper.Admitted() && (len(c.book.voters) >= wantedVoters || slices.Contains(c.book.voters, c.Self()))
	}, func(ctx context.Context) error {
		if err := beforeServing(ctx, m); err != nil {
			return err
		}
		c.update(func() { c.keeper.Serve(m) })
		return nil
	})
}

// Members lists every member that may be serving, and those that have stopped
// but not lapsed. A member that joins later serves only after it shows here.
func (c *Cluster) Members() []Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keeper.Roster().Members()
}

// Superseded reports whether m's node has restarted or rejoined since. Such a
// member never answers again, but what it sent is fenced only when it lapses.
func (c *Cluster) Superseded(m Member) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keeper.Roster().Superseded(m)
}

// Lapsed reports whether m has left Members for good.
func (c *Cluster) Lapsed(m Member) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keeper.Roster().Lapsed(m)
}

// WatchLapses has f told of each member that leaves Members, this node's own
// too. The clock is past its ceiling by then (C3). Calls do not overlap.
func (c *Cluster) WatchLapses(f func(Member)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, f)
}

// noteLapses runs under c.mu, after anything that may have changed the roster.
func (c *Cluster) noteLapses(before clock.Roster) {
	for _, m := range before.Members() {
		if !c.keeper.Roster().Has(m) {
			c.lapsed = append(c.lapsed, m)
		}
	}
}

func (c *Cluster) reportLapses() {
	var lapsed []Member
	var watchers []func(Member)
	c.keep("report lapses", func() bool {
		lapsed, c.lapsed, watchers = c.lapsed, nil, c.watchers
		return len(lapsed) > 0
	}, func(context.Context) error {
		for _, m := range lapsed {
			for _, f := range watchers {
				f(m)
			}
		}
		return nil
	})
}

// Leave releases the lease and hands the system range over, so that the others
// wait for nothing. Call it only when no prepare of this node's is in flight:
// the release lowers the ceiling that would fence it. Without a quorum it does
// nothing more than stop serving, and the lease lapses as after a crash.
func (c *Cluster) Leave(ctx context.Context) error {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	c.update(c.keeper.Release)
	var released bool
	err := c.await(ctx, func() bool {
		released = c.keeper.Released()
		return released || !c.quorumInSight()
	})
	if !released {
		return err
	}
	return c.handOver(ctx)
}

// CutOff reports whether this node has links to less than a majority of the system range.
func (c *Cluster) CutOff() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.quorumInSight()
}

// quorumInSight runs under c.mu.
func (c *Cluster) quorumInSight() bool {
	alive := 0
	for _, n := range c.book.voters {
		if c.endpoint.Alive(n) {
			alive++
		}
	}
	return alive > len(c.book.voters)/2
}
