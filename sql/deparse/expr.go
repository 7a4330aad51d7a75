package deparse

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A class says how tightly printed text binds.
type class uint8

const (
	atom class = iota
	product
	sum
	test // any other operator, or a test such as IS NULL
	quantified
	negation
	conjunction
	disjunction
	subquery // has its own brackets, but PostgreSQL adds more around an operand
)

// A piece is a printed expression, without brackets around it.
type piece struct {
	text  string
	class class
}

// closed returns a piece for a place that needs no brackets. Unless printing is pretty, it has them all the same.
func (p *printer) closed(x piece) string { return p.bracket(x, false) }

func (p *printer) bracket(x piece, needed bool) string {
	if p.pretty && needed || !p.pretty && x.class != atom && x.class != subquery {
		return "(" + x.text + ")"
	}
	return x.text
}

// operand prints an operand of an operator that has no special precedence.
func (p *printer) operand(node *pg.Node) string {
	x := p.argument(node)
	return p.bracket(x, x.class != atom)
}

func (p *printer) expr(node *pg.Node) string { return p.closed(p.argument(node)) }

func (p *printer) exprs(nodes []*pg.Node) string { return join(nodes, p.expr) }

// argument prints an expression with the cast that the binder gave it.
func (p *printer) argument(node *pg.Node) piece {
	e := p.notes.Exprs[node]
	to := p.notes.Casts[e]
	if to == nil || to.Kind == types.KindPseudo || node.GetAConst() != nil && e.Type.Is(types.Unknown) {
		return p.uncast(node)
	}
	return p.cast(p.bare(node), to, types.NoTypmod)
}

// result prints an expression whose cast stays implicit.
func (p *printer) result(node *pg.Node) string { return p.closed(p.uncast(node)) }

// uncast prints an expression without its cast, unless it is a literal that has no type otherwise.
func (p *printer) uncast(node *pg.Node) piece {
	e := p.notes.Exprs[node]
	if to := p.notes.Casts[e]; to != nil && to.Kind != types.KindPseudo && node.GetAConst() != nil && e.Type.Is(types.Unknown) {
		return p.literal(e, to.Base(), types.NoTypmod)
	}
	return p.bare(node)
}

func (p *printer) typeName(t *types.Type, typmod int32) string {
	p.uses = append(p.uses, catalog.Ref{OID: t.OID})
	return p.Type(t, typmod)
}

func (p *printer) cast(x piece, to *types.Type, typmod int32) piece {
	text := p.bracket(x, x.class != atom)
	if !p.pretty {
		text = "(" + text + ")"
	}
	return piece{text: text + "::" + p.typeName(to, typmod)}
}

// literal prints an untyped constant as a value of a type.
func (p *printer) literal(e *tree.Expr, t *types.Type, typmod int32) piece {
	if e.Value.IsNull() {
		return piece{text: "NULL::" + p.typeName(t, typmod)}
	}
	value, err := t.Parse(p.env.Call.Env, e.Value.Text(), types.NoTypmod)
	if err != nil {
		return piece{text: Literal(e.Value.Text()) + "::" + p.typeName(t, typmod)}
	}
	return p.constant(value, t, typmod)
}

func (p *printer) constant(value types.Value, t *types.Type, typmod int32) piece {
	if now := p.View.TypeByOID(t.OID); now != nil {
		t = now
	}
	text, typed := Constant(p.values, t, value)
	switch {
	case typed && typmod < 0:
		return piece{text: text}
	case t == types.RegClass && p.Qualify:
		text = Literal(strconv.Itoa(int(value.OID())))
	}
	return piece{text: text + "::" + p.typeName(t, typmod)}
}

