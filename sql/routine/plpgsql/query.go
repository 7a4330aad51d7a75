package plpgsql

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/types"
)

// A query is a SQL statement or expression within a routine.
type query struct {
	text         string
	references   []*variable    // its parameters: all that it might refer to
	params       map[string]int // indexes of those, by the joined parts of their names
	tables       map[string]int // the transition tables among them
	conflict     host.Conflict
	readsNothing bool

	// The types of records are known only at run time, so these are from the last run.
	types      []*types.Type
	statement  host.Statement
	unresolved error // set if the binder has met a record whose fields are unknown
}

func joinNames(names []string) string { return strings.Join(names, "\x00") }

// query makes a query of a prefix and pieces of the source.
func (p *parser) query(prefix string, pieces ...[]parse.Token) *query {
	q := &query{params: map[string]int{}, conflict: p.conflict, readsNothing: prefix == parse.ExprPrefix}
	all := slices.Concat(pieces...)
	if slices.ContainsFunc(all, func(t parse.Token) bool { return t.Kind == parse.Parameter }) {
		q.references = slices.Clone(p.numbered)
	}
	for i, t := range all {
		if t.Is("select") || t.Is("from") || t.Is("table") {
			q.readsNothing = false
		}
		if v := p.tables[nameOf(t)]; v != nil && isName(t) {
			if q.tables == nil {
				q.tables = map[string]int{}
			}
			q.tables[nameOf(t)] = q.number(v)
		}
		names := dottedName(all[i:min(i+5, len(all))])
		if v, used := p.scope.lookup(names); v != nil {
			q.refer(joinNames(names[:used]), v)
		}
	}
	q.text = prefix
	for _, tokens := range pieces {
		q.text += p.text(tokens) + " "
	}
	if p.err == nil {
		_, err := parse.One(q.text)
		p.fail(err)
	}
	return q
}

// number makes a variable one of the query's parameters, and says which, counting from 1.
func (q *query) number(v *variable) int {
	if !slices.Contains(q.references, v) {
		q.references = append(q.references, v)
	}
	return slices.Index(q.references, v) + 1
}

func (q *query) refer(name string, v *variable) { q.params[name] = q.number(v) - 1 }

// expression reads an expression that ends before any of the given tokens.
func (p *parser) expression(enders ...string) *query { return p.expressionOf(p.until(enders...)) }

func (p *parser) expressionOf(tokens []parse.Token) *query {
	if len(tokens) == 0 {
		p.failf(pgerr.SyntaxError, `missing expression at or near "%s"`, p.peek(0).Text)
	}
	return p.query(parse.ExprPrefix, tokens)
}

// expressions reads expressions with commas between them.
func (p *parser) expressions(enders ...string) (list []*query) {
	for more := true; more; more = p.accept(",") {
		list = append(list, p.expression(append(enders, ",")...))
	}
	return list
}

// typeOf returns the type of a variable, which for a record is that of its value.
func (f *frame) typeOf(v *variable) *types.Type {
	if value := f.values[v.index]; v.typ.Is(types.Record) && !value.IsNull() {
		return value.Record().Type
	}
	return v.typ
}

func isUnassigned(t *types.Type) bool { return t.Is(types.Record) && t.Fields == nil }

func unassigned(record string) error {
	return pgerr.New(pgerr.ObjectNotInPrerequisiteState, `record "%s" is not assigned yet`, record)
}

func fieldIndex(t *types.Type, record, field string) (int, error) {
	fields := t.Base().Fields
	if isUnassigned(t) {
		return 0, unassigned(record)
	}
	i := slices.IndexFunc(fields, func(f types.Field) bool { return f.Name == field })
	if i < 0 {
		return 0, pgerr.New(pgerr.UndefinedColumn, `record "%s" has no field "%s"`, record, field)
	}
	return i, nil
}

// arguments returns the values of a query's references, in room if they fit, and reports whether their types are as last time.
func (f *frame) arguments(q *query, room []types.Value) (args []types.Value, same bool) {
	args, same = slices.Grow(room[:0], len(q.references))[:len(q.references)], q.statement != nil
	for i, v := range q.references {
		args[i], same = f.values[v.index], same && host.SameType(f.typeOf(v), q.types[i])
	}
	return args, same
}

// bind parses text, which is the query's own or contains it, for the present types of its references.
func (f *frame) bind(q *query, text string) (_ host.Statement, actual []*types.Type, err error) {
	for _, v := range q.references {
		actual = append(actual, f.typeOf(v))
	}
	scope := host.Scope{Params: slices.Clone(actual), Conflict: q.conflict, Tables: q.tables, MayCommit: true, ReadsNothing: q.readsNothing && text == q.text}
	scope.Variable = func(names []string) (int, bool) {
		i, ok := q.params[joinNames(names)]
		if ok && isUnassigned(actual[i]) {
			q.unresolved = unassigned(q.references[i].name)
		}
		return i + 1, ok
	}
	statements, err := f.session.Statements(text, scope)
	if err != nil {
		return nil, nil, err
	}
	return statements[0], actual, nil
}

func (f *frame) run(q *query, keep host.Keep) (_ host.Result, err error) {
	args, same := f.arguments(q, nil)
	if !same {
		if q.statement, q.types, err = f.bind(q, q.text); err != nil {
			return host.Result{}, err
		}
	}
	q.unresolved = nil
	result, err := q.statement.Run(args, keep)
	if err != nil && q.unresolved != nil && (pgerr.Is(err, pgerr.WrongObjectType) || pgerr.Is(err, pgerr.UndefinedColumn)) {
		err = q.unresolved
	}
	return result, err
}

