// Package bind turns the syntax of a statement into a tree whose names are resolved and whose
// expressions are typed, by PostgreSQL's rules. The parser's tree goes no further.
//
// Invariants:
//   - 1: the syntax tree is never changed.
//   - 2: every cast is explicit in the result, so a function sees only its declared types.
//   - 3: the result depends on the catalog, the search path and the user, and on no other setting.
//     A literal whose meaning rests on a setting or the time is read when the statement runs.
//   - 4: errors travel as a panic with a failure, which every exported function recovers.
package bind

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// An Env is what names are resolved against.
type Env struct {
	Ctx       context.Context
	Catalog   *catalog.View
	Call      *builtin.Context
	Functions *builtin.Registry
	// Routine makes a function that a user defined callable. While it is nil, none is found.
	Routine func(*catalog.Function) (*builtin.Func, error)
	// Replicating lets statements assign to columns that are GENERATED ALWAYS AS IDENTITY, as a subscription must.
	Replicating bool
	// Notes, if not nil, is filled in.
	Notes *Notes
}

// Options say what a statement may refer to besides the catalog.
type Options struct {
	// Params are the types of $1, $2 and so on. One that is nil or missing is inferred.
	Params []*types.Type
	// Closed refuses a parameter that Params does not have.
	Closed bool
	// Literals says that the parameters stand for literals, so that the errors of constant expressions are due as for those.
	Literals bool
	// ParamCollation, if not nil, is that of the parameters whose types have one.
	ParamCollation *types.Collation
	// Unchecked says that the statement will not be run, so it needs no privileges.
	Unchecked bool
	// Cursor asks for Statement.Positions.
	Cursor bool
	// Variable resolves a name such as a or a.b to a parameter, which it numbers from 1, and its type.
	// It may be nil. Fields of a record are selected by the binder.
	Variable func(names []string) (param int, t *types.Type, ok bool)
	// ColumnsWin says that a name that is both a column and a variable is the column. With VariablesWin
	// it is the variable, and with neither it is ambiguous.
	ColumnsWin, VariablesWin bool
	// Tables names parameters, counted from 1, that are arrays of rows to be read as tables: a trigger's transition tables.
	Tables map[string]int
}

const (
	// maxDepth bounds nesting, which views add to after the parser has checked it.
	maxDepth = 2 * parse.MaxDepth
	// maxNodes bounds the work of binding, which views and BETWEEN can multiply.
	maxNodes  = parse.MaxTokens
	maxParams = 65535
)

type binder struct {
	*Env
	Options
	out *tree.Statement
	// role is whose privileges count: the user, or the owner of the view being expanded.
	role catalog.OID
	// expanding lists the views, functions and tables with policies that are being expanded.
	expanding []catalog.OID
	// stored counts the stored texts being bound, whose positions mean nothing to the client.
	stored int
	// inlining is set within the body of a function.
	inlining *inlining
	// barriers describes the enclosing constructs that a recursive reference must not be inside.
	barriers []string
	accesses []*access
	// within lists the common table expressions that are being bound.
	within []*cte
	// lockers has the mentions that need the right to update if a scan is locked: its own, and those of the views above it.
	lockers map[*tree.Scan][]*access
	// ignoreTriggers has views taken as if they had none.
	ignoreTriggers bool
	// untyped holds the uses of parameters that had no type yet, and whether each was given one.
	untyped      map[*tree.Expr]bool
	depth, nodes int
	// formulas counts the bodies of functions that were bound as expressions.
	formulas int
}

type failure struct{ err error }

// run calls f with a new binder, and returns the failure that ends it, if any.
func run(env *Env, o Options, f func(b *binder)) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.err
		default:
			panic(r)
		}
	}()
	f(&binder{Env: env, Options: o, role: env.Catalog.User(), lockers: map[*tree.Scan][]*access{}, out: &tree.Statement{Params: slices.Clone(o.Params)}})
	return nil
}

// check ends the binding if there is an error. at is a location in the text, or nowhere.
func (b *binder) check(at int32, err error) {
	if err == nil {
		return
	}
	if at >= 0 && b.stored == 0 {
		err = pgerr.At(err, int(at)+1)
	}
	panic(failure{err})
}

const nowhere = -1

func (b *binder) fail(at int32, code pgerr.Code, format string, args ...any) {
	b.check(at, pgerr.New(code, format, args...))
}

func (b *binder) unsupported(at int32, format string, args ...any) {
	b.check(at, pgerr.Unsupported(format, args...))
}

// enter counts a level of nesting, which the caller ends with leave.
func (b *binder) enter() {
	b.depth++
	if b.nodes++; b.depth > maxDepth || b.nodes > maxNodes {
		b.check(nowhere, pgerr.TooDeep())
	}
	if b.nodes%4096 == 0 {
		b.check(nowhere, b.Call.Poll())
	}
}

func (b *binder) leave() { b.depth-- }

// storedExpr binds an expression that the catalog keeps as text.
func (b *binder) storedExpr(s *scope, c clause, text string) *tree.Expr {
	node, err := storedExprs.get(text, parse.Expr)
	b.check(nowhere, err)
	b.stored++
	defer func() { b.stored-- }()
	defer b.Catalog.ReadStored()()
	return b.exprIn(s, c, node)
}

