// Package rpctest gives tests connected endpoints on loopback, with links that
// can be cut.
package rpctest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// Lenience keeps a link through any wait for a processor. Tests break links by closing them, so silence tells them nothing.
const Lenience = time.Minute

// A Network is a set of endpoints with the ids 1 to n.
type Network struct {
	*Links
	t    testing.TB
	size rpc.NodeID
	name string // keeps out another test's node, which may be given the port of one that has stopped

	mu    sync.Mutex
	nodes map[rpc.NodeID]node
}

type node struct {
	endpoint *rpc.Endpoint
	clock    *clock.Clock
	address  string
}

// New returns n endpoints once all are linked. They close when the test ends.
func New(t testing.TB, n int) *Network {
	t.Helper()
	w := &Network{Links: NewLinks(), t: t, size: rpc.NodeID(n), name: rand.Text(), nodes: map[rpc.NodeID]node{}}
	for id := rpc.NodeID(1); id <= w.size; id++ {
		w.Restart(id)
	}
	for a := rpc.NodeID(1); a <= w.size; a++ {
		for b := rpc.NodeID(1); b <= w.size; b++ {
			Eventually(t, "all nodes are linked", func() bool { return w.Endpoint(a).Alive(b) })
		}
	}
	return w
}

func (w *Network) node(id rpc.NodeID) node {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nodes[id]
}

// Endpoint returns the node's latest endpoint.
func (w *Network) Endpoint(id rpc.NodeID) *rpc.Endpoint { return w.node(id).endpoint }

// Clock returns the clock of the node's latest endpoint.
func (w *Network) Clock(id rpc.NodeID) *clock.Clock { return w.node(id).clock }

// Stop closes the node's endpoint, as a crash would.
func (w *Network) Stop(id rpc.NodeID) {
	if e := w.Endpoint(id); e != nil {
		e.Close()
	}
}

// Restart gives the node a new endpoint, with a new clock and no handlers. It
// does not wait for links.
func (w *Network) Restart(id rpc.NodeID) *rpc.Endpoint {
	w.t.Helper()
	w.Stop(id)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		w.t.Fatal(err)
	}
	n := node{clock: clock.New(clock.System), address: listener.Addr().String()}
	n.clock.Observe(clock.At(time.Now()))
	w.Name(id, n.address)
	n.endpoint, err = rpc.New(rpc.Config{
		Self: id, Cluster: w.name, Key: "the key of a test network", Address: n.address,
		Clock: n.clock, Logger: slog.New(slog.DiscardHandler), Dial: w.Dialer(id), Lenience: Lenience,
	})
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(n.endpoint.Close)
	n.endpoint.Serve(listener)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes[id] = n
	for other, peer := range w.nodes {
		n.endpoint.SetPeer(other, peer.address)
	}
	return n.endpoint
}

// Eventually waits for done to hold, and fails the test after 30 seconds.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Links decides which nodes can reach each other, through the dialers that it
// gives them.
type Links struct {
	mu    sync.Mutex
	names map[string]rpc.NodeID
	cut   map[pair]bool
	conns map[pair][]net.Conn
}

type pair [2]rpc.NodeID

func between(a, b rpc.NodeID) pair { return pair{min(a, b), max(a, b)} }

// NewLinks returns links of which none is cut.
func NewLinks() *Links {
	return &Links{names: map[string]rpc.NodeID{}, cut: map[pair]bool{}, conns: map[pair][]net.Conn{}}
}

// Name records which node listens at address. No other address can be dialled.
func (l *Links) Name(id rpc.NodeID, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names[address] = id
}

// Dialer returns the dialer of the node from.
func (l *Links) Dialer(from rpc.NodeID) rpc.Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		to, known := l.names[address]
		p := between(from, to)
		if !known || l.cut[p] {
			return nil, errors.New("the link is cut")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			l.conns[p] = append(l.conns[p], conn)
		}
		return conn, err
	}
}

// Cut breaks the link between a and each of others, until Heal.
func (l *Links) Cut(a rpc.NodeID, others ...rpc.NodeID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range others {
		p := between(a, b)
		l.cut[p] = true
		for _, conn := range l.conns[p] {
			_ = conn.Close() // It may be closed already.
		}
		delete(l.conns, p)
	}
}

// Heal lets all links form again.
func (l *Links) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.cut)
}
