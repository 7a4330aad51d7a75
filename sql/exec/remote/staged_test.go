package remote_test

import (
	"testing"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

// A range's partial aggregates know nothing of a large transaction's batches.
func TestAggregatesSeeStagedWrites(t *testing.T) {
	cluster := testcluster.New(t, 2, func(_ int, config *node.Config) { config.StageAt = 1 })
	for i := range 2 {
		_, url := sqltest.Serve(t, cluster.DB(i), nil)
		conn := sqltest.Connect(t, url)
		conn.Run("CREATE TABLE t (k int PRIMARY KEY, n int); CREATE TABLE other (k int); INSERT INTO t SELECT g, 1 FROM generate_series(1, 50) g")
		conn.Want("BEGIN; UPDATE t SET n = 2 WHERE k <= 10; INSERT INTO other VALUES (1); SELECT sum(n) FROM t", "60")
		conn.Run("ROLLBACK; DROP TABLE t, other")
	}
}
