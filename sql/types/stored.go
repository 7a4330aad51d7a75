package types

import (
	"encoding/binary"
	"math/bits"
)

// AppendStored appends the stored form of v, which is not NULL. The form may be empty, and does
// not say where it ends: the row that holds it records its length and the format's version.
func (t *Type) AppendStored(dst []byte, v Value) []byte {
	switch t.layout {
	case layoutInt:
		return appendStoredInt(dst, v.Int())
	case layoutBytes:
		return append(dst, v.Text()...)
	case layoutPair:
		return appendPair(dst, v)
	}
	return t.store(t, dst, v)
}

// Load reads all of b, which AppendStored wrote.
func (t *Type) Load(b []byte) (Value, error) {
	switch t.layout {
	case layoutInt:
		return NewInt(loadInt(b)), nil
	case layoutBytes:
		return NewBytes(b), nil
	case layoutPair:
		if len(b) != 16 {
			return Null, errCorrupt
		}
		return loadPair(b), nil
	}
	return t.load(t, b)
}

// AppendFramed appends v, which may be NULL, in a form that says where it ends.
func (t *Type) AppendFramed(dst []byte, v Value) []byte {
	dst = append(dst, 0)
	if v.IsNull() {
		return dst
	}
	start := len(dst)
	dst = t.AppendStored(dst, v)
	size := len(dst) - start
	var buf [binary.MaxVarintLen64]byte
	n := binary.PutUvarint(buf[:], uint64(size)+1)
	if n > 1 {
		dst = append(dst, buf[1:n]...)
		copy(dst[start+n-1:], dst[start:start+size])
	}
	copy(dst[start-1:], buf[:n])
	return dst
}

// LoadFramed reads what AppendFramed wrote at the start of b, and returns what follows it.
func (t *Type) LoadFramed(b []byte) (v Value, rest []byte, err error) {
	size, n := binary.Uvarint(b)
	switch {
	case n <= 0 || size > uint64(len(b)-n+1):
		return Null, nil, errCorrupt
	case size == 0:
		return Null, b[n:], nil
	}
	end := n + int(size) - 1
	v, err = t.Load(b[n:end])
	return v, b[end:], err
}

// appendStoredInt appends the fewest big-endian bytes that keep i and its sign: none for zero.
func appendStoredInt(dst []byte, i int64) []byte {
	if i == 0 {
		return dst
	}
	for n := bits.Len64(uint64(i^i>>63)) / 8; n >= 0; n-- {
		dst = append(dst, byte(i>>(8*n)))
	}
	return dst
}

func loadInt(b []byte) int64 {
	if len(b) == 0 {
		return 0
	}
	i := int64(int8(b[0]))
	for _, c := range b[1:] {
		i = i<<8 | int64(c)
	}
	return i
}

func appendPair(dst []byte, v Value) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, v.a), v.b)
}

func loadPair(b []byte) Value {
	return newPair(binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]))
}
