package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const maxTargets = 1664

// A result is a bound query. Its outputs are not computed yet, so a literal among them can still take any type.
type result struct {
	rel     tree.Rel
	outputs []output
	command string
	modify  *tree.Modify
	// scans and unlockable are as those of an item.
	scans      []*tree.Scan
	unlockable string
}

type output struct {
	name string
	expr *tree.Expr
}

func exprsOf(outputs []output) []*tree.Expr {
	exprs := make([]*tree.Expr, len(outputs))
	for i, o := range outputs {
		exprs[i] = o.expr
	}
	return exprs
}

func (r *result) query() tree.Query { return tree.Query{Rel: r.rel, Exprs: exprsOf(r.outputs)} }

func (b *binder) resolveUnknowns(r *result) {
	for i, o := range r.outputs {
		r.outputs[i].expr = b.known(o.expr)
	}
}

func (b *binder) query(parent *scope, n *pg.SelectStmt) *result { return b.queryOf(nil, parent, n) }

// queryOf binds a query. If it is the body of a CTE that may refer to itself, self is that.
func (b *binder) queryOf(self *cte, parent *scope, n *pg.SelectStmt) *result {
	b.enter()
	defer b.leave()
	if n.IntoClause != nil && !parent.top {
		b.fail(n.IntoClause.Rel.GetLocation(), pgerr.SyntaxError, "SELECT ... INTO is not allowed here")
	}
	s := parent.child()
	s.locking = len(n.LockingClause) > 0
	b.with(s, n.WithClause)
	var r *result
	switch {
	case n.Op != pg.SetOperation_SETOP_NONE:
		r = b.orderResult(s, n, b.setOperation(self, s, n))
	case len(n.ValuesLists) > 0:
		r = b.orderResult(s, n, b.values(s, n.ValuesLists))
	default:
		r = b.selection(s, n)
	}
	b.noteOutputs(n, r.outputs)
	r.rel, r.command = s.withCTEs(r.rel), "SELECT"
	return r
}

func filter(rel tree.Rel, conditions []*tree.Expr) tree.Rel {
	if len(conditions) == 0 {
		return rel
	}
	return &tree.Filter{Input: rel, Conditions: conditions}
}

func (b *binder) targets(s *scope, c clause, nodes []*pg.Node) []output {
	s.clause = c
	var outputs []output
	for _, node := range nodes {
		target := node.GetResTarget()
		if expanded, ok := b.expand(s, target.Val); ok {
			outputs = append(outputs, expanded...)
			continue
		}
		o := output{target.Name, b.expr(s, target.Val)}
		if o.name == "" {
			o.name = ColumnName(target.Val)
			if sub := o.expr.Sub; o.name == unnamed && o.expr.Op == tree.Scalar && sub.Exprs[0].Op == tree.Ref && starred(target.Val) {
				o.name = sub.Exprs[0].Column.Name
			}
		}
		outputs = append(outputs, o)
	}
	if len(outputs) > maxTargets {
		b.fail(nowhere, pgerr.TooManyColumns, "target lists can have at most %d entries", maxTargets)
	}
	return outputs
}

