package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	maxGroupingSets = 4096
	maxCubeElements = 12
	maxGroupingArgs = 31
)

// A grouping is a bound GROUP BY clause.
type grouping struct {
	*binder
	scope   *scope
	outputs []output
	keys    []*tree.Expr
	// sets holds places in keys. There is always at least one.
	sets [][]int
	node *tree.Aggregate
}

func (b *binder) groupBy(s *scope, n *pg.SelectStmt, outputs []output) *grouping {
	g := &grouping{binder: b, scope: s, outputs: outputs, sets: [][]int{nil}}
	for _, node := range n.GroupClause {
		var product [][]int
		factor := g.element(node)
		g.checkCount(len(g.sets) * len(factor))
		for _, left := range g.sets {
			for _, right := range factor {
				product = append(product, slices.Compact(slices.Sorted(slices.Values(slices.Concat(left, right)))))
			}
		}
		g.sets = product
	}
	if n.GroupDistinct {
		slices.SortFunc(g.sets, slices.Compare)
		g.sets = slices.CompactFunc(g.sets, slices.Equal)
	}
	return g
}

func (g *grouping) checkCount(sets int) {
	if sets > maxGroupingSets {
		g.fail(nowhere, pgerr.StatementTooComplex, "too many grouping sets present (maximum %d)", maxGroupingSets)
	}
}

// element returns the sets that one element of GROUP BY stands for.
func (g *grouping) element(node *pg.Node) [][]int {
	n := node.GetGroupingSet()
	if n == nil {
		return [][]int{g.simple(node)}
	}
	sets := [][]int{nil}
	switch n.Kind {
	case pg.GroupingSetKind_GROUPING_SET_ROLLUP:
		for _, part := range n.Content {
			sets = slices.Insert(sets, 0, slices.Concat(sets[0], g.simple(part)))
		}
	case pg.GroupingSetKind_GROUPING_SET_CUBE:
		if len(n.Content) > maxCubeElements {
			g.fail(n.Location, pgerr.TooManyColumns, "CUBE is limited to %d elements", maxCubeElements)
		}
		for _, part := range n.Content {
			keys := g.simple(part)
			for _, set := range sets {
				sets = append(sets, slices.Concat(set, keys))
			}
		}
	case pg.GroupingSetKind_GROUPING_SET_SETS:
		sets = nil
		for _, part := range n.Content {
			sets = append(sets, g.element(part)...)
			g.checkCount(len(sets))
		}
	}
	return sets
}

// simple returns the keys of an expression, or of a list of them in parentheses.
func (g *grouping) simple(node *pg.Node) []int {
	if row := node.GetRowExpr(); row != nil && row.RowFormat == pg.CoercionForm_COERCE_IMPLICIT_CAST {
		var set []int
		for _, arg := range row.Args {
			set = append(set, g.simple(arg)...)
		}
		return set
	}
	e := g.ordered(g.outputOrExpr(g.scope, inGroupBy, node, g.outputs))
	if used := tree.Uses(e); used.Meets(&g.scope.grouped) {
		g.fail(location(e), pgerr.GroupingError, "aggregate functions are not allowed in GROUP BY")
	} else if used.Meets(&g.scope.windowed) {
		g.fail(location(e), pgerr.WindowingError, "window functions are not allowed in GROUP BY")
	}
	// Two outputs are two keys even if they are equal, since a set may have one without the other.
	i, outputs := g.keyFor(e), exprsOf(g.outputs)
	if i < 0 || g.keys[i] != e && slices.Contains(outputs, e) && slices.Contains(outputs, g.keys[i]) {
		i, g.keys = len(g.keys), append(g.keys, e)
	}
	return []int{i}
}

// keyFor returns the place of the key that is e itself, or else of the first that equals it, or -1.
func (g *grouping) keyFor(e *tree.Expr) int {
	if i := slices.Index(g.keys, e); i >= 0 {
		return i
	}
	return tree.IndexOf(g.keys, e)
}

// hashable and sortable report whether PostgreSQL can group a type in that way. It refuses what needs both at once.
func hashable(t *types.Type) bool {
	return t.Base().Category != types.CategoryBitString && t.Base() != types.Money
}

func sortable(t *types.Type) bool {
	return t.Base().Name != "xid" || t.Base().OID >= catalog.FirstUserOID
}

func (g *grouping) checkMethod() {
	mustSort := slices.ContainsFunc(g.scope.aggregates, func(c *tree.AggregateCall) bool { return c.Distinct || len(c.Order) > 0 })
	for _, set := range g.sets {
		lacks := func(can func(*types.Type) bool) bool {
			return slices.ContainsFunc(set, func(i int) bool { return !can(g.keys[i].Type) })
		}
		if lacks(sortable) && (mustSort || lacks(hashable)) {
			g.check(nowhere, pgerr.New(pgerr.FeatureNotSupported, "could not implement GROUP BY").
				WithDetail("Some of the datatypes only support hashing, while others only support sorting."))
		}
	}
}

