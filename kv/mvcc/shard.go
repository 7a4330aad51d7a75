package mvcc

import (
	"bytes"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	chunkSize  = 32 << 10
	entryAlign = 8
	offsetBits = 12 // for chunkSize / entryAlign
	// A slot has room for so many chunks' numbers. They go round.
	chunkNumbers = 1 << (32 - offsetBits)
	fewestSlots  = 16
)

// A shard is a hash table, probed in line, that one goroutine changes while any read it. Entries are appended
// to chunks and never changed, so readers may keep them, and the garbage collector has no pointers to follow.
// The oldest chunk is evicted first. A reader that races with a change may miss an entry, and nothing worse.
type shard struct {
	seed  maphash.Seed
	slots atomic.Pointer[[]atomic.Uint64]
	ring  []atomic.Pointer[chunk] // by number; its length divides chunkNumbers

	mu        sync.Mutex
	filled    []filledChunk // oldest first
	maxChunks int
	count     int    // of the slots in use
	next      uint32 // the number of the next chunk
	evicts    bool
	lastWrite uint64 // the latest commit that wrote a key of this shard
}

type chunk struct {
	number uint32
	data   *[chunkSize]byte
}

type filledChunk struct {
	*chunk
	used int
}

// A tag is half of a key's hash, and never zero.
type tag uint32

func tagOf(hash uint64) tag { return tag(hash>>32) | 1<<31 }

// A slot is zero, or a tag, the number of a chunk and an offset in that.
type slot uint64

func (s slot) tag() tag      { return tag(s >> 32) }
func (s slot) chunk() uint32 { return uint32(s) >> offsetBits }

func (c *chunk) slot(t tag, offset int) slot {
	return slot(t)<<32 | slot(c.number)<<offsetBits | slot(offset/entryAlign)
}

func aligned(size int) int { return (size + entryAlign - 1) &^ (entryAlign - 1) }

func (s *shard) init(seed maphash.Seed, chunks int) {
	s.seed, s.maxChunks = seed, min(max(2, chunks), chunkNumbers/4)
	size := 2
	for size < s.maxChunks {
		size *= 2
	}
	s.ring = make([]atomic.Pointer[chunk], size)
	s.clear()
}

func (s *shard) clear() {
	s.slots.Store(new(make([]atomic.Uint64, fewestSlots)))
	for _, c := range s.filled {
		s.place(c.number).Store(nil)
	}
	s.filled, s.count, s.evicts = nil, 0, false
}

func (s *shard) place(number uint32) *atomic.Pointer[chunk] {
	return &s.ring[int(number)&(len(s.ring)-1)]
}

func (s *shard) home(t tag) slot {
	slots := *s.slots.Load()
	return slot(slots[int(t)&(len(slots)-1)].Load())
}

// entry returns nil if the slot is empty, or its chunk has been evicted meanwhile.
func (s *shard) entry(at slot) []byte {
	if c := s.place(at.chunk()).Load(); at != 0 && c != nil && c.number == at.chunk() {
		return c.data[at%(1<<offsetBits)*entryAlign:]
	}
	return nil
}

// find returns a key's value and the place of its slot, or else the place of an empty one.
func (s *shard) find(t tag, key []byte) (_ wire.Value, i int, found bool) {
	slots := *s.slots.Load()
	for i = int(t) & (len(slots) - 1); ; i = (i + 1) & (len(slots) - 1) {
		at := slot(slots[i].Load())
		if at == 0 {
			return wire.Value{}, i, false
		} else if at.tag() != t {
			continue
		}
		if entry := s.entry(at); entry != nil {
			if stored, value, _ := readEntry(entry); bytes.Equal(stored, key) {
				return value, i, true
			}
		}
	}
}

func (s *shard) store(t tag, key []byte, value wire.Value) {
	size := aligned(entrySize(key, value))
	if size > chunkSize/2 {
		s.remove(t, key)
		return
	}
	if n := len(s.filled); n == 0 || s.filled[n-1].used+size > chunkSize {
		s.addChunk()
	}
	if 3*s.count >= 2*len(*s.slots.Load()) {
		s.grow()
	}
	_, i, found := s.find(t, key)
	if !found {
		s.count++
	}
	last := &s.filled[len(s.filled)-1]
	appendEntry(last.data[last.used:last.used], key, value)
	(*s.slots.Load())[i].Store(uint64(last.slot(t, last.used)))
	last.used += size
}

func (s *shard) addChunk() {
	if len(s.filled) == s.maxChunks {
		s.evict()
	}
	c := &chunk{s.next, new([chunkSize]byte)}
	s.place(c.number).Store(c)
	s.filled, s.next = append(s.filled, filledChunk{chunk: c}), (s.next+1)%chunkNumbers
}

func (s *shard) evict() {
	oldest, slots := s.filled[0], *s.slots.Load()
	for offset := 0; offset < oldest.used; {
		key, _, size := readEntry(oldest.data[offset:])
		t := tagOf(maphash.Bytes(s.seed, key))
		for i := int(t) & (len(slots) - 1); slots[i].Load() != 0; i = (i + 1) & (len(slots) - 1) {
			if slot(slots[i].Load()) == oldest.slot(t, offset) {
				s.vacate(i)
				break
			}
		}
		offset += aligned(size)
	}
	s.place(oldest.number).Store(nil)
	s.filled[0] = filledChunk{}
	s.filled, s.evicts = s.filled[1:], true
}

func (s *shard) remove(t tag, key []byte) {
	if _, i, found := s.find(t, key); found {
		s.vacate(i)
	}
}

// vacate empties a slot, and moves back those after it that a probe would no longer reach.
func (s *shard) vacate(hole int) {
	slots := *s.slots.Load()
	mask := len(slots) - 1
	for i := (hole + 1) & mask; slots[i].Load() != 0; i = (i + 1) & mask {
		if at := slot(slots[i].Load()); (i-int(at.tag()))&mask >= (i-hole)&mask {
			slots[hole].Store(uint64(at))
			hole = i
		}
	}
	slots[hole].Store(0)
	s.count--
}

func (s *shard) grow() {
	old := *s.slots.Load()
	slots := make([]atomic.Uint64, 2*len(old))
	for from := range old {
		if at := slot(old[from].Load()); at != 0 {
			i := int(at.tag()) & (len(slots) - 1)
			for slots[i].Load() != 0 {
				i = (i + 1) & (len(slots) - 1)
			}
			slots[i].Store(uint64(at))
		}
	}
	s.slots.Store(&slots)
}
