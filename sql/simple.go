package sql

import (
	"errors"
	"strings"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// Query runs the statements of a simple query.
func (s *Session) Query(text string) error {
	s.arrive(text)
	s.prepared.set("", prepared{})
	if err := types.CheckText(text); err != nil {
		return err
	}
	if s.replication.duplex != nil {
		if handled, err := s.replicationQuery(text); handled {
			return err
		}
	}
	if len(text) <= maxCachedStatement && s.plans.shape.Lift(text) {
		return s.runLifted(text, true)
	}
	text = strings.Clone(text)
	s.request.text = text
	if parts := s.plans.split(text); parts != nil {
		return s.runEach(len(parts), func(i int, last bool) error {
			s.plans.shape.Lift(parts[i].Text)
			return shifted(s.runLifted(parts[i].Text, last), parts[i].Start)
		})
	}
	statements, err := parse.Statements(text)
	if err != nil {
		return err
	}
	if len(statements) == 0 {
		statements = []parse.Statement{{}}
	}
	return s.runEach(len(statements), func(i int, last bool) error {
		return s.runSimple(&cacheEntry{statement: simpleStatement(statements[i])}, "", last)
	})
}

// shifted is for an error in the part of the client's text that begins at an offset.
func shifted(err error, offset int) error {
	if e, ok := errors.AsType[*pgerr.Error](err); ok && e.Position != 0 {
		return pgerr.At(pgerr.WithoutPosition(e), e.Position+offset)
	}
	return err
}

// runEach runs the statements of a query, from the one at which a replay resumes.
func (s *Session) runEach(count int, run func(i int, last bool) error) error {
	r := &s.request
	r.several = count > 1
	for r.index, r.resumeAt = r.resumeAt, 0; r.index < count; r.index++ {
		if err := run(r.index, r.index == count-1); err != nil {
			return err
		}
	}
	return nil
}

// runLifted runs a statement whose shape has just been taken.
func (s *Session) runLifted(text string, last bool) error {
	entry, err := s.plans.lifted(text)
	if err != nil {
		return err
	}
	return s.runSimple(entry, text, last)
}

// simpleStatement makes a statement to which the client can pass no arguments.
func simpleStatement(parsed parse.Statement) *statement {
	st := newStatement(parsed, nil)
	st.options.Closed = true
	return st
}

// parseOne parses text that holds at most one statement.
func parseOne(text string) (parse.Statement, error) {
	statements, err := parse.Statements(strings.Clone(text))
	if len(statements) > 1 {
		err = pgerr.New(pgerr.SyntaxError, "cannot insert multiple commands into a prepared statement")
	}
	if err != nil || len(statements) == 0 {
		return parse.Statement{}, err
	}
	return statements[0], nil
}

// runSimple runs one statement of a simple query, whose text it needs if literals were lifted from it.
// The last one commits an implicit transaction before it is acknowledged.
func (s *Session) runSimple(entry *cacheEntry, text string, last bool) error {
	if err := s.enter(entry.statement); err != nil {
		return err
	}
	p, err := s.newPortal("", prepared{statement: entry.statement})
	if err != nil {
		return err
	}
	p.simple = true
	_, err = s.submit(p, 0, func() error {
		var err error
		if len(entry.slots) > 0 {
			err = s.openLifted(entry, text, p)
		} else {
			err = s.open(entry.statement, nil, &p.result)
		}
		if err == nil && p.ReturnsRows {
			s.client.Describe(p.Columns, p.Formats)
		}
		return err
	})
	if p.serial = 0; err != nil {
		return err
	}
	if last && s.tx.state == implicit {
		if err := s.commit(); err != nil {
			return err
		}
	}
	s.client.Complete(p.tag)
	return nil
}

// openLifted starts a query whose literals became parameters. If anything is wrong
// with it, the text as it was written decides: it gives the true error, or it works.
func (s *Session) openLifted(entry *cacheEntry, text string, p *portal) error {
	err := s.plan(entry.statement)
	unfit := err != nil
	if err == nil {
		if err = s.readLiterals(entry, p); err == nil {
			return s.start(entry.statement, p.args, &p.result)
		}
		unfit = errors.Is(err, errNotAParameter)
	}
	if _, ok := errors.AsType[*pgerr.Error](err); !ok || s.Interrupted() != nil {
		return err
	}
	parsed, err := parseOne(text)
	if err != nil {
		return err
	}
	exact := simpleStatement(parsed)
	if err := s.plan(exact); err != nil {
		return err
	}
	if unfit {
		entry.retire()
	}
	return s.start(exact, nil, &p.result)
}

var errNotAParameter = pgerr.New(pgerr.InternalError, "a literal of this type is not read as a parameter is")

func (s *Session) readLiterals(entry *cacheEntry, p *portal) error {
	p.args = p.args[:0]
	for i, slot := range entry.slots {
		t, text := entry.statement.plan.Params[i], s.plans.shape.Literals[slot.Literal]
		switch {
		case !readsAsLiteral(t):
			return errNotAParameter
		case slot.Class == parse.Numeric && slot.Negated:
			text = "-" + text
		case !readsWithoutAliasing(t):
			text = strings.Clone(text)
		}
		v, err := t.Parse(s.call.Env, text, types.NoTypmod)
		if err != nil {
			return err
		}
		if slot.Negated && slot.Class != parse.Numeric {
			v = types.NewInt(-v.Int())
		}
		p.args = append(p.args, v)
	}
	return nil
}

// readsWithoutAliasing reports whether a value of t, once read, has no use for the bytes it came from.
func readsWithoutAliasing(t *types.Type) bool {
	return t.Category == types.CategoryNumeric || t.Category == types.CategoryBoolean || t.Category == types.CategoryDateTime
}
