package plpgsql

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
)

var sqlState = regexp.MustCompile(`^[0-9A-Z]{5}$`)

func conditionCode(name string) (pgerr.Code, error) {
	if code, ok := conditions[name]; ok {
		return code, nil
	}
	return "", pgerr.New(pgerr.UndefinedObject, `unrecognized exception condition "%s"`, name)
}

// condition reads the name of a condition, or SQLSTATE and a code. It also returns it as it was written.
func (p *parser) condition() (code pgerr.Code, written string) {
	if p.accept("sqlstate") {
		if written = p.stringConstant(); !sqlState.MatchString(written) {
			p.failf(pgerr.SyntaxError, "invalid SQLSTATE code")
		}
		return pgerr.Code(written), written
	}
	written = p.identifier()
	code, err := conditionCode(written)
	p.fail(err)
	return code, written
}

type handler struct {
	codes []pgerr.Code // an empty one is OTHERS
	run   step
}

func (h handler) catches(code pgerr.Code) bool {
	return slices.ContainsFunc(h.codes, func(c pgerr.Code) bool {
		return c == code || c == "" && code != pgerr.AssertFailure || strings.HasSuffix(string(c), "000") && c[:2] == code[:2]
	})
}

// handlers reads the EXCEPTION section that guards the given statements.
func (p *parser) handlers(guarded step) step {
	state, message := p.declare("sqlstate", types.Text), p.declare("sqlerrm", types.Text)
	var handlers []handler
	for p.expect("when"); p.err == nil; {
		var h handler
		for more := true; more; more = p.accept("or") {
			var code pgerr.Code
			if !p.accept("others") {
				code, _ = p.condition()
			}
			h.codes = append(h.codes, code)
		}
		p.expect("then")
		h.run = p.statements("when", "end")
		if handlers = append(handlers, h); !p.accept("when") {
			break
		}
	}
	return func(f *frame) (to *jump, err error) {
		caught, err := f.session.Attempt(func() (err error) {
			to, err = guarded(f)
			return err
		})
		if caught == nil {
			return to, err
		}
		i := slices.IndexFunc(handlers, func(h handler) bool { return h.catches(caught.Code) })
		if i < 0 {
			return nil, err
		}
		f.values[state.index], f.values[message.index] = types.NewText(string(caught.Code)), types.NewText(caught.Message)
		outer := f.caught
		f.caught = caught
		to, err = handlers[i].run(f)
		f.caught = outer
		return to, err
	}
}

var levels = map[string]settings.Severity{
	"debug": settings.Debug, "log": settings.Log, "info": settings.Info, "notice": settings.Notice,
	"warning": settings.Warning, "exception": settings.Error,
}

// errorFields pairs the options of RAISE with the items of GET STACKED DIAGNOSTICS.
var errorFields = []struct {
	option, item string
	of           func(*pgerr.Error) *string
}{
	{"errcode", "returned_sqlstate", func(e *pgerr.Error) *string { return (*string)(&e.Code) }},
	{"message", "message_text", func(e *pgerr.Error) *string { return &e.Message }},
	{"detail", "pg_exception_detail", func(e *pgerr.Error) *string { return &e.Detail }},
	{"hint", "pg_exception_hint", func(e *pgerr.Error) *string { return &e.Hint }},
	{"column", "column_name", func(e *pgerr.Error) *string { return &e.Column }},
	{"constraint", "constraint_name", func(e *pgerr.Error) *string { return &e.Constraint }},
	{"datatype", "pg_datatype_name", func(e *pgerr.Error) *string { return &e.DataType }},
	{"table", "table_name", func(e *pgerr.Error) *string { return &e.Table }},
	{"schema", "schema_name", func(e *pgerr.Error) *string { return &e.Schema }},
	{"", "pg_exception_context", func(e *pgerr.Error) *string { return &e.Where }},
}

func errorField(option, item string) func(*pgerr.Error) *string {
	for _, field := range errorFields {
		if option != "" && field.option == option || field.item == item {
			return field.of
		}
	}
	return nil
}

// A raise is a RAISE statement.
type raise struct {
	severity  settings.Severity
	code      pgerr.Code
	condition string
	pieces    []string // of the format; an argument goes between each two
	args      []*query
	options   []raiseOption
}

type raiseOption struct {
	name  string
	value *query
}

