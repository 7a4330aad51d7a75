package console

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 1000
	maxHeaderBytes = 64 << 10
	requestTime    = 10 * time.Second
	idleTime       = time.Minute

	// A TLS connection begins with this byte, which no HTTP request does.
	tlsHandshake = 0x16
)

// A Server speaks HTTP and HTTPS on one port, so that probes and scrapers need no certificate.
type Server struct {
	*http.Server
	tls *tls.Config
}

type connKey struct{}

// NewServer returns a server of handler. certificate returns nil until the node has one.
func NewServer(handler http.Handler, certificate func() *tls.Certificate) *Server {
	return &Server{
		&http.Server{
			Handler: handler, ReadTimeout: requestTime, IdleTimeout: idleTime, MaxHeaderBytes: maxHeaderBytes,
			ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		},
		&tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if c := certificate(); c != nil {
				return c, nil
			}
			return nil, errors.New("the node is starting")
		}},
	}
}

// Serve is that of http.Server.
func (s *Server) Serve(l net.Listener) error {
	return s.Server.Serve(listener{netutil.LimitListener(l, maxConnections), s.tls})
}

type listener struct {
	net.Listener
	tls *tls.Config
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket}
	// The first byte is awaited by the connection's own goroutine, under its deadline.
	c.stream = sync.OnceValue(func() net.Conn {
		plain := peeked{socket, bufio.NewReaderSize(socket, 1)}
		if first, err := plain.in.Peek(1); err != nil || first[0] != tlsHandshake {
			return plain
		}
		c.encrypted.Store(true)
		return tls.Server(plain, l.tls)
	})
	return c, nil
}

// A conn is under TLS or not, as its client chooses.
type conn struct {
	net.Conn
	stream    func() net.Conn
	encrypted atomic.Bool
}

func (c *conn) Read(p []byte) (int, error)  { return c.stream().Read(p) }
func (c *conn) Write(p []byte) (int, error) { return c.stream().Write(p) }

// private reports whether nobody else can read what the client sends.
func (c *conn) private() bool {
	client, ok := c.RemoteAddr().(*net.TCPAddr)
	return c.encrypted.Load() || ok && client.IP.IsLoopback()
}

type peeked struct {
	net.Conn
	in *bufio.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.in.Read(b) }
