package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A trail is a column that a SEARCH or CYCLE clause adds to a recursive query.
type trail struct {
	// seed and step give its value from the other columns of a row. step also has the trails of the row that led to it.
	seed func(row []*tree.Expr) *tree.Expr
	step func(row, before []*tree.Expr) *tree.Expr
	// follow, if not nil, is what a row's value must meet for the recursion to go on from it.
	follow func(value *tree.Expr) *tree.Expr
}

// picker returns what takes the named columns from a row of a CTE.
func (b *binder) picker(c *cte, list []*pg.Node, at int32) func(row []*tree.Expr) []*tree.Expr {
	var places []int
	for _, name := range names(list) {
		i := slices.IndexFunc(c.columns[:len(c.columns)-len(c.trails)], func(c *tree.Column) bool { return c.Name == name })
		if i < 0 {
			b.fail(at, pgerr.SyntaxError, "column %q not in WITH query column list", name)
		}
		if slices.Contains(places, i) {
			b.fail(at, pgerr.DuplicateColumn, "column %q specified more than once", name)
		}
		places = append(places, i)
	}
	return func(row []*tree.Expr) []*tree.Expr {
		picked := make([]*tree.Expr, len(places))
		for i, place := range places {
			picked[i] = row[place]
		}
		return picked
	}
}

func (b *binder) addTrail(c *cte, name string, t trail, at int32) {
	if slices.ContainsFunc(c.columns, func(c *tree.Column) bool { return c.Name == name }) {
		b.fail(at, pgerr.SyntaxError, "column name %q already used in WITH query column list", name)
	}
	c.columns, c.trails = append(c.columns, b.out.ColumnFor(name, t.seed(tree.Refs(c.columns)))), append(c.trails, t)
}

// pathTrail is the array of the picked columns of the rows that led to a row, and of itself.
func (b *binder) pathTrail(place int, pick func([]*tree.Expr) []*tree.Expr) trail {
	seed := func(row []*tree.Expr) *tree.Expr {
		record := recordOf(pick(row))
		return tree.New(tree.Array, record.Type.Array, record)
	}
	return trail{seed: seed, step: func(row, before []*tree.Expr) *tree.Expr {
		return b.builtin("array_cat", nowhere, before[place], seed(row))
	}}
}

// addTrails gives a CTE, whose own columns are known, those of its SEARCH and CYCLE clauses.
func (b *binder) addTrails(c *cte) {
	if n := c.node.SearchClause; n != nil {
		pick := b.picker(c, n.SearchColList, n.Location)
		t := b.pathTrail(0, pick)
		if n.SearchBreadthFirst {
			at := func(depth *tree.Expr, row []*tree.Expr) *tree.Expr {
				return recordOf(slices.Insert(pick(row), 0, depth))
			}
			t.seed = func(row []*tree.Expr) *tree.Expr { return at(b.implicit(integer(0), types.Int8), row) }
			t.step = func(row, before []*tree.Expr) *tree.Expr {
				return at(b.operator("+", fieldAt(before[0], 0), integer(1), nowhere), row)
			}
		}
		b.addTrail(c, n.SearchSeqColumn, t, n.Location)
	}
	n := c.node.CycleClause
	if n == nil {
		return
	}
	pick, path := b.picker(c, n.CycleColList, n.Location), len(c.trails)+1
	marks := b.exprs(&scope{}, []*pg.Node{n.CycleMarkValue, n.CycleMarkDefault})
	b.unify("CYCLE", marks)
	b.ordered(marks[0])
	b.addTrail(c, n.CycleMarkColumn, trail{
		seed: func([]*tree.Expr) *tree.Expr { return marks[1] },
		step: func(row, before []*tree.Expr) *tree.Expr {
			return tree.New(tree.Case, marks[0].Type, b.overArray(tree.Any, "=", recordOf(pick(row)), before[path], nowhere), marks[0], marks[1])
		},
		follow: func(mark *tree.Expr) *tree.Expr { return b.predicate("<>", mark, marks[0], nowhere) },
	}, n.Location)
	b.addTrail(c, n.CyclePathColumn, b.pathTrail(path, pick), n.Location)
}

// extendTrails adds the trails of a CTE to its union and to the outputs of that.
func (b *binder) extendTrails(c *cte, n *pg.SelectStmt, union *tree.SetOp, r *result) {
	if len(c.trails) == 0 {
		return
	}
	if n.Larg.Op != pg.SetOperation_SETOP_NONE {
		b.fail(nowhere, pgerr.FeatureNotSupported, "with a SEARCH or CYCLE clause, the left side of the UNION must be a SELECT")
	}
	if n.Rarg.Op != pg.SetOperation_SETOP_NONE {
		b.fail(nowhere, pgerr.SyntaxError, "with a SEARCH or CYCLE clause, the right side of the UNION must be a SELECT")
	}
	own, seed, step := len(union.Columns), union.Arms[0], union.Arms[1]
	before := c.reader.Columns[own:]
	if !tree.Output(step.Rel).Has(before[0]) {
		b.fail(nowhere, pgerr.FeatureNotSupported, "with a SEARCH or CYCLE clause, the recursive reference must be at the top level of its right-hand SELECT")
	}
	for i, t := range c.trails {
		seed.Exprs, step.Exprs = append(seed.Exprs, t.seed(seed.Exprs)), append(step.Exprs, t.step(step.Exprs, tree.Refs(before)))
		if t.follow != nil {
			step.Rel = filter(step.Rel, []*tree.Expr{t.follow(before[i].Ref())})
		}
		column := c.columns[own+i]
		union.Columns, r.outputs = append(union.Columns, column), append(r.outputs, output{column.Name, column.Ref()})
	}
}
