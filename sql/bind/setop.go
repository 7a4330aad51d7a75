package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

func (b *binder) setOperation(self *cte, s *scope, n *pg.SelectStmt) *result {
	op, name := &tree.SetOp{All: n.All}, "UNION"
	switch n.Op {
	case pg.SetOperation_SETOP_INTERSECT:
		op.Kind, name = tree.Intersect, "INTERSECT"
	case pg.SetOperation_SETOP_EXCEPT:
		op.Kind, name = tree.Except, "EXCEPT"
	}
	arm := func(n *pg.SelectStmt, barred bool) *result {
		if len(n.LockingClause) > 0 {
			b.fail(nowhere, pgerr.FeatureNotSupported, "row locks are not allowed with UNION/INTERSECT/EXCEPT")
		}
		if barred {
			defer b.barrier(name)()
		}
		return b.query(s, n)
	}
	left := arm(n.Larg, op.Kind != tree.Append && n.All)
	if self != nil {
		b.beginStep(self, left)
	}
	right := arm(n.Rarg, op.Kind == tree.Except || op.Kind == tree.Intersect && n.All)
	if len(left.outputs) != len(right.outputs) {
		b.fail(nowhere, pgerr.SyntaxError, "each %s query must have the same number of columns", name)
	}
	first, second := left.query(), right.query()
	r := &result{rel: op, unlockable: "UNION/INTERSECT/EXCEPT"}
	for i, o := range left.outputs {
		c := b.commonColumn(name, o.name, [][]*tree.Expr{first.Exprs, second.Exprs}, i)
		if op.Kind != tree.Append || !n.All {
			b.ordered(c.Ref())
		}
		op.Columns, r.outputs = append(op.Columns, c), append(r.outputs, output{o.name, c.Ref()})
	}
	op.Arms = []*tree.Query{&first, &second}
	switch {
	case self != nil && self.reader != nil:
		b.extendTrails(self, n, op, r)
		r.rel = b.recursive(self, n, op)
	case op.Kind == tree.Append && !n.All:
		r.rel = &tree.Distinct{Input: op, Keys: tree.Refs(op.Columns)}
	}
	return r
}

// A cte is an entry of a WITH clause.
type cte struct {
	*tree.CTE
	node  *pg.CommonTableExpr
	scope *scope
	// within lists those that its WITH clause is written in.
	within []*cte
	state  cteState
	// columns describe its rows, and are nil for a change without RETURNING.
	columns []*tree.Column
	// work stands for the last round while the recursive term is bound, and reader is what reads that.
	work   *tree.Column
	reader *tree.WorkScan
	// trails compute the last of its columns.
	trails []trail
	// barriers is how many the binder had when it began the query.
	barriers int
	// waiting says that the query is held up by another of the same clause, which it refers to.
	waiting bool
}

type cteState uint8

const (
	unbound cteState = iota
	inSeed
	inStep
	bound
)

const workTable = "a recursive reference"

// barrier marks a construct that a recursive reference must not be inside, until the result is called.
func (b *binder) barrier(construct string) (end func()) {
	b.barriers = append(b.barriers, construct)
	return func() { b.barriers = b.barriers[:len(b.barriers)-1] }
}

func (b *binder) with(s *scope, n *pg.WithClause) {
	var list []*cte
	for _, node := range n.GetCtes() {
		c := &cte{node: node.GetCommonTableExpr(), scope: s, within: b.within}
		if slices.ContainsFunc(list, func(other *cte) bool { return other.node.Ctename == c.node.Ctename }) {
			b.fail(c.node.Location, pgerr.DuplicateAlias, "WITH query name %q specified more than once", c.node.Ctename)
		}
		list = append(list, c)
	}
	if n.GetRecursive() {
		s.ctes = list
	}
	for _, c := range list {
		if c.state == unbound {
			b.bindCTE(c, n.Recursive)
		}
		if !n.Recursive {
			s.ctes = append(s.ctes, c)
		}
	}
}

// unused reports whether the query is never run.
func (c *cte) unused() bool { return c.Readers == 0 && !c.Writes }

func (b *binder) bindCTE(c *cte, recursive bool) {
	n := c.node
	c.state, c.barriers = inSeed, len(b.barriers)
	outer := b.within
	// One that is bound early, because another refers to it, is not a part of that.
	b.within = append(slices.Clip(c.within), c)
	defer func() { b.within = outer }()
	var r *result
	if query := n.Ctequery.GetSelectStmt(); query == nil {
		if !c.scope.parent.top {
			b.fail(n.Location, pgerr.FeatureNotSupported, "WITH clause containing a data-modifying statement must be at the top level")
		}
		r = b.statement(c.scope, n.Ctequery)
	} else if recursive && query.Op == pg.SetOperation_SETOP_UNION {
		r = b.queryOf(c, c.scope, query)
	} else {
		r = b.query(c.scope, query)
	}
	if (n.SearchClause != nil || n.CycleClause != nil) && c.reader == nil {
		b.fail(n.Location, pgerr.SyntaxError, "WITH query is not recursive")
	}
	b.resolveUnknowns(r)
	c.CTE = &tree.CTE{Query: r.query(), Name: n.Ctename, Writes: r.modify != nil}
	c.Free = c.Query.Free()
	c.Inline = n.Ctematerialized != pg.CTEMaterialize_CTEMaterializeAlways && !c.Volatile()
	c.state, c.columns = bound, b.cteColumns(n, r.outputs)
}

