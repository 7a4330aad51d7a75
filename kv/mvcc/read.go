package mvcc

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Reader reads single keys, from the cache where it can. It sees at least all
// that was committed before its first read.
type Reader struct {
	engine *Engine
	iter   *pebble.Iterator
	seen   uint64 // the commits that iter is sure to see
	key    []byte
	// scattered says that the neighbours of a key are unlikely to be wanted.
	scattered bool
	page      page // the last that a scattered read met
}

// Reader returns a reader, which the caller must close.
func (e *Engine) Reader() Reader { return Reader{engine: e} }

// Close releases the reader.
func (r *Reader) Close() error {
	if r.iter == nil {
		return nil
	}
	return r.iter.Close()
}

// Get returns the newest version of key at or below at.
func (r *Reader) Get(key []byte, at clock.Timestamp) (value wire.Value, err error) {
	value, cached := r.fromCaches(key)
	if !cached {
		if value, err = r.seek(key, 0); err != nil {
			return value, err
		}
		if r.engine.cache.fill(key, value, r.seen) && value.Found && !r.scattered {
			if err := r.readAhead(key); err != nil {
				return value, err
			}
		}
	}
	if value.Version > at {
		return r.seek(key, at)
	}
	return value, nil
}

func (r *Reader) fromCaches(key []byte) (value wire.Value, known bool) {
	cache, pages := r.engine.cache, &r.engine.pages
	if r.scattered && r.page.Contains(key) {
		return r.page.get(key), true
	}
	if value, known = cache.get(key); known {
		return value, true
	}
	if r.scattered {
		if r.page, known = pages.lend(key); known {
			value = r.page.get(key)
		}
		return value, known
	}
	seen := cache.commits.Load()
	if value, known = pages.get(key); value.Found {
		cache.fill(key, value, seen)
	}
	return value, known
}

// Expect says that keys[i] is next to be read, and the others in turn.
func (r *Reader) Expect(keys [][]byte, i int) {
	if i%warmBatch == 0 && i+2 < len(keys) {
		r.engine.cache.warm(keys[i:min(i+warmBatch, len(keys))])
	}
}

// A miss reads ahead over so many keys at most, and only over small rows.
const mostAhead, smallRow = 4 * blockKeys, 512

// blockKeys is about one block of small rows.
const blockKeys = 64

// readAhead caches the keys that follow key, up to one that is cached already. A step
// costs far less than a seek, so a new leader warms up that much sooner.
func (r *Reader) readAhead(key []byte) error {
	r.key = appendKey(r.key[:0], key, 0)
	r.iter.SeekGE(r.key)
	for n := 0; n < mostAhead && r.iter.Valid() && r.iter.NextPrefix(); n++ {
		next, version := splitKey(r.iter.Key())
		stored, err := r.iter.ValueAndErr()
		if err != nil || next[0] != key[0] || !r.engine.cache.fill(next, valueOf(stored, version), r.seen) {
			return err
		}
	}
	return r.iter.Error()
}

func valueOf(stored []byte, version clock.Timestamp) wire.Value {
	if len(stored) == 0 {
		return wire.Value{Version: version}
	}
	return wire.Value{Data: stored[1:], Version: version, Found: true}
}

func (r *Reader) seek(key []byte, at clock.Timestamp) (value wire.Value, err error) {
	if r.iter == nil {
		r.seen = r.engine.cache.commits.Load()
		if r.iter, err = r.engine.db.NewIter(nil); err != nil {
			return value, err
		}
		r.key = make([]byte, 0, len(key)+1+versionLen)
	}
	r.key = appendKey(r.key[:0], key, at)
	if !r.iter.SeekPrefixGE(r.key) {
		return value, r.iter.Error()
	}
	_, version := splitKey(r.iter.Key())
	stored, err := r.iter.ValueAndErr()
	return valueOf(bytes.Clone(stored), version), err
}

// Changed reports whether a key of guard's span has a version after guard.Since and at or below at.
func (r *Reader) Changed(guard wire.Guard, at clock.Timestamp) (bool, error) {
	if guard.Span.IsPoint() {
		value, err := r.Get(guard.Span.Start, at)
		return value.Version > guard.Since, err
	}
	changed := false
	_, err := r.engine.visit(guard.Span, []wire.Span{guard.Span}, at, min(at, guard.Since), false, func(_ []byte, v visited, _ bool) bool {
		changed = v.at > guard.Since
		return !changed
	})
	return changed, err
}

// GetPlain returns the value of a plain key, or nil.
func (e *Engine) GetPlain(key []byte) ([]byte, error) { return getPlain(e.db, key) }

// GetDurable is GetPlain as it would be after a crash now.
func (e *Engine) GetDurable(key []byte) (value []byte, err error) {
	iter, err := e.db.NewIter(&pebble.IterOptions{OnlyReadGuaranteedDurable: true})
	if err != nil {
		return nil, err
	}
	if iter.SeekPrefixGE(appendKey(nil, key, 0)) {
		value = bytes.Clone(iter.Value())
	}
	return value, iter.Close()
}

func getPlain(from pebble.Reader, key []byte) ([]byte, error) {
	value, closer, err := from.Get(appendKey(nil, key, 0))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value = bytes.Clone(value)
	return value, closer.Close()
}

// EachPlain calls f with each plain key of span. f must copy what it keeps.
func (e *Engine) EachPlain(span wire.Span, f func(key, value []byte) error) error {
	return eachPlain(e.db, span, f)
}

func eachPlain(from pebble.Reader, span wire.Span, f func(key, value []byte) error) error {
	return each(from, span, func(stored, value []byte) error { return f(stored[:len(stored)-1], value) })
}

// SizeOf adds up the Size of all versions in span.
func (e *Engine) SizeOf(span wire.Span) (size int64, err error) {
	err = each(e.db, span, func(stored, value []byte) error {
		size += int64(len(stored) + len(value))
		return nil
	})
	return size, err
}

func boundsOf(span wire.Span) *pebble.IterOptions {
	return &pebble.IterOptions{LowerBound: appendKey(nil, span.Start, 0), UpperBound: appendKey(nil, span.End, 0)}
}

func iterate(from pebble.Reader, span wire.Span, use func(*pebble.Iterator) error) error {
	iter, err := from.NewIter(boundsOf(span))
	if err != nil {
		return err
	}
	return errors.Join(use(iter), iter.Close())
}

// each calls f with the stored form of everything in span.
func each(from pebble.Reader, span wire.Span, f func(stored, value []byte) error) error {
	return iterate(from, span, func(iter *pebble.Iterator) error {
		for iter.First(); iter.Valid(); iter.Next() {
			value, err := iter.ValueAndErr()
			if err != nil {
				return err
			}
			if err := f(iter.Key(), value); err != nil {
				return err
			}
		}
		return nil
	})
}
