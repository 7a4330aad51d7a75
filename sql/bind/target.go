package bind

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A target is the relation that a statement changes: a table, or a view that leads to one.
type target struct {
	*binder
	relation *catalog.Relation
	access   *access
	alias    *pg.Alias
	*base
	// node is the change, once it is made.
	node *tree.Modify

	// For a view, below is what its query reads, and sources has the column of that behind each of its own, or nil.
	below   *target
	query   *pg.SelectStmt
	sources []*catalog.Column
}

// A base is what takes the changes in the end: a table, or a view whose triggers act instead.
type base struct {
	table   *catalog.Relation
	columns []*tree.Column
	// scan reads a table, and is nil for a view.
	scan   *tree.Scan
	system func(name string) *tree.Expr
	key    *tree.Expr
}

// An assignment gives a value to a column, or to the part of it that steps lead to.
type assignment struct {
	column *catalog.Column
	steps  []*pg.Node
	value  *tree.Expr // nil for DEFAULT
	at     int32
}

var verbs = map[catalog.Event]string{catalog.OnInsert: "insert into", catalog.OnUpdate: "update", catalog.OnDelete: "delete from"}

func (b *binder) target(n *pg.RangeVar, event catalog.Event) *target {
	t := b.targetOf(b.open(n, txn.RowExclusive), event)
	t.alias = n.Alias
	return t
}

func (b *binder) targetOf(r *catalog.Relation, event catalog.Event) *target {
	b.out.Writes = true
	t := &target{binder: b, relation: r, access: b.access(r, 0)}
	switch {
	case r.Kind == catalog.KindSequence:
		b.fail(nowhere, pgerr.WrongObjectType, "cannot change sequence %q", r.Name)
	case r.Foreign != nil:
		b.unsupported(nowhere, "changing the rows of foreign table %q", r.Name)
	case r.Virtual:
		b.fail(nowhere, pgerr.InsufficientPrivilege, "permission denied for %s %s", r.Noun(), r.Name)
	case !b.ignoreTriggers && r.HasTrigger(catalog.InsteadOf, event):
		t.base = &base{table: r, columns: b.tableColumns(r)}
	case r.Kind == catalog.KindView:
		t.throughView(event)
	default:
		scan := b.newScan(r, "")
		t.base = &base{table: r, columns: scan.Columns, scan: scan, system: b.scanned(scan)}
	}
	return t
}

// throughView finds the relation and the columns that a simple view shows.
func (t *target) throughView(event catalog.Event) {
	r := t.relation
	defer t.inside(r)()
	q := t.viewQuery(r)
	refuse := func() {
		t.check(nowhere, pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot %s view %q", cmp.Or(verbs[event], "merge into"), r.Name).
			WithDetail("Only a view that selects plain rows from one table or view is automatically updatable."))
	}
	if len(q.FromClause) != 1 || q.FromClause[0].GetRangeVar() == nil || q.WithClause != nil || q.HavingClause != nil ||
		len(q.DistinctClause)+len(q.GroupClause) > 0 || q.LimitCount != nil || q.LimitOffset != nil {
		refuse()
	}
	from := q.FromClause[0].GetRangeVar()
	if below := t.open(from, txn.RowExclusive); below.Virtual || !below.IsTable() && below.Kind != catalog.KindView {
		refuse()
	}
	t.query, t.below = q, t.target(from, event)
	t.base = t.below.base
	it, _ := t.below.expose(t.columns)
	s := scopeOf(nil, it)
	for _, o := range t.targets(s, inSelect, q.TargetList) {
		if o.expr.Find((*tree.Expr).ReturnsSet) != nil || len(s.grouped.List)+len(s.windows) > 0 {
			refuse()
		}
		var source *catalog.Column
		if i := slices.IndexFunc(it.columns, func(c itemColumn) bool { return c.expr.Op == tree.Ref && tree.Equal(c.expr, o.expr) }); i >= 0 {
			source = t.below.relation.Columns[it.columns[i].num-1]
		}
		t.sources = append(t.sources, source)
	}
	if event != catalog.OnDelete && !slices.ContainsFunc(t.sources, func(c *catalog.Column) bool { return c != nil }) {
		refuse()
	}
}

