package sql

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/notify"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/sysview"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// A Session is the state of one connection. Its methods follow the messages of the protocol. They
// keep none of their arguments' memory, and when one fails, the caller must pass the error to Abort.
type Session struct {
	identity
	engine *Engine
	client Client

	store    *txn.Session
	view     *catalog.View
	tables   *table.Session
	exec     *exec.Session
	ddl      *ddl.Session
	sysview  *sysview.Session
	mailbox  *notify.Mailbox
	call     *builtin.Context
	settings *settings.Values
	applied  uint64      // the settings' count of changes, when they were last put into effect
	role     catalog.OID // current_user, outside routines that are SECURITY DEFINER

	tx         transaction
	request    request
	plans      planCache
	prepared   preparedSet
	portals    portalSet
	routines   routines
	definition definition
	advisory   advisoryLocks
	interrupts interrupts
	activity   activity
	timing     timing

	replication replication
}

// An identity is what never changes about a session.
type identity struct {
	key                    CancelKey
	login, database        catalog.OID
	address, serverAddress net.Addr
	connected              int64
}

// A request is what a client sends between one ReadyForQuery and the next.
type request struct {
	open     bool
	text     string // what the position of an error refers to
	several  bool   // it is a simple query of several statements
	index    int    // which of those is running
	resumeAt int    // which of those a replay begins with
	retries  int
}

func newSession(e *Engine, client Client, view *catalog.View, options ConnectOptions) *Session {
	s := &Session{engine: e, client: client, store: e.db.NewSession(), view: view}
	var secret [4]byte
	_, _ = rand.Read(secret[:]) // It never fails.
	s.identity = identity{
		key:   CancelKey{Secret: binary.BigEndian.Uint32(secret[:])},
		login: view.User(), database: view.Database().OID,
		address: options.Address, serverAddress: options.ServerAddress, connected: now(),
	}
	s.call = &builtin.Context{Env: types.NewEnv(), Session: s, Interrupted: s.Interrupted}
	s.settings = settings.New(s.call.Env)
	s.settings.Cluster, view.KeepSettings = e.db, s.keepSettings
	s.exec = exec.NewSession(view, s.call, e.functions)
	s.tables = s.exec.Tables
	s.tables.Triggers = triggerHost{s}
	s.exec.Routine, s.exec.Memory = s.declareRoutine, e.memory
	s.ddl = ddl.NewSession(ddlHost{s}, s.tables, &s.exec.Env)
	s.exec.Statistics, s.ddl.Statistics, s.ddl.Foreign = e.statistics, e.statistics, s.exec.Foreign
	s.sysview = sysview.NewSession(s.tables, &s.exec.Env)
	s.call.Catalog, s.exec.Virtual = s.sysview, s.virtualRows
	s.routines.Runtime = routine.NewRuntime(routineHost{s})
	s.mailbox = e.notifications.Open(uint32(s.database), &s.key.Process, s.mailArrived)
	if !options.Uncounted {
		s.timing.meter = e.usage.NewMeter()
	}
	s.renewContext()
	return s
}

func now() int64 { return datetime.FromTime(time.Now()) }

// Close rolls back any open transaction, and releases all that the session holds.
func (s *Session) Close() {
	s.engine.unregister(s)
	s.rollback()
	s.portals.closeIf(func(*portal) bool { return true })
	s.mailbox.Close()
	s.exec.Foreign.Disconnect(nil)
	s.dropTemporary()
	s.closeSlots()
	s.interrupts.stop()
	s.store.Close()
	s.view.Close()
}

// Env returns how the session reads and prints values.
func (s *Session) Env() *types.Env { return s.call.Env }

// Settings returns the session's run-time parameters.
func (s *Session) Settings() *settings.Values { return s.settings }

// View returns the session's view of the catalog.
func (s *Session) View() *catalog.View { return s.view }

// Context returns what the running statement's waits should end with.
func (s *Session) Context() context.Context { return s.interrupts.ctx }

// Notice sends a message that is not an error, if the client wants it.
func (s *Session) Notice(severity settings.Severity, notice *pgerr.Error) {
	if severity >= s.settings.MinSeverity {
		s.reveal()
		s.client.Notice(severity, notice)
	}
}

func (s *Session) warn(code pgerr.Code, format string, args ...any) {
	s.Notice(settings.Warning, pgerr.New(code, format, args...))
}

// arrive notes that the client has sent a statement.
func (s *Session) arrive(text string) {
	s.resume(text)
	s.call.StatementTime = now()
	s.activity.startQuery(text, s.call.StatementTime)
}

// resume notes that the client has sent a message about a statement.
func (s *Session) resume(text string) {
	if s.request.text = text; !s.request.open {
		s.request.open = true
		s.interrupts.disarm(&s.interrupts.timer)
		s.forgetCancel()
	}
}

// Ready ends a request, and returns the status of the transaction as the protocol spells it.
func (s *Session) Ready() byte {
	s.stopTiming(nil)
	s.request = request{}
	status := s.tx.state.status()
	s.activity.status.Store(uint32(status))
	if status == 'I' {
		s.activity.transactionStart.Store(0)
		s.arm(&s.interrupts.timer, s.settings.IdleSessionTimeout, errIdleSession)
	} else {
		s.arm(&s.interrupts.timer, s.settings.IdleInTransactionTimeout, errIdleInTransaction)
	}
	return status
}

// Notifications takes those that have arrived, unless a transaction is open.
func (s *Session) Notifications() []notify.Notification {
	if s.InTransaction() {
		return nil
	}
	return s.mailbox.Take()
}

func (s *Session) mailArrived(overflow bool) {
	if overflow {
		s.interrupt(errMailOverflow)
	} else {
		s.client.Wake(false)
	}
}

// flushIfFull streams a large result. From then on its statement can neither restart nor be retried.
func (s *Session) flushIfFull() error {
	if !s.client.Full() {
		return nil
	}
	if err := s.publish(); err != nil {
		return err
	}
	return s.client.Flush()
}
