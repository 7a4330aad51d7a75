package plan

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A restriction is a condition in the form that an index can use: a key against a value that is fixed during the scan.
type restriction struct {
	key, value *tree.Expr // value is nil for IS NULL
	test       builtin.Comparison
	list       bool
	collation  *types.Collation
	// source is the condition, and exact says that the index's answer needs no second look.
	source *tree.Expr
	exact  bool
}

var mirrored = map[builtin.Comparison]builtin.Comparison{
	builtin.Equal: builtin.Equal, builtin.Less: builtin.Greater, builtin.Greater: builtin.Less,
	builtin.LessOrEqual: builtin.GreaterOrEqual, builtin.GreaterOrEqual: builtin.LessOrEqual,
}

// restrictions returns what a condition says of expressions over the scan's own columns.
func restrictions(e *tree.Expr, own *tree.Set) []restriction {
	fixed := func(e *tree.Expr) bool { return !tree.Uses(e).Meets(own) && !e.Volatile() }
	switch {
	case e.Op == tree.IsNull:
		return []restriction{{key: e.Args[0].Bare(), test: builtin.Equal, source: e, exact: true}}
	case e.Op == tree.Ref:
		return []restriction{{key: e, value: tree.Bool(true), test: builtin.Equal, source: e, exact: true}}
	case e.Op == tree.Or:
		return alternatives(e, own)
	case e.Op == tree.Call && e.Func.Func.Name == "~~" && isConst(e.Args[1]) && e.Args[1].Type == types.Text:
		return prefixOf(e)
	case e.Op != tree.Call && e.Op != tree.Any || e.KeyType() == nil && orderTest(e) == builtin.NoComparison:
		return nil
	}
	r := restriction{key: e.Args[0].Bare(), value: e.Args[1], test: max(e.Func.Func.Comparison, orderTest(e)), list: e.Op == tree.Any, source: e}
	if !r.list && !fixed(r.value) {
		r.key, r.value, r.test = e.Args[1].Bare(), e.Args[0], mirrored[r.test]
	}
	if mirrored[r.test] == builtin.NoComparison || r.list && r.test != builtin.Equal || !fixed(r.value) {
		return nil
	}
	if e.Func.Func.Comparison == builtin.NoComparison && copyable(r.value) {
		return momentBounds(r)
	}
	if e.KeyType() == nil || !sortsAs(r.key.Type.Base(), e.KeyType()) {
		return nil
	}
	if !e.Collation.Bytewise() {
		r.collation = e.Collation
	}
	r.exact = r.key.Type.Base() != types.Float4
	return []restriction{r}
}

// sortsAs reports whether values of a key's type keep their order when they are taken, unchanged, for another type.
func sortsAs(key, compared *types.Type) bool {
	integer := func(t *types.Type) bool { return t == types.Int2 || t == types.Int4 || t == types.Int8 }
	return (key == types.BPChar) == (compared == types.BPChar) && integer(key) == integer(compared)
}

// alternatives reads a = x OR a = y as a list.
func alternatives(or *tree.Expr, own *tree.Set) []restriction {
	var list restriction
	for i, arg := range or.Args {
		found := restrictions(arg, own)
		if len(found) != 1 || found[0].test != builtin.Equal || found[0].list || found[0].value == nil || len(found[0].value.Bare().Args) > 0 || arg.HasSubquery() {
			return nil
		}
		if i == 0 {
			list = restriction{key: found[0].key, value: tree.New(tree.Array, found[0].key.Type.Array), test: builtin.Equal, list: true, source: or}
		}
		if list.value.Type == nil || !tree.Equal(found[0].key, list.key) {
			return nil
		}
		list.value.Args = append(list.value.Args, found[0].value)
	}
	return []restriction{list}
}

