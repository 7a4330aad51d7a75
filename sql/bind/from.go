package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// from binds a FROM list, joins it to rel, which may be nil, and adds its names to s.
func (b *binder) from(s *scope, rel tree.Rel, nodes []*pg.Node) tree.Rel {
	for _, node := range nodes {
		next, items := b.fromItem(s, node)
		b.checkNames(s.items, items)
		if s.items = append(s.items, items...); rel != nil {
			next = &tree.Join{Left: rel, Right: next}
		}
		rel = next
	}
	if rel == nil {
		return tree.OneRow()
	}
	return rel
}

func (b *binder) checkNames(old, added []*item) {
	for _, it := range added {
		for _, other := range old {
			distinct := it.relation != nil && other.relation != nil && !it.aliased && !other.aliased && it.relation != other.relation
			if it.name != "" && it.name == other.name && !distinct {
				b.fail(nowhere, pgerr.DuplicateAlias, "table name %q specified more than once", it.name)
			}
		}
	}
}

// seeing calls bind while the names of s are only those of items.
func (s *scope) seeing(items []*item, bind func()) {
	outer := s.items
	s.items = items
	bind()
	s.items = outer
}

// fromItem binds one element of FROM. The items of s are what it may refer to if it is lateral.
// The last of the items that it returns has all of its columns.
func (b *binder) fromItem(s *scope, node *pg.Node) (tree.Rel, []*item) {
	b.enter()
	defer b.leave()
	var (
		rel   tree.Rel
		it    *item
		alias *pg.Alias
	)
	switch n := node.GetNode().(type) {
	case *pg.Node_JoinExpr:
		rel, items := b.join(s, n.JoinExpr)
		if n.JoinExpr.Alias != nil {
			b.noteSource(node, items[0])
		}
		return rel, items
	case *pg.Node_RangeVar:
		rel, it = b.rangeVar(s, n.RangeVar)
		alias = n.RangeVar.Alias
	case *pg.Node_RangeSubselect:
		visible := s.items
		if !n.RangeSubselect.Lateral {
			visible = nil
		}
		s.clause = clause{name: "FROM clause of their own query level"}
		s.seeing(visible, func() { rel, it = b.derived(b.query(s, n.RangeSubselect.Subquery.GetSelectStmt())) })
		alias = n.RangeSubselect.Alias
	case *pg.Node_RangeFunction:
		rel, it = b.rangeFunction(s, n.RangeFunction)
		alias = n.RangeFunction.Alias
	case *pg.Node_JsonTable:
		rel, it = b.jsonTable(s, n.JsonTable)
		alias = n.JsonTable.Alias
	case *pg.Node_RangeTableSample:
		rel, it = b.tableSample(s, n.RangeTableSample)
		alias = n.RangeTableSample.Relation.GetRangeVar().Alias
	default:
		b.unsupported(nowhere, "%s in FROM", nodeName(node))
	}
	b.rename(it, alias)
	b.noteSource(node, it)
	for _, c := range it.columns {
		if c.expr.Op == tree.Ref && c.expr.Column.Qualifier == "" {
			c.expr.Column.Qualifier = it.name
		}
	}
	it.extra = &tree.Compute{Input: rel}
	return it.extra, []*item{s.own(it)}
}

func (b *binder) rename(it *item, alias *pg.Alias) {
	if alias == nil {
		return
	}
	if it.name, it.aliased = alias.Aliasname, true; len(alias.Colnames) > len(it.columns) {
		b.fail(nowhere, pgerr.InvalidColumnReference, "table %q has %d columns available but %d columns specified", it.name, len(it.columns), len(alias.Colnames))
	}
	for i, name := range names(alias.Colnames) {
		it.columns[i].name = name
	}
}

// derived turns a query into an item, each of whose columns is a different column of its relation.
func (b *binder) derived(r *result) (tree.Rel, *item) {
	b.resolveUnknowns(r)
	it := &item{scans: r.scans, unlockable: r.unlockable}
	computed, available, taken := &tree.Compute{Input: r.rel}, tree.Output(r.rel), &tree.Set{}
	for _, o := range r.outputs {
		c := o.expr.Column
		if o.expr.Op != tree.Ref || o.expr.Explicit || !available.Has(c) || taken.Has(c) {
			c = b.out.ColumnFor(o.name, o.expr)
			computed.Bindings = append(computed.Bindings, tree.Binding{Column: c, Expr: o.expr})
		}
		taken.Add(c)
		it.columns = append(it.columns, itemColumn{name: o.name, expr: c.Ref()})
	}
	return computed, it
}

