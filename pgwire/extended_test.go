package pgwire_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

type messages = []pgproto3.FrontendMessage

// exchange sends messages and a Sync, and sums up the replies.
func exchange(t *testing.T, conn sqltest.Conn, sent messages) string {
	frontend := conn.PgConn().Frontend()
	for _, m := range append(sent, &pgproto3.Sync{}) {
		frontend.Send(m)
	}
	if err := frontend.Flush(); err != nil {
		t.Fatal(err)
	}
	var replies []string
	for {
		reply, err := frontend.Receive()
		if err != nil {
			t.Fatal(err)
		}
		text := strings.TrimPrefix(fmt.Sprintf("%T", reply), "*pgproto3.")
		switch m := reply.(type) {
		case *pgproto3.ReadyForQuery:
			return strings.Join(append(replies, string(m.TxStatus)), ", ")
		case *pgproto3.ParseComplete, *pgproto3.BindComplete, *pgproto3.CloseComplete:
			continue
		case *pgproto3.DataRow:
			text = fmt.Sprintf("%q", m.Values)
		case *pgproto3.CommandComplete:
			text = string(m.CommandTag)
		case *pgproto3.ErrorResponse:
			text = fmt.Sprint(m.Code, "@", m.Position)
		case *pgproto3.ParameterDescription:
			text = fmt.Sprint(m.ParameterOIDs)
		case *pgproto3.RowDescription:
			text = fmt.Sprintf("%s:%d", m.Fields[0].Name, m.Fields[0].DataTypeOID)
		}
		replies = append(replies, text)
	}
}

func statement(sql string, args ...[]byte) messages {
	return messages{&pgproto3.Parse{Query: sql}, &pgproto3.Bind{Parameters: args}, &pgproto3.Execute{}}
}

func TestExtendedProtocol(t *testing.T) {
	conn := sqltest.Connect(t, sqltest.Start(t))
	conn.Run("CREATE TABLE t (k int PRIMARY KEY)")
	some := &pgproto3.Execute{Portal: "p", MaxRows: 2}
	for i, c := range []struct {
		sent messages
		want string
	}{
		{statement("-- ping"), "EmptyQueryResponse, I"},
		{statement("SELECT 'é', nothing"), "42703@13, I"},
		{statement("SELECT $1::int", []byte("x")), "22P02@0, I"},
		{statement("SELECT $1::text", []byte("\xff")), "22021@0, I"},
		{statement("SELECT $1::text, $2::text", []byte{}, nil), `["" ""], SELECT 1, I`},
		{statement("SELECT $1::int"), "08P01@0, I"},
		// All up to a Sync is one transaction, and an error skips the rest.
		{slices.Concat(statement("INSERT INTO t VALUES (1)"), statement("SELECT 1/0"), statement("SELECT 2")), "INSERT 0 1, 22012@0, I"},
		{statement("SELECT count(*) FROM t"), `["0"], SELECT 1, I`},
		{messages{&pgproto3.Parse{Name: "s", Query: "SELECT k FROM t WHERE k > $1 ORDER BY k"}, &pgproto3.Describe{ObjectType: 'S', Name: "s"}}, "[23], k:23, I"},
		{messages{&pgproto3.Parse{Name: "s", Query: "SELECT 1"}}, "42P05@0, I"},
		// A write runs to its end, whatever the limit on its rows.
		{messages{&pgproto3.Parse{Query: "INSERT INTO t VALUES (1), (2), (3) RETURNING k"}, &pgproto3.Bind{}, &pgproto3.Execute{MaxRows: 1}}, `["1"], PortalSuspended, I`},
		{slices.Concat(statement("BEGIN"), messages{&pgproto3.Bind{
			DestinationPortal: "p", PreparedStatement: "s",
			ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 0, 0, 0}}, ResultFormatCodes: []int16{1},
		}, some}), `BEGIN, ["\x00\x00\x00\x01"], ["\x00\x00\x00\x02"], PortalSuspended, T`},
		{append(statement("DELETE FROM t"), some, some), `DELETE 3, ["\x00\x00\x00\x03"], SELECT 1, SELECT 0, T`},
		{messages{&pgproto3.Close{ObjectType: 'P', Name: "p"}, some}, "34000@0, E"},
		{statement("SELECT 1"), "25P02@0, E"},
		{statement("COMMIT"), "ROLLBACK, I"},
		{messages{&pgproto3.Close{ObjectType: 'S', Name: "s"}, &pgproto3.Bind{PreparedStatement: "s"}}, "26000@0, I"},
		{messages{&pgproto3.Parse{Query: "SHOW datestyle"}, &pgproto3.Bind{}, &pgproto3.Describe{ObjectType: 'P'}}, "DateStyle:25, I"},
	} {
		if got := exchange(t, conn, c.sent); got != c.want {
			t.Errorf("step %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestBadMessages(t *testing.T) {
	url := sqltest.Start(t)
	for raw, want := range map[string]string{
		"B\x00\x00\x00\x08\x00\x00\xff\xff": "08P01",
		"Q\x00\x00\x00\x05x":                "08P01",
		"Q\x00\x00\x00\x00":                 "08P01",
		"?\x00\x00\x00\x04":                 "08P01",
		"Q\x7f\xff\xff\xff":                 "54000",
	} {
		conn := sqltest.Connect(t, url).PgConn()
		if _, err := conn.Conn().Write([]byte(raw)); err != nil {
			t.Fatal(err)
		}
		reply, err := conn.Frontend().Receive()
		if e, ok := reply.(*pgproto3.ErrorResponse); !ok || e.Code != want {
			t.Errorf("%q was answered with %v (%v)", raw, reply, err)
		}
	}
}

// Without locks, rivals conflict at commit. No client sees it, nor any trace of the attempts that failed.
func TestTransactionsThatHaveSaidNothingAreRetried(t *testing.T) {
	url := sqltest.Start(t)
	conn := sqltest.Connect(t, url)
	conn.Run("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0); CREATE TABLE log (n int)")
	const clients, rounds, update = 4, 25, "UPDATE t SET n = n + 1"
	var group sync.WaitGroup
	for range clients {
		rival := sqltest.Connect(t, url+"&spandrel.locking=optimistic")
		group.Go(func() {
			for i := range rounds {
				name := fmt.Sprint("s", i)
				sent := messages{&pgproto3.Parse{Name: name, Query: update}, &pgproto3.Bind{PreparedStatement: name}, &pgproto3.Execute{}}
				if got := exchange(t, rival, sent); got != "UPDATE 1, I" {
					t.Errorf("extended: %s", got)
				}
				results, err := rival.PgConn().Exec(t.Context(), "BEGIN; INSERT INTO log VALUES (1); COMMIT; BEGIN; "+update+"; COMMIT").ReadAll()
				if len(results) != 6 || err != nil {
					t.Errorf("simple: %d results (%v)", len(results), err)
				}
			}
		})
	}
	group.Wait()
	conn.Want("SELECT n, (SELECT count(*) FROM log) FROM t", fmt.Sprint(2*clients*rounds, "|", clients*rounds))
}
