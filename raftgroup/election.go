package raftgroup

import (
	"context"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

const (
	// electionTime is how long a first election is left undisturbed. Repeated ones get
	// longer, in case the disks are slow.
	electionTime = 250 * time.Millisecond
	// deference is how long a replica that could win leaves it to a better one.
	deference = 400 * time.Millisecond
	// stragglerTime is how long a probe waits for other peers once a majority would vote.
	stragglerTime = 20 * time.Millisecond
)

// A search is a replica's effort to find a leader or become it. Its probes serve as
// Raft's pre-vote (invariant 5), and make a leader that hears them send an append.
type search struct {
	wake signal
	news bool // something has changed here that peers should look at; guarded by mu
}

// Campaign hints that this replica should lead. It counts only while nobody does, and
// against replicas whose logs are no longer. It works right after Start.
func (g *Group) Campaign() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.leader == 0 {
		g.eager = true
		g.seek(true)
	}
}

// seek starts or hastens the search, if no leader is known. The caller holds mu.
func (g *Group) seek(news bool) {
	r := g.replica
	if r == nil || g.leader != 0 {
		return
	}
	if r.search == nil {
		r.search = &search{wake: newSignal()}
		r.spawn(r.findLeader)
	} else {
		r.search.wake.raise()
	}
	r.search.news = r.search.news || news
}

func (r *replica) findLeader() {
	var rounds, campaigns int
	var deferringSince time.Time
	for r.ctx.Err() == nil {
		r.mu.Lock()
		s, peers, own := r.search, r.config.peers, r.standing()
		if r.leader != 0 {
			r.search = nil
			r.mu.Unlock()
			return
		}
		if quiet := time.Until(r.quietUntil); quiet > 0 {
			r.mu.Unlock()
			s.wake.wait(r.ctx, quiet)
			continue
		}
		news := s.news
		s.news = false
		r.mu.Unlock()
		if news {
			rounds = 0
		}

		poll := r.probe(peers, own, news)
		if !poll.wouldWin || !poll.outranked {
			deferringSince = time.Time{}
		} else if deferringSince.IsZero() {
			deferringSince = time.Now()
		}
		pause := backoff(rounds)
		rounds++
		switch {
		case !poll.reached || !own.voter && rounds > 1:
			pause = 0 // Only a new link or a new configuration can help.
		case !poll.wouldWin:
		case poll.outranked && time.Since(deferringSince) < deference:
			pause = min(pause, deference)
		case r.stand(electionTime<<min(campaigns, 3) + rand.N(electionTime/2)):
			campaigns++
			r.campaign(poll.term)
			continue
		default:
			continue
		}
		s.wake.wait(r.ctx, pause)
	}
}

// stand reserves time for an election, unless a leader or a candidate has turned up.
func (r *replica) stand(patience time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.standing().settled {
		return false
	}
	r.expect(r.host.self, patience)
	return true
}

// campaign starts an election in a term after the given one.
func (r *replica) campaign(after uint64) {
	term := r.raft.CurrentTerm()
	if r.raft.State() == raft.Candidate {
		after = max(after, term+1) // A candidate ignores the request below.
	}
	if after > term {
		r.become(after)
	}
	r.inject(&raft.TimeoutNowRequest{RPCHeader: libraryHeader})
}

// A standing is a node's answer to a probe.
type standing struct {
	term    uint64
	last    logPoint
	settled bool // it has a leader, or expects one
	voter   bool // it could lead
	eager   bool
}

// standing needs mu.
func (g *Group) standing() standing {
	s := standing{
		term: g.log.State().Term, last: g.lastPoint(), eager: g.eager,
		settled: g.leader != 0 || time.Now().Before(g.quietUntil),
	}
	if r := g.replica; r != nil {
		self, _ := findPeer(r.config.peers, g.host.self)
		s.voter = self.Voter && self.Replica == r.replicaID
	}
	return s
}

func (s standing) append(dst []byte) []byte {
	dst = s.last.append(codec.AppendUint(dst, s.term))
	return codec.AppendBool(codec.AppendBool(codec.AppendBool(dst, s.settled), s.voter), s.eager)
}

func readStanding(r *codec.Reader) standing {
	return standing{term: r.Uint(), last: readLogPoint(r), settled: r.Bool(), voter: r.Bool(), eager: r.Bool()}
}

func (g *Group) onProbe(m message) error {
	news := m.rest.Bool()
	if err := m.rest.Err(); err != nil {
		return err
	}
	switch {
	case g.lead != nil:
		if f := g.lead.followerOn(m.From); f != nil {
			f.recheck()
		}
	case g.leader == m.From:
		g.forgetLeader()
	case news:
		// Only news wakes a search, or two searches would keep waking each other.
		g.seek(false)
	}
	m.Reply(g.standing().append(nil))
	return nil
}

// A poll is the outcome of one round of probes.
type poll struct {
	term      uint64 // the greatest that was seen
	reached   bool   // a majority is alive
	wouldWin  bool
	outranked bool // a peer without a leader has a better claim
}

func (r *replica) probe(peers []Peer, own standing, news bool) poll {
	type answer struct {
		from rpc.NodeID
		standing
		err error
	}
	h := r.host
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	result := poll{term: own.term, reached: hasQuorum(peers, h.endpoint.Alive)}
	answers, asked := make(chan answer, len(peers)), 0
	for _, p := range peers {
		if p.Node == h.self || !p.Voter || !h.endpoint.Alive(p.Node) {
			continue
		}
		asked++
		go func() {
			body, err := h.endpoint.Call(ctx, p.Node, methodProbe, codec.AppendBool(envelope{r.id, p.Replica, own.term}.append(nil), news))
			reader := codec.NewReader(body)
			if err != nil {
				reader.Fail(err)
			}
			answers <- answer{p.Node, readStanding(reader), reader.Err()}
		}()
	}

	willing := map[rpc.NodeID]bool{h.self: true}
	var stragglers <-chan time.Time
	for ; ; asked-- {
		result.wouldWin = own.voter && hasQuorum(peers, func(n rpc.NodeID) bool { return willing[n] })
		if asked == 0 {
			return result
		}
		if result.wouldWin && stragglers == nil {
			stragglers = time.After(stragglerTime)
		}
		select {
		case <-stragglers:
			return result
		case a := <-answers:
			if a.err != nil {
				continue
			}
			result.term = max(result.term, a.term)
			if !a.settled {
				willing[a.from] = !a.last.after(own.last)
				result.outranked = result.outranked || r.outranks(a.from, a.standing, own)
			}
		}
	}
}

// outranks orders two claims in a way that both sides agree on, which avoids split
// votes. Its last resort differs by group, which spreads leaders over the nodes.
func (g *Group) outranks(n rpc.NodeID, other, own standing) bool {
	lot := func(n rpc.NodeID) uint64 {
		const golden = 0x9e3779b97f4a7c15
		high, low := bits.Mul64((uint64(g.id)+1)*golden, (uint64(n)+1)*golden)
		return high ^ low
	}
	switch {
	case !other.voter:
		return false
	case other.last != own.last:
		return other.last.after(own.last)
	case other.eager != own.eager:
		return other.eager
	}
	return lot(n) > lot(g.host.self)
}
