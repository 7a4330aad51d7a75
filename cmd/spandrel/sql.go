package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/shell"
)

// A script is the argument of one -c or -f.
type script struct {
	file bool
	text string
}

func sqlCommand() *cobra.Command {
	var scripts []script
	var format string
	cmd := &cobra.Command{
		Use:   "sql [URL]",
		Short: "Run SQL from the terminal, arguments, files or standard input",
		Long: `Run SQL from the terminal, arguments, files or standard input. A script stops at its first error.

URL is as for libpq, or just a database on the default server. That is SPANDREL_URL, then PGHOST and libpq's
other variables, and then the user postgres at ` + defaultListen + `. The password comes from the URL,
PGPASSWORD, ~/.pgpass, SPANDREL_PASSWORD or SPANDREL_PASSWORD_FILE; a terminal is asked for it.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			sh, err := connect(cmd.Context(), cmp.Or(args...))
			if err != nil {
				return err
			}
			defer sh.Close()
			if err := sh.SetFormat(format); err != nil {
				return err
			}
			if len(scripts) == 0 {
				if shell.OnTerminal() {
					return sh.Interact(cmd.Context(), historyFile())
				}
				scripts = []script{{file: true, text: "-"}}
			}
			for _, s := range scripts {
				if err := s.run(cmd.Context(), sh); err != nil {
					return err
				}
			}
			return nil
		},
	}
	add := func(file bool) func(string) error {
		return func(text string) error {
			scripts = append(scripts, script{file, text})
			return nil
		}
	}
	cmd.Flags().FuncP("command", "c", "run this `SQL`; -c and -f may be repeated, and run in order", add(false))
	cmd.Flags().FuncP("file", "f", "run this `file`; - is standard input", add(true))
	cmd.Flags().StringVar(&format, "format", "table", "print results as a `table`, or as csv or json")
	return cmd
}

// historyFile returns "" if there is nowhere to keep the history.
func historyFile() string {
	home, err := os.UserHomeDir()
	if path := os.Getenv("SPANDREL_HISTORY"); path != "" || err != nil {
		return path
	}
	return filepath.Join(home, ".spandrel_history")
}

// connect opens a shell on url, or on the default if that is empty.
func connect(ctx context.Context, url string) (*shell.Shell, error) {
	password, err := secret(passwordVariable)
	if err != nil {
		return nil, err
	}
	return shell.Connect(ctx, url, password, os.Stdout, os.Stderr)
}

func (s script) run(ctx context.Context, sh *shell.Shell) error {
	switch {
	case !s.file:
		return sh.RunCommand(ctx, s.text, os.Stdin)
	case s.text == "-":
		return sh.Run(ctx, "stdin", os.Stdin)
	}
	file, err := os.Open(s.text)
	if err != nil {
		return err
	}
	return errors.Join(sh.Run(ctx, s.text, file), file.Close())
}
