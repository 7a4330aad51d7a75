package subscribe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

// An Upstream is a replication connection to a publisher.
type Upstream struct {
	conn *pgconn.PgConn
	stop func() bool
}

const connectTimeout = 10 * time.Second

// CheckConnection refuses a connection string that cannot be read. Its error does not quote it, as it may hold a password.
func CheckConnection(connection string) (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig(connection)
	if err != nil {
		return nil, pgerr.New(pgerr.SyntaxError, "invalid connection string syntax")
	}
	return config, nil
}

// Connect returns a connection that breaks when ctx ends. The caller must Close it.
func Connect(ctx context.Context, connection, application string) (*Upstream, error) {
	config, err := CheckConnection(connection)
	if err != nil {
		return nil, err
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = application
	}
	// Values travel as text, which must lose nothing. A policy must fail a copy, and not cut it short.
	for name, value := range map[string]string{
		"replication": "database", "client_encoding": "UTF8", "DateStyle": "ISO", "IntervalStyle": "postgres", "extra_float_digits": "3",
		"search_path": "pg_catalog", "standard_conforming_strings": "on", "row_security": "off", "statement_timeout": "0", "idle_in_transaction_session_timeout": "0",
	} {
		config.RuntimeParams[name] = value
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, pgerr.New(pgerr.ConnectionFailure, "could not connect to the publisher: %v", err)
	}
	return &Upstream{conn, context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })}, nil // Its user sees the error.
}

// Close ends the connection, and with it any temporary slot.
func (u *Upstream) Close() {
	u.stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = u.conn.Close(ctx) // The publisher notices either way.
}

// remoteError makes all that goes wrong with the publisher one kind of error.
func remoteError(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return &pgerr.Error{Code: pgerr.ConnectionFailure, Message: "the publisher answered: " + e.Message, Detail: e.Detail, Hint: e.Hint}
	} else if err != nil {
		return pgerr.New(pgerr.ConnectionFailure, "lost the connection to the publisher: %v", err)
	}
	return nil
}

func (u *Upstream) query(text string) ([][][]byte, error) {
	results, err := u.conn.Exec(context.Background(), text).ReadAll()
	if err != nil || len(results) == 0 {
		return nil, err
	}
	return results[len(results)-1].Rows, nil
}

func joined[T any](items []T, text func(T) string, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}

// CreateSlot makes a slot that begins now.
func (u *Upstream) CreateSlot(name string) error {
	_, err := u.query("CREATE_REPLICATION_SLOT " + types.QuoteName(name) + " LOGICAL pgoutput NOEXPORT_SNAPSHOT")
	return remoteError(err)
}

// DropSlot drops a slot once it is idle, and reports whether there was one.
func (u *Upstream) DropSlot(name string) (bool, error) {
	_, err := u.query("DROP_REPLICATION_SLOT " + types.QuoteName(name) + " WAIT")
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == string(pgerr.UndefinedObject) {
		return false, nil
	}
	return err == nil, remoteError(err)
}

// Freeze opens a transaction that sees exactly the commits before the position that it returns.
func (u *Upstream) Freeze(temporarySlot string) (types.LSN, error) {
	if _, err := u.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return 0, remoteError(err)
	}
	rows, err := u.query("CREATE_REPLICATION_SLOT " + types.QuoteName(temporarySlot) + " TEMPORARY LOGICAL pgoutput USE_SNAPSHOT")
	if err != nil {
		return 0, remoteError(err)
	}
	if len(rows) == 1 && len(rows[0]) > 1 {
		if lsn, ok := types.ParseLSN(string(rows[0][1])); ok {
			return lsn, nil
		}
	}
	return 0, errProtocol
}

var errProtocol = pgerr.New(pgerr.ProtocolViolation, "the publisher does not keep to the replication protocol")

// Missing returns those of some publications that the publisher does not have.
func (u *Upstream) Missing(publications []string) ([]string, error) {
	rows, err := u.query("SELECT pubname FROM pg_publication")
	return slices.DeleteFunc(slices.Clone(publications), func(name string) bool {
		return slices.ContainsFunc(rows, func(row [][]byte) bool { return string(row[0]) == name })
	}), remoteError(err)
}

// A Table is one that is published.
type Table struct {
	catalog.Name
	partitioned bool
	columns     []string // nil if the publisher is older than column lists
	filters     []string // a row must pass one of them
}

