// Package routine runs the functions, procedures and triggers that users write, in SQL or PL/pgSQL.
//
// Invariants:
//   - 1: a body is compiled for one signature and one state of the catalog.
//   - 2: a routine's statements run in its caller's transaction, and under its caller's statement if there is one.
package routine

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/routine/plpgsql"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// maxBodies bounds the compiled bodies that a session keeps.
const maxBodies = 256

// A Session also sets the stage for each call.
type Session interface {
	host.Session
	// Invoke calls run with the user and settings that f asks for.
	Invoke(f *catalog.Function, run func() error) error
}

// A Runtime holds one session's compiled routines.
type Runtime struct {
	session  Session
	snapshot *catalog.Snapshot
	bodies   map[catalog.OID][]compiled
	count    int

	// These stand in for a closure, which would cost more than a short routine does.
	next    invocation
	runNext func() error
	result  types.Value
}

type invocation struct {
	function *catalog.Function
	call     compiled
	args     []types.Value
	set      *spool.Spool
}

type compiled struct {
	args        []*types.Type
	result      *types.Type
	table       *catalog.Relation
	transitions [2]string
	collation   *types.Collation
	body        host.Body
}

func compiledFor(c *builtin.Call) compiled {
	call := compiled{args: c.Args, result: c.Result}
	if c.Collation != types.DefaultCollation && c.Collation != types.Indeterminate {
		call.collation = c.Collation
	}
	return call
}

// collated is a session whose statements' parameters have a collation.
type collated struct {
	host.Session
	collation *types.Collation
}

func (c collated) Statements(text string, scope host.Scope) ([]host.Statement, error) {
	scope.Collation = c.collation
	return c.Session.Statements(text, scope)
}

// NewRuntime returns a runtime for a session.
func NewRuntime(s Session) *Runtime {
	r := &Runtime{session: s}
	r.runNext = func() error {
		args, set := r.next.args, r.next.set
		body, err := r.body(r.next.function, r.next.call)
		if err == nil {
			r.result, err = body.Run(args, set)
		}
		return err
	}
	return r
}

func (r *Runtime) typeOf(oid catalog.OID) *types.Type { return r.session.View().TypeByOID(oid) }

// Declare returns f as the binder knows functions. In a CALL, the arguments of a procedure include its outputs.
func (r *Runtime) Declare(f *catalog.Function, inCall bool) *builtin.Func {
	d := &builtin.Func{
		OID: f.OID, Schema: r.session.View().NameOf(f.Parent), Name: f.Name, Kind: builtin.Kind(f.Kind),
		Volatility: builtin.Volatility(f.Volatility), Strict: f.Strict, Result: r.typeOf(f.Result), ReturnsSet: f.ReturnsSet,
	}
	for _, p := range f.Params {
		t := r.typeOf(p.Type)
		if p.IsInput() || inCall && d.Kind == builtin.KindProcedure {
			d.Args, d.ArgNames, d.Variadic = append(d.Args, t), append(d.ArgNames, p.Name), p.Mode == 'v'
		}
		if p.Default != nil {
			d.Defaults = append(d.Defaults, p.Default.SQL)
		}
		if p.IsOutput() {
			name := p.Name
			if name == "" {
				name = fmt.Sprint("column", len(d.Columns)+1)
			}
			d.Columns = append(d.Columns, types.Field{Name: name, Type: t, Typmod: types.NoTypmod, Collation: t.Collation})
		}
	}
	if f.Aggregate != nil {
		d.Aggregate = r.aggregate(f)
	} else if f.ReturnsSet {
		d.Rows = func(c *builtin.Call, args []types.Value) (builtin.Iterator, error) { return r.rows(f, c, args) }
	} else {
		d.Eval = func(c *builtin.Call, args []types.Value) (types.Value, error) {
			return r.run(f, compiledFor(c), args, nil)
		}
	}
	return d
}

