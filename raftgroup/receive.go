package raftgroup

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

var (
	errStopped = errors.New("the replica has stopped")
	errBusy    = errors.New("the replica is busy")
)

// A message is a request whose envelope has been read.
type message struct {
	rpc.Request
	envelope
	rest codec.Reader
}

// listen registers the handlers. Each runs on a link's reader under the group's mu, so
// it sees a peer's requests and the fate of its link in order. It answers or returns an error.
func (h *Host) listen() {
	h.endpoint.Handle(methodConfirm, h.onConfirm)
	for method, handle := range map[rpc.Method]func(*Group, message) error{
		methodAppend:   (*Group).onAppend,
		methodProbe:    (*Group).onProbe,
		methodVote:     (*Group).onVote,
		methodResign:   (*Group).onResign,
		methodTakeOver: (*Group).onTakeOver,
		methodOffer:    (*Group).onOffer,
		methodChunk:    (*Group).onChunk,
		methodAbort:    (*Group).onAbort,
	} {
		h.endpoint.Handle(method, func(request rpc.Request) {
			if err := h.dispatch(request, handle); err != nil {
				request.Fail(err)
			}
		})
	}
}

func (h *Host) dispatch(request rpc.Request, handle func(*Group, message) error) error {
	r := codec.NewReader(request.Body)
	e := readEnvelope(r)
	if err := errors.Join(r.Err(), h.ctx.Err()); err != nil {
		return err
	}
	g := h.handle(e.group)
	g.mu.Lock()
	defer g.mu.Unlock()
	if state := g.log.State(); e.to <= ReplicaID(state.Removed) || e.to < ReplicaID(state.Replica) {
		return ErrRemoved
	}
	return handle(g, message{request, e, *r})
}

// running returns the replica that a message is for, or nil.
func (g *Group) running(m message) *replica {
	if r := g.replica; r != nil && r.replicaID == m.to {
		return r
	}
	return nil
}

func (g *Group) onAppend(m message) error {
	previous, commit := readLogPoint(&m.rest), m.rest.Uint()
	request := &raft.AppendEntriesRequest{RPCHeader: libraryHeader, Term: m.term}
	index := previous.index
	// Entries up to the boundary are committed, and so match the leader's. The library
	// would refuse them, and the leader would back up until it sent a snapshot.
	first, firstTerm := g.log.Boundary()
	if previous.index < first {
		previous = logPoint{first, firstTerm}
	}
	for m.rest.Len() > 0 {
		e := readEntry(&m.rest)
		if index++; index > first {
			log := new(raft.Log)
			if err := toLibrary(index, e, log); err != nil {
				return err
			}
			request.Entries = append(request.Entries, log)
		}
	}
	if err := m.rest.Err(); err != nil {
		return err
	}
	request.PrevLogEntry, request.PrevLogTerm = previous.index, previous.term
	// The library would commit up to its own last entry, which may be a stale one.
	request.LeaderCommitIndex = min(commit, index)

	g.heardLeader(m)
	if r := g.running(m); r != nil {
		return r.deliver(m.Request, request)
	}
	reply{verdict: absent, term: g.log.State().Term}.send(m.Request)
	return nil
}

// deliver passes a request to the library. The caller holds mu.
func (r *replica) deliver(caller rpc.Request, request raft.WithRPCHeader) error {
	if len(r.callers) == cap(r.callers) {
		return errBusy
	}
	select {
	case r.inbox <- raft.RPC{Command: request, RespChan: r.responses}:
		r.callers <- caller
		return nil
	default:
		return errBusy
	}
}

// respond sends the library's responses, which come in the order of the requests.
func (r *replica) respond() {
	for {
		select {
		case <-r.ctx.Done():
			return
		case response := <-r.responses:
			caller := <-r.callers
			switch p := response.Response.(type) {
			case *raft.AppendEntriesResponse:
				reply{verdictOf(p.Success), p.Term, p.LastLog}.send(caller)
			case *raft.RequestVoteResponse:
				reply{verdict: verdictOf(p.Granted), term: p.Term}.send(caller)
			default:
				caller.Fail(response.Error)
			}
		}
	}
}

func verdictOf(yes bool) verdict {
	if yes {
		return accepted
	}
	return refused
}
