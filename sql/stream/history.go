package stream

import (
	"cmp"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin/json"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// History returns the Sink that appends the rows of spandrel.changes for a table to out.
func History(env *types.Env, table catalog.OID, out *spool.Spool) Sink {
	return &historian{env: env, table: table, out: out}
}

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
	return h.out.Append([]types.Value{types.NewInt(Time(h.at)), types.NewLSN(types.LSN(h.at)), types.NewText(operation), old, row})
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

func (h *historian) Change(c Change) error {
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
