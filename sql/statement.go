package sql

import (
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/usage"
)

// A class says what a statement needs around it in order to run.
type class uint8

const (
	classQuery   class = iota // it is planned
	classCommand              // it reads or changes the catalog or data in some other way
	classLock                 // as a command, but the transaction has yet to read afterwards
	classSession              // it concerns only the session's own state
	classRoutine              // it runs other statements, and may commit between them
	classControl              // it begins, ends or marks a transaction
)

func classify(node *pg.Node) class {
	switch n := node.GetNode().(type) {
	case *pg.Node_SelectStmt:
		if ddl.IsSelectInto(node) {
			return classCommand
		}
		return classQuery
	case *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt:
		return classQuery
	case *pg.Node_ExplainStmt:
		if n.ExplainStmt.Query.GetExecuteStmt() == nil {
			return classQuery
		}
	case *pg.Node_TransactionStmt:
		return classControl
	case *pg.Node_LockStmt, *pg.Node_ConstraintsSetStmt:
		return classLock
	case *pg.Node_DoStmt, *pg.Node_CallStmt:
		return classRoutine
	case nil, *pg.Node_VariableSetStmt, *pg.Node_VariableShowStmt, *pg.Node_FetchStmt, *pg.Node_ClosePortalStmt,
		*pg.Node_DeallocateStmt, *pg.Node_ListenStmt, *pg.Node_UnlistenStmt, *pg.Node_NotifyStmt, *pg.Node_CheckPointStmt,
		*pg.Node_AlterSystemStmt:
		return classSession
	}
	return classCommand
}

// A statement is a parsed statement and, if it is a query, its latest plan.
type statement struct {
	parse.Statement // Node is nil if it is empty
	class           class
	options         exec.Options

	call   *statement // for a CALL, the query that computes its arguments
	isCall bool       // this is such a query
	loop   *statement // for a query that locks, what a FOR runs instead

	plan   *exec.Statement
	stamp  *catalog.Stamp
	usage  *usage.Entry
	tailor exec.Tailor
	spare  *exec.Instance // an executor of plan that is not in use
}

func newStatement(parsed parse.Statement, params []*types.Type) *statement {
	return &statement{Statement: parsed, class: classify(parsed.Node), options: exec.Options{Params: params}}
}

// endsFailure reports whether a failed transaction accepts the statement.
func (st *statement) endsFailure() bool {
	switch st.Node.GetTransactionStmt().GetKind() {
	case pg.TransactionStmtKind_TRANS_STMT_COMMIT, pg.TransactionStmtKind_TRANS_STMT_ROLLBACK, pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:
		return true
	}
	return st.Node == nil
}

// plan locks a query's tables, and plans it unless its last plan is still good (invariant 3).
func (s *Session) plan(st *statement) error {
	s.tx.hasRead = true
	if st.plan != nil && !st.plan.Outdated() {
		if valid, err := s.view.Acquire(s.Context(), st.stamp); valid || err != nil {
			return err
		}
	}
	st.plan, st.spare, st.tailor = nil, nil, exec.Tailor{}
	if err := s.view.Refresh(s.Context()); err != nil {
		return err
	}
	for i, t := range st.options.Params {
		st.options.Params[i] = s.currentType(t)
	}
	plan, stamp, err := s.record(st, func() (*exec.Statement, error) { return exec.Prepare(s.exec, st.Node, st.options) })
	if err == nil {
		st.plan, st.stamp = plan, stamp
	}
	return err
}

func (s *Session) record(st *statement, prepare func() (*exec.Statement, error)) (plan *exec.Statement, stamp *catalog.Stamp, err error) {
	s.routines.planningCall, s.exec.PlanSeed = st.isCall, s.settings.PlanSeed
	stamp, err = s.view.Record(func() (err error) {
		plan, err = prepare()
		return err
	})
	s.routines.planningCall = false
	return plan, stamp, err
}

// currentType returns a type as it is now: an enum, for one, may have gained labels.
func (s *Session) currentType(t *types.Type) *types.Type {
	if t == nil || t.OID < catalog.FirstUserOID {
		return t
	}
	if current := s.view.TypeByOID(t.OID); current != nil {
		return current
	}
	return t
}

// A result is a statement that has been started.
type result struct {
	Description
	tag Tag
	// changes says that it writes or locks rows. So it must run to its end, and hold its rows back until then (T3).
	changes   bool
	simple    bool              // the client chose no formats, as it came by a simple query
	procedure *catalog.Function // what a CALL called

	// A query's rows come from an executor, and those of any other statement from source.
	of       *statement
	plan     *exec.Statement
	instance *exec.Instance
	batch    *exec.Batch
	at       int
	source   func() ([]types.Value, error)
}

