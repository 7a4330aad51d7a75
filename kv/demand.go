package kv

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// These count requests in a round, and rounds.
const (
	// A leader moves toward a node that has sent most of at least minDemand requests in each of steadyRounds.
	minDemand, steadyRounds = 100, 2
	// inUseRounds is how long a leader then counts as in use, and freshRounds how long it takes to know its load.
	inUseRounds, freshRounds = 30, 3
	// A range is cold once it has had at most coldDemand requests in each of coldRounds.
	coldDemand, coldRounds = 20, 30
	// hotRounds is how long a range is sampled before it splits for load.
	hotRounds = 4
)

// A usage is what a leader has seen of its range's requests.
type usage struct {
	load                   int // requests a round, smoothed
	led, cold, hot, pulled int // rounds in a row
	inUse                  int // rounds left
	pulledTo               rpc.NodeID
}

type usages map[raftgroup.GroupID]usage

// followDemand moves each leader toward the node that uses it most, and splits a range that many use too much.
func (s *Store) followDemand() {
	before := *s.upkeep.usages.Load()
	now, total := make(usages, len(before)), 0
	for _, u := range before {
		total += u.load
	}
	limit := int(s.config.Cluster.Setting(system.RangeMaxLoad))
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		requests, favourite := r.TakeDemand()
		u, nearest := before[r.ID()], rpc.NodeID(0)
		if favourite != 0 && requests >= minDemand {
			nearest = s.nearestLeader(status, favourite)
		}
		u.note(requests, nearest, s.env.Self)
		if u.pulled >= steadyRounds && nearest != s.env.Self && status.Stay <= s.env.Clock.Now() {
			s.handOver(s.ctx, status, nearest, wire.Pin(s.env.Clock.Now()))
		}
		// Splitting helps only if moving whole ranges cannot, and the load is not best served where it is.
		if requests > limit && 5*u.load > 3*total && (favourite == 0 || nearest != favourite) {
			u.hot++
		} else if u.hot != 0 {
			u.hot = 0
			r.Sample(false)
		}
		s.splitHot(r, u.hot)
		now[r.ID()] = u
	})
	s.upkeep.usages.Store(&now)
}

func (u *usage) note(requests int, nearest, self rpc.NodeID) {
	if u.led++; u.led <= 2 { // The first count is partly of an earlier time.
		u.load = requests
	}
	u.load = (3*u.load + requests) / 4
	if u.cold++; requests > coldDemand {
		u.cold = 0
	}
	if u.inUse = max(0, u.inUse-1); nearest == self {
		u.inUse = inUseRounds
	}
	if u.pulled++; nearest == 0 {
		u.pulled = 0
	} else if nearest != u.pulledTo {
		u.pulled = 1
	}
	u.pulledTo = nearest
}

// nearestLeader returns the voter that could best lead a range for a gateway.
func (s *Store) nearestLeader(status replica.Status, gateway rpc.NodeID) rpc.NodeID {
	cluster, best := s.config.Cluster, s.env.Self
	distance := func(n rpc.NodeID) int {
		if n == gateway {
			return -1
		}
		return place.Distance(cluster.Locality(n), cluster.Locality(gateway))
	}
	for _, n := range status.Voters() {
		if distance(n) < distance(best) && cluster.Duty(n) == system.Active && status.Rule.Leads(place.Region(cluster.Locality(n))) {
			best = n
		}
	}
	return best
}

// splitHot samples a range that has been hot for so many rounds, and now and then tries to split it.
func (s *Store) splitHot(r *replica.Replica, hot int) {
	if hot%hotRounds != 1 || len(s.config.Cluster.Members()) < 2 {
		return
	}
	key := place.Cut(r.Sample(true))
	if key == nil || hot == 1 {
		return
	}
	if head, err := s.env.Engine.Head(key); err == nil && bytes.Compare(head, r.Span().Start) > 0 {
		s.split(r, head, "load")
	}
}

// handOver has another node lead a range, and reports whether it does.
func (s *Store) handOver(ctx context.Context, status replica.Status, to rpc.NodeID, heeds wire.Pin) bool {
	err := s.Serve(ctx, s.env.Self, status.Route.Range, &wire.Move{Start: status.Route.Start, To: to, Heeds: heeds})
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
	s.eachLed(func(_ *replica.Replica, status replica.Status) {
		turns <- struct{}{}
		moves.Go(func() {
			defer func() { <-turns }()
			s.handOverToAny(ctx, status)
		})
	})
	moves.Wait()
}

func (s *Store) handOverToAny(ctx context.Context, status replica.Status) {
	voters := status.Voters()
	first := int(status.Route.Range) % len(voters)
	voters = slices.Concat(voters[first:], voters[:first])
	for _, strict := range []bool{true, false} {
		for _, to := range voters {
			fits := s.config.Cluster.Duty(to) == system.Active && status.Rule.Leads(place.Region(s.config.Cluster.Locality(to)))
			if to != s.env.Self && fits == strict && s.handOver(ctx, status, to, 0) {
				return
			}
		}
	}
}
