package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spandreldb/spandrel/internal/workload/tpcc"
	"github.com/spandreldb/spandrel/internal/workload/tpch"
)

// tables are what one or more scripts need loaded.
type tables struct {
	name string
	load func(*server, context.Context) error
}

var (
	pgbenchTables  = &tables{"pgbench's tables", func(s *server, ctx context.Context) error { return s.pgbench.Init(ctx, s.Scale) }}
	sysbenchTables = &tables{"sysbench's tables", (*server).loadSysbench}
	tpccTables     = &tables{"TPC-C", (*server).loadTPCC}
	tpchTables     = &tables{"TPC-H", (*server).loadTPCH}
	updatedTable   = &tables{"a table updated three times", (*server).loadUpdated}
)

type script struct {
	tables  *tables
	run     func(*server, context.Context, Row) (sample, error)
	program string // that it runs, if any
	bulk    bool   // it has one client, and runs to its end
}

var scripts = withShop(map[string]script{
	"tpcb-like":          {pgbenchTables, (*server).runPgbench, "pgbench", false},
	"select-only":        {pgbenchTables, (*server).runPgbench, "pgbench", false},
	"simple-update":      {pgbenchTables, (*server).runPgbench, "pgbench", false},
	"oltp_read_write":    {sysbenchTables, (*server).runSysbench, "sysbench", false},
	"oltp_insert":        {sysbenchTables, (*server).runSysbench, "sysbench", false},
	"tpcc":               {tpccTables, (*server).runTPCC, "", false},
	"tpch":               {tpchTables, (*server).runTPCH, "", true},
	"orders":             {plainOrderTables, plainOrders.run, "pgbench", false},
	"orders-interleaved": {interleavedOrderTables, interleavedOrders.run, "pgbench", false},
	"load":               {nil, (*server).runLoad, "pgbench", true},
	"copy":               {nil, (*server).runCopy, "", true},
	"create-index":       {updatedTable, (*server).runCreateIndex, "", true},
	"aggregate":          {updatedTable, (*server).runAggregate, "", true},
})

// Scripts lists what can be compared, but for the shop's scripts.
func Scripts() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(scripts)), func(name string) bool { return scripts[name].tables == shopTables })
}

func (s *server) runPgbench(ctx context.Context, row Row) (sample, error) {
	return s.samplePgbench(ctx, row, "--builtin", row.Script, "--protocol", row.Mode)
}

func (s *server) samplePgbench(ctx context.Context, row Row, args ...string) (sample, error) {
	result, latencies, err := s.pgbench.Sample(ctx, append(args, "--time", strconv.Itoa(int(s.Duration.Seconds())),
		"--client", strconv.Itoa(row.Clients), "--jobs", strconv.Itoa(min(row.Clients, runtime.NumCPU())))...)
	if err == nil && result.Failed > 0 {
		err = fmt.Errorf("%d transactions failed", result.Failed)
	}
	return sampleOf(result.TPS, latencies), err
}

func (s *server) loadTPCC(ctx context.Context) error {
	return tpcc.Load(ctx, s.config, tpcc.Config{Warehouses: s.Scale, Clients: 1, Duration: s.Duration, Replace: true}, io.Discard)
}

func (s *server) runTPCC(ctx context.Context, row Row) (sample, error) {
	result, err := tpcc.Run(ctx, s.config, tpcc.Config{Warehouses: s.Scale, Clients: row.Clients, Duration: s.Duration})
	if err != nil {
		return sample{}, err
	}
	latencies := slices.Concat(result.Latencies[:]...)
	return sampleOf(float64(len(latencies))/result.Elapsed.Seconds(), latencies), nil
}

func (s *server) tpchScale() float64 { return float64(s.Scale) / 10 }

func (s *server) loadTPCH(ctx context.Context) error {
	return s.connected(ctx, func(conn *pgx.Conn) error {
		return tpch.Run(ctx, conn.PgConn(), nil, tpch.Config{Scale: s.tpchScale(), Replace: true}, io.Discard, io.Discard)
	})
}

// runTPCH counts queries an hour, by the geometric mean of their times.
func (s *server) runTPCH(ctx context.Context, _ Row) (result sample, err error) {
	err = s.connected(ctx, func(conn *pgx.Conn) error {
		times, err := tpch.Time(ctx, conn.PgConn(), s.tpchScale())
		result = sample{rate: float64(time.Hour.Milliseconds()), detail: fmt.Sprintf(" %.0f ms", times)}
		for _, took := range times {
			result.rate /= math.Pow(took, 1.0/tpch.Queries)
		}
		return err
	})
	return result, err
}

func timed(rows int, work func() error) (sample, error) {
	start := time.Now()
	err := work()
	return sample{rate: float64(rows) / time.Since(start).Seconds()}, err
}

func (s *server) runLoad(ctx context.Context, _ Row) (sample, error) {
	return timed(s.Scale*accountsPerScale, func() error { return s.pgbench.Init(ctx, s.Scale) })
}

const (
	bulkPerScale = 50_000
	createBulk   = "DROP TABLE IF EXISTS %[1]s; CREATE TABLE %[1]s (id int PRIMARY KEY, kind int, name text, at timestamptz)"
)

func (s *server) bulkRows() int { return s.Scale * bulkPerScale }

func (s *server) bulkData() io.Reader {
	var data bytes.Buffer
	random := rand.New(rand.NewPCG(1, 1))
	for id := 1; id <= s.bulkRows(); id++ {
		fmt.Fprintf(&data, "%d\t%d\t%016x%016x\t2025-01-01 00:00:%02d+00\n", id, id%1000, random.Uint64(), random.Uint64(), id%60)
	}
	return &data
}

// runCopy includes a read of the last row, which waits for all that the commit left to do.
func (s *server) runCopy(ctx context.Context, _ Row) (result sample, err error) {
	if err := s.exec(ctx, fmt.Sprintf(createBulk, "bench_copy"), "INSERT INTO bench_copy VALUES (0)"); err != nil {
		return result, err
	}
	data := s.bulkData()
	return timed(s.bulkRows(), func() error {
		return s.connected(ctx, func(conn *pgx.Conn) error {
			if _, err := conn.PgConn().CopyFrom(ctx, data, "COPY bench_copy FROM STDIN"); err != nil {
				return err
			}
			return conn.QueryRow(ctx, "SELECT FROM bench_copy WHERE id = $1", s.bulkRows()).Scan()
		})
	})
}

func (s *server) loadUpdated(ctx context.Context) error {
	if err := s.exec(ctx, fmt.Sprintf(createBulk, "bench_updated")); err != nil {
		return err
	}
	err := s.connected(ctx, func(conn *pgx.Conn) error {
		_, err := conn.PgConn().CopyFrom(ctx, s.bulkData(), "COPY bench_updated FROM STDIN")
		return err
	})
	if err != nil {
		return err
	}
	const update = "UPDATE bench_updated SET kind = kind + 1"
	return s.exec(ctx, update, update, update, "SELECT count(*) FROM bench_updated")
}

func (s *server) runCreateIndex(ctx context.Context, _ Row) (sample, error) {
	result, err := timed(s.bulkRows(), func() error { return s.exec(ctx, "CREATE INDEX bench_name ON bench_updated (name)") })
	if err != nil {
		return result, err
	}
	return result, s.exec(ctx, "DROP INDEX bench_name")
}

func (s *server) runAggregate(ctx context.Context, _ Row) (sample, error) {
	return timed(s.bulkRows(), func() error { return s.exec(ctx, "SELECT count(*), sum(kind), max(at) FROM bench_updated") })
}
