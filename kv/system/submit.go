package system

import (
	"context"
	"slices"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

// A request to the system range begins with one of these bytes. A replica
// passes it on to its leader once, so the sender needs no link to the leader.
const (
	mayForward byte = iota
	forwarded
)

// submit logs a command, perhaps more than once, and returns its answer.
func (c *Cluster) submit(ctx context.Context, command []byte) ([]byte, error) {
	return c.askReplicas(ctx, methodCommand, command)
}

// askReplicas tries the system range's replicas, this node's first, until one answers.
func (c *Cluster) askReplicas(ctx context.Context, m rpc.Method, body []byte) ([]byte, error) {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	body = slices.Concat([]byte{mayForward}, body)
	for retry := (backoff{}); c.ctx.Err() == nil; {
		c.mu.Lock()
		replicas := slices.Clone(c.book.voters)
		c.mu.Unlock()
		if i := slices.Index(replicas, c.Self()); i > 0 {
			replicas[0], replicas[i] = replicas[i], replicas[0]
		}
		for _, n := range replicas {
			if answer, err := c.endpoint.Call(ctx, n, m, body); err == nil {
				return answer, nil
			}
		}
		if !retry.sleep(ctx) {
			return nil, context.Cause(ctx)
		}
	}
	return nil, ErrNoQuorum
}

// forward passes request to the leader, and reports false if that is this node
// or cannot be done.
func (c *Cluster) forward(request rpc.Request, m rpc.Method) bool {
	g := c.group()
	if g == nil || request.Body[0] == forwarded {
		return false
	}
	leader := g.Leader()
	if leader == c.Self() || !c.endpoint.Alive(leader) {
		return false
	}
	request.Body[0] = forwarded
	c.running.Go(func() {
		ctx, cancel := withPatience(c.ctx)
		defer cancel()
		if answer, err := c.endpoint.Call(ctx, leader, m, request.Body); err != nil {
			request.Fail(err)
		} else {
			request.Reply(answer)
		}
	})
	return true
}

func (c *Cluster) handleCommand(request rpc.Request) {
	if c.forward(request, methodCommand) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.term == 0 {
		request.Fail(raftgroup.ErrNotLeader)
		return
	}
	c.propose(request.Body[1:], request)
}

// propose runs under c.mu on the leader. The zero Request wants no answer.
func (c *Cluster) propose(command []byte, from rpc.Request) {
	c.pending = append(c.pending, from)
	c.group().Propose(c.term, slices.Concat([]byte{stateVersion}, command))
}
