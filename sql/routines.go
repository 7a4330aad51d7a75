package sql

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Recursion is bounded in calls, and in Go's frames, since each call may lie deep within an expression.
const (
	maxCallDepth = 2000
	maxFrames    = 200_000
)

// routines is a session's part in running them.
type routines struct {
	*routine.Runtime
	calls
	cursors int // how many have been given made-up names

	// A CALL is planned as a query in which the procedure is a function that only notes its arguments.
	planningCall bool
	noted        notedCall
}

// calls describes the routines that are running.
type calls struct {
	depth    int
	results  []*result   // of their statements that are under way
	watches  []*rowWatch // of their loops
	triggers int         // how many of them are triggers
	atomic   bool        // the transaction may not be ended
	prefetch bool        // the innermost could not end the transaction when it was called
	stable   bool        // the innermost is not volatile, so it sees what its caller does, and changes nothing
}

type notedCall struct {
	procedure *catalog.Function
	call      *builtin.Call
	args      []types.Value
}

func (s *Session) declareRoutine(f *catalog.Function) (*builtin.Func, error) {
	d := s.routines.Declare(f, s.routines.planningCall)
	if s.routines.planningCall && d.Kind == builtin.KindProcedure {
		if d.Kind = builtin.KindFunction; len(d.Columns) == 1 {
			d.Result = d.Columns[0].Type
		}
		d.Eval = func(c *builtin.Call, args []types.Value) (types.Value, error) {
			s.routines.noted = notedCall{f, c, cloneRow(args)}
			return types.Null, nil
		}
	}
	return d, nil
}

func cloneRow(row []types.Value) []types.Value {
	clone := make([]types.Value, len(row))
	for i, v := range row {
		clone[i] = v.Clone()
	}
	return clone
}

func (st *statement) callQuery() *statement {
	if st.call == nil {
		call := &pg.Node{Node: &pg.Node_FuncCall{FuncCall: st.Node.GetCallStmt().Funccall}}
		st.call = st.inner(&pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: &pg.SelectStmt{
			Op:         pg.SetOperation_SETOP_NONE,
			TargetList: []*pg.Node{pg.MakeResTargetNodeWithVal(pg.MakeColumnRefNode([]*pg.Node{pg.MakeAStarNode()}, -1), -1)},
			FromClause: []*pg.Node{pg.MakeSimpleRangeFunctionNode([]*pg.Node{pg.MakeListNode([]*pg.Node{call, {}})})},
		}}})
		st.call.isCall = true
	}
	return st.call
}

func (s *Session) describeCall(st *statement) (Description, error) {
	query := st.callQuery()
	if err := s.plan(query); err != nil || query.plan.Columns[0].Type.Is(types.Void) {
		return Description{}, err
	}
	return Description{ReturnsRows: true, Columns: query.plan.Columns}, nil
}

func (s *Session) runCall(st *statement, args []types.Value, r *result) error {
	s.routines.noted = notedCall{}
	if _, err := (routineStatement{session: s, statement: st.callQuery()}).Run(args, host.KeepNone); err != nil {
		return err
	}
	noted := s.routines.noted
	if noted.procedure == nil {
		return pgerr.New(pgerr.WrongObjectType, "the routine is not a procedure").WithHint("To call a function, use SELECT.")
	}
	outputs, err := s.routines.Call(noted.procedure, noted.call, noted.args)
	if r.tag.Command, r.procedure = "CALL", noted.procedure; err != nil || noted.procedure.Result == types.Void.OID {
		return err
	}
	d := Description{ReturnsRows: true}
	for _, field := range outputs.Record().Type.Fields {
		d.Columns = append(d.Columns, Column{Name: field.Name, Type: field.Type, Typmod: field.Typmod})
	}
	r.setRows("CALL", d, [][]types.Value{outputs.Record().Fields})
	return nil
}

func (s *Session) runDo(stmt *pg.DoStmt) error {
	options := map[string]string{"language": "plpgsql"}
	for _, node := range stmt.Args {
		options[node.GetDefElem().Defname] = node.GetDefElem().Arg.GetString_().GetSval()
	}
	source, ok := options["as"]
	if !ok {
		return pgerr.New(pgerr.SyntaxError, "no inline code specified")
	}
	s.tx.hasRead = true
	if err := s.view.Refresh(s.Context()); err != nil {
		return err
	}
	return s.routines.Do(options["language"], source)
}

// routineHost implements routine.Session.
type routineHost struct{ *Session }

func (h routineHost) View() *catalog.View { return h.view }

func (h routineHost) Functions() *builtin.Registry { return h.engine.functions }

