package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
)

// A cluster is a set of hosts whose disks lose unsynced writes in a crash.
type cluster struct {
	*rpctest.Network
	t      *testing.T
	config Config
	nodes  map[rpc.NodeID]*node

	mu      sync.Mutex
	leaders map[[2]uint64]rpc.NodeID // by group and term
}

type node struct {
	c    *cluster
	id   rpc.NodeID
	fs   *vfs.MemFS
	host *Host // nil while the node is down

	syncGate      sync.RWMutex // syncs wait while it is locked
	syncs         atomic.Int64
	failSyncs     atomic.Bool
	refuseInstall atomic.Bool
	installDelay  atomic.Int64
	offers        atomic.Int64
	installs      atomic.Int64

	mu       sync.Mutex
	machines map[GroupID]*machine
	flushed  map[GroupID]state // what survives a crash
}

type state struct {
	at       Position
	commands []string
}

// A machine records its commands. "split N" also creates the group N.
type machine struct {
	node *node
	host *Host
	id   GroupID
	busy atomic.Bool

	// Guarded by the node's mu.
	state
	term    uint64 // 0 unless it leads
	entries int
}

func newCluster(t *testing.T, size int, config Config) *cluster {
	t.Parallel()
	c := &cluster{Network: rpctest.New(t, size), t: t, config: config, nodes: map[rpc.NodeID]*node{}, leaders: map[[2]uint64]rpc.NodeID{}}
	for i := range size {
		n := &node{c: c, id: rpc.NodeID(i + 1), fs: vfs.NewCrashableMem(), flushed: map[GroupID]state{}}
		c.nodes[n.id] = n
		n.open()
	}
	t.Cleanup(func() {
		for _, n := range c.nodes {
			if n.host != nil {
				c.check(n.host.Close())
			}
		}
	})
	return c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) eventually(what string, done func() bool) {
	c.t.Helper()
	rpctest.Eventually(c.t, what, done)
}

func (n *node) open() {
	config := n.c.config
	config.Dir, config.Endpoint, config.Clock, config.Install = "log", n.c.Endpoint(n.id), n.c.Clock(n.id), n.install
	config.FS = errorfs.Wrap(n.fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync) && strings.HasSuffix(op.Path, ".log") {
			n.syncGate.RLock()
			defer n.syncGate.RUnlock()
			n.syncs.Add(1)
			if n.failSyncs.Load() {
				return errorfs.ErrInjected
			}
		}
		return nil
	}))
	n.mu.Lock()
	n.machines = map[GroupID]*machine{}
	host, err := Open(config)
	n.host = host
	var machines []*machine
	for id, s := range n.flushed {
		machines = append(machines, n.newMachine(id, s))
	}
	n.mu.Unlock()
	n.c.check(err)
	for _, m := range machines {
		m.start()
	}
}

// newMachine needs mu.
func (n *node) newMachine(id GroupID, s state) *machine {
	n.machines[id] = &machine{node: n, host: n.host, id: id, state: state{s.at, slices.Clip(s.commands)}}
	return n.machines[id]
}

func (m *machine) start() {
	// A snapshot may have come first.
	if _, err := m.host.Start(m.id, m); err != nil && !errors.Is(err, ErrStarted) {
		m.node.c.t.Error(err)
	}
}

// crash cuts the power of the given nodes.
func (c *cluster) crash(ids ...rpc.NodeID) {
	for _, id := range ids {
		c.Stop(id)
	}
	for _, id := range ids {
		c.nodes[id].powerOff(func() {})
	}
}

// powerOff keeps what is durable now, and calls unblock before it closes the host.
func (n *node) powerOff(unblock func()) {
	n.mu.Lock()
	host := n.host
	n.fs = n.fs.CrashClone(vfs.CrashCloneCfg{})
	n.host, n.machines = nil, map[GroupID]*machine{}
	n.mu.Unlock()
	unblock()
	n.c.check(host.Close())
}

func (c *cluster) restart(ids ...rpc.NodeID) {
	for _, id := range ids {
		c.Restart(id)
		c.nodes[id].open()
	}
}

func voters(ids ...rpc.NodeID) (peers []Peer) {
	for _, id := range ids {
		peers = append(peers, Peer{Node: id, Voter: true})
	}
	return peers
}

// create durably gives the node a group at its origin, and starts it.
func (n *node) create(id GroupID, peers []Peer) {
	n.mu.Lock()
	n.flushed[id] = state{at: Origin(peers)}
	m := n.newMachine(id, n.flushed[id])
	n.mu.Unlock()
	m.start()
}

// found starts a group on the given nodes, and returns once the first leads it.
func (c *cluster) found(id GroupID, ids ...rpc.NodeID) {
	c.t.Helper()
	for _, n := range ids {
		c.nodes[n].create(id, voters(ids...))
	}
	c.moveLeader(id, ids[0])
	c.converge(id, ids...)
}

func (c *cluster) moveLeader(id GroupID, to rpc.NodeID) {
	c.t.Helper()
	c.eventually("the transfer", func() bool {
		n, _ := c.leader(id)
		return c.group(n, id).Transfer(c.ctx(), to) == nil && c.term(to, id) != 0
	})
}

func (c *cluster) group(n rpc.NodeID, id GroupID) *Group { return c.nodes[n].host.handle(id) }

// view returns a copy of a machine's fields, which are zero if there is none.
func (c *cluster) view(n rpc.NodeID, id GroupID) (s state, term uint64, entries int) {
	node := c.nodes[n]
	node.mu.Lock()
	defer node.mu.Unlock()
	if m := node.machines[id]; m != nil {
		return m.state, m.term, m.entries
	}
	return state{}, 0, 0
}

