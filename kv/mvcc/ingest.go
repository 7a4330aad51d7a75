package mvcc

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// MinTable is the least Size that is worth a file of its own, and the syncs that come with it.
const MinTable = 256 << 10

// Tables are files that a leader builds and every replica ingests. The work of encoding and compressing
// their rows is then done once, and not by each replica in each flush and compaction.
type Tables [][]byte

// BuildTables is Batch.Write for sorted items that all change their keys.
func (e *Engine) BuildTables(items []wire.Item, version clock.Timestamp) (Tables, error) {
	var key, value []byte
	return e.buildTables(items, func(table *sstable.Writer, item *wire.Item) error {
		if key, value = appendKey(key[:0], item.Key, version), value[:0]; item.Change == wire.Put {
			value = append(append(value, liveTag), item.Value...)
		}
		return table.Set(key, value)
	})
}

// BuildShelfTables is Batch.Shelve for sorted items.
func (e *Engine) BuildShelfTables(shelf Shelf, items []wire.Item, batch uint64) (Tables, error) {
	var key []byte
	return e.buildTables(items, func(table *sstable.Writer, item *wire.Item) error {
		key = shelf.appendKey(key[:0], item.Key, batch)
		return table.Set(key, item.Value)
	})
}

func (e *Engine) buildTables(items []wire.Item, add func(*sstable.Writer, *wire.Item) error) (tables Tables, err error) {
	for len(items) > 0 && err == nil {
		n := runLength(items)
		file := make(tableFile, 0, Size(items[:n]))
		table := sstable.NewWriter(&file, e.options.MakeWriterOptions(0, e.db.TableFormat()))
		for i := 0; i < n && err == nil; i++ {
			err = add(table, &items[i])
		}
		err = errors.Join(err, table.Close())
		tables, items = append(tables, file), items[n:]
	}
	return tables, err
}

// A tableFile takes a table in memory. Unlike Pebble's own it can start with room for all of it.
type tableFile []byte

func (f *tableFile) Write(p []byte) error {
	*f = append(*f, p...)
	return nil
}

func (*tableFile) Finish() error { return nil }
func (*tableFile) Abort()        {}

// runLength ends a file where the keys jump, as from a table's rows to its index. A file that spanned the
// jump would overlap those of every later batch, and be compacted with them.
func runLength(items []wire.Item) int {
	first, size := items[0].Key, 0
	for i := 1; i < len(items); i++ {
		last := items[i-1].Key
		if size += len(last) + len(items[i-1].Value); size >= MinTable && sharedPrefix(last, items[i].Key)+1 < sharedPrefix(first, last) {
			return i
		}
	}
	return len(items)
}

func sharedPrefix(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// Ingest adds tables, durably, and so perhaps ahead of earlier batches.
// replacing must be set if one of their keys may have an older version.
func (e *Engine) Ingest(tables Tables, replacing bool) error {
	var paths []string
	for _, table := range tables {
		path := e.stagingPath()
		file, err := e.options.FS.Create(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		// A file may scribble on what it is given, so it gets a copy, a little at a time.
		_, err = io.CopyBuffer(file, io.LimitReader(bytes.NewReader(table), int64(len(table))), make([]byte, MinTable))
		if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
		paths = append(paths, path)
	}
	if err := e.db.Ingest(context.Background(), paths); err != nil {
		return err
	}
	for _, table := range tables {
		if err := e.readTable(table, func(iter sstable.Iterator) { e.pages.forget(spanOf(iter)) }); err != nil {
			return err
		}
	}
	commit := e.cache.forgetAbsences()
	for i := 0; replacing && i < len(tables); i++ {
		err := e.readTable(tables[i], func(iter sstable.Iterator) {
			for pair := iter.First(); pair != nil; pair = iter.Next() {
				key, _ := splitKey(pair.K.UserKey)
				e.cache.drop(key, commit)
			}
		})
		if err != nil {
			return err
		}
	}
	e.gaps.reset()
	return nil
}

func (e *Engine) readTable(table []byte, use func(sstable.Iterator)) error {
	reader, err := sstable.NewMemReader(table, e.options.MakeReaderOptions())
	if err != nil {
		return err
	}
	iter, err := reader.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return errors.Join(err, reader.Close())
	}
	use(iter)
	return errors.Join(iter.Error(), iter.Close(), reader.Close())
}

// spanOf returns the least span that holds the keys of a table.
func spanOf(iter sstable.Iterator) (span wire.Span) {
	if first := iter.First(); first != nil {
		key, _ := splitKey(first.K.UserKey)
		span.Start = bytes.Clone(key)
	}
	if last := iter.Last(); last != nil {
		key, _ := splitKey(last.K.UserKey)
		span.End = wire.PointSpan(key).End
	}
	return span
}
