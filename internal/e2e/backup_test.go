package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/localcluster"
)

func succeeds(t *testing.T, args ...string) string {
	t.Helper()
	out, err := spandrel(t, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
	return string(out)
}

// With two nodes every acknowledged commit is in both logs, so the survivor must have each, whole.
func TestSalvageAfterTheMajorityIsLost(t *testing.T) {
	c := startCluster(t, 2)
	lost, survivor := c.Nodes[0], c.Nodes[1]
	query(t, lost, "CREATE TABLE debits (n int PRIMARY KEY); CREATE TABLE credits (n int PRIMARY KEY)")
	query(t, lost, "SELECT spandrel.split_at('credits'), spandrel.scatter('credits')")
	backups, salvaged := filepath.Join(t.TempDir(), "backups"), filepath.Join(t.TempDir(), "salvaged")
	succeeds(t, "backup", "--url", lost.URL, backups)
	refuses(t, spandrel(t, "salvage", survivor.Dir, salvaged), "in use")

	const clients = 4
	var acknowledged [clients]atomic.Int64
	var writers sync.WaitGroup
	for client := range clients {
		conn, err := pgconn.Connect(bounded(t), lost.URL)
		must(t, err)
		writers.Go(func() {
			for n := client; conn.Exec(bounded(t), fmt.Sprintf("INSERT INTO debits VALUES (%d); INSERT INTO credits VALUES (%[1]d)", n)).Close() == nil; n += clients {
				acknowledged[client].Add(1)
			}
		})
	}
	eventually(t, "some commits", func() bool { return acknowledged[0].Load() > 50 })
	if out := succeeds(t, "backup", "--url", survivor.URL, backups); !strings.Contains(out, "incremental") {
		t.Errorf("the second backup said: %s", out)
	}
	query(t, lost, "SELECT spandrel.split_at('debits', 100)")
	localcluster.Kill(lost, survivor)
	writers.Wait()
	if out := succeeds(t, "salvage", survivor.Dir, salvaged); !strings.Contains(out, "is missing, even if it was acknowledged") {
		t.Errorf("salvage said: %s", out)
	}

	const unmatched = "SELECT count(*) FROM debits FULL JOIN credits USING (n) WHERE debits.n IS NULL OR credits.n IS NULL"
	three := startCluster(t, 3).Nodes
	succeeds(t, "restore", "--url", three[0].URL, salvaged)
	expect(t, three[2], unmatched, "0")
	for client := range clients {
		count := acknowledged[client].Load()
		expect(t, three[1], fmt.Sprintf("SELECT count(*) FROM debits WHERE n %% %d = %d AND n < %d", clients, client, count*clients), strconv.FormatInt(count, 10))
	}
	refuses(t, spandrel(t, "restore", "--url", three[0].URL, backups), "not empty")

	start(t, lost, survivor)
	expect(t, survivor, unmatched, "0")
}

func TestSalvageNamesWhatHasNoReplicaLeft(t *testing.T) {
	c := startCluster(t, 2)
	query(t, c.Nodes[0], "CREATE TABLE kept AS SELECT 7 n; CREATE TABLE single WITH (replicas = 1) AS SELECT 8 n")
	var holder string
	eventually(t, "a range with one replica", func() bool {
		holder = query(t, c.Nodes[0], "SELECT replicas[1] FROM spandrel.ranges WHERE tables = '{single}' AND cardinality(replicas || read_replicas) = 1")
		return holder != "" && query(t, c.Nodes[0], "SELECT sum(replicas) = 2 * (SELECT count(*) FROM spandrel.ranges) - 1 FROM spandrel.nodes") == "t"
	})
	stop(t, c.Nodes...)
	other := c.Nodes[map[string]int{"1": 1, "2": 0}[holder]]
	whole, part := filepath.Join(t.TempDir(), "whole"), filepath.Join(t.TempDir(), "part")
	refuses(t, spandrel(t, "salvage", other.Dir, part), `parts of table "single":`)
	if out := succeeds(t, "salvage", "--partial", other.Dir, part); !strings.Contains(out, `LOST, in whole or part: table "single".`) {
		t.Errorf("salvage said: %s", out)
	}
	succeeds(t, "salvage", c.Nodes[0].Dir, c.Nodes[1].Dir, whole)
	for backup, want := range map[string]string{part: "7", whole: "15"} {
		n := startCluster(t, 1).Nodes[0]
		succeeds(t, "restore", "--url", n.URL, backup)
		expect(t, n, "SELECT sum(n) FROM (TABLE kept UNION TABLE single) rows", want)
	}
}
