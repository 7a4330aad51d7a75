package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Reader reads a table's rows through one index. It fills in only the wanted positions
// of the caller's row. Values may be kept. Row keys are valid until the reader's next call.
type Reader struct {
	// Summary takes what the ranges send in place of rows, if a scan's fragment asks them to.
	Summary func([]byte) error

	table  *catalog.Relation
	index  *catalog.Index // nil for a table with a hidden key
	wanted []int
	// secondary says that index leads to the rows, and covering that its keys have all that is wanted.
	secondary, covering bool
	// sharded says that the index is, and that its order is to be kept all the same.
	sharded bool

	// merger and router are for a partitioned table.
	merger *merger
	router *router

	key, rowKey []byte
	batch       rowBatch

	tx    *txn.Txn
	scan  pairSource
	pairs []txn.Pair
	next  int
	// fragment is for the ranges that hold the rows which a secondary index leads to.
	fragment []byte
	// unfetched are the entries of a secondary index that follow pairs. The rows of chunk of them are read at a time.
	unfetched []txn.Pair
	chunk     int
}

// A pairSource yields batches of pairs, and an empty one at the end.
type pairSource interface {
	Next(context.Context) ([]txn.Pair, error)
}

// NewReader reads r through a scannable index, or in the order it is stored in if x is nil.
func NewReader(r *catalog.Relation, x *catalog.Index, wanted []int) *Reader {
	if r.Partitioning != nil {
		return &Reader{table: r, index: x, wanted: wanted, merger: newMerger(r, x, wanted)}
	}
	sharded := x != nil && x.Shards() > 0
	if x == nil {
		x = r.Clustered()
	}
	secondary := x != nil && x.Storage != r.Storage
	return &Reader{table: r, index: x, wanted: wanted, sharded: sharded, secondary: secondary, covering: secondary && Covers(r, x, wanted)}
}

// Covers reports whether a scan of an index yields the wanted positions without fetching the rows.
func Covers(r *catalog.Relation, x *catalog.Index, wanted []int) bool {
	holds := func(x *catalog.Index, position int) bool {
		return x != nil && slices.ContainsFunc(x.Keys, func(k catalog.IndexKey) bool {
			return k.Column == position+1 && k.Type.KeyHoldsValue(k.Order)
		})
	}
	return x.Storage == r.Storage || !slices.ContainsFunc(wanted, func(i int) bool { return !holds(x, i) && !holds(r.Clustered(), i) })
}

// Probeable reports whether Get, Lock and GetMany can use an index.
func Probeable(x *catalog.Index) bool { return x.Scannable() && x.Unique && !x.Deferrable }

func (r *Reader) decode(rowKey, data []byte, row []types.Value) error {
	if r.merger != nil {
		return r.decodeMember(rowKey, data, row)
	}
	return DecodeRow(r.table.Columns, r.wanted, data, row)
}

// locate returns the key of the row that may have these values in all keys of the index, or nil.
func (r *Reader) locate(ctx context.Context, tx *txn.Txn, key []types.Value) ([]byte, error) {
	if slices.ContainsFunc(key, types.Value.IsNull) {
		return nil, nil
	}
	if r.merger != nil {
		m, _, err := r.route(key)
		if m == nil {
			return nil, err
		}
		return m.locate(ctx, tx, key)
	}
	if r.key = AppendKey(r.key[:0], r.index, key); !r.secondary {
		return r.key, nil
	}
	found, err := tx.Get(ctx, r.key)
	if err != nil || !found.Found {
		return nil, err
	}
	r.rowKey, err = appendRowKey(r.rowKey[:0], r.table.Storage, r.key, found.Data)
	return r.rowKey, err
}

// Get reads the row that equals key in all keys of the index. The row key is nil if there is none.
func (r *Reader) Get(ctx context.Context, tx *txn.Txn, key, row []types.Value) (rowKey []byte, err error) {
	if rowKey, err = r.locate(ctx, tx, key); rowKey == nil {
		return nil, err
	}
	return r.get(ctx, tx, rowKey, row)
}

