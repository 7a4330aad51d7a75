package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin/inverted"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// An inverted index has a pair for each term of each row, so the rows that have a term lie together in the order of their keys:
//
//	key:   prefix | term | the row key without its prefix
//	value: version
var posting = []byte{formatVersion}

// InvertedColumn returns one key of an inverted index.
func InvertedColumn(x *catalog.Index, place int) inverted.Column {
	return inverted.Column{Place: place, Type: x.Keys[place].Type}
}

// postingsOf sets e's postings to the keys of a row's pairs, in order.
func (ix *indexer) postingsOf(e *entry, row []types.Value, rowKey []byte) error {
	e.postings = e.postings[:0]
	if ok, err := ix.admit(row); !ok {
		return err
	}
	prefix := ix.index.Storage.AppendPrefix(nil)
	for place, v := range ix.values {
		if !v.IsNull() {
			InvertedColumn(ix.index, place).Terms(v, func(term []byte) {
				e.postings = append(e.postings, slices.Concat(prefix, term, rowKey[catalog.StoragePrefixSize:]))
			})
		}
	}
	slices.SortFunc(e.postings, bytes.Compare)
	e.postings = slices.CompactFunc(e.postings, bytes.Equal)
	return nil
}

// changePostings writes the difference between a row's old and new postings.
func (s *Session) changePostings(ctx context.Context, old, current [][]byte) (err error) {
	for err == nil && len(old)+len(current) > 0 {
		switch {
		case len(current) == 0 || len(old) > 0 && bytes.Compare(old[0], current[0]) < 0:
			old, err = old[1:], s.Txn().Delete(ctx, old[0])
		case len(old) == 0 || !bytes.Equal(old[0], current[0]):
			current, err = current[1:], s.Txn().Put(ctx, current[0], posting)
		default:
			old, current = old[1:], current[1:]
		}
	}
	return err
}

// A Searcher reads the rows of a table that an inverted index finds, and perhaps others.
type Searcher struct {
	// Reader decodes the rows, and scans them all if the index is of no help.
	*Reader
	index *catalog.Index
	// partitions and columns are for a partitioned table, of which pending are still to be read.
	partitions, pending []*Searcher
	columns             columnMap
	row                 []types.Value

	query   *inverted.Query
	started bool
	rows    cursor // nil while scanning
	from    []byte
	found   rowBatch
	next    int
}

// NewSearcher is NewReader for an inverted index.
func NewSearcher(r *catalog.Relation, x *catalog.Index, wanted []int) *Searcher {
	s := &Searcher{Reader: NewReader(r, nil, wanted), index: x}
	for _, partition := range r.Members {
		columns := mapColumns(r, partition)
		own := NewSearcher(partition, partition.IndexUnder(x.OID), columns.positions(wanted))
		own.columns, own.row = columns, make([]types.Value, len(partition.Columns))
		s.partitions = append(s.partitions, own)
	}
	return s
}

// Search starts a search.
func (s *Searcher) Search(q *inverted.Query) {
	s.query, s.started, s.from, s.next, s.pending = q, false, []byte{}, 0, s.partitions
	s.found.reset(0)
	for _, partition := range s.partitions {
		partition.Search(q)
	}
}

// Next reads the next row. The row key is nil at the end.
func (s *Searcher) Next(ctx context.Context, tx *txn.Txn, row []types.Value) (rowKey []byte, err error) {
	if s.table.Partitioning != nil {
		for ; len(s.pending) > 0; s.pending = s.pending[1:] {
			p := s.pending[0]
			if rowKey, err := p.Next(ctx, tx, p.row); rowKey != nil || err != nil {
				(&member{columns: p.columns, row: p.row}).give(s.wanted, row)
				return rowKey, err
			}
		}
		return nil, nil
	}
	if !s.started {
		if s.rows, err = (&cursorMaker{tx: tx, storage: s.index.Storage}).open(ctx, s.query); err != nil {
			return nil, err
		} else if s.started = true; s.rows == nil {
			s.Seek(tx, Range{}, txn.ScanOptions{})
		}
	}
	if s.rows == nil {
		return s.Reader.Next(ctx, row)
	}
	if s.next == len(s.found.keys) {
		if err := s.fetchFound(ctx, tx); err != nil || len(s.found.keys) == 0 {
			return nil, err
		}
	}
	rowKey, stored := s.found.keys[s.next], s.found.values[s.next]
	if s.next++; !stored.Found {
		return nil, danglingEntry(s.index)
	}
	return rowKey, s.decode(rowKey, stored.Data, row)
}

// fetchFound reads the next rows, in batches that start small for the sake of a LIMIT.
func (s *Searcher) fetchFound(ctx context.Context, tx *txn.Txn) error {
	const fewest, most = 32, 1024
	b, size := &s.found, min(max(4*s.next, fewest), most)
	b.reset(size)
	for s.next = 0; len(b.keys) < size && s.from != nil; {
		suffix, err := s.rows.seek(ctx, s.from)
		if err != nil {
			return err
		} else if s.from = nil; suffix != nil {
			b.grown(append(s.table.Storage.AppendPrefix(b.arena), suffix...))
			s.from = append(slices.Clip(suffix), 0)
		}
	}
	return tx.GetMany(ctx, b.keys, b.values[:len(b.keys)])
}
