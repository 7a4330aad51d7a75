package kv_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

var table = txn.PrefixSpan([]byte("t"))

var rounds = flag.Int("rounds", 4, "how many faults the test of merges inflicts")

// The tests mostly wait, so more can run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

func rowKey(i int) []byte { return fmt.Appendf(nil, "t%05d", i) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill gives the first n rows a value.
func fill(t *testing.T, db *txn.DB, n int, value string) {
	t.Helper()
	must(t, db.Run(t.Context(), func(tx *txn.Txn) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = tx.Put(t.Context(), rowKey(i), []byte(value))
		}
		return err
	}))
}

func scan(ctx context.Context, tx *txn.Txn) (values []string, _ error) {
	for it := tx.Scan(table, txn.ScanOptions{}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return values, err
		}
		for _, pair := range pairs {
			values = append(values, string(pair.Value))
		}
	}
}

func readAll(t *testing.T, db *txn.DB) (values []string) {
	t.Helper()
	must(t, db.Run(t.Context(), func(tx *txn.Txn) (err error) {
		values, err = scan(t.Context(), tx)
		return err
	}))
	return values
}

func wantRows(t *testing.T, db *txn.DB, n int, value string) {
	t.Helper()
	if got := readAll(t, db); !slices.Equal(got, slices.Repeat([]string{value}, n)) {
		t.Fatalf("got %d rows, of %.20q; want %d of %.20q", len(got), slices.Compact(got), n, value)
	}
}

// put has the range at start held by the nodes with the given ids, which are one more than their indexes.
func put(c *testcluster.Cluster, via int, start []byte, voters ...rpc.NodeID) {
	c.Eventually("the range has moved", func() bool {
		return c.Node(via).Store.Client().Do(context.Background(), &wire.Place{Start: start, Voters: voters}) == nil
	})
}

func rangesOf(t *testing.T, db *txn.DB) []txn.RangeInfo {
	t.Helper()
	ranges, err := db.Ranges(t.Context())
	must(t, err)
	return ranges
}

// count adds one to two of the first n rows again and again. The function that it
// returns stops it, and checks that the rows add up to what was acknowledged.
func count(t *testing.T, db *txn.DB, n int) (check func()) {
	fill(t, db, n, "0")
	var acknowledged, unknown int
	var running sync.WaitGroup
	ctx, stopped := context.Background(), make(chan struct{})
	stop := sync.OnceFunc(func() {
		close(stopped)
		running.Wait()
	})
	t.Cleanup(stop)
	running.Go(func() {
		for random := rand.New(rand.NewPCG(1, 2)); ; {
			select {
			case <-stopped:
				return
			default:
			}
			first := random.IntN(n)
			err := db.Run(ctx, func(tx *txn.Txn) error {
				return errors.Join(increment(ctx, tx, first), increment(ctx, tx, (first+n/2)%n))
			})
			switch {
			case err == nil:
				acknowledged++
			case errors.Is(err, txn.ErrOutcomeUnknown):
				unknown++
			case !errors.Is(err, txn.ErrUnavailable):
				t.Errorf("counting: %v", err)
				return
			}
		}
	})
	return func() {
		t.Helper()
		stop()
		sum, values := 0, readAll(t, db)
		for _, value := range values {
			v, err := strconv.Atoi(value)
			must(t, err)
			sum += v
		}
		if len(values) != n || acknowledged == 0 || sum%2 != 0 || sum/2 < acknowledged || sum/2 > acknowledged+unknown {
			t.Fatalf("%d rows add up to %d, after %d commits and %d unknown outcomes", len(values), sum, acknowledged, unknown)
		}
	}
}

func increment(ctx context.Context, tx *txn.Txn, row int) error {
	value, err := tx.Get(ctx, rowKey(row))
	if err != nil {
		return err
	}
	v, err := strconv.Atoi(string(value.Data))
	if err != nil {
		return err
	}
	return tx.Put(ctx, rowKey(row), strconv.AppendInt(nil, int64(v+1), 10))
}
