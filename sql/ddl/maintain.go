package ddl

import (
	"context"
	"errors"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) truncate(ctx context.Context, n *pg.TruncateStmt) error {
	var doomed []*catalog.Relation
	has := func(r *catalog.Relation) bool {
		return slices.ContainsFunc(doomed, func(other *catalog.Relation) bool { return other.OID == r.OID })
	}
	for _, node := range n.Relations {
		r, err := s.lockRelation(ctx, node.GetRangeVar(), exclusive, s.having(catalog.Truncate))
		switch {
		case err != nil:
			return err
		case !r.IsTable():
			return wrongKind(r.Name, "table")
		case r.Partitioning != nil && !node.GetRangeVar().Inh:
			return pgerr.New(pgerr.WrongObjectType, "cannot truncate only a partitioned table")
		case !has(r):
			doomed = append(doomed, r)
		}
	}
	add := func(r *catalog.Relation) error {
		r, err := lockObject(ctx, s, r, exclusive)
		if !has(r) {
			doomed = append(doomed, r)
		}
		return err
	}
	for i := 0; i < len(doomed); i++ {
		for _, partition := range s.view.Partitions(doomed[i].OID) {
			if err := add(partition); err != nil {
				return err
			}
		}
		for _, child := range s.view.ReferencingRows(doomed[i]) {
			if n.Behavior == pg.DropBehavior_DROP_CASCADE && !has(child) {
				s.notice(pgerr.SuccessfulCompletion, "truncate cascades to table %q", child.Name)
				if err := errors.Join(s.view.Check(child, catalog.Truncate), add(child)); err != nil {
					return err
				}
			}
		}
	}
	for _, r := range doomed {
		if child := first(s.view.ReferencingRows(r), func(child *catalog.Relation) bool { return !has(child) }); child != nil {
			return pgerr.New(pgerr.FeatureNotSupported, "cannot truncate a table referenced in a foreign key constraint").
				WithDetail("Table %q references %q.", child.Name, r.Name).
				WithHint("Truncate table %q at the same time, or use TRUNCATE ... CASCADE.", child.Name)
		}
	}
	return s.emptyAll(ctx, doomed, n.RestartSeqs)
}

// emptyAll empties tables between their BEFORE and AFTER TRUNCATE triggers.
func (s *Session) emptyAll(ctx context.Context, tables []*catalog.Relation, restart bool) error {
	for _, r := range tables {
		if err := s.checkIdle(r, "TRUNCATE"); err != nil {
			return err
		}
	}
	for _, r := range tables {
		if r.Triggers == nil {
			continue
		}
		w, err := s.tables.NewWriter(ctx, r)
		if err != nil {
			return err
		}
		if err := errors.Join(w.Open(ctx, catalog.OnTruncate, nil), w.Close(ctx)); err != nil {
			return err
		}
	}
	for i, r := range tables {
		// The descriptor must be the one that is replaced, and a trigger may have changed it.
		if tables[i] = s.view.RelationByOID(r.OID); tables[i] == nil {
			return catalog.UndefinedRelation(catalog.Name{Name: r.Name})
		}
		if err := s.empty(ctx, r, restart); err != nil {
			return err
		}
	}
	return s.reunite(ctx, tables)
}

func (s *Session) empty(ctx context.Context, r *catalog.Relation, restart bool) error {
	if restart {
		err := s.updateSequences(ctx, r.OID, func(sequence *catalog.Relation) error {
			if err := s.view.CheckOwner(sequence); err != nil {
				return err
			}
			return s.changeSequence(ctx, sequence, map[string]*pg.DefElem{"restart": {}})
		})
		if err != nil {
			return err
		}
	}
	if r.Partitioning != nil {
		return nil
	}
	return update(ctx, s, r, func(r *catalog.Relation) error {
		if r.Truncations++; restart {
			r.Restarts++
		}
		return s.tables.RenewStorage(ctx, r)
	})
}

func (s *Session) maintains(r *catalog.Relation) error {
	if s.view.ActsAs(s.view.User(), r.Owner) {
		return nil
	}
	return s.view.Check(r, catalog.Maintain)
}

// storedIn lists the tables and materialized views of schemas, but for the temporary ones of other sessions.
func (s *Session) storedIn(schemas ...*catalog.Schema) []*catalog.Relation {
	var all []*catalog.Relation
	for _, schema := range schemas {
		if schema.TempNode == 0 || schema == s.view.TempSchema() {
			all = append(all, catalog.List[*catalog.Relation](s.view.Snapshot, catalog.Relations, schema.OID)...)
		}
	}
	return slices.DeleteFunc(all, func(r *catalog.Relation) bool { return r.Virtual || r.Storage == 0 })
}

var vacuumOptions = option.OneOf("analyze", "verbose", "full", "freeze", "disable_page_skipping", "skip_locked", "index_cleanup", "process_main",
	"process_toast", "truncate", "parallel", "skip_database_stats", "only_database_stats", "buffer_usage_limit")

