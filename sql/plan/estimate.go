package plan

import (
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
)

// Costs, in units of reading one row in a scan.
const (
	// requestCost is a request to a range, which may be a hop across the network.
	requestCost = 30
	// fetchCost is reading one row by its key, in a request that it shares with others.
	fetchCost = 4
	testCost  = 0.1
	buildCost = 1.5
	probeCost = 0.5
	// compareCost is one comparison of a sort.
	compareCost = 0.1
)

// Guesses, for what nothing is known about.
const (
	rangeShare    = 1.0 / 3
	otherShare    = 0.25
	nullShare     = 0.02
	plainValues   = 50
	rowsPerKey    = 10
	listLength    = 10
	functionRows  = 1000
	limitRows     = 10
	recursiveRuns = 10
	lateralRuns   = 100
	mostRows      = 1e30
)

// distinctValues guesses how many values an expression takes.
func distinctValues(e *tree.Expr) float64 {
	e = e.Bare()
	if e.Op != tree.Ref || e.Column.Table == nil {
		return plainValues
	}
	r, num := e.Column.Table, e.Column.Num
	rows, guess := r.EstimateRows(), float64(plainValues)
	for _, index := range r.Indexes {
		switch {
		case index.Keys[0].Column != num:
		case index.Unique && len(index.Keys) == 1 && index.Predicate == nil:
			return rows
		default:
			guess = max(guess, rows/rowsPerKey)
		}
	}
	if slices.ContainsFunc(r.Constraints, func(c *catalog.Constraint) bool {
		return c.Kind == catalog.ForeignKey && slices.Contains(c.Columns, num)
	}) {
		guess = max(guess, rows/rowsPerKey)
	}
	return min(guess, rows)
}

func equalShare(a, b *tree.Expr) float64 {
	switch {
	case len(tree.Uses(b).List) == 0:
		return 1 / distinctValues(a)
	case len(tree.Uses(a).List) == 0:
		return 1 / distinctValues(b)
	}
	return 1 / max(distinctValues(a), distinctValues(b))
}

func arrayLength(e *tree.Expr) float64 {
	switch e = e.Bare(); {
	case e.Op == tree.Array:
		return float64(len(e.Args))
	case isConst(e) && !e.Value.IsNull():
		return float64(len(e.Value.Array().Elems))
	}
	return listLength
}

// selectivity guesses the share of rows for which all conditions hold.
func selectivity(conditions ...*tree.Expr) float64 {
	share := 1.0
	for _, e := range conditions {
		share *= termShare(e)
	}
	return share
}

func termShare(e *tree.Expr) float64 {
	switch e.Op {
	case tree.Const:
		if e.Value.Bool() {
			return 1
		}
		return 0
	case tree.And:
		return selectivity(e.Args...)
	case tree.Or:
		missed := 1.0
		for _, arg := range e.Args {
			missed *= 1 - termShare(arg)
		}
		return 1 - missed
	case tree.Not:
		return 1 - termShare(e.Args[0])
	case tree.IsNull:
		return nullShare
	case tree.Any:
		return min(1, arrayLength(e.Args[1])/distinctValues(e.Args[0]))
	}
	switch e.Comparison() {
	case builtin.NoComparison:
		return otherShare
	case builtin.Equal:
		return equalShare(e.Args[0], e.Args[1])
	case builtin.NotEqual:
		return 1 - equalShare(e.Args[0], e.Args[1])
	}
	return rangeShare
}

// groupCount guesses how many values the keys take together in so many rows.
func groupCount(keys []*tree.Expr, rows float64) float64 {
	groups := 1.0
	for _, key := range keys {
		groups = min(groups*distinctValues(key), rows)
	}
	return groups
}

func sortCost(rows, kept float64) float64 {
	return rows * (buildCost + compareCost*math.Log2(min(rows, kept)+2))
}

func rowsOf(r tree.Rel) float64 { return r.Estimated().Rows }

func costOf(r tree.Rel) float64 { return r.Estimated().Cost }

func estimate(rows, cost float64) tree.Estimate {
	return tree.Estimate{Rows: min(max(rows, 1), mostRows), Cost: min(cost, mostRows*mostRows)}
}

// callRows guesses how many rows a function in FROM yields.
func callRows(e *tree.Expr) float64 {
	switch {
	case !e.ReturnsSet():
		return 1
	case len(e.Args) == 1 && e.Args[0].Type.Base().Elem != nil:
		return arrayLength(e.Args[0])
	}
	return functionRows
}
