package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/internal/rpc"
)

// AddVoter makes n a voter: it joins without a vote, gets a snapshot, catches up and is
// promoted. It resumes a change that was left half done, and fails if n is unreachable.
func (g *Group) AddVoter(ctx context.Context, n rpc.NodeID) error { return g.add(ctx, n, true) }

// AddReader is AddVoter without the promotion. It leaves a voter as it is.
func (g *Group) AddReader(ctx context.Context, n rpc.NodeID) error { return g.add(ctx, n, false) }

func (g *Group) add(ctx context.Context, n rpc.NodeID, promote bool) error {
	return g.reconfigure(ctx, func(l *leadership, c configuration) (func(), error) {
		p, member := findPeer(c.peers, n)
		switch {
		case p.Voter:
			return nil, nil
		case !g.host.endpoint.Alive(n):
			return nil, fmt.Errorf("adding node %d to group %d: %w", n, g.id, rpc.ErrUnreachable)
		case !member:
			// No replica can have had this id, since each was added by an earlier entry.
			_, last := g.log.Bounds()
			s := Peer{Node: n, Replica: ReplicaID(last + 1)}.server()
			return func() { l.raft.AddNonvoter(s.ID, s.Address, c.index, 0) }, nil
		}
		ready := false
		if err := l.while(ctx, func() bool {
			ready = l.caughtUp(n)
			return ready || l.config.index != c.index || !g.host.endpoint.Alive(n)
		}); err != nil {
			return nil, err
		}
		if !ready {
			return nil, errLookAgain
		}
		if !promote {
			return nil, nil
		}
		s := p.server()
		return func() { l.raft.AddVoter(s.ID, s.Address, c.index, 0) }, nil
	})
}

// RemovePeer takes n out of the group. That node should then call Host.Remove. The
// leader cannot remove itself: a group that lost it in mid-change could elect nobody.
func (g *Group) RemovePeer(ctx context.Context, n rpc.NodeID) error {
	return g.reconfigure(ctx, func(l *leadership, c configuration) (func(), error) {
		p, member := findPeer(c.peers, n)
		rest := slices.DeleteFunc(slices.Clone(c.peers), func(q Peer) bool { return q == p })
		switch {
		case !member:
			return nil, nil
		case n == g.host.self:
			return nil, fmt.Errorf("node %d leads group %d: transfer it first", n, g.id)
		case !hasQuorum(rest, g.host.endpoint.Alive):
			return nil, fmt.Errorf("without node %d, group %d would have no live majority", n, g.id)
		}
		return func() { l.raft.RemoveServer(p.server().ID, c.index, 0) }, nil
	})
}

var errLookAgain = errors.New("the peers must be looked at again")

// reconfigure makes one change after another, until next has none. Each change names
// the configuration that it was meant for, and the library drops it under any other.
func (g *Group) reconfigure(ctx context.Context, next func(*leadership, configuration) (func(), error)) error {
	l, err := g.serving()
	if err != nil {
		return err
	}
	var changed uint64
	for {
		var c configuration
		if err := l.while(ctx, func() bool {
			c = l.config
			return l.lead == l && c.index > changed && l.applied.PeersIndex == c.index
		}); err != nil {
			return err
		}
		change, err := next(l, c)
		if errors.Is(err, errLookAgain) {
			continue
		}
		if change == nil {
			return err
		}
		go change() // The library takes it only when no other is under way.
		changed = c.index
	}
}

// reconfigured notes a change of peers, which takes effect as it enters the log.
func (r *replica) reconfigured(c configuration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.previous, r.config = r.config, c
	if r.lead != nil {
		r.lead.reviewPeers()
	}
	r.seek(true)
	r.notify()
}

// reviewPeers brings the followers in line with the configuration. The caller holds mu.
func (l *leadership) reviewPeers() {
	l.followers = slices.DeleteFunc(l.followers, func(f *follower) bool {
		p, _ := findPeer(l.config.peers, f.Node)
		f.voter = p.Voter
		if p.Replica != f.Replica {
			f.cancel()
		}
		return p.Replica != f.Replica
	})
	for _, p := range l.config.peers {
		if p.Node != l.host.self && l.followerOn(p.Node) == nil {
			l.followers = append(l.followers, newFollower(l, p))
		}
	}
	l.checkQuorum()
}
