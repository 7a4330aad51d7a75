// Package physical is the server's side of backup and restore, which copy keys and values rather than
// rows. It consists of SQL functions for superusers, so a client needs nothing but a SQL connection.
//
// Invariants:
//   - 1: a backup reads only storage that a committed descriptor has had, so none that is half loaded (T9).
//   - 2: a restore loads only storage with new ids, which nothing refers to until its one commit.
package physical

import (
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/txn"
)

// A Plan says what a backup must read, besides the descriptors and the catalog's counters.
type Plan struct {
	Cluster  string
	From, To txn.Timestamp
	// Storage maps each id to whether it is a sequence's. A counter's version can appear after a
	// read at a later time has missed it, so no backup may rely on an earlier one for it.
	Storage map[catalog.StorageID]bool
}

// MakePlan finds all storage that was in use at some time from from to to.
func MakePlan(cluster string, from, to txn.Timestamp, read func(*wire.History) error) (Plan, error) {
	plan := Plan{cluster, from, to, map[catalog.StorageID]bool{}}
	return plan, EachRelation(from, to, read, func(r *catalog.Relation) {
		for _, id := range r.StorageIDs() {
			plan.Storage[id] = r.Sequence != nil
		}
	})
}

// EachRelation calls f with each descriptor that a lasting relation had at some time from from to to.
func EachRelation(from, to txn.Timestamp, read func(*wire.History) error, f func(*catalog.Relation)) error {
	return wire.History{Span: catalog.DescriptorSpan, From: from, To: to}.EachPage(read, func(records []byte) error {
		return wire.EachRecord(records, func(record wire.Record) error {
			if record.Fate != wire.Written {
				return nil
			}
			r, err := catalog.LastingRelation(record.Data)
			if r != nil {
				f(r)
			}
			return err
		})
	})
}
