package shell

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/term"
)

type format int

const (
	asTable format = iota
	asCSV
	asJSON
)

// A style says how results are printed.
type style struct {
	format   format
	expanded bool // a table has a line for each value
	bare     bool // there is no header or footer
	null     string
}

// SetFormat chooses table, csv or json.
func (s *Shell) SetFormat(name string) error {
	chosen, ok := map[string]format{"table": asTable, "aligned": asTable, "csv": asCSV, "json": asJSON}[name]
	if !ok {
		return fmt.Errorf("the formats are table, csv and json, not %q", name)
	}
	s.style.format = chosen
	return nil
}

// remarks returns where tags and times go. They stay out of what a program will read.
func (s *Shell) remarks() io.Writer {
	if s.style.format == asTable {
		return s.out
	}
	return s.messages
}

func (s *Shell) printTag(tag pgconn.CommandTag, err error) error {
	if err == nil {
		_, err = fmt.Fprintln(s.remarks(), tag)
	}
	return err
}

// printResult streams CSV and JSON. A table waits for its last row, which may widen a column.
func (s *Shell) printResult(result *pgconn.ResultReader) error {
	fields := slices.Clone(result.FieldDescriptions())
	if len(fields) == 0 {
		return s.printTag(result.Close())
	}
	if s.style.format == asTable {
		all := result.Read()
		if all.Err != nil {
			return all.Err
		}
		_, err := io.WriteString(s.out, s.style.table(fields, all.Rows))
		return err
	}
	out, rows := bufio.NewWriter(s.out), 0
	var line []byte
	if s.style.format == asCSV && !s.style.bare {
		names := make([][]byte, len(fields))
		for i, field := range fields {
			names[i] = []byte(field.Name)
		}
		line = appendCSV(line, names)
	}
	for ; result.NextRow(); rows++ {
		if s.style.format == asCSV {
			line = appendCSV(line, result.Values())
		} else {
			line = appendJSON(append(line, []string{"[\n", ",\n"}[min(rows, 1)]...), fields, result.Values())
		}
		_, _ = out.Write(line) // Flush reports any error.
		line = line[:0]
	}
	// After an error the array stays open, so that it does not pass for a whole result.
	_, err := result.Close()
	if err == nil && s.style.format == asJSON {
		line = append(line, []string{"[]\n", "\n]\n"}[min(rows, 1)]...)
	}
	_, _ = out.Write(line) // Likewise.
	return errors.Join(err, out.Flush())
}

// appendCSV quotes as COPY does, so NULL and the empty string stay apart.
func appendCSV(dst []byte, values [][]byte) []byte {
	for i, value := range values {
		if i > 0 {
			dst = append(dst, ',')
		}
		if value != nil && (len(value) == 0 || bytes.ContainsAny(value, ",\"\r\n") || string(value) == `\.`) {
			value = slices.Concat([]byte(`"`), bytes.ReplaceAll(value, []byte(`"`), []byte(`""`)), []byte(`"`))
		}
		dst = append(dst, value...)
	}
	return append(dst, '\n')
}

func isNumber(field pgconn.FieldDescription) bool {
	return slices.Contains([]uint32{
		pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID,
	}, field.DataTypeOID)
}

func appendJSON(dst []byte, fields []pgconn.FieldDescription, values [][]byte) []byte {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // Any string can be encoded.
		return quoted
	}
	dst = append(dst, '{')
	for i, value := range values {
		switch oid := fields[i].DataTypeOID; {
		case value == nil:
			value = []byte("null")
		case oid == pgtype.BoolOID:
			value = strconv.AppendBool(nil, string(value) == "t")
		case oid == pgtype.JSONOID, oid == pgtype.JSONBOID, isNumber(fields[i]) && json.Valid(value):
		default:
			value = quote(string(value))
		}
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, quote(fields[i].Name)...), ':'), value...)
	}
	return append(dst, '}')
}

// printable spells out control characters, so that stored text cannot drive the terminal.
func printable(text string) string { return spellOut(text, "") }

// printableLines is printable for text whose layout matters.
func printableLines(text string) string { return spellOut(text, "\n\t") }

func spellOut(text, except string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsControl(r) && !strings.ContainsRune(except, r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// A guarded terminal is sent only text. A file or a pipe gets the bytes as they are.
type guarded struct{ terminal *os.File }

func guard(w io.Writer) io.Writer {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return guarded{file}
	}
	return w
}

func (g guarded) Write(p []byte) (int, error) {
	_, err := g.terminal.WriteString(printableLines(string(p)))
	return len(p), err
}
