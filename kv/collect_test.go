package kv_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

func wantSize(t *testing.T, c *testcluster.Cluster, rows int, value string) {
	const perVersion = 11
	want := int64(rows * (len(rowKey(0)) + perVersion + len(value)))
	c.Eventually("only the newest versions are left", func() bool { return rangesOf(t, c.DB(0))[0].Bytes == want })
}

func TestCollectionSparesOpenSnapshots(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 4)
	must(t, c.DB(0).Set(ctx, txn.HistoryRetention, int64(time.Second)))
	fill(t, c.DB(0), 50, "gone")
	early := c.DB(0).Now()
	fill(t, c.DB(0), 50, "held")
	session := c.DB(3).NewSession() // This node has no replica.
	defer session.Close()
	reader := session.Begin(txn.Options{})
	_, err := reader.Snapshot(ctx)
	must(t, err)
	fill(t, c.DB(0), 50, "last")
	must(t, c.DB(0).Run(ctx, func(tx *txn.Txn) error { return tx.Delete(ctx, rowKey(49)) }))
	written := c.DB(0).Now()

	c.Eventually("the retention has passed", func() bool { return c.DB(0).Now() > written.Add(3*time.Second) })
	values, err := scan(ctx, reader)
	if must(t, err); !slices.Equal(values, slices.Repeat([]string{"held"}, 50)) {
		t.Fatalf("the open snapshot reads %q", values)
	}
	reader.Rollback()
	wantSize(t, c, 49, "last")

	// The horizon must hold on a replica that was made from a collected one, and through a restart.
	put(c, 0, wire.Everything.Start, 1, 2, 4)
	c.Stop(3)
	c.Start(3)
	client := c.Node(3).Store.Client()
	c.Eventually("the new replica leads", func() bool { return client.Do(ctx, &wire.Move{Start: table.Start, To: 4}) == nil })
	wantRows(t, c.DB(3), 49, "last")
	for op, want := range map[wire.Op]error{
		&wire.Get{Keys: [][]byte{rowKey(1)}, At: early}: wire.ErrTooOld,
		&wire.Scan{Span: table, At: early, Limit: 10}:   wire.ErrTooOld,
		// The deletion that this must notice has been collected.
		&wire.Refresh{Guards: []wire.Guard{{Span: wire.PointSpan(rowKey(49)), Since: early}}, At: c.DB(3).Now()}: wire.ErrConflict,
	} {
		if err := client.Do(ctx, op); !errors.Is(err, want) {
			t.Errorf("%T below the horizon: %v, want %v", op, err, want)
		}
	}
}

func TestCollectionKeepsLoadsAndCounters(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 1)
	db, name, sequence := c.DB(0), []byte("counter"), txn.Sequence{Start: 1, Increment: 1, Min: 1, Max: 1 << 40}
	must(t, db.SplitAt(ctx, table.Start))
	must(t, db.Run(ctx, func(tx *txn.Txn) error {
		loader := tx.Load()
		for i := range 10 {
			must(t, loader.Add(ctx, rowKey(i), []byte("loaded")))
		}
		return loader.Finish(ctx)
	}))
	fill(t, db, 5, "loaded")
	var last int64
	for range 200 {
		var err error
		last, err = db.NextValue(ctx, name, sequence)
		must(t, err)
	}
	before := rangesOf(t, db)
	must(t, db.Set(ctx, txn.HistoryRetention, int64(time.Second)))
	c.Eventually("both ranges have shrunk", func() bool {
		now := rangesOf(t, db)
		return now[0].Bytes < before[0].Bytes && now[1].Bytes == before[1].Bytes*2/3
	})
	c.Stop(0)
	c.Start(0)
	wantRows(t, c.DB(0), 10, "loaded")
	if next, err := c.DB(0).NextValue(ctx, name, sequence); err != nil || next <= last {
		t.Fatalf("the counter gives %d, %v after %d", next, err, last)
	}
}

func TestCollectionUnderFaultsLosesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 4)
	db := c.DB(3)
	must(t, db.Set(t.Context(), txn.HistoryRetention, int64(time.Second)))
	must(t, db.SplitAt(t.Context(), rowKey(10)))
	check := count(t, db, 20)
	for victim := range 2 {
		start := db.Now()
		c.Eventually("a sweep has passed", func() bool {
			return errors.Is(c.Node(3).Store.Client().Do(t.Context(), &wire.Get{Keys: [][]byte{rowKey(0)}, At: start}), wire.ErrTooOld)
		})
		c.CutPower(victim)
		c.Start(victim)
	}
	check()
}

func TestOutcomesOutliveUndecidedParticipants(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 1)
	store, db := c.Node(0).Store, c.DB(0)
	must(t, db.SplitAt(ctx, rowKey(1)))
	// A gateway commits on two ranges, and is gone before it has told the second.
	attempt, never := wire.Attempt{Gateway: 7, At: db.Now()}, db.Now().Add(time.Hour)
	var parts []*wire.Prepare
	var commitAt clock.Timestamp
	for i := range 2 {
		part := &wire.Prepare{
			Participant: wire.Participant{Attempt: attempt, Anchor: rowKey(i)}, Anchors: [][]byte{rowKey(0), rowKey(1)}, Ceiling: never, StaleAt: never,
			Items: []wire.Item{{Key: rowKey(i), Value: []byte(strconv.Itoa(i)), Change: wire.Put}},
		}
		part.Owner.Node = 1
		must(t, store.Client().Do(ctx, part))
		parts, commitAt = append(parts, part), max(commitAt, part.Stamp)
	}
	for i, part := range parts {
		must(t, store.Client().Do(ctx, &wire.Resolve{Participant: part.Participant, CommitAt: commitAt}))
		must(t, store.ForgetOutcomes(ctx, db.Now()))
		kept, err := store.Replicas()[0].GatewaysBefore(db.Now())
		if must(t, err); (len(kept) == 1) != (i == 0) {
			t.Fatalf("with %d of 2 participants told, the outcomes of gateways %v are kept", i+1, kept)
		}
	}
}
