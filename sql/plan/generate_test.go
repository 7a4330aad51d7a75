package plan_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
)

// A generator writes schemas, data and statements from a seed. No statement can fail for its
// data, and none has an answer that depends on the plan.
type generator struct {
	*rand.Rand
	// literals chooses the integers, so that one shape of statement can be written with others.
	literals *rand.Rand
	// large is set for tables of several pages, on which statements must be simple.
	large bool
	names int
}

const tables = 4

// everyColumn stands for *, as a table whose rows expire has one more.
const everyColumn = "id, a, b, c, s, v, e, n, f, r, d, w, t, p"

// A column is an expression that a statement can use. Any two of a kind can be compared. Only the kinds int and text are computed with.
type column struct{ name, kind string }

var (
	tableColumns = []column{
		{"id", "int"}, {"a", "int"}, {"b", "int"}, {"c", "int"}, {"s", "text"}, {"v", "text"},
		{"e", "wide"}, {"n", "wide"}, {"f", "wide"}, {"r", "wide"}, {"d", "moment"}, {"w", "moment"}, {"t", "moment"}, {"p", "padded"},
	}
	columnTypes = strings.Split("int NOT NULL,int,int8,int2,text,varchar(4),int8,numeric,float8,float4,date,timestamp,timestamptz,char(3)", ",")

	words = strings.Split("'','a','a ','ab','B','b','é',NULL::text", ",")
	// New York skips 02:30 on the first of these days.
	moments = strings.Split("'2024-03-10','2024-03-10 02:30','2024-03-10 03:15','2024-03-11','2024-03-09 23:59:59.999999','infinity','-infinity',NULL", ",")
	stored  = map[string][]string{
		"s": words, "v": words, "p": words, "d": moments, "w": moments, "t": moments,
		"e": strings.Split("0,1,2,-9223372036854775808,9223372036854775807,2147483648,NULL", ","),
		"n": strings.Split("0,1,1.5,0.1,-1e30,9223372036854775808,'NaN','Infinity',NULL", ","),
		"f": strings.Split("0,1,1.5,0.1,1e300,'NaN','-Infinity',NULL", ","),
		"r": strings.Split("0,1,1.5,0.1,3e38,'NaN','Infinity',NULL", ","),
	}
	// extremes are compared with columns, which many of them do not fit.
	extremes = strings.Split("32767,-32769,2147483648,-9223372036854775808,9223372036854775808,1.5,2.0,0.1,2.5::float8,0.1::float8,0.1::float4,"+
		"1e300::float8,'NaN'::float8,'NaN'::numeric,'-0'::float8,NULL::int,3::int8,1::int2", ",")
)

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) bySize(small, large int) int {
	if g.large {
		return large
	}
	return small
}

// number returns an integer between the marks that render looks for.
func (g *generator) number() string {
	if g.oneIn(7) {
		return "NULL::int"
	}
	return fmt.Sprintf("(«%d»)", g.literals.IntN(g.bySize(8, 400))-2)
}

var marked = regexp.MustCompile(`«(.*?)»`)

// render returns a statement with its integers as literals, or else as parameters.
func render(statement string, parameters bool) (sql string, args [][]byte) {
	sql = marked.ReplaceAllStringFunc(statement, func(mark string) string {
		literal := strings.Trim(mark, "«»")
		if !parameters {
			return literal
		}
		args = append(args, []byte(literal))
		return fmt.Sprintf("$%d::int", len(args))
	})
	return sql, args
}

func (g *generator) row(id int) string {
	values := []string{fmt.Sprint(id), g.number(), g.number(), g.number()}
	for _, c := range tableColumns[len(values):] {
		values = append(values, g.pick(stored[c.name]...))
	}
	return "(" + strings.Join(values, ", ") + ")"
}

