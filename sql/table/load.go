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

func (l *Loader) explain(err error) error {
	return l.session.explainDuplicate(l.table, err, l.building)
}

// explainDuplicate turns a duplicate key into a unique violation. It shows the values if the key holds them.
func (s *Session) explainDuplicate(r *catalog.Relation, err error, building bool) error {
	dup, ok := errors.AsType[*txn.DuplicateError](err)
	if !ok {
		return err
	}
	x := r.Indexes[slices.IndexFunc(r.Indexes, func(x *catalog.Index) bool { return bytes.HasPrefix(dup.Key, x.Storage.AppendPrefix(nil)) })]
	e, predicate := s.uniqueViolation(r, x), "already exists"
	if building {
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
