package kv_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

func shortLogs(_ int, config *node.Config) { config.LogEntries = 20 }

func wantReplicas(c *testcluster.Cluster, nodes, want int) {
	c.Eventually("no stale replica is left", func() bool {
		replicas := 0
		for i := range nodes {
			replicas += len(c.Node(i).Store.Replicas())
		}
		return replicas == want
	})
}

func TestMergeKeepsRowsRecordsAndLocks(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 4)
	db, client := c.DB(0), c.Node(0).Store.Client()
	fill(t, db, 10, "old")
	must(t, db.SplitAt(ctx, rowKey(5)))
	put(c, 0, rowKey(5), 2, 3, 4)

	holder, rival := db.NewSession(), c.DB(1).NewSession()
	defer holder.Close()
	defer rival.Close()
	_, err := holder.Begin(txn.Options{}).Lock(ctx, rowKey(6), txn.ForUpdate, txn.Block)
	must(t, err)
	attempt, never := wire.Attempt{Gateway: 7, At: db.Now()}, db.Now().Add(time.Hour)
	part := func(row int) *wire.Prepare {
		p := &wire.Prepare{
			Participant: wire.Participant{Attempt: attempt, Anchor: rowKey(row)}, Anchors: [][]byte{rowKey(7), rowKey(8)}, Ceiling: never, StaleAt: never,
			Items: []wire.Item{{Key: rowKey(row), Value: []byte("new"), Change: wire.Put}},
		}
		p.Owner.Node = 1
		return p
	}
	prepared, refused := part(7), part(8)
	must(t, errors.Join(client.Do(ctx, prepared), client.Do(ctx, &wire.Inquire{Participant: refused.Participant})))

	must(t, db.Unsplit(ctx, table))
	if ranges := rangesOf(t, db); len(ranges) != 1 {
		t.Fatalf("the ranges are %+v", ranges)
	}
	if _, err := rival.Begin(txn.Options{}).Lock(ctx, rowKey(6), txn.ForUpdate, txn.NoWait); !errors.Is(err, txn.ErrLockUnavailable) {
		t.Errorf("locking a locked row: %v", err)
	}
	if err := client.Do(ctx, refused); !errors.Is(err, wire.ErrTryAgain) {
		t.Errorf("preparing what was refused: %v", err)
	}
	inquiry := &wire.Inquire{Participant: prepared.Participant}
	if must(t, client.Do(ctx, inquiry)); inquiry.Stamp != prepared.Stamp {
		t.Errorf("the prepare at %d is now at %d", prepared.Stamp, inquiry.Stamp)
	}
	must(t, client.Do(ctx, &wire.Resolve{Participant: prepared.Participant}))
	c.CutPower(0, 1, 2, 3)
	for i := range 4 {
		c.Start(i)
	}
	wantRows(t, c.DB(3), 10, "old")
	wantReplicas(c, 4, 3)
}

func TestOnlyAForcedMergeUndoesASplitByHand(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 1)
	client := c.Node(0).Store.Client()
	must(t, errors.Join(client.Do(ctx, &wire.Split{At: rowKey(1)}), client.Do(ctx, &wire.Split{At: rowKey(2)}), c.DB(0).SplitAt(ctx, rowKey(2))))
	c.Eventually("the ranges merge", func() bool { return client.Do(ctx, &wire.Merge{At: rowKey(1)}) == nil })
	if err := client.Do(ctx, &wire.Merge{At: rowKey(2)}); !errors.Is(err, wire.ErrTryAgain) || len(rangesOf(t, c.DB(0))) != 2 {
		t.Fatalf("merging at a kept split: %v", err)
	}
}

func TestAnAbandonedMergeThaws(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 3)
	fill(t, c.DB(0), 10, "old")
	c.Place(wire.Everything.Start, 0)
	c.Place(rowKey(5), 0)
	// The merge gets as far as waiting for a node that never confirms, and then its own node dies.
	asked := make(chan struct{})
	noteAsked := sync.OnceFunc(func() { close(asked) })
	c.Node(2).Cluster.Endpoint().Handle(wire.MethodFrozen, func(rpc.Request) { noteAsked() })
	ctx, cancel := context.WithCancel(t.Context())
	var merging sync.WaitGroup
	db := c.DB(0)
	merging.Go(func() { _ = db.Unsplit(ctx, table) }) // It is cut short.
	<-asked
	c.Isolate(0)
	cancel()
	merging.Wait()
	fill(t, c.DB(1), 10, "new")
	c.Reconnect(0)
	wantRows(t, c.DB(2), 10, "new")
	if ranges := rangesOf(t, c.DB(1)); len(ranges) != 2 {
		t.Fatalf("the ranges are %+v", ranges)
	}
}

func TestMergesUnderFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4, shortLogs)
	db, random := c.DB(3), rand.New(rand.NewPCG(5, 6))
	check := count(t, db, 40)
	for round := range *rounds {
		for range 3 {
			c.Eventually("the range splits", func() bool { return db.SplitAt(t.Context(), rowKey(1+random.IntN(39))) == nil })
		}
		merged := make(chan struct{})
		go func() {
			defer close(merged)
			c.Eventually("the ranges merge", func() bool { return db.Unsplit(t.Context(), table) == nil })
		}()
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
		victim := random.IntN(3)
		c.CutPower(victim)
		if round%2 == 0 {
			time.Sleep(1500 * time.Millisecond) // It will need snapshots.
		}
		c.Start(victim)
		<-merged
	}
	check()
	wantReplicas(c, 4, 3)
}

func TestALargeTransactionCommitsAcrossAMergedRange(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4, func(_ int, config *node.Config) { config.StageAt = 1 << 10 })
	must(t, c.DB(0).SplitAt(t.Context(), rowKey(50)))
	fill(t, c.DB(3), 100, "old") // This node learns both routes, and is cut off from the news of the merge.
	c.Node(3).Cluster.Endpoint().Handle(wire.MethodRoutes, func(rpc.Request) {})
	must(t, c.DB(0).Unsplit(t.Context(), table))
	fill(t, c.DB(3), 100, "new")
	wantRows(t, c.DB(0), 100, "new")
}
