package raftgroup

import (
	"runtime"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// maxEntry bounds the commands of one entry. A larger command takes several, so
	// that it does not hold up other groups on the disk and the links.
	maxEntry = 1 << 20
	// maxDelay is how long a command of ProposeLater waits for company.
	maxDelay = 40 * time.Millisecond
)

// A queue holds the proposals of one term. One entry is in flight at a time, and
// takes all that has queued by the moment it is written.
type queue struct {
	commands [][]byte
	spare    [][]byte
	urgent   bool        // the commands should go as soon as they can
	inFlight bool        // an entry has been asked for, and is not applied yet
	held     bool        // a transfer is waiting for the log to stand still
	cut      bool        // the first command is partly in the log
	taken    uint64      // how many commands have left the queue
	timer    *time.Timer // makes commands urgent; runs only while there are some
}

// Propose queues a command, and takes ownership of it. It never blocks or calls the
// state machine. It does nothing unless the replica leads in term, as told by Lead.
func (g *Group) Propose(term uint64, command []byte) { g.propose(term, command, true) }

// ProposeLater is like Propose, and keeps the same order, but waits up to 40 ms to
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
	if l.urgent && !l.inFlight && (!l.held || l.cut) && l.lead == l {
		l.inFlight = true
		// The future is of no use: it can hang at a shutdown, and it fails when
		// leadership ends, which the state machine hears of anyway.
		l.raft.ApplyLog(raft.Log{}, 0)
	}
}

// nextEntry returns the data of a new entry in term. If that was asked for in an earlier
// term, it just takes this one's commands a little early.
func (r *replica) nextEntry(term uint64) []byte {
	// An entry costs the same however full it is, so proposers that are ready go first.
	runtime.Gosched()
	var p pack
	r.mu.Lock()
	if l := r.lead; l != nil && l.term == term {
		p = l.take()
	}
	r.mu.Unlock()
	defer clear(p.commands)
	p.now = r.host.config.Clock.Now()
	return p.encode()
}

// take removes an entry's worth from the queue. The result is valid until the next call.
func (q *queue) take() pack {
	q.cut = len(q.commands) > 0 && len(q.commands[0]) > maxEntry
	if q.cut {
		piece := q.commands[0][:maxEntry]
		q.commands[0] = q.commands[0][maxEntry:]
		q.urgent = true
		return pack{commands: [][]byte{piece}, missing: len(q.commands[0])}
	}
	all, n := q.commands, 0
	for size := 0; n < len(all) && size+len(all[n]) <= maxEntry; n++ {
		size += len(all[n])
	}
	if q.urgent = n < len(all); q.urgent {
		q.commands = all[n:]
	} else {
		q.commands, q.spare = q.spare, all[:0]
	}
	q.taken += uint64(n)
	if q.timer != nil {
		q.timer.Stop()
	}
	return pack{commands: all[:n]}
}
