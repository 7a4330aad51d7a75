package pgwire_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

func connectError(t *testing.T, url string) error {
	conn, err := pgconn.Connect(t.Context(), url)
	if err == nil {
		err = conn.Close(t.Context())
	}
	return err
}

func TestStartup(t *testing.T) {
	url := sqltest.Start(t)
	for _, c := range [][3]string{
		{"secret", "wrong", "28P01"},
		{"//postgres", "//nobody", "28P01"},
		{"/postgres?", "/nowhere?", "3D000"},
		{"disable", "require&channel_binding=require", ""},
		{"disable", "disable&max_protocol_version=3.2", ""},
		{"disable", "disable&nonesuch=1", "42704"},
		{"disable", "disable&options=-x", "42601"},
	} {
		if got := sqltest.Code(connectError(t, strings.Replace(url, c[0], c[1], 1))); got != c[2] {
			t.Errorf("with %s: got %q, want %q", c[1], got, c[2])
		}
	}
	conn := sqltest.Connect(t, url+`&options=-c%20lock_timeout%3D5s%20--application-name%3Da%5C%20b`)
	conn.Want("RESET ALL; SELECT current_setting('lock_timeout'), current_setting('application_name')", "5s|a b")
	for _, step := range [][2]string{{"BEGIN; SET application_name = 'c'", "c"}, {"ROLLBACK", "a b"}} {
		if conn.Run(step[0]); conn.PgConn().ParameterStatus("application_name") != step[1] {
			t.Errorf("after %s the client was not told %q", step[0], step[1])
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

func TestRemoteClientsNeedTLS(t *testing.T) {
	_, url := sqltest.Serve(t, testcluster.DB(t), func(l net.Listener) net.Listener { return remoteListener{l} })
	if got := sqltest.Code(connectError(t, url)); got != "28000" {
		t.Errorf("without TLS: %s", got)
	}
	sqltest.Connect(t, strings.Replace(url, "disable", "require", 1)).Want("SELECT inet_client_addr()", "192.0.2.1")
}

func TestMalformedStartupEndsTheConnection(t *testing.T) {
	config, err := pgconn.ParseConfig(sqltest.Start(t))
	if err != nil {
		t.Fatal(err)
	}
	for packet, code := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                  "08P01",
		"\x00\x00\x00\x08\x00\x02\x00\x00":        "0A000",
		"\x00\x00\x00\x0c\x00\x03\x00\x00user":    "08P01",
		"\x00\x00\x00\x08\x04\xd2\x16\x2fsmuggle": "08P01",
	} {
		network, address := pgconn.NetworkAddress(config.Host, config.Port)
		conn, err := net.Dial(network, address)
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(conn, packet)
		if reply, _ := io.ReadAll(conn); err != nil || !strings.Contains(string(reply), code) {
			t.Errorf("%q was answered with %q (%v)", packet, reply, err)
		}
		_ = conn.Close()
	}
}

// keepCanceling sends cancel requests until run returns, since one that comes too early is dropped.
func keepCanceling(t *testing.T, conn sqltest.Conn, run func() string) string {
	done := make(chan string)
	go func() { done <- run() }()
	for {
		select {
		case code := <-done:
			return code
		case <-time.After(10 * time.Millisecond):
			if err := conn.PgConn().CancelRequest(t.Context()); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestCancel(t *testing.T) {
	url := sqltest.Start(t)
	conn := sqltest.Connect(t, url)
	sqltest.Connect(t, url).Run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); COMMIT; BEGIN; DELETE FROM t")
	for _, sql := range []string{"SELECT pg_sleep(60)", "DELETE FROM t", "SELECT count(*) FROM (SELECT generate_series(1, 1e15::int8)) s"} {
		if code := keepCanceling(t, conn, func() string { return conn.Try(sql) }); code != "57014" {
			t.Errorf("%s: %q", sql, code)
		}
	}
	if err := conn.PgConn().CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	conn.Want("SELECT k FROM t", "1")
}

func TestShutdownWaitsForTransactions(t *testing.T) {
	server, url := sqltest.Serve(t, testcluster.DB(t), nil)
	idle, busy, stuck := sqltest.Connect(t, url), sqltest.Connect(t, url), sqltest.Connect(t, url)
	busy.Run("BEGIN; CREATE TABLE t ()")
	stuck.Run("BEGIN")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Shutdown(ctx) }()
	wantEnded(t, idle, "57P01")
	busy.Run("COMMIT")
	wantEnded(t, busy, "57P01")
	cancel()
	wantEnded(t, stuck, "57P01")
	if err := <-done; err == nil {
		t.Error("Shutdown did not report the transaction that it cut off")
	}
}

func wantEnded(t *testing.T, conn sqltest.Conn, code string) {
	t.Helper()
	if _, err := conn.PgConn().ReceiveMessage(t.Context()); sqltest.Code(err) != code {
		t.Errorf("got %v, want %s", err, code)
	}
}

func TestIdleTransactionsLoseTheirLocks(t *testing.T) {
	url := sqltest.Start(t)
	slow, dead := sqltest.Connect(t, url), sqltest.Connect(t, url)
	slow.Run("BEGIN; SELECT pg_advisory_xact_lock(1); SET idle_in_transaction_session_timeout = 10")
	wantEnded(t, slow, "25P03")
	// The close comes on the heels of half a message, which the server does not answer.
	dead.Run("BEGIN; SELECT pg_advisory_xact_lock(1)")
	if _, err := io.WriteString(dead.PgConn().Conn(), "Q\x00"); err != nil || dead.PgConn().Conn().Close() != nil {
		t.Fatal(err)
	}
	sqltest.Connect(t, url).Run("SELECT pg_advisory_xact_lock(1)")
}

func TestCopyInBinaryAndFailure(t *testing.T) {
	conn := sqltest.Connect(t, sqltest.Start(t))
	conn.Run("CREATE TABLE t (k int PRIMARY KEY, v text)")
	const rows = 20000
	source := pgx.CopyFromSlice(rows, func(i int) ([]any, error) { return []any{i, "value"}, nil })
	if n, err := conn.CopyFrom(t.Context(), pgx.Identifier{"t"}, []string{"k", "v"}, source); n != rows || err != nil {
		t.Fatal(n, err)
	}
	failing := io.MultiReader(strings.NewReader("-1\tx\n\\.\n"), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := conn.PgConn().CopyFrom(t.Context(), failing, "COPY t FROM STDIN"); sqltest.Code(err) != "57014" {
		t.Errorf("a COPY that the client gave up: %v", err)
	}
	conn.Want("SELECT count(*), min(k), min(v) FROM t", "20000|0|value")
	if got := strings.Count(conn.Run("SELECT * FROM t"), "\n"); got != rows-1 {
		t.Errorf("streamed %d rows", got+1)
	}
}

func TestNotificationsReachAnIdleClientInCommitOrder(t *testing.T) {
	url := sqltest.Start(t)
	listener, early, late := sqltest.Connect(t, url), sqltest.Connect(t, url), sqltest.Connect(t, url)
	listener.Run("LISTEN jobs")
	late.Run("BEGIN; NOTIFY jobs, 'second'")
	early.Run("NOTIFY jobs, 'first'")
	late.Run("COMMIT")
	for _, want := range []string{"first", "second"} {
		if n, err := listener.WaitForNotification(t.Context()); err != nil || n.Payload != want {
			t.Fatalf("got %v (%v), want %s", n, err, want)
		}
	}
}

// A brokenListener gives its connections an address that panics when a statement reads it.
type brokenListener struct{ net.Listener }

type brokenConn struct{ net.Conn }

func (l brokenListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return brokenConn{conn}, err
}

func (brokenConn) LocalAddr() net.Addr { return (*net.TCPAddr)(nil) }

func TestAPanicEndsOnlyItsStatement(t *testing.T) {
	_, url := sqltest.Serve(t, testcluster.DB(t), func(l net.Listener) net.Listener { return brokenListener{l} })
	conn := sqltest.Connect(t, url)
	conn.Run("CREATE TABLE t AS SELECT 1 n")
	if code := conn.Try("BEGIN; UPDATE t SET n = 2; UPDATE t SET n = inet_server_port()"); code != "XX000" {
		t.Errorf("got %q", code)
	}
	sqltest.Connect(t, url).Want("UPDATE t SET n = n + 10 RETURNING n", "11")
	conn.Want("COMMIT; TABLE t", "11")
}

// The end of the input may arrive together with the last request, and then causes no event of its own.
func TestHalfClosedClientIsAnsweredAndLetGo(t *testing.T) {
	url := sqltest.Start(t)
	watcher, client := sqltest.Connect(t, url), sqltest.Connect(t, url)
	watcher.Run("SELECT pg_advisory_lock(1)")
	socket := client.PgConn().Conn().(*net.TCPConn)
	send := func(sql string) {
		request, err := (&pgproto3.Query{String: sql}).Encode(nil)
		if err == nil {
			_, err = socket.Write(request)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	send("SELECT pg_advisory_lock(1)")
	for watcher.Run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "0" {
		time.Sleep(time.Millisecond)
	}
	send("SELECT 'last answer'")
	if err := errors.Join(socket.CloseWrite(), socket.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
		t.Fatal(err)
	}
	watcher.Run("SELECT pg_sleep(0.02), pg_advisory_unlock(1)")
	if answers, err := io.ReadAll(socket); err != nil || !strings.Contains(string(answers), "last answer") {
		t.Errorf("got %q, %v", answers, err)
	}
}