// expose names a row of the table as the statement sees it. It also returns the condition of each
// view on the way, from the bottom up.
func (t *target) expose(columns []*tree.Column) (*item, []*tree.Expr) {
	if t.below == nil {
		it := tableItem(t.access, columns)
		t.rename(it, t.alias)
		return it, nil
	}
	defer t.inside(t.relation)()
	below, conditions := t.below.expose(columns)
	s := scopeOf(nil, below)
	outputs := t.targets(s, inSelect, t.query.TargetList)
	t.fitView(t.relation, outputs)
	it := &item{}
	for _, o := range outputs[:len(t.relation.Columns)] {
		it.columns = append(it.columns, itemColumn{name: o.name, expr: o.expr})
	}
	t.rename(viewItem(t.access, it), t.alias)
	return it, append(conditions, tree.Test(tree.And, t.conditions(s, inWhere, t.query.WhereClause)...))
}

// levels lists the table and the views above it, from the bottom up.
func (t *target) levels() []*target {
	if t.below == nil {
		return []*target{t}
	}
	return append(t.below.levels(), t)
}

// rows returns the rows that a command may change, and their item.
func (t *target) rows(command byte) (tree.Rel, *item) {
	var rel tree.Rel
	if t.scan != nil {
		rel, t.key, t.scan.Alias = t.unexpired(t.scan), t.keyOf(t.scan), t.alias.GetAliasname()
	} else {
		// A view's rows have no keys, but MERGE tells by the key whether there is a row.
		key := t.out.Column("key", types.Bytea, types.NoTypmod)
		shown, it := t.view(&access{relation: t.table})
		renamed := &tree.Compute{Input: shown, Bindings: []tree.Binding{{Column: key, Expr: tree.Constant(types.Bytea, types.NewText(""))}}}
		for i, c := range t.columns {
			renamed.Bindings = append(renamed.Bindings, tree.Binding{Column: c, Expr: it.columns[i].expr})
		}
		rel, t.key = renamed, key.Ref()
	}
	it, conditions := t.expose(t.columns)
	if t.below == nil {
		it.system = t.system
	}
	return filter(rel, append(t.visible(t.columns, command), conditions...)), it
}

// visible returns what policies require of an existing row for a command.
func (t *target) visible(columns []*tree.Column, command byte) []*tree.Expr {
	return t.policies(t.levels()[0].access, columns, command, false)
}

// readable adds to rel the policies for reading, if the statement has read the table's columns.
func (t *target) readable(rel tree.Rel) tree.Rel {
	if t.levels()[0].access.needs&catalog.Select == 0 {
		return rel
	}
	return filter(rel, t.visible(t.columns, selectPolicy))
}

func (t *target) modify(input tree.Rel) *tree.Modify {
	t.node = &tree.Modify{Input: input, Table: t.table, New: t.tableColumns(t.table)}
	return t.node
}

// change is modify for an input that has rows of the table, which it locks.
func (t *target) change(input tree.Rel, repeats tree.Repeats) *tree.Modify {
	m := t.modify(input)
	m.Key, m.Repeats, m.Old = t.key, repeats, make([]*tree.Expr, len(t.columns))
	for i, c := range t.columns {
		if c != nil {
			m.Old[i] = c.Ref()
		}
	}
	return m
}

// lock puts under the change the weakest lock that serves its actions.
func (t *target) lock() {
	m := t.node
	if t.scan == nil {
		m.Repeats = tree.NoRepeats
		return
	}
	lock := &tree.Lock{Input: m.Input, Table: t.table, Key: m.Key}
	lock.Mode, lock.KeepChanged = txn.ForNoKeyUpdate, m.Repeats == tree.RefuseRepeats
	for _, a := range m.Actions {
		switch a.Event {
		case catalog.OnDelete:
			lock.Mode = txn.ForUpdate
		case catalog.OnUpdate:
			lock.Mode = max(lock.Mode, table.UpdateLock(t.table, a.Assigned()))
		}
	}
	m.Input = lock
}

// columnNamed finds the column that an INSERT or UPDATE assigns to.
func (t *target) columnNamed(n *pg.ResTarget) assignment {
	c := t.relation.Column(n.Name)
	if c == nil {
		t.fail(n.Location, pgerr.UndefinedColumn, "column %q of relation %q does not exist", n.Name, t.relation.Name)
	}
	return assignment{column: c, steps: n.Indirection, at: n.Location}
}

