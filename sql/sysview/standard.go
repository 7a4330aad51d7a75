package sysview

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

// fields holds a row of information_schema by name. Its views are wide, and share groups of columns in varying order.
type fields map[string]types.Value

// put adds a row in which any column that no group has is NULL.
func (o *output) put(groups ...fields) {
	row := make([]types.Value, len(o.relation.Columns))
	for i, c := range o.relation.Columns {
		for _, group := range groups {
			if v, ok := group[c.Name]; ok {
				row[i] = v
			}
		}
	}
	o.rows = append(o.rows, row)
}

// named returns the three columns that name something, such as table_catalog, table_schema and table_name.
func (s *Session) named(prefix string, schema catalog.OID, name string) fields {
	return fields{prefix + "_catalog": text(s.view.Database().Name), prefix + "_schema": s.nameOf(schema), prefix + "_name": text(name)}
}

func yesNo(b bool) types.Value { return text(choose(b, "YES", "NO")) }

func decimal(i int64) types.Value { return text(strconv.FormatInt(i, 10)) }

// triple declares the three columns that name something.
func triple(prefixes ...string) string {
	return strings.Join(each(prefixes, func(p string) string { return fmt.Sprintf("%s_catalog, %[1]s_schema, %[1]s_name", p) }), ", ")
}

// ownTable declares the three columns that name the table which a row comes from.
const ownTable = "table_catalog, table_schema, *table_name"

