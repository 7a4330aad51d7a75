package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/ranges"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const maxArguments = 100

// call applies a resolved function to the arguments as they were written.
func (b *binder) call(m *builtin.Match, given []*tree.Expr, at int32) *tree.Expr {
	e := placed(tree.New(tree.Call, m.Result, make([]*tree.Expr, len(m.Params))...), at)
	e.Func = m
	for i, p := range m.Params {
		switch {
		case p.Arg < 0:
			e.Args[i] = b.cast(b.storedExpr(&scope{}, inDefault, p.Default), p.Type, types.NoTypmod, builtin.Assignment)
		case p.Pack:
			array := tree.New(tree.Array, p.Type)
			for _, arg := range given[p.Arg:] {
				array.Args = append(array.Args, b.implicit(arg, p.Type.Elem))
			}
			e.Args[i] = b.collate(array)
		default:
			e.Args[i] = b.implicit(given[p.Arg], p.Type)
		}
	}
	b.use(m.Func.OID, 0)
	if b.collate(e).Collation == types.Indeterminate && m.Func.UsesCollation() {
		b.check(at, types.ErrIndeterminate)
	}
	if e.CallsRoutine() && !m.Func.ReturnsSet {
		e.Formula = b.formula(e)
	}
	return e
}

// builtin calls a function of pg_catalog that some syntax stands for.
func (b *binder) builtin(name string, at int32, args ...*tree.Expr) *tree.Expr {
	m, err := b.Functions.ResolveFunc(builtin.Request{Name: name, Args: typesOf(args)})
	b.check(at, err)
	return b.call(m, args, at)
}

func (b *binder) routines(name catalog.Name, at int32) []*builtin.Func {
	defined, err := b.Catalog.FindFunctions(name)
	if b.check(at, err); b.Routine == nil {
		return nil
	}
	found := make([]*builtin.Func, len(defined))
	for i, f := range defined {
		found[i], err = b.Routine(f)
		b.check(at, err)
		b.typeDefaults(found[i])
	}
	return append(found, b.rangeConstructors(name, at)...)
}

// typeDefaults lets the defaults of polymorphic parameters decide types, as arguments do.
func (b *binder) typeDefaults(f *builtin.Func) {
	f.DefaultTypes = make([]*types.Type, len(f.Defaults))
	for i, t := range f.Args[len(f.Args)-len(f.Defaults):] {
		if builtin.IsPolymorphic(t) {
			f.DefaultTypes[i] = b.storedExpr(&scope{}, inDefault, f.Defaults[i]).Type
		}
	}
}

// rangeConstructors returns the functions that come with a defined range or multirange of this name. They have its OID.
func (b *binder) rangeConstructors(name catalog.Name, at int32) []*builtin.Func {
	t, err := b.Catalog.FindType(name)
	if b.check(at, err); t == nil || t.OID < catalog.FirstUserOID || t.Category != types.CategoryRange || t.Domain != nil {
		return nil
	}
	funcs := ranges.Constructors(t)
	for _, f := range funcs {
		f.OID, f.Schema = t.OID, b.Catalog.NameOf(b.Catalog.Object(t.OID).Head().Parent)
	}
	return funcs
}

func (b *binder) hasFunction(name string) bool {
	return len(b.Functions.Named(name))+len(b.routines(catalog.Name{Name: name}, nowhere)) > 0
}

// fieldCall binds x.f as f(x). It returns nil if there is no such function.
func (b *binder) fieldCall(s *scope, arg *tree.Expr, name string, at int32) *tree.Expr {
	args := []*tree.Expr{arg}
	m, err := b.Functions.ResolveFunc(builtin.Request{Name: name, Args: typesOf(args), Extra: b.routines(catalog.Name{Name: name}, at)})
	if err != nil {
		return nil
	}
	return b.apply(s, &pg.FuncCall{Location: at}, m, args)
}

