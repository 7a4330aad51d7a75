package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
)

// A chain yields the rows of each of its arms in turn.
type chain struct {
	arms []operator
	at   int
}

func (c *chain) open() error {
	c.at = 0
	return c.arms[0].open()
}

func (c *chain) next(limit int) ([]Row, error) {
	for {
		batch, err := c.arms[c.at].next(limit)
		if err != nil || len(batch) > 0 || c.at == len(c.arms)-1 {
			return batch, err
		}
		c.at++
		if err := c.arms[c.at].open(); err != nil {
			return nil, err
		}
	}
}

// setOp runs INTERSECT and EXCEPT by counting the right rows, and then passing or dropping each left row.
func (in *Instance) setOp(r *tree.SetOp, s eval.Scope) operator {
	arms := make([]operator, len(r.Arms))
	for i, arm := range r.Arms {
		arms[i] = in.query(arm, s)
	}
	if r.Kind == tree.Append {
		return &chain{arms: arms}
	}
	table := in.newTable(columnTypes(r.Columns), nil)
	var counts []int64
	count := func(row Row) (*int64, error) {
		i, added, err := table.Intern(row)
		if added {
			counts = append(counts, 0)
		}
		return &counts[i], err
	}
	op := &sieve{input: arms[0]}
	op.begin = func() (bool, error) {
		table.Reset()
		counts = nil
		return true, drain(arms[1], func(row Row) error {
			n, err := count(row)
			*n++
			return err
		})
	}
	op.keep = func(row Row) (bool, error) {
		if r.Kind == tree.Except && !r.All {
			_, added, err := table.Intern(row)
			return added, err
		}
		i := table.Find(row)
		matched := i != rows.None && counts[i] > 0
		if matched && r.All {
			counts[i]--
		} else if matched {
			counts[i] = 0
		}
		return matched == (r.Kind == tree.Intersect), table.Err()
	}
	return op
}

// cteRows are the rows of a CTE, computed as far as any reader has asked.
type cteRows struct {
	input         operator
	store         *rows.Store
	kept          freshness
	started, done bool
}

// extend computes up to limit more rows.
func (c *cteRows) extend(limit int) error {
	if !c.started {
		c.started = true
		if err := c.input.open(); err != nil {
			return err
		}
	}
	batch, err := c.input.next(limit)
	c.done = len(batch) == 0
	for i := 0; i < len(batch) && err == nil; i++ {
		err = c.store.Add(batch[i])
	}
	return err
}

type with struct {
	operator
	in      *Instance
	ctes    []*cteRows
	writers []*cteRows
}

func (in *Instance) with(r *tree.With, s eval.Scope) (operator, layout) {
	if in.ctes == nil {
		in.ctes = map[*tree.CTE]*cteRows{}
	}
	w := &with{in: in}
	for _, cte := range r.CTEs {
		c := &cteRows{store: in.newStore(exprTypes(cte.Exprs)), kept: freshnessOf(cte.Free)}
		if in.ctes[cte], w.ctes = c, append(w.ctes, c); cte.Writes {
			w.writers = append(w.writers, c)
		}
	}
	for i, cte := range r.CTEs {
		w.ctes[i].input = in.query(&cte.Query, s)
	}
	var columns layout
	w.operator, columns = in.compile(r.Input, s)
	return w, columns
}

func (w *with) open() error {
	for _, c := range w.ctes {
		if c.kept.correlated || c.kept.run != w.in.Number {
			c.store.Reset()
			c.kept.run, c.started, c.done = w.in.Number, false, false
		}
	}
	return w.operator.open()
}

// next ends by making the changes that nothing has asked for, in PostgreSQL's order.
func (w *with) next(limit int) ([]Row, error) {
	batch, err := w.operator.next(limit)
	for _, c := range slices.Backward(w.writers) {
		for err == nil && len(batch) == 0 && !c.done {
			err = c.extend(batchSize)
		}
	}
	return batch, err
}

type cteScan struct {
	storeScan
	source *cteRows
}

func (s *cteScan) next(limit int) ([]Row, error) {
	if s.at == s.store.Len() && !s.source.done {
		if err := s.source.extend(limit); err != nil {
			return nil, err
		}
	}
	return s.storeScan.next(limit)
}

// A rounds yields the rows of its seed, and then those of each run of its step, while keeping them for the next.
type rounds struct {
	seed, step operator
	// work is what the step reads, and fresh gathers what the present round yields.
	work    *storeScan
	fresh   *rows.Store
	current operator
}

func (in *Instance) recursive(r *tree.Recursive, s eval.Scope) operator {
	columns := columnTypes(r.Columns)
	op := &rounds{work: &storeScan{in: in, store: in.newStore(columns)}, fresh: in.newStore(columns)}
	if in.work == nil {
		in.work = map[*tree.Column]operator{}
	}
	in.work[r.Work] = op.work
	op.seed, op.step = in.query(&r.Seed, s), in.query(&r.Step, s)
	if r.Distinct {
		seen := in.newTable(columns, nil)
		isNew := func(row Row) (bool, error) {
			_, added, err := seen.Intern(row)
			return added, err
		}
		op.step = &sieve{input: op.step, keep: isNew}
		op.seed = &sieve{input: op.seed, keep: isNew, begin: func() (bool, error) {
			seen.Reset()
			return true, nil
		}}
	}
	return op
}

func (r *rounds) open() error {
	r.fresh.Reset()
	r.current = r.seed
	return r.seed.open()
}

func (r *rounds) next(limit int) ([]Row, error) {
	for {
		batch, err := r.current.next(limit)
		for i := 0; i < len(batch) && err == nil; i++ {
			err = r.fresh.Add(batch[i])
		}
		if err != nil || len(batch) > 0 || r.fresh.Len() == 0 {
			return batch, err
		}
		r.work.store, r.fresh, r.current = r.fresh, r.work.store, r.step
		r.fresh.Reset()
		if err := r.step.open(); err != nil {
			return nil, err
		}
	}
}
