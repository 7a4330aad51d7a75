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
	"strconv"
	"strings"
	"syscall"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/shell"
)

//go:embed sample.sql
var sample string

const suggestions = `
The tables products, stores and sales hold sample data. Try:

  SELECT s.city, sum(x.quantity * p.price) AS revenue
    FROM sales x JOIN stores s ON s.id = x.store JOIN products p ON p.id = x.product
    GROUP BY s.city ORDER BY revenue DESC;
  SELECT id, tables, leader, replicas FROM spandrel.ranges;

`

const failover = `To see a failover, crash the node that this shell is on with \stop 1, and run those again.
\nodes shows the nodes, \start 1 brings that one back, and \add adds another.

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

	c := &cluster{base: node.Config{
		Listen: anyPort, Peer: anyPort, HTTP: anyPort, Memory: nodeMemory,
		Password: rand.Text(), ClusterKey: rand.Text() + rand.Text(),
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}}
	if c.dir, err = os.MkdirTemp("", "spandrel-demo-"); err != nil {
		return err
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	defer func() { err = errors.Join(err, c.stopAll(), os.RemoveAll(c.dir)) }()
	for range size {
		if _, err := c.add(uninterrupted); err != nil {
			return err
		}
	}
	if err := load(uninterrupted, c.url(c.members[0])); err != nil {
		return err
	}

	fmt.Print("A throw-away Spandrel cluster is running. Any PostgreSQL client can connect to any node:\n\n")
	for i, m := range c.members {
		fmt.Printf("  node %d   %s\n", i+1, c.url(m))
	}
	// The last node's console stays up through the suggested failover.
	fmt.Printf("  console  http://postgres:%s@%s/\n", c.base.Password, c.members[size-1].config.HTTP)
	fmt.Print(suggestions)
	if !shell.OnTerminal() {
		fmt.Println("SIGINT or SIGTERM stops it and deletes its data.")
		<-uninterrupted.Done()
		return nil
	}
	if size >= 3 {
		fmt.Print(failover)
	}
	sh, err := shell.Connect(ctx, c.url(c.members[0]), "", os.Stdout, os.Stderr)
	if err != nil {
		return err
	}
	defer sh.Close()
	sh.Extra = c.commands()
	return sh.Interact(ctx, "")
}

func load(ctx context.Context, url string) error {
	sh, err := shell.Connect(ctx, url, "", io.Discard, os.Stderr)
	if err != nil {
		return err
	}
	defer sh.Close()
	return sh.Run(ctx, "sample data", strings.NewReader(sample))
}

func (c *cluster) commands() []shell.Command {
	onNode := func(outcome string, change func(context.Context, int) error) func(context.Context, *shell.Shell, shell.Call) error {
		return func(ctx context.Context, sh *shell.Shell, call shell.Call) error {
			number, _ := strconv.Atoi(strings.Join(call.Args, " ")) // Zero is refused, with the numbers that there are.
			if err := change(ctx, number); err != nil {
				return err
			}
			fmt.Printf("Node %d %s.\n", number, outcome)
			sh.Revive(ctx)
			return nil
		}
	}
	return []shell.Command{
		{Names: `\nodes`, Help: "list the nodes", Run: func(ctx context.Context, sh *shell.Shell, _ shell.Call) error {
			return sh.Run(ctx, "nodes", strings.NewReader("SELECT id, live, replicas, leaders, sql_address FROM spandrel.nodes ORDER BY id"))
		}},
		{Names: `\stop`, Args: "NODE", Help: "crash a node", Run: onNode("has crashed", func(_ context.Context, number int) error { return c.crash(number) })},
		{Names: `\start`, Args: "NODE", Help: "start it again", Run: onNode("is back", c.start)},
		{Names: `\add`, Help: "add a node", Run: func(ctx context.Context, sh *shell.Shell, _ shell.Call) error {
			joining, cancel := context.WithTimeout(ctx, startPatience)
			defer cancel()
			m, err := c.add(joining)
			if err != nil {
				return fmt.Errorf("cannot add a node: %w", err)
			}
			fmt.Printf("Node %d has joined: %s\n", len(c.members), c.url(m))
			sh.Revive(ctx)
			return nil
		}},
	}
}
