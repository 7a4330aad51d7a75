package raftgroup

import (
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// GroupID names a Raft group across the cluster.
type GroupID uint64

// ReplicaID names one replica within a group. A node that leaves a group and comes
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

// originIndex is above 1 so that a leader which backs up past a group's origin finds
// no entry there, and sends a snapshot. It is also above the ids of the first
// replicas, because later ones take their id from an index.
const originIndex = 100

// Origin returns the position at which a new group begins, whether it is founded or
// split from another. Every replica must be given the same peers in the same order.
// They are numbered afresh.
func Origin(peers []Peer) Position {
	peers = slices.Clone(peers)
	for i := range peers {
		peers[i].Replica = ReplicaID(i + 1)
	}
	return Position{Index: originIndex, Term: 1, Peers: peers, PeersIndex: originIndex}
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

func findPeer(peers []Peer, n rpc.NodeID) (Peer, bool) {
	for _, p := range peers {
		if p.Node == n {
			return p, true
		}
	}
	return Peer{}, false
}

// hasQuorum reports whether counts holds for a majority of the voters.
func hasQuorum(peers []Peer, counts func(rpc.NodeID) bool) bool {
	margin := 0
	for _, p := range peers {
		switch {
		case !p.Voter:
		case counts(p.Node):
			margin++
		default:
			margin--
		}
	}
	return margin > 0
}
