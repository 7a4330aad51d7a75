package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
)

func bindings(columns []*tree.Column, exprs []*tree.Expr) []tree.Binding {
	list := make([]tree.Binding, len(columns))
	for i, c := range columns {
		list[i] = tree.Binding{Column: c, Expr: exprs[i]}
	}
	return list
}

// inlineCTEs replaces the only reader of a CTE by its query, and drops the CTEs that nothing reads.
func (p *planner) inlineCTEs(q *tree.Query) { inline(&q.Rel) }

func inline(place *tree.Rel) {
	switch r := (*place).(type) {
	case *tree.With:
		r.CTEs = slices.DeleteFunc(r.CTEs, func(c *tree.CTE) bool { return inlined(c) || c.Readers == 0 && !c.Writes })
		if len(r.CTEs) == 0 {
			*place = &tree.Compute{Input: r.Input}
		}
	case *tree.CTEScan:
		if inlined(r.CTE) {
			*place = &tree.Compute{Input: r.CTE.Rel, Bindings: bindings(r.Columns, r.CTE.Exprs)}
		}
	}
	for _, input := range tree.Inputs(*place) {
		inline(input)
	}
}

func inlined(c *tree.CTE) bool { return c.Inline && c.Readers == 1 }

// liftComputes moves computed columns above filters and joins, so that those meet and can be reordered.
func (p *planner) liftComputes(q *tree.Query) { rewrite(&q.Rel, lift) }

func lift(r tree.Rel) tree.Rel {
	switch r := r.(type) {
	case *tree.Compute:
		if len(r.Bindings) == 0 {
			return r.Input
		}
	case *tree.SetOp:
		flattenAppend(r)
	case *tree.Filter:
		if c := liftable(r.Input); c != nil {
			if done, left := substituteAll(r.Conditions, c.Bindings); len(left) == 0 {
				r.Input, r.Conditions = c.Input, done
				c.Input = lift(r)
				return c
			}
		}
	case *tree.Join:
		if r.Kind == tree.Right {
			r.Kind, r.Left, r.Right = tree.Left, r.Right, r.Left
		}
		for _, side := range []*tree.Rel{&r.Left, &r.Right} {
			c := liftable(*side)
			if c == nil || r.Kind == tree.Full || r.Kind == tree.Left && side == &r.Right || r.Method == tree.Lateral {
				continue
			}
			if done, left := substituteAll(r.On, c.Bindings); len(left) == 0 && !defines(c, tree.Free(r.Right)) {
				*side, r.On = c.Input, done
				c.Input = lift(r)
				return c
			}
		}
	}
	return r
}

func liftable(r tree.Rel) *tree.Compute {
	c, ok := r.(*tree.Compute)
	if !ok || slices.ContainsFunc(c.Bindings, func(b tree.Binding) bool { return !copyable(b.Expr) }) {
		return nil
	}
	return c
}

func defines(c *tree.Compute, columns *tree.Set) bool {
	return slices.ContainsFunc(c.Bindings, func(b tree.Binding) bool { return columns.Has(b.Column) })
}

// flattenAppend takes in the arms of a first arm that is itself a plain Append, as a long UNION ALL has.
func flattenAppend(r *tree.SetOp) {
	first := r.Arms[0]
	inner, ok := first.Rel.(*tree.SetOp)
	if ok && r.Kind == tree.Append && inner.Kind == tree.Append && tree.EqualLists(first.Exprs, tree.Refs(inner.Columns)) {
		r.Arms = append(inner.Arms, r.Arms[1:]...)
	}
}

// pruneColumns stops operators from reading or computing columns that nothing uses.
func (p *planner) pruneColumns(q *tree.Query) { prune(&q.Rel, tree.Uses(q.Exprs...)) }

// prune adds to needed the columns that the operators under place use. Each is visited before those that feed it.
func prune(place *tree.Rel, needed *tree.Set) {
	switch r := (*place).(type) {
	case *tree.Scan:
		for i, c := range r.Columns {
			if !needed.Has(c) {
				r.Columns[i] = nil
			}
		}
	case *tree.Compute:
		r.Bindings = slices.DeleteFunc(r.Bindings, func(b tree.Binding) bool { return !needed.Has(b.Column) && !b.Expr.Volatile() })
		if len(r.Bindings) == 0 {
			*place = r.Input
			prune(place, needed)
			return
		}
	case *tree.Join:
		if r.Kind == tree.Left && !needed.Meets(tree.Output(r.Right)) && pairsOnce(r) {
			*place = r.Left
			prune(place, needed)
			return
		}
	case *tree.Aggregate:
		r.Calls = slices.DeleteFunc(r.Calls, func(c *tree.AggregateCall) bool {
			return !needed.Has(c.Column) && !slices.ContainsFunc(c.Args, (*tree.Expr).Volatile)
		})
		if len(r.Keys)+len(r.Sets)+len(r.Calls) == 0 {
			r.Input = tree.OneRow()
		}
	}
	tree.EachExpr(*place, func(e *tree.Expr) {
		if e.Op != tree.Const {
			needed.Add(tree.Uses(e).List...)
		}
	})
	inputs := tree.Inputs(*place)
	if _, ok := (*place).(*tree.Join); ok {
		slices.Reverse(inputs)
	}
	for _, input := range inputs {
		prune(input, needed)
	}
}

// pairsOnce reports whether a join has no effects, and finds its right rows by a unique key of their table.
func pairsOnce(j *tree.Join) bool {
	scan, _ := tree.FilteredScan(j.Right)
	if scan == nil || tree.Volatile(j.Right) || slices.ContainsFunc(j.On, (*tree.Expr).Volatile) {
		return false
	}
	var keys []*tree.Expr
	for _, e := range j.On {
		for _, r := range restrictions(e, tree.Output(scan)) {
			if r.test == builtin.Equal && r.exact && !r.list && r.value != nil {
				keys = append(keys, r.key)
			}
		}
	}
	return coversKey(scan, keys)
}
