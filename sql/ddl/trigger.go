package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) createTrigger(ctx context.Context, n *pg.CreateTrigStmt) error {
	r, err := s.lockRelation(ctx, n.Relation, txn.ShareRowExclusive, s.having(catalog.CreateTrigger))
	if err != nil {
		return err
	}
	trigger := &catalog.Trigger{
		Name: n.Trigname, Args: catalog.Strings(n.Args), Timing: catalog.Timing(n.Timing), Events: catalog.Event(n.Events), ForEachRow: n.Row,
		Enabled: 'O', Constraint: n.Isconstraint, Deferrable: n.Deferrable, InitiallyDeferred: n.Initdeferred,
	}
	if err := checkTrigger(r, trigger, n); err != nil {
		return err
	}
	for _, transition := range n.TransitionRels {
		if err := nameTransition(r, trigger, transition.GetTriggerTransition(), n.Columns != nil); err != nil {
			return err
		}
	}
	if trigger.Columns, err = columnNumbers(r, n.Columns); err != nil {
		return err
	}
	if len(slices.Compact(slices.Sorted(slices.Values(trigger.Columns)))) < len(trigger.Columns) {
		return pgerr.New(pgerr.DuplicateColumn, "a column is specified more than once")
	}
	if n.Constrrel != nil {
		from, err := s.lockRelation(ctx, n.Constrrel, txn.AccessShare, s.having(catalog.CreateTrigger))
		if err != nil {
			return err
		}
		trigger.From = from.OID
	}
	if n.WhenClause != nil {
		if trigger.When, err = s.defineWhen(ctx, r, trigger, n.WhenClause); err != nil {
			return err
		}
	}
	if err := s.setTriggerFunction(trigger, n.Funcname); err != nil {
		return err
	}
	return s.alter(ctx, r, func(t *draft) error {
		if err := s.addTrigger(ctx, t, trigger, n.Replace); err != nil {
			return err
		}
		return s.bequeath(ctx, t)
	})
}

// nameTransition gives a trigger its OLD TABLE or NEW TABLE.
func (s *Session) setTriggerFunction(trigger *catalog.Trigger, parts []*pg.Node) error {
	name := strings.TrimPrefix(strings.Join(catalog.Strings(parts), "."), "pg_catalog.")
	if native := s.functions.Named(name); len(native) == 1 && native[0].Result == types.Trigger {
		trigger.Builtin = name
		return nil
	}
	f, err := s.view.FindRoutine(pg.ObjectType_OBJECT_FUNCTION, &pg.ObjectWithArgs{Objname: parts})
	if err != nil {
		return err
	}
	if err := s.view.Check(f, catalog.Execute); err != nil {
		return err
	}
	if trigger.Function = f.OID; f.Result != types.Trigger.OID {
		return pgerr.New(pgerr.InvalidObjectDefinition, "function %s must return type trigger", f.Name)
	}
	return nil
}

func nameTransition(r *catalog.Relation, t *catalog.Trigger, n *pg.TriggerTransition, hasColumns bool) error {
	name, other, events := &t.OldTable, t.NewTable, catalog.OnDelete|catalog.OnUpdate
	if n.IsNew {
		name, other, events = &t.NewTable, t.OldTable, catalog.OnInsert|catalog.OnUpdate
	}
	switch {
	case !n.IsTable:
		return pgerr.Unsupported("ROW variable naming in the REFERENCING clause")
	case r.Kind == catalog.KindView:
		return pgerr.New(pgerr.WrongObjectType, "triggers on views cannot have transition tables")
	case t.ForEachRow && (r.Partitioning != nil || r.Partition != nil):
		return pgerr.Unsupported("a row trigger with transition tables on a partitioned table or a partition")
	case t.Timing != catalog.After:
		return pgerr.New(pgerr.InvalidObjectDefinition, "transition table name can only be specified for an AFTER trigger")
	case t.Events&(t.Events-1) != 0, t.Events == catalog.OnTruncate, hasColumns:
		return pgerr.Unsupported("a trigger with transition tables and TRUNCATE, a column list or more than one event")
	case t.Events&events == 0, *name != "", other == n.Name:
		return pgerr.New(pgerr.InvalidObjectDefinition, "transition table %q is repeated, or does not fit the trigger's event", n.Name)
	}
	*name = n.Name
	return nil
}