// standardSources declares information_schema, which shows a user only what they have some right to.
func standardSources() []source {
	const (
		lengths    = "data_type varchar, character_maximum_length int4, character_octet_length int4, "
		precisions = "numeric_precision int4, numeric_precision_radix int4, numeric_scale int4, datetime_precision int4, interval_type varchar, interval_precision int4, "
	)
	described, identified := lengths+triple("character_set", "collation")+", "+precisions, triple("scope")+", maximum_cardinality int4, dtd_identifier"
	sources := []source{
		{name: "schemata", columns: "catalog_name, schema_name, schema_owner, " + triple("default_character_set") + ", sql_path varchar", rows: func(o *output) {
			for _, s := range o.schemas() {
				if o.knows(s) {
					o.put(fields{"catalog_name": text(o.view.Database().Name), "schema_name": text(s.Name), "schema_owner": o.nameOf(s.Owner)})
				}
			}
		}},
		{name: "tables", rows: perKnown(standardTables), columns: ownTable + `, table_type varchar, self_referencing_column_name,
			reference_generation varchar, ` + triple("user_defined_type") + ", is_insertable_into varchar, is_typed varchar, commit_action varchar"},
		{name: "columns", rows: perKnown(standardColumns), columns: ownTable + ", column_name, ordinal_position int4, column_default varchar, is_nullable varchar, " +
			lengths + precisions + triple("character_set", "collation", "domain", "udt") + ", " + identified + `, is_self_referencing varchar, is_identity varchar,
			identity_generation varchar, identity_start varchar, identity_increment varchar, identity_maximum varchar, identity_minimum varchar,
			identity_cycle varchar, is_generated varchar, generation_expression varchar, is_updatable varchar`},
		{name: "views", rows: perKnown(standardViews), columns: ownTable + `, view_definition varchar, check_option varchar, is_updatable varchar,
			is_insertable_into varchar, is_trigger_updatable varchar, is_trigger_deletable varchar, is_trigger_insertable_into varchar`},
		{name: "table_constraints", rows: perConstraint(func(o *output, r *catalog.Relation, c *catalog.Constraint, name fields) {
			kind := map[catalog.ConstraintKind]string{catalog.Check: "CHECK", catalog.PrimaryKey: "PRIMARY KEY", catalog.Unique: "UNIQUE", catalog.ForeignKey: "FOREIGN KEY"}[c.Kind]
			o.put(name, o.named("table", r.Parent, r.Name), fields{
				"constraint_type": text(kind), "is_deferrable": yesNo(c.Deferrable), "initially_deferred": yesNo(c.InitiallyDeferred), "enforced": yesNo(true),
				"nulls_distinct": when(c.Kind == catalog.Unique, yesNo(c.Kind == catalog.Unique && !r.Index(c.Index).NullsNotDistinct)),
			})
		}), columns: triple("constraint") + ", " + ownTable + ", constraint_type varchar, is_deferrable varchar, initially_deferred varchar, enforced varchar, nulls_distinct varchar"},
		{name: "check_constraints", columns: triple("constraint") + ", check_clause varchar", rows: func(o *output) {
			perConstraint(checkConstraint)(o)
			perDomainCheck(func(o *output, t *catalog.Type, c *catalog.Constraint, name fields) {
				checkConstraint(o, deparse.DomainValue(o.view.Snapshot, t), c, name)
			})(o)
		}},
		{name: "key_column_usage", rows: perConstraint(keyColumnUsage),
			columns: triple("constraint") + ", " + ownTable + ", column_name, ordinal_position int4, position_in_unique_constraint int4"},
		{name: "constraint_column_usage", columns: triple("table") + ", column_name, " + triple("constraint"), rows: perConstraint(func(o *output, r *catalog.Relation, c *catalog.Constraint, name fields) {
			columns := choose(c.OID != 0, c.Columns, nil)
			if c.References != nil {
				r, columns = o.view.RelationByOID(c.References.Table), c.References.Columns
			}
			for _, num := range columns {
				o.put(name, o.named("table", r.Parent, r.Name), fields{"column_name": text(r.Columns[num-1].Name)})
			}
		})},
		{name: "referential_constraints", rows: perConstraint(referentialConstraints),
			columns: triple("constraint", "unique_constraint") + ", match_option varchar, update_rule varchar, delete_rule varchar"},
		{name: "sequences", rows: perRelation(standardSequences), columns: triple("sequence") + `, data_type varchar, numeric_precision int4,
			numeric_precision_radix int4, numeric_scale int4, start_value varchar, minimum_value varchar, maximum_value varchar, increment varchar, cycle_option varchar`},
		{name: "domains", rows: standardDomains, columns: triple("domain") + ", " + described + "domain_default varchar, " + triple("udt") + ", " + identified},
		{name: "routines", rows: perFunction(standardRoutines), columns: triple("specific", "routine") + ", routine_type varchar, " + triple("module", "udt") + ", " +
			described + triple("type_udt") + ", " + identified + `, routine_body varchar, routine_definition varchar, external_name varchar, external_language varchar,
			parameter_style varchar, is_deterministic varchar, sql_data_access varchar, is_null_call varchar, sql_path varchar, schema_level_routine varchar,
			max_dynamic_result_sets int4, is_user_defined_cast varchar, is_implicitly_invocable varchar, security_type varchar`},
		{name: "parameters", rows: perFunction(standardParameters), columns: triple("specific") + `, ordinal_position int4, parameter_mode varchar,
			is_result varchar, as_locator varchar, parameter_name, ` + described + triple("udt") + ", " + identified + ", parameter_default varchar"},
		{name: "triggers", rows: perKnown(standardTriggers), columns: triple("trigger") + `, event_manipulation varchar, event_object_catalog,
			event_object_schema, event_object_table, action_order int4, action_condition varchar, action_statement varchar, action_orientation varchar,
			action_timing varchar, action_reference_old_table, action_reference_new_table, action_reference_old_row, action_reference_new_row, created timestamptz`},
	}
	sources = slices.Concat(sources, usageSources(), grantSources(), standardForeignSources(), standardTypeSources(described, identified))
	for i := range sources {
		sources[i].name = "information_schema." + sources[i].name
	}
	return sources
}

// knows reports whether the user owns an object or has any privilege on it.
func (s *Session) knows(object catalog.Object) bool {
	user := s.view.User()
	if s.view.ActsAs(user, object.Head().Owner) || s.view.Allowed(user, object, ^catalog.Privilege(0)) {
		return true
	}
	r, ok := object.(*catalog.Relation)
	return ok && slices.ContainsFunc(r.Columns, func(c *catalog.Column) bool {
		held, _ := s.view.Held(user, r, c)
		return held != 0
	})
}

// perKnown is perRelation for the tables and views that the user knows, but for other sessions' temporary ones.
func perKnown(add func(*output, *catalog.Relation)) func(*output) {
	return perRelation(func(o *output, r *catalog.Relation) {
		own := r.Persistence != catalog.Temporary || o.view.Object(r.Parent) == o.view.TempSchema()
		if (r.IsTable() || r.Kind == catalog.KindView || r.Foreign != nil) && own && o.knows(r) {
			add(o, r)
		}
	})
}

