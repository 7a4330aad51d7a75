package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// The classes of txn.Object for advisory locks. One int8 and two int4s name different locks.
const (
	AdvisoryClass = txn.Advisory + iota
	AdvisoryPairClass
)

// locks lists each lock once, as waiting if it does on any node. A wait for a row has the zero Object.
func (r Report) locks() []txn.ObjectLock {
	var locks []txn.ObjectLock
	places, waiting := map[txn.ObjectLock]int{}, map[uint64]bool{}
	for _, l := range r.Locks {
		key := txn.ObjectLock{Session: l.Session, Object: l.Object, Mode: l.Mode}
		if _, seen := places[key]; !seen {
			places[key], locks = len(locks), append(locks, key)
		}
		if l.Waiting {
			locks[places[key]].Waiting, waiting[l.Session] = true, true
		}
	}
	for _, w := range r.Waits {
		if !waiting[w.Session] {
			locks, waiting[w.Session] = append(locks, txn.ObjectLock{Session: w.Session, Mode: txn.Share, Waiting: true}), true
		}
	}
	return locks
}

func lockType(o txn.Object) string {
	switch o.Class {
	case 0:
		return "transactionid"
	case catalog.ObjectClass:
		return "relation"
	case AdvisoryClass, AdvisoryPairClass:
		return "advisory"
	}
	return "object"
}

var lockModes = strings.Fields("AccessShare RowShare RowExclusive ShareUpdateExclusive Share ShareRowExclusive Exclusive AccessExclusive")

func (r Report) bySession() map[uint64]Sighting {
	sessions := map[uint64]Sighting{}
	for _, other := range r.Sessions {
		sessions[other.Session] = other
	}
	return sessions
}

const lockColumns = "locktype text, database oid, relation oid, page int4, tuple int2, virtualxid text, transactionid xid, classid oid, objid oid, " +
	"objsubid int2, virtualtransaction text, pid int4, mode text, granted bool, fastpath bool, waitstart timestamptz"

func (o Observer) lockRows() (rows [][]types.Value, _ error) {
	census, err := o.Census()
	sessions, since := census.bySession(), map[uint64]int64{}
	for _, w := range census.Waits {
		since[w.Session] = datetime.FromTime(w.Since.Time())
	}
	for _, l := range census.locks() {
		// The locks that the catalog takes for itself are shown only where someone waits for one.
		holder, known := sessions[l.Session]
		kind := lockType(l.Object)
		if !known || kind == "object" && !l.Waiting {
			continue
		}
		row := []types.Value{
			0: types.NewText(kind), 1: types.NewOID(holder.Database), 10: types.NewText(fmt.Sprint(holder.Process, "/0")), 11: types.NewInt(int64(holder.Process)),
			12: types.NewText(lockModes[l.Mode-txn.AccessShare] + "Lock"), 13: types.NewBool(!l.Waiting), 14: types.NewBool(!l.Mode.Strong()), 15: types.Null,
		}
		switch id := types.NewOID(catalog.OID(l.Object.ID)); kind {
		case "relation":
			row[2] = id
		case "advisory":
			row[7], row[8], row[9] = types.NewOID(catalog.OID(l.Object.ID>>32)), id, types.NewInt(int64(l.Object.Class-AdvisoryClass+1))
		}
		if l.Waiting {
			row[15] = types.IntOrNull(since[l.Session])
		}
		rows = append(rows, row)
	}
	return rows, err
}

// Blockers returns the processes that one waits for, in order.
func (r Report) Blockers(process int64) []uint32 {
	sessions, blockers := r.bySession(), map[uint32]bool{}
	for _, w := range r.Waits {
		for _, blocker := range w.Blockers {
			if other, known := sessions[blocker]; known && int64(sessions[w.Session].Process) == process {
				blockers[other.Process] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(blockers))
}
