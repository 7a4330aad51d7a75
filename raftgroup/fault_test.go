package raftgroup

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
)

var seeds = flag.Int("seeds", 3, "how many schedules of faults to run")

// TestFaults runs a seeded schedule of faults under load. Whatever any replica ever
// applied must be a prefix of the final log, and no term's commands may have a gap.
func TestFaults(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runFaults(t, seed) })
	}
}

func runFaults(t *testing.T, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	all := []rpc.NodeID{1, 2, 3, 4}
	c := newCluster(t, len(all), Config{LogEntries: 8 << rng.IntN(5)})
	groups := []GroupID{1, 2, 3}
	for i, id := range groups {
		c.found(id, all[i], all[(i+1)%4], all[(i+2)%4])
	}

	ctx, stop := context.WithCancel(c.ctx())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	for _, n := range c.nodes {
		load.Go(func() { n.proposeUntil(ctx) })
	}

	seen := map[GroupID][][]string{}
	for range 40 {
		n, other, id := all[rng.IntN(4)], all[rng.IntN(4)], groups[rng.IntN(3)]
		for _, id := range groups {
			seen[id] = append(seen[id], c.commands(n, id))
		}
		c.disturb(rng.IntN(12), n, other, id)
		time.Sleep(time.Duration(rng.IntN(60)) * time.Millisecond)
	}
	stop()
	load.Wait()
	c.Heal()
	for _, n := range all {
		c.nodes[n].refuseInstall.Store(false)
		if c.nodes[n].host == nil {
			c.restart(n)
		}
	}

	for _, id := range groups {
		c.commit(id, "0 0")
		leader, _ := c.leader(id)
		s, _, _ := c.view(leader, id)
		var members []rpc.NodeID
		for _, p := range s.at.Peers {
			members = append(members, p.Node)
		}
		final := c.converge(id, members...)
		for _, earlier := range seen[id] {
			if len(earlier) > len(final) || !slices.Equal(earlier, final[:len(earlier)]) {
				t.Fatalf("group %d lost or changed some of %d applied commands", id, len(earlier))
			}
		}
		next := map[int]int{}
		for _, command := range final {
			var term, number int
			_, err := fmt.Sscan(command, &term, &number)
			if c.check(err); term != 0 && number != next[term] {
				t.Fatalf("group %d has command %d of term %d in place of %d", id, number, term, next[term])
			}
			next[term]++
		}
		t.Logf("group %d: %d commands in %d terms", id, len(final), len(next)-1)
	}
}

// proposeUntil numbers the commands of each term that the node leads.
func (n *node) proposeUntil(ctx context.Context) {
	next := map[[2]uint64]int{}
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		n.mu.Lock()
		for id, m := range n.machines {
			if key := [2]uint64{uint64(id), m.term}; m.term != 0 {
				m.host.handle(id).Propose(m.term, fmt.Appendf(nil, "%d %d", m.term, next[key]))
				next[key]++
			}
		}
		n.mu.Unlock()
	}
}

func (c *cluster) disturb(kind int, n, other rpc.NodeID, id GroupID) {
	// A change may fail, or be left half done: that is part of the test.
	onLeader := func(change func(*Group, context.Context, rpc.NodeID) error) {
		ctx, cancel := context.WithTimeout(c.ctx(), 100*time.Millisecond)
		defer cancel()
		for leader := range c.nodes {
			if c.term(leader, id) != 0 {
				_ = change(c.group(leader, id), ctx, n)
			}
		}
	}
	switch node := c.nodes[n]; {
	case node.host == nil:
		c.restart(n)
	case kind == 0:
		c.crash(n)
	case kind == 1:
		c.crash(n)
		c.restart(n)
	case kind == 2 && n != other:
		c.Cut(n, other)
	case kind == 3:
		node.refuseInstall.Store(!node.refuseInstall.Load())
	case kind == 4:
		// The power fails while writes wait for their sync.
		node.syncGate.Lock()
		time.Sleep(10 * time.Millisecond)
		c.Stop(n)
		node.powerOff(node.syncGate.Unlock)
		c.restart(n)
	case kind == 5:
		onLeader((*Group).RemovePeer)
	case kind <= 7:
		onLeader((*Group).AddVoter)
	case kind <= 9:
		onLeader((*Group).Transfer)
	default:
		c.Heal()
	}
}
