package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// chooseMethods picks the indexes, the order and methods of joins, and drops the sorts that an index makes needless.
func (p *planner) chooseMethods(q *tree.Query) {
	q.Rel, _ = p.choose(q.Rel, goal{})
	tree.Walk(q.Rel, func(r tree.Rel) {
		rows := rowsOf(r)
		if inputs := tree.Inputs(r); len(inputs) > 0 {
			rows = max(rows, rowsOf(*inputs[0]))
		}
		if f, ok := r.(*tree.Filter); ok {
			dear, cheap := partition(f.Conditions, correlated)
			f.Conditions, rows = append(cheap, dear...), rows*p.selectivity(cheap...)
		}
		tree.EachExpr(r, func(e *tree.Expr) { p.subqueries(e, rows) })
	})
	for _, e := range q.Exprs {
		p.subqueries(e, rowsOf(q.Rel))
	}
}

// subqueries plans those in an expression that is evaluated for so many rows.
func (p *planner) subqueries(e *tree.Expr, rows float64) {
	e.Walk(func(e *tree.Expr) {
		if e.Sub == nil || e.Sub.Planned {
			return
		}
		runs := 1.0
		if len(e.Sub.Free().List) > 0 {
			runs = p.runs * rows
		}
		if e.Sub.Planned = true; e.Op == tree.Exists {
			e.Sub.Rel = anyRow(e.Sub.Rel)
		}
		p.query(&e.Sub.Query, runs)
	})
}

// repeated plans r as something that runs so many times for each run of the query.
func (p *planner) repeated(r tree.Rel, times float64) tree.Rel {
	outer := p.runs
	p.runs *= times
	r, _ = p.choose(r, goal{})
	p.runs = outer
	return r
}

// choose plans r, and returns by how many of the goal's keys its rows are sorted.
func (p *planner) choose(r tree.Rel, g goal) (planned tree.Rel, sorted int) {
	if scan, conditions := tree.FilteredScan(r); scan != nil {
		return p.chooseScan(scan, conditions, g)
	}
	switch r := r.(type) {
	case *tree.Join:
		if r.Kind == tree.Inner && r.Method != tree.Lateral {
			return p.orderJoins(r, g)
		}
		return p.chooseJoin(r, g)
	case *tree.Filter:
		g.rows /= max(p.selectivity(r.Conditions...), 1/mostRows)
		r.Input, sorted = p.choose(r.Input, g)
		return p.chooseFilter(r.Input, r.Conditions), sorted
	case *tree.Compute:
		g.order, _ = substituteKeys(g.order, r.Bindings)
		r.Input, sorted = p.choose(r.Input, g)
		r.Estimate = over(r.Input, rowsOf(r.Input), testCost)
		return r, sorted
	case *tree.Sort:
		return p.chooseSort(r, g)
	case *tree.Window:
		return r, p.chooseWindow(r, g)
	case *tree.Limit:
		p.chooseLimit(r)
	case *tree.Lock:
		return p.chooseLock(r, g), 0
	case *tree.Aggregate:
		return r, p.chooseAggregate(r, g)
	case *tree.Distinct:
		r.Input, _ = p.choose(r.Input, goal{rows: rowsBehind(r.Input, r.Keys, g.within(&tree.Set{}).rows)})
		r.Estimate = over(r.Input, groupCount(r.Keys, rowsOf(r.Input)), buildCost)
	case *tree.Recursive:
		r.Seed.Rel, r.Step.Rel = p.repeated(r.Seed.Rel, 1), p.repeated(r.Step.Rel, recursiveRuns)
		r.Estimate = estimate(rowsOf(r.Seed.Rel)+recursiveRuns*rowsOf(r.Step.Rel), costOf(r.Seed.Rel)+recursiveRuns*costOf(r.Step.Rel))
	case *tree.With:
		for _, cte := range r.CTEs {
			cte.Rel, _ = p.choose(cte.Rel, goal{})
		}
		r.Input, sorted = p.choose(r.Input, g)
		r.Estimate = *r.Input.Estimated()
		return r, sorted
	default:
		p.chooseInputs(r)
	}
	return r, 0
}

func (p *planner) chooseSort(r *tree.Sort, g goal) (tree.Rel, int) {
	own, met := goal{order: r.Keys}, g.metBy(r.Keys)
	if met > 0 || g.order == nil {
		own.rows = g.rows
	}
	var sorted int
	if r.Input, sorted = p.choose(r.Input, own); sorted == len(r.Keys) {
		return r.Input, met
	}
	if own.rows > 0 {
		r.Presorted = sorted
	}
	if r.Estimate = estimate(rowsOf(r.Input), own.cost(*r.Input.Estimated(), 0)); r.Presorted > 0 {
		r.Cost = over(r.Input, r.Rows, buildCost).Cost
	}
	return r, met
}

