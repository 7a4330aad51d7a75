package table

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// MaxKeySize bounds the bytes of the indexed values of one row in one index.
const MaxKeySize = 64 << 10

// AppendKey appends what the keys of an index begin with if its first columns have these values.
func AppendKey(dst []byte, x *catalog.Index, values []types.Value) []byte {
	if dst = x.Storage.AppendPrefix(dst); x.Layout != nil {
		return appendLaidOut(dst, x, values)
	}
	for i, v := range values {
		dst = x.Keys[i].Type.AppendKey(dst, v, x.Keys[i].Order)
	}
	return dst
}

// A Bound limits a column from one side. The zero Bound does not.
type Bound struct {
	Value     types.Value
	Inclusive bool
	// Then, unless it is NULL, bounds the next key too where this one equals Value. Both keys have one direction.
	Then types.Value
}

// appendKey extends prefix by the bound on the keys that follow it.
func (b Bound) appendKey(prefix []byte, keys []catalog.IndexKey) []byte {
	key := keys[0].Type.AppendKey(prefix, b.Value, keys[0].Order)
	if b.Then.IsNull() {
		return key
	}
	return keys[1].Type.AppendKey(key, b.Then, keys[1].Order)
}

// A Range selects a part of an index. Its values have the representation of the keys' types.
type Range struct {
	// Prefix holds the values of the first keys. A NULL in it matches NULL.
	Prefix []types.Value
	// Low and High bound the next key by value, whatever its direction. With either, or NotNull, it cannot be NULL.
	Low, High Bound
	NotNull   bool
}

// AppendSpans appends the keys of an index that lie in the range: one span, or one in each shard that may have any.
func (r Range) AppendSpans(spans []txn.Span, x *catalog.Index) []txn.Span {
	span := r.span(x)
	if x.Layout == nil || len(r.Prefix) >= x.Layout.Hashed {
		return append(spans, span)
	}
	for shard := range x.Layout.Shards {
		own := txn.Span{Start: slices.Clone(span.Start), End: slices.Clone(span.End)}
		own.Start[shardAt], own.End[shardAt] = byte(shard), byte(shard)
		spans = append(spans, own)
	}
	return spans
}

// span is AppendSpans for one shard.
func (r Range) span(x *catalog.Index) txn.Span {
	prefix := slices.Clip(AppendKey(nil, x, r.Prefix))
	first, last := r.Low, r.High
	if first.Value.IsNull() && last.Value.IsNull() && !r.NotNull {
		if len(r.Prefix) == 0 && x.Shards() > 0 {
			return txn.Span{Start: prefix, End: append(prefix, 0xff)}
		}
		return txn.PrefixSpan(prefix)
	}
	keys := x.Keys[len(r.Prefix):]
	if keys[0].Desc {
		first, last = last, first
	}
	// Only the key of NULL starts with 0x01 or 0xfe.
	span := txn.Span{Start: append(prefix, 0x02), End: append(prefix, 0xfe)}
	if !first.Value.IsNull() {
		if span.Start = first.appendKey(prefix, keys); !first.Inclusive {
			span.Start = txn.PrefixSpan(span.Start).End
		}
	}
	if !last.Value.IsNull() {
		if span.End = last.appendKey(prefix, keys); last.Inclusive {
			span.End = txn.PrefixSpan(span.End).End
		}
	}
	return span
}

// An entry is a row's pair in a secondary index. It leads to the row by the row key
// without its prefix. That suffix ends the entry's key, unless the indexed values
// alone must be unique, when it ends the value:
//
//	key:   prefix | indexed values | suffix?
//	value: version | length of the suffix in the key | suffix?
type entry struct {
	key, value []byte
	// present is false for a row that a partial index leaves out.
	present bool
	// size is the length of the key up to the end of the indexed values.
	size int
	// exclusive says that no other row may have these values.
	exclusive bool
	// postings replaces all of that in an inverted index.
	postings [][]byte
}

// appendRowKey appends the key of the row that an entry leads to.
func appendRowKey(dst []byte, rows catalog.StorageID, key, value []byte) ([]byte, error) {
	if len(value) >= 2 && value[0] == formatVersion {
		if inKey, n := binary.Uvarint(value[1:]); n > 0 && inKey <= uint64(len(key)) {
			return append(append(rows.AppendPrefix(dst), key[len(key)-int(inKey):]...), value[1+n:]...), nil
		}
	}
	return nil, fmt.Errorf("reading an index entry: %w", codec.ErrCorrupt)
}

