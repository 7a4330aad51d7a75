package pgwire_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

// endure sends data and then the end of the stream. Whatever that is, the server must hang up, with no internal error.
func endure(t *testing.T, conn net.Conn, data []byte) {
	defer func() { _ = conn.Close() }()
	go func() {
		_, _ = conn.Write(data) // The server may hang up first.
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	reply, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) || bytes.Contains(reply, []byte("\x00CXX000\x00")) {
		t.Errorf("the server answered %q (%v)", reply, err)
	}
}

// A plainListener hides the kind of its connections. A tuned socket does not notice a client
// that half closes with its last message, until the client closes fully.
type plainListener struct{ net.Listener }

func (l plainListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return struct{ net.Conn }{conn}, err
}

func startPlain(f *testing.F) string {
	_, url := sqltest.Serve(f, testcluster.DB(f), func(l net.Listener) net.Listener { return plainListener{l} })
	return url
}

func seed(f *testing.F, sent ...pgproto3.FrontendMessage) {
	var data []byte
	for _, m := range sent {
		var err error
		if data, err = m.Encode(data); err != nil {
			f.Fatal(err)
		}
	}
	f.Add(data)
}

func FuzzStartup(f *testing.F) {
	url := startPlain(f)
	witness := sqltest.Connect(f, url)
	seed(f, &pgproto3.GSSEncRequest{}, &pgproto3.SSLRequest{})
	seed(f, &pgproto3.CancelRequest{ProcessID: 1, SecretKey: []byte("four")})
	seed(f, &pgproto3.StartupMessage{ProtocolVersion: 3<<16 | 2, Parameters: map[string]string{"user": "nobody", "options": `-c a.b=\ c`, "_pq_.x": ""}},
		&pgproto3.SASLInitialResponse{AuthMechanism: "SCRAM-SHA-256", Data: []byte("n,,n=,r=nonce")})
	f.Fuzz(func(t *testing.T, data []byte) {
		conn, err := net.Dial("tcp", witness.PgConn().Conn().RemoteAddr().String())
		if err != nil {
			t.Fatal(err)
		}
		endure(t, conn, data)
	})
}

func FuzzMessages(f *testing.F) {
	url := startPlain(f)
	sqltest.Connect(f, url).Run("CREATE TABLE t (k int, v text[])")
	seed(f, &pgproto3.Parse{Name: "s", Query: "SELECT $1, $2::text[]", ParameterOIDs: []uint32{23}}, &pgproto3.Describe{ObjectType: 'S', Name: "s"},
		&pgproto3.Bind{DestinationPortal: "p", PreparedStatement: "s", ParameterFormatCodes: []int16{1, 0}, Parameters: [][]byte{{0, 0, 0, 1}, []byte("{a}")}, ResultFormatCodes: []int16{1}},
		&pgproto3.Execute{Portal: "p", MaxRows: 1}, &pgproto3.Flush{}, &pgproto3.Close{ObjectType: 'P', Name: "p"}, &pgproto3.Sync{})
	seed(f, &pgproto3.Query{String: "BEGIN; COPY t FROM STDIN (FORMAT csv)"}, &pgproto3.CopyData{Data: []byte("1,\"{a,b}\"\r\n")}, &pgproto3.CopyDone{}, &pgproto3.Terminate{})
	seed(f, &pgproto3.Query{String: "BEGIN; COPY t FROM STDIN BINARY"},
		&pgproto3.CopyData{Data: []byte("PGCOPY\n\xff\r\n\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x04\x00\x00\x00\x01\xff\xff\xff\xff\xff\xff")}, &pgproto3.CopyFail{})
	f.Fuzz(func(t *testing.T, data []byte) {
		endure(t, sqltest.Connect(t, url+"&statement_timeout=1s").PgConn().Conn(), data)
	})
}
