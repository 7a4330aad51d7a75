package catalog

import (
	"context"
	"time"

	"github.com/spandreldb/spandrel/txn"
)

// A Watch has a table's writers note which rows they change, while an index is built without blocking them (S3).
type Watch struct {
	// Storage holds a pair for each row that was inserted or deleted, or in which one of Columns changed.
	Storage StorageID
	Columns []int
	// Node runs the build.
	Node uint32
}

// Aside runs f in a transaction of its own, as the superuser and in no database, and commits it.
func (c *Catalog) Aside(ctx context.Context, f func(*View) error) error {
	v := &View{catalog: c, presence: c.db.NewSession(), scope: Scope{user: PostgresRole}}
	defer v.Close()
	// Its caller waits for it unseen by the deadlock detector, so it must not wait for ever.
	v.presence.SetLockTimeout(5 * time.Second)
	v.Begin(v.presence.Begin(txn.Options{}))
	defer v.Rollback()
	if err := v.Refresh(ctx); err != nil {
		return err
	}
	if err := f(v); err != nil {
		return err
	}
	return v.Commit(ctx)
}

// SetWatch gives a table a watch, or takes it away.
func (v *View) SetWatch(ctx context.Context, table OID, watch *Watch) error {
	r := v.RelationByOID(table)
	if r == nil {
		return txn.ErrSerialization
	}
	r, err := Edit(ctx, v, r)
	if err != nil {
		return err
	}
	r.Watch = watch
	return v.Put(ctx, r)
}

// DropWatch removes a watch that a table may still have. If that fails, it lasts until the next build or the node's restart.
func (c *Catalog) DropWatch(ctx context.Context, table OID, id StorageID) {
	_ = c.Aside(ctx, func(v *View) error {
		has := func() bool {
			r := v.RelationByOID(table)
			return r != nil && r.Watch != nil && r.Watch.Storage == id
		}
		if !has() {
			return nil
		}
		if err := v.claim(ctx, v.RelationByOID(table)); err != nil || !has() {
			return err
		}
		return v.SetWatch(ctx, table, nil)
	})
}

// ownedStorage is StorageIDs with that of the watch.
func (r *Relation) ownedStorage() []StorageID {
	if r.Watch == nil {
		return r.StorageIDs()
	}
	return append(r.StorageIDs(), r.Watch.Storage)
}
