package bind

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A clause is a place for expressions, which decides what they may contain.
type clause struct {
	name                      string
	aggregates, windows, sets bool
	noSubqueries, noColumns   bool
}

var (
	inSelect    = clause{name: "SELECT", aggregates: true, windows: true, sets: true}
	inWhere     = clause{name: "WHERE"}
	inJoin      = clause{name: "JOIN conditions"}
	inGroupBy   = clause{name: "GROUP BY", sets: true}
	inHaving    = clause{name: "HAVING", aggregates: true}
	inWindow    = clause{name: "window definitions", aggregates: true, sets: true}
	inFilter    = clause{name: "FILTER"}
	inFunction  = clause{name: "functions in FROM", sets: true}
	inValues    = clause{name: "VALUES"}
	inOneValues = clause{name: "VALUES", sets: true}
	inUpdate    = clause{name: "UPDATE"}
	inReturning = clause{name: "RETURNING"}
	inMergeWhen = clause{name: "MERGE WHEN conditions"}
	inPolicy    = clause{name: "policy expressions"}
)

// A scope is one level of a query: its names, and what its expressions have asked it to compute.
type scope struct {
	parent *scope
	// top marks the parent of the outermost level.
	top bool
	// items are those that names can mean just now, and all adds the ones that are out of reach.
	items, all []*item
	// owner has the columns of this level's FROM.
	owner  map[*tree.Column]*item
	ctes   []*cte
	clause clause
	// locking says that the level has a clause such as FOR UPDATE.
	locking bool

	aggregates []*tree.AggregateCall
	groupings  []tree.Binding // each of a GROUPING call, whose arguments are those of a Record
	// grouped holds the results of aggregates and groupings, and windowed those of window functions.
	grouped, windowed tree.Set
	windowDefs        []*pg.WindowDef
	named             map[string]*window
	windows           []*tree.Window
	// subqueries are those of the clauses that see groups.
	subqueries []writtenSubquery
	// merge is set in the RETURNING list of a MERGE.
	merge *tree.Modify
}

func (s *scope) child() *scope { return &scope{parent: s} }

// An item is something in FROM, or the target of a change.
type item struct {
	name    string
	columns []itemColumn
	// qualifiedOnly hides the columns from unqualified names and *, as a join does for its sides.
	qualifiedOnly bool
	// aliased says that a schema cannot qualify the name.
	aliased bool
	// forbidden says that a lateral reference finds the item, but may not use it.
	forbidden bool
	// nullable says that an outer join can replace its rows by NULL.
	nullable bool
	// scalar says that the item's name means its only column.
	scalar bool
	// unstarred counts the last columns, which * leaves out.
	unstarred int

	relation *catalog.Relation
	access   *access
	rowType  *types.Type
	// system computes a system column of a stored row, and level is where the columns that it adds belong.
	system func(name string) *tree.Expr
	level  *scope
	// extra, if not nil, can compute the whole row where no outer join has touched it.
	extra *tree.Compute
	// scans are the tables that locking the item locks, unless unlockable says why it cannot be.
	scans      []*tree.Scan
	unlockable string
	origin     *Source
}

type itemColumn struct {
	name string
	expr *tree.Expr
	// source and num say which column of a relation is read, if any.
	source *access
	num    int
	origin Origin
}

// own makes the columns of it belong to this level.
func (s *scope) own(it *item) *item {
	if s.owner == nil {
		s.owner = map[*tree.Column]*item{}
	}
	for _, c := range it.columns {
		for _, used := range tree.Uses(c.expr).List {
			if s.owner[used] == nil {
				s.owner[used] = it
			}
		}
	}
	s.all, it.level = append(s.all, it), s
	return it
}

// local reports whether c belongs to this level.
func (s *scope) local(c *tree.Column) bool {
	return s.owner[c] != nil || s.grouped.Has(c) || s.windowed.Has(c)
}

func (b *binder) read(c itemColumn, at int32) *tree.Expr {
	if c.source != nil {
		c.source.touch(catalog.Select, c.num)
		b.use(c.source.relation.OID, c.num)
	}
	e := *c.expr
	e.Position = at + 1
	return b.noteOrigin(&e, c.origin)
}

