package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Writer changes a table's rows, and keeps its indexes and constraints. It serves as long as the plan
// that made it is valid, between an Open and a Close for each statement. The caller fills in
// defaults. A violation may surface in a later call than its row's, or in Session.Finish.
type Writer struct {
	checker
	layout
	statement
	snapshot   *catalog.Snapshot
	triggers   []trigger
	dispatcher *dispatcher // for a partitioned table
	// parents are the table's foreign keys, and children those that refer to it.
	parents, children []foreignKey
	objections        []objection
	scratch           []byte
	evictor           *evictor // for a table whose rows expire
	inBulk            bool     // the row that is being inserted is one of very many
}

// A layout makes the pairs that hold a table's rows.
type layout struct {
	clustered *indexer // nil for a hidden key
	secondary []*indexer
	encoder   rowEncoder
	// hidden is the last hidden key, and shards what such keys are spread over.
	hidden []byte
	shards int
}

func (s *Session) newLayout(ctx context.Context, r *catalog.Relation, indexes []*catalog.Index) (l layout, err error) {
	l.shards = r.Shards()
	for _, x := range indexes {
		if x.Storage == 0 {
			continue
		}
		ix, err := s.newIndexer(ctx, r, x)
		if err != nil {
			return l, err
		}
		if x.Storage == r.Storage {
			l.clustered = ix
		} else {
			l.secondary = append(l.secondary, ix)
		}
	}
	return l, nil
}

// newRowKey returns the key for a new row, which is valid until the next call.
func (l *layout) newRowKey(s *Session, r *catalog.Relation, row []types.Value) ([]byte, error) {
	if ix := l.clustered; ix != nil {
		err := ix.keyOf(&ix.new, row)
		return ix.new.key, err
	}
	l.hidden = s.View.Catalog().DB().AppendUniqueKey(r.Storage.AppendPrefix(l.hidden[:0]))
	if l.shards > 0 {
		l.hidden = slices.Insert(l.hidden, shardAt, shardOf(l.hidden[shardAt:], l.shards))
	}
	return l.hidden, nil
}

// NewWriter returns a writer for a table that the caller has locked.
func (s *Session) NewWriter(ctx context.Context, r *catalog.Relation) (w *Writer, err error) {
	w = &Writer{snapshot: s.View.Snapshot, objections: s.objectionsTo(r)}
	if w.checker, err = s.newChecker(ctx, r); err != nil {
		return nil, err
	}
	if w.triggers, err = s.compileTriggers(r); err != nil {
		return nil, err
	}
	if r.Partitioning != nil {
		w.dispatcher, err = s.newDispatcher(ctx, r)
		return w, err
	}
	if w.layout, err = s.newLayout(ctx, r, r.Indexes); err != nil {
		return nil, err
	}
	if r.ExpireAt != 0 {
		if w.evictor, err = s.newEvictor(ctx, r); err != nil {
			return nil, err
		}
	}
	if r.ForeignKeysOff {
		return w, nil
	}
	for _, c := range r.Constraints {
		if c.Kind == catalog.ForeignKey {
			w.parents = append(w.parents, foreignKey{child: r.OID, constraint: c})
		}
	}
	for _, parent := range s.View.Lineage(r) {
		for _, child := range s.View.Referencing(parent.OID) {
			for _, c := range child.ForeignKeysTo(parent.OID) {
				// A partition's copy is left to the original, whose actions can move rows between partitions.
				if c.Parent == 0 {
					w.children = append(w.children, foreignKey{child: child.OID, constraint: c, referenced: referencedColumns(r, parent, c)})
				}
			}
		}
	}
	return w, nil
}

// UpdateLock returns the row lock for an UPDATE that assigns to these positions.
func UpdateLock(r *catalog.Relation, assigned []int) txn.LockMode {
	for _, x := range r.Indexes {
		isAssigned := func(k catalog.IndexKey) bool { return slices.Contains(assigned, k.Column-1) }
		if x.Unique && x.Predicate == nil && slices.ContainsFunc(x.Keys, isAssigned) {
			return txn.ForUpdate
		}
	}
	return txn.ForNoKeyUpdate
}

// Insert adds a row, which it completes in place and does not keep. It reports whether the row counts as inserted.
func (w *Writer) Insert(ctx context.Context, row []types.Value) (bool, error) {
	attempt, err := w.tryInsert(ctx, row, nil)
	return attempt.Inserted, err
}

