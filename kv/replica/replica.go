// Package replica is one node's copy of one range: the state machine that Raft
// drives and, while it leads, the server of the range's operations. The leader
// evaluates, and the log carries only effects. docs/ranges.md states rules R1
// to R3, and docs/transactions.md T1 to T10.
//
// Invariants:
//   - 1: a read at t is served only under a lease that expires after t, and
//     only once the clock has passed t.
//   - 2: a write is stamped above the expiry of every earlier lease, in the
//     same critical section that makes it an intent.
//   - 3: an intent lasts until its versions are in the engine, or never will be.
//   - 4: no two intents conflict, unless the earlier is ordered, and none reaches outside the range.
package replica

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// Env is what the replicas of a node share.
type Env struct {
	Self   rpc.NodeID
	Clock  *clock.Clock
	Engine *mvcc.Engine
	Fatal  func(error) // ends the process

	Group      func(raftgroup.GroupID) *raftgroup.Group
	NewRangeID func(context.Context) (raftgroup.GroupID, error)
	// Split starts the range that left has just given up. With lead, this node led left.
	Split func(left, right *Replica, lead bool)
	// Changed reports that this node has come to lead a range, or that the route of one it leads has changed.
	Changed func()
}

// A Replica is safe for concurrent use.
type Replica struct {
	env    *Env
	id     raftgroup.GroupID
	group  atomic.Pointer[raftgroup.Group]
	demand demand
	apply  applier

	placing   sync.Mutex // held while its replicas change
	measuring sync.Mutex // held while its size is corrected

	mu        sync.Mutex
	state     state
	prepared  map[participantKey]*command
	bequest   []lock.Held[string] // locks that the last holder left to the next
	term      uint64              // zero unless this replica leads
	tenure    *tenure             // nil unless it serves
	proposals []*proposal         // of this term and not yet applied, in the log's order
}

// ID returns the range's id.
func (r *Replica) ID() raftgroup.GroupID { return r.id }

// Group returns the range's Raft group.
func (r *Replica) Group() *raftgroup.Group {
	if r.group.Load() == nil {
		r.group.Store(r.env.Group(r.id))
	}
	return r.group.Load()
}

// Serve runs op for a gateway on node from.
func (r *Replica) Serve(ctx context.Context, from rpc.NodeID, op wire.Op) error {
	r.demand.note(from)
	switch op := op.(type) {
	case *wire.Get:
		return r.get(ctx, op)
	case *wire.Scan:
		return r.scan(ctx, op)
	case *wire.Refresh:
		return r.refresh(ctx, op)
	case *wire.Release:
		return r.release(ctx, op)
	case *wire.Prepare:
		return r.prepare(ctx, op)
	case *wire.Resolve:
		return r.resolve(ctx, op)
	case *wire.Inquire:
		return r.inquire(ctx, op)
	case *wire.StageBatch:
		return r.stageBatch(ctx, op)
	case *wire.Recall:
		return r.recall(ctx, op)
	case *wire.Load:
		return r.load(ctx, op)
	case *wire.Counter:
		return r.count(ctx, op)
	case *wire.Split:
		return r.split(ctx, op)
	case *wire.Move:
		return r.move(ctx, op)
	case *wire.Place:
		return r.place(ctx, op)
	case *wire.Clear:
		return r.clear(ctx, op)
	case *wire.Pending:
		return r.pending(ctx, op)
	}
	return fmt.Errorf("a range cannot serve %T", op)
}

// Status is what a replica says of itself.
type Status struct {
	Route   system.Route
	Peers   []raftgroup.Peer
	Leading bool
	Bytes   int64
	Stay    clock.Timestamp // until when its leader was placed by hand
	// HasOutcomes says that the range keeps outcomes that Forget could drop.
	HasOutcomes bool
}

// Status describes the replica.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Status{
		Route: r.route(), Peers: r.state.Position.Peers, Leading: r.term != 0,
		Bytes: r.state.Bytes, Stay: r.state.Stay, HasOutcomes: r.state.NewestOutcome != 0,
	}
}

// Span returns the range's keys.
func (r *Replica) Span() wire.Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Span
}

// Locks returns the table of row locks, or nil unless this replica serves.
func (r *Replica) Locks() *lock.Table[string] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tenure == nil {
		return nil
	}
	return r.tenure.locks
}

// Undecided lists the prepared participants that wait for their outcome, if this replica serves.
func (r *Replica) Undecided() (prepares []*wire.Prepare) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tenure != nil {
		for _, in := range r.tenure.intents {
			if in.logged {
				prepares = append(prepares, in.Prepare)
			}
		}
	}
	return prepares
}

// Redirect returns the error that sends a gateway toward this range's leader.
func (r *Replica) Redirect() *wire.Redirect {
	r.mu.Lock()
	redirect := &wire.Redirect{Route: r.route()}
	r.mu.Unlock()
	if group := r.Group(); group != nil {
		redirect.Leader = group.Leader()
	}
	return redirect
}

func (r *Replica) route() system.Route {
	route := system.Route{Range: r.id, Start: r.state.Span.Start, End: r.state.Span.End, Generation: r.state.Generation}
	for _, peer := range r.state.Position.Peers {
		route.Nodes = append(route.Nodes, peer.Node)
	}
	return route
}

// A demand finds the node that sends most of a range's requests, if there is one.
type demand struct {
	mu               sync.Mutex
	favourite        rpc.NodeID
	margin, requests int
	unused           int // calls of TakeDemand since this node was the favourite
}

func (d *demand) note(from rpc.NodeID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests++
	switch {
	case from == d.favourite:
		d.margin++
	case d.margin > 0:
		d.margin--
	default:
		d.favourite, d.margin = from, 1
	}
}

// TakeDemand returns the number of requests since it was last called, and the
// node that sent about three quarters of them or more, or zero.
func (r *Replica) TakeDemand() (requests int, favourite rpc.NodeID) {
	d := &r.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	if requests = d.requests; d.margin > requests/2 {
		favourite = d.favourite
	}
	if d.unused++; favourite == r.env.Self {
		d.unused = 0
	}
	d.margin, d.requests = 0, 0
	return requests, favourite
}

// Unused returns how many calls of TakeDemand in a row have not named this node.
func (r *Replica) Unused() int {
	r.demand.mu.Lock()
	defer r.demand.mu.Unlock()
	return r.demand.unused
}
