package kv_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

func TestRangesSplitBySize(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	c := testcluster.New(t, 3)
	must(t, c.DB(1).Set(t.Context(), txn.RangeMaxSize, limit))
	value := strings.Repeat("v", 1000)
	fill(t, c.DB(0), 200, value)
	c.Eventually("no range is too large", func() bool {
		return !slices.ContainsFunc(rangesOf(t, c.DB(0)), func(r txn.RangeInfo) bool { return r.Bytes > limit })
	})
	c.Eventually("there are four ranges", func() bool { return len(rangesOf(t, c.DB(0))) == 4 })
	c.CutPower(0, 1, 2)
	for i := range 3 {
		c.Start(i)
	}
	wantRows(t, c.DB(2), 200, value)
	if got := c.DB(2).Setting(txn.RangeMaxSize); got != limit {
		t.Fatalf("the setting is %d after a restart", got)
	}
}

// heldBy reports whether every range, the system range too, has exactly these voters.
func heldBy(t *testing.T, c *testcluster.Cluster, via int, want ...rpc.NodeID) bool {
	voters, _, _ := c.Node(via).Cluster.Replicas()
	slices.Sort(voters)
	return slices.Equal(voters, want) &&
		!slices.ContainsFunc(rangesOf(t, c.DB(via)), func(r txn.RangeInfo) bool { return !slices.Equal(r.Voters, want) })
}

func TestLostNodeIsReplaced(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4)
	must(t, c.DB(3).Set(t.Context(), txn.ReplaceNodeAfter, int64(time.Second)))
	check := count(t, c.DB(3), 20)
	must(t, c.DB(3).SplitAt(t.Context(), rowKey(10)))
	c.CutPower(0)
	c.Eventually("all ranges are on the others", func() bool { return heldBy(t, c, 3, 2, 3, 4) })
	c.CutPower(1)
	check()
}

func TestClusterMovesToOtherNodes(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 6)
	db := c.DB(5)
	check := count(t, db, 20)
	must(t, db.SplitAt(t.Context(), rowKey(10)))
	for id := range uint32(3) {
		must(t, db.SetDuty(t.Context(), id+1, txn.Removing))
	}
	for i := range 3 {
		c.Eventually("the node is removed", func() bool { return c.Node(i).Cluster.Duty(rpc.NodeID(i+1)) == system.Removed })
		<-c.Node(i).Cluster.Removed()
		c.Stop(i)
	}
	if !heldBy(t, c, 5, 4, 5, 6) {
		t.Fatalf("the ranges are %+v", rangesOf(t, db))
	}
	for _, id := range []uint32{0, 1, 4, 6, 7} {
		if err := db.SetDuty(t.Context(), id, txn.Removing); !errors.Is(err, txn.ErrNode) {
			t.Errorf("removing node %d: %v", id, err)
		}
	}
	check()
}

func TestSystemRangeReturnsToANode(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4)
	db := c.DB(2)
	fill(t, db, 5, "kept")
	must(t, db.SetDuty(t.Context(), 1, txn.Draining))
	c.Eventually("the founder is empty", func() bool { return heldBy(t, c, 2, 2, 3, 4) })
	c.CutPower(0)
	c.Start(0)
	must(t, db.SetDuty(t.Context(), 1, txn.Active))
	must(t, db.SetDuty(t.Context(), 2, txn.Draining))
	c.Eventually("it is back", func() bool { return heldBy(t, c, 2, 1, 3, 4) })
	c.Stop(3)
	must(t, db.SplitAt(t.Context(), rowKey(2))) // This needs the founder's vote in both ranges.
	wantRows(t, c.DB(0), 5, "kept")
}

func TestZonesGetTheirReplicas(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 5, func(i int, config *node.Config) { config.Locality = "region=" + []string{"a", "a", "a", "b", "c"}[i] })
	db := c.DB(0)
	check := count(t, db, 30)
	zones := []txn.Zone{
		{Span: txn.Span{Start: rowKey(10), End: rowKey(20)}, Rule: txn.Rule{Regions: "a", Readers: 1}},
		{Span: txn.Span{Start: rowKey(20), End: table.End}, Rule: txn.Rule{Replicas: 1, LeaderRegion: "c"}},
	}
	for i := range 5 {
		c.DB(i).OnPlace(func(context.Context) (*[]txn.Zone, error) { return &zones, nil })
	}
	c.Eventually("each range is where its rule says", func() bool {
		r := rangesOf(t, db)
		return len(r) == 4 && slices.Contains(r[0].Voters, 4) && slices.Contains(r[0].Voters, 5) &&
			slices.Equal(r[1].Voters, []rpc.NodeID{1, 2, 3}) && len(r[1].Readers) == 1 && slices.Equal(r[2].Voters, []rpc.NodeID{5}) && len(r[2].Readers) == 0
	})
	now := db.Now()
	c.Eventually("the replica without a vote serves the past", func() bool {
		// It may still move, to even the load.
		return slices.ContainsFunc(rangesOf(t, db)[1].Readers, func(n rpc.NodeID) bool { return n > 3 && closedAt(c, int(n)-1, 15, now) })
	})
	if err := c.DB(3).SetDuty(t.Context(), 1, txn.Removing); !errors.Is(err, txn.ErrNode) {
		t.Errorf("removing a node that its region cannot spare: %v", err)
	}
	check()
}

func TestARangeThatManyNodesReadSplits(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 3)
	fill(t, c.DB(0), 100, "v")
	must(t, c.DB(0).Set(t.Context(), txn.RangeMaxLoad, 100))
	random := rand.New(rand.NewPCG(1, 2))
	c.Eventually("the range has split", func() bool {
		for i := range 9 {
			// Each read stands for many more, so that the load does not depend on the machine's speed.
			store, read := c.Node(i/3).Store, &wire.Get{Keys: [][]byte{rowKey(random.IntN(100))}, At: c.DB(0).Now(), Promise: wire.Promise{Spared: 100}}
			_ = store.Serve(t.Context(), rpc.NodeID(i%3+1), system.FirstRange, read) // Only the leader does.
		}
		return len(c.Node(0).Store.Replicas()) > 1
	})
	if right := rangesOf(t, c.DB(0))[1]; right.Kept || !(txn.Span{Start: rowKey(25), End: rowKey(75)}).Contains(right.Span.Start) {
		t.Fatalf("the right half is %+v", right)
	}
}

func TestANewNodeGetsItsShareOfWhatWasScattered(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4)
	db := c.DB(3)
	must(t, db.SetDuty(t.Context(), 4, txn.Draining))
	for i := range 11 {
		must(t, db.SplitAt(t.Context(), rowKey(i)))
	}
	must(t, db.Scatter(t.Context(), wire.Everything))
	scattered := db.Now()
	c.Eventually("some rounds have passed", func() bool { return closedAt(c, 0, 0, scattered.Add(2*time.Second)) })
	must(t, db.SetDuty(t.Context(), 4, txn.Active))
	c.Eventually("the new node has its share", func() bool {
		nodes, err := db.Nodes(t.Context())
		return err == nil && nodes[3].Replicas >= 8 && nodes[3].Leaders >= 2
	})
}
