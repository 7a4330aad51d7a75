package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/spandreldb/spandrel/internal/backup"
	"github.com/spandreldb/spandrel/internal/mysql"
)

// importMemory makes the collector hurry when a very long value has passed through.
const importMemory = 384 << 20

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mysql --url URL FILE",
		Short: "Load the output of mysqldump into a database",
		Long: `Load the output of mysqldump or mariadb-dump into a database, with names in lower case. FILE may be
gzipped, and - is standard input. The import takes effect whole or not at all, and drops nothing that is there.
It lists what it cannot convert, and stops at a value that it would have to change.`,
		Args: cobra.ExactArgs(1),
	}
	url := cmd.Flags().String("url", "", "the `URL` of the database; it defaults as for spandrel sql")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		file := os.Stdin
		if args[0] != "-" {
			if file, err = os.Open(args[0]); err != nil {
				return err
			}
			defer func() { _ = file.Close() }() // It was only read.
		}
		info, err := file.Stat()
		if err != nil {
			return err
		}
		debug.SetMemoryLimit(importMemory)
		// A signal ends the process, even while it waits for a pipe, and the server then rolls back.
		sh, err := connect(cmd.Context(), *url)
		if err != nil {
			return err
		}
		defer sh.Close()
		progress, end := backup.NewProgress(os.Stderr, term.IsTerminal(int(os.Stderr.Fd())))
		report, err := mysql.Import(cmd.Context(), sh.Conn(), file, func(step string, done int64) { progress(step, done, info.Size()) })
		if end(); err == nil {
			fmt.Print(report)
		}
		return err
	}
	parent := &cobra.Command{Use: "import", Short: "Load another database's dump"}
	parent.AddCommand(cmd)
	return parent
}
