package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

type action struct {
	*tree.Action
	when      eval.Func
	shared    eval.List
	variables Row
	// values has nil where the tree has.
	values eval.List
	// volatile has those of an insertion that come last, so that a value which is refused does not use up a sequence.
	volatile eval.List
	checks   eval.List
}

// A modifier makes all of its changes when it is opened, and then yields the rows that RETURNING wants.
type modifier struct {
	*tree.Modify
	in      *Instance
	input   operator
	actions []*action
	key     eval.Func
	oldRow  eval.List
	writer  *table.Writer
	// events and assigned decide which triggers fire.
	events   catalog.Event
	assigned []int
	// loads says that nothing stands in the way of a direct load, and bulk is the one under way.
	loads bool
	bulk  *table.Bulk
	// changed has the keys of the rows that were changed, if the input can repeat one.
	changed *rows.Table

	// old and row are whole rows of the table. They and excluded are variables of the actions.
	old, row, excluded Row
	onConflict         *action
	conflictLock       txn.LockMode
	reader             *table.Reader
	// current is set if something else may change a row between its lock and its write. It takes the row as it is then.
	current Row

	returned *storeScan
	entry    Row
}

func (in *Instance) modify(r *tree.Modify, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	m := &modifier{Modify: r, in: in, input: input, old: make(Row, len(r.New))}
	s, m.row = s.Over(columns).Declare(r.New...)
	m.key, m.oldRow = s.Compile(r.Key), s.CompileList(r.Old)
	for _, a := range r.Actions {
		m.actions = append(m.actions, compileAction(a, s))
	}
	for _, a := range r.AllActions() {
		if m.events |= a.Event; a.Event == catalog.OnUpdate {
			m.assigned = append(m.assigned, a.Assigned()...)
		}
	}
	if c := r.Conflict; c != nil && c.Update != nil {
		s, m.old = s.Declare(c.Existing...)
		s, m.excluded = s.Declare(c.Excluded...)
		m.onConflict, m.conflictLock = compileAction(c.Update, s), table.UpdateLock(r.Table, c.Update.Assigned())
	}
	if m.reader = table.NewReader(r.Table, nil, table.AllColumns(r.Table)); r.Table.Storage != 0 && (in.ctes != nil || runsCode(r)) {
		m.current = make(Row, len(r.New))
	}
	if r.Repeats != tree.NoRepeats {
		m.changed = in.newTable([]*types.Type{types.Bytea}, nil)
	}
	if _, listed := r.Input.(*tree.Values); !listed && r.Key == nil && r.Conflict == nil && r.Counted && !r.Returning && in.ctes == nil {
		m.loads = !tree.Volatile(r.Input)
	}
	if !r.Returning {
		if point, ok := input.(*pointScan); ok && m.overwrites() {
			point.early = true
		}
		return m, nil
	}
	columns = slices.DeleteFunc(slices.Concat(columns, r.New, layout{r.Verb, r.NewKey}), func(c *tree.Column) bool { return c == nil })
	m.returned = &storeScan{in: in, store: in.newStore(columnTypes(columns))}
	return m, columns
}

// overwrites reports whether each row of the input is updated, whatever it holds, with no other effect.
func (m *modifier) overwrites() bool {
	return m.events == catalog.OnUpdate && len(m.Actions) == 1 && m.Actions[0].When == nil && m.Table.Storage != 0 && m.current == nil
}

// runsCode reports whether a change may call something that writes.
func runsCode(r *tree.Modify) bool {
	found := len(r.Table.Triggers) > 0
	tree.Walk(r, func(r tree.Rel) {
		tree.EachExpr(r, func(e *tree.Expr) { found = found || e.Volatile() })
	})
	return found
}

func compileAction(a *tree.Action, s eval.Scope) *action {
	columns, exprs := split(a.Shared)
	c := &action{Action: a, when: s.Compile(a.When), shared: s.CompileList(exprs)}
	s, c.variables = s.Declare(columns...)
	c.values = s.CompileList(a.Values)
	for i, value := range a.Values {
		if a.Event == catalog.OnInsert && value != nil && value.Volatile() {
			c.volatile = append(c.volatile, make(eval.List, i+1-len(c.volatile))...)
			c.volatile[i], c.values[i] = c.values[i], nil
		}
	}
	for _, check := range a.Checks {
		c.checks = append(c.checks, s.Compile(check.Condition))
	}
	return c
}

func (m *modifier) open() (err error) {
	session := m.in.session
	if m.writer == nil {
		if m.writer, err = session.Tables.NewWriter(session.Ctx, m.Table); err != nil {
			return err
		}
	}
	if err := m.writer.Open(session.Ctx, m.events, m.assigned); err != nil {
		return err
	}
	if m.bulk = nil; m.loads {
		m.bulk = m.writer.Bulk()
	}
	if m.returned != nil {
		m.returned.at = 0
	}
	if err = drain(m.input, m.change); err == nil && m.bulk != nil {
		err = m.bulk.Finish(session.Ctx)
	}
	if m.bulk = nil; err != nil {
		return err
	}
	return m.writer.Close(session.Ctx)
}

func (m *modifier) next(limit int) ([]Row, error) {
	if m.returned == nil {
		return nil, nil
	}
	return m.returned.next(limit)
}

// change takes the first action that applies to a row of the input.
func (m *modifier) change(source Row) error {
	for _, a := range m.actions {
		applies, err := a.when.Holds(source)
		switch {
		case err != nil:
			return err
		case !applies:
			continue
		case a.Event == 0:
			return nil
		case a.Event == catalog.OnInsert:
			return m.insert(a, source)
		}
		key, err := m.key(source)
		if err != nil {
			return err
		}
		if first, err := m.first(key); !first {
			return err
		}
		if err := fillIn(m.old, m.oldRow, source); err != nil {
			return err
		}
		return m.replace(a, key.Bytes(), source)
	}
	return nil
}

