package bind

import (
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

var (
	inDefault = clause{name: "DEFAULT expressions", noSubqueries: true, noColumns: true}
	inIndex   = clause{name: "index expressions", noSubqueries: true}
)

// ExprOptions say where an expression stands that is not part of a query.
type ExprOptions struct {
	// Place names it in messages, as in "check constraints".
	Place string
	// Table, if not nil, supplies the columns. They are the row that the expression is evaluated on.
	Table *catalog.Relation
	// Names, if set, are names such as OLD and NEW, for as many rows of Table laid end to end.
	Names []string
	// Value, if not nil, is the type of VALUE, which is then the only column.
	Value *types.Type
	// NoColumns refuses any name of a column as unsupported, and Subqueries allows subqueries.
	NoColumns, Subqueries bool
	// Type, if not nil, is what the result is assigned to, with Typmod, as if to the column Column.
	Type   *types.Type
	Typmod int32
	Column string
}

// Expression binds a lone expression. The statement has it as its only result, and row says
// which column each value of the row that it is evaluated on is.
func Expression(env *Env, node *pg.Node, o ExprOptions) (out *tree.Statement, row []*tree.Column, err error) {
	err = run(env, Options{Closed: true}, func(b *binder) {
		var items []*item
		switch {
		case o.Value != nil:
			row = []*tree.Column{b.out.Column("value", o.Value, types.NoTypmod)}
			items = []*item{{columns: []itemColumn{{name: "value", expr: row[0].Ref()}}}}
		case o.Table != nil:
			if o.Names == nil {
				o.Names = []string{o.Table.Name}
			}
			for _, name := range o.Names {
				columns := b.tableColumns(o.Table)
				it := tableItem(&access{relation: o.Table}, columns)
				it.name = name
				b.noteSource(nil, it)
				row, items = append(row, columns...), append(items, it)
			}
		}
		e := b.exprIn(scopeOf(nil, items...), clause{name: o.Place, noSubqueries: !o.Subqueries, noColumns: o.NoColumns}, node)
		switch {
		case o.Type == nil:
			e = b.known(e)
		case o.Type == types.Bool && o.Column == "":
			e = b.require(e, types.Bool, o.Place)
		default:
			e = b.assign(e, o.Column, o.Type, o.Typmod)
		}
		out = b.out
		out.Exprs = []*tree.Expr{e}
		b.finish()
	})
	return out, row, err
}

// Load binds the insertion into r of rows that have a value of the right type for each of the
// columns with the given numbers. The rows come from the WorkScan of source.
func Load(env *Env, r *catalog.Relation, numbers []int) (out *tree.Statement, source *tree.Column, err error) {
	err = run(env, Options{Closed: true}, func(b *binder) {
		t := b.targetOf(r, catalog.OnInsert)
		rows := &tree.WorkScan{Work: b.out.Column("input", types.Void, types.NoTypmod)}
		var assignments []assignment
		for _, number := range numbers {
			c := r.Columns[number-1]
			if c.Generated {
				b.fail(nowhere, pgerr.InvalidColumnReference, "column %q is a generated column", c.Name)
			}
			column := b.out.Column(c.Name, c.Type, c.Typmod)
			rows.Columns, assignments = append(rows.Columns, column), append(assignments, assignment{column: c, value: column.Ref()})
		}
		m := t.modify(rows)
		m.Actions, m.Counted = []*tree.Action{t.insertion(&scope{}, assignments, pg.OverridingKind_OVERRIDING_SYSTEM_VALUE)}, true
		out, source = b.out, rows.Work
		out.Rel, out.Command = m, "INSERT"
	})
	return out, source, err
}

// defaultOf returns the value of a column for which a statement gives none, or nil for a plain NULL.
func (b *binder) defaultOf(c *catalog.Column) *tree.Expr {
	source := ""
	for t := c.Type; t.Domain != nil && source == ""; t = t.Domain.Base {
		source = t.Domain.Default
	}
	switch {
	case c.Generated || c.Dropped:
		return nil
	case c.Default != nil:
		source = c.Default.SQL
	case source == "" && c.Type.Domain == nil:
		return nil
	case source == "":
		return b.cast(null(types.Unknown), c.Type, types.NoTypmod, builtin.Assignment)
	}
	return b.assign(b.storedExpr(&scope{}, inDefault, source), c.Name, c.Type, c.Typmod)
}

// Updatable reports whether a view passes an event on to a table or, if those count, to a trigger, and which of its columns can be assigned.
func Updatable(env *Env, view *catalog.Relation, event catalog.Event, triggers bool) (columns []bool, ok bool) {
	err := run(env, Options{}, func(b *binder) {
		b.ignoreTriggers = !triggers
		levels := b.targetOf(view, event).levels()
		for _, c := range view.Columns {
			for i := len(levels) - 1; i > 0 && c != nil; i-- {
				c = levels[i].sources[c.Num-1]
			}
			columns = append(columns, c != nil)
		}
	})
	return columns, err == nil
}
