package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/jepsen/nemesis"
	"github.com/spandreldb/spandrel/internal/jepsen/proxy"
	"github.com/spandreldb/spandrel/internal/localcluster"
)

// regionOf gives the region of each node, from node 1. Region a has enough nodes for a table of its own.
var regionOf = []string{"a", "a", "a", "b", "c"}

// startRegions starts a cluster whose regions are 35 ms apart, each way. The function that it returns cuts one off.
func startRegions(t *testing.T, flags ...string) (nodes []*localcluster.Node, cutOff func(region string)) {
	c, err := localcluster.New(t.TempDir(), len(regionOf)+1, append([]string{binary, faultnode.Command}, flags...)...)
	must(t, err)
	for i, region := range regionOf {
		c.Nodes[i].Command = append(c.Nodes[i].Command, "--locality", "region="+region)
	}
	m, err := nemesis.Start(bounded(t), c, len(regionOf))
	t.Cleanup(func() {
		must(t, c.Close())
		m.Close()
	})
	must(t, err)
	cutOff = func(region string) {
		links := map[proxy.Link]proxy.Condition{}
		for i, from := range regionOf {
			for j, to := range regionOf {
				if from != to {
					links[proxy.Link{From: i + 1, To: j + 1}] = proxy.Condition{Delay: 35 * time.Millisecond, Cut: from == region || to == region}
				}
			}
		}
		m.Network().Set(links)
	}
	query(t, c.Nodes[0], `CREATE TABLE wide (id int PRIMARY KEY, n int); INSERT INTO wide VALUES (1, 0);
		CREATE TABLE near (id int PRIMARY KEY, n int) WITH (regions = 'a'); INSERT INTO near VALUES (1, 0)`)
	until(t, c.Nodes[0], `SELECT count(*) > 1 AND bool_and(CASE WHEN 'near' = ANY (tables) THEN replicas = '{1,2,3}' ELSE replicas @> '{4,5}' END)
		FROM spandrel.ranges`)
	cutOff("")
	time.Sleep(40 * time.Second) // The bounds from before the links were slow loosen by 1 ms a second.
	return c.Nodes[:len(regionOf)], cutOff
}

func timeLocalWrites(t *testing.T, n *localcluster.Node) time.Duration {
	return median(runBench(t, n, 5, "-f", script(t, "UPDATE near SET n = n + 1 WHERE id = 1")))
}

func TestUpkeepCommitWaitAcrossRegions(t *testing.T) {
	needUpkeep(t)
	nodes, _ := startRegions(t)
	t.Log("without --max-offset a write in one region takes", timeLocalWrites(t, nodes[0]))
}

func TestUpkeepRegions(t *testing.T) {
	needUpkeep(t)
	nodes, cutOff := startRegions(t, "--max-offset", "1ms")
	t.Log("with --max-offset 1ms a write in one region takes", timeLocalWrites(t, nodes[0]))
	read := script(t, "SELECT n FROM wide WHERE id = 1")
	for _, n := range nodes {
		past := &localcluster.Node{Number: n.Number, URL: n.URL + "&options=-c%20spandrel.read_at%3D-3s"}
		t.Logf("through node %d in region %s a read of the past takes %v", n.Number, regionOf[n.Number-1], median(runBench(t, past, 1, "-f", read)))
	}

	written := len(runBench(t, nodes[0], 2, "-f", script(t, "UPDATE wide SET n = n + 1 WHERE id = 1")))
	then := query(t, nodes[0], "SELECT spandrel.now()")
	time.Sleep(3 * time.Second)
	cutOff("a")
	expect(t, nodes[3], "UPDATE wide SET n = n + 1 RETURNING n - 1", fmt.Sprint(written))
	time.Sleep(5 * time.Second) // The region's leases have run out.
	holder := query(t, nodes[3], "SELECT replicas[1] FROM spandrel.ranges WHERE 'wide' = ANY (tables)")
	expect(t, nodes[holder[0]-'1'], fmt.Sprintf("SET spandrel.read_at = '%s'; SELECT n FROM wide", then), fmt.Sprint(written))
}
