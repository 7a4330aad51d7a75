package tpcc

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestTransactionsKeepTheTablesConsistent(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	url := sqltest.Start(t)
	server, err := pgx.ParseConfig(url)
	must(err)
	config := Config{Warehouses: 2, Clients: 6, Duration: 300 * time.Millisecond, Shrink: 100}
	must(Load(t.Context(), server, config, io.Discard))
	for seen := map[int]bool{}; len(seen) < len(kinds); {
		result, err := Run(t.Context(), server, config)
		must(err)
		for kind, latencies := range result.Latencies {
			if len(latencies) > 0 {
				seen[kind] = true
			}
		}
	}
	must(Check(t.Context(), server))

	sqltest.Connect(t, url).Run("UPDATE warehouse SET w_ytd = w_ytd + 1 WHERE w_id = 2")
	if err := Check(t.Context(), server); err == nil || !strings.Contains(err.Error(), conditions[0].name) {
		t.Errorf("a lost update went unnoticed: %v", err)
	}
}
