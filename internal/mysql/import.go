// Package mysql loads the output of mysqldump into a database, as an ordinary client.
//
// Definitions go through the TiDB parser. Rows go from a scanner straight into COPY, so memory does not grow with the dump.
//
// Invariants:
//   - 1: an import is one transaction, and changes nothing that was there before it.
//   - 2: a value arrives as it was, or the import stops at its line.
//   - 3: whatever else is left out or changed in meaning is listed.
//   - 4: the dump's text reaches the server only in quotes, or as the data of COPY.
package mysql

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/klauspost/compress/gzip"
	"github.com/pingcap/tidb/pkg/parser"
)

// A Report says what an import did.
type Report struct {
	Tables  int
	Rows    int64
	Omitted []Omission // in the order of the dump
}

// An Omission is something that was not converted.
type Omission struct {
	Line int
	What string
}

func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Imported %s with %s.\n", plural(int64(r.Tables), "table"), plural(r.Rows, "row"))
	if len(r.Omitted) > 0 {
		text.WriteString("Not converted:\n")
	}
	for _, o := range r.Omitted {
		fmt.Fprintf(&text, "  line %d: %s\n", o.Line, o.What)
	}
	return text.String()
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

type lineError struct {
	line int
	err  error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }
func (e lineError) Unwrap() error { return e.err }

// atLine places an error in the dump, unless it has a place.
func atLine(line int, err error) error {
	if err == nil || errors.As(err, new(lineError)) {
		return err
	}
	return lineError{line, err}
}

type importer struct {
	conn     *pgconn.PgConn
	scanner  *scanner
	settings *settings
	grammar  grammar
	progress func(step string)

	database string // in MySQL, if the dump names it
	locked   bool   // LOCK TABLES awaits its UNLOCK
	tables   []*table
	byName   map[string]*table
	taken    nameSet // the names of relations and types
	omitted  []Omission
	said     map[string]bool
}

type countingReader struct {
	io.Reader
	count int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count += int64(n)
	return n, err
}

// Import loads a dump, plain or gzipped, into the current schema. progress hears how many of its bytes have been read.
func Import(ctx context.Context, conn *pgconn.PgConn, dump io.Reader, progress func(step string, done int64)) (Report, error) {
	counted := &countingReader{Reader: dump}
	text, err := unpack(counted)
	if err != nil {
		return Report{}, err
	}
	s := &settings{variables: map[string]string{}, client: utf8Charset}
	m := &importer{
		conn: conn, scanner: newScanner(text), settings: s, grammar: grammar{parser.New(), s},
		progress: func(step string) { progress(step, counted.count) },
		byName:   map[string]*table{}, taken: nameSet{}, said: map[string]bool{},
	}
	if err := m.run(ctx); err != nil {
		_ = m.exec(ctx, "ROLLBACK") // If that fails the connection is gone, and the transaction with it.
		return Report{}, fmt.Errorf("%w\nNothing was imported.", err)
	}
	if err := m.exec(ctx, "COMMIT"); err != nil {
		return Report{}, fmt.Errorf("%w\nThe commit failed or its answer was lost. Either all of the tables are there, or none.", err)
	}
	slices.SortStableFunc(m.omitted, func(a, b Omission) int { return cmp.Compare(a.Line, b.Line) })
	report := Report{Tables: len(m.tables), Omitted: m.omitted}
	for _, t := range m.tables {
		report.Rows += t.rows
	}
	return report, nil
}

func unpack(dump io.Reader) (io.Reader, error) {
	in := bufio.NewReaderSize(dump, readSize)
	if magic, _ := in.Peek(2); !bytes.Equal(magic, []byte{0x1f, 0x8b}) { // Reading repeats any error.
		return in, nil
	}
	return gzip.NewReader(in)
}

