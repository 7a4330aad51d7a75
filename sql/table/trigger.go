package table

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Triggers is what a session needs in order to fire them.
type Triggers interface {
	// Fire calls a trigger's function. The result is nil for NULL.
	Fire(Firing) ([]types.Value, error)
	// When compiles a trigger's condition over the old row and the new, laid end to end.
	When(r *catalog.Relation, sql string) (Expr, error)
	// Replica reports whether session_replication_role is replica.
	Replica() bool
}

var operations = map[catalog.Event]string{catalog.OnInsert: "INSERT", catalog.OnUpdate: "UPDATE", catalog.OnDelete: "DELETE", catalog.OnTruncate: "TRUNCATE"}

type trigger struct {
	*catalog.Trigger
	when Expr
	// constraint stands for the trigger in SET CONSTRAINTS.
	constraint *catalog.Constraint
}

// A Firing is one call of a trigger. Rows are nil where the operation has none.
type Firing struct {
	Table     *catalog.Relation
	Trigger   *catalog.Trigger
	Operation string
	Old, New  []types.Value
	// Changes is set if the table has a trigger with transition tables for the operation.
	Changes *Changes

	user        catalog.OID // whose statement caused it
	maintaining bool        // that ran under View.Maintain
}

// Changes are all the rows that a statement's operations of one kind replaced and wrote.
type Changes struct{ Old, New [][]types.Value }

func (s *Session) compileTriggers(r *catalog.Relation) (triggers []trigger, err error) {
	defer s.View.ReadStored()()
	for _, t := range r.Triggers {
		compiled := trigger{Trigger: t, constraint: &catalog.Constraint{OID: t.OID, Parent: t.Parent, Deferrable: t.Deferrable, InitiallyDeferred: t.InitiallyDeferred}}
		if t.When != nil {
			if compiled.when, err = s.Triggers.When(r, t.When.SQL); err != nil {
				return nil, err
			}
		}
		triggers = append(triggers, compiled)
	}
	slices.SortFunc(triggers, func(a, b trigger) int { return strings.Compare(a.Name, b.Name) })
	return triggers, nil
}

// A statement is what a writer knows of the statement that uses it.
type statement struct {
	events   catalog.Event
	assigned []int
	// nested is how many nested statements the session had run when this one began.
	nested  uint64
	changes map[catalog.Event]*Changes
}

// Open begins a statement that may cause some events, and whose updates assign to some positions. It fires BEFORE STATEMENT triggers.
func (w *Writer) Open(ctx context.Context, events catalog.Event, assigned []int) error {
	if err := w.checkPublished(events); err != nil {
		return err
	}
	w.changes = nil
	for _, t := range w.triggers {
		if t.OldTable+t.NewTable != "" && t.Events&events != 0 {
			if w.changes == nil {
				w.changes = map[catalog.Event]*Changes{}
			}
			w.changes[t.Events] = new(Changes)
		}
	}
	err := w.open(ctx, events, assigned, catalog.Before)
	w.nested = w.session.nested
	return err
}

// Close ends the statement, and has its AFTER STATEMENT triggers fired when it finishes.
func (w *Writer) Close(ctx context.Context) error {
	return w.open(ctx, w.events, w.assigned, catalog.After)
}

