// Package subscribe copies the tables that another server publishes, and follows them. docs/subscriptions.md describes it.
//
// Invariants:
//   - 1: a commit of the publisher is applied whole, in the transaction that moves Progress past it, and so once.
//   - 2: the publisher is told of a position only once all before it is durable here.
//   - 3: a table is copied in one transaction, as of a position. The stream's commits before that pass it by.
package subscribe

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// A Local is a session in the subscription's database.
type Local interface {
	View() *catalog.View
	// Exec runs a statement with arguments as text, of which nil is NULL.
	Exec(statement string, args ...[]byte) error
	// Changed returns how many rows the last statement changed.
	Changed() int64
	// CopyFrom runs a COPY FROM STDIN.
	CopyFrom(statement string, data io.Reader) error
}

const (
	// longestBatch is how long commits that have already arrived may go on sharing one transaction.
	longestBatch = 50 * time.Millisecond
	confirmEvery = 250 * time.Millisecond
	// recordEvery is how often the position is stored while nothing is to be applied.
	recordEvery = time.Second
	// A publisher that has been silent for askAfter is asked to answer, and after silenceLimit given up.
	askAfter, silenceLimit = 5 * time.Second, time.Minute
)

// ErrChanged ends a worker whose subscription has been altered.
var ErrChanged = errors.New("the subscription has changed")

// A Worker runs a subscription, whose Lock its session holds.
type Worker struct {
	Subscription *catalog.Subscription
	Local        Local
	Session      uint64

	ctx      context.Context
	progress Progress // as it is stored
	copying  bool
	targets  map[types.OID]*target // by the publisher's OIDs
	inserts  inserts

	// received is the position before which all commits are applied, if not yet durable. current is that of the one under way, or zero.
	received, current                  types.LSN
	opened, confirmed, recorded, heard time.Time
}

// Run returns why the worker cannot go on. The session may then be in a transaction, which must be rolled back.
func (w *Worker) Run(ctx context.Context) error {
	w.ctx, w.targets = ctx, map[types.OID]*target{}
	if err := w.begin(); err != nil {
		return err
	}
	value, err := w.Local.View().Txn().Get(ctx, Key(w.Subscription.OID))
	if err == nil {
		w.progress, err = ReadProgress(value)
	}
	if err != nil {
		return err
	}
	if w.progress.Slot == w.Subscription.Slot {
		w.received = w.progress.LSN
	} else {
		for entry := range w.progress.Copied {
			w.progress.Copied[entry] = 1 // Another slot may be of another server, whose positions differ.
		}
	}
	if err := w.commit(); err != nil {
		return err
	}
	if err := w.copyTables(); err != nil {
		return err
	}
	return w.follow()
}

// Applying returns the position of the commit that the worker was applying, or zero.
func (w *Worker) Applying() types.LSN { return w.current }

// NoteFailure records what ended Run, once the session has rolled back.
func (w *Worker) NoteFailure(ctx context.Context, db *txn.DB, failure string) error {
	return db.Run(ctx, func(tx *txn.Txn) error {
		return updateProgress(ctx, tx, w.Subscription.OID, func(p *Progress) error {
			if p.LastError = failure; w.copying {
				p.CopyErrors++
			} else {
				p.ApplyErrors++
			}
			return nil
		})
	})
}

func (w *Worker) begin() error {
	if !w.opened.IsZero() {
		return nil
	}
	if err := w.Local.Exec("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"); err != nil {
		return err
	}
	w.opened = time.Now()
	view := w.Local.View()
	switch err := view.Refresh(w.ctx); {
	case err != nil:
		return err
	case view.Object(w.Subscription.OID) != catalog.Object(w.Subscription):
		return ErrChanged
	case !view.IsSuperuser(w.Subscription.Owner):
		return pgerr.New(pgerr.InsufficientPrivilege, "the owner of subscription %q is not a superuser", w.Subscription.Name)
	}
	return nil
}

// commit checks that no other worker has moved on meanwhile, as the lock may have been lost.
func (w *Worker) commit() error {
	next := w.progress
	next.LSN, next.Slot, next.Session, next.Time = w.received, w.Subscription.Slot, w.Session, datetime.FromTime(time.Now())
	err := updateProgress(w.ctx, w.Local.View().Txn(), w.Subscription.OID, func(p *Progress) error {
		if p.LSN != w.progress.LSN || p.Time != w.progress.Time {
			return txn.ErrSerialization
		}
		*p = next
		return nil
	})
	if err == nil {
		err = w.Local.Exec("COMMIT")
	}
	w.progress, w.opened, w.recorded = next, time.Time{}, time.Now()
	return err
}

func (w *Worker) connect() (*Upstream, error) {
	return Connect(w.ctx, w.Subscription.Connection, w.Subscription.Name)
}

