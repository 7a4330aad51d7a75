package mvcc

import (
	"bytes"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// BuildTable returns a table file that puts the sorted items at the given version. The work of
// encoding and compressing them is then done once, and not by each replica in each compaction.
func (e *Engine) BuildTable(items []wire.Item, version clock.Timestamp) ([]byte, error) {
	var (
		file       objstorage.MemObj
		key, value []byte
		err        error
	)
	table := sstable.NewWriter(&file, e.options.MakeWriterOptions(0, e.db.TableFormat()))
	for i := 0; i < len(items) && err == nil; i++ {
		key, value = appendKey(key[:0], items[i].Key, version), append(append(value[:0], liveTag), items[i].Value...)
		err = table.Set(key, value)
	}
	err = errors.Join(err, table.Close())
	return file.Data(), err
}

// Ingest adds what BuildTable made, durably, and so perhaps ahead of earlier batches.
// Its keys must have no older versions.
func (e *Engine) Ingest(table []byte) error {
	path := e.stagingPath()
	file, err := e.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(bytes.Clone(table)) // A file may scribble on what it is given.
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := e.db.Ingest(context.Background(), []string{path}); err != nil {
		return err
	}
	e.cache.forgetAbsences()
	e.gaps.reset()
	return nil
}
