package tree

import (
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Rel is an operator that yields rows.
type Rel interface {
	// Estimated returns what the planner expects of the operator.
	Estimated() *Estimate
}

// An Estimate is the planner's guess at an operator's output and, with its inputs, its cost.
type Estimate struct{ Rows, Cost float64 }

// Estimated implements Rel.
func (e *Estimate) Estimated() *Estimate { return e }

// A Query is a relation and the values that are taken from each of its rows.
type Query struct {
	Rel   Rel
	Exprs []*Expr
}

// A Binding gives a column its value.
type Binding struct {
	Column *Column
	Expr   *Expr
}

// A SortKey is one term of an ordering.
type SortKey struct {
	Expr *Expr
	types.Order
}

// Scan reads a relation of the catalog.
type Scan struct {
	Estimate
	Table *catalog.Relation
	Alias string
	// Columns has an entry for each of the table's, which is nil if it is not read.
	Columns []*Column
	// Key, if not nil, yields the key under which each row is stored.
	Key *Column
	// At, if not nil, is the key of the only row to read. The scan then has no Indexes.
	At *Expr
	// Indexes are the ordered ones that the scan may use, and Inverted the others.
	Indexes, Inverted []*Index

	// TableRows is the planner's guess at the rows of the table.
	TableRows float64
	// FamilyRows is that at the rows of the tables that are interleaved with it, which lie in a scan's way.
	FamilyRows float64
	// Path is nil to read every row.
	Path *Path
	// Partitions hold of the first partition key in every row that is wanted. They are still tested.
	Partitions []PartitionTest
	// Lock makes the read of a Path to single rows take their locks too.
	Lock *RowLock
	// Pushdown, if not nil, is sent to the ranges. It has at least the columns to read.
	Pushdown *Pushdown
	// Remote is set for a foreign table.
	Remote *Remote
}

// A Remote is what a Scan asks of another server. The conditions behind its tests are still tested above the scan.
type Remote struct {
	foreign.Query
	// Role is whose user mapping counts.
	Role catalog.OID
	// Operands use none of the scan's columns. Of each of the first Gathered, the tests take an array: its values for a batch of a join's left rows.
	Operands []*Expr
	Gathered int
}

// A Pushdown is work of the operators just above a Scan that ranges on other nodes may do beforehand.
type Pushdown struct {
	Conditions []*Expr
	// Aggregate, if not nil, takes summaries of groups from the ranges, besides rows.
	Aggregate *Aggregate
	// Sifters are the joins above that drop every row whose first key their right side lacks.
	Sifters []*Join
}

// Wanted returns the places in the table of the columns that s reads.
func (s *Scan) Wanted() []int {
	var places []int
	for i, c := range s.Columns {
		if c != nil {
			places = append(places, i)
		}
	}
	return places
}

// An Index is an index in terms of the columns of a Scan.
type Index struct {
	*catalog.Index
	Keys      []SortKey
	Predicate *Expr
}

// A Path is the part of an index that a Scan reads. Its expressions use none of the scan's columns.
type Path struct {
	Index *Index
	// Prefix restricts the first keys of the index.
	Prefix []KeyMatch
	// Low and High limit the values of the key after those.
	Low, High KeyBound
	Reverse   bool
	// Single says that Prefix covers a unique key, so that it names single rows.
	Single bool
	// Searches, in an inverted index, replaces all of that. The scan may also yield rows that they do not hold for.
	Searches []KeySearch
	// Alternatives also replaces all of that, and Index. The scan yields, once, each row that is on any of them.
	Alternatives []*Path
}

// InKeyOrder reports whether the path is a part of one ordered index.
func (p *Path) InKeyOrder() bool { return p.Searches == nil && p.Alternatives == nil }

// A KeySearch is a condition on the key at a place in an inverted index.
type KeySearch struct {
	Place        int
	Operator     string
	Key, Operand *Expr
}

// A KeyMatch says what one key of an index is. It is NULL if Expr is nil.
type KeyMatch struct {
	Expr *Expr
	// List says that Expr is an array of the values.
	List bool
}

// A PartitionTest compares a key with a value, or with each of a list.
type PartitionTest struct {
	Test builtin.Comparison
	KeyMatch
}

// A KeyBound is one end of a range. It is absent if Expr is nil.
type KeyBound struct {
	Expr      *Expr
	Inclusive bool
	// Then, if not nil, is an inclusive bound on the next key, for the rows that equal Expr.
	Then *Expr
}

// Values yields rows of expressions.
type Values struct {
	Estimate
	Columns []*Column
	Rows    [][]*Expr
}

// OneRow returns the relation of a SELECT without FROM.
func OneRow() *Values { return &Values{Rows: [][]*Expr{nil}} }

// Functions yields the results of calls side by side, padded with NULL to the longest.
type Functions struct {
	Estimate
	Calls      []FunctionCall
	Ordinality *Column
}

// A FunctionCall is a set-returning call, or any other expression, which yields one row.
type FunctionCall struct {
	Expr *Expr
	// Columns get the fields of each result if Expand is set. Otherwise there is one.
	Columns []*Column
	Expand  bool
	// Once says that the call is made once in a statement, however often its rows are read.
	Once bool
}

// Filter keeps the rows for which all conditions are true.
type Filter struct {
	Estimate
	Input      Rel
	Conditions []*Expr
}

// Compute adds columns to each row. Its bindings do not see one another.
type Compute struct {
	Estimate
	Input    Rel
	Bindings []Binding
}

// JoinKind says which rows a join yields.
type JoinKind uint8

// The kinds of join.
const (
	Inner JoinKind = iota
	Left
	Right
	Full
	// The rest yield no right columns, and each left row at most once.
	Semi    // if it has a pair
	Anti    // if it has none
	Grouped // with the results of Calls over its pairs
)

// LeftOnly reports whether a join of this kind yields no right columns.
func (k JoinKind) LeftOnly() bool { return k >= Semi }

// JoinMethod says how a join finds the right rows for a left row.
type JoinMethod uint8

// The methods.
const (
	// Hash reads the right side once, into a table by RightKeys. Without keys, every row is a candidate.
	Hash JoinMethod = iota
	// Lateral runs the right side again for each left row, whose columns it may use.
	Lateral
	// Lookup is Lateral for a Scan of one row by its key. It reads for a batch of left rows at once.
	Lookup
	// Batched is Hash with a table for each batch of left rows. The right side is a Scan, perhaps
	// under a Filter, which reads in one go all that its Path names for any of them.
	Batched
	// Merge is for sides that both rise by their first keys.
	Merge
)

// Join pairs the rows of two relations.
type Join struct {
	Estimate
	Kind        JoinKind
	Left, Right Rel
	On          []*Expr

	Method JoinMethod
	// LeftKeys must equal RightKeys, as values of KeyTypes, besides On.
	LeftKeys, RightKeys []*Expr
	KeyTypes            []*types.Type
	// Calls have neither order nor DISTINCT.
	Calls []*AggregateCall
	// Sifts says that the join is among the Sifters of a scan.
	Sifts bool
}

// Aggregate yields a row for each group.
type Aggregate struct {
	Estimate
	Input Rel
	// Keys may bind a column of the input to itself.
	Keys []Binding
	// Sets lists the grouping sets as places in Keys, and SetNumber yields the place of a row's set.
	// Without them there is one set, of all keys.
	Sets      [][]int
	SetNumber *Column
	Calls     []*AggregateCall
	// Streaming says that rows with equal values of the first key arrive together. Their groups leave in the same order.
	Streaming bool
}

// An AggregateCall is a call of an aggregate or of a window function.
type AggregateCall struct {
	Column    *Column
	Func      *builtin.Match
	Collation *types.Collation
	// Args begin with the direct arguments of an ordered-set aggregate, which see the keys of the group and not its rows.
	Args     []*Expr
	Direct   int
	Distinct bool
	Order    []SortKey
	Filter   *Expr
}

// Window adds the results of window functions to rows that arrive sorted by Partition and Order.
type Window struct {
	Estimate
	Input     Rel
	Partition []*Expr
	Order     []SortKey
	Calls     []*WindowCall
}

// Keys returns an order in which the rows may arrive.
func (w *Window) Keys() []SortKey {
	var keys []SortKey
	for _, e := range w.Partition {
		keys = append(keys, SortKey{Expr: e})
	}
	return append(keys, w.Order...)
}

// Ahead returns how many rows after the current one and its peers the results may depend on, if that is bounded.
func (w *Window) Ahead() (rows int, bounded bool) {
	for _, c := range w.Calls {
		name, end := c.Func.Func.Name, c.Frame.End.Kind
		if c.Func.Func.Kind == builtin.KindAggregate {
			name = ""
		}
		switch name {
		case "row_number", "rank", "dense_rank":
		case "lag", "lead":
			distance := 1
			if len(c.Args) > 1 {
				if c.Args[1].Op != Const || c.Args[1].IsConstNull() {
					return 0, false
				}
				distance = int(c.Args[1].Value.Int())
			}
			rows = max(rows, distance, -distance)
		case "", "first_value", "last_value", "nth_value":
			if end != Current && end != Preceding {
				return 0, false
			}
		default:
			return 0, false
		}
	}
	return rows, true
}

// A WindowCall is a call over a frame.
type WindowCall struct {
	AggregateCall
	Frame Frame
}

// FrameUnit is what the offsets of a frame count.
type FrameUnit uint8

// The units.
const (
	Range FrameUnit = iota
	Rows
	Groups
)

// EdgeKind says where a frame starts or ends.
type EdgeKind uint8

// The kinds of edge.
const (
	Unbounded EdgeKind = iota
	Current
	Preceding
	Following
)

// Exclusion says which of the current row's peers a frame leaves out.
type Exclusion uint8

// The exclusions.
const (
	ExcludeNothing Exclusion = iota
	ExcludeRow
	ExcludeGroup
	ExcludeTies
)

// A Frame is the rows of its partition that a window function sees.
type Frame struct {
	Unit       FrameUnit
	Start, End Edge
	Exclude    Exclusion
}

// An Edge is one end of a frame.
type Edge struct {
	Kind   EdgeKind
	Offset *Expr
	// For a Range with an offset, Limit is the value of the sort key at the edge, for the current
	// row. Key is the sort key in the type of Limit, and Negative tests the offset.
	Limit, Key, Negative *Expr
}

// Sort orders rows. Ties keep the order in which they came, unless it is for a Window.
type Sort struct {
	Estimate
	Input     Rel
	Keys      []SortKey
	ForWindow bool
	// Presorted is by how many of the keys the input is sorted already.
	Presorted int
}

// Distinct keeps the first row for each value of its keys.
type Distinct struct {
	Estimate
	Input Rel
	Keys  []*Expr
}

// Limit skips Offset rows and yields Count. Either may be nil.
type Limit struct {
	Estimate
	Input         Rel
	Count, Offset *Expr
	// Ties, if set, also lets through the rows that equal the last in these keys.
	Ties []*Expr
}

// SetKind is a set operation.
type SetKind uint8

// The set operations.
const (
	Append SetKind = iota
	Intersect
	Except
)

// SetOp combines queries. An Append has any number of arms and keeps duplicates.
type SetOp struct {
	Estimate
	Kind    SetKind
	All     bool
	Arms    []*Query
	Columns []*Column
}

// With keeps the rows of common table expressions while its input runs.
type With struct {
	Estimate
	Input Rel
	CTEs  []*CTE
}

// A CTE is a query whose rows are computed once, however often they are read.
type CTE struct {
	Query
	Name string
	// Free holds the outer columns that the query uses.
	Free *Set
	// Readers counts the CTEScans, and Inline allows the only one to be replaced by the query.
	Readers int
	Inline  bool
	// Writes says that the query changes a table, and so runs even if nothing reads it.
	Writes bool
}

// CTEScan reads a CTE.
type CTEScan struct {
	Estimate
	CTE     *CTE
	Columns []*Column
}

// Recursive yields Seed, and then Step for as long as that yields rows.
type Recursive struct {
	Estimate
	Seed, Step Query
	Distinct   bool
	Columns    []*Column
	// Work stands for the rows of the last round, as an outer column of Step.
	Work *Column
}

// WorkScan reads the rows of the last round of a Recursive.
type WorkScan struct {
	Estimate
	Work    *Column
	Columns []*Column
}

// A RowLock says how rows are locked.
type RowLock struct {
	Mode txn.LockMode
	Wait txn.Wait
	// KeepChanged lets through the rows that the statement has already changed.
	KeepChanged bool
}

// Lock locks the rows of a table whose keys its input yields. It lets a NULL key through.
type Lock struct {
	Estimate
	Input Rel
	Table *catalog.Relation
	Key   *Expr
	RowLock
}

// Modify changes a table, with at most one action for each row of its input.
// It yields the input's columns and New, for each row that it changed.
type Modify struct {
	Estimate
	Input Rel
	Table *catalog.Relation
	// Old and Key are the row to update or delete, which is locked. They are nil for an INSERT.
	// Like New and an action's Values, Old has an entry for each of the table's columns.
	Old []*Expr
	Key *Expr
	// New is the row as it was stored, or as it was before it was deleted.
	New []*Column
	// Verb, if not nil, yields the name of the action taken.
	Verb *Column
	// NewKey, if not nil, yields the key of the row in New.
	NewKey *Column
	// Actions are tried in order.
	Actions  []*Action
	Conflict *Conflict
	// Repeats says what to do when the input has one row of the table twice.
	Repeats Repeats
	// Returning says that the rows are wanted, and Counted that they make the statement's count.
	Returning, Counted bool
}

// Repeats is a way to treat the second change of a row.
type Repeats uint8

// The ways.
const (
	NoRepeats Repeats = iota
	SkipRepeats
	RefuseRepeats
)

// An Action is one way to change a row.
type Action struct {
	// Event is zero to do nothing.
	Event catalog.Event
	When  *Expr
	// Shared is computed first, for Values to use.
	Shared []Binding
	// Values is nil where an update keeps the old value, or an insert stores NULL.
	Values []*Expr
	// Checks must hold of the columns in New.
	Checks []Check
}

// Assigned returns the places of the columns that a has a value for.
func (a *Action) Assigned() []int {
	var places []int
	for i, value := range a.Values {
		if value != nil {
			places = append(places, i)
		}
	}
	return places
}

// A Check is a condition on a new row that comes from a view or a policy.
type Check struct {
	Condition *Expr
	Failure   error
	// Early says that it is tested before the table's constraints.
	Early bool
}

// Conflict is an ON CONFLICT clause.
type Conflict struct {
	Arbiters []*catalog.Index
	// Update is nil for DO NOTHING. It sees the row in the way as Existing, and the new one as Excluded.
	Update             *Action
	Existing, Excluded []*Column
}

// A Statement is a bound statement.
type Statement struct {
	Query
	Namer
	// Command is the first word of the command tag.
	Command string
	Params  []*types.Type
	// Results describes Exprs.
	Results     []Result
	ReturnsRows bool
	// Positions names a table for each of Exprs after the results, which is the key of its row behind a cursor's.
	Positions []catalog.OID
	// Writes says that the statement changes a table, and Locks that it has a locking clause.
	Writes, Locks bool
	// Uses lists the objects of the catalog that the text names.
	Uses []catalog.Ref
}

// A Result is a column of what a statement returns.
type Result struct {
	Name      string
	Type      *types.Type
	Typmod    int32
	Collation *types.Collation
	// Table and Attnum are zero unless it is a plain column of a relation.
	Table  types.OID
	Attnum int
}
