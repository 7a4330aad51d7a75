package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
)

// A join yields its pairs in the order of its left rows, and then any right rows that had no pair.
type join struct {
	in      *Instance
	kind    tree.JoinKind
	left    operator
	matcher matcher
	// hash is the matcher, if it reads the whole right side.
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
	// scratch holds the pair that is being tested, if pairs are not what the join yields.
	scratch      Row
	calls        []*aggregateCall
	accumulators []builtin.Accumulator
	out          *buffer
}

func (in *Instance) join(r *tree.Join, s eval.Scope) (operator, layout) {
	left, leftColumns := in.compile(r.Left, s)
	j := &join{
		in: in, kind: r.Kind, left: left, leftWidth: len(leftColumns),
		keepLeft: r.Kind != tree.Inner && r.Kind != tree.Right && r.Kind != tree.Semi, keepRight: r.Kind == tree.Right || r.Kind == tree.Full,
	}
	var (
		rightColumns layout
		nextBatch    func(last int) int
	)
	switch s := s.Over(leftColumns); r.Method {
	case tree.Hash:
		j.hash, rightColumns = in.hashMatcher(r, s, s)
		j.matcher = j.hash
	case tree.Lateral:
		m := &lateralMatcher{}
		s, m.pass = s.Capture(tree.Free(r.Right))
		m.input, rightColumns = in.compile(r.Right, s)
		j.matcher = m
	case tree.Lookup:
		f := in.newFetcher(r.Right.(*tree.Scan), s)
		j.matcher = &lookupMatcher{fetcher: f, batch: buffer{width: len(f.key)}, found: in.newBuffer(len(f.columns)), count: in.counterOf(r.Right)}
		rightColumns, nextBatch = f.columns, f.reader.NextBatch
	case tree.Batched:
		m, columns := in.batchMatcher(r, s)
		j.matcher, rightColumns, nextBatch = m, columns, m.nextBatch
	case tree.Merge:
		j.matcher, rightColumns = in.mergeMatcher(r, s)
	}
	if nextBatch != nil && r.Left.Estimated().Rows > batchSize && !tree.Volatile(r.Left) {
		j.left = &gatherer{input: left, nextSize: nextBatch, out: in.newBuffer(len(leftColumns))}
	}
	columns := slices.Concat(leftColumns, rightColumns)
	s = s.Over(columns)
	if j.on = s.CompileAll(r.On); r.Kind.LeftOnly() {
		j.scratch, columns = make(Row, len(columns)), slices.Clip(leftColumns)
	}
	for _, c := range r.Calls {
		j.calls, columns = append(j.calls, in.aggregateCall(c, s, nil)), append(columns, c.Column)
	}
	j.out = in.newBuffer(len(columns))
	return j, columns
}

func (j *join) open() error {
	j.batch, j.at, j.active, j.leftDone, j.unpaired = nil, 0, false, false, 0
	if j.matcher.restart(); j.keepRight || j.hash != nil && j.hash.sifter != nil {
		if err := j.hash.prepare(nil); err != nil {
			return err
		}
	}
	if j.keepRight {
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
			if j.active, j.matched, err = true, false, j.matcher.begin(j.at, j.batch[j.at]); err == nil && j.scratch != nil {
				err = j.decide(j.batch[j.at])
				j.at, j.active = j.at+1, false
			}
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

// decide goes through the pairs of a left row, as far as a join that yields only that row needs.
func (j *join) decide(left Row) error {
	copy(j.scratch, left)
	j.accumulators = j.accumulators[:0]
	for _, c := range j.calls {
		j.accumulators = append(j.accumulators, c.Func.Func.Aggregate.New(c.call))
	}
	for j.kind == tree.Grouped || !j.matched {
		if more, err := j.tryNext(); err != nil {
			return err
		} else if !more {
			break
		}
	}
	if j.kind != tree.Grouped && j.matched != (j.kind == tree.Semi) {
		return nil
	}
	out := j.out.add()
	copy(out, left)
	for i, c := range j.calls {
		var err error
		if out[j.leftWidth+i], err = j.accumulators[i].Result(c.call); err != nil {
			return err
		}
	}
	return nil
}

// tryNext is a step of decide. It reports whether there was a candidate.
func (j *join) tryNext() (bool, error) {
	limit := 1
	if j.kind == tree.Grouped {
		limit = batchSize
	}
	right, ok, err := j.matcher.candidate(limit)
	if !ok || err != nil {
		return false, err
	}
	copy(j.scratch[j.leftWidth:], right)
	if j.matched, err = j.on.Holds(j.scratch); err != nil {
		return false, err
	}
	for i := 0; j.matched && i < len(j.calls); i++ {
		c := j.calls[i]
		if ok, err = c.read(j.scratch); ok {
			err = j.accumulators[i].Add(c.call, c.values)
		}
		if err != nil {
			return false, err
		}
	}
	return true, j.in.tick()
}

// A gatherer yields ever larger batches to a join that reads a table once for each. Its input has no
// effects, and an error waits for the rows before it, so nobody can tell that it has read too far.
type gatherer struct {
	input    operator
	nextSize func(last int) int
	size     int
	// small counts the first batches, which are as small as a limit asks.
	small int
	err   error
	out   *buffer
}

func (g *gatherer) open() error {
	g.size, g.small, g.err = 0, 0, nil
	return g.input.open()
}

func (g *gatherer) next(limit int) ([]Row, error) {
	if g.size == 0 && g.err == nil {
		if g.small++; limit == batchSize || g.small == 2 {
			g.size = limit
		}
		return g.input.next(limit)
	}
	g.size, g.out.n = g.nextSize(g.size), 0
	for bytes := 0; g.out.n < g.size && bytes < 4*batchBytes && g.err == nil; {
		var batch []Row
		if batch, g.err = g.input.next(min(batchSize, g.size-g.out.n)); g.err != nil || len(batch) == 0 {
			break
		}
		for _, row := range batch {
			copy(g.out.add(), row)
			bytes += rows.Size(row)
		}
	}
	if g.out.n == 0 {
		return nil, g.err
	}
	return g.out.rows(), nil
}
