package kv_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

// closedAt reports whether a node's own replica of row's range serves a read of the past at the given time.
func closedAt(c *testcluster.Cluster, i, row int, at clock.Timestamp) bool {
	store := c.Node(i).Store
	return store.Serve(context.Background(), 0, store.Redirect(rowKey(row)).Route.Range, &wire.Get{Keys: [][]byte{rowKey(row)}, At: at, Past: true}) == nil
}

func TestACutOffNodeReadsThePast(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 3)
	c.Place(wire.Everything.Start, 0)
	c.Place(rowKey(5), 1)
	fill(t, c.DB(0), 10, "then")
	then := c.DB(0).Now()
	fill(t, c.DB(0), 10, "later")
	c.Eventually("the time is closed", func() bool {
		return closedAt(c, 2, 0, then) && closedAt(c, 2, 9, then) && c.Node(2).Cluster.Passed() > then
	})
	c.Isolate(2)
	fill(t, c.DB(0), 10, "unheard of")
	unheard := c.DB(0).Now()
	c.Eventually("the node has lapsed", func() bool { return len(c.Node(0).Cluster.Members()) == 2 })

	session := c.DB(2).NewSession()
	defer session.Close()
	values, err := scan(t.Context(), session.Begin(txn.Options{Past: txn.Past{At: then}}))
	if must(t, err); !slices.Equal(values, slices.Repeat([]string{"then"}, 10)) {
		t.Fatalf("the past reads %q", values)
	}
	if closedAt(c, 2, 0, unheard) {
		t.Fatal("the node serves a time that it has not heard of")
	}
}

func TestNothingIsClosedThatMayStillChange(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 3)
	c.Place(wire.Everything.Start, 0)
	c.Place(rowKey(5), 0)
	client, never := c.Node(0).Store.Client(), c.DB(0).Now().Add(time.Hour)
	part := &wire.Prepare{
		Participant: wire.Participant{Attempt: wire.Attempt{Gateway: 7, At: c.DB(0).Now()}, Anchor: rowKey(0)}, Anchors: [][]byte{rowKey(0), rowKey(9)},
		Ceiling: never, StaleAt: never, Items: []wire.Item{{Key: rowKey(0), Value: []byte("new"), Change: wire.Put}},
	}
	part.Owner.Node = 1
	must(t, client.Do(ctx, part))
	c.Eventually("the other range closes later times", func() bool { return closedAt(c, 1, 9, part.Stamp.Add(time.Second)) })
	if closedAt(c, 1, 0, part.Stamp) {
		t.Fatal("a follower serves the time of an undecided prepare")
	}
	must(t, client.Do(ctx, &wire.Resolve{Participant: part.Participant, CommitAt: part.Stamp}))
	c.Eventually("the commit is closed", func() bool { return closedAt(c, 1, 0, part.Stamp) })

	session := c.DB(1).NewSession()
	defer session.Close()
	for past, want := range map[txn.Past]error{{At: part.Stamp}: nil, {Ago: 2 * time.Hour}: txn.ErrTooOld, {At: never}: txn.ErrFuture} {
		if value, err := session.Begin(txn.Options{Past: past}).Get(ctx, rowKey(0)); !errors.Is(err, want) || err == nil && string(value.Data) != "new" {
			t.Errorf("at %+v: %q, %v; want %v", past, value.Data, err, want)
		}
	}
}

func TestNothingIsStampedWithinAPromise(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 3, func(_ int, config *node.Config) { config.ReadCredit = time.Second })
	c.Place(wire.Everything.Start, 0)
	client, leader := c.Node(0).Store.Client(), 0
	for round := range 12 {
		var promised clock.Timestamp
		c.Eventually("the leader promises", func() bool {
			store := c.Node(leader).Store
			read := &wire.Get{Keys: [][]byte{rowKey(0)}, At: c.DB(0).Now(), Promise: wire.Promise{Wanted: true}}
			err := store.Serve(ctx, 0, store.Redirect(rowKey(0)).Route.Range, read)
			promised = read.Promise.Closure.At
			return err == nil && promised > read.At
		})
		switch round % 3 {
		case 1:
			leader = (leader + 1) % 3
			c.Place(wire.Everything.Start, leader)
		case 2:
			must(t, client.Do(ctx, &wire.Split{At: rowKey(100 - round)}))
			c.Place(wire.Everything.Start, leader)
		}
		fill(t, c.DB(0), 1, "written")
		read := &wire.Get{Keys: [][]byte{rowKey(0)}}
		if must(t, client.Do(ctx, read)); read.Values[0].Version <= promised {
			t.Fatalf("round %d: a write is stamped %v within a promise", round, promised.Sub(read.Values[0].Version))
		}
	}
}

func TestAFollowerServesThePresentUnderAPromise(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 3, func(_ int, config *node.Config) { config.ReadCredit = time.Second })
	c.Place(wire.Everything.Start, 0)
	for round := range 20 {
		want := fmt.Sprint(round)
		fill(t, c.DB(0), 1, want)
		c.Eventually("a time after a read is closed", func() bool {
			session := c.DB(1).NewSession()
			defer session.Close()
			tx := session.Begin(txn.Options{})
			at, err := tx.Snapshot(ctx)
			must(t, err)
			value, err := tx.Get(ctx, rowKey(0))
			if must(t, err); string(value.Data) != want {
				t.Fatalf("got %q after %q was committed", value.Data, want)
			}
			return closedAt(c, 1, 0, at)
		})
	}
}

// A load has no timestamp of its own, so a follower that has closed the snapshot may still be without it.
func TestATransactionReadsItsLoadDespiteAPromise(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), testcluster.New(t, 3, func(_ int, config *node.Config) { config.ReadCredit = time.Second })
	c.Place(wire.Everything.Start, 0)
	session := c.DB(1).NewSession()
	defer session.Close()
	for round := range 10 {
		tx := session.Begin(txn.Options{})
		at, err := tx.Snapshot(ctx)
		must(t, err)
		c.Eventually("the snapshot is promised", func() bool {
			readAll(t, c.DB(1))
			return closedAt(c, 1, 0, at)
		})
		load := tx.Load()
		must(t, load.Add(ctx, rowKey(round), []byte("loaded")))
		must(t, load.Finish(ctx))
		values, err := scan(ctx, tx)
		must(t, err)
		value, err := tx.Get(ctx, rowKey(round))
		if must(t, err); len(values) != round+1 || !value.Found {
			t.Fatalf("of %d rows it scans %d, and the last is %+v", round+1, len(values), value)
		}
		tx.Rollback()
	}
}
