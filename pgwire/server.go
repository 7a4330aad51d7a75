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
	"time"

	"github.com/spandreldb/spandrel/sql"
)

// Config is what a Server needs besides its engine.
type Config struct {
	Logger *slog.Logger
	// TLS holds the server's certificate. If it is nil, the server makes a self-signed one.
	TLS *tls.Config
}

// A Server accepts SQL clients.
type Server struct {
	engine *sql.Engine
	logger *slog.Logger
	tls    func() (*tls.Config, error)

	mu        sync.Mutex
	stopping  bool
	listeners []net.Listener
	conns     map[*conn]*sql.Session // nil until the client has authenticated
	running   sync.WaitGroup
}

// NewServer returns a server of engine's sessions.
func NewServer(engine *sql.Engine, config Config) *Server {
	s := &Server{engine: engine, logger: config.Logger, tls: sync.OnceValues(selfSigned), conns: map[*conn]*sql.Session{}}
	if s.logger == nil {
		s.logger = slog.Default()
	}
	if config.TLS != nil {
		s.tls = func() (*tls.Config, error) { return config.TLS, nil }
	}
	return s
}

// Serve accepts clients until Shutdown, which closes the listener. It then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	s.mu.Lock()
	s.listeners = append(s.listeners, listener)
	stopping := s.stopping
	s.mu.Unlock()
	if stopping {
		return listener.Close()
	}
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			// Most likely there are no descriptors left, until some client leaves.
			s.logger.Warn("cannot accept a client", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.start(socket)
	}
}

func (s *Server) start(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		_ = socket.Close() // The client was told nothing.
		return
	}
	c := newConn(s, socket)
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
	if s.conns[c] = c.session; s.stopping {
		c.session.Drain()
	}
}

// Shutdown stops accepting clients, and ends each session once it is outside a transaction.
// When ctx ends it rolls back the rest, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stopping = true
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
	for c, session := range s.conns {
		if session != nil {
			end(session)
		} else {
			c.Wake(true)
		}
	}
}
