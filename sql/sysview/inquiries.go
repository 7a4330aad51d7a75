package sysview

import (
	"context"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// comment returns the comment on an object, a part or a column, or NULL.
func (s *Session) comment(ref catalog.Ref) types.Value {
	object := s.view.Object(ref.OID)
	if object == nil {
		return null
	}
	if r, ok := object.(*catalog.Relation); ok && r.Kind == catalog.KindComposite && ref.OID == r.RowTypeOID {
		ref.OID = r.OID
	}
	if part := catalog.PartOf(object, ref); part.Comment != nil {
		return optional(*part.Comment)
	}
	return null
}

// updatable reports whether a change of a relation, or of one of its columns, can be made, with or without the help of triggers.
func (s *Session) updatable(ctx context.Context, r *catalog.Relation, event catalog.Event, c *catalog.Column, triggers bool) bool {
	if r.Query == nil || r.Kind != catalog.KindView {
		return r.IsTable()
	}
	env := *s.sql.Env
	env.Ctx = ctx
	columns, ok := bind.Updatable(&env, r, event, triggers)
	return ok && (c == nil || columns[c.Num-1])
}

// size estimates the bytes of the newest versions in some storage from its first pairs.
func (s *Session) size(ctx context.Context, r *catalog.Relation, ids ...catalog.StorageID) (total int64, err error) {
	const sample = 10000
	for _, id := range ids {
		var pairs, bytes int64
		for it := s.view.Txn().Scan(id.Span(), txn.ScanOptions{View: txn.Latest}); pairs < sample; {
			batch, err := it.Next(ctx)
			if err != nil {
				return 0, err
			}
			if len(batch) == 0 {
				break
			}
			for _, p := range batch {
				if id != r.Storage || table.TagOf(p.Value) == r.Tag {
					pairs, bytes = pairs+1, bytes+int64(len(p.Key)+len(p.Value))
				}
			}
		}
		if pairs >= sample {
			bytes = bytes / pairs * max(pairs, r.KnownRows())
		}
		total += bytes
	}
	return total, nil
}

// lineage returns a partition or an index of one, and then those that it belongs to.
func (s *Session) lineage(id catalog.OID) []catalog.OID {
	r, ok := s.view.Object(id).(*catalog.Relation)
	switch {
	case !ok || r.Partition == nil && r.Partitioning == nil:
		return nil
	case r.Index(id) != nil:
		return append([]catalog.OID{id}, s.lineage(r.Index(id).Parent)...)
	case r.Partition != nil:
		return append([]catalog.OID{id}, s.lineage(r.Partition.Of)...)
	}
	return []catalog.OID{id}
}

func declareInquiries(d declarer) {
	described := func(c call) types.Value { return c.comment(catalog.Ref{OID: c.args[0].OID()}) }
	d.lookup("obj_description(oid) text", described)
	d.lookup("obj_description shobj_description(oid, name) text", described)
	d.lookup("col_description(oid, int4) text", func(c call) types.Value {
		return c.comment(catalog.Ref{OID: c.args[0].OID(), Column: int(c.args[1].Int())})
	})
	d.lookup("pg_relation_is_updatable(regclass, bool) int4", func(c call) types.Value {
		r, mask := c.view.RelationByOID(c.args[0].OID()), 0
		for event, bit := range map[catalog.Event]int{catalog.OnUpdate: 4, catalog.OnInsert: 8, catalog.OnDelete: 16} {
			if r != nil && c.updatable(c.ctx, r, event, nil, c.args[1].Bool()) {
				mask |= bit
			}
		}
		return integer(mask)
	})
	d.lookup("pg_column_is_updatable(regclass, int2, bool) bool", func(c call) types.Value {
		r, num := c.view.RelationByOID(c.args[0].OID()), int(c.args[1].Int())
		return boolean(r != nil && num > 0 && num <= len(r.Columns) && c.updatable(c.ctx, r, catalog.OnUpdate, r.Columns[num-1], c.args[2].Bool()))
	})
	d.lookup("pg_row_stamp() xid", func(c call) types.Value { return integer(c.tables.Stamp()) })
	d.function("pg_expiry_time() timestamptz stable", func(c call) (types.Value, error) {
		at, err := c.tables.ExpiryTime(c.ctx)
		return integer(at), err
	})
	d.lookup("pg_tablespace_location(oid) text", func(call) types.Value { return text("") })
	d.set("pg_options_to_table(options_array text[]) setof (option_name text, option_value text) stable", func(c call) ([][]types.Value, error) {
		return each(c.args[0].Array().Elems, func(option types.Value) []types.Value {
			name, value, ok := strings.Cut(option.Text(), "=")
			return []types.Value{text(name), when(ok, text(value))}
		}), nil
	})
	d.set("information_schema._pg_expandarray(anyarray) setof (x anyelement, n int4)", func(c call) (rows [][]types.Value, _ error) {
		for i, element := range c.args[0].Array().Elems {
			rows = append(rows, []types.Value{element, integer(i + 1)})
		}
		return rows, nil
	})
	declarePartitions(d)
	declareSizes(d)
}

func declarePartitions(d declarer) {
	d.set("pg_partition_ancestors(partitionid regclass) setof (relid regclass) stable", func(c call) ([][]types.Value, error) {
		return each(c.lineage(c.args[0].OID()), func(id catalog.OID) []types.Value { return []types.Value{oid(id)} }), nil
	})
	d.lookup("pg_partition_of_key(oid, tid) oid", func(c call) types.Value {
		if r, key := c.view.RelationByOID(c.args[0].OID()), c.args[1].Bytes(); r != nil && len(key) >= catalog.StoragePrefixSize {
			for _, partition := range c.view.WithPartitions(r) {
				if partition.Storage == catalog.StorageOf(key) {
					return oid(partition.OID)
				}
			}
		}
		return null
	})
	d.lookup("pg_partition_root(regclass) regclass", func(c call) types.Value {
		if lineage := c.lineage(c.args[0].OID()); lineage != nil {
			return oid(lineage[len(lineage)-1])
		}
		return null
	})
	d.set("pg_partition_tree(rootrelid regclass) setof (relid regclass, parentrelid regclass, isleaf bool, level int4) stable", func(c call) (rows [][]types.Value, _ error) {
		root := c.args[0].OID()
		if c.lineage(root) == nil {
			return nil, nil
		}
		for _, r := range c.view.WithPartitions(c.view.Object(root).(*catalog.Relation)) {
			for _, id := range append(each(r.Indexes, func(x *catalog.Index) catalog.OID { return x.OID }), r.OID) {
				lineage := append(c.lineage(id), 0)
				if level := slices.Index(lineage, root); level >= 0 {
					rows = append(rows, []types.Value{oid(id), when(lineage[1] != 0, oid(lineage[1])), boolean(r.Partitioning == nil), integer(level)})
				}
			}
		}
		return rows, nil
	})
}

func declareSizes(d declarer) {
	sizeOf := func(signature string, rows, indexes bool) {
		d.function(signature+" int8 volatile", func(c call) (types.Value, error) {
			r, ok := c.view.Object(c.args[0].OID()).(*catalog.Relation)
			if !ok {
				return null, nil
			}
			ids := slices.DeleteFunc(r.StorageIDs(), func(id catalog.StorageID) bool {
				if x := r.Index(c.args[0].OID()); x != nil {
					return !rows || id != x.Storage || id == r.Storage
				}
				return r.Virtual || !choose(id == r.Storage, rows, indexes)
			})
			size, err := c.size(c.ctx, r, ids...)
			return integer(size), err
		})
	}
	sizeOf("pg_relation_size pg_table_size(regclass)", true, false)
	sizeOf("pg_indexes_size(regclass)", false, true)
	sizeOf("pg_total_relation_size(regclass)", true, true)
	databaseSize := func(c call) (types.Value, error) {
		object, err := c.objectArg(0, "database")
		if object == nil || err != nil {
			return null, err
		}
		if err := c.view.Check(object, catalog.Connect); err != nil {
			return null, err
		}
		var total int64
		for _, schema := range c.view.Children(object.Head().OID) {
			for _, r := range catalog.List[*catalog.Relation](c.view.Snapshot, catalog.Relations, schema.Head().OID) {
				size, err := c.size(c.ctx, r, choose(r.Virtual, nil, r.StorageIDs())...)
				if err != nil {
					return null, err
				}
				total += size
			}
		}
		return integer(total), nil
	}
	d.function("pg_database_size(name) int8 volatile", databaseSize)
	d.function("pg_database_size(oid) int8 volatile", databaseSize)
}
