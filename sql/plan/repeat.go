package plan

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/tree"
)

// mostCopied bounds the operators of a relation that is planned a second time, and mostNested how deep such trials go.
const mostCopied, mostNested = 32, 2

// narrowed returns the plan of a link's member under its conditions, to be run for each left row.
func (p *planner) narrowed(l *link) tree.Rel {
	if l.narrow == nil {
		p.nested++
		l.narrow, _ = p.choose(p.push(unplannedCopy(l.unplanned), slices.Clone(l.conditions)), goal{})
		p.nested--
	}
	return l.narrow
}

// template returns a copy of an unplanned relation if it can be narrowed, or else nil.
func (p *planner) template(r tree.Rel) tree.Rel {
	count, possible := 0, p.nested < mostNested
	tree.Walk(r, func(r tree.Rel) {
		switch count++; r := r.(type) {
		case *tree.Filter, *tree.Compute, *tree.Aggregate, *tree.Window, *tree.Sort, *tree.Distinct, *tree.SetOp:
		case *tree.Scan:
			possible = possible && !r.Table.Virtual
		case *tree.Join:
			possible = possible && !r.Kind.LeftOnly()
		default:
			possible = false
		}
	})
	if !possible || count > mostCopied || tree.Volatile(r) {
		return nil
	}
	return unplannedCopy(r)
}

// unplannedCopy copies all that planning changes, in the kinds of operator that template accepts.
func unplannedCopy(r tree.Rel) (out tree.Rel) {
	switch r := r.(type) {
	case *tree.Scan:
		out = new(*r)
	case *tree.Filter:
		out = &tree.Filter{Input: r.Input, Conditions: slices.Clone(r.Conditions)}
	case *tree.Compute:
		out = new(*r)
	case *tree.Window:
		out = new(*r)
	case *tree.Sort:
		out = new(*r)
	case *tree.Distinct:
		out = new(*r)
	case *tree.Aggregate:
		a := *r
		a.Keys, out = slices.Clone(r.Keys), &a
	case *tree.Join:
		j := *r
		j.On, out = slices.Clone(r.On), &j
	case *tree.SetOp:
		s := *r
		s.Arms, out = nil, &s
		for _, arm := range r.Arms {
			s.Arms = append(s.Arms, new(*arm))
		}
	}
	for _, input := range tree.Inputs(out) {
		*input = unplannedCopy(*input)
	}
	return out
}
