package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// largestFormula bounds the nodes of a formula, with those of the functions that it calls.
	largestFormula = 256
	// mostFormulas bounds the calls in one statement that are given one.
	mostFormulas = 256
)

var inFormula = clause{name: "a formula", noSubqueries: true}

// formula returns the body of a called function if that is one expression which means what the call does, or nil.
// A body that cannot be bound stays a call, which reports the error if it is ever made.
func (b *binder) formula(call *tree.Expr) *tree.Formula {
	if b.Notes != nil || call.Type.Kind == types.KindPseudo || call.Type.IsRow() || b.formulas >= mostFormulas {
		return nil
	}
	f, query := b.loneQuery(call)
	node := loneExpression(query)
	if node == nil || slices.Contains(b.expanding, f.OID) || slices.ContainsFunc(call.Args, func(arg *tree.Expr) bool { return !defaultCollated(arg) }) {
		return nil
	}
	b.formulas++
	var formula tree.Formula
	var args []*tree.Expr
	for _, arg := range call.Args {
		param := b.out.Column(f.Name, arg.Type, types.NoTypmod)
		formula.Params, args = append(formula.Params, param), append(args, param.Ref())
	}
	defer b.Catalog.ReadAsWritten()()
	err := run(b.Env, Options{Closed: true, Unchecked: b.Unchecked}, func(inner *binder) {
		inner.out, inner.stored, inner.inlining = b.out, 1, newInlining(f, args, 1)
		inner.expanding = append(slices.Clip(b.expanding), f.OID)
		// A formula within another spends the nodes of that one.
		if inner.depth, inner.nodes = b.depth, maxNodes-largestFormula; b.nodes > inner.nodes {
			inner.nodes = b.nodes
			defer func() { b.nodes = inner.nodes }()
		}
		formula.Body = inner.tryCast(inner.known(inner.exprIn(&scope{}, inFormula, node)), call.Type, types.NoTypmod, builtin.Assignment)
	})
	body := formula.Body
	// Try would catch the errors of the arguments too.
	if err != nil || body == nil || body.Explicit || !defaultCollated(body) || body.Volatility() > call.OwnVolatility() ||
		body.Find(func(e *tree.Expr) bool { return e.Op == tree.Try }) != nil ||
		f.Strict && slices.ContainsFunc(formula.Params, func(c *tree.Column) bool { return !nullWith(body, c) }) {
		return nil
	}
	// The call may be an index's key, which the reader's search path must not turn into another function.
	if call.OwnVolatility() == builtin.Immutable && body.Find((*tree.Expr).CallsRoutine) != nil {
		return nil
	}
	return &formula
}

// loneExpression returns the one result of a query that has no other clause, or nil.
func loneExpression(query *pg.SelectStmt) *pg.Node {
	if len(query.GetTargetList()) != 1 {
		return nil
	}
	node := query.TargetList[0].GetResTarget().Val
	query.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if field.Enum() == nil && field.Name() != "target_list" {
			node = nil
		}
		return node != nil
	})
	return node
}

// nullWith reports whether e only passes values through strict steps, of which c is one.
func nullWith(e *tree.Expr, c *tree.Column) bool {
	lax := func(e *tree.Expr) bool {
		switch e.Op {
		case tree.Const, tree.Ref, tree.Not:
			return false
		case tree.Cast:
			return e.Type.Domain != nil
		}
		return e.Op != tree.Call || !e.Func.Func.Strict
	}
	return e.Find(lax) == nil && e.Find(func(e *tree.Expr) bool { return e.Column == c }) != nil
}
