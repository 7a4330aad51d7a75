package bind

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

func (b *binder) operatorName(parts []*pg.Node, at int32) string {
	name := b.qualified(at, names(parts))
	// The operators of citext are written with the schema of its extension.
	if name.Schema != "" && name.Schema != "pg_catalog" {
		citext, err := b.Catalog.FindType(catalog.Name{Schema: name.Schema, Name: types.Citext.Name})
		if b.check(at, err); citext == nil {
			b.fail(at, pgerr.UndefinedFunction, "operator does not exist: %s", name)
		}
	}
	return name.Name
}

func (b *binder) operation(s *scope, n *pg.A_Expr) *tree.Expr {
	name, at := b.operatorName(n.Name, n.Location), n.Location
	switch n.Kind {
	case pg.A_Expr_Kind_AEXPR_OP_ANY:
		return b.overArray(tree.Any, name, b.expr(s, n.Lexpr), b.expr(s, n.Rexpr), at)
	case pg.A_Expr_Kind_AEXPR_OP_ALL:
		return b.overArray(tree.All, name, b.expr(s, n.Lexpr), b.expr(s, n.Rexpr), at)
	case pg.A_Expr_Kind_AEXPR_DISTINCT:
		return not(b.same(s, n))
	case pg.A_Expr_Kind_AEXPR_NOT_DISTINCT:
		return b.same(s, n)
	case pg.A_Expr_Kind_AEXPR_NULLIF:
		return b.nullIf(b.expr(s, n.Lexpr), b.expr(s, n.Rexpr), at)
	case pg.A_Expr_Kind_AEXPR_IN:
		return b.in(s, name, n)
	case pg.A_Expr_Kind_AEXPR_BETWEEN, pg.A_Expr_Kind_AEXPR_NOT_BETWEEN,
		pg.A_Expr_Kind_AEXPR_BETWEEN_SYM, pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM:
		return b.between(s, n)
	}
	return b.binary(s, name, n.Lexpr, n.Rexpr, at)
}

// binary applies an operator to two operands, which may be rows. left is nil for a prefix operator.
func (b *binder) binary(s *scope, name string, left, right *pg.Node, at int32) *tree.Expr {
	if left == nil {
		return b.operator(name, nil, b.expr(s, right), at)
	}
	l := b.expr(s, left)
	if left.GetRowExpr() == nil {
		return b.operator(name, l, b.expr(s, right), at)
	}
	if sub := right.GetSubLink(); sub.GetSubLinkType() == pg.SubLinkType_EXPR_SUBLINK {
		r := b.subquery(s, sub.Subselect, sub.Location)
		b.checkWidth(len(l.Args), r, at)
		return b.let(scalar(r, recordOf(exprsOf(r.outputs)), at), func(row *tree.Expr) *tree.Expr {
			return b.compareRows(name, l.Args, exprsOf(b.fields(row)), at)
		})
	}
	r := b.expr(s, right)
	if right.GetRowExpr() != nil {
		return b.compareRows(name, l.Args, r.Args, at)
	}
	return b.operator(name, l, r, at)
}

func (b *binder) resolveOperator(name string, left, right *types.Type, at int32) *builtin.Match {
	m, err := b.Functions.ResolveOperator(name, left, right)
	b.check(at, err)
	return m
}

func (b *binder) operator(name string, left, right *tree.Expr, at int32) *tree.Expr {
	if left == nil {
		return b.call(b.resolveOperator(name, nil, right.Type, at), []*tree.Expr{right}, at)
	}
	return b.call(b.resolveOperator(name, left.Type, right.Type, at), []*tree.Expr{left, right}, at)
}

// predicate is operator for a construct that needs a boolean.
func (b *binder) predicate(name string, left, right *tree.Expr, at int32) *tree.Expr {
	e := b.operator(name, left, right, at)
	if e.Type != types.Bool {
		b.fail(at, pgerr.DatatypeMismatch, "operator %s must yield type boolean, not type %s", name, e.Type)
	}
	return e
}

// compareRows compares two rows field by field.
func (b *binder) compareRows(name string, left, right []*tree.Expr, at int32) *tree.Expr {
	if len(left) != len(right) {
		b.fail(at, pgerr.SyntaxError, "unequal number of entries in row expressions")
	}
	if len(left) == 0 {
		b.fail(at, pgerr.FeatureNotSupported, "cannot compare rows of zero length")
	}
	tests := make([]*tree.Expr, len(left))
	for i := range left {
		tests[i] = b.predicate(name, left[i], right[i], at)
	}
	switch {
	case len(tests) == 1 || name == "=":
		return tree.Test(tree.And, tests...)
	case name == "<>":
		return tree.Test(tree.Or, tests...)
	case !slices.Contains([]string{"<", "<=", ">", ">=", "~<~", "~<=~", "~>~", "~>=~"}, name):
		b.fail(at, pgerr.FeatureNotSupported, "could not determine interpretation of row comparison operator %s", name)
	}
	strict := strings.ReplaceAll(name, "=", "")
	loose := strings.NewReplacer("<", "<=", ">", ">=").Replace(strict)
	// (a, b) < (x, y) is a <= x AND (a < x OR b < y), whose first term can bound an index scan.
	e := tests[len(tests)-1]
	for _, test := range slices.Backward(tests[:len(tests)-1]) {
		rest := e
		e = b.let(test.Args[0], func(l *tree.Expr) *tree.Expr {
			return b.let(test.Args[1], func(r *tree.Expr) *tree.Expr {
				return tree.Test(tree.And, b.predicate(loose, l, r, at), tree.Test(tree.Or, b.predicate(strict, l, r, at), rest))
			})
		})
	}
	return e
}

