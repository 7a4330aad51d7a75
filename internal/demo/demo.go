// Package demo runs a throw-away cluster inside one process. Its nodes are ordinary ones, which talk over
// loopback and write to a temporary folder. Nothing of it is left when it ends.
package demo

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/shell"
)

const (
	maxNodes   = 9
	nodeMemory = 256 << 20
	anyPort    = "127.0.0.1:0"
	// The data is about to be deleted, so a node has little reason to wait before it stops.
	stopTimeout = 300 * time.Millisecond
)

//go:embed sample.sql
var sample string

const suggestions = `
The tables products, stores and sales hold sample data. Try:

  SELECT s.city, sum(x.quantity * p.price) AS revenue
    FROM sales x JOIN stores s ON s.id = x.store JOIN products p ON p.id = x.product
    GROUP BY s.city ORDER BY revenue DESC;
  SELECT id, tables, leader, replicas FROM spandrel.ranges;
  SELECT * FROM spandrel.nodes;

`

// Run serves until the user leaves the shell or a signal arrives.
func Run(ctx context.Context, size int) (err error) {
	if size < 1 || size > maxNodes {
		return fmt.Errorf("a demo has 1 to %d nodes", maxNodes)
	}
	// In the shell SIGINT cancels a statement; before it and without it, it ends the demo.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	uninterrupted, stopWatching := signal.NotifyContext(ctx, syscall.SIGINT)
	defer stopWatching()

	dir, err := os.MkdirTemp("", "spandrel-demo-")
	if err != nil {
		return err
	}
	config := node.Config{
		Listen: anyPort, Peer: anyPort, HTTP: anyPort, Memory: nodeMemory,
		Password: rand.Text(), ClusterKey: rand.Text() + rand.Text(),
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}
	var nodes []*node.Node
	defer func() { err = errors.Join(err, stopAll(nodes), os.RemoveAll(dir)) }()
	var urls []string
	for i := range size {
		config.Data = filepath.Join(dir, fmt.Sprint(i+1))
		n, err := node.Start(uninterrupted, config)
		if err != nil {
			return err
		}
		nodes = append(nodes, n)
		urls = append(urls, fmt.Sprintf("postgres://postgres:%s@%s/postgres", config.Password, n.SQLAddress()))
		config.Join = []string{nodes[0].PeerAddress()}
	}
	if err := load(uninterrupted, urls[0]); err != nil {
		return err
	}

	fmt.Println("A throw-away Spandrel cluster is running. Any PostgreSQL client can connect to any node:")
	fmt.Println()
	for i, url := range urls {
		fmt.Printf("  node %d  %s\n", i+1, url)
	}
	fmt.Print(suggestions)
	if !shell.OnTerminal() {
		fmt.Println("SIGINT or SIGTERM stops it and deletes its data.")
		<-uninterrupted.Done()
		return nil
	}
	sh, err := shell.Connect(ctx, urls[0], "", os.Stdout, os.Stderr)
	if err != nil {
		return err
	}
	defer sh.Close()
	return sh.Interact(ctx)
}

func load(ctx context.Context, url string) error {
	sh, err := shell.Connect(ctx, url, "", io.Discard, os.Stderr)
	if err != nil {
		return err
	}
	defer sh.Close()
	return sh.Run(ctx, "sample data", strings.NewReader(sample))
}

func stopAll(nodes []*node.Node) (err error) {
	for _, n := range slices.Backward(nodes) {
		ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
		err = errors.Join(err, n.Stop(ctx))
		cancel()
	}
	return err
}
