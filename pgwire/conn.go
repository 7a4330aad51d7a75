package pgwire

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"time"

	"github.com/spandreldb/spandrel/internal/socket"
	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// farewellTime is how long a client whose session is ending has to take the message that says why.
const farewellTime = time.Second

// A conn is one client. It implements sql.Client.
type conn struct {
	server  *Server
	socket  net.Conn
	stream  net.Conn // the socket, under TLS if that is in use
	session *sql.Session
	env     *types.Env

	in          []byte
	current, at int // in[current:at] is the message being handled
	out         []byte
	flushed     int64 // the bytes sent before out
	broken      error // why the connection must end

	checkpoint struct {
		in  int
		out int64
	}
	replayable bool
	skipping   bool // an extended query failed, so all is dropped until Sync

	// These are reused from message to message.
	oids    []types.OID
	binding sql.Binding
}

func newConn(server *Server, socket net.Conn) *conn {
	return &conn{server: server, socket: socket, in: make([]byte, 0, bufferSize)}
}

// Wake implements sql.Client.
func (c *conn) Wake(ending bool) {
	// These fail only once the socket is closed, and then nothing sleeps on it.
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	if ending {
		_ = c.socket.SetWriteDeadline(time.Now().Add(farewellTime))
	}
}

func (c *conn) run() {
	c.stream = socket.Answering(c.socket)
	var why error
	defer func() {
		if p := recover(); p != nil {
			c.logPanic(p)
		}
		c.leave(why)
	}()
	why = c.converse()
}

// leave closes the connection, after telling the client why if that is of use to it.
func (c *conn) leave(why error) {
	if farewell, ok := errors.AsType[*pgerr.Error](why); ok {
		c.broken = nil // The stream itself never fails with such an error.
		c.report('E', "FATAL", farewell)
		c.Wake(true)
		_ = c.Flush() // There is nobody left to tell.
	}
	_ = c.stream.Close() // Likewise.
}

func (c *conn) logPanic(p any) {
	c.server.config.Logger.Error("panic while serving a client", "panic", p, "stack", string(debug.Stack()))
}

// converse returns why the connection ends.
func (c *conn) converse() error {
	defer func() {
		if c.session != nil {
			c.session.Close()
		}
	}()
	if err := c.startup(); err != nil {
		return err
	}
	for c.broken == nil {
		kind, body, err := c.await()
		if err != nil {
			return err
		}
		if kind == 'X' {
			return io.EOF
		}
		if c.skipping && kind != 'S' {
			continue
		}
		if err := c.handle(kind, fields{rest: body}); err != nil {
			c.fail(kind, err)
		}
		if c.Full() {
			_ = c.Flush() // It sets broken.
		}
	}
	return c.broken
}

// await returns the next message. While there is none, it delivers notifications.
func (c *conn) await() (kind byte, body []byte, err error) {
	for {
		if err := c.session.Ended(); err != nil {
			return 0, nil, err
		}
		kind, body, err = c.receive(maxMessageSize)
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return kind, body, err
		}
		if err := c.socket.SetReadDeadline(time.Time{}); err != nil {
			return 0, nil, err
		}
		before := len(c.out)
		if c.notifications(); len(c.out) > before && c.Flush() != nil {
			return 0, nil, c.broken
		}
	}
}

// fail reports the error of a message, unless the session chooses to try its transaction again.
func (c *conn) fail(kind byte, err error) {
	report := c.session.Abort(err)
	if report == nil || c.broken != nil {
		return
	}
	if c.broken = c.session.Ended(); c.broken != nil {
		return
	}
	c.report('E', "ERROR", report)
	if c.skipping = kind != 'Q' && kind != 'S' && kind != 'F'; c.skipping {
		_ = c.Flush() // It sets broken.
	} else {
		_ = c.ready() // Likewise.
	}
}

func (c *conn) handle(kind byte, body fields) (err error) {
	start := c.Offset()
	defer func() {
		if p := recover(); p != nil {
			if _, refusal := p.(*pgerr.Error); !refusal {
				c.logPanic(p)
			}
			c.Retract(start) // It may end in half a message.
			err = c.session.Recover(p)
		}
	}()
	switch kind {
	case 'Q':
		return c.query(&body)
	case 'P':
		return c.parse(&body)
	case 'B':
		return c.bind(&body)
	case 'D':
		return c.describe(&body)
	case 'E':
		return c.execute(&body)
	case 'C':
		return c.close(&body)
	case 'S':
		c.skipping = false
		if err := c.session.Sync(); err != nil {
			return err
		}
		return c.ready()
	case 'H':
		return c.Flush()
	case 'F':
		return pgerr.Unsupported("the function call message")
	case 'd', 'c', 'f':
		return nil // These are left over from a COPY that failed.
	}
	c.broken = pgerr.New(pgerr.ProtocolViolation, "invalid frontend message type %d", kind)
	return nil
}

func (c *conn) query(body *fields) error {
	text := body.string()
	if err := body.finish(); err != nil {
		return err
	}
	if err := c.session.Query(text); err != nil {
		return err
	}
	return c.ready()
}
