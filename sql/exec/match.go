package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A matcher finds the right rows that may pair with each left row.
type matcher interface {
	// restart begins a run of the join.
	restart()
	// prepare sees each batch of left rows first.
	prepare(left []Row) error
	// begin starts on the left row at place i of that batch.
	begin(i int, left Row) error
	// candidate returns its next right row, if there is one.
	candidate(limit int) (right Row, ok bool, err error)
}

// A hashMatcher reads the right side when the first left row comes. Unless that uses outer columns, it does so once in a run.
type hashMatcher struct {
	in                  *Instance
	right               operator
	leftKeys, rightKeys eval.List
	table               *rows.Table
	built               freshness
	ready               bool
	// keepNull keeps the right rows that can match nothing.
	keepNull bool
	// sifter is the join, if a scan wants its sieve.
	sifter *tree.Join

	entry, key Row
	// last is the number of the candidate that was returned last, and following that of the next.
	last, following int
}

// hashMatcher compiles the left keys in s, and the right side in rightScope.
func (in *Instance) hashMatcher(r *tree.Join, s, rightScope eval.Scope) (*hashMatcher, layout) {
	right, columns := in.compile(r.Right, rightScope)
	var sifter *tree.Join
	if r.Sifts {
		if sifter = r; in.sieves == nil {
			in.sieves = map[*tree.Join]rows.Sieve{}
		}
	}
	return &hashMatcher{
		sifter: sifter,
		in:     in, right: right, leftKeys: s.CompileList(r.LeftKeys), rightKeys: s.Over(columns).CompileList(r.RightKeys),
		table: in.newTable(r.KeyTypes, columnTypes(columns)), built: freshnessOf(tree.Free(r.Right)),
		keepNull: r.Kind == tree.Right || r.Kind == tree.Full,
		entry:    make(Row, len(r.KeyTypes)+len(columns)), key: make(Row, len(r.KeyTypes)),
	}, columns
}

func hasNull(row Row) bool { return slices.ContainsFunc(row, types.Value.IsNull) }

func (m *hashMatcher) restart() { m.ready = false }

func (m *hashMatcher) prepare([]Row) error {
	if m.ready {
		return nil
	}
	m.ready = true
	return m.built.refresh(m.in, m.build)
}

func (m *hashMatcher) build() error {
	m.table.Reset()
	err := drain(m.right, func(row Row) error {
		if err := m.rightKeys.Into(m.entry, row); err != nil || !m.keepNull && hasNull(m.entry[:len(m.key)]) {
			return err
		}
		copy(m.entry[len(m.key):], row)
		return m.table.Add(m.entry)
	})
	if m.sifter != nil {
		m.in.sieves[m.sifter] = m.table.Sieve()
	}
	return err
}

func (m *hashMatcher) begin(_ int, left Row) error {
	m.following = rows.None
	if err := m.leftKeys.Into(m.key, left); err != nil || hasNull(m.key) {
		return err
	}
	m.following = m.table.Find(m.key)
	return nil
}

func (m *hashMatcher) candidate(int) (Row, bool, error) {
	if m.following == rows.None {
		return nil, false, m.table.Err()
	}
	m.last, m.following = m.following, m.table.FindNext(m.following, m.key)
	return m.table.At(m.last)[len(m.key):], true, m.table.Err()
}

// A lateralMatcher runs the right side for each left row.
type lateralMatcher struct {
	cursor
	pass func(Row)
}

func (m *lateralMatcher) restart() {}

func (m *lateralMatcher) prepare([]Row) error { return nil }

func (m *lateralMatcher) begin(_ int, left Row) error {
	m.pass(left)
	return m.open()
}

func (m *lateralMatcher) candidate(limit int) (Row, bool, error) { return m.take(limit) }

// A lookupMatcher reads the one right row of each left row of a batch, with one request for each range.
type lookupMatcher struct {
	*fetcher
	batch buffer
	found *buffer
	// owners has the place of the left row of each key, and matches the right row of each left row, or nil.
	owners  []int
	matches []Row
	match   Row
	count   *counter
}

func (m *lookupMatcher) restart() {}

func (m *lookupMatcher) prepare(left []Row) error {
	m.batch.n, m.found.n, m.owners = 0, 0, m.owners[:0]
	m.matches = append(m.matches[:0], make([]Row, len(left))...)
	for i, row := range left {
		if ok, err := m.locate(m.key, row); err != nil {
			return err
		} else if ok {
			copy(m.batch.add(), m.key)
			m.owners = append(m.owners, i)
		}
	}
	err := m.getMany(m.batch.rows(), func(i int) Row {
		m.matches[m.owners[i]] = m.found.add()
		return m.matches[m.owners[i]]
	})
	if m.count != nil {
		m.count.loops, m.count.rows = m.count.loops+int64(len(left)), m.count.rows+int64(m.found.n)
	}
	return err
}

