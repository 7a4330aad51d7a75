package table

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A stored row is the values of its columns, one after another, between a header and a trailer:
//
//	version | count of columns (2 bytes) | stamp (4 bytes) | values | for each column, end<<1 | isNull | width
//
// Each end counts from the first value, and takes width bytes: 1, 2 or 4. The ends come
// last because their width is known only once the values are written.
const (
	formatVersion = 1
	stampOffset   = 3
	rowHeaderSize = 7
)

// maxRowSize bounds the bytes of a stored row, also of one that is loaded without a transaction's buffer.
const maxRowSize = txn.MaxWrite

var errCorruptRow = fmt.Errorf("reading a row: %w", codec.ErrCorrupt)

// A rowEncoder keeps the scratch space for encoding rows.
type rowEncoder struct {
	ends []uint32
	buf  []byte
}

// encode returns a stored row, which is valid until the next call.
func (e *rowEncoder) encode(stamp uint32, r *catalog.Relation, row []types.Value) ([]byte, error) {
	buf := e.buf[:0]
	if r.Tag != 0 {
		buf = appendTag(buf, taggedVersion, r.Tag)
	}
	buf = binary.LittleEndian.AppendUint16(append(buf, formatVersion), uint16(len(r.Columns)))
	buf, e.ends = binary.LittleEndian.AppendUint32(buf, stamp), e.ends[:0]
	first := len(buf)
	for i, c := range r.Columns {
		null := uint32(1)
		if !c.Dropped && !row[i].IsNull() {
			buf, null = c.Type.AppendStored(buf, row[i]), 0
		}
		e.ends = append(e.ends, uint32(len(buf)-first)<<1|null)
	}
	var width byte
	switch size := len(buf) - first; {
	case size < 1<<7:
		width = 1
		for _, end := range e.ends {
			buf = append(buf, byte(end))
		}
	case size < 1<<15:
		width = 2
		for _, end := range e.ends {
			buf = binary.LittleEndian.AppendUint16(buf, uint16(end))
		}
	case size <= maxRowSize:
		width = 4
		for _, end := range e.ends {
			buf = binary.LittleEndian.AppendUint32(buf, end)
		}
	default:
		return nil, pgerr.New(pgerr.ProgramLimitExceeded, "row is too big: size %d, maximum size %d", size, maxRowSize)
	}
	e.buf = append(buf, width)
	return e.buf, nil
}

// DecodeRow fills in the wanted positions of row. The values may alias data.
func DecodeRow(columns []*catalog.Column, wanted []int, data []byte, row []types.Value) (err error) {
	data = untagged(data)
	values, ends, count, width := splitRow(data)
	if width == 0 {
		return errCorruptRow
	}
	for _, i := range wanted {
		c := columns[i]
		stored, null := c.Missing, c.Missing == nil
		if i < count {
			start, end := 0, endAt(ends, width, i)
			if i > 0 {
				start = endAt(ends, width, i-1) >> 1
			}
			if start > end>>1 || end>>1 > len(values) {
				return errCorruptRow
			}
			stored, null = values[start:end>>1], end&1 != 0
		} else if c.Stamp {
			row[i] = types.NewInt(int64(binary.LittleEndian.Uint32(data[stampOffset:])))
			continue
		}
		if null || c.Dropped {
			row[i] = types.Null
		} else if row[i], err = c.Type.Load(stored); err != nil {
			return err
		}
	}
	return nil
}

// splitRow returns the parts of a stored row. width is zero if it is corrupt.
func splitRow(data []byte) (values, ends []byte, count, width int) {
	if len(data) <= rowHeaderSize || data[0] != formatVersion {
		return nil, nil, 0, 0
	}
	count, width = int(binary.LittleEndian.Uint16(data[1:])), int(data[len(data)-1])
	split := len(data) - 1 - count*width
	if split < rowHeaderSize || width != 1 && width != 2 && width != 4 {
		return nil, nil, 0, 0
	}
	return data[rowHeaderSize:split], data[split:], count, width
}

// AppendProjection appends a stored row that reads as data does at the wanted positions, which rise, and holds no other value.
func AppendProjection(dst, data []byte, wanted []int) ([]byte, error) {
	if TagOf(data) != 0 {
		dst, data = append(dst, data[:tagSize]...), data[tagSize:]
	}
	values, ends, count, width := splitRow(data)
	if width == 0 {
		return dst, errCorruptRow
	}
	if len(wanted) == 0 {
		count = 0
	} else {
		count = min(count, wanted[len(wanted)-1]+1)
	}
	dst = append(binary.LittleEndian.AppendUint16(append(dst, formatVersion), uint16(count)), data[stampOffset:rowHeaderSize]...)
	var room [64]byte
	first, start, trailer := len(dst), 0, room[:0]
	for i := range count {
		end, null := endAt(ends, width, i), 1
		if start > end>>1 || end>>1 > len(values) {
			return dst, errCorruptRow
		}
		if i == wanted[0] {
			dst, null, wanted = append(dst, values[start:end>>1]...), end&1, wanted[1:]
		}
		trailer = binary.LittleEndian.AppendUint32(trailer, uint32((len(dst)-first)<<1|null))[:len(trailer)+width]
		start = end >> 1
	}
	return append(append(dst, trailer...), byte(width)), nil
}

func endAt(ends []byte, width, i int) int {
	switch width {
	case 1:
		return int(ends[i])
	case 2:
		return int(binary.LittleEndian.Uint16(ends[2*i:]))
	}
	return int(binary.LittleEndian.Uint32(ends[4*i:]))
}

// AllColumns returns every position of a row of r.
func AllColumns(r *catalog.Relation) []int {
	all := make([]int, len(r.Columns))
	for i := range all {
		all[i] = i
	}
	return all
}

func cloneValues(values []types.Value) []types.Value {
	clone := slices.Clone(values)
	for i, v := range values {
		clone[i] = v.Clone()
	}
	return clone
}
