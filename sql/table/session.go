package table

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// An Expr is an expression that is compiled against a table's rows.
type Expr func(row []types.Value) (types.Value, error)

// A Compiler compiles a stored expression over r's columns, assigning its result to a type and modifier.
type Compiler func(ctx context.Context, r *catalog.Relation, sql string, to *types.Type, typmod int32) (Expr, error)

// A Session runs transactions for one client. It wraps the transaction's Statement, savepoints
// and Commit, to keep the catalog's view in step and to do the work that writes leave for later.
type Session struct {
	View    *catalog.View
	Env     *types.Env
	Compile Compiler
	// Triggers must be set before a table is written.
	Triggers Triggers
	Meter    Meter

	// stamp marks the rows that the transaction writes. It starts at random, so sessions need not agree on it.
	stamp uint32
	// lastKey is that of the row which was last inserted, updated or deleted.
	lastKey []byte
	// expiryTime is zero until the statement needs it.
	expiryTime int64

	queue queue
	// bulk is the table whose keys were last given to Txn.Insert, until they are flushed.
	bulk *catalog.Relation
	// unflushed is why a flush dropped writes. It fails their statement, even if a function that cannot undo them has caught it.
	unflushed error
	// events wait for the end of their statement. Those from base on are the innermost statement's.
	events []event
	base   int
	moving *moving
	nested uint64 // counts nested statements
	deferral

	// epoch changes whenever the transaction may have given locks back.
	epoch   uint64
	links   map[catalog.OID]*link
	writers map[catalog.OID]*Writer
}

// NewSession returns a session with no transaction.
func NewSession(view *catalog.View, env *types.Env, compile Compiler) *Session {
	stored := func(ctx context.Context, r *catalog.Relation, sql string, to *types.Type, typmod int32) (Expr, error) {
		defer view.ReadStored()()
		return compile(ctx, r, sql, to, typmod)
	}
	return &Session{View: view, Env: env, Compile: stored, stamp: rand.Uint32(), links: map[catalog.OID]*link{}, writers: map[catalog.OID]*Writer{}}
}

// Txn returns the transaction given to Begin.
func (s *Session) Txn() *txn.Txn { return s.View.Txn() }

// Begin joins a transaction, which must be ended through Commit or Rollback.
func (s *Session) Begin(tx *txn.Txn) {
	s.View.Begin(tx)
	s.resetQueue()
	s.deferral = deferral{}
	s.epoch++
	s.stamp = max(s.stamp+1, firstStamp)
}

// firstStamp keeps clear of the transaction ids that have special meanings in PostgreSQL.
const firstStamp = 3

// Stamp returns the xmin of the rows that the transaction writes.
func (s *Session) Stamp() uint32 { return s.stamp }

// LastKey returns the key of the row that a writer has just changed, which is valid until the next change.
func (s *Session) LastKey() []byte { return s.lastKey }

// Statement is Txn.Statement for SQL. Each time, it refreshes the view, calls run, and then Finish.
func (s *Session) Statement(ctx context.Context, run func() error) error {
	mark, deferred := s.View.Mark(), s.deferral
	return s.Txn().Statement(ctx, func() error {
		s.View.Restore(mark)
		s.resetQueue()
		s.deferral, s.events, s.base, s.expiryTime = deferred, s.events[:0], 0, 0
		if err := s.View.Refresh(ctx); err != nil {
			return err
		}
		if err := run(); err != nil {
			return err
		}
		return s.Finish(ctx)
	})
}

// Nested runs a statement inside another, as a volatile function does. It sees all that was written before it.
func (s *Session) Nested(ctx context.Context, run func() error) error {
	if err := s.Step(ctx); err != nil {
		return err
	}
	s.nested++
	outer, moving := s.base, s.moving
	s.base, s.moving = len(s.events), nil
	defer func() { s.events, s.base, s.moving = s.events[:s.base], outer, moving }()
	if err := run(); err != nil {
		return err
	}
	if err := s.Finish(ctx); err != nil {
		return err
	}
	s.Txn().Step()
	return nil
}

// Step makes all that was written so far visible to reads.
func (s *Session) Step(ctx context.Context) error {
	err := s.flush(ctx)
	s.Txn().Step()
	return err
}

