package sql_test

import (
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/sqltest"
	"github.com/spandreldb/spandrel/txn"
)

func TestAlterSystem(t *testing.T) {
	t.Parallel()
	conn := sqltest.Connect(t, sqltest.Start(t))
	conn.Want("SHOW spandrel.range_max_size", "512MB")
	conn.Run("ALTER SYSTEM SET spandrel.range_max_size = '1GB'")
	conn.Run("ALTER SYSTEM SET spandrel.replace_node_after = 90")
	conn.Want("SHOW spandrel.range_max_size", "1GB")
	conn.Want("SHOW spandrel.replace_node_after", "90s")
	conn.Run("ALTER SYSTEM RESET ALL")
	conn.Want("SHOW spandrel.replace_node_after", "5min")
	conn.Run("CREATE ROLE clerk")
	for _, c := range [][2]string{
		{"ALTER SYSTEM SET spandrel.history_retention = 0", "22023"},
		{"ALTER SYSTEM SET spandrel.history_retention = '1GB'", "22023"},
		{"ALTER SYSTEM SET spandrel.nothing = 1", "42704"},
		{"ALTER SYSTEM SET statement_timeout = 1", "0A000"},
		{"SELECT 1; ALTER SYSTEM RESET ALL", "25001"},
		{"SET spandrel.history_retention = 5", "55P02"},
		{"ALTER ROLE clerk SET spandrel.history_retention = 5", "55P02"},
		{"SET ROLE clerk", ""},
		{"ALTER SYSTEM SET spandrel.history_retention = 5", "42501"},
		{"SELECT spandrel.drain_node(1)", "42501"},
	} {
		if got := conn.Try(c[0]); got != c[1] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[1])
		}
	}
}

