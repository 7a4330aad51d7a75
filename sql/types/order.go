package types

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Order is how a column of an index or a sort is arranged. The zero Order is ASC NULLS LAST.
type Order struct {
	Desc, NullsFirst bool
	// Collation may be nil, for byte order.
	Collation *Collation
}

// Ordered reports whether the type has equality and an order. Only then may its values be
// compared, hashed or made into keys.
func (t *Type) Ordered() bool {
	switch t = t.Base(); {
	case t.Elem != nil:
		return t.Elem.Ordered()
	case t.Fields != nil:
		return !slices.ContainsFunc(t.Fields, func(f Field) bool { return !f.Type.Ordered() })
	}
	return !t.unordered
}

// Compare orders two values that are not NULL. c may be nil. Equality is the same in all collations.
func (t *Type) Compare(a, b Value, c *Collation) int {
	switch {
	case t.compare != nil:
		return t.compare(t, a, b, c)
	case t.layout == layoutInt:
		return cmp.Compare(a.Int(), b.Int())
	case t.layout == layoutPair:
		return cmp.Or(cmp.Compare(a.a, b.a), cmp.Compare(a.b, b.b))
	case c.linguistic() && t.Collation != nil:
		return c.Compare(a.Text(), b.Text())
	}
	return strings.Compare(a.Text(), b.Text())
}

// CompareIn orders two values, either of which may be NULL, as their keys would be.
func (t *Type) CompareIn(a, b Value, o Order) int {
	switch {
	case a.IsNull() && b.IsNull():
		return 0
	case a.IsNull() || b.IsNull():
		if a.IsNull() == o.NullsFirst {
			return -1
		}
		return 1
	case o.Desc:
		return t.Compare(b, a, o.Collation)
	}
	return t.Compare(a, b, o.Collation)
}

// Hash mixes v, which may be NULL, into seed.
func (t *Type) Hash(seed uint64, v Value) uint64 {
	h := v.a
	switch {
	case v.IsNull():
		h = 0x6e756c6c
	case t.key != nil:
		h = xxhash.Sum64(t.key(t, make([]byte, 0, 24), v, nil))
	case t.layout == layoutBytes:
		h = xxhash.Sum64String(v.Text())
	case t.layout == layoutPair:
		h = mix(h) ^ v.b
	}
	return mix(mix(seed) ^ h)
}

func mix(h uint64) uint64 {
	hi, lo := bits.Mul64(h^0x9e3779b97f4a7c15, 0xd6e8feb86659fd93)
	return hi ^ lo
}

// The first byte of a key. That of an integer also gives its sign and length, around keyZero.
const (
	keyNullFirst = 0x01
	keyValue     = 0x80
	keyZero      = 0x80
	keyNullLast  = 0xfe
)

// AppendKey appends the key of v, which may be NULL. A key starts with a byte from 0x01 to 0xfe,
// and with one of those two only for NULL.
func (t *Type) AppendKey(dst []byte, v Value, o Order) []byte {
	if v.IsNull() {
		if o.NullsFirst {
			return append(dst, keyNullFirst)
		}
		return append(dst, keyNullLast)
	}
	start := len(dst)
	switch {
	case t.key != nil:
		dst = escapeKey(t.key(t, append(dst, keyValue), v, o.Collation), start+1)
	case t.layout == layoutInt:
		dst = appendIntKey(dst, v.Int())
	case t.layout == layoutPair:
		dst = appendPair(append(dst, keyValue), v)
	case o.Collation.linguistic() && t.Collation != nil:
		dst = escapeKey(o.Collation.appendKey(append(dst, keyValue), v.Text()), start+1)
	default:
		dst = escapeKey(append(append(dst, keyValue), v.Text()...), start+1)
	}
	if o.Desc {
		invert(dst[start:])
	}
	return dst
}

func invert(b []byte) {
	for i := range b {
		b[i] = ^b[i]
	}
}

