package raftgroup

import (
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// GroupID names a Raft group across the cluster.
type GroupID uint64

// ReplicaID names one replica of a group. A node that leaves a group and comes
// back gets a greater one.
type ReplicaID uint64

// A Peer is one member of a group. A group has at most one peer on a node.
type Peer struct {
	Node    rpc.NodeID
	Replica ReplicaID
	Voter   bool
}

// A Position is a place in a group's log, with the peers in force there. A state
// machine stores it atomically with its data. Peers is shared: never modify it.
type Position struct {
	Index, Term uint64
	Peers       []Peer
	PeersIndex  uint64 // the entry that set Peers
}

// originIndex is above 1 so that a leader which backs up past a group's origin
// finds no entry there, and sends a snapshot.
const originIndex = 10

// Origin returns the position at which a new group begins, whether it is founded
// or split from another. Every replica must be given the same peers.
func Origin(peers []Peer) Position {
	return Position{Index: originIndex, Term: 1, Peers: slices.Clone(peers), PeersIndex: originIndex}
}

// Append appends the encoding of p.
func (p Position) Append(dst []byte) []byte {
	dst = codec.AppendUint(dst, p.Index)
	dst = codec.AppendUint(dst, p.Term)
	dst = codec.AppendUint(dst, p.PeersIndex)
	return codec.AppendList(dst, p.Peers, Peer.append)
}

// ReadPosition reads what Position.Append wrote.
func ReadPosition(r *codec.Reader) Position {
	return Position{Index: r.Uint(), Term: r.Uint(), PeersIndex: r.Uint(), Peers: codec.ReadList(r, readPeer)}
}

func (p Peer) append(dst []byte) []byte {
	dst = codec.AppendUint(dst, p.Node)
	dst = codec.AppendUint(dst, p.Replica)
	return codec.AppendBool(dst, p.Voter)
}

func readPeer(r *codec.Reader) Peer {
	return Peer{Node: rpc.NodeID(r.Uint()), Replica: ReplicaID(r.Uint()), Voter: r.Bool()}
}
