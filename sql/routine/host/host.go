// Package host says what the body of a routine, in any language, needs from the session that runs it.
package host

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Session runs the statements of routines.
type Session interface {
	View() *catalog.View
	Env() *types.Env
	Functions() *builtin.Registry
	Notice(settings.Severity, *pgerr.Error)
	Interrupted() error
	// Setting returns the value of a parameter, or "" if there is none of that name.
	Setting(name string) string

	// Statements parses text. Each statement is planned when it first runs, and again when it must be.
	Statements(text string, scope Scope) ([]Statement, error)
	NewSpool(columns []*types.Type) *spool.Spool
	// Attempt calls run, and undoes what it did if it fails with an error that a routine may catch.
	// It returns run's error, and again as caught if it is of that kind.
	Attempt(run func() error) (caught *pgerr.Error, err error)
	// EndTransaction commits or rolls back, and begins another transaction.
	EndTransaction(commit, chain bool) error
	// CursorName returns a name that no cursor has.
	CursorName() string
	// Pin keeps an open cursor from closing with its transaction, until unpin is called.
	Pin(cursor string) (unpin func())
}

// A Scope holds the values that a statement can refer to.
type Scope struct {
	Params []*types.Type
	// Collation is that of the call, which the parameters take, or nil for the default.
	Collation *types.Collation
	// Variable says which parameter, counted from 1, a name stands for, perhaps with a label before it.
	Variable func(names []string) (param int, ok bool)
	Conflict Conflict
	// Tables names parameters, counted from 1, that are arrays of rows to be read as tables.
	Tables map[string]int
	// MayCommit lets a CALL or DO end the transaction, if its caller could.
	MayCommit bool
	// ReadsNothing promises that the statement uses no table.
	ReadsNothing bool
	// Unchecked promises that the statement is only described, so it needs no privileges.
	Unchecked bool
}

// Conflict says what a name means that is both a column and a variable.
type Conflict uint8

// The choices.
const (
	Ambiguous Conflict = iota
	UseColumn
	UseVariable
)

// A Statement is one that a routine holds.
type Statement interface {
	// Describe plans a query without running it. It reports false for one that returns no rows, and for any other statement.
	Describe() ([]exec.Column, bool, error)
	Run(args []types.Value, keep Keep) (Result, error)
	// Evaluate is a quicker Run for a lone expression that has run before. With no type, it has done nothing.
	Evaluate(args []types.Value) (types.Value, *types.Type, error)
}

// Keep says which rows of a statement are wanted.
type Keep uint8

// The choices.
const (
	KeepNone  Keep = iota
	KeepFirst      // a query that changes nothing stops there
	KeepOnly       // as KeepFirst, but it stops at the second
	KeepAll
	KeepForLoop // as KeepAll, but Result.Each passes over locked rows that the transaction changes meanwhile
)

// A Result is what a statement returned. Its values stay valid.
type Result struct {
	ReturnsRows bool
	Columns     []exec.Column
	Command     string
	Count       int64             // the rows that it returned or changed
	First       []types.Value     // nil if there was none
	All         *spool.Spool      // under KeepAll; the caller closes it
	Procedure   *catalog.Function // what a CALL called
	Watch       Watch             // under KeepForLoop, if the rows are locked
}

// A Watch follows the rows that a loop has locked.
type Watch interface {
	// Changed is asked about each row in turn.
	Changed(row int64) (bool, error)
	Stop()
}

// Each calls visit with the rows that were kept under KeepAll until it returns false, and frees them.
func (r *Result) Each(visit func(row []types.Value) (bool, error)) error {
	defer r.All.Close()
	if r.Watch != nil {
		defer r.Watch.Stop()
	}
	for i := range r.All.Len() {
		if r.Watch != nil {
			if changed, err := r.Watch.Changed(i); err != nil {
				return err
			} else if changed {
				continue
			}
		}
		row, err := r.All.Row(i)
		if err != nil {
			return err
		}
		if more, err := visit(row[:len(r.Columns)]); !more || err != nil {
			return err
		}
	}
	return nil
}

