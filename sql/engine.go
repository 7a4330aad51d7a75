// Package sql runs clients' sessions: their transactions, statements, portals and settings.
// Its subpackages are the stages that a statement goes through.
//
// Invariants:
//   - 1: no row, command tag or error that depends on a read is flushed before txn has published it (C1).
//   - 2: a transaction is tried again only if nothing that it did or said has left the session (T3).
//   - 3: a plan runs only after its tables are locked and it is known to match the catalog (S1).
//   - 4: a cursor's rows are fixed before any other statement of its session runs.
//   - 5: a Session belongs to one goroutine. Others may only interrupt it and read its activity.
package sql

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdg-go/scram"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/library"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/expiry"
	"github.com/spandreldb/spandrel/sql/monitor"
	"github.com/spandreldb/spandrel/sql/notify"
	"github.com/spandreldb/spandrel/sql/password"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/physical"
	"github.com/spandreldb/spandrel/sql/plan/stats"
	"github.com/spandreldb/spandrel/sql/sysview"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/usage"
	"github.com/spandreldb/spandrel/txn"
)

// Config is what an Engine needs besides its store.
type Config struct {
	// InitialPassword is that of the role postgres, if this node has to create the catalog.
	// A node without one waits for another to.
	InitialPassword string
	// MaxConnections bounds the sessions on this node. Zero means DefaultMaxConnections.
	MaxConnections int
	// SlowStatement is the default of log_min_duration_statement. Zero means none.
	SlowStatement time.Duration
	// Memory is the bytes that all sorts, joins and aggregates share before they spill. Zero means 256 MiB.
	Memory int64
	// TempDir takes what they spill, and the rows of large cursors. It defaults to the system's.
	TempDir string
	Logger  *slog.Logger
}

// DefaultMaxConnections is how many sessions a node takes unless it is told otherwise.
const DefaultMaxConnections = 10000

// ErrTooManyClients refuses a connection past the limit.
var ErrTooManyClients = pgerr.New(pgerr.TooManyConnections, "sorry, too many clients already")

// An Engine is the SQL layer of one node. It is safe for concurrent use.
type Engine struct {
	config        Config
	db            *txn.DB
	catalog       *catalog.Catalog
	functions     *builtin.Registry
	notifications *notify.Hub
	memory        *rows.Budget
	statistics    *stats.Keeper
	usage         *usage.Recorder
	started       int64
	streamed      atomic.Int64 // when some node last said that it streams a slot

	// ctx ends when the engine closes. It governs the waits that a client must not cancel.
	ctx      context.Context
	close    context.CancelCauseFunc
	sweeping sync.WaitGroup

	mu          sync.Mutex
	sessions    map[uint32]*Session // by process id
	lastProcess uint32
	censuses    map[uint64]chan monitor.Report // those that wait for answers
}

// NewEngine returns once the catalog has been read.
func NewEngine(ctx context.Context, db *txn.DB, config Config) (*Engine, error) {
	config.MaxConnections = cmp.Or(config.MaxConnections, DefaultMaxConnections)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	e := &Engine{config: config, db: db, started: now(), sessions: map[uint32]*Session{}, censuses: map[uint64]chan monitor.Report{}}
	e.memory = &rows.Budget{Limit: cmp.Or(config.Memory, 256<<20), Dir: config.TempDir}
	e.statistics = stats.NewKeeper(db, config.Logger)
	e.statistics.Broadcast = func(message []byte) { db.Signal(append(newSignal(signalStatistics), message...)) }
	e.functions = library.Registry(sysview.Declare, declareFunctions, declareStreams, declareUsage, physical.Declare)
	var verifier string
	var err error
	if config.InitialPassword != "" {
		if verifier, err = password.Verifier(config.InitialPassword); err != nil {
			return nil, err
		}
	}
	if e.catalog, err = catalog.Open(ctx, db, catalog.Config{Verifier: verifier, System: systemRelations()}); err != nil {
		return nil, err
	}

	e.ctx, e.close = context.WithCancelCause(context.Background())
	e.notifications = notify.NewHub(db, config.Logger, func(hint []byte) { db.Signal(append(newSignal(signalNotify), hint...)) })
	e.usage = usage.NewRecorder(e.ctx, db)
	db.OnSignal(e.receive)
	e.sweeping.Go(e.sweep)
	reaper := &expiry.Reaper{Catalog: e.catalog, Logger: config.Logger, Visit: e.visit}
	e.sweeping.Go(func() { reaper.Run(e.ctx) })
	e.sweeping.Go(e.tendStreams)
	return e, nil
}