// tryInsert inserts a row, unless it has a conflict of a kind that is to be avoided.
func (w *Writer) tryInsert(ctx context.Context, row []types.Value, avoided *conflicts) (Attempt, error) {
	if w.dispatcher != nil {
		return w.dispatchInsert(ctx, row, avoided)
	}
	if proceed, err := w.before(ctx, catalog.OnInsert, nil, row); !proceed || w.table.Kind == catalog.KindView {
		return Attempt{Inserted: proceed}, err
	}
	if err := w.complete(row); err != nil {
		return Attempt{}, err
	}
	if avoided != nil {
		if conflict, err := w.conflict(ctx, row, avoided.arbiters); conflict != nil || err != nil {
			return Attempt{Conflict: conflict}, err
		}
	}
	if err := w.insert(ctx, row); err != nil {
		return Attempt{}, err
	}
	return Attempt{Inserted: true}, w.after(ctx, catalog.OnInsert, nil, row)
}

func (w *Writer) insert(ctx context.Context, row []types.Value) error {
	s := w.session
	rowKey, err := w.newRowKey(s, w.table, row)
	if err != nil {
		return err
	}
	stored, err := w.encoder.encode(w.session.stamp, w.table, row)
	if err != nil {
		return err
	}
	if err := w.putNew(ctx, rowKey, stored); err != nil {
		return err
	}
	for _, ix := range w.secondary {
		if err := ix.entryOf(&ix.new, row, rowKey); err != nil {
			return err
		}
		if err := w.addEntry(ctx, ix, stored); err != nil {
			return err
		}
	}
	for _, fk := range w.parents {
		if err := s.childWritten(ctx, fk, row, stored); err != nil {
			return err
		}
	}
	if err := w.note(ctx, rowKey); err != nil {
		return err
	}
	s.lastKey = rowKey
	w.table.NoteGrowth(1)
	return s.flushIfFull(ctx)
}

// putNew writes a row under a key that it did not have.
func (w *Writer) putNew(ctx context.Context, rowKey, stored []byte) error {
	if w.inBulk {
		return w.putInBulk(ctx, rowKey, stored, w.clustered != nil)
	}
	if w.clustered == nil {
		return w.session.Txn().Put(ctx, rowKey, stored)
	}
	q := &w.session.queue
	stored = q.keep(stored)
	q.ops = append(q.ops, op{kind: opInsert, key: q.keep(rowKey), value: stored, row: stored, indexer: w.clustered, evictor: w.evictor})
	return nil
}

// addEntry writes ix.new.
func (w *Writer) addEntry(ctx context.Context, ix *indexer, stored []byte) error {
	s, e := w.session, &ix.new
	switch q := &s.queue; {
	case !e.present:
		return s.changePostings(ctx, nil, e.postings)
	case w.inBulk:
		return w.putInBulk(ctx, e.key, e.value, ix.claims(e))
	case ix.claims(e):
		q.ops = append(q.ops, op{kind: opInsert, key: q.keep(e.key), value: q.keep(e.value), row: q.keep(stored), indexer: ix, evictor: w.evictor})
		return nil
	case e.exclusive && !s.Triggers.Replica(): // A replica gets row by row what was one statement.
		c := w.table.IndexConstraint(ix.index.OID)
		s.schedule(event{kind: uniqueWritten, table: w.table.OID, changed: w.table.OID, constraint: c, key: cloneValues(ix.values)})
	}
	return s.Txn().Put(ctx, e.key, e.value)
}

// removeEntry deletes ix.old.
func (w *Writer) removeEntry(ctx context.Context, ix *indexer) error {
	switch q, e := &w.session.queue, &ix.old; {
	case !e.present:
		return w.session.changePostings(ctx, e.postings, nil)
	case ix.claims(e):
		q.ops = append(q.ops, op{kind: opDelete, key: q.keep(e.key)})
		return nil
	}
	return w.session.Txn().Delete(ctx, ix.old.key)
}

// Update replaces a row that the caller has locked. Both rows have all their
// columns, and it completes the new one in place. It reports whether the row counts as updated.
func (w *Writer) Update(ctx context.Context, rowKey []byte, old, row []types.Value) (bool, error) {
	result, err := w.change(ctx, rowKey, old, row, false)
	if result == misplaced {
		return w.move(ctx, rowKey, old, row)
	}
	return result == updated, err
}

type outcome uint8

