package monitor

import (
	"time"

	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/usage"
)

const statementColumns = "userid oid, dbid oid, toplevel bool, queryid int8, query text, calls int8, total_exec_time float8, " +
	"min_exec_time float8, max_exec_time float8, mean_exec_time float8, stddev_exec_time float8, rows int8"

func (o Observer) statementRows() (rows [][]types.Value, _ error) {
	ms := func(micros float64) types.Value { return types.NewFloat(micros / 1000) }
	for _, st := range o.Usage.Statements() {
		id, text := types.Null, "<insufficient privilege>"
		if o.mayObserve(Sighting{Login: st.User}) {
			id, text = types.NewInt(st.ID()), st.Text
		}
		rows = append(rows, []types.Value{
			types.NewOID(st.User), types.NewOID(st.Database), types.NewBool(true), id, types.NewText(text), types.NewInt(int64(st.Calls)),
			ms(float64(st.Time)), ms(float64(st.Least)), ms(float64(st.Most)), ms(float64(st.Time) / float64(st.Calls)), ms(st.Deviation()),
			types.NewInt(int64(st.Rows)),
		})
	}
	return rows, nil
}

const throughputColumns = "at timestamptz, statements float8, commits float8, retries float8, errors float8, " +
	"p50_ms float8, p95_ms float8, p99_ms float8, uncertainty_ms float8"

func (o Observer) throughputRows() (rows [][]types.Value, _ error) {
	ms := func(d time.Duration) types.Value { return types.NewFloat(float64(d.Microseconds()) / 1000) }
	for _, sample := range o.Usage.Samples() {
		row, statements := []types.Value{types.NewInt(datetime.FromTime(sample.End.Time()))}, sample.Latencies.Count()
		for _, count := range []uint64{statements, sample.Events[usage.Commit], sample.Events[usage.Retry], sample.Events[usage.Failure]} {
			row = append(row, types.NewFloat(float64(count)/usage.Period.Seconds()))
		}
		for _, share := range []float64{0.5, 0.95, 0.99} {
			if row = append(row, types.Null); statements > 0 {
				row[len(row)-1] = ms(sample.Latencies.Quantile(share))
			}
		}
		rows = append(rows, append(row, ms(sample.Uncertainty)))
	}
	return rows, nil
}
