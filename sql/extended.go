package sql

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A prepared statement has promised the client what it takes and returns. It may
// be planned again, after DDL for one, but must keep that promise.
type prepared struct {
	statement *statement
	params    []*types.Type
	promised  *exec.Statement // the plan from which the promise was made; nil if it is not a query
	created   int64
	fromSQL   bool
}

// A preparedSet holds a session's prepared statements.
type preparedSet struct {
	unnamed prepared
	named   map[string]prepared
	// changes lets a transaction that is replayed find the statements as it first did.
	changes []preparedChange
}

type preparedChange struct {
	name   string
	before prepared
}

// maxPreparedChanges is more than can come of the input that a connection keeps for a replay.
const maxPreparedChanges = 1 << 18

func (ps *preparedSet) get(name string) (prepared, error) {
	p := ps.unnamed
	if name != "" {
		p = ps.named[name]
	}
	if p.statement == nil {
		return p, pgerr.New(pgerr.InvalidSQLStatementName, `prepared statement "%s" does not exist`, name)
	}
	return p, nil
}

// set adds or replaces a statement, or removes it if p is empty.
func (ps *preparedSet) set(name string, p prepared) {
	before := ps.unnamed
	if name != "" {
		name, before = strings.Clone(name), ps.named[name]
	}
	if before.statement == nil && p.statement == nil {
		return
	}
	if len(ps.changes) < maxPreparedChanges {
		ps.changes = append(ps.changes, preparedChange{name, before})
	}
	ps.store(name, p)
}

func (ps *preparedSet) store(name string, p prepared) {
	switch {
	case name == "":
		ps.unnamed = p
	case p.statement == nil:
		delete(ps.named, name)
	case ps.named == nil:
		ps.named = map[string]prepared{name: p}
	default:
		ps.named[name] = p
	}
}

func (ps *preparedSet) checkpoint() {
	clear(ps.changes)
	ps.changes = ps.changes[:0]
}

func (ps *preparedSet) undo() {
	for _, c := range slices.Backward(ps.changes) {
		ps.store(c.name, c.before)
	}
}

// Parse prepares a statement. A parameter whose type is not given, or is zero, takes it from its place.
func (s *Session) Parse(name, text string, oids []types.OID) error {
	s.arrive(text)
	st, err := s.parseCached(text, oids)
	if err != nil {
		return err
	}
	if err := s.enter(st); err != nil {
		return err
	}
	s.arm(&s.interrupts.timer, s.settings.StatementTimeout, errStatementTimeout)
	err = s.prepare(name, st, false)
	s.interrupts.disarm(&s.interrupts.timer)
	if err != nil {
		return err
	}
	return s.publish()
}

func (s *Session) parseCached(text string, oids []types.OID) (*statement, error) {
	c := &s.plans
	// No shape begins like this key, since none holds this class of literal.
	c.key = append(append(append(c.key[:0], 0, 'P'), text[:min(len(text), maxCachedStatement)]...), 0)
	for _, oid := range oids {
		c.key = binary.BigEndian.AppendUint32(c.key, uint32(oid))
	}
	if entry := c.entries[string(c.key)]; entry != nil {
		return entry.statement, nil
	}
	parsed, err := parseOne(text)
	if err != nil {
		return nil, err
	}
	params, err := s.typesOf(oids)
	if err != nil {
		return nil, err
	}
	st := newStatement(parsed, params)
	c.put(c.key, &cacheEntry{statement: st})
	return st, nil
}

func (s *Session) typesOf(oids []types.OID) ([]*types.Type, error) {
	if err := s.view.Refresh(s.Context()); err != nil {
		return nil, err
	}
	params := make([]*types.Type, len(oids))
	for i, oid := range oids {
		if oid == 0 || oid == types.Unknown.OID {
			continue
		}
		if params[i] = s.view.TypeByOID(oid); params[i] == nil {
			return nil, pgerr.New(pgerr.UndefinedObject, "type with OID %d does not exist", oid)
		}
	}
	return params, nil
}

func (s *Session) prepare(name string, st *statement, fromSQL bool) error {
	p := prepared{statement: st, params: st.options.Params, created: s.call.StatementTime, fromSQL: fromSQL}
	var err error
	if st.class != classQuery {
		p.params, err = s.commandParams(st)
	} else if err = s.plan(st); err == nil {
		p.params, p.promised = st.plan.Params, st.plan
	}
	if err != nil {
		return err
	}
	if i := slices.Index(p.params, nil); i >= 0 {
		return pgerr.New(pgerr.IndeterminateDatatype, "could not determine data type of parameter $%d", i+1)
	}
	if s.prepared.named[name].statement != nil {
		return pgerr.New(pgerr.DuplicatePreparedStatement, `prepared statement "%s" already exists`, name)
	}
	s.prepared.set(name, p)
	return nil
}

