// Package route takes a gateway's operations to the leaders of their ranges. It
// caches routes and corrects them from replies, and asks the directory only
// when no node that it knows of can help.
//
// Invariant: a Prepare whose fate is unknown is never sent again.
package route

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// ErrUnavailable says that no leader was found for a key in time.
var ErrUnavailable = wire.ErrUnavailable

const (
	patience   = 8 * time.Second
	minBackoff = 250 * time.Microsecond
	maxBackoff = 20 * time.Millisecond
)

// Local is this node's own replicas, which are called without the network.
type Local interface {
	Serve(ctx context.Context, from rpc.NodeID, id raftgroup.GroupID, op wire.Op) error
	// Redirect says what this node knows of key.
	Redirect(key []byte) *wire.Redirect
	NoteClosed(wire.Closure)
}

// A Client is safe for concurrent use.
type Client struct {
	cluster  *system.Cluster
	endpoint *rpc.Endpoint
	self     rpc.NodeID
	local    Local
	cache    cache
}

// NewClient returns a client with an empty cache.
func NewClient(cluster *system.Cluster, local Local) *Client {
	return &Client{cluster: cluster, endpoint: cluster.Endpoint(), self: cluster.Self(), local: local}
}

// Locate returns the span of the range that is thought to hold key.
func (c *Client) Locate(ctx context.Context, key []byte) (wire.Span, error) {
	var retry Backoff
	e, err := c.locate(ctx, key, &retry)
	if err != nil {
		return wire.Span{}, err
	}
	return wire.Span{Start: e.Start, End: e.End}, nil
}

func (c *Client) locate(ctx context.Context, key []byte, retry *Backoff) (*entry, error) {
	for tries := 0; ; tries++ {
		if e := c.cache.find(key); e != nil {
			return e, nil
		}
		if !wire.Everything.Contains(key) {
			return nil, fmt.Errorf("key %x is outside every range", key)
		}
		if tries > 0 {
			if err := retry.Wait(ctx); err != nil {
				return nil, err
			}
		}
		if c.follow(key, c.local.Redirect(key)); c.cache.find(key) == nil {
			c.consult(ctx, key, retry)
		}
	}
}

// follow learns from a redirect, and reports whether it named a range.
func (c *Client) follow(key []byte, redirect *wire.Redirect) bool {
	if redirect.Route.Range == 0 {
		return false
	}
	c.cache.learn(redirect.Route)
	if e := c.cache.find(key); e != nil && e.Range == redirect.Route.Range && redirect.Leader != 0 {
		e.leader.Store(uint32(redirect.Leader))
	}
	return true
}

// consult asks the directory. A failure only costs patience: the caller tries again.
func (c *Client) consult(ctx context.Context, key []byte, retry *Backoff) {
	start := time.Now()
	if route, err := c.cluster.Lookup(ctx, key); err == nil {
		c.cache.learn(route)
	}
	retry.spent += time.Since(start)
}

// Do has op served. It fails with wire.ErrUnknown if a Prepare or the setting of a counter got no
// answer, and with wire.ErrTryAgain if a Prepare no longer fits in a range. It repeats all else.
func (c *Client) Do(ctx context.Context, op wire.Op) error {
	var retry Backoff
	key := op.Key()
	var prepare *wire.Prepare
	var past, once bool
	switch op := op.(type) {
	case *wire.Prepare:
		prepare, once = op, true
	case *wire.Counter:
		once = op.Action == wire.Set // A second one would hand out again what was drawn after the first.
	case *wire.Get:
		past = op.Past
	case *wire.Scan:
		past = op.Past
	}
	if past && c.sendNearby(ctx, op) {
		return nil
	}
	for tries := 0; ; tries++ {
		e, err := c.locate(ctx, key, &retry)
		if err != nil {
			return err
		}
		if prepare != nil && prepare.Reaches(e.End) {
			return wire.ErrTryAgain
		}
		node := c.target(e, tries)
		if err = c.sendOrSpare(ctx, node, e, op); err == nil {
			if rpc.NodeID(e.leader.Load()) != node {
				e.leader.Store(uint32(node))
			}
			return nil
		}
		redirect, redirected := errors.AsType[*wire.Redirect](err)
		switch {
		case !redirected && !errors.Is(err, rpc.ErrUnreachable) && !errors.Is(err, wire.ErrUnknown):
			return err
		case !redirected && once:
			return wire.ErrUnknown
		}
		e.leader.CompareAndSwap(uint32(node), 0)
		if redirected && !c.follow(key, redirect) && tries >= len(e.Nodes) {
			c.consult(ctx, key, &retry)
		}
		if tries > 0 {
			if err := retry.Wait(ctx); err != nil {
				return err
			}
		}
	}
}