// Tables lists the tables of some publications.
func (u *Upstream) Tables(publications []string) (tables []*Table, err error) {
	among := "pubname IN (" + joined(publications, deparse.Literal, ", ") + ")"
	text := "SELECT row_to_json(t), c.relkind FROM pg_publication_tables t JOIN pg_namespace n ON n.nspname = t.schemaname " +
		"JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename WHERE " + among
	version, _, _ := strings.Cut(u.conn.ParameterStatus("server_version"), ".")
	if major, err := strconv.Atoi(version); err != nil || major >= 16 {
		// This leaves out a partition that another of the publications carries as its parent.
		text += " AND c.oid IN (SELECT relid FROM pg_get_publication_tables(VARIADIC (SELECT array_agg(pubname::text) FROM pg_publication WHERE " + among + ")))"
	}
	rows, err := u.query(text + " ORDER BY c.oid")
	if err != nil {
		return nil, remoteError(err)
	}
	for _, row := range rows {
		var listed struct {
			Schemaname, Tablename, Rowfilter string
			Attnames                         []string
		}
		if err := json.Unmarshal(row[0], &listed); err != nil {
			return nil, errProtocol
		}
		name := catalog.Name{Schema: listed.Schemaname, Name: listed.Tablename}
		if len(tables) == 0 || tables[len(tables)-1].Name != name {
			tables = append(tables, &Table{Name: name, partitioned: string(row[1]) == "p", columns: listed.Attnames})
		}
		t := tables[len(tables)-1]
		if !slices.Equal(t.columns, listed.Attnames) {
			return nil, pgerr.New(pgerr.FeatureNotSupported, "cannot use different column lists for table %q in different publications", name.String())
		}
		t.filters = append(t.filters, "("+cmp.Or(listed.Rowfilter, "true")+")")
	}
	return tables, nil
}

// copyTo writes some columns of a table's published rows, as COPY's text.
func (u *Upstream) copyTo(w io.Writer, t *Table, columns []string) error {
	from := "ONLY "
	if t.partitioned {
		from = ""
	}
	_, err := u.conn.CopyTo(context.Background(), w, fmt.Sprintf("COPY (SELECT %s FROM %s%s.%s WHERE %s) TO STDOUT",
		joined(columns, types.QuoteName, ", "), from, types.QuoteName(t.Schema), types.QuoteName(t.Name.Name), strings.Join(t.filters, " OR ")))
	return remoteError(err)
}

// Start begins to stream a slot, from a position or from where it was last confirmed, whichever is later.
func (u *Upstream) Start(slot string, from types.LSN, publications []string, origin string) error {
	options := "proto_version '1', publication_names " + deparse.Literal(joined(publications, types.QuoteName, ","))
	if origin != "any" {
		options += ", origin " + deparse.Literal(origin)
	}
	return u.send(&pgproto3.Query{String: fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (%s)", types.QuoteName(slot), from, options)})
}

func (u *Upstream) send(m pgproto3.FrontendMessage) error {
	u.conn.Frontend().Send(m)
	return remoteError(u.conn.Frontend().Flush())
}

// Confirm tells the publisher that what is before a position will not be asked for again.
func (u *Upstream) Confirm(lsn types.LSN, reply bool) error {
	status := &pgoutput.Status{Written: lsn, Flushed: lsn, Applied: lsn, Time: datetime.FromTime(time.Now()), Reply: reply}
	return u.send(&pgproto3.CopyData{Data: pgoutput.Append(nil, status)})
}

// Buffered reports whether more of the stream has arrived.
func (u *Upstream) Buffered() bool { return u.conn.Frontend().ReadBufferLen() > 0 }

// Receive returns the stream's next message or keepalive, which is valid until the next call. It may return nil, as when none comes in time.
func (u *Upstream) Receive(wait time.Duration) (pgoutput.Message, error) {
	if err := u.conn.Conn().SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, remoteError(err)
	}
	received, err := u.conn.ReceiveMessage(context.Background())
	if pgconn.Timeout(err) {
		return nil, nil
	}
	switch m := received.(type) {
	case *pgproto3.ErrorResponse:
		err = pgconn.ErrorResponseToPgError(m)
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		err = io.EOF
	case *pgproto3.CopyData:
		frame, err := pgoutput.Parse(m.Data)
		if data, ok := frame.(*pgoutput.Data); ok {
			return pgoutput.Parse(data.Message)
		}
		return frame, err
	}
	return nil, remoteError(err)
}
