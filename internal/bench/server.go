package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spandreldb/spandrel/internal/bench/pgbench"
)

// accountsPerScale is pgbench's.
const accountsPerScale = 100_000

// spandrel is the name of the server that has ranges.
const spandrel = "Spandrel"

// A server is one side of a comparison.
type server struct {
	Config
	name    string
	pgbench pgbench.Server
	config  *pgx.ConnConfig
	loaded  map[*tables]bool
}

func newServer(name, url, password string, c Config) (*server, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.Password = cmp.Or(config.Password, password)
	return &server{c, name, pgbench.Server{URL: url, Password: password}, config, map[*tables]bool{}}, nil
}

func (s *server) load(ctx context.Context, row Row, progress io.Writer) error {
	needed, start := scripts[row.Script].tables, time.Now()
	if needed == nil || s.loaded[needed] || s.SkipLoad {
		return nil
	}
	if err := needed.load(s, ctx); err != nil {
		return fmt.Errorf("loading %s on %s: %w", needed.name, s.name, err)
	}
	s.loaded[needed] = true
	fmt.Fprintf(progress, "%s loaded %s in %.1f s\n", s.name, needed.name, time.Since(start).Seconds())
	return nil
}

func (s *server) scatter(ctx context.Context, ranges int) error {
	if ranges == 1 {
		return nil
	}
	return s.exec(ctx, scattering("pgbench_accounts", s.Scale*accountsPerScale, ranges)...)
}

// scattering returns the statements that cut a table with so many keys into ranges, and spread those.
func scattering(table string, keys, ranges int) []string {
	return []string{
		fmt.Sprintf("SELECT spandrel.split_at('%s', n * %d) FROM generate_series(1, %d) n", table, keys/ranges, ranges-1),
		fmt.Sprintf("SELECT spandrel.scatter('%s')", table),
	}
}

func (s *server) connected(ctx context.Context, use func(*pgx.Conn) error) error {
	conn, err := pgx.ConnectConfig(ctx, s.config)
	if err != nil {
		return err
	}
	return errors.Join(use(conn), conn.Close(ctx))
}

// exec runs statements, each in a transaction of its own.
func (s *server) exec(ctx context.Context, statements ...string) error {
	return s.connected(ctx, func(conn *pgx.Conn) (err error) {
		for i := 0; i < len(statements) && err == nil; i++ {
			_, err = conn.Exec(ctx, statements[i])
		}
		return err
	})
}
