// Package kv keeps one ordered key space in ranges, each a Raft group. A Store
// is a node's share of it: its replicas, the server of their operations, and the
// upkeep that splits, merges, places, collects and repairs ranges.
//
// Invariant: the replicas of a store, with those being installed, never overlap.
package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/disk"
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
	// ReadCredit is as in replica.Env. Zero means the default.
	ReadCredit time.Duration
	// Evaluate, if set, runs the fragments of scans.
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
	upkeep  *upkeep
	erased  atomic.Uint64 // counts the times that replicas were deleted or replaced

	mu     sync.RWMutex
	byID   map[raftgroup.GroupID]*slot
	slots  []*slot // in key order
	claims []*claim
}

// The folders within a node's.
// The stores in a node's folder.
const DataFolder, LogFolder = "data", "log"

// Open opens the node's log and data, and starts its replicas.
func Open(config Config) (_ *Store, err error) {
	s := &Store{config: config, opened: make(chan struct{}), byID: map[raftgroup.GroupID]*slot{}, upkeep: newUpkeep()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	cluster := config.Cluster
	s.env = replica.Env{
		Self: cluster.Self(), Clock: config.Clock, Fatal: s.fail, NewRangeID: cluster.NewRangeID, Split: s.startSplit, Changed: s.upkeep.poke,
		Replica: s.replica, AwaitFreeze: s.awaitFreeze, Retire: s.retire, Merged: s.noteMerge, Check: s.check,
		ReadCredit: cmp.Or(config.ReadCredit, defaultReadCredit),
	}
	log, data := disk.Watch(config.FS, config.Fatal), disk.Watch(config.FS, config.Fatal)
	replicas, err := s.openData(data)
	if err != nil && setAside(config, err) == nil {
		replicas, err = s.openData(data)
	}
	if err != nil {
		return nil, err
	}
	s.host, err = raftgroup.Open(raftgroup.Config{
		Dir: filepath.Join(config.Dir, LogFolder), FS: log, Endpoint: cluster.Endpoint(), Clock: config.Clock,
		Logger: config.Logger, Fatal: config.Fatal, Install: s.install, LogEntries: config.LogEntries,
		SnapshotRate: func() int64 { return cluster.Setting(system.SnapshotRate) },
	})
	if err != nil {
		return nil, errors.Join(err, s.env.Engine.Close())
	}
	s.env.Group, s.client = s.host.Group, route.NewClient(cluster, s)
	if err := s.startStored(replicas); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	close(s.opened)
	cluster.Endpoint().Handle(wire.MethodRange, s.dispatch)
	s.handle(wire.MethodReport, s.report)
	s.handle(wire.MethodRoutes, s.hearRoutes)
	s.handle(wire.MethodClosed, s.hearClosures)
	s.handle(wire.MethodFrozen, s.confirmFreeze)
	s.handle(wire.MethodDigest, s.hearDigest)
	s.startUpkeep(log, data)
	return s, nil
}

// openData opens the engine, founds the first range if it must, and returns the stored replicas.
func (s *Store) openData(fs vfs.FS) (replicas []*replica.Replica, err error) {
	s.env.Engine, err = mvcc.Open(mvcc.Config{
		Dir: filepath.Join(s.config.Dir, DataFolder), FS: fs, Memory: s.config.Memory, Logger: s.config.Logger, Fatal: s.config.Fatal,
		Damaged: func() { signal(s.upkeep.tend) },
	})
	if err != nil {
		return nil, err
	}
	replicas, err = replica.OpenAll(&s.env)
	if err == nil && len(replicas) == 0 && s.config.Cluster.Founding() {
		if err = replica.Found(&s.env, system.FirstRange); err == nil {
			replicas, err = replica.OpenAll(&s.env)
		}
	}
	if err == nil {
		err = s.config.Cluster.NoteFounded()
	}
	if err != nil {
		return nil, errors.Join(err, s.env.Engine.Close())
	}
	return replicas, nil
}

func (s *Store) startStored(replicas []*replica.Replica) error {
	s.mu.Lock()
	for _, r := range replicas {
		s.insert(&slot{span: r.Span(), replica: r})
	}
	s.mu.Unlock()
	for _, r := range replicas {
		_, err := s.host.Start(r.ID(), r)
		if errors.Is(err, raftgroup.ErrRemoved) && r.Status().Frozen {
			err = nil // The log of its neighbour may replay the merge.
		} else if errors.Is(err, raftgroup.ErrRemoved) {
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
	replicas := make([]*replica.Replica, len(s.slots))
	for i, slot := range s.slots {
		replicas[i] = slot.replica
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