// openPrepared is open for a statement that has made a promise.
func (s *Session) openPrepared(p *prepared, args []types.Value, r *result) error {
	st := p.statement
	if st.class != classQuery {
		return s.command(st, args, r)
	}
	if err := s.plan(st); err != nil {
		return err
	}
	if st.plan != p.promised {
		if !slices.EqualFunc(st.plan.Params, p.params, (*types.Type).Is) {
			st = newStatement(st.Statement, slices.Clone(p.params))
			if err := s.plan(st); err != nil {
				return err
			}
		}
		if !slices.EqualFunc(st.plan.Columns, p.promised.Columns, exec.SameColumn) {
			return pgerr.New(pgerr.FeatureNotSupported, "cached plan must not change result type")
		}
	}
	return s.start(st, args, r)
}

// A Binding gives a prepared statement its arguments, of which nil is NULL.
type Binding struct {
	Portal, Statement         string
	Args                      [][]byte
	ArgFormats, ResultFormats Formats
}

// Bind makes a portal.
func (s *Session) Bind(b *Binding) error {
	of, err := s.prepared.get(b.Statement)
	if err != nil {
		return err
	}
	s.arrive(of.statement.Text)
	if len(b.Args) != len(of.params) {
		return pgerr.New(pgerr.ProtocolViolation, `bind message supplies %d parameters, but prepared statement "%s" requires %d`, len(b.Args), b.Statement, len(of.params))
	}
	if err := b.ArgFormats.check(len(b.Args), "parameters"); err != nil {
		return err
	}
	if err := s.enter(of.statement); err != nil {
		return err
	}
	d, err := s.describe(&of)
	if err != nil {
		return err
	}
	if d.ReturnsRows {
		if err := b.ResultFormats.check(len(d.Columns), "columns"); err != nil {
			return err
		}
	}
	p, err := s.newPortal(b.Portal, of)
	if err != nil {
		return err
	}
	p.Formats = append(p.Formats, b.ResultFormats...)
	for i, data := range b.Args {
		v, err := s.readArgument(of.params[i], data, b.ArgFormats.At(i))
		if err != nil {
			return err
		}
		p.args = append(p.args, v)
	}
	return nil
}

func (s *Session) readArgument(t *types.Type, data []byte, format Format) (types.Value, error) {
	if t.OID >= catalog.FirstUserOID || namesAnObject(t) {
		// A user's type, or one such as regclass, is read by what the catalog holds now.
		if err := s.view.Refresh(s.Context()); err != nil {
			return types.Null, err
		}
		t = s.currentType(t)
	}
	if data == nil {
		return types.Null, s.call.Constrain(t, types.Null)
	}
	if !readsWithoutAliasing(t) {
		data = slices.Clone(data)
	}
	if format == Binary {
		return t.ParseBinary(s.call.Env, data, types.NoTypmod)
	}
	text := types.NewBytes(data).Text()
	if err := types.CheckText(text); err != nil {
		return types.Null, err
	}
	return t.Parse(s.call.Env, text, types.NoTypmod)
}

func (s *Session) describe(p *prepared) (Description, error) {
	if p.promised != nil {
		return Description{Params: p.params, ReturnsRows: p.promised.ReturnsRows, Columns: p.promised.Columns}, nil
	}
	d, err := s.describeCommand(p.statement)
	d.Params = p.params
	return d, err
}

// DescribeStatement describes a prepared statement.
func (s *Session) DescribeStatement(name string) (Description, error) {
	p, err := s.prepared.get(name)
	if err != nil {
		return Description{}, err
	}
	s.resume(p.statement.Text)
	if err := s.enter(p.statement); err != nil {
		return Description{}, err
	}
	return s.describe(&p)
}

func (s *Session) findPortal(name string) (*portal, error) {
	p := s.portals.find(name)
	if p == nil && s.tx.state == failed {
		return nil, errFailedTransaction
	}
	if p == nil {
		return nil, pgerr.New(pgerr.InvalidCursorName, `portal "%s" does not exist`, name)
	}
	s.resume(p.statement.Text)
	return p, s.enter(p.statement)
}

// DescribePortal describes a portal.
func (s *Session) DescribePortal(name string) (Description, error) {
	p, err := s.findPortal(name)
	if err != nil {
		return Description{}, err
	}
	if p.started {
		return p.Description, nil
	}
	d, err := s.describe(&p.prepared)
	d.Formats = p.Formats
	return d, err
}

// Execute runs a portal until it has sent limit rows, or to its end if limit is zero.
func (s *Session) Execute(name string, limit int64) (suspended bool, err error) {
	p, err := s.findPortal(name)
	if err != nil {
		return false, err
	}
	if p.started && !p.ReturnsRows || p.failed {
		return false, cannotRun(name)
	}
	s.tx.repeatable = s.tx.repeatable && !p.committed
	suspended, err = s.submit(p, limit, func() error { return s.openPrepared(&p.prepared, p.args, &p.result) })
	if err == nil && !suspended {
		s.client.Complete(p.tag)
	}
	return suspended, err
}

// CloseStatement removes a prepared statement, if there is one.
func (s *Session) CloseStatement(name string) { s.prepared.set(name, prepared{}) }

// ClosePortal removes a portal, if there is one.
func (s *Session) ClosePortal(name string) {
	if p := s.portals.find(name); p != nil {
		s.closePortal(p)
	}
}

func (s *Session) closePortal(p *portal) {
	s.tx.repeatable = s.tx.repeatable && !p.committed
	s.portals.closeIf(func(other *portal) bool { return other == p })
}
