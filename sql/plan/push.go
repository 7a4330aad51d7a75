package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// pushFilters tests each condition as early as it can be, and makes inner joins of the outer
// joins whose padded rows a condition would reject.
func (p *planner) pushFilters(q *tree.Query) { q.Rel = p.push(q.Rel, nil) }

// push returns r under the conditions, none of which is volatile.
func (p *planner) push(r tree.Rel, conditions []*tree.Expr) tree.Rel {
	var below, above []*tree.Expr
	switch r := r.(type) {
	case *tree.Filter:
		volatile, movable := partition(p.terms(r.Conditions), (*tree.Expr).Volatile)
		return refilter(p.push(r.Input, append(movable, conditions...)), volatile)
	case *tree.Join:
		return p.pushJoin(r, conditions)
	case *tree.Compute:
		below, above = substituteAll(conditions, r.Bindings)
		below = p.terms(below)
	case *tree.Sort, *tree.With, *tree.Lock:
		below = conditions
	case *tree.Distinct:
		below, above = onlyKeys(conditions, r, r.Keys)
	case *tree.Window:
		below, above = onlyKeys(conditions, r, r.Partition)
		if count := lastRowNumber(r, above); count != nil {
			r.Input = p.push(r.Input, below)
			return filter(&tree.Limit{Input: r, Count: count}, above)
		}
	case *tree.Aggregate:
		if above = conditions; r.Sets == nil && len(r.Keys) > 0 {
			var keys, stuck []*tree.Expr
			for _, k := range r.Keys {
				keys = append(keys, k.Column.Ref())
			}
			below, above = onlyKeys(conditions, r, keys)
			below, stuck = substituteAll(below, r.Keys)
			above = append(above, stuck...)
		}
	case *tree.SetOp:
		return p.pushArms(r, conditions)
	default:
		above = conditions
	}
	for _, input := range tree.Inputs(r) {
		*input, below = p.push(*input, below), nil
	}
	return filter(r, above)
}

// lastRowNumber returns how many of a window's rows can meet the conditions, if one of them bounds their number.
func lastRowNumber(w *tree.Window, conditions []*tree.Expr) *tree.Expr {
	for _, e := range conditions {
		for _, r := range restrictions(e, tree.Output(w)) {
			if len(w.Partition) == 0 && r.value != nil && isConst(r.value) && !r.list && !tree.Holds(r.test, 1) && slices.ContainsFunc(w.Calls, func(c *tree.WindowCall) bool {
				return c.Func.Func.Kind == builtin.KindWindow && c.Func.Func.Name == "row_number" && tree.Equal(r.key, c.Column.Ref())
			}) {
				return tree.Constant(types.Int8, types.NewInt(max(r.value.Value.Int(), 0)))
			}
		}
	}
	return nil
}

// refilter is filter that extends a Filter if r is one.
func refilter(r tree.Rel, conditions []*tree.Expr) tree.Rel {
	if f, ok := r.(*tree.Filter); ok {
		f.Conditions = append(slices.Clip(f.Conditions), conditions...)
		return f
	}
	return filter(r, conditions)
}

// terms folds conditions and splits them into the terms that must each hold.
func (p *planner) terms(conditions []*tree.Expr) []*tree.Expr {
	var terms []*tree.Expr
	for _, c := range conditions {
		for _, term := range p.fold(c).Split(tree.And) {
			switch {
			case isConst(term) && !term.Value.Bool():
				return []*tree.Expr{term}
			case term.Op == tree.Or:
				terms = append(terms, factor(term)...)
			case !isConst(term):
				terms = append(terms, term)
			}
		}
	}
	return terms
}

// factor turns (a AND b) OR (a AND c) into the terms a and b OR c.
func factor(or *tree.Expr) []*tree.Expr {
	common := or.Args[0].Split(tree.And)
	for _, arg := range or.Args[1:] {
		terms := arg.Split(tree.And)
		common = slices.DeleteFunc(common, func(e *tree.Expr) bool { return tree.IndexOf(terms, e) < 0 || e.Volatile() })
	}
	if len(common) == 0 {
		return []*tree.Expr{or}
	}
	return append(common, or.MapArgs(func(arg *tree.Expr) *tree.Expr {
		return tree.Test(tree.And, slices.DeleteFunc(arg.Split(tree.And), func(e *tree.Expr) bool { return tree.IndexOf(common, e) >= 0 })...)
	}))
}

