// Package bench compares Spandrel with PostgreSQL.
//
// Both servers get the same work. They run in turns, never at once, and swap places each round,
// so that a machine whose speed drifts favours neither. A run with a failed transaction is an error.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Modes are pgbench's protocol modes.
var Modes = []string{"prepared", "extended", "simple"}

// A Row is one line of a comparison.
type Row struct {
	Script  string
	Mode    string
	Clients int
	Ranges  int // over which Spandrel's pgbench_accounts is scattered
}

// Suite is the table of docs/performance.md. Scattered rows come last, as they leave the leaders spread.
var Suite = []Row{
	{"tpcb-like", "prepared", 16, 1}, {"tpcb-like", "simple", 16, 1}, {"tpcb-like", "prepared", 200, 1}, {"tpcb-like", "prepared", 1, 1},
	{"select-only", "prepared", 16, 1}, {"select-only", "simple", 16, 1},
	{"oltp_read_write", "", 16, 1}, {"oltp_insert", "", 16, 1}, {"tpcc", "", 16, 1},
	{"load", "", 1, 1}, {"copy", "", 1, 1}, {"create-index", "", 1, 1}, {"aggregate", "", 1, 1},
	{"select-only", "prepared", 16, 16}, {"tpcb-like", "prepared", 16, 16}, {"tpch", "", 1, 1},
}

// SingleSuite is the part of that table which compares one node with one server.
var SingleSuite = Suite[:2]

func (r Row) String() string {
	parts := []string{r.Script}
	if tables := scripts[r.Script].tables; tables == pgbenchTables || tables == shopTables {
		parts = append(parts, r.Mode)
	}
	if !scripts[r.Script].bulk {
		parts = append(parts, fmt.Sprint(r.Clients, " at a time"))
	}
	if r.Ranges > 1 {
		parts = append(parts, fmt.Sprint(r.Ranges, " ranges"))
	}
	return strings.Join(parts, ", ")
}

// Config describes a comparison.
type Config struct {
	SpandrelURL, PostgresURL string
	SpandrelPassword         string // for when its URL has none
	Rows                     []Row
	Scale, Rounds            int
	Duration                 time.Duration // of one run
	SkipLoad                 bool
}

func (c Config) validate() error {
	for _, row := range c.Rows {
		script, known := scripts[row.Script]
		switch onPgbench := script.tables == pgbenchTables; {
		case !known:
			return fmt.Errorf("each script must be one of %v", Scripts())
		case (onPgbench || script.tables == shopTables) && !slices.Contains(Modes, row.Mode):
			return fmt.Errorf("the mode must be one of %v", Modes)
		case min(row.Clients, row.Ranges) < 1:
			return errors.New("clients and ranges must be at least 1")
		case !onPgbench && row.Ranges > 1:
			return fmt.Errorf("%s does not run on pgbench_accounts, which is what is cut into ranges", row.Script)
		}
	}
	switch {
	case min(c.Scale, c.Rounds, len(c.Rows)) < 1:
		return errors.New("the scale, the rounds and the number of scripts must be at least 1")
	case c.Duration < time.Second || c.Duration%time.Second != 0:
		return errors.New("the duration must be a whole number of seconds, at least 1s")
	}
	return nil
}

// findPrograms spares a long comparison from failing half-way.
func (c Config) findPrograms() error {
	for _, row := range c.Rows {
		if program := scripts[row.Script].program; program != "" {
			if _, err := exec.LookPath(program); err != nil {
				return fmt.Errorf("%s needs %s: %w", row.Script, program, err)
			}
		}
	}
	return nil
}

// A sample is the result of one run: transactions or rows a second, and latencies if it has them.
type sample struct {
	rate     float64
	p50, p99 time.Duration
	detail   string
}

func sampleOf(rate float64, latencies []time.Duration) sample {
	if len(latencies) == 0 {
		return sample{rate: rate}
	}
	slices.Sort(latencies)
	return sample{rate: rate, p50: latencies[len(latencies)/2], p99: latencies[len(latencies)*99/100]}
}

func (s sample) latencies() string {
	if s.p99 == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f / %.2f", s.p50.Seconds()*1000, s.p99.Seconds()*1000)
}

// median returns the run with the middle rate, or the slower of two.
func median(samples []sample) sample {
	return slices.SortedFunc(slices.Values(samples), func(a, b sample) int { return cmp.Compare(a.rate, b.rate) })[(len(samples)-1)/2]
}

// Run loads both servers, measures them, and prints each run to progress and the medians to out.
func Run(ctx context.Context, c Config, out, progress io.Writer) error {
	if err := cmp.Or(c.validate(), c.findPrograms()); err != nil {
		return err
	}
	ours, err := newServer(spandrel, c.SpandrelURL, c.SpandrelPassword, c)
	if err != nil {
		return err
	}
	theirs, err := newServer("PostgreSQL", c.PostgresURL, "", c)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "workload\tSpandrel\tPostgreSQL\tratio\tSpandrel p50 / p99 ms\tPostgreSQL p50 / p99 ms")
	for _, row := range c.Rows {
		if err := errors.Join(ours.load(ctx, row, progress), theirs.load(ctx, row, progress), ours.scatter(ctx, row.Ranges)); err != nil {
			return err
		}
		samples, err := measure(ctx, [2]*server{ours, theirs}, row, progress)
		if err != nil {
			return err
		}
		a, b := median(samples[0]), median(samples[1])
		fmt.Fprintf(table, "%v\t%.0f\t%.0f\t%.2fx\t%s\t%s\n", row, a.rate, b.rate, a.rate/b.rate, a.latencies(), b.latencies())
	}
	fmt.Fprintf(out, "Transactions or rows a second, or queries an hour, at scale %d: the median of %d runs, of %v where they are timed\n", c.Scale, c.Rounds, c.Duration)
	return table.Flush()
}

func measure(ctx context.Context, servers [2]*server, row Row, progress io.Writer) (samples [2][]sample, err error) {
	for round := range servers[0].Rounds {
		for turn := range servers {
			i := (round + turn) % len(servers)
			result, err := scripts[row.Script].run(servers[i], ctx, row)
			if err != nil {
				return samples, fmt.Errorf("%v on %s: %w", row, servers[i].name, err)
			}
			fmt.Fprintf(progress, "%v, round %d: %s %.0f%s\n", row, round+1, servers[i].name, result.rate, result.detail)
			samples[i] = append(samples[i], result)
		}
	}
	return samples, nil
}
