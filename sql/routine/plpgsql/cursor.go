package plpgsql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/types"
)

// A boundCursor is one that was declared with its query.
type boundCursor struct {
	scroll string
	params []*variable
	query  *query
}

func (p *parser) scrollOption() string {
	if p.accept("no", "scroll") {
		return "NO SCROLL"
	}
	p.accept("scroll")
	return ""
}

func (p *parser) cursorDeclaration() *boundCursor {
	c := &boundCursor{scroll: p.scrollOption()}
	p.expect("cursor")
	p.push("")
	defer p.pop()
	if p.accept("(") {
		for more := true; more; more = p.accept(",") {
			name := p.identifier()
			t, _ := p.typeName(",", ")")
			c.params = append(c.params, p.declare(name, t))
		}
		p.expect(")")
	}
	if !p.accept("is") {
		p.expect("for")
	}
	c.query = p.query("", p.until(";"))
	return c
}

func (p *parser) cursorVariable() *variable {
	v := p.variable()
	if !v.typ.Is(types.RefCursor) {
		p.failf(pgerr.DatatypeMismatch, `variable "%s" must be of type cursor or refcursor`, v.name)
	}
	return v
}

// cursorArguments reads those of a bound cursor, and returns its query with them.
func (p *parser) cursorArguments(v *variable) source {
	c := v.cursor
	args := make([]*query, len(c.params))
	if p.accept("(") {
		for i, more := 0, true; more; i, more = i+1, p.accept(",") {
			at := i
			if p.peek(1).Is(":=") || p.peek(1).Is("=>") {
				name := p.identifier()
				p.take()
				at = slices.IndexFunc(c.params, func(v *variable) bool { return v.name == name })
			}
			if at < 0 || at >= len(args) || args[at] != nil {
				p.failf(pgerr.SyntaxError, `wrong arguments for cursor "%s"`, v.name)
				break
			}
			args[at] = p.expression(",", ")")
		}
		p.expect(")")
	}
	if slices.Contains(args, nil) {
		p.failf(pgerr.SyntaxError, `not enough arguments for cursor "%s"`, v.name)
	}
	return func(f *frame, prefix string, keep host.Keep) (_ host.Result, err error) {
		for i, param := range c.params {
			if f.values[param.index], err = f.evalAs(args[i], param.typ); err != nil {
				return host.Result{}, err
			}
		}
		return c.query.source(f, prefix, keep)
	}
}

func (p *parser) open() action {
	v := p.cursorVariable()
	if v.cursor != nil {
		return opener(v, v.cursor.scroll, p.cursorArguments(v))
	}
	scroll := p.scrollOption()
	p.expect("for")
	return opener(v, scroll, p.rowSource(";"))
}

func opener(v *variable, scroll string, from source) action {
	return func(f *frame) error {
		name := f.values[v.index]
		if name.IsNull() {
			if v.constant {
				return pgerr.New(pgerr.ErrorInAssignment, `variable "%s" is declared CONSTANT`, v.name)
			}
			name = types.NewText(f.session.CursorName())
		}
		_, err := from(f, fmt.Sprintf("DECLARE %s %s CURSOR FOR ", types.QuoteName(name.Text()), scroll), host.KeepNone)
		if err == nil {
			f.values[v.index] = name
		}
		return err
	}
}

// onCursor runs a command that ends in the name of a cursor.
func (f *frame) onCursor(command string, v *variable, keep host.Keep) (host.Result, error) {
	name := f.values[v.index]
	if name.IsNull() {
		return host.Result{}, pgerr.New(pgerr.NullValueNotAllowed, `cursor variable "%s" is null`, v.name)
	}
	return f.runText(command+" "+types.QuoteName(name.Text()), host.Scope{}, nil, keep)
}

func (p *parser) close() action {
	v := p.cursorVariable()
	return func(f *frame) error {
		_, err := f.onCursor("CLOSE", v, host.KeepNone)
		return err
	}
}

func (p *parser) fetch() action {
	command := p.take().Text
	fetches := strings.EqualFold(command, "fetch")
	direction, count, many := p.direction()
	if !p.accept("from") {
		p.accept("in")
	}
	v := p.cursorVariable()
	var destination into
	if fetches {
		if destination = p.into(); many {
			p.failf(pgerr.FeatureNotSupported, "FETCH statement cannot return multiple rows")
		}
	}
	return func(f *frame) error {
		text := command + " " + direction
		if count != nil {
			n, err := f.required(count, types.Int8, "cursor position")
			if err != nil {
				return err
			}
			text += fmt.Sprint(" ", n.Int())
		}
		result, err := f.onCursor(text+" FROM", v, destination.keep(f))
		if err != nil {
			return err
		}
		f.counted(result.Count)
		return f.store(destination, result)
	}
}

// direction reads how a cursor is to move, and says whether that may be by many rows.
func (p *parser) direction() (words string, count *query, many bool) {
	switch v, _ := p.seesVariable(); {
	case p.sees("from", "in"), v != nil && v.typ.Is(types.RefCursor):
		return "", nil, false
	case p.sees("next", "prior", "first", "last"):
		return p.take().Text, nil, false
	case p.sees("absolute", "relative"):
		words = p.take().Text
		return words, p.expression("from", "in"), false
	case p.sees("forward", "backward"):
		if words = p.take().Text; p.sees("from", "in") {
			return words, nil, false
		}
	}
	if p.accept("all") {
		return words + " ALL", nil, true
	}
	return words, p.expression("from", "in"), true
}

// cursorDriver reads the rest of FOR name IN cursor.
func (p *parser) cursorDriver(name string) driver {
	v := p.variable()
	if v.cursor == nil {
		p.failf(pgerr.SyntaxError, "cursor FOR loop must use a bound cursor variable")
		return nil
	}
	open := opener(v, v.cursor.scroll, p.cursorArguments(v))
	row := into{targets: []target{{variable: p.declare(name, types.Record)}}}
	return func(f *frame, turn func() (bool, error)) error {
		before := f.values[v.index]
		if err := open(f); err != nil {
			return err
		}
		defer f.session.Pin(f.values[v.index].Text())()
		for more := true; more; {
			result, err := f.onCursor("FETCH", v, host.KeepFirst)
			if more = result.Count > 0; more && err == nil {
				if err = f.store(row, result); err == nil {
					more, err = turn()
				}
			}
			if err != nil {
				return err
			}
		}
		_, err := f.onCursor("CLOSE", v, host.KeepNone)
		f.values[v.index] = before
		return err
	}
}
