package exec

import (
	"github.com/spandreldb/spandrel/sql/builtin/inverted"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/table"
)

// search reads the rows that an inverted index finds.
func (f *fetcher) search(s eval.Scope, out *buffer) operator {
	index, searches := f.Path.Index.Index, f.Path.Searches
	searcher, operands := table.NewSearcher(f.Table, index, f.wanted), make(eval.List, len(searches))
	for i, search := range searches {
		operands[i] = s.Compile(search.Operand)
	}
	var possible bool
	return &generator{
		in: f.in, out: out,
		start: func() error {
			parts := make([]*inverted.Query, len(searches))
			for i, search := range searches {
				operand, err := operands[i](nil)
				if possible = !operand.IsNull(); err != nil || !possible {
					return err
				}
				parts[i] = table.InvertedColumn(index, search.Place).Search(search.Operator, operand)
			}
			searcher.Search(inverted.All(parts...))
			return f.checkPopulated()
		},
		fill: func(out Row, _ int) (bool, error) {
			if !possible {
				return false, nil
			}
			tx := f.in.beginRead()
			defer endRead(tx)
			rowKey, err := searcher.Next(f.in.session.Ctx, tx, f.whole)
			if rowKey == nil || err != nil {
				return false, err
			}
			f.lay(out, f.whole, f.keep(rowKey))
			return true, nil
		},
	}
}
