package kv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// scatterStay is how long scattered leaders stay put, whoever uses them.
const scatterStay = time.Hour

// ErrBoundary refuses a key at which no range can begin.
var ErrBoundary = fmt.Errorf("a range cannot begin at a key of more than %d bytes", wire.MaxBoundary)

// NodeInfo describes a node. One that is not live reports no figures.
type NodeInfo struct {
	ID                                uint32
	SQLAddress, PeerAddress, Locality string
	Live                              bool
	Replicas, Leaders                 int
	Uncertainty                       time.Duration
}

// RangeInfo describes a range. Leader is zero if it has none.
type RangeInfo struct {
	ID       uint64
	Span     wire.Span
	Leader   uint32
	Replicas []uint32 // the voters
	Bytes    int64

	generation uint64
}

// A report is what a node says of itself. A range's Leader is set only by its leader.
type report struct {
	uncertainty time.Duration
	ranges      []RangeInfo
}

func (r *report) code(c *codec.Coder) {
	c.Version(1)
	codec.Int64(c, &r.uncertainty)
	codec.List(c, &r.ranges, func(info *RangeInfo, c *codec.Coder) {
		codec.Uint(c, &info.ID)
		info.Span.Code(c)
		codec.Uint(c, &info.Leader)
		codec.List(c, &info.Replicas, func(node *uint32, c *codec.Coder) { codec.Uint(c, node) })
		codec.Int64(c, &info.Bytes)
		codec.Uint(c, &info.generation)
	})
}

func (s *Store) report(req rpc.Request) {
	go func() {
		own := report{uncertainty: s.config.Cluster.Uncertainty()}
		for _, r := range s.Replicas() {
			status := r.Status()
			info := RangeInfo{
				ID: uint64(r.ID()), Span: wire.Span{Start: status.Route.Start, End: status.Route.End},
				Bytes: status.Bytes, generation: status.Route.Generation,
			}
			for _, node := range votersOf(status.Peers) {
				info.Replicas = append(info.Replicas, uint32(node))
			}
			if slices.Sort(info.Replicas); status.Leading {
				info.Leader = uint32(s.env.Self)
			}
			own.ranges = append(own.ranges, info)
		}
		c := codec.Encoder(nil)
		own.code(c)
		req.Reply(c.Output())
	}()
}

// survey calls f with each node's report, which is nil if it cannot be reached.
func (s *Store) survey(ctx context.Context, f func(system.Node, *report)) error {
	for _, node := range s.config.Cluster.Nodes() {
		reply, err := s.config.Cluster.Endpoint().Call(ctx, node.ID, wire.MethodReport, nil)
		if errors.Is(err, rpc.ErrUnreachable) {
			f(node, nil)
			continue
		} else if err != nil {
			return err
		}
		var r report
		c := codec.Decoder(reply)
		if r.code(c); c.Err() != nil {
			return c.Err()
		}
		f(node, &r)
	}
	return nil
}

// Nodes lists the cluster's nodes.
func (s *Store) Nodes(ctx context.Context) (nodes []NodeInfo, err error) {
	err = s.survey(ctx, func(node system.Node, r *report) {
		info := NodeInfo{ID: uint32(node.ID), SQLAddress: node.SQLAddress, PeerAddress: node.PeerAddress, Locality: node.Locality}
		if r != nil {
			info.Live, info.Uncertainty, info.Replicas = true, r.uncertainty, len(r.ranges)
			for _, held := range r.ranges {
				if held.Leader != 0 {
					info.Leaders++
				}
			}
		}
		nodes = append(nodes, info)
	})
	return nodes, err
}

// Ranges lists, in key order, the ranges that have a replica on a live node.
func (s *Store) Ranges(ctx context.Context) ([]RangeInfo, error) {
	latest := map[uint64]RangeInfo{}
	err := s.survey(ctx, func(_ system.Node, r *report) {
		if r == nil {
			return
		}
		for _, info := range r.ranges {
			if known := latest[info.ID]; info.generation > known.generation || info.generation == known.generation && info.Leader != 0 {
				latest[info.ID] = info
			}
		}
	})
	return slices.SortedFunc(maps.Values(latest), func(a, b RangeInfo) int { return bytes.Compare(a.Span.Start, b.Span.Start) }), err
}

// SplitAt makes a range begin at key, and returns once that range serves.
func (s *Store) SplitAt(ctx context.Context, key []byte) error {
	if len(key) > wire.MaxBoundary {
		return ErrBoundary
	}
	split := &wire.Split{At: bytes.Clone(key)}
	if err := s.client.Do(ctx, split); err != nil {
		return err
	}
	return s.client.Do(ctx, split)
}

// Scatter spreads the leaders of the ranges that overlap span evenly over their live voters.
func (s *Store) Scatter(ctx context.Context, span wire.Span) error {
	led, placed := map[uint32]int{}, map[raftgroup.GroupID]bool{}
	for retry := (route.Backoff{}); ; {
		before := len(placed)
		done, err := s.scatterRest(ctx, span, led, placed)
		if done || err != nil && !errors.Is(err, wire.ErrTryAgain) {
			return err
		}
		if len(placed) > before {
			retry = route.Backoff{}
		}
		if err := retry.Wait(ctx); err != nil {
			return err
		}
	}
}

// scatterRest places the ranges that are not yet placed. It leaves for later those that are still gaining replicas.
func (s *Store) scatterRest(ctx context.Context, span wire.Span, led map[uint32]int, placed map[raftgroup.GroupID]bool) (done bool, err error) {
	ranges, err := s.Ranges(ctx)
	if err != nil {
		return false, err
	}
	live := slices.DeleteFunc(s.config.Cluster.Nodes(), func(n system.Node) bool { return !n.Live })
	done = true
	for _, info := range ranges {
		id := raftgroup.GroupID(info.ID)
		if placed[id] || !info.Span.Overlaps(span) {
			continue
		}
		voters := slices.DeleteFunc(slices.Clone(info.Replicas), func(n uint32) bool { return !s.config.Cluster.Endpoint().Alive(rpc.NodeID(n)) })
		if len(voters) == 0 || len(info.Replicas) < min(wantedVoters, len(live)) {
			done = false
			continue
		}
		to := slices.MinFunc(voters, func(a, b uint32) int { return cmp.Compare(led[a], led[b]) })
		move := &wire.Move{Start: info.Span.Start, To: rpc.NodeID(to), Stay: s.env.Clock.Now().Add(scatterStay)}
		if err := s.client.Do(ctx, move); err != nil {
			return false, err
		}
		// The new leader has taken over once it answers.
		if err := s.client.Do(ctx, &wire.Split{At: info.Span.Start}); err != nil {
			return false, err
		}
		led[to]++
		placed[id] = true
	}
	return done, nil
}
