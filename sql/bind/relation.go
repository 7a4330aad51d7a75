package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

func (b *binder) open(n *pg.RangeVar, mode txn.ObjectMode) *catalog.Relation {
	b.checkDatabase(n.Location, n.Catalogname)
	name := catalog.Name{Schema: n.Schemaname, Name: n.Relname}
	r, err := b.Catalog.Relation(b.Ctx, name, mode)
	if pgerr.Is(err, pgerr.InvalidSchemaName) {
		err = catalog.UndefinedRelation(name)
	}
	b.check(n.Location, err)
	if b.noting() {
		b.Notes.Relations[n] = r
	}
	if r.Kind == catalog.KindComposite {
		b.fail(n.Location, pgerr.WrongObjectType, "cannot open relation %q", r.Name)
	}
	if r.Kind == catalog.KindView && !r.Virtual && b.Notes == nil && b.Catalog.Guards().Views {
		b.fail(nowhere, pgerr.ObjectNotInPrerequisiteState, "access to non-system view %q is restricted", r.Name)
	}
	return r
}

func (b *binder) rangeVar(s *scope, n *pg.RangeVar) (tree.Rel, *item) {
	if c := s.findCTE(n.Relname); c != nil && n.Schemaname == "" {
		return b.readCTE(c, n.Location)
	}
	if param := b.Tables[n.Relname]; param > 0 && n.Schemaname == "" && b.stored == 0 {
		unnest := []*pg.Node{pg.MakeStrNode("pg_catalog"), pg.MakeStrNode("unnest")}
		call := pg.MakeFuncCallNode(unnest, []*pg.Node{pg.MakeParamRefNode(int32(param), n.Location)}, n.Location)
		rel, it := b.rangeFunction(s, &pg.RangeFunction{Functions: []*pg.Node{pg.MakeListNode([]*pg.Node{call, {}})}})
		it.name = n.Relname
		return rel, it
	}
	mode := txn.AccessShare
	if s.locking {
		mode = txn.RowShare
	}
	r := b.open(n, mode)
	access := b.access(r, catalog.Select)
	if r.Kind == catalog.KindView && !r.Virtual {
		return b.view(access)
	}
	scan := b.newScan(r, n.Alias.GetAliasname())
	it := tableItem(access, scan.Columns)
	if !r.Virtual {
		it.system = b.scanned(scan)
	}
	if r.Foreign != nil {
		scan.Remote = &tree.Remote{Query: foreign.Query{Table: r, Schema: b.Catalog.NameOf(r.Parent)}, Role: access.role}
	}
	if r.Foreign != nil && b.Notes == nil && b.Catalog.Guards().Foreign {
		b.fail(nowhere, pgerr.ObjectNotInPrerequisiteState, "access to non-system foreign table is restricted")
	}
	if !r.Virtual || r.Foreign != nil {
		it.scans, b.lockers[scan] = []*tree.Scan{scan}, append(b.lockers[scan], access)
	}
	return filter(b.unexpired(scan), b.policies(access, scan.Columns, selectPolicy, false)), it
}

// unexpired leaves out the rows of a scan whose expire_at has come.
func (b *binder) unexpired(scan *tree.Scan) tree.Rel {
	if scan.Table.ExpireAt == 0 || b.Notes != nil {
		return scan
	}
	at := scan.Columns[scan.Table.ExpireAt-1]
	later := b.predicate(">", at.Ref(), b.builtin("pg_expiry_time", nowhere), nowhere)
	return filter(scan, []*tree.Expr{tree.Test(tree.Or, nullTest(at.Ref(), true), later)})
}

