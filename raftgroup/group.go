package raftgroup

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

// A Group is this node's part in one Raft group. It is safe for concurrent use.
type Group struct {
	host *Host
	id   GroupID
	log  *raftlog.Log

	// lifecycle is held to start or stop the replica, and to write to the log while
	// none runs. It comes before mu.
	lifecycle sync.Mutex

	// mu also guards the mutable fields of the replica, its leadership and its
	// followers. It is never held over I/O or a call of the state machine.
	mu       sync.Mutex
	machine  StateMachine // nil if the node holds no state of the group
	applied  Position
	replica  *replica        // nil while stopped
	lead     *leadership     // nil unless the replica leads
	incoming *incomingStream // a snapshot on its way in
	belief
	changed chan struct{} // closed and dropped when what await waits for may have changed
}

// Leader returns the node that is believed to lead, or 0.
func (g *Group) Leader() rpc.NodeID {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.leader
}

// adopt gives the group its first state machine.
func (g *Group) adopt(sm StateMachine) error {
	at := sm.Applied()
	// Checking first avoids waiting for a replica that is stopping, whose Apply may need
	// a lock of the caller's.
	g.mu.Lock()
	err := g.checkStart(at)
	g.mu.Unlock()
	if err != nil {
		return err
	}
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	g.mu.Lock()
	err = g.checkStart(at)
	if err == nil {
		g.machine, g.applied = sm, at
		g.leader = 0 // The search for a leader tells it that this replica is ready.
	}
	installing := g.incoming != nil
	g.mu.Unlock()
	// Waiting for an Install could deadlock with the split that calls Start. When it
	// ends, it starts its own result or else this.
	if err == nil && !installing {
		g.start()
	}
	return err
}

func (g *Group) checkStart(at Position) error {
	first, _ := g.log.Bounds()
	self, member := findPeer(at.Peers, g.host.self)
	removed := ReplicaID(g.log.State().Removed)
	switch {
	case g.machine != nil:
		return ErrStarted
	case removed > 0 && (!member || self.Replica <= removed):
		return ErrRemoved
	case at.Index < originIndex:
		return fmt.Errorf("its state is at entry %d, before the origin", at.Index)
	case at.Index < first:
		// Resetting the log would let the replica vote without entries that it acknowledged.
		return fmt.Errorf("its state is at entry %d, but had been flushed up to entry %d", at.Index, first)
	}
	return nil
}

// drop ends the replica, and settles its log while none can start.
func (g *Group) drop(settle func(*raftlog.Log)) {
	for {
		g.lifecycle.Lock()
		g.mu.Lock()
		stream := g.incoming
		g.mu.Unlock()
		if stream == nil {
			break
		}
		g.lifecycle.Unlock()
		stream.cancel()
		<-stream.done
	}
	defer g.lifecycle.Unlock()
	g.stop()
	settle(g.log)
	g.mu.Lock()
	defer g.mu.Unlock()
	// An idle leader would not notice by itself. A probe makes it send an append.
	if leader, ok := findPeer(g.applied.Peers, g.leader); ok && leader.Node != g.host.self {
		g.host.endpoint.Send(leader.Node, methodProbe, codec.AppendBool(envelope{g.id, leader.Replica, g.leaderTerm}.append(nil), false))
	}
	g.machine, g.applied, g.belief = nil, Position{}, belief{}
}

// notify wakes all who await a change. The caller holds mu.
func (g *Group) notify() {
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// await waits until done, which is called under mu, holds or ctx ends.
func (g *Group) await(ctx context.Context, done func() bool) error {
	g.mu.Lock()
	for !done() {
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
		g.mu.Lock()
	}
	g.mu.Unlock()
	return nil
}

// A signal wakes one goroutine, at once or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait waits for s, for the end of ctx, or for limit to pass unless it is zero.
func (s signal) wait(ctx context.Context, limit time.Duration) {
	var timeout <-chan time.Time
	if limit != 0 {
		timeout = time.After(limit)
	}
	select {
	case <-s:
	case <-timeout:
	case <-ctx.Done():
	}
}

// backoff returns the pause after so many failures in a row: from 10 ms up to 1.28 s.
func backoff(failures int) time.Duration { return 10 * time.Millisecond << min(failures, 7) }
