package sql

import (
	"errors"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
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
		entry, err := s.plans.lifted(text)
		if err != nil {
			return err
		}
		return s.runSimple(entry, true)
	}
	s.request.text = strings.Clone(text)
	statements, err := parse.Statements(s.request.text)
	if err != nil {
		return err
	}
	if len(statements) == 0 {
		statements = []parse.Statement{{}}
	}
	r := &s.request
	r.several = len(statements) > 1
	for r.index, r.resumeAt = r.resumeAt, 0; r.index < len(statements); r.index++ {
		entry := cacheEntry{statement: simpleStatement(statements[r.index])}
		if err := s.runSimple(&entry, r.index == len(statements)-1); err != nil {
			return err
		}
	}
	return nil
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

// lifted returns a statement for text, whose shape has just been taken.
func (c *planCache) lifted(text string) (*cacheEntry, error) {
	family := c.entries[string(c.shape.Key)]
	if family != nil {
		if family.statement != nil {
			return family, nil
		}
		if entry := c.entries[string(c.pinnedKey(family))]; entry != nil {
			return entry, nil
		}
	}
	entry, err := c.parameterize(text, family == nil || len(family.slots) > 0)
	if err != nil {
		return nil, err
	}
	if len(entry.pinned) == 0 {
		c.put(c.shape.Key, entry)
		return entry, nil
	}
	if family == nil {
		family = &cacheEntry{slots: entry.slots, pinned: entry.pinned}
		c.put(c.shape.Key, family)
	}
	if slices.Equal(family.slots, entry.slots) {
		c.put(c.pinnedKey(family), entry)
	}
	return entry, nil
}

// pinnedKey extends the shape's key with the literals that stay in a family's statements, and says which they are.
func (c *planCache) pinnedKey(family *cacheEntry) []byte {
	c.key = append(c.key[:0], c.shape.Key...)
	for _, i := range family.pinned {
		c.key = append(append(c.key, 0, 0, byte(i>>8), byte(i)), c.shape.Literals[i]...)
	}
	return c.key
}

// steersPlan reports whether a constant compared with a column could let a partial index be used.
// It takes no lock, as a wrong answer costs only speed.
func (s *Session) steersPlan(table *pg.RangeVar, column string) bool {
	oid, _ := s.view.Find(catalog.Relations, catalog.Name{Schema: table.Schemaname, Name: table.Relname}) // Planning reports any error.
	r := s.view.RelationByOID(oid)
	if r == nil || r.Column(column) == nil {
		return false
	}
	return slices.ContainsFunc(r.Indexes, func(x *catalog.Index) bool {
		return x.Predicate != nil && slices.Contains(x.Predicate.Uses, catalog.Ref{OID: oid, Column: r.Column(column).Num})
	})
}

var classTypes = map[parse.Class]*types.Type{parse.Int4: types.Int4, parse.Int8: types.Int8, parse.Numeric: types.Numeric}

func (c *planCache) parameterize(text string, lift bool) (*cacheEntry, error) {
	parsed, err := parseOne(text)
	if err != nil {
		return nil, err
	}
	entry := &cacheEntry{statement: simpleStatement(parsed)}
	if lift && entry.statement.class == classQuery {
		entry.slots = c.shape.Parameterize(text, parsed.Node, c.steers)
	}
	isSlot := make([]bool, len(c.shape.Literals))
	for _, slot := range entry.slots {
		isSlot[slot.Literal] = true
		entry.statement.options.Params = append(entry.statement.options.Params, classTypes[slot.Class])
	}
	for i := range isSlot {
		if !isSlot[i] {
			entry.pinned = append(entry.pinned, i)
		}
	}
	return entry, nil
}

// runSimple runs one statement of a simple query. The last one commits an implicit transaction before it is acknowledged.
func (s *Session) runSimple(entry *cacheEntry, last bool) error {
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
			err = s.openLifted(entry, p)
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
func (s *Session) openLifted(entry *cacheEntry, p *portal) error {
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
	exact, err := s.plans.parameterize(s.request.text, false)
	if err != nil {
		return err
	}
	if err := s.plan(exact.statement); err != nil {
		return err
	}
	if unfit {
		s.plans.put(s.plans.shape.Key, &cacheEntry{pinned: exact.pinned})
	}
	return s.start(exact.statement, nil, &p.result)
}

var errNotAParameter = pgerr.New(pgerr.InternalError, "a literal of this type is not read as a parameter is")

func (s *Session) readLiterals(entry *cacheEntry, p *portal) error {
	p.args = p.args[:0]
	for i, slot := range entry.slots {
		t, text := entry.statement.plan.Params[i], s.plans.shape.Literals[slot.Literal]
		switch {
		case t.Base() == types.Interval: // The modifier of its column decides what a bare number means.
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
