package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/bench/pgbench"
	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/localcluster"
)

var upkeep = flag.Bool("upkeep", false, "run the long tests of a cluster that runs itself, and log their figures")

func needUpkeep(t *testing.T) {
	t.Helper()
	if !*upkeep {
		t.Skip("needs -upkeep")
	}
	needPgbench(t)
}

// runBench runs pgbench through a node for some seconds, and returns the sorted latencies. No transaction may fail.
func runBench(t *testing.T, n *localcluster.Node, seconds int, args ...string) (latencies []time.Duration) {
	prefix := filepath.Join(t.TempDir(), "log")
	result, err := pgbench.Server{URL: n.URL}.Run(bounded(t), append(args, "-M", "prepared", "-T", fmt.Sprint(seconds), "--log", "--log-prefix", prefix)...)
	if err != nil || result.Failed > 0 || result.Processed == 0 {
		t.Errorf("pgbench through node %d: %+v, %v", n.Number, result, err)
		return []time.Duration{0}
	}
	logs, _ := filepath.Glob(prefix + "*") // The pattern is well formed.
	text, err := os.ReadFile(logs[0])
	for line := range strings.Lines(string(text)) {
		var client, number, micros int64
		if _, err = fmt.Sscan(line, &client, &number, &micros); err == nil {
			latencies = append(latencies, time.Duration(micros)*time.Microsecond)
		}
	}
	if slices.Sort(latencies); err != nil {
		t.Error(err)
	}
	return latencies
}

func median(sorted []time.Duration) time.Duration { return sorted[len(sorted)/2] }

func script(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "script.sql")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// underLoad runs f while pgbench runs through each of the nodes, and returns the longest transaction.
func underLoad(t *testing.T, nodes []*localcluster.Node, f func(), args ...string) (longest time.Duration) {
	var done atomic.Bool
	var clients sync.WaitGroup
	var mu sync.Mutex
	stop := func() {
		done.Store(true)
		clients.Wait()
	}
	defer stop()
	for _, n := range nodes {
		clients.Go(func() {
			for !done.Load() && !t.Failed() {
				latencies := runBench(t, n, 3, append([]string{"-c", "2"}, args...)...)
				mu.Lock()
				longest = max(longest, slices.Max(latencies))
				mu.Unlock()
			}
		})
	}
	time.Sleep(time.Second)
	f()
	stop()
	return longest
}

func wantBalancedBooks(t *testing.T, n *localcluster.Node) {
	t.Helper()
	expect(t, n, `SELECT (SELECT sum(abalance) FROM pgbench_accounts) = sum(delta), (SELECT sum(bbalance) FROM pgbench_branches) = sum(delta)
		FROM pgbench_history`, "t|t")
}

// loadBench starts three of a cluster's nodes, and loads pgbench's tables into ranges that split by themselves.
func loadBench(t *testing.T, size int) *localcluster.Cluster {
	c := newCluster(t, size)
	start(t, c.Nodes[:3]...)
	query(t, c.Nodes[0], "ALTER SYSTEM SET spandrel.range_max_size = '2MB'")
	must(t, pgbench.Server{URL: c.Nodes[0].URL}.Init(bounded(t), 4))
	until(t, c.Nodes[0], "SELECT max(bytes) <= 2 << 20 AND min(cardinality(replicas)) = 3 FROM spandrel.ranges")
	return c
}

// until waits for a query to say true, and returns how long that took.
func until(t *testing.T, n *localcluster.Node, sql string) time.Duration {
	t.Helper()
	began := time.Now()
	eventually(t, sql, func() bool {
		time.Sleep(200 * time.Millisecond)
		return query(t, n, sql) == "t"
	})
	return time.Since(began).Round(100 * time.Millisecond)
}

func idOf(t *testing.T, via, n *localcluster.Node) string {
	return query(t, via, fmt.Sprintf("SELECT id FROM spandrel.nodes WHERE sql_address = '%s'", n.SQL))
}

func TestUpkeepGrowsAndShrinks(t *testing.T) {
	needUpkeep(t)
	c := loadBench(t, 6)
	old, added := c.Nodes[:3], c.Nodes[3:]
	const shares = "SELECT string_agg(replicas || '/' || leaders, ' ' ORDER BY id) FROM spandrel.nodes"
	underLoad(t, old, func() {
		start(t, added...)
		took := until(t, old[0], "SELECT max(replicas) <= 1.3 * min(replicas) AND min(leaders) >= 0.7 * avg(leaders) AND max(leaders) <= 1.3 * avg(leaders) FROM spandrel.nodes")
		t.Logf("even after %v; replicas/leaders: %s", took, query(t, old[0], shares))
	})
	underLoad(t, added, func() {
		began := time.Now()
		for _, n := range old {
			if out, err := spandrel(t, "node", "remove", idOf(t, added[0], n), "--url", added[0].URL).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			must(t, n.Wait(bounded(t)))
		}
		t.Logf("three nodes removed in %v; replicas/leaders: %s", time.Since(began).Round(time.Second), query(t, added[0], shares))
	})
	wantBalancedBooks(t, added[0])
}

