package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// changing begins a statement that changes a table. refusal is its error for a materialized view.
func (b *binder) changing(parent *scope, with *pg.WithClause, n *pg.RangeVar, event catalog.Event, refusal pgerr.Code) (*scope, *target) {
	s := parent.child()
	b.with(s, with)
	t := b.target(n, event)
	if t.table.Kind == catalog.KindMaterializedView {
		b.fail(n.Location, refusal, "cannot change materialized view %q", t.table.Name)
	}
	return s, t
}

// returning ends a change. In its RETURNING list the target's name means the new row, in place of the item old.
func (t *target) returning(s *scope, old *item, list []*pg.Node, command string) *result {
	r := &result{rel: s.withCTEs(t.node), command: command, modify: t.node}
	if len(list) == 0 {
		t.checkReadable(command == "MERGE")
		return r
	}
	it, _ := t.expose(t.node.New)
	if t.below == nil {
		it.system = t.returned
	}
	if i := slices.Index(s.items, old); i >= 0 {
		s.items[i] = s.own(it)
	} else {
		s.items = []*item{s.own(it)}
	}
	if r.outputs = t.targets(s, inReturning, list); len(r.outputs) == 0 {
		t.fail(nowhere, pgerr.SyntaxError, "RETURNING must have at least one column")
	}
	t.node.Returning = true
	t.checkReadable(command == "MERGE")
	return r
}

// checkReadable keeps a statement that reads its table from writing a row that it could not read. MERGE may insert one that it does not return.
func (t *target) checkReadable(merge bool) {
	if t.levels()[0].access.needs&catalog.Select == 0 {
		return
	}
	for _, a := range t.node.AllActions() {
		if a.Event == catalog.OnUpdate || a.Event == catalog.OnInsert && (!merge || t.node.Returning) {
			a.Checks = append(a.Checks, t.policyChecks(t.visible(t.node.New, selectPolicy))...)
		}
	}
}

// insertColumns returns the columns that an INSERT lists, or else all of them.
func (t *target) insertColumns(list []*pg.Node) []assignment {
	var columns []assignment
	for _, node := range list {
		a := t.columnNamed(node.GetResTarget())
		if slices.ContainsFunc(columns, func(other assignment) bool {
			return other.column == a.column && (len(a.steps) == 0 || len(other.steps) == 0)
		}) {
			t.fail(a.at, pgerr.DuplicateColumn, "column %q specified more than once", a.column.Name)
		}
		columns = append(columns, a)
	}
	if len(list) == 0 {
		for _, c := range t.relation.LiveColumns() {
			columns = append(columns, assignment{column: c, at: nowhere})
		}
	}
	return columns
}

// pair gives the columns of an INSERT their values. Unless they were listed, there may be fewer values.
func (b *binder) pair(columns []assignment, listed bool, values []*tree.Expr) []assignment {
	if len(values) > len(columns) {
		b.fail(nowhere, pgerr.SyntaxError, "INSERT has more expressions than target columns")
	}
	if listed && len(values) < len(columns) {
		b.fail(columns[len(values)].at, pgerr.SyntaxError, "INSERT has more target columns than expressions")
	}
	paired := slices.Clone(columns[:len(values)])
	for i, value := range values {
		paired[i].value = value
	}
	return paired
}

