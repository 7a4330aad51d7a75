package rows

import (
	"cmp"
	"container/heap"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// pollEvery is how many comparisons pass between checks for cancellation.
	pollEvery = 1 << 14
	// mostRuns bounds the files that are merged at once.
	mostRuns = 32
	// leastTrim is the fewest rows that a bounded sorter collects before it drops the surplus.
	leastTrim = 256
	// leastAbbreviated is the fewest rows for which it pays to encode their keys.
	leastAbbreviated = 32
)

// A Sorter orders rows by their first values. Ties keep the order in which they were added, unless it is Unstable.
type Sorter struct {
	// Bound, if not zero, says that only so many rows will be read.
	Bound int
	// Unstable leaves ties where quicksort does.
	Unstable bool

	orders []types.Order
	// abbreviated is how many of the first keys are of the plain types that sortEntry holds. key is scratch space.
	abbreviated int
	key         []byte
	poll        func() error
	memory      Store
	// cutoff, once known, is a row that no row that is read can come after.
	cutoff Row
	runs   []*run
	merge  merger
	next   int
}

// A run is sorted rows in a file. Its level counts the merges that made it.
type run struct {
	*Store
	level, age int
	next       int
	head       Row
}

var plainCategories = []types.Category{types.CategoryBoolean, types.CategoryDateTime, types.CategoryNumeric, types.CategoryString}

// NewSorter returns an empty sorter for rows of the given types. It calls poll now and then, and stops at its error.
func NewSorter(budget *Budget, columns []*types.Type, orders []types.Order, poll func() error) *Sorter {
	s := &Sorter{memory: *NewStore(budget, columns), orders: orders, poll: poll}
	for s.abbreviated < len(orders) && slices.Contains(plainCategories, columns[s.abbreviated].Category) {
		s.abbreviated++
	}
	s.merge.sorter = s
	return s
}

func (s *Sorter) compare(a, b Row) int {
	for i, order := range s.orders {
		if c := s.memory.types[i].CompareIn(a[i], b[i], order); c != 0 {
			return c
		}
	}
	return 0
}

// Add takes a copy of a row.
func (s *Sorter) Add(row Row) error {
	if s.cutoff != nil && s.compare(row, s.cutoff) >= 0 {
		return nil
	}
	if !s.memory.keep(row) {
		if err := s.spill(row); err != nil {
			return err
		}
	}
	if n := len(s.memory.rows); s.Bound > 0 && n >= leastTrim && n/2 >= s.Bound {
		return s.trim()
	}
	return nil
}

// A sortEntry stands for a row, and decides most comparisons without it.
type sortEntry struct {
	// high and low are the first bytes of the row's keys as an index would have them. whole says that there are no more.
	high, low uint64
	age       int32
	whole     bool
}

func (s *Sorter) abbreviate(e *sortEntry, row Row) {
	const size, keptScratch = 16, 4 << 10
	key, done := s.key[:0], 0
	for ; done < s.abbreviated && len(key) < size; done++ {
		key = s.memory.types[done].AppendKey(key, row[done], s.orders[done])
	}
	e.whole, s.key = done == len(s.orders) && len(key) <= size, append(key, make([]byte, size)...)
	e.high, e.low = binary.BigEndian.Uint64(s.key), binary.BigEndian.Uint64(s.key[8:])
	if cap(s.key) > keptScratch {
		s.key = nil
	}
}

// sort orders the rows in memory.
func (s *Sorter) sort() (err error) {
	all := s.memory.rows
	list := make([]sortEntry, len(all))
	for i, row := range all {
		if list[i].age = int32(i); len(all) >= leastAbbreviated {
			s.abbreviate(&list[i], row)
		}
	}
	count := 0
	compare := func(a, b sortEntry) int {
		if count++; count%pollEvery == 0 && err == nil {
			err = s.poll()
		}
		if err != nil {
			return 0 // Equal rows end the sort soonest.
		}
		switch {
		case a.high != b.high:
			return cmp.Compare(a.high, b.high)
		case a.low != b.low:
			return cmp.Compare(a.low, b.low)
		case !a.whole:
			if c := s.compare(all[a.age], all[b.age]); c != 0 {
				return c
			}
		}
		if s.Unstable {
			return 0
		}
		return int(a.age - b.age)
	}
	if s.Unstable {
		quicksort(list, compare, 2*bits.Len(uint(len(list))))
	} else {
		slices.SortFunc(list, compare)
	}
	s.memory.rows = make([]Row, len(all), cap(all))
	for i := range list {
		s.memory.rows[i] = all[list[i].age]
	}
	return err
}

