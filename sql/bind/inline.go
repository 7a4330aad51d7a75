package bind

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// An inlining is a call whose function's body is being bound in its place.
type inlining struct {
	function *catalog.Function
	names    []string
	args     []*tree.Expr
	// stored is the binder's count in the body itself, as opposed to a view that it reads.
	stored int
}

// argument returns the one with a name, or nil.
func (in *inlining) argument(parts []string) *tree.Expr {
	if len(parts) == 2 && parts[0] == in.function.Name {
		parts = parts[1:]
	}
	if i := slices.Index(in.names, parts[0]); i >= 0 && len(parts) == 1 {
		return in.args[i]
	}
	return nil
}

// inlinable returns the function of a call if that only runs a query, with arguments that can be repeated.
func (b *binder) inlinable(e *tree.Expr) *catalog.Function {
	if !e.ReturnsSet() || b.stored > 0 || !b.checking() || len(b.Tables) > 0 || e.Collation != nil && e.Collation != types.DefaultCollation {
		return nil
	}
	f := catalog.Get[*catalog.Function](b.Catalog.Snapshot, e.Func.Func.OID)
	if f == nil || f.Language != "sql" || builtin.Volatility(f.Volatility) == builtin.Volatile || f.Strict || f.SecurityDefiner || f.Settings != nil ||
		slices.ContainsFunc(e.Args, func(arg *tree.Expr) bool {
			return arg.Volatile() || arg.HasSubquery() || len(tree.Uses(arg).List) > 0 || arg.Type.IsRow() || arg.Explicit
		}) {
		return nil
	}
	return f
}

// inline returns the query of a function in FROM in place of its call, so that conditions can reach its tables. It may return nil.
func (b *binder) inline(call tree.FunctionCall) tree.Rel {
	f := b.inlinable(call.Expr)
	if f == nil {
		return nil
	}
	node, err := storedQueries.get(f.Body, parse.One)
	if err != nil || node.GetSelectStmt() == nil || node.GetSelectStmt().IntoClause != nil {
		return nil
	}
	b.stored++
	b.inlining = &inlining{function: f, args: call.Expr.Args, stored: b.stored}
	for _, p := range f.Params {
		if p.IsInput() {
			b.inlining.names = append(b.inlining.names, p.Name)
		}
	}
	writes, locks := b.out.Writes, b.out.Locks
	r := b.query(&scope{}, node.GetSelectStmt())
	b.resolveUnknowns(r)
	b.stored--
	b.inlining, b.out.Writes, b.out.Locks = nil, writes, locks
	query := r.query()
	if query.Volatile() || !slices.EqualFunc(query.Exprs, call.Columns, func(e *tree.Expr, c *tree.Column) bool {
		return e.Type.Is(c.Type) && (c.Typmod < 0 || c.Typmod == e.Typmod)
	}) {
		return nil
	}
	computed := &tree.Compute{Input: query.Rel}
	for i, c := range call.Columns {
		computed.Bindings = append(computed.Bindings, tree.Binding{Column: c, Expr: query.Exprs[i]})
	}
	return computed
}
