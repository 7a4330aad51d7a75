// Package pgwire serves version 3.0 of PostgreSQL's protocol.
//
// Invariants:
//   - 1: a connection is one goroutine from socket to storage and back.
//   - 2: output stays in the connection's buffer until the client waits for it or the buffer is full.
//     Until then the session may take it back, and have the input that caused it replayed.
//   - 3: before it has authenticated, a client can send little, for a short time, and learns nothing about roles.
//   - 4: a client that is not on this machine never authenticates without TLS.
package pgwire

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/sql"
)

// maxStarting bounds the connections that have not logged in, on top of the engine's bound on sessions.
const maxStarting = 2000

// Config is what a Server needs besides its engine.
type Config struct {
	Logger *slog.Logger
	// Certificate returns what to show the next client that asks for TLS. Its Leaf must be set.
	Certificate func() *tls.Certificate
}

// A Server accepts SQL clients.
type Server struct {
	engine       *sql.Engine
	config       Config
	logins       *throttle
	failedLogins atomic.Uint64

	accepting context.Context // ends at Shutdown, under mu
	stop      context.CancelFunc

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*conn]*sql.Session // nil until the client has authenticated
	running   sync.WaitGroup
}

// NewServer returns a server of engine's sessions.
func NewServer(engine *sql.Engine, config Config) *Server {
	s := &Server{engine: engine, config: config, logins: newThrottle(), conns: map[*conn]*sql.Session{}}
	s.accepting, s.stop = context.WithCancel(context.Background())
	return s
}

// FailedLogins counts the wrong passwords so far.
func (s *Server) FailedLogins() uint64 { return s.failedLogins.Load() }

// A piped connection comes from this process, on behalf of a client elsewhere.
type piped struct {
	net.Conn
	client net.Addr
}

func (p piped) RemoteAddr() net.Addr { return p.client }

// Dial connects in memory, on behalf of a client whose own connection is private. It logs in like any other.
func (s *Server) Dial(client net.Addr) net.Conn {
	near, far := net.Pipe()
	s.start(piped{far, client})
	return near
}

// Serve accepts clients until Shutdown, which closes the listener. It then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	s.mu.Lock()
	s.listeners = append(s.listeners, listener)
	s.mu.Unlock()
	if s.accepting.Err() != nil {
		return listener.Close()
	}
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			// Most likely there are no descriptors left, until some client leaves.
			s.config.Logger.Warn("cannot accept a client", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.start(socket)
	}
}

func (s *Server) start(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting.Err() != nil {
		_ = socket.Close() // The client was told nothing.
		return
	}
	c := newConn(s, socket)
	if len(s.conns) >= s.engine.MaxConnections()+maxStarting {
		c.stream = socket
		s.running.Go(func() { c.leave(sql.ErrTooManyClients) })
		return
	}
	s.conns[c] = nil
	s.running.Go(func() {
		c.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
}

// admit records a connection's session, so that Shutdown can end it.
func (s *Server) admit(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns[c] = c.session; s.accepting.Err() != nil {
		c.session.Drain()
	}
}

// Shutdown stops accepting clients, and ends each session once it is outside a transaction.
// When ctx ends it rolls back the rest, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stop()
	for _, listener := range s.listeners {
		_ = listener.Close() // Its owner may have closed it.
	}
	s.mu.Unlock()
	s.endSessions((*sql.Session).Drain)
	stop := context.AfterFunc(ctx, func() { s.endSessions((*sql.Session).Terminate) })
	s.running.Wait()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

func (s *Server) endSessions(end func(*sql.Session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.conns {
		if session != nil {
			end(session)
		}
	}
}
