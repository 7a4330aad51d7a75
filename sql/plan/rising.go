package plan

import (
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// risingColumn returns a column by which the rows of a planned operator are sure to rise, with NULL last. It is nil if there is none.
func risingColumn(r tree.Rel) *tree.Column {
	switch r := r.(type) {
	case *tree.Filter:
		return risingColumn(r.Input)
	case *tree.Compute:
		return risingColumn(r.Input)
	case *tree.Join:
		if r.Kind != tree.Right && r.Kind != tree.Full {
			return risingColumn(r.Left)
		}
	case *tree.Scan:
		return firstFreeKey(r)
	}
	return nil
}

func firstFreeKey(scan *tree.Scan) *tree.Column {
	index, place := scan.Table.Clustered(), 0
	if path := scan.Path; path != nil {
		if path.Reverse || !path.InKeyOrder() {
			return nil
		}
		for index = path.Index.Index; place < len(path.Prefix) && !path.Prefix[place].List; {
			place++
		}
	}
	if index == nil || place == len(index.Keys) || scan.Table.Virtual || scan.Table.Partitioning != nil ||
		scan.Path == nil && index.Shards() > 0 {
		return nil
	}
	key := index.Keys[place]
	if key.Column == 0 || key.Desc || key.NullsFirst || !key.Order.Collation.Bytewise() {
		return nil
	}
	return scan.Columns[key.Column-1]
}

// risesAs reports whether e is the column c, which may be nil, and has the same order as a value of the type t.
func risesAs(e *tree.Expr, c *tree.Column, t *types.Type) bool {
	return e.Bare().Op == tree.Ref && e.Bare().Column == c && sortsAs(c.Type.Base(), t)
}
