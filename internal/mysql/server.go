package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	maxNameSize = 63

	foreignKeyViolation = "23503"
	queryCanceled       = "57014"
)

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// A NUL would end the statement. As an escape it gets the server's refusal.
var escapes = strings.NewReplacer(`\`, `\\`, `'`, `''`, "\x00", `\000`)

func quoteText(text string) string { return "E'" + escapes.Replace(text) + "'" }

func joinMap[T any](items []T, f func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = f(item)
	}
	return strings.Join(texts, ", ")
}

func clip(name string, size int) string { return strings.ToValidUTF8(name[:min(len(name), size)], "") }

// printable keeps a dump's text from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// begin opens the import's transaction, and learns which names are in use.
func (m *importer) begin(ctx context.Context) error {
	results, err := m.conn.Exec(ctx, `BEGIN;
		SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
		SET LOCAL client_encoding = 'UTF8'; SET LOCAL client_min_messages = warning;
		SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(current_schema))
		UNION SELECT typname FROM pg_type WHERE typnamespace = to_regnamespace(quote_ident(current_schema))`).ReadAll()
	if err != nil {
		return err
	}
	for _, row := range results[len(results)-1].Rows {
		m.taken[string(row[0])] = true
	}
	return nil
}

// A nameSet holds the names that are in use in a schema or a table.
type nameSet map[string]bool

// claim adds a name that is not in the set, and returns it.
func (taken nameSet) claim(stem, suffix string) string {
	for n, ending := 2, suffix; ; n, ending = n+1, suffix+strconv.Itoa(n) {
		if name := clip(stem, maxNameSize-len(ending)) + ending; !taken[name] {
			taken[name] = true
			return name
		}
	}
}

func (m *importer) exec(ctx context.Context, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	return explain(m.conn.Exec(ctx, strings.Join(statements, ";\n")).Close())
}

// try runs sql, and takes it back if the server objects to what it says or to the rows. Other failures are errors.
func (m *importer) try(ctx context.Context, sql string) (refusal *pgconn.PgError, _ error) {
	err := m.exec(ctx, "SAVEPOINT attempt", sql, "RELEASE attempt")
	refusal, _ = errors.AsType[*pgconn.PgError](err)
	if refusal == nil || !slices.Contains([]string{"0A", "22", "23", "42"}, refusal.Code[:2]) {
		return nil, err
	}
	if err := m.exec(ctx, "ROLLBACK TO attempt", "RELEASE attempt"); err != nil {
		return nil, err
	}
	return refusal, nil
}

// An attempt is a statement that the import can do without.
type attempt struct {
	line       int
	title, sql string
}

func (m *importer) attempt(ctx context.Context, all ...attempt) error {
	for _, a := range all {
		if refusal, err := m.try(ctx, a.sql); err != nil {
			return err
		} else if refusal != nil {
			m.note(a.line, "%s: %s", a.title, printable(refusal.Message))
		}
	}
	return nil
}

type serverError struct{ *pgconn.PgError }

func (e serverError) Unwrap() error { return e.PgError }

func (e serverError) Error() string {
	text := printable(fmt.Sprintf("%.300s", e.Message))
	if e.Detail != "" {
		text += ": " + printable(fmt.Sprintf("%.300s", e.Detail))
	}
	return text + " (SQLSTATE " + e.Code + ")"
}

// explain adds the detail to an error of the server.
func explain(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return serverError{refusal}
	}
	return err
}
