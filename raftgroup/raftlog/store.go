// Package raftlog keeps the Raft logs and votes of all of a node's groups in one
// Pebble instance, so that they share its syncs.
//
// Invariants:
//   - 1: writes become durable in the order in which they were made, across groups.
//   - 2: a log that is not empty starts with a boundary: the index and term, without
//     the data, of the last entry that was discarded.
//   - 3: every entry's header is in memory. Its data is there only while it is recent.
//   - 4: a failed read or write does not return. After a failed sync nobody knows
//     what the disk holds, so the only safe course is to restart.
package raftlog

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/internal/codec"
)

const formatVersion = 1

// A key is one of these bytes, a group and an index. Headers lie apart from data
// so that opening a store reads no data.
const (
	stateKey  = 'a'
	headerKey = 'b'
	dataKey   = 'c'
	keySize   = 17
)

func key(kind byte, group, index uint64) []byte {
	k := make([]byte, keySize)
	k[0] = kind
	binary.BigEndian.PutUint64(k[1:], group)
	binary.BigEndian.PutUint64(k[9:], index)
	return k
}

// A Store holds the logs of one node.
type Store struct {
	db    *pebble.DB
	fatal func(error)
	tails atomic.Int64 // the bytes that its logs keep in memory

	mu        sync.Mutex
	lastGroup uint64       // the last to append
	gathering *pendingSync // a sync that appends may still join
}

// Open opens or creates a store, and returns the logs that it holds, by group.
// fatal is told of a failure of the disk, and should end the process.
func Open(dir string, fs vfs.FS, logger *slog.Logger, fatal func(error)) (*Store, map[uint64]*Log, error) {
	s := &Store{fatal: fatal}
	options := &pebble.Options{
		FS:                 paddingFS{cmp.Or(fs, vfs.Default)},
		Logger:             pebbleLogger{logger, s},
		FormatMajorVersion: pebble.FormatNewest,
		CacheSize:          1 << 20,
		// Pebble reuses the write-ahead files of flushed memtables, and a sync of a
		// reused file is the cheapest kind. Small memtables get there sooner.
		MemTableSize:                8 << 20,
		MemTableStopWritesThreshold: 6,
		// Most entries are discarded unread, so compacting them early is waste.
		L0CompactionThreshold: 32,
		L0StopWritesThreshold: 1000,
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Experimental.EnableColumnarBlocks = func() bool { return false } // They copy large values many times.
	var err error
	if s.db, err = pebble.Open(dir, options); err != nil {
		return nil, nil, fmt.Errorf("opening the Raft log: %w", err)
	}
	logs, err := s.load()
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("reading the Raft log: %w", err), s.db.Close())
	}
	return s, logs, nil
}

func (s *Store) load() (map[uint64]*Log, error) {
	it, err := s.db.NewIter(&pebble.IterOptions{UpperBound: []byte{dataKey}})
	if err != nil {
		return nil, err
	}
	logs := map[uint64]*Log{}
	for it.First(); it.Valid() && err == nil; it.Next() {
		k := it.Key()
		if len(k) != keySize {
			err = codec.ErrCorrupt
			break
		}
		group, index := binary.BigEndian.Uint64(k[1:]), binary.BigEndian.Uint64(k[9:])
		if logs[group] == nil {
			logs[group] = s.NewLog(group)
		}
		err = logs[group].load(k[0], index, codec.NewReader(it.Value()))
	}
	return logs, errors.Join(err, it.Close())
}

// NewLog returns an empty log for a group that has none. It writes nothing.
func (s *Store) NewLog(group uint64) *Log { return &Log{store: s, group: group} }

// Close closes the store. Its logs must be out of use, and synced.
func (s *Store) Close() error { return s.db.Close() }

// must enforces invariant 4.
func (s *Store) must(err error) {
	if err != nil {
		err = fmt.Errorf("the Raft log failed: %w", err)
		s.fatal(err)
		panic(err)
	}
}

func (s *Store) commit(batch *pebble.Batch, options *pebble.WriteOptions) {
	s.must(batch.Commit(options))
	s.must(batch.Close())
}

type pebbleLogger struct {
	logger *slog.Logger
	store  *Store
}

func (l pebbleLogger) Infof(format string, args ...any) {
	l.logger.Debug(fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.logger.Error(fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.store.must(fmt.Errorf(format, args...))
}
