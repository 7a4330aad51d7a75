package jepsen

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
	"github.com/spandreldb/spandrel/internal/jepsen/nemesis"
	"github.com/spandreldb/spandrel/internal/jepsen/workload"
	"github.com/spandreldb/spandrel/internal/localcluster"
)

// Config describes a run.
type Config struct {
	// URLs are servers of one database to test without faults. With none, the harness starts Nodes
	// processes of Program, which must be a spandrel binary.
	URLs    []string
	Program string
	Nodes   int

	Workloads, Levels, Faults []string // names, or "all"; Faults may be "none"
	Judge                     string   // a level to hold every history to, in place of its own

	Seed      uint64
	Duration  time.Duration
	FaultTime time.Duration // the longest that one fault lasts
	MaxStall  time.Duration // a longer stall is a finding; 0 allows any
	Clients   int           // for each workload at each level
	Rate      float64       // the most operations that one client starts in a second
	Dir       string        // for the histories, the report, and the nodes' logs and data
}

const maxClients = 100

func (c Config) validate() error {
	switch {
	case len(c.URLs) == 0 && (c.Nodes < 3 || c.Nodes >= localcluster.MaxNodes):
		return fmt.Errorf("the cluster needs 3 to %d nodes", localcluster.MaxNodes-1)
	case c.Clients < 1 || c.Clients > maxClients:
		return fmt.Errorf("there must be 1 to %d clients", maxClients)
	case c.Duration < time.Second:
		return errors.New("the run must last at least 1s")
	case !(c.Rate >= 1):
		return errors.New("the rate must be at least 1")
	case c.FaultTime < 100*time.Millisecond || c.FaultTime > workload.Patience/2:
		return fmt.Errorf("the fault time must be from 100ms to %v", workload.Patience/2)
	}
	return nil
}

// WorkloadNames lists the workloads.
func WorkloadNames() (names []string) {
	for _, kind := range workload.Kinds {
		names = append(names, kind.Name)
	}
	return names
}

// FaultNames lists the faults.
func FaultNames() (names []string) {
	for _, kind := range nemesis.Kinds {
		names = append(names, kind.Name)
	}
	return names
}

// choose returns the positions in known of the wanted names.
func choose(what string, wanted, known []string) (positions []int, err error) {
	for _, name := range wanted {
		if name != "all" && !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown %s %q; choose from %s", what, name, strings.Join(known, ", "))
		}
	}
	for i, name := range known {
		if slices.Contains(wanted, name) || slices.Contains(wanted, "all") {
			positions = append(positions, i)
		}
	}
	return positions, nil
}

func (c Config) faults() (kinds []*nemesis.Kind, err error) {
	if slices.Equal(c.Faults, []string{"none"}) {
		return nil, nil
	}
	positions, err := choose("fault", c.Faults, FaultNames())
	for _, i := range positions {
		kinds = append(kinds, nemesis.Kinds[i])
	}
	return kinds, err
}

// tests returns each chosen workload at each chosen level that it applies to.
func (c Config) tests(epoch *time.Time) (tests []workload.Test, err error) {
	kinds, err := choose("workload", c.Workloads, WorkloadNames())
	if err != nil {
		return nil, err
	}
	levels, err := choose("isolation level", c.Levels, history.LevelNames)
	if err != nil {
		return nil, err
	}
	for _, k := range kinds {
		if kind := workload.Kinds[k]; len(c.URLs) > 0 && !kind.Portable() && !slices.Contains(c.Workloads, kind.Name) {
			continue
		}
		for _, level := range levels {
			judge := level
			if c.Judge != "" {
				if judge = slices.Index(history.LevelNames, c.Judge); judge < 0 {
					return nil, fmt.Errorf("unknown level %q to judge by; choose from %s", c.Judge, strings.Join(history.LevelNames, ", "))
				}
			}
			if kind := workload.Kinds[k]; history.Level(judge) >= kind.From {
				tests = append(tests, kind.New(history.Level(level), history.Level(judge), epoch))
			}
		}
	}
	if len(tests) == 0 {
		return nil, errors.New("none of those workloads applies to those levels")
	}
	return tests, nil
}
