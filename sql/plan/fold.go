package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// largestConstant bounds the bytes of a value that folding may leave in a cached plan.
const largestConstant = 1 << 20

// foldConstants computes what does not depend on the row, the parameters or the session.
func (p *planner) foldConstants(q *tree.Query) {
	for i, e := range q.Exprs {
		q.Exprs[i] = p.fold(e)
	}
	tree.Walk(q.Rel, func(r tree.Rel) {
		tree.MapExprs(r, p.fold)
		if scan, ok := r.(*tree.Scan); ok {
			p.foldIndexes(scan.Indexes)
			p.foldIndexes(scan.Inverted)
		}
	})
}

// foldIndexes keeps the expressions of indexes in the form that they take in a query.
func (p *planner) foldIndexes(indexes []*tree.Index) {
	for _, index := range indexes {
		for i, k := range index.Keys {
			index.Keys[i].Expr = p.fold(k.Expr)
		}
		if index.Predicate != nil {
			index.Predicate = p.fold(index.Predicate)
		}
	}
}

func isConst(e *tree.Expr) bool { return e.Op == tree.Const }

// constantFor returns v with the type and collation of e.
func constantFor(e *tree.Expr, v types.Value) *tree.Expr {
	return &tree.Expr{Op: tree.Const, Type: e.Type, Typmod: e.Typmod, Collation: e.Collation, Value: v}
}

// fold visits only the arguments that evaluation could reach, so that one it cannot reach raises no error.
func (p *planner) fold(e *tree.Expr) *tree.Expr {
	if e.Op == tree.Param {
		return p.argument(e)
	}
	if len(e.Args) == 0 && e.Op != tree.Call && e.Op != tree.Array || p.err != nil {
		return e
	}
	switch e.Op {
	case tree.And, tree.Or:
		return p.foldLogic(e)
	case tree.Case:
		return p.foldCase(e)
	case tree.Coalesce:
		return p.foldCoalesce(e)
	case tree.Let:
		return p.foldLet(e)
	case tree.Try:
		return e
	}
	e = e.MapArgs(p.fold)
	if e.Op == tree.Call && e.Func.Func.Strict && !e.ReturnsSet() && slices.ContainsFunc(e.Args, (*tree.Expr).IsConstNull) {
		return constantFor(e, types.Null)
	}
	if body := inlineFormula(e); body != nil {
		p.unsure = true
		return p.fold(body)
	}
	if e.Op == tree.Not {
		return negate(e.Args[0])
	}
	if e.Op == tree.Field && e.Args[0].Op == tree.Record && !e.Args[0].Volatile() {
		return e.Args[0].Args[e.Index]
	}
	values := make([]types.Value, len(e.Args))
	for i, arg := range e.Args {
		if values[i] = arg.Value; !isConst(arg) {
			return e
		}
	}
	if slices.ContainsFunc(p.large, func(known *tree.Expr) bool { return tree.Equal(known, e) }) {
		return e
	}
	v, ok := p.evaluate(e, values)
	p.unsure = p.unsure || !ok && e.OwnVolatility() == builtin.Immutable
	if p.unsure && p.err != nil {
		p.err, ok = nil, false
	}
	if !ok || p.err != nil {
		return e
	}
	if v.Size() > largestConstant && e.Op != tree.Array {
		p.large = append(p.large, e)
		return e
	}
	return constantFor(e, v)
}

// inlineFormula returns the body of a called function with the arguments in their places, or nil.
func inlineFormula(call *tree.Expr) *tree.Expr {
	if call.Formula == nil {
		return nil
	}
	bindings := make([]tree.Binding, len(call.Args))
	for i, arg := range call.Args {
		uses := 0
		call.Formula.Body.Walk(func(e *tree.Expr) {
			if e.Column == call.Formula.Params[i] {
				uses++
			}
		})
		if !copyable(arg) || uses > 1 && arg.Find((*tree.Expr).CallsRoutine) != nil {
			return nil
		}
		bindings[i] = tree.Binding{Column: call.Formula.Params[i], Expr: arg}
	}
	return substitute(call.Formula.Body, bindings)
}

func (p *planner) foldable(e *tree.Expr) bool {
	temporal := e.Type.Category == types.CategoryDateTime || e.Type.Category == types.CategoryTimespan
	return e.OwnVolatility() == builtin.Immutable || p.guessing && temporal && e.OwnVolatility() == builtin.Stable
}

// guess returns the constant that e would be if the statement ran now, or nil.
func (p *planner) guess(e *tree.Expr) *tree.Expr {
	if e = (&planner{call: p.call, large: slices.Clip(p.large), guessing: true}).fold(e); !isConst(e) || e.Value.IsNull() {
		return nil
	}
	return e
}

