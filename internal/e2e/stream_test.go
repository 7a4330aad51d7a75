package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

// TestPostgresSubscribesAndPublishes sends rows to PostgreSQL and, if that can publish, on from there to a second cluster.
func TestPostgresSubscribesAndPublishes(t *testing.T) {
	needPostgres(t)
	first, last := startCluster(t, 1).Nodes[0], startCluster(t, 1).Nodes[0]
	source, middle, target := sqltest.Connect(t, first.URL), sqltest.Connect(t, *postgresURL), sqltest.Connect(t, last.URL)
	for _, c := range []sqltest.Conn{source, middle, target} {
		c.Run("CREATE TABLE relayed (id int PRIMARY KEY, name text UNIQUE, body text, at timestamptz, tags int[])")
	}
	t.Cleanup(func() {
		for _, sql := range []string{"DROP SUBSCRIPTION IF EXISTS relay", "DROP PUBLICATION IF EXISTS relay", "DROP TABLE relayed"} {
			if _, err := middle.Exec(context.Background(), sql); err != nil {
				t.Error(err)
			}
		}
	})
	// PostgreSQL stores the body out of line, and leaves it out of an update that does not change it.
	source.Run(`INSERT INTO relayed SELECT g, 'n' || g, (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i), now(), ARRAY[g, NULL] FROM generate_series(1, 3) g;
		CREATE PUBLICATION relay FOR TABLE relayed WHERE (id < 5000)`)
	middle.Run("CREATE SUBSCRIPTION relay CONNECTION '" + first.URL + "' PUBLICATION relay")
	followers := []sqltest.Conn{middle}
	if config := middle.Config(); middle.Run("SHOW wal_level") == "logical" {
		middle.Run("CREATE PUBLICATION relay FOR TABLE relayed")
		target.Run(fmt.Sprintf("CREATE SUBSCRIPTION relay CONNECTION 'host=%s port=%d dbname=%s user=%s password=''%s''' PUBLICATION relay",
			config.Host, config.Port, middle.Run("SELECT current_database()"), config.User, config.Password))
		defer target.Run("DROP SUBSCRIPTION relay")
		followers = append(followers, target)
	}
	const digest = "SELECT count(*), sum(hashed) FROM (SELECT ('x' || left(md5(concat(id, name, body, extract(epoch FROM at), tags)), 8))::bit(32)::int AS hashed FROM relayed WHERE id < 5000) t"
	agree := func(step string) {
		for _, c := range followers {
			eventually(t, "the rows after "+step, func() bool { return c.Run(digest) == source.Run(digest) })
		}
	}
	agree("the copy")
	middle.Run("UPDATE relayed SET name = name")
	for _, sql := range []string{
		"UPDATE relayed SET name = name || '!'; UPDATE relayed SET name = 'n' || (id % 3 + 1)",
		"UPDATE relayed SET id = id * 2000",
		"TRUNCATE relayed; INSERT INTO relayed (id) SELECT generate_series(1, 6000)",
		"ALTER TABLE relayed ALTER body TYPE text USING nullif(id % 2, 0)",
	} {
		source.Run(sql)
		agree(sql)
	}
}

func TestPgRecvlogicalReadsASlot(t *testing.T) {
	if _, err := exec.LookPath("pg_recvlogical"); err != nil && os.Getenv("CI") == "" {
		t.Skip("pg_recvlogical is not installed")
	}
	n := startCluster(t, 1).Nodes[0]
	receive := func(args ...string) string {
		out, err := exec.CommandContext(bounded(t), "pg_recvlogical", append([]string{"--no-loop", "-d", n.URL, "-S", "s"}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	query(t, n, "CREATE TABLE t (n int)")
	receive("--create-slot")
	for _, value := range []string{"1", "2"} {
		query(t, n, "INSERT INTO t VALUES ("+value+")")
		got := receive("--start", "-o", "include-xids=off", "-f", "-", "--endpos", query(t, n, "SELECT pg_current_wal_lsn()::text"))
		if want := "BEGIN\ntable public.t: INSERT: n[integer]:" + value + "\nCOMMIT"; strings.TrimSpace(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	receive("--drop-slot")
}
