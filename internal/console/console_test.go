package console_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/certs"
	"github.com/spandreldb/spandrel/internal/console"
	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

const superuser = "postgres:hush-hush@"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) (n *node.Node, sqlURL string) {
	const anyPort = "127.0.0.1:0"
	n, err := node.Start(t.Context(), node.Config{Data: t.TempDir(), Listen: anyPort, Peer: anyPort, HTTP: anyPort, Password: "hush-hush", Memory: 64 << 20})
	must(t, err)
	t.Cleanup(func() { must(t, n.Stop(t.Context())) })
	return n, "postgres://" + superuser + n.SQLAddress() + "/postgres"
}

func get(t *testing.T, client *http.Client, url string) (*http.Response, string) {
	t.Helper()
	response, err := client.Get(url)
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	return response, string(body)
}

func TestWhoMaySeeWhat(t *testing.T) {
	n, url := start(t)
	sqltest.Connect(t, url).Run(`CREATE TABLE payroll (n int); CREATE ROLE ann LOGIN PASSWORD 'hers'; CREATE ROLE gone PASSWORD 'his'`)
	for _, c := range []struct {
		login, path string
		status      int
		has, lacks  string
	}{
		{"", "/healthz", 200, "", "payroll"},
		{"", "/readyz", 200, "", "payroll"},
		{"", "/metrics", 200, "spandrel_statement_duration_seconds_count 3\n", "payroll"},
		{"", "/", 401, "log in", "<html"},
		{"", "/state", 401, "", "payroll"},
		{"", "/debug/pprof/heap", 401, "", "payroll"},
		{"postgres:wrong@", "/state", 401, "password authentication failed", "payroll"},
		{"gone:his@", "/state", 401, "not permitted to log in", "payroll"},
		{"postgres%00options:hush-hush@", "/state", 401, "", "payroll"},
		{"ann:hers@", "/state", 200, "insufficient privilege", "CREATE TABLE"},
		{"ann:hers@", "/debug/pprof/heap", 403, "superusers", "payroll"},
		{superuser, "/state?database=nowhere", 403, "does not exist", "payroll"},
		{superuser, "/state", 200, "CREATE ROLE ann LOGIN PASSWORD $1", "'hers'"},
		{superuser, "/debug/pprof/goroutine?debug=1", 200, "goroutine profile", "payroll"},
		{"", "/metrics", 200, "spandrel_failed_logins_total 1\n", "postgres"},
	} {
		response, body := get(t, http.DefaultClient, "http://"+c.login+n.HTTPAddress()+c.path)
		if response.StatusCode != c.status || !strings.Contains(body, c.has) || strings.Contains(body, c.lacks) {
			t.Errorf("%s%s: %s\n%s", c.login, c.path, response.Status, body)
		}
	}
}

// A remoteListener makes its clients seem to come from another machine.
type remoteListener struct{ net.Listener }

type remoteConn struct{ net.Conn }

func (l remoteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestOtherMachinesNeedTLS(t *testing.T) {
	n, _ := start(t)
	certificate, err := certs.Issue("key", []string{"127.0.0.1"})
	must(t, err)
	authority, err := certs.Authorities([]string{"key"})
	must(t, err)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority)
	server := console.NewServer(console.Handler(func(net.Addr) (net.Conn, error) { return net.Dial("tcp", n.SQLAddress()) }), func() *tls.Certificate { return &certificate })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(remoteListener{listener}) }()
	defer func() { must(t, server.Close()) }()

	client := &http.Client{
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	page := listener.Addr().String() + "/state"
	if response, _ := get(t, client, "http://"+superuser+page); response.Header.Get("Location") != "https://"+page || response.Header.Get("WWW-Authenticate") != "" {
		t.Errorf("without TLS: %s %v", response.Status, response.Header)
	}
	if response, body := get(t, client, "https://"+superuser+page); !strings.Contains(body, `"nodes"`) {
		t.Errorf("with TLS: %s %s", response.Status, body)
	}
}

// render returns the page as headless Chromium has it once its scripts have run.
func render(t *testing.T, url string) string {
	if _, err := exec.LookPath("chromium"); err != nil && os.Getenv("CI") == "" {
		t.Skip("chromium is not installed")
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(), "--virtual-time-budget=1000", "--dump-dom", url,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It does not start as root otherwise.
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	page, err := exec.CommandContext(ctx, "chromium", args...).Output()
	must(t, err)
	return string(page)
}

func TestPageInABrowser(t *testing.T) {
	n, url := start(t)
	const name = `"<img src=x onerror=alert(1)>"`
	holder, waiter := sqltest.Connect(t, url), sqltest.Connect(t, url)
	holder.Run("CREATE TABLE " + name + " AS SELECT 1 n")
	holder.Run("SET application_name = '<b>report</b>'; BEGIN; DELETE FROM " + name)
	waited := make(chan string, 1)
	go func() { waited <- waiter.Try("UPDATE " + name + " SET n = 2") }()
	defer func() {
		holder.Run("ROLLBACK")
		<-waited
	}()
	const ready = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted) AND (SELECT count(*) > 1 FROM spandrel.throughput)"
	for watcher := sqltest.Connect(t, url); watcher.Run(ready) != "t"; {
		time.Sleep(100 * time.Millisecond)
	}

	page := render(t, "http://"+superuser+n.HTTPAddress()+"/")
	const shown = `"&lt;img src=x onerror=alert(1)&gt;"`
	for panel, want := range map[string]string{
		"health": "1 node live", "nodes": n.SQLAddress(), "ranges": shown + "</td>", "throughput": `d="M`, "latency": `d="M`, "uncertainty": `d="M`,
		"statements": "CREATE TABLE " + shown, "waits": "UPDATE " + shown + " SET n = 2</td>", "jobs": "&lt;b&gt;report&lt;/b&gt;",
	} {
		_, rest, _ := strings.Cut(page, `id="`+panel+`"`)
		if section, _, _ := strings.Cut(rest, "</section>"); !strings.Contains(section, want) {
			t.Errorf("%s lacks %s:\n%s", panel, want, section)
		}
	}
	if strings.Contains(page, `<img src="x"`) {
		t.Error("a table's name became markup")
	}
}
