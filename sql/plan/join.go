package plan

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// mostMembers is how many relations are ordered together. Any more are joined in groups, as written.
	mostMembers = 64
	// searchEffort bounds the members times the first members that are tried.
	searchEffort = 100
)

var oneRow = tree.Constant(types.Int8, types.NewInt(1))

// setKeys gives a hash join its conditions, with the equalities between its sides as keys.
func setKeys(j *tree.Join, conditions []*tree.Expr) {
	right := tree.Output(j.Right)
	j.On = nil
	for _, e := range conditions {
		if l, r := sides(e, right); l != nil {
			j.LeftKeys, j.RightKeys, j.KeyTypes = append(j.LeftKeys, l), append(j.RightKeys, r), append(j.KeyTypes, e.KeyType())
		} else {
			j.On = append(j.On, e)
		}
	}
}

// sides takes apart an equality of which one operand uses only the given columns, and the other none of them.
func sides(e *tree.Expr, columns *tree.Set) (outside, inside *tree.Expr) {
	if e.Comparison() != builtin.Equal || e.KeyType() == nil || e.Volatile() {
		return nil, nil
	}
	for i, arg := range e.Args {
		if used := tree.Uses(arg); len(used.List) > 0 && used.Within(columns) && !tree.Uses(e.Args[1-i]).Meets(columns) {
			return e.Args[1-i], arg
		}
	}
	return nil, nil
}

// bare returns the scan of an access, without its residual conditions.
func (a *access) bare(scan *tree.Scan) tree.Rel {
	return (&access{Estimate: a.Estimate, path: a.path, read: a.read}).build(scan)
}

// repeatCost is the cost of an access for one of many left rows of a join.
func (a *access) repeatCost() float64 {
	if a.single() {
		return a.Cost - requestCost
	}
	return a.Cost
}

// attach makes an access the right side of j.
func (a *access) attach(j *tree.Join, scan *tree.Scan) {
	j.Right, j.On, j.Method = a.bare(scan), a.residual, tree.Lateral
	if a.single() {
		j.Method = tree.Lookup
	}
}

// A member is a relation that is to be joined.
type member struct {
	rel     tree.Rel // planned on its own
	columns *tree.Set
	// scan and conditions are set if it is a table, which can then be read by look-ups.
	scan       *tree.Scan
	conditions []*tree.Expr
	// lateral says that it uses columns of the left side, and kept that its rows are the same in every run.
	lateral, kept bool
}

// member plans r, which may use the given columns from its left.
func (p *planner) member(r tree.Rel, left *tree.Set) *member {
	free := tree.Free(r)
	m := &member{columns: tree.Output(r), lateral: free.Meets(left), kept: len(free.List) == 0}
	if m.scan, m.conditions = filteredScan(r); m.lateral {
		m.rel, m.scan = p.repeated(r, lateralRuns), nil
	} else {
		m.rel, _ = p.choose(r, goal{})
	}
	return m
}

// A step is a way to join a member to the rows so far.
type step struct {
	tree.Estimate
	member     *member
	conditions []*tree.Expr
	// lookup is set to read the member's table for each row, and swapped to build the hash table from the rows so far.
	lookup  *access
	swapped bool
}