// lower restates assignments in terms of the table. On the way it notes the privilege
// that they need, and fills in the defaults of views.
func (t *target) lower(assignments []assignment, privilege catalog.Privilege) []assignment {
	t.access.needs |= privilege
	for _, a := range assignments {
		t.access.touch(privilege, a.column.Num)
	}
	if t.below == nil {
		return assignments
	}
	assignments = slices.Clone(assignments)
	for _, c := range t.relation.Columns {
		if privilege == catalog.Insert && c.Default != nil && !slices.ContainsFunc(assignments, func(a assignment) bool { return a.column == c }) {
			assignments = append(assignments, assignment{column: c, at: nowhere})
		}
	}
	for i, a := range assignments {
		if a.value == nil && a.column.Default != nil {
			assignments[i].value = t.defaultOf(a.column)
		}
		if assignments[i].column = t.sources[a.column.Num-1]; assignments[i].column == nil {
			t.fail(nowhere, pgerr.FeatureNotSupported, "cannot assign to column %q of view %q", a.column.Name, t.relation.Name)
		}
	}
	return t.below.lower(assignments, privilege)
}

// values combines assignments into a value for each column. old gives what an assignment to a part starts from.
func (t *target) values(s *scope, assignments []assignment, old func(*catalog.Column) *tree.Expr) []*tree.Expr {
	values, whole := make([]*tree.Expr, len(t.table.Columns)), map[int]bool{}
	for _, a := range assignments {
		c, i := a.column, a.column.Num-1
		if wasWhole, again := whole[i]; again && (wasWhole || len(a.steps) == 0) {
			t.fail(a.at, pgerr.SyntaxError, "multiple assignments to same column %q", c.Name)
		}
		whole[i] = len(a.steps) == 0
		switch {
		case a.value == nil && len(a.steps) > 0:
			t.fail(a.at, pgerr.FeatureNotSupported, "cannot set an array element or a subfield to DEFAULT")
		case a.value == nil:
			if values[i] = t.defaultOf(c); values[i] == nil {
				values[i] = null(c.Type)
			}
		case c.Generated:
			t.check(a.at, pgerr.New(pgerr.GeneratedAlways, "column %q can only be set to DEFAULT", c.Name).
				WithDetail("Column %q is a generated column.", c.Name))
		case values[i] == nil:
			values[i] = t.store(s, c.Name, old(c), a.steps, a.value)
		default:
			// A domain is checked once, when all parts are in place.
			if values[i].Op == tree.Cast && values[i].Type.Domain != nil {
				partial := *values[i].Args[0]
				partial.Type = c.Type
				values[i] = &partial
			}
			values[i] = t.store(s, c.Name, values[i], a.steps, a.value)
		}
	}
	return values
}

func (t *target) refuseIdentity(a assignment) {
	if a.value != nil && a.column.Identity == catalog.IdentityAlways && !t.Replicating {
		t.check(a.at, pgerr.New(pgerr.GeneratedAlways, "cannot give column %q a non-DEFAULT value", a.column.Name).
			WithDetail("Column %q is an identity column defined as GENERATED ALWAYS.", a.column.Name))
	}
}

// insertedValues returns a value for each column of the table, or nil where it is a plain NULL.
func (t *target) insertedValues(s *scope, assignments []assignment, override pg.OverridingKind) []*tree.Expr {
	assignments = t.lower(assignments, catalog.Insert)
	for i, a := range assignments {
		if override == pg.OverridingKind_OVERRIDING_USER_VALUE && a.column.Identity != 0 {
			assignments[i].value = nil
		} else if override != pg.OverridingKind_OVERRIDING_SYSTEM_VALUE {
			t.refuseIdentity(a)
		}
	}
	return t.values(s, assignments, func(c *catalog.Column) *tree.Expr {
		return &tree.Expr{Op: tree.Const, Type: c.Type, Typmod: c.Typmod}
	})
}

// insertionOf returns the action that inserts values, and the defaults of the columns that have none.
func (t *target) insertionOf(values []*tree.Expr) *tree.Action {
	for i, c := range t.table.Columns {
		if values[i] == nil {
			values[i] = t.defaultOf(c)
		}
	}
	return &tree.Action{Event: catalog.OnInsert, Values: values, Checks: t.checks(insertPolicy)}
}

func (t *target) insertion(s *scope, assignments []assignment, override pg.OverridingKind) *tree.Action {
	return t.insertionOf(t.insertedValues(s, assignments, override))
}