var joinKinds = map[pg.JoinType]tree.JoinKind{
	pg.JoinType_JOIN_LEFT:  tree.Left,
	pg.JoinType_JOIN_RIGHT: tree.Right,
	pg.JoinType_JOIN_FULL:  tree.Full,
}

func (b *binder) join(s *scope, n *pg.JoinExpr) (tree.Rel, []*item) {
	j := &tree.Join{Kind: joinKinds[n.Jointype]}
	side := func(node *pg.Node, nullable bool) (tree.Rel, []*item) {
		if nullable {
			defer b.barrier("an outer join")()
		}
		first := len(s.all)
		rel, items := b.fromItem(s, node)
		for _, it := range s.all[first:] {
			it.nullable = it.nullable || nullable
		}
		return rel, items
	}
	var left, right []*item
	keepsRight := j.Kind == tree.Right || j.Kind == tree.Full
	j.Left, left = side(n.Larg, keepsRight)
	forbid(left, keepsRight)
	s.seeing(slices.Concat(s.items, left), func() { j.Right, right = side(n.Rarg, j.Kind == tree.Left || j.Kind == tree.Full) })
	forbid(left, false)
	b.checkNames(left, right)

	items := slices.Concat(left, right)
	merged := &tree.Compute{Input: j}
	it, shared := b.joinColumns(n, j, merged, left[len(left)-1], right[len(right)-1])
	s.seeing(items, func() { j.On = append(j.On, b.conditions(s, inJoin, n.Quals)...) })
	items = slices.DeleteFunc(items, func(it *item) bool { return it.name == "" })
	for _, inner := range items {
		inner.qualifiedOnly = true
	}
	if n.JoinUsingAlias != nil {
		using := []*item{{name: n.JoinUsingAlias.Aliasname, aliased: true, qualifiedOnly: true, unlockable: "a join", columns: slices.Clone(it.columns[:shared])}}
		b.checkNames(items, using)
		if items = append(items, using...); n.Alias == nil {
			s.own(using[0])
		}
	}
	if b.rename(it, n.Alias); n.Alias != nil {
		items = nil
	}
	it.extra = &tree.Compute{Input: merged}
	return it.extra, append(items, s.own(it))
}

func forbid(items []*item, forbidden bool) {
	for _, it := range items {
		it.forbidden = forbidden
	}
}

// joinColumns returns the item of a join, and how many of its columns USING or NATURAL merged.
// It adds their equalities to j, and to merged the values that are not a column of either side.
func (b *binder) joinColumns(n *pg.JoinExpr, j *tree.Join, merged *tree.Compute, left, right *item) (*item, int) {
	using := names(n.UsingClause)
	for _, c := range left.columns {
		if n.IsNatural && slices.ContainsFunc(right.columns, func(other itemColumn) bool { return other.name == c.name }) {
			using = append(using, c.name)
		}
	}
	it := &item{unlockable: "a join"}
	for i, name := range using {
		if slices.Contains(using[:i], name) {
			b.fail(nowhere, pgerr.DuplicateColumn, "column name %q appears more than once in USING clause", name)
		}
		pair := []*tree.Expr{b.column(left, name, nowhere), b.column(right, name, nowhere)}
		if slices.Contains(pair, nil) {
			b.fail(nowhere, pgerr.UndefinedColumn, "column %q specified in USING clause does not exist in both tables", name)
		}
		value := b.choice(tree.Coalesce, "JOIN/USING", slices.Clone(pair))
		j.On = append(j.On, b.predicate("=", pair[0], pair[1], nowhere))
		switch {
		case j.Kind == tree.Right, j.Kind == tree.Inner && value.Args[0].Op != tree.Ref && value.Args[1].Op == tree.Ref:
			value = value.Args[1]
		case j.Kind != tree.Full:
			value = value.Args[0]
		default:
			c := b.out.ColumnFor(name, value)
			merged.Bindings, value = append(merged.Bindings, tree.Binding{Column: c, Expr: value}), c.Ref()
		}
		it.columns = append(it.columns, itemColumn{name: name, expr: value, origin: b.mergedOrigin(name, value, pair)})
	}
	if b.noting() {
		b.Notes.Using[n] = using
	}
	for _, c := range slices.Concat(left.columns, right.columns) {
		if !slices.Contains(using, c.name) {
			it.columns = append(it.columns, c)
		}
	}
	return it, len(using)
}

// A TableFunction is one call of a function in FROM. Width counts its columns.
type TableFunction struct {
	Call        *pg.Node
	Definitions []*pg.Node
	Width       int
}

