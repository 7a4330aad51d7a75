package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// exprIn binds an expression of a clause.
func (b *binder) exprIn(s *scope, c clause, node *pg.Node) *tree.Expr {
	outer := s.clause
	s.clause = c
	defer func() { s.clause = outer }()
	return b.expr(s, node)
}

// conditions binds a WHERE or the like, which may be absent, as a list of terms.
func (b *binder) conditions(s *scope, c clause, node *pg.Node) []*tree.Expr {
	if node == nil {
		return nil
	}
	return b.require(b.exprIn(s, c, node), types.Bool, c.name).Split(tree.And)
}

func (b *binder) exprs(s *scope, nodes []*pg.Node) []*tree.Expr {
	exprs := make([]*tree.Expr, len(nodes))
	for i, node := range nodes {
		exprs[i] = b.expr(s, node)
	}
	return exprs
}

func (b *binder) expr(s *scope, node *pg.Node) *tree.Expr {
	e := b.exprOf(s, node)
	if b.noting() {
		b.Notes.Exprs[node] = e
	}
	return e
}

func (b *binder) exprOf(s *scope, node *pg.Node) *tree.Expr {
	b.enter()
	defer b.leave()
	switch n := node.GetNode().(type) {
	case *pg.Node_AConst:
		return placed(b.constant(n.AConst), n.AConst.Location)
	case *pg.Node_ColumnRef:
		return b.columnRef(s, n.ColumnRef)
	case *pg.Node_ParamRef:
		return b.param(int(n.ParamRef.Number), n.ParamRef.Location)
	case *pg.Node_AExpr:
		return b.operation(s, n.AExpr)
	case *pg.Node_BoolExpr:
		return b.logic(s, n.BoolExpr)
	case *pg.Node_TypeCast:
		return b.typeCast(s, n.TypeCast)
	case *pg.Node_FuncCall:
		return b.funcCall(s, n.FuncCall)
	case *pg.Node_NullTest:
		return nullTest(b.known(b.expr(s, n.NullTest.Arg)), n.NullTest.Nulltesttype == pg.NullTestType_IS_NULL)
	case *pg.Node_BooleanTest:
		return b.booleanTest(s, n.BooleanTest)
	case *pg.Node_CaseExpr:
		return b.noSets("CASE", placed(b.caseExpr(s, n.CaseExpr), n.CaseExpr.Location))
	case *pg.Node_CoalesceExpr:
		return b.noSets("COALESCE", placed(b.choice(tree.Coalesce, "COALESCE", b.exprs(s, n.CoalesceExpr.Args)), n.CoalesceExpr.Location))
	case *pg.Node_MinMaxExpr:
		op, name := tree.Least, "LEAST"
		if n.MinMaxExpr.Op == pg.MinMaxOp_IS_GREATEST {
			op, name = tree.Greatest, "GREATEST"
		}
		return b.ordered(placed(b.choice(op, name, b.exprs(s, n.MinMaxExpr.Args)), n.MinMaxExpr.Location))
	case *pg.Node_SubLink:
		return s.recognize(n.SubLink, b.subLink(s, n.SubLink))
	case *pg.Node_AArrayExpr:
		return b.array(s, n.AArrayExpr, nil, types.NoTypmod)
	case *pg.Node_RowExpr:
		return placed(b.record(s, n.RowExpr), n.RowExpr.Location)
	case *pg.Node_AIndirection:
		return b.indirection(s, b.expr(s, n.AIndirection.Arg), n.AIndirection.Indirection)
	case *pg.Node_CollateClause:
		return b.collateClause(b.expr(s, n.CollateClause.Arg), n.CollateClause.Collname, n.CollateClause.Location)
	case *pg.Node_SqlvalueFunction:
		return b.valueFunction(n.SqlvalueFunction)
	case *pg.Node_GroupingFunc:
		return b.grouping(s, n.GroupingFunc)
	case *pg.Node_MergeSupportFunc:
		return b.mergeAction(s, n.MergeSupportFunc.Location)
	case *pg.Node_SetToDefault:
		b.fail(n.SetToDefault.Location, pgerr.SyntaxError, "DEFAULT is not allowed in this context")

	}
	e := b.sqlJSON(s, node)
	if e == nil {
		b.unsupported(nowhere, "the expression %s", nodeName(node))
	}
	return e
}

// placed gives a new expression its location.
func placed(e *tree.Expr, at int32) *tree.Expr {
	e.Position = at + 1
	return e
}