func (c *cluster) commands(n rpc.NodeID, id GroupID) []string {
	s, _, _ := c.view(n, id)
	return s.commands
}

func (c *cluster) term(n rpc.NodeID, id GroupID) uint64 {
	_, term, _ := c.view(n, id)
	return term
}

// leader waits for a leader, among the given nodes if there are any.
func (c *cluster) leader(id GroupID, among ...rpc.NodeID) (leader rpc.NodeID, term uint64) {
	c.t.Helper()
	c.eventually("a leader", func() bool {
		for n := range c.nodes {
			if t := c.term(n, id); t > term && (among == nil || slices.Contains(among, n)) {
				leader, term = n, t
			}
		}
		return term > 0
	})
	return leader, term
}

// commit returns once a leader has applied command. It is there once, as a leader has applied all of earlier terms that ever will be.
func (c *cluster) commit(id GroupID, command string, among ...rpc.NodeID) {
	c.t.Helper()
	for done := false; !done; {
		n, term := c.leader(id, among...)
		if !slices.Contains(c.commands(n, id), command) {
			c.group(n, id).Propose(term, []byte(command))
		}
		c.eventually("the commit", func() bool {
			done = slices.Contains(c.commands(n, id), command)
			return done || c.term(n, id) != term
		})
	}
}

func (c *cluster) commitMany(id GroupID, prefix string, count int, among ...rpc.NodeID) {
	c.t.Helper()
	for i := range count {
		c.commit(id, fmt.Sprint(prefix, i), among...)
	}
}

// converge waits until the nodes have applied the whole of a leader's log, and returns its commands.
func (c *cluster) converge(id GroupID, ids ...rpc.NodeID) []string {
	c.t.Helper()
	var want state
	c.eventually("replicas to agree", func() bool {
		leader, _ := c.leader(id, ids...)
		want, _, _ = c.view(leader, id)
		if _, last := c.group(leader, id).log.Bounds(); last != want.at.Index {
			return false
		}
		for _, n := range ids {
			got, _, _ := c.view(n, id)
			if got.at.Index != want.at.Index || c.group(n, id).Leader() != leader {
				return false
			}
			if !slices.Equal(got.commands, want.commands) || !slices.Equal(got.at.Peers, want.at.Peers) {
				c.t.Fatalf("nodes %d and %d differ at entry %d of group %d", n, leader, got.at.Index, id)
			}
		}
		return true
	})
	return want.commands
}

// enter checks that calls do not overlap, and locks the node.
func (m *machine) enter() (leave func()) {
	if m.busy.Swap(true) {
		m.node.c.t.Error("calls of a state machine overlap")
	}
	m.node.mu.Lock()
	return func() {
		m.node.mu.Unlock()
		m.busy.Store(false)
	}
}

func (m *machine) Applied() Position {
	defer m.enter()()
	return m.at
}

func (m *machine) Apply(at Position, commands [][]byte) {
	n := m.node
	var children []*machine
	leave := m.enter()
	if at.Index <= m.at.Index {
		n.c.t.Errorf("entry %d is applied after %d", at.Index, m.at.Index)
	}
	if m.term != 0 && at.Term != m.term {
		n.c.t.Errorf("an entry of term %d is applied before Follow ends term %d", at.Term, m.term)
	}
	m.at = at
	m.entries++
	for _, command := range commands {
		m.commands = append(m.commands, string(command))
		if text, ok := strings.CutPrefix(m.commands[len(m.commands)-1], "split "); ok && n.host == m.host {
			if id, _ := strconv.Atoi(text); n.machines[GroupID(id)] == nil {
				children = append(children, n.newMachine(GroupID(id), state{at: Origin(at.Peers)}))
			}
		}
	}
	leads := m.term != 0
	leave()
	for _, child := range children {
		if child.start(); leads {
			m.host.handle(child.id).Campaign()
		}
	}
}

func (m *machine) Snapshot() (Position, func(io.Writer) error, func()) {
	defer m.enter()()
	commands := m.commands
	return m.at, func(w io.Writer) error {
		_, err := w.Write(codec.AppendList(nil, commands, func(c string, dst []byte) []byte { return codec.AppendBytes(dst, c) }))
		return err
	}, func() {}
}

// Flush saves every group of the node, as a shared store would.
func (m *machine) Flush(uint64) error {
	n := m.node
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, m := range n.machines {
		n.flushed[id] = m.state
	}
	return nil
}

func (m *machine) Lead(term uint64) {
	defer m.enter()()
	c := m.node.c
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]uint64{uint64(m.id), term}
	if m.term != 0 || m.at.Term != term || c.leaders[key] != 0 {
		c.t.Errorf("node %d leads term %d of group %d, in term %d at %v, after node %d", m.node.id, term, m.id, m.term, m.at, c.leaders[key])
	}
	m.term, c.leaders[key] = term, m.node.id
}

func (m *machine) Follow() {
	defer m.enter()()
	if m.term == 0 {
		m.node.c.t.Error("Follow without Lead")
	}
	m.term = 0
}

func (n *node) install(id GroupID, at Position, data io.Reader) (StateMachine, error) {
	n.offers.Add(1)
	if n.refuseInstall.Load() {
		return nil, errors.New("not now")
	}
	time.Sleep(time.Duration(n.installDelay.Load()))
	encoded, err := io.ReadAll(data)
	if err != nil {
		return nil, err
	}
	r := codec.NewReader(encoded)
	s := state{at, codec.ReadList(r, (*codec.Reader).Text)}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.host == nil {
		return nil, errors.New("the power is off")
	}
	n.installs.Add(1)
	n.flushed[id] = s
	return n.newMachine(id, s), r.Err()
}