func checkTrigger(r *catalog.Relation, t *catalog.Trigger, n *pg.CreateTrigStmt) error {
	instead, view := t.Timing == catalog.InsteadOf, r.Kind == catalog.KindView
	switch {
	case !r.IsTable() && !view, instead && !view, view && (t.ForEachRow && !instead || t.Events&catalog.OnTruncate != 0):
		return pgerr.New(pgerr.WrongObjectType, "%s %q cannot have such a trigger", r.Noun(), r.Name)
	case t.ForEachRow && t.Events&catalog.OnTruncate != 0:
		return pgerr.New(pgerr.FeatureNotSupported, "TRUNCATE FOR EACH ROW triggers are not supported")
	case instead && (!t.ForEachRow || n.WhenClause != nil || n.Columns != nil):
		return pgerr.New(pgerr.FeatureNotSupported, "INSTEAD OF triggers must be FOR EACH ROW, with no WHEN condition or column list")

	}
	return nil
}

func (s *Session) defineWhen(ctx context.Context, r *catalog.Relation, t *catalog.Trigger, node *pg.Node) (*catalog.Expr, error) {
	bound, err := s.sql.Expr(ctx, node, deparse.Condition(deparse.TriggerWhen, r))
	if err != nil {
		return nil, err
	}
	for _, read := range bound.Reads() {
		isNew := read.Source.Name == "new"
		generated := slices.ContainsFunc(r.Columns, func(c *catalog.Column) bool { return c.Generated && (read.Name == "" || read.Num == c.Num) })
		switch {
		case !t.ForEachRow:
			return nil, pgerr.New(pgerr.InvalidObjectDefinition, "statement trigger's WHEN condition cannot reference column values")
		case !isNew && t.Events&catalog.OnInsert != 0:
			return nil, pgerr.New(pgerr.InvalidObjectDefinition, "INSERT trigger's WHEN condition cannot reference OLD values")
		case isNew && t.Events&catalog.OnDelete != 0:
			return nil, pgerr.New(pgerr.InvalidObjectDefinition, "DELETE trigger's WHEN condition cannot reference NEW values")
		case isNew && t.Timing == catalog.Before && read.Num == 0 && read.Name != "":
			return nil, pgerr.New(pgerr.FeatureNotSupported, "BEFORE trigger's WHEN condition cannot reference NEW system columns")
		case isNew && generated && t.Timing == catalog.Before:
			return nil, pgerr.New(pgerr.InvalidObjectDefinition, "BEFORE trigger's WHEN condition cannot reference NEW generated columns")
		}
	}
	return bound.Store(), nil
}

func (s *Session) addTrigger(ctx context.Context, t *draft, trigger *catalog.Trigger, replace bool) error {
	if old := first(t.Triggers, func(old *catalog.Trigger) bool { return old.Name == trigger.Name }); old != nil {
		if !replace || old.Parent != 0 || old.Constraint {
			return pgerr.New(pgerr.DuplicateObject, "trigger %q for relation %q already exists", old.Name, t.Name)
		}
		if err := s.dropFrom(ctx, t, catalog.Ref{OID: old.OID}, pg.DropBehavior_DROP_RESTRICT); err != nil {
			return err
		}
	}
	t.Triggers = append(t.Triggers, trigger)
	return s.newOIDs(ctx, &trigger.OID)
}

// triggerStates has the value of Trigger.Enabled that each action sets.
var triggerStates = map[pg.AlterTableType]byte{
	pg.AlterTableType_AT_EnableTrig: 'O', pg.AlterTableType_AT_EnableTrigAll: 'O', pg.AlterTableType_AT_EnableTrigUser: 'O',
	pg.AlterTableType_AT_DisableTrig: 'D', pg.AlterTableType_AT_DisableTrigAll: 'D', pg.AlterTableType_AT_DisableTrigUser: 'D',
	pg.AlterTableType_AT_EnableAlwaysTrig: 'A', pg.AlterTableType_AT_EnableReplicaTrig: 'R',
}

func (s *Session) switchTriggers(_ context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	state := triggerStates[cmd.Subtype]
	for _, trigger := range t.Triggers {
		if cmd.Name == "" || cmd.Name == trigger.Name {
			trigger.Enabled = state
		}
	}
	// In PostgreSQL foreign keys are triggers too, which tools turn off to load data in any order.
	if cmd.Subtype == pg.AlterTableType_AT_EnableTrigAll || cmd.Subtype == pg.AlterTableType_AT_DisableTrigAll {
		involved := len(s.view.Referencing(t.OID)) > 0 || slices.ContainsFunc(t.Constraints, func(c *catalog.Constraint) bool { return c.References != nil })
		if involved && !s.view.IsSuperuser(s.view.User()) {
			return pgerr.New(pgerr.InsufficientPrivilege, "permission denied: only a superuser may turn the foreign keys of %q on or off", t.Name)
		}
		t.ForeignKeysOff = involved && state == 'D'
	}
	if cmd.Name == "" || t.inherited {
		return nil
	}
	_, err := partNamed(t.Relation, pg.ObjectType_OBJECT_TRIGGER, cmd.Name)
	return err
}
