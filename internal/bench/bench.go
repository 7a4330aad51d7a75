// Package bench compares Spandrel with PostgreSQL under stock pgbench.
//
// Both servers get the same arguments. They run in turns, never at once, and swap places each round,
// so that a machine whose speed drifts favours neither. A run with a failed transaction is an error.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spandreldb/spandrel/internal/bench/pgbench"
)

// Scripts and Modes are the names of pgbench's built-in scripts and protocol modes.
var (
	Scripts = []string{"tpcb-like", "select-only", "simple-update"}
	Modes   = []string{"prepared", "extended", "simple"}
)

// Config describes a comparison.
type Config struct {
	SpandrelURL, PostgresURL string
	SpandrelPassword         string // for when its URL has none
	Scripts                  []string
	Mode                     string
	Scale, Clients, Rounds   int
	Duration                 time.Duration // of one run
	SkipLoad                 bool
}

func (c Config) validate() error {
	switch {
	case !slices.Contains(Modes, c.Mode):
		return fmt.Errorf("the mode must be one of %v", Modes)
	case len(c.Scripts) == 0, slices.ContainsFunc(c.Scripts, func(s string) bool { return !slices.Contains(Scripts, s) }):
		return fmt.Errorf("each script must be one of %v", Scripts)
	case min(c.Scale, c.Clients, c.Rounds) < 1:
		return errors.New("scale, clients and rounds must be at least 1")
	case c.Duration < time.Second || c.Duration%time.Second != 0:
		return errors.New("the duration must be a whole number of seconds, at least 1s")
	}
	return nil
}

type server struct {
	name string
	pgbench.Server
}

// Run loads both servers, measures them, and prints each run to progress and the medians to out.
func Run(ctx context.Context, c Config, out, progress io.Writer) error {
	if err := c.validate(); err != nil {
		return err
	}
	servers := [2]server{
		{"Spandrel", pgbench.Server{URL: c.SpandrelURL, Password: c.SpandrelPassword}},
		{"PostgreSQL", pgbench.Server{URL: c.PostgresURL}},
	}
	if !c.SkipLoad {
		for _, s := range servers {
			start := time.Now()
			if err := s.Init(ctx, c.Scale); err != nil {
				return err
			}
			fmt.Fprintf(progress, "%s loaded scale %d in %.1f s\n", s.name, c.Scale, time.Since(start).Seconds())
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "script\tSpandrel\tPostgreSQL\tratio")
	for _, script := range c.Scripts {
		rates, err := c.measure(ctx, servers, script, progress)
		if err != nil {
			return err
		}
		ours, theirs := median(rates[0]), median(rates[1])
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.2fx\n", script, ours, theirs, ours/theirs)
	}
	fmt.Fprintf(out, "Transactions a second: median of %d runs of %v, %d clients, %s mode\n",
		c.Rounds, c.Duration, c.Clients, c.Mode)
	return table.Flush()
}

func (c Config) measure(ctx context.Context, servers [2]server, script string, progress io.Writer) ([2][]float64, error) {
	args := []string{
		"--builtin", script, "--protocol", c.Mode, "--time", strconv.Itoa(int(c.Duration.Seconds())),
		"--client", strconv.Itoa(c.Clients), "--jobs", strconv.Itoa(min(c.Clients, runtime.NumCPU())),
	}
	var rates [2][]float64
	for round := range c.Rounds {
		for turn := range servers {
			i := (round + turn) % len(servers)
			result, err := servers[i].Run(ctx, args...)
			if err != nil {
				return rates, err
			}
			if result.Failed > 0 {
				return rates, fmt.Errorf("%d %s transactions failed on %s", result.Failed, script, servers[i].name)
			}
			fmt.Fprintf(progress, "%s, round %d: %s %.0f\n", script, round+1, servers[i].name, result.TPS)
			rates[i] = append(rates[i], result.TPS)
		}
	}
	return rates, nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