// GetRow is Get by a row key, which may be of any table.
func (r *Reader) GetRow(ctx context.Context, tx *txn.Txn, rowKey []byte, row []types.Value) ([]byte, error) {
	if len(rowKey) < catalog.StoragePrefixSize || !holds(r.table, rowKey) {
		return nil, nil
	}
	return r.get(ctx, tx, rowKey, row)
}

func (r *Reader) get(ctx context.Context, tx *txn.Txn, rowKey []byte, row []types.Value) ([]byte, error) {
	found, err := tx.Get(ctx, rowKey)
	if err != nil || !found.Found || TagOf(found.Data) != r.table.Tag {
		return nil, err
	}
	return rowKey, r.decode(rowKey, found.Data, row)
}

// Outcome is what a locking read finds.
type Outcome uint8

// The outcomes.
const (
	// Absent is a row that is not there, or was skipped because it is locked.
	Absent Outcome = iota
	// Locked is a row that is locked, and read at its newest.
	Locked
	// Touched is a row that this statement has already written or deleted.
	Touched
)

// Lock is Get that locks the row in the request that reads it.
func (r *Reader) Lock(ctx context.Context, tx *txn.Txn, key []types.Value, mode txn.LockMode, wait txn.Wait, row []types.Value) (rowKey []byte, outcome Outcome, err error) {
	if rowKey, err = r.locate(ctx, tx, key); rowKey == nil {
		return nil, Absent, err
	}
	outcome, err = r.LockRow(ctx, tx, rowKey, mode, wait, row)
	return rowKey, outcome, err
}

// LockRow locks a row by its row key, and reads it. It does not disturb a scan.
func (r *Reader) LockRow(ctx context.Context, tx *txn.Txn, rowKey []byte, mode txn.LockMode, wait txn.Wait, row []types.Value) (Outcome, error) {
	found, err := tx.Lock(ctx, rowKey, mode, wait)
	if err != nil {
		return Absent, err
	}
	var outcome Outcome
	if found.Found {
		outcome, err = Locked, r.decode(rowKey, found.Data, row)
	}
	if found.Touched {
		outcome = Touched
	}
	return outcome, err
}

// GetMany is Get for many keys, with one request for each range. For each row
// that it finds it fills in row, and calls yield with the key's place in keys. A fragment, if not nil, may leave out rows.
func (r *Reader) GetMany(ctx context.Context, tx *txn.Txn, keys [][]types.Value, fragment []byte, row []types.Value, yield func(i int, rowKey []byte) error) error {
	if r.merger != nil {
		return r.getEach(ctx, tx, keys, row, yield)
	}
	b := &r.batch
	b.reset(len(keys))
	places := make([]int, 0, len(keys))
	for i, key := range keys {
		if !slices.ContainsFunc(key, types.Value.IsNull) {
			b.grown(AppendKey(b.arena, r.index, key))
			places = append(places, i)
		}
	}
	if r.secondary {
		if err := b.read(ctx, tx, nil); err != nil {
			return err
		}
		entries, probed := b.keys, places
		b.keys, places = b.keys[:0], places[:0]
		for i, place := range probed {
			if b.values[i].Found {
				arena, err := appendRowKey(b.arena, r.table.Storage, entries[i], b.values[i].Data)
				if err != nil {
					return err
				}
				b.grown(arena)
				places = append(places, place)
			}
		}
	}
	if err := b.read(ctx, tx, fragment); err != nil {
		return err
	}
	for i, place := range places {
		if !b.values[i].Found {
			continue
		}
		if err := r.decode(b.keys[i], b.values[i].Data, row); err != nil {
			return err
		}
		if err := yield(place, b.keys[i]); err != nil {
			return err
		}
	}
	return nil
}