// chooseWindow leaves the order of a window that has none to its input.
func (p *planner) chooseWindow(r *tree.Window, g goal) (sorted int) {
	if len(r.Keys()) == 0 {
		g = goal{}
	} else if _, bounded := r.Ahead(); !bounded {
		g.rows = rowsBehind(r.Input, r.Partition, g.rows)
	}
	r.Input, sorted = p.choose(r.Input, g)
	r.Estimate = over(r.Input, rowsOf(r.Input), testCost)
	return sorted
}

// over returns the estimate of an operator that spends a cost on each row of its input.
func over(input tree.Rel, rows, costPerRow float64) tree.Estimate {
	return estimate(rows, costOf(input)+rowsOf(input)*costPerRow)
}

// chooseInputs plans an operator that has no choice of its own.
func (p *planner) chooseInputs(r tree.Rel) {
	var rows, cost float64
	for _, input := range tree.Inputs(r) {
		*input, _ = p.choose(*input, goal{})
		rows, cost = rows+rowsOf(*input), cost+costOf(*input)
	}
	switch r := r.(type) {
	case *tree.Values:
		rows = float64(len(r.Rows))
	case *tree.Functions:
		for _, call := range r.Calls {
			rows = max(rows, callRows(call.Expr))
		}
	case *tree.CTEScan:
		if rows = rowsOf(r.CTE.Rel); rows == 0 {
			rows = functionRows
		}
	case *tree.WorkScan:
		rows = listLength
	}
	*r.Estimated() = estimate(rows, cost+rows*testCost)
}

func (p *planner) chooseLimit(r *tree.Limit) {
	amount := func(e *tree.Expr) float64 {
		switch {
		case e == nil || e.IsConstNull():
			return 0
		case isConst(e):
			return float64(max(e.Value.Int(), 1))
		}
		return limitRows
	}
	var g goal
	if count := amount(r.Count); count > 0 {
		if g.rows = count + amount(r.Offset); isConst(r.Count) && (r.Offset == nil || isConst(r.Offset)) && r.Ties == nil {
			limitArms(r.Input, g)
		}
	}
	r.Input, _ = p.choose(r.Input, g)
	r.Estimate = estimate(rowsOf(r.Input)*g.share(rowsOf(r.Input)), costOf(r.Input))
}

// limitArms has each arm of a UNION ALL under a sort yield only its own first rows, which an index may lead to.
// Volatile columns must still be computed for every row.
func limitArms(r tree.Rel, g goal) {
	const mostRows = 1 << 20
	switch r := r.(type) {
	case *tree.Sort:
		if g.order == nil && g.rows <= mostRows {
			limitArms(r.Input, goal{r.Keys, g.rows})
		}
	case *tree.Compute:
		if order, all := substituteKeys(g.order, r.Bindings); all && (order == nil || !computesVolatile(r)) {
			limitArms(r.Input, goal{order, g.rows})
		}
	case *tree.SetOp:
		for _, arm := range r.Arms {
			if order, all := substituteKeys(g.order, bindings(r.Columns, arm.Exprs)); all && order != nil && r.Kind == tree.Append &&
				!arm.Volatile() && !slices.ContainsFunc(tree.KeyExprs(order), func(e *tree.Expr) bool { return !copyable(e) }) {
				arm.Rel = &tree.Limit{Input: &tree.Sort{Input: arm.Rel, Keys: order}, Count: tree.Constant(types.Int8, types.NewInt(int64(g.rows)))}
			}
		}
	}
}

func computesVolatile(r *tree.Compute) bool {
	return slices.ContainsFunc(r.Bindings, func(b tree.Binding) bool { return b.Expr.Volatile() })
}

// substituteKeys substitutes in the keys where it can, and reports whether that was all of them.
func substituteKeys(keys []tree.SortKey, bindings []tree.Binding) (_ []tree.SortKey, all bool) {
	keys, all = slices.Clone(keys), true
	for i, key := range keys {
		if e := substitute(key.Expr, bindings); e != nil {
			keys[i].Expr = e
		} else {
			all = false
		}
	}
	return keys, all
}

// chooseLock leaves the lock to a scan of one row by its key, which then needs one request for both.
func (p *planner) chooseLock(r *tree.Lock, g goal) tree.Rel {
	r.Input, _ = p.choose(r.Input, goal{rows: g.rows})
	if scan, _ := tree.FilteredScan(r.Input); scan != nil && scan.Key == r.Key.Column && scan.Lock == nil && scan.Path != nil && singleRow(scan.Path) {
		scan.Lock = &r.RowLock
		return r.Input
	}
	r.Estimate = over(r.Input, rowsOf(r.Input), fetchCost)
	return r
}