func (p *printer) bare(node *pg.Node) piece {
	e := p.notes.Exprs[node]
	switch n := node.GetNode().(type) {
	case *pg.Node_AConst:
		switch {
		case n.AConst.Isnull:
			return piece{text: "NULL"}
		case n.AConst.GetBsval() != nil:
			return p.literal(tree.Constant(types.Unknown, types.NewText(n.AConst.GetBsval().Bsval)), types.Bit, types.NoTypmod)
		}
		return p.constant(e.Value, e.Type, types.NoTypmod)
	case *pg.Node_ColumnRef:
		return piece{text: p.columnRef(n.ColumnRef, e)}
	case *pg.Node_AExpr:
		return p.operation(n.AExpr, e)
	case *pg.Node_BoolExpr:
		return p.logic(n.BoolExpr)
	case *pg.Node_TypeCast:
		return p.typeCast(n.TypeCast, e)
	case *pg.Node_FuncCall:
		return p.call(n.FuncCall, e)
	case *pg.Node_NullTest:
		return piece{p.operand(n.NullTest.Arg) + " " + words(n.NullTest.Nulltesttype.String()), test}
	case *pg.Node_BooleanTest:
		return piece{p.operand(n.BooleanTest.Arg) + " " + words(n.BooleanTest.Booltesttype.String()), test}
	case *pg.Node_CaseExpr:
		return piece{text: p.caseExpr(n.CaseExpr, e)}
	case *pg.Node_CoalesceExpr:
		return piece{text: "COALESCE(" + p.exprs(n.CoalesceExpr.Args) + ")"}
	case *pg.Node_MinMaxExpr:
		return piece{text: strings.TrimPrefix(n.MinMaxExpr.Op.String(), "IS_") + "(" + p.exprs(n.MinMaxExpr.Args) + ")"}
	case *pg.Node_SubLink:
		return p.subLink(n.SubLink)
	case *pg.Node_AArrayExpr:
		return piece{text: "ARRAY[" + p.exprs(n.AArrayExpr.Elements) + "]"}
	case *pg.Node_RowExpr:
		return piece{text: "ROW(" + p.expanded(n.RowExpr.Args) + ")"}
	case *pg.Node_AIndirection:
		return piece{text: p.indirection(n.AIndirection.Arg, n.AIndirection.Indirection)}
	case *pg.Node_CollateClause:
		return piece{p.operand(n.CollateClause.Arg) + " COLLATE " + Quote(lastName(n.CollateClause.Collname)), quantified}
	case *pg.Node_SqlvalueFunction:
		name, precise := strings.CutSuffix(strings.TrimPrefix(n.SqlvalueFunction.Op.String(), "SVFOP_"), "_N")
		if precise {
			name += "(" + strconv.Itoa(int(n.SqlvalueFunction.Typmod)) + ")"
		}
		return piece{text: name}
	case *pg.Node_GroupingFunc:
		return piece{text: "GROUPING(" + p.exprs(n.GroupingFunc.Args) + ")"}
	case *pg.Node_NamedArgExpr:
		return piece{text: Quote(n.NamedArgExpr.Name) + " => " + p.expr(n.NamedArgExpr.Arg)}
	}
	return p.sqlJSON(node, e)
}

func (p *printer) refuse(node *pg.Node) string {
	message := node.ProtoReflect()
	p.unknown = "the syntax " + message.WhichOneof(message.Descriptor().Oneofs().Get(0)).JSONName()
	return "NULL"
}

func words(name string) string { return strings.ReplaceAll(name, "_", " ") }

func lastName(parts []*pg.Node) string { return parts[len(parts)-1].GetString_().GetSval() }

func (p *printer) typeCast(n *pg.TypeCast, e *tree.Expr) piece {
	to, arg := p.notes.Types[n.TypeName], p.notes.Exprs[n.Arg]
	switch {
	case n.Arg.GetAConst() != nil && arg.Type.Is(types.Unknown) && to.Domain == nil:
		return p.literal(arg, to, e.Typmod)
	case n.Arg.GetAConst() != nil && arg.Type.Is(types.Unknown):
		return p.cast(p.literal(arg, to.Base(), types.NoTypmod), to, e.Typmod)
	case arg == e:
		return p.bare(n.Arg)
	case arg == nil: // ARRAY[…] whose elements took the type
		x := p.bare(n.Arg)
		if len(n.Arg.GetAArrayExpr().Elements) > 0 && e.Typmod < 0 && to.Domain == nil && !p.Qualify {
			return x
		}
		return piece{text: x.text + "::" + p.typeName(to, e.Typmod)}
	}
	return p.cast(p.bare(n.Arg), to, e.Typmod)
}

var arithmetic = map[string]class{"+": sum, "-": sum, "*": product, "/": product, "%": product}

var caselessOperators = strings.Fields("= <> < <= > >= ~ ~* !~ !~* ~~ ~~* !~~ !~~*")

func (p *printer) operator(name string, left *pg.Node) string {
	e := p.notes.Exprs[left]
	if e == nil || !slices.Contains(caselessOperators, name) {
		return name
	}
	if schema := p.citextSchema(cmp.Or(p.notes.Casts[e], e.Type).Base()); schema != "" {
		return "OPERATOR(" + schema + "." + name + ")"
	}
	return name
}

