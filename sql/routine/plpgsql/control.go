package plpgsql

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/types"
)

func (p *parser) parseLabel() (label string) {
	if p.accept("<<") {
		label = p.identifier()
		p.expect(">>")
	}
	return label
}

// endScope reads the label that may follow END.
func (p *parser) endScope() {
	if isName(p.peek(0)) {
		if name := p.identifier(); name != p.scope.label {
			p.failf(pgerr.SyntaxError, `end label "%s" differs from block's label "%s"`, name, p.scope.label)
		}
	}
	p.pop()
}

func (p *parser) parseBlock(label string) step {
	own := p.push(label)
	var declared []*variable
	if p.sees("declare") {
		for p.err == nil && !p.sees("begin") {
			if p.accept("declare") {
				continue
			}
			if v := p.declaration(); v != nil {
				declared = append(declared, v)
			}
			p.expect(";")
		}
	}
	p.expect("begin")
	run := p.statements("exception", "end")
	if p.accept("exception") {
		run = p.handlers(run)
	}
	p.expect("end")
	p.endScope()
	return func(f *frame) (*jump, error) {
		for _, v := range declared {
			if err := f.initialize(v); err != nil {
				return nil, host.AddContext(err, "PL/pgSQL function %s during statement block local variable initialization", f.name)
			}
		}
		to, err := run(f)
		if to == &own.exit {
			to = nil
		}
		return to, err
	}
}

// statements reads statements up to any of the given keywords.
func (p *parser) statements(enders ...string) step {
	if p.nesting++; p.nesting > maxNesting {
		p.fail(pgerr.TooDeep())
	}
	var steps []step
	for p.err == nil && !p.sees(enders...) {
		steps = append(steps, p.statement())
		p.expect(";")
	}
	p.nesting--
	return func(f *frame) (*jump, error) {
		for _, step := range steps {
			if to, err := step(f); to != nil || err != nil {
				return to, err
			}
		}
		return nil, nil
	}
}

// An action is a statement after which control goes on to the next.
type action func(f *frame) error

// located returns a function that adds the statement at the parser's place to an error's context.
func (p *parser) located(kind string) func(error) error {
	name, line := p.name, p.line()
	return func(err error) error {
		if err == nil {
			return nil
		}
		return host.AddContext(err, "PL/pgSQL function %s line %d at %s", name, line, kind)
	}
}

func (p *parser) statement() step {
	label := p.parseLabel()
	switch {
	case p.sees("declare", "begin"):
		return p.parseBlock(label)
	case p.sees("loop", "while", "for", "foreach"):
		return p.loop(label)
	case label != "":
		p.syntaxError()
	case p.accept("if"):
		return p.parseIf()
	case p.accept("case"):
		return p.parseCase()
	case p.seesAssignment():
	case p.sees("exit", "continue"):
		return p.exit()
	case p.sees("return") && !p.peek(1).Is("next") && !p.peek(1).Is("query"):
		return p.parseReturn()
	}
	line := p.line()
	kind, do := p.action()
	return func(f *frame) (*jump, error) {
		err := do(f)
		// An error that is raised again keeps the context that it had.
		if err != nil && err != error(f.caught) { //nolint:errorlint // Only that very error.
			err = host.AddContext(err, "PL/pgSQL function %s line %d at %s", f.name, line, kind)
		}
		return nil, err
	}
}

type branch struct {
	condition *query // nil for ELSE
	run       step
}

func choose(branches []branch, at func(error) error, otherwise error) step {
	return func(f *frame) (*jump, error) {
		for _, b := range branches {
			if holds, err := f.test(b.condition); err != nil {
				return nil, at(err)
			} else if holds {
				return b.run(f)
			}
		}
		return nil, at(otherwise)
	}
}

func (p *parser) parseIf() step {
	at := p.located("IF")
	var branches []branch
	for more := true; more; more = p.accept("elsif") || p.accept("elseif") {
		condition := p.expression("then")
		p.expect("then")
		branches = append(branches, branch{condition, p.statements("elsif", "elseif", "else", "end")})
	}
	if p.accept("else") {
		branches = append(branches, branch{nil, p.statements("end")})
	}
	p.expect("end", "if")
	return choose(branches, at, nil)
}

