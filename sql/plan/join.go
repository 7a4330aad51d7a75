package plan

import (
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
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

// mostBatched is the most rows for each left row that are read in batches. With more, a request for each costs little, and can stop early.
const mostBatched = 500

// method returns how a join reads an access to scan for its left rows.
func (a *access) method(scan *tree.Scan) tree.JoinMethod {
	own := tree.Output(scan)
	switch {
	case a.single():
		return tree.Lookup
	case a.keyed:
		return tree.Batched
	case a.path == nil || a.read > mostBatched || scan.Table.Partitioning != nil:
	case slices.ContainsFunc(a.path.Prefix, func(m tree.KeyMatch) bool {
		return m.Expr != nil && !m.List && len(tree.Uses(m.Expr).List) > 0 && slices.ContainsFunc(a.conditions, func(e *tree.Expr) bool {
			outside, _ := sides(e, own)
			return outside == m.Expr
		})
	}):
		return tree.Batched
	}
	return tree.Lateral
}

// repeatCost is the cost of an access for one of many left rows of a join.
func (a *access) repeatCost(method tree.JoinMethod, kind tree.JoinKind) float64 {
	switch {
	case a.keyed:
		return a.Cost - foreignRequestCost + foreignKeyCost
	case method == tree.Lookup:
		return a.Cost - requestCost
	case method == tree.Batched:
		return a.Cost - requestCost + fetchCost + a.Rows*buildCost
	case kind == tree.Semi || kind == tree.Anti:
		return requestCost + (a.Cost-requestCost)/a.Rows
	}
	return a.Cost
}

// attach makes an access the right side of j.
func (a *access) attach(j *tree.Join, scan *tree.Scan) {
	switch j.Method = a.method(scan); j.Method {
	case tree.Lookup:
		j.Right, j.On = a.bare(scan), a.residual
	case tree.Batched:
		// The rows of a batch's paths come mixed, so the join tests all conditions on left columns again.
		mixed, joining := *a, usesOuter(tree.Output(scan))
		_, mixed.residual = partition(a.residual, joining)
		mixed.batched = true
		j.Right = mixed.build(scan)
		conditions, _ := partition(a.conditions, joining)
		setKeys(j, conditions)
	default:
		j.Right, j.On = a.build(scan), nil
	}
}

// A member is a relation that is to be joined.
type member struct {
	rel     tree.Rel // planned on its own
	columns *tree.Set
	// scan and conditions are set if it is a table, which can then be read by look-ups.
	scan       *tree.Scan
	conditions []*tree.Expr
	// unplanned, if not nil, is a copy of any other relation, which can be planned again for each link.
	unplanned tree.Rel
	// lateral says that it uses columns of the left side, and kept that its rows are the same in every run.
	lateral, kept bool
}

// member plans r, which may use the given columns from its left.
func (p *planner) member(r tree.Rel, left *tree.Set) *member {
	free := tree.Free(r)
	m := &member{columns: tree.Output(r), lateral: free.Meets(left), kept: len(free.List) == 0}
	if m.scan, m.conditions = tree.FilteredScan(r); m.lateral {
		m.rel, m.scan = p.repeated(r, lateralRuns), nil
		return m
	}
	if m.scan == nil {
		m.unplanned = p.template(r)
	}
	m.rel, _ = p.choose(r, goal{})
	return m
}

// A link is what is known of joining a member under some conditions, whatever the rows so far.
type link struct {
	*member
	conditions []*tree.Expr
	// matches is how many of its rows have the keys of a left row, and passing the share of those that meet the other conditions.
	matches, passing float64
	// lookup, if not nil, reads them from its table, by the given method.
	lookup *access
	method tree.JoinMethod
	// narrows says that the member may be run for each left row, and narrow is the plan for that once it is made.
	narrows bool
	narrow  tree.Rel
	// merges, if not nil, is an equality of the column by which the member's rows rise with mergeKey.
	merges, mergeKey *tree.Expr
}

func (p *planner) link(m *member, conditions []*tree.Expr, kind tree.JoinKind) *link {
	l := &link{member: m, conditions: conditions}
	var keys, equalities, rest []*tree.Expr
	for _, e := range conditions {
		if outside, key := sides(e, m.columns); key != nil {
			if keys, equalities = append(keys, key), append(equalities, e); risesAs(key, risingColumn(m.rel), e.KeyType()) && kind != tree.Full {
				l.merges, l.mergeKey = e, outside
			}
		} else {
			rest = append(rest, e)
		}
	}
	l.matches, l.passing = rowsOf(m.rel)*p.selectivity(equalities...), p.selectivity(rest...)
	if m.scan == nil {
		l.narrows = m.unplanned != nil && len(keys) > 0 && kind != tree.Full && !slices.ContainsFunc(conditions, func(e *tree.Expr) bool { return e.Volatile() || e.HasSubquery() })
		return l
	}
	if len(keys) > 1 && coversKey(m.scan, keys) {
		l.matches = rowsOf(m.rel) / m.scan.TableRows
	} else if other := keyedTable(equalities, m.columns); other != nil {
		l.matches = rowsOf(m.rel) / other.EstimateRows()
	}
	all := slices.Concat(m.conditions, conditions)
	if (len(m.scan.Indexes) > 0 || m.scan.Remote != nil || kind.LeftOnly()) && len(conditions) > 0 && kind != tree.Full && !slices.ContainsFunc(all, (*tree.Expr).Volatile) {
		if a := p.bestAccess(m.scan, all, goal{}); a.path != nil || a.keyed || kind.LeftOnly() {
			l.lookup, l.method = &a, a.method(m.scan)
		}
	}
	return l
}

// keyedTable returns the table, if any, whose primary key of several columns the equalities compare with the given columns.
func keyedTable(equalities []*tree.Expr, columns *tree.Set) *catalog.Relation {
	var table *catalog.Relation
	var numbers []int
	for _, e := range equalities {
		if outside, _ := sides(e, columns); outside.Bare().Op == tree.Ref && (table == nil || table == outside.Bare().Column.Table) {
			table, numbers = outside.Bare().Column.Table, append(numbers, outside.Bare().Column.Num)
		}
	}
	if table == nil || table.PrimaryKey() == nil || len(numbers) < 2 ||
		slices.ContainsFunc(table.PrimaryKey().Keys, func(k catalog.IndexKey) bool { return !slices.Contains(numbers, k.Column) }) {
		return nil
	}
	return table
}

// A tactic is a way to join a member to the rows so far.
type tactic uint8

const (
	hashMember tactic = iota
	hashRowsSoFar
	lookUp
	merge
	rerun
)

// A step is a join of a member to the rows so far.
type step struct {
	tree.Estimate
	*link
	tactic tactic
	// rising, if not nil, is a column by which its rows rise.
	rising *tree.Column
}

// joinedRows guesses how many rows a join yields.
func joinedRows(left, pairsEach float64, kind tree.JoinKind) float64 {
	// As if pairs fell on the left rows by chance.
	switch paired := min(pairsEach, 1-math.Exp(-2*pairsEach)); kind {
	case tree.Inner:
		return left * pairsEach
	case tree.Semi:
		return left * paired
	case tree.Anti:
		return left * max(1-paired, otherShare)
	case tree.Grouped:
		return left
	}
	return left * max(pairsEach, 1)
}

// bestStep chooses how to join left rows to a member. If inOrder, their order must survive.
func (p *planner) bestStep(left step, l *link, kind tree.JoinKind, inOrder bool) step {
	s, right, rows := step{link: l, rising: left.rising}, *l.rel.Estimated(), joinedRows(left.Rows, l.matches*l.passing, kind)
	if l.lateral {
		s.Estimate = estimate(rows, left.Cost+left.Rows*(right.Cost+right.Rows*testCost))
		return s
	}
	build, pairs := right.Cost+right.Rows*buildCost, left.Rows*l.matches*probeCost
	if l.kept {
		build /= p.runs
	}
	cost := p.upset(build + left.Rows*probeCost + pairs)
	consider := func(t tactic, its float64) {
		if its = p.upset(its); its < cost {
			cost, s.tactic = its, t
		}
	}
	if !inOrder && !kind.LeftOnly() {
		consider(hashRowsSoFar, right.Cost+right.Rows*probeCost+left.Rows*buildCost+pairs)
	}
	if l.lookup != nil {
		consider(lookUp, requestCost+left.Rows*l.lookup.repeatCost(l.method, kind))
	}
	if l.narrows && left.Rows*requestCost < cost {
		consider(rerun, left.Rows*max(costOf(p.narrowed(l)), requestCost))
	}
	if l.merges != nil && risesAs(l.mergeKey, left.rising, l.merges.KeyType()) {
		consider(merge, right.Cost+(left.Rows+right.Rows)*mergeCost+pairs)
	}
	if s.tactic == hashRowsSoFar {
		s.rising = nil
	}
	s.Estimate = estimate(rows, left.Cost+cost)
	return s
}

// coversKey reports whether exprs include all keys of a unique index.
func coversKey(scan *tree.Scan, exprs []*tree.Expr) bool {
	return slices.ContainsFunc(scan.Indexes, func(x *tree.Index) bool {
		return table.Probeable(x.Index) && x.Predicate == nil && !slices.ContainsFunc(x.Keys, func(k tree.SortKey) bool {
			return !slices.ContainsFunc(exprs, func(e *tree.Expr) bool { return tree.Equal(e.Bare(), k.Expr) })
		})
	})
}

func (s *step) build(left tree.Rel, kind tree.JoinKind) *tree.Join {
	j := &tree.Join{Estimate: s.Estimate, Kind: kind, Left: left, Right: s.member.rel}
	switch {
	case s.member.lateral:
		j.Method, j.On = tree.Lateral, s.conditions
	case s.tactic == lookUp:
		s.lookup.attach(j, s.member.scan)
	case s.tactic == rerun:
		j.Method, j.Right = tree.Lateral, s.narrow
	case s.tactic == merge:
		_, others := partition(s.conditions, func(e *tree.Expr) bool { return e == s.merges })
		j.Method = tree.Merge
		setKeys(j, append([]*tree.Expr{s.merges}, others...))
	case s.tactic == hashRowsSoFar:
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
func (p *planner) chooseJoin(j *tree.Join, g goal) (tree.Rel, int) {
	columns := tree.Output(j.Left)
	if g = g.within(columns); j.Kind == tree.Full {
		g = goal{}
	}
	if j.Kind == tree.Semi || j.Kind == tree.Anti {
		g.rows /= otherShare
	}
	left, sorted := p.choose(j.Left, g)
	m := p.member(j.Right, columns)
	m.lateral = m.lateral || j.Method == tree.Lateral
	wanted := step{Estimate: *left.Estimated(), rising: risingColumn(left)}
	share := g.shareIf(sorted, wanted.Rows)
	wanted.Rows *= share
	s := p.bestStep(wanted, p.link(m, j.On, j.Kind), j.Kind, sorted > 0 || hasOrder(left))
	s.Rows /= share
	planned := s.build(left, j.Kind)
	planned.Calls = j.Calls
	if scan, conditions := tree.FilteredScan(j.Left); scan != nil && j.Kind == tree.Semi && !m.lateral && scan.Remote == nil {
		if other := p.lookUpEach(scan, conditions, j.On, m.rel); other != nil {
			if other.Cost += costOf(m.rel); p.upset(g.cost(other.Estimate, 0)) < g.cost(planned.Estimate, sorted) {
				return other, 0
			}
		}
	}
	return planned, sorted
}

// hasOrder reports whether r is a subquery with an order, which people expect a join to keep.
func hasOrder(r tree.Rel) bool {
	switch r := r.(type) {
	case *tree.Compute:
		return hasOrder(r.Input)
	case *tree.Limit:
		return hasOrder(r.Input)
	case *tree.Sort:
		return true
	}
	return false
}