func (p *printer) binary(left *pg.Node, name string, right *pg.Node) piece {
	own := arithmetic[name]
	if own == atom {
		return piece{p.operand(left) + " " + p.operator(name, left) + " " + p.operand(right), test}
	}
	l, r := p.argument(left), p.argument(right)
	return piece{p.bracket(l, l.class > own) + " " + name + " " + p.bracket(r, r.class >= own), own}
}

func (p *printer) operation(n *pg.A_Expr, e *tree.Expr) piece {
	name := lastName(n.Name)
	switch n.Kind {
	case pg.A_Expr_Kind_AEXPR_OP_ANY, pg.A_Expr_Kind_AEXPR_OP_ALL:
		quantifier := strings.TrimPrefix(n.Kind.String(), "AEXPR_OP_")
		right := p.argument(n.Rexpr)
		array := p.closed(right)
		if right.class == subquery && array[0] == '(' {
			array += "::" + p.typeName(p.notes.Exprs[n.Rexpr].Type, types.NoTypmod) // or it would be ANY over a subquery
		}
		return piece{p.operand(n.Lexpr) + " " + p.operator(name, n.Lexpr) + " " + quantifier + " (" + array + ")", quantified}
	case pg.A_Expr_Kind_AEXPR_DISTINCT:
		return p.binary(n.Lexpr, "IS DISTINCT FROM", n.Rexpr)
	case pg.A_Expr_Kind_AEXPR_NOT_DISTINCT:
		return p.connect(negation, p.binary(n.Lexpr, "IS DISTINCT FROM", n.Rexpr))
	case pg.A_Expr_Kind_AEXPR_NULLIF:
		return piece{text: "NULLIF(" + p.expr(n.Lexpr) + ", " + p.expr(n.Rexpr) + ")"}
	case pg.A_Expr_Kind_AEXPR_IN:
		return p.in(n, name, e)
	case pg.A_Expr_Kind_AEXPR_BETWEEN, pg.A_Expr_Kind_AEXPR_NOT_BETWEEN, pg.A_Expr_Kind_AEXPR_BETWEEN_SYM, pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM:
		return p.between(n)
	}
	if n.Lexpr == nil {
		return piece{name + " " + p.operand(n.Rexpr), test}
	}
	return p.binary(n.Lexpr, name, n.Rexpr)
}

// in prints IN as the comparisons that it stands for.
func (p *printer) in(n *pg.A_Expr, name string, e *tree.Expr) piece {
	items, quantifier, joined := n.Rexpr.GetList().Items, "ANY", disjunction
	if name == "<>" {
		quantifier, joined = "ALL", conjunction
	}
	if (e.Op == tree.Any || e.Op == tree.All) && len(items) > 1 {
		array := piece{text: "ARRAY[" + p.exprs(items) + "]"}
		if given := e.Args[1]; given.Op == tree.Cast {
			array = p.cast(array, given.Type, types.NoTypmod)
		}
		return piece{p.operand(n.Lexpr) + " " + p.operator(name, n.Lexpr) + " " + quantifier + " (" + array.text + ")", quantified}
	}
	if len(items) == 1 {
		return p.binary(n.Lexpr, name, items[0])
	}
	if p.Qualify {
		// Spelling it out would repeat the left side, and evaluate it more than once.
		return piece{p.operand(n.Lexpr) + map[string]string{"=": " IN (", "<>": " NOT IN ("}[name] + p.exprs(items) + ")", quantified}
	}
	tests := make([]piece, len(items))
	for i, item := range items {
		tests[i] = p.binary(n.Lexpr, name, item)
	}
	return p.connect(joined, tests...)
}

func (p *printer) between(n *pg.A_Expr) piece {
	above, below, both, either := ">=", "<=", conjunction, disjunction
	if n.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN || n.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM {
		above, below, both, either = "<", ">", disjunction, conjunction
	}
	within := func(low, high *pg.Node) piece {
		return p.connect(both, p.binary(n.Lexpr, above, low), p.binary(n.Lexpr, below, high))
	}
	bounds := n.Rexpr.GetList().Items
	if n.Kind == pg.A_Expr_Kind_AEXPR_BETWEEN || n.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN {
		return within(bounds[0], bounds[1])
	}
	return p.connect(either, within(bounds[0], bounds[1]), within(bounds[1], bounds[0]))
}

func (p *printer) logic(n *pg.BoolExpr) piece {
	terms := make([]piece, len(n.Args))
	for i, arg := range n.Args {
		terms[i] = p.uncast(arg)
	}
	return p.connect(map[pg.BoolExprType]class{pg.BoolExprType_AND_EXPR: conjunction, pg.BoolExprType_OR_EXPR: disjunction, pg.BoolExprType_NOT_EXPR: negation}[n.Boolop], terms...)
}

