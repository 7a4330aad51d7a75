package kv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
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

// RangeInfo describes a range. Leader is zero if it has none.
type RangeInfo struct {
	ID       uint64
	Span     wire.Span
	Leader   uint32
	Replicas []uint32 // the voters
	Bytes    int64

	generation              uint64
	learning, pinned, inUse bool // as in place.Range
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
		c.Bool(&info.learning)
		c.Bool(&info.pinned)
		c.Bool(&info.inUse)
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
			for _, node := range status.Voters() {
				info.Replicas = append(info.Replicas, uint32(node))
			}
			info.learning, info.pinned = len(status.Peers) > len(info.Replicas), status.Stay > s.env.Clock.Now()
			info.inUse = r.Unused() < inUseRounds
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
		if info.Duty = s.config.Cluster.Duty(node.ID); r != nil {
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