// leastStreamed is the fewest groups that are yielded as they end, if the rows come in order, rather than summarized by the ranges.
const leastStreamed = 10_000

func (p *planner) chooseAggregate(r *tree.Aggregate, g goal) (sorted int) {
	if first := p.extremes(r); first != nil {
		r.Input = first
	} else {
		r.Input, sorted = p.choose(r.Input, firstGroups(r, g))
	}
	keys := make([]*tree.Expr, len(r.Keys))
	for i, k := range r.Keys {
		keys[i] = k.Expr
	}
	r.Estimate = over(r.Input, groupCount(keys, rowsOf(r.Input))*float64(max(1, len(r.Sets))), probeCost)
	if r.Streaming = sorted > 0; r.Streaming {
		return sorted
	}
	rising := risingColumn(r.Input)
	if i := slices.IndexFunc(keys, func(e *tree.Expr) bool { return risesAs(e, rising, e.Type.Base()) }); i >= 0 && r.Sets == nil && r.Rows >= leastStreamed {
		r.Keys[0], r.Keys[i], r.Streaming = r.Keys[i], r.Keys[0], true
	}
	return 0
}

// firstGroups returns the goal for the rows of the first few groups by some key, which it makes the first.
func firstGroups(r *tree.Aggregate, g goal) goal {
	if g.order == nil || r.Sets != nil {
		return goal{}
	}
	key := g.order[0]
	for i, k := range r.Keys {
		if key.Expr.Op != tree.Ref || key.Expr.Column != k.Column || !copyable(k.Expr) {
			continue
		}
		if rows := rowsBehind(r.Input, []*tree.Expr{k.Expr}, g.rows); rows > 0 {
			r.Keys[0], r.Keys[i], key.Expr = k, r.Keys[0], k.Expr
			return goal{[]tree.SortKey{key}, rows}
		}
	}
	return goal{}
}

func isExtreme(call *tree.AggregateCall) bool {
	f := call.Func.Func
	return f.Schema == "pg_catalog" && (f.Name == "min" || f.Name == "max") && call.Filter == nil && call.Collation.Bytewise()
}

// extremes returns the few rows that decide calls of only min and max, if indexes lead straight to them.
func (p *planner) extremes(r *tree.Aggregate) tree.Rel {
	scan, conditions := tree.FilteredScan(r.Input)
	if scan == nil || len(r.Keys) > 0 || len(r.Calls) == 0 || slices.ContainsFunc(conditions, func(e *tree.Expr) bool { return e.Volatile() || len(r.Calls) > 1 && e.HasSubquery() }) {
		return nil
	}
	all := &tree.SetOp{Columns: tree.Output(scan).List}
	for _, call := range r.Calls {
		first := p.extreme(scan, conditions, call)
		if first == nil || len(r.Calls) == 1 {
			return first
		}
		all.Arms = append(all.Arms, &tree.Query{Rel: first, Exprs: tree.Refs(all.Columns)})
		all.Estimate = estimate(all.Rows+1, all.Cost+costOf(first))
	}
	return all
}

func (p *planner) extreme(scan *tree.Scan, conditions []*tree.Expr, call *tree.AggregateCall) tree.Rel {
	if !isExtreme(call) {
		return nil
	}
	f := call.Func.Func
	key := tree.SortKey{Expr: call.Args[0]}
	key.Desc, key.NullsFirst = f.Name == "max", f.Name == "max"
	conditions = append(slices.Clip(conditions), tree.Test(tree.Not, tree.Test(tree.IsNull, key.Expr)))
	a := p.bestAccess(scan, conditions, goal{[]tree.SortKey{key}, 1})
	if a.sorted == 0 || !copyable(key.Expr) {
		return nil
	}
	return &tree.Limit{Estimate: estimate(1, a.Cost/a.Rows+requestCost), Input: a.build(scan), Count: oneRow}
}

// chooseScan plans the read of a table under conditions.
func (p *planner) chooseScan(scan *tree.Scan, conditions []*tree.Expr, g goal) (tree.Rel, int) {
	a := p.bestAccess(scan, conditions, g)
	if outer, own := partition(conditions, usesOuter(tree.Output(scan))); len(outer) > 0 && p.runs > 1 {
		once := p.bestAccess(scan, own, goal{})
		if j := p.decorrelate(once.build(scan), outer); j != nil && j.Cost < a.Cost {
			return j, 0
		}
	}
	if j := p.lookUpList(scan, conditions); j != nil {
		// Only now is it known how few rows the subquery lets through.
		if a.Rows = min(a.Rows, j.Rows); g.cost(j.Estimate, 0) < g.cost(a.Estimate, a.sorted) {
			return j, 0
		}
	}
	return a.build(scan), a.sorted
}

