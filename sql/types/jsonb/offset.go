package jsonb

import (
	"strings"
	"unsafe"
)

// OffsetOf returns where a container that was read from v would begin in PostgreSQL's storage of v.
// The method keyvalue of jsonpath shows that number. It reports false for a part of another document.
func (v Value) OffsetOf(part Value) (offset int64, inside bool) {
	address := func(v Value) uintptr { return uintptr(unsafe.Pointer(unsafe.StringData(string(v)))) }
	holds := func(v Value) bool { return address(part)-address(v) < uintptr(len(v)) }
	for holds(v) && address(v) != address(part) {
		offset = v.layOut(offset, func(child Value) bool {
			if inside = holds(child); inside {
				v = child
			}
			return inside
		})
		offset = align(offset)
	}
	return offset, holds(v)
}

func align(offset int64) int64 { return (offset + 3) &^ 3 }

// layOut returns the offset after v, were it stored from offset on, or that of the child at which stop says so.
func (v Value) layOut(offset int64, stop func(child Value) bool) int64 {
	const word = 4
	var children []Value
	switch v.Kind() {
	case KindString:
		return offset + int64(len(v.Unquoted()))
	case KindNumber:
		return align(offset) + word + storedDigits(v.String())
	case KindArray:
		children, offset = v.Elements(), align(offset)+word
	case KindObject:
		offset = align(offset) + word
		for _, m := range v.Members() {
			children, offset = append(children, m.Value), offset+word+int64(len(m.Key))
		}
	}
	offset += word * int64(len(children))
	for _, child := range children {
		if stop(child) {
			break
		}
		offset = child.layOut(offset, func(Value) bool { return false })
	}
	return offset
}

// storedDigits returns the bytes of a numeric: a header, and two for each group of four digits between the first and the last that are not zero.
func storedDigits(text string) int64 {
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	digits := strings.Repeat("0", -len(whole)&3) + whole + fraction
	first, last := strings.IndexAny(digits, "123456789"), strings.LastIndexAny(digits, "123456789")
	header := 2
	if len(fraction) > 63 || len(whole) > 4*64 {
		header = 4
	}
	if first < 0 {
		return int64(header)
	}
	return int64(header + 2*(last/4-first/4+1))
}