// Finish does what the writes of the innermost statement left for its end: the last
// unique checks, the foreign keys' actions and checks, and AFTER triggers. It may be called again.
func (s *Session) Finish(ctx context.Context) error {
	for {
		if err := s.flush(ctx); err != nil || len(s.events) == s.base {
			return err
		}
		if err := s.handleEvents(ctx); err != nil {
			return err
		}
	}
}

// A Savepoint marks a point in a transaction. It needs no release.
type Savepoint struct {
	txn      txn.Savepoint
	catalog  catalog.Mark
	deferral deferral
}

// Savepoint marks the present. Inside a statement, call Step first.
func (s *Session) Savepoint() Savepoint {
	return Savepoint{s.Txn().Savepoint(), s.View.Mark(), s.deferral}
}

// Renewed reports whether a table has been created or given new storage since a savepoint. The zero one is the transaction's start.
func (s *Session) Renewed(r *catalog.Relation, since Savepoint) bool {
	return s.View.AllocatedSince(since.catalog, r.Storage)
}

// RollbackTo undoes all since a savepoint, which stays valid.
func (s *Session) RollbackTo(point Savepoint) {
	s.resetQueue()
	s.Txn().RollbackTo(point.txn)
	s.View.Restore(point.catalog)
	s.deferral = point.deferral
	s.epoch++
}

// CheckDeferred runs the checks that wait for the commit, as a statement.
func (s *Session) CheckDeferred(ctx context.Context) error {
	if len(s.deferred) == 0 {
		return nil
	}
	return s.Statement(ctx, func() error { s.SetConstraints(nil, false); return nil })
}

// Commit checks the deferred constraints and commits. On any error but txn.ErrOutcomeUnknown it has rolled back.
func (s *Session) Commit(ctx context.Context) error {
	if err := s.CheckDeferred(ctx); err != nil {
		s.Rollback()
		return err
	}
	return s.View.Commit(ctx)
}

// Rollback rolls the transaction back, if it has not ended.
func (s *Session) Rollback() { s.View.Rollback() }

// A deferral holds what SET CONSTRAINTS has said, and the checks that wait for the
// commit. Its slices are only appended to or replaced, so a copy serves as a savepoint.
type deferral struct {
	timings  []timing
	deferred []event
}

// A timing is one constraint's, or that of all if the OID is zero.
type timing struct {
	constraint catalog.OID
	deferred   bool
}

func (d *deferral) defers(c *catalog.Constraint) bool {
	if !c.Deferrable {
		return false
	}
	for _, t := range slices.Backward(d.timings) {
		if t.constraint == 0 || t.constraint == c.OID || t.constraint == c.Parent {
			return t.deferred
		}
	}
	return c.InitiallyDeferred
}

// SetConstraints is SET CONSTRAINTS; nil means ALL. Checks that become due run when the statement finishes.
func (s *Session) SetConstraints(constraints []catalog.OID, deferred bool) {
	if constraints == nil {
		s.timings = []timing{{0, deferred}}
	}
	for _, oid := range constraints {
		s.timings = append(s.timings, timing{oid, deferred})
	}
	waiting := s.deferred
	s.deferred = nil
	for _, e := range waiting {
		s.schedule(e)
	}
}

// HasPendingChecks reports whether deferred checks wait on changes to a table.
func (s *Session) HasPendingChecks(table catalog.OID) bool {
	return slices.ContainsFunc(s.deferred, func(e event) bool { return e.changed == table })
}

// cacheSize bounds the writers and links that a session keeps for foreign keys.
const cacheSize = 256

// writerOf locks a table and returns a writer for it.
func (s *Session) writerOf(ctx context.Context, table catalog.OID) (*Writer, error) {
	r, err := s.View.OpenRelation(ctx, table, txn.RowExclusive)
	if err != nil {
		return nil, err
	}
	if w := s.writers[table]; w != nil && w.snapshot == s.View.Snapshot && len(r.Triggers) == 0 {
		return w, nil // A trigger could come back to a writer that is in use.
	}
	w, err := s.NewWriter(ctx, r)
	if err != nil {
		return nil, err
	}
	if len(s.writers) >= cacheSize {
		clear(s.writers)
	}
	s.writers[table] = w
	return w, nil
}