const (
	skipped outcome = iota
	updated
	misplaced // The new row does not belong in the partition, and nothing was written.
)

// change is Update up to moving the row to another partition.
func (w *Writer) change(ctx context.Context, rowKey []byte, old, row []types.Value, mayMove bool) (outcome, error) {
	if w.dispatcher != nil {
		return w.dispatchUpdate(ctx, rowKey, old, row)
	}
	if proceed, err := w.before(ctx, catalog.OnUpdate, old, row); !proceed {
		return skipped, err
	} else if w.table.Kind == catalog.KindView {
		return updated, nil
	}
	if mayMove && pgerr.Is(w.checkPartition(row), pgerr.CheckViolation) {
		return misplaced, nil
	}
	if err := w.checkUnchanged(ctx, rowKey, old); err != nil {
		return skipped, err
	}
	if err := w.complete(row); err != nil {
		return skipped, err
	}
	if err := w.update(ctx, rowKey, old, row); err != nil {
		return skipped, err
	}
	return updated, w.after(ctx, catalog.OnUpdate, old, row)
}

func (w *Writer) update(ctx context.Context, oldKey []byte, old, row []types.Value) error {
	s := w.session
	stored, err := w.encoder.encode(w.session.stamp, w.table, row)
	if err != nil {
		return err
	}
	rowKey := oldKey
	if w.clustered != nil {
		if rowKey, err = w.newRowKey(s, w.table, row); err != nil {
			return err
		}
	}
	if bytes.Equal(rowKey, oldKey) {
		err = s.Txn().Put(ctx, rowKey, stored)
	} else {
		s.queue.ops = append(s.queue.ops, op{kind: opDelete, key: s.queue.keep(oldKey)})
		err = w.putNew(ctx, rowKey, stored)
	}
	if err != nil {
		return err
	}
	for _, ix := range w.secondary {
		if err := ix.entryOf(&ix.old, old, oldKey); err != nil {
			return err
		}
		if err := ix.entryOf(&ix.new, row, rowKey); err != nil {
			return err
		}
		if err := w.replaceEntry(ctx, ix, stored); err != nil {
			return err
		}
	}
	for _, fk := range w.parents {
		if w.differ(fk.constraint.Columns, old, row) {
			if err := s.childWritten(ctx, fk, row, stored); err != nil {
				return err
			}
		}
	}
	for _, fk := range w.children {
		if w.differ(fk.referenced, old, row) {
			if err := s.parentChanged(ctx, fk, old, row); err != nil {
				return err
			}
		}
	}
	if err := w.noteUpdate(ctx, oldKey, rowKey, old, row); err != nil {
		return err
	}
	s.lastKey = rowKey
	// The next row that the statement locks may be one whose key this one has taken.
	return s.flush(ctx)
}

func (w *Writer) replaceEntry(ctx context.Context, ix *indexer, stored []byte) error {
	if ix.index.Inverted() {
		return w.session.changePostings(ctx, ix.old.postings, ix.new.postings)
	}
	if bytes.Equal(ix.old.key, ix.new.key) {
		if bytes.Equal(ix.old.value, ix.new.value) {
			return nil
		}
		return w.session.Txn().Put(ctx, ix.new.key, ix.new.value)
	}
	if err := w.removeEntry(ctx, ix); err != nil {
		return err
	}
	return w.addEntry(ctx, ix, stored)
}

// differ reports whether two rows differ in any of the columns with these numbers. Equal values
// that are written differently count, as 1.0 and 1.00 do, so that a cascade hands the change on.
func (w *Writer) differ(columns []int, a, b []types.Value) bool {
	for _, num := range columns {
		t := w.table.Columns[num-1].Type
		w.scratch = t.AppendFramed(w.scratch[:0], a[num-1])
		size := len(w.scratch)
		if w.scratch = t.AppendFramed(w.scratch, b[num-1]); !bytes.Equal(w.scratch[:size], w.scratch[size:]) {
			return true
		}
	}
	return false
}

