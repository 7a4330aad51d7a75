package raftgroup

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
)

func (c *cluster) peer(n rpc.NodeID) Peer {
	s, _, _ := c.view(1, 1)
	p, _ := findPeer(s.at.Peers, n)
	return p
}

func TestGroupGrowsAndMoves(t *testing.T) {
	c := newCluster(t, 4, Config{})
	c.found(1, 1)
	c.commit(1, "a")
	for _, n := range []rpc.NodeID{2, 3, 4, 4} {
		c.check(c.group(1, 1).AddVoter(c.ctx(), n))
	}
	if c.group(1, 1).RemovePeer(c.ctx(), 1) == nil {
		t.Error("the leader removed itself")
	}
	c.moveLeader(1, 4)
	c.check(c.group(4, 1).RemovePeer(c.ctx(), 1))
	c.crash(1, 4)
	c.commit(1, "b")
	if got := c.converge(1, 2, 3); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("applied %v", got)
	}
}

func TestPeerVotesOnlyOnceItHasCaughtUp(t *testing.T) {
	c := newCluster(t, 2, Config{})
	c.found(1, 1)
	g := c.group(1, 1)
	c.nodes[2].refuseInstall.Store(true)
	ctx, cancel := context.WithTimeout(c.ctx(), 200*time.Millisecond)
	defer cancel()
	if err := g.AddVoter(ctx, 2); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("AddVoter gives %v", err)
	}
	c.eventually("the non-voter", func() bool { return c.peer(2).Node == 2 })
	c.commit(1, "needs no second node")
	half := c.peer(2)
	if half.Voter || g.CaughtUp(2) {
		t.Errorf("the peer is %+v", half)
	}
	c.nodes[2].refuseInstall.Store(false)
	c.check(g.AddVoter(c.ctx(), 2))
	if p := c.peer(2); !p.Voter || p.Replica != half.Replica {
		t.Errorf("%+v became %+v", half, p)
	}
}

func TestReturningNodeIsANewReplica(t *testing.T) {
	for name, cleaned := range map[string]bool{"after Remove": true, "over its old replica": false} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3, Config{})
			c.found(1, 1, 2, 3)
			g, old, host := c.group(1, 1), c.peer(3), c.nodes[3].host
			c.check(g.RemovePeer(c.ctx(), 3))
			if cleaned {
				c.check(host.Remove(1))
				_, err := host.Start(1, &machine{node: c.nodes[3], state: state{at: Origin(voters(1, 2, 3))}})
				if !errors.Is(err, ErrRemoved) || host.Group(1) != nil {
					t.Errorf("starting a removed replica gives %v", err)
				}
			}
			c.commit(1, "a")
			c.check(g.AddVoter(c.ctx(), 3))
			if c.peer(3).Replica <= old.Replica {
				t.Errorf("%+v follows %+v", c.peer(3), old)
			}
			c.crash(1)
			c.commit(1, "b")
			c.converge(1, 2, 3)
		})
	}
}

func TestChangesThatNeedADeadNodeAreRefused(t *testing.T) {
	c := newCluster(t, 4, Config{})
	c.found(1, 1, 2, 3)
	g := c.group(1, 1)
	c.crash(3, 4)
	c.eventually("suspicion", func() bool { return !c.Endpoint(1).Alive(3) && !c.Endpoint(1).Alive(4) })
	if g.RemovePeer(c.ctx(), 2) == nil || !errors.Is(g.AddVoter(c.ctx(), 4), rpc.ErrUnreachable) {
		t.Error("a change went ahead")
	}
	c.check(g.RemovePeer(c.ctx(), 3))
	c.commit(1, "a")
}

func TestUncommittedRemovalIsUndone(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	g, before := c.group(1, 1), c.group(1, 1).lastPoint()
	c.Endpoint(2).Handle(methodAppend, func(rpc.Request) {})
	removed := make(chan error)
	go func() { removed <- g.RemovePeer(c.ctx(), 3) }()
	c.eventually("the change to be logged", func() bool { return g.lastPoint() != before })
	// Node 3 keeps its link to the old leader, and must be told that the term is over.
	c.Cut(1, 2)
	if err := <-removed; !errors.Is(err, ErrNotLeader) {
		t.Errorf("RemovePeer gives %v", err)
	}
	c.eventually("the cut", func() bool { return !c.Endpoint(2).Alive(1) })
	c.nodes[2].host.listen()
	c.commit(1, "a", 2, 3)
	c.Heal()
	c.converge(1, 1, 2, 3)
	c.moveLeader(1, 1)
	c.crash(2)
	c.commit(1, "b")
	c.converge(1, 1, 3)
}
