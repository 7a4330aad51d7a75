package mvcc

import (
	"bytes"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	pageSize = 16 << 10
	// maxPagedEntry keeps offsets within 16 bits. Larger rows are left to Pebble.
	maxPagedEntry = pageSize / 2
	pageOverhead  = 192
)

// A page holds the newest version, deletions included, of every key in its span.
// Its entries are appended and never changed, so readers may keep them.
type page struct {
	wire.Span
	data  []byte
	slots []uint16 // where each key's entry is, in key order
}

func (p *page) size() int {
	return pageOverhead + len(p.Start) + len(p.End) + cap(p.data) + 2*cap(p.slots)
}

func (p *page) entry(i int) ([]byte, wire.Value) {
	key, value, _ := readEntry(p.data[p.slots[i]:])
	return key, value
}

func (p *page) key(i int) []byte { return entryKey(p.data[p.slots[i]:]) }

// search returns the slot of the first key that is not below key.
func (p *page) search(key []byte) (i int, found bool) {
	i = sort.Search(len(p.slots), func(i int) bool { return bytes.Compare(p.key(i), key) >= 0 })
	return i, i < len(p.slots) && bytes.Equal(p.key(i), key)
}

func (p *page) get(key []byte) (value wire.Value) {
	if i, found := p.search(key); found {
		_, value = p.entry(i)
	}
	return value
}

// within returns the slots of the keys in a part of the page's span.
func (p *page) within(part wire.Span) (from, to int) {
	if to = len(p.slots); !bytes.Equal(part.Start, p.Start) {
		from, _ = p.search(part.Start)
	}
	if !bytes.Equal(part.End, p.End) {
		to, _ = p.search(part.End)
	}
	return from, to
}

// add appends an entry and returns its offset.
func (p *page) add(key []byte, value wire.Value) uint16 {
	offset := len(p.data)
	p.data = appendEntry(p.data, key, value)
	return uint16(offset)
}

// repacked returns the page without its outdated entries, and with room for more: in parts if it has outgrown one.
func (p *page) repacked() []page {
	size := 0
	for i := range p.slots {
		size += entrySize(p.entry(i))
	}
	share := size/(1+size/pageSize) + 1
	var parts []page
	for i, rest := 0, p.Span; i < len(p.slots); {
		part := page{Span: rest, data: slices.Grow([]byte(nil), share+max(share/2, pageSize/8)), slots: make([]uint16, 0, len(p.slots)-i)}
		for ; i < len(p.slots) && len(part.data) < share; i++ {
			part.slots = append(part.slots, part.add(p.entry(i)))
		}
		if i < len(p.slots) {
			part.End = bytes.Clone(p.key(i))
		}
		parts, rest.Start = append(parts, part), part.End
	}
	return parts
}
