package rpc

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"

	"github.com/spandreldb/spandrel/internal/socket"
)

const bufferSize = 64 << 10

// A wire is an encrypted stream of frames.
type wire struct {
	socket *buffered
	tls    *tls.Conn
	in     *bufio.Reader
}

func newWire(conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *wire {
	conn = socket.Duplex(conn)
	s := &buffered{Conn: conn, in: bufio.NewReaderSize(conn, bufferSize), out: bufio.NewWriterSize(conn, bufferSize)}
	secure := side(s, config)
	return &wire{socket: s, tls: secure, in: bufio.NewReader(secure)}
}

func dialWire(ctx context.Context, dial Dialer, address string, config *tls.Config) (*wire, error) {
	if dial == nil {
		dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	conn, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return newWire(conn, tls.Client, config), nil
}

// write sends chunks in as few system calls as the buffer allows, where TLS
// alone would make one for each record.
func (w *wire) write(chunks [][]byte) error {
	w.socket.corked.Store(true)
	defer w.socket.corked.Store(false)
	for _, chunk := range chunks {
		if _, err := w.tls.Write(chunk); err != nil {
			return err
		}
	}
	return w.socket.flush()
}

// close skips TLS's farewell, which could block. Frames show their own ends.
func (w *wire) close() { _ = w.socket.Close() }

// A buffered connection lies below TLS, and measures its silence.
type buffered struct {
	net.Conn
	in *bufio.Reader

	corked  atomic.Bool
	writing sync.Mutex // TLS's reader may write an alert at any time
	out     *bufio.Writer

	// waited is zero unless the reader waits for bytes, and then counts the
	// pulses that it has waited, from one.
	waited atomic.Int32
}

func (s *buffered) Read(p []byte) (int, error) {
	s.waited.Store(1)
	defer s.waited.Store(0)
	return s.in.Read(p)
}

func (s *buffered) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	n, err := s.out.Write(p)
	if err == nil && !s.corked.Load() {
		err = s.out.Flush()
	}
	return n, err
}

func (s *buffered) flush() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.out.Flush()
}

// countPulse returns how many pulses have passed with no byte, this one included.
// Counting pulses, not time, means that a pause of this process accuses nobody.
func (s *buffered) countPulse() int {
	if n := s.waited.Load(); n > 0 && s.waited.CompareAndSwap(n, n+1) {
		return int(n)
	}
	return 0
}
