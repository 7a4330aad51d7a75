package mvcc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
)

// CondemnedFile marks a folder that Open must refuse as damaged.
const CondemnedFile = "DAMAGED"

// Whole holds every key of an engine, the plain ones too.
var Whole = wire.Span{Start: []byte{0}, End: wire.Everything.End}

// IsDamage reports whether err comes of stored bytes that fail their checksum.
func IsDamage(err error) bool { return pebble.IsCorruptionError(err) }

// damage lists the spans of the table files that are known to be bad.
type damage struct {
	mu    sync.Mutex
	spans []wire.Span
}

// noteDamage records a bad file by its least and greatest stored keys. Plain keys are
// of many ranges, and not in their order, so damage among them counts as damage to all.
func (e *Engine) noteDamage(path string, least, greatest []byte, err error) {
	span := Whole
	if len(least) > 0 && least[0] != 0 {
		prefix := func(stored []byte) []byte { return bytes.Clone(stored[:e.options.Comparer.Split(stored)-1]) }
		span = wire.Span{Start: prefix(least), End: wire.PointSpan(prefix(greatest)).End}
	}
	if e.Distrust(span) {
		e.config.Logger.Error("a table file is damaged", "file", path, "error", strings.SplitN(err.Error(), "\n", 2)[0])
	}
}

// Distrust adds span to Damaged, and reports whether that is news.
func (e *Engine) Distrust(span wire.Span) bool {
	d := &e.damage
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(d.spans, func(known wire.Span) bool { return known.Covers(span) }) {
		return false
	}
	d.spans = append(slices.Clip(d.spans), span)
	if e.config.Damaged != nil {
		e.config.Damaged()
	}
	return true
}

// Damaged lists the spans that must be excised.
func (e *Engine) Damaged() []wire.Span {
	e.damage.mu.Lock()
	defer e.damage.mu.Unlock()
	return e.damage.spans
}

// Excise durably drops all that is in span, without reading the files that lie within it.
func (e *Engine) Excise(span wire.Span) error {
	if err := e.Flush(); err != nil {
		return err
	}
	e.sweeping.Lock()
	defer e.sweeping.Unlock()
	bounds := boundsOf(span)
	if err := e.db.Excise(context.Background(), pebble.KeyRange{Start: bounds.LowerBound, End: bounds.UpperBound}); err != nil {
		return err
	}
	e.forgetReads([]wire.Span{span})
	e.damage.mu.Lock()
	e.damage.spans = slices.DeleteFunc(slices.Clone(e.damage.spans), span.Covers)
	e.damage.mu.Unlock()

	e.raising.Lock()
	defer e.raising.Unlock()
	return e.storeHorizon(e.Horizon())
}

// Condemn makes the next Open fail with damage. It is for damage that the node cannot run with.
func (e *Engine) Condemn() error {
	file, err := e.config.FS.Create(e.config.FS.PathJoin(e.config.Dir, CondemnedFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return file.Close()
}

func checkCondemned(config Config) error {
	path := config.FS.PathJoin(config.Dir, CondemnedFile)
	if _, err := config.FS.Stat(path); err == nil {
		return fmt.Errorf("%s marks the data as damaged: %w", path, pebble.ErrCorruption)
	}
	return nil
}

// Verify reads each table file from the disk, past the cache, and adds the bad ones to Damaged.
// It calls rest after each file, and stops if that fails.
func (e *Engine) Verify(rest func() error) error {
	levels, err := e.db.SSTables()
	if err != nil {
		return err
	}
	for _, table := range slices.Concat(levels...) {
		path := e.config.FS.PathJoin(e.config.Dir, table.BackingSSTNum.String()+".sst")
		// A file may have been compacted away since the listing.
		if err := e.verifyFile(path); IsDamage(err) {
			e.noteDamage(path, table.Smallest.UserKey, table.Largest.UserKey, err)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := rest(); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) verifyFile(path string) error {
	file, err := e.config.FS.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	table, err := sstable.NewReader(context.Background(), readable, e.options.MakeReaderOptions())
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return errors.Join(table.ValidateBlockChecksums(), table.Close())
}

// Digest hashes the rows of span as they were at the given time, which collection above it does not change.
// It calls rest now and then, and stops if that fails.
func (s Snapshot) Digest(span wire.Span, at clock.Timestamp, rest func() error) (uint64, error) {
	hash, seen := xxhash.New(), 0
	var row []byte
	var restErr error
	err := iterate(s.snapshot, span, func(iter *pebble.Iterator) error {
		_, err := visitForward(iter, at, &skipper{gaps: new(gaps)}, func(key []byte, v visited, _ bool) bool {
			value := v.value()
			if value.Found {
				row = codec.AppendBytes(codec.AppendInt64(codec.AppendBytes(row[:0], key), value.Version), value.Data)
				_, _ = hash.Write(row) // A hash takes all that it is given.
			}
			if seen++; seen%sweepStep == 0 {
				restErr = rest()
			}
			return restErr == nil
		})
		return err
	})
	return hash.Sum64(), errors.Join(err, restErr)
}
