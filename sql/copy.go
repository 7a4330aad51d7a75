package sql

import (
	"slices"
	"sync"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/catalog"
	copyformat "github.com/spandreldb/spandrel/sql/copy"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) copy(st *statement, stmt *pg.CopyStmt) (rows int64, err error) {
	defer s.tables.Meter.Stop()
	switch {
	case stmt.Filename != "" || stmt.IsProgram:
		return 0, pgerr.Unsupported("COPY with a file or program on the server").WithHint(`Use STDIN or STDOUT, or psql's \copy.`)
	case s.routines.depth > 0:
		return 0, pgerr.Unsupported("COPY in a routine")
	case stmt.Query != nil:
		s.tables.Meter.Start(table.CopyingOut, nil, "")
		return s.copyTo(st.inner(stmt.Query), stmt)
	}
	name, err := s.view.RangeName(stmt.Relation)
	if err != nil {
		return 0, err
	}
	mode := txn.AccessShare
	if stmt.IsFrom {
		mode = txn.RowExclusive
	}
	relation, err := s.view.Relation(s.Context(), name, mode)
	if err != nil {
		return 0, err
	}
	columns, err := copiedColumns(relation, catalog.Strings(stmt.Attlist))
	if err != nil {
		return 0, err
	}
	if stmt.IsFrom {
		s.tables.Meter.Start(table.CopyingIn, relation, "")
		return s.copyFrom(stmt, relation, columns)
	}
	if relation.Kind != catalog.KindTable && relation.Kind != catalog.KindMaterializedView {
		return 0, pgerr.New(pgerr.WrongObjectType, `cannot copy from %s "%s"`, relation.Noun(), relation.Name).WithHint("Try the COPY (SELECT ...) TO variant.")
	}
	s.tables.Meter.Start(table.CopyingOut, relation, "")
	query := &pg.SelectStmt{Op: pg.SetOperation_SETOP_NONE, FromClause: []*pg.Node{{Node: &pg.Node_RangeVar{RangeVar: stmt.Relation}}}}
	for _, c := range columns {
		query.TargetList = append(query.TargetList, pg.MakeResTargetNodeWithVal(pg.MakeColumnRefNode([]*pg.Node{pg.MakeStrNode(c.Name)}, -1), -1))
	}
	return s.copyTo(newStatement(parse.Statement{Node: &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: query}}}, nil), stmt)
}

func copiedColumns(relation *catalog.Relation, names []string) ([]*catalog.Column, error) {
	if len(names) == 0 {
		return slices.DeleteFunc(relation.LiveColumns(), func(c *catalog.Column) bool { return c.Generated }), nil
	}
	var columns []*catalog.Column
	for _, name := range names {
		c := relation.Column(name)
		switch {
		case c == nil:
			return nil, catalog.UndefinedColumn(relation, name)
		case c.Generated:
			return nil, pgerr.New(pgerr.InvalidColumnReference, `column "%s" is a generated column`, name).WithDetail("Generated columns cannot be used in COPY.")
		case slices.Contains(columns, c):
			return nil, pgerr.New(pgerr.DuplicateColumn, `column "%s" specified more than once`, name)
		}
		columns = append(columns, c)
	}
	return columns, nil
}

func formatOf(options *copyformat.Options) Format {
	if options.Binary {
		return Binary
	}
	return Text
}

func (s *Session) copyTo(query *statement, stmt *pg.CopyStmt) (rows int64, err error) {
	if query.class != classQuery {
		return 0, pgerr.Unsupported("COPY (SELECT INTO)")
	}
	var r result
	defer r.close()
	if err := s.plan(query); err != nil {
		return 0, err
	}
	if !query.plan.ReturnsRows {
		return 0, pgerr.New(pgerr.FeatureNotSupported, "COPY query must have a RETURNING clause")
	}
	if err := s.start(query, nil, &r); err != nil {
		return 0, err
	}
	columns := make([]copyformat.Column, len(r.Columns))
	for i, c := range r.Columns {
		columns[i] = copyformat.Column{Name: c.Name, Type: c.Type}
	}
	options, err := copyformat.NewOptions(stmt, columns)
	if err != nil {
		return 0, err
	}
	s.client.CopyOut(formatOf(options), len(columns))
	w, err := copyformat.NewWriter(options, s.call.Env, func(data []byte) error {
		if s.client.CopyData(data); r.changes {
			return nil
		}
		return s.flushIfFull()
	})
	if err != nil {
		return 0, err
	}
	if err := r.each(func(row []types.Value) error {
		rows++
		s.tables.Meter.Advance()
		return w.Row(row)
	}); err != nil {
		return 0, err
	}
	if err := w.Close(); err != nil {
		return 0, err
	}
	s.client.CopyDone()
	return rows, nil
}

