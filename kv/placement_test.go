package kv_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/system"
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
func heldBy(t *testing.T, c *testcluster.Cluster, via int, want ...uint32) bool {
	voters, _, _ := c.Node(via).Cluster.Replicas()
	slices.Sort(voters)
	return slices.EqualFunc(voters, want, func(a rpc.NodeID, b uint32) bool { return uint32(a) == b }) &&
		!slices.ContainsFunc(rangesOf(t, c.DB(via)), func(r txn.RangeInfo) bool { return !slices.Equal(r.Replicas, want) })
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
