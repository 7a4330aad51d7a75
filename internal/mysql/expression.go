package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
)

// maxDepth is within what the server takes.
const maxDepth = 1000

// Only what means the same in both dialects is translated. Division, for one, does not.
var (
	arithmetic = map[opcode.Op]string{opcode.Plus: "+", opcode.Minus: "-", opcode.Mul: "*"}
	conditions = map[opcode.Op]string{
		opcode.LogicAnd: "AND", opcode.LogicOr: "OR", opcode.NullEQ: "IS NOT DISTINCT FROM",
		opcode.EQ: "=", opcode.NE: "<>", opcode.LT: "<", opcode.LE: "<=", opcode.GT: ">", opcode.GE: ">=",
	}
	functions = map[string]string{
		"abs": "abs", "coalesce": "coalesce", "ifnull": "coalesce", "char_length": "char_length", "character_length": "char_length",
		"lower": "lower", "lcase": "lower", "upper": "upper", "ucase": "upper", "uuid": "gen_random_uuid",
	}
	clocks = map[string]string{
		"current_timestamp": "CURRENT_TIMESTAMP", "now": "CURRENT_TIMESTAMP", "localtimestamp": "CURRENT_TIMESTAMP",
		"curdate": "CURRENT_DATE", "current_date": "CURRENT_DATE", "utc_timestamp": "(now() AT TIME ZONE 'UTC')",
	}
	numeric = []family{integers, decimals, floats}
	// printedAlike turn into the same text in both.
	printedAlike = []family{texts, labels, integers, decimals}
	anyValue     = []family{texts, labels, integers, decimals, floats, bits, dates, moments, durations}
)

// translate returns an expression over the table's columns in PostgreSQL's SQL, if it can. The server checks the types.
func (t *table) translate(e ast.ExprNode) (sql string, ok bool) {
	x := translator{table: t}
	sql = x.expr(e, nil)
	return sql, !x.failed
}

// translateValue is translate for what is stored in c. The server would cast some results to text in its own way.
func (t *table) translateValue(c *column, e ast.ExprNode) (sql string, ok bool) {
	x, families := translator{table: t}, anyValue
	if c.family == texts {
		families = printedAlike
	}
	if sql = x.expr(e, families); c.trimmed {
		sql = "rtrim((" + sql + ")::text)"
	}
	return sql, !x.failed
}

// among narrows what an operation takes to what is wanted of its result.
func among(takes, wanted []family) []family {
	return slices.DeleteFunc(slices.Clone(takes), func(f family) bool { return wanted != nil && !slices.Contains(wanted, f) })
}

func isCondition(e ast.ExprNode) bool {
	switch e := e.(type) {
	case *ast.UnaryOperationExpr:
		return e.Op != opcode.Minus
	case *ast.BinaryOperationExpr:
		return conditions[e.Op] != ""
	case *ast.FuncCallExpr:
		return e.FnName.L == "json_valid"
	case *ast.IsNullExpr, *ast.BetweenExpr, *ast.PatternInExpr, *ast.PatternLikeOrIlikeExpr:
		return true
	}
	return false
}

type translator struct {
	table  *table
	depth  int
	failed bool
}

func not(negated bool) string {
	if negated {
		return " NOT"
	}
	return ""
}

// If families are given, expr fails on a column of any other, which MySQL would convert in its own way.
// It then fails on a condition too, which in MySQL is a number and may ignore case.
func (x *translator) expr(e ast.ExprNode, families []family) string {
	x.depth++
	defer func() { x.depth-- }()
	if x.failed = x.failed || x.depth > maxDepth || families != nil && isCondition(e); x.failed {
		return ""
	}
	switch e := e.(type) {
	case *ast.ParenthesesExpr:
		return x.expr(e.Expr, families)
	case *ast.ColumnNameExpr:
		return x.column(e.Name.Name.L, families)
	case ast.ValueExpr:
		switch value := e.GetValue().(type) {
		case nil:
			return "NULL"
		case string:
			return quoteText(value)
		case int64, uint64, decimal:
			return fmt.Sprint(value)
		}
	case *ast.UnaryOperationExpr:
		if e.Op == opcode.Minus {
			return "(- " + x.expr(e.V, among(numeric, families)) + ")"
		} else if e.Op == opcode.Not || e.Op == opcode.Not2 {
			return "(NOT " + x.expr(e.V, nil) + ")"
		}
	case *ast.BinaryOperationExpr:
		if op := arithmetic[e.Op]; op != "" {
			return "(" + x.list([]ast.ExprNode{e.L, e.R}, among(numeric, families), " "+op+" ") + ")"
		} else if op := conditions[e.Op]; op != "" {
			return "(" + x.expr(e.L, nil) + " " + op + " " + x.expr(e.R, nil) + ")"
		}
	case *ast.IsNullExpr:
		return "(" + x.expr(e.Expr, nil) + " IS" + not(e.Not) + " NULL)"
	case *ast.BetweenExpr:
		return "(" + x.expr(e.Expr, nil) + not(e.Not) + " BETWEEN " + x.expr(e.Left, nil) + " AND " + x.expr(e.Right, nil) + ")"
	case *ast.PatternInExpr:
		x.failed = e.Sel != nil
		return "(" + x.expr(e.Expr, nil) + not(e.Not) + " IN (" + x.list(e.List, nil, ", ") + "))"
	case *ast.PatternLikeOrIlikeExpr:
		x.failed = e.Escape != '\\'
		return "(" + x.expr(e.Expr, nil) + not(e.Not) + " LIKE " + x.expr(e.Pattern, nil) + ")"
	case *ast.FuncCallExpr:
		switch name := e.FnName.L; {
		case clocks[name] != "":
			return clocks[name]
		case name == "concat": // PostgreSQL's skips NULL.
			return "(" + x.list(e.Args, []family{texts, integers}, "::text || ") + "::text)"
		case name == "json_valid":
			return "(" + x.list(e.Args, []family{texts}, ", ") + " IS JSON)"
		case functions[name] != "":
			return functions[name] + "(" + x.list(e.Args, families, ", ") + ")"
		}
	}
	x.failed = true
	return ""
}

func (x *translator) list(all []ast.ExprNode, families []family, between string) string {
	texts := make([]string, len(all))
	for i, e := range all {
		texts[i] = x.expr(e, families)
	}
	return strings.Join(texts, between)
}

func (x *translator) column(name string, families []family) string {
	c := x.table.column(name)
	switch {
	case c == nil || c.family == blobs:
		x.failed = true
	case families == nil:
	case !slices.Contains(families, c.family) || c.padded || c.typ == "inet": // It would gain a prefix length.
		x.failed = true
	// MySQL computes in the widest types.
	case c.family == integers:
		return quoteName(name) + "::bigint"
	case c.family == floats:
		return quoteName(name) + "::float8"
	}
	return quoteName(name)
}
