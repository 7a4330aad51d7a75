package txn

import (
	"context"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

type (
	// A Setting is a number that holds for the whole cluster.
	Setting = system.Setting
	// A Duty says whether a node takes replicas.
	Duty = system.Duty
	// A Rule is what a table asks of its replicas.
	Rule = place.Rule
	// A Zone is a span with a rule.
	Zone = kv.Zone
)

// The settings, and the duties that a node can be given.
const (
	RangeMaxSize     = system.RangeMaxSize
	ReplaceNodeAfter = system.ReplaceNodeAfter
	HistoryRetention = system.HistoryRetention
	RangeMaxLoad     = system.RangeMaxLoad
	SnapshotRate     = system.SnapshotRate
	ScrubInterval    = system.ScrubInterval
	SlotRetention    = system.SlotRetention

	Active   = system.Active
	Draining = system.Draining
	Removing = system.Removing
)

var (
	// ErrTooOld says that the versions which a snapshot needs may have been collected (R5).
	ErrTooOld = wire.ErrTooOld
	// ErrDamaged says that stored data failed its checksum, and has no other copy.
	ErrDamaged = wire.ErrDamaged
	// ErrNode refuses a change of a node's duty.
	ErrNode = kv.ErrNode
)

// Setting returns the value of a setting.
func (db *DB) Setting(s Setting) int64 { return db.cluster.Setting(s) }

// Set changes a setting, outside any transaction.
func (db *DB) Set(ctx context.Context, s Setting, value int64) error {
	return translate(db.cluster.Set(ctx, s, value))
}

// SetDuty starts or calls off the draining or the removal of a node, outside any transaction.
func (db *DB) SetDuty(ctx context.Context, node uint32, duty Duty) error {
	return translate(db.config.Store.SetDuty(ctx, rpc.NodeID(node), duty))
}

// OnCollect has f called now and then, on one node at a time as a rule. Every transaction
// that began below the horizon has ended, or can no longer commit.
func (db *DB) OnCollect(f func(ctx context.Context, horizon Timestamp) error) {
	db.config.Store.OnCollect(f)
}

// OnPlace has f asked every second for the spans that have rules of their own.
func (db *DB) OnPlace(f kv.Zoner) { db.config.Store.OnPlace(f) }

// Regions lists the region of each node, which may be empty.
func (db *DB) Regions() (regions []string) {
	for _, node := range db.cluster.Nodes() {
		regions = append(regions, place.Region(node.Locality))
	}
	return regions
}

// Clear deletes every version in span, which nobody may need at or above a horizon that OnCollect gave.
func (db *DB) Clear(ctx context.Context, span Span, horizon Timestamp) error {
	return db.config.Store.Clear(ctx, span, horizon)
}

// oldestSnapshot returns a time that no open transaction of this gateway reads or validates below.
func (db *DB) oldestSnapshot() Timestamp {
	oldest := db.Now()
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, s := range db.sessions {
		if at := Timestamp(s.oldest.Load()); at != 0 {
			oldest = min(oldest, at)
		}
	}
	return oldest
}
