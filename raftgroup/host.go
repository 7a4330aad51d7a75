package raftgroup

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

// A Host runs the replicas of one node. It is safe for concurrent use.
type Host struct {
	config   Config
	endpoint *rpc.Endpoint
	self     rpc.NodeID
	store    *raftlog.Store
	ctx      context.Context // ends when Close begins
	cancel   context.CancelFunc
	tasks    sync.WaitGroup // work that uses the store outside a running replica
	replicas atomic.Int64   // how many run
	streams  atomic.Uint64  // numbers outgoing snapshots
	sending  chan struct{}  // a token for each of them
	pace     *rate.Limiter  // of their bytes

	mu     sync.RWMutex
	groups map[GroupID]*Group // every group that this node has heard of
	closed bool
}

// Open opens the node's log and starts answering its peers.
func Open(config Config) (*Host, error) {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.LogEntries = cmp.Or(config.LogEntries, defaultLogEntries)
	config.LogBytes = cmp.Or(config.LogBytes, defaultLogBytes)
	if config.Fatal == nil {
		config.Fatal = func(err error) { panic(err) }
	}
	store, logs, err := raftlog.Open(config.Dir, config.FS, config.Logger, config.Fatal)
	if err != nil {
		return nil, err
	}
	h := &Host{
		config: config, endpoint: config.Endpoint, self: config.Endpoint.Self(), store: store,
		sending: make(chan struct{}, maxOutgoingSnapshots),
		pace:    rate.NewLimiter(rate.Inf, 2*chunkSize),
		groups:  make(map[GroupID]*Group, len(logs)),
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	for id, log := range logs {
		h.groups[GroupID(id)] = &Group{host: h, id: GroupID(id), log: log}
	}
	h.endpoint.Watch(h.linkChanged)
	h.listen()
	return h, nil
}

// Close stops every replica and closes the log. It waits for calls of the state
// machines and of Install to return.
func (h *Host) Close() error {
	h.mu.Lock()
	again := h.ctx.Err() != nil
	h.cancel()
	h.mu.Unlock()
	if again {
		return nil
	}
	h.tasks.Wait()
	for _, g := range h.all() {
		g.lifecycle.Lock()
		g.stop()
		g.lifecycle.Unlock()
	}
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	return h.store.Close()
}

// Start runs a replica, whether its group is founded, restarted or split off. It keeps
// the log if that continues sm.Applied(), and else resets it there. The group elects a
// leader by itself. Start may be called from another group's Apply.
func (h *Host) Start(id GroupID, sm StateMachine) (*Group, error) {
	g := h.handle(id)
	if !h.beginTask() {
		h.mu.RLock()
		defer h.mu.RUnlock()
		if h.closed {
			return nil, ErrClosed
		}
		return g, nil // A split that is applied during Close is no failure.
	}
	defer h.tasks.Done()
	if err := g.adopt(sm); err != nil {
		return nil, fmt.Errorf("starting group %d: %w", id, err)
	}
	return g, nil
}

// Group returns this node's replica of a group, or nil if it has none and is not
// installing one. The handle stays the same across Install.
func (h *Host) Group(id GroupID) *Group {
	h.mu.RLock()
	g := h.groups[id]
	h.mu.RUnlock()
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.machine == nil && g.incoming == nil {
		return nil
	}
	return g
}

// Remove stops a replica and deletes its log. The node can then rejoin the group only
// through AddVoter. It must not be called from that group's state machine or Install.
func (h *Host) Remove(id GroupID) error { return h.drop(id, (*raftlog.Log).Remove) }

// Discard stops a replica whose state is no good, and has its leader send a snapshot. The node
// keeps its log and goes on voting, so nothing that it has acknowledged is lost.
func (h *Host) Discard(id GroupID) error { return h.drop(id, func(*raftlog.Log) {}) }

func (h *Host) drop(id GroupID, settle func(*raftlog.Log)) error {
	if !h.beginTask() {
		return ErrClosed
	}
	defer h.tasks.Done()
	h.handle(id).drop(settle)
	return nil
}

// handle returns the record of a group, which needs no replica to vote.
func (h *Host) handle(id GroupID) *Group {
	h.mu.RLock()
	g := h.groups[id]
	h.mu.RUnlock()
	if g != nil {
		return g
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.groups[id] == nil {
		h.groups[id] = &Group{host: h, id: id, log: h.store.NewLog(uint64(id))}
	}
	return h.groups[id]
}

func (h *Host) all() []*Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.groups))
}

// beginTask holds Close off until tasks.Done, unless Close has begun.
func (h *Host) beginTask() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.ctx.Err() != nil {
		return false
	}
	h.tasks.Add(1)
	return true
}

func (h *Host) linkChanged(n rpc.NodeID, alive bool) {
	if h.ctx.Err() != nil {
		return
	}
	for _, g := range h.all() {
		g.linkChanged(n, alive)
	}
}

// must ends the process on a failure that no replica can continue from.
func (h *Host) must(err error) {
	if err != nil {
		h.config.Fatal(err)
		panic(err)
	}
}