// updating binds a SET list. old is the row that it changes.
func (t *target) updating(s *scope, list []*pg.Node, old []*tree.Column) *tree.Action {
	action := &tree.Action{Event: catalog.OnUpdate, Checks: t.checks(updatePolicy)}
	s.clause = inUpdate
	var (
		assignments []assignment
		row         []*tree.Expr
	)
	for _, node := range list {
		n := node.GetResTarget()
		a := t.columnNamed(n)
		if multiple := n.Val.GetMultiAssignRef(); multiple == nil {
			a.value = t.valueOrDefault(s, n.Val)
		} else {
			if multiple.Colno == 1 {
				row = t.assignedRow(s, multiple, action)
			}
			a.value = row[multiple.Colno-1]
		}
		assignments = append(assignments, a)
	}
	assignments = t.lower(assignments, catalog.Update)
	for _, a := range assignments {
		t.refuseIdentity(a)
	}
	action.Values = t.values(s, assignments, func(c *catalog.Column) *tree.Expr { return old[c.Num-1].Ref() })
	return action
}

func (b *binder) valueOrDefault(s *scope, node *pg.Node) *tree.Expr {
	if node.GetSetToDefault() != nil {
		return nil
	}
	return b.expr(s, node)
}

// valuesOrDefaults binds a row of VALUES, with nil for DEFAULT.
func (b *binder) valuesOrDefaults(s *scope, nodes []*pg.Node) []*tree.Expr {
	row := make([]*tree.Expr, 0, len(nodes))
	for _, node := range nodes {
		if outputs, ok := b.expand(s, node); ok {
			row = append(row, exprsOf(outputs)...)
		} else {
			row = append(row, b.valueOrDefault(s, node))
		}
	}
	return row
}

// assignedRow binds the right side of SET (a, b) = ....
func (b *binder) assignedRow(s *scope, n *pg.MultiAssignRef, action *tree.Action) []*tree.Expr {
	var row []*tree.Expr
	if sub := n.Source.GetSubLink(); sub.GetSubLinkType() == pg.SubLinkType_EXPR_SUBLINK {
		r := b.subquery(s, sub.Subselect, sub.Location)
		value := scalar(r, recordOf(exprsOf(r.outputs)), sub.Location)
		c := b.out.ColumnFor("", value)
		action.Shared, row = append(action.Shared, tree.Binding{Column: c, Expr: value}), exprsOf(b.fields(c.Ref()))
	} else if written := n.Source.GetRowExpr(); written != nil {
		row = b.valuesOrDefaults(s, written.Args)
	} else {
		b.fail(nowhere, pgerr.FeatureNotSupported, "source for a multiple-column UPDATE item must be a sub-SELECT or ROW() expression")
	}
	if len(row) != int(n.Ncolumns) {
		b.fail(nowhere, pgerr.SyntaxError, "number of columns does not match number of values")
	}
	return row
}

func (t *target) deletion() *tree.Action {
	for _, level := range t.levels() {
		level.access.needs |= catalog.Delete
	}
	return &tree.Action{Event: catalog.OnDelete}
}

func (t *target) policyChecks(conditions []*tree.Expr) []tree.Check {
	var checks []tree.Check
	for _, e := range conditions {
		failure := pgerr.New(pgerr.InsufficientPrivilege, "new row violates row-level security policy for table %q", t.table.Name)
		checks = append(checks, tree.Check{Condition: e, Failure: failure, Early: true})
	}
	return checks
}

// checks returns what policies and WITH CHECK OPTION require of a new row.
func (t *target) checks(command byte) []tree.Check {
	levels := t.levels()
	checks := t.policyChecks(t.policies(levels[0].access, t.node.New, command, true))
	if len(levels) == 1 {
		return checks
	}
	_, conditions := t.expose(t.node.New)
	cascaded := false
	for i, view := range slices.Backward(levels[1:]) {
		mode := view.relation.Option("check_option")
		if cascaded = cascaded || mode == "cascaded"; cascaded || mode == "local" {
			failure := pgerr.New(pgerr.WithCheckOptionViolation, "new row violates check option for view %q", view.relation.Name)
			checks = slices.Insert(checks, 0, tree.Check{Condition: conditions[i], Failure: failure})
		}
	}
	return checks
}
