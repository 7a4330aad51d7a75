package raftgroup

import (
	"errors"
	"io"
	"slices"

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
	commands, whole := r.read(index, e)
	if whole {
		r.sm.Apply(r.cursor, commands)
	}

	r.mu.Lock()
	if whole {
		r.applied = r.cursor
	}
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

// read moves the cursor over an entry. It reports false inside a command that was cut:
// the state machine must not rest there, or a restart would miss the earlier pieces.
func (r *replica) read(index uint64, e raftlog.Entry) (commands [][]byte, whole bool) {
	if e.Term != r.cursor.Term {
		r.pieces = nil // The rest of that command was lost with its leader.
	}
	r.cursor.Index, r.cursor.Term = index, e.Term
	if e.Kind == raftlog.Peers {
		r.cursor.Peers, r.cursor.PeersIndex = r.peersAt(index), index
		return nil, r.pieces == nil
	}
	p, err := decodePack(e.Data)
	r.host.must(err)
	r.host.config.Clock.Observe(p.now)
	if len(p.commands) > 0 && (p.missing > 0 || r.pieces != nil) {
		r.pieces = append(slices.Grow(r.pieces, len(p.commands[0])+p.missing), p.commands[0]...)
		if p.missing == 0 {
			p.commands[0], r.pieces = r.pieces, nil
		}
	}
	return p.commands, r.pieces == nil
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

// Replay opens the log of a node that is not running, and calls use with a function that gives a state
// machine all entries past its position, committed or not. That state machine must never rejoin its group.
func Replay(config Config, use func(replay func(GroupID, StateMachine))) error {
	store, logs, err := raftlog.Open(config.Dir, config.FS, config.Logger, config.Fatal)
	if err != nil {
		return err
	}
	host := &Host{config: config, store: store}
	use(func(id GroupID, sm StateMachine) {
		log := logs[uint64(id)]
		if log == nil {
			return
		}
		r := &replica{Group: &Group{host: host, id: id, log: log}, cursor: sm.Applied()}
		if term, _, ok := log.Header(r.cursor.Index); !ok || term != r.cursor.Term {
			return // A snapshot has replaced the state that this log led to.
		}
		for last, _ := log.Last(); r.cursor.Index < last; {
			if commands, whole := r.read(r.cursor.Index+1, r.entry(r.cursor.Index+1)); whole {
				sm.Apply(r.cursor, commands)
			}
		}
	})
	return store.Close()
}
