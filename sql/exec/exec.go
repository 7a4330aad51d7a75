// Package exec prepares statements and runs them, as operators that pull batches of rows from one another.
//
// Invariants:
//   - 1: a Statement never changes, and any session may run it. An Instance belongs to one session,
//     and runs once at a time.
//   - 2: an operator is asked for at most so many rows, and computes and locks none beyond them.
//     So LIMIT spares the effects and errors of the rows that it leaves out. Only a gatherer yields more.
//   - 3: a batch is valid until its operator's next call. The values in it stay valid.
//   - 4: every loop over rows checks for cancellation.
//   - 5: after Close, an Instance has nothing charged to the memory budget, and no open file.
package exec

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/plan"
	"github.com/spandreldb/spandrel/sql/plan/stats"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Session is what the statements of one client share. Its owner keeps Ctx current, and
// cancels a statement through that and Call.Interrupted.
type Session struct {
	bind.Env
	Tables *table.Session
	// Foreign must be told when a transaction ends.
	Foreign *foreign.Session
	// Virtual computes the rows of a virtual relation. If column is one of its Lookups, it may leave out those that lack key there.
	Virtual func(r *catalog.Relation, column int, key types.Value) ([][]types.Value, error)
	// Point, unless it is zero, is the view of the data that a run begins with in place of the present one.
	Point txn.ReadPoint
	// Memory is the node's budget. A new session has one of its own.
	Memory *rows.Budget
	// Statistics may be nil.
	Statistics *stats.Keeper
	// PlanSeed, unless it is zero, makes the planner choose at random among the plans that are right.
	PlanSeed uint64

	domains map[*types.Type][]domainCheck
}

const defaultMemory = 256 << 20

// NewSession returns a session that evaluates functions in call, and makes that check domains.
func NewSession(view *catalog.View, call *builtin.Context, functions *builtin.Registry) *Session {
	s := &Session{
		Env:    bind.Env{Ctx: context.Background(), Catalog: view, Call: call, Functions: functions},
		Memory: &rows.Budget{Limit: defaultMemory}, Foreign: foreign.NewSession(view, call.Env),
	}
	s.Tables, call.CheckDomain = table.NewSession(view, call.Env, s.compileStored), s.checkDomain
	return s
}

// Options say what a statement may refer to besides the catalog.
type Options = bind.Options

// A Column describes a column of a statement's rows.
type Column = tree.Result

// A Statement is a planned statement.
type Statement struct {
	Params  []*types.Type
	Columns []Column
	// Command is the first word of the command tag.
	Command     string
	ReturnsRows bool
	// Positions names a table for each value that a row has after its Columns.
	Positions []catalog.OID
	// Writes says that the statement changes a table, and Locks that it has a locking clause.
	Writes, Locks bool
	// Computed says that the statement is a cursor's, and has no FROM or subquery.
	Computed bool
	// Scalar says that it is one expression, with no FROM, subquery or set.
	Scalar bool

	query   tree.Query
	explain *explanation
	// failure is the error of a constant expression, which is due when the statement runs.
	failure error
	watches []stats.Watch
	outline plan.Outline
	// literals says that the parameters stand for those, and foldable is what planning would then have computed.
	literals bool
	foldable []*tree.Expr
}

// Outdated reports whether the statistics that the plan rests on have changed, so that planning again may give a better one.
func (st *Statement) Outdated() bool {
	outdated := false
	for _, w := range st.watches {
		outdated = w.Outdated() || outdated
	}
	return outdated
}

// Prepare plans a SELECT, VALUES, INSERT, UPDATE, DELETE, MERGE or EXPLAIN. It ignores an INTO clause.
func Prepare(s *Session, node *pg.Node, o Options) (*Statement, error) {
	return prepare(s, node, o, nil)
}

// prepare plans for the given values of the parameters, or for any if args is nil.
func prepare(s *Session, node *pg.Node, o Options, args []types.Value) (*Statement, error) {
	if n := node.GetExplainStmt(); n != nil {
		return prepareExplain(s, n, o, args)
	}
	bound, err := bind.Statement(&s.Env, node, o)
	if err != nil {
		return nil, err
	}
	var foldable []*tree.Expr
	if o.Literals && args == nil {
		foldable = plan.Foldable(bound)
	}
	st := planBound(s, bound, args)
	st.Computed, st.literals, st.foldable = o.Cursor && computed(bound.Query), o.Literals, foldable
	return st, nil
}

// planBound plans a bound statement, which it takes over.
func planBound(s *Session, bound *tree.Statement, args []types.Value) *Statement {
	outline, watches, failure := plan.Statement(s.Call, s.Statistics, s.PlanSeed, bound, args)
	st := &Statement{
		Params: bound.Params, Positions: bound.Positions, Columns: bound.Results, Command: bound.Command,
		ReturnsRows: bound.ReturnsRows, Writes: bound.Writes, Locks: bound.Locks, query: bound.Query, failure: failure, watches: watches,
		outline: outline,
	}
	if one, ok := st.query.Rel.(*tree.Values); ok && failure == nil && len(one.Rows) == 1 && len(one.Columns) == 0 {
		st.Scalar = len(st.query.Exprs) == 1 && !st.query.Exprs[0].HasSubquery()
	}
	st.Outdated() // A statement that is never repeated must ask for statistics too.
	return st
}

