// Package kv keeps one ordered key space in ranges, each a Raft group. A Store
// is a node's share of it: its replicas, the server of their operations, and the
// upkeep that gives each range three replicas and a leader near its users.
//
// Invariant: the replicas of a store, with those being installed, never overlap.
package kv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// Config describes a store.
type Config struct {
	Dir     string
	FS      vfs.FS
	Memory  int64 // for caches and write buffers
	Cluster *system.Cluster
	Clock   *clock.Clock
	Logger  *slog.Logger
	Fatal   func(error) // ends the process after a failure of the disk
	// LogEntries bounds each range's Raft log. Zero means the default.
	LogEntries int
	// Evaluate, if set, runs the fragments of other nodes' scans.
	Evaluate Evaluator
	// Prepared, if set, is called when one of several participants has prepared here.
	Prepared func()
}

// A Store is safe for concurrent use.
type Store struct {
	config Config
	env    replica.Env
	host   *raftgroup.Host
	client *route.Client
	opened chan struct{} // closed once the stored replicas are started

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	serving sync.RWMutex // held by requests, so that Close can wait for them
	closed  bool
	idle    chan rpc.Request // hands a request to a waiting worker
	upkeep  *upkeep
	erased  atomic.Uint64 // counts deleted replicas

	mu    sync.RWMutex
	byID  map[raftgroup.GroupID]*slot
	slots []*slot // in key order
}

// A slot is a store's claim on a span of keys.
type slot struct {
	span    wire.Span
	replica *replica.Replica // nil while its first snapshot arrives
	busy    bool             // it is being started, installed or deleted
	// leftOutAt is the latest generation of the range that is known to have no replica here.
	leftOutAt uint64
}

