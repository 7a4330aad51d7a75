package main

import (
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/shell"
	"github.com/spandreldb/spandrel/internal/workload/tpcc"
	"github.com/spandreldb/spandrel/internal/workload/tpch"
)

func workloadCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "workload", Short: "Load data and run queries on it, on Spandrel or PostgreSQL"}
	url := cmd.PersistentFlags().String("url", "", "the `URL` of the database; it defaults as for spandrel sql")
	cmd.AddCommand(tpchCommand(url), tpccCommand(url))
	return cmd
}

func tpchCommand(url *string) *cobra.Command {
	var (
		config   tpch.Config
		otherURL string
	)
	cmd := &cobra.Command{
		Use:   "tpch",
		Short: "Load the tables of TPC-H, and time its 22 queries",
		Long: `Create and fill the eight tables of TPC-H, unless this command has already done so at the same scale. Then
run the queries, and print the least time of each. The data depends on the scale alone.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			ctx := untilSignalled()
			sh, err := connect(ctx, *url)
			if err != nil {
				return err
			}
			defer sh.Close()
			var other *pgconn.PgConn
			if otherURL != "" {
				otherShell, err := shell.Connect(ctx, otherURL, "", os.Stdout, os.Stderr)
				if err != nil {
					return err
				}
				defer otherShell.Close()
				other = otherShell.Conn()
			}
			return tpch.Run(ctx, sh.Conn(), other, config, os.Stdout, os.Stderr)
		},
	}
	flags := cmd.Flags()
	flags.Float64Var(&config.Scale, "scale", 1, "the size of the data: 1 is 6 million line items")
	flags.BoolVar(&config.Replace, "replace", false, "first drop any tables that have the same names")
	flags.IntSliceVar(&config.Queries, "query", nil, "the numbers of the queries to run (default all)")
	flags.IntVar(&config.Rounds, "rounds", 2, "runs of each query; 0 only loads")
	flags.StringVar(&otherURL, "compare", "", "do the same at this `URL`, and fail if any answer differs")
	return cmd
}

func tpccCommand(url *string) *cobra.Command {
	var config tpcc.Config
	cmd := &cobra.Command{
		Use:   "tpcc",
		Short: "Load the tables of TPC-C, run its transactions, and check its consistency conditions",
		Long: `Create and fill the nine tables of TPC-C, unless this command has already done so for as many warehouses.
Then run the five transactions with no think time, print their rates and latencies, and check the data.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			ctx := untilSignalled()
			server, err := pgx.ParseConfig(shell.WithDefaults(*url))
			if err != nil {
				return err
			}
			if server.Password == "" {
				if server.Password, err = secret(passwordVariable); err != nil {
					return err
				}
			}
			if err := tpcc.Load(ctx, server, config, os.Stderr); err != nil {
				return err
			}
			result, err := tpcc.Run(ctx, server, config)
			if err != nil {
				return err
			}
			if err := result.Print(os.Stdout); err != nil {
				return err
			}
			return tpcc.Check(ctx, server)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&config.Warehouses, "warehouses", 10, "the size of the data: about 80 MB each")
	flags.IntVar(&config.Clients, "clients", 16, "concurrent connections")
	flags.DurationVar(&config.Duration, "time", 30*time.Second, "how long to run")
	flags.BoolVar(&config.Replace, "replace", false, "first drop any tables that have the same names")
	return cmd
}
