// Package pgoutput writes and reads the messages of PostgreSQL's logical replication protocol: those of its
// plug-in pgoutput, and the frames that carry them. Times are microseconds since 2000.
package pgoutput

import (
	"bytes"
	"encoding/binary"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Message is one of this package's structs.
type Message interface {
	kind() byte
	code(*coder)
}

// Begin opens a transaction that commits at LSN.
type Begin struct {
	LSN  types.LSN
	Time int64
	XID  uint32
}

// Commit ends a transaction. A stream that resumes at End has the next.
type Commit struct {
	LSN, End types.LSN
	Time     int64
}

// Relation describes a table before the first change to it, and again when it has changed.
type Relation struct {
	OID          types.OID
	Schema, Name string
	Identity     byte // as pg_class.relreplident
	Columns      []Column
}

// A Column is one of a Relation.
type Column struct {
	Key    bool // it is a part of the replica identity
	Name   string
	Type   types.OID
	Typmod int32
}

// Type names a type that is not built in.
type Type struct {
	OID          types.OID
	Schema, Name string
}

// The operations of a Change, and the kinds of its old row.
const (
	Insert, Update, Delete = 'I', 'U', 'D'
	OldKey, OldRow         = 'K', 'O'
)

// Change is an insertion, update or deletion. OldKind is zero if it has no old row.
type Change struct {
	Operation byte
	Relation  types.OID
	OldKind   byte
	Old, New  []Datum
}

// The kinds of Datum. Unchanged is for a large value that an update has left alone.
const Null, Unchanged, Text, Binary = 'n', 'u', 't', 'b'

// A Datum is a value of a row.
type Datum struct {
	Kind byte
	Data []byte
}

// Truncate empties some tables together.
type Truncate struct {
	Cascade, Restart bool
	Relations        []types.OID
}

// Data is the frame that carries one of the messages above.
type Data struct {
	LSN     types.LSN
	Time    int64
	Message []byte
}

// Keepalive is the frame that says how far the publisher has sent everything.
type Keepalive struct {
	LSN   types.LSN
	Time  int64
	Reply bool // it wants a Status at once
}

// Status is the frame in which a subscriber says how far it has come. It will never again ask for what is before Flushed.
type Status struct {
	Written, Flushed, Applied types.LSN
	Time                      int64
	Reply                     bool
}

func (*Begin) kind() byte     { return 'B' }
func (*Commit) kind() byte    { return 'C' }
func (*Relation) kind() byte  { return 'R' }
func (*Type) kind() byte      { return 'Y' }
func (m *Change) kind() byte  { return m.Operation }
func (*Truncate) kind() byte  { return 'T' }
func (*Data) kind() byte      { return 'w' }
func (*Keepalive) kind() byte { return 'k' }
func (*Status) kind() byte    { return 'r' }

// Append appends a message.
func Append(dst []byte, m Message) []byte {
	c := coder{data: append(dst, m.kind())}
	m.code(&c)
	return c.data
}

var errMalformed = pgerr.New(pgerr.ProtocolViolation, "malformed logical replication message")

// Parse reads a message, which shares the memory of data. It returns nil for those that say nothing of tables.
func Parse(data []byte) (m Message, err error) {
	if len(data) == 0 {
		return nil, errMalformed
	}
	switch data[0] {
	case 'O', 'M', 'h': // a transaction's origin, an application's message, a standby's feedback
		return nil, nil
	case Insert, Update, Delete:
		m = &Change{Operation: data[0]}
	case 'B':
		m = new(Begin)
	case 'C':
		m = new(Commit)
	case 'R':
		m = new(Relation)
	case 'Y':
		m = new(Type)
	case 'T':
		m = new(Truncate)
	case 'w':
		m = new(Data)
	case 'k':
		m = new(Keepalive)
	case 'r':
		m = new(Status)
	default:
		return nil, errMalformed
	}
	c := coder{data: data[1:], reading: true}
	if m.code(&c); c.bad || len(c.data) > 0 {
		return nil, errMalformed
	}
	return m, nil
}

func (m *Begin) code(c *coder) {
	number(c, 8, &m.LSN)
	number(c, 8, &m.Time)
	number(c, 4, &m.XID)
}

func (m *Commit) code(c *coder) {
	c.flags()
	number(c, 8, &m.LSN)
	number(c, 8, &m.End)
	number(c, 8, &m.Time)
}

func (m *Relation) code(c *coder) {
	number(c, 4, &m.OID)
	c.text(&m.Schema)
	c.text(&m.Name)
	number(c, 1, &m.Identity)
	count(c, 2, &m.Columns)
	for i := range m.Columns {
		column := &m.Columns[i]
		c.flags(&column.Key)
		c.text(&column.Name)
		number(c, 4, &column.Type)
		number(c, 4, &column.Typmod)
	}
}

func (m *Type) code(c *coder) {
	number(c, 4, &m.OID)
	c.text(&m.Schema)
	c.text(&m.Name)
}

func (m *Change) code(c *coder) {
	number(c, 4, &m.Relation)
	if m.OldKind != 0 || c.reading && m.Operation != Insert && !bytes.HasPrefix(c.data, []byte{'N'}) {
		number(c, 1, &m.OldKind)
		c.bad = c.bad || m.OldKind != OldKey && m.OldKind != OldRow
		c.row(&m.Old)
	}
	if m.Operation != Delete {
		number(c, 1, new(byte('N')))
		c.row(&m.New)
	}
}

func (m *Truncate) code(c *coder) {
	count(c, 4, &m.Relations)
	c.flags(&m.Cascade, &m.Restart)
	for i := range m.Relations {
		number(c, 4, &m.Relations[i])
	}
}

func (m *Data) code(c *coder) {
	number(c, 8, &m.LSN)
	number(c, 8, new(m.LSN)) // the end of the publisher's log
	number(c, 8, &m.Time)
	c.bytes(len(c.data), &m.Message)
}

func (m *Keepalive) code(c *coder) {
	number(c, 8, &m.LSN)
	number(c, 8, &m.Time)
	c.flags(&m.Reply)
}

func (m *Status) code(c *coder) {
	number(c, 8, &m.Written)
	number(c, 8, &m.Flushed)
	number(c, 8, &m.Applied)
	number(c, 8, &m.Time)
	c.flags(&m.Reply)
}

// A coder appends fields to data, or takes them from it.
type coder struct {
	data         []byte
	reading, bad bool
}

func (c *coder) take(n int) (taken []byte) {
	if c.bad = c.bad || n < 0 || n > len(c.data); !c.bad {
		taken, c.data = c.data[:n:n], c.data[n:]
	}
	return taken
}

func number[T ~uint8 | ~int | ~int32 | ~uint32 | ~int64 | ~uint64](c *coder, size int, v *T) {
	var word [8]byte
	if c.reading {
		copy(word[8-size:], c.take(size))
		*v = T(binary.BigEndian.Uint64(word[:]))
	} else {
		binary.BigEndian.PutUint64(word[:], uint64(*v))
		c.data = append(c.data, word[8-size:]...)
	}
}

func count[T any](c *coder, size int, items *[]T) {
	n := len(*items)
	if number(c, size, &n); c.reading {
		if c.bad = c.bad || n > len(c.data); !c.bad {
			*items = make([]T, n)
		}
	}
}

// flags codes a byte, whose lowest bits they are.
func (c *coder) flags(flags ...*bool) {
	var bits byte
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	number(c, 1, &bits)
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}

// bytes reads n bytes, or writes all.
func (c *coder) bytes(n int, v *[]byte) {
	if c.reading {
		*v = c.take(n)
	} else {
		c.data = append(c.data, *v...)
	}
}

func (c *coder) text(v *string) {
	if c.reading {
		*v = string(c.take(bytes.IndexByte(c.data, 0)))
		c.take(1)
	} else {
		c.data = append(append(c.data, *v...), 0)
	}
}

func (c *coder) row(row *[]Datum) {
	count(c, 2, row)
	for i := range *row {
		d := &(*row)[i]
		if number(c, 1, &d.Kind); d.Kind != Null && d.Kind != Unchanged {
			size := len(d.Data)
			number(c, 4, &size)
			c.bytes(size, &d.Data)
		}
	}
}
