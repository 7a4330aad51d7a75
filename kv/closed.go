package kv

import (
	"context"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// defaultReadCredit is a small part of what a read saves by not crossing the network.
const defaultReadCredit = 2 * time.Microsecond

type closures []wire.Closure

func (all *closures) code(c *codec.Coder) {
	codec.List(c, (*[]wire.Closure)(all), (*wire.Closure).Code)
}

// closeTimestamps tells the replicas of the ranges that this node leads how far they may serve reads (R4).
// That takes two messages to each node and no entry in any log, so it is done for idle ranges too:
// a node that is cut off has nobody left to ask.
func (s *Store) closeTimestamps() {
	// Every gateway's clock is beyond this, so each prepare still to be sent is stamped above it.
	passed := s.config.Cluster.Passed()
	var proposed closures
	var claims []raftgroup.Claim
	var holders [][]raftgroup.Peer
	for _, r := range s.Replicas() {
		if c, term, ok := r.Closable(passed); ok {
			proposed, claims, holders = append(proposed, c), append(claims, raftgroup.Claim{Group: c.Range, Term: term}), append(holders, r.Applied().Peers)
		}
	}
	ctx, cancel := context.WithTimeout(s.ctx, upkeepEvery)
	defer cancel()
	byNode := map[rpc.NodeID]closures{}
	for i, confirmed := range s.host.Confirm(ctx, claims) {
		for _, peer := range holders[i] {
			if confirmed {
				byNode[peer.Node] = append(byNode[peer.Node], proposed[i])
			}
		}
	}
	for node, theirs := range byNode {
		s.config.Cluster.Endpoint().Send(node, wire.MethodClosed, encode(theirs.code))
	}
}

func (s *Store) hearClosures(req rpc.Request) ([]byte, error) {
	var heard closures
	if err := decode(req.Body, heard.code); err != nil {
		return nil, err
	}
	for _, c := range heard {
		s.NoteClosed(c)
	}
	return nil, nil
}

// NoteClosed hands a closure to this node's replica of its range, if there is one.
func (s *Store) NoteClosed(c wire.Closure) {
	if r := s.replica(c.Range); r != nil {
		r.NoteClosed(c)
	}
}
