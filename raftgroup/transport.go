package raftgroup

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

// transport carries the library's calls. Those of a leader fail only when it no longer
// leads that follower, because a failure makes the library back off for up to 10 s.
type transport struct {
	*replica
	address []byte
}

func (t transport) Consumer() <-chan raft.RPC { return t.inbox }

func (t transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.address) }

// EncodePeer is only ever asked about this node.
func (t transport) EncodePeer(raft.ServerID, raft.ServerAddress) []byte { return t.address }

func (transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler ignores a handler that would race with the library's main goroutine.
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline refuses, since one full entry at a time is cheaper than many thin ones.
func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

func (t transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	p := peerNamed(id)
	body := logPoint{request.LastLogIndex, request.LastLogTerm}.append(envelope{t.id, p.Replica, request.Term}.append(nil))
	answer, err := decodeReply(t.host.endpoint.Call(t.ctx, p.Node, methodVote, body))
	response.Term, response.Granted = answer.term, answer.verdict == accepted
	return err
}

func (t transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	f := t.followerNamed(id, request.Term)
	if f == nil {
		return ErrNotLeader
	}
	return f.replicate(request, response)
}

func (t transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	f := t.followerNamed(id, request.Term)
	if f == nil {
		return ErrNotLeader
	}
	answer, err := f.sendSnapshot()
	response.Term, response.Success = answer.term, answer.verdict == accepted
	data.(*snapshotTicket).meta.Index = answer.index
	return err
}

func (t transport) followerNamed(id raft.ServerID, term uint64) *follower {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lead != nil && t.lead.term == term {
		for _, f := range t.lead.followers {
			if f.name == id {
				return f
			}
		}
	}
	return nil
}