// perConstraint visits the constraints of known tables. Each NOT NULL counts as a check, which has no OID.
func perConstraint(add func(*output, *catalog.Relation, *catalog.Constraint, fields)) func(*output) {
	return perKnown(func(o *output, r *catalog.Relation) {
		constraints := slices.Clone(r.Constraints)
		for _, c := range r.Columns {
			if c.Required != nil {
				constraints = append(constraints, &catalog.Constraint{Name: c.Required.Name, Kind: catalog.Check, Columns: []int{c.Num}})
			}
		}
		for _, c := range constraints {
			add(o, r, c, o.named("constraint", r.Parent, c.Name))
		}
	})
}

func specificName(f *catalog.Function) string { return fmt.Sprintf("%s_%d", f.Name, f.OID) }

func perFunction(add func(*output, *catalog.Function, fields)) func(*output) {
	return func(o *output) {
		for _, f := range o.functions() {
			if o.knows(f) {
				add(o, f, o.named("specific", f.Parent, specificName(f)))
			}
		}
	}
}

func (s *Session) schemaOfType(t *types.Type) catalog.OID {
	if object := s.view.Object(t.OID); object != nil {
		return object.Head().Parent
	}
	return catalog.PgCatalog
}

// typeFields describes a type with a modifier. prefix is that of the columns which name it.
func (s *Session) typeFields(prefix string, t *types.Type, typmod int32) fields {
	f := s.named(prefix, s.schemaOfType(t), t.Name)
	switch f["data_type"] = text(t.String()); {
	case t.Elem != nil:
		f["data_type"] = text("ARRAY")
	case s.schemaOfType(t) != catalog.PgCatalog:
		f["data_type"] = text("USER-DEFINED")
	}
	const header, fullPrecision = 4, 6
	number := func(precision types.Value, radix int, scale types.Value) {
		f["numeric_precision"], f["numeric_precision_radix"], f["numeric_scale"] = precision, integer(radix), scale
	}
	switch t {
	case types.Text, types.Varchar, types.BPChar:
		f["character_maximum_length"] = when(typmod >= 0, integer(typmod-header))
		f["character_octet_length"] = integer(choose(typmod >= 0, 4*(typmod-header), 1<<30))
	case types.Bit, types.Varbit:
		f["character_maximum_length"] = when(typmod >= 0, integer(typmod))
	case types.Int2, types.Int4, types.Int8:
		number(integer(8*t.Len), 2, integer(0))
	case types.Float4, types.Float8:
		number(integer(choose(t == types.Float4, 24, 53)), 2, null)
	case types.Numeric:
		number(when(typmod >= 0, integer((typmod-header)>>16)), 10, when(typmod >= 0, integer((typmod-header)&0xffff)))
	case types.Date:
		f["datetime_precision"] = integer(0)
	case types.Time, types.TimeTZ, types.Timestamp, types.TimestampTZ, types.Interval:
		f["datetime_precision"] = integer(min(typmod&0xffff, fullPrecision))
		if units, ok := strings.CutPrefix(t.Format(typmod), "interval "); ok {
			f["interval_type"] = text(strings.ToUpper(units))
		}
	}
	return f
}

func (o *output) collationFields(name string) fields {
	if name == "" || name == types.DefaultCollation.Name {
		return nil
	}
	return o.named("collation", catalog.PgCatalog, name)
}

func standardTables(o *output, r *catalog.Relation) {
	kind := choose(r.Persistence == catalog.Temporary, "LOCAL TEMPORARY", choose(r.IsTable(), "BASE TABLE", choose(r.Foreign != nil, "FOREIGN", "VIEW")))
	o.put(o.named("table", r.Parent, r.Name), fields{
		"table_type": text(kind), "is_insertable_into": yesNo(o.updatable(o.ctx, r, catalog.OnInsert, nil, false)), "is_typed": yesNo(false),
	})
}

