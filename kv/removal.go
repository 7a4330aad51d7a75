package kv

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// Raft does not tell a replica that it was removed. The proof is a route of its range that is
// later than its own state and leaves its node out: routes come from applied entries alone.
// A leader announces each new route, and a node that missed one finds it in the directory.

// auditEvery spaces out the checks of replicas that seem to have a leader, which take turns.
const auditEvery = 5

func codeRoutes(c *codec.Coder, routes *[]system.Route) {
	c.Version(1)
	codec.List(c, routes, func(route *system.Route, c *codec.Coder) { codec.Via(c, route, system.Route.Append, system.ReadRoute) })
}

func (s *Store) announce(routes []system.Route) {
	c := codec.Encoder(nil)
	codeRoutes(c, &routes)
	for _, node := range s.config.Cluster.Nodes() {
		s.config.Cluster.Endpoint().Send(node.ID, wire.MethodRoutes, c.Output())
	}
}

func (s *Store) hearRoutes(req rpc.Request) {
	var routes []system.Route
	c := codec.Decoder(req.Body)
	if codeRoutes(c, &routes); c.Err() != nil {
		s.config.Logger.Error("cannot read announced routes", "node", req.From, "error", c.Err())
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, route := range routes {
		if held := s.byID[route.Range]; held != nil && !slices.Contains(route.Nodes, s.env.Self) {
			held.leftOutAt = max(held.leftOutAt, route.Generation)
			signal(s.upkeep.shed)
		}
	}
}

// shedReplicas deletes the replicas that their ranges have removed.
func (s *Store) shedReplicas() {
	replicas := s.Replicas()
	s.upkeep.sheds++
	directoryAnswers := true
	for i, r := range replicas {
		var leftOutAt uint64
		s.mu.RLock()
		if held := s.byID[r.ID()]; held != nil {
			leftOutAt = held.leftOutAt
		}
		s.mu.RUnlock()
		group := r.Group()
		if group == nil {
			continue
		}
		if directoryAnswers && (group.Leader() == 0 || s.upkeep.sheds%(auditEvery*len(replicas)) == auditEvery*i) {
			route, err := s.config.Cluster.Lookup(s.ctx, r.Span().Start)
			if directoryAnswers = err == nil; route.Range == r.ID() && !slices.Contains(route.Nodes, s.env.Self) {
				leftOutAt = max(leftOutAt, route.Generation)
			}
		}
		if leftOutAt != 0 && leftOutAt >= r.Status().Route.Generation {
			s.shed(r)
		}
	}
}

// shed deletes r, unless a snapshot is replacing it or has: the node may have been added again.
func (s *Store) shed(r *replica.Replica) {
	s.mu.Lock()
	held := s.byID[r.ID()]
	if held == nil || held.replica != r || held.busy {
		s.mu.Unlock()
		return
	}
	held.busy = true
	s.mu.Unlock()

	// The ranges that split from it must not need its log after a crash. The log goes
	// before the data, since a replica with a log and no state would pass for one that is yet to be made.
	err := s.env.Engine.Flush()
	if err == nil {
		err = s.host.Remove(r.ID())
	}
	if err == nil {
		err = s.erase(r)
	}
	if err != nil {
		s.config.Fatal(fmt.Errorf("delete the replica of range %d: %w", r.ID(), err))
	}
}

// erase deletes the data of a replica whose log is gone, and then gives up its keys.
func (s *Store) erase(r *replica.Replica) error {
	s.erased.Add(1)
	if err := replica.Erase(&s.env, r.ID(), r.Span()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(r.ID())
	s.config.Logger.Info("deleted a replica that has moved away", "range", r.ID())
	return nil
}

// eraseBeyond deletes what a replica held of the ranges that split from it, when a snapshot has taken it past the splits.
func (s *Store) eraseBeyond(now, before wire.Span) {
	if rest := (wire.Span{Start: now.End, End: before.End}); !rest.Empty() {
		s.erased.Add(1)
		batch := s.env.Engine.NewBatch()
		batch.Clear(rest)
		if err := batch.Commit(); err != nil {
			s.config.Fatal(err)
		}
	}
}

// release ends a range's claim on its keys. The store is locked.
func (s *Store) release(id raftgroup.GroupID) {
	held := s.byID[id]
	delete(s.byID, id)
	s.slots = slices.DeleteFunc(s.slots, func(other *slot) bool { return other == held })
}