// schema returns the statements that make the tables, and those that add their indexes.
func (g *generator) schema() (data, indexes string) {
	var definitions []string
	for i, c := range tableColumns {
		definitions = append(definitions, c.name+" "+columnTypes[i])
	}
	for t := range tables {
		var rows []string
		for id := range g.bySize(1, 400) + g.IntN(g.bySize(14, 500)) {
			rows = append(rows, g.row(id))
		}
		data += fmt.Sprintf("CREATE TABLE t%d (%s); INSERT INTO t%[1]d VALUES %[3]s;", t, strings.Join(definitions, ", "), strings.Join(rows, ", "))
		indexes += fmt.Sprintf(g.pick("ALTER TABLE t%d ADD PRIMARY KEY (id);", "ALTER TABLE t%d ADD PRIMARY KEY (id);", "CREATE UNIQUE INDEX ON t%d (a DESC, id);"), t)
		for range 5 {
			var keys []string
			for _, i := range g.Perm([]int{6, 6, len(tableColumns)}[g.IntN(3)])[:1+g.IntN(3)] {
				keys = append(keys, tableColumns[i].name+g.pick("", "", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"))
			}
			indexes += fmt.Sprintf("CREATE INDEX ON t%d (%s)%s;", t, strings.Join(keys, ", "), g.pick("", "", "", "", " WHERE a IS NOT NULL", " WHERE b > 1"))
		}
	}
	data, _ = render(data, false)
	return data, indexes
}

// layouts returns statements that shard and interleave the tables, add indexes, and give some tables rows that have expired.
func (g *generator) layouts(indexes string) (sql string) {
	shards := func() string { return fmt.Sprintf("(hash_shards = %d)", 2+g.IntN(4)) }
	for t, option := range []string{g.pick("(fillfactor = 50)", shards()), "(interleave_in = t0)", g.pick("(interleave_in = t0)", "(interleave_in = t1)"), shards()} {
		sql += fmt.Sprintf("ALTER TABLE t%d SET %s;", t, option)
	}
	for _, t := range g.Perm(tables) {
		sql += fmt.Sprintf("ALTER TABLE t%d ADD PRIMARY KEY (id);", t)
	}
	for _, index := range regexp.MustCompile(`(CREATE [^)]*\))([^;]*;)`).FindAllStringSubmatch(indexes, -1) {
		sql += index[1] + g.pick("", " WITH "+shards()) + index[2]
	}
	for _, t := range g.Perm(tables)[:2] {
		// Their ids are those of rows that are inserted later.
		sql += fmt.Sprintf(`ALTER TABLE t%d ADD until timestamptz, SET (expire_at = until);
			INSERT INTO t%[1]d (id, a, b, c, s, until) SELECT n, n, 2, 1, 'a', now() FROM generate_series(-3, 14) n ON CONFLICT DO NOTHING;`, t)
	}
	return sql
}

func (g *generator) column(scope []column, kind string) string {
	fitting := slices.DeleteFunc(slices.Clone(scope), func(c column) bool { return c.kind != kind })
	if len(fitting) == 0 {
		return g.constant(kind)
	}
	return fitting[g.IntN(len(fitting))].name
}

func (g *generator) constant(kind string) string {
	switch kind {
	case "text":
		return g.pick(words...) + "::text"
	case "padded":
		return g.pick(words...) + g.pick("::char(2)", "::bpchar")
	case "wide":
		return "(" + g.pick(extremes...) + ")"
	case "moment":
		if g.oneIn(10) {
			return "'5000000-01-01'::date"
		}
		return g.pick(moments...) + g.pick("::date", "::timestamp", "::timestamptz")
	}
	return g.number()
}

func (g *generator) kind() string {
	return g.pick("int", "int", "int", "int", "int", "int", "text", "text", "wide", "moment", g.pick("padded", "int"))
}

func (g *generator) value(scope []column, kind string, depth int) string {
	inner := func() string { return g.value(scope, kind, depth-1) }
	switch choice := g.IntN(14); {
	case choice == 0:
		return g.constant(kind)
	case depth <= 0 || choice > 5 || kind != "int" && kind != "text":
		return g.column(scope, kind)
	case choice == 1:
		return fmt.Sprintf("%s(%s, %s)", g.pick("coalesce", "nullif", "greatest"), inner(), inner())
	case choice == 2:
		return fmt.Sprintf("CASE WHEN %s THEN %s ELSE %s END", g.condition(scope, depth-1), inner(), inner())
	case choice == 3:
		from, own := g.source(scope, depth-1)
		return g.scalar(scope, own, from, kind, depth-1)
	case kind == "text":
		return fmt.Sprintf("(%s || %s)", inner(), inner())
	}
	return fmt.Sprintf("(%s %s %s)", inner(), g.pick("+", "-"), inner())
}

func (g *generator) scalar(outer, own []column, from, kind string, depth int) string {
	aggregate := g.pick("min(%s)", "max(%s)", "count(%s)::int", "sum(%s)::int + 1", "count(DISTINCT %s)::int")
	if kind != "int" {
		aggregate = g.pick("min(%s)", "max(%s)")
	}
	return fmt.Sprintf("(SELECT "+aggregate+" FROM %s WHERE %s)", g.column(own, kind), from, g.link(own, outer, depth))
}

// link is a condition that mostly ties two scopes together by an equality.
func (g *generator) link(left, right []column, depth int) string {
	kind, both := g.kind(), slices.Concat(left, right)
	equality := g.column(left, kind) + " = " + g.column(right, kind)
	switch g.IntN(5) {
	case 0:
		return g.condition(both, depth)
	case 1, 2:
		return equality + " AND " + g.condition(both, depth)
	}
	return equality
}

func (g *generator) condition(scope []column, depth int) string {
	kind, test := g.kind(), g.pick("=", "=", "<", "<=", ">", ">=", "<>")
	value := func() string { return g.value(scope, kind, depth-1) }
	choice := g.IntN(17)
	if depth <= 0 {
		choice = g.IntN(9)
	}
	switch choice {
	case 0:
		return g.column(scope, "int") + " " + test + " " + g.pick(extremes...)
	case 1, 2:
		return g.column(scope, kind) + " " + test + " " + g.constant(kind)
	case 3:
		return value() + " " + g.pick(test, test, "IS DISTINCT FROM") + " " + value()
	case 4:
		return value() + g.pick(" IS NULL", " IS NOT NULL")
	case 5:
		if kind == "moment" {
			kind = "int" // A list is cast to one type, which a moment may not fit.
		}
		return fmt.Sprintf("%s %sIN (%s, %s, %s)", value(), g.pick("", "", "NOT "), g.constant(kind), g.constant(kind), g.constant(kind))
	case 6:
		return fmt.Sprintf("%s BETWEEN %s AND %s", value(), g.constant(kind), value())
	case 7:
		return fmt.Sprintf("(%s, %s) %s (%s, %s)", value(), value(), test, g.constant(kind), g.constant(kind))
	case 8:
		return g.column(scope, "text") + g.pick(" LIKE "+g.pick("'a%'", "'_'", "'ab'", "'é%'"), " ^@ 'a'", " ~ "+g.pick("'^a'", "'^ab?'", "'^a|b'", "'^b*a'", "'^ab{0}$'"))
	case 9, 10, 11, 12:
		return fmt.Sprintf("%s(%s %s %s)", g.pick("", "", "", "NOT "), g.condition(scope, depth-1), g.pick("AND", "AND", "OR"), g.condition(scope, depth-1))
	}
	return g.overSubquery(scope, depth)
}

func (g *generator) overSubquery(scope []column, depth int) string {
	kind, test := g.kind(), g.pick("=", "=", "<", ">=", "<>")
	value := func() string { return g.value(scope, kind, depth-1) }
	from, own := g.source(scope, depth-1)
	switch g.IntN(4) {
	case 0:
		return g.value(scope, "int", 0) + " " + test + " " + g.scalar(scope, own, from, "int", depth-1)
	case 1:
		return fmt.Sprintf("%sEXISTS (SELECT 1 FROM %s WHERE %s%s)", g.pick("", "NOT "), from, g.link(own, scope, depth-1), g.pick("", "", " ORDER BY 1 LIMIT 1", " LIMIT 0"))
	case 2:
		return fmt.Sprintf("%s %sIN (SELECT %s FROM %s WHERE %s)", value(), g.pick("", "", "NOT "), g.column(own, kind), from, g.condition(own, depth-1))
	}
	return fmt.Sprintf("%s %s %s (SELECT %s FROM %s WHERE %s)", value(), test, g.pick("ANY", "ALL"), g.column(own, kind), from, g.link(own, scope, depth-1))
}

func (g *generator) alias(columns []column) (string, []column) {
	g.names++
	name := fmt.Sprint("r", g.names)
	qualified := slices.Clone(columns)
	for i := range qualified {
		qualified[i].name = name + "." + qualified[i].name
	}
	return name, qualified
}

func (g *generator) table() string { return fmt.Sprint("t", g.IntN(tables)) }

var resultColumns = []column{{"x", "int"}, {"y", "int"}, {"z", "text"}}

// source returns an element of FROM, which may use outer columns, and its own columns.
func (g *generator) source(outer []column, depth int) (string, []column) {
	choice := g.IntN(6)
	if depth <= 0 || choice < 2 {
		name, own := g.alias(tableColumns)
		return g.table() + " " + name, own
	}
	if choice == 2 {
		name, own := g.alias(resultColumns)
		return fmt.Sprintf("(%s) %s (x, y, z)", g.query(outer, depth-1), name), own
	}
	left, leftColumns := g.source(outer, depth-1)
	if g.oneIn(6) {
		name, own := g.alias(resultColumns)
		return fmt.Sprintf("(%s %s LATERAL (%s) %s (x, y, z) ON %s)", left, g.pick("JOIN", "LEFT JOIN"), g.query(slices.Concat(outer, leftColumns), depth-1), name,
			g.pick("true", g.link(leftColumns, own, 0))), slices.Concat(leftColumns, own)
	}
	right, rightColumns := g.source(outer, depth-1)
	kind, on := g.pick("JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"), g.link(leftColumns, rightColumns, depth-1)
	if kind == "FULL JOIN" {
		on = g.column(leftColumns, "int") + " = " + g.column(rightColumns, "int")
	}
	return fmt.Sprintf("(%s %s %s ON %s)", left, kind, right, on), slices.Concat(leftColumns, rightColumns)
}

// query returns one with the kinds of resultColumns.
func (g *generator) query(outer []column, depth int) string {
	if depth > 0 && g.oneIn(8) {
		return fmt.Sprintf("(%s) %s%s (%s)", g.query(outer, depth-1), g.pick("UNION", "UNION", "INTERSECT", "EXCEPT"), g.pick("", " ALL"), g.query(outer, depth-1))
	}
	with := ""
	from, own := g.source(outer, depth)
	if depth > 0 && g.oneIn(10) {
		name, columns := g.alias(resultColumns)
		with = fmt.Sprintf("WITH %s (x, y, z) AS %s(%s) ", name, g.pick("", "MATERIALIZED "), g.query(outer, depth-1))
		from, own = from+" JOIN "+name+" ON "+g.link(own, columns, 0), slices.Concat(own, columns)
	}
	scope := slices.Concat(own, own, outer)
	if len(outer) > 0 && g.oneIn(2) {
		from += " WHERE " + g.link(own, outer, depth)
	} else if !g.oneIn(4) {
		from += " WHERE " + g.condition(scope, depth)
	}
	x, y, z := g.value(scope, "int", depth), g.value(scope, "int", 0), g.value(scope, "text", depth-1)
	key, operand := g.column(own, "int"), g.column(own, "int")
	switch g.IntN(9) {
	case 0:
		x, y, z = key, fmt.Sprintf("%s(%s%s)::int", g.pick("count", "sum", "min"), g.pick("", "DISTINCT "), operand), "max("+g.column(own, "text")+")"
		from += fmt.Sprintf(g.pick(" GROUP BY %s", " GROUP BY %s HAVING count(*) > 1", " GROUP BY ROLLUP (%s)"), key)
	case 1:
		x, y, z = g.pick("min", "max", "count")+"("+operand+")", "0", "''::text"
	case 2:
		y = fmt.Sprintf("(%s OVER (PARTITION BY %s ORDER BY %s %s))::int", g.pick("rank()", "count(*)", "sum("+operand+")"), key, g.column(own, "int"),
			g.pick("", "DESC", "RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING", "GROUPS 1 PRECEDING EXCLUDE GROUP"))
	case 3:
		x = "DISTINCT " + x
	case 4:
		from += fmt.Sprintf(" ORDER BY 2%s, 1, 3 LIMIT %d OFFSET %d", g.direction(), g.IntN(5), g.IntN(2))
	}
	return fmt.Sprintf("%sSELECT %s, %s, %s FROM %s", with, x, y, z, from)
}

func (g *generator) direction() string {
	return g.pick("", "", " DESC", " NULLS FIRST", " DESC NULLS LAST")
}

// change returns a statement that writes. The tables keep about their size, and their variety.
func (g *generator) change() string {
	name, own := g.alias(tableColumns)
	table := g.table()
	if g.oneIn(2) {
		id := g.IntN(14)
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d RETURNING "+everyColumn+"; INSERT INTO %[1]s VALUES %[3]s", table, id, g.row(id))
	}
	return fmt.Sprintf("UPDATE %s %s SET %s = coalesce(%s + id, id) %% %d, s = %s WHERE id %% 3 = %d AND %s RETURNING "+everyColumn, table, name, g.pick("a", "b", "c"),
		g.value(own, "int", 0), g.bySize(6, 400), g.pick(words...), g.IntN(3), g.condition(own, g.bySize(2, 0)))
}

// pairing returns a query that brings two tables together by an equality.
func (g *generator) pairing() string {
	left, outer := g.source(nil, 0)
	right, inner := g.source(nil, 0)
	on := g.column(outer, "int") + " = " + g.column(inner, "int") + g.pick("", " AND "+g.condition(inner, 0), " AND "+g.condition(slices.Concat(outer, inner), 0))
	where, key := g.pick("true", "true", g.condition(outer, 0)), g.column(outer, "int")
	switch g.IntN(5) {
	case 0:
		where += fmt.Sprintf(" AND %sEXISTS (SELECT FROM %s WHERE %s)", g.pick("", "NOT "), right, on)
	case 1:
		where += fmt.Sprintf(" AND %s < (SELECT sum(%s) FROM %s WHERE %s)", key, g.column(inner, "int"), right, on)
	case 2:
		where += fmt.Sprintf(" AND %s IN (SELECT %s FROM %s WHERE %s)", key, g.column(inner, "int"), right, g.condition(inner, 0))
	default:
		left, outer = left+g.pick(" JOIN ", " JOIN ", " LEFT JOIN ")+right+" ON "+on, slices.Concat(outer, inner)
	}
	if g.oneIn(3) {
		return fmt.Sprintf("SELECT %s, count(*), sum(%s), max(%s) FROM %s WHERE %s GROUP BY 1", key, g.column(outer, "int"), g.column(outer, "text"), left, where)
	}
	return fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s", key, g.column(outer, "text"), left, where)
}

// selection returns a query, and whether the order of its rows is fixed.
func (g *generator) selection() (sql string, ordered bool) {
	g.names = 0
	name, own := g.alias(tableColumns)
	switch choice := g.IntN(24); {
	case choice >= 20:
		return g.firstRows(name, own), true
	case choice >= 5 && (g.large || choice < 8):
		return g.pairing(), false
	case choice < 5:
		keys := g.column(own, g.kind()) + g.direction() + ", " + g.column(own, g.kind()) + g.direction()
		selected := strings.NewReplacer(" DESC", "", " NULLS FIRST", "", " NULLS LAST", "").Replace(keys)
		from := g.table() + " " + name
		if g.oneIn(3) && !g.large {
			other, columns := g.source(nil, 0)
			from += g.pick(" JOIN ", " LEFT JOIN ") + other + " ON " + g.link(own, columns, 0)
		}
		if g.oneIn(2) {
			keys, selected = keys[:strings.Index(keys, ",")], selected[:strings.Index(selected, ",")]
		}
		return fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s%s", selected, from, g.condition(own, g.bySize(1, 0)), keys, g.pick("", " LIMIT 3")), true
	}
	return g.query(nil, 1+g.IntN(2)), false
}

// firstRows returns a query that needs only the first of its rows in some order.
func (g *generator) firstRows(name string, own []column) string {
	from, where := g.table()+" "+name, g.pick("true", g.condition(own, 0))
	x, y, id := g.column(own, "int"), g.column(own, "int"), own[0].name
	if g.oneIn(3) {
		other, columns := g.source(nil, 0)
		from, id = from+g.pick(" JOIN ", " LEFT JOIN ")+other+" ON "+g.column(own, "int")+" = "+columns[0].name, id+", "+columns[0].name
		y = g.pick(y, g.column(columns, "int"))
	}
	from += " WHERE " + where
	first, second, test := g.direction(), g.direction(), g.pick("<", "<=", ">", ">=")
	limit := fmt.Sprintf(" ORDER BY 1%s, 2%s LIMIT %d OFFSET %d", first, second, 1+g.IntN(6), g.IntN(2))
	switch g.IntN(8) {
	case 0:
		return fmt.Sprintf("SELECT %s, %s FROM %s", x, g.pick(y, own[0].name), from) + limit
	case 1:
		return fmt.Sprintf("SELECT %s, %s FROM %s AND (%[1]s, %[2]s) %[4]s (%s, %s)", x, y, from, test, g.number(), g.number()) + limit
	case 2:
		return fmt.Sprintf("SELECT %s, sum(%s) FROM %s GROUP BY 1%s", x, y, from, g.pick("", ", "+y)) + limit
	case 3:
		return fmt.Sprintf("SELECT DISTINCT ON (%s) %[1]s, %s FROM %s", x, y, from) + limit
	case 4:
		return fmt.Sprintf("SELECT %s, %s FROM %s UNION ALL SELECT a, id FROM %s", x, y, from, g.table()) + limit
	case 5:
		return fmt.Sprintf("SELECT min(%s), max(%s), max(%[1]s) FROM %[3]s", x, y, from)
	case 6:
		return fmt.Sprintf("SELECT * FROM (SELECT %s, row_number() OVER (ORDER BY %[1]s%s) n FROM %s) s WHERE n %s %s ORDER BY n", x, first, from, test, g.number())
	}
	call := fmt.Sprintf(g.pick("sum(%s)", "lag(%s)", "lead(%s, 2)", "last_value(%s)"), y)
	return fmt.Sprintf("SELECT %s, %s OVER (ORDER BY %[1]s%[3]s, %s, %s) FROM %s", x, call, first, id, y, from) + limit
}
