package plpgsql

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/types"
)

func (p *parser) seesAssignment() bool {
	return isName(p.peek(0)) && slices.ContainsFunc([]string{":=", "=", "[", "."}, p.peek(1).Is)
}

// action reads a statement that does not steer control, and says what kind it is.
func (p *parser) action() (kind string, do action) {
	switch {
	case p.seesAssignment():
		return "assignment", p.assignment()
	case p.accept("null"):
		return "NULL", func(*frame) error { return nil }
	case p.accept("return", "next"):
		return "RETURN NEXT", p.returnNext()
	case p.accept("return", "query"):
		return "RETURN QUERY", p.returnQuery()
	case p.accept("raise"):
		return "RAISE", p.raise()
	case p.accept("assert"):
		return "ASSERT", p.assert()
	case p.accept("perform"):
		return "PERFORM", p.perform()
	case p.accept("execute"):
		return "EXECUTE", p.execute()
	case p.accept("get"):
		return "GET DIAGNOSTICS", p.diagnostics()
	case p.accept("open"):
		return "OPEN", p.open()
	case p.sees("fetch", "move"):
		return "FETCH", p.fetch()
	case p.accept("close"):
		return "CLOSE", p.close()
	case p.sees("call"):
		return "CALL", p.call()
	case p.sees("commit", "rollback"):
		return strings.ToUpper(p.peek(0).Text), p.endTransaction()
	}
	return "SQL statement", p.sql()
}

func (p *parser) assignment() action {
	t := p.target()
	if !p.accept(":=") {
		p.expect("=")
	}
	expr := p.expression(";")
	return func(f *frame) error {
		v, from, err := f.eval(expr)
		if err != nil {
			return err
		}
		return f.assign(t, v, from)
	}
}

func (p *parser) needSet(command string) {
	if !p.returnsSet() {
		p.failf(pgerr.DatatypeMismatch, "cannot use %s in a non-SETOF function", command)
	}
}

func (p *parser) returnNext() action {
	if p.needSet("RETURN NEXT"); p.outputs != nil {
		if !p.sees(";") {
			p.failf(pgerr.DatatypeMismatch, "RETURN NEXT cannot have a parameter in function with OUT parameters")
		}
		return func(f *frame) error { return f.set.Append([]types.Value{f.outputValue()}) }
	}
	expr := p.expression(";")
	return func(f *frame) error {
		v, err := f.evalResult(expr)
		if err != nil {
			return err
		}
		return f.set.Append([]types.Value{v})
	}
}

func (p *parser) returnQuery() action {
	p.needSet("RETURN QUERY")
	from := p.rowSource(";")
	return func(f *frame) error {
		result, err := f.rows(from, host.KeepAll)
		if err != nil {
			return err
		}
		rowType, wanted, whole := result.RowType(), f.Result.Base().Fields, f.Result.IsRow()
		if !whole {
			wanted = []types.Field{{Type: f.Result}}
		}
		if !matches(rowType.Fields, wanted) {
			return pgerr.New(pgerr.DatatypeMismatch, "structure of query does not match function result type")
		}
		f.counted(result.Count)
		return result.Each(func(row []types.Value) (bool, error) {
			if whole {
				v, err := host.ToRow(f.session, row, rowType, f.Result.Base())
				if row = []types.Value{v}; err != nil {
					return false, err
				}
			}
			return true, f.set.Append(row)
		})
	}
}

func (f *frame) counted(rows int64) {
	f.rowCount = rows
	f.setFound(rows > 0)
}

func (p *parser) perform() action {
	q := p.query(parse.ExprPrefix, p.until(";"))
	return func(f *frame) error {
		result, err := f.run(q, host.KeepNone)
		if err == nil {
			f.counted(result.Count)
		}
		return err
	}
}

// An into clause says where a statement's first row goes.
type into struct {
	targets []target
	strict  bool
}

func (p *parser) into() into {
	p.expect("into")
	strict := p.accept("strict")
	return into{p.targets(), strict}
}

func (i into) keep(f *frame) host.Keep {
	switch {
	case i.targets == nil:
		return host.KeepNone
	case i.strict, f.session.Setting("plpgsql.extra_errors") != "none", f.session.Setting("plpgsql.extra_warnings") != "none":
		return host.KeepOnly
	}
	return host.KeepFirst
}

func (f *frame) store(i into, result host.Result) error {
	switch {
	case i.targets == nil:
		return nil
	case !result.ReturnsRows:
		return pgerr.New(pgerr.SyntaxError, "INTO used with a command that cannot return data")
	case i.strict && result.Count == 0:
		return pgerr.New(pgerr.NoDataFound, "query returned no rows")
	case i.strict && result.Count > 1:
		return errTooManyRows
	case result.Count > 1:
		if err := f.extraCheck("too_many_rows", errTooManyRows); err != nil {
			return err
		}
	}
	return f.assignRow(i.targets, result.First, result.RowType())
}

