package table

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// ExpiryTime returns the time by which the statement judges which rows have expired.
func (s *Session) ExpiryTime(ctx context.Context) (int64, error) {
	if s.Txn().Past() != (txn.Past{}) {
		if _, err := s.Txn().Snapshot(ctx); err != nil {
			return 0, err
		}
	}
	return s.now(), nil
}

// now is fixed when a statement first needs it, so that others do not read the clock.
func (s *Session) now() int64 {
	if s.expiryTime != 0 {
		return s.expiryTime
	}
	// All who share a snapshot must see the same rows, or a copy would miss one that its stream goes on to update.
	if at := s.Txn().Pinned(); at != 0 {
		s.expiryTime = datetime.FromTime(at.Time())
	} else {
		s.expiryTime = datetime.FromTime(time.Now())
	}
	return s.expiryTime
}

// ExpiredBy reports whether a stored row had expired by some time.
func ExpiredBy(r *catalog.Relation, stored []byte, at txn.Timestamp) (bool, error) {
	if r.ExpireAt == 0 {
		return false, nil
	}
	row := make([]types.Value, r.ExpireAt)
	err := DecodeRow(r.Columns, []int{r.ExpireAt - 1}, stored, row)
	return expiredBy(r, row, datetime.FromTime(at.Time())), err
}

func expiredBy(r *catalog.Relation, row []types.Value, at int64) bool {
	return !row[r.ExpireAt-1].IsNull() && row[r.ExpireAt-1].Int() <= at
}

func (s *Session) expired(r *catalog.Relation, row []types.Value) bool {
	return r.ExpireAt != 0 && expiredBy(r, row, s.now())
}

// An evictor deletes the expired rows of a table. Those are gone already as far as statements can tell, so no trigger fires.
type evictor struct {
	// writer has scratch space of its own, as it is used in the midst of other writes.
	writer *Writer
	all    []int
}

func (s *Session) newEvictor(ctx context.Context, r *catalog.Relation) (*evictor, error) {
	layout, err := s.newLayout(ctx, r, r.Indexes)
	return &evictor{&Writer{checker: checker{session: s, table: r}, layout: layout}, AllColumns(r)}, err
}

// withRow calls write with a stored row, and sees its writes done ahead of those that are queued.
func (e *evictor) withRow(ctx context.Context, stored []byte, write func(row []types.Value) error) error {
	s, r := e.writer.session, e.writer.table
	row := make([]types.Value, len(r.Columns))
	if err := DecodeRow(r.Columns, e.all, stored, row); err != nil {
		return err
	}
	queued, lastKey := s.queue, s.lastKey
	s.queue = queue{}
	defer func() { s.queue, s.lastKey = queued, lastKey }()
	defer s.View.Maintain(r.Owner)()
	if err := write(row); err != nil {
		return err
	}
	return s.flush(ctx)
}

func (s *Session) claim(ctx context.Context, key []byte) (txn.Value, error) {
	var found [1]txn.Value
	err := s.Txn().Claim(ctx, [][]byte{key}, txn.ForUpdate, found[:])
	return found[0], err
}

// evict deletes a row if it has expired, and reports whether it did. The evictor may be nil.
func (e *evictor) evict(ctx context.Context, rowKey []byte) (evicted bool, _ error) {
	if e == nil {
		return false, nil
	}
	w := e.writer
	found, err := w.session.claim(ctx, rowKey)
	if err != nil || !found.Found {
		return false, err
	}
	err = e.withRow(ctx, found.Data, func(row []types.Value) error {
		if evicted = w.session.expired(w.table, row); !evicted {
			return nil
		}
		return w.delete(ctx, rowKey, row)
	})
	return evicted, err
}

