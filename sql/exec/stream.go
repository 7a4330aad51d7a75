package exec

import (
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A sieve yields the rows of its input that keep accepts.
type sieve struct {
	input operator
	// begin, if not nil, starts a run, and reports whether any row can pass.
	begin func() (bool, error)
	keep  func(Row) (bool, error)
	shut  bool
	out   []Row
}

func (s *sieve) open() error {
	if s.begin != nil {
		passable, err := s.begin()
		if s.shut = !passable; s.shut || err != nil {
			return err
		}
	}
	return s.input.open()
}

func (s *sieve) next(limit int) ([]Row, error) {
	for s.out = s.out[:0]; len(s.out) == 0 && !s.shut; {
		batch, err := s.input.next(limit)
		if err != nil || len(batch) == 0 {
			return nil, err
		}
		for _, row := range batch {
			if ok, err := s.keep(row); err != nil {
				return nil, err
			} else if ok {
				s.out = append(s.out, row)
			}
		}
	}
	return s.out, nil
}

// filter tests the conditions that use nothing of the row once, before it opens its input.
func (in *Instance) filter(r *tree.Filter, s eval.Scope) (operator, layout) {
	input, columns := in.filtered(r, s)
	own := tree.SetOf(columns...)
	var once, each []*tree.Expr
	for _, e := range r.Conditions {
		if tree.Uses(e).Meets(own) || e.Volatile() {
			each = append(each, e)
		} else {
			once = append(once, e)
		}
	}
	op := &sieve{input: input, keep: s.Over(columns).CompileAll(each).Holds}
	if gate := s.CompileAll(once); gate != nil {
		op.begin = func() (bool, error) { return gate.Holds(nil) }
	}
	return op, columns
}

func (in *Instance) distinct(r *tree.Distinct, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	keys, key, seen := s.Over(columns).CompileList(r.Keys), make(Row, len(r.Keys)), in.newTable(exprTypes(r.Keys), nil)
	return &sieve{
		input: input,
		begin: func() (bool, error) {
			seen.Reset()
			return true, nil
		},
		keep: func(row Row) (bool, error) {
			if err := keys.Into(key, row); err != nil {
				return false, err
			}
			_, added, err := seen.Intern(key)
			return added, err
		},
	}, columns
}

// A compute yields the first values of each row of its input, followed by those of some expressions.
type compute struct {
	cursor
	kept  int
	exprs eval.List
	// large lists the places of the computed values that can be of any size.
	large []int
	out   *buffer
}

func (in *Instance) newCompute(input operator, kept int, exprs []*tree.Expr, s eval.Scope) *compute {
	c := &compute{cursor: cursor{input: input}, kept: kept, exprs: s.CompileList(exprs), out: in.newBuffer(kept + len(exprs))}
	for i, e := range exprs {
		if e.Type.Len < 0 && len(e.Args) > 0 {
			c.large = append(c.large, kept+i)
		}
	}
	return c
}

func (in *Instance) compute(r *tree.Compute, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	bound, exprs := split(r.Bindings)
	return in.newCompute(input, len(columns), exprs, s.Over(columns)), slices.Concat(columns, bound)
}

func split(bindings []tree.Binding) (columns layout, exprs []*tree.Expr) {
	for _, b := range bindings {
		columns, exprs = append(columns, b.Column), append(exprs, b.Expr)
	}
	return columns, exprs
}

func (c *compute) next(limit int) ([]Row, error) {
	c.out.n = 0
	for bytes := 0; c.out.n == 0 || len(c.pending) > 0 && c.out.n < limit && bytes < batchBytes; {
		row, ok, err := c.take(limit)
		if !ok {
			return nil, err
		}
		out := c.out.add()
		copy(out, row[:c.kept])
		if err := c.exprs.Into(out[c.kept:], row); err != nil {
			return nil, err
		}
		for _, place := range c.large {
			bytes += out[place].Size()
		}
	}
	return c.out.rows(), nil
}

type limiter struct {
	input         operator
	count, offset eval.Func
	// sort, if not nil, is the sort whose rows all arrive here, and so need keep no more than are read.
	sort *sorter
	// ties computes the keys of WITH TIES, and last holds those of the last row within the count.
	ties       eval.List
	tieTypes   []*types.Type
	last, key  Row
	skip, left int64
	tied       bool
}

func (in *Instance) limit(r *tree.Limit, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	l := &limiter{
		input: input, count: s.Compile(r.Count), offset: s.Compile(r.Offset),
		ties: s.Over(columns).CompileList(r.Ties), tieTypes: exprTypes(r.Ties), last: make(Row, len(r.Ties)), key: make(Row, len(r.Ties)),
	}
	for below := input; below != nil && r.Ties == nil; {
		switch op := below.(type) {
		case *compute:
			below = op.input
		case *counter:
			below = op.input
		default:
			l.sort, _ = op.(*sorter)
			below = nil
		}
	}
	return l, columns
}

func amount(f eval.Func, absent int64, code pgerr.Code, name string) (int64, error) {
	if f == nil {
		return absent, nil
	}
	v, err := f(nil)
	switch {
	case err != nil || v.IsNull():
		return absent, err
	case v.Int() < 0:
		return 0, pgerr.New(code, "%s must not be negative", name)
	}
	return v.Int(), nil
}

func (l *limiter) open() (err error) {
	if l.skip, err = amount(l.offset, 0, pgerr.InvalidRowCountInResultOffsetClause, "OFFSET"); err != nil {
		return err
	}
	if l.left, err = amount(l.count, math.MaxInt64, pgerr.InvalidRowCountInLimitClause, "LIMIT"); err != nil {
		return err
	}
	if l.sort != nil {
		l.sort.Bound = int(max(l.skip+l.left, 0))
	}
	if l.tied = false; l.left == 0 {
		return nil
	}
	if err := l.input.open(); err != nil {
		return err
	}
	if source, ok := l.input.(*generator); ok && source.skip != nil && l.skip > 0 {
		var skipped int64
		skipped, err = source.skip(l.skip, l.left)
		l.skip -= skipped
	}
	return err
}

func (l *limiter) next(limit int) ([]Row, error) {
	if l.left == 0 {
		return l.nextTie()
	}
	for l.skip > 0 {
		batch, err := l.input.next(int(min(l.skip, batchSize)))
		if err != nil || len(batch) == 0 {
			return nil, err
		}
		l.skip -= int64(len(batch))
	}
	batch, err := l.input.next(int(min(l.left, int64(limit))))
	if l.left -= int64(len(batch)); err == nil && l.left == 0 && len(l.ties) > 0 {
		l.tied, err = true, l.ties.Into(l.last, batch[len(batch)-1])
	}
	return batch, err
}

func (l *limiter) nextTie() ([]Row, error) {
	if !l.tied {
		return nil, nil
	}
	batch, err := l.input.next(1)
	if err != nil || len(batch) == 0 {
		return nil, err
	}
	err = l.ties.Into(l.key, batch[0])
	if l.tied = rows.Equal(l.tieTypes, l.key, l.last); err != nil || !l.tied {
		return nil, err
	}
	return batch, nil
}

// A sorter sorts its input, or a run at a time if that is sorted by the first keys already.
type sorter struct {
	*rows.Sorter
	cursor
	in   *Instance
	keys eval.List
	// presorted has the types of those keys, and last their values in the row before.
	presorted []*types.Type
	last      Row
	// entry is a row after its keys. If held, it begins the next run.
	entry               Row
	opened, held, ended bool
	out                 list
}

func (in *Instance) sort(r *tree.Sort, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	sorted, keys := in.newSorter(r.Keys, columnTypes(columns)), tree.KeyExprs(r.Keys)
	sorted.Unstable = r.ForWindow
	return &sorter{
		Sorter: sorted, in: in, cursor: cursor{input: input}, presorted: exprTypes(keys[:r.Presorted]), last: make(Row, r.Presorted),
		keys: s.Over(columns).CompileList(keys), entry: make(Row, len(keys)+len(columns)),
	}, columns
}

func (s *sorter) open() error {
	s.Reset()
	s.opened, s.held, s.ended = false, false, false
	return nil
}

// runBatch returns how many rows to ask for, after so many, in search of the end of a run that has at least some.
func runBatch(least, read int) int { return min(max(least+1, read), batchSize) }

// readRun reads to the end, or to a change of the presorted keys after so many rows.
func (s *sorter) readRun(least int) error {
	if len(s.presorted) == 0 {
		least = batchSize
	}
	if !s.opened {
		s.opened = true
		if err := s.cursor.open(); err != nil {
			return err
		}
	}
	s.Reset()
	for n := 0; ; n++ {
		if !s.held {
			row, ok, err := s.take(runBatch(least, n))
			if s.ended = !ok; ok {
				err = s.keys.Into(s.entry, row)
			}
			if !ok || err != nil {
				return err
			}
			copy(s.entry[len(s.keys):], row)
		}
		if s.held = n >= least && !rows.Equal(s.presorted, s.entry, s.last); s.held {
			return nil
		}
		copy(s.last, s.entry)
		if err := s.Add(s.entry); err != nil {
			return err
		}
	}
}

func (s *sorter) next(limit int) ([]Row, error) {
	for {
		batch, err := s.out.fill(s.in, limit, func() (Row, error) {
			entry, err := s.Next()
			if entry == nil {
				return nil, err
			}
			return entry[len(s.keys):], err
		})
		if err != nil || len(batch) > 0 || s.ended {
			return batch, err
		}
		if err := s.readRun(limit); err != nil {
			return nil, err
		}
		if err := s.Sort(); err != nil {
			return nil, err
		}
	}
}
