// Package rows holds the rows that operators must keep: in a list, by key, or to be sorted.
//
// Invariants:
//   - 1: what is kept in memory is charged to a Budget. When that is spent, rows go to a temporary file.
//   - 2: rows come back the same, and in the same order, wherever they were kept.
//   - 3: after Reset a holder is empty, has nothing charged, and can be used again.
package rows

import (
	"sync/atomic"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Row is the values of one row.
type Row = []types.Value

// A Budget is the memory that the statements of a node share. It is safe for concurrent use.
type Budget struct {
	// Limit is in bytes. Dir is where temporary files are made, or empty for the system's choice.
	Limit int64
	Dir   string
	used  atomic.Int64
}

// Used returns the bytes that are charged now.
func (b *Budget) Used() int64 { return b.used.Load() }

// grant is how much an account takes at a time. Its first is free, so that small statements never contend, and always get on.
const grant = 256 << 10

// An Account is one holder's share of a Budget.
type Account struct {
	Budget      *Budget
	used, taken int64
}

// Grow charges bytes that could go to disk instead, and reports whether there was room.
// No holder gets more than half of what the others leave, so that those that come later find some.
func (a *Account) Grow(bytes int) bool {
	if need := a.used + int64(bytes) - a.taken - grant; need > 0 {
		if need = max(need, grant); a.Budget.used.Add(need)+a.taken+need > a.Budget.Limit {
			a.Budget.used.Add(-need)
			return false
		}
		a.taken += need
	}
	a.used += int64(bytes)
	return true
}

// Require charges bytes that must be in memory. It fails once the budget is spent twice over.
func (a *Account) Require(bytes int) error {
	a.used += int64(bytes)
	if need := a.used - a.taken - grant; need > 0 {
		need = max(need, grant)
		if a.taken += need; a.Budget.used.Add(need) > 2*a.Budget.Limit {
			return pgerr.New(pgerr.OutOfMemory, "out of memory").WithHint("The node's memory limit is too small for this query.")
		}
	}
	return nil
}

// Reset gives everything back.
func (a *Account) Reset() {
	if a.taken > 0 {
		a.Budget.used.Add(-a.taken)
	}
	a.used, a.taken = 0, 0
}

const (
	headerSize = 24 // of a slice
	// mostShared is how many rows may keep alive the pages that they were read from. Later ones get their own bytes.
	mostShared = 16
	// A store's blocks double from the first size to the last, in rows.
	firstBlock, lastBlock = 4, 1024
)

var valueSize = types.Null.Size()

// Size estimates the memory that a kept row takes.
func Size(row Row) int {
	size := headerSize
	for _, v := range row {
		size += v.Size()
	}
	return size
}

// A Store is a list of rows. The first are in memory, and the rest in a file.
type Store struct {
	account Account
	types   []*types.Type
	rows    []Row
	block   []types.Value
	spill   *spool.Spool
	err     error
}

// NewStore returns an empty store for rows of the given types.
func NewStore(budget *Budget, columns []*types.Type) *Store {
	return &Store{account: Account{Budget: budget}, types: columns}
}

// Len returns the number of rows.
func (s *Store) Len() int {
	if s.spill == nil {
		return len(s.rows)
	}
	return len(s.rows) + int(s.spill.Len())
}

// keep adds a copy of a row if there is room for it in memory.
func (s *Store) keep(row Row) bool {
	size := Size(row)
	if s.spill != nil || !s.account.Grow(size) {
		return false
	}
	if len(s.block) < len(row) {
		s.block = make([]types.Value, len(row)*min(max(cap(s.rows), firstBlock), lastBlock))
	}
	kept := s.block[:len(row):len(row)]
	if copy(kept, row); len(s.rows) >= mostShared && size > headerSize+valueSize*len(row) {
		for i, v := range row {
			kept[i] = v.Clone()
		}
	}
	s.block, s.rows = s.block[len(row):], append(s.rows, kept)
	return true
}

// Add appends a copy of a row.
func (s *Store) Add(row Row) error {
	if s.keep(row) {
		return nil
	}
	return s.AddToFile(row)
}

// AddToFile is Add for a row that should not take memory.
func (s *Store) AddToFile(row Row) error {
	if s.spill == nil {
		s.spill = spool.New(s.types, s.account.Budget.Dir)
	}
	return s.spill.Append(row)
}

// At returns row i, which must not be changed. If it cannot be read, it is all NULL and Err says why.
func (s *Store) At(i int) Row {
	if i < len(s.rows) {
		return s.rows[i]
	}
	row := make(Row, len(s.types))
	if read, err := s.spill.Row(int64(i - len(s.rows))); err != nil {
		s.err = err
	} else {
		copy(row, read)
	}
	return row
}

// Err returns the error of any At since the last Reset.
func (s *Store) Err() error { return s.err }

// Reset empties the store.
func (s *Store) Reset() {
	if s.spill != nil {
		s.spill.Close()
	}
	s.account.Reset()
	s.rows, s.block, s.spill, s.err = nil, nil, nil, nil
}

// Clear is Reset that keeps some room, for a store that is filled again and again.
func (s *Store) Clear() {
	list, block := s.rows[:0], s.block
	if s.Reset(); cap(list) <= lastBlock {
		s.rows, s.block = list, block
	}
}
