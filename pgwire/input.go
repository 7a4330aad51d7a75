package pgwire

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

const (
	// maxMessageSize bounds a query, a set of parameters, or one piece of COPY data.
	maxMessageSize = 256 << 20
	// maxReplaySize bounds the input that is kept so that a transaction can be retried.
	maxReplaySize = 1 << 20

	// A buffer starts small, as there may be thousands, and grows to trustedSize on a message's word alone.
	bufferSize, trustedSize = 1 << 10, 64 << 10
	// One that has grown past maxBusyBuffer is dropped once it is empty, and past maxIdleBuffer when a request ends.
	maxBusyBuffer, maxIdleBuffer = 256 << 10, 16 << 10
)

// receive returns the next message. Its body is good until the next call.
func (c *conn) receive(limit int) (kind byte, body []byte, err error) {
	if err := c.fill(5); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(c.in[c.at+1:]))
	if size < 4 {
		return 0, nil, pgerr.New(pgerr.ProtocolViolation, "invalid message length")
	}
	if size > limit {
		return 0, nil, pgerr.New(pgerr.ProgramLimitExceeded, "message of %d bytes exceeds the limit of %d", size, limit)
	}
	if err := c.fill(1 + size); err != nil {
		return 0, nil, err
	}
	c.current, c.at = c.at, c.at+1+size
	return c.in[c.current], c.in[c.current+5 : c.at], nil
}

// fill reads until n bytes are unread. A large buffer grows with what arrives, not with what is announced.
func (c *conn) fill(n int) error {
	for len(c.in)-c.at < n {
		c.compact()
		if len(c.in) == cap(c.in) {
			c.in = append(make([]byte, 0, max(2*len(c.in), min(c.at+n+bufferSize, trustedSize))), c.in...)
		}
		count, err := c.stream.Read(c.in[len(c.in):cap(c.in)])
		if c.in = c.in[:len(c.in)+count]; count == 0 && err != nil {
			return err
		}
	}
	return nil
}

// compact drops the input that will not be read again.
func (c *conn) compact() {
	keep := c.at
	if c.replayable = c.replayable && c.at-c.checkpoint.in <= maxReplaySize; c.replayable {
		keep = c.checkpoint.in
	}
	switch {
	case keep == 0:
	case keep == len(c.in) && cap(c.in) > maxBusyBuffer:
		c.in = make([]byte, 0, bufferSize)
	default:
		c.in = c.in[:copy(c.in, c.in[keep:])]
	}
	c.at -= keep
	c.checkpoint.in -= keep
}

// fields reads the body of a message. What it returns shares the body's memory.
// Reading past the end yields zeros, and an error from finish.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) take(n int) []byte {
	if n < 0 || n > len(f.rest) {
		f.rest, f.bad = nil, true
		return nil
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) byte() byte {
	if b := f.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (f *fields) uint16() int {
	if b := f.take(2); b != nil {
		return int(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (f *fields) int32() int {
	if b := f.take(4); b != nil {
		return int(int32(binary.BigEndian.Uint32(b)))
	}
	return 0
}

func (f *fields) string() string {
	text := f.take(bytes.IndexByte(f.rest, 0))
	f.take(1)
	return unsafe.String(unsafe.SliceData(text), len(text))
}

// value reads bytes with their length before them, or nil for NULL.
func (f *fields) value() []byte {
	if size := f.int32(); size != -1 {
		return f.take(size)
	}
	return nil
}

func (f *fields) finish() error {
	if f.bad || len(f.rest) > 0 {
		return pgerr.New(pgerr.ProtocolViolation, "invalid message format")
	}
	return nil
}