func (b *binder) insert(parent *scope, n *pg.InsertStmt) *result {
	s, t := b.changing(parent, n.WithClause, n.Relation, catalog.OnInsert, pgerr.WrongObjectType)
	columns, listed := t.insertColumns(n.Cols), len(n.Cols) > 0
	m := t.modify(tree.OneRow())
	values := make([]*tree.Expr, len(t.table.Columns))
	source := n.SelectStmt.GetSelectStmt()
	plain := source.GetWithClause() == nil && len(source.GetSortClause())+len(source.GetLockingClause()) == 0 &&
		source.GetLimitCount() == nil && source.GetLimitOffset() == nil
	switch lists := source.GetValuesLists(); {
	case source == nil:
		values = t.insertedValues(s, nil, n.Override)
	case len(lists) == 0 || !plain:
		r := b.query(s, source)
		m.Input, values = r.rel, t.insertedValues(s, b.pair(columns, listed, exprsOf(r.outputs)), n.Override)
	case len(lists) == 1:
		s.clause = inOneValues
		values = t.insertedValues(s, b.pair(columns, listed, b.valuesOrDefaults(s, lists[0].GetList().GetItems())), n.Override)
		var places []**tree.Expr
		for i := range values {
			if values[i] != nil {
				places = append(places, &values[i])
			}
		}
		m.Input = b.expandSets(m.Input, places...)
	default:
		s.clause = inValues
		rows := &tree.Values{Rows: b.valuesRows(lists, func(items []*pg.Node) []*tree.Expr { return b.valuesOrDefaults(s, items) })}
		for i, row := range rows.Rows {
			row = t.insertedValues(s, b.pair(columns, listed, row), n.Override)
			for place, c := range t.table.Columns {
				if i == 0 && row[place] != nil {
					rows.Columns = append(rows.Columns, b.out.Column(c.Name, c.Type, c.Typmod))
					values[place] = rows.Columns[len(rows.Columns)-1].Ref()
				}
			}
			rows.Rows[i] = slices.DeleteFunc(row, func(e *tree.Expr) bool { return e == nil })
		}
		m.Input = rows
	}
	m.Actions = []*tree.Action{t.insertionOf(values)}
	if n.OnConflictClause != nil {
		m.Conflict = t.onConflict(s, n.OnConflictClause)
	}
	return t.returning(s, nil, n.ReturningList, "INSERT")
}

func (t *target) onConflict(parent *scope, n *pg.OnConflictClause) *tree.Conflict {
	updates := n.Action == pg.OnConflictAction_ONCONFLICT_UPDATE
	if updates && n.Infer == nil {
		t.check(n.Location, pgerr.New(pgerr.SyntaxError, "ON CONFLICT DO UPDATE requires inference specification or constraint name").
			WithHint("For example, ON CONFLICT (column_name)."))
	}
	if t.scan == nil {
		t.unsupported(n.Location, "ON CONFLICT on a view with an INSTEAD OF trigger")
	}
	c := &tree.Conflict{Arbiters: t.arbiters(n.Infer)}
	if updates {
		c.Existing, c.Excluded = t.tableColumns(t.table), t.tableColumns(t.table)
		existing, _ := t.expose(c.Existing)
		excluded, _ := t.expose(c.Excluded)
		excluded.name, excluded.aliased = "excluded", true
		s := scopeOf(parent, existing, excluded)
		c.Update = t.updating(s, n.TargetList, c.Existing)
		c.Update.When = tree.Test(tree.And, t.conditions(s, inWhere, n.WhereClause)...)
		c.Update.Checks = append(c.Update.Checks, t.policyChecks(t.visible(c.Existing, updatePolicy))...)
		c.Update.Checks = append(c.Update.Checks, t.policyChecks(t.visible(c.Existing, selectPolicy))...)
	}
	if len(c.Arbiters) == 0 && n.Infer != nil {
		t.fail(nowhere, pgerr.InvalidColumnReference, "there is no unique or exclusion constraint matching the ON CONFLICT specification")
	}
	if slices.ContainsFunc(c.Arbiters, func(x *catalog.Index) bool { return x.Deferrable }) {
		t.fail(nowhere, pgerr.ObjectNotInPrerequisiteState, "ON CONFLICT does not support deferrable unique constraints as arbiters")
	}
	if n.Infer == nil {
		c.Arbiters = nil // A partition may have unique indexes of its own.
	}
	return c
}

