package plan_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestSixtyTables(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run("CREATE TABLE t (id int PRIMARY KEY, next int); INSERT INTO t SELECT g, g + 1 FROM generate_series(0, 9999) g; ANALYZE t")
	from, where := []string{"t t0"}, []string{"t0.id = 7"}
	for i := 1; i < 60; i++ {
		// Written in this order, the first joins would be cross joins.
		from, where = append(from, fmt.Sprintf("t t%d", i*7%60)), append(where, fmt.Sprintf("t%d.id = t%d.next", i, i-1))
	}
	sql := "SELECT t59.id FROM " + strings.Join(from, ", ") + " WHERE " + strings.Join(where, " AND ")
	c.Want(sql, "66")
	if lookups := strings.Count(c.Run("EXPLAIN "+sql), "Lookup Join"); lookups != 59 {
		t.Errorf("the plan has %d look-ups", lookups)
	}
}

func TestStatisticsComeByThemselves(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE TABLE t (id int PRIMARY KEY, flag int, owner int); CREATE INDEX by_flag ON t (flag); CREATE INDEX by_owner ON t (owner);
		INSERT INTO t SELECT g, g % 2, g / 3 FROM generate_series(1, 3000) g`)
	// Without statistics the indexes look alike, and the first is taken.
	for deadline := time.Now().Add(time.Minute); !strings.Contains(c.Run("EXPLAIN SELECT * FROM t WHERE flag = 1 AND owner = 5"), "by_owner"); {
		if time.Sleep(100 * time.Millisecond); time.Now().After(deadline) {
			t.Fatal("the plan did not change")
		}
	}
}

func TestMethodsFitTheQuery(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE TABLE parent (id int PRIMARY KEY, kind int, day date); CREATE TABLE child (parent int, n int, other int, PRIMARY KEY (parent, n));
		INSERT INTO parent SELECT g, g % 100, date '2020-01-01' + g FROM generate_series(1, 12000) g;
		INSERT INTO child SELECT g / 2, g % 2, g % 5000 FROM generate_series(2, 24001) g; CREATE INDEX ON parent (day); ANALYZE`)
	c.Run("SELECT spandrel.split_at('parent', 6000)")
	for _, test := range []struct{ sql, method, want string }{
		{"SELECT count(*) FROM parent JOIN child ON parent = id WHERE kind = 3", "Lookup Join", "240"},
		{"SELECT count(kind) FROM parent JOIN child ON parent = id", "Merge Join", "24000"},
		{"SELECT count(*) FROM parent JOIN child ON other = id WHERE kind = 3", "join keys", "240"},
		{"SELECT count(*) FROM parent WHERE kind = 3 AND EXISTS (SELECT FROM child WHERE parent = id AND other < 100)", "Lookup Semi Join", "5"},
		{"SELECT count(*) FROM parent WHERE NOT EXISTS (SELECT FROM child WHERE other = id)", "Hash Anti Join", "7001"},
		{"SELECT count(*) FROM parent WHERE kind = 3 AND 1 = (SELECT sum(n) FROM child WHERE parent = id)", "Lookup Grouped Join", "120"},
		{"SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM child GROUP BY parent) s", "GroupAggregate", "12000|2"},
		{"SELECT other FROM child GROUP BY other % 2, other ORDER BY 1 LIMIT 1", "HashAggregate", "0"},
		{"SELECT count(*) FROM parent WHERE day < date '2020-01-01' + interval '1 month'", "Index Only Scan using parent_day_idx", "30"},
		{"SELECT count(*) FROM parent WHERE id = 2 OR day < '2020-01-04' OR id = 9000 AND kind = 0", "Bitmap Heap Scan", "3"},
		{"SELECT count(*) FROM child WHERE (parent, n) IN ((1, 0), (7, 1), (7, 2), (1, 0))", "Bitmap Heap Scan", "2"},
		{"SELECT kind FROM parent ORDER BY day DESC LIMIT 1 OFFSET 703", "Backward using parent_day_idx", "97"},
		{"SELECT sum(cardinality(ARRAY(SELECT n FROM child WHERE parent = id))) FROM parent WHERE id BETWEEN (SELECT 5) AND (SELECT 9)", "using child_pkey", "10"},
		{"SELECT max(id) FROM parent", "Index Scan Backward", "12000"},
		{"SELECT min(id), max(day) FROM parent", "Backward using parent_day_idx", "1|2052-11-08"},
		{"SELECT kind FROM parent ORDER BY day DESC, kind LIMIT 1", "Incremental Sort", "0"},
		{"SELECT parent, count(*) FROM child GROUP BY 1 ORDER BY 1 DESC LIMIT 1", "Backward using child_pkey", "12000|2"},
		{"SELECT DISTINCT ON (parent) other FROM child ORDER BY parent, other DESC LIMIT 1", "Incremental Sort", "3"},
		{"SELECT kind FROM (SELECT *, row_number() OVER (ORDER BY day) n FROM parent) s WHERE n = 3", "using parent_day_idx", "3"},
		{"SELECT lead(kind) OVER (ORDER BY day) FROM parent ORDER BY day LIMIT 1", "using parent_day_idx", "2"},
		{"SELECT id FROM parent UNION ALL SELECT parent FROM child ORDER BY 1 DESC LIMIT 1", "Backward using child_pkey", "12000"},
		{"SELECT s.n FROM parent LEFT JOIN (SELECT parent, count(*) n FROM child GROUP BY 1) s ON parent = id WHERE id = 5", "using child_pkey", "2"},
		{"SELECT count(*) FROM child LEFT JOIN parent ON id = parent", "partial aggregate", "24000"},
		{"SELECT sum(twice) FROM parent LEFT JOIN (SELECT parent, 2 * other AS twice FROM child) s ON parent = id WHERE day = '2020-01-03'", "using child_pkey", "18"},
		{"SELECT count(*) FROM parent JOIN (SELECT parent FROM child UNION ALL SELECT id FROM parent) s ON parent = id WHERE day = '2020-01-03'", "using child_pkey", "3"},
		{"SELECT count(n) FROM parent a LEFT JOIN child ON parent = a.id JOIN parent b ON b.kind = a.id WHERE b.id = 5", "using child_pkey", "2"},
		{"SELECT kind FROM parent WHERE EXISTS (SELECT 1 FROM child WHERE other = id AND parent = 5 AND n = 1 LIMIT 1)", "using parent_pkey", "11"},
		{"SELECT count(*) FROM parent a WHERE EXISTS (SELECT FROM child JOIN parent b ON b.id = parent WHERE other = a.id AND b.id = 5)", "Unique", "2"},
		{"SELECT sum(kind) FROM parent", "Ranges: 2", "594000"},
		{"SELECT kind FROM parent WHERE id = 7", "Ranges: 1", "7"},
	} {
		if plan := c.Run("EXPLAIN " + test.sql); !strings.Contains(plan, test.method) {
			t.Errorf("the plan of %s lacks %s:\n%s", test.sql, test.method, plan)
		}
		c.Want(test.sql, test.want)
	}
}

