package sql

import (
	"errors"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/usage"
	"github.com/spandreldb/spandrel/sql/xid"
	"github.com/spandreldb/spandrel/txn"
)

type transactionState uint8

const (
	idle     transactionState = iota
	implicit                  // it ends with the request
	block                     // it ends with COMMIT or ROLLBACK
	failed                    // a block that takes nothing but its end, or ROLLBACK TO
)

func (t transactionState) status() byte { return "IITE"[t] }

type transaction struct {
	state transactionState
	// store is nil outside a transaction, and in a failed block that has no savepoint.
	store      *txn.Txn
	savepoints []savepoint
	statements int   // how many have finished
	id         int64 // zero until it is asked for
	hasRead    bool  // it is too late to choose the isolation level or snapshot
	// unpublished is where the output begins that may not be flushed yet (invariant 1).
	unpublished int64

	repeatable bool // it has done nothing that a rollback would not undo
	firstIndex int  // the statement of a simple query with which it began

	running        bool // a statement is under way, so any other is nested in it
	statementStart mark
}

// A mark is a point in the session's own part of a transaction.
type mark struct {
	settings settings.Mark
	portals  uint64
	mailbox  int
}

func (s *Session) mark() mark { return mark{s.settings.Mark(), s.portals.serial, s.mailbox.Mark()} }

func (s *Session) restore(m mark) {
	s.mailbox.RollbackTo(m.mailbox)
	s.settings.RollbackTo(m.settings)
	s.applySettings()
	if s.portals.serial != m.portals {
		s.portals.closeIf(func(p *portal) bool { return p.serial > m.portals })
	}
}

type savepoint struct {
	name     string
	readOnly bool // as it was then, and will be again after a release
	tables   table.Savepoint
	mark
}

func (s *Session) savepoint(name string) savepoint {
	return savepoint{name, s.settings.Transaction.ReadOnly, s.tables.Savepoint(), s.mark()}
}

func (s *Session) rollbackTo(point savepoint) {
	s.tables.RollbackTo(point.tables)
	s.restore(point.mark)
}

// InTransaction reports whether a transaction is open.
func (s *Session) InTransaction() bool { return s.tx.state != idle }

// inBlock reports whether the transaction is meant to outlast its present statement.
func (s *Session) inBlock() bool { return s.tx.state >= block || s.request.several }

// alone reports whether the present statement is a transaction of its own.
func (s *Session) alone() bool { return !s.inBlock() && s.tx.statements == 0 && s.routines.depth == 0 }

// enter opens a transaction for a statement, unless one is open.
func (s *Session) enter(st *statement) error {
	switch {
	case s.tx.state == idle:
		s.begin(s.call.StatementTime)
		s.client.Checkpoint()
		s.prepared.checkpoint()
		s.tx.repeatable, s.tx.firstIndex = true, s.request.index
	case s.tx.state == failed && !st.endsFailure():
		return errFailedTransaction
	}
	s.tx.unpublished = s.client.Offset()
	return nil
}

var errFailedTransaction = pgerr.New(pgerr.InFailedSQLTransaction, "current transaction is aborted, commands ignored until end of transaction block")

func (s *Session) begin(at int64) {
	s.settings.Begin()
	t := &s.tx
	t.state, t.store, t.statements, t.hasRead, t.repeatable = implicit, s.store.Begin(s.options()), 0, false, false
	t.id = 0
	s.tables.Begin(t.store)
	s.call.Now = at
	s.activity.transactionStart.Store(at)
	s.arm(&s.interrupts.transactionTimer, s.settings.TransactionTimeout, errTransactionTimeout)
}

func (s *Session) options() txn.Options {
	return txn.Options{Isolation: s.settings.Transaction.Isolation, Optimistic: s.settings.Optimistic, Past: s.settings.ReadAt}
}

// publish makes the output so far fit to be flushed, or else takes it back.
func (s *Session) publish() error {
	if s.tx.store == nil {
		return nil
	}
	err := s.tx.store.Publish(s.engine.ctx)
	if err != nil {
		s.client.Retract(s.tx.unpublished)
	}
	return err
}