// tableSample keeps each row by chance, whichever the method: rows are not stored in pages.
func (b *binder) tableSample(s *scope, n *pg.RangeTableSample) (tree.Rel, *item) {
	rel, it := b.rangeVar(s, n.Relation.GetRangeVar())
	switch method := lastName(n.Method); {
	case it.relation == nil || it.relation.Kind == catalog.KindView || it.relation.Foreign != nil:
		b.fail(n.Location, pgerr.FeatureNotSupported, "TABLESAMPLE clause can only be applied to tables and materialized views")
	case method != "bernoulli" && method != "system":
		b.fail(n.Location, pgerr.UndefinedObject, "tablesample method %s does not exist", method)
	case len(n.Args) != 1:
		b.fail(n.Location, pgerr.InvalidTablesampleArgument, "tablesample method %s requires 1 argument, not %d", method, len(n.Args))
	case n.Repeatable != nil:
		b.unsupported(n.Location, "TABLESAMPLE with REPEATABLE")
	}
	percent := b.require(b.exprIn(s, clause{name: "TABLESAMPLE"}, n.Args[0]), types.Float8, "TABLESAMPLE")
	draw := b.operator("*", b.builtin("random", n.Location), integer(100), n.Location)
	return filter(rel, []*tree.Expr{b.predicate("<", draw, percent, n.Location)}), it
}

// tableColumns returns new columns for those of r, with nil for the dropped ones.
func (b *binder) tableColumns(r *catalog.Relation) []*tree.Column {
	columns := make([]*tree.Column, len(r.Columns))
	for i, c := range r.Columns {
		if !c.Dropped {
			column := b.out.Column(c.Name, c.Type, c.Typmod)
			column.Collation, column.Table, column.Num = c.Collated(), r, c.Num
			columns[i] = column
		}
	}
	return columns
}

// rowItem names the columns of a row of r, for an expression that needs no privilege on it.
func rowItem(r *catalog.Relation, columns []*tree.Column) *item {
	it := &item{name: r.Name, relation: r, rowType: r.RowType}
	for _, c := range columns {
		if c != nil {
			it.columns = append(it.columns, itemColumn{name: c.Name, expr: c.Ref(), num: c.Num})
		}
	}
	return it
}

func tableItem(a *access, columns []*tree.Column) *item {
	return a.guard(rowItem(a.relation, columns))
}

// guard makes each use of a column of it count as a read in a.
func (a *access) guard(it *item) *item {
	it.access = a
	for i := range it.columns {
		it.columns[i].source = a
	}
	return it
}

// scopeOf returns a level that has only the given items.
func scopeOf(parent *scope, items ...*item) *scope {
	s := &scope{parent: parent, items: items}
	for _, it := range items {
		s.own(it)
	}
	return s
}

func (b *binder) newScan(r *catalog.Relation, alias string) *tree.Scan {
	scan := &tree.Scan{Table: r, Alias: alias, Columns: b.tableColumns(r)}
	if r.Kind == catalog.KindTable && !r.Virtual {
		for _, member := range b.Catalog.Family(r) {
			if member.OID != r.OID {
				scan.FamilyRows += member.EstimateRows()
			}
		}
	}
	for _, index := range r.Indexes {
		if index.Scannable() {
			scan.Indexes = append(scan.Indexes, b.index(r, index, scan.Columns))
		} else if index.Storage != 0 {
			scan.Inverted = append(scan.Inverted, b.index(r, index, scan.Columns))
		}
	}
	return scan
}

func (b *binder) index(r *catalog.Relation, index *catalog.Index, columns []*tree.Column) *tree.Index {
	out := &tree.Index{Index: index}
	// A scan only matches the expressions. It is writers who evaluate them.
	defer func(was bool) { b.Unchecked = was }(b.Unchecked)
	b.Unchecked = true
	stored := func(e *catalog.Expr) *tree.Expr {
		return b.storedExpr(scopeOf(nil, rowItem(r, columns)), inIndex, e.SQL)
	}
	for _, k := range index.Keys {
		key := tree.SortKey{Order: k.Order}
		if k.Expr != nil {
			key.Expr = stored(k.Expr)
		} else {
			key.Expr = columns[k.Column-1].Ref()
		}
		if key.Collation.Bytewise() {
			key.Collation = nil
		}
		out.Keys = append(out.Keys, key)
	}
	if index.Predicate != nil {
		out.Predicate = b.implicit(stored(index.Predicate), types.Bool)
	}
	return out
}

