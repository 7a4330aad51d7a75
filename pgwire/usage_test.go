package pgwire_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestStatementsAreAddedUpOverNodesAndProtocols(t *testing.T) {
	c := testcluster.New(t, 2)
	_, url := sqltest.Serve(t, c.DB(0), nil)
	_, otherURL := sqltest.Serve(t, c.DB(1), nil)
	conn, other := sqltest.Connect(t, url), sqltest.Connect(t, otherURL)
	conn.Run("CREATE EXTENSION pg_stat_statements; CREATE TABLE t (n int); CREATE ROLE ann LOGIN PASSWORD 'hers'")
	conn.Run("INSERT INTO t VALUES (1); SELECT pg_sleep(0.05); INSERT   INTO t VALUES (2) -- again")
	batch := new(pgx.Batch)
	for n := range 3 {
		batch.Queue("INSERT INTO t VALUES ($1)", n)
	}
	if err := other.SendBatch(t.Context(), batch).Close(); err != nil {
		t.Fatal(err)
	}
	other.Try("INSERT INTO t VALUES ('fails')")
	const inserts = "SELECT query, calls, rows FROM pg_stat_statements WHERE query LIKE 'INSERT%'"
	other.Want(inserts, "INSERT INTO t VALUES ($1)|5|5")
	other.Want("SELECT min_exec_time >= 50, min_exec_time = total_exec_time FROM pg_stat_statements WHERE query LIKE '%sleep%'", "t|t")

	ann := sqltest.Connect(t, strings.Replace(url, "postgres:"+sqltest.Password, "ann:hers", 1))
	ann.Want("SELECT DISTINCT query, queryid IS NULL FROM pg_stat_statements", "<insufficient privilege>|t")
	for _, refused := range []string{"SELECT pg_stat_statements_reset()", "TABLE t", "SET log_min_duration_statement = 0"} {
		if code := ann.Try(refused); code != "42501" {
			t.Errorf("%s: %q", refused, code)
		}
	}
	ann.Run("ALTER ROLE ann PASSWORD 'newer'")
	other.Want("SELECT query FROM pg_stat_activity WHERE usename = 'ann'", "ALTER ROLE ann PASSWORD $1")

	conn.Run("INSERT INTO t VALUES (8)")
	other.Run("SELECT pg_stat_statements_reset()")
	conn.Run("INSERT INTO t VALUES (9)")
	other.Want(inserts, "INSERT INTO t VALUES ($1)|1|1")
}
