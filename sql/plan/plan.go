// Package plan rearranges a bound tree into one that gives the same rows at less cost.
//
// Invariants:
//   - 1: a plan is right for every value of its parameters, unless it was given one, and whatever the
//     tables hold. Estimates only choose among right plans.
//   - 2: a volatile expression is evaluated for the rows that it was written over, and no others.
//   - 3: no condition moves below a Limit, which so serves as a fence.
//   - 4: planning takes time polynomial in the size of the statement.
package plan

import (
	"math/rand/v2"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/plan/stats"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// passes returns the steps that each query goes through, in order. A subquery goes through
// them when the choice of methods for the query around it knows how often it will run.
func passes() []func(*planner, *tree.Query) {
	return []func(*planner, *tree.Query){
		(*planner).inlineCTEs,
		(*planner).foldConstants,
		(*planner).liftComputes,
		(*planner).pushFilters,
		(*planner).delayLeftJoins,
		(*planner).joinSubqueries,
		(*planner).pruneColumns,
		(*planner).addStatistics,
		(*planner).chooseMethods,
		(*planner).pushToRanges,
		(*planner).outline,
	}
}

type planner struct {
	call   *builtin.Context
	keeper *stats.Keeper
	// watches has the statistics of each table that is read, and wanted marks those that a choice rested on.
	watches map[*catalog.Relation]stats.Watch
	wanted  map[*catalog.Relation]bool
	// guessing allows folding the times that are only stable, such as now(), for an estimate.
	guessing bool
	// unsure says that a constant which folding left uncomputed, or a function's own test, may guard what follows.
	// Errors then wait for the run.
	unsure bool
	// large lists the expressions whose values proved too large to fold.
	large []*tree.Expr
	// runs is how often the query being planned is expected to run in one statement.
	runs float64
	// nested counts the calls of narrowed that are under way.
	nested int
	// shares has the selectivity of the conditions that were tried on a sample.
	shares map[*tree.Expr]float64
	// random, if not nil, upsets the estimates.
	random *rand.Rand
	// args, if not nil, are the values of the parameters.
	args []types.Value
	// out and methods gather the outline.
	out     Outline
	methods []byte
	// err is the first error. Planning goes on to its end after it, and folds nothing more.
	err error
}

// Statement plans s in place, for the given values of its parameters if there are any. It returns the statistics
// that the plan rests on, and the error of any constant expression, which PostgreSQL would raise. keeper may be nil.
// A seed other than zero upsets the estimates, so that tests can come at one query by many plans.
func Statement(call *builtin.Context, keeper *stats.Keeper, seed uint64, s *tree.Statement, args []types.Value) (_ Outline, watches []stats.Watch, err error) {
	p := &planner{call: call, keeper: keeper, args: args, watches: map[*catalog.Relation]stats.Watch{}, wanted: map[*catalog.Relation]bool{}}
	if seed != 0 {
		p.random = rand.New(rand.NewPCG(seed, uint64(s.Named())))
	}
	p.query(&s.Query, 1)
	for r, w := range p.watches {
		if p.wanted[r] {
			watches = append(watches, w)
		}
	}
	if p.out.Methods = string(p.methods); len(p.wanted) == 0 {
		p.out.Cost = 0
	}
	return p.out, watches, p.err
}

func (p *planner) query(q *tree.Query, runs float64) {
	outer := p.runs
	p.runs = runs
	for _, pass := range passes() {
		pass(p, q)
	}
	p.runs = outer
}

// rewrite replaces each operator under place by f of it, from the bottom up.
func rewrite(place *tree.Rel, f func(tree.Rel) tree.Rel) {
	for _, input := range tree.Inputs(*place) {
		rewrite(input, f)
	}
	*place = f(*place)
}

// partition splits conditions into those that pass a test and the rest.
func partition(conditions []*tree.Expr, test func(*tree.Expr) bool) (yes, no []*tree.Expr) {
	for _, c := range conditions {
		if test(c) {
			yes = append(yes, c)
		} else {
			no = append(no, c)
		}
	}
	return yes, no
}

func filter(input tree.Rel, conditions []*tree.Expr) tree.Rel {
	if len(conditions) == 0 {
		return input
	}
	return &tree.Filter{Input: input, Conditions: conditions}
}
