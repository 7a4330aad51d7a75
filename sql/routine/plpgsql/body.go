// Package plpgsql compiles PL/pgSQL into closures. Expressions and SQL statements stay text,
// which the session plans with the variables that they name as parameters.
//
// Invariants:
//   - 1: a name is bound to its variable as it is compiled, so running looks nothing up.
//   - 2: a value in a frame is never changed in place. It may be shared with a caller or a row.
package plpgsql

import (
	"fmt"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
)

// A body is a compiled routine.
type body struct {
	host.Signature
	session host.Session
	name    string // as the context of an error gives it

	variables       []*variable
	inputs, outputs []*variable
	numbered        []*variable          // $1, $2...
	tables          map[string]*variable // the transition tables
	found           *variable
	block           step
}

// A frame is the state of one call.
type frame struct {
	*body
	values   []types.Value // by the index of each variable
	room     []types.Value // for the arguments of an expression
	rowCount int64
	caught   *pgerr.Error // what the innermost running handler caught
	result   types.Value
	set      *spool.Spool
	// changingLoops counts the running loops over the rows that a change returned.
	changingLoops int
}

// A step runs a statement. It returns where control goes, or nil for the next statement.
type step func(f *frame) (*jump, error)

// A jump is a place to which control can go. It is known by its address.
type jump struct{ _ byte }

var returning = new(jump)

// Compile compiles the source of a routine for one signature.
func Compile(s host.Session, sig host.Signature, source string) (host.Body, error) {
	b := &body{Signature: sig, session: s, name: "inline_code_block"}
	p := newParser(b, source)
	p.push("")
	if sig.Function != nil {
		p.declareParams()
	}
	b.found = p.declare("found", types.Bool)
	if err := p.parse(); err != nil {
		return nil, host.AddContext(err, "compilation of PL/pgSQL function %s near line %d", b.name, p.line())
	}
	return b, nil
}

func (p *parser) declareParams() {
	p.scope.label = p.Function.Name
	var inputTypes []string
	for i, param := range p.Function.Params {
		v := p.declare(param.Name, p.Params[i])
		p.scope.names[fmt.Sprint("$", i+1)], p.numbered = v, append(p.numbered, v)
		if param.IsInput() {
			p.inputs, inputTypes = append(p.inputs, v), append(inputTypes, p.session.View().TypeByOID(param.Type).String())
		}
		if param.IsOutput() {
			p.outputs = append(p.outputs, v)
		}
	}
	p.name = p.Function.Name + "(" + strings.Join(inputTypes, ",") + ")"
	if !p.Result.Is(types.Trigger) {
		p.declare("$0", p.Result)
		return
	}
	row := types.Record
	if p.Table != nil {
		row = p.Table.RowType
	}
	p.inputs = []*variable{p.declare("new", row), p.declare("old", row)}
	for _, arg := range host.TriggerArgs {
		p.inputs = append(p.inputs, p.declare(arg.Name, arg.Type))
	}
	if p.Transitions != [2]string{} {
		p.tables = map[string]*variable{}
		for _, name := range p.Transitions {
			p.tables[name] = p.declare("", row.Array)
			p.inputs = append(p.inputs, p.tables[name])
		}
	}
}

func (b *body) Run(args []types.Value, set *spool.Spool) (types.Value, error) {
	f := &frame{body: b, values: make([]types.Value, len(b.variables)), set: set}
	for i, v := range b.inputs {
		f.values[v.index] = args[i]
	}
	f.setFound(false)
	to, err := b.block(f)
	switch {
	case err != nil:
		return types.Null, err
	case set != nil:
		return types.Null, nil
	case b.outputs != nil:
		return f.outputValue(), nil
	case b.Result.Is(types.Void):
		return types.NewText(""), nil
	case to != returning:
		err := pgerr.New(pgerr.FunctionExecutedNoReturnStatement, "control reached end of function without RETURN")
		return types.Null, host.AddContext(err, "PL/pgSQL function %s", b.name)
	}
	return f.result, nil
}

func (f *frame) setFound(found bool) { f.values[f.found.index] = types.NewBool(found) }

func (f *frame) outputValue() types.Value {
	if len(f.outputs) == 1 && f.Function.Kind != 'p' {
		return f.values[f.outputs[0].index]
	}
	fields := make([]types.Value, len(f.outputs))
	for i, v := range f.outputs {
		fields[i] = f.values[v.index]
	}
	return types.NewRecord(f.Result, fields)
}