func (m *importer) run(ctx context.Context) error {
	s := m.scanner
	if s.skip("\ufeff"); s.skip("\xff\xfe") || s.skip("\xfe\xff") || s.has(2) && (s.peek(0) == 0 || s.peek(1) == 0) {
		return errors.New("the dump is in UTF-16, as PowerShell's > saves it, which spoils text and binary values: dump again with --result-file")
	}
	if err := m.begin(ctx); err != nil {
		return err
	}
	for t := s.next(); t.kind != endOfInput; {
		line := t.line
		var err error
		if beginsInsert(t) {
			t, err = m.insert(ctx)
		} else if err = m.statement(ctx, t); err == nil {
			t = s.next()
		}
		if err != nil {
			return atLine(line, err)
		}
		m.progress("importing")
	}
	switch {
	case !errors.Is(s.err, io.EOF):
		return s.unexpected(token{line: s.line}, "")
	case m.locked || m.settings.unfinished:
		return atLine(s.line, errors.New("the dump lacks the lines with which mysqldump ends, so it was cut short"))
	case len(m.tables)+len(m.omitted)+len(m.settings.variables) == 0:
		return errors.New("the file holds no dump")
	}
	return m.finish(ctx)
}

var (
	// harmless begin statements that do nothing to the tables.
	harmless = []string{"BEGIN", "START", "COMMIT", "FLUSH", "ANALYZE", "DO", "SELECT", "STOP", "CHANGE"}
	// Percona's mysqldump uses these to set up its storage engine.
	prepared = []string{"PREPARE", "EXECUTE", "DEALLOCATE"}
	routines = []string{"VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "SEQUENCE", "PACKAGE", "USER", "ROLE", "SERVER", "TABLESPACE"}
)

// statement carries out one that begins with first, and is not an INSERT.
func (m *importer) statement(ctx context.Context, first token) error {
	switch {
	case first.ends():
		return nil
	case first.is("DELIMITER"):
		return m.scanner.changeDelimiter()
	case !first.isAny(harmless...) && !first.isAny(prepared...) && !first.isAny("SET", "USE", "LOCK", "UNLOCK", "CREATE", "ALTER", "DROP", "GRANT"):
		return m.scanner.unexpected(first, "a statement that mysqldump writes")
	}
	p, err := m.scanner.rest(first)
	if err != nil {
		return err
	}
	if p.begins("CREATE", "OR", "REPLACE") {
		p = slices.Delete(p, 1, 3)
	}
	noun := p.find(routines...)
	switch {
	case p[0].isAny(prepared...):
		m.noteOnce(first.line, "prepared statements: they are not run")
	case p[0].isAny(harmless...) || p.at(1).isAny("DATABASE", "SCHEMA") || p[0].is("DROP") && noun == 1:
	case p[0].is("SET"):
		return m.settings.apply(p[1:], m.scanner)
	case p[0].is("USE"):
		return m.enter(string(p.at(1).text))
	case p[0].isAny("LOCK", "UNLOCK"):
		m.locked = p[0].is("LOCK")
	case p.begins("CREATE", "TABLE"):
		return m.createTable(ctx, first.line, p[2:])
	case p.begins("DROP", "TABLE"):
		return m.dropTables(ctx, p[2:])
	case p.begins("ALTER", "TABLE"):
		return m.alterTable(p[2:])
	case p[0].is("GRANT"):
		m.noteOnce(first.line, "privileges")
	case p[0].is("CREATE") && noun > 0 && p[:noun].find("INDEX", "TABLE") < 0:
		name := p.from(noun + 1)
		if name.begins("IF", "NOT", "EXISTS") {
			name = name[3:]
		}
		if name.at(1).isSymbol('.') {
			name = name[2:]
		}
		// A view comes twice: first as a stand-in.
		m.noteOnce(first.line, fmt.Sprintf("the %s %q", bytes.ToLower(p[noun].text), name.at(0).text))
	default:
		return fmt.Errorf("mysqldump does not write a statement such as %s", p.excerpt())
	}
	return nil
}

func (m *importer) note(line int, format string, args ...any) {
	m.omitted = append(m.omitted, Omission{line, fmt.Sprintf(format, args...)})
}

func (m *importer) noteOnce(line int, what string) {
	if !m.said[what] {
		m.said[what], m.omitted = true, append(m.omitted, Omission{line, what})
	}
}

func (m *importer) noteIfLong(line int, name string) {
	if len(name) > maxNameSize {
		m.note(line, "the name %q: it is cut to %d bytes", name, maxNameSize)
	}
}
