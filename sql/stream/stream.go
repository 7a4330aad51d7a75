// Package stream reads what transactions did to tables, in commit order, from the versions that the store
// keeps anyway. Writers do nothing for it. docs/streams.md describes it.
//
// Invariants:
//   - 1: a Sink gets every commit once, whole, and in the order of timestamps. Those that share one come as one.
//   - 2: a commit comes as its net effect, in an order in which no unique index ever holds a duplicate.
//   - 3: a commit's rows come with the descriptors that it left.
//   - 4: what does not fit the memory budget goes to disk.
package stream

import (
	"context"
	"errors"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// After returns the position that follows all commits up to a time. That of a commit itself is its timestamp.
func After(at txn.Timestamp) types.LSN { return types.LSN(at) + 1 }

// Before is the inverse of After.
func Before(position types.LSN) txn.Timestamp { return txn.Timestamp(min(position, 1<<63) - 1) }

// Time returns a timestamp as SQL has it.
func Time(at txn.Timestamp) int64 { return datetime.FromTime(at.Time()) }

// A Change is what a commit did to a row. Old is nil for an insertion, and New for a deletion.
// The rows are valid until the next change.
type Change struct {
	Table    *catalog.Relation
	Old, New []types.Value
	// Restated marks an insertion that only puts back a row, after a truncation that stands for a rewrite.
	Restated bool
}

func (c Change) event() catalog.Event {
	switch {
	case c.Old == nil:
		return catalog.OnInsert
	case c.New == nil:
		return catalog.OnDelete
	}
	return catalog.OnUpdate
}

var verbs = map[catalog.Event]string{catalog.OnInsert: "INSERT", catalog.OnUpdate: "UPDATE", catalog.OnDelete: "DELETE"}

// Verb names the kind of a change.
func (c Change) Verb() string { return verbs[c.event()] }

// A Sink takes commits.
type Sink interface {
	// Tables lists those to follow while the catalog is s. They hold rows.
	Tables(s *catalog.Snapshot) []*catalog.Relation
	Begin(at txn.Timestamp, s *catalog.Snapshot)
	// Truncate comes before the changes of its commit, and gets the catalog that this found.
	Truncate(tables []*catalog.Relation, before *catalog.Snapshot) error
	Change(Change) error
	// Commit may return ErrEnough.
	Commit() error
}

// ErrEnough ends a Read after the commit that it answers, with no error.
var ErrEnough = errors.New("no more commits are wanted")

// A Reader follows some tables from a time on. After an error it is of no more use.
type Reader struct {
	// Session compiles expressions, and must be in a transaction during Read.
	Session *table.Session
	Memory  *rows.Budget
	Sink    Sink
	// Poll is called now and then during long work. Its error ends that.
	Poll func() error
	// At is the time up to which the sink has all commits.
	At txn.Timestamp

	current *era
}

// An era is a spell in which the catalog stays the same.
type era struct {
	catalog.Revision
	tables map[catalog.OID]*catalog.Relation
	// stored has the tables by where their rows are.
	stored map[catalog.StorageID][]*catalog.Relation
	unique map[catalog.OID][]table.UniqueKey
}

func (r *Reader) newEra(revision catalog.Revision) *era {
	e := &era{revision, map[catalog.OID]*catalog.Relation{}, map[catalog.StorageID][]*catalog.Relation{}, map[catalog.OID][]table.UniqueKey{}}
	for _, t := range r.Sink.Tables(revision.Snapshot) {
		e.tables[t.OID], e.stored[t.Storage] = t, append(e.stored[t.Storage], t)
	}
	return e
}

// These bound the eras that are in memory at once, and the tables of them all.
const mostEras, mostTables = 256, 1 << 17

// Read hands the sink the commits up to a time, which must not be after the transaction's snapshot.
func (r *Reader) Read(ctx context.Context, tx *txn.Txn, to txn.Timestamp) error {
	for r.At < to {
		if r.current == nil {
			snapshot, err := r.Session.View.Catalog().At(ctx, tx, r.At)
			if err != nil {
				return err
			}
			r.current = r.newEra(catalog.Revision{Snapshot: snapshot, At: r.At})
		}
		most := min(1+mostTables/(1+len(r.current.tables)), mostEras)
		revisions, err := r.current.Revisions(ctx, tx, r.At, to, most)
		if err != nil {
			return err
		}
		w := &window{Reader: r, ctx: ctx, tx: tx, to: to, eras: []*era{r.current}}
		for _, revision := range revisions {
			w.eras = append(w.eras, r.newEra(revision))
		}
		if len(revisions) == most {
			w.to = revisions[most-1].At
		}
		switch err := w.read(); {
		case errors.Is(err, ErrEnough):
			return nil
		case err != nil:
			return err
		}
	}
	return nil
}
