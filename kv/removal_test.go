package kv_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/wire"
)

func TestScatterUsesEveryNode(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 5)
	check := count(t, c.DB(4), 100)
	for i := 10; i < 100; i += 10 {
		must(t, c.DB(0).SplitAt(t.Context(), rowKey(i)))
	}
	must(t, c.DB(3).Scatter(t.Context(), table))
	c.Eventually("each node has an even share, and nothing else", func() bool {
		nodes, err := c.DB(0).Nodes(t.Context())
		must(t, err)
		replicas := 0
		for _, n := range nodes {
			if replicas += n.Replicas; n.Leaders != 2 || n.Replicas < 5 || n.Replicas > 7 {
				return false
			}
		}
		return replicas == 30
	})
	check()
}

func TestAPlanGivesWayToALaterPin(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 3)
	start, client, planned := wire.Everything.Start, c.Node(0).Store.Client(), wire.Pin(c.DB(1).Now().Add(time.Hour))
	c.Place(start, 1)
	for _, op := range []wire.Op{&wire.Move{Start: start, To: 2, Heeds: planned}, &wire.Place{Start: start, Voters: []rpc.NodeID{1, 2, 3}, Heeds: planned}} {
		if err := client.Do(t.Context(), op); !errors.Is(err, wire.ErrTryAgain) {
			t.Errorf("%T: %v", op, err)
		}
	}
	must(t, client.Do(t.Context(), &wire.Move{Start: start, To: 2, Heeds: wire.Pin(c.DB(1).Now().Add(time.Hour))}))
}

func TestFounderWithoutReplicasFoundsNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4)
	fill(t, c.DB(0), 10, "kept")
	put(c, 1, wire.Everything.Start, 2, 3, 4)
	c.Eventually("the replica is deleted", func() bool { return len(c.Node(0).Store.Replicas()) == 0 })
	// The first restart may find the deletion half done, and the second finds nothing.
	for _, end := range []func(){func() { c.CutPower(0) }, func() { c.Stop(0) }} {
		end()
		c.Start(0)
		if n := len(c.Node(0).Store.Replicas()); n != 0 {
			t.Fatalf("the founder came back with %d replicas", n)
		}
		wantRows(t, c.DB(0), 10, "kept")
	}
}

func TestNodeThatWasDownDeletesItsReplica(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4)
	fill(t, c.DB(0), 10, "old")
	c.Stop(2)
	// The node never hears of the split, so its stale replica covers the range that it keeps.
	must(t, c.DB(0).SplitAt(t.Context(), rowKey(5)))
	put(c, 0, wire.Everything.Start, 1, 2, 4)
	fill(t, c.DB(0), 10, "new")
	c.Start(2)
	c.Eventually("it holds only the right half", func() bool {
		replicas := c.Node(2).Store.Replicas()
		return len(replicas) == 1 && slices.Equal(replicas[0].Span().Start, rowKey(5))
	})
	wantRows(t, c.DB(2), 10, "new")
}

func TestMovesUnderFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 5)
	check := count(t, c.DB(4), 40)
	random := rand.New(rand.NewPCG(3, 4))
	starts := [][]byte{wire.Everything.Start}
	for round := range 12 {
		if round%4 == 0 {
			starts = append(starts, rowKey(10+2*round))
			must(t, c.DB(4).SplitAt(t.Context(), starts[len(starts)-1]))
		}
		var voters []rpc.NodeID
		for _, i := range random.Perm(5)[:3] {
			voters = append(voters, rpc.NodeID(i+1))
		}
		start, moved := starts[random.IntN(len(starts))], make(chan struct{})
		go func() {
			defer close(moved)
			put(c, 4, start, voters...)
		}()
		if victim := random.IntN(4); round%2 == 1 {
			c.CutPower(victim)
			c.Start(victim)
		}
		<-moved
	}
	check()
	c.Eventually("no stale replica is left", func() bool {
		replicas := 0
		for i := range 5 {
			replicas += len(c.Node(i).Store.Replicas())
		}
		return replicas == 3*len(starts)
	})
}