func (s *Sorter) trim() error {
	if err := s.sort(); err != nil {
		return err
	}
	best := s.memory.rows[:s.Bound]
	s.memory.Reset()
	s.cutoff = slices.Clone(best[s.Bound-1])
	for _, row := range best {
		if !s.memory.keep(row) {
			if err := s.spill(row); err != nil {
				return err
			}
		}
	}
	return nil
}

// spill writes the rows in memory, and one more unless it is nil, as a run.
func (s *Sorter) spill(last Row) error {
	if last != nil {
		s.memory.rows = append(s.memory.rows, last)
	}
	if err := s.sort(); err != nil {
		return err
	}
	r := s.newRun(0)
	for _, row := range s.memory.rows {
		if err := r.AddToFile(row); err != nil {
			return err
		}
	}
	s.memory.Reset()
	for n := len(s.runs); n >= mostRuns && s.runs[n-mostRuns].level == s.runs[n-1].level; n = len(s.runs) {
		if err := s.compact(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sorter) newRun(level int) *run {
	r := &run{Store: NewStore(s.memory.account.Budget, s.memory.types), level: level, age: len(s.runs)}
	s.runs = append(s.runs, r)
	return r
}

// compact merges the newest runs into one.
func (s *Sorter) compact() error {
	first := len(s.runs) - mostRuns
	s.merge.start(s.runs[first:])
	merged := s.newRun(s.runs[first].level + 1)
	for {
		row, err := s.merge.take()
		if err == nil && row != nil {
			err = merged.AddToFile(row)
		}
		if err != nil {
			return err
		}
		if row == nil {
			merged.age, s.runs = first, append(s.runs[:first], merged)
			return nil
		}
	}
}

// Sort must come between the last Add and the first Next.
func (s *Sorter) Sort() error {
	if len(s.runs) == 0 {
		return s.sort()
	}
	if len(s.memory.rows) > 0 {
		if err := s.spill(nil); err != nil {
			return err
		}
	}
	s.merge.start(s.runs)
	return nil
}

// Next returns the next row, which stays valid, or nil at the end.
func (s *Sorter) Next() (Row, error) {
	if len(s.runs) > 0 {
		return s.merge.take()
	}
	if s.next == len(s.memory.rows) {
		return nil, nil
	}
	s.next++
	return s.memory.rows[s.next-1], nil
}

// Reset empties the sorter.
func (s *Sorter) Reset() {
	for _, r := range s.runs {
		r.Reset()
	}
	s.memory.Reset()
	s.cutoff, s.runs, s.merge.runs, s.next = nil, nil, nil, 0
}

// A merger is a heap of runs, by their first unread rows.
type merger struct {
	sorter *Sorter
	runs   []*run
	taken  int
}

func (m *merger) start(runs []*run) {
	m.runs = slices.Clone(runs)
	for _, r := range runs {
		r.head, r.next = r.At(0), 1
	}
	heap.Init(m)
}

func (m *merger) take() (Row, error) {
	if len(m.runs) == 0 {
		return nil, nil
	}
	r := m.runs[0]
	row, err := r.head, r.Err()
	if m.taken++; err == nil && m.taken%pollEvery == 0 {
		err = m.sorter.poll()
	}
	if r.next == r.Len() {
		r.Reset()
		heap.Pop(m)
	} else {
		r.head, r.next = r.At(r.next), r.next+1
		heap.Fix(m, 0)
	}
	return row, err
}

func (m *merger) Len() int { return len(m.runs) }

func (m *merger) Less(i, j int) bool {
	c := m.sorter.compare(m.runs[i].head, m.runs[j].head)
	return c < 0 || c == 0 && m.runs[i].age < m.runs[j].age
}

func (m *merger) Swap(i, j int) { m.runs[i], m.runs[j] = m.runs[j], m.runs[i] }

func (m *merger) Push(r any) { m.runs = append(m.runs, r.(*run)) }

func (m *merger) Pop() any {
	m.runs = m.runs[:len(m.runs)-1]
	return nil
}
