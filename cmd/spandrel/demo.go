package main

import (
	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/demo"
)

func demoCommand() *cobra.Command {
	var nodes int
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a throw-away cluster with sample data, and a shell on it",
		Long: `Run a throw-away cluster with sample data on free ports, and a shell on it. Without a terminal
it prints its URLs and runs until it is signalled. Its data is deleted when it ends.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), nodes) },
	}
	cmd.Flags().IntVar(&nodes, "nodes", 3, "how many nodes to run")
	return cmd
}