func (b *binder) same(s *scope, n *pg.A_Expr) *tree.Expr {
	switch {
	case n.Rexpr.GetAConst().GetIsnull():
		return tree.Test(tree.IsNull, b.known(b.expr(s, n.Lexpr)))
	case n.Lexpr.GetAConst().GetIsnull():
		return tree.Test(tree.IsNull, b.known(b.expr(s, n.Rexpr)))
	}
	left, right := []*tree.Expr{b.expr(s, n.Lexpr)}, []*tree.Expr{b.expr(s, n.Rexpr)}
	if n.Lexpr.GetRowExpr() != nil && n.Rexpr.GetRowExpr() != nil {
		if left, right = left[0].Args, right[0].Args; len(left) != len(right) {
			b.fail(n.Location, pgerr.SyntaxError, "unequal number of entries in row expressions")
		}
	}
	tests := make([]*tree.Expr, len(left))
	for i := range left {
		tests[i] = b.predicate("=", left[i], right[i], n.Location)
		tests[i].Op = tree.Same
	}
	return tree.Test(tree.And, tests...)
}

func (b *binder) nullIf(left, right *tree.Expr, at int32) *tree.Expr {
	test := b.predicate("=", left, right, at)
	return b.let(test.Args[0], func(value *tree.Expr) *tree.Expr {
		e := tree.New(tree.Case, value.Type, test.WithArgs(value, test.Args[1]), null(value.Type), value)
		e.Typmod = value.Typmod
		return placed(b.collate(e), at)
	})
}

// overArray binds "left op ANY (array)" and its twin with ALL.
func (b *binder) overArray(op tree.Op, name string, left, array *tree.Expr, at int32) *tree.Expr {
	elem := types.Unknown
	if !array.Type.Is(types.Unknown) {
		if elem = array.Type.Base().Elem; elem == nil {
			b.fail(at, pgerr.WrongObjectType, "op ANY/ALL (array) requires array on right side")
		}
	}
	m := b.resolveOperator(name, left.Type, elem, at)
	if m.Result != types.Bool {
		b.fail(at, pgerr.WrongObjectType, "op ANY/ALL (array) requires operator to yield boolean")
	}
	if !elem.Is(m.Params[1].Type) {
		array = b.implicit(array, b.arrayOf(m.Params[1].Type, at))
	}
	e := placed(tree.Test(op, b.implicit(left, m.Params[0].Type), array), at)
	e.Func = m
	return b.collate(e)
}

// in binds IN and NOT IN over a list. The values that use no column share one type if they can.
func (b *binder) in(s *scope, name string, n *pg.A_Expr) *tree.Expr {
	join, quantifier := tree.Or, tree.Any
	if name == "<>" {
		join, quantifier = tree.And, tree.All
	}
	nodes := n.Rexpr.GetList().GetItems()
	left, values := b.expr(s, n.Lexpr), b.exprs(s, nodes)
	var tests, fixed, varying []*tree.Expr
	if n.Lexpr.GetRowExpr() != nil {
		for i, value := range values {
			if nodes[i].GetRowExpr() != nil {
				tests = append(tests, b.compareRows(name, left.Args, value.Args, n.Location))
			} else {
				tests = append(tests, b.predicate(name, left, value, n.Location))
			}
		}
		return tree.Test(join, tests...)
	}
	for _, value := range values {
		if value.Op != tree.Const && slices.ContainsFunc(tree.Uses(value).List, s.local) {
			varying = append(varying, value)
		} else {
			fixed = append(fixed, value)
		}
	}
	if len(fixed) > 1 {
		t, err := b.Functions.CommonType("IN", append([]*types.Type{left.Type}, typesOf(fixed)...))
		if err == nil && t.Array != nil && !t.Is(types.Record) {
			for i, value := range fixed {
				fixed[i] = b.implicit(value, t)
			}
			array := b.collate(tree.New(tree.Array, t.Array, fixed...))
			tests, values = append(tests, b.overArray(quantifier, name, left, array, n.Location)), varying
		}
	}
	for _, value := range values {
		if len(tests) > 0 && left.HasSubquery() {
			left = b.expr(s, n.Lexpr) // A query has one parent.
		}
		tests = append(tests, b.predicate(name, left, value, n.Location))
	}
	return tree.Test(join, tests...)
}

// between binds each operand as often as the comparisons that it stands for use it.
func (b *binder) between(s *scope, n *pg.A_Expr) *tree.Expr {
	above, below, both, either := ">=", "<=", tree.And, tree.Or
	if n.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN || n.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM {
		above, below, both, either = "<", ">", tree.Or, tree.And
	}
	within := func(low, high *pg.Node) *tree.Expr {
		return placed(tree.Test(both,
			b.require(b.binary(s, above, n.Lexpr, low, n.Location), types.Bool, "BETWEEN"),
			b.require(b.binary(s, below, n.Lexpr, high, n.Location), types.Bool, "BETWEEN")), n.Location)
	}
	bounds := n.Rexpr.GetList().GetItems()
	if n.Kind == pg.A_Expr_Kind_AEXPR_BETWEEN || n.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN {
		return within(bounds[0], bounds[1])
	}
	return tree.Test(either, within(bounds[0], bounds[1]), within(bounds[1], bounds[0]))
}
