package deparse

import (
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

func given(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// sqlJSON prints the SQL/JSON syntax, and refuses any other node.
func (p *printer) sqlJSON(node *pg.Node, e *tree.Expr) piece {
	var text string
	switch n := node.GetNode().(type) {
	case *pg.Node_JsonIsPredicate:
		c := n.JsonIsPredicate
		kind := strings.TrimSuffix(" "+strings.TrimPrefix(c.ItemType.String(), "JS_TYPE_"), " ANY")
		operand := p.uncast(c.Expr)
		return piece{p.bracket(operand, operand.class != atom) + jsonFormat(c.Format) + " IS JSON" + kind + given(c.UniqueKeys, uniqueKeys), test}
	case *pg.Node_JsonObjectConstructor:
		c := n.JsonObjectConstructor
		members := join(c.Exprs, func(member *pg.Node) string { return p.jsonMember(member.GetJsonKeyValue()) })
		text = "JSON_OBJECT(" + strings.TrimLeft(members+given(c.AbsentOnNull, absentOnNull)+given(c.Unique, uniqueKeys)+p.returning(c.Output, e), " ") + ")"
	case *pg.Node_JsonArrayConstructor:
		c := n.JsonArrayConstructor
		elements := join(c.Exprs, func(element *pg.Node) string { return p.jsonValue(element.GetJsonValueExpr()) })
		text = "JSON_ARRAY(" + strings.TrimLeft(elements+given(!c.AbsentOnNull, nullOnNull)+p.returning(c.Output, e), " ") + ")"
	case *pg.Node_JsonArrayQueryConstructor:
		c := n.JsonArrayQueryConstructor
		text = "JSON_ARRAY(" + p.query(c.Query.GetSelectStmt()) + jsonFormat(c.Format) + p.returning(c.Output, e) + ")"
	case *pg.Node_JsonObjectAgg:
		c := n.JsonObjectAgg
		text = p.jsonAggregate("JSON_OBJECTAGG("+p.jsonMember(c.Arg), c.Constructor, given(c.AbsentOnNull, absentOnNull)+given(c.Unique, uniqueKeys), e)
	case *pg.Node_JsonArrayAgg:
		c := n.JsonArrayAgg
		text = p.jsonAggregate("JSON_ARRAYAGG("+p.jsonValue(c.Arg), c.Constructor, given(!c.AbsentOnNull, nullOnNull), e)
	case *pg.Node_JsonParseExpr:
		text = "JSON(" + p.jsonValue(n.JsonParseExpr.Expr) + given(n.JsonParseExpr.UniqueKeys, uniqueKeys) + ")"
	case *pg.Node_JsonScalarExpr:
		text = "JSON_SCALAR(" + p.result(n.JsonScalarExpr.Expr) + ")"
	case *pg.Node_JsonSerializeExpr:
		text = "JSON_SERIALIZE(" + p.jsonValue(n.JsonSerializeExpr.Expr) + p.returning(n.JsonSerializeExpr.Output, e) + ")"
	case *pg.Node_JsonFuncExpr:
		c := n.JsonFuncExpr
		text = strings.TrimSuffix(c.Op.String(), "_OP") + "(" + p.jsonValue(c.ContextItem) + ", " + p.jsonPath(c.Pathspec) + p.passing(c.Passing)
		if c.Op != pg.JsonExprOp_JSON_EXISTS_OP {
			text += p.returning(c.Output, e)
		}
		text += wrapping(c.Wrapper, c.Quotes) + p.behavior(c.OnEmpty, "EMPTY") + p.behavior(c.OnError, "ERROR") + ")"
	default:
		text = p.refuse(node)
	}
	return piece{text: text}
}

const (
	uniqueKeys   = " WITH UNIQUE KEYS"
	absentOnNull = " ABSENT ON NULL"
	nullOnNull   = " NULL ON NULL"
)

func jsonFormat(f *pg.JsonFormat) string {
	return given(f.GetFormatType() > pg.JsonFormatType_JS_FORMAT_DEFAULT, " FORMAT JSON") +
		given(f.GetEncoding() > pg.JsonEncoding_JS_ENC_DEFAULT, " ENCODING UTF8")
}

func (p *printer) jsonValue(n *pg.JsonValueExpr) string {
	return p.result(n.RawExpr) + jsonFormat(n.Format)
}

func (p *printer) jsonMember(n *pg.JsonKeyValue) string {
	return p.result(n.Key) + " : " + p.jsonValue(n.Value)
}

// jsonPath prints a literal path in its canonical form, and without a cast, which JSON_TABLE would refuse.
func (p *printer) jsonPath(node *pg.Node) string {
	if literal := node.GetAConst().GetSval(); literal != nil {
		if path, err := types.JSONPath.Parse(p.values, literal.Sval, types.NoTypmod); err == nil {
			return Literal(path.Text())
		}
	}
	return p.result(node)
}

func (p *printer) returning(n *pg.JsonOutput, e *tree.Expr) string {
	return " RETURNING " + p.typeName(e.Type, e.Typmod) + jsonFormat(n.GetReturning().GetFormat())
}

func (p *printer) passing(list []*pg.Node) string {
	return given(len(list) > 0, " PASSING ") + join(list, func(node *pg.Node) string {
		return p.jsonValue(node.GetJsonArgument().Val) + " AS " + Quote(node.GetJsonArgument().Name)
	})
}

func wrapping(wrapper pg.JsonWrapper, quotes pg.JsonQuotes) string {
	return map[pg.JsonWrapper]string{
		pg.JsonWrapper_JSW_NONE: " WITHOUT WRAPPER", pg.JsonWrapper_JSW_CONDITIONAL: " WITH CONDITIONAL WRAPPER", pg.JsonWrapper_JSW_UNCONDITIONAL: " WITH UNCONDITIONAL WRAPPER",
	}[wrapper] + map[pg.JsonQuotes]string{pg.JsonQuotes_JS_QUOTES_KEEP: " KEEP QUOTES", pg.JsonQuotes_JS_QUOTES_OMIT: " OMIT QUOTES"}[quotes]
}

func (p *printer) behavior(n *pg.JsonBehavior, event string) string {
	if n == nil {
		return ""
	}
	text := " " + words(strings.TrimPrefix(n.Btype.String(), "JSON_BEHAVIOR_"))
	if n.Expr != nil {
		text += " " + p.result(n.Expr)
	}
	return text + " ON " + event
}

func (p *printer) jsonAggregate(start string, n *pg.JsonAggConstructor, options string, e *tree.Expr) string {
	if len(n.AggOrder) > 0 {
		start += " ORDER BY " + p.sortKeys(n.AggOrder, p.result)
	}
	return start + options + p.returning(n.Output, e) + ")" + p.filterAndWindow(n.AggFilter, n.Over)
}

func (p *printer) jsonTable(n *pg.JsonTable, source *bind.Source) string {
	return lateral(n.Lateral) + "JSON_TABLE(" + p.jsonValue(n.ContextItem) + ", " + p.namedPath(n.Pathspec) + p.passing(n.Passing) +
		p.jsonColumns(n.Columns) + p.behavior(n.OnError, "ERROR") + ")" + p.alias(source, n.Alias.GetColnames() != nil)
}

func (p *printer) namedPath(n *pg.JsonTablePathSpec) string {
	return p.jsonPath(n.String_) + given(n.Name != "", " AS "+Quote(n.Name))
}

func (p *printer) jsonColumns(columns []*pg.Node) string {
	return " COLUMNS (" + join(columns, func(node *pg.Node) string {
		n := node.GetJsonTableColumn()
		switch n.Coltype {
		case pg.JsonTableColumnType_JTC_NESTED:
			return "NESTED PATH " + p.namedPath(n.Pathspec) + p.jsonColumns(n.Columns)
		case pg.JsonTableColumnType_JTC_FOR_ORDINALITY:
			return Quote(n.Name) + " FOR ORDINALITY"
		}
		e := p.notes.Exprs[node]
		text := Quote(n.Name) + " " + p.typeName(e.Type, e.Typmod) + jsonFormat(n.Format) + given(n.Coltype == pg.JsonTableColumnType_JTC_EXISTS, " EXISTS")
		if n.Pathspec != nil {
			text += " PATH " + p.jsonPath(n.Pathspec.String_)
		}
		if n.Coltype != pg.JsonTableColumnType_JTC_EXISTS {
			text += wrapping(n.Wrapper, n.Quotes)
		}
		return text + p.behavior(n.OnEmpty, "EMPTY") + p.behavior(n.OnError, "ERROR")
	}) + ")"
}