var errTooManyRows = pgerr.New(pgerr.TooManyRows, "query returned more than one row")

func changes(result host.Result) bool {
	return slices.Contains([]string{"INSERT", "UPDATE", "DELETE", "MERGE"}, result.Command)
}

func (p *parser) sql() action {
	start := p.at
	for p.until("into", ";"); p.sees("into") && p.at > start && (p.tokens[p.at-1].Is("insert") || p.tokens[p.at-1].Is("merge")); {
		p.take()
		p.until("into", ";")
	}
	before := p.tokens[start:p.at]
	var destination into
	if p.sees("into") {
		destination = p.into()
	}
	q := p.query("", before, p.until(";"))
	return func(f *frame) error {
		result, err := f.run(q, destination.keep(f))
		changes := changes(result)
		switch {
		case err != nil:
			return err
		case result.ReturnsRows && destination.targets == nil:
			return pgerr.New(pgerr.SyntaxError, "query has no destination for result data").
				WithHint("If you want to discard the results of a SELECT, use PERFORM instead.")
		case result.ReturnsRows && changes && result.Count > 1:
			return errTooManyRows
		}
		if f.rowCount = result.Count; changes || result.ReturnsRows {
			f.setFound(result.Count > 0)
		}
		return f.store(destination, result)
	}
}

func (p *parser) execute() action {
	d := &dynamic{text: p.expression("into", "using", ";")}
	var destination into
	for p.sees("into", "using") {
		if p.accept("using") {
			d.using = p.expressions("into", ";")
		} else {
			destination = p.into()
		}
	}
	return func(f *frame) error {
		result, err := d.source(f, "", destination.keep(f))
		if err != nil {
			return err
		}
		f.rowCount = result.Count
		return f.store(destination, result)
	}
}

// A callArgument is an argument of CALL, which takes a value back if it is a variable.
type callArgument struct {
	name   string
	target *target
}

func (p *parser) call() action {
	start := p.at
	q := p.query("", p.until(";"))
	end := p.at
	var args []callArgument
	p.at = start
	p.until("(")
	for p.accept("(") || p.accept(",") {
		var arg callArgument
		if p.peek(1).Is("=>") || p.peek(1).Is(":=") {
			arg.name = p.identifier()
			p.take()
		}
		if v, n := p.seesVariable(); v != nil && !v.constant {
			t := target{variable: v}
			if p.peek(n).Is(".") && isName(p.peek(n+1)) {
				t.path, n = []selector{{field: nameOf(p.peek(n + 1))}}, n+2
			}
			if p.peek(n).Is(",") || p.peek(n).Is(")") {
				arg.target = &t
			}
		}
		p.until(",", ")")
		args = append(args, arg)
	}
	p.at = end
	return func(f *frame) error {
		result, err := f.run(q, host.KeepFirst)
		if err != nil {
			return err
		}
		return f.takeOutputs(result.Procedure, args, result)
	}
}

func (f *frame) takeOutputs(procedure *catalog.Function, args []callArgument, result host.Result) error {
	column := 0
	for i, param := range procedure.Params {
		if !param.IsOutput() {
			continue
		}
		if i >= len(args) || args[i].name != "" {
			i = slices.IndexFunc(args, func(a callArgument) bool { return a.name == param.Name })
		}
		if i < 0 || args[i].target == nil {
			return pgerr.New(pgerr.SyntaxError, `procedure parameter "%s" is an output parameter but corresponding argument is not writable`, param.Name)
		}
		if err := f.assign(*args[i].target, result.First[column], result.Columns[column].Type); err != nil {
			return err
		}
		column++
	}
	return nil
}

func (p *parser) endTransaction() action {
	commit := p.take().Is("commit")
	chain := !p.accept("and", "no", "chain") && p.accept("and", "chain")
	return func(f *frame) error {
		if f.changingLoops > 0 {
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot perform transaction commands inside a cursor loop that is not read-only")
		}
		return f.session.EndTransaction(commit, chain)
	}
}

func (p *parser) assert() action {
	condition := p.expression(",", ";")
	var message *query
	if p.accept(",") {
		message = p.expression(";")
	}
	return func(f *frame) error {
		if f.session.Setting("plpgsql.check_asserts") == "off" {
			return nil
		}
		holds, err := f.test(condition)
		if holds || err != nil {
			return err
		}
		text := ""
		if message != nil {
			if text, _, err = f.evalText(message); err != nil {
				return err
			}
		}
		return pgerr.New(pgerr.AssertFailure, "%s", cmp.Or(text, "assertion failed"))
	}
}