func (b *binder) constant(n *pg.A_Const) *tree.Expr {
	switch v := n.Val.(type) {
	case *pg.A_Const_Ival:
		return integer(int(v.Ival.Ival))
	case *pg.A_Const_Fval:
		return b.number(v.Fval.Fval, n.Location)
	case *pg.A_Const_Boolval:
		return tree.Bool(v.Boolval.Boolval)
	case *pg.A_Const_Sval:
		return unknown(v.Sval.Sval)
	case *pg.A_Const_Bsval:
		return b.implicit(placed(unknown(v.Bsval.Bsval), n.Location), types.Bit)
	}
	return null(types.Unknown)
}

func (b *binder) param(number int, at int32) *tree.Expr {
	if in := b.inlining; in != nil && number >= 1 && number <= len(in.args) {
		return in.args[number-1]
	}
	if b.inlining != nil || number < 1 || number > maxParams || b.Closed && number > len(b.out.Params) {
		b.fail(at, pgerr.UndefinedParameter, "there is no parameter $%d", number)
	}
	for len(b.out.Params) < number {
		b.out.Params = append(b.out.Params, nil)
	}
	e := placed(tree.New(tree.Param, b.out.Params[number-1]), at)
	if e.Index = number - 1; e.Type == nil || e.Type.Is(types.Unknown) {
		if b.untyped == nil {
			b.untyped = map[*tree.Expr]bool{}
		}
		e.Type, b.untyped[e] = types.Unknown, false
	}
	if e.Collation = e.Type.Collation; e.Collation != nil && b.ParamCollation != nil {
		e.Collation = b.ParamCollation
	}
	return e
}

func (b *binder) logic(s *scope, n *pg.BoolExpr) *tree.Expr {
	op, name := tree.Not, "NOT"
	switch n.Boolop {
	case pg.BoolExprType_AND_EXPR:
		op, name = tree.And, "AND"
	case pg.BoolExprType_OR_EXPR:
		op, name = tree.Or, "OR"
	}
	args := make([]*tree.Expr, len(n.Args))
	for i, arg := range n.Args {
		args[i] = b.require(b.expr(s, arg), types.Bool, name)
	}
	return placed(tree.New(op, types.Bool, args...), n.Location)
}

func not(e *tree.Expr) *tree.Expr { return tree.Test(tree.Not, e) }

func nullTest(e *tree.Expr, wantNull bool) *tree.Expr {
	switch {
	case e.Type.IsRow() && wantNull:
		return tree.Test(tree.AllNull, e)
	case e.Type.IsRow():
		return tree.Test(tree.NoneNull, e)
	case wantNull:
		return tree.Test(tree.IsNull, e)
	}
	return not(tree.Test(tree.IsNull, e))
}

func (b *binder) booleanTest(s *scope, n *pg.BooleanTest) *tree.Expr {
	e := b.require(b.expr(s, n.Arg), types.Bool, "a test of truth")
	switch n.Booltesttype {
	case pg.BoolTestType_IS_TRUE:
		return tree.Test(tree.IsTrue, e)
	case pg.BoolTestType_IS_NOT_TRUE:
		return not(tree.Test(tree.IsTrue, e))
	case pg.BoolTestType_IS_FALSE:
		return tree.Test(tree.IsTrue, not(e))
	case pg.BoolTestType_IS_NOT_FALSE:
		return not(tree.Test(tree.IsTrue, not(e)))
	}
	return nullTest(e, n.Booltesttype == pg.BoolTestType_IS_UNKNOWN)
}

// let evaluates value once, however often the expression that body makes uses it.
func (b *binder) let(value *tree.Expr, body func(*tree.Expr) *tree.Expr) *tree.Expr {
	if bare := value.Bare(); bare.Op == tree.Ref || bare.Op == tree.Const || bare.Op == tree.Param {
		return body(value)
	}
	c := b.out.ColumnFor("", value)
	ref := c.Ref()
	ref.Explicit, ref.Position = value.Explicit, value.Position
	inner := body(ref)
	return &tree.Expr{
		Op: tree.Let, Column: c, Args: []*tree.Expr{value, inner},
		Type: inner.Type, Typmod: inner.Typmod, Collation: inner.Collation, Explicit: inner.Explicit, Position: value.Position,
	}
}

