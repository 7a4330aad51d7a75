package replica

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// A merge takes three steps, on a node that leads both ranges. The right range logs that it is frozen. Each
// node confirms that it has that on disk, beside its replica of the left range. The left range logs the
// merge, and each of its replicas then takes over the data and records that lie beside it.
//
// The merge names the left range's lease from before the freeze. So whoever leads a frozen range can
// settle its fate by having its left neighbour end its lease: if that still knows it as Next, it thaws.

// ErrNoNeighbour says that a replica has come to a merge without the frozen range beside it.
var ErrNoNeighbour = errors.New("the replica that it must take in is missing")

// A Freeze names one attempt at a merge.
type Freeze struct {
	Left, Right                     raftgroup.GroupID
	LeftGeneration, RightGeneration uint64
	Lease                           uint64 // the right range's, while it is frozen
}

// Code writes or reads f.
func (f *Freeze) Code(c *codec.Coder) {
	codec.Uint(c, &f.Left)
	codec.Uint(c, &f.Right)
	codec.Uint(c, &f.LeftGeneration)
	codec.Uint(c, &f.RightGeneration)
	codec.Uint(c, &f.Lease)
}

// Ready reports whether two replicas are as the merge needs them.
func (f *Freeze) Ready(left, right *Replica) bool {
	return left.current().Generation == f.LeftGeneration && f.froze(right)
}

func (f *Freeze) froze(right *Replica) bool {
	if right == nil {
		return false
	}
	s := right.current()
	return s.Frozen && s.Lease.Number == f.Lease && s.Generation == f.RightGeneration
}

func (r *Replica) current() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func cannotMerge(why string) error { return fmt.Errorf("%w: cannot merge: %s", wire.ErrTryAgain, why) }

// mergeable fails unless the right range can be taken in. Two records of one stage could not be made one.
func mergeable(left, right *state, force bool) error {
	byNode := func(a, b raftgroup.Peer) int { return cmp.Compare(a.Node, b.Node) }
	switch {
	case right.Kept && !force:
		return cannotMerge("the split was made by hand")
	case len(left.Stages)+len(right.Stages) > 0:
		return cannotMerge("a large transaction is under way")
	case !slices.EqualFunc(slices.SortedFunc(slices.Values(left.Position.Peers), byNode), slices.SortedFunc(slices.Values(right.Position.Peers), byNode),
		func(a, b raftgroup.Peer) bool { return a.Node == b.Node && a.Voter == b.Voter }):
		return cannotMerge("the ranges are on different nodes")
	}
	return nil
}

func (r *Replica) merge(ctx context.Context, op *wire.Merge) error {
	if !r.placing.TryLock() {
		return cannotMerge("the range is moving")
	}
	defer r.placing.Unlock()
	t, _, err := r.enter(ctx, access{key: op.Key(), at: anyTime})
	if err != nil {
		return err
	}
	left, nodes := r.state, r.route().Nodes
	r.mu.Unlock()
	if left.Span.Contains(op.At) {
		return nil
	}
	right := r.env.Replica(left.Next)
	if right == nil || right.Group() == nil || !right.placing.TryLock() {
		return cannotMerge("the next range is elsewhere, or moving")
	}
	defer right.placing.Unlock()
	if slices.ContainsFunc(nodes, func(n rpc.NodeID) bool { return !r.Group().CaughtUp(n) || !right.Group().CaughtUp(n) }) {
		return cannotMerge("a replica is behind, or another node leads")
	}
	frozen, y, err := right.freeze(ctx, &left, op.Force)
	if err != nil {
		return err
	}
	y.merge = Freeze{r.id, right.id, left.Generation, frozen.Generation, frozen.Lease.Number}
	if err := r.env.AwaitFreeze(ctx, nodes, y.merge); err != nil {
		return cannotMerge(err.Error())
	}
	if r.mu.Lock(); r.tenure != t {
		r.mu.Unlock()
		return ErrNotServing
	}
	if !op.Force {
		y.pin = r.state.Pin
	}
	if err := r.yield(t, y, nil); err != nil || r.Span().Contains(op.At) {
		return err
	}
	return cannotMerge("the range changed meanwhile")
}