// vacuum runs VACUUM or ANALYZE. The store collects old versions by itself, so all that is left to do is delete expired rows and count the others.
func (s *Session) vacuum(ctx context.Context, n *pg.VacuumStmt) (tag string, err error) {
	tag, analyze := "ANALYZE", !n.IsVacuumcmd
	if n.IsVacuumcmd {
		tag = "VACUUM"
		if err := s.alone(tag); err != nil {
			return "", err
		}
	}
	for _, node := range n.Options {
		switch opt := node.GetDefElem(); {
		case !vacuumOptions(opt.Defname):
			return "", pgerr.New(pgerr.SyntaxError, "unrecognized %s option %q", tag, opt.Defname)
		case opt.Defname == "analyze":
			if analyze, err = option.Bool(opt); err != nil {
				return "", err
			}
		}
	}
	var targets []*catalog.Relation
	if n.Rels == nil {
		targets = s.storedIn(s.view.Schemas()...)
	}
	for _, node := range n.Rels {
		r, err := s.lockRelation(ctx, node.GetVacuumRelation().Relation, txn.AccessShare, anyone)
		if err != nil {
			return "", err
		}
		if _, err := columnNumbers(r, node.GetVacuumRelation().VaCols); err != nil {
			return "", err
		}
		targets = append(targets, s.view.WithPartitions(r)...)
	}
	for _, r := range targets {
		switch {
		case !s.view.ActsAs(s.view.User(), s.view.Database().Owner) && s.maintains(r) != nil:
			s.warn(pgerr.Warning, "permission denied to vacuum or analyze %q, skipping it", r.Name)
		case !r.Virtual && r.Storage != 0, r.Foreign != nil:
			if n.IsVacuumcmd && r.ExpireAt != 0 {
				err = s.purge(ctx, r)
			}
			if analyze && err == nil {
				err = s.analyze(ctx, r)
			}
			if err != nil {
				return "", err
			}
		}
	}
	return tag, nil
}

func (s *Session) purge(ctx context.Context, r *catalog.Relation) error {
	if _, err := s.view.OpenRelation(ctx, r.OID, txn.RowExclusive); err != nil {
		return err
	}
	return s.tables.Purge(ctx, r.OID)
}

func (s *Session) analyze(ctx context.Context, r *catalog.Relation) error {
	if err := s.view.Lock(ctx, r.OID, gentle, txn.Block); err != nil {
		return err
	}
	if r = s.view.RelationByOID(r.OID); r == nil {
		return nil
	}
	var rows int64
	var err error
	if r.Foreign != nil {
		rows, err = s.Foreign.Count(ctx, r)
	} else {
		rows, err = s.Statistics.Analyze(ctx, s.tables, r)
	}
	if err != nil {
		return err
	}
	return update(ctx, s, r, func(r *catalog.Relation) error {
		r.Rows, r.Analyzed = rows, true
		return nil
	})
}

func (s *Session) reindex(ctx context.Context, n *pg.ReindexStmt) error {
	var targets []*catalog.Relation
	var only catalog.OID
	concurrently, mode := slices.ContainsFunc(n.Params, func(p *pg.Node) bool { return p.GetDefElem().Defname == "concurrently" }), txn.Share
	if concurrently {
		mode = gentle
	}
	switch n.Kind {
	case pg.ReindexObjectType_REINDEX_OBJECT_INDEX, pg.ReindexObjectType_REINDEX_OBJECT_TABLE:
		oid, err := s.lockRange(ctx, n.Relation, mode, s.maintains)
		if err != nil {
			return err
		}
		r := s.view.Object(oid).(*catalog.Relation)
		if n.Kind == pg.ReindexObjectType_REINDEX_OBJECT_INDEX {
			only, err = oid, s.checkKind(oid, pg.ObjectType_OBJECT_INDEX)
		} else if r.Kind != catalog.KindMaterializedView {
			err = s.checkKind(oid, pg.ObjectType_OBJECT_TABLE)
		}
		if err != nil {
			return err
		}
		targets = s.view.WithPartitions(r)
	case pg.ReindexObjectType_REINDEX_OBJECT_SCHEMA:
		schema, err := s.view.Schema(n.Name)
		if err == nil && !s.view.ActsAs(s.view.User(), catalog.MaintainRole) {
			err = s.view.CheckOwner(schema)
		}
		if err != nil {
			return err
		}
		targets = s.storedIn(schema)
	default:
		if n.Name != "" && n.Name != s.view.Database().Name {
			return pgerr.New(pgerr.FeatureNotSupported, "can only reindex the currently open database")
		}
		if concurrently && n.Kind == pg.ReindexObjectType_REINDEX_OBJECT_SYSTEM {
			return errSystemReindex
		}
		if err := s.view.CheckOwner(s.view.Database()); err != nil || n.Kind == pg.ReindexObjectType_REINDEX_OBJECT_SYSTEM {
			return err
		}
		targets = s.storedIn(s.view.Schemas()...)
	}
	if n.Relation == nil || concurrently || targets[0].Partitioning != nil {
		if err := s.alone("REINDEX"); err != nil {
			return err
		}
	}
	if n.Relation != nil && concurrently && targets[0].Virtual {
		return errSystemReindex
	}
	for _, r := range targets {
		// The writers of a table stay paused from the end of its build until the commit, so only a lone one is built online.
		if err := s.rebuildIndexes(ctx, r, only, concurrently && len(targets) == 1); err != nil {
			return err
		}
	}
	return nil
}

