package spool

import (
	"encoding/binary"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A coder writes and reads rows. An anonymous record cannot be read without its own type, which
// may differ from row to row, so it is written after the place of that in shapes.
type coder struct {
	columns []*types.Type
	shapes  []*types.Type
}

func anonymous(t *types.Type) bool {
	return t.Kind == types.KindPseudo && t.Is(types.Record) || t.Elem != nil && t.Elem.Is(types.Record)
}

func (c *coder) appendRow(dst []byte, row []types.Value) []byte {
	for i, t := range c.columns {
		dst = c.appendValue(dst, t, row[i])
	}
	return dst
}

func (c *coder) appendValue(dst []byte, t *types.Type, v types.Value) []byte {
	switch {
	case !anonymous(t) || v.IsNull():
		return t.AppendFramed(pgerr.Bounded(dst), v)
	case t.Elem != nil:
		a := v.Array()
		dst = binary.AppendUvarint(dst, uint64(1+len(a.Dims)))
		for _, d := range a.Dims {
			dst = binary.AppendUvarint(binary.AppendVarint(dst, int64(d.Lower)), uint64(d.Len))
		}
		for _, elem := range a.Elems {
			dst = c.appendValue(dst, t.Elem, elem)
		}
		return dst
	}
	r := v.Record()
	dst = binary.AppendUvarint(dst, uint64(1+c.shape(r.Type)))
	for i, f := range r.Type.Fields {
		dst = c.appendValue(dst, f.Type, r.Fields[i])
	}
	return dst
}

func (c *coder) shape(t *types.Type) int {
	i := slices.IndexFunc(c.shapes, func(other *types.Type) bool { return other == t || other.Is(t) && slices.Equal(other.Fields, t.Fields) })
	if i < 0 {
		i, c.shapes = len(c.shapes), append(c.shapes, t)
	}
	return i
}

func (c *coder) loadRow(data []byte, row []types.Value) (err error) {
	for i := 0; i < len(c.columns) && err == nil; i++ {
		row[i], data, err = c.loadValue(data, c.columns[i])
	}
	return err
}

func (c *coder) loadValue(data []byte, t *types.Type) (v types.Value, rest []byte, err error) {
	if !anonymous(t) {
		return t.LoadFramed(data)
	}
	tag, n := binary.Uvarint(data)
	switch data = data[max(n, 0):]; {
	case n <= 0:
		return v, nil, codec.ErrCorrupt
	case tag == 0:
		return types.Null, data, nil
	case t.Elem != nil:
		return c.loadArray(data, t.Elem, int(tag-1))
	}
	shape := c.shapes[tag-1]
	fields := make([]types.Value, len(shape.Fields))
	for i := 0; i < len(fields) && err == nil; i++ {
		fields[i], data, err = c.loadValue(data, shape.Fields[i].Type)
	}
	return types.NewRecord(shape, fields), data, err
}

func (c *coder) loadArray(data []byte, elem *types.Type, dimensions int) (v types.Value, rest []byte, err error) {
	a, count := &types.Array{}, min(dimensions, 1)
	for range dimensions {
		lower, n := binary.Varint(data)
		length, m := binary.Uvarint(data[n:])
		a.Dims, count, data = append(a.Dims, types.Dim{Lower: int(lower), Len: int(length)}), count*int(length), data[n+m:]
	}
	a.Elems = make([]types.Value, count)
	for i := 0; i < count && err == nil; i++ {
		a.Elems[i], data, err = c.loadValue(data, elem)
	}
	return types.NewArray(a), data, err
}
