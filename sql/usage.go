package sql

import (
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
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

func declareUsage(t *builtin.Table) {
	t.Func("pg_stat_statements_reset() timestamptz volatile", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
		if !s.view.IsSuperuser(s.view.User()) {
			return types.Null, pgerr.New(pgerr.InsufficientPrivilege, "permission denied for function pg_stat_statements_reset")
		}
		s.engine.usage.Reset()
		return types.NewInt(now()), nil
	}))
}
