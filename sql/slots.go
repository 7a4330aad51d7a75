package sql

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/stream"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// declareStreams declares the functions of slots and of the history.
func declareStreams(t *builtin.Table) {
	// A slot changes at once, whatever becomes of the transaction, so the statement must not run again.
	lasting := func(f func(s *Session, args []types.Value) ([]types.Value, error)) builtin.Scalar {
		return func(c *builtin.Call, args []types.Value) (types.Value, error) {
			s := c.Session.(*Session)
			if err := s.commitToStatement(); err != nil {
				return types.Null, err
			}
			fields, err := f(s, args)
			if fields == nil {
				return void, err
			}
			return types.NewRecord(c.Result, fields), err
		}
	}
	t.Func("pg_create_logical_replication_slot(slot_name name, plugin name, temporary bool = false, twophase bool = false, failover bool = false) (slot_name name, lsn pg_lsn) volatile",
		lasting(func(s *Session, args []types.Value) ([]types.Value, error) {
			created, err := s.createSlot(args[0].Clone().Text(), args[1].Text(), args[2].Bool(), 0)
			if err != nil {
				return nil, err
			}
			return []types.Value{args[0], types.NewLSN(created.Confirmed)}, nil
		}))
	t.Func("pg_drop_replication_slot(name) void volatile", lasting(func(s *Session, args []types.Value) ([]types.Value, error) {
		holder, err := s.slots()
		if err != nil {
			return nil, err
		}
		return nil, holder.Drop(s.Context(), args[0].Text(), false)
	}))
	t.Func("pg_replication_slot_advance(slot_name name, upto_lsn pg_lsn) (slot_name name, end_lsn pg_lsn) volatile", lasting(advanceSlot))
	for _, f := range [][2]string{{"peek", "text"}, {"get", "text"}, {"peek_binary", "bytea"}, {"get_binary", "bytea"}} {
		t.Set("pg_logical_slot_"+f[0]+"_changes(slot_name name, upto_lsn pg_lsn, upto_nchanges int4, variadic options text[] = '{}') "+
			"setof (lsn pg_lsn, xid xid, data "+f[1]+") volatile nonstrict", slotChanges(strings.HasPrefix(f[0], "get"), f[1] == "text"))
	}
	t.Func("pg_current_wal_lsn pg_current_wal_insert_lsn pg_current_wal_flush_lsn() pg_lsn volatile", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
		var lsn types.LSN
		err := s.atPresent(func(_ *txn.Txn, at txn.Timestamp) error { lsn = stream.After(at); return nil })
		return types.NewLSN(lsn), err
	}))
	t.Func("pg_last_wal_receive_lsn pg_last_wal_replay_lsn() pg_lsn volatile", ofSession(func(*Session) types.Value { return types.Null })) // No node is a standby.
	t.Set("spandrel.changes(relation regclass, since timestamptz) setof (commit_time timestamptz, lsn pg_lsn, operation text, old jsonb, new jsonb) volatile", tableChanges)
}

// atPresent calls f with a transaction that is not the client's, and its snapshot.
func (s *Session) atPresent(f func(tx *txn.Txn, at txn.Timestamp) error) error {
	session := s.engine.db.NewSession()
	defer session.Close()
	tx := session.Begin(txn.Options{})
	at, err := tx.Snapshot(s.Context())
	if err != nil {
		return err
	}
	return f(tx, at)
}

func advanceSlot(s *Session, args []types.Value) (result []types.Value, err error) {
	err = s.useSlot(args[0].Text(), func(holder *slot.Holder, held *slot.Slot) error {
		if args[1].LSN() < held.Confirmed {
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot advance replication slot to %s, minimum is %s", args[1].LSN(), held.Confirmed)
		}
		held.Confirmed = max(held.Confirmed, min(args[1].LSN(), stream.After(s.engine.db.Now())))
		result = []types.Value{args[0], types.NewLSN(held.Confirmed)}
		return holder.Save(s.Context(), held)
	})
	return result, err
}

// spooled returns the rows that fill makes, which wait on disk if they are many.
func spooled(c *builtin.Call, fill func(s *Session, out *spool.Spool) error) (builtin.Iterator, error) {
	s := c.Session.(*Session)
	var columns []*types.Type
	for _, field := range c.Result.Fields {
		columns = append(columns, field.Type)
	}
	out, next := spool.New(columns, s.engine.config.TempDir), int64(0)
	if err := fill(s, out); err != nil {
		out.Close()
		return nil, err
	}
	return func() (types.Value, bool, error) {
		if next >= out.Len() {
			out.Close()
			return types.Null, false, nil
		}
		row, err := out.Row(next)
		next++
		return types.NewRecord(c.Result, slices.Clone(row)), true, err
	}, nil
}

func slotChanges(consume, asText bool) builtin.SetFunc {
	return func(c *builtin.Call, args []types.Value) (builtin.Iterator, error) {
		if args[0].IsNull() || args[3].IsNull() || len(args[3].Array().Elems)%2 != 0 || slices.ContainsFunc(args[3].Array().Elems, types.Value.IsNull) {
			return nil, pgerr.New(pgerr.InvalidParameterValue, "a slot name must be given, and options as pairs of a name and a value")
		}
		options := map[string]string{}
		for pair := range slices.Chunk(args[3].Array().Elems, 2) {
			options[pair[0].Text()] = pair[1].Text()
		}
		upTo, most := txn.Timestamp(math.MaxInt64), cmp.Or(args[2].Int(), math.MaxInt64)
		if !args[1].IsNull() && args[1].LSN() != 0 {
			upTo = stream.Before(args[1].LSN())
		}
		return spooled(c, func(s *Session, out *spool.Spool) error {
			output := stream.Output{Ctx: s.Context(), Session: s.tables, Enough: func() bool { return out.Len() >= most }}
			output.Send = func(lsn types.LSN, xid uint32, message []byte) error {
				return out.Append([]types.Value{types.NewLSN(lsn), types.NewInt(int64(xid)), types.NewBytes(message)})
			}
			return s.useSlot(args[0].Text(), func(holder *slot.Holder, held *slot.Slot) error {
				plugin, err := stream.FindPlugin(held.Plugin)
				if err != nil {
					return err
				} else if asText && !plugin.Textual {
					return pgerr.New(pgerr.FeatureNotSupported, "logical decoding output plugin %q produces binary output", held.Plugin)
				}
				sink, err := plugin.Start(output, options)
				if err := cmp.Or(err, s.commitToStatement()); err != nil {
					return err
				}
				reader := s.newReader(sink, held.Confirmed)
				err = s.atPresent(func(tx *txn.Txn, at txn.Timestamp) error { return reader.Read(s.Context(), tx, min(at, upTo)) })
				if err != nil || !consume {
					return err
				}
				held.Confirmed = stream.After(reader.At)
				return holder.Save(s.Context(), held)
			})
		})
	}
}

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
		reader := s.newReader(stream.History(c.Env, r.OID, out), stream.After(since))
		return s.atPresent(func(tx *txn.Txn, _ txn.Timestamp) error { return reader.Read(s.Context(), tx, to) })
	})
}
