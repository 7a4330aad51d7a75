package sql

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
)

// command starts a statement that is not a query. Only those that return rows have anything left to do afterwards.
func (s *Session) command(st *statement, args []types.Value, r *result) (err error) {
	switch n := st.Node.GetNode().(type) {
	case nil:
	case *pg.Node_VariableSetStmt:
		r.tag.Command, err = s.runSet(n.VariableSetStmt)
	case *pg.Node_AlterSystemStmt:
		r.tag.Command, err = "ALTER SYSTEM", s.alterSystem(n.AlterSystemStmt.Setstmt)
	case *pg.Node_VariableShowStmt:
		d, rows, err := s.show(n.VariableShowStmt.Name)
		r.setRows("SHOW", d, rows)
		return err
	case *pg.Node_PrepareStmt:
		r.tag.Command, err = "PREPARE", s.runPrepare(st, n.PrepareStmt)
	case *pg.Node_ExecuteStmt:
		return s.runExecute(n.ExecuteStmt, r)
	case *pg.Node_ExplainStmt:
		return s.explainExecute(n.ExplainStmt, r)
	case *pg.Node_DeallocateStmt:
		r.tag.Command, err = s.deallocate(n.DeallocateStmt)
	case *pg.Node_DiscardStmt:
		r.tag.Command, err = s.discard(n.DiscardStmt.Target)
	case *pg.Node_DeclareCursorStmt:
		r.tag.Command, err = "DECLARE CURSOR", s.declare(st, n.DeclareCursorStmt, args)
	case *pg.Node_FetchStmt:
		return s.fetch(n.FetchStmt, r)
	case *pg.Node_ClosePortalStmt:
		r.tag.Command, err = s.closeCursor(n.ClosePortalStmt.Portalname)
	case *pg.Node_CopyStmt:
		r.tag = Tag{Command: "COPY", Counted: true}
		r.tag.Rows, err = s.copy(st, n.CopyStmt)
	case *pg.Node_ListenStmt:
		r.tag.Command = "LISTEN"
		s.mailbox.Listen(n.ListenStmt.Conditionname)
	case *pg.Node_UnlistenStmt:
		r.tag.Command = "UNLISTEN"
		s.mailbox.Unlisten(n.UnlistenStmt.Conditionname)
	case *pg.Node_NotifyStmt:
		r.tag.Command, err = "NOTIFY", s.mailbox.Notify(n.NotifyStmt.Conditionname, n.NotifyStmt.Payload)
	case *pg.Node_DoStmt:
		r.tag.Command, err = "DO", s.runDo(n.DoStmt)
	case *pg.Node_CallStmt:
		return s.runCall(st, args, r)
	case *pg.Node_CheckPointStmt:
		r.tag.Command = "CHECKPOINT" // Every commit is already durable.
	case *pg.Node_TransactionStmt:
		return pgerr.Unsupported("a transaction command in this place")
	default:
		return s.runDDL(st, args, r)
	}
	return err
}

func (r *result) setRows(command string, d Description, rows [][]types.Value) {
	r.tag.Command, r.ReturnsRows, r.Columns = command, d.ReturnsRows, d.Columns
	r.source = func() (row []types.Value, err error) {
		if len(rows) > 0 {
			row, rows = rows[0], rows[1:]
		}
		return row, nil
	}
}

// inner returns the query inside a command, as a statement with the same parameters.
func (st *statement) inner(node *pg.Node) *statement {
	inner := newStatement(parse.Statement{Node: node, Text: st.Text}, nil)
	inner.options = st.options
	return inner
}

// commandParams returns the types of a command's parameters.
func (s *Session) commandParams(st *statement) ([]*types.Type, error) {
	var query *statement
	switch n := st.Node.GetNode().(type) {
	case *pg.Node_DeclareCursorStmt:
		query = st.inner(n.DeclareCursorStmt.Query)
	case *pg.Node_CreateTableAsStmt:
		query = st.inner(n.CreateTableAsStmt.Query)
	case *pg.Node_CallStmt:
		query = st.callQuery()
	}
	if query != nil && query.class == classQuery {
		if err := s.plan(query); err != nil {
			return nil, err
		}
		st.options.Params = slices.Clone(query.plan.Params)
	}
	return st.options.Params, nil
}

// describeCommand says what rows a command would return now.
func (s *Session) describeCommand(st *statement) (d Description, err error) {
	switch n := st.Node.GetNode().(type) {
	case *pg.Node_VariableShowStmt:
		d, _, err = s.show(n.VariableShowStmt.Name)
	case *pg.Node_ExecuteStmt:
		if p := s.prepared.named[n.ExecuteStmt.Name]; p.promised != nil {
			return s.describe(&p)
		}
	case *pg.Node_ExplainStmt:
		explain, _, err := s.explained(n.ExplainStmt)
		if err != nil {
			return d, err
		}
		return Description{ReturnsRows: true, Columns: explain.plan.Columns}, nil
	case *pg.Node_CallStmt:
		return s.describeCall(st)
	case *pg.Node_FetchStmt:
		if p := s.portals.named[n.FetchStmt.Portalname]; p != nil && !n.FetchStmt.Ismove {
			d = Description{ReturnsRows: true, Columns: p.Columns}
		}
	}
	return d, err
}