func (p *parser) parseCase() step {
	at := p.located("CASE")
	p.push("")
	// The value goes in a record, since its type is not known until it is computed.
	var subject *query
	holder := p.declare("case subject", types.Record)
	if !p.sees("when") {
		subject = p.expression("when")
	}
	var branches []branch
	for p.accept("when") {
		var condition *query
		if subject == nil {
			condition = p.expression("then")
		} else {
			condition = p.membership(holder, p.until("then"))
		}
		p.expect("then")
		branches = append(branches, branch{condition, p.statements("when", "else", "end")})
	}
	if p.accept("else") {
		branches = append(branches, branch{nil, p.statements("end")})
	}
	p.expect("end", "case")
	p.pop()
	run := choose(branches, at, pgerr.New(pgerr.CaseNotFound, "case not found").WithHint("CASE statement is missing ELSE part."))
	if subject == nil {
		return run
	}
	return func(f *frame) (*jump, error) {
		v, t, err := f.eval(subject)
		if err != nil {
			return nil, at(err)
		}
		f.values[holder.index] = types.NewRecord(types.RecordOf([]types.Field{{Name: "value", Type: t, Typmod: types.NoTypmod}}), []types.Value{v})
		return run(f)
	}
}

// membership makes the test that the value in holder is one of a list.
func (p *parser) membership(holder *variable, list []parse.Token) *query {
	q := p.expressionOf(list)
	q.text = parse.ExprPrefix + `"case subject".value IN (` + q.text[len(parse.ExprPrefix):] + ")"
	q.refer(holder.name, holder)
	return q
}

// A driver calls turn for each turn of a loop, until that returns false.
type driver func(f *frame, turn func() (bool, error)) error

func (p *parser) loop(label string) step {
	at := p.located(strings.ToUpper(p.peek(0).Text))
	own := p.push(label)
	own.isLoop = true
	var drive driver
	counts := p.sees("for", "foreach")
	switch {
	case p.accept("for"):
		drive = p.forDriver()
	case p.accept("foreach"):
		drive = p.foreachDriver()
	case p.accept("while"):
		drive = while(p.expression("loop"))
	default:
		drive = while(nil)
	}
	p.expect("loop")
	run := p.statements("end")
	p.expect("end", "loop")
	p.endScope()
	return func(f *frame) (to *jump, inner error) {
		turned := false
		err := drive(f, func() (bool, error) {
			if to, inner = run(f); to == &own.next {
				to = nil
			}
			turned = true
			return to == nil && inner == nil, f.session.Interrupted()
		})
		if counts {
			f.setFound(turned)
		}
		if to == &own.exit {
			to = nil
		}
		return to, cmp.Or(inner, at(err))
	}
}

func while(condition *query) driver {
	return func(f *frame, turn func() (bool, error)) (err error) {
		for more := true; more && err == nil; {
			if more, err = f.test(condition); more && err == nil {
				more, err = turn()
			}
		}
		return err
	}
}

func (p *parser) forDriver() driver {
	if p.peek(1).Is("in") {
		start := p.at
		name := p.identifier()
		p.expect("in")
		if v, _ := p.seesVariable(); v != nil && v.typ.Is(types.RefCursor) {
			return p.cursorDriver(name)
		}
		reverse := p.accept("reverse")
		if first := p.until("..", "loop"); p.accept("..") {
			return p.rangeDriver(name, p.expressionOf(first), reverse)
		}
		p.at = start
	}
	targets := p.targets()
	p.expect("in")
	from := p.rowSource("loop")
	return func(f *frame, turn func() (bool, error)) error {
		result, err := f.rows(from, host.KeepForLoop)
		if err != nil {
			return err
		}
		rowType := result.RowType()
		if result.Count == 0 {
			return f.assignRow(targets, nil, rowType)
		}
		if changes(result) {
			f.changingLoops++
			defer func() { f.changingLoops-- }()
		}
		return result.Each(func(row []types.Value) (bool, error) {
			if err := f.assignRow(targets, row, rowType); err != nil {
				return false, err
			}
			return turn()
		})
	}
}

