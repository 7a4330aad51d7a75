package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// Costs, in units of reading one row in a scan.
const (
	// requestCost is a request to a range, which may be a hop across the network.
	requestCost = 200
	// fetchCost is reading one row by its key, in a request that it shares with others.
	fetchCost = 6
	testCost  = 0.1
	buildCost = 1.5
	probeCost = 0.5
	mergeCost = 0.3
	// compareCost is one comparison of a sort.
	compareCost = 0.1
)

// Guesses, for what nothing is known about.
const (
	rangeShare    = 1.0 / 3
	betweenShare  = 0.005 // as in PostgreSQL
	otherShare    = 0.25
	nullShare     = 0.02
	rarest        = 0.0001
	plainValues   = 50
	rowsPerKey    = 10
	listLength    = 10
	functionRows  = 1000
	limitRows     = 10
	recursiveRuns = 10
	lateralRuns   = 100
	mostRows      = 1e30
)

// fewestRows is the smallest table whose sample is believed when this node's count says that it is much larger.
const fewestRows = 100

// addStatistics tells each scan, and its columns, what is known of their rows.
func (p *planner) addStatistics(q *tree.Query) {
	tree.Walk(q.Rel, func(r tree.Rel) {
		scan, ok := r.(*tree.Scan)
		if !ok {
			return
		}
		if scan.TableRows = scan.Table.EstimateRows(); p.random != nil {
			scan.TableRows = math.Pow(10, 6*p.random.Float64())
		}
		if scan.Table.Virtual || scan.Table.Partitioning != nil {
			return
		}
		if _, ok := p.watches[scan.Table]; !ok {
			p.watches[scan.Table] = p.keeper.Watch(scan.Table)
		}
		known := p.watches[scan.Table].Table
		if known == nil || known.Rows < min(fewestRows, scan.TableRows/2) {
			return
		}
		scan.TableRows = max(scan.TableRows, known.Rows)
		for i, d := range known.Columns[:min(len(known.Columns), len(scan.Columns))] {
			if c := scan.Columns[i]; c != nil && d != nil && d.Type == c.Type.OID {
				c.Distribution = d
			}
		}
	})
}

// upset returns a cost as it is, unless plans are to be chosen at random.
func (p *planner) upset(cost float64) float64 {
	if p.random == nil {
		return cost
	}
	return cost * math.Pow(10, 2*p.random.Float64())
}

func distributionOf(e *tree.Expr) *tree.Distribution {
	if e = e.Bare(); e.Op != tree.Ref {
		return nil
	}
	return e.Column.Distribution
}

