package raftgroup

import (
	"context"
	"errors"
	"io"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

var (
	errNoStream = errors.New("the snapshot is no longer being installed")
	errTooOld   = errors.New("the snapshot is older than the replica")
)

// An incomingStream is a snapshot that Install reads. Answering a chunk asks for the
// next, so at most two are in memory.
type incomingStream struct {
	from   rpc.NodeID
	term   uint64
	number uint64
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{} // closed once the group runs again
	chunks chan chunk

	current chunk // its data is what is left to read
}

type chunk struct {
	request rpc.Request
	data    []byte
	last    bool // its answer is the outcome
}

func (s *incomingStream) Read(p []byte) (int, error) {
	for len(s.current.data) == 0 {
		if s.current.last {
			return 0, io.EOF
		}
		select {
		case s.current = <-s.chunks:
		case <-s.ctx.Done():
			return 0, errNoStream
		}
		if !s.current.last {
			reply{verdict: more}.send(s.current.request)
		}
	}
	n := copy(p, s.current.data)
	s.current.data = s.current.data[n:]
	return n, nil
}

func (g *Group) onOffer(m message) error {
	number, leaderFirst, at := m.rest.Uint(), m.rest.Uint(), ReadPosition(&m.rest)
	if err := m.rest.Err(); err != nil {
		return err
	}
	g.heardLeader(m)
	if old := g.incoming; old != nil {
		if m.term >= old.term {
			old.cancel()
		}
		return errBusy
	}
	if answer, decline := g.declineSnapshot(m, leaderFirst); decline {
		answer.send(m.Request)
		return nil
	}
	if self, _ := findPeer(at.Peers, g.host.self); self.Replica != m.to {
		return errTooOld
	}
	if !g.host.beginTask() {
		return ErrClosed
	}
	s := &incomingStream{from: m.From, term: m.term, number: number, done: make(chan struct{}), chunks: make(chan chunk, 1)}
	s.ctx, s.cancel = context.WithCancel(g.host.ctx)
	// The offer is answered by the first read, so a refusal costs no data.
	s.chunks <- chunk{request: m.Request}
	g.incoming = s
	go func() {
		defer g.host.tasks.Done()
		defer s.cancel()
		answer, err := g.install(s, m, leaderFirst, at)
		waiting := s.current.request
		if !s.current.last {
			select {
			case c := <-s.chunks:
				waiting = c.request
			default:
				return
			}
		}
		if err != nil {
			waiting.Fail(err)
		} else {
			answer.send(waiting)
		}
	}()
	return nil
}

// declineSnapshot reports whether the sender is deposed, or its log will do. The second
// covers a snapshot that is older than the state. The caller holds mu.
func (g *Group) declineSnapshot(m message, leaderFirst uint64) (reply, bool) {
	state := g.log.State()
	if m.term < state.Term {
		return reply{verdict: refused, term: state.Term}, true
	}
	current := g.machine != nil && ReplicaID(state.Replica) == m.to && g.applied.Index >= leaderFirst
	return reply{accepted, m.term, g.applied.Index}, current
}

// install stops the replica, has its state replaced, and starts whichever state results.
func (g *Group) install(s *incomingStream, m message, leaderFirst uint64, at Position) (reply, error) {
	var installed StateMachine
	defer func() {
		g.lifecycle.Lock()
		defer g.lifecycle.Unlock()
		g.mu.Lock()
		if installed != nil {
			g.machine, g.applied = installed, at
		}
		exists := g.machine != nil
		g.mu.Unlock()
		if exists && g.host.ctx.Err() == nil {
			g.start()
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.incoming = nil
		close(s.done)
	}()

	g.lifecycle.Lock()
	g.stop()
	g.mu.Lock()
	answer, decline := g.declineSnapshot(m, leaderFirst) // The replica may have moved on.
	first, _ := g.log.Bounds()
	older := at.Index < max(first, g.applied.Index)
	g.mu.Unlock()
	state := g.log.State()
	state.Term = max(state.Term, m.term)
	g.log.SetState(state)
	g.lifecycle.Unlock()
	switch {
	case decline:
		return answer, nil
	case m.to <= ReplicaID(state.Removed):
		return reply{}, ErrRemoved
	case older:
		return reply{}, errTooOld
	}

	sm, err := g.host.config.Install(g.id, at, s)
	if err != nil {
		return reply{}, err
	}
	installed = sm
	g.host.config.Logger.Info("installed a snapshot", "group", g.id, "from", m.From, "index", at.Index)
	// Install need not have read to the end, which is where the sender gets its answer.
	_, err = io.Copy(io.Discard, s)
	return reply{accepted, g.log.State().Term, at.Index}, err
}

// stream returns the snapshot that a message continues, or nil.
func (g *Group) stream(m *message) *incomingStream {
	if s := g.incoming; s != nil && s.from == m.From && s.term == m.term && s.number == m.rest.Uint() {
		return s
	}
	return nil
}

func (g *Group) onChunk(m message) error {
	s := g.stream(&m)
	if s == nil {
		return errNoStream
	}
	if m.rest.Len() == 0 {
		return codec.ErrCorrupt
	}
	select {
	case s.chunks <- chunk{request: m.Request, data: m.rest.Take(m.rest.Len() - 1), last: m.rest.Bool()}:
		return nil
	default:
		return errBusy
	}
}

func (g *Group) onAbort(m message) error {
	if s := g.stream(&m); s != nil {
		s.cancel()
	}
	return nil
}
