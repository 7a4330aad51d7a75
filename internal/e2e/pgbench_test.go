package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/internal/bench"
	"github.com/spandreldb/spandrel/internal/bench/pgbench"
)

func TestPgbenchBalancesItsBooks(t *testing.T) {
	needPgbench(t)
	c := startCluster(t, 3)
	first := c.Nodes[0]
	must(t, pgbench.Server{URL: first.URL}.Init(bounded(t), 1))
	expect(t, c.Nodes[2], "SELECT count(*) FROM pgbench_accounts", "100000")

	const clients, each = 2, 50
	committed := 0
	runEverywhere := func() {
		t.Helper()
		for _, mode := range bench.Modes {
			group, ctx := errgroup.WithContext(bounded(t))
			for _, n := range c.Nodes {
				committed += clients * each
				group.Go(func() error {
					got, err := pgbench.Server{URL: n.URL}.Run(ctx, "-M", mode, "-c", fmt.Sprint(clients), "-t", fmt.Sprint(each))
					if err == nil && (got.Processed != clients*each || got.Failed != 0) {
						err = fmt.Errorf("%s mode through node %d: %+v", mode, n.Number, got)
					}
					return err
				})
			}
			must(t, group.Wait())
		}
		total := query(t, first, "SELECT sum(delta) FROM pgbench_history")
		for _, n := range c.Nodes {
			expect(t, n, "SELECT count(*) FROM pgbench_history", fmt.Sprint(committed))
			expect(t, n, "SELECT sum(abalance) FROM pgbench_accounts", total)
			expect(t, n, "SELECT sum(tbalance) FROM pgbench_tellers", total)
			expect(t, n, "SELECT sum(bbalance) FROM pgbench_branches", total)
		}
	}
	const accountRanges = " FROM spandrel.ranges WHERE 'pgbench_accounts' = ANY (tables)"
	expect(t, first, "SELECT count(*)"+accountRanges, "1")
	runEverywhere()

	for i := 1; i < 16; i++ {
		query(t, first, fmt.Sprintf("SELECT spandrel.split_at('pgbench_accounts', %d)", i*100000/16))
	}
	query(t, first, "SELECT spandrel.scatter('pgbench_accounts')")
	expect(t, first, "SELECT count(*), count(DISTINCT leader)"+accountRanges, "16|3")
	runEverywhere()
}

// One server stands on both sides: this tests the command, not the ratio.
func TestBenchPrintsARatio(t *testing.T) {
	needPgbench(t)
	url := startCluster(t, 1).Nodes[0].URL
	out, err := spandrel(t, "bench", url, url, "--scale=1", "--clients=2", "--rounds=1", "--time=1s", "--script=select-only").CombinedOutput()
	if err != nil || !regexp.MustCompile(`select-only, prepared, 2 at a time +[1-9]\d* +[1-9]\d* +\d+\.\d\dx`).Match(out) {
		t.Fatalf("%v\n%s", err, out)
	}
}
