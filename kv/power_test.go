package kv_test

import (
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
)

// A node that starts alone applies nothing, so it has only the replicas that were durable.
func TestSplitIsDurableOnceItsRightHalfRuns(t *testing.T) {
	c := testcluster.New(t, 3)
	if err := c.Node(0).Store.SplitAt(t.Context(), []byte("m")); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the split to reach node 1", func() bool { return len(c.Node(1).Store.Replicas()) == 2 })
	c.CutPower(0, 1, 2)
	c.Start(1)
	if got := len(c.Node(1).Store.Replicas()); got != 2 {
		t.Errorf("the node came back with %d replicas, want 2", got)
	}
}
