package kv

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

const (
	upkeepEvery = time.Second
	// A leader moves to a node that has sent most of at least minDemand requests in each of steadyRounds rounds.
	minDemand    = 100
	steadyRounds = 2
	// inUseRounds is how long a leader that its own node used most is not moved for balance.
	inUseRounds = 60
)

// upkeep is the state of the chores that a store does for its ranges.
type upkeep struct {
	collector atomic.Pointer[Collector]
	silences  silences

	sheds               int // counts runs of shedReplicas
	publish, grow, shed chan struct{}
	published           map[raftgroup.GroupID]uint64 // generations
	pulls               map[raftgroup.GroupID]pull
}

// A pull is a node's run of rounds as the main user of a range.
type pull struct {
	node   rpc.NodeID
	rounds int
}

func newUpkeep() *upkeep {
	return &upkeep{
		silences: silences{started: time.Now(), since: map[rpc.NodeID]time.Time{}},
		publish:  make(chan struct{}, 1), grow: make(chan struct{}, 1), shed: make(chan struct{}, 1),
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

// A chore runs on a goroutine of its own, every so many rounds and whenever it is poked.
type chore struct {
	run    func()
	rounds int64
	poked  chan struct{}
}

func (s *Store) startUpkeep() {
	u := s.upkeep
	s.config.Cluster.Endpoint().Watch(func(n rpc.NodeID, _ bool) {
		u.silences.noteChange(n)
		u.poke()
	})
	chores := []chore{
		{s.publishRoutes, 1, u.publish},
		{s.growRanges, 1, u.grow},
		{s.shedReplicas, 2, u.shed},
		{s.followDemand, 1, make(chan struct{}, 1)},
		{s.splitLarge(), 1, make(chan struct{}, 1)},
		{(&placer{Store: s}).round, 1, make(chan struct{}, 1)},
		{(&collection{Store: s, last: time.Now()}).round, 1, make(chan struct{}, 1)},
	}
	for _, c := range chores {
		s.tasks.Go(func() { whenever(s.ctx, c.poked, c.run) })
	}
	s.tasks.Go(func() {
		ticker := time.NewTicker(upkeepEvery)
		defer ticker.Stop()
		var round int64
		whenever(s.ctx, ticker.C, func() {
			round++
			for _, c := range chores {
				if round%c.rounds == 0 {
					signal(c.poked)
				}
			}
		})
	})
}

func whenever[T any](ctx context.Context, events <-chan T, f func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-events:
			f()
		}
	}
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
		s.announce(routes)
		for _, route := range routes {
			s.upkeep.published[route.Range] = route.Generation
		}
	}
}

// growRanges adds a voter to each range that lacks one, where a live node can take it.
func (s *Store) growRanges() {
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		voters := status.Voters()
		if len(voters) >= place.Copies {
			return
		}
		candidates := slices.Clone(status.Route.Nodes) // One that is half added comes first.
		for _, node := range s.config.Cluster.Nodes() {
			candidates = append(candidates, node.ID)
		}
		i := slices.IndexFunc(candidates, func(n rpc.NodeID) bool {
			return !slices.Contains(voters, n) && s.config.Cluster.Endpoint().Alive(n) && s.config.Cluster.Duty(n) == system.Active
		})
		if i < 0 {
			return
		}
		grow := &wire.Place{Start: status.Route.Start, Voters: append(voters, candidates[i])}
		if err := s.Serve(s.ctx, s.env.Self, r.ID(), grow); err != nil && s.ctx.Err() == nil {
			s.config.Logger.Debug("could not add a replica; will try again", "range", r.ID(), "node", candidates[i], "error", err)
		}
	})
}

// followDemand moves each leader to the node that uses it most, which then needs no network to read.
func (s *Store) followDemand() {
	before := s.upkeep.pulls
	s.upkeep.pulls = map[raftgroup.GroupID]pull{}
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		requests, node := r.TakeDemand()
		if requests < minDemand || node == s.env.Self || !slices.Contains(status.Voters(), node) || status.Stay > s.env.Clock.Now() {
			return
		}
		if s.config.Cluster.Duty(node) != system.Active {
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
			voters := status.Voters()
			for i := range voters {
				if to := voters[(int(r.ID())+i)%len(voters)]; to != s.env.Self && s.handOver(ctx, status, to) {
					return
				}
			}
		})
	})
	moves.Wait()
}
