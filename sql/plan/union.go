package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/tree"
)

// mostAlternatives bounds the work of planning one OR.
const mostAlternatives = 2000

// unionAccess returns the access that reads each arm of or, one of the conditions, through an index. All are still tested.
func (p *planner) unionAccess(scan *tree.Scan, conditions []*tree.Expr, or *tree.Expr) (a access, ok bool) {
	if or.Op != tree.Or || len(or.Args) > mostAlternatives || len(scan.Indexes)+len(scan.Inverted) == 0 || scan.Table.Virtual {
		return a, false
	}
	// Each path evaluates its own copy of a value, which a subquery cannot have.
	shared := slices.DeleteFunc(slices.Clone(conditions), func(e *tree.Expr) bool { return e.Op == tree.Or || e.HasSubquery() })
	a = access{path: &tree.Path{}, residual: conditions}
	cost := 0.0
	for _, arm := range or.Args {
		own := slices.DeleteFunc(slices.Clone(arm.Split(tree.And)), (*tree.Expr).HasSubquery)
		part := p.bestAccess(scan, slices.Concat(own, shared), goal{})
		if part.path == nil {
			return a, false
		}
		a.path.Alternatives, a.read, cost = append(a.path.Alternatives, part.path), a.read+part.read, cost+part.Cost
	}
	a.Estimate = estimate(max(1, min(a.read, scan.TableRows*p.selectivity(conditions...))), p.upset(cost+a.read*buildCost))
	return a, true
}
