// Package expiry decides when, and on which node, the rows of tables with expire_at are deleted. docs/expiry.md describes it.
package expiry

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/txn"
)

const (
	every = 2 * time.Second
	// turnLength is how long one table is worked on at a time. It is well within what DROP DATABASE waits for a session to leave.
	turnLength = 500 * time.Millisecond
	// searchRest is how many times longer than a pass spent on finding rows the wait for the next is.
	searchRest = 100
	// retryAfter follows an error, which may be one that every try meets.
	retryAfter = 10 * time.Second
)

// A Reaper deletes expired rows. Every node has one, and that of the first live node works.
type Reaper struct {
	Catalog *catalog.Catalog
	Logger  *slog.Logger
	// Visit calls work in a session of a role, as the expressions of indexes may call any function.
	Visit func(database, role catalog.OID, work func(Transact) error) error

	seen   *catalog.Snapshot
	passes map[catalog.OID]*pass
}

// Transact runs a statement in a transaction of its own, and commits.
type Transact func(statement func(context.Context, *table.Session) error) error

type pass struct {
	table.Purge
	due time.Time
}

// Run works until ctx ends.
func (r *Reaper) Run(ctx context.Context) {
	for pause := every; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		// With a backlog it works half of the time.
		if pause = every; r.onDuty() && r.round(ctx) {
			pause = min(time.Since(began), every)
		}
	}
}

// onDuty may be true on several nodes while links are cut. They then skip each other's rows.
func (r *Reaper) onDuty() bool {
	for node := uint32(1); node < r.Catalog.DB().NodeID(); node++ {
		if r.Catalog.DB().Reachable(node) {
			return false
		}
	}
	return true
}

// round gives a turn to each table that is due, and reports whether any needs another.
func (r *Reaper) round(ctx context.Context) (more bool) {
	snapshot, err := r.Catalog.Snapshot(ctx)
	if err != nil {
		r.Logger.Debug("cannot look for expiring tables; will try again", "error", err)
		return false
	}
	if snapshot != r.seen {
		r.survey(snapshot)
	}
	for _, oid := range slices.Sorted(maps.Keys(r.passes)) {
		p, relation := r.passes[oid], snapshot.RelationByOID(oid)
		if time.Now().Before(p.due) {
			continue
		}
		switch unfinished, err := r.turn(relation, p); {
		case err != nil:
			if ctx.Err() == nil && !errors.Is(err, txn.ErrLockUnavailable) {
				r.Logger.Warn("cannot delete expired rows; will try again", "table", relation.Name, "error", err)
			}
			*p = pass{due: time.Now().Add(retryAfter)}
		case unfinished:
			more = true
		default:
			*p = pass{due: time.Now().Add(searchRest * p.Searched)}
		}
	}
	return more
}

func (r *Reaper) survey(snapshot *catalog.Snapshot) {
	before := r.passes
	r.seen, r.passes = snapshot, map[catalog.OID]*pass{}
	for _, object := range snapshot.Descendants(snapshot.Children(0)...) {
		if t, ok := object.(*catalog.Relation); ok && t.ExpireAt != 0 && t.Persistence != catalog.Temporary {
			if r.passes[t.OID] = before[t.OID]; before[t.OID] == nil {
				r.passes[t.OID] = &pass{}
			}
		}
	}
}

func (r *Reaper) turn(t *catalog.Relation, p *pass) (more bool, err error) {
	step := func(ctx context.Context, tables *table.Session) (err error) {
		if err = tables.View.Lock(ctx, t.OID, txn.RowExclusive, txn.NoWait); err == nil {
			more, err = p.Step(ctx, tables, tables.View.RelationByOID(t.OID))
		}
		return err
	}
	p.Background, more = true, true
	err = r.Visit(r.seen.Object(t.Parent).Head().Parent, t.Owner, func(transact Transact) (err error) {
		for start := time.Now(); more && err == nil && time.Since(start) < turnLength; {
			err = transact(step)
		}
		return err
	})
	return more, err
}
