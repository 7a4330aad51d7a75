package stream

import (
	"context"
	"errors"
	"sort"

	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A window is the commits from a reader's time up to another. The store yields their changes by key, so they are sorted by time here.
type window struct {
	*Reader
	ctx  context.Context
	tx   *txn.Txn
	to   txn.Timestamp
	eras []*era

	sorter *rows.Sorter
	// refilled has the rewrites that go out as a truncation and a load, and not row by row.
	refilled map[rewriteID]bool
	old, row []types.Value
	handover handover
}

// A phase is a part of a commit. Keys are given up before others take them.
type phase int64

const (
	truncating phase = iota
	deleting
	updating
	inserting
)

// An entry is a change that waits for its turn. One that inserts no row stands for all the rows of its table.
type entry struct {
	at       txn.Timestamp
	phase    phase
	table    catalog.OID
	old, new []byte
	// rewritten says that old was stored under the descriptor before the commit, or that all the rows are restated.
	rewritten bool
}

var entryColumns = []*types.Type{types.Int8, types.Int8, types.Int8, types.Bytea, types.Bytea, types.Bool}

func (w *window) add(e entry) error {
	// A table is as a rule newer than those that it refers to. So parents come first, but go last.
	order := int64(e.table)
	if e.phase == deleting {
		order = -order
	}
	return w.sorter.Add(rows.Row{
		types.NewInt(int64(e.at)), types.NewInt(int64(e.phase)), types.NewInt(order), types.NewBytes(e.old), types.NewBytes(e.new), types.NewBool(e.rewritten),
	})
}

// next returns the zero entry at the end.
func (w *window) next() (entry, error) {
	row, err := w.sorter.Next()
	if row == nil {
		return entry{}, err
	}
	oid := catalog.OID(max(row[2].Int(), -row[2].Int()))
	return entry{txn.Timestamp(row[0].Int()), phase(row[1].Int()), oid, row[3].Bytes(), row[4].Bytes(), row[5].Bool()}, w.Poll()
}

func phaseOf(old, row []byte) phase {
	switch {
	case len(row) == 0:
		return deleting
	case len(old) == 0:
		return inserting
	}
	return updating
}

// eraAt returns the place of the era that a commit is in, or begins.
func (w *window) eraAt(at txn.Timestamp) int {
	return sort.Search(len(w.eras), func(i int) bool { return w.eras[i].At > at }) - 1
}

func (w *window) read() error {
	w.sorter = rows.NewSorter(w.Memory, entryColumns, make([]types.Order, 3), w.Poll)
	defer w.sorter.Reset()
	defer w.handover.reset()
	if err := w.gather(); err != nil {
		return err
	}
	if err := errors.Join(w.sorter.Sort(), w.tx.Publish(w.ctx)); err != nil {
		return err
	}
	e, err := w.next()
	for err == nil && e.at != 0 {
		e, err = w.commit(e)
	}
	if err == nil {
		w.At, w.current = w.to, w.eras[len(w.eras)-1]
	}
	return err
}

func (w *window) gather() error {
	var spans []txn.Span
	for i, e := range w.eras {
		for id := range e.stored {
			if i == 0 || w.eras[i-1].stored[id] == nil {
				spans = append(spans, id.Span())
			}
		}
		for _, t := range e.tables {
			if i > 0 && renewed(t, w.eras[i-1]) {
				if err := w.gatherRenewal(e.At, w.eras[i-1].RelationByOID(t.OID), t); err != nil {
					return err
				}
			}
		}
	}
	return w.tx.Changes(w.ctx, spans, w.At, w.to, func(deltas []txn.Delta) error {
		for _, d := range deltas {
			i := w.eraAt(d.Version)
			for _, t := range w.eras[i].stored[catalog.StorageOf(d.Key)] {
				if !holds(t, d.Old) && !holds(t, d.New) || d.Version == w.eras[i].At && renewed(t, w.eras[i-1]) {
					continue
				}
				if err := w.addDelta(t, d); err != nil {
					return err
				}
			}
		}
		return w.Poll()
	})
}

// addDelta takes the replacement of an expired row for a deletion and an insertion, as a consumer's copy may never have had that row.
func (w *window) addDelta(t *catalog.Relation, d txn.Delta) error {
	e := entry{at: d.Version, phase: phaseOf(d.Old, d.New), table: t.OID, old: d.Old, new: d.New}
	if e.phase != updating {
		return w.add(e)
	}
	if expired, err := table.ExpiredBy(t, d.Old, d.Version); err != nil || !expired {
		return errors.Join(err, w.add(e))
	}
	return errors.Join(w.add(entry{at: e.at, phase: deleting, table: t.OID, old: d.Old}), w.add(entry{at: e.at, phase: inserting, table: t.OID, new: d.New}))
}

// holds reports whether a value in t's storage is one of its rows.
func holds(t *catalog.Relation, stored []byte) bool {
	return len(stored) > 0 && table.TagOf(stored) == t.Tag
}

// eachRow calls f with the rows that t had at some time.
func (w *window) eachRow(t *catalog.Relation, at txn.Timestamp, f func(stored []byte) error) error {
	return w.tx.EachAt(w.ctx, t.Storage.Span(), at, func(r wire.Record) error {
		if err := w.Poll(); err != nil || !holds(t, r.Data) {
			return err
		}
		return f(r.Data)
	})
}

// commit hands over the commit that e is the first entry of, and returns the entry after it.
func (w *window) commit(e entry) (_ entry, err error) {
	at, i := e.at, w.eraAt(e.at)
	before := w.eras[max(0, i-1)]
	w.current = w.eras[i]
	w.Sink.Begin(at, w.current.Snapshot)
	var truncated []*catalog.Relation
	for ; err == nil && e.at == at && e.phase == truncating; e, err = w.next() {
		truncated = append(truncated, w.current.tables[e.table])
	}
	if err == nil && truncated != nil {
		err = w.Sink.Truncate(truncated, before.Snapshot)
	}
	for err == nil && e.at == at {
		if err := w.change(e, before); err != nil {
			return e, err
		}
		last := e
		if e, err = w.next(); err == nil && (e.at != at || e.phase != last.phase || e.table != last.table) {
			err = w.settle()
		}
	}
	if err != nil {
		return e, err
	}
	w.At = at
	return e, w.Sink.Commit()
}

func (w *window) change(e entry, before *era) (err error) {
	c := Change{Table: w.current.tables[e.table]}
	switch {
	case len(e.old)+len(e.new) == 0:
		c.Restated = e.rewritten
		return w.eachRow(c.Table, e.at, func(stored []byte) (err error) {
			if c.New, err = decode(&w.row, c.Table.Columns, stored); err != nil {
				return err
			}
			return w.Sink.Change(c)
		})
	case e.rewritten && w.refilled[rewriteID{e.at, e.table}]:
		return nil
	case len(e.old) == 0:
	case e.rewritten:
		c.Old, _, err = w.convert(before.RelationByOID(e.table), c.Table, e.old)
	default:
		c.Old, err = decode(&w.old, c.Table.Columns, e.old)
	}
	if err == nil && len(e.new) > 0 {
		c.New, err = decode(&w.row, c.Table.Columns, e.new)
	}
	switch {
	case err != nil:
		return err
	case e.phase == updating:
		return w.update(c)
	}
	return w.Sink.Change(c)
}

// decode reads a whole row into room, which it makes the right size.
func decode(room *[]types.Value, columns []*catalog.Column, stored []byte) ([]types.Value, error) {
	if len(*room) != len(columns) || *room == nil {
		*room = make([]types.Value, len(columns))
	}
	return *room, table.DecodeRow(columns, positions[:len(columns)], stored, *room)
}

// positions counts from zero, for as many columns as a row can have.
var positions = func() (all [1 << 11]int) {
	for i := range all {
		all[i] = i
	}
	return all
}()
