package sql_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
	"github.com/spandreldb/spandrel/txn"
)

// serveOne starts a cluster of one node, and connects to it.
func serveOne(t *testing.T, adjust ...func(int, *node.Config)) (*testcluster.Cluster, sqltest.Conn) {
	c := testcluster.New(t, 1, adjust...)
	_, url := sqltest.Serve(t, c.DB(0), nil)
	return c, sqltest.Connect(t, url)
}

// A commit on one range is one Raft entry, and goes through none of the steps of a commit on several (T5).
func TestAFamilyCommitsOnOneRange(t *testing.T) {
	t.Parallel()
	var steps atomic.Int64
	_, conn := serveOne(t, func(_ int, config *node.Config) { config.CommitStep = func(txn.Step) { steps.Add(1) } })
	conn.Run(`CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE plain (id int REFERENCES parent ON DELETE CASCADE, n int, PRIMARY KEY (id, n))`)
	conn.Run(`SELECT spandrel.split_at('parent', n), spandrel.split_at('plain', n) FROM generate_series(10, 70, 10) n`)
	if conn.Run("INSERT INTO parent VALUES (25); INSERT INTO plain VALUES (25, 1)"); steps.Load() == 0 {
		t.Fatal("plain tables committed on one range, so this test shows nothing")
	}

	_, conn = serveOne(t, func(_ int, config *node.Config) {
		config.CommitStep = func(txn.Step) { t.Error("a commit spanned ranges") }
	})
	conn.Run(`CREATE TABLE parent (id int PRIMARY KEY);
		CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE, n int, PRIMARY KEY (id, n)) WITH (interleave_in = parent);
		CREATE TABLE grandchild (id int, n int, m int, PRIMARY KEY (id, n, m), FOREIGN KEY (id, n) REFERENCES child ON DELETE CASCADE) WITH (interleave_in = child)`)
	conn.Run(`SELECT spandrel.split_at('parent', n) FROM generate_series(10, 70, 10) n`)
	conn.Want("SELECT count(*) FROM spandrel.ranges WHERE 'grandchild' = ANY (tables)", "8")
	for _, id := range []int{5, 29, 30, 75} {
		conn.Run(fmt.Sprintf("INSERT INTO parent VALUES (%d); INSERT INTO child VALUES (%[1]d, 1), (%[1]d, 2); INSERT INTO grandchild VALUES (%[1]d, 2, 1)", id))
	}
	plan := conn.Run("EXPLAIN SELECT * FROM parent NATURAL JOIN child NATURAL JOIN grandchild WHERE id = 30")
	if strings.Count(plan, "Ranges: 1\n") != 3 {
		t.Errorf("the join reads several ranges:\n%s", plan)
	}
	conn.Run("DELETE FROM parent WHERE id = 30")
	conn.Want("SELECT id FROM grandchild ORDER BY id", "5\n29\n75")
}

func TestSplitsKeepAFamilyTogether(t *testing.T) {
	t.Parallel()
	c, conn := serveOne(t)
	conn.Run(`CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int, n int, pad text, PRIMARY KEY (id, n)) WITH (interleave_in = parent);
		INSERT INTO parent SELECT generate_series(1, 5);
		INSERT INTO child SELECT id, n, repeat('x', 1000) FROM parent, generate_series(1, CASE id WHEN 5 THEN 100 ELSE 23 END) n`)
	conn.Run("ALTER SYSTEM SET spandrel.range_max_size = '64kB'")
	c.Eventually("no range is too large, and the large family is cut", func() bool {
		return conn.Run("SELECT max(bytes) <= 65536 AND bool_or(start_key LIKE '/parent/5/%') FROM spandrel.ranges") == "t"
	})
	conn.Want(`SELECT start_key FROM spandrel.ranges WHERE start_key ~ '^/parent/[1-4]/'`, "")
	conn.Want("SELECT count(*) FROM child", "192")
}

func TestEachShardGetsARange(t *testing.T) {
	t.Parallel()
	c, conn := serveOne(t)
	conn.Run("CREATE TABLE keyed (id serial PRIMARY KEY) WITH (hash_shards = 3); CREATE TABLE keyless (id int) WITH (hash_shards = 2)")
	const shards = "FROM spandrel.ranges WHERE start_key ~ '^/key(ed|less)(/#.)?$'"
	c.Eventually("the tables are split", func() bool { return conn.Run("SELECT count(*) "+shards) == "5" })
	conn.Run("INSERT INTO keyed SELECT generate_series(1, 900); INSERT INTO keyless SELECT generate_series(1, 600)")
	c.Eventually("each range has its share", func() bool { return conn.Run("SELECT min(bytes) > 5000 "+shards) == "t" })
}

