package sql

import (
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/usage"
)

// A timing follows the client's latest statement. That is timed until the next begins or the request
// ends, so that an implicit commit is part of it, and the clock is read once more than it was anyway.
type timing struct {
	meter usage.Meter // its Recorder is nil if the session is not counted
	entry *usage.Entry
	start int64
	rows  int64
}

func (t *timing) count(e usage.Event) {
	if t.meter.Recorder != nil {
		t.meter.Count(e)
	}
}

func (s *Session) startTiming(p *portal) {
	t, st := &s.timing, p.statement
	if t.meter.Recorder == nil || st.Node == nil {
		return
	}
	start := s.call.StatementTime
	// The time of arrival is stale if another statement has run since, or the client may have paused.
	if p.started || p != &s.portals.unnamed || start <= t.start {
		start = now()
	}
	s.endTiming(start, nil)
	st.usage = t.meter.Entry(st.usage, s.role, s.database, st.Text)
	t.entry, t.start, t.rows = st.usage, start, 0
}

// stopTiming ends the timing of the latest statement, if that is still under way.
func (s *Session) stopTiming(failure *pgerr.Error) {
	if s.timing.entry != nil {
		s.endTiming(now(), failure)
	}
}

func (s *Session) endTiming(end int64, failure *pgerr.Error) {
	t := &s.timing
	entry, micros := t.entry, max(0, end-t.start)
	if t.entry = nil; entry == nil {
		return
	}
	t.meter.Time(entry, uint64(micros), uint64(t.rows), failure != nil)
	if took, least := time.Duration(micros)*time.Microsecond, s.settings.SlowStatement; least >= 0 && took >= least {
		log := s.engine.config.Logger
		if failure != nil {
			log = log.With("sqlstate", string(failure.Code))
		}
		log.Info("slow statement", "ms", float64(micros)/1000, "rows", t.rows, "user", s.view.NameOf(entry.User), "database", s.view.NameOf(s.database),
			"application", s.settings.ApplicationName, "pid", s.key.Process, "statement", entry.Text)
	}
}

// Usage describes a node's SQL layer.
type Usage struct {
	usage.Totals
	Sessions    int
	QueryMemory int64
}

// Usage returns the figures since the engine started.
func (e *Engine) Usage() Usage {
	e.mu.Lock()
	defer e.mu.Unlock()
	return Usage{e.usage.Totals(), len(e.sessions), e.memory.Used()}
}

const statementColumns = "userid oid, dbid oid, toplevel bool, queryid int8, query text, calls int8, total_exec_time float8, " +
	"min_exec_time float8, max_exec_time float8, mean_exec_time float8, stddev_exec_time float8, rows int8"

func (s *Session) statementRows() (rows [][]types.Value, _ error) {
	ms := func(micros float64) types.Value { return types.NewFloat(micros / 1000) }
	for _, st := range s.engine.usage.Statements() {
		id, text := types.Null, "<insufficient privilege>"
		if s.mayObserve(sighting{Login: st.User}) {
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

func (s *Session) throughputRows() (rows [][]types.Value, _ error) {
	ms := func(d time.Duration) types.Value { return types.NewFloat(float64(d.Microseconds()) / 1000) }
	for _, sample := range s.engine.usage.Samples() {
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

func declareUsage(t *builtin.Table) {
	t.Func("pg_stat_statements_reset() timestamptz volatile", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
		if !s.view.IsSuperuser(s.view.User()) {
			return types.Null, pgerr.New(pgerr.InsufficientPrivilege, "permission denied for function pg_stat_statements_reset")
		}
		s.engine.usage.Reset()
		return types.NewInt(now()), nil
	}))
}
