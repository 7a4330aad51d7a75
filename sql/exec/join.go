package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A matcher finds the right rows that may pair with each left row.
type matcher interface {
	// prepare sees each batch of left rows first.
	prepare(left []Row) error
	// begin starts on the left row at place i of that batch.
	begin(i int, left Row) error
	// candidate returns its next right row, if there is one.
	candidate(limit int) (right Row, ok bool, err error)
}

// A join yields its pairs in the order of its left rows, and then any right rows that had no pair.
type join struct {
	in      *Instance
	left    operator
	matcher matcher
	// hash is the matcher, if it is of that kind.
	hash                *hashMatcher
	on                  eval.Func
	keepLeft, keepRight bool
	leftWidth           int

	batch []Row
	// at is the place of the left row being paired if active, and else of the next.
	at              int
	active, matched bool
	leftDone        bool
	// paired marks the right rows that had a pair, and unpaired is where the search for the others has come to.
	paired   []bool
	unpaired int
	out      *buffer
}

func (in *Instance) join(r *tree.Join, s eval.Scope) (operator, layout) {
	left, leftColumns := in.compile(r.Left, s)
	j := &join{
		in: in, left: left, leftWidth: len(leftColumns),
		keepLeft: r.Kind == tree.Left || r.Kind == tree.Full, keepRight: r.Kind == tree.Right || r.Kind == tree.Full,
	}
	var rightColumns layout
	switch s := s.Over(leftColumns); r.Method {
	case tree.Hash:
		j.hash, rightColumns = in.hashMatcher(r, s)
		j.matcher = j.hash
	case tree.Lateral:
		m := &lateralMatcher{}
		s, m.pass = s.Capture(tree.Free(r.Right))
		m.input, rightColumns = in.compile(r.Right, s)
		j.matcher = m
	case tree.Lookup:
		f := in.newFetcher(r.Right.(*tree.Scan), s)
		j.matcher, rightColumns = &lookupMatcher{fetcher: f, batch: buffer{width: len(f.key)}, found: in.newBuffer(len(f.columns)), count: in.counterOf(r.Right)}, f.columns
	}
	columns := slices.Concat(leftColumns, rightColumns)
	j.on, j.out = s.Over(columns).CompileAll(r.On), in.newBuffer(len(columns))
	return j, columns
}

func (j *join) open() error {
	j.batch, j.at, j.active, j.leftDone, j.unpaired = nil, 0, false, false, 0
	if j.hash != nil {
		j.hash.ready = false
	}
	if j.keepRight {
		if err := j.hash.prepare(nil); err != nil {
			return err
		}
		j.paired = make([]bool, j.hash.table.Len())
	}
	return j.left.open()
}

func (j *join) next(limit int) (_ []Row, err error) {
	for j.out.n = 0; j.out.n < limit && err == nil; {
		switch {
		case j.active:
			err = j.pair(limit)
		case j.at < len(j.batch):
			j.active, j.matched, err = true, false, j.matcher.begin(j.at, j.batch[j.at])
		case j.out.n > 0:
			return j.out.rows(), nil
		case !j.leftDone:
			err = j.nextLeft(limit)
		case j.keepRight:
			return j.nextUnpaired(limit)
		default:
			return nil, nil
		}
	}
	return j.out.rows(), err
}

func (j *join) nextLeft(limit int) (err error) {
	j.at = 0
	if j.batch, err = j.left.next(limit); err != nil || len(j.batch) == 0 {
		j.leftDone = true
		return err
	}
	if err = j.matcher.prepare(j.batch); j.hash != nil && j.hash.table.Len() == 0 && !j.keepLeft {
		j.batch, j.leftDone = nil, true
	}
	return err
}

// pair tries the present left row with its next candidate.
func (j *join) pair(limit int) error {
	right, ok, err := j.matcher.candidate(limit - j.out.n)
	if err != nil {
		return err
	}
	left := j.batch[j.at]
	if !ok {
		if j.keepLeft && !j.matched {
			out := j.out.add()
			clear(out[copy(out, left):])
		}
		j.at, j.active = j.at+1, false
		return nil
	}
	out := j.out.add()
	copy(out[copy(out, left):], right)
	if ok, err = j.on.Holds(out); err != nil {
		return err
	}
	if !ok {
		j.out.n--
	} else if j.matched = true; j.keepRight {
		j.paired[j.hash.last] = true
	}
	return j.in.tick()
}

func (j *join) nextUnpaired(limit int) ([]Row, error) {
	for ; j.unpaired < len(j.paired) && j.out.n < limit; j.unpaired++ {
		if !j.paired[j.unpaired] {
			out := j.out.add()
			clear(out)
			copy(out[j.leftWidth:], j.hash.table.At(j.unpaired)[len(j.hash.key):])
		}
	}
	if err := j.hash.table.Err(); err != nil {
		return nil, err
	}
	return j.out.rows(), j.in.Call.Poll()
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

	entry, key Row
	// last is the number of the candidate that was returned last, and following that of the next.
	last, following int
}

func (in *Instance) hashMatcher(r *tree.Join, s eval.Scope) (*hashMatcher, layout) {
	right, columns := in.compile(r.Right, s)
	return &hashMatcher{
		in: in, right: right, leftKeys: s.CompileList(r.LeftKeys), rightKeys: s.Over(columns).CompileList(r.RightKeys),
		table: in.newTable(r.KeyTypes, columnTypes(columns)), built: freshnessOf(tree.Free(r.Right)),
		keepNull: r.Kind == tree.Right || r.Kind == tree.Full,
		entry:    make(Row, len(r.KeyTypes)+len(columns)), key: make(Row, len(r.KeyTypes)),
	}, columns
}

func hasNull(row Row) bool { return slices.ContainsFunc(row, types.Value.IsNull) }

func (m *hashMatcher) prepare([]Row) error {
	if m.ready {
		return nil
	}
	m.ready = true
	return m.built.refresh(m.in, func() error {
		m.table.Reset()
		return drain(m.right, func(row Row) error {
			if err := m.rightKeys.Into(m.entry, row); err != nil || !m.keepNull && hasNull(m.entry[:len(m.key)]) {
				return err
			}
			copy(m.entry[len(m.key):], row)
			return m.table.Add(m.entry)
		})
	})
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