// sendOrSpare is send, unless op is a read that the leader has promised to leave to this node's replica (R6).
func (c *Client) sendOrSpare(ctx context.Context, leader rpc.NodeID, e *entry, op wire.Op) error {
	promise, at := wire.PromiseOf(op)
	if promise == nil || leader == c.self || !slices.Contains(e.Nodes, c.self) {
		return c.send(ctx, leader, e.Range, op)
	}
	if int64(at) <= e.promised.Load() {
		was := setPast(op, true)
		err := c.send(ctx, c.self, e.Range, op)
		if setPast(op, was); err == nil {
			e.spared.Add(1)
			return nil
		}
	}
	*promise = wire.Promise{Wanted: true, Spared: int(e.spared.Swap(0))}
	err := c.send(ctx, leader, e.Range, op)
	if closure := promise.Closure; err == nil && closure.At != 0 {
		c.local.NoteClosed(closure)
		e.promised.Store(int64(closure.At))
	}
	*promise = wire.Promise{}
	return err
}

func setPast(op wire.Op, past bool) (was bool) {
	switch op := op.(type) {
	case *wire.Get:
		was, op.Past = op.Past, past
	case *wire.Scan:
		was, op.Past = op.Past, past
	}
	return was
}

// sendNearby tries a read of the past at the nearest replica, and reports whether that served it.
func (c *Client) sendNearby(ctx context.Context, op wire.Op) bool {
	e, err := c.locate(ctx, op.Key(), new(Backoff))
	if err != nil {
		return false
	}
	node := c.self
	if !slices.Contains(e.Nodes, node) {
		own := c.cluster.Locality(c.self)
		node = c.target(e, 0)
		for _, other := range e.Nodes {
			if c.endpoint.Alive(other) && place.Distance(own, c.cluster.Locality(other)) < place.Distance(own, c.cluster.Locality(node)) {
				node = other
			}
		}
	}
	return c.send(ctx, node, e.Range, op) == nil
}

// Correct updates a route that is cached. Replies alone would never show that a nearer replica has been added.
func (c *Client) Correct(route system.Route) {
	if e := c.cache.find(route.Start); e != nil && e.Generation < route.Generation {
		c.cache.learn(route)
	}
}

// target picks the leader if that is known and alive, and else the live replicas in turn, this node's first.
func (c *Client) target(e *entry, tries int) rpc.NodeID {
	if leader := rpc.NodeID(e.leader.Load()); leader == c.self || leader != 0 && c.endpoint.Alive(leader) {
		return leader
	}
	first := max(0, slices.Index(e.Nodes, c.self)) + tries
	for i := range e.Nodes {
		if node := e.Nodes[(first+i)%len(e.Nodes)]; c.endpoint.Alive(node) {
			return node
		}
	}
	return c.self
}

func (c *Client) send(ctx context.Context, node rpc.NodeID, id raftgroup.GroupID, op wire.Op) error {
	if node == c.self {
		return c.local.Serve(ctx, node, id, op)
	}
	const usualSize = 256
	reply, err := c.endpoint.Call(ctx, node, wire.MethodRange, wire.EncodeRequest(make([]byte, 0, usualSize), id, op))
	if err != nil {
		return err
	}
	return wire.DecodeReply(reply, op)
}

// A Backoff spaces out retries. Only its pauses count against its patience,
// because a request may rightly wait for a lock as long as it likes.
type Backoff struct{ pause, spent time.Duration }

// Wait pauses, or fails with ErrUnavailable once patience is used up.
func (b *Backoff) Wait(ctx context.Context) error {
	if b.spent > patience {
		return ErrUnavailable
	}
	b.pause = min(max(2*b.pause, minBackoff), maxBackoff)
	pause := b.pause/2 + rand.N(b.pause)
	b.spent += pause
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
