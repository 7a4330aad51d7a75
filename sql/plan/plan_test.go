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