// Seek starts a scan of a range of the index. The zero Range is the whole table, and the only one for a reader that was given no index.
// A secondary index can be scanned at another view than the snapshot only if it covers the reader.
func (r *Reader) Seek(tx *txn.Txn, part Range, options txn.ScanOptions) {
	if r.merger != nil {
		r.seekMembers(tx, part, options)
		return
	}
	switch {
	case r.sharded:
		r.SeekAll(tx, part.AppendSpans(nil, r.index), options)
	case r.index == nil || r.index.Shards() > 0:
		r.seek(tx, r.table.Storage.Span(), options)
	default:
		r.seek(tx, part.span(r.index), options)
	}
}

// SeekAll is Seek for the union of some ranges, of an index of a table that is not partitioned.
func (r *Reader) SeekAll(tx *txn.Txn, spans []txn.Span, options txn.ScanOptions) {
	options.Parts = wire.Union(spans)
	r.seek(tx, hull(options.Parts), options)
}

func (r *Reader) seek(tx *txn.Txn, span txn.Span, options txn.ScanOptions) {
	if r.fragment = nil; r.secondary {
		r.fragment, options.Fragment = options.Fragment, nil
	}
	options.Spare, _ = r.scan.(*txn.Iterator)
	r.tx, r.scan, r.pairs, r.next, r.unfetched, r.chunk = tx, nil, nil, 0, nil, firstChunk
	switch {
	case bytes.Compare(span.Start, span.End) >= 0:
	case r.sharded && !options.Summarizes && span.Start[shardAt] != span.End[shardAt]:
		r.scan = scanShards(tx, options)
	default:
		r.scan = tx.Scan(span, options)
	}
}

// Next reads the scan's next row. The row key is nil at the end.
func (r *Reader) Next(ctx context.Context, row []types.Value) (rowKey []byte, err error) {
	if r.merger != nil {
		return r.nextMember(ctx, row)
	}
	for {
		if r.next == len(r.pairs) {
			if err := r.fetch(ctx); err != nil || len(r.pairs) == 0 {
				return nil, err
			}
		}
		if !r.secondary {
			if TagOf(r.pairs[r.next].Value) == r.table.Tag {
				break
			}
		} else if r.fragment == nil || r.covering || r.batch.values[r.next].Found {
			break
		}
		r.next++
	}
	i := r.next
	r.next++
	switch pair := &r.pairs[i]; {
	case !r.secondary:
		return pair.Key, r.decode(pair.Key, pair.Value, row)
	case r.covering:
		if err := r.decodeKey(r.index, pair.Key, row); err != nil {
			return nil, err
		}
		return r.batch.keys[i], r.decodeKey(r.table.Clustered(), r.batch.keys[i], row)
	case !r.batch.values[i].Found:
		return nil, danglingEntry(r.index)
	}
	return r.batch.keys[i], r.decode(r.batch.keys[i], r.batch.values[i].Data, row)
}

// Skip passes over up to so many rows of a scan that has just begun, and returns how many. Its fragment must leave out none.
// wanted is how many are needed after them.
func (r *Reader) Skip(ctx context.Context, rows, wanted int64) (skipped int64, err error) {
	if !r.secondary || r.scan == nil {
		return 0, nil
	}
	for skipped < rows {
		if r.unfetched, err = r.nextPairs(ctx); err != nil || len(r.unfetched) == 0 {
			return skipped, err
		}
		n := min(rows-skipped, int64(len(r.unfetched)))
		r.unfetched, skipped = r.unfetched[n:], skipped+n
	}
	r.chunk = int(min(wanted, firstChunk))
	return skipped, nil
}

