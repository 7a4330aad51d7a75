package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// surveyEvery is how often a cluster in which nothing has happened is looked at.
	surveyEvery    = 10 * time.Second
	changesPerPlan = 32
	changesAtOnce  = 4
)

// ErrNode refuses a change of a node's duty.
var ErrNode = errors.New("cannot change the node")

// silences records since when each node has had no link to this one.
type silences struct {
	mu      sync.Mutex
	started time.Time
	since   map[rpc.NodeID]time.Time
}

func (s *silences) noteChange(n rpc.NodeID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.since[n] = time.Now()
}

func (s *silences) length(n rpc.NodeID) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if since, ok := s.since[n]; ok {
		return time.Since(since)
	}
	return time.Since(s.started)
}

// places describes the nodes as this one sees them.
func (s *Store) places() (nodes []place.Node) {
	cluster := s.config.Cluster
	members, patience := cluster.Members(), time.Duration(cluster.Setting(system.ReplaceNodeAfter))
	for _, node := range cluster.AllNodes() {
		n, duty := place.Node{ID: node.ID, Locality: node.Locality}, cluster.Duty(node.ID)
		// A node that keeps up its membership is cut off from this one alone.
		member := slices.ContainsFunc(members, func(m system.Member) bool { return m.Node == node.ID })
		switch {
		case node.Live && duty == system.Active:
		case node.Live:
			n.Health = place.Leaving
		case duty != system.Active || !member && s.upkeep.silences.length(node.ID) > patience:
			n.Health = place.Lost
		default:
			n.Health = place.Silent
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// A placer carries out package place's plans, on the node that leads the system range. Should
// two run at once, they may undo each other's moves, but each move is safe by itself.
type placer struct {
	*Store
	nodes    []place.Node // at the last survey
	surveyed time.Time    // zero if there is more to do
}

func (p *placer) round() {
	voters, learners, leading := p.config.Cluster.Replicas()
	if !leading {
		p.surveyed = time.Time{}
		return
	}
	nodes := p.places()
	if slices.Equal(nodes, p.nodes) && time.Since(p.surveyed) < surveyEvery {
		return
	}
	p.nodes, p.surveyed = nodes, time.Time{}
	own := place.Range{Voters: voters, Leader: p.env.Self, Learning: len(learners) > 0}
	// Below its full size the system range grows by itself. A drained leader may keep leading it.
	var err error
	moves := place.Plan(nodes, []place.Range{own}, 1)
	moving := len(voters) >= place.Copies && len(moves) > 0 && moves[0].Leader == 0
	if moving {
		err = p.config.Cluster.Move(p.ctx, moves[0].Voters)
	}
	settled := false
	if _, _, leading = p.config.Cluster.Replicas(); leading {
		var placeErr error
		settled, placeErr = p.placeRanges(slices.Concat(voters, learners))
		err = errors.Join(err, placeErr)
	}
	if err != nil {
		p.config.Logger.Debug("could not move a range; will try again", "error", err)
	} else if settled && !moving {
		p.surveyed = time.Now()
	}
}

// placeRanges carries out one plan. It reports whether all ranges were seen, and needed nothing.
func (p *placer) placeRanges(holders []rpc.NodeID) (settled bool, err error) {
	ranges, err := p.Ranges(p.ctx)
	if err != nil {
		return false, err
	}
	changes := place.Plan(p.nodes, placesOf(ranges), changesPerPlan)
	if len(changes) == 0 {
		if !covers(ranges, wire.Everything) || slices.ContainsFunc(ranges, func(r RangeInfo) bool { return r.Leader == 0 }) {
			return false, nil
		}
		return true, p.finishRemovals(ranges, holders)
	}
	var moves sync.WaitGroup
	errs, turns := make([]error, len(changes)), make(chan struct{}, changesAtOnce)
	for i, change := range changes {
		turns <- struct{}{}
		moves.Go(func() {
			defer func() { <-turns }()
			info := ranges[change.Range]
			if errs[i] = p.carryOut(p.ctx, info, change, 0); errs[i] == nil {
				p.config.Logger.Info("moved a range", "range", info.ID, "from", info.Replicas, "to", change.Voters)
			}
		})
	}
	moves.Wait()
	return false, errors.Join(errs...)
}

// covers reports whether the ranges, which are in key order, hold all of span.
func covers(ranges []RangeInfo, span wire.Span) bool {
	next := span.Start
	for _, info := range ranges {
		if info.Span.Contains(next) {
			next = info.Span.End
		}
	}
	return !span.Contains(next)
}

func holds(n rpc.NodeID, ranges []RangeInfo, systemRange []rpc.NodeID) bool {
	return slices.Contains(systemRange, n) ||
		slices.ContainsFunc(ranges, func(info RangeInfo) bool { return slices.Contains(info.Replicas, uint32(n)) })
}

func (p *placer) finishRemovals(ranges []RangeInfo, systemRange []rpc.NodeID) error {
	for _, n := range p.nodes {
		if p.config.Cluster.Duty(n.ID) == system.Removing && !holds(n.ID, ranges, systemRange) {
			if err := p.config.Cluster.SetDuty(p.ctx, n.ID, system.Removed); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetDuty starts or calls off the draining or the removal of a node. It refuses a removal that would leave a range short of replicas.
func (s *Store) SetDuty(ctx context.Context, id rpc.NodeID, duty system.Duty) error {
	cluster, nodes := s.config.Cluster, s.places()
	if id == 0 || int(id) > len(nodes) || cluster.Duty(id) == system.Removed {
		return fmt.Errorf("%w: the cluster has no node %d", ErrNode, id)
	}
	if duty == system.Removing {
		if id == s.env.Self {
			return fmt.Errorf("%w: node %d serves this connection; connect to another", ErrNode, id)
		}
		ranges, err := s.Ranges(ctx)
		if err != nil {
			return err
		}
		voters, _, _ := cluster.Replicas()
		others := slices.DeleteFunc(nodes, func(n place.Node) bool { return n.ID == id || n.Health != place.Up })
		if len(others) < place.Copies && holds(id, ranges, voters) {
			return fmt.Errorf("%w: the ranges of node %d need %d other live, active nodes, and there are %d; add a node first",
				ErrNode, id, place.Copies, len(others))
		}
	}
	return cluster.SetDuty(ctx, id, duty)
}