// column finds a column of an item, or returns nil.
func (b *binder) column(it *item, name string, at int32) *tree.Expr {
	var found *tree.Expr
	for _, c := range it.columns {
		if c.name != name {
			continue
		}
		if found != nil {
			b.fail(at, pgerr.AmbiguousColumn, "column reference %q is ambiguous", name)
		}
		found = b.read(c, at)
	}
	if r := it.relation; found == nil && r != nil && r.Kind != catalog.KindView && slices.Contains(catalog.SystemColumns, name) {
		found = b.systemColumn(it, name, at)
	}
	if found != nil {
		b.checkReach(it, at)
	}
	return found
}

func (b *binder) checkReach(it *item, at int32) {
	if it.forbidden {
		b.fail(at, pgerr.InvalidColumnReference, "invalid reference to FROM-clause entry for table %q", it.name)
	}
}

// unqualified finds a column by its name alone, or returns nil.
func (b *binder) unqualified(s *scope, name string, at int32) *tree.Expr {
	for ; s != nil; s = s.parent {
		if e := b.localColumn(s, name, at); e != nil {
			return e
		}
	}
	return nil
}

func (b *binder) localColumn(s *scope, name string, at int32) *tree.Expr {
	var found *tree.Expr
	for _, it := range s.items {
		if it.qualifiedOnly {
			continue
		}
		if e := b.column(it, name, at); e != nil {
			if found != nil {
				b.fail(at, pgerr.AmbiguousColumn, "column reference %q is ambiguous", name)
			}
			found = e
		}
	}
	return found
}

// item finds an item by a name of one to three parts, with its level. It returns nil if there is none.
func (b *binder) item(s *scope, parts []string, at int32) (*item, *scope) {
	name := b.qualified(at, parts)
	for ; s != nil; s = s.parent {
		var found *item
		for _, it := range s.items {
			if it.name != name.Name || name.Schema != "" && !b.inSchema(it, name.Schema) {
				continue
			}
			if found != nil {
				b.fail(at, pgerr.AmbiguousAlias, "table reference %q is ambiguous", name.Name)
			}
			found = it
		}
		if found != nil {
			b.checkReach(found, at)
			return found, s
		}
	}
	return nil, nil
}

func (b *binder) inSchema(it *item, schema string) bool {
	if it.relation == nil || it.aliased {
		return false
	}
	oid, err := b.Catalog.Find(catalog.Relations, catalog.Name{Schema: schema, Name: it.name})
	return err == nil && oid == it.relation.OID
}

func (b *binder) missingItem(s *scope, name string, at int32) {
	for ; s != nil; s = s.parent {
		if slices.ContainsFunc(s.all, func(it *item) bool { return it.name == name || it.relation != nil && it.relation.Name == name }) {
			b.fail(at, pgerr.UndefinedTable, "invalid reference to FROM-clause entry for table %q", name)
		}
	}
	b.fail(at, pgerr.UndefinedTable, "missing FROM-clause entry for table %q", name)
}

// wholeRow returns the row of an item as one value.
func (b *binder) wholeRow(level *scope, it *item, at int32) *tree.Expr {
	if it.scalar {
		return b.read(it.columns[0], at)
	}
	fields, args := make([]types.Field, len(it.columns)), make([]*tree.Expr, len(it.columns))
	for i, c := range it.columns {
		args[i] = b.read(c, at)
		fields[i] = fieldFor(c.name, args[i])
	}
	if it.rowType == nil {
		it.rowType = types.RecordOf(fields)
	}
	row := tree.New(tree.Record, it.rowType, args...)
	if it.extra == nil {
		return b.noteOrigin(row, Origin{Source: it.origin})
	}
	if len(it.extra.Bindings) == 0 {
		c := b.out.ColumnFor(it.name, row)
		it.extra.Bindings, level.owner[c] = []tree.Binding{{Column: c, Expr: row}}, it
	}
	return b.read(itemColumn{expr: it.extra.Bindings[0].Column.Ref(), origin: Origin{Source: it.origin}}, at)
}

func fieldFor(name string, e *tree.Expr) types.Field {
	f := types.Field{Name: name, Type: e.Type, Typmod: e.Typmod}
	if e.Type.Collation != nil {
		f.Collation = e.Collation
	}
	return f
}

