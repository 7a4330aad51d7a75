package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/jepsen"
	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/jepsen/history"
	"github.com/spandreldb/spandrel/internal/node"
)

func jepsenCommand() *cobra.Command {
	var config jepsen.Config
	cmd := &cobra.Command{
		Use:   "jepsen",
		Short: "Try to break a cluster with faults, and check what its clients saw",
		Long: `Start a cluster on loopback, run workloads on it under a schedule of faults, and check the histories.
With --url, run the workloads without faults on any PostgreSQL-compatible server, replacing its
tables named jepsen_*. The exit status is 0 only if the verdict is "valid".

Workloads: ` + strings.Join(jepsen.WorkloadNames(), ", ") + `
Levels:    ` + strings.Join(history.LevelNames, ", ") + `
Faults:    ` + strings.Join(jepsen.FaultNames(), ", "),
		Args: cobra.NoArgs,
	}
	all := []string{"all"}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Uint64Var(&config.Seed, "seed", 0, "fixes the schedule of faults (default random)")
	flags.DurationVar(&config.Duration, "time", time.Minute, "how long the clients run")
	flags.IntVar(&config.Nodes, "nodes", 3, "the size of the cluster")
	flags.StringSliceVar(&config.Workloads, "workload", all, "the workloads to run, all at once")
	flags.StringSliceVar(&config.Levels, "isolation", all, "the levels to run each at")
	flags.StringVar(&config.Judge, "judge", "", "hold every history to this `level`, not its own")
	flags.StringSliceVar(&config.Faults, "fault", all, "the faults to draw from, or none")
	flags.DurationVar(&config.FaultTime, "fault-time", 6*time.Second, "the longest that one fault lasts")
	flags.DurationVar(&config.MaxStall, "max-stall", 0, "fail if the loss of one node stalls the others for longer")
	flags.IntVar(&config.Clients, "clients", 3, "connections for each workload at each level")
	flags.Float64Var(&config.Rate, "rate", 20, "the most operations a second from one client")
	flags.StringArrayVar(&config.URLs, "url", nil, "test this server; repeat it for each node of one database")
	flags.StringVar(&config.Dir, "out", "", "a new `folder` for the histories, report and logs (default a temporary one)")
	for _, name := range []string{"nodes", "fault", "fault-time", "max-stall"} {
		cmd.MarkFlagsMutuallyExclusive("url", name)
	}

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if !flags.Changed("seed") {
			config.Seed = uint64(rand.Uint32())
		}
		if config.Dir == "" {
			config.Dir = filepath.Join(os.TempDir(), fmt.Sprintf("spandrel-jepsen-%s-%d", time.Now().Format("20060102-150405"), config.Seed))
		}
		if config.Program, err = os.Executable(); err != nil {
			return err
		}
		result, err := jepsen.Run(untilSignalled(), config, os.Stderr)
		if err != nil {
			return err
		}
		fmt.Printf("%sReport: %s\n", result.Text(), filepath.Join(config.Dir, jepsen.ReportName))
		if !result.Valid() {
			return errors.New("the run found anomalies")
		}
		return nil
	}
	return cmd
}

// faultNodeCommand is how the harness runs its nodes.
func faultNodeCommand() *cobra.Command {
	cmd := nodeCommand(func(config *node.Config) error { return faultnode.Attach(config, os.Stdin) })
	cmd.Use, cmd.Hidden = faultnode.Command, true
	return cmd
}
