package ddl

import (
	"context"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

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
