package sysview

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A describer prints the definitions of one relation's parts, or of a function. It keeps the first error for done.
type describer struct {
	*Session
	ctx    context.Context
	table  *catalog.Relation
	pretty bool
	err    error
}

func (s *Session) describer(ctx context.Context, r *catalog.Relation, pretty bool) *describer {
	return &describer{Session: s, ctx: ctx, table: r, pretty: pretty}
}

func (d *describer) done(text string) (string, error) { return text, d.err }

// expr prints an expression, or nothing if it is nil.
func (d *describer) expr(e *catalog.Expr, place deparse.Place) string {
	if e == nil {
		return ""
	}
	bound, err := d.sql.Stored(d.ctx, e.SQL, place)
	if err != nil {
		d.err = cmp.Or(d.err, err)
		return ""
	}
	if text := bound.Show(d.pretty); bound.IsCall() || place.Kind != keyInList {
		return text
	}
	return "(" + bound.Show(d.pretty) + ")"
}

// keyInList marks the expression of a key inside a definition, which needs brackets unless it is a call.
const keyInList deparse.Kind = "keys"

func (d *describer) condition(kind deparse.Kind, e *catalog.Expr) string {
	return d.expr(e, deparse.Condition(kind, d.table))
}

func columnList(r *catalog.Relation, numbers []int) string {
	return deparse.QuoteAll(each(numbers, func(num int) string { return r.Columns[num-1].Name }))
}

// tableName is the table's name, which is always qualified unless printing is pretty.
func (d *describer) tableName() string {
	if d.pretty {
		return d.names.Relation(d.table.OID)
	}
	return d.names.Qualified(&d.table.Header)
}

func (d *describer) keyValue(k catalog.IndexKey) string {
	if k.Expr == nil {
		return columnList(d.table, []int{k.Column})
	}
	return d.expr(k.Expr, deparse.Place{Kind: keyInList, Table: d.table})
}

func (d *describer) keys(keys []catalog.IndexKey) string {
	return "(" + strings.Join(each(keys, func(k catalog.IndexKey) string {
		text := d.keyValue(k)
		if k.Collation != "" && (k.Expr != nil || k.Collation != d.table.Columns[k.Column-1].Collation) {
			text += " COLLATE " + deparse.Quote(k.Collation)
		}
		if k.Opclass != "" {
			text += " " + k.Opclass
		}
		return text + deparse.Ordering(k.Desc, k.NullsFirst)
	}), ", ") + ")"
}

// clause returns a part of a definition, or nothing unless it applies.
func clause(applies bool, text string) string { return choose(applies, text, "") }

func (d *describer) include(x *catalog.Index) string {
	return clause(x.Include != nil, " INCLUDE ("+columnList(d.table, x.Include)+")")
}

func (d *describer) index(x *catalog.Index) string {
	options := each(x.Options, func(option string) string {
		name, value, _ := strings.Cut(option, "=")
		return name + "=" + choose(deparse.Quote(value) == value, value, deparse.Literal(value))
	})
	return "CREATE " + clause(x.Unique, "UNIQUE ") + "INDEX " + deparse.Quote(x.Name) + " ON " + clause(d.table.Partitioning != nil, "ONLY ") + d.tableName() +
		" USING " + x.Method + " " + d.keys(x.Keys) + d.include(x) + clause(x.NullsNotDistinct, " NULLS NOT DISTINCT") +
		clause(len(options) > 0, " WITH ("+strings.Join(options, ", ")+")") +
		clause(x.Predicate != nil, " WHERE "+d.condition(deparse.IndexPredicate, x.Predicate))
}

var actions = map[catalog.Action]string{
	catalog.NoAction: "NO ACTION", catalog.Restrict: "RESTRICT", catalog.Cascade: "CASCADE", catalog.SetNull: "SET NULL", catalog.SetDefault: "SET DEFAULT",
}

func (d *describer) constraint(c *catalog.Constraint) string {
	var text string
	switch c.Kind {
	case catalog.Check:
		text = "CHECK (" + d.condition(deparse.Check, c.Check) + ")" + clause(c.NoInherit, " NO INHERIT")
	case catalog.NotNull:
		text = "NOT NULL" + clause(c.Check == nil, " "+columnList(d.table, c.Columns))
	case catalog.ForeignKey:
		to := c.References
		text = "FOREIGN KEY (" + columnList(d.table, c.Columns) + ") REFERENCES " + d.names.Relation(to.Table) +
			"(" + columnList(d.view.RelationByOID(to.Table), to.Columns) + ")" + clause(to.MatchFull, " MATCH FULL") +
			clause(to.OnUpdate != catalog.NoAction, " ON UPDATE "+actions[to.OnUpdate]) + clause(to.OnDelete != catalog.NoAction, " ON DELETE "+actions[to.OnDelete]) +
			clause(to.SetColumns != nil, " ("+columnList(d.table, to.SetColumns)+")")
	default:
		x := d.table.Index(c.Index)
		text = choose(x.Primary, "PRIMARY KEY", "UNIQUE") + clause(x.NullsNotDistinct, " NULLS NOT DISTINCT") + " (" + columnList(d.table, c.Columns) + ")" + d.include(x)
	}
	return text + clause(c.Deferrable, " DEFERRABLE") + clause(c.InitiallyDeferred, " INITIALLY DEFERRED") + clause(c.NotValid, " NOT VALID")
}

