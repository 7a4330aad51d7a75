package copy

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"unsafe"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

const (
	chunkSize = 128 << 10
	// maxRowSize bounds a row, which a quote that is never closed would make of a whole file.
	maxRowSize = 256 << 20
)

// An input buffers a stream in chunks that are never reused.
type input struct {
	source io.Reader
	data   []byte // read and not yet taken; its spare capacity is the rest of the chunk
	err    error
}

// has reads until n bytes are buffered, or reports that the stream ended or failed first.
func (in *input) has(n int) bool {
	for len(in.data) < n && in.err == nil {
		if len(in.data) > maxRowSize {
			in.err = pgerr.New(pgerr.ProgramLimitExceeded, "COPY row is longer than %d bytes", maxRowSize)
			break
		}
		if len(in.data) == cap(in.data) {
			in.data = append(make([]byte, 0, max(chunkSize, min(2*len(in.data), maxRowSize+1))), in.data...)
		}
		var count int
		count, in.err = in.source.Read(in.data[len(in.data):cap(in.data)])
		in.data = in.data[:len(in.data)+count]
	}
	return len(in.data) >= n
}

// failure returns why the stream stopped, unless it simply ended.
func (in *input) failure() error {
	if errors.Is(in.err, io.EOF) {
		return nil
	}
	return in.err
}

func (in *input) take(n int) []byte {
	taken := in.data[:n:n]
	in.data = in.data[n:]
	return taken
}

func (in *input) startsWith(prefix string) bool {
	return in.has(len(prefix)) && bytes.HasPrefix(in.data, []byte(prefix))
}

func malformed(format string, args ...any) *pgerr.Error {
	return pgerr.New(pgerr.BadCopyFileFormat, format, args...)
}

// readLine returns the next row's text, or false at the end of the data.
func (r *Reader) readLine() (string, bool, error) {
	if !r.has(1) {
		return "", false, r.failure()
	}
	r.line++
	size, err := r.findLineEnd()
	if err != nil {
		return "", false, err
	}
	line := unsafe.String(unsafe.SliceData(r.take(size)), size)
	if err := r.takeLineEnd(); err != nil {
		return "", false, err
	}
	// In CSV the marker is also a legal value, so it counts only where psql puts it: last.
	if line == `\.` && (!r.csv || !r.has(1)) {
		return "", false, r.failure()
	}
	return line, true, nil
}

func (r *Reader) findLineEnd() (int, error) {
	quoted := false
	for at := 0; ; at++ {
		data := r.data
		for at < len(data) && !r.special[data[at]] {
			at++
		}
		if !r.has(at + 1) {
			return len(r.data), r.failure()
		}
		switch c := r.data[at]; {
		case c == '\n' || c == '\r':
			if !quoted {
				return at, nil
			}
			if r.lineEnd == "" && c == '\n' || strings.HasSuffix(r.lineEnd, string(c)) {
				r.line++
			}
		case !r.csv:
			if c == '\\' {
				at++
			}
		case quoted && r.escapes(c) && r.has(at+2) && r.escaped(r.data[at+1]):
			at++
		case c == r.quote:
			quoted = !quoted
		}
	}
}

// escapes reports whether c is an escape character other than the quote, which simply toggles twice.
func (o *Options) escapes(c byte) bool { return c == o.escape && c != o.quote }

func (o *Options) escaped(c byte) bool { return c == o.escape || c == o.quote }

// takeLineEnd insists that all lines end as the first did. Otherwise a stray carriage return would cut a row in two.
func (r *Reader) takeLineEnd() error {
	if len(r.data) == 0 {
		return nil
	}
	end := "\n"
	if r.data[0] == '\r' {
		if end = "\r"; r.lineEnd != "\r" && r.startsWith("\r\n") {
			end = "\r\n"
		}
	}
	r.take(len(end))
	if r.lineEnd == "" || r.lineEnd == end {
		r.lineEnd = end
		return nil
	}
	what, style := "carriage return", "literal"
	if end == "\n" {
		what = "newline"
	}
	if r.csv {
		style = "unquoted"
	}
	return malformed("%s %s found in data", style, what).WithHint("The file mixes kinds of line ending, or a value holds a %s that is not quoted or escaped.", what)
}

// A field is one value of a line.
type field struct {
	raw  string // as it was written
	text string
}

// split cuts a line into r.fields.
func (r *Reader) split(line string) error {
	r.fields = r.fields[:0]
	special := byte('\\')
	if r.csv {
		special = r.quote
	}
	plain := strings.IndexByte(line, special) < 0
	for {
		size := strings.IndexByte(line, r.delimiter)
		if size < 0 {
			size = len(line)
		}
		text := line[:size]
		if !plain && strings.IndexByte(text, special) >= 0 {
			var err error
			if r.csv {
				text, size, err = r.unquote(line)
			} else {
				text, size, err = r.unescape(line)
			}
			if err != nil {
				return err
			}
		}
		r.fields = append(r.fields, field{line[:size], text})
		// One field too many is enough for the error.
		if size == len(line) || len(r.fields) > len(r.Columns) {
			return nil
		}
		line = line[size+1:]
	}
}

// unquote reads the CSV field at the start of line, and returns its value and its length there.
func (r *Reader) unquote(line string) (string, int, error) {
	text, quoted, at := r.scratch[:0], false, 0
	for ; at < len(line) && (quoted || line[at] != r.delimiter); at++ {
		switch c := line[at]; {
		case quoted && c == r.escape && at+1 < len(line) && r.escaped(line[at+1]):
			at++
			text = append(text, line[at])
		case c == r.quote:
			quoted = !quoted
		default:
			text = append(text, c)
		}
	}
	if r.scratch = text; quoted {
		return "", 0, malformed("unterminated CSV quoted field")
	}
	return string(text), at, nil
}

// The control characters that the text format writes as a backslash and a letter.
const controls, controlLetters = "\b\f\n\r\t\v", "bfnrtv"

// unescape is unquote for the text format.
func (r *Reader) unescape(line string) (string, int, error) {
	text, at := r.scratch[:0], 0
	for at < len(line) && line[at] != r.delimiter {
		c := line[at]
		if at++; c == '\\' {
			if at == len(line) {
				break
			}
			if line[at] == '.' {
				return "", 0, malformed("end-of-copy marker is not alone on its line")
			}
			var size int
			c, size = escapedByte(line[at:])
			at += size
		}
		text = append(text, c)
	}
	r.scratch = text
	return string(text), at, nil
}

// escapedByte reads what follows a backslash.
func escapedByte(s string) (c byte, size int) {
	if c, size = digits(s, 8, 3); size > 0 {
		return c, size
	}
	if c, size = digits(s[1:], 16, 2); s[0] == 'x' && size > 0 {
		return c, size + 1
	}
	if i := strings.IndexByte(controlLetters, s[0]); i >= 0 {
		return controls[i], 1
	}
	return s[0], 1
}

func digits(s string, base, most int) (value byte, count int) {
	for ; count < min(most, len(s)); count++ {
		digit := max(strings.IndexByte("0123456789abcdef", s[count]), strings.IndexByte("0123456789ABCDEF", s[count]))
		if digit < 0 || digit >= base {
			break
		}
		value = value*byte(base) + byte(digit)
	}
	return value, count
}
