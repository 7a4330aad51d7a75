// Package monitor makes the system views that show what the cluster is doing: its sessions and their locks,
// their progress, statistics of statements, and replication. The views of the catalog are in package sysview.
package monitor

import (
	"context"
	"net/netip"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/usage"
	"github.com/spandreldb/spandrel/txn"
)

// A Sighting is a session of any node, as it was at some moment.
type Sighting struct {
	Process                                 uint32
	Session                                 uint64 // as locks know it
	Login, Database                         catalog.OID
	Status                                  byte
	Connected, TransactionStart, QueryStart int64
	TransactionID                           int64
	Application, Query                      string
	Address                                 netip.AddrPort
	Progress                                table.Progress `json:",omitzero"`
}

// A Report is what a node knows of sessions and locks, or what all do.
type Report struct {
	Sessions []Sighting
	Locks    []txn.ObjectLock
	Waits    []txn.LockWait
}

// An Observer is the session that reads a view.
type Observer struct {
	Ctx   context.Context
	View  *catalog.View
	DB    *txn.DB
	Usage *usage.Recorder
	// Census gathers the reports of all nodes that answer.
	Census func() (Report, error)
}

func (o Observer) mayObserve(other Sighting) bool {
	return o.View.ActsAs(o.View.User(), other.Login) || o.View.ActsAs(o.View.User(), catalog.ReadAllStatsRole)
}

// Views lists the views, each with its columns as sysview.Define takes them.
var Views = []struct {
	Name, Columns string
	Rows          func(Observer) ([][]types.Value, error)
}{
	{"pg_stat_activity", activityColumns, Observer.activityRows},
	{"pg_locks", lockColumns, Observer.lockRows},
	{"pg_stat_progress_create_index", indexProgressColumns, progressRows(indexProgress)},
	{"pg_stat_progress_copy", copyProgressColumns, progressRows(copyProgress)},
	{"spandrel.schema_changes", schemaProgressColumns, progressRows(schemaProgress)},
	{"pg_stat_statements", statementColumns, Observer.statementRows},
	{"pg_replication_slots", slotColumns, Observer.slotRows},
	{"pg_stat_replication", senderColumns, Observer.senderRows},
	{"pg_subscription_rel", "srsubid oid, srrelid oid, srsubstate char, srsublsn pg_lsn", subscriptionRows(subscribedTableRows)},
	{"pg_stat_subscription", workerColumns, subscriptionRows(workerRows)},
	{"pg_stat_subscription_stats", failureColumns, subscriptionRows(failureRows)},
	{"spandrel.throughput", throughputColumns, Observer.throughputRows},
}