var (
	timings = map[catalog.Timing]string{catalog.Before: "BEFORE", catalog.After: "AFTER", catalog.InsteadOf: "INSTEAD OF"}
	events  = []struct {
		catalog.Event
		name string
	}{{catalog.OnInsert, "INSERT"}, {catalog.OnDelete, "DELETE"}, {catalog.OnUpdate, "UPDATE"}, {catalog.OnTruncate, "TRUNCATE"}}
)

func (d *describer) triggerAction(t *catalog.Trigger) string {
	return "EXECUTE FUNCTION " + d.names.Function(d.function(d.triggerFunction(t))) + "(" + strings.Join(each(t.Args, deparse.Literal), ", ") + ")"
}

func (d *describer) trigger(t *catalog.Trigger) string {
	var on []string
	for _, event := range events {
		if t.Events&event.Event != 0 {
			on = append(on, event.name+clause(event.Event == catalog.OnUpdate && t.Columns != nil, " OF "+columnList(d.table, t.Columns)))
		}
	}
	timing := clause(!t.Deferrable, "NOT ") + "DEFERRABLE INITIALLY " + choose(t.InitiallyDeferred, "DEFERRED ", "IMMEDIATE ")
	if t.From != 0 {
		timing = "FROM " + d.names.Relation(t.From) + " " + timing
	}
	return "CREATE " + clause(t.Constraint, "CONSTRAINT ") + "TRIGGER " + deparse.Quote(t.Name) + " " + timings[t.Timing] + " " + strings.Join(on, " OR ") +
		" ON " + d.tableName() + " " + clause(t.Constraint, timing) + clause(t.OldTable+t.NewTable != "", "REFERENCING ") +
		clause(t.OldTable != "", "OLD TABLE AS "+deparse.Quote(t.OldTable)+" ") + clause(t.NewTable != "", "NEW TABLE AS "+deparse.Quote(t.NewTable)+" ") +
		"FOR EACH " + choose(t.ForEachRow, "ROW ", "STATEMENT ") + clause(t.When != nil, "WHEN ("+d.condition(deparse.TriggerWhen, t.When)+") ") + d.triggerAction(t)
}

func (s *Session) viewDefinition(ctx context.Context, r *catalog.Relation, pretty bool) (string, error) {
	if r == nil || r.Query == nil {
		return "", nil
	}
	bound, err := s.sql.Stored(ctx, r.Query.SQL, deparse.Place{Kind: deparse.Query})
	if err != nil {
		return "", err
	}
	return bound.ShowView(r, pretty), nil
}

func (s *Session) partitionBound(r *catalog.Relation) string {
	p, keys := r.Partition, s.view.RelationByOID(r.Partition.Of).Partitioning.Keys
	list := func(bounds []catalog.Bound) string {
		texts := make([]string, len(bounds))
		for i, b := range bounds {
			t := keys[i%len(keys)].Type
			switch value, err := t.Load(b.Value); {
			case b.Infinite != 0:
				texts[i] = choose(b.Infinite < 0, "MINVALUE", "MAXVALUE")
			case b.Value == nil || err != nil:
				texts[i] = "NULL"
			default:
				texts[i], _ = deparse.Constant(s.tables.Env, t, value)
			}
		}
		return "(" + strings.Join(texts, ", ") + ")"
	}
	switch {
	case p.Default:
		return "DEFAULT"
	case p.In != nil:
		return "FOR VALUES IN " + list(p.In)
	case p.From != nil:
		return "FOR VALUES FROM " + list(p.From) + " TO " + list(p.To)
	}
	return fmt.Sprintf("FOR VALUES WITH (modulus %d, remainder %d)", p.Modulus, p.Remainder)
}

