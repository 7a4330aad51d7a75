package sql

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/txn"
)

// readAllStatsRole is pg_read_all_stats.
const readAllStatsRole = 3375

func (s *Session) mayObserve(other sighting) bool {
	return s.view.ActsAs(s.view.User(), other.Login) || s.view.ActsAs(s.view.User(), readAllStatsRole)
}

var activityStates = map[byte]string{0: "active", 'I': "idle", 'T': "idle in transaction", 'E': "idle in transaction (aborted)"}

func (s *Session) activityRows() (rows [][]types.Value, _ error) {
	census, err := s.census()
	awaited := map[uint64]string{}
	for _, l := range census.locks() {
		if l.Waiting {
			awaited[l.Session] = lockType(l.Object)
		}
	}
	for _, other := range census.Sessions {
		row := []types.Value{
			0: types.NewOID(other.Database), 1: textOrNull(s.view.NameOf(other.Database)), 2: types.NewInt(int64(other.Process)),
			4: types.NewOID(other.Login), 5: textOrNull(s.view.NameOf(other.Login)), 6: types.NewText(other.Application),
			17: intOrNull(int64(uint32(max(other.TransactionID, 0)))), 20: types.NewText("<insufficient privilege>"), 21: types.NewText("client backend"),
		}
		if rows = append(rows, row); !s.mayObserve(other) {
			continue
		}
		if address := net.TCPAddrFromAddrPort(other.Address); other.Address.IsValid() {
			row[7], row[9] = hostOf(address), portOf(address)
		}
		row[10], row[11], row[12] = types.NewInt(other.Connected), intOrNull(other.TransactionStart), intOrNull(other.QueryStart)
		// The end of a statement is not timed, so the last change of state that is known is its start.
		row[13] = types.NewInt(max(other.Connected, other.QueryStart))
		row[16], row[20] = types.NewText(activityStates[other.Status]), types.NewText(other.Query)
		if event := awaited[other.Session]; event != "" {
			row[14], row[15] = types.NewText("Lock"), types.NewText(event)
		} else if other.Status != 0 {
			row[14], row[15] = types.NewText("Client"), types.NewText("ClientRead")
		}
	}
	return rows, err
}

// locks lists each lock once, as waiting if it does on any node. A wait for a row has the zero Object.
func (r report) locks() []txn.ObjectLock {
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
	case advisoryClass, advisoryPairClass:
		return "advisory"
	}
	return "object"
}

var lockModes = strings.Fields("AccessShare RowShare RowExclusive ShareUpdateExclusive Share ShareRowExclusive Exclusive AccessExclusive")

func (r report) bySession() map[uint64]sighting {
	sessions := map[uint64]sighting{}
	for _, other := range r.Sessions {
		sessions[other.Session] = other
	}
	return sessions
}

func (s *Session) lockRows() (rows [][]types.Value, _ error) {
	census, err := s.census()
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
			row[7], row[8], row[9] = types.NewOID(catalog.OID(l.Object.ID>>32)), id, types.NewInt(int64(l.Object.Class-advisoryClass+1))
		}
		if l.Waiting {
			row[15] = intOrNull(since[l.Session])
		}
		rows = append(rows, row)
	}
	return rows, err
}

func blockingProcesses(s *Session, args []types.Value) (types.Value, error) {
	census, err := s.census()
	sessions, blockers := census.bySession(), map[uint32]bool{}
	for _, w := range census.Waits {
		for _, blocker := range w.Blockers {
			if other, known := sessions[blocker]; known && int64(sessions[w.Session].Process) == args[0].Int() {
				blockers[other.Process] = true
			}
		}
	}
	return listOf(slices.Sorted(maps.Keys(blockers)), func(process uint32) types.Value { return types.NewInt(int64(process)) }), err
}

// progressRows makes a view of the sessions for which rest gives the columns that come after pid, datid, datname and relid.
func progressRows(rest func(sighting) []types.Value) func(*Session) ([][]types.Value, error) {
	return func(s *Session) (rows [][]types.Value, _ error) {
		census, err := s.census()
		for _, other := range census.Sessions {
			if own := rest(other); own != nil && s.mayObserve(other) {
				rows = append(rows, append([]types.Value{
					types.NewInt(int64(other.Process)), types.NewOID(other.Database), textOrNull(s.view.NameOf(other.Database)), types.NewOID(other.Progress.Relation),
				}, own...))
			}
		}
		return rows, err
	}
}

func copying(p table.Progress) bool { return p.Phase == table.CopyingIn || p.Phase == table.CopyingOut }

func indexProgress(other sighting) []types.Value {
	p := other.Progress
	if p.Index == "" {
		return nil
	}
	return []types.Value{0: types.NewOID(0), 1: types.NewText("CREATE INDEX"), 2: types.NewText(string(p.Phase)), 8: types.NewInt(p.Total), 9: types.NewInt(p.Done), 11: types.Null}
}

func copyProgress(other sighting) []types.Value {
	p := other.Progress
	if !copying(p) {
		return nil
	}
	return []types.Value{0: types.NewText(string(p.Phase)), 1: types.NewText("PIPE"), 4: types.NewInt(p.Done), 6: types.Null}
}

func schemaProgress(other sighting) []types.Value {
	p := other.Progress
	if p.Phase == "" || copying(p) {
		return nil
	}
	return []types.Value{textOrNull(p.Index), types.NewText(string(p.Phase)), types.NewInt(p.Done), intOrNull(p.Total), types.NewText(other.Query)}
}
