package sql

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A portal is a statement with its arguments, and a place in its rows. A cursor is one too.
type portal struct {
	session *Session
	prepared
	args   []types.Value
	serial uint64 // when it was made; zero if it is closed
	result

	started bool
	failed  bool // it has raised err
	busy    bool // it is computing a row, or being sent to the client
	// position counts from 1 to the current row. It is 0 before the first, and one more than their number after the last.
	position int64
	produced int64        // the rows that result has yielded
	kept     *spool.Spool // the last of those, from the time it was made
	err      error        // what stopped result, to be raised after the kept rows

	cursor
}

// cursor holds what DECLARE says about a portal.
type cursor struct {
	scroll, holdable, binary bool
	committed                bool // it has outlived its transaction
	pinned                   bool // a loop is reading it, and may end the transaction meanwhile
	created                  int64
	// positions are the tables whose rows it follows, and keys the keys of those behind its current row.
	positions []catalog.OID
	keys      []types.Value
	// point is what the cursor's stable functions see, if it reads nothing itself. It can then wait to be fetched.
	point txn.ReadPoint
	// locked is when a cursor with a locking clause took its locks.
	locked txn.ReadPoint
}

func (p *portal) close() {
	p.result.close()
	if p.kept != nil {
		p.kept.Close()
		p.kept = nil
	}
}

// reset takes a portal back to before it was started.
func (p *portal) reset() {
	p.close()
	p.result = result{Description: Description{Formats: p.Formats}, simple: p.simple}
	p.position, p.produced, p.err = 0, 0, nil
}

// startKeeping has the rows from now on kept.
func (p *portal) startKeeping() {
	if p.kept == nil {
		p.kept = spool.New(append(columnTypes(p.Columns), slices.Repeat([]*types.Type{types.TID}, len(p.positions))...), p.session.engine.config.TempDir)
	}
}

func columnTypes(columns []Column) []*types.Type {
	all := make([]*types.Type, len(columns))
	for i := range columns {
		all[i] = columns[i].Type
	}
	return all
}

func (p *portal) pull() (row []types.Value, ok bool) {
	if p.err != nil {
		return nil, false
	}
	// The statement is still that of the portal, even if the client's is a FETCH.
	tx := &p.session.tx
	wasRunning, wasBusy := tx.running, p.busy
	tx.running, p.busy = true, true
	if p.point == (txn.ReadPoint{}) {
		row, ok, p.err = p.next()
	} else {
		restore := p.session.readAt(p.point)
		row, ok, p.err = p.next()
		restore()
	}
	tx.running, p.busy = wasRunning, wasBusy
	if ok && p.kept != nil {
		p.err = p.kept.Append(row)
	}
	if ok = ok && p.err == nil; ok {
		p.produced++
	}
	return row, ok
}

// keep computes all the remaining rows, so that nothing that happens later can affect them.
func (p *portal) keep() {
	if p.instance == nil && p.source == nil {
		return
	}
	p.startKeeping()
	for ok := true; ok; {
		_, ok = p.pull()
	}
	p.result.close()
}

// seek makes row n the current one, or stops just outside the rows. It returns the row if there is one.
func (p *portal) seek(n int64) (row []types.Value, ok bool, err error) {
	if n > 0 && n <= p.produced {
		var index int64 = -1
		if p.kept != nil {
			index = n - 1 - (p.produced - p.kept.Len())
		}
		if index < 0 {
			return nil, false, errForwardOnly
		}
		p.position = n
		row, err = p.kept.Row(index)
		return p.shown(row), err == nil, err
	}
	for p.produced < n {
		if row, ok = p.pull(); !ok {
			p.position = p.produced + 1
			p.failed = p.err != nil
			return nil, false, p.err
		}
	}
	p.position = max(0, n)
	return p.shown(row), ok, nil
}

// shown takes the keys off a row that has become the current one.
func (p *portal) shown(row []types.Value) []types.Value {
	if len(p.positions) == 0 || row == nil {
		return row
	}
	p.keys = cloneRow(row[len(p.Columns):])
	return row[:len(p.Columns)]
}

// readAt has the statements that start see the data as at a point, until restore is called.
func (s *Session) readAt(point txn.ReadPoint) (restore func()) {
	before := s.exec.Point
	s.exec.Point = point
	return func() { s.exec.Point = before }
}

func cannotRun(portal string) error {
	return pgerr.New(pgerr.ObjectNotInPrerequisiteState, `portal "%s" cannot be run`, portal)
}

var errForwardOnly = pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cursor can only scan forward").
	WithHint("Declare it with SCROLL option to enable backward scan.")

func (p *portal) step() ([]types.Value, bool, error) { return p.seek(p.position + 1) }

// A portalSet holds a session's portals. The unnamed one is reused, so it costs no allocation.
type portalSet struct {
	unnamed portal
	named   map[string]*portal
	serial  uint64
}

func (ps *portalSet) find(name string) *portal {
	if name == "" && ps.unnamed.serial != 0 {
		return &ps.unnamed
	}
	return ps.named[name]
}

// newPortal replaces the unnamed portal, or adds a named one.
func (s *Session) newPortal(name string, of prepared) (*portal, error) {
	ps := &s.portals
	p := &ps.unnamed
	switch {
	case name == "":
		p.close()
	case ps.named[name] != nil:
		return nil, pgerr.New(pgerr.DuplicateCursor, `cursor "%s" already exists`, name)
	default:
		if p = new(portal); ps.named == nil {
			ps.named = map[string]*portal{}
		}
		ps.named[strings.Clone(name)] = p
	}
	ps.serial++
	args, formats := p.args[:0], p.Formats[:0]
	*p = portal{}
	p.session, p.prepared, p.serial, p.args, p.Formats = s, of, ps.serial, args, formats
	return p, nil
}

func (ps *portalSet) closeIf(doomed func(*portal) bool) {
	if p := &ps.unnamed; p.serial != 0 && doomed(p) {
		p.close()
		p.serial = 0
	}
	if len(ps.named) == 0 {
		return
	}
	for name, p := range ps.named {
		if doomed(p) {
			p.close()
			delete(ps.named, name)
		}
	}
}

// keepAll fixes the rows of every suspended portal (invariant 4).
func (ps *portalSet) keepAll() {
	if ps.unnamed.started && !ps.unnamed.busy {
		ps.unnamed.keep()
	}
	if len(ps.named) == 0 {
		return
	}
	for _, p := range ps.named {
		if p.started && !p.busy && p.point == (txn.ReadPoint{}) {
			p.keep()
		}
	}
}

// keepHoldable readies the cursors that are to outlive the transaction.
func (ps *portalSet) keepHoldable() error {
	if len(ps.named) == 0 {
		return nil
	}
	for _, p := range ps.named {
		if p.holdable && !p.committed {
			if p.keep(); p.err != nil {
				return p.err
			}
		}
	}
	return nil
}

func (ps *portalSet) commit() {
	ps.closeIf(func(p *portal) bool {
		p.committed, p.locked = p.holdable, txn.ReadPoint{}
		return !p.holdable && !p.pinned
	})
}
