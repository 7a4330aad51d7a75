package copy

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Writer turns rows into the output of COPY TO. It calls its emit function once for each row.
type Writer struct {
	*Options
	env        *types.Env
	emit       func(data []byte) error
	line, text []byte
}

// NewWriter returns a writer that has begun its output.
func NewWriter(o *Options, env *types.Env, emit func(data []byte) error) (*Writer, error) {
	w := &Writer{Options: o, env: env, emit: emit}
	if o.Binary {
		// Clients expect the header in the same message as the first row.
		w.line = append([]byte(binarySignature), make([]byte, 8)...)
	}
	if !o.header {
		return w, nil
	}
	for i, c := range o.Columns {
		w.delimit(i)
		w.appendText([]byte(c.Name), false)
	}
	return w, w.endLine()
}

// Row writes a row.
func (w *Writer) Row(row []types.Value) error {
	if w.Binary {
		return w.binaryRow(row)
	}
	for i := range w.Columns {
		if w.delimit(i); row[i].IsNull() {
			w.line = append(w.line, w.null...)
			continue
		}
		w.text = w.Columns[i].Type.AppendText(w.env, w.text[:0], row[i])
		w.appendText(w.text, w.Columns[i].forceQuote)
	}
	return w.endLine()
}

// Close ends the output.
func (w *Writer) Close() error {
	if !w.Binary {
		return nil
	}
	return w.emit(append(w.line, 0xff, 0xff))
}

func (w *Writer) delimit(column int) {
	if column > 0 {
		w.line = append(w.line, w.delimiter)
	}
}

func (w *Writer) send() error {
	line := w.line
	w.line = line[:0]
	return w.emit(line)
}

func (w *Writer) endLine() (err error) {
	if w.line = append(w.line, '\n'); w.encoding != nil {
		if w.line, err = w.encoding.NewEncoder().Bytes(w.line); err != nil {
			return pgerr.New(pgerr.UntranslatableCharacter, "a character has no equivalent in the encoding that COPY was given")
		}
	}
	return w.send()
}

func (w *Writer) appendText(text []byte, forceQuote bool) {
	if w.csv {
		w.appendCSV(text, forceQuote)
		return
	}
	for _, c := range text {
		switch {
		case c >= '\b' && c <= '\r':
			w.line = append(w.line, '\\', controlLetters[strings.IndexByte(controls, c)])
		case c == '\\' || c == w.delimiter:
			w.line = append(w.line, '\\', c)
		default:
			w.line = append(w.line, c)
		}
	}
}

func (w *Writer) appendCSV(text []byte, force bool) {
	ambiguous := string(text) == w.null || len(w.Columns) == 1 && string(text) == `\.`
	if !force && !ambiguous && !bytes.ContainsAny(text, string([]byte{w.delimiter, w.quote, '\r', '\n'})) {
		w.line = append(w.line, text...)
		return
	}
	w.line = append(w.line, w.quote)
	for _, c := range text {
		if w.escaped(c) {
			w.line = append(w.line, w.escape)
		}
		w.line = append(w.line, c)
	}
	w.line = append(w.line, w.quote)
}

func (w *Writer) binaryRow(row []types.Value) error {
	w.line = binary.BigEndian.AppendUint16(w.line, uint16(len(w.Columns)))
	for i := range w.Columns {
		w.line = append(w.line, 0xff, 0xff, 0xff, 0xff)
		if start := len(w.line); !row[i].IsNull() {
			w.line = w.Columns[i].Type.AppendBinary(w.env, w.line, row[i])
			binary.BigEndian.PutUint32(w.line[start-4:], uint32(len(w.line)-start))
		}
	}
	return w.send()
}
