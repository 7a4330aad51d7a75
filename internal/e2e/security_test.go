package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/certs"
	"github.com/spandreldb/spandrel/internal/localcluster"
)

func logOf(t *testing.T, n *localcluster.Node) string {
	log, err := os.ReadFile(n.Log)
	must(t, err)
	return string(log)
}

// hangUp sends SIGHUP, and waits for the node to log one more line that says outcome.
func hangUp(t *testing.T, n *localcluster.Node, outcome string) {
	t.Helper()
	before := strings.Count(logOf(t, n), outcome)
	must(t, n.Signal(syscall.SIGHUP))
	eventually(t, outcome, func() bool { return strings.Count(logOf(t, n), outcome) > before })
}

// verifies reports whether a client that trusts only the given authorities can log in.
func verifies(t *testing.T, n *localcluster.Node, authorities string) bool {
	conn, err := pgconn.Connect(bounded(t), strings.Replace(n.URL, "disable", "verify-full&channel_binding=require&sslrootcert="+authorities, 1))
	if err == nil {
		must(t, conn.Close(t.Context()))
	}
	return err == nil
}

func TestClusterKeyIsRotatedWhileServing(t *testing.T) {
	c := newCluster(t, 3)
	old, fresh := strings.Repeat("o", 32), strings.Repeat("n", 32)
	keyFile, oldAuthority, bothAuthorities := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "old"), filepath.Join(t.TempDir(), "both")
	setKeys := func(keys ...string) { must(t, os.WriteFile(keyFile, []byte(strings.Join(keys, "\r\n")+"\r\n"), 0o600)) }
	setKeys(old)
	for _, n := range c.Nodes {
		n.Env = append(n.Env, "SPANDREL_CLUSTER_KEY=", "SPANDREL_CLUSTER_KEY_FILE="+keyFile)
	}
	start(t, c.Nodes...)
	must(t, c.AwaitReplicas(bounded(t)))
	first, last := c.Nodes[0], c.Nodes[2]
	must(t, os.Link(filepath.Join(first.Dir, "ca.crt"), oldAuthority))
	query(t, first, "CREATE TABLE t (n int)")

	setKeys(fresh)
	hangUp(t, first, "keeping the certificate")
	for step, keys := range [][]string{{old, fresh}, {fresh, old}, {fresh}} {
		setKeys(keys...)
		for _, n := range c.Nodes {
			hangUp(t, n, "reloaded")
			query(t, last, "INSERT INTO t VALUES (1)")
		}
		if step == 0 {
			must(t, os.Link(filepath.Join(first.Dir, "ca.crt"), bothAuthorities))
		}
		if !verifies(t, last, bothAuthorities) || verifies(t, last, oldAuthority) != (step == 0) {
			t.Errorf("after step %d the wrong authority signs", step+1)
		}
	}
	localcluster.Kill(last)
	start(t, last)
	expect(t, last, "SELECT count(*) FROM t", "9")

	stale := spandrel(t, "start", "--data", t.TempDir(), "--join", first.Peer, "--listen", "127.0.0.1:0", "--peer", "127.0.0.1:0", "--http", "127.0.0.1:0")
	stale.Env = append(stale.Env, "SPANDREL_CLUSTER_KEY="+old)
	refuses(t, stale, "different cluster keys")
	if log := logOf(t, first); strings.Contains(log, old) || strings.Contains(log, fresh) {
		t.Error("a key is in the log")
	}
}

func TestOperatorsCertificateIsReloaded(t *testing.T) {
	dir := t.TempDir()
	chain, key := filepath.Join(dir, "chain"), filepath.Join(dir, "key")
	install := func(issuer string) (authority string) {
		certificate, err := certs.Issue(issuer, []string{"127.0.0.1"})
		must(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
		must(t, err)
		root, err := certs.Authorities([]string{issuer})
		must(t, err)
		authority = filepath.Join(dir, issuer)
		must(t, os.WriteFile(authority, root, 0o600))
		must(t, os.WriteFile(chain, append([]byte("\ufeff"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw})...), 0o600))
		must(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
		return authority
	}
	before := install("before")
	n := newCluster(t, 1).Nodes[0]
	n.Command = append(n.Command, "--tls-cert", chain, "--tls-key", key)
	must(t, os.Mkdir(n.Dir, 0o755))
	start(t, n)
	must(t, os.WriteFile(key, []byte("half written"), 0o600))
	hangUp(t, n, "keeping the certificate")
	if !verifies(t, n, before) {
		t.Error("a bad key displaced the certificate in use")
	}
	after := install("after")
	if hangUp(t, n, "reloaded"); verifies(t, n, before) || !verifies(t, n, after) {
		t.Error("the new certificate is not in use")
	}
	must(t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && path != n.Dir && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return nil
	}))
}

func TestSlowStatementsAreLoggedWithoutTheirValues(t *testing.T) {
	n := newCluster(t, 1).Nodes[0]
	n.Command = append(n.Command, "--log-format", "json", "--log-slow", "1h", "--max-connections", "2")
	start(t, n)
	conn := connect(t, n.URL)
	must(t, conn.Exec(t.Context(), "SELECT 'quick' AS unlogged; SET log_min_duration_statement = 0; ALTER ROLE postgres PASSWORD 'sesame'; ROLLBACK").Close())
	if log := logOf(t, n); !strings.Contains(log, `"statement":"ALTER ROLE postgres PASSWORD $1"`) || strings.Contains(log, "sesame") || strings.Contains(log, "unlogged") {
		t.Errorf("the log is:\n%s", log)
	}
	eventually(t, "room for a second session", func() bool {
		second, err := pgconn.Connect(t.Context(), n.URL)
		if err == nil {
			t.Cleanup(func() { _ = second.Conn().Close() })
		}
		return err == nil
	})
	refuses(t, spandrel(t, "sql", n.URL, "-c", "SELECT 1"), "53300")
}
