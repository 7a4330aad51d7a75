package bind

import (
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// Notes say what each piece of syntax was found to mean, so that it can be printed back with
// nothing left to inference. A binding that takes notes is of a definition, and checks no privileges.
type Notes struct {
	Exprs map[*pg.Node]*tree.Expr
	// Casts has the type that an expression was cast to, with or without being asked.
	Casts map[*tree.Expr]*types.Type
	Funcs map[*pg.FuncCall]*builtin.Func
	Types map[*pg.TypeName]*types.Type
	// Relations has each that is read or changed.
	Relations map[*pg.RangeVar]*catalog.Relation
	// Sources has the elements of FROM, and Roots the rows that a lone expression sees.
	Sources map[*pg.Node]*Source
	Roots   []*Source
	// Origins has the expressions that read a column or a whole row.
	Origins map[*tree.Expr]Origin
	// Stars has what *, t.* and (x).* stand for, and Outputs what a SELECT returns.
	Stars   map[*pg.Node][]*tree.Expr
	Outputs map[*pg.SelectStmt][]string
	// Terms has the place among the outputs of a term of ORDER BY, GROUP BY or DISTINCT ON that names or numbers one.
	Terms map[*pg.Node]int
	Using map[*pg.JoinExpr][]string
	Calls map[*pg.RangeFunction][]TableFunction
}

// A Source is something that has columns, under the names that the query gave them.
type Source struct {
	Name     string
	Relation *catalog.Relation // nil for anything else
	Columns  []Origin
}

// An Origin is a column of a source, or its whole row if Name is empty. A column that a full join merged has no source.
type Origin struct {
	Source *Source
	Name   string
	Num    int // of a relation's column
}

// NewNotes returns empty notes, for an Env.
func NewNotes() *Notes {
	return &Notes{
		Relations: map[*pg.RangeVar]*catalog.Relation{},
		Exprs:     map[*pg.Node]*tree.Expr{}, Casts: map[*tree.Expr]*types.Type{}, Funcs: map[*pg.FuncCall]*builtin.Func{},
		Types: map[*pg.TypeName]*types.Type{}, Sources: map[*pg.Node]*Source{}, Origins: map[*tree.Expr]Origin{},
		Stars: map[*pg.Node][]*tree.Expr{}, Outputs: map[*pg.SelectStmt][]string{}, Terms: map[*pg.Node]int{}, Using: map[*pg.JoinExpr][]string{},
		Calls: map[*pg.RangeFunction][]TableFunction{},
	}
}

func (b *binder) noting() bool { return b.Notes != nil && b.stored == 0 }

// noteSource makes it the origin of its columns. node is nil for the row of a lone expression.
func (b *binder) noteSource(node *pg.Node, it *item) {
	if !b.noting() {
		return
	}
	it.origin = &Source{Name: it.name, Relation: it.relation}
	for i, c := range it.columns {
		it.columns[i].origin = Origin{it.origin, c.name, c.num}
		it.origin.Columns = append(it.origin.Columns, it.columns[i].origin)
	}
	if node == nil {
		b.Notes.Roots = append(b.Notes.Roots, it.origin)
	} else {
		b.Notes.Sources[node] = it.origin
	}
}

func (b *binder) noteOrigin(e *tree.Expr, origin Origin) *tree.Expr {
	if b.noting() {
		b.Notes.Origins[e] = origin
	}
	return e
}

// mergedOrigin returns the origin of a column of USING, whose value is that of one of a pair unless the join is full.
func (b *binder) mergedOrigin(name string, value *tree.Expr, pair []*tree.Expr) Origin {
	for _, side := range pair {
		if b.noting() && value.Find(func(e *tree.Expr) bool { return e == side }) != nil {
			return b.Notes.Origins[side]
		}
	}
	return Origin{Name: name}
}

func (b *binder) noteOutputs(n *pg.SelectStmt, outputs []output) {
	if b.noting() {
		names := make([]string, len(outputs))
		for i, o := range outputs {
			names[i] = o.name
		}
		b.Notes.Outputs[n] = names
	}
}