func (r *Reader) fetch(ctx context.Context) (err error) {
	r.pairs, r.next = nil, 0
	if r.scan == nil {
		return nil
	}
	if r.pairs, r.unfetched = r.unfetched, nil; len(r.pairs) == 0 {
		if r.pairs, err = r.nextPairs(ctx); err != nil || len(r.pairs) == 0 || !r.secondary {
			return err
		}
	}
	b := &r.batch
	if r.covering {
		b.arena = nil // Decoded values may alias it.
	} else if len(r.pairs) > r.chunk {
		r.pairs, r.unfetched = r.pairs[:r.chunk], r.pairs[r.chunk:]
	}
	b.reset(len(r.pairs))
	for _, pair := range r.pairs {
		arena, err := appendRowKey(b.arena, r.table.Storage, pair.Key, pair.Value)
		if err != nil {
			return err
		}
		b.grown(arena)
	}
	if r.covering {
		return nil
	}
	err = b.read(ctx, r.tx, r.fragment)
	r.chunk = r.NextBatch(r.chunk)
	return err
}

// nextPairs returns the scan's next pairs that are not summaries, which come last in a batch.
func (r *Reader) nextPairs(ctx context.Context) ([]txn.Pair, error) {
	for {
		pairs, err := r.scan.Next(ctx)
		n := len(pairs)
		for ; err == nil && n > 0 && len(pairs[n-1].Key) == 0; n-- {
			err = r.Summary(pairs[n-1].Value)
		}
		if err != nil || n > 0 || len(pairs) == 0 {
			return pairs[:n], err
		}
	}
}

// decodeKey fills in the wanted columns that a key of x holds.
func (r *Reader) decodeKey(x *catalog.Index, key []byte, row []types.Value) error {
	if x == nil || len(r.wanted) == 0 {
		return nil
	}
	key = KeyValues(x, key)
	for i := range x.Keys {
		k := &x.Keys[i]
		value, rest, err := DecodeKey(x, i, key)
		if err != nil {
			return err
		}
		if key = rest; k.Type.KeyHoldsValue(k.Order) && slices.Contains(r.wanted, k.Column-1) {
			row[k.Column-1] = value
		}
	}
	return nil
}

// each scans a range into row, and calls yield for each.
func (r *Reader) each(ctx context.Context, tx *txn.Txn, part Range, view txn.ScanView, row []types.Value, yield func(rowKey []byte) error) error {
	r.Seek(tx, part, txn.ScanOptions{View: view})
	for {
		rowKey, err := r.Next(ctx, row)
		if err != nil || rowKey == nil {
			return err
		}
		if err := yield(rowKey); err != nil {
			return err
		}
	}
}

// Each calls yield with every row that a table has now, for DDL that has locked it (S2), after deleting those that have expired. The row is reused.
func (s *Session) Each(ctx context.Context, r *catalog.Relation, yield func(rowKey []byte, row []types.Value) error) error {
	if err := s.Purge(ctx, r.OID); err != nil {
		return err
	}
	return s.EachStored(ctx, r, txn.Latest, yield)
}

// EachStored is Each that takes expired rows for any others.
func (s *Session) EachStored(ctx context.Context, r *catalog.Relation, view txn.ScanView, yield func(rowKey []byte, row []types.Value) error) error {
	if err := s.Step(ctx); err != nil || r.Storage == 0 {
		return err
	}
	row := make([]types.Value, len(r.Columns))
	return NewReader(r, nil, AllColumns(r)).each(ctx, s.Txn(), Range{}, view, row, func(rowKey []byte) error {
		s.Meter.Advance()
		return yield(rowKey, row)
	})
}

// Count returns the number of pairs that some storage has now, up to a limit.
func (s *Session) Count(ctx context.Context, storage catalog.StorageID, limit int64) (rows int64, err error) {
	if err := s.Step(ctx); err != nil {
		return 0, err
	}
	for it := s.Txn().Scan(storage.Span(), txn.ScanOptions{View: txn.Latest}); rows < limit; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return rows, err
		}
		rows += int64(len(pairs))
	}
	return limit, nil
}

// eachPair calls yield with each pair that a span has in some view.
func (s *Session) eachPair(ctx context.Context, span txn.Span, view txn.ScanView, yield func(txn.Pair) error) error {
	for it := s.Txn().Scan(span, txn.ScanOptions{View: view}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return err
		}
		for _, p := range pairs {
			if err := yield(p); err != nil {
				return err
			}
		}
	}
}
