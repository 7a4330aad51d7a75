// Package jsonb holds JSON documents: in a binary form that is read in place, and as the text
// that the type json keeps.
//
// A Value is a byte for its Kind, then:
//   - for a string, its UTF-8; for a number, its stored numeric; for a boolean, 0 or 1;
//   - for an array, its elements, the offset at which each ends, and their count;
//   - for an object, its members, the offsets at which each starts and ends, and their count. A
//     member is a key after its length as a varint, then a Value. The offsets are in the order of
//     the keys, shorter first.
//
// Offsets and counts are 32 bits. They come last so that a parser never moves what it has written.
package jsonb

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"strings"
	"unsafe"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// Kind is the type of a JSON value. The constants are in sorting order.
type Kind byte

// The kinds.
const (
	KindNull Kind = iota + 1
	KindString
	KindNumber
	KindBool
	KindArray
	KindObject
)

func (k Kind) String() string {
	return [...]string{"null", "string", "number", "boolean", "array", "object"}[k-KindNull]
}

// Value is a document in binary form. The empty Value stands for one that is missing.
type Value string

// Member is a key of an object with its value, which is a Value or a Text.
type Member[D any] struct {
	Key   string
	Value D
}

// Null is JSON's null.
const Null = Value(rune(KindNull))

// NewString makes a string.
func NewString(s string) Value { return Value(string(rune(KindString)) + s) }

// NewNumber makes a number from a finite d.
func NewNumber(d numeric.Decimal) Value { return Value(d.AppendStored([]byte{byte(KindNumber)})) }

// NewBool makes a boolean.
func NewBool(b bool) Value {
	if b {
		return Value(rune(KindBool)) + "\x01"
	}
	return Value(rune(KindBool)) + "\x00"
}

// NewArray makes an array.
func NewArray(elems []Value) Value {
	size := 0
	for _, e := range elems {
		size += len(e)
	}
	b := newBuilder(size, len(elems))
	c := b.open(KindArray)
	for _, e := range elems {
		b.out = append(b.out, e...)
		b.added(&c)
	}
	b.close(c)
	return b.value()
}

// NewObject makes an object, and sorts members. Of those with one key, the last counts.
func NewObject(members []Member[Value]) Value {
	slices.SortStableFunc(members, func(x, y Member[Value]) int { return compareKeys(x.Key, y.Key) })
	size := 0
	for _, m := range members {
		size += 1 + len(m.Key) + len(m.Value) + offsetSize
	}
	b := newBuilder(size, len(members))
	c := b.open(KindObject)
	for i, m := range members {
		if i+1 == len(members) || members[i+1].Key != m.Key {
			b.key(m.Key)
			b.out = append(b.out, m.Value...)
			b.added(&c)
		}
	}
	b.close(c)
	return b.value()
}

// builder writes a Value.
type builder struct {
	out []byte
	// spans is a stack of the children of the open containers.
	spans []span
}

const offsetSize = 4

// newBuilder has room for one container, unless that would be too large.
func newBuilder(size, children int) builder {
	const most = 1 << 20
	return builder{make([]byte, 0, min(1+size+offsetSize*(children+1), most)), make([]span, 0, children)}
}

// value returns what is written, which must stay as it is while that is in use.
func (b *builder) value() Value { return Value(unsafe.String(&b.out[0], len(b.out))) }

type span struct{ start, end int }

// container is an open array or object.
type container struct{ start, firstSpan, next int }

func (b *builder) open(k Kind) container {
	b.out = append(b.out, byte(k))
	return container{len(b.out) - 1, len(b.spans), len(b.out)}
}

func (b *builder) key(key string) {
	b.out = append(binary.AppendUvarint(b.out, uint64(len(key))), key...)
}

// added takes what was written since the last child as the next.
func (b *builder) added(c *container) {
	b.out = pgerr.Bounded(b.out)
	b.spans, c.next = append(b.spans, span{c.next, len(b.out)}), len(b.out)
}

func (b *builder) close(c container) {
	spans, object := b.spans[c.firstSpan:], Kind(b.out[c.start]) == KindObject
	if object {
		written := b.value()
		order := func(x, y span) int {
			return compareKeys(written[x.start:x.end].cutKey().Key, written[y.start:y.end].cutKey().Key)
		}
		slices.SortFunc(spans, func(x, y span) int { return cmp.Or(order(x, y), y.start-x.start) })
		spans = slices.CompactFunc(spans, func(x, y span) bool { return order(x, y) == 0 })
	}
	for _, s := range spans {
		if object {
			b.out = binary.LittleEndian.AppendUint32(b.out, uint32(s.start-c.start))
		}
		b.out = binary.LittleEndian.AppendUint32(b.out, uint32(s.end-c.start))
	}
	b.out, b.spans = binary.LittleEndian.AppendUint32(b.out, uint32(len(spans))), b.spans[:c.firstSpan]
}

func compareKeys(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b)) }

func (v Value) bytes() []byte { return unsafe.Slice(unsafe.StringData(string(v)), len(v)) }

