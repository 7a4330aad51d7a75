package routine

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
)

// A sqlBody is a list of statements, the last of which gives the result.
type sqlBody struct {
	host.Signature
	session    host.Session
	statements []host.Statement
	// scalar is the type of a lone statement's one column, once a run has found that it fits.
	scalar *types.Type
}

func compileSQL(s host.Session, sig host.Signature) (_ *sqlBody, err error) {
	b := &sqlBody{Signature: sig, session: s}
	scope := host.Scope{Conflict: host.UseColumn, Unchecked: sig.Checking}
	var names []string
	for i, p := range sig.Function.Params {
		if p.IsInput() {
			scope.Params, names = append(scope.Params, sig.Params[i]), append(names, p.Name)
		}
	}
	scope.Variable = func(given []string) (int, bool) {
		if len(given) == 2 && given[0] == sig.Function.Name {
			given = given[1:]
		}
		i := slices.Index(names, given[0])
		return i + 1, i >= 0 && len(given) == 1
	}
	b.statements, err = s.Statements(sig.Function.Body, scope)
	return b, b.context(err)
}

func (b *sqlBody) context(err error) error {
	if err == nil {
		return nil
	}
	return host.AddContext(err, `SQL function "%s"`, b.Function.Name)
}

// check plans the statements, unless they depend on the types of a call.
func (b *sqlBody) check() error {
	if slices.ContainsFunc(b.Params, func(t *types.Type) bool { return t.Kind == types.KindPseudo }) {
		return nil
	}
	var columns []exec.Column
	returns := false
	for _, statement := range b.statements {
		var err error
		if columns, returns, err = statement.Describe(); err != nil {
			return b.context(err)
		}
	}
	if b.Result.Is(types.Void) {
		return nil
	}
	_, err := b.isWholeRow(columns, returns)
	return b.context(err)
}

// isWholeRow reports whether the last statement's row is the result, rather than its one column.
func (b *sqlBody) isWholeRow(columns []exec.Column, returns bool) (bool, error) {
	fits := func(c exec.Column, to *types.Type) bool {
		_, ok := b.session.Functions().Cast(c.Type, to, types.NoTypmod, builtin.Assignment)
		return ok
	}
	mismatch := func(detail string) error {
		return pgerr.New(pgerr.InvalidFunctionDefinition, "return type mismatch in function declared to return %s", b.Result).WithDetail("%s", detail)
	}
	isRow := b.Result.IsRow() && b.Result.Domain == nil
	switch {
	case !returns:
		return false, mismatch("Function's final statement must be SELECT or INSERT/UPDATE/DELETE/MERGE RETURNING.")
	case len(columns) == 1 && !isRow && fits(columns[0], b.Result):
		return false, nil
	case len(columns) == 1 && isRow && b.Function.Kind != 'p' && columns[0].Type.IsRow() && (columns[0].Type.Is(types.Record) || b.Result.Is(types.Record) || columns[0].Type.Is(b.Result)):
		return false, nil
	case !isRow:
		return false, mismatch("Final statement must return exactly one column, of that type.")
	case b.Result.Fields != nil && !slices.EqualFunc(columns, b.Result.Fields, func(c exec.Column, f types.Field) bool { return fits(c, f.Type) }):
		return false, mismatch("Final statement must return a column of the right type for each field.")
	}
	return true, nil
}

func (b *sqlBody) Run(args []types.Value, set *spool.Spool) (types.Value, error) {
	v, err := b.run(args, set)
	return v, b.context(err)
}

func (b *sqlBody) run(args []types.Value, set *spool.Spool) (types.Value, error) {
	if b.scalar != nil {
		if v, t, err := b.statements[0].Evaluate(args); err != nil {
			return v, err
		} else if t != nil && t.Is(b.scalar) {
			return host.Convert(b.session, v, t, b.Result, types.NoTypmod)
		}
	}
	var last host.Result
	for i, statement := range b.statements {
		keep := host.KeepNone
		if i == len(b.statements)-1 && !b.Result.Is(types.Void) {
			if keep = host.KeepFirst; set != nil {
				keep = host.KeepAll
			}
		}
		var err error
		if last, err = statement.Run(args, keep); err != nil {
			return types.Null, err
		}
	}
	if b.Result.Is(types.Void) {
		return types.Null, nil
	}
	whole, err := b.isWholeRow(last.Columns, last.ReturnsRows)
	if err != nil {
		return types.Null, err
	}
	var rowType *types.Type
	if whole {
		rowType = last.RowType()
	} else if len(b.statements) == 1 && set == nil && !b.Result.IsRow() {
		b.scalar = last.Columns[0].Type
	}
	convert := func(row []types.Value) (types.Value, error) {
		if whole {
			return host.ToRow(b.session, row, rowType, b.Result)
		}
		if last.Columns[0].Type.Is(types.Record) && b.Result.Fields != nil && !row[0].IsNull() {
			if err := eval.CheckRecord(row[0], b.Result); err != nil {
				return types.Null, err
			}
		}
		return host.Convert(b.session, row[0], last.Columns[0].Type, b.Result, types.NoTypmod)
	}
	switch {
	case set != nil:
		return types.Null, last.Each(func(row []types.Value) (bool, error) {
			v, err := convert(row)
			if err != nil {
				return false, err
			}
			return true, set.Append([]types.Value{v})
		})
	case last.First == nil:
		return types.Null, nil
	}
	return convert(last.First)
}
