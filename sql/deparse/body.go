package deparse

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// Body returns the form for the catalog of the statements of a function that was written with RETURN or
// BEGIN ATOMIC. They keep their syntax, but name their objects in full, so that no search path changes them.
func (e Env) Body(ctx context.Context, f *catalog.Function, statements []*pg.Node) (*catalog.Expr, error) {
	options := bind.Options{Closed: true, ColumnsWin: true}
	var names []string
	for _, p := range f.Params {
		if p.IsInput() {
			options.Params, names = append(options.Params, e.Catalog.TypeByOID(p.Type)), append(names, p.Name)
		}
	}
	options.Variable = func(given []string) (int, *types.Type, bool) {
		i := slices.Index(names, given[len(given)-1])
		if i < 0 || len(given) > 2 || len(given) == 2 && given[0] != f.Name {
			return 0, nil, false
		}
		return i + 1, options.Params[i], true
	}
	// The grammar's printer checks that the tree is of its version.
	parsed, err := pg.Parse("")
	if err != nil {
		return nil, err
	}
	body := &catalog.Expr{}
	for _, statement := range statements {
		env := *e.Env
		env.Ctx, env.Notes, statement = ctx, bind.NewNotes(), proto.CloneOf(statement)
		bound, err := bind.Statement(&env, statement, options)
		if err != nil {
			return nil, err
		}
		for _, ref := range append(bound.Uses, qualify(&env)...) {
			if ref.OID >= catalog.FirstUserOID && ref.OID != f.OID && !slices.Contains(body.Uses, ref) {
				body.Uses = append(body.Uses, ref)
			}
		}
		parsed.Stmts = append(parsed.Stmts, &pg.RawStmt{Stmt: statement})
	}
	body.SQL, err = pg.Deparse(parsed)
	return body, err
}

// qualify adds their schemas to the names in the syntax that was bound. It returns what its types and constants name.
func qualify(env *bind.Env) (uses []catalog.Ref) {
	view, notes := env.Catalog, env.Notes
	fullName := func(oid catalog.OID, written []*pg.Node) []*pg.Node {
		if oid < catalog.FirstUserOID {
			return written
		}
		uses = append(uses, catalog.Ref{OID: oid})
		return []*pg.Node{pg.MakeStrNode(view.NameOf(view.Object(oid).Head().Parent)), written[len(written)-1]}
	}
	for n, r := range notes.Relations {
		n.Schemaname = view.NameOf(r.Parent)
	}
	for n, f := range notes.Funcs {
		n.Funcname = fullName(f.OID, n.Funcname)
	}
	for n, t := range notes.Types {
		n.Names = fullName(t.OID, n.Names)
	}
	for node, e := range notes.Exprs {
		if literal := node.GetAConst().GetSval(); literal != nil && notes.Casts[e] == types.RegClass {
			if oid, err := env.Call.Catalog.ObjectOID(types.RegClass, literal.Sval); err == nil {
				literal.Sval, uses = Namer{View: view, Qualify: true}.Relation(oid), append(uses, catalog.Ref{OID: oid})
			}
		}
	}
	return uses
}