func (s *Session) copyFrom(stmt *pg.CopyStmt, relation *catalog.Relation, targets []*catalog.Column) (int64, error) {
	columns, numbers := make([]copyformat.Column, len(targets)), make([]int, len(targets))
	for i, c := range targets {
		columns[i], numbers[i] = copyformat.Column{Name: c.Name, Type: c.Type, Typmod: c.Typmod, Default: s.defaultOf(relation, c)}, c.Num
	}
	if err := s.checkCopyFrom(relation, numbers); err != nil {
		return 0, err
	}
	options, err := copyformat.NewOptions(stmt, columns)
	if err != nil {
		return 0, err
	}
	if options.Freeze {
		if err := s.checkFreeze(relation); err != nil {
			return 0, err
		}
	}
	wanted, err := s.copyFilter(stmt.WhereClause, relation, numbers)
	if err != nil {
		return 0, err
	}
	// The data is asked for as late as possible, since the statement cannot restart once it has been.
	var reader *copyformat.Reader
	count, err := exec.Insert(s.exec, relation, numbers, func() (row []types.Value, err error) {
		if reader == nil {
			if reader, err = s.requestData(options, relation.Name); err != nil {
				return nil, err
			}
		}
		for ok := false; !ok; {
			if row, err = reader.Next(); row == nil {
				return nil, err
			}
			if ok, err = wanted(row); err != nil {
				return nil, err
			}
		}
		s.tables.Meter.Advance()
		return row, s.Interrupted()
	})
	if relation.Kind == catalog.KindView {
		count = s.tables.Meter.Read().Done // Whatever its trigger returns, it has taken the row.
	}
	switch {
	case reader == nil, pgerr.Is(err, pgerr.UniqueViolation), pgerr.Is(err, pgerr.ForeignKeyViolation):
		// Keys are checked in batches, so such an error names its key and not a line.
	case err != nil:
		err = reader.Locate(err)
	case reader.Skipped > 0 && !options.Silent:
		s.Notice(settings.Notice, pgerr.New(pgerr.SuccessfulCompletion, "%d rows were skipped due to data type incompatibility", reader.Skipped))
	}
	return count, err
}

func (s *Session) checkCopyFrom(relation *catalog.Relation, columns []int) error {
	if relation.Virtual || !relation.IsTable() && !relation.HasTrigger(catalog.InsteadOf, catalog.OnInsert) {
		return pgerr.New(pgerr.WrongObjectType, `cannot copy to %s "%s"`, relation.Noun(), relation.Name)
	}
	if err := s.view.CheckColumns(s.view.User(), relation, catalog.Insert, columns); err != nil {
		return err
	}
	if s.view.PoliciesApply(s.view.User(), relation) {
		return pgerr.Unsupported("COPY FROM with row-level security").WithHint("Use INSERT statements instead.")
	}
	if relation.Persistence == catalog.Temporary {
		return nil
	}
	return s.CheckWritable("COPY FROM")
}

// checkFreeze keeps to PostgreSQL's conditions for COPY FREEZE, which changes nothing else here.
func (s *Session) checkFreeze(relation *catalog.Relation) error {
	var since table.Savepoint
	if n := len(s.tx.savepoints); n > 0 {
		since = s.tx.savepoints[n-1].tables
	}
	switch {
	case relation.Partitioning != nil:
		return pgerr.New(pgerr.FeatureNotSupported, "cannot perform COPY FREEZE on a partitioned table")
	case !s.tables.Renewed(relation, since):
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot perform COPY FREEZE because the table was not created or truncated in the current subtransaction")
	}
	return nil
}

func (s *Session) requestData(options *copyformat.Options, table string) (*copyformat.Reader, error) {
	if err := s.publish(); err != nil {
		return nil, err
	}
	data, err := s.client.CopyIn(formatOf(options), len(options.Columns))
	if err != nil {
		return nil, err
	}
	reader := copyformat.NewReader(data, options, s.call.Env, table)
	if options.Verbose {
		reader.OnSkip = func(line int64, column string) {
			s.Notice(settings.Notice, pgerr.New(pgerr.SuccessfulCompletion, `skipping row due to data type incompatibility at line %d for column "%s"`, line, column))
		}
	}
	return reader, nil
}

func (s *Session) defaultOf(relation *catalog.Relation, c *catalog.Column) func() (types.Value, error) {
	if c.Default == nil {
		return nil
	}
	compile := sync.OnceValues(func() (table.Expr, error) {
		return s.tables.Compile(s.Context(), relation, c.Default.SQL, c.Type, c.Typmod)
	})
	return func() (types.Value, error) {
		expr, err := compile()
		if err != nil {
			return types.Null, err
		}
		return expr(nil)
	}
}

// copyFilter compiles the WHERE clause of a COPY into a test of the copied values.
func (s *Session) copyFilter(where *pg.Node, relation *catalog.Relation, columns []int) (func([]types.Value) (bool, error), error) {
	if where == nil {
		return func([]types.Value) (bool, error) { return true, nil }, nil
	}
	options := exec.ExprOptions{Place: "COPY FROM WHERE conditions", Table: relation, Type: types.Bool, Typmod: types.NoTypmod}
	expr, err := exec.CompileExpr(s.exec, where, options)
	if err != nil {
		return nil, err
	}
	bound, _, err := bind.Expression(&s.exec.Env, where, options)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(bound.Uses, func(use catalog.Ref) bool {
		return use.OID == relation.OID && use.Column != 0 && !slices.Contains(columns, use.Column)
	}) {
		return nil, pgerr.Unsupported("a COPY condition on a column that is not copied")
	}
	row := make([]types.Value, len(relation.Columns))
	return func(values []types.Value) (bool, error) {
		for i, number := range columns {
			row[number-1] = values[i]
		}
		v, err := expr.Eval(row)
		return v.Bool(), err
	}, nil
}