// onlyKeys picks the conditions that use no column of r but those that are among keys.
func onlyKeys(conditions []*tree.Expr, r tree.Rel, keys []*tree.Expr) (yes, no []*tree.Expr) {
	if len(conditions) == 0 {
		return nil, nil
	}
	output := tree.Output(r)
	return partition(conditions, func(e *tree.Expr) bool {
		return !slices.ContainsFunc(tree.Uses(e).List, func(c *tree.Column) bool {
			// Equal values must be alike, or a condition could tell the members of a group apart.
			alike := c.Type.KeyHoldsValue(tree.SortKey{}.Order) || e.Comparison() != builtin.NoComparison && e.Args[0].Bare().Op == tree.Ref
			return output.Has(c) && (!alike || tree.IndexOf(keys, c.Ref()) < 0)
		})
	})
}

func (p *planner) pushArms(r *tree.SetOp, conditions []*tree.Expr) tree.Rel {
	below, above := partition(conditions, func(e *tree.Expr) bool {
		return r.Kind == tree.Append && !e.HasSubquery() &&
			!slices.ContainsFunc(r.Arms, func(arm *tree.Query) bool { return substitute(e, bindings(r.Columns, arm.Exprs)) == nil })
	})
	for _, arm := range r.Arms {
		own, _ := substituteAll(below, bindings(r.Columns, arm.Exprs))
		arm.Rel = p.push(arm.Rel, p.terms(own))
	}
	return filter(r, above)
}

func (p *planner) pushJoin(j *tree.Join, conditions []*tree.Expr) tree.Rel {
	left, right := tree.Output(j.Left), tree.Output(j.Right)
	reduceOuterJoin(j, conditions, left, right)
	if j.Kind == tree.Right {
		j.Kind, j.Left, j.Right, left, right = tree.Left, j.Right, j.Left, right, left
	}
	// A correlated subquery is dear, so it waits for the rows that the joins leave.
	early := func(other *tree.Set) func(*tree.Expr) bool {
		return func(e *tree.Expr) bool { return !tree.Uses(e).Meets(other) && !e.Volatile() && !correlated(e) }
	}
	var toLeft, toRight, above []*tree.Expr
	switch j.On = p.terms(j.On); j.Kind {
	case tree.Inner:
		above, conditions = partition(conditions, correlated)
		j.On = implied(slices.Concat(takeConditions(j.Left), takeConditions(j.Right), j.On, conditions))
		toLeft, j.On = partition(j.On, early(right))
		toRight, j.On = partition(j.On, early(left))
		toLeft, toRight = append(toLeft, projections(j.On, right)...), append(toRight, projections(j.On, left)...)
	case tree.Left:
		toLeft, above = partition(conditions, early(right))
		known := slices.Concat(toLeft, j.On)
		inferred, _ := partition(implied(known)[len(known):], func(e *tree.Expr) bool { return tree.Uses(e).Meets(right) })
		toRight, j.On = partition(slices.Concat(j.On, inferred), early(left))
	default:
		above = conditions
	}
	j.Left, j.Right = p.push(j.Left, toLeft), p.push(j.Right, toRight)
	return filter(j, above)
}

// takeConditions removes and returns the movable conditions of the inner joins at the top of r, so that implied sees them together.
func takeConditions(r tree.Rel) []*tree.Expr {
	j, ok := r.(*tree.Join)
	if !ok || j.Kind != tree.Inner {
		return nil
	}
	var taken []*tree.Expr
	taken, j.On = partition(j.On, func(e *tree.Expr) bool { return e.Comparison() == builtin.Equal && copyable(e) })
	return slices.Concat(takeConditions(j.Left), takeConditions(j.Right), taken)
}

func correlated(e *tree.Expr) bool {
	return e.Find(func(e *tree.Expr) bool { return e.Sub != nil && len(e.Sub.Free().List) > 0 }) != nil
}

