package ddl

import (
	"context"
	"errors"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// onlineRows is the size from which an index is built online without being asked to.
	onlineRows = 10000
	// patience bounds how long writers queue behind a request to pause them, and rest is how long they then run.
	patience, rest = 100 * time.Millisecond, 200 * time.Millisecond
)

var errImpatient = errors.New("the table's writers did not finish in time")

// pauseWriters takes a Share lock. While an open transaction keeps that from being granted, it withdraws
// the request again and again. At last it insists, as only a lasting request can show a deadlock.
func (s *Session) pauseWriters(ctx context.Context, table catalog.OID) error {
	const tries = 200
	for range tries {
		brief, cancel := context.WithTimeoutCause(ctx, patience, errImpatient)
		err := s.view.Lock(brief, table, txn.Share, txn.Block)
		if cancel(); !errors.Is(err, errImpatient) {
			return err
		}
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return s.view.Lock(ctx, table, txn.Share, txn.Block)
}

// buildsOnline reports whether an index on r is to be built without blocking its writers.
func (s *Session) buildsOnline(ctx context.Context, r *catalog.Relation, x *catalog.Index, asked bool) (bool, error) {
	if s.host.InBlock() || r.Kind != catalog.KindTable || r.Persistence == catalog.Temporary || !x.Stored() {
		return false, nil
	}
	if asked {
		return true, nil
	}
	rows, err := s.tables.Count(ctx, r, onlineRows)
	return rows == onlineRows, err
}

// watch commits a watch on the columns that an index reads, in a transaction of its own.
func (s *Session) watch(ctx context.Context, r *catalog.Relation, x *catalog.Index) (*catalog.Watch, error) {
	watch := &catalog.Watch{Node: s.view.Catalog().DB().NodeID(), Columns: usedColumns(r, x.Predicate)}
	for _, key := range x.Keys {
		if watch.Columns = append(watch.Columns, usedColumns(r, key.Expr)...); key.Column != 0 {
			watch.Columns = append(watch.Columns, key.Column)
		}
	}
	// Every writer after the pause finds the watch. Going back to the savepoint ends the pause.
	defer s.view.Txn().RollbackTo(s.view.Txn().Savepoint())
	if err := s.pauseWriters(ctx, r.OID); err != nil {
		return nil, err
	}
	return watch, s.view.Catalog().Aside(ctx, func(v *catalog.View) (err error) {
		if watch.Storage, err = v.NewStorage(ctx); err != nil {
			return err
		}
		return v.SetWatch(ctx, r.OID, watch)
	})
}

// createIndexOnline adds an index to a table that the transaction has locked only against changes of its columns (S3).
func (s *Session) createIndexOnline(ctx context.Context, r *catalog.Relation, x *catalog.Index) (err error) {
	if r, err = lockObject(ctx, s, r, gentle); err != nil {
		return err
	}
	watch, err := s.watch(ctx, r, x)
	if err != nil {
		return err
	}
	// Whatever comes of the build, the writers must stop taking notes.
	s.view.AtEnd(func() { s.view.Catalog().DropWatch(context.WithoutCancel(ctx), r.OID, watch.Storage) })
	return s.alter(ctx, r, func(t *draft) error {
		t.fill = func(x *catalog.Index) (int64, error) {
			return s.tables.BuildIndexOnline(ctx, t.Relation, x, func() error { return s.pauseWriters(ctx, t.OID) })
		}
		err := s.addIndex(ctx, t, x, nil)
		t.Watch = nil
		return err
	})
}

// CleanUp removes what sessions of this node left behind when it last stopped:
// temporary objects, and the watches of index builds. Call it before serving clients.
func CleanUp(ctx context.Context, c *catalog.Catalog) error {
	return c.Aside(ctx, func(v *catalog.View) error {
		node := c.DB().NodeID()
		for _, object := range v.Descendants(v.Children(0)...) {
			var err error
			switch o := object.(type) {
			case *catalog.Relation:
				if o.Watch != nil && o.Watch.Node == node {
					err = v.SetWatch(ctx, o.OID, nil)
				}
			case *catalog.Schema:
				if o.TempNode == node {
					s := &Session{view: v, tables: table.NewSession(v, nil, nil)}
					_, err = s.dropQuietly(ctx, []catalog.Ref{{OID: o.OID}}, pg.DropBehavior_DROP_CASCADE)
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