func (m *lookupMatcher) begin(i int, _ Row) error {
	m.match = m.matches[i]
	return nil
}

func (m *lookupMatcher) candidate(int) (Row, bool, error) {
	match := m.match
	m.match = nil
	return match, match != nil, nil
}

// A batchMatcher builds its table anew for each batch of left rows, from the parts of an index that they name.
type batchMatcher struct {
	*hashMatcher
	// One of these is the scan.
	scan    *rangeScan
	foreign *foreignScan
	pass    func(Row)
}

func (in *Instance) batchMatcher(r *tree.Join, s eval.Scope) (*batchMatcher, layout) {
	m := &batchMatcher{}
	if in.batched == nil {
		in.batched = map[*tree.Scan]*batchMatcher{}
	}
	scan, _ := tree.FilteredScan(r.Right)
	in.batched[scan] = m
	rightScope, pass := s.Capture(tree.Free(r.Right))
	hash, columns := in.hashMatcher(r, s, rightScope)
	m.hashMatcher, m.pass = hash, pass
	return m, columns
}

// nextBatch says how many left rows to take, after so many.
func (m *batchMatcher) nextBatch(last int) int {
	if m.foreign != nil {
		return foreignBatch
	}
	return m.scan.reader.NextBatch(last)
}

func (m *batchMatcher) prepare(left []Row) error {
	aim := m.foreign.aim
	if m.scan != nil {
		m.scan.spans, aim = make([]txn.Span, 0, len(left)), m.scan.aim
	}
	for _, row := range left {
		m.pass(row)
		if err := aim(); err != nil {
			return err
		}
	}
	return m.build()
}

// A mergeMatcher reads the right side in step with the left. It keeps the right rows that share the present first key.
type mergeMatcher struct {
	cursor
	leftKeys, rightKeys eval.List
	keyTypes            []*types.Type
	opened              bool

	// entry is a right row after its keys. If held, it comes after the group.
	entry, key Row
	held       bool
	group      *rows.Store
	at         int
}

func (in *Instance) mergeMatcher(r *tree.Join, s eval.Scope) (*mergeMatcher, layout) {
	right, columns := in.compile(r.Right, s)
	return &mergeMatcher{
		cursor: cursor{input: right}, leftKeys: s.CompileList(r.LeftKeys), rightKeys: s.Over(columns).CompileList(r.RightKeys), keyTypes: r.KeyTypes,
		entry: make(Row, len(r.KeyTypes)+len(columns)), key: make(Row, len(r.KeyTypes)), group: in.newStore(slices.Concat(r.KeyTypes, columnTypes(columns))),
	}, columns
}

func (m *mergeMatcher) restart() {
	m.opened, m.held = false, false
	m.group.Reset()
}

func (m *mergeMatcher) prepare([]Row) error {
	if m.opened {
		return nil
	}
	m.opened = true
	return m.open()
}

func (m *mergeMatcher) begin(_ int, left Row) error {
	if err := m.leftKeys.Into(m.key, left); err != nil || hasNull(m.key) {
		m.at = m.group.Len()
		return err
	}
	if m.at = 0; m.group.Len() > 0 && rows.Equal(m.keyTypes[:1], m.group.At(0), m.key) {
		return nil
	}
	for m.group.Clear(); ; m.held = false {
		if !m.held {
			row, ok, err := m.take(batchSize)
			if !ok {
				return err
			}
			if err := m.rightKeys.Into(m.entry, row); err != nil {
				return err
			}
			copy(m.entry[len(m.key):], row)
		}
		order := m.keyTypes[0].CompareIn(m.entry[0], m.key[0], types.Order{})
		if m.held = order > 0; m.held {
			return nil
		}
		if order == 0 {
			if err := m.group.Add(m.entry); err != nil {
				return err
			}
		}
	}
}

func (m *mergeMatcher) candidate(int) (Row, bool, error) {
	for m.at < m.group.Len() {
		entry := m.group.At(m.at)
		if m.at++; rows.Equal(m.keyTypes[1:], entry[1:], m.key[1:]) {
			return entry[len(m.key):], true, m.group.Err()
		}
	}
	return nil, false, m.group.Err()
}
