package sysview

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
)

// usageSources declares the views of information_schema that say what uses what.
func usageSources() []source {
	ofView := func(put func(*output, fields, []catalog.Ref)) func(*output) {
		return perKnown(func(o *output, r *catalog.Relation) {
			if r.Query != nil {
				put(o, o.named("view", r.Parent, r.Name), r.Query.Uses)
			}
		})
	}
	ofRoutine := func(put func(*output, fields, []catalog.Ref)) func(*output) {
		return perFunction(func(o *output, f *catalog.Function, name fields) {
			uses := slices.Clone(f.Uses)
			for _, p := range f.Params {
				uses = append(uses, cmp.Or(p.Default, &catalog.Expr{}).Uses...)
			}
			maps.Copy(name, o.named("routine", f.Parent, f.Name))
			put(o, name, uses)
		})
	}
	tables, sequences := usedRelations("table", false), usedRelations("sequence", false)
	routine := triple("specific", "routine")
	return []source{
		{name: "view_table_usage", columns: triple("view", "table"), rows: ofView(tables)},
		{name: "view_column_usage", columns: triple("view", "table") + ", column_name", rows: ofView(usedRelations("table", true))},
		{name: "view_routine_usage", columns: triple("table", "specific"), rows: perKnown(func(o *output, r *catalog.Relation) {
			usedRoutines(o, "specific", o.named("table", r.Parent, r.Name), cmp.Or(r.Query, &catalog.Expr{}).Uses)
		})},
		{name: "routine_table_usage", columns: routine + ", " + triple("table"), rows: ofRoutine(tables)},
		{name: "routine_column_usage", columns: routine + ", " + triple("table") + ", column_name", rows: ofRoutine(usedRelations("table", true))},
		{name: "routine_sequence_usage", columns: routine + ", " + triple("sequence"), rows: ofRoutine(sequences)},
		{name: "routine_routine_usage", columns: routine, rows: ofRoutine(func(o *output, user fields, uses []catalog.Ref) { usedRoutines(o, "routine", user, uses) })},
		{name: "check_constraint_routine_usage", columns: triple("constraint", "specific"), rows: perConstraint(func(o *output, _ *catalog.Relation, c *catalog.Constraint, name fields) {
			usedRoutines(o, "specific", name, cmp.Or(c.Check, &catalog.Expr{}).Uses)
		})},
		{name: "constraint_table_usage", columns: triple("table", "constraint"), rows: perConstraint(func(o *output, r *catalog.Relation, c *catalog.Constraint, name fields) {
			if c.References != nil {
				r = o.view.RelationByOID(c.References.Table)
			}
			if c.Kind != catalog.Check {
				o.put(name, o.named("table", r.Parent, r.Name))
			}
		})},
		{name: "column_column_usage", columns: ownTable + ", column_name, dependent_column", rows: perColumn(func(o *output, r *catalog.Relation, c *catalog.Column, name fields) {
			for _, ref := range cmp.Or(c.Default, &catalog.Expr{}).Uses {
				if ref.OID == r.OID && ref.Column > 0 {
					o.put(name, fields{"column_name": text(r.Columns[ref.Column-1].Name), "dependent_column": text(c.Name)})
				}
			}
		})},
		{name: "column_domain_usage", columns: triple("domain") + ", " + ownTable + ", column_name", rows: perColumn(func(o *output, _ *catalog.Relation, c *catalog.Column, name fields) {
			if c.Type.Domain != nil {
				o.put(name, o.named("domain", o.schemaOfType(c.Type), c.Type.Name))
			}
		})},
		{name: "column_udt_usage", columns: triple("udt") + ", " + ownTable + ", column_name", rows: perColumn(func(o *output, _ *catalog.Relation, c *catalog.Column, name fields) {
			o.put(name, o.bareType("udt", c.Type.Base().OID))
		})},
		{name: "triggered_update_columns", rows: perKnown(func(o *output, r *catalog.Relation) {
			for _, t := range r.Triggers {
				for _, num := range t.Columns {
					o.put(o.named("trigger", r.Parent, t.Name), o.named("event_object", r.Parent, r.Name),
						fields{"event_object_table": text(r.Name), "event_object_column": text(r.Columns[num-1].Name)})
				}
			}
		}), columns: triple("trigger") + ", event_object_catalog, event_object_schema, event_object_table, event_object_column"},
	}
}

func perColumn(add func(*output, *catalog.Relation, *catalog.Column, fields)) func(*output) {
	return perKnown(func(o *output, r *catalog.Relation) {
		for _, c := range r.LiveColumns() {
			name := o.named("table", r.Parent, r.Name)
			name["column_name"] = text(c.Name)
			add(o, r, c, name)
		}
	})
}

// usedRelations adds a row for each table or sequence, as prefix says, or for each column, that something uses.
func usedRelations(prefix string, columns bool) func(*output, fields, []catalog.Ref) {
	return func(o *output, user fields, uses []catalog.Ref) {
		for _, ref := range uses {
			switch r := o.view.RelationByOID(ref.OID); {
			case r == nil || (r.Sequence != nil) != (prefix == "sequence") || (ref.Column > 0) != columns || !o.knows(r):
			case columns:
				o.put(user, o.named(prefix, r.Parent, r.Name), fields{"column_name": text(r.Columns[ref.Column-1].Name)})
			default:
				o.put(user, o.named(prefix, r.Parent, r.Name))
			}
		}
	}
}

func usedRoutines(o *output, prefix string, user fields, uses []catalog.Ref) {
	for _, ref := range uses {
		if f := catalog.Get[*catalog.Function](o.view.Snapshot, ref.OID); f != nil && o.knows(f) {
			o.put(user, o.named(prefix, f.Parent, specificName(f)))
		}
	}
}
