package types

import (
	"sync/atomic"
	"unsafe"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// A value that is made by appending has room after it, so that a loop which builds one takes linear time. Values stay
// immutable: whoever first appends to the longest value in a buffer claims the room, and any other append copies.
// Such a value shares no bytes with anything that it was made from, so Clone need not copy it.

// An arrayRoom is the buffer of the arrays that grew from one another.
type arrayRoom struct {
	elems []Value
	used  atomic.Int64
	// bytes is the size of the elements in use.
	bytes atomic.Int64
}

// grown reports whether a's elements are those of its room.
func (a *Array) grown() bool {
	return a.room != nil && unsafe.SliceData(a.Elems) == unsafe.SliceData(a.room.elems)
}

// Append returns an array of at most one dimension with one more element.
func (a *Array) Append(v Value) (Value, error) {
	n, room := len(a.Elems), a.room
	dims := []Dim{{1, n + 1}}
	if n > 0 {
		dims[0].Lower = a.Dims[0].Lower
	}
	if _, err := CountElems(dims); err != nil {
		return Null, err
	}
	if !a.grown() || n == len(room.elems) || !room.used.CompareAndSwap(int64(n), int64(n+1)) {
		size := NewArray(a).Size()
		if err := pgerr.CheckSize(size); err != nil {
			return Null, err
		}
		room = &arrayRoom{elems: make([]Value, n+1+n/4)}
		room.used.Store(int64(n + 1))
		room.bytes.Store(int64(size))
		if copy(room.elems, a.Elems); !a.grown() {
			for i, elem := range a.Elems {
				room.elems[i] = elem.Clone()
			}
		}
	}
	size := int(room.bytes.Add(int64(v.Size()))) - v.Size()
	if err := pgerr.Count(&size, v.Size()); err != nil {
		return Null, err
	}
	room.elems[n] = v.Clone()
	return NewArray(&Array{Dims: dims, Elems: room.elems[: n+1 : n+1], room: room}), nil
}

// A textRoom lies just before the bytes of a text that has the bit hasRoom.
type textRoom struct {
	used atomic.Uint64
	size uint64
}

const (
	hasRoom = 1
	// leastGrown is the length under which copying a text costs less than keeping room.
	leastGrown = 1 << 10
	roomHeader = int(unsafe.Sizeof(textRoom{}))
)

// AppendText returns a text followed by more.
func (v Value) AppendText(more string) (Value, error) {
	n := int(v.a) + len(more)
	if v.a < leastGrown || n >= pgerr.LargeValue {
		out, err := pgerr.Append(nil, v.Text(), more)
		return NewBytes(out), err
	}
	out := Value{p: v.p, a: uint64(n), b: holdsBytes | hasRoom}
	if !v.claim(uint64(n)) {
		words := make([]uint64, (roomHeader+n+n/4*int(v.b&hasRoom))/8+1)
		out.p = unsafe.Add(unsafe.Pointer(unsafe.SliceData(words)), roomHeader)
		out.room().size = uint64(8*len(words) - roomHeader)
		out.room().used.Store(out.a)
		copy(out.Bytes(), v.Text())
	}
	copy(out.Bytes()[v.a:], more)
	return out, nil
}

func (v Value) room() *textRoom { return (*textRoom)(unsafe.Add(v.p, -roomHeader)) }

func (v Value) claim(length uint64) bool {
	return v.b&hasRoom != 0 && length <= v.room().size && v.room().used.CompareAndSwap(v.a, length)
}
