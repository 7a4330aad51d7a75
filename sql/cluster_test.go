package sql_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestSessionsReachEachOtherAcrossNodes(t *testing.T) {
	cluster := testcluster.New(t, 3)
	_, first := sqltest.Serve(t, cluster.DB(0), nil)
	_, second := sqltest.Serve(t, cluster.DB(1), nil)
	sqltest.Serve(t, cluster.DB(2), nil)
	here, there := sqltest.Connect(t, first), sqltest.Connect(t, second)
	process := there.PgConn().PID()

	there.Run("LISTEN jobs")
	here.Run("CREATE TABLE t (k int); INSERT INTO t VALUES (1); NOTIFY jobs, 'new'")
	if n, err := there.WaitForNotification(t.Context()); err != nil || n.Payload != "new" || n.PID != here.PgConn().PID() {
		t.Errorf("got %v (%v)", n, err)
	}

	snapshot := here.Run("BEGIN; SELECT pg_export_snapshot()")
	there.Run("DELETE FROM t")
	there.Want("BEGIN; SET TRANSACTION SNAPSHOT '"+snapshot+"'; SELECT k FROM t", "1")
	there.Run("COMMIT")
	here.Run("COMMIT; SELECT pg_advisory_lock(1)")

	const wait = "SELECT pg_advisory_lock(1)"
	for _, c := range []struct {
		interrupt func()
		want      string
	}{
		{func() { sendCancel(t, here, there) }, "57014"},
		{func() { here.Want(fmt.Sprint("SELECT pg_cancel_backend(", process, ")"), "t") }, "57014"},
		{func() { here.Want(fmt.Sprint("SELECT pg_terminate_backend(", process, ")"), "t") }, "57P01"},
	} {
		outcome := make(chan string)
		go func() { outcome <- there.Try(wait) }()
		cluster.Eventually("the wait shows on the other node", func() bool {
			return here.Run(fmt.Sprint("SELECT query FROM pg_stat_activity WHERE state = 'active' AND pid = ", process)) == wait
		})
		if c.interrupt(); <-outcome != c.want {
			t.Errorf("the wait did not end with %s", c.want)
		}
	}
}

// sendCancel sends the cancel request of victim to the node of another connection.
func sendCancel(t *testing.T, through, victim sqltest.Conn) {
	request, err := (&pgproto3.CancelRequest{ProcessID: victim.PgConn().PID(), SecretKey: victim.PgConn().SecretKey()}).Encode(nil)
	if err != nil {
		t.Fatal(err)
	}
	socket, err := net.Dial("tcp", through.PgConn().Conn().RemoteAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := socket.Write(request); err != nil || socket.Close() != nil {
		t.Fatal("cannot send the request:", err)
	}
}