// inside binds, until the result is called, text that belongs to r.
func (b *binder) inside(r *catalog.Relation) (end func()) {
	if slices.Contains(b.expanding, r.OID) {
		b.fail(nowhere, pgerr.InvalidObjectDefinition, "infinite recursion detected in the definition of relation %q", r.Name)
	}
	role, leave := b.role, b.Catalog.ReadStored()
	b.expanding = append(b.expanding, r.OID)
	b.stored++
	if r.Kind == catalog.KindView {
		b.role = r.Owner
		if r.SecurityInvoker() {
			b.role = b.Catalog.User()
		}
	}
	return func() {
		b.expanding, b.role = b.expanding[:len(b.expanding)-1], role
		b.stored--
		leave()
	}
}

func (b *binder) viewQuery(r *catalog.Relation) *pg.SelectStmt {
	node, err := storedQueries.get(r.Query.SQL, parse.One)
	b.check(nowhere, err)
	return node.GetSelectStmt()
}

func (b *binder) view(a *access) (tree.Rel, *item) {
	r := a.relation
	defer b.inside(r)()
	query := b.query(&scope{}, b.viewQuery(r))
	b.fitView(r, query.outputs)
	query.outputs = query.outputs[:len(r.Columns)]
	rel, it := b.derived(query)
	for _, scan := range it.scans {
		b.lockers[scan] = append(b.lockers[scan], a)
	}
	if barrier, _ := types.ParseBool(r.Option("security_barrier")); barrier {
		rel = fence(rel)
	}
	return rel, viewItem(a, it)
}

// fence keeps the planner from testing other conditions before those of rel.
func fence(rel tree.Rel) tree.Rel { return &tree.Limit{Input: rel} }

// fitView gives the outputs of a view's query the names and types of its columns.
func (b *binder) fitView(r *catalog.Relation, outputs []output) {
	for i, c := range r.Columns {
		outputs[i] = output{c.Name, b.assign(outputs[i].expr, c.Name, c.Type, c.Typmod)}
	}
}

// viewItem makes it, which has the columns of a view, the item of that view.
func viewItem(a *access, it *item) *item {
	it.name, it.relation, it.rowType = a.relation.Name, a.relation, a.relation.RowType
	for i := range it.columns {
		it.columns[i].num = i + 1
	}
	return a.guard(it)
}

// The commands of policies, as pg_policy.polcmd.
const (
	selectPolicy = 'r'
	insertPolicy = 'a'
	updatePolicy = 'w'
	deletePolicy = 'd'
	everyPolicy  = '*'
)

// policies returns what row-level security requires of a row for a command: of a new one if checking.
func (b *binder) policies(a *access, columns []*tree.Column, command byte, checking bool) []*tree.Expr {
	r := a.relation
	if !b.Catalog.PoliciesApply(a.role, r) {
		return nil
	}
	if b.Notes == nil && b.Catalog.Guards().Policies {
		b.fail(nowhere, pgerr.InsufficientPrivilege, "query would be affected by row-level security policy for table %q", r.Name)
	}
	defer b.inside(r)()
	var permissive, restrictive []*tree.Expr
	for _, p := range r.Policies {
		source := p.Using
		if checking && p.WithCheck != nil {
			source = p.WithCheck
		}
		applies := func(role catalog.OID) bool { return role == catalog.PublicRole || b.Catalog.ActsAs(a.role, role) }
		if source == nil || p.Command != command && p.Command != everyPolicy || !slices.ContainsFunc(p.Roles, applies) {
			continue
		}
		e := b.implicit(b.storedExpr(scopeOf(nil, rowItem(r, columns)), inPolicy, source.SQL), types.Bool)
		if p.Restrictive {
			restrictive = append(restrictive, e)
		} else {
			permissive = append(permissive, e)
		}
	}
	return append(restrictive, tree.Test(tree.Or, permissive...))
}
