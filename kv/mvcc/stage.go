package mvcc

import (
	"bytes"
	"iter"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Shelf is a plain prefix under which a large transaction's batches wait (T8).
// A stored key is the prefix, the user's key, and the batch's number as its version.
type Shelf []byte

// Span returns the plain keys that hold the shelf's part of span.
func (s Shelf) Span(span wire.Span) wire.Span {
	return wire.Span{Start: slices.Concat(s, span.Start), End: slices.Concat(s, span.End)}
}

func (s Shelf) appendKey(dst, key []byte, batch uint64) []byte {
	return appendKey(append(dst, s...), key, clock.Timestamp(batch))
}

// Shelve puts the values of items on a shelf, as the given batch.
func (b *Batch) Shelve(shelf Shelf, items []wire.Item, batch uint64) {
	for i := range items {
		b.key = shelf.appendKey(b.key[:0], items[i].Key, batch)
		b.check(b.open().Set(b.key, items[i].Value, nil))
	}
}

// Batches yields what a key has on a shelf, latest batch first. It can be
// ranged over once, and each value is valid until the next.
type Batches = iter.Seq2[uint64, []byte]

// A ShelfReader reads a shelf as it was at one moment.
type ShelfReader struct {
	shelf       Shelf
	iter        *pebble.Iterator
	key, target []byte
	moved       bool // the iterator has left the batches of key
}

// ReadShelf calls use with a reader for the part of a shelf that is in span.
func (e *Engine) ReadShelf(shelf Shelf, span wire.Span, use func(*ShelfReader) error) error {
	if span.Empty() {
		return nil
	}
	return iterate(e.db, shelf.Span(span), func(iter *pebble.Iterator) error {
		return use(&ShelfReader{shelf: shelf, iter: iter})
	})
}

// Find calls f with the batches of each of n sorted keys that is on the shelf, until it returns false. They are all in the reader's span.
func (r *ShelfReader) Find(n int, key func(int) []byte, f func(int, Batches) bool) {
	probe(r.iter, r.shelf, n, key, func(i int) bool {
		r.key = append(r.key[:0], key(i)...)
		return f(i, r.batches)
	})
}

// All yields each key with its batches. A key is valid until the next.
func (r *ShelfReader) All(reverse bool) iter.Seq2[[]byte, Batches] {
	return func(yield func([]byte, Batches) bool) {
		first, batches := r.iter.First, r.batches
		if reverse {
			first = r.iter.Last
		}
		for valid := first(); valid; {
			key, _ := r.current()
			if r.key, r.moved = append(r.key[:0], key...), false; reverse {
				r.target = r.shelf.appendKey(r.target[:0], r.key, 0)
				r.iter.SeekGE(r.target)
			}
			switch {
			case !yield(r.key, batches) || r.iter.Error() != nil:
				return
			case reverse:
				valid = r.iter.SeekLT(r.target)
			case r.moved:
				valid = r.iter.Valid()
			default:
				valid = r.iter.NextPrefix()
			}
		}
	}
}

// Err returns the failure, if any, that cut the last Find or All short.
func (r *ShelfReader) Err() error { return r.iter.Error() }

func (r *ShelfReader) current() (key []byte, batch uint64) {
	key, version := splitKey(r.iter.Key())
	return key[len(r.shelf):], uint64(version)
}

func (r *ShelfReader) batches(yield func(uint64, []byte) bool) {
	for valid := r.iter.Valid(); valid; valid = r.iter.Next() {
		key, batch := r.current()
		if !bytes.Equal(key, r.key) {
			break
		}
		if value, err := r.iter.ValueAndErr(); err != nil || !yield(batch, value) {
			return
		}
	}
	r.moved = true
}
