package catalog_test

import (
	"errors"
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/txn"
)

func TestOnlyUnusedStorageIsCollected(t *testing.T) {
	ctx, db := t.Context(), testcluster.DB(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c, err := catalog.Open(ctx, db, catalog.Config{Verifier: "v"})
	check(err)

	storage := map[string]catalog.StorageID{}
	create := func(name string, outcome error) (r *catalog.Relation) {
		err := c.Aside(ctx, func(v *catalog.View) (err error) {
			r = &catalog.Relation{Header: catalog.Header{Name: name, Parent: v.Lookup(catalog.Schemas, catalog.PostgresDatabase, "public")}, Kind: catalog.KindTable}
			r.OID, err = v.NewOID(ctx)
			check(err)
			r.Storage, err = v.NewStorage(ctx)
			check(err)
			load := v.Txn().Load()
			check(errors.Join(load.Add(ctx, r.CounterKey(), []byte("row")), load.Finish(ctx), v.Put(ctx, r)))
			return outcome
		})
		if !errors.Is(err, outcome) {
			t.Fatal(err)
		}
		storage[name] = r.Storage
		return r
	}
	create("kept", nil)
	create("crashed", txn.ErrSerialization)
	c.ForgetAbandoned() // A node that crashes forgets what it meant to retire.
	create("rolled back", txn.ErrSerialization)
	dropped := create("dropped", nil)
	check(c.Aside(ctx, func(v *catalog.View) error { return v.Drop(ctx, dropped) }))

	// One round suspects, the next retires, and the third clears.
	collect := catalog.NewCollector(db)
	for range 3 {
		check(collect(ctx, db.Now()))
	}
	for name, id := range storage {
		check(db.Run(ctx, func(tx *txn.Txn) error {
			value, err := tx.Get(ctx, id.AppendPrefix(nil))
			if value.Found != (name == "kept") {
				t.Errorf("the row of %q: found is %v", name, value.Found)
			}
			return err
		}))
	}
}
