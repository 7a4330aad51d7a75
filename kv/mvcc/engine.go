// Package mvcc stores the versions of keys in Pebble, for all ranges of a node.
//
// A stored key is the user's key, a zero byte and the version, newest first. A
// stored value is empty for a deletion, and otherwise a tag byte and the data.
// Keys that begin with a zero byte are plain: they have no version, and hold
// the ranges' own state.
//
// Invariants:
//   - 1: the caches hold only the newest version of a key, once Commit has returned.
//   - 2: a crash loses a suffix of the batches since the last Flush, never part of one.
//     Pebble's own log is off, because the Raft log replays them.
package mvcc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/cockroachkvs"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
)

// Config describes an engine.
type Config struct {
	Dir     string
	FS      vfs.FS
	Memory  int64 // for caches and write buffers
	Logger  *slog.Logger
	Fatal   func(error) // ends the process
	Damaged func()      // if set, is told when Engine.Damaged grows; it must not block
}

// An Engine is a node's store of versions. It is safe for concurrent use.
type Engine struct {
	config  Config
	db      *pebble.DB
	options *pebble.Options
	staging string // the folder for tables that are being received
	staged  atomic.Uint64
	cache   *cache
	pages   pages
	gaps    gaps
	damage  damage
	journal journal

	opened time.Time
	wrote  atomic.Int64 // how long after that a batch last wrote a version

	horizon  atomic.Int64
	raising  sync.Mutex // orders writes of the horizon
	sweeping sync.Mutex // keeps sweeps and imports apart
}

// Open opens or creates an engine.
func Open(config Config) (*Engine, error) {
	if err := checkCondemned(config); err != nil {
		return nil, err
	}
	e := &Engine{config: config, opened: time.Now(), staging: config.FS.PathJoin(config.Dir, "incoming"), cache: newCache(config.Memory * 3 / 16)}
	e.pages.budget = int(config.Memory / 4)
	options := &pebble.Options{
		FS:                          config.FS,
		Logger:                      logger{config.Logger, config.Fatal},
		FormatMajorVersion:          pebble.FormatValueSeparation,
		Comparer:                    &cockroachkvs.Comparer,
		KeySchema:                   cockroachkvs.KeySchema.Name,
		KeySchemas:                  sstable.MakeKeySchemas(&cockroachkvs.KeySchema),
		DisableWAL:                  true,
		CacheSize:                   config.Memory * 5 / 16,
		MemTableSize:                uint64(min(max(config.Memory/16, 1<<20), 64<<20)),
		MemTableStopWritesThreshold: 4,
		L0CompactionThreshold:       8, // Each flush spans nearly all keys, so compacting it rewrites all of the next level.
		L0StopWritesThreshold:       200,
		// Tables that each overlap only the last, as a stage's do, add sublevels but no depth. Only their number shows that.
		L0CompactionFileThreshold: mostSublevels / 2,
	}
	// Without Pebble's log, a flushable ingestion that has returned can still be lost.
	options.Experimental.DisableIngestAsFlushable = func() bool { return true }
	// Two-phase commits and sweeps leave deletions in every flush, and each would then rewrite all the tables under it.
	options.Experimental.TombstoneDenseCompactionThreshold = -1
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.Levels[0].BlockSize = 16 << 10
	options.TargetFileSizes[0] = 16 << 20
	options.EventListener = &pebble.EventListener{DataCorruption: func(info pebble.DataCorruptionInfo) {
		e.noteDamage(info.Path, info.Bounds.Start, info.Bounds.End.Key, info.Details)
	}}
	options.EnsureDefaults()
	e.options = options
	db, err := pebble.Open(config.Dir, options)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", config.Dir, err)
	}
	e.db = db
	if err := errors.Join(config.FS.RemoveAll(e.staging), config.FS.MkdirAll(e.staging, 0o700), e.loadHorizon()); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return e, nil
}

const mostSublevels = 20

// Behind reports whether compaction lags so far that reads suffer, long before Pebble would stop all writes.
func (e *Engine) Behind() bool {
	return e.db.Metrics().Levels[0].Sublevels > mostSublevels
}

// Idle returns how long no batch has written a version.
func (e *Engine) Idle() time.Duration { return time.Since(e.opened) - time.Duration(e.wrote.Load()) }

// Flush makes all committed batches durable.
func (e *Engine) Flush() error { return e.db.Flush() }

// Close flushes and closes the engine, which nothing may be using.
func (e *Engine) Close() error { return errors.Join(e.db.Flush(), e.db.Close()) }

const (
	versionLen = 9 // eight bytes, and the length byte that the comparer reads
	liveTag    = 1
)

// appendKey appends the stored form of key. With version zero, that sorts before all its versions.
func appendKey(dst, key []byte, version clock.Timestamp) []byte {
	dst = append(append(dst, key...), 0)
	if version == 0 {
		return dst
	}
	return append(binary.BigEndian.AppendUint64(dst, uint64(version)), versionLen)
}

func splitKey(stored []byte) (key []byte, version clock.Timestamp) {
	n := len(stored) - versionLen
	return stored[:n-1], clock.Timestamp(binary.BigEndian.Uint64(stored[n:]))
}

type logger struct {
	log   *slog.Logger
	fatal func(error)
}

func (l logger) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }
func (l logger) Fatalf(format string, args ...any) { l.fatal(fmt.Errorf(format, args...)) }
