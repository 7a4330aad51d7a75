// Package testcluster runs the layers below SQL of a whole cluster inside a
// test's process, on disks in memory that can lose power.
package testcluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

const patience = time.Minute

// A Cluster's nodes are numbered from zero. It ends with its test.
type Cluster struct {
	t       testing.TB
	configs []node.Config
	disks   []*vfs.MemFS
	stalls  []sync.RWMutex // held to keep a disk from writing

	mu    sync.Mutex
	nodes []*node.Storage
	links []link
	dark  map[int]bool // nodes that can reach nobody
	peers map[string]int
}

type link struct {
	net.Conn
	ends [2]int
}

// DB returns the gateway of a new one-node cluster.
func DB(t testing.TB) *txn.DB { return New(t, 1).DB(0) }

// New starts a cluster, and waits until its range has all its replicas. Each adjust may change a node's configuration.
func New(t testing.TB, size int, adjust ...func(i int, config *node.Config)) *Cluster {
	c := &Cluster{t: t, nodes: make([]*node.Storage, size), stalls: make([]sync.RWMutex, size), dark: map[int]bool{}, peers: map[string]int{}}
	dirs := make([]string, size)
	for i := range dirs {
		dirs[i] = t.TempDir()
	}
	t.Cleanup(func() {
		for i := range size {
			c.close(i)
		}
	})
	for i := range size {
		config := node.Config{
			Data: dirs[i], Peer: reservePort(t), Lenience: rpctest.Lenience, ClusterKey: strings.Repeat("k", 32), Memory: 96 << 20, Dial: c.dialer(i),
			Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})).With("node", i),
		}
		if i > 0 {
			config.Join = []string{c.Node(0).Cluster.PeerAddress()}
		}
		for _, f := range adjust {
			f(i, &config)
		}
		c.configs, c.disks = append(c.configs, config), append(c.disks, vfs.NewCrashableMem())
		c.Start(i)
		c.Eventually("the node serves", func() bool {
			_, _, err := c.Node(i).Cluster.Snapshot(t.Context())
			return err == nil
		})
	}
	c.Eventually("the range has its replicas", func() bool {
		ranges, err := c.DB(0).Ranges(t.Context())
		return err == nil && len(ranges) == 1 && len(ranges[0].Voters) == min(size, 3)
	})
	return c
}

// reservePort returns an address that can be listened on again and again, and that the system gives to nobody else
// while its node is down. A connection that was accepted there holds it.
func reservePort(t testing.TB) string {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	dialled, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	accepted, err := listener.Accept()
	check(errors.Join(err, listener.Close()))
	t.Cleanup(func() { check(errors.Join(dialled.Close(), accepted.Close())) })
	return listener.Addr().String()
}

// Node returns a node, or nil while it is down.
func (c *Cluster) Node(i int) *node.Storage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[i]
}

// DB returns a running node's gateway.
func (c *Cluster) DB(i int) *txn.DB { return c.Node(i).DB }

// Place makes a range begin at key, and has node i lead it from now on.
func (c *Cluster) Place(key []byte, i int) {
	c.t.Helper()
	ctx, to := c.t.Context(), c.Node(i)
	c.Eventually("the range is placed", func() bool {
		move := &wire.Move{Start: key, To: to.Cluster.Self(), Stay: to.DB.Now().Add(time.Hour)}
		if to.Store.SplitAt(ctx, key) != nil || to.Store.Client().Do(ctx, move) != nil || to.Store.SplitAt(ctx, key) != nil {
			return false
		}
		return to.Store.Redirect(key).Leader == move.To
	})
}

// Start starts a node that is down.
func (c *Cluster) Start(i int) {
	c.Reconnect(i)
	config := c.configs[i]
	config.FS = errorfs.Wrap(c.disks[i], errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite {
			c.stalls[i].RLock()
			defer c.stalls[i].RUnlock()
		}
		return nil
	}))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	storage, err := node.OpenStorage(ctx, config)
	if err != nil {
		c.t.Fatalf("start node %d: %v", i, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[i], c.peers[storage.Cluster.PeerAddress()] = storage, i
}

// Stop shuts a node down cleanly.
func (c *Cluster) Stop(i int) {
	if err := c.Node(i).Leave(c.t.Context()); err != nil {
		c.t.Errorf("node %d did not hand over: %v", i, err)
	}
	c.close(i)
}

// CutPower ends nodes at one moment, and drops all that they have not synced.
func (c *Cluster) CutPower(nodes ...int) {
	c.Isolate(nodes...)
	for _, i := range nodes {
		c.disks[i] = c.disks[i].CrashClone(vfs.CrashCloneCfg{})
	}
	for _, i := range nodes {
		c.close(i)
	}
}

// StallDisk makes a node's writes hang until resume is called.
func (c *Cluster) StallDisk(i int) (resume func()) {
	c.stalls[i].Lock()
	return sync.OnceFunc(c.stalls[i].Unlock)
}

// Disk returns a node's file system, and its folder there.
func (c *Cluster) Disk(i int) (vfs.FS, string) { return c.disks[i], c.configs[i].Data }

func (c *Cluster) close(i int) {
	c.mu.Lock()
	storage := c.nodes[i]
	c.nodes[i] = nil
	c.mu.Unlock()
	if storage != nil {
		if err := storage.Close(); err != nil {
			c.t.Errorf("close node %d: %v", i, err)
		}
	}
}

// Isolate breaks all links of the given nodes.
func (c *Cluster) Isolate(nodes ...int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range nodes {
		c.dark[i] = true
	}
	c.links = slices.DeleteFunc(c.links, func(l link) bool {
		cut := c.dark[l.ends[0]] || c.dark[l.ends[1]]
		if cut {
			_ = l.Close() // It may be closed already.
		}
		return cut
	})
}

// Reconnect undoes Isolate.
func (c *Cluster) Reconnect(i int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.dark, i)
}

func (c *Cluster) dialer(from int) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		to, known := c.peers[address]
		if !known || c.dark[from] || c.dark[to] {
			return nil, errors.New("the link is cut")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			c.links = append(c.links, link{conn, [2]int{from, to}})
		}
		return conn, err
	}
}

// Eventually waits until holds returns true.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting until %s", what)
		}
	}
}
