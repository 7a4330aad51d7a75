package rows

import (
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// None is the number of no row.
const None = -1

// entrySize is the memory that a Table needs for each row, wherever the row is.
const entrySize = 16

// A Table is a Store whose rows can be found by their first values. NULL equals NULL.
type Table struct {
	Store
	keys    []*types.Type
	entries []entry
	// buckets and entry.next hold row numbers plus one. Each chain is in rising order.
	buckets []int32
	// linked counts the entries that are in chains.
	linked int
}

type entry struct {
	hash uint32
	next int32
}

// NewTable returns an empty table for rows of the given types, of which the first are the key.
func NewTable(budget *Budget, columns []*types.Type, keys int) *Table {
	return &Table{Store: *NewStore(budget, columns), keys: columns[:keys]}
}

// Hash mixes the key at the start of row.
func (t *Table) Hash(seed uint64, row Row) uint32 {
	for i, key := range t.keys {
		seed = key.Hash(seed, row[i])
	}
	return uint32(seed * 0x9e3779b97f4a7c15 >> 32)
}

// Add appends a copy of a row, whether or not its key is new.
func (t *Table) Add(row Row) error { return t.add(t.Hash(0, row), row) }

func (t *Table) add(hash uint32, row Row) error {
	if len(t.entries) == math.MaxInt32 {
		return pgerr.New(pgerr.ProgramLimitExceeded, "too many rows for a hash table")
	}
	if err := t.account.Require(entrySize); err != nil {
		return err
	}
	t.entries = append(t.entries, entry{hash: hash})
	return t.Store.Add(row)
}

// Intern returns the number of the row with the key of row, which it adds if there is none.
func (t *Table) Intern(row Row) (i int, added bool, err error) {
	hash := t.Hash(0, row)
	if i = t.find(hash, row); i != None {
		return i, false, t.err
	}
	return len(t.entries), true, t.add(hash, row)
}

// link puts new entries in their chains.
func (t *Table) link() {
	if n := len(t.entries); n <= len(t.buckets) && t.linked == n-1 {
		place := &t.buckets[t.entries[n-1].hash&uint32(len(t.buckets)-1)]
		for *place != 0 {
			place = &t.entries[*place-1].next
		}
		*place, t.linked = int32(n), n
		return
	}
	size := 8
	for size < len(t.entries) {
		size *= 2
	}
	t.buckets, t.linked = make([]int32, size), len(t.entries)
	for i := range slices.Backward(t.entries) {
		head := &t.buckets[t.entries[i].hash&uint32(size-1)]
		t.entries[i].next, *head = *head, int32(i+1)
	}
}

// Find returns the number of the first row with a key, or None.
func (t *Table) Find(key Row) int { return t.find(t.Hash(0, key), key) }

func (t *Table) find(hash uint32, key Row) int {
	if len(t.entries) == 0 {
		return None
	}
	if t.linked < len(t.entries) {
		t.link()
	}
	return t.search(t.buckets[hash&uint32(len(t.buckets)-1)], hash, key)
}

// FindNext returns the number of the next row after i that has its key, or None.
func (t *Table) FindNext(i int, key Row) int {
	return t.search(t.entries[i].next, t.entries[i].hash, key)
}

func (t *Table) search(link int32, hash uint32, key Row) int {
	for ; link != 0; link = t.entries[link-1].next {
		if t.entries[link-1].hash == hash && Equal(t.keys, t.At(int(link-1)), key) {
			return int(link - 1)
		}
	}
	return None
}

// Equal reports whether two rows begin with equal values of the given types. NULL equals NULL.
func Equal(columns []*types.Type, a, b Row) bool {
	for i, t := range columns {
		if t.CompareIn(a[i], b[i], types.Order{}) != 0 {
			return false
		}
	}
	return true
}

// Reset empties the table.
func (t *Table) Reset() {
	t.Store.Reset()
	t.entries, t.buckets, t.linked = nil, nil, 0
}
