package main

import (
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/bench"
)

func benchCommand() *cobra.Command {
	var config bench.Config
	cmd := &cobra.Command{
		Use:   "bench SPANDREL_URL POSTGRES_URL",
		Short: "Compare Spandrel with PostgreSQL under pgbench",
		Long: `Load pgbench's tables into both databases, replacing any that are there. Then run pgbench on them in
turns, and print the medians and their ratios. pgbench must be on the PATH.

To keep a password off this command's own line, leave it out of the URL: Spandrel's is read from
SPANDREL_PASSWORD or SPANDREL_PASSWORD_FILE, and either may come from PGPASSWORD or ~/.pgpass.`,
		Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			config.SpandrelURL, config.PostgresURL = args[0], args[1]
			if config.SpandrelPassword, err = secret(passwordVariable); err != nil {
				return err
			}
			return bench.Run(untilSignalled(), config, os.Stdout, os.Stderr)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&config.Scripts, "script", bench.Scripts[:2], "pgbench's built-in scripts: "+strings.Join(bench.Scripts, ", "))
	flags.StringVar(&config.Mode, "mode", bench.Modes[0], "the protocol mode: "+strings.Join(bench.Modes, ", "))
	flags.IntVar(&config.Scale, "scale", 10, "pgbench's scale: 100,000 accounts each")
	flags.IntVar(&config.Clients, "clients", 16, "concurrent connections")
	flags.IntVar(&config.Rounds, "rounds", 3, "runs of each script on each server")
	flags.DurationVar(&config.Duration, "time", 10*time.Second, "the length of one run")
	flags.BoolVar(&config.SkipLoad, "skip-load", false, "use the tables that are there")
	return cmd
}