// selection binds a plain SELECT, in the order in which PostgreSQL finds its errors.
func (b *binder) selection(s *scope, n *pg.SelectStmt) *result {
	for _, node := range n.WindowClause {
		s.windowDefs = append(s.windowDefs, node.GetWindowDef())
	}
	r := &result{rel: b.from(s, nil, n.FromClause)}
	r.outputs = b.targets(s, inSelect, n.TargetList)
	r.rel = filter(r.rel, b.conditions(s, inWhere, n.WhereClause))
	having := b.conditions(s, inHaving, n.HavingClause)
	order := b.orderBy(s, n.SortClause, r.outputs)
	groups := b.groupBy(s, n, r.outputs)
	order, distinct := b.distinct(s, n.DistinctClause, r.outputs, order)
	limit := b.limit(s, n)
	b.checkWindowDefs(s)

	// These are the expressions that see the rows after grouping.
	var late []**tree.Expr
	for i := range r.outputs {
		late = append(late, &r.outputs[i].expr)
	}
	for i := range order {
		late = append(late, &order[i].Expr)
	}
	for i := range distinct {
		late = append(late, &distinct[i])
	}
	if len(s.grouped.List) > 0 || len(n.GroupClause) > 0 || n.HavingClause != nil {
		if len(s.aggregates) > 0 && slices.ContainsFunc(s.all, func(it *item) bool { return it.unlockable == workTable }) {
			b.fail(nowhere, pgerr.InvalidRecursion, "aggregate functions are not allowed in a recursive query's recursive term")
		}
		r.rel, r.unlockable = groups.aggregate(r.rel), "aggregation"
		for _, e := range late {
			*e = groups.rewrite(*e)
		}
		for i, e := range having {
			having[i] = groups.rewrite(e)
		}
		for _, w := range s.windows {
			tree.MapExprs(w, groups.rewrite)
		}
		r.rel = filter(r.rel, having)
	}
	if len(s.windows) > 0 {
		r.rel, r.unlockable = b.addWindows(s, r.rel, order), "window functions"
	}
	b.arrange(r, late, order, distinct)
	for _, it := range s.all {
		r.scans = append(r.scans, it.scans...)
	}
	b.lock(s, r, n.LockingClause)
	r.rel = limited(r.rel, limit, order, n)
	return r
}

// arrange sorts the rows of r and removes duplicates. late holds the places of its outputs and of those keys.
func (b *binder) arrange(r *result, late []**tree.Expr, order []tree.SortKey, distinct []*tree.Expr) {
	outputs, keys := late[:len(r.outputs)], late[len(r.outputs):]
	if slices.ContainsFunc(keys, func(e **tree.Expr) bool { return (*e).Find((*tree.Expr).ReturnsSet) != nil }) {
		r.rel, r.unlockable = b.expandSets(r.rel, late...), "set-returning functions"
	}
	// A key is computed once, for the output too. Other outputs wait until the rows are in order.
	computed := &tree.Compute{Input: r.rel}
	var exprs []*tree.Expr
	for _, key := range keys {
		if (*key).Op != tree.Ref && tree.IndexOf(exprs, *key) < 0 {
			exprs = append(exprs, *key)
			computed.Bindings = append(computed.Bindings, tree.Binding{Column: b.out.ColumnFor("", *key), Expr: *key})
		}
	}
	for _, e := range late {
		if i := tree.IndexOf(exprs, *e); i >= 0 {
			*e = computed.Bindings[i].Column.Ref()
		}
	}
	if r.rel = computed; len(order) > 0 {
		r.rel = &tree.Sort{Input: r.rel, Keys: order}
	}
	if distinct != nil {
		r.rel, r.unlockable = &tree.Distinct{Input: r.rel, Keys: distinct}, "DISTINCT clause"
	}
	r.rel = b.settle(r.rel, outputs...)
}

// settle computes the expressions that return sets or are volatile, and replaces each by its column.
func (b *binder) settle(rel tree.Rel, exprs ...**tree.Expr) tree.Rel {
	computed := &tree.Compute{Input: b.expandSets(rel, exprs...)}
	// A volatile one may change a setting that a stable one reads, so these keep their order.
	if !slices.ContainsFunc(exprs, func(e **tree.Expr) bool { return (*e).Volatile() }) {
		return computed
	}
	for _, e := range exprs {
		if (*e).Volatility() != builtin.Immutable {
			c := b.out.ColumnFor("", *e)
			computed.Bindings, *e = append(computed.Bindings, tree.Binding{Column: c, Expr: *e}), c.Ref()
		}
	}
	return computed
}

