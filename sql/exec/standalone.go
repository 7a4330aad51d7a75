package exec

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/plan"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// ExprOptions say where an expression stands that is not part of a query.
type ExprOptions = bind.ExprOptions

// An Expr is a lone expression, compiled for one session.
type Expr struct {
	Type       *types.Type
	Typmod     int32
	Volatility builtin.Volatility

	in *Instance
	f  eval.Func
}

// CompileExpr compiles a lone expression.
func CompileExpr(s *Session, node *pg.Node, o ExprOptions) (*Expr, error) {
	bound, row, err := bind.Expression(&s.Env, node, o)
	if err != nil {
		return nil, err
	}
	first := bound.Exprs[0]
	e := &Expr{Type: first.Type, Typmod: first.Typmod, Volatility: first.Volatility(), in: newInstance(s)}
	bound.Rel = tree.OneRow()
	if _, _, err := plan.Statement(s.Call, nil, 0, bound, nil); err != nil {
		return nil, err
	}
	e.f = e.in.scope().Over(row).Compile(bound.Exprs[0])
	return e, nil
}

// Eval computes the expression for a row of its table.
func (e *Expr) Eval(row []types.Value) (types.Value, error) {
	e.in.Number++ // Its point stays zero: any subquery reads the present.
	defer e.in.release()
	return e.f(row)
}

func (s *Session) compileText(sql string, o ExprOptions) (*Expr, error) {
	node, err := parse.Expr(sql)
	if err != nil {
		return nil, err
	}
	o.Place = "stored expressions"
	defer s.Catalog.ReadStored()()
	return CompileExpr(s, node, o)
}

// compileStored is a table.Compiler.
func (s *Session) compileStored(_ context.Context, r *catalog.Relation, sql string, to *types.Type, typmod int32) (table.Expr, error) {
	e, err := s.compileText(sql, ExprOptions{Table: r, Type: to, Typmod: typmod})
	if err != nil {
		return nil, err
	}
	return e.Eval, nil
}

type domainCheck struct {
	name string
	*Expr
}

// mostDomains bounds the cache of compiled checks, to which each change of the catalog can add.
const mostDomains = 256

func (s *Session) domainChecks(t *types.Type) ([]domainCheck, error) {
	if checks, ok := s.domains[t]; ok {
		return checks, nil
	}
	var checks []domainCheck
	for _, c := range t.Domain.Checks {
		e, err := s.compileText(c.Expr, ExprOptions{Value: t.Domain.Base, Type: types.Bool, Typmod: types.NoTypmod})
		if err != nil {
			return nil, err
		}
		checks = append(checks, domainCheck{c.Name, e})
	}
	slices.SortFunc(checks, func(a, b domainCheck) int { return strings.Compare(a.name, b.name) })
	if s.domains == nil || len(s.domains) >= mostDomains {
		s.domains = map[*types.Type][]domainCheck{}
	}
	s.domains[t] = checks
	return checks, nil
}

// checkDomain tests a value against a domain and those under it, from the bottom up.
func (s *Session) checkDomain(t *types.Type, v types.Value) error {
	var levels []*types.Type
	for level := t; level.Domain != nil; level = level.Domain.Base {
		if levels = append(levels, level); level.Domain.NotNull && v.IsNull() {
			failure := pgerr.New(pgerr.NotNullViolation, "domain %s does not allow null values", t)
			failure.DataType = t.Name
			return failure
		}
	}
	for _, level := range slices.Backward(levels) {
		checks, err := s.domainChecks(level)
		if err != nil {
			return err
		}
		for _, c := range checks {
			if ok, err := c.Eval(Row{v}); err != nil {
				return err
			} else if !ok.IsNull() && !ok.Bool() {
				failure := pgerr.New(pgerr.CheckViolation, "value for domain %s violates check constraint %q", t, c.name)
				failure.DataType, failure.Constraint = t.Name, c.name
				return failure
			}
		}
	}
	return nil
}

// Insert adds the rows that next returns, until that is nil, to a relation that the caller has locked and may write.
// Each has a value of the right type for the columns with the given numbers. The others get their defaults.
// A row is written before the next is asked for. Insert returns how many count as inserted.
func Insert(s *Session, r *catalog.Relation, numbers []int, next func() ([]types.Value, error)) (int64, error) {
	bound, source, err := bind.Load(&s.Env, r, numbers)
	if err != nil {
		return 0, err
	}
	st, in := planBound(s, bound, nil), newInstance(s)
	in.statement, in.work = st, map[*tree.Column]operator{source: &feed{in: in, source: next}}
	in.root = in.query(&st.query, in.scope())
	defer in.Close()
	err = in.Start(nil)
	return in.affected, err
}

// A feed yields rows from outside the plan.
type feed struct {
	in     *Instance
	source func() (Row, error)
	out    list
}

func (f *feed) open() error { return nil }

func (f *feed) next(int) ([]Row, error) { return f.out.fill(f.in, 1, f.source) }
