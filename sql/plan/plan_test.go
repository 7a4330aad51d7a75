package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestSixtyTables(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run("CREATE TABLE t (id int PRIMARY KEY, next int); INSERT INTO t SELECT g, g + 1 FROM generate_series(0, 99) g")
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
		{"SELECT sum(kind) FROM parent", "Ranges: 2", "594000"},
		{"SELECT kind FROM parent WHERE id = 7", "Ranges: 1", "7"},
	} {
		if plan := c.Run("EXPLAIN " + test.sql); !strings.Contains(plan, test.method) {
			t.Errorf("the plan of %s lacks %s:\n%s", test.sql, test.method, plan)
		}
		c.Want(test.sql, test.want)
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