// first reports whether a row is yet to be changed.
func (m *modifier) first(key types.Value) (bool, error) {
	if m.changed == nil {
		return true, nil
	}
	_, added, err := m.changed.Intern(Row{key})
	if err == nil && !added && m.Repeats == tree.RefuseRepeats {
		err = pgerr.New(pgerr.CardinalityViolation, "MERGE command cannot affect row a second time").
			WithHint("Ensure that not more than one source row matches any one target row.")
	}
	return added && err == nil, err
}

// fillIn sets the values of dst that a list has an expression for.
func fillIn(dst Row, exprs eval.List, source Row) (err error) {
	for i, f := range exprs {
		if f != nil {
			if dst[i], err = f(source); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare applies the assignments of an action to the new row, and tests what must hold before it is written.
func (m *modifier) prepare(a *action, source Row) error {
	if err := a.shared.Into(a.variables, source); err != nil {
		return err
	}
	if err := fillIn(m.row, a.values, source); err != nil {
		return err
	}
	if err := fillIn(m.row, a.volatile, source); err != nil {
		return err
	}
	return a.check(source, true)
}

func (a *action) check(source Row, early bool) error {
	for i, check := range a.Checks {
		if check.Early != early {
			continue
		}
		if ok, err := a.checks[i].Holds(source); err != nil {
			return err
		} else if !ok {
			return check.Failure
		}
	}
	return nil
}

func (m *modifier) insert(a *action, source Row) error {
	clear(m.row)
	err := m.prepare(a, source)
	if err != nil {
		return err
	}
	var attempt table.Attempt
	switch ctx := m.in.session.Ctx; {
	case m.Conflict != nil:
		attempt, err = m.writer.TryInsert(ctx, m.row, m.Conflict.Arbiters)
	case m.bulk != nil:
		attempt.Inserted, err = m.bulk.Insert(ctx, m.row)
	default:
		attempt.Inserted, err = m.writer.Insert(ctx, m.row)
	}
	switch {
	case err != nil:
		return err
	case attempt.Inserted:
		return m.done(a, source)
	case attempt.Conflict != nil && m.onConflict != nil:
		return m.updateInstead(attempt.Conflict, source)
	}
	return nil
}

func (m *modifier) updateInstead(rowKey []byte, source Row) error {
	copy(m.excluded, m.row)
	tx := m.in.beginRead()
	outcome, err := m.reader.LockRow(m.in.session.Ctx, tx, rowKey, m.conflictLock, txn.Block, m.old)
	switch endRead(tx); {
	case err != nil:
		return err
	case outcome == table.Touched:
		return pgerr.New(pgerr.CardinalityViolation, "ON CONFLICT DO UPDATE command cannot affect row a second time").
			WithHint("Ensure that no rows proposed for insertion within the same command have duplicate constrained values.")
	case outcome == table.Absent:
		return txn.ErrSerialization
	}
	if applies, err := m.onConflict.when.Holds(source); !applies {
		return err
	}
	return m.replace(m.onConflict, rowKey, source)
}

// replace updates or deletes the row in old.
func (m *modifier) replace(a *action, rowKey []byte, source Row) error {
	copy(m.row, m.old)
	err := m.prepare(a, source)
	if err != nil {
		return err
	}
	if m.current != nil {
		if unchanged, err := m.unchanged(rowKey); !unchanged {
			return err
		}
	}
	var counts bool
	if ctx := m.in.session.Ctx; a.Event == catalog.OnDelete {
		counts, err = m.writer.Delete(ctx, rowKey, m.old)
	} else {
		counts, err = m.writer.Update(ctx, rowKey, m.old, m.row)
	}
	if err != nil || !counts {
		return err
	}
	return m.done(a, source)
}

// unchanged reports whether a row is still as in old. Writing it otherwise would leave its indexes wrong.
func (m *modifier) unchanged(rowKey []byte) (bool, error) {
	session := m.in.session
	outcome, err := m.reader.LockRow(session.Ctx, session.Tables.Txn(), rowKey, txn.ForNoKeyUpdate, txn.Block, m.current)
	if err != nil || outcome == table.Touched && m.Repeats != tree.RefuseRepeats {
		return false, err
	}
	if outcome == table.Touched {
		return false, pgerr.New(pgerr.CardinalityViolation, "command cannot affect row a second time")
	}
	same := outcome == table.Locked
	for i, c := range m.New {
		same = same && (c == nil || tree.SameValue(c.Type, m.old[i], m.current[i]))
	}
	if !same {
		return false, pgerr.New(pgerr.TriggeredDataChangeViolation, "tuple to be changed was already modified by an operation triggered by the current command").
			WithHint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.")
	}
	return true, nil
}

var verbs = map[catalog.Event]string{catalog.OnInsert: "INSERT", catalog.OnUpdate: "UPDATE", catalog.OnDelete: "DELETE"}

// done counts a row that was changed, and keeps it for RETURNING.
func (m *modifier) done(a *action, source Row) error {
	if err := a.check(source, false); err != nil {
		return err
	}
	if m.Counted {
		m.in.affected++
	}
	if m.returned == nil {
		return nil
	}
	m.entry = append(m.entry[:0], source...)
	for i, c := range m.New {
		if c != nil {
			m.entry = append(m.entry, m.row[i])
		}
	}
	if m.Verb != nil {
		m.entry = append(m.entry, types.NewText(verbs[a.Event]))
	}
	if m.NewKey != nil {
		m.entry = append(m.entry, types.NewBytes(m.in.session.Tables.LastKey()).Clone())
	}
	return m.returned.store.Add(m.entry)
}
