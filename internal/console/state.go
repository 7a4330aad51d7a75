package console

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// panels holds the query behind each part of the page.
var panels = [][2]string{
	{"session", `SELECT current_user AS role, current_database() AS database,
		(SELECT array_agg(datname ORDER BY datname) FROM pg_database WHERE NOT datistemplate AND has_database_privilege(oid, 'CONNECT')) AS databases`},
	{"nodes", `SELECT id, live, state, sql_address, locality, replicas, leaders FROM spandrel.nodes ORDER BY id`},
	{"ranges", `SELECT id, start_key, tables, leader, replicas, read_replicas, bytes, requests_per_second,
		count(*) OVER () AS total, sum(bytes) OVER () AS total_bytes FROM spandrel.ranges LIMIT 500`},
	{"throughput", `SELECT extract(epoch FROM at) AS time, * FROM spandrel.throughput ORDER BY at`},
	{"statements", `SELECT query, calls, mean_exec_time, max_exec_time, total_exec_time FROM pg_stat_statements ORDER BY total_exec_time DESC LIMIT 8`},
	{"slowest", `SELECT query, calls, mean_exec_time, max_exec_time, total_exec_time FROM pg_stat_statements ORDER BY mean_exec_time DESC LIMIT 8`},
	{"waits", `SELECT l.pid, pg_blocking_pids(l.pid) AS blockers, extract(epoch FROM spandrel.now() - l.waitstart) AS seconds, a.query
		FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE NOT l.granted ORDER BY l.waitstart LIMIT 8`},
	{"jobs", `SELECT a.pid, coalesce(c.phase, p.command, nullif(a.application_name, ''), 'transaction') AS job,
			coalesce(c.rows_done, p.tuples_processed) AS rows, extract(epoch FROM now() - a.xact_start) AS seconds, a.query
		FROM pg_stat_activity a LEFT JOIN spandrel.schema_changes c USING (pid) LEFT JOIN pg_stat_progress_copy p USING (pid)
		WHERE a.wait_event_type IS DISTINCT FROM 'Lock' AND a.xact_start < now() - interval '1 second' OR c.pid IS NOT NULL OR p.pid IS NOT NULL
		ORDER BY a.xact_start LIMIT 8`},
}

// stateQuery returns one JSON object, with a list of rows for each panel. Being one statement, it asks the nodes for their sessions once.
var stateQuery = func() string {
	var members []string
	for _, panel := range panels {
		members = append(members, "'"+panel[0]+"', (SELECT coalesce(json_agg(panel), '[]') FROM ("+panel[1]+") panel)")
	}
	return "SELECT json_build_object(" + strings.Join(members, ", ") + ")"
}()

func serveState(ctx context.Context, w http.ResponseWriter, session *pgconn.PgConn) {
	result := session.ExecParams(ctx, stateQuery, nil, nil, nil, nil).Read()
	if result.Err != nil {
		http.Error(w, result.Err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(json.RawMessage(result.Rows[0][0])) // It fails only if the browser has left.
}