// bestStep chooses how to join m to left rows under the conditions. If inOrder, their order must survive.
func (p *planner) bestStep(left tree.Estimate, m *member, conditions []*tree.Expr, kind tree.JoinKind, inOrder bool) step {
	right := *m.rel.Estimated()
	var keys []*tree.Expr
	matches := right.Rows
	for _, e := range conditions {
		if _, key := sides(e, m.columns); key != nil {
			keys, matches = append(keys, key), matches*selectivity(e)
		}
	}
	if m.scan != nil && coversKey(m.scan, keys) {
		matches = right.Rows / m.scan.Table.EstimateRows()
	}
	rest, _ := partition(conditions, func(e *tree.Expr) bool { l, _ := sides(e, m.columns); return l == nil })
	rows := left.Rows * matches * selectivity(rest...)
	if kind != tree.Inner {
		rows = max(rows, left.Rows)
	}
	s := step{member: m, conditions: conditions}
	if m.lateral {
		s.Estimate = estimate(rows, left.Cost+left.Rows*(right.Cost+right.Rows*testCost))
		return s
	}
	build, pairs := right.Cost+right.Rows*buildCost, left.Rows*matches*probeCost
	if m.kept {
		build /= p.runs
	}
	cost := build + left.Rows*probeCost + pairs
	if swapped := right.Cost + right.Rows*probeCost + left.Rows*buildCost + pairs; swapped < cost && !inOrder {
		cost, s.swapped = swapped, true
	}
	if m.scan != nil && len(m.scan.Indexes) > 0 && len(conditions) > 0 && kind != tree.Full && !slices.ContainsFunc(m.conditions, (*tree.Expr).Volatile) {
		a := p.bestAccess(m.scan, slices.Concat(m.conditions, conditions), goal{})
		if lookups := requestCost + left.Rows*a.repeatCost(); a.path != nil && lookups < cost {
			cost, s.swapped, s.lookup = lookups, false, &a
		}
	}
	s.Estimate = estimate(rows, left.Cost+cost)
	return s
}

// coversKey reports whether exprs include all keys of a unique index.
func coversKey(scan *tree.Scan, exprs []*tree.Expr) bool {
	return slices.ContainsFunc(scan.Indexes, func(x *tree.Index) bool {
		return x.Unique && x.Predicate == nil && !slices.ContainsFunc(x.Keys, func(k tree.SortKey) bool {
			return !slices.ContainsFunc(exprs, func(e *tree.Expr) bool { return tree.Equal(e.Bare(), k.Expr) })
		})
	})
}

func (s *step) build(left tree.Rel, kind tree.JoinKind) *tree.Join {
	j := &tree.Join{Estimate: s.Estimate, Kind: kind, Left: left, Right: s.member.rel}
	switch {
	case s.lookup != nil:
		s.lookup.attach(j, s.member.scan)
	case s.member.lateral:
		j.Method, j.On = tree.Lateral, s.conditions
	case s.swapped:
		if j.Left, j.Right = j.Right, j.Left; kind == tree.Left {
			j.Kind = tree.Right
		}
		fallthrough
	default:
		setKeys(j, s.conditions)
	}
	return j
}

// chooseJoin plans a join whose sides stay as they are.
func (p *planner) chooseJoin(j *tree.Join, g goal) (tree.Rel, bool) {
	columns := tree.Output(j.Left)
	if j.Kind == tree.Full || !tree.Uses(tree.KeyExprs(g.order)...).Within(columns) {
		g = goal{}
	}
	left, ordered := p.choose(j.Left, g)
	m := p.member(j.Right, columns)
	m.lateral = m.lateral || j.Method == tree.Lateral
	wanted := *left.Estimated()
	share := 1.0
	if ordered || g.order == nil {
		share = g.share(wanted.Rows)
	}
	wanted.Rows *= share
	s := p.bestStep(wanted, m, j.On, j.Kind, ordered || sorted(left))
	s.Rows /= share
	return s.build(left, j.Kind), ordered
}

// sorted reports whether r is a subquery with an order, which people expect a join to keep.
func sorted(r tree.Rel) bool {
	switch r := r.(type) {
	case *tree.Compute:
		return sorted(r.Input)
	case *tree.Limit:
		return sorted(r.Input)
	case *tree.Sort:
		return true
	}
	return false
}

// A joinGraph is relations that inner joins combine, and may combine in any order. A set of members is a mask.
type joinGraph struct {
	members []*member
	// needs has, for each member, those that must come before it.
	needs []uint64
	edges []edge
}

type edge struct {
	condition *tree.Expr
	members   uint64
}