// arbiters returns the unique indexes whose conflicts a clause is about.
func (t *target) arbiters(n *pg.InferClause) []*catalog.Index {
	if name := n.GetConname(); name != "" {
		c := t.table.Constraint(name)
		if c == nil {
			t.fail(n.Location, pgerr.UndefinedObject, "constraint %q for table %q does not exist", name, t.table.Name)
		}
		if c.Kind != catalog.PrimaryKey && c.Kind != catalog.Unique {
			t.fail(n.Location, pgerr.WrongObjectType, "constraint in ON CONFLICT clause has no associated index")
		}
		for _, num := range c.Columns {
			t.levels()[0].access.touch(catalog.Select, num)
		}
		return []*catalog.Index{t.table.Index(c.Index)}
	}
	it, _ := t.expose(t.columns)
	s := scopeOf(nil, it)
	var keys []*tree.Expr
	for _, node := range n.GetIndexElems() {
		elem := node.GetIndexElem()
		if elem.Ordering != pg.SortByDir_SORTBY_DEFAULT || elem.NullsOrdering != pg.SortByNulls_SORTBY_NULLS_DEFAULT {
			t.fail(n.Location, pgerr.InvalidColumnReference, "an ordering is not allowed in ON CONFLICT clause")
		}
		expr := elem.Expr
		if expr == nil {
			expr = pg.MakeColumnRefNode([]*pg.Node{pg.MakeStrNode(elem.Name)}, n.Location)
		}
		keys = append(keys, t.exprIn(s, inIndex, expr))
	}
	known := t.conditions(s, inIndex, n.GetWhereClause())
	var arbiters []*catalog.Index
	for _, index := range t.scan.Indexes {
		have := tree.KeyExprs(index.Keys)
		matches := n == nil || subset(have, keys) && subset(keys, have) && (index.Predicate == nil || tree.Implies(known, index.Predicate))
		if index.Unique && matches {
			arbiters = append(arbiters, index.Index)
		}
	}
	return arbiters
}

func subset(some, all []*tree.Expr) bool {
	return !slices.ContainsFunc(some, func(e *tree.Expr) bool { return tree.IndexOf(all, e) < 0 })
}

// matching binds the rows that an UPDATE or DELETE changes.
func (t *target) matching(s *scope, command byte, from []*pg.Node, where *pg.Node) *item {
	rel, it := t.rows(command)
	s.items, it.forbidden = []*item{s.own(it)}, true
	rel = t.from(s, rel, from)
	it.forbidden = false
	if n := where.GetCurrentOfExpr(); n != nil {
		t.currentOf(s, n)
		where = nil
	}
	repeats := tree.NoRepeats
	if len(from) > 0 {
		repeats = tree.SkipRepeats
	}
	t.change(rel, repeats).Input = &tree.Filter{Input: rel, Conditions: t.conditions(s, inWhere, where)}
	return it
}

// finishMatching locks the rows, once it is known what the statement does with them.
func (t *target) finishMatching() {
	where := t.node.Input.(*tree.Filter)
	where.Input = t.readable(where.Input)
	t.lock()
}

func (b *binder) update(parent *scope, n *pg.UpdateStmt) *result {
	s, t := b.changing(parent, n.WithClause, n.Relation, catalog.OnUpdate, pgerr.WrongObjectType)
	it := t.matching(s, updatePolicy, n.FromClause, n.WhereClause)
	t.node.Actions = []*tree.Action{t.updating(s, n.TargetList, t.columns)}
	r := t.returning(s, it, n.ReturningList, "UPDATE")
	t.finishMatching()
	return r
}

func (b *binder) delete(parent *scope, n *pg.DeleteStmt) *result {
	s, t := b.changing(parent, n.WithClause, n.Relation, catalog.OnDelete, pgerr.WrongObjectType)
	it := t.matching(s, deletePolicy, n.UsingClause, n.WhereClause)
	t.node.Actions = []*tree.Action{t.deletion()}
	r := t.returning(s, it, n.ReturningList, "DELETE")
	t.finishMatching()
	return r
}

var mergeEvents = map[pg.CmdType]catalog.Event{
	pg.CmdType_CMD_INSERT: catalog.OnInsert,
	pg.CmdType_CMD_UPDATE: catalog.OnUpdate,
	pg.CmdType_CMD_DELETE: catalog.OnDelete,
}

