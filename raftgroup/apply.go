package raftgroup

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

// applier passes committed entries from the library to the state machine.
type applier struct{ *replica }

func (a applier) Apply(log *raft.Log) any {
	a.apply(log.Index)
	return nil
}

func (a applier) StoreConfiguration(index uint64, _ raft.Configuration) { a.apply(index) }

func (applier) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }

func (applier) Restore(io.ReadCloser) error { return errors.ErrUnsupported }

func (r *replica) apply(index uint64) {
	r.calls.Lock()
	defer r.calls.Unlock()
	// A replica that is stopping may skip entries, and so must not apply later ones.
	if r.ctx.Err() != nil {
		return
	}
	r.followIfDeposed()

	e := r.entry(index)
	at := r.applied // Only this goroutine writes it while the replica runs.
	at.Index, at.Term = index, e.Term
	var commands [][]byte
	if e.Kind == raftlog.Peers {
		at.Peers, at.PeersIndex = r.peersAt(index), index
	} else {
		now, packed, err := decodeCommands(e.Data)
		r.host.must(err)
		r.host.config.Clock.Observe(now)
		commands = packed
	}
	r.sm.Apply(at, commands)

	r.mu.Lock()
	r.applied = at
	l := r.lead
	own := l != nil && l.term == e.Term
	if own {
		l.serving = true
		if e.Kind == raftlog.Commands {
			l.inFlight = false
			l.advance()
		}
		l.wakeParked()
	}
	r.releaseTail()
	r.truncateIfDue()
	r.notify()
	r.mu.Unlock()

	if own && r.told == nil {
		r.told = l
		r.sm.Lead(l.term)
	}
}

// tellFollow tells the state machine of a leadership that has ended.
func (r *replica) tellFollow() {
	r.calls.Lock()
	defer r.calls.Unlock()
	r.followIfDeposed()
}

func (r *replica) followIfDeposed() {
	if r.told != nil && r.told.ctx.Err() != nil {
		r.told = nil
		r.sm.Follow()
	}
}
