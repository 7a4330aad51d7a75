package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
)

func TestSurvivorsElect(t *testing.T) {
	faults := map[string]func(c *cluster){
		"crash":       func(c *cluster) { c.crash(1) },
		"cut":         func(c *cluster) { c.Cut(1, 2, 3) },
		"removal":     func(c *cluster) { c.check(c.nodes[1].host.Remove(1)) },
		"closed host": func(c *cluster) { c.check(c.nodes[1].host.Close()) },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3, Config{})
			c.found(1, 1, 2, 3)
			c.commit(1, "a")
			fault(c)
			c.eventually("Follow", func() bool { return c.term(1, 1) == 0 })
			c.commit(1, "b", 2, 3)
			if got := c.converge(1, 2, 3); !slices.Equal(got, []string{"a", "b"}) {
				t.Errorf("applied %v", got)
			}
		})
	}
}

func TestLeaderThatRestartsAtOnceIsReplaced(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	for i := range 5 {
		leader, _ := c.leader(1)
		c.crash(leader)
		c.restart(leader)
		c.commit(1, fmt.Sprint(i))
	}
	if got := c.converge(1, 1, 2, 3); len(got) != 5 {
		t.Errorf("applied %v", got)
	}
}

func TestSurvivorWithTheLongerLogWins(t *testing.T) {
	for _, short := range []rpc.NodeID{2, 3} {
		t.Run(fmt.Sprint(short), func(t *testing.T) {
			c := newCluster(t, 3, Config{})
			c.found(1, 1, 2, 3)
			c.Cut(1, short)
			c.eventually("the cut", func() bool { return c.group(short, 1).Leader() == 0 })
			c.commit(1, "a")
			c.group(short, 1).Campaign()
			before := c.term(1, 1)
			c.crash(1)
			if n, term := c.leader(1); n == short || term <= before {
				t.Errorf("node %d leads in term %d, after term %d", n, term, before)
			}
			if got := c.converge(1, 2, 3); !slices.Equal(got, []string{"a"}) {
				t.Errorf("applied %v", got)
			}
		})
	}
}

func TestFollowerDoesNotDisturbTheLeader(t *testing.T) {
	faults := map[string]func(c *cluster){
		"cut from the leader": func(c *cluster) { c.Cut(3, 1) },
		"cut from all":        func(c *cluster) { c.Cut(3, 1, 2) },
		"restart":             func(c *cluster) { c.crash(3); c.restart(3) },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3, Config{})
			c.found(1, 1, 2, 3)
			term := c.term(1, 1)
			fault(c)
			c.group(3, 1).Campaign()
			time.Sleep(deference + electionTime)
			c.Heal()
			c.commit(1, "a")
			if c.converge(1, 1, 2, 3); c.term(1, 1) != term {
				t.Errorf("term %d has ended", term)
			}
		})
	}
}

func TestCutOffLeaderLosesItsSuffixAndDisturbsNobody(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	c.strand(1, "lost")
	c.commit(1, "kept", 2, 3)
	leader, term := c.leader(1, 2, 3)
	c.Heal()
	if got := c.converge(1, 1, 2, 3); !slices.Equal(got, []string{"kept"}) || c.term(leader, 1) != term {
		t.Errorf("applied %v; the leader of term %d is in term %d", got, term, c.term(leader, 1))
	}
}

// strand cuts node 1 off with an entry that it alone has logged, as leader.
func (c *cluster) strand(id GroupID, command string) {
	for _, n := range []rpc.NodeID{2, 3} {
		c.Endpoint(n).Handle(methodAppend, func(rpc.Request) {})
	}
	g := c.group(1, id)
	before := g.lastPoint()
	g.Propose(c.term(1, id), []byte(command))
	c.eventually("the entry to be logged", func() bool { return g.lastPoint() != before })
	c.Cut(1, 2, 3)
	for _, n := range []rpc.NodeID{2, 3} {
		c.eventually("the cut", func() bool { return !c.Endpoint(n).Alive(1) })
		c.nodes[n].host.listen()
	}
	c.eventually("Follow", func() bool { return c.term(1, id) == 0 })
}

func TestFailedCandidateStandsAgain(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	term := c.term(1, 1)
	for _, n := range []rpc.NodeID{2, 3} {
		c.Endpoint(n).Handle(methodVote, func(r rpc.Request) { r.Fail(errBusy) })
	}
	c.crash(1)
	c.eventually("a second candidacy", func() bool {
		return max(c.group(2, 1).log.State().VotedTerm, c.group(3, 1).log.State().VotedTerm) > term+1
	})
	c.nodes[2].host.listen()
	c.nodes[3].host.listen()
	c.commit(1, "a")
}

