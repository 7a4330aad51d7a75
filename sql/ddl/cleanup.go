package ddl

import (
	"context"
	"errors"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/txn"
)

// A Janitor removes what the sessions of a node that crashed have left in the catalog: the watches
// and pending constraints of online changes, and temporary objects. Every node runs one.
type Janitor struct {
	Catalog *catalog.Catalog

	// leftovers are those that may be in the catalog that was last looked through.
	seen      *catalog.Snapshot
	leftovers []catalog.Object
	swept     bool
}

// Sweep makes one round. Whatever a session still holds its lock on is left alone.
func (j *Janitor) Sweep(ctx context.Context) error {
	snapshot, err := j.Catalog.Snapshot(ctx)
	if err != nil {
		return err
	}
	if snapshot != j.seen {
		j.seen, j.leftovers = snapshot, slices.DeleteFunc(snapshot.Descendants(snapshot.Children(0)...), func(object catalog.Object) bool {
			r, isRelation := object.(*catalog.Relation)
			schema, isSchema := object.(*catalog.Schema)
			return !(isRelation && r.Unfinished() || isSchema && schema.TempNode != 0)
		})
	}
	var failures []error
	for _, object := range j.leftovers {
		if schema, ok := object.(*catalog.Schema); ok {
			err = j.dropOrphan(ctx, schema)
		} else {
			err = abandon(ctx, j.Catalog, object.Head().OID)
		}
		if !errors.Is(err, txn.ErrLockUnavailable) {
			failures = append(failures, err)
		}
	}
	err = errors.Join(failures...)
	j.swept = j.swept || err == nil
	return err
}

func aside(ctx context.Context, c *catalog.Catalog, f func(*Session) error) error {
	return c.Aside(ctx, func(v *catalog.View) error { return f(&Session{view: v, tables: table.NewSession(v, nil, nil)}) })
}

// dropOrphan drops a temporary schema whose node is down, or has just started.
func (j *Janitor) dropOrphan(ctx context.Context, schema *catalog.Schema) error {
	db := j.Catalog.DB()
	if db.Reachable(schema.TempNode) && (j.swept || schema.TempNode != db.NodeID()) {
		return nil
	}
	return aside(ctx, j.Catalog, func(s *Session) error {
		if err := s.view.LockOrphan(ctx, schema); err != nil {
			return err
		}
		_, err := s.dropQuietly(ctx, []catalog.Ref{{OID: schema.OID}}, pg.DropBehavior_DROP_CASCADE)
		return err
	})
}

// abandon undoes what an online change has published of a table, unless such a change is under way.
func abandon(ctx context.Context, c *catalog.Catalog, oid catalog.OID) error {
	return aside(ctx, c, func(s *Session) error {
		unfinished := func() bool { r := s.view.RelationByOID(oid); return r != nil && r.Unfinished() }
		if !unfinished() {
			return nil
		}
		if err := s.view.Lock(ctx, oid, gentle, txn.NoWait); err != nil || !unfinished() {
			return err
		}
		r := s.view.RelationByOID(oid)
		for _, pending := range r.Constraints {
			// Writers look a foreign key up as they go, so it must not vanish under them.
			if pending.Pending && pending.References != nil {
				if _, err := s.pause(ctx, txn.Share, append(s.view.WithPartitions(s.view.RelationByOID(pending.References.Table)), r)...); err != nil {
					return err
				}
			}
		}
		return s.alter(ctx, r, func(t *draft) error { t.Abandon(); return nil })
	})
}

// BeforeCommit carries out the ON COMMIT clauses of temporary tables. Call it before each commit, outside any statement.
func (s *Session) BeforeCommit(ctx context.Context) error {
	if !s.actsOnCommit || s.view.TempSchema() == nil {
		return nil
	}
	if err := s.tables.CheckDeferred(ctx); err != nil {
		return err
	}
	return s.tables.Statement(ctx, func() error {
		var dropped []catalog.Ref
		for _, r := range catalog.List[*catalog.Relation](s.view.Snapshot, catalog.Relations, s.view.TempSchema().OID) {
			switch {
			case r.OnCommit == catalog.DropTable:
				dropped = append(dropped, catalog.Ref{OID: r.OID})
			case r.OnCommit == catalog.DeleteRows && r.Storage != 0:
				if err := s.deleteRowsOnCommit(ctx, r); err != nil {
					return err
				}
			}
		}
		_, err := s.dropQuietly(ctx, dropped, pg.DropBehavior_DROP_CASCADE)
		return err
	})
}

func (s *Session) deleteRowsOnCommit(ctx context.Context, r *catalog.Relation) error {
	for _, child := range s.view.Referencing(r.OID) {
		if child.OnCommit != catalog.DeleteRows {
			return pgerr.Unsupported("a foreign key from %q to %q, whose ON COMMIT settings differ,", child.Name, r.Name)
		}
	}
	if empty, err := s.tables.IsEmpty(ctx, r, txn.Latest); err != nil || empty {
		return err
	}
	return s.empty(ctx, r, false)
}

// DropTemporary drops the session's temporary objects, for DISCARD and when it ends. It runs inside a statement.
func (s *Session) DropTemporary(ctx context.Context) error {
	schema := s.view.TempSchema()
	if schema == nil {
		return nil
	}
	_, err := s.dropQuietly(ctx, []catalog.Ref{{OID: schema.OID}}, pg.DropBehavior_DROP_CASCADE)
	return err
}
