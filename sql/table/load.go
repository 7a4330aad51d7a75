package table

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Loader fills storage that nobody else can see, with no locks and no second write (T9).
// Of the constraints it checks only that unique indexes have no duplicates.
type Loader struct {
	layout
	session *Session
	table   *catalog.Relation
	load    *txn.Loader
	// building says that a duplicate keeps an index from being made, not a row from being inserted.
	building bool
	rows     int64
}

// NewLoader returns a loader for the rows and indexes of a table whose storage is all new.
func (s *Session) NewLoader(ctx context.Context, r *catalog.Relation) (*Loader, error) {
	return s.newLoader(ctx, r, r.Indexes)
}

func (s *Session) newLoader(ctx context.Context, r *catalog.Relation, indexes []*catalog.Index) (*Loader, error) {
	layout, err := s.newLayout(ctx, r, indexes)
	return &Loader{layout: layout, session: s, table: r, load: s.Txn().Load(), building: true}, err
}

// Add loads a row.
func (l *Loader) Add(ctx context.Context, row []types.Value) error {
	_, err := l.add(ctx, row)
	return err
}

func (l *Loader) add(ctx context.Context, row []types.Value) (stored []byte, err error) {
	rowKey, err := l.newRowKey(l.session, l.table, row)
	if err != nil {
		return nil, err
	}
	if stored, err = l.encoder.encode(l.session.stamp, l.table, row); err != nil {
		return nil, err
	}
	if err := l.load.Add(ctx, rowKey, stored); err != nil {
		return nil, l.explain(err)
	}
	return stored, l.addEntries(ctx, rowKey, row)
}

func (l *Loader) addEntries(ctx context.Context, rowKey []byte, row []types.Value) error {
	l.rows++
	for _, ix := range l.secondary {
		if err := ix.entryOf(&ix.new, row, rowKey); err != nil {
			return err
		}
		for _, key := range ix.new.postings {
			if err := l.load.AddDistinct(ctx, key, posting); err != nil {
				return l.explain(err)
			}
		}
		if ix.new.present {
			add := l.load.AddDistinct // The entry ends in the row's key.
			if ix.claims(&ix.new) {
				add = l.load.Add
			}
			if err := add(ctx, ix.new.key, ix.new.value); err != nil {
				return l.explain(err)
			}
		}
	}
	return nil
}

// Finish makes the load durable, and returns the number of rows.
func (l *Loader) Finish(ctx context.Context) (int64, error) {
	if err := l.load.Finish(ctx); err != nil {
		return 0, l.explain(err)
	}
	for _, ix := range l.secondary {
		if ix.index.Deferrable {
			if err := l.findDuplicate(ctx, ix.index); err != nil {
				return 0, err
			}
		}
	}
	return l.rows, nil
}

// findDuplicate looks for neighbours with equal values in an index whose entries do not collide.
func (l *Loader) findDuplicate(ctx context.Context, x *catalog.Index) error {
	var previous []byte
	return l.session.eachPair(ctx, x.Storage.Span(), txn.Latest, func(p txn.Pair) (err error) {
		rest, exclusive := KeyValues(x, p.Key), true
		for i := range x.Keys {
			exclusive = exclusive && (x.NullsNotDistinct || rest[0] != 0x01 && rest[0] != 0xfe)
			if _, rest, err = DecodeKey(x, i, rest); err != nil {
				return err
			}
		}
		key := p.Key[:len(p.Key)-len(rest)]
		if exclusive && bytes.Equal(key, previous) {
			return l.explain(&txn.DuplicateError{Key: key})
		}
		previous = key
		return nil
	})
}

// explain turns a duplicate key into a unique violation. It shows the values if the key holds them.
func (l *Loader) explain(err error) error {
	dup, ok := errors.AsType[*txn.DuplicateError](err)
	if !ok {
		return err
	}
	s, r := l.session, l.table
	x := r.Indexes[slices.IndexFunc(r.Indexes, func(x *catalog.Index) bool { return bytes.HasPrefix(dup.Key, x.Storage.AppendPrefix(nil)) })]
	e, predicate := s.uniqueViolation(r, x), "already exists"
	if l.building {
		e.Message, predicate = pgerr.New(e.Code, "could not create unique index %q", x.Name).Message, "is duplicated"
	}
	values, rest := make([]types.Value, len(x.Keys)), KeyValues(x, dup.Key)
	for i, k := range x.Keys {
		if values[i], rest, err = DecodeKey(x, i, rest); err != nil || !k.Type.KeyHoldsValue(k.Order) {
			return e
		}
	}
	return s.withKey(e, r, x.Keys, values, predicate)
}

