// Package node wires the layers into one server, and starts and stops them in order.
package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/console"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/pgwire"
	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// drainLimit is how long open transactions may go on after Stop, and leaveLimit how long the handover may take.
	drainLimit = 5 * time.Second
	leaveLimit = 3 * time.Second
)

// A Node is a running server.
type Node struct {
	config      Config
	sqlListener net.Listener
	webListener net.Listener
	web         *console.Server
	storage     *Storage
	engine      *sql.Engine
	server      *pgwire.Server
	certificate atomic.Pointer[tls.Certificate]
	ready       atomic.Bool
}

// Start returns once the node serves SQL, which takes a quorum of its cluster.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config}
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context) (err error) {
	config := &n.config
	if err := config.setDefaults(); err != nil {
		return err
	}
	used, err := system.CheckFolder(config.Data)
	if err != nil {
		return err
	}
	// Ports come first, so that a start that cannot succeed leaves no trace.
	if n.sqlListener, err = net.Listen("tcp", config.Listen); err != nil {
		return fmt.Errorf("cannot serve SQL: %w", err)
	}
	if n.webListener, err = net.Listen("tcp", config.HTTP); err != nil {
		return fmt.Errorf("cannot serve HTTP: %w", err)
	}
	config.TLSNames = config.hosts() // before --listen loses its name
	config.Listen = config.reachable(n.SQLAddress())
	n.serveWeb()
	if err := config.findSecrets(!used && len(config.Join) == 0); err != nil {
		return err
	}
	certificate, err := config.certificate()
	if err != nil {
		return err
	}
	n.certificate.Store(&certificate)
	if n.storage, err = OpenStorage(ctx, *config); err != nil {
		return err
	}
	if err := config.writeAuthorities(); err != nil {
		return err
	}
	if err := n.startEngine(ctx); err != nil {
		return err
	}
	n.server = pgwire.NewServer(n.engine, pgwire.Config{Logger: config.Logger, Certificate: n.certificate.Load})
	go func() {
		if err := n.server.Serve(n.sqlListener); err != nil {
			config.Logger.Error("no longer accepting SQL clients", "error", err)
		}
	}()
	n.ready.Store(true)
	return nil
}

func (n *Node) startEngine(ctx context.Context) (err error) {
	config := sql.Config{Memory: queryMemory(n.config), TempDir: filepath.Join(n.config.Data, "temp"), Logger: n.config.Logger}
	config.MaxConnections, config.SlowStatement = n.config.MaxConnections, n.config.SlowStatement
	if n.storage.Cluster.Founder() {
		config.InitialPassword = n.config.Password
	}
	if err := errors.Join(os.RemoveAll(config.TempDir), os.Mkdir(config.TempDir, 0o700)); err != nil {
		return err
	}
	for {
		n.engine, err = sql.NewEngine(ctx, n.storage.DB, config)
		if !errors.Is(err, txn.ErrUnavailable) && !errors.Is(err, txn.ErrSerialization) && !errors.Is(err, txn.ErrOutcomeUnknown) {
			return err
		}
		n.config.Logger.Info("waiting for a majority of the cluster")
	}
}

// HeapLimit returns the soft limit for the Go heap of a process that runs this node alone.
// The row cache and queries take up to 7/12 of the budget there; Pebble's quarter lies outside it.
func (n *Node) HeapLimit() int64 { return max(minHeap, n.config.Memory/4*3) }

// SQLAddress returns where the node accepts SQL clients.
func (n *Node) SQLAddress() string { return n.sqlListener.Addr().String() }

// PeerAddress returns where other nodes dial this one.
func (n *Node) PeerAddress() string { return n.storage.Cluster.PeerAddress() }

// HTTPAddress returns where the node answers HTTP.
func (n *Node) HTTPAddress() string { return n.webListener.Addr().String() }

// Removed returns a channel that closes when the node learns that it was removed from its cluster.
func (n *Node) Removed() <-chan struct{} { return n.storage.Cluster.Removed() }

// Stop lets open transactions finish, hands leaderships over, and closes the node.
// What does not happen in time costs the others a wait, and loses nothing.
func (n *Node) Stop(ctx context.Context) error {
	n.ready.Store(false)
	drain, cancelDrain := context.WithTimeout(ctx, drainLimit)
	defer cancelDrain()
	if err := n.server.Shutdown(drain); err != nil {
		n.config.Logger.Warn("rolled back the transactions that were still open")
	}
	n.engine.Close()

	leave, cancelLeave := context.WithTimeout(ctx, leaveLimit)
	defer cancelLeave()
	if err := n.storage.Leave(leave); err != nil {
		n.config.Logger.Warn("stopping without a handover", "error", err)
	}
	return n.close()
}

func (n *Node) close() (err error) {
	if n.storage != nil {
		err = n.storage.Close()
	}
	if n.web != nil {
		_ = n.web.Close() // Nothing depends on a probe's connection.
	}
	for _, listener := range []net.Listener{n.sqlListener, n.webListener} {
		if listener != nil {
			_ = listener.Close() // Its server may have closed it.
		}
	}
	return err
}
