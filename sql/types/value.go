package types

import (
	"math"
	"math/big"
	"strings"
	"unsafe"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Value is one SQL value, without its type. The zero Value is NULL. Values are immutable, and an
// accessor may be called only on a non-NULL value of a type that has that representation.
type Value struct {
	_ [0]func() // Forbids ==, which would compare addresses.
	// p is nil for NULL and &inline when a and b hold the whole value.
	// Otherwise the top byte of b says what it points to.
	p    unsafe.Pointer
	a, b uint64
}

var inline byte

const (
	holdsBytes uint64 = (iota + 1) << 56
	holdsBig
	holdsArray
	holdsRecord
	holdsRange
	holdsMask uint64 = 0xff << 56
)

// MaxSize bounds the bytes of one value, as in PostgreSQL.
const MaxSize = pgerr.MaxValueSize

// Null is the NULL of every type.
var Null Value

// IsNull reports whether v is NULL.
func (v Value) IsNull() bool { return v.p == nil }

func newPair(a, b uint64) Value { return Value{p: unsafe.Pointer(&inline), a: a, b: b} }

// NewInt makes an integer of any width, an OID, money in cents, a date in days since 2000, a time
// in microseconds since midnight, or a timestamp in microseconds since 2000.
func NewInt(i int64) Value { return newPair(uint64(i), 0) }

// Int undoes NewInt.
func (v Value) Int() int64 { return int64(v.a) }

// NewOID makes an oid, or a value of a reg* type.
func NewOID(o OID) Value { return newPair(uint64(o), 0) }

// OID undoes NewOID.
func (v Value) OID() OID { return OID(v.a) }

// NewBool makes a boolean.
func NewBool(b bool) Value {
	if b {
		return newPair(1, 0)
	}
	return newPair(0, 0)
}

// Bool undoes NewBool. It is false for NULL.
func (v Value) Bool() bool { return v.a != 0 }

// NewFloat makes a float8, or a float4 if f is exactly a float32.
func NewFloat(f float64) Value { return newPair(math.Float64bits(f), 0) }

// Float undoes NewFloat.
func (v Value) Float() float64 { return math.Float64frombits(v.a) }

// NewText makes a value of a character type, of unknown, of bytea or of json.
func NewText(s string) Value {
	if s == "" {
		return newPair(0, 0)
	}
	return Value{p: unsafe.Pointer(unsafe.StringData(s)), a: uint64(len(s)), b: holdsBytes}
}

// NewBytes is NewText without a copy: b must not change while the value is in use.
func NewBytes(b []byte) Value { return NewText(unsafe.String(unsafe.SliceData(b), len(b))) }

// Text undoes NewText.
func (v Value) Text() string { return unsafe.String((*byte)(v.p), v.a) }

// Bytes is Text as a slice, which must not be changed.
func (v Value) Bytes() []byte { return unsafe.Slice((*byte)(v.p), v.a) }

func (v Value) holds() uint64 {
	if v.p == unsafe.Pointer(&inline) {
		return 0
	}
	return v.b & holdsMask
}

// Clone returns a value that shares no bytes with the buffer that v was read from.
func (v Value) Clone() Value {
	switch v.holds() {
	case holdsBytes:
		if v.b&hasRoom == 0 {
			return NewText(strings.Clone(v.Text()))
		}
	case holdsArray:
		if a := v.Array(); !a.grown() {
			return NewArray(&Array{Dims: a.Dims, Elems: cloneAll(a.Elems)})
		}
	case holdsRecord:
		return NewRecord(v.Record().Type, cloneAll(v.Record().Fields))
	case holdsRange:
		r := *v.Range()
		r.Lower.Value, r.Upper.Value = r.Lower.Value.Clone(), r.Upper.Value.Clone()
		return NewRange(&r)
	}
	return v
}

func cloneAll(values []Value) []Value {
	clones := make([]Value, len(values))
	for i, v := range values {
		clones[i] = v.Clone()
	}
	return clones
}

// Extent is the bytes of a string, or of the list of an array's elements. Unlike Size, it takes no time.
func (v Value) Extent() int {
	switch v.holds() {
	case holdsBytes:
		return int(v.a)
	case holdsArray:
		return len(v.Array().Elems) * int(unsafe.Sizeof(v))
	}
	return 0
}

// Size estimates the bytes of memory that v keeps alive, its own included.
func (v Value) Size() int {
	size := int(unsafe.Sizeof(v))
	var parts []Value
	switch v.holds() {
	case holdsBytes:
		return size + int(v.a)
	case holdsBig:
		return size + (*big.Int)(v.p).BitLen()/8
	case holdsRange:
		return size + v.Range().Lower.Value.Size() + v.Range().Upper.Value.Size()
	case holdsArray:
		parts = v.Array().Elems
	case holdsRecord:
		parts = v.Record().Fields
	}
	for _, part := range parts {
		size += part.Size()
	}
	return size
}

// Array is an array's elements, with the last dimension varying fastest. An empty array has no
// dimensions.
type Array struct {
	Dims  []Dim
	Elems []Value
	room  *arrayRoom
}

// Dim is the extent of an array in one dimension.
type Dim struct{ Lower, Len int }

// NewArray makes an array value, which takes ownership of a.
func NewArray(a *Array) Value { return Value{p: unsafe.Pointer(a), b: holdsArray} }

// NewList makes an array of one dimension that starts at 1. It takes ownership of elems.
func NewList(elems []Value) Value {
	if len(elems) == 0 {
		return NewArray(&Array{})
	}
	return NewArray(&Array{Dims: []Dim{{1, len(elems)}}, Elems: elems})
}

// Array undoes NewArray.
func (v Value) Array() *Array { return (*Array)(v.p) }

// Tuple is a row as a value. It carries its type, because the type record says nothing of the fields.
type Tuple struct {
	Type   *Type
	Fields []Value
}

// NewRecord makes a value of t, which comes from NewComposite or RecordOf. It takes ownership of fields.
func NewRecord(t *Type, fields []Value) Value {
	return Value{p: unsafe.Pointer(&Tuple{t, fields}), b: holdsRecord}
}

// Record undoes NewRecord.
func (v Value) Record() *Tuple { return (*Tuple)(v.p) }

// Range is the values between two bounds.
type Range struct {
	Lower, Upper Bound
	Empty        bool
}

// Bound is one end of a range. A NULL Value leaves that end open to infinity.
type Bound struct {
	Value     Value
	Inclusive bool
}

// NewRange makes a range value from bounds that are already canonical.
func NewRange(r *Range) Value { return Value{p: unsafe.Pointer(r), b: holdsRange} }

// Range undoes NewRange.
func (v Value) Range() *Range { return (*Range)(v.p) }

// TextOrNull returns text, or NULL if that is empty.
func TextOrNull(text string) Value {
	if text == "" {
		return Null
	}
	return NewText(text)
}

// IntOrNull returns n, or NULL if that is zero.
func IntOrNull(n int64) Value {
	if n == 0 {
		return Null
	}
	return NewInt(n)
}

// ListOf returns an array with a value for each item.
func ListOf[T any](items []T, value func(T) Value) Value {
	values := make([]Value, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return NewList(values)
}
