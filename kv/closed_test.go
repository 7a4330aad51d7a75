package kv_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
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
