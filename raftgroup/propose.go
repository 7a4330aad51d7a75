package raftgroup

import (
	"time"

	"github.com/hashicorp/raft"
)

const (
	// maxEntry bounds the commands of one entry, unless it has only one.
	maxEntry = 4 << 20
	// maxDelay is how long a command of ProposeLater waits for company.
	maxDelay = 10 * time.Millisecond
)

// A queue holds the proposals of one term. One entry is in flight at a time, and
// takes all that has queued by the moment it is written.
type queue struct {
	commands [][]byte
	spare    [][]byte
	urgent   bool        // the commands should go as soon as they can
	inFlight bool        // an entry has been asked for, and is not applied yet
	held     bool        // a transfer is waiting for the log to stand still
	taken    uint64      // how many commands have left the queue
	timer    *time.Timer // makes commands urgent; runs only while there are some
}

// Propose queues a command, and takes ownership of it. It never blocks or calls the
// state machine. It does nothing unless the replica leads in term, as told by Lead.
func (g *Group) Propose(term uint64, command []byte) { g.propose(term, command, true) }

// ProposeLater is like Propose, and keeps the same order, but waits up to 10 ms to
// share an entry with another command.
func (g *Group) ProposeLater(term uint64, command []byte) { g.propose(term, command, false) }

func (g *Group) propose(term uint64, command []byte, urgent bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.lead
	if l == nil || l.term != term || l.resigning {
		return
	}
	if len(command) > MaxCommand {
		g.host.config.Logger.Error("a command is too large to replicate", "group", g.id, "bytes", len(command))
		l.resign()
		return
	}
	l.commands = append(l.commands, command)
	switch {
	case urgent:
		l.urgent = true
		l.advance()
	case len(l.commands) > 1:
	case l.timer == nil:
		l.timer = time.AfterFunc(maxDelay, l.hurry)
	default:
		l.timer.Reset(maxDelay)
	}
}

func (l *leadership) hurry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.urgent = len(l.commands) > 0
	l.advance()
}

// advance asks the library for an entry, if one is due. The caller holds mu.
func (l *leadership) advance() {
	if l.urgent && !l.inFlight && !l.held && l.lead == l {
		l.inFlight = true
		// The future is of no use: it can hang at a shutdown, and it fails when
		// leadership ends, which the state machine hears of anyway.
		l.raft.ApplyLog(raft.Log{}, 0)
	}
}

// pack returns the data of a new entry in term. If that was asked for in an earlier
// term, it just takes this one's commands a little early.
func (r *replica) pack(term uint64) []byte {
	r.mu.Lock()
	l := r.lead
	if l == nil || l.term != term {
		r.mu.Unlock()
		return encodeCommands(r.host.config.Clock.Now(), nil)
	}
	n := 0
	for size := 0; n < len(l.commands); n++ {
		if size += len(l.commands[n]); size > maxEntry && n > 0 {
			break
		}
	}
	commands := l.commands
	l.commands = append(l.spare, commands[n:]...)
	l.spare = commands[:0]
	l.urgent = len(l.commands) > 0
	l.taken += uint64(n)
	if l.timer != nil {
		l.timer.Stop()
	}
	r.mu.Unlock()
	defer clear(commands)
	return encodeCommands(r.host.config.Clock.Now(), commands[:n])
}