// BuildIndex fills a new index from its table, which is locked against writers. It returns the number of rows.
func (s *Session) BuildIndex(ctx context.Context, r *catalog.Relation, x *catalog.Index) (int64, error) {
	s.Meter.Start(Building, r, x.Name)
	l, err := s.newLoader(ctx, r, []*catalog.Index{x})
	if err != nil {
		return 0, err
	}
	if err := s.requireLoads(ctx, r); err != nil {
		return 0, err
	}
	if err := s.Purge(ctx, r.OID); err != nil {
		return 0, err
	}
	if err := s.EachStored(ctx, r, txn.Copied, func(rowKey []byte, row []types.Value) error { return l.addEntries(ctx, rowKey, row) }); err != nil {
		return 0, err
	}
	return l.Finish(ctx)
}

// requireLoads goes before a txn.Copied scan of tables. Rows that were loaded after the snapshot have no version that says so.
func (s *Session) requireLoads(ctx context.Context, tables ...*catalog.Relation) error {
	for _, r := range tables {
		if stored := s.View.RelationByOID(r.OID); stored != nil {
			if err := s.Txn().Require(ctx, stored.Since); err != nil {
				return err
			}
		}
	}
	return nil
}

// RenewStorage gives a descriptor that is being edited new, empty storage for its rows and indexes.
func (s *Session) RenewStorage(ctx context.Context, r *catalog.Relation) (err error) {
	if r.Storage, err = s.View.NewStorage(ctx); err != nil {
		return err
	}
	for _, x := range r.Indexes {
		if x.Primary && !x.Deferrable {
			x.Storage = r.Storage
		} else if x.Storage != 0 {
			if x.Storage, err = s.View.NewStorage(ctx); err != nil {
				return err
			}
		}
	}
	r.Rows, r.Analyzed, r.Watch = 0, false, nil
	return nil
}

// CopyFamily loads new storage with the rows of some tables that share one, and returns how many each has.
// Their indexes stay right, as an entry holds a row's key without its prefix.
func (s *Session) CopyFamily(ctx context.Context, tables []*catalog.Relation, to catalog.StorageID) ([]int64, error) {
	if err := s.Step(ctx); err != nil {
		return nil, err
	}
	if err := s.requireLoads(ctx, tables...); err != nil {
		return nil, err
	}
	load, key, rows := s.Txn().Load(), to.AppendPrefix(nil), make([]int64, len(tables))
	err := s.eachPair(ctx, tables[0].Storage.Span(), txn.Copied, func(p txn.Pair) error {
		tag := TagOf(p.Value)
		i := slices.IndexFunc(tables, func(r *catalog.Relation) bool { return r.Tag == tag })
		if i < 0 {
			return nil
		}
		rows[i]++
		key = append(key[:catalog.StoragePrefixSize], p.Key[catalog.StoragePrefixSize:]...)
		return load.AddDistinct(ctx, key, p.Value)
	})
	if err != nil {
		return nil, err
	}
	return rows, load.Finish(ctx)
}

// directLoadRows is how many rows a Bulk waits for before it considers a direct load. Fewer are not worth a table lock.
const directLoadRows = 1000

// A Bulk inserts the rows of one statement. If they are many, and the table is empty
// and can be locked without waiting, it loads them directly into new storage (T9).
type Bulk struct {
	writer *Writer
	// held are the rows that wait for that choice, while undecided.
	held      [][]types.Value
	heldBytes int
	undecided bool
	loader    *Loader
}

// Bulk starts a bulk insert. Nothing else in the statement may write the table.
func (w *Writer) Bulk() *Bulk {
	r := w.table
	deferrable := slices.ContainsFunc(r.Indexes, func(x *catalog.Index) bool { return x.Deferrable })
	return &Bulk{writer: w, undecided: r.Storage != 0 && r.Tag == 0 && r.Partitioning == nil && len(r.Triggers) == 0 && !deferrable}
}

// Insert is Writer.Insert.
func (b *Bulk) Insert(ctx context.Context, row []types.Value) (bool, error) {
	if !b.undecided && b.loader == nil {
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
	if b.loader == nil {
		return b.writer.insert(ctx, row)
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