// tableFunctions lists the calls of n. unnest(a, b) is short for ROWS FROM (unnest(a), unnest(b)).
func (b *binder) tableFunctions(n *pg.RangeFunction) []TableFunction {
	var list []TableFunction
	for _, node := range n.Functions {
		pair := node.GetList().GetItems()
		f, call := TableFunction{Call: pair[0], Definitions: pair[1].GetList().GetItems()}, pair[0].GetFuncCall()
		if call == nil || !slices.Equal(names(call.Funcname), []string{"unnest"}) || len(call.Args) < 2 || decoration(call) != "" || f.Definitions != nil {
			list = append(list, f)
			continue
		}
		for _, arg := range call.Args {
			list = append(list, TableFunction{Call: pg.MakeFuncCallNode(call.Funcname, []*pg.Node{arg}, call.Location)})
		}
	}
	if len(n.Coldeflist) > 0 {
		if len(list) > 1 || list[0].Definitions != nil || n.Ordinality {
			b.fail(nowhere, pgerr.SyntaxError, "a column definition list must be put after its function, inside ROWS FROM()")
		}
		list[0].Definitions = n.Coldeflist
	}
	return list
}

func (b *binder) rangeFunction(s *scope, n *pg.RangeFunction) (tree.Rel, *item) {
	list := b.tableFunctions(n)
	rel, it := &tree.Functions{}, &item{name: ColumnName(list[0].Call), unlockable: "a function"}
	if b.noting() {
		b.Notes.Calls[n] = list
	}
	for i, f := range list {
		e := b.known(b.exprIn(s, inFunction, f.Call))
		for _, arg := range e.Args {
			b.noSets("the arguments of a function in FROM", arg)
		}
		call := tree.FunctionCall{Expr: b.defineRecord(e, f.Definitions), Expand: e.Type.IsRow(), Once: e.Volatile() && len(tree.Uses(e).List) == 0}
		outputs := []output{{ColumnName(f.Call), e}}
		switch {
		case call.Expand:
			outputs = b.fields(call.Expr)
		case e.Func != nil && len(e.Func.Func.Columns) == 1 && e.Func.Func.Columns[0].Name != "":
			outputs[0].name = e.Func.Func.Columns[0].Name
		case len(list) == 1 && n.Alias != nil:
			outputs[0].name = n.Alias.Aliasname
		}
		for _, o := range outputs {
			c := b.out.ColumnFor(o.name, o.expr)
			call.Columns, it.columns = append(call.Columns, c), append(it.columns, itemColumn{name: o.name, expr: c.Ref()})
		}
		rel.Calls, list[i].Width = append(rel.Calls, call), len(outputs)
	}
	if n.Ordinality {
		rel.Ordinality = b.out.Column("ordinality", types.Int8, types.NoTypmod)
		it.columns = append(it.columns, itemColumn{name: "ordinality", expr: rel.Ordinality.Ref()})
	} else if only := rel.Calls[0]; len(list) == 1 {
		if it.scalar = !only.Expand; only.Expr.Type.Base().Kind == types.KindComposite {
			it.rowType = only.Expr.Type.Base()
		}
		if query := b.inline(only); query != nil {
			return query, it
		}
	}
	return rel, it
}

// defineRecord gives a call that returns an anonymous record the columns that the query defines for it.
func (b *binder) defineRecord(e *tree.Expr, definitions []*pg.Node) *tree.Expr {
	anonymous := e.Type.Is(types.Record) && (e.Type.Fields == nil || len(definitions) > 0 && (e.Func == nil || len(e.Func.Func.Columns) == 0))
	switch {
	case !anonymous && len(definitions) == 0:
		return e
	case !anonymous:
		b.fail(location(e), pgerr.SyntaxError, `a column definition list is only allowed for functions returning "record"`)
	case len(definitions) == 0:
		b.fail(location(e), pgerr.SyntaxError, `a column definition list is required for functions returning "record"`)
	}
	var fields []types.Field
	for _, node := range definitions {
		d := node.GetColumnDef()
		if slices.ContainsFunc(fields, func(f types.Field) bool { return f.Name == d.Colname }) {
			b.fail(d.Location, pgerr.DuplicateColumn, "column name %q specified more than once", d.Colname)
		}
		t, typmod := b.typeName(d.TypeName)
		fields = append(fields, types.Field{Name: d.Colname, Type: t, Typmod: typmod, Collation: t.Collation})
	}
	return withResult(e, fields)
}

// withResult returns a call whose records have the given fields.
func withResult(e *tree.Expr, fields []types.Field) *tree.Expr {
	defined := *e
	if defined.Type = types.RecordOf(fields); e.Func != nil {
		match := *e.Func
		match.Result, defined.Func = defined.Type, &match
	}
	return &defined
}
