package exec

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Row is the values of one row.
type Row = rows.Row

const (
	// batchSize is the most rows that an operator is asked for.
	batchSize = 256
	// batchBytes ends a batch of large values early.
	batchBytes = 1 << 20
)

// An operator yields the rows of a tree.Rel.
type operator interface {
	// open starts the rows from the beginning, with the present values of the outer columns.
	open() error
	// next returns from one to limit rows, or none at the end and ever after. The caller must not change them.
	next(limit int) ([]Row, error)
}

// A layout has the column at each place in an operator's rows.
type layout = []*tree.Column

// compile returns the operator for r. The scope has its outer columns.
func (in *Instance) compile(r tree.Rel, s eval.Scope) (operator, layout) {
	op, columns := in.compileOperator(r, s.Over(nil))
	if in.counts != nil {
		op = in.counted(r, op)
	}
	return op, columns
}

func (in *Instance) compileOperator(r tree.Rel, s eval.Scope) (operator, layout) {
	switch r := r.(type) {
	case *tree.Scan:
		return in.scan(r, s)
	case *tree.Values:
		return in.values(r, s), r.Columns
	case *tree.Functions:
		return in.functions(r, s)
	case *tree.Filter:
		return in.filter(r, s)
	case *tree.Compute:
		return in.compute(r, s)
	case *tree.Join:
		return in.join(r, s)
	case *tree.Aggregate:
		return in.aggregate(r, s)
	case *tree.Window:
		return in.window(r, s)
	case *tree.Sort:
		return in.sort(r, s)
	case *tree.Distinct:
		return in.distinct(r, s)
	case *tree.Limit:
		return in.limit(r, s)
	case *tree.SetOp:
		return in.setOp(r, s), r.Columns
	case *tree.With:
		return in.with(r, s)
	case *tree.CTEScan:
		return &cteScan{storeScan{in: in, store: in.ctes[r.CTE].store}, in.ctes[r.CTE]}, r.Columns
	case *tree.Recursive:
		return in.recursive(r, s), r.Columns
	case *tree.WorkScan:
		return in.work[r.Work], r.Columns
	case *tree.Lock:
		return in.lock(r, s)
	case *tree.Modify:
		return in.modify(r, s)
	}
	panic(fmt.Sprintf("exec: no operator for %T", r))
}

// query returns an operator whose rows are the values of the expressions of q.
func (in *Instance) query(q *tree.Query, s eval.Scope) operator {
	input, columns := in.compile(q.Rel, s)
	if slices.EqualFunc(q.Exprs, columns, func(e *tree.Expr, c *tree.Column) bool { return e.Op == tree.Ref && e.Column == c }) {
		return input
	}
	return in.newCompute(input, 0, q.Exprs, s.Over(columns))
}

// drain opens an operator and calls visit with each of its rows.
func drain(op operator, visit func(Row) error) error {
	if err := op.open(); err != nil {
		return err
	}
	for {
		batch, err := op.next(batchSize)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, row := range batch {
			if err := visit(row); err != nil {
				return err
			}
		}
	}
}

// A cursor reads an operator's rows one at a time.
type cursor struct {
	input   operator
	pending []Row
}

func (c *cursor) open() error {
	c.pending = nil
	return c.input.open()
}

// take returns the next row, if there is one. If it needs a batch, it asks for limit rows.
func (c *cursor) take(limit int) (row Row, ok bool, err error) {
	if len(c.pending) == 0 {
		if c.pending, err = c.input.next(limit); err != nil || len(c.pending) == 0 {
			return nil, false, err
		}
	}
	row, c.pending = c.pending[0], c.pending[1:]
	return row, true, nil
}

// A buffer is the batch of an operator that makes its own rows. Their memory serves every batch.
type buffer struct {
	width int
	all   []Row
	n     int
}

func (in *Instance) newBuffer(width int) *buffer {
	b := &buffer{width: width}
	in.holders = append(in.holders, b)
	return b
}

// add extends the batch by a row, which holds stale values.
func (b *buffer) add() Row {
	if b.n == len(b.all) {
		more := max(1, b.n)
		block := make([]types.Value, more*b.width)
		for i := range more {
			b.all = append(b.all, block[i*b.width:(i+1)*b.width:(i+1)*b.width])
		}
	}
	b.n++
	return b.all[b.n-1]
}

func (b *buffer) rows() []Row { return b.all[:b.n] }

// Reset lets go of the values, and of more rows than a small statement needs.
func (b *buffer) Reset() {
	const keptRows = 16
	if len(b.all) > keptRows {
		b.all = nil
	}
	for _, row := range b.all {
		clear(row)
	}
}

// A list is the batch of an operator that yields rows that are kept elsewhere.
type list struct{ rows []Row }

// fill makes a batch of what next returns, until that is nil.
func (l *list) fill(in *Instance, limit int, next func() (Row, error)) ([]Row, error) {
	l.rows = l.rows[:0]
	for bytes := 0; len(l.rows) < limit && bytes < batchBytes; {
		row, err := next()
		if err == nil {
			err = in.tick()
		}
		if err != nil {
			return nil, err
		}
		if row == nil {
			break
		}
		if l.rows = append(l.rows, row); len(l.rows) > 1 {
			bytes += rows.Size(row)
		}
	}
	return l.rows, nil
}

func (in *Instance) newStore(columns []*types.Type) *rows.Store {
	s := rows.NewStore(in.session.Memory, columns)
	in.holders = append(in.holders, s)
	return s
}

func (in *Instance) newTable(keys, rest []*types.Type) *rows.Table {
	t := rows.NewTable(in.session.Memory, slices.Concat(keys, rest), len(keys))
	in.holders = append(in.holders, t)
	return t
}

func (in *Instance) newSorter(keys []tree.SortKey, rest []*types.Type) *rows.Sorter {
	orders := make([]types.Order, len(keys))
	for i, k := range keys {
		orders[i] = k.Order
	}
	s := rows.NewSorter(in.session.Memory, append(exprTypes(tree.KeyExprs(keys)), rest...), orders, in.Call.Poll)
	in.holders = append(in.holders, s)
	return s
}

// A storeScan yields the rows of a store.
type storeScan struct {
	in    *Instance
	store *rows.Store
	at    int
	out   list
}

func (s *storeScan) open() error {
	s.at = 0
	return nil
}

func (s *storeScan) next(limit int) ([]Row, error) {
	return s.out.fill(s.in, limit, func() (Row, error) {
		if s.at == s.store.Len() {
			return nil, nil
		}
		s.at++
		return present(s.store.At(s.at - 1)), s.store.Err()
	})
}

// present keeps a row without columns from being taken for no row.
func present(row Row) Row {
	if row == nil {
		return Row{}
	}
	return row
}

func columnTypes(columns layout) []*types.Type {
	list := make([]*types.Type, len(columns))
	for i, c := range columns {
		list[i] = c.Type
	}
	return list
}

func exprTypes(exprs []*tree.Expr) []*types.Type {
	list := make([]*types.Type, len(exprs))
	for i, e := range exprs {
		list[i] = e.Type
	}
	return list
}

// A freshness tells whether what was computed from a part of the tree still holds.
type freshness struct {
	// correlated says that the part reads outer columns, so that it never does.
	correlated bool
	run        uint64
}

func freshnessOf(free *tree.Set) freshness { return freshness{correlated: len(free.List) > 0} }

// refresh calls compute unless its last result holds.
func (f *freshness) refresh(in *Instance, compute func() error) error {
	if !f.correlated && f.run == in.Number {
		return nil
	}
	f.run = 0
	err := compute()
	if err == nil {
		f.run = in.Number
	}
	return err
}
