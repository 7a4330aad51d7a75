package rows

import "github.com/spandreldb/spandrel/sql/types"

// A Sieve is a Bloom filter of values. The empty one lets everything through.
type Sieve []byte

// Sieve returns one for the first key of each row, or the empty one if that would be too large to send.
func (t *Table) Sieve() Sieve {
	const bitsEach, mostBytes = 12, 256 << 10
	size := t.Len()*bitsEach/8 + 1
	if size > mostBytes || t.spill != nil {
		return nil
	}
	s := make(Sieve, size)
	for _, row := range t.rows {
		place, bits := s.locate(t.keys[0], row[0])
		s[place] |= bits
	}
	return s
}

// locate returns a byte, and two bits of it.
func (s Sieve) locate(t *types.Type, v types.Value) (place int, bits byte) {
	hash := t.Hash(0, v)
	return int(hash >> 32 * uint64(len(s)) >> 32), 1<<(hash&7) | 1<<(hash>>3&7)
}

// MayHave is false only for a value that was not among the keys.
func (s Sieve) MayHave(t *types.Type, v types.Value) bool {
	if len(s) == 0 {
		return true
	}
	place, bits := s.locate(t, v)
	return s[place]&bits == bits
}