// Open opens the node's log and data, and starts its replicas.
func Open(config Config) (_ *Store, err error) {
	s := &Store{config: config, opened: make(chan struct{}), idle: make(chan rpc.Request), byID: map[raftgroup.GroupID]*slot{}, upkeep: newUpkeep()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	cluster := config.Cluster
	engine, err := mvcc.Open(mvcc.Config{
		Dir: filepath.Join(config.Dir, "data"), FS: config.FS, Memory: config.Memory, Logger: config.Logger, Fatal: config.Fatal,
	})
	if err != nil {
		return nil, err
	}
	s.env = replica.Env{
		Self: cluster.Self(), Clock: config.Clock, Engine: engine, Fatal: config.Fatal,
		NewRangeID: cluster.NewRangeID, Split: s.startSplit, Changed: s.upkeep.poke,
	}
	s.host, err = raftgroup.Open(raftgroup.Config{
		Dir: filepath.Join(config.Dir, "log"), FS: config.FS, Endpoint: cluster.Endpoint(), Clock: config.Clock,
		Logger: config.Logger, Fatal: config.Fatal, Install: s.install, LogEntries: config.LogEntries,
	})
	if err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	s.env.Group, s.client = s.host.Group, route.NewClient(cluster, s)
	if err := s.startStored(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	close(s.opened)
	cluster.Endpoint().Handle(wire.MethodRange, s.dispatch)
	cluster.Endpoint().Handle(wire.MethodReport, s.report)
	cluster.Endpoint().Handle(wire.MethodRoutes, s.hearRoutes)
	s.startUpkeep()
	return s, nil
}

func (s *Store) startStored() error {
	replicas, err := replica.OpenAll(&s.env)
	if err == nil && len(replicas) == 0 && s.config.Cluster.Founding() {
		if err = replica.Found(&s.env, system.FirstRange); err == nil {
			replicas, err = replica.OpenAll(&s.env)
		}
	}
	if err == nil {
		err = s.config.Cluster.NoteFounded()
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	for _, r := range replicas {
		s.insert(r.ID(), &slot{span: r.Span(), replica: r})
	}
	s.mu.Unlock()
	for _, r := range replicas {
		_, err := s.host.Start(r.ID(), r)
		if errors.Is(err, raftgroup.ErrRemoved) {
			err = s.erase(r) // A crash cut its deletion short.
		}
		if err != nil {
			return fmt.Errorf("start range %d: %w", r.ID(), err)
		}
	}
	return nil
}

// Host returns the node's Raft host.
func (s *Store) Host() *raftgroup.Host { return s.host }

// Client returns the node's way to any range.
func (s *Store) Client() *route.Client { return s.client }

// Replicas lists the node's replicas, in key order.
func (s *Store) Replicas() []*replica.Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	replicas := make([]*replica.Replica, 0, len(s.slots))
	for _, slot := range s.slots {
		if slot.replica != nil {
			replicas = append(replicas, slot.replica)
		}
	}
	return replicas
}

// Close stops the replicas, waits for requests to end, and flushes the data.
func (s *Store) Close() error {
	s.cancel()
	s.tasks.Wait()
	err := s.host.Close()
	for _, r := range s.Replicas() {
		r.Follow()
	}
	s.serving.Lock()
	defer s.serving.Unlock()
	s.closed = true
	return errors.Join(err, s.env.Engine.Close())
}

// endingAfter returns the index of the first slot that ends after key.
func (s *Store) endingAfter(key []byte) int {
	return sort.Search(len(s.slots), func(i int) bool { return bytes.Compare(s.slots[i].span.End, key) > 0 })
}

func (s *Store) insert(id raftgroup.GroupID, added *slot) {
	s.byID[id], s.slots = added, slices.Insert(s.slots, s.endingAfter(added.span.Start), added)
}

func (s *Store) startSplit(left, right *replica.Replica, lead bool) {
	added := &slot{span: right.Span(), replica: right, busy: true}
	s.mu.Lock()
	s.byID[left.ID()].span.End = added.span.Start
	s.insert(right.ID(), added)
	s.mu.Unlock()

	group, err := s.host.Start(right.ID(), right)
	if errors.Is(err, raftgroup.ErrRemoved) {
		// The split is being replayed after a crash, and the new range has since moved away.
		if err = s.erase(right); err == nil {
			return
		}
	}
	switch {
	case err != nil && s.ctx.Err() == nil:
		s.config.Fatal(fmt.Errorf("start range %d: %w", right.ID(), err))
	case err == nil && lead:
		group.Campaign()
	}
	s.mu.Lock()
	added.busy = false
	s.mu.Unlock()
}

func (s *Store) install(id raftgroup.GroupID, at raftgroup.Position, data io.Reader) (raftgroup.StateMachine, error) {
	if id == system.Group {
		return s.config.Cluster.Install(at, data)
	}
	select {
	case <-s.opened:
	default:
		return nil, errors.New("the node is starting")
	}
	var reserved *slot
	r, err := replica.Install(&s.env, id, data, func(span wire.Span) (err error) {
		reserved, err = s.reserve(id, span)
		return err
	})
	if reserved == nil {
		return nil, err
	}
	if err == nil {
		s.eraseBeyond(r.Span(), reserved.span)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	reserved.busy = false
	if err == nil {
		reserved.replica, reserved.span = r, r.Span()
		return r, nil
	}
	if reserved.replica == nil {
		s.release(id)
	}
	return nil, err
}

// reserve claims span for a snapshot. While another replica covers it, that one has a split still to apply.
func (s *Store) reserve(id raftgroup.GroupID, span wire.Span) (*slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.byID[id]
	for _, other := range s.slots[s.endingAfter(span.Start):] {
		if !other.span.Overlaps(span) {
			break
		}
		if other != own || own.busy {
			return nil, fmt.Errorf("range %d overlaps a replica that has not caught up", id)
		}
	}
	if own == nil {
		own = &slot{span: span}
		s.insert(id, own)
	}
	own.busy = true
	return own, nil
}
