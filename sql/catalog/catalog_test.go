package catalog_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/txn"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func commit(t *testing.T, c *catalog.Catalog, change func(*catalog.View) error) {
	t.Helper()
	if err := c.Aside(t.Context(), change); err != nil {
		t.Fatal(err)
	}
}

func createTable(t *testing.T, c *catalog.Catalog, name string) (r *catalog.Relation) {
	commit(t, c, func(v *catalog.View) error {
		r = &catalog.Relation{
			Header: catalog.Header{OID: must(v.NewOID(t.Context())), Name: name, Parent: v.Lookup(catalog.Schemas, catalog.PostgresDatabase, "public")},
			Kind:   catalog.KindTable, Storage: must(v.NewStorage(t.Context())),
		}
		return v.Put(t.Context(), r)
	})
	return r
}

func TestIdleCacheCatchesUpPastTheLog(t *testing.T) {
	db := testcluster.DB(t)
	busy, idle := must(catalog.Open(t.Context(), db, catalog.Config{Verifier: "v"})), must(catalog.Open(t.Context(), db, catalog.Config{}))
	dropped := createTable(t, busy, "dropped")
	if must(idle.Snapshot(t.Context())).RelationByOID(dropped.OID) == nil {
		t.Fatal("a committed table is missing")
	}
	commit(t, busy, func(v *catalog.View) error { return v.Drop(t.Context(), dropped) })
	const count = 300
	for i := range count {
		createTable(t, busy, fmt.Sprint("t", i))
	}
	s := must(idle.Snapshot(t.Context()))
	if got := len(s.Children(dropped.Parent)); got != count || s.RelationByOID(dropped.OID) != nil {
		t.Errorf("the cache has %d tables, want %d without the dropped one", got, count)
	}
}

// Locks can be lost, so the commit itself must refuse a name that another has taken.
func TestCommitChecksWhatLocksShould(t *testing.T) {
	c := must(catalog.Open(t.Context(), testcluster.DB(t), catalog.Config{Verifier: "v"}))
	err := c.Aside(t.Context(), func(v *catalog.View) error {
		r := *createTable(t, c, "twice")
		r.OID = must(v.NewOID(t.Context()))
		return v.Put(t.Context(), &r)
	})
	if !errors.Is(err, txn.ErrSerialization) {
		t.Errorf("got %v, want a serialization failure", err)
	}
}

func TestAcquire(t *testing.T) {
	db := testcluster.DB(t)
	c := must(catalog.Open(t.Context(), db, catalog.Config{Verifier: "v"}))
	createTable(t, c, "t")
	v, session := must(c.Connect(t.Context(), "postgres", "postgres")), db.NewSession()
	defer v.Close()
	defer session.Close()
	v.Begin(session.Begin(txn.Options{}))
	stamp := must(v.Record(func() error {
		_, err := v.Relation(t.Context(), catalog.Name{Name: "t"}, txn.RowExclusive)
		return err
	}))
	allocations := testcluster.Allocations(100, func() {
		if !must(v.Acquire(t.Context(), stamp)) {
			t.Error("a plan went stale with no change")
		}
	})
	if allocations > 0 {
		t.Errorf("Acquire makes %v allocations", allocations)
	}
	createTable(t, c, "other")
	if must(v.Acquire(t.Context(), stamp)) {
		t.Error("a plan outlived its catalog")
	}
}
