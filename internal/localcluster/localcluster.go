// Package localcluster runs a cluster as child processes on loopback, for the fault harness and for
// end-to-end tests. A node keeps its folder and ports across restarts, and appends to one log.
package localcluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Ports come in blocks from below the range that systems give to outgoing connections. A cluster listens
// on the first port of its block for as long as it lives, so no other takes the port of a node that is down.
const (
	firstPort, blocks = 28100, 36
	portsPerNode      = 3
	blockSize         = 1 + MaxNodes*portsPerNode

	// MaxNodes is the size of the largest cluster.
	MaxNodes = 10

	startTimeout = time.Minute
)

// A Cluster is a fixed list of nodes, each running or not.
type Cluster struct {
	Nodes []*Node
	claim net.Listener
}

// A Node is one member. Its exported fields may be changed while it is not running.
type Node struct {
	Number          int // from 1; not its id in the cluster
	Dir, Log        string
	SQL, Peer, HTTP string
	URL             string
	Command, Env    []string

	mu      sync.Mutex
	process *process
}

type process struct {
	*os.Process
	input io.WriteCloser
	done  chan struct{}
	err   error
}

// New lays out size nodes under dir and starts none. command is a program and the arguments that make it
// take the flags of `spandrel start`.
func New(dir string, size int, command ...string) (*Cluster, error) {
	if size < 1 || size > MaxNodes {
		return nil, fmt.Errorf("a local cluster has 1 to %d nodes", MaxNodes)
	}
	password := rand.Text()
	secrets := []string{"SPANDREL_PASSWORD=" + password, "SPANDREL_CLUSTER_KEY=" + rand.Text() + rand.Text()}
	// With these, whoever investigates a failure can start the nodes again.
	if err := os.WriteFile(filepath.Join(dir, "secrets.env"), []byte(strings.Join(secrets, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	env := append(Environment(), secrets...)
	claim, base, err := claimPorts()
	if err != nil {
		return nil, err
	}
	c := &Cluster{claim: claim}
	for i := range size {
		port, name := base+1+i*portsPerNode, filepath.Join(dir, fmt.Sprint("node", i+1))
		n := &Node{Number: i + 1, Dir: name, Log: name + ".log", Env: slices.Clip(env)}
		n.SQL, n.Peer, n.HTTP = address(port), address(port+1), address(port+2)
		n.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, n.SQL)
		n.Command = slices.Concat(command, []string{"--data", n.Dir, "--listen", n.SQL, "--peer", n.Peer, "--http", n.HTTP})
		if i > 0 {
			n.Command = append(n.Command, "--join", c.Nodes[0].Peer)
		}
		c.Nodes = append(c.Nodes, n)
	}
	return c, nil
}

// Environment returns this process's environment, less whatever would configure a node.
func Environment() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SPANDREL_") })
}

func address(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func claimPorts() (claim net.Listener, base int, err error) {
	for block := range blocks {
		base = firstPort + block*blockSize
		if claim, err = net.Listen("tcp", address(base)); err == nil {
			return claim, base, nil
		}
	}
	return nil, 0, fmt.Errorf("no free block of ports from %d up: %w", firstPort, err)
}

// Close kills every node and gives up the ports.
func (c *Cluster) Close() error {
	Kill(c.Nodes...)
	return c.claim.Close()
}

// AwaitReplicas waits until every node serves SQL and every range has all its replicas.
func (c *Cluster) AwaitReplicas(ctx context.Context) error {
	for _, n := range c.Nodes {
		if err := n.AwaitSQL(ctx); err != nil {
			return err
		}
	}
	want := min(len(c.Nodes), 3)
	return c.Nodes[0].await(ctx, func(ctx context.Context) error {
		replicas, err := c.Nodes[0].Query(ctx, "SELECT replicas FROM spandrel.ranges")
		if slices.ContainsFunc(replicas, func(list string) bool { return strings.Count(list, ",")+1 < want }) {
			return fmt.Errorf("the ranges' replicas are %v", replicas)
		}
		return err
	})
}

// Start launches the node's process.
func (n *Node) Start() error {
	log, err := os.OpenFile(n.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(n.Command[0], n.Command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = n.Env, log, log
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err := errors.Join(err, log.Close()); err != nil {
		return err
	}
	p := &process{Process: cmd.Process, input: input, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.process = p
	return nil
}

func (n *Node) current() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process
}

// Write writes to the standard input of a node that has been started.
func (n *Node) Write(p []byte) (int, error) { return n.current().input.Write(p) }

// Signal signals a node that has been started.
func (n *Node) Signal(signal os.Signal) error { return n.current().Signal(signal) }

// PID returns the process id of a node that has been started.
func (n *Node) PID() int { return n.current().Pid }

// Running reports whether the node's process exists.
func (n *Node) Running() bool {
	p := n.current()
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait waits for a started node to end. It returns nil if the exit status was zero.
func (n *Node) Wait(ctx context.Context) error {
	p := n.current()
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Kill sends SIGKILL to all of nodes, and then waits until they have ended.
func Kill(nodes ...*Node) {
	running := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !n.Running() })
	for _, n := range running {
		_ = n.current().Kill() // It may have just ended.
	}
	for _, n := range running {
		<-n.current().done
	}
}

// Query runs SQL on a new connection, and returns each row of the last statement as text joined by "|".
func (n *Node) Query(ctx context.Context, sql string) ([]string, error) {
	conn, err := pgconn.Connect(ctx, n.URL)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	var rows []string
	for _, row := range results[len(results)-1].Rows {
		rows = append(rows, string(bytes.Join(row, []byte("|"))))
	}
	return rows, nil
}

// AwaitSQL waits until the node answers a query.
func (n *Node) AwaitSQL(ctx context.Context) error {
	return n.await(ctx, func(ctx context.Context) error {
		_, err := n.Query(ctx, "SELECT 1")
		return err
	})
}

func (n *Node) await(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for ; ; time.Sleep(50 * time.Millisecond) {
		switch err := try(ctx); {
		case err == nil:
			return nil
		case !n.Running():
			return fmt.Errorf("node %d ended; see %s", n.Number, n.Log)
		case ctx.Err() != nil:
			return fmt.Errorf("node %d is not ready; see %s: %w", n.Number, n.Log, err)
		}
	}
}