// eval returns the value and type of an expression.
func (f *frame) eval(q *query) (types.Value, *types.Type, error) {
	if q.readsNothing {
		var same bool
		if f.room, same = f.arguments(q, f.room); same {
			if v, t, err := q.statement.Evaluate(f.room); t != nil {
				return v, t, err
			}
		}
	}
	result, err := f.run(q, host.KeepOnly)
	switch {
	case err != nil:
		return types.Null, nil, err
	case len(result.Columns) != 1:
		return types.Null, nil, pgerr.New(pgerr.SyntaxError, "query returned %d columns", len(result.Columns))
	case result.Count > 1:
		return types.Null, nil, pgerr.New(pgerr.CardinalityViolation, "query returned more than one row")
	case result.Count == 0:
		return types.Null, result.Columns[0].Type, nil
	}
	return result.First[0], result.Columns[0].Type, nil
}

func (f *frame) evalAs(q *query, t *types.Type) (types.Value, error) {
	v, from, err := f.eval(q)
	if err != nil {
		return v, err
	}
	return host.Convert(f.session, v, from, t, types.NoTypmod)
}

// test evaluates a condition. One that is nil holds.
func (f *frame) test(q *query) (bool, error) {
	if q == nil {
		return true, nil
	}
	v, err := f.evalAs(q, types.Bool)
	return v.Bool(), err
}

// evalText returns the text form of an expression, and false if it is NULL.
func (f *frame) evalText(q *query) (string, bool, error) {
	v, t, err := f.eval(q)
	if err != nil || v.IsNull() {
		return "", false, err
	}
	return t.Text(f.session.Env(), v), true, nil
}

// required is evalAs for a value that may not be NULL.
func (f *frame) required(q *query, t *types.Type, what string) (types.Value, error) {
	v, err := f.evalAs(q, t)
	if err == nil && v.IsNull() {
		err = pgerr.New(pgerr.NullValueNotAllowed, "%s cannot be null", what)
	}
	return v, err
}

// A source is a statement that yields rows, given as it is or as a string. If prefix is not empty, it goes before its text.
type source func(f *frame, prefix string, keep host.Keep) (host.Result, error)

func (q *query) source(f *frame, prefix string, keep host.Keep) (host.Result, error) {
	if prefix == "" {
		return f.run(q, keep)
	}
	statement, _, err := f.bind(q, prefix+q.text)
	if err != nil {
		return host.Result{}, err
	}
	args, _ := f.arguments(q, nil)
	return statement.Run(args, keep)
}

// rowSource reads a query, or EXECUTE and its USING, up to the given token.
func (p *parser) rowSource(ender string) source {
	if !p.accept("execute") {
		return p.query("", p.until(ender)).source
	}
	d := &dynamic{text: p.expression("using", ender)}
	if p.accept("using") {
		d.using = p.expressions(ender)
	}
	return d.source
}

// A dynamic statement is one whose text is computed.
type dynamic struct {
	text  *query
	using []*query
	// A text that has USING tends to come again, so the last is kept with the types of its parameters.
	last       string
	params     []*types.Type
	statements []host.Statement
}

func (d *dynamic) source(f *frame, prefix string, keep host.Keep) (result host.Result, err error) {
	text, err := f.required(d.text, types.Text, "query string argument of EXECUTE")
	if err != nil {
		return result, err
	}
	args, scope := make([]types.Value, len(d.using)), host.Scope{Params: make([]*types.Type, len(d.using))}
	for i, q := range d.using {
		if args[i], scope.Params[i], err = f.eval(q); err != nil {
			return result, err
		}
	}
	scope.Tables = map[string]int{}
	for name, v := range f.tables {
		args, scope.Params = append(args, f.values[v.index]), append(scope.Params, v.typ)
		scope.Tables[name] = len(args)
	}
	sql := prefix + text.Text()
	if len(d.using) == 0 {
		return f.runText(sql, scope, args, keep)
	}
	if sql != d.last || !slices.Equal(scope.Params, d.params) {
		statements, err := f.session.Statements(sql, scope)
		if err != nil {
			return result, err
		}
		d.last, d.params, d.statements = sql, slices.Clone(scope.Params), statements
	}
	return runAll(d.statements, args, keep)
}

func (f *frame) runText(text string, scope host.Scope, args []types.Value, keep host.Keep) (host.Result, error) {
	statements, err := f.session.Statements(text, scope)
	if err != nil {
		return host.Result{}, err
	}
	return runAll(statements, args, keep)
}

// runAll returns the result of the last statement.
func runAll(statements []host.Statement, args []types.Value, keep host.Keep) (result host.Result, err error) {
	for i, statement := range statements {
		if i < len(statements)-1 {
			_, err = statement.Run(args, host.KeepNone)
		} else {
			result, err = statement.Run(args, keep)
		}
		if err != nil {
			break
		}
	}
	return result, err
}

// rows runs a source that must return rows, and keeps them all.
func (f *frame) rows(from source, keep host.Keep) (host.Result, error) {
	result, err := from(f, "", keep)
	if err == nil && !result.ReturnsRows {
		err = pgerr.New(pgerr.InvalidCursorDefinition, "cannot open %s query as cursor", result.Command)
	}
	return result, err
}