// evaluate computes e from the values of its arguments, if it is of a kind that is folded.
func (p *planner) evaluate(e *tree.Expr, args []types.Value) (v types.Value, ok bool) {
	switch e.Op {
	case tree.Call:
		f := e.Func.Func
		if !p.foldable(e) || f.ReturnsSet || e.CallsRoutine() {
			return v, false
		}
		v, p.err = f.Eval(e.Func.Call(p.call, e.Collation), args)
	case tree.Cast:
		if e.Type.Domain != nil || !p.foldable(e) && !args[0].IsNull() {
			return v, false
		}
		v, p.err = e.Cast.Apply(p.call.Env, args[0])
	case tree.IsNull:
		v = types.NewBool(args[0].IsNull())
	case tree.IsTrue:
		v = types.NewBool(args[0].Bool())
	case tree.Array:
		v = types.NewList(args)
	default:
		return v, false
	}
	return v, true
}

// negate returns NOT e, with the negation moved inside any AND or OR.
func negate(e *tree.Expr) *tree.Expr {
	switch {
	case e.IsConstNull():
		return e
	case isConst(e):
		return tree.Bool(!e.Value.Bool())
	case e.Op == tree.Not:
		return e.Args[0]
	case e.Op == tree.And:
		return tree.Test(tree.Or, e.MapArgs(negate).Args...)
	case e.Op == tree.Or:
		return tree.Test(tree.And, e.MapArgs(negate).Args...)
	}
	return tree.Test(tree.Not, e)
}

func (p *planner) foldLogic(e *tree.Expr) *tree.Expr {
	var args []*tree.Expr
	for _, arg := range e.Args {
		switch arg = p.fold(arg); {
		case !isConst(arg) || arg.Value.IsNull():
			args = append(args, arg.Split(e.Op)...)
		case arg.Value.Bool() == (e.Op == tree.Or):
			return arg
		}
	}
	if len(args) > 1 && !slices.ContainsFunc(args, func(arg *tree.Expr) bool { return !isConst(arg) }) {
		return args[0]
	}
	return tree.Test(e.Op, args...)
}

func (p *planner) foldCase(e *tree.Expr) *tree.Expr {
	var args []*tree.Expr
	last := e.Args[len(e.Args)-1]
	for i := 0; i+1 < len(e.Args); i += 2 {
		test := p.fold(e.Args[i])
		if !isConst(test) {
			args = append(args, test, p.fold(e.Args[i+1]))
		} else if test.Value.Bool() {
			last = e.Args[i+1]
			break
		}
	}
	if last = p.fold(last); len(args) == 0 {
		return last
	}
	return e.WithArgs(append(args, last)...)
}

func (p *planner) foldCoalesce(e *tree.Expr) *tree.Expr {
	var args []*tree.Expr
	for _, arg := range e.Args {
		if arg = p.fold(arg); !arg.IsConstNull() {
			if args = append(args, arg); isConst(arg) {
				break
			}
		}
	}
	switch len(args) {
	case 0:
		return constantFor(e, types.Null)
	case 1:
		return args[0]
	}
	return e.WithArgs(args...)
}

func (p *planner) foldLet(e *tree.Expr) *tree.Expr {
	value, body := p.fold(e.Args[0]), e.Args[1]
	if isConst(value) || len(tree.Uses(value).List) == 0 {
		if inlined := substitute(body, []tree.Binding{{Column: e.Column, Expr: value}}); inlined != nil {
			return p.fold(inlined)
		}
	}
	return e.WithArgs(value, p.fold(body))
}

// largestSubstitute bounds the nodes of an expression that is copied, so that nested views cannot make a tree grow exponentially.
const largestSubstitute = 64

// copyable reports whether e may be evaluated more or less often than it was written to be.
func copyable(e *tree.Expr) bool {
	size := 0
	return e.Find(func(e *tree.Expr) bool {
		size++
		return size > largestSubstitute || e.Sub != nil || e.OwnVolatility() == builtin.Volatile
	}) == nil
}

// substitute returns e with the columns of the bindings replaced by their values, or nil if that cannot be done.
func substitute(e *tree.Expr, bindings []tree.Binding) *tree.Expr {
	valueOf := func(c *tree.Column) *tree.Expr {
		for _, b := range bindings {
			if b.Column == c && (b.Expr.Op != tree.Ref || b.Expr.Column != c) {
				return b.Expr
			}
		}
		return nil
	}
	possible, added := true, 0
	e = e.Replace(func(e *tree.Expr) *tree.Expr {
		if e.Sub != nil && slices.ContainsFunc(e.Sub.Free().List, func(c *tree.Column) bool { return valueOf(c) != nil }) {
			possible = false
		}
		if e.Op != tree.Ref {
			return nil
		}
		value := valueOf(e.Column)
		if value != nil && len(value.Args) > 0 {
			added++
		}
		possible = possible && (value == nil || copyable(value))
		return value
	})
	if !possible || added > 1 && size(e) > largestSubstitute*largestSubstitute {
		return nil
	}
	return e
}

func size(e *tree.Expr) (nodes int) {
	e.Walk(func(*tree.Expr) { nodes++ })
	return nodes
}

// substituteAll substitutes in the conditions where it can, and returns the others as they are.
func substituteAll(conditions []*tree.Expr, bindings []tree.Binding) (done, left []*tree.Expr) {
	for _, c := range conditions {
		if e := substitute(c, bindings); e != nil {
			done = append(done, e)
		} else {
			left = append(left, c)
		}
	}
	return done, left
}
