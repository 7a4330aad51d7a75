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
	// Loose says that it is a string whose place may give it no type, which only a literal can do without.
	Loose bool
}

// Parameterize changes node, which is the tree of the text that has this shape, and is not yet shared. It replaces
// with $1, $2... the literals that wanted accepts, where a parameter would mean the same or else fail to bind.
// wanted is also told whether the literal is one of a list, of VALUES or IN.
func (s *Shape) Parameterize(text string, node *pg.Node, wanted func(literal int, listed bool) bool) []Slot {
	l := lifter{shape: s, text: text, wanted: wanted}
	l.lift(loose, node)
	return l.slots
}

type lifter struct {
	shape  *Shape
	text   string
	wanted func(literal int, listed bool) bool
	slots  []Slot
}

// A place is what surrounds a literal.
type place uint8

const (
	loose  place = iota
	typed        // it gives a string its type
	listed       // as typed, among many of its kind
)

// lift enters only the kinds of node that are known to be safe.
func (l *lifter) lift(at place, nodes ...*pg.Node) {
	for _, node := range nodes {
		switch n := node.GetNode().(type) {
		case *pg.Node_AConst:
			l.literal(at, node)
		case *pg.Node_List:
			l.lift(at, n.List.Items...)
		case *pg.Node_ResTarget:
			l.lift(at, n.ResTarget.Val)
		case *pg.Node_TypeCast:
			// A modifier can decide how a string is read.
			if len(n.TypeCast.TypeName.Typmods) == 0 || n.TypeCast.Arg.GetAConst().GetSval() == nil {
				l.lift(max(at, typed), n.TypeCast.Arg)
			}
		case *pg.Node_AExpr:
			l.operation(n.AExpr)
		case *pg.Node_BoolExpr:
			l.lift(typed, n.BoolExpr.Args...)
		case *pg.Node_NullTest:
			l.lift(typed, n.NullTest.Arg)
		case *pg.Node_FuncCall:
			if len(n.FuncCall.AggOrder) == 0 {
				l.lift(loose, n.FuncCall.Args...)
			}
			l.lift(typed, n.FuncCall.AggFilter)
		case *pg.Node_NamedArgExpr:
			l.lift(loose, n.NamedArgExpr.Arg)
		case *pg.Node_CaseExpr:
			l.lift(typed, n.CaseExpr.Arg, n.CaseExpr.Defresult)
			l.lift(typed, n.CaseExpr.Args...)
		case *pg.Node_CaseWhen:
			l.lift(typed, n.CaseWhen.Expr, n.CaseWhen.Result)
		case *pg.Node_CoalesceExpr:
			l.lift(typed, n.CoalesceExpr.Args...)
		case *pg.Node_MinMaxExpr:
			l.lift(typed, n.MinMaxExpr.Args...)
		case *pg.Node_AArrayExpr:
			l.lift(listed, n.AArrayExpr.Elements...)
		case *pg.Node_RowExpr:
			l.lift(loose, n.RowExpr.Args...)
		case *pg.Node_SubLink:
			l.lift(typed, n.SubLink.Subselect)
		default:
			l.relation(node)
		}
	}
}

func (l *lifter) operation(e *pg.A_Expr) {
	switch e.Kind {
	case pg.A_Expr_Kind_AEXPR_IN:
		l.lift(listed, e.Rexpr)
	// An operand that is bound twice stays, since a string can take another type each time.
	case pg.A_Expr_Kind_AEXPR_BETWEEN, pg.A_Expr_Kind_AEXPR_NOT_BETWEEN:
		l.lift(typed, e.Rexpr)
	case pg.A_Expr_Kind_AEXPR_BETWEEN_SYM, pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM:
	default:
		l.lift(typed, e.Lexpr, e.Rexpr)
	}
}

// relation lifts from a statement, or from an item of FROM.
func (l *lifter) relation(node *pg.Node) {
	switch n := node.GetNode().(type) {
	case *pg.Node_SelectStmt:
		l.query(n.SelectStmt)
	case *pg.Node_InsertStmt:
		s := n.InsertStmt
		l.lift(typed, slices.Concat(s.WithClause.GetCtes(), []*pg.Node{s.SelectStmt}, s.OnConflictClause.GetTargetList())...)
		l.lift(typed, s.OnConflictClause.GetWhereClause())
	case *pg.Node_UpdateStmt:
		s := n.UpdateStmt
		l.lift(typed, slices.Concat(s.WithClause.GetCtes(), s.TargetList, s.FromClause, []*pg.Node{s.WhereClause})...)
	case *pg.Node_DeleteStmt:
		s := n.DeleteStmt
		l.lift(typed, slices.Concat(s.WithClause.GetCtes(), s.UsingClause, []*pg.Node{s.WhereClause})...)
	case *pg.Node_MergeStmt:
		s := n.MergeStmt
		l.lift(typed, slices.Concat(s.WithClause.GetCtes(), []*pg.Node{s.SourceRelation, s.JoinCondition}, s.MergeWhenClauses)...)
	case *pg.Node_MergeWhenClause:
		s := n.MergeWhenClause
		l.lift(typed, slices.Concat([]*pg.Node{s.Condition}, s.TargetList, s.Values)...)
	case *pg.Node_CommonTableExpr:
		l.lift(typed, n.CommonTableExpr.Ctequery)
	case *pg.Node_JoinExpr:
		l.lift(typed, n.JoinExpr.Larg, n.JoinExpr.Rarg, n.JoinExpr.Quals)
	case *pg.Node_RangeSubselect:
		l.lift(typed, n.RangeSubselect.Subquery)
	case *pg.Node_RangeFunction:
		for _, call := range n.RangeFunction.Functions {
			l.lift(loose, call.GetList().Items[0])
		}
	}
}

func (l *lifter) query(s *pg.SelectStmt) {
	if s == nil {
		return
	}
	l.lift(typed, s.WithClause.GetCtes()...)
	l.query(s.Larg)
	l.query(s.Rarg)
	l.lift(listed, s.ValuesLists...)
	// Outputs are matched with keys by how they are written, and a number among keys is a position.
	if len(s.GroupClause)+len(s.DistinctClause) == 0 && !slices.ContainsFunc(s.SortClause, sortsByExpression) {
		l.lift(typed, s.TargetList...)
	}
	l.lift(typed, s.FromClause...)
	l.lift(typed, s.WhereClause, s.LimitCount, s.LimitOffset)
	if !slices.ContainsFunc(s.GroupClause, func(key *pg.Node) bool { return key.GetGroupingSet() != nil }) {
		l.lift(typed, s.HavingClause)
	}
}

func sortsByExpression(by *pg.Node) bool {
	key := by.GetSortBy().Node
	return key.GetColumnRef() == nil && key.GetAConst() == nil
}

func (l *lifter) literal(where place, node *pg.Node) {
	constant := node.GetAConst()
	at := constant.Location
	if at < 0 {
		return
	}
	negated := l.text[at] == '-'
	if negated {
		lexer := Lexer{l.text, int(at) + 1}
		at = int32(lexer.Next().Start)
	}
	i, found := slices.BinarySearch(l.shape.offsets, at)
	if !found || !l.wanted(i, where == listed) {
		return
	}
	class := l.shape.classes[i]
	l.slots = append(l.slots, Slot{i, class, negated, class == Unknown && where == loose})
	node.Node = &pg.Node_ParamRef{ParamRef: &pg.ParamRef{Number: int32(len(l.slots)), Location: constant.Location}}
}
