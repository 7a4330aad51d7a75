// Command spandrel is the database server and its tools. It turns flags into calls, and holds no logic.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/sysmon"
)

func main() {
	_ = sysmon.Calm() // Only speed depends on it.
	root := &cobra.Command{
		Use:           "spandrel",
		Short:         "Spandrel is a distributed SQL database that behaves as PostgreSQL",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		startCommand(), demoCommand(), sqlCommand(), nodesCommand(), backupCommand(), restoreCommand(), salvageCommand(),
		importCommand(), benchCommand(), workloadCommand(), jepsenCommand(), faultNodeCommand(), versionCommand(),
	)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "spandrel:", err)
		os.Exit(1)
	}
}

// untilSignalled returns a context that SIGINT or SIGTERM ends. A second signal ends the process.
func untilSignalled() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}