func (b *binder) caseExpr(s *scope, n *pg.CaseExpr) *tree.Expr {
	build := func(subject *tree.Expr) *tree.Expr {
		// ELSE comes first in the choice of a type.
		tests, results := []*tree.Expr{}, []*tree.Expr{null(types.Unknown)}
		for _, node := range n.Args {
			when := node.GetCaseWhen()
			test := b.expr(s, when.Expr)
			if subject != nil {
				test = b.operator("=", subject, test, when.Location)
			}
			tests, results = append(tests, b.require(test, types.Bool, "CASE/WHEN")), append(results, b.expr(s, when.Result))
		}
		if n.Defresult != nil {
			results[0] = b.expr(s, n.Defresult)
		}
		e := b.choice(tree.Case, "CASE", results)
		e.Args = nil
		for i, test := range tests {
			e.Args = append(e.Args, test, results[i+1])
		}
		e.Args = append(e.Args, results[0])
		return e
	}
	if n.Arg == nil {
		return build(nil)
	}
	return b.let(b.known(b.expr(s, n.Arg)), build)
}

func (b *binder) noSets(construct string, e *tree.Expr) *tree.Expr {
	if set := e.Find((*tree.Expr).ReturnsSet); set != nil {
		b.fail(location(set), pgerr.FeatureNotSupported, "set-returning functions are not allowed in %s", construct)
	}
	return e
}

// ordered refuses an expression whose values cannot be sorted or grouped.
func (b *binder) ordered(e *tree.Expr) *tree.Expr {
	if e = b.known(e); !e.Type.Ordered() || e.Type.Is(types.Record) && slices.ContainsFunc(e.Type.Fields, unordered) {
		b.fail(location(e), pgerr.UndefinedFunction, "could not identify an ordering operator for type %s", e.Type)
	} else if e.Collation == types.Indeterminate && e.Type.Collation != nil {
		b.fail(location(e), pgerr.CollationMismatch, "collation mismatch between implicit collations")
	}
	return e
}

func unordered(f types.Field) bool { return !f.Type.Ordered() }

