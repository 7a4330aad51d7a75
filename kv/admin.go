package kv

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// ErrBoundary refuses a key at which no range can begin.
var ErrBoundary = fmt.Errorf("a range cannot begin at a key of more than %d bytes", wire.MaxBoundary)

// NodeInfo describes a node. One that is not live reports no figures.
type NodeInfo struct {
	ID                                uint32
	SQLAddress, PeerAddress, Locality string
	Live                              bool
	Duty                              system.Duty
	Replicas, Leaders                 int
	Uncertainty                       time.Duration
}

// RangeInfo describes a range. Its lists of nodes are sorted.
type RangeInfo struct {
	ID   raftgroup.GroupID
	Span wire.Span
	place.Range

	surveyed   clock.Timestamp // just before it was asked about
	generation uint64
	damaged    bool // on the node that reports it
}

func (info *RangeInfo) code(c *codec.Coder) {
	codec.Uint(c, &info.ID)
	info.Span.Code(c)
	wire.CodeNodes(c, &info.Voters)
	wire.CodeNodes(c, &info.Readers)
	codec.Uint(c, &info.Leader)
	info.Rule.Code(c)
	codec.Int64(c, &info.Bytes)
	codec.Uint(c, &info.Load)
	codec.Uint(c, &info.generation)
	for _, flag := range [...]*bool{&info.Pinned, &info.InUse, &info.Cold, &info.Kept, &info.damaged} {
		c.Bool(flag)
	}
}

// A report is what a node says of itself. A range's Leader is set only by its leader.
type report struct {
	live        bool
	uncertainty time.Duration
	ranges      []RangeInfo
}

func (r *report) code(c *codec.Coder) {
	c.Bool(&r.live)
	codec.Int64(c, &r.uncertainty)
	codec.List(c, &r.ranges, (*RangeInfo).code)
}

func (s *Store) report(rpc.Request) ([]byte, error) {
	// What was placed before a node joined must make room for it.
	pinnedPast := max(s.env.Clock.Now(), clock.Timestamp(s.upkeep.grown.Load()).Add(scatterStay))
	replicas, usages := s.Replicas(), *s.upkeep.usages.Load()
	own := report{true, s.config.Cluster.Uncertainty(), make([]RangeInfo, len(replicas))}
	for i, r := range replicas {
		status, u := r.Status(), usages[r.ID()]
		span := wire.Span{Start: status.Route.Start, End: status.Route.End}
		info := RangeInfo{ID: r.ID(), Span: span, generation: status.Route.Generation, damaged: s.isDamaged(span), Range: place.Range{
			Voters: status.Voters(), Readers: status.Readers(), Rule: status.Rule, Bytes: status.Bytes, Load: u.load,
			Pinned: status.Stay > pinnedPast || u.led < freshRounds, InUse: u.inUse > 0, Cold: u.cold >= coldRounds, Kept: status.Kept,
		}}
		slices.Sort(info.Voters)
		if slices.Sort(info.Readers); status.Leading {
			info.Leader = s.env.Self
		}
		own.ranges[i] = info
	}
	return encode(own.code), nil
}

// survey calls f with each node's report, in order. That of a node which cannot be reached is empty.
func (s *Store) survey(ctx context.Context, f func(system.Node, *report)) error {
	nodes := s.config.Cluster.Nodes()
	reports := make([]report, len(nodes))
	var calls errgroup.Group
	for i, node := range nodes {
		calls.Go(func() error {
			reply, err := s.config.Cluster.Endpoint().Call(ctx, node.ID, wire.MethodReport, nil)
			if err != nil {
				return context.Cause(ctx) // Any other failure is of a node that is down or stopping.
			}
			return decode(reply, reports[i].code)
		})
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	for i, node := range nodes {
		f(node, &reports[i])
	}
	return nil
}

// Nodes lists the cluster's nodes.
func (s *Store) Nodes(ctx context.Context) (nodes []NodeInfo, err error) {
	err = s.survey(ctx, func(node system.Node, r *report) {
		info := NodeInfo{
			ID: uint32(node.ID), SQLAddress: node.SQLAddress, PeerAddress: node.PeerAddress, Locality: node.Locality,
			Live: r.live, Duty: s.config.Cluster.Duty(node.ID), Replicas: len(r.ranges), Uncertainty: r.uncertainty,
		}
		for _, held := range r.ranges {
			if held.Leader != 0 {
				info.Leaders++
			}
		}
		nodes = append(nodes, info)
	})
	return nodes, err
}

// Ranges lists, in key order, the ranges that have a replica on a live node.
func (s *Store) Ranges(ctx context.Context) ([]RangeInfo, error) {
	latest, now := map[raftgroup.GroupID]RangeInfo{}, s.env.Clock.Now()
	err := s.survey(ctx, func(_ system.Node, r *report) {
		for _, info := range r.ranges {
			if known := latest[info.ID]; info.generation > known.generation || info.generation == known.generation && info.Leader != 0 {
				info.surveyed = now
				latest[info.ID] = info
			}
		}
	})
	var ranges []RangeInfo
	for _, info := range slices.SortedFunc(maps.Values(latest), func(a, b RangeInfo) int {
		return cmp.Or(bytes.Compare(a.Span.Start, b.Span.Start), cmp.Compare(b.generation, a.generation))
	}) {
		// A node may not have heard yet that a range was merged away.
		if n := len(ranges) - 1; n < 0 || !ranges[n].Span.Contains(info.Span.Start) || ranges[n].generation < info.generation {
			ranges = append(ranges, info)
		}
	}
	return ranges, err
}

// SplitAt makes a range begin at key for good, and returns once that range serves.
func (s *Store) SplitAt(ctx context.Context, key []byte) error {
	if len(key) > wire.MaxBoundary {
		return ErrBoundary
	}
	split := &wire.Split{At: bytes.Clone(key), Keep: true}
	if err := s.client.Do(ctx, split); err != nil {
		return err
	}
	return s.client.Do(ctx, split)
}
