package kv

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

const (
	wantedVoters = 3
	upkeepEvery  = time.Second
	// A leader moves to a node that has sent most of at least minDemand requests in each of steadyRounds rounds.
	minDemand    = 100
	steadyRounds = 2
)

// upkeep is the state of the chores that a store does for the ranges it leads.
type upkeep struct {
	publish, grow chan struct{}
	published     map[raftgroup.GroupID]uint64 // generations
	pulls         map[raftgroup.GroupID]pull
}

// A pull is a node's run of rounds as the main user of a range.
type pull struct {
	node   rpc.NodeID
	rounds int
}

func newUpkeep() upkeep {
	return upkeep{
		publish: make(chan struct{}, 1), grow: make(chan struct{}, 1),
		published: map[raftgroup.GroupID]uint64{}, pulls: map[raftgroup.GroupID]pull{},
	}
}

func (u *upkeep) poke() {
	signal(u.publish)
	signal(u.grow)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *Store) startUpkeep() {
	s.config.Cluster.Endpoint().Watch(func(rpc.NodeID, bool) { s.upkeep.poke() })
	s.repeat(s.upkeep.publish, s.publishRoutes)
	s.repeat(s.upkeep.grow, s.growRanges)
	s.repeat(nil, s.followDemand)
}

// repeat runs chore once a round, and whenever it is poked.
func (s *Store) repeat(poked <-chan struct{}, chore func()) {
	s.tasks.Go(func() {
		round := time.NewTicker(upkeepEvery)
		defer round.Stop()
		for {
			select {
			case <-s.ctx.Done():
				return
			case <-poked:
			case <-round.C:
			}
			chore()
		}
	})
}

// eachLed calls f for the ranges that this node leads.
func (s *Store) eachLed(f func(*replica.Replica, replica.Status)) {
	for _, r := range s.Replicas() {
		if r.Locks() != nil && r.Group() != nil {
			f(r, r.Status())
		}
	}
}

func (s *Store) publishRoutes() {
	var routes []system.Route
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		if s.upkeep.published[r.ID()] != status.Route.Generation {
			routes = append(routes, status.Route)
		}
	})
	if len(routes) > 0 && s.config.Cluster.Publish(s.ctx, routes...) == nil {
		for _, route := range routes {
			s.upkeep.published[route.Range] = route.Generation
		}
	}
}

func votersOf(peers []raftgroup.Peer) (voters []rpc.NodeID) {
	for _, peer := range peers {
		if peer.Voter {
			voters = append(voters, peer.Node)
		}
	}
	return voters
}

// growRanges adds a voter to each range that lacks one, where a live node can take it.
func (s *Store) growRanges() {
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		voters := votersOf(status.Peers)
		if len(voters) >= wantedVoters {
			return
		}
		candidates := slices.Clone(status.Route.Nodes) // One that is half added comes first.
		for _, node := range s.config.Cluster.Nodes() {
			candidates = append(candidates, node.ID)
		}
		i := slices.IndexFunc(candidates, func(n rpc.NodeID) bool {
			return !slices.Contains(voters, n) && s.config.Cluster.Endpoint().Alive(n)
		})
		if i < 0 {
			return
		}
		if err := r.Group().AddVoter(s.ctx, candidates[i]); err != nil && s.ctx.Err() == nil {
			s.config.Logger.Warn("could not add a replica; will try again", "range", r.ID(), "node", candidates[i], "error", err)
		}
	})
}

// followDemand moves each leader to the node that uses it most, which then needs no network to read.
func (s *Store) followDemand() {
	before := s.upkeep.pulls
	s.upkeep.pulls = map[raftgroup.GroupID]pull{}
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		requests, node := r.TakeDemand()
		if requests < minDemand || node == s.env.Self || !slices.Contains(votersOf(status.Peers), node) || status.Stay > s.env.Clock.Now() {
			return
		}
		now := pull{node, 1}
		if last := before[r.ID()]; last.node == node {
			now.rounds += last.rounds
		}
		if s.upkeep.pulls[r.ID()] = now; now.rounds >= steadyRounds {
			s.handOver(s.ctx, status, node)
		}
	})
}

// handOver has another node lead a range, and reports whether it does.
func (s *Store) handOver(ctx context.Context, status replica.Status, to rpc.NodeID) bool {
	err := s.Serve(ctx, s.env.Self, status.Route.Range, &wire.Move{Start: status.Route.Start, To: to})
	if err != nil {
		s.config.Logger.Debug("could not hand a range over", "range", status.Route.Range, "node", to, "error", err)
	}
	return err == nil
}

// HandOverAll gives away the leadership of every range that another voter can take.
func (s *Store) HandOverAll(ctx context.Context) {
	const atOnce = 64
	var moves sync.WaitGroup
	turns := make(chan struct{}, atOnce)
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		turns <- struct{}{}
		moves.Go(func() {
			defer func() { <-turns }()
			voters := votersOf(status.Peers)
			for i := range voters {
				if to := voters[(int(r.ID())+i)%len(voters)]; to != s.env.Self && s.handOver(ctx, status, to) {
					return
				}
			}
		})
	})
	moves.Wait()
}
