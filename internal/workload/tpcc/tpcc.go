// Package tpcc loads data and runs transactions after the TPC-C specification, on Spandrel or PostgreSQL.
//
// It is not an audited benchmark, and its rates cannot be compared with published results. Clients never
// think, each address is one column, as are a stock's ten district fields, and there are no foreign keys.
// Transactions run at the server's default isolation level, and are tried again after a conflict.
package tpcc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

const (
	districts = 10
	// The specification's sizes, which Config.Shrink divides.
	fullItems, fullCustomers = 100_000, 3000
)

// Config says what to load and run.
type Config struct {
	Warehouses, Clients int
	Duration            time.Duration
	// Replace drops any tables of the same names first.
	Replace bool
	// Shrink, if not zero, divides the numbers of items and customers. It is for tests.
	Shrink int
}

func (c Config) items() int     { return fullItems / max(c.Shrink, 1) }
func (c Config) customers() int { return fullCustomers / max(c.Shrink, 1) }

// names is how many last names a district's customers have.
func (c Config) names() int { return c.customers() / 3 }

func (c Config) check() error {
	if c.Warehouses < 1 || c.Clients < 1 || c.Duration <= 0 {
		return errors.New("the warehouses, the clients and the time must be above zero")
	}
	return nil
}

// A kind of transaction is drawn so many times in a hundred.
var kinds = [...]struct {
	name  string
	share int
	run   func(*terminal) error
}{
	{"new-order", 45, (*terminal).newOrder},
	{"payment", 43, (*terminal).payment},
	{"order-status", 4, (*terminal).orderStatus},
	{"delivery", 4, (*terminal).delivery},
	{"stock-level", 4, (*terminal).stockLevel},
}

// A Result is what a run did.
type Result struct {
	Elapsed time.Duration
	// Latencies has those of each kind of transaction, retries included, in order.
	Latencies [len(kinds)][]time.Duration
	Retries   int
}

// Run runs the transactions on loaded tables.
func Run(ctx context.Context, server *pgx.ConnConfig, config Config) (*Result, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	var (
		mu     sync.Mutex
		result Result
	)
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for client := range config.Clients {
		group.Go(func() error {
			conn, err := pgx.ConnectConfig(ctx, server)
			if err != nil {
				return err
			}
			t := &terminal{Config: config, ctx: ctx, conn: conn, home: 1 + client%config.Warehouses}
			for err == nil && time.Since(began) < config.Duration {
				kind, start := drawKind(), time.Now()
				var retries int
				retries, err = t.transact(kind)
				mu.Lock()
				result.Latencies[kind], result.Retries = append(result.Latencies[kind], time.Since(start)), result.Retries+retries
				mu.Unlock()
			}
			return errors.Join(err, conn.Close(ctx))
		})
	}
	err := group.Wait()
	result.Elapsed = time.Since(began)
	for _, latencies := range result.Latencies {
		slices.Sort(latencies)
	}
	return &result, err
}

func drawKind() (kind int) {
	for n := rand.IntN(100); n >= kinds[kind].share; kind++ {
		n -= kinds[kind].share
	}
	return kind
}

// transact runs one transaction, with the same input on each try.
func (t *terminal) transact(kind int) (retries int, err error) {
	for seed := rand.Uint64(); ; retries++ {
		t.dice = newDice(seed)
		err := pgx.BeginFunc(t.ctx, t.conn, func(pgx.Tx) error { return kinds[kind].run(t) })
		if err == nil || errors.Is(err, errUnknownItem) {
			return retries, nil
		}
		if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != "40001" && failure.Code != "40P01" {
			return retries, fmt.Errorf("%s: %w", kinds[kind].name, err)
		}
	}
}

// Print writes the result as a table.
func (r *Result) Print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "transaction\ta second\tp50\tp99")
	for kind, latencies := range r.Latencies {
		if n := len(latencies); n > 0 {
			fmt.Fprintf(table, "%s\t%.0f\t%v\t%v\n", kinds[kind].name, float64(n)/r.Elapsed.Seconds(),
				latencies[n/2].Round(10*time.Microsecond), latencies[n*99/100].Round(10*time.Microsecond))
		}
	}
	fmt.Fprintf(table, "%d tries were repeated after a conflict\n", r.Retries)
	return table.Flush()
}