// prefixOf bounds the text that can match a LIKE pattern.
func prefixOf(like *tree.Expr) []restriction {
	key, prefix := like.Args[0].Bare(), like.Args[1].Value.Text()
	if end := strings.IndexAny(prefix, `%_\`); end >= 0 {
		prefix = prefix[:end]
	}
	if t := key.Type.Base(); prefix == "" || t != types.Text && t != types.Varchar {
		return nil
	}
	bound := func(test builtin.Comparison, s string) restriction {
		return restriction{key: key, value: tree.Constant(types.Text, types.NewText(s)), test: test, source: like}
	}
	// No text has the byte 0xff.
	return []restriction{bound(builtin.GreaterOrEqual, prefix), bound(builtin.Less, prefix+"\xff")}
}

// A goal is what an operator's parent would like of it.
type goal struct {
	order []tree.SortKey
	// rows is how many will be read, or zero for all.
	rows float64
}

// share returns how much of an operator's work the goal needs, if it yields so many rows.
func (g goal) share(rows float64) float64 {
	if g.rows == 0 {
		return 1
	}
	return min(1, g.rows/rows)
}

// cost returns the cost of meeting the goal from rows that may already be in order.
func (g goal) cost(e tree.Estimate, ordered bool) float64 {
	if ordered || g.order == nil {
		return e.Cost * g.share(e.Rows)
	}
	return e.Cost + sortCost(e.Rows, e.Rows*g.share(e.Rows))
}

// An access is one way to read a table under conditions.
type access struct {
	tree.Estimate
	path *tree.Path
	// read is how many rows the scan yields, before residual is tested.
	read                 float64
	conditions, residual []*tree.Expr
	ordered              bool
	// keyed says that a foreign table can be asked for the keys of many outer rows at once, and batched that it will be.
	keyed, batched bool
}

// bestAccess chooses how to read the rows of scan that meet the conditions.
func (p *planner) bestAccess(scan *tree.Scan, conditions []*tree.Expr, g goal) access {
	if scan.Remote != nil {
		return p.foreignAccess(scan, conditions)
	}
	total, own := scan.TableRows, tree.Output(scan)
	rows := total * p.selectivity(conditions...)
	best := access{Estimate: estimate(rows, requestCost+scan.FamilyRows+total*(1+testCost*float64(len(conditions)))), read: total, residual: conditions}
	var known []restriction
	for _, e := range conditions {
		if len(scan.Indexes) > 0 {
			known = append(known, restrictions(e, own)...)
		}
	}
	for _, index := range scan.Indexes {
		if index.Predicate != nil && !tree.Implies(conditions, p.fold(index.Predicate)) {
			continue
		}
		a := p.indexAccess(scan, index, conditions, known, g)
		a.Rows, a.Cost = max(1, min(rows, a.read)), p.upset(a.Cost)
		if a.path.Single && !best.single() && a.read <= 1 || g.cost(a.Estimate, a.ordered) < g.cost(best.Estimate, best.ordered) && (!best.single() || a.single()) {
			best = a
		}
	}
	for _, index := range scan.Inverted {
		if a, ok := p.searchAccess(scan, index, conditions); ok && !best.single() && g.cost(a.Estimate, false) < g.cost(best.Estimate, best.ordered) {
			best = a
		}
	}
	for i := 0; i < len(conditions) && !best.single(); i++ {
		if a, ok := p.unionAccess(scan, conditions, conditions[i]); ok && g.cost(a.Estimate, false) < g.cost(best.Estimate, best.ordered) {
			best = a
		}
	}
	if best.conditions = conditions; !best.single() {
		p.wanted[scan.Table] = true
	}
	return best
}

// single reports whether a reads at most one row.
func (a *access) single() bool { return a.path != nil && singleRow(a.path) }

func singleRow(path *tree.Path) bool {
	return path.Single && !slices.ContainsFunc(path.Prefix, func(m tree.KeyMatch) bool { return m.List })
}

func (p *planner) indexAccess(scan *tree.Scan, index *tree.Index, conditions []*tree.Expr, known []restriction, g goal) access {
	path := &tree.Path{Index: index}
	a := access{path: path, read: scan.TableRows, residual: slices.Clone(conditions)}
	if index.Predicate != nil {
		a.read *= p.selectivity(index.Predicate)
	}
	var used []*tree.Expr
	take := func(key *tree.Expr, test func(r restriction) bool) (r restriction, ok bool) {
		i := slices.IndexFunc(known, func(r restriction) bool { return test(r) && tree.Equal(r.key, key) })
		if i < 0 {
			return r, false
		}
		if r = known[i]; r.exact {
			a.residual = slices.DeleteFunc(a.residual, func(e *tree.Expr) bool { return e == r.source })
		}
		if !slices.Contains(used, r.source) {
			used = append(used, r.source)
		}
		return r, true
	}
	seeks, listed, nulls := 1.0, false, false
	for _, k := range index.Keys {
		key := p.fold(k.Expr).Bare()
		r, ok := take(key, func(r restriction) bool { return r.test == builtin.Equal && !r.list })
		if !ok && !listed {
			if r, ok = take(key, func(r restriction) bool { return r.list }); ok {
				seeks, listed = arrayLength(r.value), true
			}
		}
		if ok {
			path.Prefix, nulls = append(path.Prefix, tree.KeyMatch{Expr: r.value, List: r.list}), nulls || r.value == nil
			continue
		}
		bound := func(strict, inclusive builtin.Comparison) tree.KeyBound {
			r, _ := take(key, func(r restriction) bool {
				return (r.test == strict || r.test == inclusive) && r.collation == k.Collation
			})
			return tree.KeyBound{Expr: r.value, Inclusive: r.test == inclusive}
		}
		path.Low, path.High = bound(builtin.Greater, builtin.GreaterOrEqual), bound(builtin.Less, builtin.LessOrEqual)
		break
	}
	a.read *= p.selectivity(used...)
	perRow := 1 + testCost*float64(len(a.residual))
	if index.Storage != scan.Table.Storage && !table.Covers(scan.Table, index.Index, scan.Wanted()) {
		perRow += fetchCost
	}
	if path.Single = len(path.Prefix) == len(index.Keys) && !nulls && table.Probeable(index.Index); path.Single {
		a.read, a.Cost = seeks, requestCost+seeks*(fetchCost+perRow)
	} else {
		a.Cost = requestCost + (seeks-1)*fetchCost + a.read*(perRow+rowsPassed(scan, path))
	}
	if l := index.Layout; l != nil && len(path.Prefix) < l.Hashed {
		a.Cost += float64(l.Shards-1) * (requestCost + (seeks-1)*fetchCost)
	}
	a.ordered = g.order != nil && orient(path, g.order)
	return a
}

// rowsPassed returns how many rows of interleaved tables a path steps over for each that it reads.
func rowsPassed(scan *tree.Scan, path *tree.Path) float64 {
	x := path.Index
	// A prefix that reaches the table's own tag leaves out all but its descendants.
	if x.Storage != scan.Table.Storage || scan.Table.Tag != 0 && len(path.Prefix) >= x.Layout.Nests[len(x.Layout.Nests)-1].After {
		return 0
	}
	return scan.FamilyRows / scan.TableRows
}

// orient reports whether a path can yield its rows in an order, and sets its direction for that.
func orient(path *tree.Path, order []tree.SortKey) bool {
	if singleRow(path) {
		return true
	}
	var fixed []*tree.Expr
	var keys []tree.SortKey
	for i, k := range path.Index.Keys {
		if i < len(path.Prefix) && !path.Prefix[i].List {
			fixed = append(fixed, k.Expr.Bare())
		} else {
			keys = append(keys, k)
		}
	}
	matched, reverse := 0, false
	for _, want := range order {
		if tree.IndexOf(fixed, want.Expr.Bare()) >= 0 {
			continue
		}
		if matched == len(keys) {
			if !path.Index.Primary || path.Index.Deferrable {
				return false
			}
			break
		}
		have := keys[matched]
		if matched++; matched == 1 {
			reverse = have.Desc != want.Desc
		}
		nullsAgree := have.NullsFirst != want.NullsFirst == reverse || neverNull(have.Expr)
		if !tree.Equal(have.Expr, want.Expr) || have.Desc != want.Desc != reverse || !nullsAgree || have.Collation != want.Collation {
			return false
		}
	}
	path.Reverse = reverse
	return true
}

// neverNull reports whether e is a column that its table's rows always have.
func neverNull(e *tree.Expr) bool {
	return e.Op == tree.Ref && e.Column.Table != nil && e.Column.Table.Columns[e.Column.Num-1].NotNull
}

// build returns the operators of an access to scan, which it leaves as it is.
func (a *access) build(scan *tree.Scan) tree.Rel {
	chosen := *scan
	chosen.Path, chosen.Estimate = a.path, estimate(a.read, a.Cost)
	if scan.Remote != nil {
		chosen.Remote = remote(scan, a.conditions, a.batched)
	}
	if len(a.residual) == 0 {
		return &chosen
	}
	return &tree.Filter{Estimate: a.Estimate, Input: &chosen, Conditions: a.residual}
}
