package txn

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/spandreldb/spandrel/kv/wire"
)

// A run holds pairs that are to be sorted, with no pointers for the collector to follow.
type run struct {
	data     []byte
	pairs    []runPair
	shuffled bool // the keys have not all risen
}

type runPair struct {
	word                     uint64 // the part of the key that is being sorted by
	offset, keyLen, valueLen uint32
	check                    wire.Check
}

const runPairSize = int(unsafe.Sizeof(runPair{}))

func (r *run) size() int { return len(r.data) + runPairSize*len(r.pairs) }

func (r *run) key(p runPair) []byte { return r.data[p.offset:][:p.keyLen:p.keyLen] }

func (r *run) value(p runPair) []byte { return r.data[p.offset+p.keyLen:][:p.valueLen:p.valueLen] }

// emptied returns a new run in the same memory.
func (r *run) emptied() run { return run{data: r.data[:0], pairs: r.pairs[:0]} }

func (r *run) add(key, value []byte, check wire.Check) {
	if n := len(r.pairs); !r.shuffled && n > 0 {
		r.shuffled = bytes.Compare(r.key(r.pairs[n-1]), key) >= 0
	}
	r.pairs = append(doubled(r.pairs, 1), runPair{0, uint32(len(r.data)), uint32(len(key)), uint32(len(value)), check})
	r.data = append(append(doubled(r.data, len(key)+len(value)), key...), value...)
}

// doubled makes room for n more. append alone would copy a large slice five times over.
func doubled[T any](s []T, n int) []T {
	if n <= cap(s)-len(s) {
		return s
	}
	return slices.Grow(s, max(n, len(s)))
}

// sort returns a key that is there twice, or nil.
func (r *run) sort() (duplicate []byte) {
	if !r.shuffled {
		return nil
	}
	return r.sortFrom(r.pairs, 0)
}

// sortFrom sorts pairs whose keys agree before depth. It goes by seven bytes at a time and their count,
// held beside each pair, which is several times quicker than fetching two keys for each comparison.
func (r *run) sortFrom(pairs []runPair, depth int) (duplicate []byte) {
	const step = 7
	for i := range pairs {
		var word [8]byte
		word[step] = byte(copy(word[:step], r.key(pairs[i])[depth:]))
		pairs[i].word = binary.BigEndian.Uint64(word[:])
	}
	sortByWord(pairs)
	for len(pairs) > 0 && duplicate == nil {
		n := 1
		for n < len(pairs) && pairs[n].word == pairs[0].word {
			n++
		}
		if n > 1 && byte(pairs[0].word) < step {
			return r.key(pairs[0])
		} else if n > 1 {
			duplicate = r.sortFrom(pairs[:n], depth+step)
		}
		pairs = pairs[n:]
	}
	return duplicate
}

// sortByWord is a radix sort in place, from the first eight bits in which the words differ.
func sortByWord(pairs []runPair) {
	const fewest = 64
	if len(pairs) < fewest {
		slices.SortFunc(pairs, func(a, b runPair) int { return cmp.Compare(a.word, b.word) })
		return
	}
	var differ uint64
	for i := range pairs {
		differ |= pairs[i].word ^ pairs[0].word
	}
	if differ == 0 {
		return
	}
	shift := max(0, bits.Len64(differ)-8)
	var next, end [256]int
	for i := range pairs {
		end[byte(pairs[i].word>>shift)]++
	}
	for digit, sum := 0, 0; digit < len(end); digit++ {
		next[digit], sum = sum, sum+end[digit]
		end[digit] = sum
	}
	for digit, start := 0, 0; digit < len(end); digit, start = digit+1, end[digit] {
		for next[digit] < end[digit] {
			p := &pairs[next[digit]]
			to := &next[byte(p.word>>shift)]
			*p, pairs[*to] = pairs[*to], *p
			*to++
		}
		sortByWord(pairs[start:end[digit]])
	}
}

// take removes about limit bytes from the start of rest, or all of it if little would be left. It brings
// shuffled pairs together, in a loop whose waits for memory overlap, for the sake of all that read them next.
func (r *run) take(rest *[]runPair, limit int) []wire.Item {
	n, size := 0, 0
	for ; n < len(*rest) && (size+n*runPairSize < limit || 4*(len(*rest)-n) < n && size < 2*limit); n++ {
		size += int((*rest)[n].keyLen + (*rest)[n].valueLen)
	}
	pairs := (*rest)[:n]
	*rest = (*rest)[n:]
	items := make([]wire.Item, len(pairs))
	var together []byte
	if r.shuffled {
		together = make([]byte, 0, size)
	}
	for i, p := range pairs {
		pair := r.data[p.offset:][:p.keyLen+p.valueLen]
		if r.shuffled {
			together = append(together, pair...)
			pair = together[len(together)-len(pair):]
		}
		items[i] = wire.Item{Key: slices.Clip(pair[:p.keyLen]), Value: slices.Clip(pair[p.keyLen:]), Change: wire.Put, Check: p.check}
	}
	return items
}