func TestUpkeepRollingRestart(t *testing.T) {
	needUpkeep(t)
	c := loadBench(t, 3)
	t.Logf("undisturbed, the longest transaction took %v", underLoad(t, c.Nodes[1:], func() {}))
	for i, n := range c.Nodes {
		longest := underLoad(t, slices.Delete(slices.Clone(c.Nodes), i, i+1), func() {
			must(t, n.Signal(syscall.SIGTERM))
			must(t, n.Wait(bounded(t)))
			start(t, n)
			until(t, n, "SELECT min(leaders) > 0 FROM spandrel.nodes")
		})
		t.Logf("while node %d restarted, the longest transaction took %v", n.Number, longest)
	}
	wantBalancedBooks(t, c.Nodes[0])
}

func TestUpkeepHealsLossAndDamage(t *testing.T) {
	needUpkeep(t)
	c := loadBench(t, 4)
	lost, damaged, via := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	start(t, c.Nodes[3])
	query(t, via, "ALTER SYSTEM SET spandrel.replace_node_after = '5s'")
	underLoad(t, c.Nodes[2:], func() {
		localcluster.Kill(lost)
		t.Log("three live replicas after", until(t, via, "SELECT bool_and(cardinality(replicas) = 3 AND 1 <> ALL (replicas)) FROM spandrel.ranges"))
	}, "--max-tries", "5") // A transaction whose locks died with the node may fail with 40001.
	underLoad(t, c.Nodes[2:], func() {
		must(t, damaged.Signal(syscall.SIGTERM))
		must(t, damaged.Wait(bounded(t)))
		flipped, err := faultnode.FlipByte(damaged.Dir, rand.New(rand.NewPCG(1, 2)))
		must(t, err)
		start(t, damaged)
		began := time.Now()
		eventually(t, "the repair of "+flipped, func() bool {
			wantBalancedBooks(t, damaged)
			log, err := os.ReadFile(damaged.Log)
			return err == nil && strings.Contains(string(log), "will send")
		})
		until(t, via, "SELECT min(replicas) = max(replicas) FROM spandrel.nodes WHERE live")
		t.Logf("%s repaired after %v", flipped, time.Since(began).Round(100*time.Millisecond))
	})
	localcluster.Kill(via)
	wantBalancedBooks(t, damaged)
}

// usage returns the CPU time that nodes have used, and the memory of the largest.
func usage(t *testing.T, nodes ...*localcluster.Node) (cpu time.Duration, megabytes int) {
	for _, n := range nodes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.PID()))
		must(t, err)
		field := func(i int) int {
			value, err := strconv.Atoi(strings.Fields(string(stat))[i-1])
			must(t, err)
			return value
		}
		cpu, megabytes = cpu+time.Duration(field(14)+field(15))*10*time.Millisecond, max(megabytes, field(24)*os.Getpagesize()>>20)
	}
	return cpu, megabytes
}

func TestUpkeepIdleRanges(t *testing.T) {
	needUpkeep(t)
	const ranges, idle = 2000, 30 * time.Second
	c := startCluster(t, 3)
	via := c.Nodes[1]
	query(t, via, fmt.Sprintf("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, %d), 0", ranges))
	query(t, via, fmt.Sprintf("SELECT spandrel.split_at('t', i) FROM generate_series(2, %d) i", ranges))
	until(t, via, "SELECT max(leaders) <= 1.2 * min(leaders) FROM spandrel.nodes")
	time.Sleep(15 * time.Second)
	before, _ := usage(t, c.Nodes...)
	time.Sleep(idle)
	after, megabytes := usage(t, c.Nodes...)
	t.Logf("a node uses %.2f%% of a core, and at most %d MB", 100*(after-before).Seconds()/3/idle.Seconds(), megabytes)

	began := time.Now()
	localcluster.Kill(c.Nodes[0])
	var writers sync.WaitGroup
	for id := 1; id <= ranges; id += ranges / 20 {
		writers.Go(func() {
			if _, err := via.Query(bounded(t), fmt.Sprint("UPDATE t SET n = 1 WHERE id = ", id)); err != nil {
				t.Error(err)
			}
		})
	}
	until(t, via, "SELECT count(leader) = count(*) FROM spandrel.ranges")
	writers.Wait()
	t.Log("after a kill, all ranges had leaders and 20 had been written within", time.Since(began))
	began = time.Now()
	query(t, via, "UPDATE t SET n = n + 1")
	t.Log("one statement wrote to all ranges in", time.Since(began))
	expect(t, via, "SELECT sum(n) FROM t", fmt.Sprint(ranges+20))
}