// Delete removes a row that the caller has locked ForUpdate, and read whole. It reports whether the row counts as deleted.
func (w *Writer) Delete(ctx context.Context, rowKey []byte, old []types.Value) (bool, error) {
	if w.dispatcher != nil {
		b, err := w.branchOf(ctx, rowKey)
		if err != nil {
			return false, err
		}
		deleted, err := b.Delete(ctx, rowKey, b.columns.down(b.old, old))
		if deleted {
			w.collect(catalog.OnDelete, old, nil)
		}
		return deleted, err
	}
	if proceed, err := w.before(ctx, catalog.OnDelete, old, nil); !proceed || w.table.Kind == catalog.KindView {
		return proceed, err
	}
	if err := w.checkUnchanged(ctx, rowKey, old); err != nil {
		return false, err
	}
	if err := w.delete(ctx, rowKey, old); err != nil {
		return false, err
	}
	return true, w.after(ctx, catalog.OnDelete, old, nil)
}

func (w *Writer) delete(ctx context.Context, rowKey []byte, old []types.Value) error {
	s := w.session
	if err := s.Txn().Delete(ctx, rowKey); err != nil {
		return err
	}
	for _, ix := range w.secondary {
		if err := ix.entryOf(&ix.old, old, rowKey); err != nil {
			return err
		}
		if err := w.removeEntry(ctx, ix); err != nil {
			return err
		}
	}
	for _, fk := range w.children {
		var row []types.Value
		if s.moving != nil && slices.Contains(s.moving.above, fk.constraint.References.Table) {
			if row = s.moving.rowOf(w.table); !w.differ(fk.referenced, old, row) {
				continue
			}
		} else if s.moving != nil && fk.constraint.References.Table != w.table.OID {
			return pgerr.Unsupported("moving a row out of a partitioned table that foreign key %q refers to", fk.constraint.Name)
		}
		if err := s.parentChanged(ctx, fk, old, row); err != nil {
			return err
		}
	}
	if err := w.note(ctx, rowKey); err != nil {
		return err
	}
	s.lastKey = rowKey
	w.table.NoteGrowth(-1)
	return s.flushIfFull(ctx)
}

// An Attempt is what TryInsert did.
type Attempt struct {
	Inserted bool
	// Conflict is the key of the row that was in the way, or nil.
	Conflict []byte
}

// TryInsert is Insert for ON CONFLICT: it leaves the row out if it has a duplicate in one of the arbiters, or in
// any unique index if arbiters is nil. To update that duplicate, lock it with Reader.LockRow, which finds it
// Touched if this statement wrote it.
func (w *Writer) TryInsert(ctx context.Context, row []types.Value, arbiters []*catalog.Index) (Attempt, error) {
	return w.tryInsert(ctx, row, &conflicts{arbiters})
}

// conflicts names the indexes in which a duplicate is no error: all, if there are none.
type conflicts struct{ arbiters []*catalog.Index }

// within restates c, which may be nil, for a partition.
func (c *conflicts) within(partition *catalog.Relation) *conflicts {
	if c == nil || c.arbiters == nil {
		return c
	}
	own := &conflicts{[]*catalog.Index{}}
	for _, x := range c.arbiters {
		if under := partition.IndexUnder(x.OID); under != nil {
			own.arbiters = append(own.arbiters, under)
		}
	}
	return own
}

func (w *Writer) conflict(ctx context.Context, row []types.Value, arbiters []*catalog.Index) ([]byte, error) {
	if err := w.session.flush(ctx); err != nil {
		return nil, err
	}
	for i := -1; i < len(w.secondary); i++ {
		ix := w.clustered
		if i >= 0 {
			ix = w.secondary[i]
		}
		if ix == nil || !ix.index.Unique || arbiters != nil && !slices.ContainsFunc(arbiters, func(x *catalog.Index) bool { return x.OID == ix.index.OID }) {
			continue
		}
		if ix.index.Deferrable {
			return nil, pgerr.New(pgerr.ObjectNotInPrerequisiteState, "ON CONFLICT does not support deferrable unique constraints/exclusion constraints as arbiters")
		}
		if err := ix.keyOf(&ix.new, row); err != nil {
			return nil, err
		}
		if !ix.new.exclusive {
			continue
		}
		// This lock queues other inserters but not the duplicate's children, and
		// moves the snapshot up so that the statement can see what was in its way.
		found, err := w.session.Txn().Lock(ctx, ix.new.key, txn.ForNoKeyUpdate, txn.Block)
		if err != nil {
			return nil, err
		} else if !found.Found {
			continue
		}
		rowKey, err := ix.holder(ix.new.key, found.Data)
		if err != nil {
			return nil, err
		}
		if evicted, err := w.evictor.evict(ctx, rowKey); !evicted {
			return rowKey, err
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}