func (h routineHost) NewSpool(columns []*types.Type) *spool.Spool {
	return spool.New(columns, h.engine.config.TempDir)
}

func (h routineHost) Notice(severity settings.Severity, notice *pgerr.Error) {
	h.Session.Notice(severity, notice)
	_ = h.flushIfFull() // The end of the statement meets the same error.
}

func (h routineHost) Setting(name string) string {
	if setting, err := h.settings.Lookup(name); err == nil {
		return h.settings.Get(setting)
	}
	return ""
}

func (h routineHost) CursorName() string {
	h.routines.cursors++
	return fmt.Sprintf("<unnamed portal %d>", h.routines.cursors)
}

func (h routineHost) Pin(cursor string) (unpin func()) {
	p := h.portals.named[cursor]
	p.pinned = true
	return func() { p.pinned = false }
}

func (h routineHost) Invoke(f *catalog.Function, run func() error) error {
	c := &h.routines.calls
	outer := *c
	if c.depth >= maxCallDepth || c.depth%64 == 63 && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return pgerr.TooDeep()
	}
	if err := h.Interrupted(); err != nil {
		return err
	}
	c.depth++
	var err error
	c.prefetch = c.atomic || h.tx.running || h.inBlock()
	if f == nil {
		err = run()
	} else {
		c.stable = builtin.Volatility(f.Volatility) != builtin.Volatile
		c.atomic = c.atomic || builtin.Kind(f.Kind) != builtin.KindProcedure || f.SecurityDefiner || f.Settings != nil
		c.prefetch = c.prefetch || c.atomic
		if f.Result == types.Trigger.OID {
			c.triggers++
		}
		if f.SecurityDefiner {
			defer h.view.ActAs(f.Owner)()
		}
		err = h.withSettings(f.Settings, run)
	}
	*c = outer
	return err
}

// withSettings calls run under a routine's SET clauses.
func (s *Session) withSettings(list []Setting, run func() error) error {
	if len(list) == 0 {
		s.applySettings()
		return run()
	}
	setting, err := s.settings.Define(list[0].Name)
	if err != nil {
		return err
	}
	before := s.settings.Get(setting)
	if err := s.settings.Set(setting, list[0].Value, settings.Local); err != nil {
		return err
	}
	err = s.withSettings(list[1:], run)
	err = cmp.Or(err, s.settings.Set(setting, before, settings.Local))
	s.applySettings()
	return err
}

func (h routineHost) Attempt(run func() error) (caught *pgerr.Error, err error) {
	if h.routines.stable {
		err = run() // It has written nothing, and must not disturb what its caller has.
		return h.catchable(err), err
	}
	if err := h.tables.Step(h.Context()); err != nil {
		return nil, err
	}
	h.portals.keepAll()
	point, wasAtomic := h.savepoint(""), h.routines.atomic
	h.routines.atomic = true
	err = run()
	h.routines.atomic = wasAtomic
	if caught = h.catchable(err); caught != nil {
		h.rollbackTo(point)
	}
	return caught, err
}

// catchable returns err as a routine sees it, or nil unless it is one after which the transaction can go on.
func (s *Session) catchable(err error) *pgerr.Error {
	if err == nil || s.Interrupted() != nil || errors.Is(err, txn.ErrRestart) || errors.Is(err, txn.ErrUnavailable) || errors.Is(err, txn.ErrLocksLost) {
		return nil
	}
	return translate(err)
}

func (h routineHost) EndTransaction(commit, chain bool) (err error) {
	if h.routines.atomic || h.tx.running || h.inBlock() {
		return pgerr.New(pgerr.InvalidTransactionTermination, "invalid transaction termination")
	}
	if err := h.fetchWatched(); err != nil {
		return err
	}
	characteristics := h.settings.Transaction
	h.tx.repeatable = false
	if commit {
		err = h.commit()
	} else {
		err = h.publish()
		h.rollback()
	}
	if !chain {
		characteristics = h.settings.Defaults
	}
	h.chain(characteristics)
	return err
}

func (h routineHost) Statements(text string, scope host.Scope) ([]host.Statement, error) {
	parsed, err := parse.Statements(strings.Clone(text))
	if err != nil {
		return nil, err
	}
	options := exec.Options{Params: scope.Params, Closed: true, Unchecked: scope.Unchecked, ParamCollation: scope.Collation, ColumnsWin: scope.Conflict == host.UseColumn, VariablesWin: scope.Conflict == host.UseVariable, Tables: scope.Tables}
	if scope.Variable != nil {
		options.Variable = func(names []string) (int, *types.Type, bool) {
			if param, ok := scope.Variable(names); ok {
				return param, scope.Params[param-1], true
			}
			return 0, nil, false
		}
	}
	statements := make([]host.Statement, len(parsed))
	for i := range parsed {
		st := newStatement(parsed[i], nil)
		st.options, statements[i] = options, routineStatement{h.Session, st, scope.ReadsNothing, scope.MayCommit}
	}
	return statements, nil
}

