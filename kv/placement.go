package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// surveyEvery is how often a cluster in which nothing has happened is looked at.
	surveyEvery = 10 * time.Second
	// At least leastAtOnce changes are carried out at once, and a plan has changesPerTurn times as many.
	leastAtOnce, changesPerTurn = 4, 8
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
		case duty > system.Ailing || !member && s.upkeep.silences.length(node.ID) > patience:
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
	// The nodes and zones at the last survey.
	nodes    []place.Node
	zones    *[]Zone
	surveyed time.Time // zero if there is more to do
	calm     int       // how many surveys in a row have found nothing to do
}

func (p *placer) round() {
	if _, _, leading := p.config.Cluster.Replicas(); !leading {
		p.surveyed = time.Time{}
		return
	}
	nodes, zones := p.places(), p.upkeep.zones.Load()
	if slices.Equal(nodes, p.nodes) && zones == p.zones && time.Since(p.surveyed) < surveyEvery {
		return
	}
	p.nodes, p.zones, p.surveyed = nodes, zones, time.Time{}
	settled, err := p.step()
	if err != nil {
		p.config.Logger.Debug("could not move a range; will try again", "error", err)
	}
	// A range that has just moved is left alone for some rounds, and may need another move then.
	if p.calm++; !settled || err != nil {
		p.calm = 0
	} else if p.calm > freshRounds {
		p.surveyed = time.Now()
	}
}

// step surveys the ranges and does what is most urgent. It reports whether all were seen, and needed nothing.
func (p *placer) step() (settled bool, err error) {
	ranges, err := p.Ranges(p.ctx)
	if err != nil || len(ranges) == 0 {
		return false, err
	}
	moved, systemErr := p.placeSystemRange(ranges[0])
	voters, learners, leading := p.config.Cluster.Replicas()
	if !leading {
		return false, systemErr
	}
	var zoned bool
	var zoneErr error
	if p.zones != nil {
		if zoned, zoneErr = p.applyZones(ranges, *p.zones); zoned && zoneErr == nil {
			return false, systemErr
		}
	}
	// A large cluster can bear more moves at a time.
	places, atOnce := placesOf(ranges), max(leastAtOnce, len(p.nodes)/2)
	changes := place.Plan(p.nodes, places, changesPerTurn*atOnce)
	var work errgroup.Group
	work.SetLimit(atOnce)
	for _, change := range changes {
		work.Go(func() error { return p.move(ranges[change.Range], change) })
	}
	if len(changes) > 0 || !tile(ranges, wire.Everything) {
		return false, errors.Join(systemErr, zoneErr, work.Wait())
	}
	for i := 1; i < len(ranges) && p.zones != nil; i++ {
		places[i].Kept = places[i].Kept || !zoneAt(*p.zones, ranges[i-1].Span.Start).Span.Contains(ranges[i].Span.Start)
	}
	merges := place.Merges(p.nodes, places, p.config.Cluster.Setting(system.RangeMaxSize), changesPerTurn*atOnce)
	for _, i := range merges {
		work.Go(func() error {
			err := p.merge(p.ctx, ranges[i], ranges[i+1], false)
			if err == nil {
				p.config.Logger.Info("merged a range into its neighbour", "range", ranges[i+1].ID, "into", ranges[i].ID)
			}
			return err
		})
	}
	return !moved && !zoned && len(merges) == 0, errors.Join(systemErr, zoneErr, work.Wait(), p.finishRemovals(ranges, slices.Concat(voters, learners)))
}

// placeSystemRange gives it as many voters as the first range has. Below three it grows by itself, and a drained leader may keep leading it.
func (p *placer) placeSystemRange(first RangeInfo) (moved bool, err error) {
	voters, learners, _ := p.config.Cluster.Replicas()
	own := place.Range{Voters: voters, Readers: learners, Leader: p.env.Self, Rule: place.Rule{Replicas: first.Rule.Replicas}}
	if !first.Span.Contains(wire.Everything.Start) {
		own.Rule.Replicas = max(place.Copies, len(voters))
	}
	moves := place.Plan(p.nodes, []place.Range{own}, 1)
	if len(voters) < place.Copies || len(moves) == 0 || moves[0].Leader != 0 {
		return false, nil
	}
	return true, p.config.Cluster.Move(p.ctx, moves[0].Voters)
}

func (p *placer) move(info RangeInfo, change place.Change) error {
	err := p.carryOut(p.ctx, info, change, 0)
	if err == nil && change.Leader == 0 {
		p.config.Logger.Info("moved a range", "range", info.ID, "from", slices.Concat(info.Voters, info.Readers), "to", slices.Concat(change.Voters, change.Readers))
	}
	return err
}

func (info *RangeInfo) isOn(n rpc.NodeID) bool {
	return slices.Contains(info.Voters, n) || slices.Contains(info.Readers, n)
}

func (p *placer) finishRemovals(ranges []RangeInfo, systemRange []rpc.NodeID) error {
	for _, n := range p.nodes {
		if p.config.Cluster.Duty(n.ID) == system.Removing && !slices.Contains(systemRange, n.ID) &&
			!slices.ContainsFunc(ranges, func(info RangeInfo) bool { return info.isOn(n.ID) }) {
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
		if err := s.checkRemoval(ctx, id, nodes); err != nil {
			return err
		}
	}
	return cluster.SetDuty(ctx, id, duty)
}

func (s *Store) checkRemoval(ctx context.Context, id rpc.NodeID, nodes []place.Node) error {
	var retry route.Backoff
	ranges, err := s.rangesOver(ctx, wire.Everything)
	for ; errors.Is(err, wire.ErrTryAgain); ranges, err = s.rangesOver(ctx, wire.Everything) {
		if retry.Wait(ctx) != nil && ctx.Err() == nil {
			return fmt.Errorf("%w: a range has no leader, and may need the replica on node %d; bring the nodes that are down back first", ErrNode, id)
		}
	}
	if err != nil {
		return err
	}
	voters, _, _ := s.config.Cluster.Replicas()
	checked := map[place.Rule]bool{}
	for _, r := range append(placesOf(ranges), place.Range{Voters: voters}) {
		if !slices.Contains(r.Voters, id) || checked[r.Rule] {
			continue
		}
		checked[r.Rule] = true
		others := slices.DeleteFunc(slices.Clone(nodes), func(n place.Node) bool {
			return n.ID == id || n.Health != place.Up || !r.Rule.Admits(place.Region(n.Locality))
		})
		if len(others) < r.Rule.Voters() {
			return fmt.Errorf("%w: a range of node %d needs %d other live, active nodes that may hold it, and there are %d; add a node first",
				ErrNode, id, r.Rule.Voters(), len(others))
		}
	}
	return nil
}
