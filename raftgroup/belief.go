package raftgroup

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/internal/rpc"
)

// A belief is what a node thinks of a group's leadership. Only liveness rests on it.
// All the methods in this file but linkChanged and voteAlone need the group's mu.
type belief struct {
	leader     rpc.NodeID
	leaderTerm uint64
	resigned   uint64     // the latest term whose leader has said that it is over
	candidate  rpc.NodeID // whose election is under way,
	quietUntil time.Time  // and how long to leave it undisturbed
	eager      bool       // Campaign was called
}

func (g *Group) believe(leader rpc.NodeID, term uint64) {
	if leader == g.leader && term == g.leaderTerm {
		return
	}
	g.belief = belief{leader: leader, leaderTerm: term, resigned: g.resigned}
	if r := g.replica; r != nil && r.search != nil {
		r.search.wake.raise()
	}
	g.notify()
}

func (g *Group) forgetLeader() {
	g.leader = 0
	g.seek(true)
}

func (g *Group) heardLeader(m message) {
	if m.term >= max(g.leaderTerm, g.log.State().Term) && m.term > g.resigned {
		g.believe(m.From, m.term)
	}
}

func (g *Group) onResign(m message) error {
	g.resigned = max(g.resigned, m.term)
	if g.leader == m.From && g.leaderTerm <= m.term {
		g.forgetLeader()
	}
	return nil
}

func (g *Group) linkChanged(n rpc.NodeID, alive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !alive {
		if g.leader == n {
			g.leader = 0
		}
		if g.candidate == n {
			g.quietUntil = time.Time{}
		}
		if g.incoming != nil && g.incoming.from == n {
			g.incoming.cancel()
		}
	}
	if l := g.lead; l != nil {
		if f := l.followerOn(n); f != nil {
			f.recheck()
			l.checkQuorum()
			l.releaseTail()
		}
	}
	g.seek(true)
	g.notify()
}

// expect leaves a candidate some time to win.
func (g *Group) expect(candidate rpc.NodeID, patience time.Duration) {
	g.candidate, g.quietUntil = candidate, time.Now().Add(patience)
}

func (g *Group) onVote(m message) error {
	last := readLogPoint(&m.rest)
	if err := m.rest.Err(); err != nil {
		return err
	}
	if m.term > g.log.State().Term && m.term > g.leaderTerm {
		if !g.lastPoint().after(last) {
			g.expect(m.From, electionTime)
		}
		if g.lead == nil {
			g.forgetLeader()
		}
	}
	if r := g.running(m); r != nil {
		return r.deliverVote(m, last)
	}
	if !g.host.beginTask() {
		return ErrClosed
	}
	go func() {
		defer g.host.tasks.Done()
		if err := g.voteAlone(m, last); err != nil {
			m.Fail(err)
		}
	}()
	return nil
}

func (r *replica) deliverVote(m message, last logPoint) error {
	// With no id the library does not ask whether it knows the candidate as a voter,
	// which a replica that lags behind a change of peers cannot know.
	header := libraryHeader
	header.Addr = []byte(addressOf(m.From))
	return r.deliver(m.Request, &raft.RequestVoteRequest{
		RPCHeader: header, Term: m.term, LastLogIndex: last.index, LastLogTerm: last.term,
		LeadershipTransfer: true, // The candidate's probes have shown that nobody leads.
	})
}

// voteAlone votes by Raft's rules while no replica runs. Without that, a group that was
// split off while this node was down could not survive the loss of another.
func (g *Group) voteAlone(m message, last logPoint) error {
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	g.mu.Lock()
	if r := g.replica; r != nil {
		defer g.mu.Unlock()
		if r.replicaID != m.to {
			return errBusy
		}
		return r.deliverVote(m, last) // It has started in the meantime.
	}
	g.mu.Unlock()
	state := g.log.State()
	if m.to <= ReplicaID(state.Removed) {
		return ErrRemoved
	}
	free := state.VotedTerm < m.term || state.VotedFor == uint64(m.From)
	grant := m.term >= state.Term && free && !g.lastPoint().after(last)
	state.Term = max(state.Term, m.term)
	if grant {
		state.VotedTerm, state.VotedFor = m.term, uint64(m.From)
	}
	g.log.SetState(state)
	reply{verdict: verdictOf(grant), term: state.Term}.send(m.Request)
	return nil
}

func (g *Group) onTakeOver(m message) error {
	r := g.running(m)
	if r == nil || g.leader != m.From || g.leaderTerm != m.term {
		return errStopped
	}
	g.expect(g.host.self, electionTime)
	g.forgetLeader()
	r.spawn(func() { r.campaign(m.term) })
	m.Reply(nil)
	return nil
}
