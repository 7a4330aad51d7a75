package bind

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

const unnamed = "?column?"

// ColumnName returns the name that a result column gets from its expression.
func ColumnName(node *pg.Node) string {
	if name, _ := guessName(node); name != "" {
		return name
	}
	return unnamed
}

// guessName returns a name, or "", and whether it is good enough to survive a cast.
func guessName(node *pg.Node) (name string, strong bool) {
	switch n := node.GetNode().(type) {
	case *pg.Node_ColumnRef:
		name = lastName(n.ColumnRef.Fields)
	case *pg.Node_AIndirection:
		if name = lastName(n.AIndirection.Indirection); name == "" {
			return guessName(n.AIndirection.Arg)
		}
	case *pg.Node_FuncCall:
		name = lastName(n.FuncCall.Funcname)
	case *pg.Node_AExpr:
		if n.AExpr.Kind == pg.A_Expr_Kind_AEXPR_NULLIF {
			name = "nullif"
		}
	case *pg.Node_TypeCast:
		if name, strong = guessName(n.TypeCast.Arg); !strong {
			return lastName(n.TypeCast.TypeName.Names), false
		}
	case *pg.Node_CollateClause:
		return guessName(n.CollateClause.Arg)
	case *pg.Node_CaseExpr:
		if name, strong = guessName(n.CaseExpr.Defresult); !strong {
			return "case", false
		}
	case *pg.Node_SubLink:
		name = subLinkName(n.SubLink)
	case *pg.Node_MinMaxExpr:
		if name = "least"; n.MinMaxExpr.Op == pg.MinMaxOp_IS_GREATEST {
			name = "greatest"
		}
	case *pg.Node_SqlvalueFunction:
		name = valueFunctions[n.SqlvalueFunction.Op].name
	case *pg.Node_AArrayExpr:
		name = "array"
	case *pg.Node_RowExpr:
		name = "row"
	case *pg.Node_CoalesceExpr:
		name = "coalesce"
	case *pg.Node_GroupingFunc:
		name = "grouping"
	case *pg.Node_MergeSupportFunc:
		name = "merge_action"
	case *pg.Node_JsonObjectConstructor:
		name = "json_object"
	case *pg.Node_JsonArrayConstructor, *pg.Node_JsonArrayQueryConstructor:
		name = "json_array"
	case *pg.Node_JsonObjectAgg:
		name = "json_objectagg"
	case *pg.Node_JsonArrayAgg:
		name = "json_arrayagg"
	case *pg.Node_JsonParseExpr:
		name = "json"
	case *pg.Node_JsonScalarExpr:
		name = "json_scalar"
	case *pg.Node_JsonSerializeExpr:
		name = "json_serialize"
	case *pg.Node_JsonFuncExpr:
		name = strings.ToLower(strings.TrimSuffix(n.JsonFuncExpr.Op.String(), "_OP"))
	}
	return name, name != ""
}

func lastName(parts []*pg.Node) string {
	for _, part := range slices.Backward(parts) {
		if s := part.GetString_(); s != nil {
			return s.Sval
		}
	}
	return ""
}

func subLinkName(n *pg.SubLink) string {
	switch n.SubLinkType {
	case pg.SubLinkType_EXISTS_SUBLINK:
		return "exists"
	case pg.SubLinkType_ARRAY_SUBLINK:
		return "array"
	case pg.SubLinkType_EXPR_SUBLINK:
		switch target := firstTarget(n); {
		case target == nil:
			return "column1"
		case target.Name != "":
			return target.Name
		default:
			return ColumnName(target.Val)
		}
	}
	return ""
}

func firstTarget(n *pg.SubLink) *pg.ResTarget {
	query := n.GetSubselect().GetSelectStmt()
	for query.GetLarg() != nil {
		query = query.Larg
	}
	if len(query.GetTargetList()) == 0 {
		return nil
	}
	return query.TargetList[0].GetResTarget()
}

// starred reports whether node is a subquery that selects *, whose name only binding can tell.
func starred(node *pg.Node) bool {
	return firstTarget(node.GetSubLink()).GetVal().GetColumnRef() != nil
}
