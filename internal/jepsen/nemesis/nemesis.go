package nemesis

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/jepsen/proxy"
	"github.com/spandreldb/spandrel/internal/localcluster"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/mvcc"
)

// A Nemesis owns a cluster of fault nodes and the links between them.
type Nemesis struct {
	cluster *localcluster.Cluster
	network *proxy.Network
	nodes   []*localcluster.Node // those that run throughout
	spare   *localcluster.Node   // the one after them, which joins and is removed
	joined  int                  // how often it has

	tables   []string
	splitKey func(*rand.Rand) int
	nextStep int

	mu     sync.Mutex
	states map[*localcluster.Node]*faultnode.State
}

// Start starts the first size nodes of cluster, linked through proxies, and waits until it is replicated.
// The caller must Close the result even after an error.
func Start(ctx context.Context, cluster *localcluster.Cluster, size int) (*Nemesis, error) {
	m := &Nemesis{cluster: cluster, network: proxy.New(), states: map[*localcluster.Node]*faultnode.State{}}
	for _, from := range cluster.Nodes {
		state := &faultnode.State{Routes: map[string]string{}}
		for _, to := range cluster.Nodes {
			address, err := m.network.Proxy(proxy.Link{From: from.Number, To: to.Number}, to.Peer)
			if err != nil {
				return m, err
			}
			state.Routes[to.Peer] = address
		}
		m.states[from] = state
	}
	m.nodes, m.spare = cluster.Nodes[:size], cluster.Nodes[size]
	// One at a time, so that ids in the nodes' logs match their numbers here.
	for _, n := range m.nodes {
		if err := m.revive(ctx, n); err != nil {
			return m, err
		}
	}
	return m, (&localcluster.Cluster{Nodes: m.nodes}).AwaitReplicas(ctx)
}

// Network returns the links between the nodes.
func (m *Nemesis) Network() *proxy.Network { return m.network }

// Close ends the proxies.
func (m *Nemesis) Close() { m.network.Close() }

// update changes the state of a node's machine, which outlives its process.
func (m *Nemesis) update(n *localcluster.Node, change func(*faultnode.State)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.states[n])
	if n.Running() {
		_ = json.NewEncoder(n).Encode(m.states[n]) // If it has just ended, it gets this when it starts.
	}
}

// revive starts nodes that are down, and waits until they serve.
func (m *Nemesis) revive(ctx context.Context, down ...*localcluster.Node) error {
	for _, n := range down {
		if err := n.Start(); err != nil {
			return err
		}
		m.update(n, func(*faultnode.State) {})
	}
	for _, n := range down {
		err := n.AwaitSQL(ctx)
		if err != nil && condemned(n) {
			err = m.revive(ctx, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// condemned reports whether a node has stopped, as it must, at damage that it met while applying its log.
func condemned(n *localcluster.Node) bool {
	_, err := os.Stat(filepath.Join(n.Dir, kv.DataFolder, mvcc.CondemnedFile))
	return err == nil && !n.Running()
}

// Crashed returns an error if a node is down. Between faults none should be, unless it is condemned: that one is started again.
func (m *Nemesis) Crashed(ctx context.Context) error {
	for _, n := range m.nodes {
		if condemned(n) {
			if err := m.revive(ctx, n); err != nil {
				return err
			}
		}
		if !n.Running() {
			return fmt.Errorf("node %d ended by itself; see %s", n.Number, n.Log)
		}
	}
	return nil
}

// DumpStacks makes every node log its goroutines, the first time that it is called.
func (m *Nemesis) DumpStacks() {
	for _, n := range m.cluster.Nodes {
		m.update(n, func(state *faultnode.State) { state.DumpStacks = true })
	}
}

// Aim gives the faults on ranges their tables, and a way to draw a key to split one at.
func (m *Nemesis) Aim(tables []string, splitKey func(*rand.Rand) int) {
	m.tables, m.splitKey = tables, splitKey
}

// Run inflicts schedule, whose times count from epoch, and returns the faults as they happened. A slow
// recovery delays the rest of its lane, and what would start after the schedule's end is dropped.
// An error means that a node crashed or would not stop or start.
func (m *Nemesis) Run(ctx context.Context, schedule []Fault, epoch time.Time, log func(Fault)) ([]Fault, error) {
	var end time.Duration
	for _, f := range schedule {
		end = max(end, f.End)
	}
	var done [lanes][]Fault
	group, ctx := errgroup.WithContext(ctx)
	for lane := range lanes {
		group.Go(func() error {
			var late time.Duration
			for _, f := range schedule {
				if f.Kind.Lane != lane || f.Start+late >= end {
					continue
				}
				select {
				case <-time.After(time.Until(epoch.Add(f.Start + late))):
				case <-ctx.Done():
					return ctx.Err()
				}
				planned := f.End
				err := m.inflict(ctx, &f, epoch)
				late = max(late, f.End-planned)
				done[lane] = append(done[lane], f)
				log(f)
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	faults := slices.Concat(done[:]...)
	sortByStart(faults)
	return faults, err
}

func (m *Nemesis) inflict(ctx context.Context, f *Fault, epoch time.Time) error {
	length := f.End - f.Start
	lasting, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	f.Start = time.Since(epoch)
	defer func() { f.End = time.Since(epoch) }()
	s := &strike{Nemesis: m, ctx: ctx, lasting: lasting, length: length, fault: f, rng: rand.New(rand.NewPCG(f.seed, 0))}
	for _, number := range f.Nodes {
		s.targets = append(s.targets, m.cluster.Nodes[number-1])
	}
	if f.Kind.Lane == Outages {
		if err := m.Crashed(ctx); err != nil {
			return err
		}
	}
	return f.Kind.inflict(s)
}
