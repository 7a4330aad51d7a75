package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/txn"
)

// A Watch has a table's writers note which rows they change, while an index is built without blocking them (S3).
type Watch struct {
	// Storage holds a pair for each row that was inserted or deleted, or in which one of Columns changed.
	Storage StorageID
	Columns []int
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

// Unfinished reports whether a table has something of an online change, which may have been given up.
func (r *Relation) Unfinished() bool {
	return r.Watch != nil || slices.ContainsFunc(r.Constraints, func(c *Constraint) bool { return c.Pending }) ||
		slices.ContainsFunc(r.Columns, func(c *Column) bool { return c.PendingNotNull })
}

// Abandon removes from a descriptor that is being edited all that makes it Unfinished.
func (r *Relation) Abandon() {
	r.Watch, r.Constraints = nil, slices.DeleteFunc(r.Constraints, func(c *Constraint) bool { return c.Pending })
	for _, c := range r.Columns {
		c.PendingNotNull = false
	}
}

// ownedStorage is StorageIDs with that of the watch.
func (r *Relation) ownedStorage() []StorageID {
	if r.Watch == nil {
		return r.StorageIDs()
	}
	return append(r.StorageIDs(), r.Watch.Storage)
}