func TestExpiredRowsAreDeleted(t *testing.T) {
	t.Parallel()
	c, conn := serveOne(t)
	conn.Run(`CREATE FUNCTION twice(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE NOTICE ''called''; RETURN (SELECT 2 * n); END';
		CREATE TABLE parent (id int PRIMARY KEY, until timestamptz) WITH (expire_at = until, hash_shards = 2);
		CREATE INDEX ON parent (until) WITH (hash_shards = 2);
		CREATE TABLE child (id int PRIMARY KEY, until timestamptz) WITH (expire_at = until, interleave_in = parent);
		CREATE UNIQUE INDEX ON child (twice(id));
		INSERT INTO parent VALUES (0, NULL), (-1, 'infinity'); INSERT INTO child TABLE parent`)
	const sizes = "SELECT pg_total_relation_size('parent'), pg_total_relation_size('child')"
	kept := conn.Run(sizes)
	conn.Run(`INSERT INTO parent SELECT generate_series(1, 2500), now(); INSERT INTO child SELECT generate_series(1, 300), now()`)
	c.Eventually("rows and entries are gone", func() bool { return conn.Run(sizes) == kept })

	until := conn.Run("INSERT INTO child VALUES (2, now() + '100 ms') RETURNING until")
	then, alive, _ := strings.Cut(conn.Run("SELECT at, at < '"+until+"' FROM spandrel.now() at"), "|")
	const found = "SELECT EXISTS (SELECT FROM child WHERE id = 2)"
	c.Eventually("the row expires", func() bool { return conn.Run(found) == "f" })
	conn.Run("VACUUM child")
	conn.Want(sizes, kept)
	conn.Want("SET spandrel.read_at = '"+then+"';"+found, alive)
	conn.Run("RESET spandrel.read_at")

	conn.Run("INSERT INTO child VALUES (3, now()), (5, now())")
	conn.Run("CREATE UNIQUE INDEX CONCURRENTLY ON child ((id % 2))")
}

func TestATemplatesFamiliesAreCopied(t *testing.T) {
	t.Parallel()
	url := sqltest.Start(t)
	in := func(database string) sqltest.Conn {
		return sqltest.Connect(t, strings.Replace(url, "/postgres?", "/"+database+"?", 1))
	}
	admin := in("postgres")
	admin.Run("CREATE DATABASE original")
	conn := in("original")
	conn.Run(`CREATE TABLE parent (id int PRIMARY KEY) WITH (hash_shards = 2); CREATE TABLE child (id int PRIMARY KEY, v text) WITH (interleave_in = parent);
		INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 'a')`)
	if err := conn.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	admin.Run("CREATE DATABASE copied TEMPLATE original")
	in("copied").Want("TRUNCATE parent; SELECT v FROM child WHERE id = 1", "a")
	in("original").Want("SELECT count(*) FROM parent", "2")
}

func TestLayoutsLeaveTheHistoryAsItIs(t *testing.T) {
	t.Parallel()
	conn := sqltest.Connect(t, sqltest.Start(t))
	since := conn.Run("SELECT spandrel.now()")
	history := func(schema, parentOption, childOption string) string {
		conn.Run(fmt.Sprintf("CREATE SCHEMA %s; SET search_path = %[1]s", schema))
		for _, step := range []string{
			"CREATE TABLE parent (id int PRIMARY KEY, v int) WITH (" + parentOption + "); INSERT INTO parent VALUES (1, 1), (2, 2), (3, 3)",
			"CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE, n int, PRIMARY KEY (id, n)) WITH (" + childOption + ")",
			"CREATE TABLE sibling (id int) WITH (" + childOption + "); INSERT INTO sibling VALUES (1), (2)",
			"INSERT INTO child SELECT id, generate_series(1, 2) FROM parent; UPDATE parent SET v = 0 WHERE id = 2",
			"DELETE FROM parent WHERE id = 1",
			"INSERT INTO child VALUES (3, 3); ALTER TABLE sibling ADD PRIMARY KEY (id); UPDATE parent SET v = 7",
			"UPDATE parent SET v = 8 WHERE id = 3; TRUNCATE child; INSERT INTO child VALUES (2, 9)",
			"ALTER TABLE parent ALTER v TYPE numeric; UPDATE child SET n = 10",
			"DROP TABLE sibling; INSERT INTO parent VALUES (4, 4)",
		} {
			conn.Run(step)
		}
		return conn.Run(`SELECT dense_rank() OVER (ORDER BY lsn), t, operation, old, new
			FROM unnest('{parent,child}'::text[]) t, spandrel.changes(t::regclass, '` + since + `') ORDER BY 1, 2, 3, 4, 5`)
	}
	want := history("plain", "fillfactor = 50", "fillfactor = 50")
	if got := history("laid_out", "hash_shards = 2", "interleave_in = parent"); got != want || strings.Count(want, "\n") < 20 {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}

	conn.Run("CREATE TABLE login (id int PRIMARY KEY, until timestamptz) WITH (expire_at = until); INSERT INTO login VALUES (1, '2001-01-01')")
	conn.Run("INSERT INTO login VALUES (1, NULL)")
	conn.Want("SELECT operation FROM spandrel.changes('login', '"+since+"')", "INSERT\nDELETE\nINSERT")
	conn.Run("BEGIN; SELECT pg_export_snapshot()")
	conn.Want("SELECT pg_expiry_time()", conn.Run("SELECT pg_expiry_time()"))
}