// expandSets joins rel to the set-returning calls in expressions, innermost first, and replaces each by its column.
func (b *binder) expandSets(rel tree.Rel, exprs ...**tree.Expr) tree.Rel {
	for {
		round := &tree.Functions{}
		extract := func(e *tree.Expr) *tree.Expr {
			if !e.ReturnsSet() || slices.ContainsFunc(e.Args, func(arg *tree.Expr) bool { return arg.Find((*tree.Expr).ReturnsSet) != nil }) {
				return nil
			}
			i := slices.IndexFunc(round.Calls, func(c tree.FunctionCall) bool { return tree.Equal(c.Expr, e) })
			if i < 0 {
				i = len(round.Calls)
				round.Calls = append(round.Calls, tree.FunctionCall{Expr: e, Columns: []*tree.Column{b.out.ColumnFor(e.Func.Func.Name, e)}})
			}
			return round.Calls[i].Columns[0].Ref()
		}
		for _, e := range exprs {
			*e = (*e).Replace(extract)
		}
		if len(round.Calls) == 0 {
			return rel
		}
		rel = &tree.Join{Left: rel, Right: round, Method: tree.Lateral}
	}
}

// outputOrExpr binds a term of ORDER BY, GROUP BY or DISTINCT ON, which may name or number an output.
func (b *binder) outputOrExpr(s *scope, c clause, node *pg.Node, outputs []output) *tree.Expr {
	found := -1
	if ref := node.GetColumnRef(); len(ref.GetFields()) == 1 && ref.Fields[0].GetString_() != nil {
		name := ref.Fields[0].GetString_().Sval
		for i, o := range outputs {
			if o.name != name || c == inGroupBy && b.localColumn(s, name, ref.Location) != nil {
				continue
			}
			if found >= 0 && !tree.Equal(outputs[found].expr, o.expr) {
				b.fail(ref.Location, pgerr.AmbiguousColumn, "%s %q is ambiguous", c.name, name)
			}
			found = i
		}
	} else if n := node.GetAConst(); n != nil {
		if n.GetIval() == nil {
			b.fail(n.Location, pgerr.SyntaxError, "non-integer constant in %s", c.name)
		}
		if found = int(n.GetIval().Ival) - 1; found < 0 || found >= len(outputs) {
			b.fail(n.Location, pgerr.InvalidColumnReference, "%s position %d is not in select list", c.name, found+1)
		}
	}
	if found < 0 {
		return b.exprIn(s, c, node)
	}
	if b.noting() {
		b.Notes.Terms[node] = found
	}
	outputs[found].expr = b.known(outputs[found].expr)
	return outputs[found].expr
}

func (b *binder) orderBy(s *scope, nodes []*pg.Node, outputs []output) []tree.SortKey {
	c := inSelect
	c.name = "ORDER BY"
	var keys []tree.SortKey
	for _, node := range nodes {
		by := node.GetSortBy()
		keys = append(keys, b.sortKey(b.outputOrExpr(s, c, by.Node, outputs), by))
	}
	return keys
}

// distinct returns the ordering, which DISTINCT ON may extend, and the keys of DISTINCT, if any.
func (b *binder) distinct(s *scope, nodes []*pg.Node, outputs []output, order []tree.SortKey) ([]tree.SortKey, []*tree.Expr) {
	if len(nodes) == 0 {
		return order, nil
	}
	if nodes[0].GetNode() == nil {
		if len(outputs) == 0 {
			b.fail(nowhere, pgerr.SyntaxError, "SELECT DISTINCT must have at least one column")
		}
		for i, o := range outputs {
			outputs[i].expr = b.ordered(o.expr)
		}
		keys := exprsOf(outputs)
		for _, key := range order {
			if tree.IndexOf(keys, key.Expr) < 0 {
				b.fail(location(key.Expr), pgerr.InvalidColumnReference, "for SELECT DISTINCT, ORDER BY expressions must appear in select list")
			}
		}
		return order, keys
	}
	c := inSelect
	c.name = "DISTINCT ON"
	var keys []*tree.Expr
	for _, node := range nodes {
		keys = append(keys, b.ordered(b.outputOrExpr(s, c, node, outputs)))
	}
	leading := slices.IndexFunc(order, func(k tree.SortKey) bool { return tree.IndexOf(keys, k.Expr) < 0 })
	for _, key := range keys {
		switch place := tree.IndexOf(tree.KeyExprs(order), key); {
		case leading >= 0 && (place < 0 || place > leading):
			b.fail(location(key), pgerr.InvalidColumnReference, "SELECT DISTINCT ON expressions must match initial ORDER BY expressions")
		case place < 0:
			order = append(order, tree.SortKey{Expr: key})
		}
	}
	return order, keys
}

