package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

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

func newInlining(f *catalog.Function, args []*tree.Expr, stored int) *inlining {
	in := &inlining{function: f, args: args, stored: stored}
	for _, p := range f.Params {
		if p.IsInput() {
			in.names = append(in.names, p.Name)
		}
	}
	return in
}

func defaultCollated(e *tree.Expr) bool {
	return e.Collation == nil || e.Collation == types.DefaultCollation
}

// loneQuery returns the function of a call and its body, if that is one query which runs as the caller's own would.
func (b *binder) loneQuery(call *tree.Expr) (*catalog.Function, *pg.SelectStmt) {
	f := catalog.Get[*catalog.Function](b.Catalog.Snapshot, call.Func.Func.OID)
	if f == nil || f.Language != "sql" || builtin.Kind(f.Kind) != builtin.KindFunction || f.SecurityDefiner || f.Settings != nil || !defaultCollated(call) {
		return nil, nil
	}
	node, err := storedQueries.get(f.Body, parse.One)
	if err != nil || node.GetSelectStmt().GetIntoClause() != nil {
		return nil, nil
	}
	return f, node.GetSelectStmt()
}

// inline returns the query of a function in FROM in place of its call, so that conditions can reach its tables. It may return nil.
func (b *binder) inline(call tree.FunctionCall) tree.Rel {
	unrepeatable := func(arg *tree.Expr) bool {
		return arg.Volatile() || arg.HasSubquery() || len(tree.Uses(arg).List) > 0 || arg.Type.IsRow() || arg.Explicit
	}
	if !call.Expr.ReturnsSet() || b.stored > 0 || !b.checking() || len(b.Tables) > 0 || slices.ContainsFunc(call.Expr.Args, unrepeatable) {
		return nil
	}
	f, body := b.loneQuery(call.Expr)
	if body == nil || builtin.Volatility(f.Volatility) == builtin.Volatile || f.Strict {
		return nil
	}
	b.stored++
	b.inlining = newInlining(f, call.Expr.Args, b.stored)
	writes, locks := b.out.Writes, b.out.Locks
	r := b.query(&scope{}, body)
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