func (b *binder) funcCall(s *scope, n *pg.FuncCall) *tree.Expr {
	name, at := b.qualified(n.Location, names(n.Funcname)), n.Location
	q := builtin.Request{Schema: name.Schema, Name: name.Name, Variadic: n.FuncVariadic, Extra: b.routines(name, at)}
	for q.Ahead < len(q.Extra) && b.Catalog.BeforeSystem(q.Extra[q.Ahead].Schema) {
		q.Ahead++
	}
	var args []*tree.Expr
	for _, node := range n.Args {
		if named := node.GetNamedArgExpr(); named != nil {
			if slices.Contains(q.Names, named.Name) {
				b.fail(named.Location, pgerr.SyntaxError, "argument name %q used more than once", named.Name)
			}
			q.Names, node = append(q.Names, named.Name), named.Arg
		} else if len(q.Names) > 0 {
			b.fail(at, pgerr.SyntaxError, "positional argument cannot follow named argument")
		}
		// JDBC marks the place of an OUT parameter with a parameter of type void, which a function does not take.
		if arg := b.expr(s, node); arg.Op != tree.Param || arg.Type != types.Void {
			args = append(args, arg)
		}
	}
	if n.AggWithinGroup {
		for _, node := range n.AggOrder {
			args = append(args, b.expr(s, node.GetSortBy().Node))
		}
	}
	if len(args) > maxArguments {
		b.fail(at, pgerr.TooManyArguments, "cannot pass more than %d arguments to a function", maxArguments)
	}
	q.Args = typesOf(args)
	m, err := b.Functions.ResolveFunc(q)
	if err != nil && name.Schema != "" {
		// The functions of citext are written with the schema of its extension.
		q.Schema = "pg_catalog"
		if own, failure := b.Functions.ResolveFunc(q); failure == nil && own.Func.Citext() != nil &&
			b.Catalog.NameOf(b.Catalog.Object(own.Func.Citext().OID).Head().Parent) == name.Schema {
			m, err = own, nil
		}
	}
	if len(args) == 1 && len(q.Names) == 0 && decoration(n) == "" && (err != nil || !slices.EqualFunc(m.Func.Args, q.Args, (*types.Type).Is)) {
		if i := fieldIndex(args[0].Type, name.Name); i >= 0 && err != nil && name.Schema == "" {
			return fieldAt(args[0], i)
		}
		if e := b.castCall(name, args[0], err == nil); e != nil {
			return e
		}
	}
	b.check(at, err)
	return b.apply(s, n, m, args)
}

// castCall binds t(x) as a cast to the type t, or returns nil. A function that takes x after an
// implicit cast has the advantage unless x is a literal or needs no conversion.
func (b *binder) castCall(name catalog.Name, arg *tree.Expr, rival bool) *tree.Expr {
	parts := []*pg.Node{pg.MakeStrNode(name.Name)}
	if name.Schema != "" {
		parts = slices.Insert(parts, 0, pg.MakeStrNode(name.Schema))
	}
	t, _, err := b.Catalog.ResolveType(&pg.TypeName{Names: parts})
	if err != nil || t.Kind == types.KindComposite || arg.Type.IsRow() {
		return nil
	}
	cast, ok := b.Functions.Cast(arg.Type, t, types.NoTypmod, builtin.Explicit)
	if !ok || rival && cast.Proc != nil && !arg.Type.Is(types.Unknown) {
		return nil
	}
	return b.explicit(arg, t)
}

// decoration names a part of a call that only an aggregate or window function may have.
func decoration(n *pg.FuncCall) string {
	switch {
	case n.AggStar:
		return "*"
	case n.AggDistinct:
		return "DISTINCT"
	case n.AggWithinGroup:
		return "WITHIN GROUP"
	case len(n.AggOrder) > 0:
		return "ORDER BY"
	case n.AggFilter != nil:
		return "FILTER"
	case n.Over != nil:
		return "OVER"
	}
	return ""
}

func (b *binder) apply(s *scope, n *pg.FuncCall, m *builtin.Match, args []*tree.Expr) *tree.Expr {
	f, at := m.Func, n.Location
	if b.noting() {
		b.Notes.Funcs[n] = f
	}
	if routine := catalog.Get[*catalog.Function](b.Catalog.Snapshot, f.OID); routine != nil && b.checking() {
		b.check(nowhere, b.Catalog.Check(routine, catalog.Execute))
	}
	switch f.Kind {
	case builtin.KindProcedure:
		b.check(at, pgerr.New(pgerr.WrongObjectType, "%s is a procedure", f.Name).WithHint("To call a procedure, use CALL."))
	case builtin.KindAggregate, builtin.KindWindow:
		call := b.aggregateCall(s, n, m, args)
		if n.Over != nil {
			return placed(b.windowCall(s, n, call).Ref(), at)
		}
		return placed(b.aggregate(s, call, at).Ref(), at)
	}
	if part := decoration(n); part != "" {
		b.fail(at, pgerr.WrongObjectType, "%s specified, but %s is not an aggregate function", part, f.Name)
	}
	if f.ReturnsSet && !s.clause.sets {
		b.fail(at, pgerr.FeatureNotSupported, "set-returning functions are not allowed in %s", s.clause.name)
	}
	return b.call(m, args, at)
}

