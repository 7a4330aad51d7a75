package ddl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// onlineRows is the size from which a table is changed online without being asked to.
	onlineRows = 10000
	// patience bounds how long writers queue behind a request to pause them, and rest is how long they then run.
	patience, rest = 60 * time.Millisecond, 200 * time.Millisecond
	// A build keeps the writers paused to its end once no more than fewNotes are left, or if it is still behind after mostRounds.
	fewNotes, mostRounds = 500, 100
)

var errImpatient = errors.New("the table's writers did not finish in time")

// pause locks tables against their writers, until resume is called or the transaction ends. While an open transaction keeps
// that from being granted, it withdraws the request again and again. At last it insists, as only a lasting request can show a deadlock.
func (s *Session) pause(ctx context.Context, mode txn.ObjectMode, tables ...*catalog.Relation) (resume func(), err error) {
	const tries = 200
	point := s.tables.Savepoint()
	resume = func() { s.tables.RollbackTo(point) }
	lock := func(ctx context.Context) error {
		for _, r := range tables {
			if err := s.view.Txn().LockObject(ctx, txn.Object{Class: catalog.ObjectClass, ID: uint64(r.OID)}, mode, txn.Block); err != nil {
				return err
			}
		}
		return nil
	}
	for try := 1; ; try++ {
		brief, cancel := context.WithTimeoutCause(ctx, patience, errImpatient)
		if try == tries {
			brief = ctx
		}
		err := lock(brief)
		if cancel(); err == nil {
			return resume, s.view.Refresh(ctx)
		} else if !errors.Is(err, errImpatient) {
			return nil, err
		}
		resume()
		s.tables.Meter.Start(table.Waiting, tables[0], s.tables.Meter.Read().Index)
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// online reports whether r is to be changed without blocking its writers (S3).
func (s *Session) online(ctx context.Context, r *catalog.Relation, asked bool) (bool, error) {
	if s.host.InBlock() || r.Kind != catalog.KindTable || r.Storage == 0 || r.Persistence == catalog.Temporary {
		return false, nil
	}
	if asked {
		return true, nil
	}
	rows, err := s.tables.Count(ctx, r.Storage, onlineRows)
	return rows == onlineRows, err
}

// beginOnline keeps other schema changes off a table, and sees that nothing is left on it if the statement fails.
func (s *Session) beginOnline(ctx context.Context, r *catalog.Relation) (*catalog.Relation, error) {
	// The snapshot keeps the storage that the statement fills from being taken for abandoned.
	if _, err := s.view.Txn().Snapshot(ctx); err != nil {
		return nil, err
	}
	// If this fails, the Janitor tries again.
	s.view.AtEnd(func() { _ = abandon(context.WithoutCancel(ctx), s.view.Catalog(), r.OID) })
	return lockObject(ctx, s, r, gentle)
}

// publish has the writers of a table, who are paused, keep to a change from now on. It commits
// that at once and by itself, in place of whatever else is unfinished, and then resumes them.
func (s *Session) publish(ctx context.Context, r *catalog.Relation, resume func(), change func(*draft) error) error {
	t, err := s.edit(ctx, r)
	if err == nil {
		t.Abandon()
		err = change(t)
	}
	if err == nil {
		err = s.view.Catalog().Aside(ctx, func(v *catalog.View) error {
			if t.Watch != nil {
				if t.Watch.Storage, err = v.NewStorage(ctx); err != nil {
					return err
				}
			}
			return v.Put(ctx, t.Relation)
		})
	}
	if resume(); err != nil {
		return err
	}
	return s.view.Refresh(ctx)
}

// buildOnline fills new storage for indexes of r. It returns with the writers paused, and the indexes complete.
func (s *Session) buildOnline(ctx context.Context, r *catalog.Relation, mode txn.ObjectMode, indexes ...*catalog.Index) (rows int64, err error) {
	var columns []int
	for _, x := range indexes {
		if x.Storage, err = s.view.NewStorage(ctx); err != nil {
			return 0, err
		}
		for _, key := range append(slices.Clip(x.Keys), catalog.IndexKey{Expr: x.Predicate}) {
			if columns = append(columns, usedColumns(r, key.Expr)...); key.Column != 0 {
				columns = append(columns, key.Column)
			}
			if err := s.lockUsed(ctx, key.Expr); err != nil {
				return 0, err
			}
		}
	}
	defer s.view.Maintain(r.Owner)()
	if err := s.tables.PurgeAside(ctx, r); err != nil {
		return 0, err
	}
	build, err := s.tables.NewBuild(ctx, r, indexes)
	if err != nil {
		return 0, err
	}
	defer build.Close()
	s.tables.Meter.Start(table.Waiting, r, indexes[0].Name)
	var notes catalog.StorageID
	for round := 0; ; round++ {
		resume, err := s.pause(ctx, mode, r)
		if err == nil {
			err = build.Mark(ctx)
		}
		if err != nil {
			return 0, err
		}
		if round > 0 {
			if behind, err := s.tables.Count(ctx, notes, fewNotes); err != nil {
				return 0, err
			} else if behind < fewNotes || round == mostRounds {
				return rows, build.CatchUp(ctx, notes)
			}
		}
		watch := &catalog.Watch{Columns: columns}
		if err := s.publish(ctx, r, resume, func(t *draft) error { t.Watch = watch; return nil }); err != nil {
			return 0, err
		}
		if round == 0 {
			rows, err = build.Load(ctx)
		} else {
			err = build.CatchUp(ctx, notes)
		}
		if notes = watch.Storage; err != nil {
			return 0, err
		}
	}
}

// lockUsed keeps what an expression, which may be nil, names from being renamed before the expression is stored.
func (s *Session) lockUsed(ctx context.Context, e *catalog.Expr) error {
	for _, ref := range cmp.Or(e, &catalog.Expr{}).Uses {
		if object := s.view.Object(ref.OID); object != nil {
			if err := s.view.Lock(ctx, object.Head().OID, txn.AccessShare, txn.Block); err != nil {
				return err
			}
		}
	}
	return nil
}

// addIndexOnline adds an index, and its unique constraint if c is not nil.
func (s *Session) addIndexOnline(ctx context.Context, r *catalog.Relation, x *catalog.Index, c *catalog.Constraint) (err error) {
	if r, err = s.beginOnline(ctx, r); err != nil {
		return err
	}
	if err := s.nameIndex(ctx, &draft{Relation: r}, x, c); err != nil {
		return err
	}
	rows, err := s.buildOnline(ctx, r, txn.Share, x)
	if err != nil {
		return err
	}
	return s.alter(ctx, r, func(t *draft) error {
		t.Watch, t.Rows, t.Analyzed = nil, rows, t.Analyzed || rows > 0
		return s.appendIndex(ctx, t, x, c)
	})
}

// reindexOnline gives indexes new storage.
func (s *Session) reindexOnline(ctx context.Context, r *catalog.Relation, wanted func(*catalog.Index) bool) (err error) {
	if r, err = s.beginOnline(ctx, r); err != nil {
		return err
	}
	var indexes []*catalog.Index
	for _, x := range r.Indexes {
		if wanted(x) {
			indexes = append(indexes, new(*x))
		}
	}
	if indexes == nil {
		return nil
	}
	if _, err := s.buildOnline(ctx, r, s.rebuildLock(r), indexes...); err != nil {
		return err
	}
	return s.alter(ctx, r, func(t *draft) error {
		for _, x := range indexes {
			t.Index(x.OID).Storage, t.Index(x.OID).Invalid = x.Storage, false
		}
		t.Watch = nil
		return nil
	})
}

// alterOnline runs an ALTER TABLE that only adds one constraint to a large table, and reports whether it is such.
func (s *Session) alterOnline(ctx context.Context, n *pg.AlterTableStmt) (done bool, err error) {
	cmd := n.Cmds[0].GetAlterTableCmd()
	c := cmd.Def.GetConstraint()
	unique := c.GetContype() == pg.ConstrType_CONSTR_UNIQUE && c.Indexname == "" && !c.Deferrable
	// A key that is still being tested must not change rows, as it may turn out never to have existed.
	const noAction, restrict = "a", "r"
	onlyRefuses := func(action string) bool { return action == noAction || action == restrict }
	foreign := c.GetContype() == pg.ConstrType_CONSTR_FOREIGN && onlyRefuses(c.FkDelAction) && onlyRefuses(c.FkUpdAction)
	checked := (c.GetContype() == pg.ConstrType_CONSTR_CHECK || foreign) && !c.SkipValidation
	adds := cmd.Subtype == pg.AlterTableType_AT_AddConstraint && (unique || checked) || cmd.Subtype == pg.AlterTableType_AT_SetNotNull
	if !adds || len(n.Cmds) > 1 || s.host.InBlock() {
		return false, nil
	}
	// The weak lock is given back if the usual way is taken: two that both wanted a stronger one would deadlock.
	point := s.tables.Savepoint()
	oid, err := s.lockAltered(ctx, n.Relation, n.Objtype, txn.AccessShare)
	r := s.view.RelationByOID(oid)
	if r != nil && err == nil {
		done, err = s.online(ctx, r, false)
	}
	switch {
	case err != nil || !done:
		// The usual way meets the same error, if there is one.
		s.tables.RollbackTo(point)
		return false, nil
	case unique:
		x, err := s.keyIndex(ctx, r, c, c.Conname)
		if err != nil {
			return true, err
		}
		return true, s.addIndexOnline(ctx, r, x, &catalog.Constraint{Kind: catalog.Unique})
	}
	return true, s.constrainOnline(ctx, r, cmd)
}

// constrainOnline first has the writers keep to a check, a foreign key or NOT NULL, and then tests the rows that are there.
func (s *Session) constrainOnline(ctx context.Context, r *catalog.Relation, cmd *pg.AlterTableCmd) (err error) {
	if r, err = s.beginOnline(ctx, r); err != nil {
		return err
	}
	paused, n := []*catalog.Relation{r}, proto.CloneOf(cmd.Def.GetConstraint())
	if n.GetPktable() != nil {
		parent, err := s.lockRelation(ctx, n.Pktable, txn.AccessShare, anyone)
		if err != nil {
			return err
		}
		paused = append(paused, s.view.WithPartitions(parent)...)
	}
	resume, err := s.pause(ctx, txn.ShareRowExclusive, paused...)
	if err != nil {
		return err
	}
	var column *catalog.Column
	var constraint *catalog.Constraint
	err = s.publish(ctx, r, resume, func(t *draft) (err error) {
		if n == nil {
			if column, err = columnNamed(t.Relation, cmd.Name); err == nil {
				column.PendingNotNull = true
			}
			return err
		}
		n.SkipValidation = true
		if err = s.addConstraints(ctx, t, []*pg.Constraint{n}); err == nil {
			constraint = t.Constraints[len(t.Constraints)-1]
			constraint.Pending = true
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.alter(ctx, r, func(t *draft) error {
		if column != nil {
			t.Columns[column.Num-1].PendingNotNull = false
			return s.setNotNull(ctx, t, t.Columns[column.Num-1], cmd)
		}
		return s.validateConstraint(ctx, t, &pg.AlterTableCmd{Name: constraint.Name})
	})
}
