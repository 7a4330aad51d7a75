package sqltest

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/certs"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/pgwire"
	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/txn"
)

// Password is that of the role postgres on the servers that this package starts.
const Password = "secret"

// Start serves a new one-node cluster until the test ends, and returns its URL.
func Start(t testing.TB) string {
	_, url := Serve(t, testcluster.DB(t), nil)
	return url
}

// Serve serves SQL from a node's store until the test ends. If wrap is not nil, the listener goes through it.
func Serve(t testing.TB, db *txn.DB, wrap func(net.Listener) net.Listener) (server *pgwire.Server, url string) {
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	engine, err := sql.NewEngine(t.Context(), db, sql.Config{InitialPassword: Password, TempDir: t.TempDir(), Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if wrap != nil {
		listener = wrap(listener)
	}
	certificate, err := certs.Issue(Password, nil)
	if err != nil {
		t.Fatal(err)
	}
	server = pgwire.NewServer(engine, pgwire.Config{Logger: logger, Certificate: func() *tls.Certificate { return &certificate }})
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() {
		_ = server.Shutdown(t.Context()) // That has ended, so no transaction is waited for.
		engine.Close()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return server, "postgres://postgres:" + Password + "@" + listener.Addr().String() + "/postgres?sslmode=disable"
}

// A Conn is a connection that fails its test on an unexpected error.
type Conn struct {
	*pgx.Conn
	t testing.TB
}

// Connect opens a connection that closes with the test.
func Connect(t testing.TB, url string) Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) }) // The server may have closed it.
	return Conn{conn, t}
}

// Run runs statements that must succeed, by the simple protocol, and returns the rows of the last, as in a case.
func (c Conn) Run(sql string) string {
	c.t.Helper()
	results, err := c.PgConn().Exec(c.t.Context(), sql).ReadAll()
	if err != nil {
		c.t.Fatalf("%s: %v", sql, err)
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		lines = append(lines, RowText(row))
	}
	return strings.Join(lines, "\n")
}

// Want fails the test unless Run returns want.
func (c Conn) Want(sql, want string) {
	c.t.Helper()
	if got := c.Run(sql); got != want {
		c.t.Errorf("%s: got %q, want %q", sql, got, want)
	}
}

// Try runs statements, and returns Code of their error.
func (c Conn) Try(sql string) string { return Code(c.PgConn().Exec(c.t.Context(), sql).Close()) }

// Code returns the SQLSTATE of an error, or its text if it has none, or "" for nil.
func Code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	if err != nil {
		return err.Error()
	}
	return ""
}