// reveal comes before an error or a notice, which may quote a row that was read early (T10).
func (s *Session) reveal() {
	if s.tx.store != nil {
		s.tx.store.Reveal()
	}
}

// commit ends the transaction. If it fails, it has rolled back.
func (s *Session) commit() error {
	err := s.Interrupted()
	if err == nil {
		err = s.portals.keepHoldable()
	}
	if err == nil {
		err = s.finishWork()
	}
	if err == nil {
		err = s.tables.Commit(s.Context())
	}
	if err != nil {
		s.reveal()
		if unpublished := s.publish(); unpublished != nil && !errors.Is(err, txn.ErrOutcomeUnknown) {
			err = unpublished
		}
		s.rollback()
		return err
	}
	s.timing.count(usage.Commit)
	s.mailbox.Committed(s.engine.ctx)
	s.portals.commit()
	s.settings.Commit()
	s.end()
	return nil
}

// finishWork does what a transaction has left for its end.
func (s *Session) finishWork() error {
	s.tx.running = true // for the statements of deferred triggers
	err := s.tables.CheckDeferred(s.Context())
	if s.tx.running = false; err != nil {
		return err
	}
	if err := s.ddl.BeforeCommit(s.Context()); err != nil {
		return err
	}
	if err := s.recordCommit(); err != nil {
		return err
	}
	return s.mailbox.Prepare(s.Context(), s.tx.store)
}

// recordCommit writes the outcome of a transaction that has an id along with its changes.
func (s *Session) recordCommit() error {
	if s.tx.id == 0 {
		return nil
	}
	record := func(tx *txn.Txn) error { return xid.RecordCommit(s.Context(), tx, s.tx.id) }
	if s.readsPast() {
		return s.engine.db.Run(s.Context(), record)
	}
	return record(s.tx.store)
}

func (s *Session) rollback() {
	s.portals.closeIf(func(p *portal) bool {
		p.locked = txn.ReadPoint{}
		return !p.committed && !p.pinned
	})
	s.tables.Rollback()
	s.mailbox.RollbackTo(0)
	s.settings.RollbackTo(0)
	s.end()
}

func (s *Session) end() {
	s.tx.state, s.tx.store, s.tx.savepoints = idle, nil, s.tx.savepoints[:0]
	s.interrupts.disarm(&s.interrupts.transactionTimer)
	s.exec.Foreign.End()
	if s.tx.id != 0 {
		s.activity.transactionID.Store(0)
	}
	s.applySettings()
}

// fail undoes what an error has spoiled. Its locks are given back at once, and not when the client gets round to it.
func (s *Session) fail() {
	t := &s.tx
	t.repeatable = false
	if t.state <= implicit {
		s.rollback()
		return
	}
	if len(t.savepoints) > 0 {
		s.rollbackTo(t.savepoints[len(t.savepoints)-1])
	} else {
		s.rollback()
	}
	t.state = failed
}

// Sync commits the implicit transaction of the messages since the last Sync.
func (s *Session) Sync() error {
	if s.tx.state != implicit {
		return nil
	}
	s.tx.unpublished = s.client.Offset()
	return s.commit()
}