// storageWithKeys lists the storage that has any.
func storageWithKeys(t *testing.T, db *txn.DB) (ids []catalog.StorageID) {
	err := db.Run(t.Context(), func(tx *txn.Txn) error {
		ids = nil
		for span := txn.PrefixSpan(catalog.StorageID(0).AppendPrefix(nil)[:1]); ; {
			pairs, err := tx.Scan(span, txn.ScanOptions{Hint: 1}).Next(t.Context())
			if err != nil || len(pairs) == 0 {
				return err
			}
			ids = append(ids, catalog.StorageOf(pairs[0].Key))
			span.Start = ids[len(ids)-1].Span().End
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func TestUnusedStorageIsCollected(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 1)
	_, url := sqltest.Serve(t, c.DB(0), nil)
	conn, loading := sqltest.Connect(t, url), sqltest.Connect(t, url)
	const rows = " AS SELECT generate_series(1, 3000) n"
	conn.Run("CREATE TABLE kept" + rows + "; CREATE INDEX ON kept (n); CREATE TEMP TABLE brief" + rows)
	conn.Run("CREATE SEQUENCE numbers; SELECT setval('numbers', 41)")
	used := storageWithKeys(t, c.DB(0))
	conn.Run("CREATE TABLE dropped" + rows)
	conn.Run("DROP TABLE dropped")
	conn.Run("BEGIN; CREATE TABLE abandoned" + rows + "; ROLLBACK")
	unused := storageWithKeys(t, c.DB(0))[len(used):]
	if len(used) != 4 || len(unused) != 2 {
		t.Fatalf("storage %v is used, and %v is not", used, unused)
	}
	conn.Run("ALTER SYSTEM SET spandrel.history_retention = '1s'")
	c.Eventually("the dropped table is gone", func() bool { return !slices.Contains(storageWithKeys(t, c.DB(0)), unused[0]) })

	// A load that is under way looks like an abandoned one, and must outlast some rounds.
	loading.Run("BEGIN; CREATE TABLE slow" + rows + "; SELECT pg_sleep(3); COMMIT")
	c.Eventually("the abandoned load is gone", func() bool { return !slices.Contains(storageWithKeys(t, c.DB(0)), unused[1]) })
	conn.Run("SELECT pg_sleep(3)")
	if left := storageWithKeys(t, c.DB(0)); len(left) != 5 || !slices.Equal(left[:4], used) {
		t.Errorf("storage %v is left; want %v and one more", left, used)
	}
	conn.Want("SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM brief), (SELECT count(*) FROM slow), nextval('numbers')", "3000|3000|3000|42")
}

func TestReadAt(t *testing.T) {
	t.Parallel()
	conn := sqltest.Connect(t, sqltest.Start(t))
	conn.Run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'then')")
	then := conn.Run("SELECT spandrel.now()")
	conn.Run("UPDATE t SET v = 'now'")
	conn.Run("INSERT INTO t VALUES (2, 'new'); CREATE INDEX ON t (v); CREATE TABLE later AS SELECT 1 n")
	conn.Run("SET spandrel.read_at = '" + then + "'")
	conn.Run("SET timezone = 'Asia/Tokyo'")
	conn.Want("SELECT v FROM t", "then")
	conn.Want("SELECT id FROM t WHERE v = 'then'", "1")
	conn.Want("SELECT count(*) FROM later", "0")
	conn.Want("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT 1; SELECT v FROM t WHERE id = 1", "then")
	for _, c := range [][2]string{
		{"SET spandrel.read_at = '-1s'; SELECT 1", "25001"},
		{"ROLLBACK", ""},
		{"UPDATE t SET v = ''", "25006"},
		{"SELECT * FROM t FOR UPDATE", "25006"},
		{"DROP TABLE t", "25006"},
		{"SET spandrel.read_at = '10s'", "22023"},
		{"SET spandrel.read_at = 'soon'", "22023"},
		{"SET spandrel.read_at = '-infinity'", "22023"},
		{"SET spandrel.read_at = '2090-01-01'; SELECT * FROM t", "22023"},
		{"SET spandrel.read_at = '2 hours ago'; SELECT * FROM t", "72000"},
		{"RESET spandrel.read_at", ""},
	} {
		if got := conn.Try(c[0]); got != c[1] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[1])
		}
	}
	conn.Want("SET spandrel.read_at = '-1 microsecond'; SELECT v FROM t WHERE id = 1", "now")
}

func TestPlacementParameters(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 2, func(i int, config *node.Config) { config.Locality = "region=" + []string{"eu", "us"}[i] })
	_, url := sqltest.Serve(t, c.DB(0), nil)
	sqltest.Serve(t, c.DB(1), nil)
	conn := sqltest.Connect(t, url)
	for _, bad := range []string{
		"replicas = 0", "replicas = 2.5", "read_replicas = -1", "regions = 'eu,'", "regions = 'mars'", "leader_region = 'mars'",
		"regions = 'eu'", "replicas = 1, regions = 'eu', leader_region = 'us'",
	} {
		if got := conn.Try("CREATE TABLE t () WITH (" + bad + ")"); got != "22023" {
			t.Errorf("%s: got %q", bad, got)
		}
	}
	conn.Run("CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE) WITH (replicas = 1, regions = 'us', read_replicas = 1); INSERT INTO t VALUES (1, 1)")
	placed := func(want string) {
		c.Eventually("the table is on "+want, func() bool {
			return conn.Run("SELECT replicas, read_replicas FROM spandrel.ranges WHERE 't' = ANY (tables)") == want
		})
	}
	placed("{2}|{1}")
	conn.Run("ALTER TABLE t RESET (replicas, regions, read_replicas)")
	placed("{1,2}|{}")
	conn.Run("SELECT spandrel.split_at('t', 5), spandrel.unsplit('t')")
	conn.Want("SELECT count(*) FROM spandrel.ranges WHERE 't' = ANY (tables)", "1")
	conn.Want("SELECT id FROM t WHERE v = 1", "1")
}
