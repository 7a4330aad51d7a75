package sql

import (
	"math"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// cursorPage is how many rows a cursor reads at first, as many are closed after a page.
const cursorPage = 64

// The bits of DeclareCursorStmt.Options.
const (
	cursorBinary   = 0x01
	cursorScroll   = 0x02
	cursorNoScroll = 0x04
	cursorHold     = 0x20
)

func (s *Session) declare(st *statement, stmt *pg.DeclareCursorStmt, args []types.Value) error {
	if stmt.Options&cursorScroll != 0 && stmt.Options&cursorNoScroll != 0 {
		return pgerr.New(pgerr.InvalidCursorDefinition, "cannot specify both SCROLL and NO SCROLL")
	}
	if err := s.view.CheckUnrestricted("create a cursor WITH HOLD"); err != nil && stmt.Options&cursorHold != 0 {
		return err
	}
	query := st.inner(stmt.Query)
	if query.options.Cursor = true; query.class != classQuery {
		return pgerr.New(pgerr.SyntaxError, "SELECT ... INTO is not allowed here")
	}
	if err := s.plan(query); err != nil {
		return err
	}
	switch {
	case query.plan.Writes:
		return pgerr.New(pgerr.FeatureNotSupported, "DECLARE CURSOR must not contain data-modifying statements in WITH")
	case query.plan.Locks && stmt.Options&(cursorHold|cursorScroll) != 0:
		return pgerr.Unsupported("a cursor that locks rows and is WITH HOLD or SCROLL")
	case stmt.Options&cursorHold == 0 && !s.inBlock() && s.routines.depth == 0:
		return needsBlock("DECLARE CURSOR")
	}
	return s.openCursor(stmt.Portalname, query, args, stmt.Options)
}

// openCursor starts a query that has been planned, and leaves it as a named portal.
func (s *Session) openCursor(name string, query *statement, args []types.Value, options int32) error {
	p, err := s.newPortal(name, prepared{statement: query, params: query.plan.Params, promised: query.plan})
	if err != nil {
		return err
	}
	p.args, p.started = slices.Clone(args), true
	p.cursor = cursor{
		scroll:    options&cursorScroll != 0 || options&cursorNoScroll == 0 && !query.plan.Locks && !query.plan.Computed,
		positions: query.plan.Positions, holdable: options&cursorHold != 0, binary: options&cursorBinary != 0,
		created: s.call.StatementTime,
	}
	if _, err := s.tx.store.Snapshot(s.Context()); err != nil {
		return err
	}
	if err := s.start(query, p.args, &p.result); err != nil {
		return err
	}
	if p.instance.First = cursorPage; p.scroll {
		p.startKeeping()
	}
	if query.plan.Computed {
		p.point = s.tx.store.ReadPoint()
	} else if query.plan.Locks {
		p.locked = s.tx.store.ReadPoint()
	}
	// A routine's writes need not pass by keepAll, and locks must be taken while the statement can still restart.
	if p.changes || s.routines.depth > 0 && !query.plan.Computed {
		p.keep()
		return p.err
	}
	return nil
}

func (s *Session) findCursor(name string) (*portal, error) {
	p := s.portals.named[name]
	switch {
	case p == nil:
		return nil, pgerr.New(pgerr.InvalidCursorName, `cursor "%s" does not exist`, name)
	case p.busy:
		return nil, cannotRun(name)
	}
	return p, nil
}

// A movement is a jump to a row that is not returned, then a number of single steps to rows that are.
type movement struct {
	from  int64
	steps int64
	step  int64 // 1 or -1
}

func (p *portal) movement(stmt *pg.FetchStmt) (movement, error) {
	count, step := stmt.HowMany, int64(1)
	switch stmt.Direction {
	case pg.FetchDirection_FETCH_ABSOLUTE:
		if count < 0 {
			if !p.scroll {
				return movement{}, errForwardOnly
			}
			if _, _, err := p.seek(math.MaxInt64); err != nil {
				return movement{}, err
			}
			count = max(0, p.produced+1+count)
		}
		return movement{count - 1, 1, 1}, nil
	case pg.FetchDirection_FETCH_RELATIVE:
		return movement{p.position + count - 1, 1, 1}, nil
	case pg.FetchDirection_FETCH_BACKWARD:
		step = -1
	}
	if count == 0 {
		return movement{p.position - 1, 1, 1}, nil
	}
	if count < 0 {
		count, step = -count, -step
	}
	return movement{p.position, count, step}, nil
}

func (s *Session) fetch(stmt *pg.FetchStmt, r *result) error {
	p, err := s.findCursor(stmt.Portalname)
	if err != nil {
		return err
	}
	if p.failed {
		return cannotRun(stmt.Portalname)
	}
	if !p.started {
		return pgerr.Unsupported("FETCH from a portal that has not been executed")
	}
	// Moving a cursor is not undone by a rollback, nor by a restart.
	s.tx.repeatable = s.tx.repeatable && !p.committed
	if s.tx.running && p.serial <= s.tx.statementStart.portals {
		if err := s.publish(); err != nil {
			return err
		}
	}
	m, err := p.movement(stmt)
	if err != nil {
		return err
	}
	if !p.scroll && m.from+m.step <= p.position && p.position > 0 {
		return errForwardOnly
	}
	r.tag = Tag{Command: "FETCH", Counted: true}
	r.source = func() ([]types.Value, error) {
		if m.steps == 0 {
			return nil, nil
		}
		m.from, m.steps = m.from+m.step, m.steps-1
		row, ok, err := p.seekUnchanged(m.from)
		m.from = p.position
		if !ok {
			return nil, err
		}
		r.tag.Rows++
		return append([]types.Value{}, row...), nil // A row of no columns must not pass for the end.
	}
	if stmt.Ismove {
		r.tag.Command = "MOVE"
		return r.each(func([]types.Value) error { return nil })
	}
	if r.ReturnsRows, r.Columns = true, p.Columns; p.binary && r.simple {
		r.Formats = Formats{Binary}
	}
	return nil
}

// seekUnchanged is seek that passes over the locked rows which the transaction has changed since. Such a cursor only moves forward.
func (p *portal) seekUnchanged(n int64) (row []types.Value, ok bool, err error) {
	for ; ; n++ {
		if row, ok, err = p.seek(n); !ok || p.locked == (txn.ReadPoint{}) {
			return row, ok, err
		}
		if changed, err := p.session.changedSince(p.locked, p.keys); err != nil || !changed {
			return row, err == nil, err
		}
	}
}

// changedSince reports whether the transaction has changed any of some rows since it locked them.
func (s *Session) changedSince(locked txn.ReadPoint, keys []types.Value) (changed bool, err error) {
	for i := 0; i < len(keys) && !changed && err == nil; i++ {
		changed, err = s.tx.store.WrittenSince(s.Context(), locked, keys[i].Bytes())
	}
	return changed, err
}

func (s *Session) closeCursor(name string) (command string, err error) {
	if name == "" {
		s.closeCursors()
		return "CLOSE CURSOR ALL", nil
	}
	p, err := s.findCursor(name)
	if err == nil {
		s.closePortal(p)
	}
	return "CLOSE CURSOR", err
}

func (s *Session) closeCursors() {
	s.tx.repeatable = false
	s.portals.closeIf(func(p *portal) bool { return !p.busy })
}

// cursorPosition returns the key of the row of a table that a cursor is on, for WHERE CURRENT OF.
func cursorPosition(s *Session, args []types.Value) (types.Value, error) {
	name, r := args[0].Text(), s.view.RelationByOID(args[1].OID())
	p, err := s.findCursor(name)
	if err != nil || r == nil {
		return types.Null, err
	}
	related := func(oid catalog.OID) bool {
		other := s.view.RelationByOID(oid)
		return other != nil && (slices.Contains(s.view.Lineage(r), other) || slices.Contains(s.view.Lineage(other), r))
	}
	switch i := slices.IndexFunc(p.positions, related); {
	case p.committed:
		return types.Null, pgerr.New(pgerr.InvalidCursorState, `cursor "%s" is held from a previous transaction`, name)
	case i < 0 || slices.ContainsFunc(p.positions[i+1:], related):
		return types.Null, pgerr.New(pgerr.InvalidCursorState, `cursor "%s" is not a simply updatable scan of table "%s"`, name, r.Name)
	case p.position == 0 || p.position > p.produced:
		return types.Null, pgerr.New(pgerr.InvalidCursorState, `cursor "%s" is not positioned on a row`, name)
	default:
		return p.keys[i], nil
	}
}
