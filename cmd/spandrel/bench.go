package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/bench"
)

func benchCommand() *cobra.Command {
	var (
		config  bench.Config
		row     bench.Row
		scripts []string
		suite   bool
		shop    bool
	)
	cmd := &cobra.Command{
		Use:   "bench SPANDREL_URL POSTGRES_URL [SPANDREL_URL POSTGRES_URL]",
		Short: "Compare Spandrel with PostgreSQL",
		Long: `Load the scripts' tables into both databases, REPLACING any of the same names: use scratch databases. Then
run the scripts on them in turns, and print the medians and their ratios. pgbench must be on the PATH, and
sysbench for the oltp scripts. With --suite, a second pair of URLs names one node and one server without standbys.

To keep a password off this command's own line, leave it out of the URL: Spandrel's is read from
SPANDREL_PASSWORD or SPANDREL_PASSWORD_FILE, and either may come from PGPASSWORD or ~/.pgpass.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if suite && len(args) > 2 {
				return cobra.ExactArgs(4)(cmd, args)
			}
			return cobra.ExactArgs(2)(cmd, args)
		},
		RunE: func(_ *cobra.Command, args []string) (err error) {
			config.SpandrelURL, config.PostgresURL = args[0], args[1]
			if config.SpandrelPassword, err = secret(passwordVariable); err != nil {
				return err
			}
			for _, row.Script = range scripts {
				config.Rows = append(config.Rows, row)
			}
			if shop {
				config.Rows = bench.Shop(row)
			} else if suite {
				config.Rows = bench.Suite
			}
			ctx := untilSignalled()
			if err := bench.Run(ctx, config, os.Stdout, os.Stderr); err != nil || len(args) == 2 {
				return err
			}
			fmt.Println("\nOne node against one server")
			config.SpandrelURL, config.PostgresURL, config.Rows = args[2], args[3], bench.SingleSuite
			return bench.Run(ctx, config, os.Stdout, os.Stderr)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&scripts, "script", []string{"tpcb-like", "select-only"}, "any of "+strings.Join(bench.Scripts(), ", "))
	flags.BoolVar(&suite, "suite", false, "run every script, some in several ways")
	flags.BoolVar(&shop, "shop", false, "run the everyday statements of an online shop, each of which is also a script, as shop/NAME")
	flags.IntVar(&row.Ranges, "ranges", 1, "cut Spandrel's pgbench_accounts into so many ranges, and scatter them")
	flags.StringVar(&row.Mode, "mode", bench.Modes[0], "pgbench's protocol mode: "+strings.Join(bench.Modes, ", "))
	flags.IntVar(&config.Scale, "scale", 10, "pgbench's scale, the number of warehouses, or ten times TPC-H's scale")
	flags.IntVar(&row.Clients, "clients", 16, "concurrent connections")
	flags.IntVar(&config.Rounds, "rounds", 3, "runs of each script on each server")
	flags.DurationVar(&config.Duration, "time", 10*time.Second, "the length of one run")
	flags.BoolVar(&config.SkipLoad, "skip-load", false, "use the tables that are there")
	for _, flag := range []string{"script", "mode", "clients", "ranges", "shop"} {
		cmd.MarkFlagsMutuallyExclusive("suite", flag)
	}
	cmd.MarkFlagsMutuallyExclusive("shop", "script")
	return cmd
}