func (b *binder) use(oid catalog.OID, column int) {
	ref := catalog.Ref{OID: oid, Column: column}
	if b.stored == 0 && oid >= catalog.FirstUserOID && !slices.Contains(b.out.Uses, ref) {
		b.out.Uses = append(b.out.Uses, ref)
	}
}

// Statement binds a SELECT, VALUES, INSERT, UPDATE, DELETE or MERGE.
func Statement(env *Env, node *pg.Node, o Options) (out *tree.Statement, err error) {
	err = run(env, o, func(b *binder) {
		r := b.statement(&scope{top: true}, node)
		b.resolveUnknowns(r)
		out = b.out
		out.Query, out.Command, out.ReturnsRows = r.query(), r.command, r.command == "SELECT" || len(r.outputs) > 0
		for _, o := range r.outputs {
			result := tree.Result{Name: o.name, Type: o.expr.Type, Typmod: o.expr.Typmod}
			if result.Type.Collation != nil {
				result.Collation = o.expr.Collation
			}
			if c := o.expr.Column; o.expr.Op == tree.Ref && c.Table != nil {
				result.Table, result.Attnum = c.Table.OID, c.Num
			}
			out.Results = append(out.Results, result)
		}
		if o.Cursor {
			b.position(r)
		}
		if m := r.modify; m != nil {
			m.Counted = true
		}
		b.finish()
	})
	return out, err
}

func (b *binder) statement(parent *scope, node *pg.Node) *result {
	switch n := node.GetNode().(type) {
	case *pg.Node_SelectStmt:
		return b.query(parent, n.SelectStmt)
	case *pg.Node_InsertStmt:
		return b.insert(parent, n.InsertStmt)
	case *pg.Node_UpdateStmt:
		return b.update(parent, n.UpdateStmt)
	case *pg.Node_DeleteStmt:
		return b.delete(parent, n.DeleteStmt)
	case *pg.Node_MergeStmt:
		return b.merge(parent, n.MergeStmt)
	}
	b.unsupported(nowhere, "%s as a query", nodeName(node))
	return nil
}

// finish makes the checks that need the whole statement.
func (b *binder) finish() {
	for i, t := range b.out.Params {
		if t == nil || t.Is(types.Unknown) {
			b.fail(nowhere, pgerr.IndeterminateDatatype, "could not determine data type of parameter $%d", i+1)
		}
	}
	for e, typed := range b.untyped {
		if !typed {
			b.fail(location(e), pgerr.AmbiguousParameter, "could not determine data type of parameter $%d", e.Index+1)
		}
	}
	for _, a := range b.accesses {
		if b.checking() && !slices.ContainsFunc(a.within, (*cte).unused) {
			b.check(nowhere, a.check(b.Catalog))
		}
	}
}

// checking reports whether privileges count.
func (b *binder) checking() bool { return b.Notes == nil && !b.Unchecked }

// An access is what one mention of a relation does to it, for the check of privileges.
type access struct {
	role     catalog.OID
	relation *catalog.Relation
	needs    catalog.Privilege
	columns  map[catalog.Privilege][]int
	// within lists the common table expressions that the mention is in.
	within []*cte
}

func (b *binder) access(r *catalog.Relation, needs catalog.Privilege) *access {
	a := &access{role: b.role, relation: r, needs: needs, within: slices.Clone(b.within)}
	b.accesses = append(b.accesses, a)
	b.use(r.OID, 0)
	return a
}

func (a *access) touch(p catalog.Privilege, column int) {
	if a.columns == nil {
		a.columns = map[catalog.Privilege][]int{}
	}
	if a.needs |= p; !slices.Contains(a.columns[p], column) {
		a.columns[p] = append(a.columns[p], column)
	}
}

func (a *access) check(v *catalog.View) error {
	for _, p := range []catalog.Privilege{catalog.Insert, catalog.Select, catalog.Update, catalog.Delete} {
		if a.needs&p == 0 || p == catalog.Select && a.relation.OID < catalog.FirstUserOID && a.relation.ACL == nil {
			continue
		}
		if err := v.CheckColumns(a.role, a.relation, p, a.columns[p]); err != nil {
			return err
		}
	}
	return nil
}

// location returns where e was written.
func location(e *tree.Expr) int32 { return e.Position - 1 }

func names(list []*pg.Node) []string {
	out := make([]string, len(list))
	for i, n := range list {
		out[i] = n.GetString_().GetSval()
	}
	return out
}

// nodeName names the kind of a node, for the message that refuses it.
func nodeName(node *pg.Node) string {
	m := node.ProtoReflect()
	if field := m.WhichOneof(m.Descriptor().Oneofs().Get(0)); field != nil {
		return field.JSONName()
	}
	return "an empty node"
}

// qualified turns the parts of a dotted name into the name of an object.
func (b *binder) qualified(at int32, parts []string) catalog.Name {
	switch len(parts) {
	case 1:
		return catalog.Name{Name: parts[0]}
	case 2:
		return catalog.Name{Schema: parts[0], Name: parts[1]}
	case 3:
		b.checkDatabase(at, parts[0])
		return catalog.Name{Schema: parts[1], Name: parts[2]}
	}
	b.fail(at, pgerr.SyntaxError, "improper qualified name (too many dotted names)")
	return catalog.Name{}
}

func (b *binder) checkDatabase(at int32, name string) {
	if name != "" && name != b.Catalog.Database().Name {
		b.fail(at, pgerr.FeatureNotSupported, "cross-database references are not implemented: %q", name)
	}
}