func appendIntKey(dst []byte, i int64) []byte {
	n := (bits.Len64(uint64(i^i>>63)) + 7) / 8
	if i < 0 {
		dst = append(dst, byte(keyZero-1-n))
	} else {
		dst = append(dst, byte(keyZero+n))
	}
	for n--; n >= 0; n-- {
		dst = append(dst, byte(i>>(8*n)))
	}
	return dst
}

// escapeKey makes dst[start:] prefix-free: each zero becomes 00 ff, and 00 01 ends it.
func escapeKey(dst []byte, start int) []byte {
	zeros := bytes.Count(dst[start:], []byte{0})
	from := len(dst) - 1
	dst = append(dst, make([]byte, zeros)...)
	for ; zeros > 0; from-- {
		if dst[from] == 0 {
			dst[from+zeros] = 0xff
			zeros--
		}
		dst[from+zeros] = dst[from]
	}
	return append(dst, 0, 1)
}

// KeyHoldsValue reports whether DecodeKey recovers values. It cannot where equal values differ,
// as the numerics 1.0 and 1.00 do.
func (t *Type) KeyHoldsValue(o Order) bool {
	return t.key == nil && (t.Collation == nil || !o.Collation.linguistic())
}

var errCorrupt = pgerr.New(pgerr.DataCorrupted, "a stored value is damaged")

// DecodeKey reads the key at the start of src, and returns what follows it.
// Unless KeyHoldsValue, it only skips the key, and the value is NULL.
func (t *Type) DecodeKey(src []byte, o Order) (v Value, rest []byte, err error) {
	if len(src) == 0 {
		return Null, nil, errCorrupt
	}
	if src[0] == keyNullFirst || src[0] == keyNullLast {
		return Null, src[1:], nil
	}
	var flip byte
	if o.Desc {
		flip = 0xff
	}
	switch {
	case t.key == nil && t.layout == layoutInt:
		return decodeIntKey(src, flip)
	case t.key == nil && t.layout == layoutPair:
		if len(src) < 17 {
			return Null, nil, errCorrupt
		}
		mask := uint64(int8(flip))
		return newPair(binary.BigEndian.Uint64(src[1:])^mask, binary.BigEndian.Uint64(src[9:])^mask), src[17:], nil
	}
	return decodeEscapedKey(src[1:], flip, t.KeyHoldsValue(o))
}

func decodeIntKey(src []byte, flip byte) (Value, []byte, error) {
	if len(src) == 0 {
		return Null, nil, errCorrupt
	}
	var i int64
	n := int(src[0]^flip) - keyZero
	if n < 0 {
		i, n = -1, -n-1
	}
	if n > 8 || n >= len(src) {
		return Null, nil, errCorrupt
	}
	for _, b := range src[1 : 1+n] {
		i = i<<8 | int64(b^flip)
	}
	return NewInt(i), src[1+n:], nil
}

func decodeEscapedKey(src []byte, flip byte, wanted bool) (Value, []byte, error) {
	end, plain := 0, flip == 0
	for {
		i := bytes.IndexByte(src[end:], flip)
		if end += i; i < 0 || end+1 >= len(src) {
			return Null, nil, errCorrupt
		}
		if src[end+1]^flip == 1 {
			break
		}
		end, plain = end+2, false
	}
	body, rest := src[:end], src[end+2:]
	if !wanted {
		return Null, rest, nil
	}
	if !plain {
		if body = bytes.Clone(body); flip != 0 {
			invert(body)
		}
		body = bytes.ReplaceAll(body, []byte{0, 0xff}, []byte{0})
	}
	return NewBytes(body), rest, nil
}

// compareKeys orders the values of a type that holds bytes by their keys.
func compareKeys(t *Type, a, b Value, c *Collation) int {
	if a.Text() == b.Text() {
		return 0
	}
	return bytes.Compare(t.key(t, nil, a, c), t.key(t, nil, b, c))
}
