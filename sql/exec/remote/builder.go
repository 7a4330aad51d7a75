package remote

import (
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A builder turns the expressions of a fragment back into a tree.
type builder struct {
	functions *builtin.Registry
	columns   []*tree.Column
	err       error
}

func (b *builder) typeOf(oid types.OID) *types.Type {
	t := types.ByOID(oid)
	if t == nil {
		t, b.err = types.Text, codec.ErrCorrupt
	}
	return t
}

func (b *builder) list(exprs []expr) []*tree.Expr {
	list := make([]*tree.Expr, len(exprs))
	for i := range exprs {
		list[i] = b.expr(&exprs[i])
	}
	return list
}

func (b *builder) expr(e *expr) *tree.Expr {
	out := tree.New(e.op, b.typeOf(e.oid), b.list(e.args)...)
	if e.collation != "" {
		out.Collation = types.CollationByName(e.collation)
	}
	var err error
	switch {
	case e.op == tree.Const:
		out.Value, _, err = out.Type.LoadFramed(e.value)
	case e.op == tree.Ref:
		out.Column = b.columns[e.place]
	case e.op == tree.Cast:
		cast, ok := b.functions.Cast(out.Args[0].Type, out.Type, types.NoTypmod, builtin.Explicit)
		if out.Cast = &cast; !ok {
			err = codec.ErrCorrupt
		}
	case e.function != "":
		out.Func, err = b.resolve(e)
	}
	if err == nil && b.err == nil && !fits(out) {
		err = codec.ErrCorrupt
	}
	if err != nil {
		b.err = err
	}
	return out
}

func (b *builder) resolve(e *expr) (*builtin.Match, error) {
	args := make([]*types.Type, len(e.params))
	for i, oid := range e.params {
		args[i] = b.typeOf(oid)
	}
	switch {
	case len(b.functions.Named(e.function)) > 0:
		return b.functions.ResolveFunc(builtin.Request{Name: e.function, Args: args})
	case len(args) == 1:
		return b.functions.ResolveOperator(e.function, nil, args[0])
	}
	return b.functions.ResolveOperator(e.function, args[0], args[1])
}

// fits reports whether e may be in a fragment, and has arguments of the types that it will take them for.
// A value does not know its type, so a mistake would be a wild pointer, from which nothing recovers.
func fits(e *tree.Expr) bool {
	var given, wanted []*types.Type
	for _, arg := range e.Args {
		given = append(given, arg.Type)
	}
	all := func(t *types.Type) []*types.Type { return slices.Repeat([]*types.Type{t}, len(given)) }
	result := types.Bool
	switch e.Op {
	case tree.Const:
		result = e.Type
	case tree.Ref:
		result = e.Column.Type
	case tree.Cast:
		result, wanted = e.Type, given[:1]
	case tree.And, tree.Or, tree.Not, tree.IsTrue:
		wanted = all(types.Bool)
	case tree.IsNull:
		wanted = given
	case tree.Coalesce, tree.Greatest, tree.Least:
		result, wanted = e.Type, all(e.Type)
	case tree.Array:
		result, wanted = e.Type, all(e.Type.Elem)
	case tree.Case:
		result, wanted = e.Type, all(e.Type)
		for i := 0; i < len(wanted)-1; i += 2 {
			wanted[i] = types.Bool
		}
	case tree.Call, tree.Same, tree.Any, tree.All:
		for _, p := range e.Func.Params {
			wanted = append(wanted, p.Type)
		}
		if result = e.Func.Result; e.Func.Func.Aggregate != nil {
			wanted = append(wanted, types.Bool) // its filter
		}
		if e.Op == tree.Any || e.Op == tree.All {
			given[1] = given[1].Elem
		}
		if e.Func.Func.Volatility != builtin.Immutable {
			return false
		}
	default:
		return false
	}
	return result == e.Type && slices.Equal(given, wanted)
}