// projections returns, for each OR whose every branch has terms that avoid some columns, the OR of those terms.
func projections(conditions []*tree.Expr, avoid *tree.Set) []*tree.Expr {
	var found []*tree.Expr
	for _, or := range conditions {
		if or.Op != tree.Or {
			continue
		}
		complete := true
		projected := or.MapArgs(func(arg *tree.Expr) *tree.Expr {
			terms, _ := partition(arg.Split(tree.And), func(e *tree.Expr) bool { return cannotFail(e) && !tree.Uses(e).Meets(avoid) })
			complete = complete && len(terms) > 0
			return tree.Test(tree.And, terms...)
		})
		if complete {
			found = append(found, projected)
		}
	}
	return found
}

// cannotFail reports whether e only compares columns, parameters, constants and lists of those.
func cannotFail(e *tree.Expr) bool {
	computed := func(arg *tree.Expr) bool { return len(arg.Bare().Args) > 0 || arg.Bare().Sub != nil }
	return e.KeyType() != nil && !slices.ContainsFunc(e.Args, func(arg *tree.Expr) bool {
		if list := arg.Bare(); list.Op == tree.Array {
			return slices.ContainsFunc(list.Args, func(item *tree.Expr) bool { return computed(item) || item.Type.Base().Elem != nil })
		}
		return computed(arg)
	})
}

// implied adds b = x wherever conditions have a = b and a = x, and x is the same for all rows.
func implied(conditions []*tree.Expr) []*tree.Expr {
	links, fixed := map[*tree.Column][]*tree.Column{}, map[*tree.Column]*tree.Expr{}
	var queue []*tree.Column
	for _, e := range conditions {
		if e.Comparison() != builtin.Equal || !cannotFail(e) {
			continue
		}
		a, b := e.Args[0].Bare(), e.Args[1].Bare()
		switch {
		case a.Op != tree.Ref || a != e.Args[0]:
		case b.Op != tree.Ref && fixed[a.Column] == nil:
			fixed[a.Column], queue = e, append(queue, a.Column)
		case b.Op == tree.Ref && b == e.Args[1] && a.Type.Is(b.Type):
			links[a.Column], links[b.Column] = append(links[a.Column], b.Column), append(links[b.Column], a.Column)
		}
	}
	for i := 0; i < len(queue); i++ {
		known := fixed[queue[i]]
		for _, c := range links[queue[i]] {
			if fixed[c] == nil {
				fixed[c], queue = known.WithArgs(c.Ref(), known.Args[1]), append(queue, c)
				conditions = append(conditions, fixed[c])
			}
		}
	}
	return conditions
}

func reduceOuterJoin(j *tree.Join, conditions []*tree.Expr, left, right *tree.Set) {
	rejects := func(columns *tree.Set) bool {
		return slices.ContainsFunc(conditions, func(e *tree.Expr) bool { return e.RejectsNull(columns) })
	}
	keepLeft := (j.Kind == tree.Left || j.Kind == tree.Full) && !rejects(right)
	keepRight := j.Kind == tree.Full && !rejects(left)
	switch {
	case keepLeft && keepRight:
	case keepLeft:
		j.Kind = tree.Left
	case keepRight:
		j.Kind = tree.Right
	default:
		j.Kind = tree.Inner
	}
}

// delayLeftJoins does inner joins before the left joins that they do not depend on, so that those do not part them.
func (p *planner) delayLeftJoins(q *tree.Query) { rewrite(&q.Rel, delayLeftJoin) }

func delayLeftJoin(r tree.Rel) tree.Rel {
	j, ok := r.(*tree.Join)
	if !ok || j.Kind != tree.Inner || j.Method == tree.Lateral {
		return r
	}
	for _, side := range []*tree.Rel{&j.Left, &j.Right} {
		outer, ok := (*side).(*tree.Join)
		if !ok || outer.Kind != tree.Left || outer.Method == tree.Lateral {
			continue
		}
		if padded := tree.Output(outer.Right); !tree.Uses(j.On...).Meets(padded) && !tree.Free(j.Right).Meets(padded) && !tree.Volatile(j) {
			*side = outer.Left
			outer.Left = delayLeftJoin(j)
			return outer
		}
	}
	return r
}