// limit returns the LIMIT and OFFSET of n with no input yet, or nil.
func (b *binder) limit(s *scope, n *pg.SelectStmt) *tree.Limit {
	if n.LimitCount == nil && n.LimitOffset == nil {
		return nil
	}
	limit := &tree.Limit{}
	if n.LimitOffset != nil {
		limit.Offset = b.require(b.fixed(s, "OFFSET", n.LimitOffset), types.Int8, "OFFSET")
	}
	if n.LimitCount != nil {
		limit.Count = b.require(b.fixed(s, "LIMIT", n.LimitCount), types.Int8, "LIMIT")
	}
	if n.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES && n.LimitCount.GetAConst().GetIsnull() {
		b.fail(nowhere, pgerr.InvalidRowCountInLimitClause, "row count cannot be null in FETCH FIRST ... WITH TIES clause")
	}
	return limit
}

func limited(rel tree.Rel, limit *tree.Limit, order []tree.SortKey, n *pg.SelectStmt) tree.Rel {
	if limit == nil {
		return rel
	}
	if limit.Input = rel; n.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES {
		limit.Ties = tree.KeyExprs(order)
	}
	return limit
}

// orderResult applies the clauses that follow a set operation or VALUES. Its outputs are columns.
func (b *binder) orderResult(s *scope, n *pg.SelectStmt, r *result) *result {
	if len(n.LockingClause) > 0 {
		b.fail(nowhere, pgerr.FeatureNotSupported, "row locks are not allowed with %s", r.unlockable)
	}
	if len(n.SortClause) == 0 && n.LimitCount == nil && n.LimitOffset == nil {
		return r
	}
	it := &item{}
	for _, o := range r.outputs {
		it.columns = append(it.columns, itemColumn{name: o.name, expr: o.expr})
	}
	if s.items = []*item{s.own(it)}; len(n.ValuesLists) > 0 {
		it.name = "*VALUES*"
	}
	order := b.orderBy(s, n.SortClause, r.outputs)
	for i, key := range order {
		if tree.IndexOf(exprsOf(r.outputs), key.Expr) < 0 && len(n.ValuesLists) == 0 || len(s.grouped.List)+len(s.windows) > 0 {
			b.fail(location(key.Expr), pgerr.FeatureNotSupported, "invalid UNION/INTERSECT/EXCEPT ORDER BY clause")
		}
		r.rel = b.settle(r.rel, &order[i].Expr)
	}
	if len(order) > 0 {
		r.rel = &tree.Sort{Input: r.rel, Keys: order}
	}
	r.rel = limited(r.rel, b.limit(s, n), order, n)
	return r
}

// valuesRows binds the rows of a VALUES list with bind, and checks that they are equally long.
func (b *binder) valuesRows(lists []*pg.Node, bind func(items []*pg.Node) []*tree.Expr) [][]*tree.Expr {
	rows := make([][]*tree.Expr, len(lists))
	for i, list := range lists {
		if rows[i] = bind(list.GetList().GetItems()); len(rows[i]) != len(rows[0]) {
			b.fail(nowhere, pgerr.SyntaxError, "VALUES lists must all be the same length")
		}
	}
	return rows
}

func (b *binder) values(s *scope, lists []*pg.Node) *result {
	s.clause = inValues
	v := &tree.Values{Rows: b.valuesRows(lists, func(items []*pg.Node) []*tree.Expr { return b.expandAll(s, items) })}
	r := &result{rel: v, unlockable: "VALUES"}
	for i := range v.Rows[0] {
		c := b.commonColumn("VALUES", numbered("column", i), v.Rows, i)
		v.Columns, r.outputs = append(v.Columns, c), append(r.outputs, output{c.Name, c.Ref()})
	}
	return r
}

