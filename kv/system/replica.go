package system

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

// wantedVoters is the size to which the system range grows.
const wantedVoters = 3

// A replica is the system range's state machine. It lives in memory, guarded by
// Cluster.mu, and is written whole when the log is to be truncated.
type replica struct {
	c *Cluster
	state
}

// adopt makes s the state of this node's replica.
func (c *Cluster) adopt(s state) *replica {
	r := &replica{c: c, state: s}
	c.update(func() {
		c.replica = r
		r.share()
	})
	return r
}

// Install durably replaces this node's replica of the system range.
func (c *Cluster) Install(at raftgroup.Position, data io.Reader) (raftgroup.StateMachine, error) {
	encoded, err := io.ReadAll(data)
	if err != nil {
		return nil, err
	}
	r := codec.NewReader(encoded)
	s := readState(r)
	if r.Err() != nil {
		return nil, fmt.Errorf("reading a snapshot of the system range: %w", r.Err())
	}
	s.advance(at)
	c.saving.Lock()
	defer c.saving.Unlock()
	if c.host.Load() == nil {
		return nil, errors.New("the node is still starting")
	}
	if c.shedding {
		return nil, errors.New("the node is still deleting an earlier replica")
	}
	if err := c.folder.save(map[string][]byte{keyState: s.append(nil)}); err != nil {
		return nil, err
	}
	return c.adopt(s), nil
}

// share passes the state on to the rest of the node. It runs under c.mu.
func (r *replica) share() {
	r.c.learnBook(r.book)
	r.c.keeper.Learn(r.roster)
}

func (r *replica) Applied() raftgroup.Position {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return r.at
}

func (r *replica) Apply(at raftgroup.Position, commands [][]byte) {
	c := r.c
	c.update(func() {
		r.advance(at)
		for _, command := range commands {
			in := codec.NewReader(command)
			in.Version(stateVersion)
			answer := r.apply(in)
			if in.Err() != nil {
				// Skipping it would set this replica apart from the others.
				panic(fmt.Sprintf("entry %d of the system range: %v", at.Index, in.Err()))
			}
			// The entries of a leader's term are its own proposals, in order.
			if at.Term == c.term {
				c.pending[0].Reply(answer)
				c.pending = c.pending[1:]
			}
		}
		r.share()
	})
}

func (r *replica) encode() (raftgroup.Position, []byte) {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return r.at, r.append(nil)
}

func (r *replica) Snapshot() (raftgroup.Position, func(io.Writer) error, func()) {
	at, encoded := r.encode()
	return at, func(w io.Writer) error {
		_, err := w.Write(encoded)
		return err
	}, func() {}
}

func (r *replica) Flush(uint64) error {
	c := r.c
	c.saving.Lock()
	defer c.saving.Unlock()
	// Only Install replaces the replica, and it holds c.saving too.
	_, encoded := c.replica.encode()
	return c.folder.save(map[string][]byte{keyState: encoded})
}

func (r *replica) Lead(term uint64) {
	r.c.update(func() {
		r.c.term = term
		r.c.keeper.Lead(true)
	})
}

func (r *replica) Follow() {
	c := r.c
	c.update(func() {
		for _, request := range c.pending {
			request.Fail(raftgroup.ErrNotLeader)
		}
		c.term, c.pending = 0, nil
		c.keeper.Lead(false)
	})
}

// group returns this node's replica of the system range, or nil.
func (c *Cluster) group() *raftgroup.Group {
	if host := c.host.Load(); host != nil {
		return host.Group(Group)
	}
	return nil
}

// nextVoter returns a node that this one, as leader, should add to the system
// range, or zero. It runs under c.mu.
func (c *Cluster) nextVoter() rpc.NodeID {
	if c.term == 0 || len(c.book.voters) >= wantedVoters {
		return 0
	}
	for _, n := range c.book.nodes {
		if c.endpoint.Alive(n.ID) && !slices.Contains(c.book.voters, n.ID) {
			return n.ID
		}
	}
	return 0
}

func (c *Cluster) growVoters() {
	var next rpc.NodeID
	c.keep("replicate the system range", func() bool {
		next = c.nextVoter()
		return next != 0
	}, func(ctx context.Context) error {
		ctx, cancel := withPatience(ctx)
		defer cancel()
		if err := c.group().AddVoter(ctx, next); err != nil {
			return err
		}
		// Choosing again before the change shows could add a fourth voter.
		return c.await(ctx, func() bool { return slices.Contains(c.book.voters, next) })
	})
}

// handOver passes the system range's leadership to another voter, if one can take it.
func (c *Cluster) handOver(ctx context.Context) (err error) {
	c.mu.Lock()
	leading, voters := c.term != 0, c.book.voters
	c.mu.Unlock()
	for _, n := range voters {
		if leading && n != c.Self() && c.endpoint.Alive(n) {
			if err = c.group().Transfer(ctx, n); err == nil || errors.Is(err, raftgroup.ErrNotLeader) {
				return nil
			}
		}
	}
	return err
}