// array binds ARRAY[...]. If it is written under a cast, to is the type to give it.
func (b *binder) array(s *scope, n *pg.A_ArrayExpr, to *types.Type, typmod int32) *tree.Expr {
	b.enter()
	defer b.leave()
	e := placed(tree.New(tree.Array, to, make([]*tree.Expr, len(n.Elements))...), n.Location)
	for i, node := range n.Elements {
		if inner := node.GetAArrayExpr(); inner != nil {
			e.Args[i] = b.array(s, inner, to, typmod)
		} else {
			e.Args[i] = b.expr(s, node)
		}
		if t := e.Args[i].Type; t.Elem != nil && t.Elem.Array.Is(t) {
			e.Op = tree.Stack
		}
	}
	switch {
	case to != nil:
		elem := to.Elem
		if e.Typmod = typmod; e.Op == tree.Stack {
			elem = to
		}
		for i, arg := range e.Args {
			e.Args[i] = b.cast(arg, elem, typmod, builtin.Explicit)
		}
	case len(e.Args) == 0:
		b.check(n.Location, pgerr.New(pgerr.IndeterminateDatatype, "cannot determine type of empty array").
			WithHint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."))
	default:
		if e.Type, e.Typmod = b.unify("ARRAY", e.Args); e.Op == tree.Array {
			e.Type = b.arrayOf(e.Type, n.Location)
		}
	}
	return b.collate(e)
}

func (b *binder) arrayOf(t *types.Type, at int32) *types.Type {
	if t.Array == nil {
		b.fail(at, pgerr.UndefinedObject, "could not find array type for data type %s", t)
	}
	return t.Array
}

func (b *binder) record(s *scope, n *pg.RowExpr) *tree.Expr {
	args := b.expandAll(s, n.Args)
	if len(args) > maxTargets {
		b.fail(n.Location, pgerr.TooManyColumns, "ROW expressions can have at most %d entries", maxTargets)
	}
	return recordOf(args)
}

func recordOf(args []*tree.Expr) *tree.Expr {
	fields := make([]types.Field, len(args))
	for i, arg := range args {
		if fields[i] = fieldFor(numbered("f", i), arg); arg.Type.Is(types.Unknown) {
			fields[i].Type = types.Text
		}
	}
	return tree.New(tree.Record, types.RecordOf(fields), args...)
}

// valueFunctions describes the keywords that stand for a value. One with a type is now() as that
// type, and any other is the function of its name.
var valueFunctions = map[pg.SQLValueFunctionOp]struct {
	name, function string
	t              *types.Type
}{
	pg.SQLValueFunctionOp_SVFOP_CURRENT_DATE:        {name: "current_date", t: types.Date},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_TIME:        {name: "current_time", t: types.TimeTZ},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_TIME_N:      {name: "current_time", t: types.TimeTZ},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_TIMESTAMP:   {name: "current_timestamp", t: types.TimestampTZ},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_TIMESTAMP_N: {name: "current_timestamp", t: types.TimestampTZ},
	pg.SQLValueFunctionOp_SVFOP_LOCALTIME:           {name: "localtime", t: types.Time},
	pg.SQLValueFunctionOp_SVFOP_LOCALTIME_N:         {name: "localtime", t: types.Time},
	pg.SQLValueFunctionOp_SVFOP_LOCALTIMESTAMP:      {name: "localtimestamp", t: types.Timestamp},
	pg.SQLValueFunctionOp_SVFOP_LOCALTIMESTAMP_N:    {name: "localtimestamp", t: types.Timestamp},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_ROLE:        {name: "current_role", function: "current_user"},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_USER:        {name: "current_user", function: "current_user"},
	pg.SQLValueFunctionOp_SVFOP_USER:                {name: "user", function: "current_user"},
	pg.SQLValueFunctionOp_SVFOP_SESSION_USER:        {name: "session_user", function: "session_user"},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_CATALOG:     {name: "current_catalog", function: "current_database"},
	pg.SQLValueFunctionOp_SVFOP_CURRENT_SCHEMA:      {name: "current_schema", function: "current_schema"},
}

func (b *binder) valueFunction(n *pg.SQLValueFunction) *tree.Expr {
	const finestPrecision = 6
	f := valueFunctions[n.Op]
	if f.t == nil {
		return b.builtin(f.function, n.Location)
	}
	return b.cast(b.builtin("now", n.Location), f.t, min(n.Typmod, finestPrecision), builtin.Explicit)
}

// subquery binds a query inside an expression.
func (b *binder) subquery(s *scope, node *pg.Node, at int32) *result {
	if s.clause.noSubqueries {
		b.fail(at, pgerr.FeatureNotSupported, "cannot use subquery in %s", s.clause.name)
	}
	defer b.barrier("a subquery")()
	r := b.query(s, node.GetSelectStmt())
	b.resolveUnknowns(r)
	return r
}

// scalar returns the one value, made by value from the outputs, of a subquery.
func scalar(r *result, value *tree.Expr, at int32) *tree.Expr {
	return &tree.Expr{
		Op: tree.Scalar, Type: value.Type, Typmod: value.Typmod, Collation: value.Collation, Position: at + 1,
		Sub: &tree.Subquery{Query: tree.Query{Rel: r.rel, Exprs: []*tree.Expr{value}}},
	}
}

func (b *binder) subLink(s *scope, n *pg.SubLink) *tree.Expr {
	r := b.subquery(s, n.Subselect, n.Location)
	switch n.SubLinkType {
	case pg.SubLinkType_EXISTS_SUBLINK:
		e := placed(tree.Test(tree.Exists), n.Location)
		e.Sub = &tree.Subquery{Query: tree.Query{Rel: r.rel}}
		return e
	case pg.SubLinkType_ANY_SUBLINK, pg.SubLinkType_ALL_SUBLINK:
		return b.quantified(s, n, r)
	}
	if len(r.outputs) != 1 {
		b.fail(n.Location, pgerr.SyntaxError, "subquery must return only one column")
	}
	e := scalar(r, r.outputs[0].expr, n.Location)
	if n.SubLinkType == pg.SubLinkType_ARRAY_SUBLINK {
		if e.Op = tree.Collect; e.Type.Elem == nil || !e.Type.Elem.Array.Is(e.Type) {
			e.Type = b.arrayOf(e.Type, n.Location)
		}
	}
	return e
}

// quantified binds IN, ANY and ALL over a subquery. A test holds for all rows if it fails for none.
func (b *binder) quantified(s *scope, n *pg.SubLink, r *result) *tree.Expr {
	left := []*tree.Expr{b.expr(s, n.Testexpr)}
	if n.Testexpr.GetRowExpr() != nil {
		left = left[0].Args
	}
	b.checkWidth(len(left), r, n.Location)
	sub := &tree.Subquery{Query: r.query()}
	for _, o := range r.outputs {
		sub.Columns = append(sub.Columns, b.out.ColumnFor(o.name, o.expr))
	}
	name := "="
	if len(n.OperName) > 0 {
		name = b.operatorName(n.OperName, n.Location)
	}
	test := b.compareRows(name, left, tree.Refs(sub.Columns), n.Location)
	e := placed(tree.Test(tree.Some, test), n.Location)
	if e.Sub = sub; n.SubLinkType == pg.SubLinkType_ALL_SUBLINK {
		return not(e.WithArgs(not(test)))
	}
	return e
}

func (b *binder) checkWidth(want int, r *result, at int32) {
	if len(r.outputs) > want {
		b.fail(at, pgerr.SyntaxError, "subquery has too many columns")
	}
	if len(r.outputs) < want {
		b.fail(at, pgerr.SyntaxError, "subquery has too few columns")
	}
}
