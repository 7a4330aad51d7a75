// Package sqltest runs SQL cases from text files through a real client.
//
// A file is a list of cases with blank lines between them:
//
//	# A comment.
//	SELECT 1, NULL
//	----
//	1|NULL
//
// The output is each statement's rows, or its command tag if it returns none, then "error" and the
// SQLSTATE if it failed. Rows are sorted unless the text says ORDER BY or FETCH. The SQL may hold
// blank lines. Lines after "<<<<" and before "----" are the input of a COPY FROM STDIN.
//
// A case may begin with a line of options, such as `\columns on=b`:
//
//	columns    also print the names and type OIDs of the columns
//	verbose    also print notices, notifications, and the message and fields of an error
//	extended   use the extended protocol
//	on=NAME    use another connection
//	own        the output is particular to Spandrel, so a rewrite neither runs the case nor changes it
package sqltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const caseTimeout = time.Minute

type testCase struct {
	line       int
	source     []string // everything up to and with the "----"
	options    []string
	sql, input string
	want       []string
}

func (c *testCase) has(option string) bool { return slices.Contains(c.options, option) }

func readCases(text string) ([]*testCase, error) {
	var cases []*testCase
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for at := 0; at < len(lines); {
		length := slices.Index(lines[at:], "----")
		if length < 0 {
			return nil, fmt.Errorf("line %d: a case has no ----", at+1)
		}
		c := &testCase{source: lines[at : at+length+1]}
		body := c.source[:length]
		for len(body) > 0 && (body[0] == "" || body[0][0] == '#' || body[0][0] == '\\') {
			if options, ok := strings.CutPrefix(body[0], `\`); ok {
				c.options = append(c.options, strings.Fields(options)...)
			}
			body = body[1:]
		}
		c.line = at + length - len(body) + 1
		c.sql, c.input, _ = strings.Cut(strings.Join(body, "\n")+"\n", "\n<<<<\n")
		for at += length + 1; at < len(lines) && lines[at] != ""; at++ {
			c.want = append(c.want, lines[at])
		}
		cases = append(cases, c)
	}
	return cases, nil
}

// Check runs the cases of a file in a new database of the server at url, and reports those whose output differs.
func Check(t *testing.T, url, path string) {
	r := newRunner(t, url, path)
	for _, c := range loadCases(t, path) {
		r.compare(path, c, r.run(c))
	}
}

func (r *runner) compare(path string, c *testCase, got []string) {
	if !slices.Equal(got, c.want) {
		r.t.Errorf("%s:%d: %s got: %s %s\nwant: %s", path, c.line, c.sql, strings.Join(got, "\n      "), r.message, strings.Join(c.want, "\n      "))
	}
}

// Rewrite replaces the outputs in a file with those of the server at url.
func Rewrite(t *testing.T, url, path string) {
	r := newRunner(t, url, path)
	var lines []string
	for _, c := range loadCases(t, path) {
		if !c.has("own") {
			c.want = r.run(c)
		}
		lines = append(append(lines, c.source...), c.want...)
	}
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

type runner struct {
	t       *testing.T
	config  *pgconn.Config
	conns   map[string]*pgconn.PgConn
	asides  []string // the notices and notifications of the current case
	message string   // the text of its error
}

func loadCases(t *testing.T, path string) []*testCase {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	cases, err := readCases(string(text))
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return cases
}

func newRunner(t *testing.T, url, path string) *runner {
	r := &runner{t: t, conns: map[string]*pgconn.PgConn{}}
	var err error
	if r.config, err = pgconn.ParseConfig(url); err != nil {
		t.Fatal(err)
	}
	admin := r.conn("")
	clear(r.conns)
	name := fmt.Sprintf("cases_%08x", crc32.ChecksumIEEE([]byte(path)))
	run := func(sql string) {
		if err := admin.Exec(context.Background(), sql).Close(); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
	}
	run("DROP DATABASE IF EXISTS " + name)
	run("CREATE DATABASE " + name)
	t.Cleanup(func() { run("DROP DATABASE " + name + " WITH (FORCE)") })
	r.config = r.config.Copy()
	r.config.Database = name
	r.config.RuntimeParams["timezone"] = "UTC"
	r.config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		r.asides = append(r.asides, fmt.Sprintf("%s %s: %s", n.Severity, n.Code, n.Message))
	}
	r.config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		r.asides = append(r.asides, fmt.Sprintf("notification %s %q", n.Channel, n.Payload))
	}
	return r
}

func (r *runner) conn(name string) *pgconn.PgConn {
	if conn := r.conns[name]; conn != nil {
		return conn
	}
	conn, err := pgconn.ConnectConfig(r.t.Context(), r.config)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close(context.Background()) }) // The server may have closed it.
	r.conns[name] = conn
	return conn
}

var (
	ordered  = regexp.MustCompile(`(?i)order\s+by|^\s*(fetch|explain)\b`)
	copyFrom = regexp.MustCompile(`(?is)^\s*copy\b.*\bfrom\s+stdin\b`)
	copyTo   = regexp.MustCompile(`(?is)^\s*copy\b.*\bto\s+stdout\b`)
)

func (r *runner) run(c *testCase) []string {
	name := ""
	for _, option := range c.options {
		if other, ok := strings.CutPrefix(option, "on="); ok {
			name = other
		}
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), caseTimeout)
	defer cancel()
	r.asides, r.message = nil, ""
	lines, err := send(ctx, r.conn(name), c)
	if c.has("verbose") {
		lines = append(r.asides, lines...)
	}
	if err != nil {
		e, ok := errors.AsType[*pgconn.PgError](err)
		if !ok {
			r.t.Fatalf("line %d: %v", c.line, err)
		}
		r.message = "(" + e.Message + ")"
		lines = append(lines, errorLines(e, c.has("verbose"))...)
	}
	for i, line := range lines {
		if lines[i] = strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(line); line == "" {
			lines[i] = "(empty)"
		}
	}
	return lines
}

func send(ctx context.Context, conn *pgconn.PgConn, c *testCase) (lines []string, err error) {
	switch {
	case copyFrom.MatchString(c.sql):
		tag, err := conn.CopyFrom(ctx, strings.NewReader(c.input), c.sql)
		if err != nil {
			return nil, err
		}
		return []string{tag.String()}, nil
	case copyTo.MatchString(c.sql):
		var data bytes.Buffer
		_, err := conn.CopyTo(ctx, &data, c.sql)
		if data.Len() > 0 {
			lines = strings.Split(strings.TrimSuffix(data.String(), "\n"), "\n")
		}
		return lines, err
	case c.has("extended"):
		return resultLines(conn.ExecParams(ctx, c.sql, nil, nil, nil, nil), c)
	}
	results := conn.Exec(ctx, c.sql)
	for results.NextResult() {
		more, _ := resultLines(results.ResultReader(), c) // Close repeats the error.
		lines = append(lines, more...)
	}
	return lines, results.Close()
}

func resultLines(result *pgconn.ResultReader, c *testCase) ([]string, error) {
	var lines, header []string
	for _, field := range result.FieldDescriptions() {
		header = append(header, fmt.Sprintf("%s:%d", field.Name, field.DataTypeOID))
	}
	for result.NextRow() {
		lines = append(lines, RowText(result.Values()))
	}
	tag, err := result.Close()
	if err != nil {
		return nil, err
	}
	if !ordered.MatchString(c.sql) {
		slices.Sort(lines)
	}
	if len(lines) == 0 {
		lines = []string{tag.String()}
	}
	if c.has("columns") {
		lines = slices.Insert(lines, 0, strings.Join(header, "|"))
	}
	return lines, nil
}

// RowText returns a row as a case shows it.
func RowText(values [][]byte) string {
	row := make([]string, len(values))
	for i, value := range values {
		if row[i] = string(value); value == nil {
			row[i] = "NULL"
		}
	}
	return strings.Join(row, "|")
}

func errorLines(e *pgconn.PgError, verbose bool) []string {
	if !verbose {
		return []string{"error " + e.Code}
	}
	lines := []string{"error " + e.Code + ": " + e.Message}
	for _, field := range [][2]string{
		{"detail", e.Detail}, {"where", e.Where}, {"table", e.TableName}, {"column", e.ColumnName}, {"constraint", e.ConstraintName},
	} {
		if field[1] != "" {
			lines = append(lines, field[0]+": "+field[1])
		}
	}
	return lines
}