// freeze ends the range's service. It returns its last state, and a yield with its locks.
func (r *Replica) freeze(ctx context.Context, left *state, force bool) (state, yield, error) {
	t, _, err := r.enter(ctx, access{key: left.Span.End, at: anyTime})
	if err != nil {
		return state{}, yield{}, cannotMerge(err.Error())
	}
	if err := mergeable(left, &r.state, force); err != nil {
		r.mu.Unlock()
		return state{}, yield{}, err
	}
	if err := r.yield(t, yield{pin: r.state.Pin, freeze: true}, nil); err != nil {
		return state{}, yield{}, cannotMerge(err.Error())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A later freeze, after a thaw, would not be bound to the lease that the left range has now.
	if !r.state.Frozen || r.state.Lease.Number != t.lease+1 {
		return state{}, yield{}, cannotMerge("the next range has thawed")
	}
	return r.state, yield{locks: slices.Clone(r.bequest)}, mergeable(left, &r.state, force)
}

// applyMerge takes in the next range, unless this one has changed since its replicas were asked (R3).
func (r *Replica) applyMerge(f *Freeze) {
	a := &r.apply
	if a.next.Generation != f.LeftGeneration || len(a.next.Stages) > 0 {
		return
	}
	right := r.env.Retire(f.Right)
	if !f.froze(right) {
		r.check(ErrNoNeighbour)
	}
	right.retiring.Lock()
	right.retired = true
	right.retiring.Unlock()

	last := right.current()
	a.next.Span.End, a.next.Next, a.next.Bytes = last.Span.End, last.Next, a.next.Bytes+last.Bytes
	a.next.Generation = max(a.next.Generation, last.Generation) + 1
	a.next.Lease.Expiry = max(a.next.Lease.Expiry, last.Lease.Expiry)
	a.next.NewestOutcome = max(a.next.NewestOutcome, last.NewestOutcome)
	r.moveRecords(right.id, r.id, nil)
	a.batch.DeletePlain(appendTable(nil, stateTable, right.id))

	right.mu.Lock()
	prepared, closed := maps.Clone(right.prepared), right.closedUpTo()
	right.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.Copy(r.prepared, prepared)
	a.absorbed, a.closed = right, closed
}

// moveRecords gives one range the outcomes and prepares of another, for the anchors from a key on.
func (r *Replica) moveRecords(from, to raftgroup.GroupID, start []byte) {
	batch := r.apply.batch
	for _, table := range []byte{outcomeTable, preparedTable} {
		r.check(batch.EachPlain(tableSpan(table, from), func(key, value []byte) error {
			if bytes.Compare(anchorOf(key), start) >= 0 {
				batch.SetPlain(append(appendTable(nil, table, to), key[tablePrefixLen:]...), value)
				batch.DeletePlain(key)
			}
			return nil
		}))
	}
}

// fence ends the lease, and with it any merge that is under way here.
func (r *Replica) fence(ctx context.Context, op *wire.Fence) error {
	t, _, err := r.enter(ctx, access{key: op.Key(), at: anyTime})
	if err != nil {
		return err
	}
	if err := r.yield(t, yield{pin: r.state.Pin}, nil); err != nil {
		return err
	}
	op.Next = r.current().Next
	return nil
}

// Thaw has a frozen range that this replica leads serve again, if its merge is off. send takes an operation to its range.
func (r *Replica) Thaw(ctx context.Context, send func(context.Context, wire.Op) error) error {
	if !r.placing.TryLock() {
		return nil // The merge is still being driven from here.
	}
	defer r.placing.Unlock()
	frozen := r.current()
	if !frozen.Frozen {
		return nil
	}
	fence := &wire.Fence{At: frozen.Span.Start}
	if err := send(ctx, fence); err != nil || fence.Next != r.id {
		return err
	}
	cmd := command{kind: kindThaw, under: frozen.Lease.Number}
	if r.mu.Lock(); r.term == 0 || r.Group() == nil {
		r.mu.Unlock()
		return ErrNotServing
	}
	p := r.propose(new(tenure), cmd.encode(), true)
	r.mu.Unlock()
	return p.wait(ctx)
}

// LeadsFrozen reports whether Thaw has anything to do.
func (r *Replica) LeadsFrozen() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.term != 0 && r.state.Frozen
}