func TestAnInvertedIndexIsLeftAloneIfItCannotNarrow(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE TABLE docs (id int PRIMARY KEY, doc jsonb); INSERT INTO docs SELECT g, jsonb_build_object('n', g) FROM generate_series(1, 5000) g;
		CREATE INDEX by_doc ON docs USING gin (doc); ANALYZE`)
	for condition, want := range map[string]bool{"doc @? '$.n ? (@ == 7)'": true, "doc @? '$.n ? (@ > 7)'": false, "doc @> '{}'": false} {
		if plan := c.Run("EXPLAIN SELECT * FROM docs WHERE id < 1000 AND " + condition); strings.Contains(plan, "by_doc") != want {
			t.Errorf("the plan for %s:\n%s", condition, plan)
		}
	}
}

func TestListsOfParametersInAnOrReachTheirTable(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run("CREATE TABLE a (id int, x int); CREATE TABLE b (id int, y int)")
	plan := c.Run(`EXPLAIN (GENERIC_PLAN) SELECT FROM a JOIN b USING (id) WHERE x IN ($1, $2) AND y = 1 OR x = 7 AND y = 2`)
	if strings.Count(plan, "a.x = ANY") != 2 {
		t.Errorf("only the join tests the list:\n%s", plan)
	}
}

func TestASubqueryOrdersTheRowsOfAJoin(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (a int, n int, PRIMARY KEY (a, n));
		INSERT INTO a SELECT generate_series(1, 3000); INSERT INTO b SELECT id, generate_series(1, 3) FROM a; ANALYZE`)
	c.Want("SELECT id, (SELECT -id FROM a i WHERE i.id = b.n) FROM a JOIN b ON b.a = a.id ORDER BY 1, 2 LIMIT 1", "1|-3")
}

