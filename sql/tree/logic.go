package tree

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
)

// Implies reports whether wanted is sure to be true wherever all of known are.
func Implies(known []*Expr, wanted *Expr) bool {
	if slices.ContainsFunc(known, func(k *Expr) bool { return Equal(k, wanted) || narrower(k, wanted) }) {
		return true
	}
	switch {
	case wanted.Op == And:
		return !slices.ContainsFunc(wanted.Args, func(term *Expr) bool { return !Implies(known, term) })
	case wanted.Op == Or:
		return slices.ContainsFunc(wanted.Args, func(term *Expr) bool { return Implies(known, term) })
	case wanted.Op == Not && wanted.Args[0].Op == IsNull && wanted.Args[0].Args[0].Op == Ref:
		column := SetOf(wanted.Args[0].Args[0].Column)
		return slices.ContainsFunc(known, func(k *Expr) bool { return k.RejectsNull(column) })
	}
	return false
}

// outcomes has, for each comparison, whether it holds of less, equal and greater operands.
var outcomes = map[builtin.Comparison][3]bool{
	builtin.Less: {true, false, false}, builtin.LessOrEqual: {true, true, false}, builtin.Equal: {false, true, false},
	builtin.GreaterOrEqual: {false, true, true}, builtin.Greater: {false, false, true}, builtin.NotEqual: {true, false, true},
}

// Holds reports whether a comparison is true of operands whose order is -1, 0 or 1.
func Holds(test builtin.Comparison, order int) bool { return outcomes[test][order+1] }

// narrower reports whether two comparisons of one value with constants are such that the first implies the second.
func narrower(known, wanted *Expr) bool {
	t := known.KeyType()
	if known.Op != Call || wanted.Op != Call || t == nil || t != wanted.KeyType() || known.Collation != wanted.Collation || !Equal(known.Args[0], wanted.Args[0]) {
		return false
	}
	a, b := known.Args[1].Bare(), wanted.Args[1].Bare()
	if a.Op != Const || b.Op != Const || a.Value.IsNull() || b.Value.IsNull() {
		return false
	}
	// Each way in which a value can compare with both constants is tried.
	sign, have, want := t.Compare(a.Value, b.Value, known.Collation), outcomes[known.Comparison()], outcomes[wanted.Comparison()]
	for toA := -1; toA <= 1; toA++ {
		for toB := -1; toB <= 1; toB++ {
			possible := sign == 0 && toA == toB || sign < 0 && (toA > 0 || toB < 0) || sign > 0 && (toA < 0 || toB > 0)
			if possible && have[toA+1] && !want[toB+1] {
				return false
			}
		}
	}
	return true
}

// RejectsNull reports whether e cannot be true when all the given columns are NULL.
func (e *Expr) RejectsNull(columns *Set) bool {
	switch e.Op {
	case And, IsTrue:
		return slices.ContainsFunc(e.Args, func(arg *Expr) bool { return arg.RejectsNull(columns) })
	case Or:
		return !slices.ContainsFunc(e.Args, func(arg *Expr) bool { return !arg.RejectsNull(columns) })
	case Any:
		return e.Func.Func.Strict && yieldsNull(e.Args[0], columns)
	case Not:
		if test := e.Args[0]; test.Op == IsNull {
			return yieldsNull(test.Args[0], columns)
		}
	}
	return yieldsNull(e, columns)
}

func yieldsNull(e *Expr, columns *Set) bool {
	if e.Op == Cast || e.Op == Not || e.Op == Call && e.Func.Func.Strict {
		return slices.ContainsFunc(e.Args, func(arg *Expr) bool { return yieldsNull(arg, columns) })
	}
	return e.Op == Ref && columns.Has(e.Column)
}
