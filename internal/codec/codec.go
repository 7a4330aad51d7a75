// Package codec is the binary encoding of what nodes store and send: varints,
// fixed words and length-prefixed bytes, with no reflection.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrCorrupt reports input that ends early or holds an impossible length.
var ErrCorrupt = errors.New("corrupt encoding")

// AppendUint appends v as a varint.
func AppendUint[T ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int](dst []byte, v T) []byte {
	return binary.AppendUvarint(dst, uint64(v))
}

// AppendInt64 appends v in eight bytes, which suits timestamps.
func AppendInt64[T ~int64](dst []byte, v T) []byte {
	return binary.LittleEndian.AppendUint64(dst, uint64(v))
}

// AppendBool appends v in one byte.
func AppendBool(dst []byte, v bool) []byte {
	if v {
		return append(dst, 1)
	}
	return append(dst, 0)
}

// AppendBytes appends v after its length.
func AppendBytes[T ~[]byte | ~string](dst []byte, v T) []byte {
	return append(AppendUint(dst, len(v)), v...)
}

// AppendList appends the number of items, then each of them.
func AppendList[T any](dst []byte, items []T, appendItem func(T, []byte) []byte) []byte {
	dst = AppendUint(dst, len(items))
	for _, item := range items {
		dst = appendItem(item, dst)
	}
	return dst
}

// ReadList reads what AppendList wrote.
func ReadList[T any](r *Reader, readItem func(*Reader) T) []T {
	n := r.Count()
	if n == 0 {
		return nil
	}
	items := make([]T, n)
	for i := range items {
		items[i] = readItem(r)
	}
	return items
}

// A Reader decodes from a slice. After the first failure every read returns
// zero, so callers check Err once, at the end.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads from data. Slices that it returns alias data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err returns the first failure.
func (r *Reader) Err() error { return r.err }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.rest) }

// Fail records err, unless an earlier failure stands.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

// Version reads a format version byte, and fails unless it is want.
func (r *Reader) Version(want byte) {
	if got := r.Byte(); got != want {
		r.Fail(fmt.Errorf("format version %d is unknown: this build reads version %d", got, want))
	}
}

// Take reads the next n bytes.
func (r *Reader) Take(n int) []byte {
	if n > len(r.rest) {
		r.Fail(ErrCorrupt)
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Take(1); b != nil {
		return b[0]
	}
	return 0
}

// Bool reads what AppendBool wrote.
func (r *Reader) Bool() bool { return r.Byte() != 0 }

// Uint reads what AppendUint wrote.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail(ErrCorrupt)
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Int64 reads what AppendInt64 wrote.
func (r *Reader) Int64() int64 {
	if b := r.Take(8); b != nil {
		return int64(binary.LittleEndian.Uint64(b))
	}
	return 0
}

// Count reads the length of a list whose items take at least a byte each, so
// that a corrupt length cannot cause a huge allocation.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail(ErrCorrupt)
		return 0
	}
	return int(n)
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Count()) }

// Text reads what AppendBytes wrote, as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }
