package mysql

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
)

// A target is the table and the columns that an INSERT names, with NUL between the names.
type target []byte

func beginsInsert(t token) bool { return t.is("INSERT") || t.is("REPLACE") }

// readTarget reads an INSERT from after its first word to its rows.
func (m *importer) readTarget(into target) (target, error) {
	s := m.scanner
	t := s.next()
	for t.isAny("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO") {
		t = s.next()
	}
	for {
		if !t.isName() {
			return nil, s.unexpected(t, "the name of a table")
		}
		into = append(into[:0], t.text...)
		if t = s.next(); !t.isSymbol('.') {
			break
		}
		if err := m.enter(string(into)); err != nil {
			return nil, err
		}
		t = s.next()
	}
	if t.isSymbol('(') {
		for more := true; more; more = t.isSymbol(',') {
			if t = s.next(); !t.isName() || len(into) > maxPhraseBytes {
				return nil, s.unexpected(t, "the name of a column")
			}
			into = append(append(into, 0), t.text...)
			t = s.next()
		}
		if !t.isSymbol(')') {
			return nil, s.unexpected(t, "a closing bracket")
		}
		t = s.next()
	}
	if !t.is("VALUES") && !t.is("VALUE") {
		return nil, s.unexpected(t, "VALUES")
	}
	return into, nil
}

// A load is a run of INSERT statements with one target, which it turns into the input of one COPY.
type load struct {
	*importer
	table   *table
	target  target
	spare   target    // for reading the next one
	columns []*column // in the order of the values
	ready   []byte
	sent    int // of ready
	count   int64
	lines   lineIndex
	err     error // io.EOF after the last row

	// What comes after the load: another target, or else the first token of another statement.
	following target
	next      token
}

// insert loads rows, from after the word INSERT, and returns the first token of the next statement of another kind.
func (m *importer) insert(ctx context.Context) (token, error) {
	into, err := m.readTarget(nil)
	for err == nil {
		l, line := &load{importer: m, target: into}, m.scanner.line
		if err = atLine(line, l.run(ctx)); l.following == nil {
			return l.next, err
		}
		into = l.following
	}
	return token{}, err
}

func (l *load) run(ctx context.Context) error {
	if err := l.resolve(ctx); err != nil {
		return err
	}
	stored := slices.DeleteFunc(slices.Clone(l.columns), func(c *column) bool { return c.computed != "" })
	names := joinMap(stored, func(c *column) string { return quoteName(c.name) })
	_, err := l.conn.CopyFrom(ctx, l, "COPY "+quoteName(l.table.name)+" ("+names+") FROM STDIN")
	l.table.rows += l.count
	refusal, _ := errors.AsType[*pgconn.PgError](err)
	if refusal != nil {
		if place := copyPlace.FindStringSubmatch(refusal.Where); place != nil && refusal.Code != queryCanceled {
			row, _ := strconv.ParseInt(place[1], 10, 64) // It is all digits.
			return atLine(l.lines.find(row), fmt.Errorf("row %d of %q%s: %w", l.table.rows-l.count+row, l.table.name, printable(place[2]), explain(err)))
		}
	}
	if l.err != nil && !errors.Is(l.err, io.EOF) {
		return l.err
	}
	if err != nil {
		return fmt.Errorf("in the rows of %q from here on: %w", l.table.name, explain(err))
	}
	return nil
}

var copyPlace = regexp.MustCompile(`(?s)^COPY .*?, line (\d+)(, column [^:]*)?`)