func (r *Runtime) rows(f *catalog.Function, c *builtin.Call, args []types.Value) (builtin.Iterator, error) {
	set := r.session.NewSpool([]*types.Type{c.Result})
	if _, err := r.run(f, compiledFor(c), args, set); err != nil {
		set.Close()
		return nil, err
	}
	var next int64
	return func() (types.Value, bool, error) {
		if next++; next > set.Len() {
			set.Close()
			return types.Null, false, nil
		}
		row, err := set.Row(next - 1)
		return row[0], err == nil, err
	}, nil
}

// Call runs a procedure with the arguments that Declare lists. It returns a record of the outputs, if there are any.
func (r *Runtime) Call(f *catalog.Function, c *builtin.Call, args []types.Value) (types.Value, error) {
	call := compiled{result: types.Void}
	var inputs []types.Value
	var outputs []types.Field
	for i, p := range f.Params {
		if p.IsInput() {
			call.args, inputs = append(call.args, c.Args[i]), append(inputs, args[i])
		}
		if p.IsOutput() {
			outputs = append(outputs, types.Field{Name: p.Name, Type: c.Args[i], Typmod: types.NoTypmod})
		}
	}
	if outputs != nil {
		call.result = types.RecordOf(outputs)
	}
	return r.run(f, call, inputs, nil)
}

func (r *Runtime) run(f *catalog.Function, call compiled, args []types.Value, set *spool.Spool) (result types.Value, err error) {
	r.next = invocation{f, call, args, set}
	err = r.session.Invoke(f, r.runNext)
	result, r.result, r.next = r.result, types.Null, invocation{}
	return result, err
}

func (r *Runtime) body(f *catalog.Function, call compiled) (_ host.Body, err error) {
	if snapshot := r.session.View().Snapshot; snapshot != r.snapshot || r.count >= maxBodies {
		r.snapshot, r.bodies, r.count = snapshot, map[catalog.OID][]compiled{}, 0
	}
	for _, c := range r.bodies[f.OID] {
		if c.table == call.table && c.collation == call.collation && c.transitions == call.transitions && host.SameType(c.result, call.result) && slices.EqualFunc(c.args, call.args, host.SameType) {
			return c.body, nil
		}
	}
	// The caller's plan may be older than a CREATE OR REPLACE that it has itself run.
	current := catalog.Get[*catalog.Function](r.snapshot, f.OID)
	if current == nil {
		return nil, pgerr.New(pgerr.UndefinedFunction, "function %s has been dropped", f.Name)
	}
	if call.result.Is(types.Trigger) && call.table == nil {
		return nil, pgerr.New(pgerr.FeatureNotSupported, "trigger functions can only be called as triggers")
	}
	if call.body, err = r.compile(r.signature(current, call), call.collation); err != nil {
		return nil, err
	}
	r.bodies[f.OID], r.count = append(r.bodies[f.OID], call), r.count+1
	return call.body, nil
}

func (r *Runtime) signature(f *catalog.Function, call compiled) host.Signature {
	sig := host.Signature{Function: f, Result: call.result, Table: call.table, Transitions: call.transitions}
	outputs := []types.Field{{Type: call.result}}
	if f.Result == types.Record.OID {
		outputs = call.result.Fields
	}
	inputs := call.args
	for _, p := range f.Params {
		t := r.typeOf(p.Type)
		if p.IsOutput() && len(outputs) > 0 {
			t, outputs = outputs[0].Type, outputs[1:]
		}
		if p.IsInput() && len(inputs) > 0 {
			t, inputs = inputs[0], inputs[1:]
		}
		sig.Params = append(sig.Params, t)
	}
	return sig
}

func (r *Runtime) compile(sig host.Signature, collation *types.Collation) (host.Body, error) {
	session := collated{r.session, collation}
	switch f := sig.Function; f.Language {
	case "sql":
		return compileSQL(session, sig)
	case "plpgsql":
		return plpgsql.Compile(session, sig, f.Body)
	default:
		return nil, pgerr.Unsupported("language \"%s\"", f.Language)
	}
}

