// Package replica is one node's copy of one range: the state machine that Raft
// drives and, while it leads, the server of the range's operations. The leader
// evaluates, and the log carries only effects. docs/ranges.md states rules R1
// to R5, and docs/transactions.md T1 to T10.
//
// Invariants:
//   - 1: a read at t is served only under a lease that expires after t, and
//     only once the clock has passed t; or else t is closed.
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
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/place"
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
	// ReadCredit is how much longer a write may have to wait for each read from another replica's node since the last (R6).
	ReadCredit time.Duration

	Group      func(raftgroup.GroupID) *raftgroup.Group
	NewRangeID func(context.Context) (raftgroup.GroupID, error)
	// Split starts the range that left has just given up. With lead, this node led left.
	Split func(left, right *Replica, lead bool)
	// Replica returns the node's replica of a range, or nil.
	Replica func(raftgroup.GroupID) *Replica
	// AwaitFreeze returns once each of the nodes is Ready for a merge, and would be after a crash.
	AwaitFreeze func(context.Context, []rpc.NodeID, Freeze) error
	// Retire stops a range that is being merged away, deletes its log, and returns its replica or nil.
	Retire func(raftgroup.GroupID) *Replica
	// Merged reports that left has taken over the keys of right.
	Merged func(left, right *Replica)
	// Check is called, between two entries, when a range's replicas are to be compared.
	Check func(*Replica, Check)
	// Changed reports that this node has come to lead a range, or that the route of one it leads has changed.
	Changed func()
}

// A Replica is safe for concurrent use.
type Replica struct {
	// Outvoted is set once the other replicas agree on other rows. It then serves no reads.
	Outvoted atomic.Bool

	env    *Env
	id     raftgroup.GroupID
	group  atomic.Pointer[raftgroup.Group]
	demand demand
	apply  applier

	placing   sync.Mutex // held while its replicas change
	measuring sync.Mutex // held while its size is corrected
	retiring  sync.Mutex // held while a frozen replica applies an entry
	retired   bool       // it was merged away, and must write nothing more

	mu        sync.Mutex
	state     state
	prepared  map[participantKey]*command
	bequest   []lock.Held[string] // locks that the last holder left to the next
	term      uint64              // zero unless this replica leads
	tenure    *tenure             // nil unless it serves
	proposals []*proposal         // of this term and not yet applied, in the log's order
	closed    clock.Timestamp     // it may serve reads up to this by itself (R4)
	closing   wire.Closure        // what will raise that once it is applied
}

// ID returns the range's id.
func (r *Replica) ID() raftgroup.GroupID { return r.id }

// Group returns the range's Raft group.
func (r *Replica) Group() *raftgroup.Group {
	if r.group.Load() == nil {
		r.group.CompareAndSwap(nil, r.env.Group(r.id)) // A slow caller's nil must not replace another's answer.
	}
	return r.group.Load()
}

// Serve runs op for a gateway on node from.
func (r *Replica) Serve(ctx context.Context, from rpc.NodeID, op wire.Op) error {
	r.demand.note(from, op)
	switch op := op.(type) {
	case *wire.Get:
		return r.get(ctx, op)
	case *wire.Scan:
		return r.scan(ctx, op)
	case *wire.History:
		return r.history(ctx, op)
	case *wire.Changes:
		return r.changes(ctx, op)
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
	case *wire.Merge:
		return r.merge(ctx, op)
	case *wire.Fence:
		return r.fence(ctx, op)
	case *wire.Assign:
		return r.assign(ctx, op)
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
	Route        system.Route
	Peers        []raftgroup.Peer
	Leading      bool
	Bytes        int64
	Stay         clock.Timestamp // until when it was chosen by hand to lead
	Rule         place.Rule
	Next         raftgroup.GroupID
	Kept, Frozen bool
	// HasOutcomes says that the range keeps outcomes that Forget could drop.
	HasOutcomes bool
}

// Status describes the replica.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Status{
		Route: r.route(), Peers: r.state.Position.Peers, Leading: r.term != 0,
		Bytes: r.state.Bytes, Stay: r.state.Pin.on(r.env.Self), HasOutcomes: r.state.NewestOutcome != 0,
		Rule: r.state.Rule, Next: r.state.Next, Kept: r.state.Kept, Frozen: r.state.Frozen,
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
