package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// A Slot is a literal that Parameterize turned into a parameter.
type Slot struct {
	Literal int // its index in the shape
	Class   Class
	Negated bool // the grammar folded a minus sign into it
}

// Parameterize changes node, which is the tree of the text that has this shape, and is not yet shared.
// It replaces with $1, $2... the literals that mean the same as a parameter would: values stored by INSERT
// and UPDATE, and values that WHERE compares with. Any other may steer binding or planning, and stays.
// So does one that is compared with a column whose values, by steers, decide how its table is read.
func (s *Shape) Parameterize(text string, node *pg.Node, steers func(table *pg.RangeVar, column string) bool) []Slot {
	l := lifter{shape: s, text: text, steers: steers}
	switch n := node.Node.(type) {
	case *pg.Node_SelectStmt:
		l.from(n.SelectStmt.FromClause...)
		l.condition(n.SelectStmt.WhereClause)
	case *pg.Node_InsertStmt:
		for _, row := range n.InsertStmt.SelectStmt.GetSelectStmt().GetValuesLists() {
			for _, item := range row.GetList().Items {
				l.value(item)
			}
		}
		l.assignments(n.InsertStmt.OnConflictClause.GetTargetList())
	case *pg.Node_UpdateStmt:
		l.assignments(n.UpdateStmt.TargetList)
		l.tables = append(l.tables, n.UpdateStmt.Relation)
		l.from(n.UpdateStmt.FromClause...)
		l.condition(n.UpdateStmt.WhereClause)
	case *pg.Node_DeleteStmt:
		l.tables = append(l.tables, n.DeleteStmt.Relation)
		l.from(n.DeleteStmt.UsingClause...)
		l.condition(n.DeleteStmt.WhereClause)
	}
	return l.slots
}

type lifter struct {
	shape  *Shape
	text   string
	steers func(table *pg.RangeVar, column string) bool
	tables []*pg.RangeVar // nil for a source that is not a table
	slots  []Slot
}

func (l *lifter) from(sources ...*pg.Node) {
	for _, source := range sources {
		if join := source.GetJoinExpr(); join != nil {
			l.from(join.Larg, join.Rarg)
		} else {
			l.tables = append(l.tables, source.GetRangeVar())
		}
	}
}

// isPlainColumn reports whether node is a column whose values do not decide how it is read.
func (l *lifter) isPlainColumn(node *pg.Node) bool {
	parts := node.GetColumnRef().GetFields()
	return len(parts) > 0 && !slices.ContainsFunc(l.tables, func(table *pg.RangeVar) bool {
		return table != nil && l.steers(table, parts[len(parts)-1].GetString_().GetSval())
	})
}

func (l *lifter) assignments(targets []*pg.Node) {
	for _, target := range targets {
		value := target.GetResTarget().Val
		l.value(value)
		if e := value.GetAExpr(); e != nil && e.Kind == pg.A_Expr_Kind_AEXPR_OP && e.Lexpr.GetColumnRef() != nil {
			l.value(e.Rexpr)
		}
	}
}

// condition lifts the bounds of ranges only for a lone table, since the order of a join rests on them.
func (l *lifter) condition(node *pg.Node) {
	for _, arg := range node.GetBoolExpr().GetArgs() {
		l.condition(arg)
	}
	e, ranges := node.GetAExpr(), len(l.tables) == 1 && l.tables[0] != nil
	if e == nil || !l.isPlainColumn(e.Lexpr) || len(e.Name) != 1 {
		return
	}
	switch name := e.Name[0].GetString_().GetSval(); e.Kind {
	case pg.A_Expr_Kind_AEXPR_OP:
		if name == "=" || ranges && slices.Contains([]string{"<", "<=", ">", ">=", "<>"}, name) {
			l.value(e.Rexpr)
		}
	case pg.A_Expr_Kind_AEXPR_IN, pg.A_Expr_Kind_AEXPR_BETWEEN:
		if ranges || e.Kind == pg.A_Expr_Kind_AEXPR_IN {
			for _, item := range e.Rexpr.GetList().GetItems() {
				l.value(item)
			}
		}
	}
}

// value lifts node if it is a literal, or a string cast to a type without modifiers.
func (l *lifter) value(node *pg.Node) {
	if cast := node.GetTypeCast(); cast != nil && len(cast.TypeName.Typmods) == 0 && cast.Arg.GetAConst().GetSval() != nil {
		node = cast.Arg
	}
	constant := node.GetAConst()
	if constant == nil || constant.Location < 0 {
		return
	}
	at := constant.Location
	negated := l.text[at] == '-'
	if negated {
		lexer := Lexer{l.text, int(at) + 1}
		at = int32(lexer.Next().Start)
	}
	i, found := slices.BinarySearch(l.shape.offsets, at)
	if !found {
		return
	}
	l.slots = append(l.slots, Slot{i, l.shape.classes[i], negated})
	node.Node = &pg.Node_ParamRef{ParamRef: &pg.ParamRef{Number: int32(len(l.slots)), Location: constant.Location}}
}