func (p *parser) rangeDriver(name string, first *query, reverse bool) driver {
	last := p.expression("by", "loop")
	var by *query
	if p.accept("by") {
		by = p.expression("loop")
	}
	counter := p.declare(name, types.Int4)
	return func(f *frame, turn func() (bool, error)) error {
		bounds := [3]int64{2: 1}
		for i, q := range []*query{first, last, by} {
			if q == nil {
				continue
			}
			v, err := f.required(q, types.Int4, [3]string{"lower bound of FOR loop", "upper bound of FOR loop", "BY value of FOR loop"}[i])
			if bounds[i] = v.Int(); err != nil {
				return err
			}
		}
		if bounds[2] <= 0 {
			return pgerr.New(pgerr.InvalidParameterValue, "BY value of FOR loop must be greater than zero")
		}
		var sign int64 = 1
		if reverse {
			sign = -1
		}
		for i := bounds[0]; sign*i <= sign*bounds[1]; i += sign * bounds[2] {
			f.values[counter.index] = types.NewInt(i)
			if more, err := turn(); !more || err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *parser) foreachDriver() driver {
	targets := p.targets()
	slice := 0
	if p.accept("slice") {
		var err error
		if slice, err = strconv.Atoi(p.peek(0).Text); err != nil {
			p.syntaxError()
		}
		p.take()
	}
	p.expect("in", "array")
	expr := p.expression("loop")
	return func(f *frame, turn func() (bool, error)) error {
		v, t, err := f.eval(expr)
		if err != nil {
			return err
		}
		items, itemType, err := slicesOf(v, t.Base(), slice)
		if err != nil {
			return err
		}
		if isArray := targets[0].typ.Base().Elem != nil; targets[0].path == nil && isArray != (slice > 0) {
			return pgerr.New(pgerr.DatatypeMismatch, "FOREACH loop variable must be of an array type exactly if there is a SLICE")
		}
		for _, item := range items {
			if len(targets) > 1 && itemType.IsRow() && !item.IsNull() {
				err = f.assignRow(targets, item.Record().Fields, item.Record().Type)
			} else {
				err = f.assign(targets[0], item, itemType)
			}
			if err != nil {
				return err
			}
			if more, err := turn(); !more || err != nil {
				return err
			}
		}
		return nil
	}
}

// slicesOf cuts an array into arrays of some dimensions, or into elements.
func slicesOf(v types.Value, t *types.Type, dimensions int) (items []types.Value, itemType *types.Type, err error) {
	switch {
	case v.IsNull():
		return nil, nil, pgerr.New(pgerr.NullValueNotAllowed, "FOREACH expression must not be null")
	case t.Elem == nil:
		return nil, nil, pgerr.New(pgerr.DatatypeMismatch, "FOREACH expression must yield an array, not type %s", t)
	case dimensions == 0:
		return v.Array().Elems, t.Elem, nil
	case dimensions > len(v.Array().Dims):
		return nil, nil, pgerr.New(pgerr.ArraySubscriptError, "slice dimension (%d) is out of the valid range 0..%d", dimensions, len(v.Array().Dims))
	}
	dims, size := v.Array().Dims[len(v.Array().Dims)-dimensions:], 1
	for _, d := range dims {
		size *= d.Len
	}
	for elems := range slices.Chunk(v.Array().Elems, size) {
		items = append(items, types.NewArray(&types.Array{Dims: dims, Elems: elems}))
	}
	return items, t, nil
}

func (p *parser) exit() step {
	at := p.located("EXIT")
	continues, label := p.take().Is("continue"), ""
	if !p.sees("when", ";") {
		label = p.identifier()
	}
	s := p.scope
	for s != nil && (label != "" && s.label != label || label == "" && !s.isLoop) {
		s = s.outer
	}
	if s == nil || continues && !s.isLoop {
		p.failf(pgerr.SyntaxError, "EXIT or CONTINUE names no enclosing loop")
		return nil
	}
	to := &s.exit
	if continues {
		to = &s.next
	}
	var condition *query
	if p.accept("when") {
		condition = p.expression(";")
	}
	return choose([]branch{{condition, func(*frame) (*jump, error) { return to, nil }}}, at, nil)
}

func (p *parser) returnsSet() bool { return p.Function != nil && p.Function.ReturnsSet }

func (p *parser) parseReturn() step {
	at := p.located("RETURN")
	p.expect("return")
	if p.outputs != nil || p.returnsSet() || p.Result.Is(types.Void) {
		if code := pgerr.DatatypeMismatch; !p.sees(";") {
			if p.Function != nil && p.Function.Kind == 'p' {
				code = pgerr.SyntaxError
			}
			p.failf(code, "RETURN cannot have a parameter in a routine that has OUT parameters, or returns a set or nothing")
		}
		return func(*frame) (*jump, error) { return returning, nil }
	}
	expr := p.expression(";")
	return func(f *frame) (_ *jump, err error) {
		f.result, err = f.evalResult(expr)
		return returning, at(err)
	}
}

var errResultStructure = pgerr.New(pgerr.DatatypeMismatch, "returned record type does not match expected record type")

// evalResult evaluates what the routine returns, or one member of its set.
func (f *frame) evalResult(expr *query) (types.Value, error) {
	v, from, err := f.eval(expr)
	to := f.Result
	if f.Table != nil {
		to = f.Table.RowType
	}
	switch {
	case err != nil:
		return v, err
	case v.IsNull() || !to.IsRow():
	case !from.IsRow():
		return v, pgerr.New(pgerr.DatatypeMismatch, "cannot return non-composite value from function returning composite type")
	case !matches(v.Record().Type.Fields, to.Base().Fields):
		return v, errResultStructure
	}
	return host.Convert(f.session, v, from, to, types.NoTypmod)
}

// matches reports whether a row has the wanted types. Any does if none are given.
func matches(fields, wanted []types.Field) bool {
	return wanted == nil || slices.EqualFunc(fields, wanted, func(a, b types.Field) bool { return a.Type.Is(b.Type) || a.Type.Is(types.Unknown) })
}
