package mysql

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

// A key is an index or a constraint.
type key struct {
	line int
	*ast.Constraint
}

func beginsKey(p phrase) bool {
	return p.at(0).isAny("PRIMARY", "KEY", "INDEX", "UNIQUE", "CONSTRAINT", "FOREIGN", "CHECK", "FULLTEXT", "SPATIAL") ||
		p.begins("PERIOD", "FOR") || p.begins("VECTOR", "KEY")
}

func (m *importer) addKey(t *table, p phrase) {
	if p[len(p)-1].is("IGNORED") { // MariaDB's word for INVISIBLE
		p = p[:len(p)-1]
	}
	parsed, err := m.grammar.element(p)
	if err != nil || len(parsed.Constraints) == 0 || parsed.Constraints[0].Tp == ast.ConstraintFulltext {
		m.note(p[0].line, "%s of %q", p.excerpt(), t.name)
		return
	}
	t.keys = append(t.keys, key{p[0].line, parsed.Constraints[0]})
}

func columnName(part *ast.IndexPartSpecification) string {
	if part.Column == nil {
		return ""
	}
	return part.Column.Name.L
}

func columnList(parts []*ast.IndexPartSpecification) string {
	return joinMap(parts, func(part *ast.IndexPartSpecification) string { return quoteName(columnName(part)) })
}

func (k key) title(noun string, t *table) string {
	if k.Name == "" {
		return fmt.Sprintf("an unnamed %s of %q", noun, t.name)
	}
	return fmt.Sprintf("the %s %q of %q", noun, k.Name, t.name)
}

// add returns the beginning of the action that adds a constraint. The server names one that has no name.
// In MySQL a unique key, a check and a foreign key may all have the same.
func (k key) add(t *table) string {
	if k.Name == "" {
		return "ADD "
	}
	return "ADD CONSTRAINT " + quoteName(t.constraints.claim(strings.ToLower(k.Name), "")) + " "
}

// finish adds all that is cheaper, or only possible, once every table has its rows.
func (m *importer) finish(ctx context.Context) error {
	if err := m.alignTypes(ctx); err != nil {
		return err
	}
	for _, step := range []func(context.Context, *table, key) error{m.addIndex, m.addCheck, m.addForeignKey} {
		for _, t := range m.tables {
			m.progress(fmt.Sprintf("adding the keys of %q", t.name))
			for _, k := range t.keys {
				if err := step(ctx, t, k); err != nil {
					return atLine(k.line, err)
				}
			}
		}
	}
	for _, t := range m.tables {
		if err := m.exec(ctx, append(t.counters(), m.triggers(t)...)...); err != nil {
			return atLine(t.line, err)
		}
	}
	return nil
}

func (m *importer) addIndex(ctx context.Context, t *table, k key) error {
	unique := slices.Contains([]ast.ConstraintType{ast.ConstraintPrimaryKey, ast.ConstraintUniq, ast.ConstraintUniqKey, ast.ConstraintUniqIndex}, k.Tp)
	if !unique && k.Tp != ast.ConstraintKey && k.Tp != ast.ConstraintIndex {
		return nil
	}
	parts, plain, descends := make([]string, len(k.Keys)), true, false
	for i, part := range k.Keys {
		c, ok := t.column(columnName(part)), true
		switch parts[i] = quoteName(columnName(part)); {
		case part.Expr != nil:
			parts[i], ok = t.translate(part.Expr)
			parts[i], plain = "("+parts[i]+")", false
		// Queries can use an index of the whole value, so a prefix stays only where it matters or the value may be too long.
		case part.Length > 0 && c != nil && (unique || !strings.HasPrefix(c.typ, "varchar")):
			parts[i], plain = fmt.Sprintf("substr(%s, 1, %d)", parts[i], part.Length), false
		}
		if !ok {
			m.note(k.line, "%s: its expression has no translation", k.title("index", t))
			return nil
		}
		if part.Desc {
			parts[i], descends = parts[i]+" DESC", true
		}
	}
	if k.Tp == ast.ConstraintPrimaryKey {
		if !t.keyed {
			if err := m.exec(ctx, t.alter("ADD PRIMARY KEY ("+columnList(k.Keys)+")")); err != nil {
				return err
			}
		}
		if plain {
			return nil
		}
	}
	// In MySQL each table has its own names for indexes.
	name := cmp.Or(strings.ToLower(k.Name), columnName(k.Keys[0]))
	if !strings.Contains(name, t.name) || name == t.name {
		name = t.name + "_" + name
	}
	name, list := m.taken.claim(name, ""), "("+strings.Join(parts, ", ")+")"
	sql := "INDEX " + quoteName(name) + " ON " + quoteName(t.name) + " " + list
	switch {
	case unique && plain && !descends:
		t.constraints[name] = true
		return m.exec(ctx, t.alter("ADD CONSTRAINT "+quoteName(name)+" UNIQUE "+list))
	case unique:
		sql = "UNIQUE " + sql
	}
	return m.attempt(ctx, attempt{k.line, k.title("index", t), "CREATE " + sql})
}

func (m *importer) addCheck(ctx context.Context, t *table, k key) error {
	if k.Tp != ast.ConstraintCheck {
		return nil
	}
	switch sql, ok := t.translate(k.Expr); {
	case !k.Enforced:
		m.note(k.line, "%s: it is not enforced", k.title("check", t))
	case !ok:
		m.note(k.line, "%s: its expression has no translation", k.title("check", t))
	default:
		return m.attempt(ctx, attempt{k.line, k.title("check", t), t.alter(k.add(t) + "CHECK (" + sql + ")")})
	}
	return nil
}

