package copy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Reader turns the input of COPY FROM into rows.
type Reader struct {
	*Options
	input
	// Skipped counts the rows that ON_ERROR let pass. OnSkip, if set, is told of each.
	Skipped int64
	OnSkip  func(line int64, column string)

	env     *types.Env
	table   string
	started bool
	line    int64
	lineEnd string
	special [256]bool // the bytes that matter to finding a line's end
	fields  []field
	scratch []byte
	row     []types.Value
}

// NewReader returns a reader of rows for the named table.
func NewReader(source io.Reader, o *Options, env *types.Env, table string) *Reader {
	if o.encoding != nil {
		source = o.encoding.NewDecoder().Reader(source)
	}
	r := &Reader{Options: o, input: input{source: source}, env: env, table: table, row: make([]types.Value, len(o.Columns))}
	r.special['\n'], r.special['\r'] = true, true
	if o.csv {
		r.special[o.quote], r.special[o.escape] = true, true
	} else {
		r.special['\\'] = true
	}
	return r
}

// Next returns the next row, or nil once the source has ended. The slice is reused.
func (r *Reader) Next() ([]types.Value, error) {
	start, read := r.startText, r.readText
	if r.Binary {
		start, read = r.startBinary, r.readBinary
	}
	if !r.started {
		r.started = true
		if err := start(); err != nil {
			return nil, r.Locate(err)
		}
	}
	more, err := read()
	if err == nil && more {
		return r.row, nil
	}
	if err == nil && r.err == nil {
		// The client may yet fail the COPY, after the marker that ends its data.
		_, err = io.Copy(io.Discard, r.source)
	}
	if err == nil {
		err = r.failure()
	}
	return nil, r.Locate(err)
}

// Locate adds the current line to an error, unless it already says where it arose.
func (r *Reader) Locate(err error) error { return r.locate(err, "") }

func (r *Reader) locate(err error, more string) error {
	e, ok := errors.AsType[*pgerr.Error](err)
	if !ok || e.Where != "" {
		return err
	}
	located := *e
	located.Where = fmt.Sprintf("COPY %s, line %d%s", r.table, max(1, r.line), more)
	return &located
}

func excerpt(text string) string {
	if short := types.FirstChars(text, 100); len(short) < len(text) {
		text = short + "..."
	}
	return `: "` + text + `"`
}

func (r *Reader) startText() error {
	const byteOrderMark = "\ufeff"
	if r.startsWith("\xff\xfe") || r.startsWith("\xfe\xff") {
		return pgerr.New(pgerr.CharacterNotInRepertoire, "the data is in UTF-16").WithHint("Save the file as UTF-8, or give the option ENCODING 'utf-16'.")
	}
	if r.startsWith(byteOrderMark) {
		r.take(len(byteOrderMark))
	}
	if !r.header {
		return nil
	}
	line, ok, err := r.readLine()
	if !ok || !r.matchHeader {
		return err
	}
	if err := r.splitChecked(line); err != nil {
		return err
	}
	if len(r.fields) < len(r.Columns) {
		return r.explainShortLine(malformed("wrong number of fields in header line: got %d, expected %d", len(r.fields), len(r.Columns)), line)
	}
	for i, f := range r.fields {
		if f.text != r.Columns[i].Name {
			return malformed(`column name mismatch in header line field %d: got "%s", expected "%s"`, i+1, f.text, r.Columns[i].Name)
		}
	}
	return nil
}

// splitChecked splits a line into at most one field for each column.
func (r *Reader) splitChecked(line string) error {
	if err := types.CheckText(line); err != nil {
		return pgerr.From(err).WithHint("Save the file as UTF-8, or name its encoding, as in ENCODING 'win1252'.")
	}
	err := r.split(line)
	switch {
	case err != nil:
	case len(r.Columns) == 0 && line == "":
		r.fields = nil
	case len(r.fields) > len(r.Columns):
		err = malformed("extra data after last expected column")
	}
	if err != nil {
		return r.locate(err, excerpt(line))
	}
	return nil
}

// explainShortLine adds the likely cause to the error of a line with too few fields.
func (r *Reader) explainShortLine(err error, line string) error {
	e, ok := errors.AsType[*pgerr.Error](err)
	switch other := strings.IndexAny(line, ",;|\t"); {
	case !ok || len(r.fields) == len(r.Columns):
		return err
	case strings.TrimSpace(line) == "":
		return e.WithHint("The line is blank.")
	case other >= 0 && line[other] != r.delimiter:
		return e.WithHint("The delimiter is %q, but the line seems to use %q. Give the option DELIMITER.", r.delimiter, line[other])
	}
	return e.WithHint("The line has %d of %d fields.", len(r.fields), len(r.Columns))
}