// An Instance runs a Statement, any number of times.
type Instance struct {
	eval.Run
	// First may be lowered after Start, for a reader that may stop early. It is the most rows of the next batch.
	First     int
	session   *Session
	statement *Statement
	root      operator
	// holders are emptied by Close.
	holders []holder
	// ctes and work connect readers to the rows that they read, by what the tree knows those as.
	ctes map[*tree.CTE]*cteRows
	work map[*tree.Column]operator
	// aggregators connect scans to where their summaries go.
	aggregators map[*tree.Aggregate]*aggregator
	// batched connects scans to the joins that aim them.
	batched map[*tree.Scan]*batchMatcher
	// sieves has the keys in the tables of the joins that sift.
	sieves map[*tree.Join]rows.Sieve
	// counts is set under EXPLAIN ANALYZE.
	counts map[tree.Rel]*counter

	// point is the view of the data that the run began with.
	point    txn.ReadPoint
	batch    Batch
	affected int64
	opened   bool
	// ticks counts rows, so that cancellation is not checked for each.
	ticks uint32
}

type holder interface{ Reset() }

func newInstance(s *Session) *Instance {
	in := &Instance{session: s}
	in.Run = eval.Run{Call: s.Call, Subquery: in.subquery}
	return in
}

// NewInstance returns an instance of st for a session.
func (st *Statement) NewInstance(s *Session) *Instance {
	in := newInstance(s)
	if in.statement = st; st.explain != nil {
		in.root = in.explainer(st)
	} else {
		in.root = in.query(&st.query, in.scope())
	}
	return in
}

func (in *Instance) scope() eval.Scope { return eval.Scope{Run: &in.Run} }

// Start begins a run. params must not change until Close.
func (in *Instance) Start(params []types.Value) error {
	if len(params) < len(in.statement.Params) {
		return fmt.Errorf("statement needs %d parameters, and was given %d", len(in.statement.Params), len(params))
	}
	if err := in.statement.failure; err != nil {
		return err
	}
	in.Params, in.affected = params, 0
	in.Number++
	tx := in.session.Tables.Txn()
	if in.point = tx.ReadPoint(); in.statement.Locks {
		tx.NoteExplicitLock()
	}
	if point := in.session.Point; point != (txn.ReadPoint{}) {
		in.point = point
	}
	in.opened, in.First = true, batchSize
	return in.root.open()
}

// Evaluate is a whole run of a Scalar statement, without its operators.
func (in *Instance) Evaluate(params []types.Value) (types.Value, error) {
	if err := in.tick(); err != nil {
		return types.Null, err
	}
	in.Params = params
	in.Number++
	v, err := in.root.(*compute).exprs[0](nil)
	in.Params = nil
	return v, err
}

// A Batch is some rows of a result.
type Batch struct{ rows []Row }

// Len returns the number of rows.
func (b *Batch) Len() int { return len(b.rows) }

// Row returns row i, which must not be changed.
func (b *Batch) Row(i int) []types.Value { return b.rows[i] }

// Next returns the next rows, which are valid until it is called again, or nil at the end.
func (in *Instance) Next() (*Batch, error) {
	var err error
	in.batch.rows, err = in.root.next(in.First)
	if in.First = batchSize; err != nil || len(in.batch.rows) == 0 {
		return nil, err
	}
	if in.statement.Command == "SELECT" {
		in.affected += int64(len(in.batch.rows))
	}
	return &in.batch, nil
}

// Affected returns the count of the command tag, once Next has returned nil.
func (in *Instance) Affected() int64 { return in.affected }

// Close ends a run, finished or not.
func (in *Instance) Close() {
	if in.opened {
		in.release()
	}
	in.opened, in.Params, in.batch.rows = false, nil, nil
}

func (in *Instance) release() {
	for _, h := range in.holders {
		h.Reset()
	}
	if in.sieves != nil {
		clear(in.sieves)
	}
}

// beginRead returns the transaction, which reads as of the start of the run until endRead.
// So the run sees nothing of what its own triggers and functions, or later statements, write.
func (in *Instance) beginRead() *txn.Txn {
	tx := in.session.Tables.Txn()
	tx.ReadAt(in.point)
	return tx
}

func endRead(tx *txn.Txn) { tx.ReadAt(txn.ReadPoint{}) }

// tick counts a row of work, and now and then returns the error of a cancellation.
func (in *Instance) tick() error {
	if in.ticks++; in.ticks%batchSize != 0 {
		return nil
	}
	return in.Call.Poll()
}

func computed(q tree.Query) bool {
	only := !slices.ContainsFunc(q.Exprs, (*tree.Expr).HasSubquery)
	tree.Walk(q.Rel, func(r tree.Rel) {
		switch r := r.(type) {
		case *tree.Compute:
		case *tree.Values:
			only = only && len(r.Columns) == 0
		default:
			only = false
		}
	})
	return only
}
