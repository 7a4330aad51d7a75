package sql

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"runtime/debug"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/stream/subscribe"
	"github.com/spandreldb/spandrel/sql/types"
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

// pause reports whether ctx has outlasted d.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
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
	s.exec.Replicating, w.Local, w.Process = true, local, s.key.Process
	if err = w.Run(s.Context()); s.Interrupted() != nil {
		return errTerminated.err
	}
	s.reveal()
	return cmp.Or(s.publish(), err)
}

// A localClient is the Client of a worker's session, and its subscribe.Local. It has no use for output.
type localClient struct {
	session *Session
	data    io.Reader
}

func (c *localClient) View() *catalog.View { return c.session.view }

func (c *localClient) Exec(statement string, args ...[]byte) error {
	if err := c.session.Parse("", statement, nil); err != nil {
		return err
	}
	if err := c.session.Bind(&Binding{Args: args}); err != nil {
		return err
	}
	_, err := c.session.Execute("", 0)
	c.session.prepared.checkpoint()
	c.session.stopTiming(nil)
	return err
}

func (c *localClient) CopyFrom(statement string, data io.Reader) error {
	c.data = data
	return c.Exec(statement)
}

func (c *localClient) CopyIn(Format, int) (io.Reader, error) { return c.data, nil }

func (*localClient) Describe([]Column, Formats)             {}
func (*localClient) Row([]Column, Formats, []types.Value)   {}
func (*localClient) Complete(Tag)                           {}
func (*localClient) Notice(settings.Severity, *pgerr.Error) {}
func (*localClient) CopyOut(Format, int)                    {}
func (*localClient) CopyData([]byte)                        {}
func (*localClient) CopyDone()                              {}
func (*localClient) Full() bool                             { return false }
func (*localClient) Flush() error                           { return nil }
func (*localClient) Offset() int64                          { return 0 }
func (*localClient) Retract(int64)                          {}
func (*localClient) Checkpoint()                            {}
func (*localClient) Replay() bool                           { return false }
func (*localClient) Wake(bool)                              {}

// subscriptionRows makes a view from a function that gives the rows of one subscription.
func subscriptionRows(rowsOf func(*Session, *catalog.Subscription, subscribe.Progress) ([][]types.Value, error)) func(*Session) ([][]types.Value, error) {
	return func(s *Session) (all [][]types.Value, _ error) {
		for _, subscription := range s.view.Subscriptions(s.database) {
			var progress subscribe.Progress
			err := s.engine.db.Run(s.Context(), func(tx *txn.Txn) error {
				value, err := tx.Get(s.Context(), subscribe.Key(subscription.OID))
				if err == nil {
					progress, err = subscribe.ReadProgress(value)
				}
				return err
			})
			if err != nil {
				return nil, err
			}
			rows, err := rowsOf(s, subscription, progress)
			if err != nil {
				return nil, err
			}
			all = append(all, rows...)
		}
		return all, nil
	}
}

func subscribedTableRows(s *Session, subscription *catalog.Subscription, p subscribe.Progress) (rows [][]types.Value, _ error) {
	for _, t := range subscription.Tables {
		state := 'r'
		if t.Copy && p.Copied[t.OID] == 0 {
			state = 'i'
		}
		if s.view.Object(t.Table) != nil {
			rows = append(rows, []types.Value{types.NewOID(subscription.OID), types.NewOID(t.Table), types.NewInt(int64(state)), lsnOrNull(p.Copied[t.OID])})
		}
	}
	return rows, nil
}

const workerColumns = "subid oid, subname name, worker_type text, pid int4, leader_pid int4, relid oid, received_lsn pg_lsn, " +
	"last_msg_send_time timestamptz, last_msg_receipt_time timestamptz, latest_end_lsn pg_lsn, latest_end_time timestamptz"

func workerRows(s *Session, subscription *catalog.Subscription, p subscribe.Progress) ([][]types.Value, error) {
	worker, err := s.findProcess(p.Process)
	kind, null := types.Null, types.Null
	if worker != nil {
		kind = types.NewText("apply")
	}
	return [][]types.Value{{
		types.NewOID(subscription.OID), types.NewText(subscription.Name), kind, processOrNull(worker), null, null, lsnOrNull(p.LSN),
		null, intOrNull(p.Time), lsnOrNull(p.LSN), intOrNull(p.Time),
	}}, err
}

const failureColumns = "subid oid, subname name, apply_error_count int8, sync_error_count int8, stats_reset timestamptz, last_error text"

// failureRows shows the last error only to superusers, as it may quote rows.
func failureRows(s *Session, subscription *catalog.Subscription, p subscribe.Progress) ([][]types.Value, error) {
	if !s.view.IsSuperuser(s.view.User()) {
		p.LastError = ""
	}
	return [][]types.Value{{
		types.NewOID(subscription.OID), types.NewText(subscription.Name), types.NewInt(p.ApplyErrors), types.NewInt(p.CopyErrors), types.Null, textOrNull(p.LastError),
	}}, nil
}
