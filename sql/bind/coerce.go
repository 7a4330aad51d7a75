package bind

import (
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// tryCast returns e as a value of another type, or nil if the context allows no such cast.
func (b *binder) tryCast(e *tree.Expr, to *types.Type, typmod int32, context builtin.CastContext) *tree.Expr {
	switch {
	case e.Type.Is(to) && (typmod < 0 || typmod == e.Typmod), to == types.Any:
		return e
	case e.Type.Is(types.Unknown) && e.Op == tree.Param:
		return b.tryCast(b.inferParam(e, to), to, typmod, context)
	case e.Op == tree.Record && e.Type.Is(types.Record) && to.Base().Kind == types.KindComposite:
		return b.tryCast(b.castRecord(e, to.Base(), context), to, typmod, context)
	case to.Is(types.Record) && e.Type.IsRow():
		return e
	}
	cast, ok := b.Functions.Cast(e.Type, to, typmod, context)
	if !ok {
		return nil
	}
	if b.noting() {
		b.Notes.Casts[e] = to
	}
	out := &tree.Expr{Op: tree.Cast, Type: to, Typmod: typmod, Position: e.Position, Args: []*tree.Expr{e}, Cast: &cast}
	b.collate(out)
	if to.Domain != nil {
		cast.Volatility = max(cast.Volatility, builtin.Stable)
	}
	if e.Op == tree.Const && e.Type.Is(types.Unknown) {
		return b.literal(out)
	}
	return out
}

// literal reads the text under a cast, so that a malformed one is refused now.
// It stays a cast if another session or time could read it differently.
func (b *binder) literal(cast *tree.Expr) *tree.Expr {
	v, to := cast.Args[0].Value, cast.Type
	if !v.IsNull() && cast.Cast.Convert != nil {
		var err error
		v, err = cast.Cast.Convert(b.Call.Env, v)
		b.check(location(cast), err)
		if to == types.RegClass {
			b.use(v.OID(), 0)
		}
	}
	if to.Domain != nil || !v.IsNull() && cast.Cast.Volatility != builtin.Immutable {
		return cast
	}
	e := *cast
	e.Op, e.Value, e.Args, e.Cast = tree.Const, v, nil, nil
	return &e
}

func (b *binder) inferParam(e *tree.Expr, t *types.Type) *tree.Expr {
	if known := b.out.Params[e.Index]; known != nil && !known.Is(types.Unknown) && !known.Is(t) {
		b.check(location(e), pgerr.New(pgerr.AmbiguousParameter, "inconsistent types deduced for parameter $%d", e.Index+1).
			WithDetail("%s versus %s", known, t))
	}
	b.out.Params[e.Index], b.untyped[e] = t, true
	return b.param(e.Index+1, location(e))
}

func (b *binder) castRecord(e *tree.Expr, to *types.Type, context builtin.CastContext) *tree.Expr {
	if len(e.Args) != len(to.Fields) {
		b.check(location(e), builtin.CannotCast(types.Record, to).WithDetail("Input has %d columns, not %d.", len(e.Args), len(to.Fields)))
	}
	out := tree.New(tree.Record, to, make([]*tree.Expr, len(e.Args))...)
	for i, f := range to.Fields {
		if out.Args[i] = b.tryCast(e.Args[i], f.Type, f.Typmod, context); out.Args[i] == nil {
			b.check(location(e.Args[i]), builtin.CannotCast(types.Record, to).
				WithDetail("Cannot cast type %s to %s in column %d.", e.Args[i].Type, f.Type, i+1))
		}
	}
	return out
}

func (b *binder) cast(e *tree.Expr, to *types.Type, typmod int32, context builtin.CastContext) *tree.Expr {
	out := b.tryCast(e, to, typmod, context)
	if out == nil {
		b.check(location(e), builtin.CannotCast(e.Type, to))
	}
	return out
}

func (b *binder) implicit(e *tree.Expr, to *types.Type) *tree.Expr {
	return b.cast(e, to, types.NoTypmod, builtin.Implicit)
}

func (b *binder) explicit(e *tree.Expr, to *types.Type) *tree.Expr {
	return b.cast(e, to, types.NoTypmod, builtin.Explicit)
}

// require casts the argument of a construct to the type that it must have.
func (b *binder) require(e *tree.Expr, to *types.Type, construct string) *tree.Expr {
	out := b.tryCast(e, to, types.NoTypmod, builtin.Assignment)
	if out == nil {
		b.fail(location(e), pgerr.DatatypeMismatch, "argument of %s must be type %s, not type %s", construct, to, e.Type)
	}
	if to == types.Bool && out.Find((*tree.Expr).ReturnsSet) != nil {
		b.fail(location(e), pgerr.DatatypeMismatch, "argument of %s must not return a set", construct)
	}
	return out
}

// assign casts a value for the column or field with the given name.
func (b *binder) assign(e *tree.Expr, name string, to *types.Type, typmod int32) *tree.Expr {
	out := b.tryCast(e, to, typmod, builtin.Assignment)
	if out == nil {
		b.check(location(e), pgerr.New(pgerr.DatatypeMismatch, "column %q is of type %s but expression is of type %s", name, to, e.Type).
			WithHint("You will need to rewrite or cast the expression."))
	}
	return out
}

// known makes text of an expression whose type nothing has decided.
func (b *binder) known(e *tree.Expr) *tree.Expr {
	if e.Type.Is(types.Unknown) {
		return b.implicit(e, types.Text)
	}
	return e
}

func typesOf(exprs []*tree.Expr) []*types.Type {
	list := make([]*types.Type, len(exprs))
	for i, e := range exprs {
		list[i] = e.Type
	}
	return list
}

// unify casts the branches of a construct, in place, to their common type, and returns it with their modifier.
func (b *binder) unify(construct string, branches []*tree.Expr) (*types.Type, int32) {
	t, err := b.Functions.CommonType(construct, typesOf(branches))
	b.check(location(branches[len(branches)-1]), err)
	for i, e := range branches {
		branches[i] = b.implicit(e, t)
	}
	for _, e := range branches {
		if e.Typmod != branches[0].Typmod {
			return t, types.NoTypmod
		}
	}
	return t, branches[0].Typmod
}

// choice returns an expression whose value is that of one of its arguments.
func (b *binder) choice(op tree.Op, construct string, args []*tree.Expr) *tree.Expr {
	e := &tree.Expr{Op: op, Args: args}
	e.Type, e.Typmod = b.unify(construct, args)
	return b.collate(e)
}

// collate derives the collation of a new expression from its arguments.
func (b *binder) collate(e *tree.Expr) *tree.Expr {
	e.Collation, e.Explicit = nil, false
	for _, arg := range e.Args {
		switch {
		case arg.Collation == nil || arg.Type.Collation == nil && !arg.Type.Is(types.Unknown):
		case arg.Explicit && e.Explicit && arg.Collation != e.Collation:
			b.fail(location(arg), pgerr.CollationMismatch, "collation mismatch between explicit collations %q and %q", e.Collation.Name, arg.Collation.Name)
		case arg.Explicit, !e.Explicit && (e.Collation == nil || e.Collation == types.DefaultCollation):
			e.Collation, e.Explicit = arg.Collation, arg.Explicit
		case !e.Explicit && arg.Collation != e.Collation && arg.Collation != types.DefaultCollation:
			e.Collation = types.Indeterminate
		}
	}
	if e.Collation == nil {
		e.Collation = e.Type.Collation
	}
	return e
}

func (b *binder) collateClause(e *tree.Expr, name []*pg.Node, at int32) *tree.Expr {
	out := *b.known(e)
	if out.Type.Collation == nil {
		b.fail(at, pgerr.DatatypeMismatch, "collations are not supported by type %s", out.Type)
	}
	// These compute by their own collation, which the clause must leave alone.
	if out.Op == tree.Call || out.Op == tree.Greatest || out.Op == tree.Least {
		out = *relabel(e, e.Type, e.Typmod)
	}
	wanted := b.qualified(at, names(name)).Name
	if out.Collation, out.Explicit = types.CollationByName(wanted), true; out.Collation == nil {
		b.fail(at, pgerr.UndefinedObject, "collation %q for encoding \"UTF8\" does not exist", wanted)
	}
	return &out
}

// relabel returns e, which is of type t, under a cast that leaves its value alone.
func relabel(e *tree.Expr, t *types.Type, typmod int32) *tree.Expr {
	return &tree.Expr{Op: tree.Cast, Type: t, Typmod: typmod, Args: []*tree.Expr{e}, Cast: &builtin.Cast{From: t, To: t, Volatility: builtin.Immutable}}
}

func (b *binder) typeCast(s *scope, n *pg.TypeCast) *tree.Expr {
	to, typmod := b.typeName(n.TypeName)
	var e *tree.Expr
	if array := n.Arg.GetAArrayExpr(); array != nil && to.Base().Elem != nil {
		e = b.array(s, array, to.Base(), to.BaseTypmod(typmod))
	} else {
		e = b.expr(s, n.Arg)
	}
	if builtin.IsPolymorphic(to) && !e.Type.Is(types.Unknown) {
		if !b.Functions.Fits(e.Type, to) {
			b.check(n.Location, builtin.CannotCast(e.Type, to))
		}
		return e
	}
	out := b.tryCast(e, to, typmod, builtin.Explicit)
	if out == nil {
		b.check(n.Location, builtin.CannotCast(e.Type, to))
	}
	if out.Typmod != typmod && out.Type.Is(to) {
		out = b.collate(relabel(out, to, typmod))
	}
	return out
}

func (b *binder) typeName(n *pg.TypeName) (*types.Type, int32) {
	t, typmod, err := b.Catalog.ResolveType(n)
	b.check(n.Location, err)
	if b.use(t.OID, 0); b.noting() {
		b.Notes.Types[n] = t
	}
	return t, typmod
}

// number types a numeric literal that the grammar did not take for an int4.
func (b *binder) number(text string, at int32) *tree.Expr {
	if v, err := types.Int8.Parse(b.Call.Env, text, types.NoTypmod); err == nil {
		if int64(int32(v.Int())) == v.Int() {
			return tree.Constant(types.Int4, v)
		}
		return tree.Constant(types.Int8, v)
	}
	v, err := types.Numeric.Parse(b.Call.Env, text, types.NoTypmod)
	b.check(at, err)
	return tree.Constant(types.Numeric, v)
}

func integer(i int) *tree.Expr { return tree.Constant(types.Int4, types.NewInt(int64(i))) }

func text(s string) *tree.Expr { return tree.Constant(types.Text, types.NewText(s)) }

func unknown(s string) *tree.Expr { return tree.Constant(types.Unknown, types.NewText(s)) }

func null(t *types.Type) *tree.Expr { return tree.Constant(t, types.Null) }

func numbered(prefix string, i int) string { return prefix + strconv.Itoa(i+1) }