func standardColumns(o *output, r *catalog.Relation) {
	name := o.named("table", r.Parent, r.Name)
	for _, c := range r.LiveColumns() {
		if held, _ := o.view.Held(o.view.User(), r, c); held == 0 && !o.view.ActsAs(o.view.User(), r.Owner) {
			continue
		}
		d, expr := o.describer(o.ctx, r, false), null
		if c.DefaultOID != 0 {
			expr = o.must(d.done(d.expr(c.Default, deparse.ColumnPlace(r, c))))
		}
		f := fields{
			"column_name": text(c.Name), "ordinal_position": integer(c.Num), "column_default": when(!c.Generated, expr),
			"is_nullable": yesNo(!c.NotNull && (c.Type.Domain == nil || !c.Type.Domain.NotNull)), "dtd_identifier": decimal(int64(c.Num)),
			"is_self_referencing": yesNo(false), "is_identity": yesNo(c.Identity != 0), "identity_cycle": yesNo(false),
			"is_generated": text(choose(c.Generated, "ALWAYS", "NEVER")), "generation_expression": when(c.Generated, expr),
			"is_updatable": yesNo(o.updatable(o.ctx, r, catalog.OnUpdate, c, false)),
		}
		if c.Identity != 0 {
			q := o.view.RelationByOID(c.Default.Uses[0].OID).Sequence
			maps.Copy(f, fields{
				"identity_generation": text(choose(c.Identity == catalog.IdentityAlways, "ALWAYS", "BY DEFAULT")), "identity_start": decimal(q.Start),
				"identity_increment": decimal(q.Increment), "identity_maximum": decimal(q.Max), "identity_minimum": decimal(q.Min), "identity_cycle": yesNo(q.Cycle),
			})
		}
		t, typmod := c.Type, c.Typmod
		if t.Domain != nil {
			maps.Copy(f, o.named("domain", o.schemaOfType(t), t.Name))
			t, typmod = t.Domain.Base, t.Domain.Typmod
		}
		o.put(name, f, o.typeFields("udt", t, typmod), o.collationFields(c.Collation))
	}
}

func standardViews(o *output, r *catalog.Relation) {
	if r.Kind != catalog.KindView {
		return
	}
	definition, check := null, "NONE"
	if o.view.ActsAs(o.view.User(), r.Owner) {
		definition = o.must(o.viewDefinition(o.ctx, r, false))
	}
	for _, option := range r.Options {
		if value, ok := strings.CutPrefix(option, "check_option="); ok {
			check = strings.ToUpper(value)
		}
	}
	instead := func(event catalog.Event) types.Value {
		return yesNo(slices.ContainsFunc(r.Triggers, func(t *catalog.Trigger) bool { return t.Timing == catalog.InsteadOf && t.Events&event != 0 }))
	}
	o.put(o.named("table", r.Parent, r.Name), fields{
		"view_definition": definition, "check_option": text(check),
		"is_updatable": yesNo(o.updatable(o.ctx, r, catalog.OnUpdate, nil, false)), "is_insertable_into": yesNo(o.updatable(o.ctx, r, catalog.OnInsert, nil, false)),
		"is_trigger_updatable": instead(catalog.OnUpdate), "is_trigger_deletable": instead(catalog.OnDelete), "is_trigger_insertable_into": instead(catalog.OnInsert),
	})
}

func checkConstraint(o *output, r *catalog.Relation, c *catalog.Constraint, name fields) {
	if d := o.describer(o.ctx, r, false); c.Check != nil {
		o.put(name, fields{"check_clause": o.must(d.done(d.condition(deparse.Check, c.Check)))})
	} else if c.Kind == catalog.Check {
		o.put(name, fields{"check_clause": text(r.Columns[c.Columns[0]-1].Name + " IS NOT NULL")})
	}
}

func keyColumnUsage(o *output, r *catalog.Relation, c *catalog.Constraint, name fields) {
	for i, num := range choose(c.Kind == catalog.Check, nil, c.Columns) {
		f := fields{"column_name": text(r.Columns[num-1].Name), "ordinal_position": integer(i + 1)}
		if _, x := o.view.IndexByOID(c.Index); c.References != nil {
			f["position_in_unique_constraint"] = integer(slices.Index(each(x.Keys, keyColumn), c.References.Columns[i]) + 1)
		}
		o.put(name, o.named("table", r.Parent, r.Name), f)
	}
}

func referentialConstraints(o *output, _ *catalog.Relation, c *catalog.Constraint, name fields) {
	if c.References == nil {
		return
	}
	var unique fields
	if parent, _ := o.view.IndexByOID(c.Index); parent.IndexConstraint(c.Index) != nil {
		unique = o.named("unique_constraint", parent.Parent, parent.IndexConstraint(c.Index).Name)
	}
	o.put(name, unique, fields{
		"match_option": text(choose(c.References.MatchFull, "FULL", "NONE")),
		"update_rule":  text(actions[c.References.OnUpdate]), "delete_rule": text(actions[c.References.OnDelete]),
	})
}