func (b *binder) cteColumns(n *pg.CommonTableExpr, outputs []output) []*tree.Column {
	aliases := names(n.Aliascolnames)
	if len(aliases) > len(outputs) {
		b.fail(n.Location, pgerr.InvalidColumnReference, "WITH query %q has %d columns available but %d columns specified", n.Ctename, len(outputs), len(aliases))
	}
	var columns []*tree.Column
	for i, o := range outputs {
		if i < len(aliases) {
			o.name = aliases[i]
		}
		if o.expr.Type.Is(types.Unknown) {
			o.expr = null(types.Text)
		}
		columns = append(columns, b.out.ColumnFor(o.name, o.expr))
	}
	return columns
}

// beginStep lets the second arm of a union read the rows of the last round.
func (b *binder) beginStep(c *cte, seed *result) {
	c.state, c.columns = inStep, b.cteColumns(c.node, seed.outputs)
	c.work = b.out.Column(c.node.Ctename, types.Void, types.NoTypmod)
	b.addTrails(c)
}

func (b *binder) recursive(c *cte, n *pg.SelectStmt, union *tree.SetOp) tree.Rel {
	if len(n.SortClause) > 0 || n.LimitCount != nil || n.LimitOffset != nil {
		b.unsupported(c.node.Location, "ORDER BY, LIMIT or OFFSET in a recursive query")
	}
	for i, column := range union.Columns {
		if !n.All && !hashable(column.Type) {
			b.check(nowhere, pgerr.New(pgerr.FeatureNotSupported, "could not implement recursive UNION").WithDetail("All column datatypes must be hashable."))
		}
		if seed := c.columns[i]; !seed.Type.Is(column.Type) || seed.Typmod != column.Typmod {
			b.check(c.node.Location, pgerr.New(pgerr.DatatypeMismatch, "recursive query %q column %d has type %s in non-recursive term but type %s overall",
				c.node.Ctename, i+1, seed.Type.Format(seed.Typmod), column.Type.Format(column.Typmod)).
				WithHint("Cast the output of the non-recursive term to the correct type."))
		} else if seed.Collation != column.Collation {
			b.fail(c.node.Location, pgerr.CollationMismatch, "recursive query %q column %d has another collation in non-recursive term than overall", c.node.Ctename, i+1)
		}
	}
	return &tree.Recursive{Seed: *union.Arms[0], Step: *union.Arms[1], Distinct: !n.All, Columns: union.Columns, Work: c.work}
}

// withCTEs puts the level's WITH clause around rel.
func (s *scope) withCTEs(rel tree.Rel) tree.Rel {
	if len(s.ctes) == 0 {
		return rel
	}
	with := &tree.With{Input: rel}
	for _, c := range s.ctes {
		with.CTEs = append(with.CTEs, c.CTE)
	}
	return with
}

func (s *scope) findCTE(name string) *cte {
	for ; s != nil; s = s.parent {
		for _, c := range s.ctes {
			if c.node.Ctename == name {
				return c
			}
		}
	}
	return nil
}

// readCTE binds a mention of a CTE in FROM.
func (b *binder) readCTE(c *cte, at int32) (tree.Rel, *item) {
	name := c.node.Ctename
	switch {
	case c.state == unbound:
		busy := slices.DeleteFunc(slices.Clone(c.scope.ctes), func(c *cte) bool { return c.state == unbound || c.state == bound || c.waiting })
		for _, other := range busy {
			other.waiting = true
		}
		b.bindCTE(c, true)
		for _, other := range busy {
			other.waiting = false
		}
	case c.state == bound:
	case c.waiting:
		b.unsupported(at, "mutual recursion between WITH items")
	case c.state == inSeed:
		b.fail(at, pgerr.InvalidRecursion, "recursive query %q does not have the form non-recursive-term UNION [ALL] recursive-term", name)
	case len(b.barriers) > c.barriers && len(c.node.Ctequery.GetSelectStmt().SortClause) > 0:
		b.unsupported(c.node.Location, "ORDER BY in a recursive query")
	case len(b.barriers) > c.barriers:
		b.fail(at, pgerr.InvalidRecursion, "recursive reference to query %q must not appear within %s", name, b.barriers[c.barriers])
	case c.reader != nil:
		b.fail(at, pgerr.InvalidRecursion, "recursive reference to query %q must not appear more than once", name)
	}
	it := &item{name: name, unlockable: "a WITH query"}
	var columns []*tree.Column
	for _, source := range c.columns {
		column := b.out.ColumnFor(source.Name, source.Ref())
		columns, it.columns = append(columns, column), append(it.columns, itemColumn{name: column.Name, expr: column.Ref()})
	}
	if c.state == inStep {
		c.reader, it.unlockable, it.unstarred = &tree.WorkScan{Work: c.work, Columns: columns}, workTable, len(c.trails)
		return c.reader, it
	}
	if c.Writes && len(columns) == 0 {
		b.fail(at, pgerr.FeatureNotSupported, "WITH query %q does not have a RETURNING clause", name)
	}
	c.Readers++
	return &tree.CTEScan{CTE: c.CTE, Columns: columns}, it
}
