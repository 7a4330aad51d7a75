package exec

import (
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/types"
)

// foreignBatch is the most left rows of a join whose keys go to another server in one query.
const foreignBatch = 4096

// A foreignScan reads a table of another server.
type foreignScan struct {
	*fetcher
	operands eval.List
	// gathered has the values of the first operands for a batch of a join's left rows.
	gathered [][]types.Value
	cursor   *foreign.Cursor
}

func (f *fetcher) foreign(s eval.Scope, out *buffer) operator {
	scan := &foreignScan{fetcher: f, operands: s.CompileList(f.Remote.Operands), gathered: make([][]types.Value, f.Remote.Gathered)}
	if m := f.in.batched[f.Scan]; m != nil {
		m.foreign = scan
	}
	f.in.holders = append(f.in.holders, scan)
	return &generator{in: f.in, start: scan.start, fill: scan.fill, out: out, sized: unbounded(f.columns)}
}

// Reset implements holder.
func (s *foreignScan) Reset() {
	clear(s.gathered)
	if s.cursor != nil {
		s.cursor.Close()
		s.cursor = nil
	}
}

// aim adds the keys of the present left row.
func (s *foreignScan) aim() error {
	for i := range s.gathered {
		key, err := s.operands[i](nil)
		if err != nil {
			return err
		}
		s.gathered[i] = append(s.gathered[i], key)
	}
	return nil
}

func (s *foreignScan) start() (err error) {
	literals := make([]string, len(s.operands))
	for i, operand := range s.operands {
		t := s.Remote.Operands[i].Type.Base()
		if i < len(s.gathered) {
			literals[i] = foreign.Literal(t.Array, types.NewList(s.gathered[i]))
		} else if v, err := operand(nil); err == nil { // If the value fails, the filter says so once a row needs it.
			literals[i] = foreign.Literal(t, v)
		}
	}
	s.Reset()
	s.cursor, err = s.in.session.Foreign.Open(s.in.session.Ctx, &s.Remote.Query, s.Remote.Role, literals)
	return err
}

func (s *foreignScan) fill(out Row, _ int) (bool, error) {
	ok, err := s.cursor.Next(s.in.session.Ctx, s.whole)
	if ok {
		s.lay(out, s.whole, nil)
	}
	return ok, err
}
