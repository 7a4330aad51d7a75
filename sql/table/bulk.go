package table

import (
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// directLoadRows is how many rows a Bulk waits for before it considers a direct load. Fewer are not worth a table lock.
const directLoadRows = 1000

// A Bulk inserts the rows of one statement. If they are many, and the table is empty
// and can be locked without waiting, it loads them directly into new storage (T9).
// Into a table with rows it inserts them without row locks (T8).
type Bulk struct {
	writer *Writer
	// held are the rows that wait for that choice, while undecided.
	held      [][]types.Value
	heldBytes int
	undecided bool
	loader    *Loader
	many      bool // they were too many to hold
}

// Bulk starts a bulk insert. Nothing else in the statement may write the table.
func (w *Writer) Bulk() *Bulk {
	r := w.table
	deferrable := slices.ContainsFunc(r.Indexes, func(x *catalog.Index) bool { return x.Deferrable })
	return &Bulk{writer: w, undecided: r.Storage != 0 && r.Tag == 0 && r.Partitioning == nil && !deferrable && !w.runsCode()}
}

// runsCode reports whether inserting a row may call a function that must see the rows before it.
func (w *Writer) runsCode() bool {
	volatile := func(e *catalog.Expr) bool {
		return e != nil && slices.ContainsFunc(e.Uses, func(use catalog.Ref) bool {
			f := catalog.Get[*catalog.Function](w.snapshot, use.OID)
			return f != nil && f.Volatility == 'v'
		})
	}
	return len(w.table.Triggers) > 0 ||
		slices.ContainsFunc(w.table.Columns, func(c *catalog.Column) bool { return volatile(c.Default) }) ||
		slices.ContainsFunc(w.table.Constraints, func(c *catalog.Constraint) bool { return volatile(c.Check) })
}

// Insert is Writer.Insert.
func (b *Bulk) Insert(ctx context.Context, row []types.Value) (bool, error) {
	if !b.undecided && !b.many {
		return b.writer.Insert(ctx, row)
	}
	if err := b.writer.complete(row); err != nil {
		return false, err
	}
	if !b.undecided {
		return true, b.insert(ctx, row)
	}
	b.held = append(b.held, cloneValues(row))
	for _, v := range row {
		b.heldBytes += v.Size()
	}
	if len(b.held) < directLoadRows && b.heldBytes < 8*queueBytes {
		return true, nil
	}
	b.many = true
	if err := b.tryDirect(ctx); err != nil {
		return false, err
	}
	return true, b.release(ctx)
}

func (b *Bulk) release(ctx context.Context) error {
	held := b.held
	b.held, b.undecided = nil, false
	for _, row := range held {
		if err := b.insert(ctx, row); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bulk) insert(ctx context.Context, row []types.Value) error {
	if w := b.writer; b.loader == nil {
		w.inBulk = b.many && w.evictor == nil && w.table.Watch == nil
		defer func() { w.inBulk = false }()
		return w.insert(ctx, row)
	}
	s := b.writer.session
	if s.expired(b.writer.table, row) {
		return nil // It could not make way for a duplicate.
	}
	stored, err := b.loader.add(ctx, row)
	if err != nil {
		return err
	}
	for _, fk := range b.writer.parents {
		if err := s.childWritten(ctx, fk, row, stored); err != nil {
			return err
		}
	}
	return s.flushIfFull(ctx)
}

func (w *Writer) putInBulk(ctx context.Context, key, value []byte, unique bool) error {
	s := w.session
	s.bulk = w.table
	if err := s.Txn().Insert(ctx, key, value, unique); err != nil {
		return s.explainDuplicate(w.table, err, false)
	}
	return nil
}

func (b *Bulk) tryDirect(ctx context.Context) error {
	s, r := b.writer.session, b.writer.table
	if empty, err := s.IsEmpty(ctx, r, txn.Latest); err != nil || !empty || len(s.View.Family(r)) > 1 {
		return err
	}
	if err := s.View.Lock(ctx, r.OID, txn.AccessExclusive, txn.NoWait); errors.Is(err, txn.ErrLockUnavailable) {
		return nil
	} else if err != nil {
		return err
	}
	// Rows or interleaved tables may have come before the lock, and the snapshot may still show some that are gone.
	if empty, err := s.IsEmpty(ctx, r, txn.Latest, txn.AtSnapshot); err != nil || !empty || len(s.View.Family(r)) > 1 {
		return err
	}
	fresh, err := catalog.Edit(ctx, s.View, r)
	if err != nil {
		return err
	}
	if err := s.RenewStorage(ctx, fresh); err != nil {
		return err
	}
	if b.loader, err = s.NewLoader(ctx, fresh); err == nil {
		b.loader.building = false
	}
	return err
}

// IsEmpty reports whether a table has no rows in any of the views.
func (s *Session) IsEmpty(ctx context.Context, r *catalog.Relation, views ...txn.ScanView) (bool, error) {
	if err := s.Step(ctx); err != nil {
		return false, err
	}
	for _, view := range views {
		if pairs, err := s.Txn().Scan(r.Storage.Span(), txn.ScanOptions{View: view, Hint: 1}).Next(ctx); err != nil || len(pairs) > 0 {
			return false, err
		}
	}
	return true, nil
}

// Finish must follow the last row.
func (b *Bulk) Finish(ctx context.Context) error {
	if err := b.release(ctx); err != nil || b.loader == nil {
		return err
	}
	s, old, fresh := b.writer.session, b.writer.table, b.loader.table
	rows, err := b.loader.Finish(ctx)
	if err != nil {
		return err
	}
	empty, err := s.IsEmpty(ctx, old, txn.Latest)
	if err != nil {
		return err
	}
	if !empty || s.View.RelationByOID(old.OID).Storage != old.Storage || len(s.View.Family(old)) > 1 {
		return pgerr.Unsupported("writing to table %q from a function while it is loaded", old.Name)
	}
	fresh.Rows, fresh.Analyzed = rows, true
	return s.View.Put(ctx, fresh)
}
