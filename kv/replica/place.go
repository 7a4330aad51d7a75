package replica

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A change of replicas is given up after placeLimit, plus the time to copy the range at slowestCopy bytes a second.
const (
	placeLimit  = 20 * time.Second
	slowestCopy = 1 << 20
)

var errPinned = fmt.Errorf("%w: the range was placed by hand meanwhile", wire.ErrTryAgain)

// Voters lists the nodes whose replicas vote.
func (s Status) Voters() (voters []rpc.NodeID) {
	for _, peer := range s.Peers {
		if peer.Voter {
			voters = append(voters, peer.Node)
		}
	}
	return voters
}

// Readers lists the nodes whose replicas do not.
func (s Status) Readers() []rpc.NodeID {
	voters := s.Voters()
	return slices.DeleteFunc(slices.Clone(s.Route.Nodes), func(n rpc.NodeID) bool { return slices.Contains(voters, n) })
}

func (r *Replica) assign(ctx context.Context, op *wire.Assign) error {
	t, _, err := r.enter(ctx, access{key: op.Key(), at: anyTime})
	if err != nil {
		return err
	}
	span := r.state.Span
	if r.mu.Unlock(); !op.Span.Covers(span) {
		return fmt.Errorf("%w: range %d has grown", wire.ErrTryAgain, r.id)
	}
	return r.submit(ctx, t, &command{kind: kindAssign, rule: op.Rule})
}

func (r *Replica) place(ctx context.Context, op *wire.Place) error {
	if !r.placing.TryLock() {
		return fmt.Errorf("%w: range %d is already moving", wire.ErrTryAgain, r.id)
	}
	defer r.placing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, placeLimit+time.Duration(r.Status().Bytes/slowestCopy)*time.Second)
	defer cancel()
	for {
		status := r.Status()
		if !status.Leading || status.Frozen || !r.Span().Contains(op.Start) || r.Group() == nil {
			return ErrNotServing
		}
		if op.Heeds.Forbids(status.Stay) {
			return errPinned
		}
		done, err := r.stepToward(ctx, status, op.Voters, op.Readers)
		if err != nil && r.Locks() != nil {
			return fmt.Errorf("%w: %w", wire.ErrTryAgain, err)
		} else if err != nil {
			return ErrNotServing
		} else if done {
			return nil
		}
	}
}

// stepToward makes one change. It removes nobody until all who are wanted vote.
func (r *Replica) stepToward(ctx context.Context, status Status, wanted, readers []rpc.NodeID) (done bool, err error) {
	voters := status.Voters()
	for _, node := range wanted {
		if !slices.Contains(voters, node) {
			return false, r.Group().AddVoter(ctx, node)
		}
	}
	if !slices.Contains(wanted, r.env.Self) {
		// A leader cannot remove itself. The request follows the leadership.
		heir := wanted[max(0, slices.IndexFunc(wanted, r.Group().CaughtUp))]
		return false, r.move(ctx, &wire.Move{Start: status.Route.Start, To: heir, Stay: status.Stay})
	}
	for _, peer := range status.Peers {
		// A request to grow may be out of date, and must not shrink the range.
		spare := peer.Voter && len(wanted) >= status.Rule.Voters() || !peer.Voter && !slices.Contains(readers, peer.Node)
		if spare && !slices.Contains(wanted, peer.Node) {
			return false, r.Group().RemovePeer(ctx, peer.Node)
		}
	}
	for _, node := range readers {
		if !slices.Contains(status.Route.Nodes, node) {
			return false, r.Group().AddReader(ctx, node)
		}
	}
	return true, nil
}

// Erase deletes all that the engine holds of a replica that has stopped for good.
func (r *Replica) Erase() error {
	batch := r.env.Engine.NewBatch()
	for _, span := range spansOf(r.id, r.current()) {
		batch.Clear(span)
	}
	return batch.Commit()
}
