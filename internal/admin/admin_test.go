package admin_test

import (
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/internal/admin"
	"github.com/spandreldb/spandrel/internal/shell"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestDrainAndRemove(t *testing.T) {
	ctx, c := t.Context(), testcluster.New(t, 4)
	_, url := sqltest.Serve(t, c.DB(3), nil)
	var out strings.Builder
	sh, err := shell.Connect(ctx, url, "", &out, &out)
	if err != nil {
		t.Fatal(err)
	}
	defer sh.Close()
	want := func(err error, text string) {
		t.Helper()
		if err != nil {
			out.WriteString(err.Error())
		}
		if !strings.Contains(out.String(), text) {
			t.Fatalf("got %q, want %q in it", out.String(), text)
		}
		out.Reset()
	}
	c.Stop(1)
	want(admin.Remove(ctx, sh, 2, &out), "node 2: removed, 0 replicas, 0 leaders\n")
	want(admin.Remove(ctx, sh, 2, &out), "the cluster has no node 2")
	want(admin.Remove(ctx, sh, 1, &out), "add a node first")
	want(admin.Drain(ctx, sh, 1, &out), "node 1: draining, 1 replicas, 0 leaders\n")
	want(admin.List(ctx, sh), "draining")
	if err := admin.Activate(ctx, sh, 1); err != nil {
		t.Fatal(err)
	}
	sqltest.Connect(t, url).Want("SELECT string_agg(id || state, ' ' ORDER BY id) FROM spandrel.nodes", "1active 3active 4active")
}