func (l *load) resolve(ctx context.Context) error {
	for i, spelling := range bytes.Split(l.target, []byte{0}) {
		name, err := l.settings.name(spelling)
		if err == nil && i == 0 {
			l.table, err = l.known(name)
		}
		if err != nil {
			return err
		}
		if c := l.table.column(name); i > 0 && c == nil {
			return fmt.Errorf("the table %q has no column %q", l.table.name, name)
		} else if i > 0 {
			l.columns = append(l.columns, c)
		}
	}
	t := l.table
	if l.columns == nil {
		l.columns = t.columns
	}
	// MySQL does not dump what it computes. A column of NULLs would pass for that.
	for _, c := range t.columns {
		if c.formula != nil && c.computed == "" && !slices.Contains(l.columns, c) {
			l.note(c.line, "the column %s: it is left out, as the dump lacks its values", t.titleOf(c))
			t.columns = slices.DeleteFunc(slices.Clone(t.columns), func(other *column) bool { return other == c })
			if err := l.exec(ctx, t.alter("DROP "+quoteName(c.name))); err != nil {
				return err
			}
		}
	}
	return nil
}

// Read implements io.Reader.
func (l *load) Read(p []byte) (int, error) {
	if l.sent == len(l.ready) {
		l.progress("importing")
		for l.ready, l.sent = l.ready[:0], 0; l.err == nil && len(l.ready) < len(p); {
			whole := len(l.ready)
			if l.err = l.readRow(); l.err != nil {
				l.ready = l.ready[:whole]
			} else {
				l.err = l.findRow()
			}
		}
		if len(l.ready) == 0 {
			return 0, l.err
		}
	}
	n := copy(p, l.ready[l.sent:])
	l.sent += n
	return n, nil
}

func (l *load) readRow() error {
	s := l.scanner
	t := s.next()
	if !t.isSymbol('(') {
		return s.unexpected(t, "a row")
	}
	l.count++
	l.lines.add(l.count, t.line)
	start := len(l.ready)
	for i, c := range l.columns {
		value, ok := readLiteral(s.next(), s.next)
		if c.computed != "" && value.is("DEFAULT") {
			ok = true
		}
		if !ok {
			return s.unexpected(value.token, "a constant for "+l.table.titleOf(c))
		}
		if c.computed == "" {
			var err error
			if l.ready, err = c.appendValue(l.ready, &value, l.settings); err == nil && len(l.ready)-start > maxTokenSize {
				err = errors.New("the row is longer than 256 MiB")
			}
			if err != nil {
				return atLine(value.line, fmt.Errorf("row %d of %q, column %s: %w", l.table.rows+l.count, l.table.name, printable(c.name), err))
			}
			l.ready = append(l.ready, '\t')
		}
		if t = s.next(); i+1 < len(l.columns) && !t.isSymbol(',') || i+1 == len(l.columns) && !t.isSymbol(')') {
			return s.unexpected(t, fmt.Sprintf("%d values for %q, with commas between them", len(l.columns), l.table.name))
		}
	}
	l.ready = append(l.ready[:max(start, len(l.ready)-1)], '\n')
	return nil
}

// findRow goes on to the next row, which may be in the next statement.
func (l *load) findRow() (err error) {
	t := l.scanner.next()
	switch {
	case t.isSymbol(','):
		return nil
	case t.kind != endOfStatement:
		return l.scanner.unexpected(t, "another row or the end of the statement")
	}
	if l.next = l.scanner.next(); !beginsInsert(l.next) {
		return io.EOF
	}
	if l.spare, err = l.readTarget(l.spare); err != nil || bytes.Equal(l.spare, l.target) {
		return atLine(l.next.line, err)
	}
	l.following = l.spare
	return io.EOF
}

// A lineIndex knows the line of each row. It is small because dumps are regular: a stretch of rows is on
// one line, or each is the same number of lines after the last.
type lineIndex []stretch

type stretch struct {
	row        int64
	line, step int
}

func (s stretch) lineOf(row int64) int { return s.line + s.step*int(row-s.row) }

func (x *lineIndex) add(row int64, line int) {
	if len(*x) > 0 {
		last := &(*x)[len(*x)-1]
		if row == last.row+1 {
			last.step = line - last.line
		}
		if last.lineOf(row) == line {
			return
		}
	}
	*x = append(*x, stretch{row: row, line: line})
}

func (x lineIndex) find(row int64) int {
	return x[max(0, sort.Search(len(x), func(i int) bool { return x[i].row > row })-1)].lineOf(row)
}