func (b *binder) aggregateCall(s *scope, n *pg.FuncCall, m *builtin.Match, args []*tree.Expr) *tree.AggregateCall {
	f, at := m.Func, n.Location
	ordered := f.Aggregate != nil && f.Aggregate.Ordered
	switch {
	case f.Kind == builtin.KindWindow && n.Over == nil && !n.AggWithinGroup:
		b.fail(at, pgerr.WrongObjectType, "window function %s requires an OVER clause", f.Name)
	case ordered && !n.AggWithinGroup:
		b.fail(at, pgerr.WrongObjectType, "WITHIN GROUP is required for ordered-set aggregate %s", f.Name)
	case !ordered && n.AggWithinGroup:
		b.fail(at, pgerr.WrongObjectType, "%s is not an ordered-set aggregate, so it cannot have WITHIN GROUP", f.Name)
	case ordered && n.Over != nil:
		b.fail(at, pgerr.FeatureNotSupported, "OVER is not supported for ordered-set aggregate %s", f.Name)
	case f.Kind == builtin.KindAggregate && len(args) == 0 && !n.AggStar:
		b.fail(at, pgerr.WrongObjectType, "%s(*) must be used to call a parameterless aggregate function", f.Name)
	case slices.ContainsFunc(n.Args, func(n *pg.Node) bool { return n.GetNamedArgExpr() != nil }) && n.Over == nil:
		b.fail(at, pgerr.FeatureNotSupported, "aggregates cannot use named arguments")
	}
	call, written := &tree.AggregateCall{Distinct: n.AggDistinct}, slices.Clone(args)
	if ordered {
		call.Direct = len(n.Args)
		m = b.orderedSet(n, m, args)
	} else if n.AggDistinct {
		m = b.retyped(m, args, b.ordered)
	}
	e := b.call(m, args, at)
	call.Func, call.Args, call.Collation = m, e.Args, e.Collation
	for i, node := range n.AggOrder {
		by := node.GetSortBy()
		if ordered {
			call.Order = append(call.Order, b.sortKey(call.Args[call.Direct+i], by))
			continue
		}
		key := b.expr(s, by.Node)
		if n.AggDistinct && tree.IndexOf(written, key) < 0 {
			b.fail(location(key), pgerr.InvalidColumnReference, "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list")
		}
		call.Order = append(call.Order, b.sortKey(key, by))
	}
	if n.AggFilter != nil {
		call.Filter = b.require(b.exprIn(s, inFilter, n.AggFilter), types.Bool, "FILTER")
	}
	return call
}

// retyped changes, in place, the arguments of a function that takes any type.
func (b *binder) retyped(m *builtin.Match, args []*tree.Expr, change func(*tree.Expr) *tree.Expr) *builtin.Match {
	changed := *m
	changed.Params = slices.Clone(m.Params)
	for i, p := range m.Params {
		if p.Arg >= 0 && !p.Pack {
			args[p.Arg] = change(b.implicit(args[p.Arg], p.Type))
			changed.Params[i].Type = args[p.Arg].Type
		}
	}
	return &changed
}

// orderedSet checks the split of the arguments, and gives each hypothetical one the type of its column.
func (b *binder) orderedSet(n *pg.FuncCall, m *builtin.Match, args []*tree.Expr) *builtin.Match {
	a, direct := m.Func.Aggregate, len(n.Args)
	if a.Hypothetical && direct != len(n.AggOrder) || !a.Hypothetical && direct != a.Direct {
		b.fail(n.Location, pgerr.UndefinedFunction, "function %s does not exist", builtin.Request{Name: m.Func.Name, Args: typesOf(args)})
	}
	if !a.Hypothetical {
		return m
	}
	changed := *m
	changed.Params = slices.Clone(m.Params)
	for i := range direct {
		pair := []*tree.Expr{args[direct+i], args[i]}
		t, _ := b.unify("WITHIN GROUP", pair)
		args[direct+i], args[i] = pair[0], pair[1]
		changed.Params[direct+i].Type, changed.Params[i].Type = t, t
	}
	return &changed
}

