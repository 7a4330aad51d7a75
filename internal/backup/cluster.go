package backup

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/physical"
)

// A Cluster is a SQL connection to a node, as a superuser. It is a Source.
type Cluster struct{ Conn *pgconn.PgConn }

// unlimited lifts what a role's or database's settings may impose on ordinary sessions.
const unlimited = `SET statement_timeout = 0; SET transaction_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;`

func (c Cluster) exec(ctx context.Context, sql string) error { return c.Conn.Exec(ctx, sql).Close() }

// begin starts the transaction that a whole backup or restore runs in, in place of any that is open.
func (c Cluster) begin(ctx context.Context, job string) error {
	if c.Conn.TxStatus() != 'I' {
		if err := c.exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
	}
	return c.exec(ctx, unlimited+"SET application_name = 'spandrel "+job+"'; BEGIN ISOLATION LEVEL REPEATABLE READ")
}

// call runs a function of package physical.
func (c Cluster) call(ctx context.Context, function string, args ...[]byte) ([]byte, error) {
	inBinary := []int16{1}
	result := c.Conn.ExecParams(ctx, "SELECT spandrel."+function, args, nil, inBinary, inBinary).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	if len(result.Rows) != 1 {
		return nil, errors.New("the server gave no answer")
	}
	return result.Rows[0][0], nil
}

// Plan implements Source.
func (c Cluster) Plan(ctx context.Context, since clock.Timestamp) (plan physical.Plan, err error) {
	if err := c.begin(ctx, "backup"); err != nil {
		return plan, err
	}
	answer, err := c.call(ctx, "backup_plan($1)", binary.BigEndian.AppendUint64(nil, uint64(since)))
	if err != nil {
		return plan, err
	}
	err = json.Unmarshal(answer, &plan)
	return plan, err
}

// Read implements Source.
func (c Cluster) Read(ctx context.Context, op *wire.History) error {
	answer, err := c.call(ctx, "backup_read($1)", wire.EncodeRequest(nil, 0, op))
	if err != nil {
		return err
	}
	return physical.DecodePage(answer, op)
}

// tooOld reports whether the versions that a read needed have been collected.
func tooOld(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == "72000"
}
