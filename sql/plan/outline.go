package plan

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// An Outline tells whether the values of a statement's parameters change its plan.
type Outline struct {
	// Methods is equal for plans that read and join their tables in the same ways.
	Methods string
	// Cost is that of the dearest part, if no limit ends it early. It is zero if no table could be read in another way.
	Cost float64
	// Limited says that a limit may end it early.
	Limited bool
	// Blind says that a large table is read whole, where some values would let an index find the rows.
	Blind bool
}

// outline adds a planned query to the statement's outline.
func (p *planner) outline(q *tree.Query) {
	tree.Walk(q.Rel, func(r tree.Rel) {
		p.out.Cost = max(p.out.Cost, costOf(r))
		switch r := r.(type) {
		case *tree.Scan:
			p.methods = appendPath(fmt.Append(p.methods, "scan", r.Table.OID), r.Path)
		case *tree.Join:
			p.methods = append(p.methods, 'j', byte(r.Kind), byte(r.Method))
		case *tree.Sort:
			p.methods = append(p.methods, 's', byte(r.Presorted))
		case *tree.Limit:
			p.out.Limited = true
		}
		if scan, conditions := tree.FilteredScan(r); scan != nil && blind(scan, conditions) {
			p.out.Blind = true
		}
	})
}

func appendPath(dst []byte, path *tree.Path) []byte {
	if path == nil {
		return dst
	}
	if path.Index != nil {
		dst = fmt.Append(dst, "by", path.Index.OID, len(path.Prefix), len(path.Searches), path.Low.Expr != nil, path.High.Expr != nil)
	}
	for _, alternative := range path.Alternatives {
		dst = appendPath(dst, alternative)
	}
	return dst
}

func hasParam(e *tree.Expr) bool {
	return e.Find(func(e *tree.Expr) bool { return e.Op == tree.Param }) != nil
}

func blind(scan *tree.Scan, conditions []*tree.Expr) bool {
	const smallTable = 1000
	path := scan.Path
	if scan.TableRows < smallTable || path != nil && (!path.InKeyOrder() || len(path.Prefix) > 0 || path.Low.Expr != nil || path.High.Expr != nil) {
		return false
	}
	return slices.ContainsFunc(conditions, func(e *tree.Expr) bool {
		return hasParam(e) && slices.ContainsFunc(slices.Concat(scan.Indexes, scan.Inverted), func(x *tree.Index) bool {
			return tree.Uses(x.Keys[0].Expr, x.Predicate).Meets(tree.Uses(e))
		})
	})
}

// argument returns the constant that a parameter is in this plan, or else the parameter.
func (p *planner) argument(e *tree.Expr) *tree.Expr {
	t := e.Type.Base()
	if t.Elem != nil {
		t = t.Elem.Base()
	}
	if e.Index >= len(p.args) || t.Category == types.CategoryPseudo || t.Category == types.CategoryComposite {
		return e
	}
	return constantFor(e, p.args[e.Index])
}

// Foldable returns the largest expressions over parameters that planning would compute, were those constants. s is not planned yet.
func Foldable(s *tree.Statement) []*tree.Expr {
	var f foldables
	f.query(&s.Query)
	return f.found
}

type foldables struct{ found []*tree.Expr }

func (f *foldables) query(q *tree.Query) {
	tree.Walk(q.Rel, func(r tree.Rel) { tree.EachExpr(r, f.expr) })
	for _, e := range q.Exprs {
		f.expr(e)
	}
}

func (f *foldables) expr(e *tree.Expr) {
	if e.Sub != nil {
		f.query(&e.Sub.Query)
	}
	if len(e.Args) == 0 {
		return
	}
	// An array of constants cannot fail, and may be long.
	if e.Op != tree.Array && e.Find(resists) == nil && len(tree.Uses(e).List) == 0 {
		if hasParam(e) {
			f.found = append(f.found, e)
		}
		return
	}
	for _, arg := range e.Args {
		f.expr(arg)
	}
}

// resists reports whether e is left to the executor whatever its arguments are.
func resists(e *tree.Expr) bool {
	return e.Sub != nil || e.OwnVolatility() != builtin.Immutable || e.ReturnsSet() || e.CallsRoutine()
}