func TestManyGroupsSpreadOverTheSurvivors(t *testing.T) {
	c := newCluster(t, 3, Config{})
	const groups = 60
	for id := range GroupID(groups) {
		c.nodes[1].create(id, voters(1, 2, 3))
		c.nodes[2].create(id, voters(1, 2, 3))
		c.nodes[3].create(id, voters(1, 2, 3))
	}
	for id := range GroupID(groups) {
		c.moveLeader(id, 1)
	}
	for id := range GroupID(groups) {
		c.converge(id, 1, 2, 3)
	}
	c.crash(1)
	led := map[rpc.NodeID]int{}
	for id := range GroupID(groups) {
		n, _ := c.leader(id)
		led[n]++
	}
	if min(led[2], led[3]) < groups/6 {
		t.Errorf("groups by leader: %v", led)
	}
}

// call sends node 1 a request from another node, which has no replica of its own.
func (c *cluster) call(from rpc.NodeID, method rpc.Method, body []byte) (reply, error) {
	c.eventually("a link", func() bool { return c.Endpoint(1).Alive(from) && c.Endpoint(from).Alive(1) })
	return decodeReply(c.Endpoint(from).Call(c.ctx(), 1, method, body))
}

func (c *cluster) asksVote(from rpc.NodeID, term uint64, last logPoint) bool {
	answer, err := c.call(from, methodVote, last.append(envelope{1, 1, term}.append(nil)))
	c.check(err)
	return answer.verdict == accepted
}

func TestVoteSurvivesPowerLoss(t *testing.T) {
	for _, started := range [][2]bool{{false, false}, {false, true}, {true, true}} {
		t.Run(fmt.Sprint(started), func(t *testing.T) {
			c := newCluster(t, 3, Config{})
			// The peers are absent, so the replica never stands itself, and does not know the candidates.
			peers, last := voters(1, 8, 9), logPoint{originIndex, 1}
			if started[0] {
				c.nodes[1].create(1, peers)
			}
			if !c.asksVote(2, 5, last) {
				t.Fatal("the first vote was refused")
			}
			c.crash(1)
			c.restart(1)
			if started[1] && !started[0] {
				c.nodes[1].create(1, peers)
			}
			if c.asksVote(3, 5, last) || c.asksVote(3, 4, last) {
				t.Error("a second candidate got a vote")
			}
			if !c.asksVote(2, 5, last) || !c.asksVote(3, 6, last) {
				t.Error("a rightful vote was refused")
			}
		})
	}
}

func TestStoppedReplicaVotesByItsLog(t *testing.T) {
	c := newCluster(t, 2, Config{})
	c.found(1, 1)
	c.commit(1, "a")
	last := c.group(1, 1).lastPoint()
	c.crash(1)
	clear(c.nodes[1].flushed)
	c.restart(1)
	if c.asksVote(2, 9, logPoint{last.index - 1, last.term}) || !c.asksVote(2, 9, last) {
		t.Error("the vote does not follow the length of the log")
	}
	c.check(c.nodes[1].host.Remove(1))
	c.crash(1)
	c.restart(1)
	if answer, err := c.call(2, methodVote, last.append(envelope{1, 1, 10}.append(nil))); err == nil {
		t.Errorf("a removed replica answers %v", answer)
	}
}

func TestVoteIsWrittenAtomically(t *testing.T) {
	c := newCluster(t, 1, Config{})
	log := c.group(1, 1).log
	store := &voteStore{log: log}
	c.check(store.SetUint64([]byte("LastVoteTerm"), 7))
	if log.State().VotedTerm != 0 {
		t.Error("the term of a vote was stored without its candidate")
	}
	c.check(store.Set([]byte("LastVoteCand"), []byte(addressOf(3))))
	if s := log.State(); s.VotedTerm != 7 || s.VotedFor != 3 {
		t.Errorf("the state is %+v", s)
	}
}

func TestTransferAppliesEarlierProposalsFirst(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	g := c.group(1, 1)
	g.ProposeLater(c.term(1, 1), []byte("a"))
	if err := c.group(2, 1).Transfer(c.ctx(), 3); !errors.Is(err, ErrNotLeader) {
		t.Errorf("a follower's transfer gives %v", err)
	}
	c.check(g.Transfer(c.ctx(), 3))
	if got := c.commands(1, 1); !slices.Equal(got, []string{"a"}) || g.Leader() != 3 {
		t.Errorf("node %d leads, and node 1 has applied %v", g.Leader(), got)
	}
}

func TestFailedTransferLosesNoProposal(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	g, term := c.group(1, 1), c.term(1, 1)
	ctx, cancel := context.WithCancel(c.ctx())
	c.Endpoint(2).Handle(methodTakeOver, func(rpc.Request) {
		g.Propose(term, []byte("held"))
		cancel()
	})
	if g.Transfer(ctx, 2) == nil {
		t.Error("a transfer that was ignored succeeded")
	}
	c.crash(3)
	c.eventually("suspicion", func() bool { return !g.CaughtUp(3) })
	if err := g.Transfer(c.ctx(), 3); !errors.Is(err, rpc.ErrUnreachable) {
		t.Errorf("a transfer to a dead node gives %v", err)
	}
	c.commit(1, "next")
	if got := c.commands(1, 1); !slices.Equal(got, []string{"held", "next"}) || c.term(1, 1) != term {
		t.Errorf("applied %v in term %d", got, c.term(1, 1))
	}
}