func (w *Writer) open(ctx context.Context, events catalog.Event, assigned []int, timing catalog.Timing) error {
	w.events, w.assigned = events, assigned
	if len(w.triggers) == 0 {
		return nil
	}
	order := []catalog.Event{catalog.OnInsert, catalog.OnUpdate, catalog.OnDelete, catalog.OnTruncate}
	if timing == catalog.After {
		slices.Reverse(order)
	}
	for _, on := range order {
		if events&on != 0 {
			if _, err := w.fire(ctx, timing, false, on, nil, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// due reports whether a trigger's settings and condition let it fire.
func (w *Writer) due(t *trigger, on catalog.Event, old, row []types.Value) (bool, error) {
	if t.Enabled != 'A' && (t.Enabled == 'D' || (t.Enabled == 'R') != w.session.Triggers.Replica()) {
		return false, nil
	}
	assigned := func(num int) bool { return slices.Contains(w.assigned, num-1) || w.table.Columns[num-1].Generated }
	if on == catalog.OnUpdate && t.Columns != nil && !slices.ContainsFunc(t.Columns, assigned) {
		return false, nil
	}
	if t.when == nil {
		return true, nil
	}
	width := len(w.table.Columns)
	both := make([]types.Value, 2*width)
	copy(both, old)
	copy(both[width:], row)
	holds, err := t.when(both)
	return holds.Bool(), err
}

// fire runs the triggers of one kind, or schedules them if they come after. They may
// change row in place. It reports false if one of them calls the operation off.
func (w *Writer) fire(ctx context.Context, timing catalog.Timing, forEachRow bool, on catalog.Event, old, row []types.Value) (bool, error) {
	s := w.session
	for i := range w.triggers {
		t := &w.triggers[i]
		if t.Timing != timing || t.ForEachRow != forEachRow || t.Events&on == 0 {
			continue
		}
		if due, err := w.due(t, on, old, row); err != nil {
			return false, err
		} else if !due {
			continue
		}
		f := &Firing{w.table, t.Trigger, operations[on], cloneValues(old), cloneValues(row), w.changes[on], s.View.User(), s.View.Maintaining()}
		if timing == catalog.After {
			s.schedule(event{kind: triggered, table: w.table.OID, changed: w.table.OID, constraint: t.constraint, firing: f})
			continue
		}
		result, err := s.Triggers.Fire(*f)
		if err != nil || forEachRow && result == nil {
			return false, err
		}
		copy(row, result)
	}
	return true, context.Cause(ctx)
}

// before fires the triggers that come before a row is written or, for a view, instead of that.
func (w *Writer) before(ctx context.Context, on catalog.Event, old, row []types.Value) (bool, error) {
	switch {
	case len(w.triggers) == 0:
		return true, nil
	case w.table.Kind == catalog.KindView:
		return w.fire(ctx, catalog.InsteadOf, true, on, old, row)
	}
	for _, g := range w.generated {
		if row != nil {
			row[g.position] = types.Null
		}
	}
	return w.fire(ctx, catalog.Before, true, on, old, row)
}

func (w *Writer) after(ctx context.Context, on catalog.Event, old, row []types.Value) error {
	if len(w.triggers) == 0 {
		return nil
	}
	w.collect(on, old, row)
	_, err := w.fire(ctx, catalog.After, true, on, old, row)
	return err
}

// collect adds a change to the statement's transition tables, if it has any.
func (w *Writer) collect(on catalog.Event, old, row []types.Value) {
	changes := w.changes[on]
	if changes != nil && old != nil {
		changes.Old = append(changes.Old, cloneValues(old))
	}
	if changes != nil && row != nil {
		changes.New = append(changes.New, cloneValues(row))
	}
}

// checkUnchanged fails if a nested statement has changed a row since it was read. Its index entries would be out of date.
func (w *Writer) checkUnchanged(ctx context.Context, rowKey []byte, old []types.Value) error {
	if w.session.nested == w.nested {
		return nil
	}
	found, err := w.session.Txn().Lock(ctx, rowKey, txn.ForNoKeyUpdate, txn.Block)
	if err != nil {
		return err
	}
	if found.Found {
		now := make([]types.Value, len(old))
		if err := DecodeRow(w.table.Columns, AllColumns(w.table), found.Data, now); err != nil {
			return err
		}
		is, err := new(rowEncoder).encode(w.session.stamp, w.table, now)
		if err != nil {
			return err
		}
		if was, err := w.encoder.encode(w.session.stamp, w.table, old); err != nil || bytes.Equal(is, was) {
			return err
		}
	}
	return pgerr.New(pgerr.TriggeredDataChangeViolation, "tuple to be updated or deleted was already modified by an operation triggered by the current command").
		WithHint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.")
}

// fireWaiting fires AFTER triggers, each as the user whose statement caused it.
func (s *Session) fireWaiting(events []event) error {
	for _, e := range events {
		if s.View.Object(e.firing.Trigger.OID) != nil {
			if err := s.fireAfter(e.firing); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) fireAfter(f *Firing) error {
	if f.maintaining {
		defer s.View.Maintain(f.user)()
	} else if f.user != s.View.User() {
		defer s.View.ActAs(f.user)()
	}
	_, err := s.Triggers.Fire(*f)
	return err
}