func danglingEntry(x *catalog.Index) error {
	return fmt.Errorf("index %q has an entry for a row that does not exist", x.Name)
}

// A keyMaker computes the keys of an index or a partitioning from rows.
type keyMaker struct {
	keys   []catalog.IndexKey
	exprs  []Expr // nil for a key that is a column
	values []types.Value
}

func (s *Session) newKeyMaker(ctx context.Context, r *catalog.Relation, keys []catalog.IndexKey) (m keyMaker, err error) {
	m = keyMaker{keys, make([]Expr, len(keys)), make([]types.Value, len(keys))}
	for i, key := range keys {
		if key.Expr != nil {
			if m.exprs[i], err = s.Compile(ctx, r, key.Expr.SQL, key.Type, types.NoTypmod); err != nil {
				break
			}
		}
	}
	return m, err
}

// compute sets m.values.
func (m *keyMaker) compute(row []types.Value) (err error) {
	for i := range m.keys {
		if m.exprs[i] == nil {
			m.values[i] = row[m.keys[i].Column-1]
		} else if m.values[i], err = m.exprs[i](row); err != nil {
			return err
		}
	}
	return nil
}

// An indexer computes the entries of one index.
type indexer struct {
	keyMaker
	table     *catalog.Relation
	index     *catalog.Index
	predicate Expr
	old, new  entry
}

func (s *Session) newIndexer(ctx context.Context, r *catalog.Relation, x *catalog.Index) (*indexer, error) {
	maker, err := s.newKeyMaker(ctx, r, x.Keys)
	ix := &indexer{keyMaker: maker, table: r, index: x}
	if err == nil && x.Predicate != nil {
		ix.predicate, err = s.Compile(ctx, r, x.Predicate.SQL, types.Bool, types.NoTypmod)
	}
	return ix, err
}

// admit reports whether a row belongs in the index, and if so computes its values.
func (ix *indexer) admit(row []types.Value) (bool, error) {
	if ix.predicate != nil {
		if holds, err := ix.predicate(row); err != nil || !holds.Bool() {
			return false, err
		}
	}
	err := ix.compute(row)
	return err == nil, err
}

// keyOf sets e's key to the indexed values of row.
func (ix *indexer) keyOf(e *entry, row []types.Value) error {
	e.key, e.value, e.present, e.exclusive = e.key[:0], e.value[:0], false, false
	if ok, err := ix.admit(row); !ok {
		return err
	}
	x := ix.index
	e.key = AppendKey(e.key, x, ix.values)
	e.present, e.size = true, len(e.key)
	e.exclusive = x.Unique && (x.NullsNotDistinct || !slices.ContainsFunc(ix.values, types.Value.IsNull))
	if e.size > MaxKeySize {
		return pgerr.New(pgerr.ProgramLimitExceeded, "index row size %d exceeds maximum %d for index %q", e.size, MaxKeySize, x.Name)
	}
	return nil
}

// entryOf sets e to the entry of row.
func (ix *indexer) entryOf(e *entry, row []types.Value, rowKey []byte) error {
	if ix.index.Inverted() {
		return ix.postingsOf(e, row, rowKey)
	}
	if err := ix.keyOf(e, row); err != nil || !e.present {
		return err
	}
	suffix := rowKey[catalog.StoragePrefixSize:]
	if ix.claims(e) {
		e.value = append(append(e.value, formatVersion, 0), suffix...)
	} else {
		e.key = append(e.key, suffix...)
		e.value = binary.AppendUvarint(append(e.value, formatVersion), uint64(len(suffix)))
	}
	return nil
}

// holder returns the key of the row that a pair of the index is, or leads to.
func (ix *indexer) holder(key, value []byte) ([]byte, error) {
	if ix.index.Storage == ix.table.Storage {
		return slices.Clone(key), nil
	}
	return appendRowKey(nil, ix.table.Storage, key, value)
}

// claims reports whether e's key is the indexed values alone, so that a duplicate would collide with it.
func (ix *indexer) claims(e *entry) bool { return e.exclusive && !ix.index.Deferrable }
