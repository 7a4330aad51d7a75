package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spandreldb/spandrel/internal/console"
	"github.com/spandreldb/spandrel/kv/system"
)

const probeLimit = time.Second

var errNotReady = errors.New("the node is starting or stopping")

// serveWeb opens the health checks and metrics to all, and the rest to those who can log in.
func (n *Node) serveWeb() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := n.checkReady(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	mux.Handle("GET /metrics", n.metricsHandler())
	mux.Handle("GET /", console.Handler(func(client net.Addr) (net.Conn, error) {
		if !n.ready.Load() {
			return nil, errNotReady
		}
		return n.server.Dial(client), nil
	}))
	n.web = console.NewServer(mux, n.certificate.Load)
	n.web.ErrorLog = slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelDebug)
	go func() {
		if err := n.web.Serve(n.webListener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			n.config.Logger.Error("no longer serving HTTP", "error", err)
		}
	}()
}

// checkReady fails unless the node can begin a transaction.
func (n *Node) checkReady(ctx context.Context) error {
	if !n.ready.Load() {
		return errNotReady
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if _, _, err := n.storage.Cluster.Snapshot(ctx); err != nil {
		return system.ErrNoQuorum
	}
	return nil
}
