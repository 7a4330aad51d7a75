package pgwire

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
)

// flushSize is how much output gathers before it is sent to a client that has not asked for it.
const flushSize = 64 << 10

// A message is being appended to a connection's output.
type message struct {
	c     *conn
	start int
}

func (c *conn) begin(kind byte) message {
	c.out = append(c.out, kind, 0, 0, 0, 0)
	return message{c, len(c.out) - 4}
}

func (m message) byte(b byte) message { m.c.out = append(m.c.out, b); return m }

func (m message) int16(n int) message {
	m.c.out = binary.BigEndian.AppendUint16(m.c.out, uint16(n))
	return m
}

func (m message) int32(n int) message {
	m.c.out = binary.BigEndian.AppendUint32(m.c.out, uint32(n))
	return m
}

func (m message) raw(s string) message { m.c.out = append(m.c.out, s...); return m }

func (m message) string(s string) message { return m.raw(s).byte(0) }

func (m message) end() {
	binary.BigEndian.PutUint32(m.c.out[m.start:], uint32(len(m.c.out)-m.start))
}

// Flush implements sql.Client.
func (c *conn) Flush() error {
	if len(c.out) == 0 || c.broken != nil {
		c.out = c.out[:0]
		return c.broken
	}
	_, c.broken = c.stream.Write(c.out)
	c.flushed += int64(len(c.out))
	c.out, c.replayable = c.out[:0], false
	if cap(c.out) > maxBusyBuffer {
		c.out = nil
	}
	return c.broken
}

// Full implements sql.Client.
func (c *conn) Full() bool { return len(c.out) >= flushSize }

// Offset implements sql.Client.
func (c *conn) Offset() int64 { return c.flushed + int64(len(c.out)) }

// Retract implements sql.Client.
func (c *conn) Retract(offset int64) {
	c.out = c.out[:min(max(0, offset-c.flushed), int64(len(c.out)))]
}

// Checkpoint implements sql.Client.
func (c *conn) Checkpoint() {
	c.checkpoint.in, c.checkpoint.out, c.replayable = c.current, c.Offset(), true
}

// Replay implements sql.Client.
func (c *conn) Replay() bool {
	if c.replayable {
		c.at = c.checkpoint.in
		c.Retract(c.checkpoint.out)
	}
	return c.replayable
}

// Describe implements sql.Client.
func (c *conn) Describe(columns []sql.Column, formats sql.Formats) {
	m := c.begin('T').int16(len(columns))
	for i := range columns {
		column := &columns[i]
		base := column.Type.Base()
		m.string(column.Name).int32(int(column.Table)).int16(column.Attnum)
		m.int32(int(base.OID)).int16(int(base.Len)).int32(int(column.Type.BaseTypmod(column.Typmod))).int16(int(formats.At(i)))
	}
	m.end()
}

// Row implements sql.Client.
func (c *conn) Row(columns []sql.Column, formats sql.Formats, row []types.Value) {
	m := c.begin('D').int16(len(columns))
	out := c.out
	for i := range columns {
		out = append(pgerr.Bounded(out), 0xff, 0xff, 0xff, 0xff)
		if row[i].IsNull() {
			continue
		}
		start := len(out)
		if formats.At(i) == sql.Binary {
			out = columns[i].Type.AppendBinary(c.env, out, row[i])
		} else {
			out = columns[i].Type.AppendText(c.env, out, row[i])
		}
		binary.BigEndian.PutUint32(out[start-4:], uint32(len(out)-start))
	}
	c.out = out
	m.end()
}

// Complete implements sql.Client.
func (c *conn) Complete(tag sql.Tag) {
	if tag.Command == "" {
		c.begin('I').end()
		return
	}
	m := c.begin('C').raw(tag.Command)
	if tag.Command == "INSERT" {
		m.raw(" 0")
	}
	if tag.Counted {
		c.out = strconv.AppendInt(append(c.out, ' '), tag.Rows, 10)
	}
	m.byte(0).end()
}

// Notice implements sql.Client.
func (c *conn) Notice(severity settings.Severity, notice *pgerr.Error) {
	c.report('N', severity.String(), notice)
}

func (c *conn) report(kind byte, severity string, e *pgerr.Error) {
	position := ""
	if e.Position > 0 {
		position = strconv.Itoa(e.Position)
	}
	m := c.begin(kind)
	for _, field := range []struct {
		code byte
		text string
	}{
		{'S', severity}, {'V', severity}, {'C', string(e.Code)}, {'M', e.Message}, {'D', e.Detail}, {'H', e.Hint}, {'P', position},
		{'W', e.Where}, {'s', e.Schema}, {'t', e.Table}, {'c', e.Column}, {'d', e.DataType}, {'n', e.Constraint},
	} {
		if field.text != "" || field.code == 'M' {
			// A message may quote any bytes that a client sent.
			m.byte(field.code).string(strings.ToValidUTF8(strings.ReplaceAll(field.text, "\x00", "\uFFFD"), "\uFFFD"))
		}
	}
	m.byte(0).end()
}

func (c *conn) parameterStatus(name, value string) { c.begin('S').string(name).string(value).end() }

func (c *conn) notifications() {
	for _, n := range c.session.Notifications() {
		c.begin('A').int32(int(n.Process)).string(n.Channel).string(n.Payload).end()
	}
}

// ready tells the client that it is its turn.
func (c *conn) ready() error {
	if values := c.session.Settings(); values.Unreported() {
		values.Report(c.parameterStatus)
	}
	status := c.session.Ready()
	c.notifications()
	c.begin('Z').byte(status).end()
	err := c.Flush()
	if cap(c.out) > maxIdleBuffer {
		c.out = nil
	}
	if cap(c.in) > maxIdleBuffer && c.at == len(c.in) {
		c.in, c.at, c.binding = make([]byte, 0, bufferSize), 0, sql.Binding{}
	}
	return err
}