// distinctValues guesses how many values an expression takes.
func distinctValues(e *tree.Expr) float64 {
	if d := distributionOf(e); d != nil {
		return d.Distinct
	}
	if e = e.Bare(); e.Op != tree.Ref || e.Column.Table == nil {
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
	if r.Foreign != nil || slices.ContainsFunc(r.Constraints, func(c *catalog.Constraint) bool {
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
func (p *planner) selectivity(conditions ...*tree.Expr) float64 {
	const narrowest = 0.002
	share := 1.0
	// bounded has the first bound on a column. A second one mostly cuts it from the other side.
	var bounded map[*tree.Column]*tree.Expr
	for _, e := range conditions {
		term := p.termShare(e)
		if test := orderTest(e); test != builtin.NoComparison && test != builtin.Equal && test != builtin.NotEqual && e.Args[0].Bare().Op == tree.Ref {
			column := e.Args[0].Bare().Column
			if other := bounded[column]; other == nil {
				if bounded == nil {
					bounded = map[*tree.Column]*tree.Expr{}
				}
				bounded[column] = e
			} else if first := p.termShare(other); term == rangeShare || first == rangeShare {
				term = min(min(betweenShare, widestShare(other, e))/first, 1)
			} else {
				term = min(max(first+term-1, narrowest), widestShare(other, e)) / first
			}
		}
		share *= term
	}
	return share
}

// widestShare returns the share of a column's values that fit between two bounds, if those are integers, and else 1.
func widestShare(a, b *tree.Expr) float64 {
	if !isConst(a.Args[1]) || !isConst(b.Args[1]) || !sortsAs(a.Args[1].Type, types.Int8) || !sortsAs(b.Args[1].Type, types.Int8) ||
		tree.Holds(orderTest(a), 1) == tree.Holds(orderTest(b), 1) {
		return 1
	}
	return (math.Abs(float64(a.Args[1].Value.Int())-float64(b.Args[1].Value.Int())) + 1) / distinctValues(a.Args[0])
}

func (p *planner) termShare(e *tree.Expr) float64 {
	switch e.Op {
	case tree.Const:
		if e.Value.Bool() {
			return 1
		}
		return 0
	case tree.And:
		return p.selectivity(e.Args...)
	case tree.Or:
		missed := 1.0
		for _, arg := range e.Args {
			missed *= 1 - p.termShare(arg)
		}
		return 1 - missed
	case tree.Not:
		return 1 - p.termShare(e.Args[0])
	case tree.IsNull:
		if d := distributionOf(e.Args[0]); d != nil {
			return min(max(d.Nulls, rarest), 1-rarest)
		}
		return nullShare
	case tree.Any:
		return min(1, arrayLength(e.Args[1])/distinctValues(e.Args[0]))
	}
	switch e.Comparison() {
	case builtin.NoComparison:
		if slices.ContainsFunc(searches(e), narrows) {
			return searchShare
		}
		return p.sampledShare(e, otherShare)
	case builtin.Equal:
		return p.sampledShare(e, equalShare(e.Args[0], e.Args[1]))
	case builtin.NotEqual:
		return max(1-equalShare(e.Args[0], e.Args[1]), rarest)
	}
	return p.sampledShare(e, rangeShare)
}

// sampledShare tests a condition on one column on the column's quantiles. Failing that it returns fallback.
func (p *planner) sampledShare(e *tree.Expr, fallback float64) float64 {
	if e.Op != tree.Call || len(e.Args) == 0 {
		return fallback
	}
	share, known := p.shares[e]
	if !known {
		if p.shares == nil {
			p.shares = map[*tree.Expr]float64{}
		}
		share = p.sample(e)
		p.shares[e] = share
	}
	return cmp.Or(share, fallback)
}

// sample is sampledShare that returns zero if it cannot tell.
func (p *planner) sample(e *tree.Expr) float64 {
	used := tree.Uses(e).List
	if len(used) != 1 || used[0].Distribution == nil || len(used[0].Distribution.Quantiles) == 0 || !copyable(e) {
		return 0
	}
	d, hits := used[0].Distribution, 0.0
	holds := func(v types.Value) (bool, bool) {
		result := p.guess(substitute(e, []tree.Binding{{Column: used[0], Expr: constantFor(used[0].Ref(), v)}}))
		return result != nil && result.Value.Bool(), result != nil
	}
	if len(e.Args) == 2 && e.Args[0].Bare().Op == tree.Ref && !resists(e) {
		bound := p.guess(e.Args[1])
		if bound == nil {
			return 0
		}
		call, args := e.Func.Call(p.call, e.Collation), []types.Value{types.Null, bound.Value}
		holds = func(v types.Value) (bool, bool) {
			args[0] = v
			result, err := e.Func.Func.Eval(call, args)
			return result.Bool(), err == nil
		}
	}
	for _, q := range d.Quantiles {
		if hit, ok := holds(q); !ok {
			return 0
		} else if hit {
			hits++
		}
	}
	share := max(hits, rangeShare) / float64(len(d.Quantiles)) * (1 - d.Nulls + rarest)
	if e.Comparison() == builtin.Equal && hits < 2 {
		return min(share, equalShare(e.Args[0], e.Args[1])) // One hit may be chance.
	}
	return share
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