func (b *binder) merge(parent *scope, n *pg.MergeStmt) *result {
	if n.WithClause.GetRecursive() {
		b.fail(nowhere, pgerr.SyntaxError, "WITH RECURSIVE is not supported for MERGE statement")
	}
	join := &tree.Join{Kind: b.mergeJoin(n.MergeWhenClauses)}
	var events catalog.Event
	for _, node := range n.MergeWhenClauses {
		events |= mergeEvents[node.GetMergeWhenClause().CommandType]
	}
	s, t := b.changing(parent, n.WithClause, n.Relation, events, pgerr.FeatureNotSupported)
	for _, event := range mergeEvents {
		if t.scan == nil && events&event != 0 && !t.table.HasTrigger(catalog.InsteadOf, event) {
			b.unsupported(nowhere, "MERGE into a view that has INSTEAD OF triggers for only some of its actions")
		}
	}
	var it *item
	join.Right, it = t.rows(selectPolicy)
	s.own(it)
	present := b.out.Column("source", types.Bool, types.NoTypmod)
	join.Left = &tree.Compute{Input: b.from(s, nil, []*pg.Node{n.SourceRelation}), Bindings: []tree.Binding{{Column: present, Expr: tree.Bool(true)}}}
	source := s.items
	b.checkNames(source, []*item{it})
	s.items = append(slices.Clip(source), it)
	join.On = b.conditions(s, inJoin, n.JoinCondition)
	m := t.change(join, tree.RefuseRepeats)
	for _, node := range n.MergeWhenClauses {
		when := node.GetMergeWhenClause()
		visible, match := s.items, []*tree.Expr{nullTest(m.Key, false), nullTest(present.Ref(), false)}
		switch when.MatchKind {
		case pg.MergeMatchKind_MERGE_WHEN_NOT_MATCHED_BY_TARGET:
			visible, match = source, []*tree.Expr{nullTest(m.Key, true)}
		case pg.MergeMatchKind_MERGE_WHEN_NOT_MATCHED_BY_SOURCE:
			visible, match = []*item{it}, []*tree.Expr{nullTest(present.Ref(), true)}
		}
		s.seeing(visible, func() {
			match = append(match, b.conditions(s, inMergeWhen, when.Condition)...)
			action := t.mergeWhen(s, when)
			action.When, m.Actions = tree.Test(tree.And, match...), append(m.Actions, action)
		})
	}
	t.lock()
	s.merge = m
	return t.returning(s, it, n.ReturningList, "MERGE")
}

// mergeJoin returns the join of source to target that yields the rows that the clauses need.
func (b *binder) mergeJoin(clauses []*pg.Node) tree.JoinKind {
	final := map[pg.MergeMatchKind]bool{}
	for _, node := range clauses {
		when := node.GetMergeWhenClause()
		if final[when.MatchKind] {
			b.fail(nowhere, pgerr.SyntaxError, "unreachable WHEN clause specified after unconditional WHEN clause")
		}
		final[when.MatchKind] = when.Condition == nil
	}
	_, loneSource := final[pg.MergeMatchKind_MERGE_WHEN_NOT_MATCHED_BY_TARGET]
	_, loneTarget := final[pg.MergeMatchKind_MERGE_WHEN_NOT_MATCHED_BY_SOURCE]
	switch {
	case loneSource && loneTarget:
		return tree.Full
	case loneSource:
		return tree.Left
	case loneTarget:
		return tree.Right
	}
	return tree.Inner
}

func (t *target) mergeWhen(s *scope, n *pg.MergeWhenClause) *tree.Action {
	var (
		action  *tree.Action
		command byte
	)
	switch n.CommandType {
	case pg.CmdType_CMD_INSERT:
		s.clause = inValues
		return t.insertion(s, t.pair(t.insertColumns(n.TargetList), len(n.TargetList) > 0, t.valuesOrDefaults(s, n.Values)), n.Override)
	case pg.CmdType_CMD_UPDATE:
		action, command = t.updating(s, n.TargetList, t.columns), updatePolicy
	case pg.CmdType_CMD_DELETE:
		action, command = t.deletion(), deletePolicy
	default:
		t.access.needs |= catalog.Select
		return &tree.Action{}
	}
	action.Checks = append(action.Checks, t.policyChecks(t.visible(t.columns, command))...)
	return action
}

// mergeAction binds merge_action().
func (b *binder) mergeAction(s *scope, at int32) *tree.Expr {
	for ; s != nil; s = s.parent {
		if m := s.merge; m != nil {
			return b.verbOf(m)
		}
	}
	b.fail(at, pgerr.SyntaxError, "MERGE_ACTION() can only be used in the RETURNING list of a MERGE command")
	return nil
}