// connect applies NOT, AND or OR.
func (p *printer) connect(by class, terms ...piece) piece {
	texts := make([]string, len(terms))
	for i, x := range terms {
		logical := x.class >= negation && x.class <= disjunction
		// A conjunction that begins another would be read as a part of it.
		nested := p.Qualify && i == 0 && x.class == by
		texts[i] = p.bracket(x, x.class == quantified || logical && (by == negation || x.class > by || nested))
	}
	switch by {
	case conjunction:
		return piece{strings.Join(texts, " AND "), by}
	case disjunction:
		return piece{strings.Join(texts, " OR "), by}
	}
	return piece{"NOT " + texts[0], by}
}

func (p *printer) caseExpr(n *pg.CaseExpr, e *tree.Expr) string {
	text := p.line(0) + "CASE"
	if n.Arg != nil {
		text += " " + p.result(n.Arg)
	}
	p.indent += 4
	for _, node := range n.Args {
		when := node.GetCaseWhen()
		text += p.line(0) + "WHEN " + p.result(when.Expr) + " THEN " + p.expr(when.Result)
	}
	if text += p.line(0) + "ELSE "; n.Defresult != nil {
		text += p.expr(n.Defresult)
	} else if text += "NULL"; e.Type.Kind != types.KindPseudo {
		text += "::" + p.typeName(e.Type, types.NoTypmod)
	}
	p.indent -= 4
	return text + p.line(0) + "END"
}

func (p *printer) subLink(n *pg.SubLink) piece {
	var test string
	switch n.SubLinkType {
	case pg.SubLinkType_EXPR_SUBLINK:
		return piece{"(" + p.sublink(n) + ")", subquery}
	case pg.SubLinkType_ARRAY_SUBLINK:
		return piece{"ARRAY(" + p.sublink(n) + ")", subquery}
	case pg.SubLinkType_EXISTS_SUBLINK:
		test = "EXISTS"
	default:
		left := p.argument(n.Testexpr)
		if row := n.Testexpr.GetRowExpr(); row != nil && len(row.Args) > 1 {
			left.text = strings.TrimPrefix(left.text, "ROW")
		}
		quantifier := strings.TrimSuffix(n.SubLinkType.String(), "_SUBLINK")
		if test = p.bracket(left, left.class != atom); n.OperName == nil || quantifier == "ANY" && lastName(n.OperName) == "=" {
			test += " IN"
		} else {
			test += " " + lastName(n.OperName) + " " + quantifier
		}
	}
	return piece{"(" + test + " (" + p.sublink(n) + "))", subquery}
}

// indirection prints an expression with subscripts and names of fields after it.
func (p *printer) indirection(arg *pg.Node, steps []*pg.Node) string {
	text, t := p.result(arg), p.notes.Exprs[arg].Type
	if arg.GetColumnRef() == nil || len(steps) == 0 || steps[0].GetAIndices() == nil {
		text = "(" + text + ")"
	}
	for i, step := range steps {
		indices := step.GetAIndices()
		if indices == nil {
			var name string
			name, t = p.field(t, step.GetString_().GetSval())
			text += "." + name
			continue
		}
		if text += "["; indices.Lidx != nil {
			text += p.result(indices.Lidx)
		}
		if indices.IsSlice {
			text += ":"
		}
		if indices.Uidx != nil {
			text += p.result(indices.Uidx)
		}
		if text += "]"; t != nil && t.Base().Elem != nil && (i+1 == len(steps) || steps[i+1].GetAIndices() == nil) {
			t = t.Base().Elem
		}
	}
	return text
}

// field returns the present name of a field, and its type if that is known.
func (p *printer) field(of *types.Type, name string) (string, *types.Type) {
	if of == nil {
		return Quote(name), nil
	}
	fields := of.Base().Fields
	i := slices.IndexFunc(fields, func(f types.Field) bool { return f.Name == name })
	if i < 0 {
		return Quote(name), nil
	}
	if r, ok := p.View.Object(of.Base().OID).(*catalog.Relation); ok && int(fields[i].ID) <= len(r.Columns) {
		name = r.Columns[fields[i].ID-1].Name
		p.uses = append(p.uses, catalog.Ref{OID: r.OID, Column: int(fields[i].ID)})
	}
	return Quote(name), fields[i].Type
}