func (v Value) cutKey() Member[Value] {
	size, n := binary.Uvarint(v.bytes())
	return Member[Value]{string(v[n : n+int(size)]), v[n+int(size):]}
}

// word returns the nth 32 bits from the end, counting from 1.
func (v Value) word(n int) int { return int(binary.LittleEndian.Uint32(v.bytes()[len(v)-4*n:])) }

// Kind returns the type of v, which is not missing.
func (v Value) Kind() Kind { return Kind(v[0]) }

// Bool returns a boolean's value.
func (v Value) Bool() bool { return v[1] != 0 }

// Number returns a number's value.
func (v Value) Number() numeric.Decimal {
	d, _ := numeric.Load(v[1:].bytes()) // The builder wrote it.
	return d
}

// Unquoted returns a string's value, and the text of anything else.
func (v Value) Unquoted() string {
	if v.Kind() == KindString {
		return string(v[1:])
	}
	return v.String()
}

// Len counts the children of an array or an object.
func (v Value) Len() int { return v.word(1) }

// Index returns an array's element, counting from the end if i is negative. It may be missing.
func (v Value) Index(i int) Value {
	if v.Kind() != KindArray || i >= v.Len() || i < -v.Len() {
		return ""
	} else if i < 0 {
		i += v.Len()
	}
	start := 1
	if i > 0 {
		start = v.word(v.Len() - i + 2)
	}
	return v[start:v.word(v.Len()-i+1)]
}

func (v Value) member(i int) Member[Value] {
	n := 2 * (v.Len() - i)
	return v[v.word(n+1):v.word(n)].cutKey()
}

// Field returns the value of an object's key. It may be missing.
func (v Value) Field(key string) Value {
	if v.Kind() == KindObject {
		if i, found := sort.Find(v.Len(), func(i int) int { return compareKeys(key, v.member(i).Key) }); found {
			return v.member(i).Value
		}
	}
	return ""
}

// Elements returns the elements of an array.
func (v Value) Elements() []Value {
	elems := make([]Value, v.Len())
	for i := range elems {
		elems[i] = v.Index(i)
	}
	return elems
}

// Members returns the members of an object.
func (v Value) Members() []Member[Value] {
	members := make([]Member[Value], v.Len(), v.Len()+1) // An edit may add one.
	for i := range members {
		members[i] = v.member(i)
	}
	return members
}

// AppendKey appends bytes that sort as PostgreSQL orders jsonb.
func (v Value) AppendKey(dst []byte) []byte {
	if v.Kind() == KindArray && v.Len() == 0 {
		return dst // At the top, and only there, an empty array is below everything.
	}
	return v.appendKey(dst)
}

func (v Value) appendKey(dst []byte) []byte {
	switch v.Kind() {
	case KindNumber:
		return v.Number().AppendKey(append(dst, v[0]))
	case KindArray:
		dst = binary.BigEndian.AppendUint32(append(dst, v[0]), uint32(v.Len()))
		for i := range v.Len() {
			dst = v.Index(i).appendKey(dst)
		}
		return dst
	case KindObject:
		dst = binary.BigEndian.AppendUint32(append(dst, v[0]), uint32(v.Len()))
		for i := range v.Len() {
			m := v.member(i)
			dst = m.Value.appendKey(append(append(dst, m.Key...), 0))
		}
		return dst
	}
	return append(append(dst, v...), 0)
}

// Contains is the operator @>.
func (v Value) Contains(part Value) bool {
	if v.Kind() == KindArray && part.Kind() < KindArray {
		return v.hasElement(part)
	}
	return v.contains(part)
}

func (v Value) hasElement(part Value) bool {
	for i := range v.Len() {
		if v.Index(i).contains(part) {
			return true
		}
	}
	return false
}

func (v Value) contains(part Value) bool {
	switch {
	case v == "" || v.Kind() != part.Kind():
		return false
	case v.Kind() == KindNumber:
		return v.Number().Cmp(part.Number()) == 0
	case v.Kind() < KindArray:
		return v == part
	case v.Kind() == KindArray:
		return v.hasElements(part)
	}
	for i := range part.Len() {
		if m := part.member(i); !v.Field(m.Key).contains(m.Value) {
			return false
		}
	}
	return true
}

func (v Value) hasElements(parts Value) bool {
	const fewEnoughToScan = 32
	var scalars map[string]bool
	if min(v.Len(), parts.Len()) > fewEnoughToScan {
		scalars = map[string]bool{}
		for _, e := range v.Elements() {
			if e.Kind() < KindArray {
				scalars[string(e.appendKey(nil))] = true
			}
		}
	}
	for i := range parts.Len() {
		if part := parts.Index(i); scalars != nil && part.Kind() < KindArray {
			if !scalars[string(part.appendKey(nil))] {
				return false
			}
		} else if !v.hasElement(part) {
			return false
		}
	}
	return true
}

// Has is the operator ?: it looks for a key, or a string at the top.
func (v Value) Has(s string) bool { return v.Field(s) != "" || v.Contains(NewString(s)) }