// copyTables copies those that are new. The stream stands still meanwhile, so it is behind their position (invariant 3).
func (w *Worker) copyTables() error {
	copied, view := map[catalog.OID]types.LSN{}, w.Local.View()
	var wanted []*catalog.SubscribedTable
	for _, t := range w.Subscription.Tables {
		if lsn, done := w.progress.Copied[t.OID]; done {
			copied[t.OID] = lsn
		} else if t.Copy && view.RelationByOID(t.Table) != nil {
			wanted = append(wanted, t)
		}
	}
	if w.progress.Copied = copied; wanted == nil {
		return nil
	}
	w.copying = true
	upstream, err := w.connect()
	if err != nil {
		return err
	}
	defer upstream.Close()
	lsn, err := upstream.Freeze(fmt.Sprintf("spandrel_copy_%d_%016x", w.Subscription.OID, rand.Uint64()))
	if err != nil {
		return err
	}
	published, err := upstream.Tables(w.Subscription.Publications)
	if err != nil {
		return err
	}
	for _, t := range wanted {
		if err := w.begin(); err != nil {
			return err
		}
		r, err := view.OpenRelation(w.ctx, t.Table, txn.RowExclusive)
		if err != nil {
			return err
		}
		name := catalog.Name{Schema: view.NameOf(r.Parent), Name: r.Name}
		i := slices.IndexFunc(published, func(t *Table) bool { return t.Name == name })
		if i < 0 {
			return pgerr.New(pgerr.UndefinedTable, "table %q is not published", name.String()).WithHint("Use ALTER SUBSCRIPTION ... REFRESH PUBLICATION.")
		}
		if err := w.copyTable(upstream, published[i], r); err != nil {
			return err
		}
		w.progress.Copied = maps.Clone(w.progress.Copied)
		w.progress.Copied[t.OID] = lsn
		if err := w.commit(); err != nil {
			return err
		}
	}
	w.copying = false
	return nil
}

func (w *Worker) copyTable(upstream *Upstream, from *Table, r *catalog.Relation) error {
	columns := slices.Clone(from.columns)
	if columns == nil {
		for _, c := range r.LiveColumns() {
			columns = append(columns, c.Name)
		}
	}
	columns = slices.DeleteFunc(columns, func(name string) bool { return r.Column(name) != nil && r.Column(name).Generated })
	// The rows come one to a message, and a pipe would switch goroutines for each.
	data, pipe := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(pipe, 128<<10)
		err := upstream.copyTo(buffered, from, columns)
		if err == nil {
			err = buffered.Flush()
		}
		sent <- errors.Join(err, pipe.CloseWithError(err))
	}()
	defer w.actFor(r)()
	err := w.Local.CopyFrom(fmt.Sprintf("COPY %s (%s) FROM STDIN", w.nameOf(r), joined(columns, types.QuoteName, ", ")), data)
	return cmp.Or(err, data.Close(), <-sent)
}

// actFor has a table written as its owner, whose triggers and defaults must not run as a superuser.
func (w *Worker) actFor(r *catalog.Relation) (stop func()) {
	if w.Subscription.RunAsOwner {
		return func() {}
	}
	return w.Local.View().Maintain(r.Owner)
}

func (w *Worker) nameOf(r *catalog.Relation) string {
	return types.QuoteName(w.Local.View().NameOf(r.Parent)) + "." + types.QuoteName(r.Name)
}

func (w *Worker) follow() error {
	upstream, err := w.connect()
	if err != nil {
		return err
	}
	defer upstream.Close()
	if err := upstream.Start(w.Subscription.Slot, w.received, w.Subscription.Publications, w.Subscription.Origin); err != nil {
		return err
	}
	for w.heard = time.Now(); ; {
		wait := confirmEvery
		if !w.opened.IsZero() && w.current == 0 {
			wait = time.Millisecond
		}
		m, err := upstream.Receive(wait)
		if err == nil && m != nil {
			err = w.handle(m)
			w.heard = time.Now()
		}
		if err != nil {
			return err
		}
		if err := w.attend(upstream, m != nil && upstream.Buffered()); err != nil {
			return err
		}
	}
}

// attend commits if that is due, and tells the publisher.
func (w *Worker) attend(upstream *Upstream, more bool) error {
	open := !w.opened.IsZero()
	due := open && (!more || time.Since(w.opened) > longestBatch) || !open && w.received > w.progress.LSN && time.Since(w.recorded) > recordEvery
	if due && w.current == 0 {
		if err := w.begin(); err != nil {
			return err
		}
		if err := w.commit(); err != nil {
			return err
		}
	}
	if time.Since(w.confirmed) < confirmEvery {
		return nil
	}
	if time.Since(w.heard) > silenceLimit {
		return pgerr.New(pgerr.ConnectionFailure, "the publisher has not answered for %s", silenceLimit)
	}
	w.confirmed = time.Now()
	return upstream.Confirm(w.progress.LSN, time.Since(w.heard) > askAfter)
}

func (w *Worker) handle(message pgoutput.Message) error {
	switch m := message.(type) {
	case *pgoutput.Keepalive:
		if w.current == 0 {
			w.received = max(w.received, m.LSN)
		}
	case *pgoutput.Begin:
		w.current = m.LSN
		return w.begin()
	case *pgoutput.Commit:
		if err := w.flushInserts(); err != nil {
			return err
		}
		w.received, w.current = max(w.received, m.End), 0
	case *pgoutput.Relation:
		w.targets[m.OID] = &target{remote: m}
	case *pgoutput.Change:
		return w.change(m)
	case *pgoutput.Truncate:
		return w.truncate(m)
	}
	return nil
}