// arguments prints the parameters of a function that have one of some modes.
func (d *describer) arguments(f *catalog.Function, modes string, defaults bool) string {
	var texts []string
	for _, p := range f.Params {
		if t := d.view.TypeByOID(p.Type); strings.ContainsRune(modes, rune(p.Mode)) {
			mode := map[byte]string{'i': clause(f.Kind == 'p', "IN "), 'o': "OUT ", 'b': "INOUT ", 'v': "VARIADIC "}[p.Mode]
			texts = append(texts, mode+clause(p.Name != "", deparse.Quote(p.Name)+" ")+d.names.PlainType(t)+
				clause(defaults && p.Default != nil, " DEFAULT "+d.expr(p.Default, deparse.ParamPlace(t))))
		}
	}
	return strings.Join(texts, ", ")
}

func (d *describer) result(f *catalog.Function) string {
	if columns := d.arguments(f, "t", false); columns != "" {
		return "TABLE(" + columns + ")"
	}
	return clause(f.Kind != 'p', clause(f.ReturnsSet, "SETOF ")+d.names.PlainType(d.view.TypeByOID(f.Result)))
}

func sqlBody(f *catalog.Function) string {
	if f.Returns {
		return "RETURN " + strings.TrimPrefix(f.Body, "SELECT ")
	}
	return clause(f.SQLBody, "BEGIN ATOMIC\n"+clause(f.Body != "", " "+f.Body+";\n")+"END")
}

func (d *describer) routine(f *catalog.Function) string {
	traits := map[byte]string{'i': " IMMUTABLE", 's': " STABLE"}[f.Volatility] + map[byte]string{'s': " PARALLEL SAFE", 'r': " PARALLEL RESTRICTED"}[f.Parallel] +
		clause(f.Strict, " STRICT") + clause(f.SecurityDefiner, " SECURITY DEFINER") + clause(f.Leakproof, " LEAKPROOF") +
		clause(f.Cost != 100 && f.Cost != 1, fmt.Sprintf(" COST %g", f.Cost)) + clause(f.Rows != 0 && f.Rows != 1000, fmt.Sprintf(" ROWS %g", f.Rows))
	text := "CREATE OR REPLACE " + strings.ToUpper(f.Noun()) + " " + d.names.Qualified(&f.Header) + "(" + d.arguments(f, "iobv", true) + ")\n" +
		clause(f.Kind != 'p', " RETURNS "+d.result(f)+"\n") + " LANGUAGE " + f.Language + "\n" + clause(traits != "", traits+"\n")
	for _, s := range f.Settings {
		values := []string{s.Value}
		if s.Name == "search_path" {
			values = each(strings.Split(s.Value, ", "), func(name string) string { return strings.Trim(name, `"`) })
		}
		text += " SET " + deparse.Quote(s.Name) + " TO " + strings.Join(each(values, deparse.Literal), ", ") + "\n"
	}
	if f.SQLBody {
		return text + sqlBody(f) + "\n"
	}
	quote := "$" + f.Noun()
	for strings.Contains(f.Body, quote) {
		quote += "x"
	}
	return text + "AS " + quote + "$" + f.Body + quote + "$\n"
}

func getExpr(c call) (types.Value, error) {
	var n nodeTree
	if err := json.Unmarshal(c.args[0].Bytes(), &n); err != nil || n.Kind == deparse.Query {
		return null, pgerr.New(pgerr.InvalidParameterValue, "input is not an expression")
	}
	if n.Kind == "" {
		return text(strings.Join(n.SQL, ", ")), nil
	}
	place := deparse.Place{Kind: n.Kind, Table: c.view.RelationByOID(c.args[1].OID()), Typmod: types.NoTypmod}
	switch domain := catalog.Get[*catalog.Type](c.view.Snapshot, n.Type); {
	case place.Table == nil && c.args[1].OID() != 0:
		return null, nil
	case n.Kind == deparse.Check && domain != nil:
		place.Table = deparse.DomainValue(c.view.Snapshot, domain)
	default:
		place.Type, place.Column = c.view.TypeByOID(n.Type), "default"
	}
	d := c.describer(c.ctx, place.Table, c.args[2].Bool())
	return text(strings.Join(each(n.SQL, func(sql string) string { return d.expr(&catalog.Expr{SQL: sql}, place) }), ", ")), d.err
}