func operands(c *tree.AggregateCall) []*tree.Expr {
	exprs := slices.Concat(c.Args, tree.KeyExprs(c.Order))
	if c.Filter != nil {
		exprs = append(exprs, c.Filter)
	}
	return exprs
}

func sameCall(a, c *tree.AggregateCall) bool {
	return a.Func.Func.OID == c.Func.Func.OID && a.Distinct == c.Distinct && tree.EqualLists(a.Args, c.Args) &&
		tree.EqualKeys(a.Order, c.Order) && tree.Equal(a.Filter, c.Filter)
}

// aggregateLevel returns the level that computes an aggregate of the given expressions: the innermost one whose columns they use.
func (b *binder) aggregateLevel(s *scope, what string, exprs []*tree.Expr, at int32) *scope {
	used, level := tree.Uses(exprs...), s
	for outer := s; outer != nil; outer = outer.parent {
		if slices.ContainsFunc(used.List, outer.local) {
			level = outer
			break
		}
	}
	if !level.clause.aggregates {
		b.fail(at, pgerr.GroupingError, "%s are not allowed in %s", what, level.clause.name)
	}
	return level
}

func (b *binder) checkOperands(level *scope, exprs []*tree.Expr, at int32) {
	used := tree.Uses(exprs...)
	if used.Meets(&level.grouped) {
		b.fail(at, pgerr.GroupingError, "aggregate function calls cannot be nested")
	}
	if used.Meets(&level.windowed) {
		b.fail(at, pgerr.GroupingError, "aggregate function calls cannot contain window function calls")
	}
	for _, e := range exprs {
		b.noSets("aggregate function calls", e)
	}
}

// aggregate has the right level compute a call, and returns the column of its result.
func (b *binder) aggregate(s *scope, call *tree.AggregateCall, at int32) *tree.Column {
	level, direct := b.aggregateLevel(s, "aggregate functions", operands(call)[call.Direct:], at), tree.Uses(call.Args[:call.Direct]...)
	for inner := s; inner != level; inner = inner.parent {
		if slices.ContainsFunc(direct.List, inner.local) {
			b.fail(at, pgerr.GroupingError, "outer-level aggregate cannot contain a lower-level variable in its direct arguments")
		}
	}
	b.checkOperands(level, operands(call), at)
	if i := slices.IndexFunc(level.aggregates, func(c *tree.AggregateCall) bool { return sameCall(c, call) }); i >= 0 {
		return level.aggregates[i].Column
	}
	call.Column = b.resultOf(call)
	level.aggregates = append(level.aggregates, call)
	level.grouped.Add(call.Column)
	return call.Column
}

func (b *binder) resultOf(call *tree.AggregateCall) *tree.Column {
	return b.out.ColumnFor(call.Func.Func.Name, &tree.Expr{Type: call.Func.Result, Typmod: types.NoTypmod, Collation: call.Collation})
}

func (b *binder) sortKey(e *tree.Expr, by *pg.SortBy) tree.SortKey {
	key := tree.SortKey{Expr: b.ordered(e)}
	key.Desc = by.SortbyDir == pg.SortByDir_SORTBY_DESC
	if by.SortbyDir == pg.SortByDir_SORTBY_USING {
		name := b.operatorName(by.UseOp, by.Location)
		b.resolveOperator(name, key.Expr.Type, key.Expr.Type, by.Location)
		if key.Desc = name == ">"; name != "<" && name != ">" {
			b.fail(by.Location, pgerr.WrongObjectType, "operator %s is not a valid ordering operator", name)
		}
	}
	key.NullsFirst = by.SortbyNulls == pg.SortByNulls_SORTBY_NULLS_FIRST || key.Desc && by.SortbyNulls != pg.SortByNulls_SORTBY_NULLS_LAST
	if !key.Expr.Collation.Bytewise() && key.Expr.Type.Collation != nil {
		key.Collation = key.Expr.Collation
	}
	return key
}