// RowType returns the anonymous type of the result's rows.
func (r *Result) RowType() *types.Type {
	fields := make([]types.Field, len(r.Columns))
	for i, c := range r.Columns {
		fields[i] = types.Field{Name: c.Name, Type: c.Type, Typmod: c.Typmod, Collation: c.Type.Collation}
	}
	return types.RecordOf(fields)
}

// Convert makes a value fit for a variable or result: by an assignment cast if there is one, and else by its text.
func Convert(s Session, v types.Value, from, to *types.Type, typmod int32) (_ types.Value, err error) {
	switch {
	case v.IsNull(), from.Is(to) && !to.Is(types.Record):
	case from.IsRow() && to.IsRow():
		v, err = ToRow(s, v.Record().Fields, v.Record().Type, to.Base())
	default:
		if cast, ok := s.Functions().Cast(from, to, typmod, builtin.Assignment); ok {
			v, err = cast.Apply(s.Env(), v)
		} else {
			v, err = to.Parse(s.Env(), from.Text(s.Env(), v), typmod)
		}
	}
	if err == nil {
		v, err = to.Base().Fit(v, to.BaseTypmod(typmod), false)
	}
	if err != nil {
		return types.Null, err
	}
	return v, s.Env().Constrain(to, v)
}

// ToRow makes a value of a row type from fields, by their position. Any that are missing are NULL.
func ToRow(s Session, fields []types.Value, from, to *types.Type) (_ types.Value, err error) {
	if to.Fields == nil {
		to = from
	}
	values := make([]types.Value, len(to.Fields))
	for i := range min(len(values), len(fields)) {
		if values[i], err = Convert(s, fields[i], from.Fields[i].Type, to.Fields[i].Type, to.Fields[i].Typmod); err != nil {
			return types.Null, err
		}
	}
	return types.NewRecord(to, values), nil
}

// A Signature gives the actual types with which a routine is called.
type Signature struct {
	// Function is nil for a DO block.
	Function *catalog.Function
	// Params has a type for each of the function's parameters, of any mode.
	Params []*types.Type
	Result *types.Type
	// Checking says that the routine is being defined, and will not run.
	Checking bool
	// Table is the one whose trigger the function is run as.
	Table *catalog.Relation
	// Transitions are the names of the trigger's OLD TABLE and NEW TABLE. If it has either, both follow its TriggerArgs as arrays.
	Transitions [2]string
}

// A Body is a routine that is ready to run with one signature.
type Body interface {
	// Run takes the input parameters, and for a trigger its TriggerArgs.
	// A routine that returns a set appends it to set, in rows of one value.
	Run(args []types.Value, set *spool.Spool) (types.Value, error)
}

// TriggerArgs are what a trigger's function is given, after NEW and OLD.
var TriggerArgs = []types.Field{
	{Name: "tg_name", Type: types.Name}, {Name: "tg_when", Type: types.Text}, {Name: "tg_level", Type: types.Text},
	{Name: "tg_op", Type: types.Text}, {Name: "tg_relid", Type: types.Oid}, {Name: "tg_relname", Type: types.Name},
	{Name: "tg_table_name", Type: types.Name}, {Name: "tg_table_schema", Type: types.Name},
	{Name: "tg_nargs", Type: types.Int4}, {Name: "tg_argv", Type: types.Text.Array},
}

// AddContext adds a line to what an error says was running. A position would refer to the wrong text, and goes.
func AddContext(err error, format string, args ...any) error {
	e, ok := errors.AsType[*pgerr.Error](err)
	if !ok {
		return err
	}
	const most = 4096 // Endless recursion would otherwise make it huge.
	wrapped := *e
	if wrapped.Position = 0; len(e.Where) < most {
		wrapped.Where = strings.TrimPrefix(e.Where+"\n"+fmt.Sprintf(format, args...), "\n")
	}
	return &wrapped
}

// SameType is Type.Is, but tells anonymous records apart by their fields.
func SameType(a, b *types.Type) bool {
	return a == b || a.Is(b) && (!a.Is(types.Record) || slices.EqualFunc(a.Fields, b.Fields, func(x, y types.Field) bool {
		return x.Name == y.Name && SameType(x.Type, y.Type)
	}))
}