func (r *Reader) readText() (bool, error) {
	for {
		line, ok, err := r.readLine()
		if !ok {
			return false, err
		}
		if err := r.splitChecked(line); err != nil {
			return false, err
		}
		if bad, err := r.convert(); err != nil {
			if err = r.reject(bad, err); err == nil {
				continue
			}
			return false, r.locate(r.explainShortLine(err, line), ", column "+r.Columns[bad].Name+excerpt(r.fields[bad].text))
		}
		if len(r.fields) < len(r.Columns) {
			missing := malformed(`missing data for column "%s"`, r.Columns[len(r.fields)].Name)
			return false, r.locate(r.explainShortLine(missing, line), excerpt(line))
		}
		return true, nil
	}
}

// convert fills the row from the fields, or says which of them is bad.
func (r *Reader) convert() (bad int, err error) {
	for i, f := range r.fields {
		switch c := &r.Columns[i]; {
		case f.raw == r.null && !c.forceNotNull, c.forceNull && f.raw != r.null && f.text == r.null:
			r.row[i], err = types.Null, r.env.Constrain(c.Type, types.Null)
		case r.defaultMarker != nil && f.raw == *r.defaultMarker:
			if c.Default == nil {
				return i, malformed("unexpected default marker in COPY data").WithDetail(`Column "%s" has no default value.`, c.Name)
			}
			r.row[i], err = c.Default()
		default:
			// An escape can spell any byte.
			if len(f.text) != len(f.raw) {
				if err := types.CheckText(f.text); err != nil {
					return i, err
				}
			}
			r.row[i], err = c.Type.Parse(r.env, f.text, c.Typmod)
		}
		if err != nil {
			return i, err
		}
	}
	return 0, nil
}

// reject returns nil if the row with a bad field is to be skipped.
func (r *Reader) reject(bad int, err error) error {
	e, ok := errors.AsType[*pgerr.Error](err)
	if !ok {
		return err
	}
	name := r.Columns[bad].Name
	badValue := e.Code[:2] == "23" || e.Code[:2] == "22" && e.Code != pgerr.BadCopyFileFormat && e.Code != pgerr.CharacterNotInRepertoire
	if !r.skipBadRows || !badValue {
		if r.line == 1 && strings.EqualFold(r.fields[bad].text, name) {
			return e.WithHint("The first line holds the names of the columns. Give the option HEADER.")
		}
		return err
	}
	if r.Skipped++; r.rejectLimit > 0 && r.Skipped > r.rejectLimit {
		return pgerr.New(pgerr.InvalidTextRepresentation, "skipped more than REJECT_LIMIT (%d) rows due to data type incompatibility", r.rejectLimit)
	}
	if r.OnSkip != nil {
		r.OnSkip(r.line, name)
	}
	return nil
}

// need returns the next n bytes of binary data.
func (r *Reader) need(n int) ([]byte, error) {
	switch {
	case n < 0:
		return nil, malformed("invalid field size")
	case r.has(n):
		return r.take(n), nil
	case r.failure() != nil:
		return nil, r.err
	}
	return nil, malformed("unexpected EOF in COPY data")
}

func (r *Reader) startBinary() error {
	if !r.startsWith(binarySignature) && r.failure() == nil {
		return malformed("COPY file signature not recognized")
	}
	header, err := r.need(len(binarySignature) + 8)
	if err != nil {
		return err
	}
	header = header[len(binarySignature):]
	if binary.BigEndian.Uint16(header) != 0 {
		return malformed("unrecognized critical flags in COPY file header")
	}
	_, err = r.need(int(int32(binary.BigEndian.Uint32(header[4:]))))
	return err
}

func (r *Reader) readBinary() (bool, error) {
	if !r.has(1) {
		return false, nil
	}
	r.line++
	head, err := r.need(2)
	if err != nil {
		return false, err
	}
	switch count := int(int16(binary.BigEndian.Uint16(head))); {
	case count == -1 && r.has(1):
		return false, malformed("received copy data after EOF marker")
	case count == -1:
		return false, nil
	case count != len(r.Columns):
		return false, malformed("row field count is %d, expected %d", count, len(r.Columns))
	}
	for i := range r.Columns {
		if r.row[i], err = r.readBinaryField(&r.Columns[i]); err != nil {
			return false, r.locate(err, ", column "+r.Columns[i].Name)
		}
	}
	return true, nil
}

func (r *Reader) readBinaryField(c *Column) (types.Value, error) {
	data, err := r.need(4)
	if err != nil {
		return types.Null, err
	}
	size := int(int32(binary.BigEndian.Uint32(data)))
	if size == -1 {
		return types.Null, r.env.Constrain(c.Type, types.Null)
	}
	if data, err = r.need(size); err != nil {
		return types.Null, err
	}
	return c.Type.ParseBinary(r.env, data, c.Typmod)
}
