package plan

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
)

const (
	// mostMembers is how many relations are ordered together. Any more are joined in groups, as written.
	mostMembers = 64
	// searchEffort is about how many steps a search may weigh. Up to 9 members, that is all of them.
	searchEffort = 12_000
)

// A joinGraph is relations that inner joins combine, and may combine in any order. A set of members is a mask.
type joinGraph struct {
	members []*member
	// needs has, for each member, those that must come before it.
	needs []uint64
	edges []edge
	// classes take the place of the equalities between columns, so that any two of a class can be joined.
	classes []*class
	// near has, for each member, those that it shares a condition with, and links what is known of joining it to some of them.
	near  []uint64
	links map[[2]uint64]*link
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
	g, columns := &joinGraph{near: make([]uint64, len(leaves)), links: map[[2]uint64]*link{}}, &tree.Set{}
	for _, leaf := range leaves {
		g.needs = append(g.needs, g.owners(tree.Free(leaf)))
		g.members = append(g.members, p.member(leaf, columns))
		columns.Add(g.members[len(g.members)-1].columns.List...)
	}
	for _, e := range conditions {
		members := g.owners(tree.Uses(e))
		if bits.OnesCount64(members) == 2 && g.equate(e) {
			continue
		}
		if bits.OnesCount64(members) < 2 || e.Volatile() {
			members = g.all()
		}
		g.edges = append(g.edges, edge{e, members})
		g.bringNear(members)
	}
	for _, c := range g.classes {
		g.bringNear(g.owners(&c.columns))
	}
	return g
}

func (g *joinGraph) bringNear(members uint64) {
	for i := range g.near {
		if members&(1<<i) != 0 {
			g.near[i] |= members
		}
	}
}

// A class is columns of one type that must all be equal. test is one of their equalities.
type class struct {
	columns tree.Set
	test    *tree.Expr
}

// equate puts the columns of an equality in one class, and reports whether e is of that kind.
func (g *joinGraph) equate(e *tree.Expr) bool {
	if e.Comparison() != builtin.Equal || e.KeyType() == nil || e.Args[0].Op != tree.Ref || e.Args[1].Op != tree.Ref || !e.Args[0].Type.Is(e.Args[1].Type) {
		return false
	}
	joined := &class{test: e}
	pair := tree.SetOf(e.Args[0].Column, e.Args[1].Column)
	g.classes = slices.DeleteFunc(g.classes, func(c *class) bool {
		if !c.columns.Meets(pair) {
			return false
		}
		joined.columns.Add(c.columns.List...)
		return true
	})
	joined.columns.Add(pair.List...)
	g.classes = append(g.classes, joined)
	return true
}

