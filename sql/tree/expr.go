package tree

import (
	"bytes"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// Op is the kind of an expression. Each comment names the fields that it uses.
type Op uint8

// The kinds of expression.
const (
	Const      Op = iota // Value
	Param                // Index, from 0
	Ref                  // Column
	Let                  // Args[1], with Column holding Args[0]
	Call                 // Func of Args
	Cast                 // Cast of Args[0]
	And                  // Args
	Or                   // Args
	Not                  // Args[0]
	IsTrue               // Args[0]
	IsNull               // Args[0] itself, even if it is a record
	AllNull              // IS NULL of the record Args[0]
	NoneNull             // IS NOT NULL of the record Args[0]
	Same                 // IS NOT DISTINCT FROM: Func is the equality of Args
	Case                 // Args are pairs of a condition and its result, then the last result
	Coalesce             // Args
	Greatest             // Args
	Least                // Args
	Any                  // Func holds of Args[0] and some element of Args[1]
	All                  // Func holds of Args[0] and every element of Args[1]
	Array                // Args are the elements
	Stack                // Args are arrays, which gain a dimension
	Record               // Args are the fields
	Field                // field Index of Args[0]
	SetField             // Args[0] with field Index set to Args[1]
	Element              // Args are an array and its subscripts
	Slice                // Args are an array and pairs of bounds
	SetElement           // as Element, then the new value
	SetSlice             // as Slice, then the new value
	Omitted              // a bound of a slice that was left out
	Exists               // Sub has a row
	Scalar               // the one value of Sub
	Collect              // the values of Sub, as an array
	Some                 // Args[0] holds with Sub.Columns set to some row of Sub
	Try                  // Args[0], or Args[1] if that fails for its data
)

// An Expr computes a value.
type Expr struct {
	Op Op
	// Explicit says that Collation comes from a COLLATE clause.
	Explicit bool
	// Position is where the expression was written, as errors give it.
	Position int32
	Typmod   int32
	Type     *types.Type
	// Collation is that of the result, or of the arguments if the result has none.
	Collation *types.Collation
	Args      []*Expr

	Value  types.Value
	Index  int
	Column *Column
	Func   *builtin.Match
	Cast   *builtin.Cast
	Sub    *Subquery
	// Formula, if not nil, may stand in for the call of a function that a user defined.
	Formula *Formula
}

// A Formula is a function's whole body, as an expression over a column for each argument.
type Formula struct {
	Params []*Column
	Body   *Expr
}

// A Subquery is a query inside an expression.
type Subquery struct {
	Query
	Columns []*Column
	// Like, if not nil, is the first subquery that was written the same way at the same level.
	Like *Subquery
	// Planned is set once the planner has chosen how to run the query.
	Planned bool
}

func (s *Subquery) first() *Subquery {
	if s != nil && s.Like != nil {
		return s.Like
	}
	return s
}

// Constant returns the expression for a value.
func Constant(t *types.Type, v types.Value) *Expr {
	return &Expr{Op: Const, Type: t, Typmod: types.NoTypmod, Collation: t.Collation, Value: v}
}

// Bool returns TRUE or FALSE.
func Bool(b bool) *Expr { return Constant(types.Bool, types.NewBool(b)) }

// New returns an expression that needs nothing but its arguments.
func New(op Op, t *types.Type, args ...*Expr) *Expr {
	return &Expr{Op: op, Type: t, Typmod: types.NoTypmod, Args: args}
}

// Test returns a boolean expression. And and Or may have any number of arguments.
func Test(op Op, args ...*Expr) *Expr {
	if op == And || op == Or {
		switch len(args) {
		case 0:
			return Bool(op == And)
		case 1:
			return args[0]
		}
	}
	return New(op, types.Bool, args...)
}

// WithArgs returns a copy of e with other arguments.
func (e *Expr) WithArgs(args ...*Expr) *Expr {
	changed := *e
	changed.Args = args
	return &changed
}

// IsConstNull reports whether e is the constant NULL.
func (e *Expr) IsConstNull() bool { return e.Op == Const && e.Value.IsNull() }

// CallsRoutine reports whether e itself applies a function that a user defined.
func (e *Expr) CallsRoutine() bool { return e.Func != nil && e.Func.Func.OID >= catalog.FirstUserOID }

// Bare returns e without the casts that neither change nor check a value.
func (e *Expr) Bare() *Expr {
	for e.Op == Cast && e.Cast.Convert == nil && e.Type.Domain == nil {
		e = e.Args[0]
	}
	return e
}

// Comparison returns the test of order that e applies to its two arguments, if any.
func (e *Expr) Comparison() builtin.Comparison {
	if e.Op != Call {
		return builtin.NoComparison
	}
	return e.Func.Func.Comparison
}

// KeyType returns the type by whose order and hash e compares its two arguments, or nil if there is none.
func (e *Expr) KeyType() *types.Type {
	if e.Func == nil || e.Func.Func.Comparison == builtin.NoComparison {
		return nil
	}
	// Records can only be told to be comparable once there are values.
	if t := e.Func.Params[0].Type; t.Ordered() && t.Category != types.CategoryPseudo && t.Category != types.CategoryComposite {
		return t
	}
	return nil
}

// ReturnsSet reports whether e is a call of a set-returning function.
func (e *Expr) ReturnsSet() bool { return e.Op == Call && e.Func.Func.ReturnsSet }

// Split returns the operands of e under op, which is And or Or, at any depth.
func (e *Expr) Split(op Op) []*Expr {
	if e.Op != op {
		return []*Expr{e}
	}
	var parts []*Expr
	for _, arg := range e.Args {
		parts = append(parts, arg.Split(op)...)
	}
	return parts
}

// Find returns the first part of e that matches, or nil. It does not enter subqueries.
func (e *Expr) Find(match func(*Expr) bool) *Expr {
	if match(e) {
		return e
	}
	for _, arg := range e.Args {
		if found := arg.Find(match); found != nil {
			return found
		}
	}
	return nil
}

// Walk visits every part of e, from the top. It does not enter subqueries.
func (e *Expr) Walk(visit func(*Expr)) {
	visit(e)
	for _, arg := range e.Args {
		arg.Walk(visit)
	}
}

// MapArgs returns e with f applied to each argument.
func (e *Expr) MapArgs(f func(*Expr) *Expr) *Expr {
	var args []*Expr
	for i, arg := range e.Args {
		if mapped := f(arg); mapped != arg {
			if args == nil {
				args = slices.Clone(e.Args)
			}
			args[i] = mapped
		}
	}
	if args == nil {
		return e
	}
	return e.WithArgs(args...)
}

// Replace returns e with each outermost part for which f has a replacement replaced.
// It does not enter subqueries.
func (e *Expr) Replace(f func(*Expr) *Expr) *Expr {
	if replacement := f(e); replacement != nil {
		return replacement
	}
	return e.MapArgs(func(arg *Expr) *Expr { return arg.Replace(f) })
}

// HasSubquery reports whether e contains a query.
func (e *Expr) HasSubquery() bool {
	return e.Find(func(e *Expr) bool { return e.Sub != nil }) != nil
}

// Volatility returns that of the most volatile part of e.
func (e *Expr) Volatility() builtin.Volatility {
	v := e.OwnVolatility()
	for _, arg := range e.Args {
		v = max(v, arg.Volatility())
	}
	return v
}

// OwnVolatility is Volatility without regard to the arguments.
func (e *Expr) OwnVolatility() builtin.Volatility {
	switch {
	case e.Func != nil:
		return e.Func.Func.Volatility
	case e.Cast != nil:
		return e.Cast.Volatility
	case e.Sub != nil && e.Sub.Volatile():
		return builtin.Volatile
	case e.Sub != nil:
		return builtin.Stable
	}
	return builtin.Immutable
}

// Volatile reports whether two evaluations of e on one row may differ, or have effects.
func (e *Expr) Volatile() bool { return e.Volatility() == builtin.Volatile }

// Equal reports whether two expressions, either of which may be nil, are the same computation.
func Equal(a, b *Expr) bool { return equal(a, b, nil) }

// equal takes the variables in renamed, of a, for those they map to, of b.
func equal(a, b *Expr, renamed map[*Column]*Column) bool {
	if a == b || a == nil || b == nil {
		return a == b
	}
	if a.Op != b.Op || a.Index != b.Index || a.Sub.first() != b.Sub.first() || len(a.Args) != len(b.Args) ||
		!a.Type.Is(b.Type) || a.Typmod != b.Typmod || a.Explicit != b.Explicit || a.Explicit && a.Collation != b.Collation {
		return false
	}
	switch {
	case a.Op == Const:
		return SameValue(a.Type, a.Value, b.Value)
	case a.Op == Ref:
		return a.Column == b.Column || renamed[a.Column] == b.Column
	case a.Op == Let || a.Op == Some:
		if renamed == nil {
			renamed = map[*Column]*Column{}
		}
		if renamed[a.Column] = b.Column; a.Op == Some {
			for i, c := range a.Sub.Columns {
				renamed[c] = b.Sub.Columns[i]
			}
		}
	case a.Func != nil && (a.Func.Func.OID != b.Func.Func.OID || a.Func.Func.Name != b.Func.Func.Name):
		return false
	}
	return slices.EqualFunc(a.Args, b.Args, func(a, b *Expr) bool { return equal(a, b, renamed) })
}

// SameValue reports whether two values cannot be told apart. That is stricter than SQL's equality, for which 1.0 is 1.00.
func SameValue(t *types.Type, a, b types.Value) bool {
	if a.IsNull() || b.IsNull() {
		return a.IsNull() == b.IsNull()
	}
	if t.Category == types.CategoryPseudo {
		return false
	}
	return bytes.Equal(t.AppendStored(nil, a), t.AppendStored(nil, b))
}

// EqualLists is Equal for lists.
func EqualLists(a, b []*Expr) bool { return slices.EqualFunc(a, b, Equal) }

// IndexOf returns the place of the first expression in list that equals e, or -1.
func IndexOf(list []*Expr, e *Expr) int {
	return slices.IndexFunc(list, func(other *Expr) bool { return Equal(other, e) })
}
