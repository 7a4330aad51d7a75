package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/tree"
)

// A goal is what an operator's parent would like of it.
type goal struct {
	order []tree.SortKey
	// rows is how many will be read, or zero for all.
	rows float64
}

// share returns how much of an operator's work the goal needs, if it yields so many rows in order.
func (g goal) share(rows float64) float64 {
	if g.rows == 0 {
		return 1
	}
	return min(1, g.rows/rows)
}

// shareIf is share for rows that are sorted by only so many of the keys. Those that tie with the last are then needed too.
func (g goal) shareIf(sorted int, rows float64) float64 {
	switch sorted {
	case len(g.order):
		return g.share(rows)
	case 0:
		return 1
	}
	return min(1, g.share(rows)+1/groupCount(tree.KeyExprs(g.order[:sorted]), rows))
}

// cost returns the cost of meeting the goal from rows that are sorted by so many of its keys.
func (g goal) cost(e tree.Estimate, sorted int) float64 {
	share := g.shareIf(sorted, e.Rows)
	if sorted == len(g.order) {
		return e.Cost * share
	}
	return e.Cost*share + sortCost(e.Rows*share, e.Rows*g.share(e.Rows))
}

// within returns the part of the goal that an operator with only these columns can meet.
func (g goal) within(columns *tree.Set) goal {
	switch n := slices.IndexFunc(g.order, func(k tree.SortKey) bool { return !tree.Uses(k.Expr).Within(columns) }); {
	case n < 0:
		return g
	case n == 0 || g.rows == 0:
		return goal{}
	default:
		return goal{g.order[:n], g.rows}
	}
}

// metBy returns how many of the goal's keys an order begins with.
func (g goal) metBy(keys []tree.SortKey) (n int) {
	for n < min(len(keys), len(g.order)) && tree.EqualKeys(keys[n:n+1], g.order[n:n+1]) {
		n++
	}
	return n
}

// orient returns by how many of the goal's keys a path can sort its rows, and sets its direction for that.
// Fewer than all are of use only if the rows are not all read.
func orient(scan *tree.Scan, path *tree.Path, g goal) int {
	if singleRow(path) {
		return len(g.order)
	}
	var fixed []*tree.Expr
	var keys []tree.SortKey
	all, unique := entryKeys(scan, path.Index)
	for i, k := range all {
		if i < len(path.Prefix) && !path.Prefix[i].List {
			fixed = append(fixed, k.Expr.Bare())
		} else {
			keys = append(keys, k)
		}
	}
	sorted, matched, reverse := 0, 0, false
	for ; sorted < len(g.order); sorted++ {
		want := g.order[sorted]
		if tree.IndexOf(fixed, want.Expr.Bare()) >= 0 || matched == len(keys) && unique {
			continue
		}
		if matched == len(keys) {
			break
		}
		have := keys[matched]
		if matched == 0 {
			reverse = have.Desc != want.Desc
		}
		nullsAgree := have.NullsFirst != want.NullsFirst == reverse || neverNull(have.Expr)
		if !tree.Equal(have.Expr, want.Expr) || have.Desc != want.Desc != reverse || !nullsAgree || have.Collation != want.Collation {
			break
		}
		matched++
	}
	if sorted < len(g.order) && (matched == 0 || g.rows == 0) {
		return 0
	}
	path.Reverse = reverse
	return sorted
}

// entryKeys returns the order of an index's entries, and whether no two tie in it. Those with equal values follow the primary key.
func entryKeys(scan *tree.Scan, index *tree.Index) (keys []tree.SortKey, unique bool) {
	i := slices.IndexFunc(scan.Indexes, func(x *tree.Index) bool { return x.Index == scan.Table.Clustered() })
	if i < 0 || index.Primary || scan.Table.Partitioning != nil || index.Layout != nil || scan.Indexes[i].Layout != nil {
		return index.Keys, index.Primary && !index.Deferrable
	}
	keys = slices.Clip(index.Keys)
	for _, k := range scan.Indexes[i].Keys {
		if tree.IndexOf(tree.KeyExprs(index.Keys), k.Expr) < 0 {
			keys = append(keys, k)
		}
	}
	return keys, true
}

// neverNull reports whether e is a column that its table's rows always have.
func neverNull(e *tree.Expr) bool {
	return e.Op == tree.Ref && e.Column.Table != nil && e.Column.Table.Columns[e.Column.Num-1].NotNull
}

// rowsBehind guesses how many rows of r it takes to find so many values of some keys. It is zero for most or all.
func rowsBehind(r tree.Rel, keys []*tree.Expr, values float64) float64 {
	const smallPart = 0.25
	total := 1.0
	tree.Walk(r, func(r tree.Rel) {
		if scan, ok := r.(*tree.Scan); ok {
			total = max(total, scan.TableRows)
		}
	})
	if part := (values + 1) / groupCount(keys, total); values > 0 && part < smallPart {
		return part * total
	}
	return 0
}
