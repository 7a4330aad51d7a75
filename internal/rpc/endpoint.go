// Package rpc carries calls and messages between the nodes of a cluster, over
// one connection for each pair, in mutual TLS derived from the cluster key.
//
// Invariants:
//   - 1: a receiver observes the sender's clock, read after a frame was queued,
//     before it handles the frame.
//   - 2: frames to one peer are handled in the order of sending, at most once.
//     Frames are lost only when the link breaks, or while there is none.
//   - 3: a peer is alive exactly while it has a link. A link that falls silent
//     is closed, so one that works in a single direction does not last.
//   - 4: watchers hear "up" before a link's first frame is handled, and "down"
//     after its last.
package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/clock"
)

// A NodeID names a node for the life of its data folder. Zero is "none".
type NodeID = clock.NodeID

// A Method selects a handler. The numbers are shared out by package: 16 to 31
// raftgroup, 32 to 63 kv/system, 64 to 95 kv, 96 to 127 txn, from 128 sql.
type Method uint8

// MaxBody is the size of the largest request, reply or message.
const MaxBody = 1 << 30

var (
	// ErrUnreachable reports a call that got no answer. It may have been handled.
	ErrUnreachable = errors.New("node is unreachable")
	// ErrTooLarge reports a body of more than MaxBody bytes.
	ErrTooLarge = errors.New("message between nodes is larger than 1 GiB")
)

// A RemoteError is the text of the error that a handler passed to Fail.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// A Dialer opens a stream to a peer address.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// Config describes a node to its Endpoint.
type Config struct {
	Self    NodeID
	Cluster string // the cluster's identity; nodes of any other are refused
	Key     string // the shared secrets, as for SplitKeys
	Address string // where others dial this node
	Clock   *clock.Clock
	Logger  *slog.Logger
	Dial    Dialer // nil means TCP

	// Lenience is how much longer than usual a link may be silent. It is for tests, whose nodes take turns in one process.
	Lenience time.Duration

	// Heard, if set, gets the clock value of each batch that arrives, with the
	// epoch that its sender had set. It runs on the reader and must not block.
	Heard func(from NodeID, epoch uint64, sent clock.Timestamp)
	// Answer, if set, serves Ask. It may block until ctx ends.
	Answer func(ctx context.Context, question []byte) ([]byte, error)
}

// An Endpoint is a node's end of all its links. It is safe for concurrent use.
type Endpoint struct {
	config    Config
	tls       atomic.Pointer[tls.Config]
	ctx       context.Context
	stop      context.CancelFunc
	running   sync.WaitGroup
	epoch     atomic.Uint64
	withdrawn atomic.Bool
	handlers  [256]atomic.Pointer[func(Request)]
	peers     atomic.Pointer[map[NodeID]*peer] // replaced, never changed

	mu       sync.Mutex // guards watchers, replacing peers, and stopping
	watchers []func(NodeID, bool)
}

// New returns an endpoint, which reaches others once it is given their
// addresses or a listener.
func New(config Config) (*Endpoint, error) {
	secure, err := deriveTLS(config.Key)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{config: config}
	e.tls.Store(secure)
	e.ctx, e.stop = context.WithCancel(context.Background())
	self := &peer{id: config.Self}
	loopback := newLink(e, config.Self, nil)
	self.link.Store(loopback)
	e.peers.Store(&map[NodeID]*peer{config.Self: self})
	e.running.Go(loopback.loop)
	e.running.Go(e.pulse)
	return e, nil
}

// Close breaks all links and waits until no handler or watcher runs.
func (e *Endpoint) Close() {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.running.Wait()
}

// Self returns this node's id.
func (e *Endpoint) Self() NodeID { return e.config.Self }

// SetEpoch sets the number that accompanies this node's clock values from now on.
func (e *Endpoint) SetEpoch(epoch uint64) { e.epoch.Store(epoch) }

// Withdraw says whether this node should keep no links, so that the others treat it as down.
func (e *Endpoint) Withdraw(withdrawn bool) { e.withdrawn.Store(withdrawn) }

// Handle makes h serve m. It runs on the link's reader and must not block.
func (e *Endpoint) Handle(m Method, h func(Request)) { e.handlers[m].Store(&h) }

// Watch has f told of each later change of Alive. Calls about one peer never
// overlap, and alternate between up and down. f must not block.
func (e *Endpoint) Watch(f func(n NodeID, alive bool)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchers = append(e.watchers, f)
}

func (e *Endpoint) announce(n NodeID, alive bool) {
	e.mu.Lock()
	watchers := e.watchers
	e.mu.Unlock()
	for _, f := range watchers {
		f(n, alive)
	}
}

// Alive reports whether n has a working link. A node is alive to itself.
func (e *Endpoint) Alive(n NodeID) bool { return e.linkTo(n) != nil }

func (e *Endpoint) linkTo(n NodeID) *link {
	if p := (*e.peers.Load())[n]; p != nil {
		return p.link.Load()
	}
	return nil
}

// Call sends a copy of body and waits for the reply, which the caller then owns.
// It fails with ErrUnreachable if there is no link, if the link breaks, or if
// the peer has no handler for m.
func (e *Endpoint) Call(ctx context.Context, to NodeID, m Method, body []byte) ([]byte, error) {
	if len(body) > MaxBody {
		return nil, ErrTooLarge
	}
	l := e.linkTo(to)
	if l == nil {
		return nil, ErrUnreachable
	}
	return l.call(ctx, m, body)
}

// Send queues a copy of body, and never blocks. Nothing reports a loss.
func (e *Endpoint) Send(to NodeID, m Method, body []byte) {
	if l := e.linkTo(to); l != nil && len(body) <= MaxBody {
		l.send(header{kind: kindRequest, method: m}, body)
	}
}

// SetPeer tells the endpoint where n listens. It keeps a link to n from then on.
func (e *Endpoint) SetPeer(n NodeID, address string) {
	if n != e.config.Self {
		e.locate(n, address).hurry()
	}
}

// Retire stops the endpoint from seeking a node that has left for good. That node can still reach it, and be told.
func (e *Endpoint) Retire(n NodeID) {
	if p := (*e.peers.Load())[n]; p != nil {
		p.retired.Store(true)
	}
}

func (e *Endpoint) locate(n NodeID, address string) *peer {
	e.mu.Lock()
	defer e.mu.Unlock()
	peers := *e.peers.Load()
	if p := peers[n]; p != nil {
		p.address.Store(&address)
		return p
	}
	p := &peer{id: n, wake: make(chan struct{}, 1)}
	p.address.Store(&address)
	peers = maps.Clone(peers)
	peers[n] = p
	e.peers.Store(&peers)
	if e.ctx.Err() == nil {
		e.running.Go(func() { e.keepLinked(p) })
	}
	return p
}

// A Request is a call or a message. Answering a message does nothing.
type Request struct {
	From NodeID
	Body []byte // belongs to the handler

	link *link
	id   uint64 // zero in a message
}

// Reply answers with a copy of body. Call Reply or Fail once, from any goroutine.
func (r Request) Reply(body []byte) {
	if len(body) > MaxBody {
		r.Fail(ErrTooLarge)
		return
	}
	r.answer(kindReply, body)
}

// Fail gives the caller err's text, as a RemoteError.
func (r Request) Fail(err error) { r.answer(kindFailure, []byte(err.Error())) }

func (r Request) answer(k kind, body []byte) {
	if r.id != 0 {
		r.link.send(header{kind: k, id: r.id}, body)
	}
}
