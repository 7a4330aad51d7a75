package e2e

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/localcluster"
)

// A ledger writes through every node, and remembers what was acknowledged. Each commit inserts n and -n,
// which lie in different ranges.
type ledger struct {
	stop func()

	mu           sync.Mutex
	issued       int
	acknowledged []int
	through      map[*localcluster.Node]int
}

func startLedger(t *testing.T, c *localcluster.Cluster) *ledger {
	query(t, c.Nodes[0], "CREATE TABLE ledger (n int PRIMARY KEY)")
	query(t, c.Nodes[0], "SELECT spandrel.split_at('ledger', 0)")
	query(t, c.Nodes[0], "SELECT spandrel.scatter('ledger')")
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	l := &ledger{through: map[*localcluster.Node]int{}, stop: func() { cancel(); writers.Wait() }}
	t.Cleanup(l.stop)
	for _, n := range c.Nodes {
		writers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				l.writeUntilError(ctx, n)
			}
		})
	}
	return l
}

func (l *ledger) writeUntilError(ctx context.Context, node *localcluster.Node) {
	conn, err := pgconn.Connect(ctx, node.URL)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close(ctx) }()
	for {
		l.mu.Lock()
		l.issued++
		n := l.issued
		l.mu.Unlock()
		if conn.Exec(ctx, fmt.Sprintf("INSERT INTO ledger VALUES (%d), (%d)", n, -n)).Close() != nil {
			return
		}
		l.mu.Lock()
		l.acknowledged = append(l.acknowledged, n)
		l.through[node]++
		l.mu.Unlock()
	}
}

func (l *ledger) awaitCommits(t *testing.T, nodes ...*localcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		count := func() int {
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.through[n]
		}
		want := count() + 30
		eventually(t, fmt.Sprint("commits through node ", n.Number), func() bool { return count() >= want })
	}
}

// audit stops the writers, and checks through each node that commits are all there and all whole.
func (l *ledger) audit(t *testing.T, nodes ...*localcluster.Node) {
	t.Helper()
	l.stop()
	for _, node := range nodes {
		present := map[int]bool{}
		for row := range strings.FieldsSeq(query(t, node, "SELECT n FROM ledger")) {
			n, err := strconv.Atoi(row)
			must(t, err)
			present[n] = true
		}
		for _, n := range l.acknowledged {
			if !present[n] {
				t.Fatalf("node %d lacks the acknowledged row %d", node.Number, n)
			}
		}
		for n := range present {
			if !present[-n] {
				t.Fatalf("node %d has %d without %d", node.Number, n, -n)
			}
		}
	}
}

// Each kill leaves a quorum that needs the node restarted before it, so that node must have caught up.
func TestKillOfEachNodeAndOfAll(t *testing.T) {
	c := startCluster(t, 3)
	l := startLedger(t, c)
	for i, n := range c.Nodes {
		l.awaitCommits(t, c.Nodes...)
		localcluster.Kill(n)
		l.awaitCommits(t, c.Nodes[(i+1)%3], c.Nodes[(i+2)%3])
		start(t, n)
	}
	l.awaitCommits(t, c.Nodes...)
	localcluster.Kill(c.Nodes...)
	start(t, c.Nodes...)
	l.awaitCommits(t, c.Nodes...)
	l.audit(t, c.Nodes...)
}

func TestRollingRestartAndLossOfQuorum(t *testing.T) {
	c := startCluster(t, 3)
	l := startLedger(t, c)
	stop := func(n *localcluster.Node, signal syscall.Signal) {
		t.Helper()
		must(t, n.Signal(signal))
		must(t, n.Wait(bounded(t)))
	}
	for i, n := range c.Nodes {
		l.awaitCommits(t, c.Nodes...)
		stop(n, []syscall.Signal{syscall.SIGTERM, syscall.SIGINT}[i%2])
		l.awaitCommits(t, c.Nodes[(i+1)%3])
		start(t, n)
	}
	l.audit(t, c.Nodes...)

	localcluster.Kill(c.Nodes[1:]...)
	_, err := c.Nodes[0].Query(bounded(t), "INSERT INTO ledger VALUES (0)")
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || strings.HasPrefix(refusal.Code, "XX") {
		t.Fatalf("a node without a quorum answered %v", err)
	}
	stop(c.Nodes[0], syscall.SIGTERM)
}
