package system

import (
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

// Replicas lists the nodes that hold the system range, and says whether this node leads it.
func (c *Cluster) Replicas() (voters, learners []rpc.NodeID, leading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.book.voters), slices.Clone(c.book.learners), c.term != 0
}

// Move has the wanted nodes hold the system range, which this node leads. It adds before it removes.
// If this node is not among them, it hands the range over, and the next leader must finish the move.
func (c *Cluster) Move(ctx context.Context, wanted []rpc.NodeID) error {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	group := c.group()
	if group == nil {
		return raftgroup.ErrNotLeader
	}
	for _, n := range wanted {
		if err := group.AddVoter(ctx, n); err != nil {
			return err
		}
	}
	if !slices.Contains(wanted, c.Self()) {
		return group.Transfer(ctx, wanted[max(0, slices.IndexFunc(wanted, group.CaughtUp))])
	}
	voters, learners, _ := c.Replicas()
	for _, n := range slices.Concat(voters, learners) {
		if !slices.Contains(wanted, n) {
			if err := group.RemovePeer(ctx, n); err != nil {
				return err
			}
		}
	}
	return nil
}

// leftOut reports whether the system range has removed this node's replica. The book is
// at least as late as that replica's state. It runs under c.mu.
func (c *Cluster) leftOut() bool {
	return c.replica != nil && !slices.Contains(c.book.voters, c.Self()) && !slices.Contains(c.book.learners, c.Self())
}

// shedReplica deletes this node's replica, and keeps out a new one meanwhile.
func (c *Cluster) shedReplica(context.Context) error {
	c.saving.Lock()
	c.mu.Lock()
	c.shedding = c.shedding || c.leftOut()
	c.mu.Unlock()
	shedding := c.shedding
	c.saving.Unlock()
	if !shedding {
		return nil
	}
	// Stopping the replica waits for its Flush, so c.saving cannot be held.
	if err := c.host.Load().Remove(Group); err != nil {
		return err
	}
	c.saving.Lock()
	defer c.saving.Unlock()
	return c.forgetReplica()
}

// forgetReplica deletes the state of a replica whose log is gone. It runs under c.saving.
func (c *Cluster) forgetReplica() error {
	if err := c.folder.save(map[string][]byte{keyState: nil}); err != nil {
		return err
	}
	c.update(func() { c.replica, c.shedding = nil, false })
	return nil
}

// startReplica runs the stored replica, unless a crash cut its deletion short. It runs under c.saving.
func (c *Cluster) startReplica(host *raftgroup.Host, stored state) error {
	_, err := host.Start(Group, c.adopt(stored))
	if errors.Is(err, raftgroup.ErrRemoved) {
		return c.forgetReplica()
	}
	return err
}