// Check looks for mistakes in the body of a routine that is being defined.
func (r *Runtime) Check(f *catalog.Function) error {
	call := compiled{result: r.typeOf(f.Result)}
	if columns := r.Declare(f, false).Columns; f.Result == types.Record.OID && columns != nil {
		call.result = types.RecordOf(columns)
	}
	return r.session.Invoke(f, func() error {
		sig := r.signature(f, call)
		sig.Checking = true
		body, err := r.compile(sig, nil)
		if sql, ok := body.(*sqlBody); ok && err == nil {
			return sql.check()
		}
		return err
	})
}

// Do runs an anonymous block.
func (r *Runtime) Do(language, source string) error {
	if language != "plpgsql" {
		if language == "sql" {
			return pgerr.New(pgerr.FeatureNotSupported, `language "sql" does not support inline code execution`)
		}
		return pgerr.New(pgerr.UndefinedObject, `language "%s" does not exist`, language)
	}
	if err := r.session.View().CheckLanguage(language); err != nil {
		return err
	}
	return r.session.Invoke(nil, func() error {
		body, err := plpgsql.Compile(r.session, host.Signature{Result: types.Void}, source)
		if err == nil {
			_, err = body.Run(nil, nil)
		}
		return err
	})
}

// Fire runs a trigger. It returns the row that the function did, or nil for NULL.
func (r *Runtime) Fire(firing table.Firing) ([]types.Value, error) {
	if firing.Trigger.Builtin != "" {
		return r.fireNative(firing)
	}
	view, table, trigger := r.session.View(), firing.Table, firing.Trigger
	level, when := "STATEMENT", map[catalog.Timing]string{catalog.Before: "BEFORE", catalog.After: "AFTER", catalog.InsteadOf: "INSTEAD OF"}[trigger.Timing]
	if trigger.ForEachRow {
		level = "ROW"
	}
	argv := types.Null
	if len(trigger.Args) > 0 {
		list := &types.Array{Dims: []types.Dim{{Lower: 0, Len: len(trigger.Args)}}}
		for _, arg := range trigger.Args {
			list.Elems = append(list.Elems, types.NewText(arg))
		}
		argv = types.NewArray(list)
	}
	args := []types.Value{
		recordOf(table, firing.New), recordOf(table, firing.Old), types.NewText(trigger.Name), types.NewText(when), types.NewText(level),
		types.NewText(firing.Operation), types.NewOID(table.OID), types.NewText(table.Name), types.NewText(table.Name),
		types.NewText(view.NameOf(table.Parent)), types.NewInt(int64(len(trigger.Args))), argv,
	}
	f := catalog.Get[*catalog.Function](view.Snapshot, trigger.Function)
	call := compiled{result: types.Trigger, table: table}
	if changes := firing.Changes; changes != nil {
		call.transitions = [2]string{trigger.OldTable, trigger.NewTable}
		args = append(args, arrayOf(table, changes.Old, trigger.OldTable), arrayOf(table, changes.New, trigger.NewTable))
	}
	result, err := r.run(f, call, args, nil)
	if err != nil || result.IsNull() {
		return nil, err
	}
	fields, out := result.Record().Fields, make([]types.Value, len(table.Columns))
	for i, c := range table.Columns {
		if !c.Dropped {
			out[i], fields = fields[0], fields[1:]
		}
	}
	return out, nil
}

// arrayOf returns a transition table, if it has been given a name.
func arrayOf(table *catalog.Relation, rows [][]types.Value, name string) types.Value {
	if name == "" {
		return types.Null
	}
	records := make([]types.Value, len(rows))
	for i, row := range rows {
		records[i] = recordOf(table, row)
	}
	return types.NewList(records)
}

func recordOf(table *catalog.Relation, row []types.Value) types.Value {
	if row == nil {
		return types.Null
	}
	fields := make([]types.Value, 0, len(table.Columns))
	for i, c := range table.Columns {
		if !c.Dropped {
			fields = append(fields, row[i])
		}
	}
	return types.NewRecord(table.RowType, fields)
}
