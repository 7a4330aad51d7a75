package exec

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// trials is how many plans for particular values must prove no better than the general one, before that serves all.
	trials = 5
	// planningCost and costPerParam are what planning takes, in the planner's units.
	planningCost, costPerParam = 1000, 10
	// A run that costs so many times its planning is always planned for its values.
	dear = 20
)

// A Tailor decides which runs of a general plan get one made for the values of their parameters. It belongs to one session.
type Tailor struct {
	// needless counts the latest such plans that gained nothing.
	needless int
	// run and folded compute the general plan's foldable expressions.
	run    *eval.Run
	folded eval.List
}

func (st *Statement) planningCost() float64 {
	return planningCost + costPerParam*float64(len(st.Params))
}

// Needed reports whether a run should call Fit.
func (t *Tailor) Needed(s *Session, general *Statement, args []types.Value) bool {
	o := &general.outline
	return o.Blind || general.literals && general.failure != nil || t.needless < trials && o.Cost > general.planningCost() || t.foldingMatters(s, general, args)
}

// foldingMatters reports whether the statement, written with these literals, might fail in planning, or be spared a part that would fail.
func (t *Tailor) foldingMatters(s *Session, general *Statement, args []types.Value) bool {
	if len(general.foldable) == 0 {
		return false
	}
	if t.run == nil {
		t.run = &eval.Run{Call: s.Call}
		t.folded = eval.Scope{Run: t.run}.CompileList(general.foldable)
	}
	run, folded := t.run, t.folded
	run.Params = args
	run.Number++
	matters := false
	for i := 0; i < len(folded) && !matters; i++ {
		v, err := folded[i](nil)
		matters = err != nil || v.IsNull() || general.foldable[i].Type == types.Bool
	}
	if run.Params = nil; run.MadeLarge {
		t.run, t.folded = nil, nil
	}
	return matters
}

// Fit returns a plan for one run, or else general, which was prepared from node and o.
func (t *Tailor) Fit(s *Session, general *Statement, node *pg.Node, o Options, args []types.Value) (*Statement, error) {
	fitted, err := prepare(s, node, o, args)
	if err != nil {
		return nil, err
	}
	// The catalog may have changed meanwhile. And a true parameter causes an error only where it is used.
	if !slices.EqualFunc(fitted.Params, general.Params, (*types.Type).Is) || !slices.EqualFunc(fitted.Columns, general.Columns, SameColumn) || fitted.failure != nil && !o.Literals {
		return general, nil
	}
	own, planning := &fitted.outline, general.planningCost()
	if (own.Limited || own.Cost < dear*planning) && (own.Methods == general.outline.Methods || general.outline.Cost <= own.Cost+planning) {
		t.needless++
	} else {
		t.needless = 0
	}
	return fitted, nil
}

// SameColumn reports whether a client would take two columns for the same.
func SameColumn(a, b Column) bool {
	return a.Name == b.Name && a.Type.Is(b.Type) && a.Typmod == b.Typmod
}
