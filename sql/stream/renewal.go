package stream

import (
	"bytes"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// renewed reports whether the commit after an era created t or gave it new storage. Rows that are loaded
// into that have no commit timestamps (T9), so the storage is read as the commit left it.
func renewed(t *catalog.Relation, before *era) bool {
	old := before.RelationByOID(t.OID)
	return old == nil || old.Storage != t.Storage
}

// eachTruncation calls f with what a commit has truncated. RESTART IDENTITY goes for all tables of a call,
// and foreign keys may forbid to part them, so if only some had it, those are truncated once more.
func eachTruncation(tables []*catalog.Relation, before *catalog.Snapshot, f func(tables []*catalog.Relation, restart bool) error) error {
	restarted := slices.DeleteFunc(slices.Clone(tables), func(r *catalog.Relation) bool {
		was := before.RelationByOID(r.OID)
		return was == nil || was.Restarts == r.Restarts
	})
	if len(restarted) < len(tables) {
		if err := f(tables, false); err != nil || len(restarted) == 0 {
			return err
		}
	}
	return f(restarted, true)
}

type rewriteID struct {
	at    txn.Timestamp
	table catalog.OID
}

var errIrreconcilable = errors.New("the rows before and after a rewrite cannot be paired")

func (w *window) gatherRenewal(at txn.Timestamp, old, t *catalog.Relation) (err error) {
	load := entry{at: at, phase: inserting, table: t.OID}
	if old == nil {
		return w.add(load)
	}
	if old.Truncations == t.Truncations {
		switch err := w.eachRow(old, at-1, func([]byte) error { return ErrEnough }); {
		case err == nil:
			return w.add(load)
		case !errors.Is(err, ErrEnough):
			return err
		}
		if err := w.reconcile(at, old, t); !errors.Is(err, errIrreconcilable) {
			return err
		}
		if w.refilled == nil {
			w.refilled = map[rewriteID]bool{}
		}
		w.refilled[rewriteID{at, t.OID}] = true
		load.rewritten, err = w.onlyRewrote(at, old, t)
	}
	return errors.Join(err, w.add(entry{at: at, phase: truncating, table: t.OID}), w.add(load))
}

// onlyRewrote reports whether a commit that rewrote a table wrote none of its rows besides.
func (w *window) onlyRewrote(at txn.Timestamp, old, t *catalog.Relation) (bool, error) {
	written, gained := 0, 0
	err := errors.Join(
		w.tx.Changes(w.ctx, []txn.Span{old.Storage.Span(), t.Storage.Span()}, at-1, at, func(deltas []txn.Delta) error { written += len(deltas); return w.Poll() }),
		w.eachRow(old, at-1, func([]byte) error { gained--; return nil }),
		w.eachRow(t, at, func([]byte) error { gained++; return nil }),
	)
	return written == 0 && gained == 0, err
}

// convert reads a row of old as a subscriber would have it in t, by way of its text. A value that t cannot take
// becomes NULL, and then the row is not exact.
func (w *window) convert(old, t *catalog.Relation, stored []byte) (row []types.Value, exact bool, err error) {
	row, err = decode(&w.old, slices.Concat(old.Columns, t.Columns[len(old.Columns):]), stored)
	exact = true
	for i, from := range old.Columns {
		switch to, env := t.Columns[i], w.Session.Env; {
		case to.Dropped:
			row[i] = types.Null
		case !from.Type.Is(to.Type) && !row[i].IsNull():
			var unfit error
			stop := w.Session.View.Maintain(t.Owner) // A domain within the type may call the owner's functions.
			row[i], unfit = to.Type.Base().Parse(env, from.Type.Text(env, row[i]), types.NoTypmod)
			if stop(); unfit != nil {
				row[i], exact = types.Null, false
			}
		}
	}
	return row, exact, err
}

func appendImage(dst []byte, columns []*catalog.Column, row []types.Value) []byte {
	for _, c := range columns {
		dst = c.Type.AppendFramed(dst, row[c.Num-1])
	}
	return dst
}

// reconcile finds what a rewrite has changed, which as a rule is nothing, by pairing the rows before it with those after.
func (w *window) reconcile(at txn.Timestamp, old, t *catalog.Relation) error {
	all, key, keyed := t.LiveColumns(), t.IdentityColumns(), t.IdentityIndex() != nil
	if primary := t.PrimaryKey(); t.FullIdentity() && primary != nil {
		key, keyed = nil, true
		for _, k := range primary.Keys {
			key = append(key, t.Columns[k.Column-1])
		}
	} else if !keyed {
		key = all
	}
	// A partition may be published as a part of its parent, and then cannot be truncated by itself.
	mayRefill := t.Partition == nil

	sorter := rows.NewSorter(w.Memory, []*types.Type{types.Bytea, types.Bool, types.Bytea}, make([]types.Order, 2), w.Poll)
	defer sorter.Reset()
	add := func(row []types.Value, after bool, stored []byte) error {
		if keyed && mayRefill && slices.ContainsFunc(key, func(c *catalog.Column) bool { return row[c.Num-1].IsNull() }) {
			return errIrreconcilable
		}
		return sorter.Add(rows.Row{types.NewBytes(appendImage(nil, key, row)), types.NewBool(after), types.NewBytes(stored)})
	}
	err := w.eachRow(old, at-1, func(stored []byte) error {
		row, _, err := w.convert(old, t, stored)
		if err != nil {
			return err
		}
		return add(row, false, stored)
	})
	if err == nil {
		err = w.eachRow(t, at, func(stored []byte) error {
			row, err := decode(&w.row, t.Columns, stored)
			if err != nil {
				return err
			}
			return add(row, true, stored)
		})
	}
	if err == nil {
		err = sorter.Sort()
	}
	if err != nil {
		return err
	}

	var image, other []byte
	emit := func(before, after []byte) error {
		if len(before) > 0 && len(after) > 0 {
			was, exact, err := w.convert(old, t, before)
			is, decodeErr := decode(&w.row, t.Columns, after)
			if err := errors.Join(err, decodeErr); err != nil {
				return err
			}
			if image, other = appendImage(image[:0], all, was), appendImage(other[:0], all, is); exact && bytes.Equal(image, other) {
				return nil
			}
		}
		if !keyed && mayRefill && len(before) > 0 {
			return errIrreconcilable
		}
		return w.add(entry{at, phaseOf(before, after), t.OID, before, after, true})
	}
	// Rows that share a key and have none of their own are all alike, so one stands for those that are unpaired.
	var first rows.Row
	for unpaired := 0; ; {
		row, err := sorter.Next()
		for ; err == nil && unpaired > 0 && (row == nil || row[0].Text() != first[0].Text()); unpaired-- {
			err = emit(first[2].Bytes(), nil)
		}
		switch {
		case err != nil || row == nil:
			return err
		case !row[1].Bool() && unpaired > 0 && keyed && mayRefill:
			return errIrreconcilable
		case !row[1].Bool():
			first, unpaired = row, unpaired+1
		case unpaired > 0:
			err, unpaired = emit(first[2].Bytes(), row[2].Bytes()), unpaired-1
		default:
			err = emit(nil, row[2].Bytes())
		}
		if err := errors.Join(err, w.Poll()); err != nil {
			return err
		}
	}
}