// start starts a query that has just been planned.
func (s *Session) start(st *statement, args []types.Value, r *result) error {
	plan := st.plan
	if (plan.Writes || plan.Locks) && (s.readsPast() || s.settings.Transaction.ReadOnly && s.view.ChangesShared(st.stamp)) {
		if err := s.CheckWritable(plan.Command); err != nil {
			return err
		}
	}
	// In a block, even a query that reads nothing fixes the snapshot.
	if s.inBlock() {
		if _, err := s.tx.store.Snapshot(s.Context()); err != nil {
			return err
		}
	}
	if len(args) > 0 && st.tailor.Needed(s.exec, plan, args) {
		var err error
		if plan, _, err = s.record(st, func() (*exec.Statement, error) { return st.tailor.Fit(s.exec, st.plan, st.Node, st.options, args) }); err != nil {
			return err
		}
	}
	var instance *exec.Instance
	if plan == st.plan {
		instance, st.spare = st.spare, nil
	}
	if instance == nil {
		instance = plan.NewInstance(s.exec)
	}
	r.ReturnsRows, r.Columns, r.changes = plan.ReturnsRows, plan.Columns, plan.Writes || plan.Locks
	r.tag = Tag{Command: plan.Command, Counted: plan.Command != "EXPLAIN"}
	r.of, r.plan, r.instance = st, plan, instance
	return instance.Start(args)
}

// open starts any statement but one that controls the transaction.
func (s *Session) open(st *statement, args []types.Value, r *result) error {
	if st.class != classQuery {
		return s.command(st, args, r)
	}
	if err := s.plan(st); err != nil {
		return err
	}
	return s.start(st, args, r)
}

// next returns the next row, which is good until the next call, or false at the end.
func (r *result) next() (row []types.Value, ok bool, err error) {
	if r.source != nil {
		if row, err = r.source(); row == nil {
			r.source = nil
		}
		return row, row != nil, err
	}
	for r.instance != nil {
		if r.batch != nil && r.at < r.batch.Len() {
			r.at++
			return r.batch.Row(r.at - 1), true, nil
		}
		if r.batch, err = r.instance.Next(); err != nil {
			return nil, false, err
		}
		if r.at = 0; r.batch == nil {
			r.tag.Rows = r.instance.Affected()
			r.close()
		}
	}
	return nil, false, nil
}

// each calls visit with the remaining rows.
func (r *result) each(visit func(row []types.Value) error) error {
	for {
		row, ok, err := r.next()
		if !ok {
			return err
		}
		if err := visit(row); err != nil {
			return err
		}
	}
}

func (r *result) close() {
	if r.instance != nil {
		r.instance.Close()
		r.of.giveBack(r.plan, r.instance)
	}
	r.instance, r.batch, r.source = nil, nil, nil
}

// giveBack keeps an executor of plan for the next run, if that is worthwhile.
func (st *statement) giveBack(plan *exec.Statement, instance *exec.Instance) {
	if st.plan == plan && !instance.MadeLarge {
		st.spare = instance
	}
}

// within runs one statement of the given class. It calls run again each time that the statement restarts.
func (s *Session) within(c class, run func() error) error {
	if c == classSession {
		return run()
	}
	s.portals.keepAll()
	if c == classRoutine {
		return run()
	}
	if err := s.checkReadAt(); err != nil {
		return err
	}
	if s.tx.running {
		return s.tables.Nested(s.Context(), run)
	}
	s.tx.hasRead = s.tx.hasRead || c != classLock
	s.tx.running = true
	s.tx.statementStart = s.mark()
	again := false
	err := s.tables.Statement(s.Context(), func() error {
		if again {
			s.restore(s.tx.statementStart)
			s.advisory.restart()
		}
		again = true
		return run()
	})
	s.tx.running = false
	s.settleAdvisoryLocks()
	return err
}

// submit runs a statement that the client sent, and returns its tag unless it is suspended.
// The statement is started by open, which is called again if it restarts.
func (s *Session) submit(p *portal, limit int64, open func() error) (suspended bool, err error) {
	s.arm(&s.interrupts.timer, s.settings.StatementTimeout, errStatementTimeout)
	s.startTiming(p)
	var sent int64
	p.busy = true
	switch st := p.statement; {
	case p.started:
		sent, err = s.send(p, limit)
	case st.class == classControl:
		var command string
		command, err = s.control(st.Node.GetTransactionStmt())
		p.tag = Tag{Command: command}
	default:
		output := s.client.Offset()
		err = s.within(st.class, func() (err error) {
			s.client.Retract(output)
			p.reset()
			if err := open(); err != nil {
				return err
			}
			if p.changes && limit > 0 {
				if p.keep(); p.err != nil {
					return p.err
				}
			}
			sent, err = s.send(p, limit)
			return err
		})
	}
	p.started, p.busy = true, false
	if err != nil {
		p.close()
		return false, err
	}
	if p.ReturnsRows && (p.tag.Command == "SELECT" || p.tag.Command == "FETCH") {
		p.tag.Rows = sent
	}
	if s.interrupts.timer.timer != nil {
		s.interrupts.disarm(&s.interrupts.timer)
		if err := s.Interrupted(); err != nil && s.tx.state != idle {
			return false, err
		}
	}
	if s.timing.rows = max(sent, p.tag.Rows); limit > 0 {
		s.stopTiming(nil) // The client may now pause, without ending its request.
	}
	s.tx.statements++
	return limit > 0 && sent == limit, s.publish()
}

// send sends a portal's next rows, or all if limit is zero.
func (s *Session) send(p *portal, limit int64) (sent int64, err error) {
	for ; limit == 0 || sent < limit; sent++ {
		row, ok, err := p.step()
		if !ok {
			return sent, err
		}
		if !p.ReturnsRows {
			continue
		}
		if s.client.Row(p.Columns, p.Formats, row); !p.changes {
			if err := s.flushIfFull(); err != nil {
				return sent, err
			}
		}
	}
	return sent, nil
}