func standardSequences(o *output, r *catalog.Relation) {
	if q := r.Sequence; q != nil && !q.Identity && o.knows(r) {
		o.put(o.named("sequence", r.Parent, r.Name), o.typeFields("udt", types.ByOID(q.TypeOID), types.NoTypmod), fields{
			"start_value": decimal(q.Start), "minimum_value": decimal(q.Min), "maximum_value": decimal(q.Max), "increment": decimal(q.Increment), "cycle_option": yesNo(q.Cycle),
		})
	}
}

func standardDomains(o *output) {
	for _, t := range o.types() {
		if t.Kind == catalog.Domain && o.knows(t) {
			o.put(o.named("domain", t.Parent, t.Name), o.typeFields("udt", t.Type.Domain.Base, t.Typmod), o.collationFields(t.Collation),
				fields{"domain_default": optional(t.Type.Domain.Default), "dtd_identifier": text("1")})
		}
	}
}

// bareType is typeFields for a parameter or a result, which has no modifier.
func (o *output) bareType(prefix string, id catalog.OID) fields {
	t := o.view.TypeByOID(id)
	f := o.named(prefix, o.schemaOfType(t), t.Name)
	f["data_type"] = o.typeFields(prefix, t, types.NoTypmod)["data_type"]
	return f
}

func standardRoutines(o *output, f *catalog.Function, specific fields) {
	o.put(specific, o.named("routine", f.Parent, f.Name), choose(f.Kind == 'p', nil, o.bareType("type_udt", f.Result)), fields{
		"routine_type": text(strings.ToUpper(f.Noun())), "routine_body": text(choose(f.Language == "sql", "SQL", "EXTERNAL")),
		"routine_definition": when(o.view.ActsAs(o.view.User(), f.Owner), text(f.Body)), "external_language": text(strings.ToUpper(f.Language)),
		"parameter_style": text("GENERAL"), "is_deterministic": yesNo(f.Volatility == 'i'), "sql_data_access": text("MODIFIES"),
		"is_null_call": when(f.Kind != 'p', yesNo(f.Strict)), "schema_level_routine": yesNo(true), "max_dynamic_result_sets": integer(0),
		"security_type": text(choose(f.SecurityDefiner, "DEFINER", "INVOKER")), "dtd_identifier": text("0"),
	})
}

func standardParameters(o *output, f *catalog.Function, specific fields) {
	for i, p := range f.Params {
		d := o.describer(o.ctx, nil, false)
		o.put(specific, o.bareType("udt", p.Type), fields{
			"ordinal_position": integer(i + 1), "parameter_mode": text(map[byte]string{'i': "IN", 'v': "IN", 'o': "OUT", 't': "OUT", 'b': "INOUT"}[p.Mode]),
			"is_result": yesNo(false), "as_locator": yesNo(false), "parameter_name": optional(p.Name), "dtd_identifier": decimal(int64(i + 1)),
			"parameter_default": o.must(d.done(d.expr(p.Default, deparse.ParamPlace(o.view.TypeByOID(p.Type))))),
		})
	}
}

func standardTriggers(o *output, r *catalog.Relation) {
	order := map[string]int{}
	for _, t := range slices.SortedFunc(slices.Values(r.Triggers), func(a, b *catalog.Trigger) int { return strings.Compare(a.Name, b.Name) }) {
		for _, event := range events[:3] {
			if t.Events&event.Event == 0 {
				continue
			}
			d, level := o.describer(o.ctx, r, false), choose(t.ForEachRow, "ROW", "STATEMENT")
			order[event.name+level+timings[t.Timing]]++
			o.put(o.named("trigger", r.Parent, t.Name), o.named("event_object", r.Parent, r.Name), fields{
				"event_manipulation": text(event.name), "event_object_table": text(r.Name), "action_order": integer(order[event.name+level+timings[t.Timing]]),
				"action_condition": o.must(d.done(d.condition(deparse.TriggerWhen, t.When))), "action_statement": text(d.triggerAction(t)),
				"action_orientation": text(level), "action_timing": text(timings[t.Timing]),
				"action_reference_old_table": optional(t.OldTable), "action_reference_new_table": optional(t.NewTable),
			})
		}
	}
}