// commonColumn casts expression i of each row to their common type, and returns a column for them.
func (b *binder) commonColumn(construct, name string, rows [][]*tree.Expr, i int) *tree.Column {
	branches := make([]*tree.Expr, len(rows))
	for j, row := range rows {
		branches[j] = row[i]
	}
	c := b.out.ColumnFor(name, b.choice(tree.Coalesce, construct, branches))
	for j, row := range rows {
		row[i] = branches[j]
	}
	return c
}

var lockModes = map[pg.LockClauseStrength]txn.LockMode{
	pg.LockClauseStrength_LCS_FORKEYSHARE:    txn.ForKeyShare,
	pg.LockClauseStrength_LCS_FORSHARE:       txn.ForShare,
	pg.LockClauseStrength_LCS_FORNOKEYUPDATE: txn.ForNoKeyUpdate,
	pg.LockClauseStrength_LCS_FORUPDATE:      txn.ForUpdate,
}

var waitPolicies = map[pg.LockWaitPolicy]txn.Wait{
	pg.LockWaitPolicy_LockWaitSkip:  txn.SkipLocked,
	pg.LockWaitPolicy_LockWaitError: txn.NoWait,
}

// lock applies clauses such as FOR UPDATE.
func (b *binder) lock(s *scope, r *result, clauses []*pg.Node) {
	for _, node := range clauses {
		n := node.GetLockingClause()
		if r.unlockable != "" {
			b.fail(nowhere, pgerr.FeatureNotSupported, "row locks are not allowed with %s", r.unlockable)
		}
		items := s.all
		if len(n.LockedRels) > 0 {
			items = nil
		}
		for _, named := range n.LockedRels {
			items = append(items, b.lockedItem(s, named.GetRangeVar()))
		}
		for _, it := range items {
			switch {
			case it.unlockable != "" && (len(it.scans) > 0 || len(n.LockedRels) > 0):
				b.fail(nowhere, pgerr.FeatureNotSupported, "row locks cannot be applied to %s", it.unlockable)
			case it.nullable && len(it.scans) > 0:
				b.fail(nowhere, pgerr.FeatureNotSupported, "row locks cannot be applied to the nullable side of an outer join")
			case it.access != nil:
				it.access.needs |= catalog.Update
			}
			for _, scan := range it.scans {
				if t := scan.Table; t.Foreign != nil {
					b.unsupported(nowhere, "locking the rows of foreign table %q", t.Name)
				} else if !t.IsTable() {
					b.fail(nowhere, pgerr.WrongObjectType, "cannot lock rows in %s %q", t.Noun(), t.Name)
				}
				b.out.Locks = true
				for _, a := range b.lockers[scan] {
					a.needs |= catalog.Update
				}
				r.rel = &tree.Lock{
					Input: filter(r.rel, b.policies(b.lockers[scan][0], scan.Columns, updatePolicy, false)), Table: scan.Table, Key: b.keyOf(scan),
					RowLock: tree.RowLock{Mode: lockModes[n.Strength], Wait: waitPolicies[n.WaitPolicy]},
				}
			}
		}
	}
}

func (b *binder) lockedItem(s *scope, name *pg.RangeVar) *item {
	if name.Schemaname != "" {
		b.fail(name.Location, pgerr.SyntaxError, "a locking clause must specify unqualified relation names")
	}
	i := slices.IndexFunc(s.all, func(it *item) bool { return it.name == name.Relname })
	if i < 0 {
		b.fail(name.Location, pgerr.UndefinedTable, "relation %q in locking clause not found in FROM clause", name.Relname)
	}
	return s.all[i]
}

// keyOf makes a scan yield the keys of its rows.
func (b *binder) keyOf(scan *tree.Scan) *tree.Expr {
	if scan.Key == nil {
		scan.Key = b.out.Column("key", types.TID, types.NoTypmod)
	}
	return scan.Key.Ref()
}
