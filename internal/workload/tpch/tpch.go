// Package tpch loads data and runs queries after the TPC-H specification, on Spandrel or PostgreSQL.
// It is not an audited benchmark, and its times cannot be compared with published results.
package tpch

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed queries.sql
var queryText string

// Queries is how many there are.
const Queries = 22

// The scale is bounded below by having a row in each table, and above by the keys of parts, which have 32 bits.
const minScale, maxScale = 0.0001, 10_000

// Config says what to run.
type Config struct {
	// Scale 1 has 6 million line items.
	Scale float64
	// Replace drops any tables of the same names first.
	Replace bool
	// Queries has the numbers of those to run, or is empty for all. Each runs Rounds times, and its least time counts.
	Queries []int
	Rounds  int
}

func (c Config) check() error {
	switch {
	case !(c.Scale >= minScale && c.Scale <= maxScale):
		return fmt.Errorf("the scale must be from %g to %d", minScale, maxScale)
	case slices.ContainsFunc(c.Queries, func(n int) bool { return n < 1 || n > Queries }):
		return fmt.Errorf("the queries are numbered from 1 to %d", Queries)
	case c.Rounds < 0:
		return errors.New("the number of rounds must not be negative")
	}
	return nil
}

func query(n int, scale float64) string {
	return strings.ReplaceAll(strings.Split(queryText, ";\n")[n-1], ":scale", strconv.FormatFloat(scale, 'f', -1, 64))
}

// Run loads a database and times the queries on it. If other is not nil, it does the same there, and fails if any answer differs.
func Run(ctx context.Context, conn, other *pgconn.PgConn, config Config, out, progress io.Writer) error {
	if err := config.check(); err != nil {
		return err
	}
	conns, heading := []*pgconn.PgConn{conn}, "query    rows        ms"
	if other != nil {
		conns, heading = append(conns, other), heading+"  other ms  ratio  answer"
	}
	for _, c := range conns {
		if err := load(ctx, c, config, progress); err != nil {
			return err
		}
	}
	if config.Rounds == 0 {
		return nil
	}
	fmt.Fprintln(out, heading)
	var differences error
	for n := 1; n <= Queries; n++ {
		if len(config.Queries) > 0 && !slices.Contains(config.Queries, n) {
			continue
		}
		results, err := measure(ctx, conns, query(n, config.Scale), config.Rounds)
		if err != nil {
			return fmt.Errorf("query %d: %w", n, err)
		}
		line := fmt.Sprintf("%5d %7d %9.1f", n, len(results[0].rows), results[0].milliseconds)
		if other != nil {
			verdict := "same"
			if !results[0].equal(results[1]) {
				verdict, differences = "DIFFERENT", errors.Join(differences, fmt.Errorf("the answers to query %d differ", n))
			}
			line += fmt.Sprintf(" %9.1f %6.2f  %s", results[1].milliseconds, results[0].milliseconds/results[1].milliseconds, verdict)
		}
		fmt.Fprintln(out, line)
	}
	return differences
}

// Time runs each query once on a database that Run has loaded, and returns their times in milliseconds.
func Time(ctx context.Context, conn *pgconn.PgConn, scale float64) (times []float64, _ error) {
	for n := 1; n <= Queries; n++ {
		results, err := measure(ctx, []*pgconn.PgConn{conn}, query(n, scale), 1)
		if err != nil {
			return nil, fmt.Errorf("query %d: %w", n, err)
		}
		times = append(times, results[0].milliseconds)
	}
	return times, nil
}

type result struct {
	rows         [][][]byte
	milliseconds float64
}

func (r result) equal(other result) bool {
	return slices.EqualFunc(r.rows, other.rows, func(a, b [][]byte) bool { return slices.EqualFunc(a, b, bytes.Equal) })
}

// measure runs a query on the servers in turns.
func measure(ctx context.Context, conns []*pgconn.PgConn, sql string, rounds int) ([]result, error) {
	results := make([]result, len(conns))
	for round := range rounds {
		for i, c := range conns {
			began := time.Now()
			answer, err := c.Exec(ctx, sql).ReadAll()
			if err != nil {
				return nil, err
			}
			if took := time.Since(began).Seconds() * 1000; round == 0 || took < results[i].milliseconds {
				results[i] = result{answer[0].Rows, took}
			}
		}
	}
	return results, nil
}
