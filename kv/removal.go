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

type routes []system.Route

func (all *routes) code(c *codec.Coder) {
	codec.List(c, (*[]system.Route)(all), func(route *system.Route, c *codec.Coder) { codec.Via(c, route, system.Route.Append, system.ReadRoute) })
}

func (s *Store) announce(changed routes) {
	body := encode(changed.code)
	for _, node := range s.config.Cluster.Nodes() {
		s.config.Cluster.Endpoint().Send(node.ID, wire.MethodRoutes, body)
	}
}

func (s *Store) hearRoutes(req rpc.Request) ([]byte, error) {
	var heard routes
	if err := decode(req.Body, heard.code); err != nil {
		return nil, err
	}
	for _, route := range heard {
		s.client.Correct(route)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, route := range heard {
		if held := s.byID[route.Range]; held != nil && !slices.Contains(route.Nodes, s.env.Self) {
			held.leftOutAt = max(held.leftOutAt, route.Generation)
			signal(s.upkeep.shed)
		}
	}
	return nil, nil
}

// shedReplicas deletes the replicas that their ranges have removed, and those of ranges that were merged away without them.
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
		if group := r.Group(); directoryAnswers && (group == nil || group.Leader() == 0 || s.upkeep.sheds%(auditEvery*len(replicas)) == auditEvery*i) {
			start := r.Span().Start
			route, err := s.config.Cluster.Lookup(s.ctx, start)
			switch directoryAnswers = err == nil; {
			case route.Range == r.ID() && !slices.Contains(route.Nodes, s.env.Self):
				leftOutAt = max(leftOutAt, route.Generation)
			case route.Range != r.ID() && (wire.Span{Start: route.Start, End: route.End}).Contains(start):
				// Only a merge takes its first key from a range.
				if route.Generation > r.Status().Route.Generation {
					s.shed(r, func() bool { return !s.followsAnother(r) })
				}
			}
		}
		if leftOutAt != 0 {
			s.shed(r, func() bool { return leftOutAt >= r.Status().Route.Generation })
		}
	}
}

// followsAnother reports whether a replica here may yet come to the merge that takes r in. The store is locked.
func (s *Store) followsAnother(r *replica.Replica) bool {
	i := s.endingAfter(r.Span().Start)
	return i > 0 && (s.slots[i-1].replica.Status().Next == r.ID() || s.slots[i-1].replica.Span().Contains(r.Span().Start))
}

// shed deletes r if it is due, unless a snapshot is replacing it or has: the node may have been added again.
func (s *Store) shed(r *replica.Replica, due func() bool) {
	s.mu.Lock()
	held := s.byID[r.ID()]
	if held == nil || held.replica != r || held.busy || !due() {
		s.mu.Unlock()
		return
	}
	held.busy = true
	s.mu.Unlock()

	err := s.removeLog(r.ID())
	if err == nil {
		err = s.erase(r)
	}
	if err != nil {
		s.config.Fatal(fmt.Errorf("delete the replica of range %d: %w", r.ID(), err))
	}
	s.config.Logger.Info("deleted a replica that has moved away", "range", r.ID())
}

// removeLog stops a replica for good. The ranges that split from it must not need its log after a crash. The
// log goes before the data, since a replica with a log and no state would pass for one that is yet to be made.
func (s *Store) removeLog(id raftgroup.GroupID) error {
	if err := s.env.Engine.Flush(); err != nil {
		return err
	}
	return s.host.Remove(id)
}

// erase deletes the data of a replica that has stopped, and then gives up its keys.
func (s *Store) erase(r *replica.Replica) error {
	r.Unclose()
	s.erased.Add(1)
	if err := r.Erase(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(r.ID())
	return nil
}
