package foreign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// patience bounds the wait for the other server to obey a cancellation, or to end a transaction.
const patience = 3 * time.Second

// A link is a connection to a server.
type link struct {
	conn   *pgconn.PgConn
	server *catalog.Server
	target target

	// begun says that the local transaction has used it.
	begun bool
	// epoch counts the rollbacks, each of which closes the cursors and gives up the locks.
	epoch, cursors int
	// due holds statements that go before the next.
	due string
	// described has the columns that each query has on the other server.
	described map[string][]pgconn.FieldDescription
}

func connect(ctx context.Context, server *catalog.Server, to target) (*link, error) {
	l := &link{server: server, target: to, described: map[string][]pgconn.FieldDescription{}}
	config, err := pgconn.ParseConfig(to.keywords)
	if parsing, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parsing.ConnString = "" // invariant 4
		_, reason, _ := strings.Cut(parsing.Error(), ": ")
		err = errors.New(reason)
	}
	if err == nil {
		config.RuntimeParams = map[string]string{"application_name": to.application, "client_encoding": "UTF8"}
		if to.options != "" {
			config.RuntimeParams["options"] = to.options
		}
		if to.address != "" {
			config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{to.address}, nil }
		}
		config.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
			return &pgconn.CancelRequestContextWatcherHandler{Conn: c, DeadlineDelay: patience}
		}
		l.conn, err = pgconn.ConnectConfig(ctx, config)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), error(pgerr.New(pgerr.SqlclientUnableToEstablishSqlconnection, "could not connect to server %q", server.Name).WithDetail("%v", err)))
	}
	return l, nil
}

// begin starts the remote transaction. Its settings are local, for the sake of poolers, and make values print in a way that reads back exactly.
func (l *link) begin(ctx context.Context) error {
	_, err := l.run(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = pg_catalog; SET LOCAL timezone = 'UTC';
		SET LOCAL datestyle = ISO; SET LOCAL intervalstyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL array_nulls = on;
		SELECT; SAVEPOINT begun`)
	l.begun = err == nil
	return err
}

func (l *link) end() error {
	if !l.begun {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l.begun = false
	l.rolledBack("")
	_, err := l.run(ctx, "ROLLBACK")
	return err
}

func (l *link) rolledBack(due string) {
	l.epoch, l.due = l.epoch+1, due
	clear(l.described)
}

func (l *link) close() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l.epoch++
	_ = l.conn.Close(ctx) // Nothing was written through it.
}

// run runs statements, and returns the rows of all.
func (l *link) run(ctx context.Context, sql string) (rows [][]types.Value, err error) {
	results, size := l.conn.Exec(ctx, l.due+sql), 0
	for l.due = ""; results.NextResult(); {
		result := results.ResultReader()
		for err == nil && result.NextRow() {
			var row []types.Value
			row, err = keep(result.Values(), &size)
			rows = append(rows, row)
		}
		_, _ = result.Close() // Closing the results returns the same error.
	}
	if failure := results.Close(); failure != nil {
		return nil, l.failed(ctx, failure, sql)
	}
	return rows, err
}

// keep copies a row as texts, and adds its bytes to size.
func keep(fields [][]byte, size *int) ([]types.Value, error) {
	length := 0
	for _, field := range fields {
		length += len(field)
	}
	if err := pgerr.Count(size, length); err != nil {
		return nil, err
	}
	row, block := make([]types.Value, len(fields)), make([]byte, 0, length)
	for i, field := range fields {
		if block = append(block, field...); field != nil {
			row[i] = types.NewBytes(block[len(block)-len(field):])
		}
	}
	return row, nil
}

// describe returns the columns of a query. The locks that this takes keep them as they are.
func (l *link) describe(ctx context.Context, sql string) ([]pgconn.FieldDescription, error) {
	if fields, ok := l.described[sql]; ok {
		return fields, nil
	}
	if l.due != "" {
		if _, err := l.run(ctx, ""); err != nil {
			return nil, err
		}
	}
	statement, err := l.conn.Prepare(ctx, "", sql, nil)
	if err != nil {
		return nil, l.failed(ctx, err, sql)
	}
	l.described[sql] = statement.Fields
	return statement.Fields, nil
}

// failed translates an error. The remote transaction goes on from its start, with its snapshot, in case the local one does.
func (l *link) failed(ctx context.Context, err error, sql string) error {
	l.rolledBack("ROLLBACK TO begun; ")
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	remote, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || l.conn.IsClosed() {
		return pgerr.New(pgerr.ConnectionFailure, "lost the connection to server %q", l.server.Name).WithDetail("%v", err)
	}
	e := pgerr.New(pgerr.Code(remote.Code), "%s", remote.Message)
	e.Detail, e.Hint, e.Where = remote.Detail, remote.Hint, fmt.Sprintf("remote SQL command on server %q: %.1000s", l.server.Name, sql)
	return e
}