var errSystemReindex = pgerr.New(pgerr.FeatureNotSupported, "cannot reindex system catalogs concurrently")

// rebuildIndexes rebuilds one secondary index of a table, or all if only is zero.
func (s *Session) rebuildIndexes(ctx context.Context, r *catalog.Relation, only catalog.OID, concurrently bool) error {
	wanted := func(x *catalog.Index) bool {
		repaired := x.Invalid && (!concurrently || x.OID == only)
		return (x.Storage != 0 || repaired) && x.Storage != r.Storage && (only == 0 || x.OID == only || x.Parent == only)
	}
	offline := func(x *catalog.Index) bool { return wanted(x) && x.Deferrable }
	if concurrently && r.Persistence != catalog.Temporary && !slices.ContainsFunc(r.Indexes, offline) {
		return s.reindexOnline(ctx, r, wanted)
	}
	r, err := lockObject(ctx, s, r, s.rebuildLock(r))
	if err != nil || r.Storage == 0 {
		return err
	}
	return s.alter(ctx, r, func(t *draft) error {
		for _, x := range t.Indexes {
			if wanted(x) {
				if err := s.fillIndex(ctx, t, x); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// rebuildLock also waits for the writers of a table's children, whose claims on its keys would stay behind in the old storage.
func (s *Session) rebuildLock(r *catalog.Relation) txn.ObjectMode {
	if slices.ContainsFunc(s.view.Lineage(r), func(parent *catalog.Relation) bool { return len(s.view.Referencing(parent.OID)) > 0 }) {
		return txn.Exclusive
	}
	return txn.Share
}

func (s *Session) lockTables(ctx context.Context, n *pg.LockStmt) error {
	if !s.host.InBlock() {
		return pgerr.New(pgerr.NoActiveSQLTransaction, "LOCK TABLE can only be used in transaction blocks")
	}
	mode, wait := txn.ObjectMode(n.Mode), txn.Block
	if n.Nowait {
		wait = txn.NoWait
	}
	needed := catalog.Maintain | catalog.Update | catalog.Delete | catalog.Truncate
	if mode <= txn.RowExclusive {
		needed |= catalog.Insert
	}
	if mode == txn.AccessShare {
		needed |= catalog.Select
	}
	for _, node := range n.Relations {
		name, err := s.view.RangeName(node.GetRangeVar())
		if err != nil {
			return err
		}
		oid, err := s.lockName(ctx, name, mode, wait, s.having(needed))
		if err == nil {
			r := s.view.RelationByOID(oid)
			if r == nil || !r.IsTable() && r.Kind != catalog.KindView {
				return pgerr.New(pgerr.WrongObjectType, "cannot lock relation %q", name.Name)
			}
			err = s.lockBeneath(ctx, r, node.GetRangeVar().Inh, needed, mode, wait, map[catalog.OID]bool{oid: true})
		}
		if errors.Is(err, txn.ErrLockUnavailable) {
			return pgerr.New(pgerr.LockNotAvailable, "could not obtain lock on relation %q", name.Name)
		} else if err != nil {
			return err
		}
	}
	if mode > txn.AccessShare {
		s.view.Txn().NoteExplicitLock()
	}
	return nil
}

// lockBeneath locks the partitions of a table, or the tables that a view reads.
func (s *Session) lockBeneath(ctx context.Context, r *catalog.Relation, partitions bool, needed catalog.Privilege, mode txn.ObjectMode, wait txn.Wait, seen map[catalog.OID]bool) error {
	var beneath []*catalog.Relation
	if partitions {
		beneath = s.view.Partitions(r.OID)
	}
	if r.Kind == catalog.KindView && r.Query != nil {
		role := r.Owner
		if r.SecurityInvoker() {
			role = s.view.User()
		}
		for _, ref := range r.Query.Uses {
			if used := s.view.RelationByOID(ref.OID); used != nil && (used.IsTable() || used.Kind == catalog.KindView) {
				if !s.view.Allowed(role, used, needed) {
					return pgerr.New(pgerr.InsufficientPrivilege, "permission denied for %s %s", used.Noun(), used.Name)
				}
				beneath = append(beneath, used)
			}
		}
	}
	for _, next := range beneath {
		if seen[next.OID] {
			continue
		}
		seen[next.OID] = true
		if err := s.view.Lock(ctx, next.OID, mode, wait); err != nil {
			return err
		}
		if err := s.lockBeneath(ctx, next, true, needed, mode, wait, seen); err != nil {
			return err
		}
	}
	return nil
}