func (p *planner) graph(j *tree.Join) *joinGraph {
	var (
		leaves     []tree.Rel
		conditions []*tree.Expr
		room       = mostMembers - 1
		gather     func(r tree.Rel)
	)
	gather = func(r tree.Rel) {
		if j, ok := r.(*tree.Join); ok && j.Kind == tree.Inner && j.Method != tree.Lateral && room > 0 {
			room--
			gather(j.Left)
			gather(j.Right)
			conditions = append(conditions, j.On...)
		} else {
			leaves = append(leaves, r)
		}
	}
	gather(j)
	g, columns := &joinGraph{}, &tree.Set{}
	for _, leaf := range leaves {
		g.needs = append(g.needs, g.owners(tree.Free(leaf)))
		g.members = append(g.members, p.member(leaf, columns))
		columns.Add(g.members[len(g.members)-1].columns.List...)
	}
	for _, e := range conditions {
		members := g.owners(tree.Uses(e))
		if bits.OnesCount64(members) < 2 || e.Volatile() {
			members = g.all()
		}
		g.edges = append(g.edges, edge{e, members})
	}
	return g
}

func (g *joinGraph) all() uint64 { return 1<<len(g.members) - 1 }

func (g *joinGraph) owners(columns *tree.Set) (mask uint64) {
	for i, m := range g.members {
		if columns.Meets(m.columns) {
			mask |= 1 << i
		}
	}
	return mask
}

// between returns the conditions that can be tested once member i joins those in done.
func (g *joinGraph) between(done uint64, i int) []*tree.Expr {
	var conditions []*tree.Expr
	for _, e := range g.edges {
		if e.members&(1<<i) != 0 && e.members&^(done|1<<i) == 0 {
			conditions = append(conditions, e.condition)
		}
	}
	return conditions
}

// A sequence is an order of joins.
type sequence struct {
	tree.Estimate
	first tree.Rel
	steps []step
}

// greedy starts from a share of the rows of member start, read by first, and always joins the member that adds least work.
func (p *planner) greedy(g *joinGraph, start int, first tree.Rel, share float64, inOrder bool) sequence {
	q := sequence{Estimate: estimate(rowsOf(first)*share, costOf(first)*share), first: first}
	for done := uint64(1) << start; done != g.all(); {
		var candidates, connected []int
		for i := range g.members {
			if done&(1<<i) == 0 && g.needs[i]&^done == 0 {
				if candidates = append(candidates, i); g.needs[i] != 0 || len(g.between(done, i)) > 0 {
					connected = append(connected, i)
				}
			}
		}
		if len(connected) > 0 {
			candidates = connected
		}
		var best step
		next := -1
		for _, i := range candidates {
			s := p.bestStep(q.Estimate, g.members[i], g.between(done, i), tree.Inner, inOrder)
			if next < 0 || cmp.Or(cmp.Compare(s.Rows, best.Rows), cmp.Compare(s.Cost, best.Cost)) < 0 {
				best, next = s, i
			}
		}
		q.Estimate, q.steps, done = best.Estimate, append(q.steps, best), done|1<<next
	}
	return q
}

// orderJoins plans a tree of inner joins: it tries the smallest members as the first, and the one that has the goal's order.
func (p *planner) orderJoins(j *tree.Join, want goal) (tree.Rel, bool) {
	g := p.graph(j)
	var starts []int
	for i := range g.members {
		if g.needs[i] == 0 {
			starts = append(starts, i)
		}
	}
	slices.SortStableFunc(starts, func(a, b int) int { return cmp.Compare(rowsOf(g.members[a].rel), rowsOf(g.members[b].rel)) })
	var best sequence
	for _, i := range starts[:min(len(starts), max(1, searchEffort/len(g.members)))] {
		if q := p.greedy(g, i, g.members[i].rel, 1, false); best.first == nil || q.Cost < best.Cost {
			best = q
		}
	}
	ordered := false
	if owners := g.owners(tree.Uses(tree.KeyExprs(want.order)...)); bits.OnesCount64(owners) == 1 {
		i := bits.TrailingZeros64(owners)
		if m := g.members[i]; m.scan != nil {
			share := want.share(best.Rows)
			if a := p.bestAccess(m.scan, m.conditions, goal{want.order, rowsOf(m.rel) * share}); a.ordered {
				if q := p.greedy(g, i, a.build(m.scan), share, true); q.Cost < want.cost(best.Estimate, false) {
					best, ordered = q, true
				}
			}
		}
	}
	rel := best.first
	for _, s := range best.steps {
		rel = s.build(rel, tree.Inner)
	}
	return rel, ordered
}
