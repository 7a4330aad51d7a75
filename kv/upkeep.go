package kv

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/disk"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

const upkeepEvery = time.Second

// upkeep is the state of the chores that a store does for its ranges.
type upkeep struct {
	collector atomic.Pointer[Collector]
	zoner     atomic.Pointer[Zoner]
	zones     atomic.Pointer[[]Zone] // nil while they are unknown
	usages    atomic.Pointer[usages] // of the ranges that this node leads; replaced, never changed
	silences  silences
	// These are times: soon after this process began, and when it last heard of a new node.
	started, grown atomic.Int64

	sheds     int                          // counts runs of shedReplicas
	published map[raftgroup.GroupID]uint64 // generations

	publish, grow, shed, thaw, tend chan struct{}
}

func newSignal() chan struct{} { return make(chan struct{}, 1) }

func newUpkeep() *upkeep {
	u := &upkeep{
		silences: silences{started: time.Now(), since: map[rpc.NodeID]time.Time{}}, published: map[raftgroup.GroupID]uint64{},
		publish: newSignal(), grow: newSignal(), shed: newSignal(), thaw: newSignal(), tend: newSignal(),
	}
	u.usages.Store(new(usages))
	return u
}

func (u *upkeep) poke() {
	signal(u.publish)
	signal(u.grow)
	signal(u.thaw)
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

func (s *Store) startUpkeep(log, data *disk.Watched) {
	u := s.upkeep
	s.config.Cluster.Endpoint().Watch(func(n rpc.NodeID, _ bool) {
		u.silences.noteChange(n)
		u.poke()
	})
	chores := []chore{
		{s.publishRoutes, 1, u.publish},
		{s.growRanges, 1, u.grow},
		{s.shedReplicas, 2, u.shed},
		{s.thawRanges, 1, u.thaw},
		{s.tendDisk(data), 3, u.tend},
		{s.watchDisks(log, data), 1, newSignal()},
		{s.closeTimestamps, 1, newSignal()},
		{s.followDemand, 1, newSignal()},
		{s.splitLarge(), 1, newSignal()},
		{s.noteGrowth(), 1, newSignal()},
		{s.fetchZones, 1, newSignal()},
		{(&placer{Store: s}).round, 1, newSignal()},
		{(&collection{Store: s, last: time.Now()}).round, 1, newSignal()},
		{s.verifyFiles(), 3, newSignal()},
		{s.compareReplicas(), 3, newSignal()},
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
			// It may have frozen since.
			if status := r.Status(); !status.Frozen {
				f(r, status)
			}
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

// growRanges adds a voter to each range that lacks one, where a live node can take it. A new
// cluster thus has its copies at once. All else is left to the placer.
func (s *Store) growRanges() {
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		voters := status.Voters()
		if len(voters) >= place.Copies || status.Rule != (place.Rule{}) {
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
