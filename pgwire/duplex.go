package pgwire

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

// CopyBoth implements sql.Duplex.
func (c *conn) CopyBoth() { c.beginCopy('W', sql.Text, 0) }

// Receive implements sql.Duplex.
func (c *conn) Receive(wait time.Duration) ([]byte, error) {
	if err := c.socket.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, err
	}
	kind, body, err := c.receive(maxStartupSize)
	_ = c.socket.SetReadDeadline(time.Time{}) // It fails only once the socket is closed, as the next read will.
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, nil
	case err != nil:
		c.broken = err
	case kind == 'd':
		return body, nil
	case kind == 'c':
		return nil, io.EOF
	case kind == 'X':
		c.broken = io.EOF
	default:
		c.broken = pgerr.New(pgerr.ProtocolViolation, "unexpected message type 0x%02X during replication", kind)
	}
	return nil, pgerr.New(pgerr.ConnectionFailure, "connection to client lost during replication")
}
