package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/spandreldb/spandrel/internal/backup"
)

const (
	urlUsage   = "the `URL` of any node, as a superuser; it defaults as for spandrel sql"
	storesHelp = `a folder or s3://BUCKET/PREFIX. For S3, the credentials come from AWS_ACCESS_KEY_ID and
AWS_SECRET_ACCESS_KEY or from ~/.aws, and another service is named by AWS_ENDPOINT_URL.`
)

// onStore runs a command on the store that its last argument names.
func onStore(run func(context.Context, backup.Store, backup.Progress, []string) (report string, _ error)) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		store, err := backup.Open(args[len(args)-1])
		if err != nil {
			return err
		}
		progress, end := backup.NewProgress(os.Stderr, term.IsTerminal(int(os.Stderr.Fd())))
		report, err := run(untilSignalled(), store, progress, args[:len(args)-1])
		if end(); err == nil {
			fmt.Print(report)
		}
		return err
	}
}

func dialer(url string) func(context.Context) (*pgconn.PgConn, error) {
	var config *pgconn.Config
	return func(ctx context.Context) (*pgconn.PgConn, error) {
		if config != nil {
			return pgconn.ConnectConfig(ctx, config) // with the password that may have been asked for
		}
		sh, err := connect(ctx, url)
		if err != nil {
			return nil, err
		}
		config = sh.Config()
		return sh.Conn(), nil
	}
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup --url URL DEST",
		Short: "Back a cluster up to a folder or an object store",
		Long: `Back up all databases and roles as of one moment, without blocking anything. If DEST holds an
earlier backup of the cluster, only what has changed is added.

DEST is ` + storesHelp,
		Args: cobra.ExactArgs(1),
	}
	url := cmd.Flags().String("url", "", urlUsage)
	full := cmd.Flags().Bool("full", false, "copy everything, even if DEST holds an earlier backup")
	list := cmd.Flags().Bool("list", false, "only list the backups in DEST, and the times that they cover")
	cmd.MarkFlagsMutuallyExclusive("full", "list")
	cmd.RunE = onStore(func(ctx context.Context, store backup.Store, progress backup.Progress, _ []string) (string, error) {
		if *list {
			return "", listBackups(ctx, store)
		}
		conn, err := dialer(*url)(ctx)
		if err != nil {
			return "", err
		}
		m, err := backup.Take(ctx, backup.Cluster{Conn: conn}, store, *full, progress)
		if _ = conn.Conn().Close(); err != nil { // It has only read.
			return "", err
		}
		report := describeBackup(m)
		if m.Parent != "" && m.From == m.To {
			report += "The times since the last backup are not covered: it was longer ago than spandrel.history_retention.\n"
		}
		return report, nil
	})
	return cmd
}

func kindOf(m *backup.Manifest) string {
	if m.Parent == "" {
		return "full"
	}
	return "incremental"
}

func describeBackup(m *backup.Manifest) string {
	return fmt.Sprintf("The %s backup %s takes %s, and covers %s.\n", kindOf(m), m.Name, humanize.IBytes(uint64(m.Size())), m.Covers())
}

func listBackups(ctx context.Context, store backup.Store) error {
	all, err := backup.List(ctx, store)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tKIND\tSIZE\tCOVERS\tBUILDS ON")
	for _, m := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", m.Name, kindOf(m), humanize.IBytes(uint64(m.Size())), m.Covers(), m.Parent)
	}
	return table.Flush()
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore --url URL SRC",
		Short: "Fill an empty cluster from a backup",
		Long: `Fill an empty cluster, of any size, from the latest backup in SRC. It takes effect whole or not
at all. The role postgres keeps the password that it has in the new cluster.

SRC is ` + storesHelp,
		Args: cobra.ExactArgs(1),
	}
	url := cmd.Flags().String("url", "", urlUsage)
	var at time.Time
	cmd.Flags().Func("at", "restore this `time`, as '2030-01-31 14:00:00+00'; spandrel backup --list shows those covered", func(text string) (err error) {
		at, err = backup.ParseTime(text)
		return err
	})
	check := cmd.Flags().Bool("check", false, "only check the backup's files; no cluster is needed")
	cmd.RunE = onStore(func(ctx context.Context, store backup.Store, progress backup.Progress, _ []string) (string, error) {
		point, err := backup.Find(ctx, store, at)
		if err != nil {
			return "", err
		}
		if *check {
			return "The files for " + backup.FormatTime(point.At) + " are intact.\n", point.Check(ctx, progress)
		}
		return "Restored the cluster as it was at " + backup.FormatTime(point.At) + ".\n", point.Restore(ctx, dialer(*url), progress)
	})
	return cmd
}

func salvageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "salvage DIR... DEST",
		Short: "Make a backup from the nodes that are left of a cluster with no majority",
		Long: `Read the data folders of the surviving nodes, which must be stopped, and write what they hold as a
backup, for spandrel restore. The folders are not changed. It ends by saying what may have been lost.

DEST is ` + storesHelp,
		Args: cobra.MinimumNArgs(2),
	}
	partial := cmd.Flags().Bool("partial", false, "go on even if no replica is left of some tables' rows")
	cmd.RunE = onStore(func(ctx context.Context, store backup.Store, progress backup.Progress, dirs []string) (string, error) {
		m, losses, err := backup.Salvage(ctx, dirs, store, *partial, progress)
		if err != nil {
			return "", err
		}
		return describeBackup(m) + losses, nil
	})
	return cmd
}
