package monitor

import "github.com/spandreldb/spandrel/sql/types"

// progressRows makes a view of the sessions for which rest gives the columns that come after pid, datid, datname and relid.
func progressRows(rest func(Sighting) []types.Value) func(Observer) ([][]types.Value, error) {
	return func(o Observer) (rows [][]types.Value, _ error) {
		census, err := o.Census()
		for _, other := range census.Sessions {
			if own := rest(other); own != nil && o.mayObserve(other) {
				rows = append(rows, append([]types.Value{
					types.NewInt(int64(other.Process)), types.NewOID(other.Database), types.TextOrNull(o.View.NameOf(other.Database)), types.NewOID(other.Progress.Relation),
				}, own...))
			}
		}
		return rows, err
	}
}

const indexProgressColumns = "pid int4, datid oid, datname name, relid oid, index_relid oid, command text, phase text, lockers_total int8, " +
	"lockers_done int8, current_locker_pid int8, blocks_total int8, blocks_done int8, tuples_total int8, tuples_done int8, partitions_total int8, partitions_done int8"

func indexProgress(other Sighting) []types.Value {
	p := other.Progress
	if p.Index == "" {
		return nil
	}
	return []types.Value{0: types.NewOID(0), 1: types.NewText("CREATE INDEX"), 2: types.NewText(string(p.Phase)), 8: types.NewInt(p.Total), 9: types.NewInt(p.Done), 11: types.Null}
}

const copyProgressColumns = "pid int4, datid oid, datname name, relid oid, command text, type text, bytes_processed int8, bytes_total int8, " +
	"tuples_processed int8, tuples_excluded int8, tuples_skipped int8"

func copyProgress(other Sighting) []types.Value {
	p := other.Progress
	if !p.Copying() {
		return nil
	}
	return []types.Value{0: types.NewText(string(p.Phase)), 1: types.NewText("PIPE"), 4: types.NewInt(p.Done), 6: types.Null}
}

const schemaProgressColumns = "pid int4, datid oid, datname name, relid oid, index_name name, phase text, rows_done int8, rows_total int8, query text"

func schemaProgress(other Sighting) []types.Value {
	p := other.Progress
	if p.Phase == "" || p.Copying() {
		return nil
	}
	return []types.Value{types.TextOrNull(p.Index), types.NewText(string(p.Phase)), types.NewInt(p.Done), types.IntOrNull(p.Total), types.NewText(other.Query)}
}
