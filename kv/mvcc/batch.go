package mvcc

import (
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Batch gathers writes that take effect together. It can be used again after Commit.
type Batch struct {
	engine  *Engine
	batch   *pebble.Batch
	written []written
	key     []byte
	cleared []wire.Span
	err     error
}

type written struct {
	key   []byte
	value wire.Value
}

// NewBatch returns an empty batch.
func (e *Engine) NewBatch() *Batch { return &Batch{engine: e} }

func (b *Batch) open() *pebble.Batch {
	if b.batch == nil {
		b.batch = b.engine.db.NewBatch()
	}
	return b.batch
}

func (b *Batch) check(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Write adds a version for each item that changes its key. The items' bytes must stay as they are until Commit.
func (b *Batch) Write(items []wire.Item, version clock.Timestamp) {
	for i := range items {
		item := &items[i]
		if item.Change == wire.Keep {
			continue
		}
		value, size := wire.Value{Version: version}, 0
		if item.Change == wire.Put {
			value.Data, value.Found, size = item.Value, true, 1+len(item.Value)
		}
		op := b.open().SetDeferred(len(item.Key)+1+versionLen, size)
		appendKey(op.Key[:0], item.Key, version)
		if value.Found {
			op.Value[0] = liveTag
			copy(op.Value[1:], item.Value)
		}
		b.check(op.Finish())
		b.written = append(b.written, written{item.Key, value})
	}
}

// Size returns how many bytes the versions of items take, before compression.
func Size(items []wire.Item) (size int64) {
	for i := range items {
		if items[i].Change != wire.Keep {
			size += int64(len(items[i].Key) + 1 + versionLen + len(items[i].Value))
		}
		if items[i].Change == wire.Put {
			size++
		}
	}
	return size
}

// SetPlain sets a plain key.
func (b *Batch) SetPlain(key, value []byte) {
	b.key = appendKey(b.key[:0], key, 0)
	b.check(b.open().Set(b.key, value, nil))
}

// DeletePlain deletes a plain key.
func (b *Batch) DeletePlain(key []byte) {
	b.key = appendKey(b.key[:0], key, 0)
	b.check(b.open().Delete(b.key, nil))
}

// ClearPlain deletes a span of plain keys.
func (b *Batch) ClearPlain(span wire.Span) {
	bounds := boundsOf(span)
	b.check(b.open().DeleteRange(bounds.LowerBound, bounds.UpperBound, nil))
}

// EachPlain is Engine.EachPlain as the engine will be after the batch so far. f may add to the batch.
func (b *Batch) EachPlain(span wire.Span, f func(key, value []byte) error) error {
	view := b.engine.db.NewIndexedBatch()
	if err := view.Apply(b.open(), nil); err != nil {
		return errors.Join(err, view.Close())
	}
	return errors.Join(eachPlain(view, span, f), view.Close())
}

// Commit makes the batch visible, but not yet durable.
func (b *Batch) Commit() error {
	if b.batch == nil || b.err != nil {
		return b.err
	}
	if err := errors.Join(b.batch.Commit(pebble.NoSync), b.batch.Close()); err != nil {
		return err
	}
	b.engine.pages.update(b.written) // First, as the other cache is filled from it.
	commit := b.engine.cache.commits.Add(1)
	for _, w := range b.written {
		b.engine.cache.update(w.key, w.value, commit)
	}
	b.engine.gaps.cut(b.written)
	b.engine.noteWrites(b.written)
	if len(b.written) > 0 {
		b.engine.wrote.Store(int64(time.Since(b.engine.opened)))
	}
	clear(b.written)
	b.batch, b.written = nil, b.written[:0]
	if cap(b.written) > maxKeptWrites {
		b.written = nil
	}
	if cleared := b.cleared; cleared != nil {
		b.cleared = nil
		return b.engine.afterClear(cleared)
	}
	return nil
}

// maxKeptWrites bounds the memory that an idle batch keeps.
const maxKeptWrites = 1024
