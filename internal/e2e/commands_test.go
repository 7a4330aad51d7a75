package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/spandreldb/spandrel/internal/localcluster"
)

// refuses checks that cmd fails with one line that mentions cause.
func refuses(t *testing.T, cmd *exec.Cmd, cause string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if text := string(out); cmd.ProcessState.ExitCode() != 1 || strings.Count(text, "\n") != 1 || !strings.Contains(text, cause) {
		t.Errorf("%v: want one line about %q, got %v:\n%s", cmd.Args[1:], cause, err, text)
	}
}

func TestStartRefusesInOneLine(t *testing.T) {
	c := newCluster(t, 2)
	running, spare := c.Nodes[0], c.Nodes[1]
	start(t, running)
	query(t, running, "CREATE TABLE kept (n int); INSERT INTO kept VALUES (7)")
	startIn := func(dir string, flags ...string) *exec.Cmd {
		cmd := spandrel(t, append([]string{"start", "--data", dir, "--listen", spare.SQL, "--peer", spare.Peer, "--http", spare.HTTP}, flags...)...)
		cmd.Env = spare.Env
		return cmd
	}

	refuses(t, startIn(""), "--data")
	refuses(t, startIn(running.Dir), "in use")
	for flag, taken := range map[string]string{"--listen": running.SQL, "--peer": running.Peer, "--http": running.HTTP} {
		refuses(t, startIn(t.TempDir(), flag, taken), taken)
	}
	refuses(t, startIn(t.TempDir(), "--memory", "plenty"), "--memory")
	for key, cause := range map[string]string{"": "SPANDREL_CLUSTER_KEY", "short": "32 characters", strings.Repeat("k", 32): "key"} {
		cmd := startIn(t.TempDir(), "--join", running.Peer)
		cmd.Env = append(cmd.Env, "SPANDREL_CLUSTER_KEY="+key)
		refuses(t, cmd, cause)
	}

	foreign := t.TempDir()
	must(t, os.WriteFile(filepath.Join(foreign, "notes.txt"), []byte("mine"), 0o600))
	refuses(t, startIn(foreign), foreign)
	if entries, err := os.ReadDir(foreign); err != nil || len(entries) != 1 {
		t.Errorf("the foreign folder now holds %v (%v)", entries, err)
	}
	expect(t, running, "SELECT n FROM kept", "7")
}

func TestGeneratedSecretsServeClientsAndJoiners(t *testing.T) {
	c := newCluster(t, 2)
	founder, joiner := c.Nodes[0], c.Nodes[1]
	passwordFile, keyFile := filepath.Join(founder.Dir, "password"), filepath.Join(founder.Dir, "cluster-key")
	founder.Env = localcluster.Environment()
	joiner.Env = append(localcluster.Environment(), "SPANDREL_CLUSTER_KEY_FILE="+keyFile)
	for _, n := range c.Nodes {
		must(t, n.Start())
		eventually(t, "a login with the generated password", func() bool {
			cmd := spandrel(t, "sql", "postgres://postgres@"+n.SQL, "-c", "SELECT 1")
			cmd.Env = append(cmd.Env, "PGPASSWORD=", "SPANDREL_PASSWORD_FILE="+passwordFile)
			return cmd.Run() == nil || !n.Running()
		})
		if !n.Running() {
			t.Fatalf("node %d ended", n.Number)
		}
	}
	log, err := os.ReadFile(founder.Log)
	must(t, err)
	for _, path := range []string{passwordFile, keyFile} {
		info, err := os.Stat(path)
		must(t, err)
		secret, err := os.ReadFile(path)
		must(t, err)
		if info.Mode().Perm() != 0o600 || !strings.Contains(string(log), path) || strings.Contains(string(log), strings.TrimSpace(string(secret))) {
			t.Errorf("%s has mode %v; the log must name it and not show it", path, info.Mode())
		}
	}
	refuses(t, spandrel(t, "sql", "postgres://postgres:wrong@"+joiner.SQL, "-c", "SELECT 1"), "28P01")
}

func TestSQLRunsScripts(t *testing.T) {
	n := startCluster(t, 1).Nodes[0]
	file := filepath.Join(t.TempDir(), "script.sql")
	script := "\ufeffCREATE TABLE t (n int, s text);\nCOPY t FROM stdin;\n1\ta;b\n\\.\nINSERT INTO t\nVALUES (22, ';');"
	must(t, os.WriteFile(file, []byte(strings.ReplaceAll(script, "\n", "\r\n")), 0o600))
	out, err := spandrel(t, "sql", n.URL, "-f", file, "-c", "SELECT * FROM t ORDER BY n").CombinedOutput()
	want := "CREATE TABLE\nCOPY 1\nINSERT 0 1\n n  | s\n----+-----\n  1 | a;b\n 22 | ;\n(2 rows)\n"
	if err != nil || string(out) != want {
		t.Errorf("%v\n%s", err, out)
	}

	cmd := spandrel(t, "sql", n.URL)
	cmd.Stdin = strings.NewReader("-- stops at the error\nSELECT 1 / 0;\nDELETE FROM t;\n")
	refuses(t, cmd, `stdin:2: ERROR: division by zero (SQLSTATE 22012)`)
	expect(t, n, "SELECT count(*) FROM t", "2")

	cmd = spandrel(t, "sql", n.URL, "-c", "TRUNCATE t", "-c", "COPY t FROM STDIN")
	cmd.Stdin = strings.NewReader("3\tpiped\n")
	must(t, cmd.Run())
	expect(t, n, "SELECT * FROM t", "3|piped")
}

func TestDemoWithoutATerminal(t *testing.T) {
	scratch := t.TempDir()
	demo := spandrel(t, "demo")
	demo.Env, demo.Stderr = append(demo.Env, "TMPDIR="+scratch), t.Output()
	out, err := demo.StdoutPipe()
	must(t, err)
	must(t, demo.Start())
	var banner string
	for lines := bufio.NewScanner(out); !strings.Contains(banner, "SIGTERM") && lines.Scan(); {
		banner += fmt.Sprintln(lines.Text())
	}
	urls := regexp.MustCompile(`postgres://\S+`).FindAllString(banner, -1)
	suggested := regexp.MustCompile(`(?s)SELECT.*;`).FindString(banner)
	if len(urls) != 3 {
		t.Fatalf("the demo printed:\n%s", banner)
	}
	for _, url := range urls {
		if out, err := spandrel(t, "sql", url, "-c", suggested).CombinedOutput(); err != nil || !strings.Contains(string(out), "Osaka") {
			t.Errorf("%v\n%s", err, out)
		}
	}
	must(t, demo.Process.Signal(syscall.SIGTERM))
	must(t, demo.Wait())
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v (%v)", left, err)
	}
}
