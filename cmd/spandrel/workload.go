package main

import (
	"os"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/shell"
	"github.com/spandreldb/spandrel/internal/workload/tpch"
)

func workloadCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "workload", Short: "Load data and run queries on it, on Spandrel or PostgreSQL"}
	url := cmd.PersistentFlags().String("url", "", "the `URL` of the database; it defaults as for spandrel sql")
	cmd.AddCommand(tpchCommand(url))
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
