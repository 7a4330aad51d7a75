// Package builtin defines how functions, operators, aggregates and casts are declared, and holds
// PostgreSQL's rules for choosing among them. The declarations are in its subpackages, by family.
//
// Invariants:
//   - 1: each is declared once, in a Table. Resolution, execution and pg_catalog all read that entry.
//   - 2: an implementation sees only values of its declared types: the binder inserts the casts.
//   - 3: an implementation neither keeps nor changes its slice of arguments. Its result may alias
//     an argument's bytes, and it clones what it keeps from one call to the next.
//   - 4: a Registry never changes once it is made, and is safe for concurrent use.
package builtin

import (
	"math/rand/v2"
	"strings"

	"github.com/spandreldb/spandrel/sql/types"
)

// Kind is pg_proc.prokind.
type Kind byte

// The kinds of routine.
const (
	KindFunction  Kind = 'f'
	KindAggregate Kind = 'a'
	KindWindow    Kind = 'w'
	KindProcedure Kind = 'p'
)

// Volatility is pg_proc.provolatile. The constants are in rising order.
type Volatility byte

// How freely a call may be folded or moved.
const (
	Immutable Volatility = 'i'
	Stable    Volatility = 's'
	Volatile  Volatility = 'v'
)

// Comparison says which test of order an operator is.
type Comparison uint8

// The comparisons. The first five after NoComparison have their B-tree strategy numbers.
const (
	NoComparison Comparison = iota
	Less
	LessOrEqual
	Equal
	GreaterOrEqual
	Greater
	NotEqual
)

// Func is one overload of a function, aggregate or operator.
type Func struct {
	OID          types.OID
	Schema, Name string
	Kind         Kind
	Volatility   Volatility
	// Strict says that the caller handles NULL arguments: the result is NULL or no rows, and an
	// aggregate skips the row.
	Strict bool

	Args []*types.Type
	// ArgNames is nil, or has an entry for each of Args.
	ArgNames []string
	// Defaults holds SQL expressions for the last arguments.
	Defaults []string
	// DefaultTypes is nil, or has for each of Defaults its type if its parameter is polymorphic.
	DefaultTypes []*types.Type
	// Variadic says that the last of Args, an array or Any, stands for one or more arguments.
	Variadic bool

	Result     *types.Type
	ReturnsSet bool
	// Columns are the OUT parameters. With more than one, Result is Record.
	Columns []types.Field

	// Comparison is set on an operator whose operands share a representation, and which is that
	// test on Compare of the left one's type. So it can use keys, hashes and sorted input.
	Comparison Comparison
	// Proc is the function behind an operator, if that has a name.
	Proc *Func

	// One of these is set. The executor implements window functions, which have none.
	Eval      Scalar
	Rows      SetFunc
	Aggregate *Aggregate
}

// UsesCollation reports whether f compares, matches or changes the case of text, and so must know its collation.
func (f *Func) UsesCollation() bool {
	const names = " lower upper initcap casefold min max strpos position replace split_part string_to_array array_sort "
	return f.Result == types.Bool || strings.HasPrefix(f.Name, "regexp_") || strings.Contains(names, " "+f.Name+" ")
}

// Scalar computes a function.
type Scalar func(c *Call, args []types.Value) (types.Value, error)

// SetFunc starts a set-returning function. The bytes of args stay valid while it is iterated.
type SetFunc func(c *Call, args []types.Value) (Iterator, error)

// Iterator returns the next value of a set, a record if it has several columns, until ok is false.
type Iterator func() (v types.Value, ok bool, err error)

// Aggregate is the implementation of an aggregate.
type Aggregate struct {
	// New starts a group.
	New func(c *Call) Accumulator
	// NewSliding, if not nil, takes the place of New for a window whose frame loses rows.
	NewSliding func(c *Call) Accumulator
	// Ordered marks an aggregate that takes WITHIN GROUP. It gets its rows sorted, each with the
	// direct arguments first. A Hypothetical one has as many of those as sorted ones.
	Ordered, Hypothetical bool
	// Direct counts the direct arguments of an Ordered aggregate that is not Hypothetical.
	Direct int
}

// Accumulator is the state of one group. Result may be called at any time, and more rows added after it.
type Accumulator interface {
	Add(c *Call, args []types.Value) error
	Result(c *Call) (types.Value, error)
}

// Sliding is an Accumulator that can forget the oldest of its rows.
type Sliding interface {
	Accumulator
	// Remove undoes an Add. If it reports that it cannot, the accumulator is of no more use.
	Remove(c *Call, args []types.Value) (bool, error)
}

// Partial is an Accumulator whose rows can be split among nodes.
type Partial interface {
	Accumulator
	// AppendState appends what Merge needs to take in all rows that were added.
	AppendState(c *Call, dst []byte) []byte
	Merge(c *Call, state []byte) error
}

// Context is what all calls of a session share.
type Context struct {
	*types.Env
	// StatementTime is the timestamp at which the statement arrived.
	StatementTime int64
	// Session is for the functions that other packages declare. Each asserts the interface it needs.
	Session any
	// Interrupted returns an error once the statement is canceled. It may be nil.
	Interrupted func() error

	random *rand.Rand
}

// Seed makes the session's random numbers repeatable.
func (c *Context) Seed(seed uint64) { c.random = rand.New(rand.NewPCG(seed, seed)) }

// Rand returns the session's generator of random numbers.
func (c *Context) Rand() *rand.Rand {
	if c.random == nil {
		c.Seed(rand.Uint64())
	}
	return c.random
}

// Poll is for loops that can run long. It returns an error once the statement is canceled.
func (c *Context) Poll() error {
	if c.Interrupted == nil {
		return nil
	}
	return c.Interrupted()
}

// Call is one place in a plan where a function is called, in one session. Match.Call makes it.
type Call struct {
	*Context
	Registry *Registry
	// Args and Result are the actual types. For a function that returns record, the binder
	// replaces Result by RecordOf the column definitions that the query gives.
	Args   []*types.Type
	Result *types.Type
	// Collation is that of the arguments, and may be nil.
	Collation *types.Collation
	// Packed says that VARIADIC was written before an array, for a parameter of type Any.
	Packed bool
	// Orders has an entry for each expression in WITHIN GROUP.
	Orders []types.Order
	// Cache is the function's own, for such things as a compiled pattern.
	Cache any
}
