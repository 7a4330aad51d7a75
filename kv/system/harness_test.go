package system

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
	"github.com/spandreldb/spandrel/raftgroup"
)

const testKey = "0123456789abcdef0123456789abcdef"

// A machine outlives the nodes that run on it.
type machine struct {
	clock.Source
	wallError, asleep atomic.Int64

	t     *testing.T
	id    rpc.NodeID
	dir   string
	log   vfs.FS // in memory, or a busy disk could outlast a lease
	links *rpctest.Links
	join  []string

	*Cluster
	host   *raftgroup.Host
	joins  atomic.Int32 // calls of beforeServing
	lapses chan Member
}

func (m *machine) Wall() time.Time { return time.Now().Add(time.Duration(m.wallError.Load())) }

func (m *machine) Suspended() time.Duration { return time.Duration(m.asleep.Load()) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testConfig(dir string, join ...string) Config {
	return Config{
		Dir: dir, Listen: "127.0.0.1:0", ClusterKey: testKey, Join: join,
		Clock: clock.New(clock.System), Lenience: rpctest.Lenience, Logger: slog.New(slog.DiscardHandler),
	}
}

// startCluster is serving, in a test that may run beside others.
func startCluster(t *testing.T, n int) []*machine {
	t.Parallel()
	return serving(t, n)
}

// serving returns n machines whose nodes serve, with the ids 1 to n.
func serving(t *testing.T, n int) []*machine {
	links := rpctest.NewLinks()
	var machines []*machine
	for id := range rpc.NodeID(n) {
		m := &machine{Source: clock.System, t: t, id: id + 1, dir: t.TempDir(), log: vfs.NewMem(), links: links, lapses: make(chan Member, 64)}
		if id > 0 {
			m.join = []string{machines[id-1].PeerAddress()}
		}
		t.Cleanup(m.kill)
		m.start()
		m.snapshot()
		machines = append(machines, m)
	}
	return machines
}

// start runs a node, on a new port each time.
func (m *machine) start() {
	config := testConfig(m.dir, m.join...)
	config.Clock, config.Dial = clock.New(m), m.links.Dialer(m.id)
	c, err := Open(m.t.Context(), config)
	must(m.t, err)
	m.Cluster, m.join = c, nil
	m.links.Name(m.id, c.PeerAddress())
	m.host, err = raftgroup.Open(raftgroup.Config{
		Dir: "log", FS: m.log, Endpoint: c.Endpoint(), Clock: config.Clock, Logger: config.Logger,
		Fatal: func(err error) { m.t.Error(err) }, LogEntries: 16,
		Install: func(_ raftgroup.GroupID, at raftgroup.Position, data io.Reader) (raftgroup.StateMachine, error) {
			return c.Install(at, data)
		},
	})
	must(m.t, err)
	c.WatchLapses(func(lapsed Member) { m.lapses <- lapsed })
	must(m.t, c.Start(m.host, func(context.Context, Member) error {
		if m.joins.Add(1) == 1 {
			return errors.New("the first attempt fails")
		}
		return nil
	}))
}

func (m *machine) kill() {
	if m.Cluster != nil {
		m.Endpoint().Close()
		must(m.t, errors.Join(m.host.Close(), m.Close()))
		m.Cluster = nil
	}
}

func (m *machine) snapshot() (now clock.Timestamp, lease Lease) {
	m.t.Helper()
	rpctest.Eventually(m.t, "a node serves", func() bool {
		var err error
		now, lease, err = m.Snapshot(m.t.Context())
		return err == nil
	})
	return now, lease
}

func (m *machine) member() Member {
	_, lease := m.snapshot()
	return lease.Member
}

// commit acknowledges a timestamp that is ahead of all clocks, and checks that
// the others' snapshots are above it.
func (m *machine) commit(others ...*machine) clock.Timestamp {
	m.t.Helper()
	now, _ := m.snapshot()
	t := now.Add(20 * time.Millisecond)
	must(m.t, m.CommitWait(m.t.Context(), t))
	for _, other := range others {
		if seen, _ := other.snapshot(); seen <= t {
			m.t.Errorf("node %d took a snapshot %v below a commit through node %d", other.id, t.Sub(seen), m.id)
		}
	}
	return t
}

// byRole returns the system range's leader, and the rest.
func byRole(t *testing.T, machines []*machine) (leader *machine, rest []*machine) {
	rpctest.Eventually(t, "the system range has one leader", func() bool {
		rest = nil
		for _, m := range machines {
			m.mu.Lock()
			if m.term != 0 {
				leader = m
			} else {
				rest = append(rest, m)
			}
			m.mu.Unlock()
		}
		return len(rest) == len(machines)-1
	})
	return leader, rest
}
