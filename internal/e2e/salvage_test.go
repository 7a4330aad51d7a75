package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/spandreldb/spandrel/internal/localcluster"
)

// A journal is a table with a row for each commit.
type journal struct {
	name         string
	acknowledged []string // for each row, a time soon after its commit returned
}

func (l *journal) add(t *testing.T, n *localcluster.Node) {
	t.Helper()
	// A commit may fail while a stopped node's ranges find new leaders.
	eventually(t, "a commit", func() bool {
		_, err := n.Query(bounded(t), fmt.Sprintf("INSERT INTO %s VALUES (%d) ON CONFLICT DO NOTHING", l.name, len(l.acknowledged)))
		return err == nil
	})
	l.acknowledged = append(l.acknowledged, query(t, n, "SELECT spandrel.now()"))
}

// check sees that the restored table lacks no commit from before the time in the report, and returns that time.
func (l *journal) check(t *testing.T, restored *localcluster.Node, report string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^  (.*?)  .*table "` + l.name + `"`).FindStringSubmatch(report)
	if match == nil {
		t.Fatalf("salvage did not mention %s: %s", l.name, report)
	}
	for i, at := range l.acknowledged {
		expect(t, restored, fmt.Sprintf("SELECT '%s'::timestamptz >= '%s' OR %d IN (TABLE %s)", at, match[1], i, l.name), "t")
	}
	return match[1]
}

func stop(t *testing.T, nodes ...*localcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		must(t, n.Signal(syscall.SIGTERM))
		must(t, n.Wait(bounded(t)))
	}
}

func salvageAndRestore(t *testing.T, survivors ...*localcluster.Node) (restored *localcluster.Node, report string) {
	t.Helper()
	args, backup := []string{"salvage"}, filepath.Join(t.TempDir(), "salvaged")
	for _, n := range survivors {
		args = append(args, n.Dir)
	}
	report = succeeds(t, append(args, backup)...)
	restored = startCluster(t, 1).Nodes[0]
	succeeds(t, "restore", "--url", restored.URL, backup)
	return restored, report
}

func TestSalvageOfOneOfThreeThatFellBehind(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, 3).Nodes
	l := &journal{name: "sales"}
	query(t, nodes[0], "CREATE TABLE sales (n int PRIMARY KEY)")
	for range 5 {
		l.add(t, nodes[2])
	}
	stop(t, nodes[2])
	l.add(t, nodes[0])
	localcluster.Kill(nodes[0], nodes[1])
	restored, report := salvageAndRestore(t, nodes[2])
	l.check(t, restored, report)
	expect(t, restored, "SELECT count(*) FROM sales WHERE n = 5", "0")
}

// One survivor was there until the end, but the only replica left of a table is on the other, which was not.
func TestSalvageOfTwoOfFiveOfWhichOneFellBehind(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 5)
	for i, n := range c.Nodes {
		n.Command = append(slices.Clip(n.Command), "--locality", "region="+[]string{"a", "a", "spare", "stale", "fresh"}[i])
	}
	start(t, c.Nodes...)
	first, stale, fresh := c.Nodes[0], c.Nodes[3], c.Nodes[4]
	eventually(t, "all five nodes", func() bool { return query(t, first, "SELECT count(*) FROM spandrel.nodes WHERE live") == "5" })
	query(t, first, `CREATE TABLE old (n int PRIMARY KEY) WITH (regions = 'a,stale');
		CREATE TABLE new (n int PRIMARY KEY) WITH (replicas = 5)`)
	eventually(t, "the replicas to move", func() bool {
		const catalog = "start_key = '01'"
		return query(t, first, `SELECT count(*)
			FROM spandrel.ranges, (SELECT array_agg(id) AS wanted FROM spandrel.nodes WHERE locality IN ('region=a', 'region=stale')) chosen
			WHERE read_replicas = '{}' AND (tables = '{old}' AND replicas @> wanted AND cardinality(replicas) = 3
				OR (tables = '{new}' OR `+catalog+`) AND cardinality(replicas) = 5)`) == "3"
	})
	old, recent := &journal{name: "old"}, &journal{name: "new"}
	old.add(t, stale)
	stop(t, stale)
	old.add(t, first)
	query(t, first, "SELECT pg_sleep(1.5)")
	for range 3 {
		recent.add(t, fresh)
	}
	stop(t, fresh)
	localcluster.Kill(c.Nodes[:3]...)

	restored, report := salvageAndRestore(t, stale, fresh)
	oldUntil, recentUntil := old.check(t, restored, report), recent.check(t, restored, report)
	expect(t, restored, "SELECT count(*) FROM old WHERE n = 1", "0")
	if oldUntil > recentUntil {
		t.Errorf("salvage said: %s", report)
	}
}
