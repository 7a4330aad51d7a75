package sql

import (
	"cmp"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/json"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/stream"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// tableChanges is spandrel.changes: the commits after a time, up to the statement's snapshot.
func tableChanges(c *builtin.Call, args []types.Value) (builtin.Iterator, error) {
	return spooled(c, func(s *Session, out *spool.Spool) error {
		r := s.view.RelationByOID(args[0].OID())
		switch {
		case r == nil || !r.IsTable() || r.Virtual || !slices.Contains(s.view.Schemas(), catalog.Get[*catalog.Schema](s.view.Snapshot, r.Parent)):
			return pgerr.New(pgerr.WrongObjectType, "only a table of this database has a history")
		case s.view.PoliciesApply(s.view.User(), r):
			return pgerr.New(pgerr.InsufficientPrivilege, "cannot read the history of table %q, which has row-level security", r.Name)
		}
		// A regclass can be made from a number, so nobody may have looked at the schema.
		if err := cmp.Or(s.view.Check(s.view.Object(r.Parent), catalog.Usage), s.view.Check(r, catalog.Select)); err != nil {
			return err
		}
		if _, err := s.view.OpenRelation(s.Context(), r.OID, txn.AccessShare); err != nil {
			return err
		}
		to, err := s.tx.store.Snapshot(s.Context())
		// Commits count by the microsecond that is shown for them, and come once that is over, so that a caller can go on from the last that it saw.
		if to -= (to + 1) % txn.Timestamp(time.Microsecond); err != nil || args[1].Int() >= stream.Time(to) {
			return err
		}
		since := txn.Timestamp(datetime.ToTime(max(0, args[1].Int())).Add(time.Microsecond - 1).UnixNano())
		reader := s.newReader(&historian{env: c.Env, table: r.OID, out: out}, stream.After(since))
		return s.atPresent(func(tx *txn.Txn, _ txn.Timestamp) error { return reader.Read(s.Context(), tx, to) })
	})
}

// A historian is the stream.Sink that makes the rows of spandrel.changes.
type historian struct {
	env   *types.Env
	table catalog.OID
	out   *spool.Spool
	at    txn.Timestamp
}

func (h *historian) Tables(s *catalog.Snapshot) []*catalog.Relation {
	r := s.RelationByOID(h.table)
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(s.WithPartitions(r), func(r *catalog.Relation) bool { return r.Storage == 0 })
}

func (h *historian) Begin(at txn.Timestamp, _ *catalog.Snapshot) { h.at = at }

func (*historian) Commit() error { return nil }

func (h *historian) add(operation string, old, row types.Value) error {
	return h.out.Append([]types.Value{types.NewInt(stream.Time(h.at)), types.NewLSN(types.LSN(h.at)), types.NewText(operation), old, row})
}

// Truncate names the partitions that were emptied, as others may not have been.
func (h *historian) Truncate(tables []*catalog.Relation, _ *catalog.Snapshot) (err error) {
	for _, r := range tables {
		old := types.Null
		if r.OID != h.table {
			name := json.Append(h.env, []byte(`{"partition":`), types.Text, types.NewText(r.Name))
			old, err = types.JSONB.Parse(h.env, string(name)+"}", types.NoTypmod)
		}
		if err = cmp.Or(err, h.add("TRUNCATE", old, types.Null)); err != nil {
			return err
		}
	}
	return nil
}

func (h *historian) Change(c stream.Change) error {
	old, oldErr := h.object(c.Table, c.Old)
	row, err := h.object(c.Table, c.New)
	if err := cmp.Or(oldErr, err); err != nil {
		return err
	}
	return h.add(c.Verb(), old, row)
}

func (h *historian) object(r *catalog.Relation, row []types.Value) (types.Value, error) {
	if row == nil {
		return types.Null, nil
	}
	fields := make([]types.Value, len(r.RowType.Fields))
	for i, field := range r.RowType.Fields {
		fields[i] = row[field.ID-1]
	}
	return types.JSONB.Parse(h.env, string(json.Append(h.env, nil, r.RowType, types.NewRecord(r.RowType, fields))), types.NoTypmod)
}
