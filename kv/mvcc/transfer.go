package mvcc

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Snapshot is the engine as it was at one moment.
type Snapshot struct{ snapshot *pebble.Snapshot }

// Snapshot returns the present, which the caller must close.
func (e *Engine) Snapshot() Snapshot { return Snapshot{e.db.NewSnapshot()} }

// Close releases the snapshot.
func (s Snapshot) Close() error { return s.snapshot.Close() }

// GetPlain returns the value of a plain key, or nil.
func (s Snapshot) GetPlain(key []byte) ([]byte, error) { return getPlain(s.snapshot, key) }

// Export writes the contents of spans: for each, fields of stored keys and values in turn, then an empty one.
func (s Snapshot) Export(w *bufio.Writer, spans []wire.Span) error {
	for _, span := range spans {
		err := each(s.snapshot, span, func(key, value []byte) error {
			return errors.Join(WriteField(w, key), WriteField(w, value))
		})
		if err := errors.Join(err, WriteField(w, nil)); err != nil {
			return err
		}
	}
	return w.Flush()
}

// Import replaces the contents of spans with what Export wrote, and empties those of cleared, durably and atomically.
func (e *Engine) Import(r *bufio.Reader, spans []wire.Span, cleared ...wire.Span) (err error) {
	var paths []string
	defer func() {
		for _, path := range paths {
			err = errors.Join(err, e.options.FS.RemoveAll(path))
		}
	}()
	for i, span := range slices.Concat(spans, cleared) {
		if i >= len(spans) {
			r = bufio.NewReader(bytes.NewReader([]byte{0})) // as Export writes an empty span
		}
		path := e.stagingPath()
		paths = append(paths, path)
		if err := e.receiveTable(path, r, span); err != nil {
			return err
		}
	}
	// What this import builds on, such as the split that made room for it, must not be lost while it survives.
	if err := e.db.Flush(); err != nil {
		return err
	}
	e.sweeping.Lock()
	defer e.sweeping.Unlock()
	if err := e.db.Ingest(context.Background(), paths); err != nil {
		return err
	}
	paths = nil
	e.forgetReads(slices.Concat(spans, cleared))
	return nil
}

func (e *Engine) stagingPath() string {
	return e.options.FS.PathJoin(e.staging, strconv.FormatUint(e.staged.Add(1), 10))
}

func (e *Engine) receiveTable(path string, r *bufio.Reader, span wire.Span) (err error) {
	file, err := e.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	table := sstable.NewWriter(objstorageprovider.NewFileWritable(file), e.options.MakeWriterOptions(0, e.db.TableFormat()))
	defer func() { err = errors.Join(err, table.Close()) }()
	bounds := boundsOf(span)
	if err := table.DeleteRange(bounds.LowerBound, bounds.UpperBound); err != nil {
		return err
	}
	var key, value []byte
	for {
		if key, err = ReadField(r, key); err != nil || len(key) == 0 {
			return err
		}
		if value, err = ReadField(r, value); err != nil {
			return err
		}
		if err := table.Set(key, value); err != nil {
			return err
		}
	}
}

// WriteField writes field after its length.
func WriteField(w *bufio.Writer, field []byte) error {
	if _, err := w.Write(codec.AppendUint(w.AvailableBuffer(), len(field))); err != nil {
		return err
	}
	_, err := w.Write(field)
	return err
}

// maxField is more than any command can write.
const maxField = 1 << 30

// ReadField reads what WriteField wrote, into buffer if it fits.
func ReadField(r *bufio.Reader, buffer []byte) ([]byte, error) {
	n, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if n > maxField {
		return nil, codec.ErrCorrupt
	}
	buffer = slices.Grow(buffer[:0], int(n))[:n]
	_, err = io.ReadFull(r, buffer)
	return buffer, err
}