// control runs a statement that begins, ends or marks a transaction.
func (s *Session) control(stmt *pg.TransactionStmt) (command string, err error) {
	switch stmt.Kind {
	case pg.TransactionStmtKind_TRANS_STMT_BEGIN:
		return "BEGIN", s.beginBlock(stmt.Options)
	case pg.TransactionStmtKind_TRANS_STMT_START:
		return "START TRANSACTION", s.beginBlock(stmt.Options)
	case pg.TransactionStmtKind_TRANS_STMT_COMMIT:
		if s.tx.state == failed {
			return s.endBlock("ROLLBACK", stmt.Chain)
		}
		return s.endBlock("COMMIT", stmt.Chain)
	case pg.TransactionStmtKind_TRANS_STMT_ROLLBACK:
		return s.endBlock("ROLLBACK", stmt.Chain)
	case pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT:
		if s.tx.state != block {
			return "", needsBlock("SAVEPOINT")
		}
		s.portals.keepAll()
		s.tx.savepoints = append(s.tx.savepoints, s.savepoint(stmt.SavepointName))
		return "SAVEPOINT", nil
	case pg.TransactionStmtKind_TRANS_STMT_RELEASE:
		i, err := s.findSavepoint("RELEASE SAVEPOINT", stmt.SavepointName)
		if err == nil {
			s.settings.Transaction.ReadOnly, s.tx.savepoints = s.tx.savepoints[i].readOnly, s.tx.savepoints[:i]
		}
		return "RELEASE", err
	case pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:
		i, err := s.findSavepoint("ROLLBACK TO SAVEPOINT", stmt.SavepointName)
		if err == nil {
			s.rollbackTo(s.tx.savepoints[i])
			s.tx.state, s.tx.savepoints = block, s.tx.savepoints[:i+1]
		}
		return "ROLLBACK", err
	}
	return "", pgerr.Unsupported("two-phase commit by the client")
}

func needsBlock(command string) *pgerr.Error {
	return pgerr.New(pgerr.NoActiveSQLTransaction, "%s can only be used in transaction blocks", command)
}

func (s *Session) beginBlock(options []*pg.Node) error {
	if s.tx.state == block {
		s.warn(pgerr.ActiveSQLTransaction, "there is already a transaction in progress")
	}
	s.tx.state = block
	return s.setCharacteristics(options, "", settings.Local)
}

func (s *Session) endBlock(command string, chain bool) (string, error) {
	if s.tx.state == implicit {
		if chain {
			return "", needsBlock(command + " AND CHAIN")
		}
		s.warn(pgerr.NoActiveSQLTransaction, "there is no transaction in progress")
	}
	characteristics := s.settings.Transaction
	if command == "ROLLBACK" {
		s.rollback()
	} else if err := s.commit(); err != nil {
		return "", err
	}
	if chain {
		s.chain(characteristics)
		s.tx.state = block
	}
	return command, nil
}

// chain begins a transaction right after another.
func (s *Session) chain(characteristics settings.Characteristics) {
	s.begin(now())
	s.settings.Transaction = characteristics
	s.tx.store.SetOptions(s.options())
}

func (s *Session) findSavepoint(command, name string) (int, error) {
	if s.tx.state == implicit {
		return 0, needsBlock(command)
	}
	for i, point := range slices.Backward(s.tx.savepoints) {
		if point.name == name {
			return i, nil
		}
	}
	return 0, pgerr.New(pgerr.InvalidSavepointSpecification, `savepoint "%s" does not exist`, name)
}

func (s *Session) readsPast() bool { return s.settings.ReadAt != txn.Past{} }

// checkReadAt keeps a transaction at one time, however spandrel.read_at has come to change.
func (s *Session) checkReadAt() error {
	if s.tx.store.Past() == s.settings.ReadAt {
		return nil
	}
	if s.tx.hasRead {
		return pgerr.New(pgerr.ActiveSQLTransaction, "spandrel.read_at must be set before any query of the transaction")
	}
	s.tx.store.SetOptions(s.options())
	return nil
}

// CheckWritable refuses a command in a read-only transaction.
func (s *Session) CheckWritable(command string) error {
	if s.settings.Transaction.ReadOnly {
		return pgerr.New(pgerr.ReadOnlySQLTransaction, "cannot execute %s in a read-only transaction", command)
	}
	if s.readsPast() {
		return pgerr.New(pgerr.ReadOnlySQLTransaction, "cannot execute %s while spandrel.read_at is set", command)
	}
	return nil
}

// commitToStatement comes before a step that cannot be undone. The statement then neither restarts nor is retried.
func (s *Session) commitToStatement() error {
	s.tx.repeatable = false
	return s.publish()
}