func (s *Session) runPrepare(st *statement, stmt *pg.PrepareStmt) error {
	if err := s.view.CheckUnrestricted("execute PREPARE"); err != nil {
		return err
	}
	params := make([]*types.Type, len(stmt.Argtypes))
	for i, name := range stmt.Argtypes {
		t, _, err := s.view.ResolveType(name.GetTypeName())
		if err != nil {
			return err
		}
		if t != types.Unknown {
			params[i] = t
		}
	}
	return s.prepare(stmt.Name, newStatement(parse.Statement{Node: stmt.Query, Text: st.Text}, params), true)
}

// executeArguments evaluates the arguments of an EXECUTE.
func (s *Session) executeArguments(stmt *pg.ExecuteStmt) (prepared, []types.Value, error) {
	p, err := s.prepared.get(stmt.Name)
	if err != nil || len(p.params) == 0 {
		return p, nil, err
	}
	if len(stmt.Params) != len(p.params) {
		return p, nil, pgerr.New(pgerr.SyntaxError, `wrong number of parameters for prepared statement "%s"`, stmt.Name).
			WithDetail("Expected %d parameters but got %d.", len(p.params), len(stmt.Params))
	}
	args := make([]types.Value, len(p.params))
	for i, node := range stmt.Params {
		expr, err := exec.CompileExpr(s.exec, node, exec.ExprOptions{Type: s.currentType(p.params[i]), Typmod: types.NoTypmod})
		if err != nil {
			return p, nil, err
		}
		if args[i], err = expr.Eval(nil); err != nil {
			return p, nil, err
		}
	}
	return p, args, nil
}

func (s *Session) runExecute(stmt *pg.ExecuteStmt, r *result) error {
	p, args, err := s.executeArguments(stmt)
	if err != nil {
		return err
	}
	if p.statement.Node.GetExecuteStmt() != nil {
		return pgerr.Unsupported("EXECUTE of another EXECUTE")
	}
	return pgerr.WithoutPosition(s.openPrepared(&p, args, r))
}

// explained plans EXPLAIN EXECUTE as the EXPLAIN of the statement that was prepared.
func (s *Session) explained(stmt *pg.ExplainStmt) (*statement, []types.Value, error) {
	p, args, err := s.executeArguments(stmt.Query.GetExecuteStmt())
	if err != nil {
		return nil, nil, err
	}
	if p.promised == nil {
		return nil, nil, pgerr.Unsupported("EXPLAIN of a statement that is not a query")
	}
	node := &pg.Node{Node: &pg.Node_ExplainStmt{ExplainStmt: &pg.ExplainStmt{Query: p.statement.Node, Options: stmt.Options}}}
	explain := newStatement(parse.Statement{Node: node}, slices.Clone(p.params))
	return explain, args, pgerr.WithoutPosition(s.plan(explain))
}

func (s *Session) explainExecute(stmt *pg.ExplainStmt, r *result) error {
	explain, args, err := s.explained(stmt)
	if err != nil {
		return err
	}
	return s.start(explain, args, r)
}

func (s *Session) deallocate(stmt *pg.DeallocateStmt) (command string, err error) {
	if stmt.Isall {
		for name := range s.prepared.named {
			s.CloseStatement(name)
		}
		return "DEALLOCATE ALL", nil
	}
	_, err = s.prepared.get(stmt.Name)
	s.CloseStatement(stmt.Name)
	return "DEALLOCATE", err
}

func (s *Session) discard(target pg.DiscardMode) (command string, err error) {
	command = strings.ReplaceAll(target.String(), "_", " ")
	all := target == pg.DiscardMode_DISCARD_ALL
	if all {
		if !s.alone() {
			return "", pgerr.New(pgerr.ActiveSQLTransaction, "DISCARD ALL cannot run inside a transaction block")
		}
		if err := s.Set(settings.SessionAuthorization.Name, nil, settings.Session); err != nil {
			return "", err
		}
		s.settings.ResetAll()
		s.applySettings()
		s.closeCursors()
		s.mailbox.Unlisten("")
		s.unlockAdvisoryLocks()
		for name := range s.prepared.named {
			s.CloseStatement(name)
		}
	}
	if all || target == pg.DiscardMode_DISCARD_PLANS {
		s.plans.entries, s.plans.size = nil, 0
	}
	if all || target == pg.DiscardMode_DISCARD_SEQUENCES {
		s.sysview.ForgetSequences()
	}
	if all || target == pg.DiscardMode_DISCARD_TEMP {
		return command, s.ddl.DropTemporary(s.Context())
	}
	return command, nil
}