// makeRoom frees the key of an insertion that was found taken, if an expired row has it, and reports whether it is free.
func (e *evictor) makeRoom(ctx context.Context, o *op) (free bool, _ error) {
	w := e.writer
	// An earlier eviction may have freed it.
	found, err := w.session.claim(ctx, o.key)
	if free = !found.Found; err == nil && !free {
		var rowKey []byte
		if rowKey, err = o.indexer.holder(o.key, found.Data); err == nil {
			free, err = e.evict(ctx, rowKey)
		}
	}
	if err != nil || !free || o.indexer.index.Storage != w.table.Storage {
		return free, err
	}
	// The new row's entries that are not queued have been written, and any that the old row shared went with it.
	return true, e.withRow(ctx, o.row, func(row []types.Value) error {
		for _, ix := range w.secondary {
			err := ix.entryOf(&ix.new, row, o.key)
			if err == nil && !ix.claims(&ix.new) {
				err = w.addEntry(ctx, ix, o.row)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// evictFrom is evict for a table that the statement may not have locked.
func (s *Session) evictFrom(ctx context.Context, r *catalog.Relation, rowKey []byte) (bool, error) {
	if r.ExpireAt == 0 {
		return false, nil
	}
	w, err := s.writerOf(ctx, r.OID)
	if err != nil {
		return false, err
	}
	return w.evictor.evict(ctx, rowKey)
}

// A Purge is one pass over a table that deletes its expired rows. It goes by steps, which may be in different transactions.
type Purge struct {
	// Background leaves the rows that others have locked, and those that have expired by this node's clock but not by the cluster's.
	Background bool
	// Searched is the time that it has spent on finding rows.
	Searched time.Duration

	// storage is what is scanned, and left what remains of it.
	storage catalog.StorageID
	left    []txn.Span
}

// expiryIndex returns an index that begins with the column of expire_at, or nil.
func expiryIndex(r *catalog.Relation) *catalog.Index {
	i := slices.IndexFunc(r.Indexes, func(x *catalog.Index) bool {
		return x.Scannable() && x.Storage != r.Storage && x.Predicate == nil && x.Keys[0].Column == r.ExpireAt
	})
	if i < 0 {
		return nil
	}
	return r.Indexes[i]
}

// Step purges the next part of a table that the session has locked, and reports whether there is more.
func (p *Purge) Step(ctx context.Context, s *Session, r *catalog.Relation) (more bool, _ error) {
	if r == nil || r.ExpireAt == 0 {
		return false, nil
	}
	if p.Background {
		s.expiryTime = min(s.now(), datetime.FromTime(s.View.Catalog().DB().Now().Time()))
	}
	began := time.Now()
	rowKeys, err := p.candidates(ctx, s, r)
	if p.Searched += time.Since(began); err == nil && len(rowKeys) > 0 {
		err = p.delete(ctx, s, r, rowKeys)
	}
	return len(p.left) > 0, err
}

// candidates reads one page, and returns the keys of its rows that had expired.
func (p *Purge) candidates(ctx context.Context, s *Session, r *catalog.Relation) (rowKeys [][]byte, _ error) {
	x := expiryIndex(r)
	switch {
	case x == nil && p.storage != r.Storage:
		p.storage, p.left = r.Storage, []txn.Span{r.Storage.Span()}
	case x != nil && p.storage != x.Storage:
		p.storage, p.left = x.Storage, Range{High: Bound{Value: types.NewInt(s.now()), Inclusive: true}}.AppendSpans(nil, x)
	}
	if err := s.Step(ctx); err != nil {
		return nil, err
	}
	pairs, err := s.Txn().Scan(p.left[0], txn.ScanOptions{View: txn.Latest, Hint: queueOps}).Next(ctx)
	if err != nil || len(pairs) == 0 {
		p.left = p.left[1:]
		return nil, err
	}
	p.left[0].Start = append(bytes.Clone(pairs[len(pairs)-1].Key), 0)
	wanted, row := []int{r.ExpireAt - 1}, make([]types.Value, len(r.Columns))
	for _, pair := range pairs {
		rowKey := pair.Key
		if x != nil {
			rowKey, err = appendRowKey(nil, r.Storage, pair.Key, pair.Value)
		} else if TagOf(pair.Value) != r.Tag {
			continue
		} else if err = DecodeRow(r.Columns, wanted, pair.Value, row); err == nil && !s.expired(r, row) {
			continue
		}
		if err != nil {
			return nil, err
		}
		rowKeys = append(rowKeys, rowKey)
	}
	return rowKeys, nil
}

func (p *Purge) delete(ctx context.Context, s *Session, r *catalog.Relation, rowKeys [][]byte) error {
	defer s.View.Maintain(r.Owner)()
	e, err := s.newEvictor(ctx, r)
	if err != nil {
		return err
	}
	found := make([]txn.Value, len(rowKeys))
	if p.Background {
		err = s.Txn().LockMany(ctx, rowKeys, txn.ForUpdate, txn.SkipLocked, found)
	} else {
		err = s.Txn().Claim(ctx, rowKeys, txn.ForUpdate, found)
	}
	if err != nil {
		return err
	}
	rows := make([][]types.Value, len(rowKeys))
	for i, stored := range found {
		if !stored.Found {
			continue
		}
		row := make([]types.Value, len(r.Columns))
		if err := DecodeRow(r.Columns, e.all, stored.Data, row); err != nil {
			return err
		}
		// Its time may have been put off before it was locked.
		if s.expired(r, row) {
			rows[i] = row
		}
	}
	if p.Background {
		err = e.leaveContested(ctx, rows)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		if rows[i] != nil {
			err = e.writer.delete(ctx, rowKeys[i], rows[i])
		}
	}
	if err != nil {
		return err
	}
	return s.Step(ctx)
}

// leaveContested locks the unique keys of some rows, and sets to nil those of which another has locked one.
// That is a writer about to evict the row, and waiting for it would be a deadlock that might cost it its transaction.
func (e *evictor) leaveContested(ctx context.Context, rows [][]types.Value) error {
	var keys [][]byte
	var owners []int
	for _, ix := range e.writer.secondary {
		for i := 0; i < len(rows) && ix.index.Unique; i++ {
			if rows[i] == nil {
				continue
			}
			if err := ix.keyOf(&ix.old, rows[i]); err != nil {
				return err
			} else if ix.claims(&ix.old) {
				keys, owners = append(keys, bytes.Clone(ix.old.key)), append(owners, i)
			}
		}
	}
	found := make([]txn.Value, len(keys))
	err := e.writer.session.Txn().LockMany(ctx, keys, txn.ForUpdate, txn.SkipLocked, found)
	for i, entry := range found {
		if entry.Skipped {
			rows[owners[i]] = nil
		}
	}
	return err
}

// Purge deletes the expired rows of a table that the session has locked, so that they cannot fail a schema change or outlive one.
func (s *Session) Purge(ctx context.Context, table catalog.OID) (err error) {
	var p Purge
	for more := true; more && err == nil; {
		more, err = p.Step(ctx, s, s.View.RelationByOID(table))
	}
	return err
}

// PurgeAside is Purge in transactions of their own, for a change that reads the table at other snapshots than the session's.
func (s *Session) PurgeAside(ctx context.Context, r *catalog.Relation) (err error) {
	var p Purge
	for more := r.ExpireAt != 0; more && err == nil; {
		err = s.View.Catalog().Aside(ctx, func(v *catalog.View) (err error) {
			more, err = p.Step(ctx, &Session{View: v, Env: s.Env, Compile: s.Compile}, v.RelationByOID(r.OID))
			return err
		})
	}
	return err
}
