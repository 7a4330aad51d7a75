package pgwire

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

// copyBufferSize lets one read take in many messages of COPY data.
const copyBufferSize = 128 << 10

func (c *conn) beginCopy(kind byte, format sql.Format, columns int) {
	m := c.begin(kind).byte(byte(format)).int16(columns)
	for range columns {
		m.int16(int(format))
	}
	m.end()
}

// CopyIn implements sql.Client.
func (c *conn) CopyIn(format sql.Format, columns int) (io.Reader, error) {
	c.beginCopy('G', format, columns)
	if cap(c.in) < copyBufferSize {
		c.in = append(make([]byte, 0, copyBufferSize), c.in...)
	}
	return &copyReader{c: c}, c.Flush()
}

// CopyOut implements sql.Client.
func (c *conn) CopyOut(format sql.Format, columns int) { c.beginCopy('H', format, columns) }

// CopyData implements sql.Client.
func (c *conn) CopyData(data []byte) {
	m := c.begin('d')
	c.out = append(c.out, data...)
	m.end()
}

// CopyDone implements sql.Client.
func (c *conn) CopyDone() { c.begin('c').end() }

// A copyReader joins the client's CopyData messages into one stream.
type copyReader struct {
	c    *conn
	data []byte
	err  error
}

// Read waits for the client only while it has nothing to return.
func (r *copyReader) Read(p []byte) (n int, err error) {
	for n < len(p) && r.err == nil {
		if len(r.data) == 0 {
			if n > 0 && r.c.at == len(r.c.in) {
				break
			}
			r.data, r.err = r.next()
		}
		copied := copy(p[n:], r.data)
		n, r.data = n+copied, r.data[copied:]
	}
	return n, r.err
}

func (r *copyReader) next() ([]byte, error) {
	c := r.c
	kind, body, err := c.receive(maxMessageSize)
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		if err = c.socket.SetReadDeadline(time.Time{}); err == nil {
			return nil, c.session.Interrupted()
		}
	}
	if err != nil {
		// Even the end of the stream is a failure here: only CopyDone says that the data is whole.
		c.broken = err
		return nil, pgerr.New(pgerr.ConnectionFailure, "connection to client lost during COPY")
	}
	switch kind {
	case 'd':
		return body, nil
	case 'c':
		return nil, io.EOF
	case 'f':
		return nil, pgerr.New(pgerr.QueryCanceled, "COPY from stdin failed: %s", (&fields{rest: body}).string())
	case 'H', 'S':
		return nil, nil // A client may send these before it knows that its statement is a COPY.
	}
	c.broken = pgerr.New(pgerr.ProtocolViolation, "unexpected message type 0x%02X during COPY from stdin", kind)
	return nil, c.broken
}
