package system

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
	"github.com/spandreldb/spandrel/raftgroup"
)

func TestNodesShareTimeAndDirectory(t *testing.T) {
	machines := startCluster(t, 4) // The fourth has no replica.
	var ids []raftgroup.GroupID
	for i, m := range machines {
		if m.Self() != m.id || m.Founder() != (i == 0) {
			t.Errorf("node %d has id %d, founder %v", m.id, m.Self(), m.Founder())
		}
		m.commit(machines...)
		id, err := m.NewRangeID(t.Context())
		must(t, err)
		if id <= FirstRange || slices.Contains(ids, id) {
			t.Errorf("got range id %d after %v", id, ids)
		}
		ids = append(ids, id)
		key := []byte{byte('a' + i)}
		must(t, m.Publish(t.Context(), Route{Range: id, Start: key, Generation: uint64(i + 1), Nodes: []rpc.NodeID{m.id}}))
		for _, other := range machines {
			rpctest.Eventually(t, "a route is found", func() bool {
				route, err := other.Lookup(t.Context(), append(key, 'x'))
				return err == nil && route.Range == id && slices.Equal(route.Nodes, []rpc.NodeID{m.id})
			})
		}
		rpctest.Eventually(t, "all nodes are listed as live", func() bool {
			nodes := m.Nodes()
			return len(nodes) == 4 && !slices.ContainsFunc(nodes, func(n Node) bool { return !n.Live })
		})
	}
	if machines[3].group() != nil {
		t.Error("the system range grew past three replicas")
	}
}

func TestLeadersDeathCostsOthersNothing(t *testing.T) {
	leader, rest := byRole(t, startCluster(t, 3))
	_, lost := leader.snapshot()
	before := []Member{rest[0].member(), rest[1].member()}
	leader.kill()
	rest[0].commit(rest...)
	for i, m := range rest {
		if lapsed := <-m.lapses; lapsed != lost.Member {
			t.Fatalf("%v lapsed, not %v", lapsed, lost.Member)
		}
		if now, lease := m.snapshot(); now <= lost.Ceiling || lease.Member != before[i] {
			t.Errorf("node %d is %v past the ceiling, as member %v", m.id, now.Sub(lost.Ceiling), lease.Member)
		}
	}

	// Enough entries that the log no longer reaches back to the dead node.
	for i := range 100 {
		must(t, rest[0].Publish(t.Context(), Route{Range: 9, Start: []byte("k"), Generation: uint64(i + 1)}))
	}
	leader.start()
	rest[1].commit(leader)
	rpctest.Eventually(t, "the old leader's replica catches up", func() bool {
		leader.mu.Lock()
		defer leader.mu.Unlock()
		return leader.replica.directory.lookup([]byte("k")).Generation == 100
	})
}

func TestRestartedNodeIsANewMember(t *testing.T) {
	machines := startCluster(t, 3)
	for _, m := range machines {
		old, joins := m.member(), m.joins.Load()
		committed := m.commit()
		m.kill()
		m.wallError.Store(int64(time.Hour))
		m.start()
		now, lease := m.snapshot()
		if now <= committed || now.Sub(committed) > time.Minute {
			t.Errorf("node %d came back %v after its last commit", m.id, now.Sub(committed))
		}
		if lease.Member.Epoch <= old.Epoch || !m.Superseded(old) || m.joins.Load() == joins {
			t.Errorf("node %d went from %v to %v", m.id, old, lease.Member)
		}
		m.wallError.Store(0)
		m.commit(machines...)
	}
}

