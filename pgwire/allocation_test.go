//go:build !race

package pgwire_test

import (
	"bytes"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

const pgbenchTables = `
	CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
	CREATE TABLE tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
	CREATE TABLE branches (bid int PRIMARY KEY, bbalance int, filler char(88));
	CREATE TABLE history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
	INSERT INTO accounts VALUES (7, 7, 0, ''); INSERT INTO tellers VALUES (7, 7, 0); INSERT INTO branches VALUES (7, 0)`

const pointSelect = "SELECT abalance FROM accounts WHERE aid = $1"

// The limits count every allocation in the process, down to the Raft log.
var scripts = []struct {
	name        string
	statements  []string
	allocations float64
}{
	{"select-only", []string{pointSelect}, 0},
	{"tpcb", []string{
		"BEGIN",
		"UPDATE accounts SET abalance = abalance + $1 WHERE aid = $2",
		pointSelect,
		"UPDATE tellers SET tbalance = tbalance + $1 WHERE tid = $2",
		"UPDATE branches SET bbalance = bbalance + $1 WHERE bid = $2",
		"INSERT INTO history (tid, bid, aid, delta, mtime) VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP)",
		"END",
	}, 36},
}

// encode returns what pgbench sends for a statement, with 7 for each value.
func encode(t testing.TB, conn sqltest.Conn, mode, sql string) (request []byte) {
	args := slices.Repeat([][]byte{[]byte("7")}, strings.Count(sql, "$"))
	sent := messages{&pgproto3.Parse{Query: sql}, &pgproto3.Bind{Parameters: args}, &pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{}, &pgproto3.Sync{}}
	switch mode {
	case "simple":
		sent = messages{&pgproto3.Query{String: regexp.MustCompile(`\$\d`).ReplaceAllString(sql, "7")}}
	case "prepared":
		prepared, err := conn.Prepare(t.Context(), sql, sql)
		if err != nil {
			t.Fatal(err)
		}
		sent = append(messages{&pgproto3.Bind{PreparedStatement: prepared.Name, Parameters: args}}, sent[2:]...)
	}
	for _, m := range sent {
		var err error
		if request, err = m.Encode(request); err != nil {
			t.Fatal(err)
		}
	}
	return request
}

// player returns a function that runs a script once, and itself allocates nothing.
func player(t testing.TB, conn sqltest.Conn, mode string, statements []string) func() {
	var requests [][]byte
	for _, sql := range statements {
		requests = append(requests, encode(t, conn, mode, sql))
	}
	socket, reply := conn.PgConn().Conn(), make([]byte, 4096)
	return func() {
		for _, request := range requests {
			roundTrip(t, socket, request, reply)
		}
	}
}

func roundTrip(t testing.TB, socket net.Conn, request, reply []byte) {
	_, err := socket.Write(request)
	size := 0
	for err == nil && (size < 6 || !bytes.HasSuffix(reply[:size-1], []byte("Z\x00\x00\x00\x05"))) {
		var n int
		n, err = socket.Read(reply[size:])
		size += n
	}
	if err != nil || bytes.Contains(reply[:size], []byte("ERROR")) {
		t.Fatalf("%q was answered with %q (%v)", request, reply[:size], err)
	}
}

var modes = []string{"simple", "extended", "prepared"}

func TestAllocationsOfPgbench(t *testing.T) {
	conn := sqltest.Connect(t, sqltest.Start(t))
	conn.Run(pgbenchTables)
	for _, script := range scripts {
		for _, mode := range modes {
			if got := testcluster.Allocations(100, player(t, conn, mode, script.statements)); got > script.allocations {
				t.Errorf("%s, %s: %v allocations, want at most %v", script.name, mode, got, script.allocations)
			}
		}
	}
}

func BenchmarkPgbench(b *testing.B) {
	conn := sqltest.Connect(b, sqltest.Start(b))
	conn.Run(pgbenchTables)
	for _, script := range scripts {
		for _, mode := range modes {
			b.Run(script.name+"/"+mode, func(b *testing.B) {
				b.ReportAllocs()
				for play := player(b, conn, mode, script.statements); b.Loop(); {
					play()
				}
			})
		}
	}
}
