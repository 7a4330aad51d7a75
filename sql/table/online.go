package table

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// note records in the table's watch that a row has come, gone or changed.
func (w *Writer) note(ctx context.Context, rowKey []byte) error {
	watch := w.table.Watch
	if watch == nil {
		return nil
	}
	return w.session.Txn().Put(ctx, append(watch.Storage.AppendPrefix(nil), rowKey[catalog.StoragePrefixSize:]...), nil)
}

func (w *Writer) noteUpdate(ctx context.Context, oldKey, rowKey []byte, old, row []types.Value) error {
	if w.table.Watch == nil {
		return nil
	}

	if bytes.Equal(oldKey, rowKey) && !w.differ(w.table.Watch.Columns, old, row) {
		return nil
	}
	if err := w.note(ctx, oldKey); err != nil {
		return err
	}
	return w.note(ctx, rowKey)
}

// A Build fills new indexes while others write their table (S3). It loads them as of one mark,
// and then moves them on from each mark to the next, by the rows that a watch noted in between.
type Build struct {
	*Loader
	// previous and latest read at the last two marks.
	previous, latest mark
}

type mark struct {
	session *txn.Session
	tx      *txn.Txn
}

// NewBuild returns a build of indexes that have new storage. The caller must Close it.
func (s *Session) NewBuild(ctx context.Context, r *catalog.Relation, indexes []*catalog.Index) (*Build, error) {
	indexed := *r
	indexed.Indexes = slices.Concat(r.Indexes, indexes)
	l, err := s.newLoader(ctx, &indexed, indexes)
	if err != nil {
		return nil, err
	}
	db := s.View.Catalog().DB()
	return &Build{l, mark{session: db.NewSession()}, mark{session: db.NewSession()}}, nil
}

// Close gives up the marks.
func (b *Build) Close() {
	b.previous.session.Close()
	b.latest.session.Close()
}

// Mark takes a snapshot. The writers must be paused, so that each of their changes
// is either in the snapshot and noted by the old watch, or noted by the next.
func (b *Build) Mark(ctx context.Context) error {
	b.previous, b.latest = b.latest, b.previous
	b.latest.tx = b.latest.session.Begin(txn.Options{})
	_, err := b.latest.tx.Snapshot(ctx)
	return err
}

// Load fills the indexes as of the latest mark, and returns the number of rows.
func (b *Build) Load(ctx context.Context) (int64, error) {
	meter, row := &b.session.Meter, make([]types.Value, len(b.table.Columns))
	b.load = b.session.Txn().LoadGently()
	meter.Start(Building, b.table, b.secondary[0].index.Name)
	err := NewReader(b.table, nil, AllColumns(b.table)).each(ctx, b.latest.tx, Range{}, txn.AtSnapshot, row, func(rowKey []byte) error {
		meter.Advance()
		return b.addEntries(ctx, rowKey, row)
	})
	if err != nil {
		return 0, err
	}
	return b.Finish(ctx)
}

// CatchUp moves the indexes from the previous mark to the latest. notes is the storage of the watch between them.
func (b *Build) CatchUp(ctx context.Context, notes catalog.StorageID) error {
	b.session.Meter.Start(CatchingUp, b.table, b.secondary[0].index.Name)
	// All old entries go before any new one comes, as two rows may have swapped their values.
	err := b.eachNoted(ctx, notes, b.previous.tx, func(w *Writer, ix *indexer, rowKey, _ []byte, row []types.Value) error {
		return errors.Join(ix.entryOf(&ix.old, row, rowKey), w.removeEntry(ctx, ix))
	})
	if err != nil {
		return err
	}
	return b.eachNoted(ctx, notes, b.latest.tx, func(w *Writer, ix *indexer, rowKey, stored []byte, row []types.Value) error {
		b.session.Meter.Advance()
		return errors.Join(ix.entryOf(&ix.new, row, rowKey), w.addEntry(ctx, ix, stored))
	})
}

// eachNoted calls change for each index and each noted row that a mark sees. What it
// writes is committed a batch at a time, which is safe as nobody else can see the indexes.
func (b *Build) eachNoted(ctx context.Context, notes catalog.StorageID, at *txn.Txn, change func(w *Writer, ix *indexer, rowKey, stored []byte, row []types.Value) error) error {
	r := b.table
	all, row := AllColumns(r), make([]types.Value, len(r.Columns))
	apply := func(v *catalog.View, rowKeys [][]byte, found []txn.Value) error {
		w := &Writer{checker: checker{session: &Session{View: v, Env: b.session.Env}, table: r}}
		for i, stored := range found {
			if !stored.Found {
				continue
			}
			if err := DecodeRow(r.Columns, all, stored.Data, row); err != nil {
				return err
			}
			for _, ix := range b.secondary {
				if err := change(w, ix, rowKeys[i], stored.Data, row); err != nil {
					return err
				}
			}
		}
		return w.session.flush(ctx)
	}
	for it := b.latest.tx.Scan(notes.Span(), txn.ScanOptions{}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return err
		}
		for batch := range slices.Chunk(pairs, queueOps) {
			rowKeys, found := make([][]byte, len(batch)), make([]txn.Value, len(batch))
			for i, p := range batch {
				rowKeys[i] = append(r.Storage.AppendPrefix(nil), p.Key[catalog.StoragePrefixSize:]...)
			}
			if err := at.GetMany(ctx, rowKeys, found); err != nil {
				return err
			}
			if err := b.session.View.Catalog().Aside(ctx, func(v *catalog.View) error { return apply(v, rowKeys, found) }); err != nil {
				return err
			}
		}
	}
}
