package table

import (
	"bytes"
	"context"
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
	changed := func(num int) bool {
		t := w.table.Columns[num-1].Type
		return !bytes.Equal(t.AppendFramed(nil, old[num-1]), t.AppendFramed(nil, row[num-1]))
	}
	if bytes.Equal(oldKey, rowKey) && !slices.ContainsFunc(w.table.Watch.Columns, changed) {
		return nil
	}
	if err := w.note(ctx, oldKey); err != nil {
		return err
	}
	return w.note(ctx, rowKey)
}

// BuildIndexOnline fills a new index while others write its table, which has had a watch since before
// the call (S3). It loads the index as of one snapshot, calls pause to stop the writers, and then
// corrects the entries of the rows that the watch has noted. It returns the number of rows at the snapshot.
func (s *Session) BuildIndexOnline(ctx context.Context, r *catalog.Relation, x *catalog.Index, pause func() error) (int64, error) {
	l, err := s.newLoader(ctx, r, []*catalog.Index{x})
	if err != nil {
		return 0, err
	}
	reader, row := NewReader(r, nil, AllColumns(r)), make([]types.Value, len(r.Columns))
	db := s.View.Catalog().DB()
	before, after := db.NewSession(), db.NewSession()
	defer before.Close()
	defer after.Close()
	then := before.Begin(txn.Options{})
	if err := reader.each(ctx, then, Range{}, txn.AtSnapshot, row, func(rowKey []byte) error { return l.addEntries(ctx, rowKey, row) }); err != nil {
		return 0, err
	}
	rows, err := l.Finish(ctx)
	if err != nil {
		return 0, err
	}
	if err := pause(); err != nil {
		return 0, err
	}
	var noted [][]byte
	err = s.eachPair(ctx, r.Watch.Storage.Span(), func(p txn.Pair) error {
		noted = append(noted, append(r.Storage.AppendPrefix(nil), p.Key[catalog.StoragePrefixSize:]...))
		return nil
	})
	if err != nil {
		return 0, err
	}
	// All old entries go before any new one comes, as two rows may have swapped their values.
	w, ix := &Writer{checker: checker{session: s, table: r}}, l.secondary[0]
	err = s.eachEntry(ctx, then, noted, ix, &ix.old, func([]byte) error { return w.removeEntry(ctx, ix) })
	if err != nil {
		return 0, err
	}
	err = s.eachEntry(ctx, after.Begin(txn.Options{}), noted, ix, &ix.new, func(stored []byte) error { return w.addEntry(ctx, ix, stored) })
	if err != nil {
		return 0, err
	}
	return rows, s.flush(ctx)
}

// eachEntry sets e to the entry of each of some rows that a transaction sees, and calls yield with the stored row.
func (s *Session) eachEntry(ctx context.Context, tx *txn.Txn, rowKeys [][]byte, ix *indexer, e *entry, yield func(stored []byte) error) error {
	all, row := AllColumns(ix.table), make([]types.Value, len(ix.table.Columns))
	for batch := range slices.Chunk(rowKeys, queueOps) {
		found := make([]txn.Value, len(batch))
		if err := tx.GetMany(ctx, batch, found); err != nil {
			return err
		}
		for i, value := range found {
			if !value.Found {
				continue
			}
			if err := DecodeRow(ix.table.Columns, all, value.Data, row); err != nil {
				return err
			}
			if err := ix.entryOf(e, row, batch[i]); err != nil {
				return err
			}
			if err := yield(value.Data); err != nil {
				return err
			}
		}
		if err := s.flushIfFull(ctx); err != nil {
			return err
		}
	}
	return nil
}