// routineStatement implements host.Statement.
type routineStatement struct {
	session *Session
	*statement
	readsNothing, mayCommit bool
}

func (rs routineStatement) Describe() ([]Column, bool, error) {
	if rs.class != classQuery {
		return nil, false, nil
	}
	if err := rs.session.plan(rs.statement); err != nil {
		return nil, false, err
	}
	return rs.plan.Columns, rs.plan.ReturnsRows, nil
}

func (rs routineStatement) Run(args []types.Value, keep host.Keep) (out host.Result, err error) {
	s := rs.session
	switch {
	case rs.class == classControl:
		return out, pgerr.Unsupported("a transaction command in a routine")
	case rs.class == classRoutine && !rs.mayCommit && !s.routines.atomic:
		s.routines.atomic = true
		defer func() { s.routines.atomic = false }()
	}
	if rs.readsNothing || s.routines.stable {
		return rs.run(args, keep)
	}
	if s.exec.Point != (txn.ReadPoint{}) {
		defer s.readAt(txn.ReadPoint{})()
	}
	err = s.within(rs.class, func() (err error) {
		out, err = rs.run(args, keep)
		return err
	})
	return out, err
}

func (rs routineStatement) Evaluate(args []types.Value) (types.Value, *types.Type, error) {
	plan, instance := rs.plan, rs.spare
	if !rs.readsNothing && !rs.session.routines.stable || instance == nil || !plan.Scalar || !rs.session.view.Covers(rs.stamp) {
		return types.Null, nil, nil
	}
	rs.spare, rs.session.tx.hasRead = nil, true
	v, err := instance.Evaluate(args)
	rs.giveBack(plan, instance)
	return v.Clone(), plan.Columns[0].Type, err
}

// checkStable refuses a statement that could change something in a function that says it does not.
func (rs routineStatement) checkStable() error {
	switch rs.Node.Node.(type) {
	case *pg.Node_DeclareCursorStmt, *pg.Node_FetchStmt, *pg.Node_ClosePortalStmt, *pg.Node_VariableShowStmt, *pg.Node_CallStmt:
		return nil
	}
	if rs.class == classQuery {
		if err := rs.session.plan(rs.statement); err != nil || !rs.plan.Writes && !rs.plan.Locks {
			return err
		}
	}
	return pgerr.New(pgerr.FeatureNotSupported, "a statement that changes or locks anything is not allowed in a non-volatile function")
}

func (rs routineStatement) run(args []types.Value, keep host.Keep) (out host.Result, err error) {
	s := rs.session
	if s.routines.stable && !rs.readsNothing {
		if err := rs.checkStable(); err != nil {
			return out, err
		}
	}
	if keep == host.KeepForLoop {
		if rs.statement, err = s.forLoop(rs.statement); err != nil {
			return out, err
		}
	}
	var r result
	defer r.close()
	if !rs.readsNothing {
		s.routines.results = append(s.routines.results, &r)
		defer func() { s.routines.results = s.routines.results[:len(s.routines.results)-1] }()
	}
	if err := s.open(rs.statement, args, &r); err != nil {
		return out, err
	}
	out = host.Result{ReturnsRows: r.ReturnsRows, Columns: r.Columns, Command: r.tag.Command, Procedure: r.procedure}
	var keys []*types.Type
	var locked txn.ReadPoint
	if rs.options.Cursor {
		keys, locked = slices.Repeat([]*types.Type{types.TID}, len(r.plan.Positions)), s.tx.store.ReadPoint()
	}
	if keep >= host.KeepAll {
		out.All = routineHost{s}.NewSpool(append(columnTypes(r.Columns), keys...))
	}
	for r.changes || !(keep == host.KeepFirst && out.Count == 1 || keep == host.KeepOnly && out.Count == 2) {
		row, ok, err := r.next()
		if ok && out.All != nil {
			err = out.All.Append(row)
		} else if ok && keep != host.KeepNone && out.Count == 0 {
			out.First = cloneRow(row)
		}
		if err != nil {
			return out, err
		}
		if !ok {
			break
		}
		out.Count++
	}
	if !r.ReturnsRows {
		out.Count = r.tag.Rows
	}
	if len(keys) > 0 && out.Count > 0 {
		out.Watch = s.watchRows(out.All, len(r.Columns), locked)
	}
	return out, nil
}
