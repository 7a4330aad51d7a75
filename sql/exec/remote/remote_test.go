package remote_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

type meteredConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func TestWorkStaysWithTheData(t *testing.T) {
	var moved atomic.Int64
	cluster := testcluster.New(t, 3, func(_ int, config *node.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			if err != nil {
				return nil, err
			}
			return meteredConn{conn, &moved}, nil
		}
	})
	conns := make([]sqltest.Conn, 3)
	for i := range conns {
		_, url := sqltest.Serve(t, cluster.DB(i), nil)
		conns[i] = sqltest.Connect(t, url)
	}
	// The table holds 4 MB.
	conns[0].Run(`CREATE TABLE t (id int PRIMARY KEY, kind int, n numeric, pad text);
		INSERT INTO t SELECT g, g % 4, g, repeat('x', 400) FROM generate_series(1, 10000) g`)
	conns[0].Run("ALTER TABLE t ADD extra int DEFAULT 3, ADD tag varchar(5) DEFAULT 'a', ADD code char(2) DEFAULT 'x'")
	conns[0].Run("SELECT spandrel.split_at('t', 6000)")

	// Whichever nodes lead, two of the three gateways are remote from each range.
	for _, test := range []struct{ sql, want string }{
		{"SELECT kind, count(*), sum(n), min(length(pad)), sum(extra) FILTER (WHERE id <= 8) FROM t GROUP BY kind ORDER BY kind",
			"0|2500|12505000|400|6\n1|2500|12497500|400|6\n2|2500|12500000|400|6\n3|2500|12502500|400|6"},
		{"SELECT id, length(pad) FROM t WHERE n % 4000 = 7 ORDER BY id DESC", "8007|400\n4007|400\n7|400"},
		{"SELECT id FROM t WHERE pad LIKE 'x%' AND n > 9000 LIMIT 1", "9001"},
		{`SELECT count(*), max(tag), bool_and(n > 0), avg(kind)::int FROM t WHERE pad <> '' AND tag IN ('a', 'b') AND tag LIKE 'a%' AND lower(tag) = tag
			AND kind IN (1, 2, 5000000000) AND n <> ALL ('{1}') AND 2 = ANY (ARRAY[kind, extra]) AND ARRAY[tag] && '{a}' AND tag IS NOT DISTINCT FROM 'a'
			AND CASE WHEN kind > 1 THEN n WHEN tag IS NULL THEN id END > 0 AND coalesce(tag, pad) = 'a' AND greatest(id, n, 2) > 1 AND (NOT kind = 1) IS TRUE
			AND nullif(kind, 7) BETWEEN 0 AND 3.5 AND code = 'x' AND code IN ('x', 'y') AND code::text < tag || 'z' IS NOT NULL`, "2500|a|t|2"},
		{"SELECT count(pad) FROM t JOIN (VALUES (7::bigint), (8)) v (x) ON id + 0 = x", "2"},
		{"SELECT count(pad) FROM t JOIN (VALUES ('b'), ('c')) v (x) ON tag = x", "0"},
		{"SELECT count(*) FROM (SELECT id / 2 FROM t GROUP BY 1) s", "5001"},
	} {
		for _, c := range conns {
			// Replication of the load may still be under way, so the least of a few runs counts.
			least := int64(1 << 40)
			for try := 0; try < 20 && least > 400<<10; try++ {
				before := moved.Load()
				c.Want(test.sql, test.want)
				least = min(least, moved.Load()-before)
			}
			if least > 400<<10 {
				t.Errorf("%s moved %d bytes", test.sql, least)
			}
		}
	}
	for _, c := range conns {
		c.Run("BEGIN; UPDATE t SET n = -5 WHERE id = 7; DELETE FROM t WHERE id = 8007; INSERT INTO t VALUES (0, 0, 7)")
		c.Want("SELECT count(*), min(n) FROM t", "10000|-5")
		c.Want("SELECT id FROM t WHERE n % 4000 = 7 ORDER BY id", "0\n4007")
		c.Run("ROLLBACK")
		if code := c.Try("SELECT sum(1 / (id - 7000)) FROM t"); code != "22012" {
			t.Errorf("got %q for a division by zero", code)
		}
		if code := c.Try("SELECT id FROM t WHERE 1 / (id - 7000) > 5"); code != "22012" {
			t.Errorf("got %q for a division by zero", code)
		}
		c.Want("SELECT id FROM t WHERE 1 / (id - 7000) = 0 ORDER BY id LIMIT 1", "1")
	}
}

func TestQueriesSurviveSplitsAndFailover(t *testing.T) {
	cluster := testcluster.New(t, 3)
	_, url := sqltest.Serve(t, cluster.DB(1), nil)
	c, other := sqltest.Connect(t, url), sqltest.Connect(t, url)
	c.Run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT g, g % 10 FROM generate_series(1, 30000) g; ANALYZE t")
	c.Run("SELECT spandrel.split_at('t', 10000), spandrel.scatter('t')")
	c.Run("BEGIN; DECLARE rest NO SCROLL CURSOR FOR SELECT id FROM t WHERE n < 5")
	c.Want("MOVE 999 rest; FETCH rest", "2000")
	other.Run("SELECT spandrel.split_at('t', 5000), spandrel.split_at('t', 20000); DELETE FROM t WHERE id > 29000")
	c.Want("MOVE 3999 rest; FETCH rest", "10000")
	cluster.Stop(0)
	c.Want("MOVE 9999 rest; FETCH ALL rest", "30000")
	c.Want("SELECT count(*), sum(n) FROM t", "30000|135000")
}
