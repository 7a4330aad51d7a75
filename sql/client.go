package sql

import (
	"io"

	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Client is the connection that a session serves. What it is told stays in a buffer until Flush.
type Client interface {
	Describe(columns []Column, formats Formats)
	Row(columns []Column, formats Formats, row []types.Value)
	Complete(Tag)
	Notice(settings.Severity, *pgerr.Error)

	// CopyIn flushes, and returns the data that the client then sends.
	CopyIn(format Format, columns int) (io.Reader, error)
	CopyOut(format Format, columns int)
	CopyData(data []byte)
	CopyDone()

	// Full reports whether the buffer should be flushed.
	Full() bool
	Flush() error
	// Offset marks a place in the output. Retract drops what follows it, as far as that is not yet flushed.
	Offset() int64
	Retract(offset int64)
	// Checkpoint marks the present message and place in the output. Replay goes back to both, unless it is too late.
	Checkpoint()
	Replay() bool

	// Wake ends a wait for input, and if the session is ending, soon a wait to write. Any goroutine may call it.
	Wake(ending bool)
}

// A Column describes one field of a result.
type Column = exec.Column

// Format is how a value is sent.
type Format int16

// The formats.
const (
	Text Format = iota
	Binary
)

// Formats has an entry for each value, or one for all, or none if all are text.
type Formats []Format

// At returns the format of a value.
func (f Formats) At(i int) Format {
	if len(f) == 0 {
		return Text
	}
	return f[min(i, len(f)-1)]
}

func (f Formats) check(count int, of string) error {
	if len(f) > 1 && len(f) != count {
		return pgerr.New(pgerr.ProtocolViolation, "bind message has %d formats for %d %s", len(f), count, of)
	}
	for _, format := range f {
		if format != Text && format != Binary {
			return pgerr.New(pgerr.InvalidParameterValue, "unsupported format code: %d", format)
		}
	}
	return nil
}

// A Tag says what a statement did. An empty statement has no Command.
type Tag struct {
	Command string
	Counted bool // whether Rows is part of the tag
	Rows    int64
}

// A Description says what a statement or portal takes and returns.
type Description struct {
	Params      []*types.Type
	ReturnsRows bool
	Columns     []Column
	Formats     Formats
}
