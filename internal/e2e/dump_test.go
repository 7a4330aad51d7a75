package e2e

import (
	"bytes"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestADumpKeepsHowTablesAreStored(t *testing.T) {
	// An older pg_dump refuses a server of version 17.
	if version, _ := exec.Command("pg_dump", "--version").Output(); !regexp.MustCompile(`\) (1[7-9]|[2-9]\d)`).Match(version) {
		t.Skip("pg_dump 17 or later is not installed")
	}
	n := startCluster(t, 1).Nodes[0]
	// The child's name sorts before its parent's, as does its place in a dump.
	query(t, n, `CREATE TABLE shop (id int PRIMARY KEY, code int UNIQUE WITH (hash_shards = 3)) WITH (hash_shards = 2);
		CREATE TABLE offer (shop int REFERENCES shop, n int, "Until" timestamptz, PRIMARY KEY (shop, n)) WITH (interleave_in = 'shop', expire_at = 'Until');
		CREATE INDEX ON offer (n) WITH (hash_shards = 4);
		INSERT INTO shop VALUES (1, 1); INSERT INTO offer VALUES (1, 1, NULL), (1, 2, '2000-01-01')`)
	query(t, n, "CREATE DATABASE restored")
	dump, err := exec.CommandContext(bounded(t), "pg_dump", n.URL).Output()
	must(t, err)

	restore := spandrel(t, "sql", "--format", "csv", strings.Replace(n.URL, "/postgres?", "/restored?", 1), "-f", "/dev/stdin", "-c",
		`SELECT relname, (SELECT string_agg(o, ' ' ORDER BY o) FROM unnest(reloptions) o) FROM pg_class WHERE reloptions IS NOT NULL
		AND relnamespace = 'public'::regnamespace UNION ALL SELECT 'rows', count(*)::text FROM public.offer ORDER BY 1`)
	restore.Stdin = bytes.NewReader(dump)
	out, err := restore.Output()
	const want = "offer,expire_at=Until interleave_in=public.shop\noffer_n_idx,hash_shards=4\nrows,1\nshop,hash_shards=2\nshop_code_key,hash_shards=3\n"
	if err != nil || !strings.HasSuffix(string(out), want) {
		t.Errorf("got %q (%v) from\n%s", out, err, dump)
	}
}
