package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/tree"
)

// joinSubqueries makes joins of the conditions that run a subquery on tables for each row, so that they can use a join's methods.
func (p *planner) joinSubqueries(q *tree.Query) {
	rewrite(&q.Rel, func(r tree.Rel) tree.Rel {
		f, ok := r.(*tree.Filter)
		if !ok || !slices.ContainsFunc(f.Conditions, correlated) || slices.ContainsFunc(f.Conditions, (*tree.Expr).Volatile) {
			return r
		}
		dear, cheap := partition(f.Conditions, correlated)
		rel, columns := filter(f.Input, cheap), tree.Output(f.Input)
		var rest []*tree.Expr
		for _, e := range dear {
			j, above := p.unnest(e, columns)
			if j == nil {
				rest = append(rest, e)
				continue
			}
			j.Left = rel
			rel = filter(j, above)
		}
		return refilter(rel, rest)
	})
}

// unnest returns a join that lacks its left side, and conditions over that, which together test e. The join is nil if there is none.
func (p *planner) unnest(e *tree.Expr, left *tree.Set) (*tree.Join, []*tree.Expr) {
	kind, user := tree.Semi, e
	switch {
	case e.Op == tree.Not && e.Args[0].Op == tree.Exists:
		kind, user = tree.Anti, e.Args[0]
	case e.Op != tree.Exists && e.Op != tree.Some:
		kind, user = tree.Grouped, neededScalar(e)
	}
	if user == nil || user.Sub.Planned || !user.Sub.Free().Meets(left) {
		return nil, nil
	}
	sub := user.Sub
	p.inlineCTEs(&sub.Query)
	p.foldConstants(&sub.Query)
	if p.liftComputes(&sub.Query); user.Op == tree.Exists {
		sub.Rel = anyRow(sub.Rel)
	}
	j, source := &tree.Join{Kind: kind}, sub.Rel
	var above []*tree.Expr
	switch a, _ := source.(*tree.Aggregate); {
	case kind == tree.Grouped && (a == nil || !simpleAggregate(a) || sub.Exprs[0].HasSubquery()):
		return nil, nil
	case kind == tree.Grouped:
		j.Calls, source = a.Calls, a.Input
		above = []*tree.Expr{e.Replace(func(part *tree.Expr) *tree.Expr {
			if part.Sub == sub {
				return sub.Exprs[0]
			}
			return nil
		})}
	case user.Op == tree.Some:
		test := substitute(user.Args[0], bindings(sub.Columns, sub.Exprs))
		if test == nil {
			return nil, nil
		}
		j.On = []*tree.Expr{test}
	}
	for f, ok := source.(*tree.Filter); ok; f, ok = source.(*tree.Filter) {
		j.On, source = slices.Concat(f.Conditions, j.On), f.Input
	}
	if !joinable(source, left) || slices.ContainsFunc(j.On, correlated) {
		return nil, nil
	}
	var own []*tree.Expr
	columns := tree.Output(source)
	j.On, own = partition(p.terms(j.On), usesOuter(columns))
	if _, lone := source.(*tree.Scan); lone {
		j.Right = filter(source, own)
		return j, above
	}
	if !slices.ContainsFunc(j.On, func(e *tree.Expr) bool { _, key := sides(e, columns); return key != nil }) || slices.ContainsFunc(j.On, (*tree.Expr).HasSubquery) {
		return nil, nil
	}
	j.Right = p.push(source, own)
	return j, above
}

// joinable reports whether r is a table, or a few that are joined without regard to the left columns.
func joinable(r tree.Rel, left *tree.Set) bool {
	const mostTables = 4
	tables, possible := 0, true
	tree.Walk(r, func(r tree.Rel) {
		switch r := r.(type) {
		case *tree.Scan:
			tables, possible = tables+1, possible && (!r.Table.Virtual || r.Remote != nil && tables == 0)
		case *tree.Join:
			possible = possible && r.Kind <= tree.Left
		default:
			possible = false
		}
	})
	return possible && (tables == 1 || tables <= mostTables && !tree.Free(r).Meets(left) && !tree.Volatile(r))
}

// anyRow returns r without the operators at its top that cannot change whether it has a row.
func anyRow(r tree.Rel) tree.Rel {
	switch r := r.(type) {
	case *tree.Sort:
		return anyRow(r.Input)
	case *tree.Distinct:
		return anyRow(r.Input)
	case *tree.Compute:
		if !computesVolatile(r) {
			return anyRow(r.Input)
		}
	case *tree.Limit:
		if count := r.Count; r.Offset == nil && count != nil && isConst(count.Bare()) && !count.Bare().IsConstNull() && count.Bare().Value.Int() > 0 && !tree.Volatile(r) {
			return anyRow(r.Input)
		}
	}
	return r
}

// neededScalar returns a correlated scalar subquery that every evaluation of e runs, or nil.
func neededScalar(e *tree.Expr) *tree.Expr {
	if e.Op == tree.Scalar && correlated(e) {
		return e
	}
	if e.Op == tree.Call || e.Op == tree.Cast || e.Op == tree.Not || e.Op == tree.IsNull {
		for _, arg := range e.Args {
			if found := neededScalar(arg); found != nil {
				return found
			}
		}
	}
	return nil
}

// simpleAggregate reports whether a yields one row, from its rows in any order.
func simpleAggregate(a *tree.Aggregate) bool {
	simple := len(a.Keys) == 0 && a.Sets == nil && !slices.ContainsFunc(a.Calls, func(c *tree.AggregateCall) bool { return c.Distinct || len(c.Order) > 0 })
	tree.EachExpr(a, func(e *tree.Expr) { simple = simple && !e.HasSubquery() })
	// An index may lead straight to a lone min or max.
	return simple && (len(a.Calls) != 1 || !isExtreme(a.Calls[0]))
}
