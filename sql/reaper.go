package sql

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/txn"
)

const (
	reapEvery = 2 * time.Second
	// reapTurn is how long one table is worked on at a time. It is well within what DROP DATABASE waits for a session to leave.
	reapTurn = 500 * time.Millisecond
	// searchRest is how many times longer than a pass spent on finding rows the wait for the next is.
	searchRest = 100
	// reapRetry follows an error, which may be one that every try meets.
	reapRetry = 10 * time.Second
)

// A reaper deletes expired rows in the background. Every node has one, and that of the first live node works.
type reaper struct {
	*Engine
	seen   *catalog.Snapshot
	passes map[catalog.OID]*reapPass
}

type reapPass struct {
	table.Purge
	due time.Time
}

func (e *Engine) reap() {
	r := &reaper{Engine: e, passes: map[catalog.OID]*reapPass{}}
	for pause := reapEvery; ; {
		select {
		case <-e.ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		// With a backlog it works half of the time.
		if pause = reapEvery; r.onDuty() && r.round() {
			pause = min(time.Since(began), reapEvery)
		}
	}
}

// onDuty may be true on several nodes while links are cut. They then skip each other's rows.
func (r *reaper) onDuty() bool {
	for node := uint32(1); node < r.db.NodeID(); node++ {
		if r.db.Reachable(node) {
			return false
		}
	}
	return true
}

// round gives a turn to each table that is due, and reports whether any needs another.
func (r *reaper) round() (more bool) {
	snapshot, err := r.catalog.Snapshot(r.ctx)
	if err != nil {
		r.config.Logger.Debug("cannot look for expiring tables; will try again", "error", err)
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
			if r.ctx.Err() == nil && !errors.Is(err, txn.ErrLockUnavailable) {
				r.config.Logger.Warn("cannot delete expired rows; will try again", "table", relation.Name, "error", err)
			}
			*p = reapPass{due: time.Now().Add(reapRetry)}
		case unfinished:
			more = true
		default:
			*p = reapPass{due: time.Now().Add(searchRest * p.Searched)}
		}
	}
	return more
}

func (r *reaper) survey(snapshot *catalog.Snapshot) {
	before := r.passes
	r.seen, r.passes = snapshot, map[catalog.OID]*reapPass{}
	for _, object := range snapshot.Descendants(snapshot.Children(0)...) {
		if t, ok := object.(*catalog.Relation); ok && t.ExpireAt != 0 && t.Persistence != catalog.Temporary {
			if r.passes[t.OID] = before[t.OID]; before[t.OID] == nil {
				r.passes[t.OID] = &reapPass{}
			}
		}
	}
}

// turn works in a session of the table's owner, as the expressions of indexes may call any function.
func (r *reaper) turn(t *catalog.Relation, p *reapPass) (more bool, err error) {
	view, err := r.catalog.Visit(r.ctx, r.seen.Object(t.Parent).Head().Parent, t.Owner)
	if err != nil {
		return false, err
	}
	s := newSession(r.Engine, noClient{}, view, ConnectOptions{Uncounted: true})
	defer s.Close()
	defer func() {
		if panicked := recover(); panicked != nil {
			err = s.Recover(panicked)
		}
	}()
	p.Background, more = true, true
	for start := time.Now(); more && err == nil && time.Since(start) < reapTurn; {
		s.begin(now())
		err = s.within(classCommand, func() (err error) {
			more, err = purgeStep(s.Context(), s.tables, t.OID, &p.Purge)
			return err
		})
		if err == nil {
			err = s.commit()
		}
	}
	return more, err
}

func purgeStep(ctx context.Context, tables *table.Session, oid catalog.OID, p *table.Purge) (more bool, _ error) {
	if err := tables.View.Lock(ctx, oid, txn.RowExclusive, txn.NoWait); err != nil {
		return false, err
	}
	return p.Step(ctx, tables, tables.View.RelationByOID(oid))
}

// noClient is the client of a session that runs no client's statements, and so has no rows to send.
type noClient struct{ Client }

func (noClient) Notice(settings.Severity, *pgerr.Error) {}
func (noClient) Full() bool                             { return false }
func (noClient) Offset() int64                          { return 0 }
func (noClient) Retract(int64)                          {}
func (noClient) Wake(bool)                              {}