// aggregate puts the level's grouping on top of rel. Expressions above it must then go through rewrite.
func (g *grouping) aggregate(rel tree.Rel) tree.Rel {
	s := g.scope
	g.checkMethod()
	g.node = &tree.Aggregate{Calls: s.aggregates}
	for _, key := range g.keys {
		column := key.Column
		if key.Op != tree.Ref || s.owner[column] == nil || key.Explicit || g.keyOf(column) >= 0 {
			column = g.out.ColumnFor("", key)
		}
		rel = g.expandSets(rel, &key)
		g.node.Keys = append(g.node.Keys, tree.Binding{Column: column, Expr: key})
	}
	if len(g.sets) > 1 {
		g.node.Sets, g.node.SetNumber = g.sets, g.out.Column("grouping set", types.Int4, types.NoTypmod)
	}
	for _, call := range s.aggregates {
		for i, direct := range call.Args[:call.Direct] {
			call.Args[i] = g.rewrite(direct)
		}
	}
	g.node.Input = rel
	masks := &tree.Compute{Input: g.node}
	for _, call := range s.groupings {
		masks.Bindings = append(masks.Bindings, tree.Binding{Column: call.Column, Expr: g.mask(call.Expr)})
	}
	return masks
}

// mask returns the value of a GROUPING call, as a look-up by the number of the row's set.
func (g *grouping) mask(call *tree.Expr) *tree.Expr {
	masks := make([]types.Value, len(g.sets))
	for i, set := range g.sets {
		var mask int64
		for _, arg := range call.Args {
			key := tree.IndexOf(g.keys, arg)
			if key < 0 {
				g.fail(location(arg), pgerr.GroupingError, "arguments to GROUPING must be grouping expressions of the associated query level")
			}
			if mask <<= 1; !slices.Contains(set, key) {
				mask |= 1
			}
		}
		masks[i] = types.NewInt(mask)
	}
	if g.node.SetNumber == nil {
		return tree.Constant(types.Int4, masks[0])
	}
	table := &types.Array{Dims: []types.Dim{{Lower: 0, Len: len(masks)}}, Elems: masks}
	return tree.New(tree.Element, types.Int4, tree.Constant(types.Int4.Array, types.NewArray(table)), g.node.SetNumber.Ref())
}

// rewrite returns e in terms of the groups, and refuses a column that has no one value in a group.
func (g *grouping) rewrite(e *tree.Expr) *tree.Expr {
	return e.Replace(func(e *tree.Expr) *tree.Expr {
		if i := g.keyFor(e); i >= 0 {
			ref := g.node.Keys[i].Column.Ref()
			ref.Position, ref.Explicit = e.Position, e.Explicit
			return ref
		}
		if e.Op == tree.Ref {
			g.checkGrouped(e.Column, location(e))
		} else if e.Sub != nil {
			for _, c := range e.Sub.Free().List {
				g.checkGrouped(c, location(e))
			}
		}
		return nil
	})
}

func (g *grouping) keyOf(c *tree.Column) int {
	return slices.IndexFunc(g.node.Keys, func(k tree.Binding) bool { return k.Column == c })
}

func (g *grouping) checkGrouped(c *tree.Column, at int32) {
	it := g.scope.owner[c]
	if it == nil || g.keyOf(c) >= 0 {
		return
	}
	if !g.determines(it) {
		g.fail(at, pgerr.GroupingError, `column "%s.%s" must appear in the GROUP BY clause or be used in an aggregate function`, it.name, c.Name)
	}
	// Grouping by it as well changes nothing, and carries it through.
	for i := range g.sets {
		g.sets[i] = append(slices.Clip(g.sets[i]), len(g.node.Keys))
	}
	g.node.Keys = append(g.node.Keys, tree.Binding{Column: c, Expr: c.Ref()})
}

// determines reports whether every set has the primary key of an item.
func (g *grouping) determines(it *item) bool {
	if it.relation == nil {
		return false
	}
	key := it.relation.PrimaryKey()
	if key == nil || key.Deferrable {
		return false
	}
	for _, part := range key.Keys {
		i := slices.IndexFunc(it.columns, func(c itemColumn) bool { return c.num == part.Column })
		place := g.keyOf(it.columns[i].expr.Column)
		if slices.ContainsFunc(g.sets, func(set []int) bool { return !slices.Contains(set, place) }) {
			return false
		}
	}
	if owner := it.relation.IndexConstraint(key.OID); owner != nil {
		g.use(owner.OID, 0)
	}
	return true
}

// grouping binds a call of GROUPING.
func (b *binder) grouping(s *scope, n *pg.GroupingFunc) *tree.Expr {
	if len(n.Args) > maxGroupingArgs {
		b.fail(n.Location, pgerr.TooManyArguments, "GROUPING must have fewer than %d arguments", maxGroupingArgs+1)
	}
	call := recordOf(b.exprs(s, n.Args))
	level := b.aggregateLevel(s, "grouping operations", call.Args, n.Location)
	b.checkOperands(level, call.Args, n.Location)
	i := slices.IndexFunc(level.groupings, func(other tree.Binding) bool { return tree.Equal(other.Expr, call) })
	if i < 0 {
		c := b.out.Column("grouping", types.Int4, types.NoTypmod)
		level.grouped.Add(c)
		i, level.groupings = len(level.groupings), append(level.groupings, tree.Binding{Column: c, Expr: call})
	}
	return placed(level.groupings[i].Column.Ref(), n.Location)
}