func (b *binder) columnRef(s *scope, n *pg.ColumnRef) *tree.Expr {
	parts, at := names(n.Fields), n.Location
	if s.clause.noColumns {
		b.fail(at, pgerr.FeatureNotSupported, "cannot use column reference in %s", s.clause.name)
	}
	if len(parts) > 4 {
		b.fail(at, pgerr.SyntaxError, "improper qualified name (too many dotted names): %s", strings.Join(parts, "."))
	}
	qualifier, last := parts[:len(parts)-1], parts[len(parts)-1]
	star := n.Fields[len(parts)-1].GetAStar() != nil
	var (
		e     *tree.Expr
		it    *item
		level *scope
	)
	variable := b.variable(s, parts, star, at)
	switch {
	case star && len(parts) == 1:
		b.fail(at, pgerr.SyntaxError, "* is not allowed here")
	case len(parts) == 1:
		if e = b.unqualified(s, last, at); e == nil {
			if it, level = b.item(s, parts, at); it != nil {
				e = b.wholeRow(level, it, at)
			}
		}
	case variable != nil && len(parts) == 4:
	default:
		switch it, level = b.item(s, qualifier, at); {
		case it == nil:
		case star:
			e = b.wholeRow(level, it, at)
		default:
			if e = b.column(it, last, at); e == nil && variable == nil && b.hasFunction(last) {
				e = b.fieldCall(s, b.wholeRow(level, it, at), last, at)
			}
		}
	}
	switch {
	case variable != nil && b.VariablesWin && b.inlining == nil:
		return variable
	case e != nil && variable != nil && !b.ColumnsWin && b.inlining == nil:
		b.fail(at, pgerr.AmbiguousColumn, "column reference %q is ambiguous", strings.Join(parts, "."))
	case e != nil:
		return e
	case variable != nil:
		return variable
	case len(parts) == 1:
		b.fail(at, pgerr.UndefinedColumn, "column %q does not exist", last)
	case it == nil:
		b.missingItem(s, qualifier[len(qualifier)-1], at)
	}
	b.fail(at, pgerr.UndefinedColumn, "column %s.%s does not exist", it.name, last)
	return nil
}

// variable resolves a name to a variable of the calling function or a field of one, or returns nil.
func (b *binder) variable(s *scope, parts []string, star bool, at int32) *tree.Expr {
	if in := b.inlining; in != nil && in.stored == b.stored && !star {
		return in.argument(parts)
	}
	if b.Variable == nil || b.stored > 0 {
		return nil
	}
	if star {
		parts = parts[:len(parts)-1]
	}
	for n := len(parts); n > 0; n-- {
		number, t, ok := b.Variable(parts[:n])
		if !ok || (n < len(parts) || star) && !t.IsRow() {
			continue
		}
		for len(b.out.Params) < number {
			b.out.Params = append(b.out.Params, nil)
		}
		b.out.Params[number-1] = t
		e := b.param(number, at)
		for _, name := range parts[n:] {
			e = b.field(s, e, name, at)
		}
		return e
	}
	return nil
}

// expand returns the columns that a node such as *, t.* or (x).* stands for. ok is false for any other node.
func (b *binder) expand(s *scope, node *pg.Node) (outputs []output, ok bool) {
	defer func() {
		if ok && b.noting() {
			b.Notes.Stars[node] = exprsOf(outputs)
		}
	}()
	if n := node.GetAIndirection(); n != nil && n.Indirection[len(n.Indirection)-1].GetAStar() != nil {
		return b.fields(b.indirection(s, b.expr(s, n.Arg), n.Indirection[:len(n.Indirection)-1])), true
	}
	n := node.GetColumnRef()
	if n == nil || n.Fields[len(n.Fields)-1].GetAStar() == nil {
		return nil, false
	}
	items := slices.DeleteFunc(slices.Clone(s.items), func(it *item) bool { return it.qualifiedOnly })
	if parts := names(n.Fields[:len(n.Fields)-1]); len(parts) > 0 {
		it, _ := b.item(s, parts, n.Location)
		if it == nil {
			return b.fields(b.columnRef(s, n)), true
		}
		items = []*item{it}
	} else if len(items) == 0 {
		b.fail(n.Location, pgerr.SyntaxError, "SELECT * with no tables specified is not valid")
	}
	for _, it := range items {
		for _, c := range it.columns[:len(it.columns)-it.unstarred] {
			outputs = append(outputs, output{c.name, b.read(c, n.Location)})
		}
	}
	return outputs, true
}

// expandAll binds a list of expressions, in which t.* stands for its columns.
func (b *binder) expandAll(s *scope, nodes []*pg.Node) []*tree.Expr {
	exprs := make([]*tree.Expr, 0, len(nodes))
	for _, node := range nodes {
		if outputs, ok := b.expand(s, node); ok {
			exprs = append(exprs, exprsOf(outputs)...)
		} else {
			exprs = append(exprs, b.expr(s, node))
		}
	}
	return exprs
}