func (p *parser) raise() action {
	if p.sees(";") {
		return func(f *frame) error {
			if f.caught == nil {
				return pgerr.New(pgerr.StackedDiagnosticsAccessedWithoutActiveHandler, "RAISE without parameters cannot be used outside an exception handler")
			}
			return f.caught
		}
	}
	r := &raise{severity: settings.Error}
	if level, ok := levels[p.peek(0).Name()]; ok {
		r.severity = level
		p.take()
	}
	if kind := p.peek(0).Kind; kind == parse.String || kind == parse.OtherString {
		r.pieces = strings.Split(strings.ReplaceAll(p.stringConstant(), "%%", "\x00"), "%")
		if p.accept(",") {
			r.args = p.expressions("using", ";")
		}
		if len(r.args) != len(r.pieces)-1 {
			p.failf(pgerr.SyntaxError, "the number of parameters of RAISE does not match its format")
		}
	} else if !p.sees("using") {
		r.code, r.condition = p.condition()
	}
	for more := p.accept("using"); more; more = p.accept(",") {
		name := p.identifier()
		if errorField(name, "") == nil {
			p.failf(pgerr.SyntaxError, `unrecognized RAISE statement option at or near "%s"`, name)
		}
		if !p.accept(":=") {
			p.expect("=")
		}
		r.options = append(r.options, raiseOption{name, p.expression(",", ";")})
	}
	return r.run
}

func (r *raise) run(f *frame) error {
	e := &pgerr.Error{Code: r.code}
	for i, piece := range r.pieces {
		if i > 0 {
			text, ok, err := f.evalText(r.args[i-1])
			if err != nil {
				return err
			}
			if e.Message += text; !ok {
				e.Message += "<NULL>"
			}
		}
		e.Message += strings.ReplaceAll(piece, "\x00", "%")
	}
	for _, option := range r.options {
		text, err := f.required(option.value, types.Text, "RAISE statement option")
		if err != nil {
			return err
		}
		field := errorField(option.name, "")(e)
		if *field != "" {
			return pgerr.New(pgerr.SyntaxError, "RAISE option already specified: %s", strings.ToUpper(option.name))
		}
		*field = text.Text()
	}
	return r.send(f, e)
}

func (r *raise) send(f *frame, e *pgerr.Error) (err error) {
	condition := cmp.Or(r.condition, string(e.Code))
	switch {
	case e.Code != "" && !sqlState.MatchString(string(e.Code)):
		if e.Code, err = conditionCode(condition); err != nil {
			return err
		}
	case r.severity == settings.Error && (e.Code == "" || e.Code == pgerr.SuccessfulCompletion):
		e.Code = pgerr.RaiseException
	case e.Code == "" && r.severity == settings.Warning:
		e.Code = pgerr.Warning
	case e.Code == "":
		e.Code = pgerr.SuccessfulCompletion
	}
	if e.Message == "" && r.pieces == nil {
		e.Message = cmp.Or(condition, string(e.Code))
	}
	if r.severity == settings.Error {
		return e
	}
	f.session.Notice(r.severity, e)
	return nil
}

func (p *parser) diagnostics() action {
	stacked := !p.accept("current") && p.accept("stacked")
	p.expect("diagnostics")
	var items []action
	for more := true; more; more = p.accept(",") {
		t := p.target()
		if t.path == nil && t.isRow() {
			p.failf(pgerr.SyntaxError, `"%s" is not a scalar variable`, t.name)
		}
		if !p.accept(":=") {
			p.expect("=")
		}
		items = append(items, p.diagnosticsItem(t, stacked))
	}
	return func(f *frame) error {
		if stacked && f.caught == nil {
			return pgerr.New(pgerr.StackedDiagnosticsAccessedWithoutActiveHandler, "GET STACKED DIAGNOSTICS cannot be used outside an exception handler")
		}
		for _, item := range items {
			if err := item(f); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *parser) diagnosticsItem(t target, stacked bool) action {
	name := p.identifier()
	switch field := errorField("", name); {
	case stacked && field != nil:
		return func(f *frame) error { return f.assign(t, types.NewText(*field(f.caught)), types.Text) }
	case !stacked && name == "row_count":
		return func(f *frame) error { return f.assign(t, types.NewInt(f.rowCount), types.Int8) }
	case !stacked && name == "pg_routine_oid":
		var oid types.OID
		if p.Function != nil {
			oid = p.Function.OID
		}
		return func(f *frame) error { return f.assign(t, types.NewOID(oid), types.Oid) }
	case !stacked && name == "pg_context":
		// Only the innermost call is known here, and that is what routines look for.
		context := types.NewText(fmt.Sprintf("PL/pgSQL function %s line %d at GET DIAGNOSTICS", p.name, p.line()))
		return func(f *frame) error { return f.assign(t, context, types.Text) }
	}
	p.failf(pgerr.SyntaxError, "diagnostics item %s is not allowed here", strings.ToUpper(name))
	return nil
}
