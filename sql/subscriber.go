package sql

import (
	"cmp"
	"context"
	"errors"
	"net"
	"runtime/debug"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/stream/subscribe"
	"github.com/spandreldb/spandrel/txn"
)

const (
	tendEvery       = 250 * time.Millisecond
	sweepSlotsEvery = time.Minute
	// Each node tries this often to run each subscription, and the one that gets its lock does.
	contendEvery = time.Second
)

// tendStreams keeps this node in line with the publications and subscriptions of the catalog.
func (e *Engine) tendStreams() {
	var seen *catalog.Snapshot
	var publishes bool
	running := map[*catalog.Subscription]context.CancelFunc{}
	for swept := time.Now(); pause(e.ctx, tendEvery); {
		if time.Since(swept) > sweepSlotsEvery {
			if swept = time.Now(); slot.Sweep(e.ctx, e.catalog) != nil {
				e.config.Logger.Debug("cannot drop orphaned replication slots; will try again")
			}
		}
		e.db.KeepJournal(publishes || e.db.Now().Sub(txn.Timestamp(e.streamed.Load())) < senderTimeout)
		snapshot, err := e.catalog.Snapshot(e.ctx)
		if err != nil || snapshot == seen {
			continue
		}
		seen = snapshot
		for subscription, stop := range running {
			if snapshot.Object(subscription.OID) != catalog.Object(subscription) {
				stop()
				delete(running, subscription)
			}
		}
		publishes = false
		for _, database := range snapshot.Children(0) {
			oid := database.Head().OID
			publishes = publishes || len(snapshot.Publications(oid)) > 0
			for _, subscription := range snapshot.Subscriptions(oid) {
				if subscription.Enabled && running[subscription] == nil {
					ctx, stop := context.WithCancel(e.ctx)
					running[subscription] = stop
					e.sweeping.Go(func() { e.contend(ctx, subscription) })
				}
			}
		}
	}
}

func (e *Engine) contend(ctx context.Context, subscription *catalog.Subscription) {
	for first := true; first || pause(ctx, contendEvery); first = false {
		lock := e.db.NewSession()
		if lock.LockObject(ctx, subscribe.Lock(subscription.OID), txn.Exclusive, txn.NoWait) == nil {
			for e.work(ctx, subscription) && pause(ctx, contendEvery/20) {
			}
			pause(ctx, contendEvery) // The others must not fail again at once.
		}
		lock.Close()
	}
}

// work runs a subscription until something stops it. It reports whether that was only a conflict.
func (e *Engine) work(ctx context.Context, subscription *catalog.Subscription) (again bool) {
	w := &subscribe.Worker{Subscription: subscription}
	err := e.runWorker(ctx, w)
	report := translate(err)
	switch {
	case ctx.Err() != nil, errors.Is(err, subscribe.ErrChanged), errors.Is(err, txn.ErrUnavailable), errors.Is(err, txn.ErrOutcomeUnknown):
		return false
	case report.Code == pgerr.SerializationFailure, report.Code == pgerr.DeadlockDetected:
		return true
	}
	failure := report.Message
	if lsn := w.Applying(); lsn != 0 {
		failure += ", in the commit at " + lsn.String()
	}
	e.config.Logger.Warn("a subscription has failed", "subscription", subscription.Name, "error", failure)
	err = w.NoteFailure(ctx, e.db, failure)
	if subscription.DisableOnError && report.Code != pgerr.ConnectionFailure && report.Code != pgerr.AdminShutdown {
		err = errors.Join(err, subscribe.Disable(ctx, e.catalog, subscription))
	}
	if err != nil {
		e.config.Logger.Debug("cannot record the failure of a subscription", "error", err)
	}
	return false
}

var workerSettings = []Setting{
	{Name: "session_replication_role", Value: "replica"}, {Name: "search_path", Value: "pg_catalog"}, {Name: "role", Value: "none"},
	{Name: "statement_timeout", Value: "0"}, {Name: "lock_timeout", Value: "0"}, {Name: "transaction_timeout", Value: "0"},
	{Name: "row_security", Value: "off"}, {Name: "spandrel.read_at", Value: ""}, {Name: "IntervalStyle", Value: "postgres"},
}

func (e *Engine) runWorker(ctx context.Context, w *subscribe.Worker) (err error) {
	snapshot, err := e.catalog.Snapshot(ctx)
	if err != nil {
		return err
	}
	local := new(localClient)
	local.session, err = e.Connect(ctx, local, ConnectOptions{
		User: snapshot.NameOf(w.Subscription.Owner), Database: snapshot.NameOf(w.Subscription.Parent),
		Settings: append([]Setting{{Name: "application_name", Value: w.Subscription.Name}}, workerSettings...),
		Address:  &net.UnixAddr{}, ServerAddress: &net.UnixAddr{},
	})
	if err != nil {
		return err
	}
	s := local.session
	defer s.Close()
	defer context.AfterFunc(ctx, s.Terminate)()
	defer func() {
		if p := recover(); p != nil {
			e.config.Logger.Error("panic in a subscription", "panic", p, "stack", string(debug.Stack()))
			err = s.Recover(p)
		}
	}()
	s.exec.Replicating, w.Local, w.Session = true, local, s.store.ID()
	if err = w.Run(s.Context()); s.Interrupted() != nil {
		return errTerminated.err
	}
	s.reveal()
	return cmp.Or(s.publish(), err)
}