// equalities returns those that make the columns of member i equal to those of the class in done.
func (g *joinGraph) equalities(c *class, done uint64, i int) []*tree.Expr {
	var (
		own, earlier []*tree.Column
		owners       uint64
		found        []*tree.Expr
	)
	for _, column := range c.columns.List {
		if owner := g.owners(tree.SetOf(column)); owner == 1<<i {
			own = append(own, column)
		} else if owner&done != 0 {
			earlier, owners = append(earlier, column), owners|owner
		}
	}
	if len(own) == 0 || len(earlier) == 0 {
		return nil
	}
	for _, column := range own {
		found = append(found, c.test.WithArgs(earlier[0].Ref(), column.Ref()))
	}
	// Nothing has yet compared the columns of a lone member with one another.
	if bits.OnesCount64(owners) == 1 {
		for _, column := range earlier[1:] {
			found = append(found, c.test.WithArgs(column.Ref(), own[0].Ref()))
		}
	}
	return found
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

// linkTo returns how member i joins those in done.
func (p *planner) linkTo(g *joinGraph, done uint64, i int) *link {
	key := [2]uint64{uint64(i), done & g.near[i]}
	if g.links[key] == nil {
		var conditions []*tree.Expr
		for _, c := range g.classes {
			conditions = append(conditions, g.equalities(c, done, i)...)
		}
		for _, e := range g.edges {
			if e.members&(1<<i) != 0 && e.members&^(done|1<<i) == 0 {
				conditions = append(conditions, e.condition)
			}
		}
		g.links[key] = p.link(g.members[i], conditions, tree.Inner)
	}
	return g.links[key]
}

// A sequence is an order in which to join the members in done. It is either first, or a step after another sequence.
type sequence struct {
	step
	done   uint64
	first  tree.Rel
	before *sequence
}

func (q *sequence) build() tree.Rel {
	if q.before == nil {
		return q.first
	}
	return q.step.build(q.before.build(), tree.Inner)
}

// start begins a sequence with a share of the rows of member i, as read by rel.
func start(i int, rel tree.Rel, share float64) *sequence {
	return &sequence{step: step{Estimate: estimate(rowsOf(rel)*share, costOf(rel)*share), rising: risingColumn(rel)}, done: 1 << i, first: rel}
}

// weight is what a sequence has cost, and about what its rows will cost in the next join.
func (q *sequence) weight() float64 { return q.Cost + q.Rows*buildCost }

// search extends sequences by one member at a time. It keeps the best for each set of members, and of those as many as its effort allows.
func (p *planner) search(g *joinGraph, level []*sequence, inOrder bool) *sequence {
	n := len(g.members)
	for {
		slices.SortStableFunc(level, func(a, b *sequence) int { return cmp.Compare(a.weight(), b.weight()) })
		if level = level[:min(len(level), max(2, searchEffort/(n*n)))]; level[0].done == g.all() {
			return level[0]
		}
		var next []*sequence
		places := map[uint64]int{}
		for _, q := range level {
			for _, i := range p.candidates(g, q) {
				longer := &sequence{step: p.bestStep(q.step, p.linkTo(g, q.done, i), tree.Inner, inOrder), done: q.done | 1<<i, before: q}
				if place, ok := places[longer.done]; !ok {
					places[longer.done], next = len(next), append(next, longer)
				} else if longer.weight() < next[place].weight() {
					next[place] = longer
				}
			}
		}
		level = next
	}
}

// candidates returns the members that may follow a sequence. A cross join is among them only if there is nothing else.
func (p *planner) candidates(g *joinGraph, q *sequence) []int {
	var possible, connected []int
	for i := range g.members {
		if q.done&(1<<i) == 0 && g.needs[i]&^q.done == 0 {
			if possible = append(possible, i); g.needs[i] != 0 || q.done&g.near[i] != 0 && len(p.linkTo(g, q.done, i).conditions) > 0 {
				connected = append(connected, i)
			}
		}
	}
	if len(connected) > 0 {
		return connected
	}
	return possible
}

// orderJoins plans a tree of inner joins. If one member can give the goal's order, it also tries starting from that.
func (p *planner) orderJoins(j *tree.Join, want goal) (tree.Rel, int) {
	g := p.graph(j)
	var starts []*sequence
	for i, m := range g.members {
		if g.needs[i] == 0 {
			starts = append(starts, start(i, m.rel, 1))
		}
	}
	best := p.search(g, starts, false)
	for i, m := range g.members {
		// A key that is computed above the join has no owner, and may tell apart the rows that one row of the table becomes.
		own := want.within(m.columns)
		if m.scan == nil || !tree.Uses(tree.KeyExprs(own.order)...).Meets(m.columns) {
			continue
		}
		if a := p.bestAccess(m.scan, m.conditions, goal{own.order, rowsOf(m.rel) * want.share(best.Rows)}); a.sorted > 0 {
			if q := p.search(g, []*sequence{start(i, a.build(m.scan), want.shareIf(a.sorted, best.Rows))}, true); q.Cost < want.cost(best.Estimate, 0) {
				return q.build(), a.sorted
			}
		}
	}
	return best.build(), 0
}