// MaxConnections returns the bound on sessions.
func (e *Engine) MaxConnections() int { return e.config.MaxConnections }

// Close interrupts whatever the engine's sessions still wait for.
func (e *Engine) Close() {
	e.close(errTerminated.err)
	e.sweeping.Wait()
	e.notifications.Close()
	e.statistics.Close()
}

// Credentials returns what to check a user's password against. For a user who has no valid
// password, or does not exist, they look the same and match nothing.
func (e *Engine) Credentials(ctx context.Context, user string) (scram.StoredCredentials, error) {
	snapshot, err := e.catalog.Snapshot(ctx)
	if err != nil {
		return scram.StoredCredentials{}, translate(err)
	}
	if role := snapshot.RoleNamed(types.CutName(user)); role != nil {
		credentials, ok := password.Credentials(role.Verifier)
		if ok && (role.ValidUntil == nil || *role.ValidUntil > datetime.FromTime(time.Now())) {
			return credentials, nil
		}
	}
	return password.Decoy(catalog.Get[*catalog.Role](snapshot, catalog.PostgresRole).Verifier, user), nil
}

// A Setting is a parameter that a client gives as it connects.
type Setting = catalog.Setting

// ConnectOptions describe a client that has been authenticated.
type ConnectOptions struct {
	User, Database         string
	Settings               []Setting
	Address, ServerAddress net.Addr
	// Uncounted keeps the session out of the statistics, as it is there to show them.
	Uncounted bool
	// Replication is set if the client has asked for that protocol.
	Replication Duplex
}

// Connect starts a session, which the caller must Close.
func (e *Engine) Connect(ctx context.Context, client Client, options ConnectOptions) (*Session, error) {
	view, err := e.catalog.Connect(ctx, types.CutName(cmp.Or(options.Database, options.User)), types.CutName(options.User))
	if err != nil {
		return nil, translate(err)
	}
	s := newSession(e, client, view, options)
	err = s.applyStartupSettings(options.Settings)
	if s.replication.duplex = options.Replication; err == nil && options.Replication != nil {
		_, err = s.slots()
	}
	if err == nil {
		err = e.register(s)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// A process id is a node's id above a counter, so that it is unique in the cluster and fits an int4.
const (
	processBits = 20
	nodeBits    = 11
)

func (e *Engine) register(s *Session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.checkLimits(s); err != nil {
		return err
	}
	for s.key.Process == 0 || e.sessions[s.key.Process] != nil {
		e.lastProcess = (e.lastProcess + 1) % (1 << processBits)
		s.key.Process = e.db.NodeID()%(1<<nodeBits)<<processBits | e.lastProcess
	}
	e.sessions[s.key.Process] = s
	return nil
}

func (e *Engine) checkLimits(s *Session) error {
	if len(e.sessions) >= e.config.MaxConnections {
		return ErrTooManyClients
	}
	role, database := catalog.Get[*catalog.Role](s.view.Snapshot, s.login), s.view.Database()
	if role.Superuser || role.ConnectionLimit < 0 && database.ConnectionLimit < 0 {
		return nil
	}
	ofRole, inDatabase := 0, 0
	for _, other := range e.sessions {
		if other.login == s.login {
			ofRole++
		}
		if other.database == s.database {
			inDatabase++
		}
	}
	switch {
	case role.ConnectionLimit >= 0 && ofRole >= role.ConnectionLimit:
		return pgerr.New(pgerr.TooManyConnections, `too many connections for role "%s"`, role.Name)
	case database.ConnectionLimit >= 0 && inDatabase >= database.ConnectionLimit:
		return pgerr.New(pgerr.TooManyConnections, `too many connections for database "%s"`, database.Name)
	}
	return nil
}

func (e *Engine) unregister(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sessions, s.key.Process)
}
