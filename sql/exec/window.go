package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/exec/window"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A windower gathers one partition at a time, as far as it must, and yields its rows with the results of the functions.
type windower struct {
	cursor
	in    *Instance
	width int
	// keys computes the keys of the partition and then of the order, into key. last has those of the row before.
	keys          eval.List
	keyTypes      []*types.Type
	partitionKeys int
	key, last     Row

	functions []*window.Function
	partition window.Partition
	// entry is a row of the input and then the operands of each function. If held, it begins the next partition.
	entry Row
	held  bool
	at    int
	// whole says that the partition has all its rows. If bounded, results need only so many rows ahead.
	whole, bounded bool
	ahead          int
}

func (in *Instance) window(r *tree.Window, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	s = s.Over(columns)
	keys := slices.Concat(r.Partition, tree.KeyExprs(r.Order))
	w := &windower{
		cursor: cursor{input: input}, in: in, width: len(columns), partitionKeys: len(r.Partition),
		keys: s.CompileList(keys), keyTypes: exprTypes(keys), key: make(Row, len(keys)), last: make(Row, len(keys)),
	}
	w.ahead, w.bounded = r.Ahead()
	entryTypes := columnTypes(columns)
	for _, c := range r.Calls {
		f := window.Compile(c, r.Order, s, len(entryTypes))
		w.functions, entryTypes, columns = append(w.functions, f), append(entryTypes, f.OperandTypes()...), append(slices.Clip(columns), c.Column)
	}
	w.partition.Rows, w.partition.Tick, w.entry = in.newStore(entryTypes), in.tick, make(Row, len(entryTypes))
	return &generator{in: in, start: w.start, fill: w.fill, sized: unbounded(columns), out: in.newBuffer(len(columns))}, columns
}

func (w *windower) start() error {
	w.partition.Reset()
	w.held, w.whole, w.at = false, false, 0
	for _, f := range w.functions {
		if err := f.Open(); err != nil {
			return err
		}
	}
	return w.open()
}

// gather reads what the next result needs. The partition is empty at the end.
func (w *windower) gather(limit int) error {
	p := &w.partition
	if w.whole && w.at == p.Rows.Len() {
		p.Reset()
		w.whole, w.at = false, 0
	}
	if limit += w.ahead + 1; !w.bounded || limit > batchSize {
		limit = batchSize
	}
	for !w.whole && (!w.bounded || p.Rows.Len() <= w.at+w.ahead || !p.HasPeersOf(w.at)) {
		if !w.held {
			row, ok, err := w.take(limit)
			if w.whole = !ok; !ok {
				return err
			}
			if err := w.read(row); err != nil {
				return err
			}
		}
		first := p.Rows.Len() == 0
		if w.held = !first && !rows.Equal(w.keyTypes[:w.partitionKeys], w.key, w.last); w.held {
			w.whole = true
			return nil
		}
		if err := p.Add(w.entry, first || !rows.Equal(w.keyTypes, w.key, w.last)); err != nil {
			return err
		}
		w.key, w.last = w.last, w.key
	}
	return nil
}

func (w *windower) read(row Row) error {
	copy(w.entry, row)
	for _, f := range w.functions {
		if err := f.Operands(w.entry); err != nil {
			return err
		}
	}
	return w.keys.Into(w.key, row)
}

func (w *windower) fill(out Row, limit int) (_ bool, err error) {
	p := &w.partition
	if err := w.gather(limit); err != nil || p.Rows.Len() == 0 {
		return false, err
	}
	copy(out, p.Rows.At(w.at)[:w.width])
	for i, f := range w.functions {
		if out[w.width+i], err = f.Result(p, w.at); err != nil {
			return false, err
		}
	}
	w.at++
	return true, p.Rows.Err()
}