func TestUpkeepCostOfNineNodes(t *testing.T) {
	needUpkeep(t)
	for _, size := range []int{3, 9} {
		c := startCluster(t, size)
		first := c.Nodes[0]
		query(t, first, fmt.Sprintf("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(0, %d999), 0", size-1))
		// load runs clients through a node, on so many thousand rows from the given thousand.
		load := func(n *localcluster.Node, clients, from, thousands int) int {
			update := script(t, fmt.Sprintf("\\set id random(%d000, %d999)\nUPDATE t SET n = n + 1 WHERE id = :id\n", from, from+thousands-1))
			return len(runBench(t, n, 4, "-c", fmt.Sprint(clients), "-f", update))
		}
		measure := func(layout string, run func() int) {
			before, _ := usage(t, c.Nodes...)
			done := run()
			after, _ := usage(t, c.Nodes...)
			t.Logf("%d nodes, %s: %d transactions, each taking %v of CPU", size, layout, done, (after-before)/time.Duration(done))
		}
		load(first, 32, 0, size)
		measure("one range, 1 client", func() int { return load(first, 1, 0, size) })
		measure("one range, 32 clients", func() int { return load(first, 32, 0, size) })
		query(t, first, fmt.Sprintf("SELECT spandrel.split_at('t', i * 1000) FROM generate_series(1, %d) i; SELECT spandrel.scatter('t')", size-1))
		measure("a range on each node, 32 clients in all", func() int { return load(first, 32, 0, size) })
		leaders := strings.Fields(query(t, first, "SELECT sql_address FROM spandrel.ranges r JOIN spandrel.nodes n ON n.id = leader ORDER BY r.id"))
		measure("a range and 16 clients on each node", func() int {
			var done atomic.Int64
			var clients sync.WaitGroup
			for _, n := range c.Nodes {
				clients.Go(func() { done.Add(int64(load(n, 16, slices.Index(leaders, n.SQL), 1))) })
			}
			clients.Wait()
			return int(done.Load())
		})
		localcluster.Kill(c.Nodes...)
	}
}

func megabytesIn(t *testing.T, dir string) (total int64) {
	must(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err == nil { // It may have been compacted away.
			total += info.Size()
		}
		return nil
	}))
	return total >> 20
}

func TestUpkeepCollects(t *testing.T) {
	needUpkeep(t)
	n := startCluster(t, 1).Nodes[0]
	query(t, n, "CREATE TABLE queue (id bigserial PRIMARY KEY); INSERT INTO queue SELECT generate_series(-100, -1)")
	job := script(t, "INSERT INTO queue DEFAULT VALUES;\nDELETE FROM queue WHERE id = (SELECT id FROM queue ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED);\n")
	t.Log("a job takes", median(runBench(t, n, 3, "-c", "2", "-f", job)))
	query(t, n, "INSERT INTO queue SELECT FROM generate_series(1, 300100)")
	query(t, n, "DELETE FROM queue WHERE id < (SELECT max(id) - 100 FROM queue)")
	t.Log("behind 300,000 deleted rows a job takes", median(runBench(t, n, 3, "-c", "2", "-f", job)))

	query(t, n, "ALTER SYSTEM SET spandrel.history_retention = '2s'")
	query(t, n, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 10000)")
	var sizes []int64
	for range 10 {
		for range 4 {
			query(t, n, "UPDATE t SET v = (SELECT string_agg(gen_random_uuid()::text, '') FROM generate_series(id, id + 13))")
			time.Sleep(time.Second)
		}
		sizes = append(sizes, megabytesIn(t, filepath.Join(n.Dir, "data")))
	}
	t.Log("after each 20 MB of updates to a table of 5 MB, the data takes these MB:", sizes)
	if last := sizes[len(sizes)-1]; last > 150 {
		t.Errorf("%d MB are left of 200 MB of updates", last)
	}

	query(t, n, "ALTER SYSTEM SET spandrel.range_max_size = '1MB'")
	until(t, n, "SELECT count(*) > 5 FROM spandrel.ranges")
	query(t, n, "DROP TABLE t, queue")
	t.Log("after a drop, the ranges are merged into one within", until(t, n, "SELECT count(*) = 1 FROM spandrel.ranges"))
	t.Log("the data then takes these MB:", megabytesIn(t, filepath.Join(n.Dir, "data")))
}
