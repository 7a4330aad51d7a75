package plan

import (
	"regexp"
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
	case e.Op == tree.Call && prefixes[e.Func.Func.Name] != nil && !e.CallsRoutine() && len(e.Args) == 2 && isConst(e.Args[1]) && e.Args[1].Type == types.Text:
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

// prefixes has, for each test of text against a pattern, what tells how every match begins.
var prefixes = map[string]func(pattern string) string{
	"~~":          func(pattern string) string { return pattern[:strings.IndexAny(pattern+"%", `%_\`)] },
	"starts_with": func(prefix string) string { return prefix },
	"^@":          func(prefix string) string { return prefix },
	"~": func(pattern string) string {
		if found := anchoredText.FindStringSubmatch(pattern); found != nil {
			return found[1]
		}
		return ""
	},
}

// anchoredText finds the plain characters that begin a regular expression without alternatives, but for one that is optional.
var anchoredText = regexp.MustCompile(`^\^([\pL\pN _@/:-]+)(?:[^*?{(|][^|]*)?$`)

// prefixOf bounds the text that can match a pattern.
func prefixOf(like *tree.Expr) []restriction {
	key, prefix := like.Args[0].Bare(), prefixes[like.Func.Func.Name](like.Args[1].Value.Text())
	if t := key.Type.Base(); prefix == "" || t != types.Text && t != types.Varchar {
		return nil
	}
	bound := func(test builtin.Comparison, s string) restriction {
		return restriction{key: key, value: tree.Constant(types.Text, types.NewText(s)), test: test, source: like}
	}
	// No text has the byte 0xff.
	return []restriction{bound(builtin.GreaterOrEqual, prefix), bound(builtin.Less, prefix+"\xff")}
}

// An access is one way to read a table under conditions.
type access struct {
	tree.Estimate
	path *tree.Path
	// read is how many rows the scan yields, before residual is tested.
	read                 float64
	conditions, residual []*tree.Expr
	// sorted is how many keys of the goal's order the rows come in.
	sorted int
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
		if index.Predicate != nil && !tree.Implies(conditions, index.Predicate) {
			continue
		}
		a := p.indexAccess(scan, index, conditions, known, g)
		a.Rows, a.Cost = max(1, min(rows, a.read)), p.upset(a.Cost)
		if a.path.Single && !best.single() && a.read <= 1 || g.cost(a.Estimate, a.sorted) < g.cost(best.Estimate, best.sorted) && (!best.single() || a.single()) {
			best = a
		}
	}
	for _, index := range scan.Inverted {
		if a, ok := p.searchAccess(scan, index, conditions); ok && !best.single() && g.cost(a.Estimate, 0) < g.cost(best.Estimate, best.sorted) {
			best = a
		}
	}
	for i := 0; i < len(conditions) && !best.single(); i++ {
		if a, ok := p.unionAccess(scan, conditions, conditions[i]); ok && g.cost(a.Estimate, 0) < g.cost(best.Estimate, best.sorted) {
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
		key := k.Expr.Bare()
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
		path.Low.Then = tieBound(scan, path, path.Low, builtin.Greater, builtin.GreaterOrEqual, conditions)
		path.High.Then = tieBound(scan, path, path.High, builtin.Less, builtin.LessOrEqual, conditions)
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
	a.sorted = orient(scan, path, g)
	return a
}

// tieBound returns y if the path's next keys are a and b, its bound is x, and a condition is a > x OR b > y or the like, as a comparison of rows has.
func tieBound(scan *tree.Scan, path *tree.Path, bound tree.KeyBound, strict, inclusive builtin.Comparison, conditions []*tree.Expr) *tree.Expr {
	keys := path.Index.Keys[len(path.Prefix):]
	if !bound.Inclusive || len(keys) < 2 || keys[0].Desc != keys[1].Desc || path.Index.Layout != nil {
		return nil
	}
	limit := func(e *tree.Expr, key tree.SortKey, tests ...builtin.Comparison) *tree.Expr {
		for _, r := range restrictions(e, tree.Output(scan)) {
			if r.exact && slices.Contains(tests, r.test) && r.collation == key.Collation && tree.Equal(r.key, key.Expr.Bare()) {
				return r.value
			}
		}
		return nil
	}
	for _, or := range conditions {
		if or.Op == tree.Or && len(or.Args) == 2 && !or.HasSubquery() && tree.Equal(limit(or.Args[0], keys[0], strict), bound.Expr) {
			return limit(or.Args[1].Split(tree.And)[0], keys[1], strict, inclusive)
		}
	}
	return nil
}

// partitionTests returns what the conditions say of the first key by which a table is partitioned.
func partitionTests(scan *tree.Scan, conditions []*tree.Expr) (tests []tree.PartitionTest) {
	by := scan.Table.Partitioning
	if by == nil || by.Keys[0].Column == 0 || !by.Keys[0].Order.Collation.Bytewise() {
		return nil
	}
	for _, e := range conditions {
		for _, r := range restrictions(e, tree.Output(scan)) {
			if r.key.Op == tree.Ref && r.key.Column == scan.Columns[by.Keys[0].Column-1] && r.value != nil && r.collation == nil && !r.value.HasSubquery() {
				tests = append(tests, tree.PartitionTest{Test: r.test, KeyMatch: tree.KeyMatch{Expr: r.value, List: r.list}})
			}
		}
	}
	return tests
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

// build returns the operators of an access to scan, which it leaves as it is.
func (a *access) build(scan *tree.Scan) tree.Rel {
	chosen := *scan
	chosen.Path, chosen.Estimate = a.path, estimate(a.read, a.Cost)
	chosen.Partitions = partitionTests(scan, a.conditions)
	if scan.Remote != nil {
		chosen.Remote = remote(scan, a.conditions, a.batched)
	}
	if len(a.residual) == 0 {
		return &chosen
	}
	return &tree.Filter{Estimate: a.Estimate, Input: &chosen, Conditions: a.residual}
}