func TestAPreparedStatementIsPlannedForItsValues(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE TABLE t (id int PRIMARY KEY, name text); CREATE INDEX by_name ON t (name);
		INSERT INTO t SELECT g, 'n' || g FROM generate_series(1, 3000) g; ANALYZE`)
	for i, where := range []string{"name LIKE $1", "name ~ ('^' || $1)", "starts_with(name, $1)", "$1::text IS NULL OR name = $1"} {
		if plan := c.Run(fmt.Sprintf("PREPARE p%d AS SELECT * FROM t WHERE %s; EXPLAIN EXECUTE p%[1]d ('n2999')", i, where)); !strings.Contains(plan, "by_name") {
			t.Errorf("%s has the plan\n%s", where, plan)
		}
	}
}

func TestScansReadLittleMoreThanIsWanted(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE TABLE t (id int PRIMARY KEY, a int, b int); CREATE INDEX ON t (a, b); CREATE INDEX ON t (b);
		INSERT INTO t SELECT g, g % 3, g / 2 FROM generate_series(1, 3000) g;
		CREATE TABLE p (a int) PARTITION BY RANGE (a); CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (1000);
		CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (1000) TO (1010); CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (1010) TO (3000);
		CREATE TABLE rest PARTITION OF p DEFAULT; INSERT INTO p SELECT id FROM t; ANALYZE`)
	// A scan counts only the rows that pass its filter, so a division by zero marks one that must not be read.
	scanned := regexp.MustCompile(`Scan .*actual rows=(\d+)`)
	for sql, want := range map[string]string{
		"SELECT id FROM t WHERE 1 / (id - 4) < 2 AND (a, b) > (1, 1400) ORDER BY a, b LIMIT 1": "2803",
		"SELECT id FROM t ORDER BY b DESC, id DESC LIMIT 1":                                    "3000",
		"SELECT id FROM t ORDER BY b, a DESC LIMIT 1 OFFSET 1":                                 "2",
		"SELECT sum(id) FROM t GROUP BY b ORDER BY b LIMIT 1 OFFSET 2":                         "9",
		"SELECT sum(a) OVER (ORDER BY b) FROM t ORDER BY b LIMIT 1 OFFSET 1":                   "3",
		"SELECT count(*) FROM p WHERE 1 / (a - 4) < 2 AND a > 999 AND a < 1010":                "10",
		"SELECT count(*) FROM p WHERE 1 / (a - 4) < 2 AND a IN (1000, 3000, NULL)":             "2",
	} {
		c.Want(sql, want)
		plan := c.Run("EXPLAIN (ANALYZE, TIMING OFF) " + sql)
		if rows := scanned.FindStringSubmatch(plan); rows == nil || len(rows[1]) > 2 {
			t.Errorf("%s read 100 rows or more:\n%s", sql, plan)
		}
	}
}
