package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

const (
	// Patience is how long an operation may take before it counts as a hang. No fault lasts as long.
	Patience = 45 * time.Second

	connectTimeout = 5 * time.Second
	retryPause     = 100 * time.Millisecond
	processStride  = 1000 // more than there are clients in a test
)

// A Client is one connection to one node, made again whenever it is lost.
type Client struct {
	Node int
	// OnHang, if set, is called shortly before an operation is given up as a hang.
	OnHang func()

	config  *pgx.ConnConfig
	conn    *pgx.Conn
	process int
}

// NewClient returns the client numbered process in its test. It connects when first used.
func NewClient(url string, node, process int, level history.Level) (*Client, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.ConnectTimeout = connectTimeout
	config.RuntimeParams["default_transaction_isolation"] = level.SQL()
	config.RuntimeParams["client_encoding"] = "UTF8" // pgx insists on it for the simple protocol.
	return &Client{Node: node, config: config, process: process}, nil
}

func (c *Client) connect(ctx context.Context) (err error) {
	if c.conn == nil || c.conn.IsClosed() {
		c.conn, err = pgx.ConnectConfig(ctx, c.config)
	}
	return err
}

// Close drops the connection.
func (c *Client) Close() {
	if c.conn != nil {
		_ = c.conn.Close(context.Background()) // Its node may be gone.
	}
}

// A session runs the statements of one operation.
type session struct {
	ctx    context.Context
	conn   *pgx.Conn
	prefix string
	rng    *rand.Rand
	node   int
	final  bool // it reads back at the end

	last             string
	inBlock          bool
	mayHaveCommitted bool
}

func (s *session) expand(sql string) string {
	s.last = strings.ReplaceAll(sql, "@", s.prefix)
	return s.last
}

// exec runs a statement that writes, and returns how many rows it changed.
func (s *session) exec(sql string, args ...any) (int64, error) {
	s.mayHaveCommitted = !s.inBlock
	tag, err := s.conn.Exec(s.ctx, s.expand(sql), args...)
	return tag.RowsAffected(), err
}

// column runs a query of one column.
func column[T any](s *session, sql string, args ...any) ([]T, error) {
	return collect(s, pgx.RowTo[T], sql, args...)
}

type pair struct{ First, Second int }

// pairs runs a query of two integer columns.
func pairs(s *session, sql string, args ...any) ([]pair, error) {
	return collect(s, pgx.RowToStructByPos[pair], sql, args...)
}

func collect[T any](s *session, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	rows, err := s.conn.Query(s.ctx, s.expand(sql), args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

// transact runs body between BEGIN and COMMIT.
func (s *session) transact(body func() error) error {
	return pgx.BeginFunc(s.ctx, s.conn, func(pgx.Tx) error {
		s.inBlock = true
		err := body()
		if err == nil {
			s.last, s.mayHaveCommitted = "COMMIT", true
		}
		return err
	})
}

// errDeclined ends an operation whose precondition does not hold, without effect.
var errDeclined = errors.New("precondition not met")

const (
	completionUnknown   = "40003"
	uniqueViolation     = "23505"
	foreignKeyViolation = "23503"
	lockNotAvailable    = "55P03"
	duplicateTable      = "42P07"
)

// outcome holds the server to its word: any error but 40003 says that nothing was committed.
func outcome(err error, mayHaveCommitted bool) history.Outcome {
	failure, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil:
		return history.OK
	case !mayHaveCommitted, errors.Is(err, errDeclined):
		return history.Fail
	case answered && failure.Severity == "ERROR" && failure.Code != completionUnknown:
		return history.Fail
	}
	return history.Unknown
}

// transientClasses are the SQLSTATE classes of lost connections, conflicts, exhausted resources, outages and collected versions.
var transientClasses = []string{"08", "40", "53", "57", "72"}

// errMalformed marks a result that no state of the tables could give.
var errMalformed = errors.New("malformed result")

// trouble names the anomaly that err is in itself, if any.
func trouble(err error, refusals []string) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		transient := slices.ContainsFunc(transientClasses, func(class string) bool { return strings.HasPrefix(failure.Code, class) })
		if !transient && !slices.Contains(refusals, failure.Code) {
			return "unexpected error " + failure.Code
		}
	} else if _, ok := errors.AsType[pgx.ScanArgError](err); ok || errors.Is(err, errMalformed) {
		return "malformed result"
	} else if errors.Is(err, context.DeadlineExceeded) {
		return "hang"
	}
	return ""
}
