// Package proxy carries the TCP connections between nodes through loopback listeners, so that links
// can be cut and slowed without privileges.
//
// A cut link is silent, as a real one is: it holds bytes and the end of the stream, and delivers them in
// order once healed. Bytes are never lost from a connection that survives.
package proxy

import (
	"context"
	"net"
	"sync"
	"time"
)

// A Link is the direction from one node to another, whichever of them dialled.
type Link struct{ From, To int }

// A Condition is the state of a link. The zero value is healthy.
type Condition struct {
	Cut   bool
	Delay time.Duration
}

// A Network is a set of proxies. It is safe for concurrent use.
type Network struct {
	ctx   context.Context
	close context.CancelFunc
	wg    sync.WaitGroup

	mu         sync.Mutex
	conditions map[Link]Condition
	changed    chan struct{} // closed when conditions change
	open       map[*connection]bool
}

type connection struct {
	Link
	drop context.CancelFunc
}

// New returns a network with no links.
func New() *Network {
	n := &Network{changed: make(chan struct{}), open: map[*connection]bool{}}
	n.ctx, n.close = context.WithCancel(context.Background())
	return n
}

// Close ends all proxies and connections.
func (n *Network) Close() {
	n.close()
	n.wg.Wait()
}

// Proxy returns the address that link.From must dial to reach link.To, which listens on target.
func (n *Network) Proxy(link Link, target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(n.ctx, func() { _ = listener.Close() })
	n.wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.wg.Go(func() { n.serve(link, conn, target) })
		}
	})
	return listener.Addr().String(), nil
}

// Set replaces the conditions of all links.
func (n *Network) Set(conditions map[Link]Condition) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conditions = conditions
	close(n.changed)
	n.changed = make(chan struct{})
}

// Drop closes every connection of a node. New ones may be made at once.
func (n *Network) Drop(node int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.open {
		if c.From == node || c.To == node {
			c.drop()
		}
	}
}

func (n *Network) serve(link Link, dialler net.Conn, target string) {
	ctx, drop := context.WithCancel(n.ctx)
	defer drop()
	context.AfterFunc(ctx, func() { _ = dialler.Close() })
	c := &connection{link, drop}
	n.mu.Lock()
	n.open[c] = true
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.open, c)
	}()

	if !n.await(ctx, link, time.Now()) {
		return
	}
	listener, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	n.wg.Go(func() {
		defer drop()
		n.carry(ctx, Link{link.To, link.From}, listener, dialler)
	})
	n.carry(ctx, link, dialler, listener)
}

// window bounds the reads in flight on a link; past it the sender blocks, as on a full TCP window.
const window = 4096

func (n *Network) carry(ctx context.Context, link Link, from, to net.Conn) {
	type packet struct {
		data []byte
		sent time.Time
	}
	inFlight := make(chan packet, window)
	n.wg.Go(func() {
		defer close(inFlight)
		buffer := make([]byte, 32<<10)
		for {
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			select {
			case inFlight <- packet{append([]byte(nil), buffer[:size]...), time.Now()}:
			case <-ctx.Done():
				return
			}
		}
	})
	for p := range inFlight {
		if !n.await(ctx, link, p.sent) {
			return
		}
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
	n.await(ctx, link, time.Now())
}

// await blocks until what was sent at a time may arrive. It returns false if ctx ends first.
func (n *Network) await(ctx context.Context, link Link, sent time.Time) bool {
	for {
		n.mu.Lock()
		condition, changed := n.conditions[link], n.changed
		n.mu.Unlock()
		var due <-chan time.Time
		if !condition.Cut {
			left := time.Until(sent.Add(condition.Delay))
			if left <= 0 {
				return true
			}
			due = time.After(left)
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