// parentOf returns the table that a key refers to, if it is a foreign key and the dump has that table.
func (m *importer) parentOf(k key) *table {
	if k.Tp != ast.ConstraintForeignKey || k.Refer.Table.Schema.O != "" && k.Refer.Table.Schema.O != m.database {
		return nil
	}
	return m.byName[k.Refer.Table.Name.L]
}

// alignTypes gives a column the type of the one that it refers to, where they have parted: each enum
// has a type of its own, and an unsigned bigint stays a bigint only if it counts.
func (m *importer) alignTypes(ctx context.Context) error {
	for range m.tables { // A column may refer to one that has yet to change.
		changed := false
		for _, t := range m.tables {
			for _, k := range t.keys {
				parent := m.parentOf(k)
				for i := 0; parent != nil && i < min(len(k.Keys), len(k.Refer.IndexPartSpecifications)); i++ {
					c, target := t.column(columnName(k.Keys[i])), parent.column(columnName(k.Refer.IndexPartSpecifications[i]))
					if c == nil || target == nil || c.typ == target.typ || c.family != labels && (c.typ != unsignedBigint || target.typ != "bigint") {
						continue
					}
					if err := m.retype(ctx, t, c, target.typ); err != nil {
						return atLine(k.line, err)
					}
					changed = changed || c.typ == target.typ
				}
			}
		}
		if !changed {
			break
		}
	}
	return nil
}

// retype does nothing if the server refuses. It will then refuse the key too, which is listed.
func (m *importer) retype(ctx context.Context, t *table, c *column, typ string) error {
	action := fmt.Sprintf("ALTER %s DROP DEFAULT, ALTER %[1]s TYPE %s USING %[1]s::text::%[2]s", quoteName(c.name), typ)
	if c.initial != "" {
		action += ", ALTER " + quoteName(c.name) + " SET DEFAULT " + c.initial
	}
	refusal, err := m.try(ctx, t.alter(action))
	if refusal != nil || err != nil {
		return err
	}
	if c.family == labels && c.typ != "text" {
		_, err = m.try(ctx, "DROP TYPE "+c.typ) // Another column may use it by now.
	}
	c.typ = typ
	return err
}

func (m *importer) addForeignKey(ctx context.Context, t *table, k key) error {
	if k.Tp != ast.ConstraintForeignKey {
		return nil
	}
	title, parent := k.title("foreign key", t), m.parentOf(k)
	if parent == nil {
		m.note(k.line, "%s: the table %q is not in the dump", title, k.Refer.Table.Name.O)
		return nil
	}
	sql := t.alter(k.add(t) + "FOREIGN KEY (" + columnList(k.Keys) + ") REFERENCES " + quoteName(parent.name))
	if len(k.Refer.IndexPartSpecifications) > 0 {
		sql += " (" + columnList(k.Refer.IndexPartSpecifications) + ")"
	}
	if action := k.Refer.OnDelete.ReferOpt; action != ast.ReferOptionNoOption {
		sql += " ON DELETE " + action.String()
	}
	if action := k.Refer.OnUpdate.ReferOpt; action != ast.ReferOptionNoOption {
		sql += " ON UPDATE " + action.String()
	}
	refusal, err := m.try(ctx, sql)
	switch {
	case refusal == nil:
	case refusal.Code == foreignKeyViolation:
		// MySQL too keeps such rows, and checks only those that change.
		m.note(k.line, "%s is NOT VALID, as the dump has rows that break it: %q", title, refusal.Detail)
		return m.exec(ctx, sql+" NOT VALID")
	default:
		m.note(k.line, "%s: %s", title, printable(refusal.Message))
	}
	return err
}

// counters returns what makes the identity column go on from where MySQL's was.
func (t *table) counters() (statements []string) {
	for _, c := range t.columns {
		if c.counts {
			statements = append(statements, fmt.Sprintf(
				"SELECT setval(pg_get_serial_sequence(%s, %s), n) FROM (SELECT greatest(max(%s), %d) AS n FROM %s) last WHERE n > 0",
				quoteText(quoteName(t.name)), quoteText(clip(c.name, maxNameSize)), quoteName(c.name), min(max(t.nextID, 1)-1, math.MaxInt64), quoteName(t.name)))
		}
	}
	return statements
}

// triggers returns what does the work of ON UPDATE CURRENT_TIMESTAMP: if a row changes, and such a column does not, it is set.
func (m *importer) triggers(t *table) []string {
	if len(t.touched) == 0 {
		return nil
	}
	given := slices.DeleteFunc(slices.Clone(t.columns), func(c *column) bool { return c.computed != "" })
	row := func(which string) string { // As text, since json cannot be compared.
		return "ROW(" + joinMap(given, func(c *column) string { return which + "." + quoteName(c.name) }) + ")::text"
	}
	body := "BEGIN\n  IF " + row("NEW") + " = " + row("OLD") + " THEN RETURN NEW; END IF;\n"
	for _, c := range t.touched {
		body += fmt.Sprintf("  IF NEW.%s IS NOT DISTINCT FROM OLD.%[1]s THEN NEW.%[1]s := now(); END IF;\n", quoteName(c.name))
	}
	name := quoteName(m.taken.claim(t.name, "_on_update"))
	return []string{
		"CREATE FUNCTION " + name + "() RETURNS trigger LANGUAGE plpgsql AS " + quoteText(body+"  RETURN NEW;\nEND"),
		"CREATE TRIGGER on_update BEFORE UPDATE ON " + quoteName(t.name) + " FOR EACH ROW EXECUTE FUNCTION " + name + "()",
	}
}