func usesOuter(own *tree.Set) func(*tree.Expr) bool {
	return func(e *tree.Expr) bool { return !tree.Uses(e).Within(own) || e.Volatile() }
}

// chooseFilter puts conditions over a planned input.
func (p *planner) chooseFilter(input tree.Rel, conditions []*tree.Expr) tree.Rel {
	plain := func(conditions []*tree.Expr) tree.Rel {
		if len(conditions) == 0 {
			return input
		}
		return &tree.Filter{Estimate: over(input, rowsOf(input)*p.selectivity(conditions...), testCost), Input: input, Conditions: conditions}
	}
	if p.runs > 1 && len(tree.Free(input).List) == 0 && !tree.Volatile(input) {
		outer, own := partition(conditions, usesOuter(tree.Output(input)))
		if j := p.decorrelate(plain(own), outer); j != nil {
			return j
		}
	}
	return plain(conditions)
}

// decorrelate serves the conditions that tie a subquery to its outer row from a hash table of the
// input, which is built once for all runs. It returns nil if none of them is an equality.
func (p *planner) decorrelate(input tree.Rel, conditions []*tree.Expr) *tree.Join {
	outerRow := tree.OneRow()
	outerRow.Estimate = estimate(1, 0)
	j := &tree.Join{Left: outerRow, Right: input}
	if setKeys(j, conditions); len(j.LeftKeys) == 0 {
		return nil
	}
	rows := rowsOf(input) * p.selectivity(conditions...)
	j.Estimate = estimate(rows, (costOf(input)+rowsOf(input)*buildCost)/p.runs+(1+rows)*probeCost)
	return j
}

// lookUpList plans "key IN (subquery)" as a look-up in the table for each distinct row of the subquery, or returns nil.
func (p *planner) lookUpList(scan *tree.Scan, conditions []*tree.Expr) *tree.Join {
	for i, e := range conditions {
		if e.Op != tree.Some || len(scan.Indexes) == 0 && scan.Remote == nil || len(e.Sub.Free().List) > 0 || e.Volatile() {
			continue
		}
		tests, others := e.Args[0].Split(tree.And), slices.Concat(conditions[:i], conditions[i+1:])
		if keys, _ := p.lookUpKeys(scan, others, tests, tree.SetOf(e.Sub.Columns...)); len(keys) != len(e.Sub.Columns) || keys == nil {
			continue
		}
		p.subqueries(e, 1)
		return p.lookUpEach(scan, others, tests, &tree.Compute{Estimate: *e.Sub.Rel.Estimated(), Input: e.Sub.Rel, Bindings: bindings(e.Sub.Columns, e.Sub.Exprs)})
	}
	return nil
}

// lookUpKeys returns the columns that the tests equate with a table's, and the access by them, unless that can make no use of them.
func (p *planner) lookUpKeys(scan *tree.Scan, conditions, tests []*tree.Expr, columns *tree.Set) (keys []*tree.Expr, a access) {
	for _, test := range tests {
		// Each row of the table must match at most one distinct row, so the test must compare them as Distinct does.
		_, key := sides(test, columns)
		if key == nil || key.Bare().Op != tree.Ref || !sortsAs(key.Bare().Type.Base(), test.KeyType()) {
			return nil, a
		}
		keys = append(keys, key.Bare())
	}
	if a = p.bestAccess(scan, slices.Concat(conditions, tests), goal{}); !a.keyed && (a.path == nil || !tree.Free(a.bare(scan)).Meets(columns)) {
		return nil, a
	}
	return keys, a
}

// lookUpEach plans the rows of a table that meet the conditions, and the tests with some row of planned values. It may return nil.
func (p *planner) lookUpEach(scan *tree.Scan, conditions, tests []*tree.Expr, values tree.Rel) *tree.Join {
	keys, a := p.lookUpKeys(scan, conditions, tests, tree.Output(values))
	if keys == nil {
		return nil
	}
	rows := rowsOf(values)
	j := &tree.Join{Left: &tree.Distinct{Estimate: over(values, rows, buildCost), Input: values, Keys: keys}}
	j.Estimate = estimate(rows*a.Rows, requestCost+rows*(buildCost+a.repeatCost(a.method(scan), tree.Inner)))
	a.attach(j, scan)
	return j
}