func TestTimeMovesOnAfterAllRestartInThePast(t *testing.T) {
	machines := startCluster(t, 3)
	committed := machines[2].commit()
	id, err := machines[0].NewRangeID(t.Context())
	must(t, err)
	for _, m := range machines {
		m.kill()
		m.wallError.Store(int64(-time.Hour))
	}
	// All addresses change too, so the nodes find each other as they first did.
	machines[0].start()
	machines[0].links.Cut(3, 1, 2) // The last gets no answer while it starts.
	for _, m := range machines[1:] {
		m.join = []string{machines[0].PeerAddress()}
		m.start()
	}
	machines[0].links.Heal()
	for _, m := range machines {
		if now, _ := m.snapshot(); now <= committed {
			t.Errorf("node %d went back by %v", m.id, committed.Sub(now))
		}
	}
	if next, err := machines[1].NewRangeID(t.Context()); err != nil || next <= id {
		t.Errorf("range id %d followed %d, error %v", next, id, err)
	}
}

func TestIsolatedNodeStopsServingAndRejoins(t *testing.T) {
	machines := startCluster(t, 3)
	alone := machines[0]
	old := alone.member()
	alone.links.Cut(1, 2, 3)
	if lapsed := <-machines[1].lapses; lapsed != old {
		t.Fatalf("%v lapsed, not %v", lapsed, old)
	}
	committed := machines[1].commit(machines[2])
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, _, err := alone.Snapshot(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a lapsed node's snapshot gave %v", err)
	}
	if err := alone.CommitWait(ctx, committed); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a lapsed node's commit wait gave %v", err)
	}
	alone.links.Heal()
	if now, lease := alone.snapshot(); now <= committed || lease.Member == old {
		t.Errorf("rejoined as %v, %v after a commit", lease.Member, now.Sub(committed))
	}
}

func TestSuspendedNodeRejoins(t *testing.T) {
	machines := startCluster(t, 2)
	old := machines[1].member()
	machines[1].asleep.Add(int64(time.Second))
	if machines[1].member() == old {
		t.Error("a node took a snapshot under its lease from before a suspend")
	}
}

func TestLeavingPushesNoClock(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			leader, rest := byRole(t, startCluster(t, size))
			old := leader.member()
			must(t, leader.Leave(t.Context()))
			for _, m := range append(rest, leader) {
				if lapsed := <-m.lapses; lapsed != old {
					t.Errorf("%v left, not %v", lapsed, old)
				}
			}
			leader.kill()
			leader.start()
			if now, _ := leader.snapshot(); now > clock.At(time.Now()).Add(clock.Term/4) {
				t.Errorf("cluster time is %v ahead", time.Until(now.Time()))
			}
		})
	}
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	m := serving(t, 1)[0]
	ctx := t.Context()
	allocations := testing.AllocsPerRun(1000, func() {
		now, _, err := m.Snapshot(ctx)
		must(t, err)
		must(t, m.CommitWait(ctx, now))
	})
	if allocations != 0 {
		t.Errorf("a snapshot and a commit wait allocate %v times", allocations)
	}
}

func TestDirectoryKeepsTheLaterRoute(t *testing.T) {
	d := foundingState("token", Node{}).directory
	for _, step := range []struct {
		id         raftgroup.GroupID
		start, end string
		generation uint64
		want       [3]raftgroup.GroupID // for the keys a, m and z
	}{
		{3, "m", "", 1, [3]raftgroup.GroupID{2, 3, 3}},
		{2, "", "", 0, [3]raftgroup.GroupID{2, 3, 3}},
		{2, "", "m", 1, [3]raftgroup.GroupID{2, 3, 3}},
		{4, "t", "", 2, [3]raftgroup.GroupID{2, 3, 4}},
		{3, "m", "", 1, [3]raftgroup.GroupID{2, 3, 4}},
		{2, "", "t", 3, [3]raftgroup.GroupID{2, 2, 4}},
		{3, "m", "t", 2, [3]raftgroup.GroupID{2, 2, 4}},
	} {
		d = d.publish(Route{Range: step.id, Start: []byte(step.start), End: []byte(step.end), Generation: step.generation})
		for i, key := range []string{"a", "m", "z"} {
			if got := d.lookup([]byte(key)).Range; got != step.want[i] {
				t.Fatalf("after %+v, key %s is in range %d", step, key, got)
			}
		}
	}
}
