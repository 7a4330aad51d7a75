// Package e2e tests the spandrel binary as users run it: real processes, real signals, and stock pgbench.
// Its time limits only detect hangs; nothing here asserts speed.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	// These make go test's cache notice changes to what the binary is built from.
	_ "github.com/spandreldb/spandrel/internal/demo"
	_ "github.com/spandreldb/spandrel/internal/jepsen"

	"github.com/spandreldb/spandrel/internal/localcluster"
)

const patience = 3 * time.Minute

var (
	postgresURL = flag.String("postgres", "", "a PostgreSQL database in which to validate the harness and the schedules")
	binary      string
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "spandrel-e2e-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "spandrel")
	if err := build(binary); err != nil {
		panic(err)
	}
	m.Run()
}

func build(output string, flags ...string) error {
	args := append(append([]string{"build", "-buildvcs=false", "-o", output}, flags...), "../../cmd/spandrel")
	if text, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, text)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func needPgbench(t *testing.T) {
	t.Helper()
	if err := exec.Command("pgbench", "--version").Run(); err != nil && os.Getenv("CI") == "" {
		t.Skip("pgbench is not installed")
	}
}

func needPostgres(t *testing.T) {
	t.Helper()
	if *postgresURL == "" {
		t.Skip("needs -postgres URL")
	}
}

// newCluster lays out nodes without starting them. A failed test prints the ends of their logs.
func newCluster(t *testing.T, size int) *localcluster.Cluster {
	t.Helper()
	c, err := localcluster.New(t.TempDir(), size, binary, "start")
	must(t, err)
	t.Cleanup(func() {
		must(t, c.Close())
		for _, n := range c.Nodes {
			if log, err := os.ReadFile(n.Log); err == nil && t.Failed() {
				t.Logf("node %d:\n%s", n.Number, log[max(len(log)-6000, 0):])
			}
		}
	})
	return c
}

func startCluster(t *testing.T, size int) *localcluster.Cluster {
	t.Helper()
	c := newCluster(t, size)
	start(t, c.Nodes...)
	must(t, c.AwaitReplicas(bounded(t)))
	return c
}

func start(t *testing.T, nodes ...*localcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		must(t, n.Start())
	}
	for _, n := range nodes {
		must(t, n.AwaitSQL(bounded(t)))
	}
}

// query returns the rows of sql, one a line.
func query(t *testing.T, n *localcluster.Node, sql string) string {
	t.Helper()
	rows, err := n.Query(bounded(t), sql)
	if err != nil {
		t.Fatalf("node %d: %s: %v", n.Number, sql, err)
	}
	return strings.Join(rows, "\n")
}

func expect(t *testing.T, n *localcluster.Node, sql, want string) {
	t.Helper()
	if got := query(t, n, sql); got != want {
		t.Fatalf("node %d: %s: got %q, want %q", n.Number, sql, got, want)
	}
}

// spandrel returns a command that sees none of the caller's SPANDREL_ variables.
func spandrel(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(bounded(t), binary, args...)
	cmd.Env = localcluster.Environment()
	return cmd
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