func declareDefinitions(decl declarer) {
	// describe declares a function of an OID, whose last argument may ask for the pretty form. It is NULL for an empty text.
	describe := func(signature string, f func(d *describer, id catalog.OID, args []types.Value) string) {
		decl.function(signature+" text stable", func(c call) (types.Value, error) {
			last := len(c.args) - 1
			r, _ := c.view.Object(c.args[0].OID()).(*catalog.Relation)
			d := c.describer(c.ctx, r, last > 0 && (c.types[last] != types.Bool || c.args[last].Bool()))
			return optional(f(d, c.args[0].OID(), c.args)), d.err
		})
	}
	ofFunction := func(name string, f func(*describer, *catalog.Function) types.Value) {
		decl.function(name+"(oid) text stable", func(c call) (types.Value, error) {
			d, function := c.describer(c.ctx, nil, false), c.function(c.args[0].OID())
			if function == nil {
				return null, nil
			}
			return f(d, function), d.err
		})
	}
	decl.function("pg_get_expr(pg_node_tree, oid, bool = false) text stable", getExpr)
	describe("pg_get_indexdef(oid, int4 = 0, bool = false)", indexDefinition)
	describe("pg_get_constraintdef(oid, bool = false)", func(d *describer, id catalog.OID, _ []types.Value) string {
		if t, ok := d.view.Object(id).(*catalog.Type); ok {
			d.table = deparse.DomainValue(d.view.Snapshot, t)
			d.table.Constraints = t.Checks
		}
		for _, c := range d.shownConstraints(cmp.Or(d.table, &catalog.Relation{})) {
			if c.OID == id {
				return d.constraint(c)
			}
		}
		for _, t := range cmp.Or(d.table, &catalog.Relation{}).Triggers {
			if t.OID == id && t.Constraint {
				return "TRIGGER" + clause(t.Deferrable, " DEFERRABLE") + clause(t.InitiallyDeferred, " INITIALLY DEFERRED")
			}
		}
		return ""
	})
	describe("pg_get_triggerdef(oid, bool = false)", func(d *describer, id catalog.OID, _ []types.Value) string {
		for _, t := range cmp.Or(d.table, &catalog.Relation{}).Triggers {
			if t.OID == id {
				return d.trigger(t)
			}
		}
		return ""
	})
	view := func(d *describer, id catalog.OID, _ []types.Value) (text string) {
		text, d.err = d.viewDefinition(d.ctx, d.view.RelationByOID(id), d.pretty)
		return text
	}
	describe("pg_get_viewdef(oid, bool = false)", view)
	describe("pg_get_viewdef(oid, int4)", view)
	decl.function("pg_get_viewdef(text, bool = false) text stable", func(c call) (types.Value, error) {
		id, err := c.ObjectOID(types.RegClass, c.args[0].Text())
		if err != nil {
			return null, err
		}
		text, err := c.viewDefinition(c.ctx, c.view.RelationByOID(id), c.args[1].Bool())
		return optional(text), err
	})
	describe("pg_get_ruledef(oid, bool = false)", func(d *describer, id catalog.OID, args []types.Value) string {
		if d.table == nil || d.table.RuleOID != id {
			return ""
		}
		return `CREATE RULE "_RETURN" AS` + "\n    ON SELECT TO " + d.tableName() + " DO INSTEAD " + view(d, d.table.OID, args)
	})
	describe("pg_get_partkeydef(oid)", func(d *describer, id catalog.OID, _ []types.Value) string {
		if d.table == nil || d.table.OID != id || d.table.Partitioning == nil {
			return ""
		}
		return map[byte]string{'r': "RANGE ", 'l': "LIST ", 'h': "HASH "}[d.table.Partitioning.Strategy] + d.keys(d.table.Partitioning.Keys)
	})
	// There are no statistics objects, so no OID has such a definition.
	describe("pg_get_statisticsobjdef pg_get_statisticsobjdef_columns(oid)", func(*describer, catalog.OID, []types.Value) string { return "" })
	ofFunction("pg_get_functiondef", func(d *describer, f *catalog.Function) types.Value { return text(d.routine(f)) })
	ofFunction("pg_get_function_arguments", func(d *describer, f *catalog.Function) types.Value { return text(d.arguments(f, "iobv", true)) })
	ofFunction("pg_get_function_identity_arguments", func(d *describer, f *catalog.Function) types.Value { return text(d.arguments(f, "iobv", false)) })
	ofFunction("pg_get_function_result", func(d *describer, f *catalog.Function) types.Value { return optional(d.result(f)) })
	ofFunction("pg_get_function_sqlbody", func(_ *describer, f *catalog.Function) types.Value { return optional(sqlBody(f)) })
}

func indexDefinition(d *describer, id catalog.OID, args []types.Value) string {
	_, x := d.view.IndexByOID(id)
	if x == nil {
		return ""
	}
	keys := slices.Concat(x.Keys, each(x.Include, func(num int) catalog.IndexKey { return catalog.IndexKey{Column: num} }))
	switch place := int(args[1].Int()); {
	case place == 0:
		return d.index(x)
	case place < 0 || place > len(keys):
		return ""
	default:
		return d.keyValue(keys[place-1])
	}
}
