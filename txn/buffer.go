package txn

import (
	"bytes"
	"fmt"
	"unsafe"

	"github.com/tidwall/btree"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// MaxWrite bounds one key with its value.
	MaxWrite = 256 << 20
	// What a key and a write cost in memory, on top of their bytes.
	rowOverhead, writeOverhead = 128, 40
	// maxKeptRows bounds the memory that a session keeps between transactions.
	maxKeptRows = 1024

	minArena, maxArena = 4 << 10, 256 << 10
)

// An arena copies bytes into shared chunks. They are never overwritten, so callers may keep them.
type arena struct {
	chunk []byte
	used  int // since the last reset, to size the next chunk
}

func (a *arena) copy(parts ...[]byte) []byte {
	n := 0
	for _, part := range parts {
		n += len(part)
	}
	if a.used += n; n > cap(a.chunk)-len(a.chunk) {
		a.chunk = make([]byte, 0, max(n, minArena, min(a.used, maxArena)))
	}
	start := len(a.chunk)
	for _, part := range parts {
		a.chunk = append(a.chunk, part...)
	}
	return a.chunk[start:len(a.chunk):len(a.chunk)]
}

func (a *arena) reset() {
	if a.used = 0; cap(a.chunk) > minArena {
		a.chunk = nil
	}
}

// point copies key as the span that holds only it.
func (a *arena) point(key []byte) Span {
	end := a.copy(key, []byte{0})
	return Span{Start: end[:len(key):len(key)], End: end}
}

func (a *arena) span(s Span) Span { return Span{Start: a.copy(s.Start), End: a.copy(s.End)} }

// A buffer holds a transaction's writes and the checks on its keys, as logs that a savepoint can cut back (T2).
type buffer struct {
	arena   arena
	rows    []row
	index   map[string]int32
	writes  []write
	stepped int // the writes before it are visible to plain reads
	undo    []checkUndo
	size    int
	// The logs go on from these positions. What came before is staged (T8).
	firstWrite, firstCheck int

	ordered *btree.Map[string, int32] // rows[:sorted], built when a scan needs it
	sorted  int
}

type row struct {
	key  []byte
	last int32 // its latest write, or -1
	check
}

// A check is what is known, and must still be true at commit, of a key.
type check struct {
	kind  wire.Check
	mode  lock.Mode // the strongest that was asked for
	since Timestamp // when it was first checked
	// exclusive is the mark with which it was locked ForUpdate, or zero.
	exclusive lock.Mark
}

type write struct {
	value         []byte
	row, previous int32
	deleted       bool
}

type checkUndo struct {
	row int32
	was check
}

func view(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) }

func (b *buffer) find(key []byte) *row {
	if i, ok := b.index[view(key)]; ok {
		return &b.rows[i]
	}
	return nil
}

func (b *buffer) rowOf(key []byte) int32 {
	i, ok := b.index[view(key)]
	if !ok {
		if b.index == nil {
			b.index = map[string]int32{}
		}
		i, key = int32(len(b.rows)), b.arena.copy(key)
		b.rows, b.index[view(key)] = append(b.rows, row{key: key, last: -1}), i
		b.size += rowOverhead + len(key)
	}
	return i
}

// expect makes room for n more keys that are checked and written.
func (b *buffer) expect(n int) {
	b.rows, b.writes, b.undo = doubled(b.rows, n), doubled(b.writes, n), doubled(b.undo, n)
}

// written and checked return the positions of the next write and of the next check.
func (b *buffer) written() int { return b.firstWrite + len(b.writes) }
func (b *buffer) checked() int { return b.firstCheck + len(b.undo) }

func checkWrite(key, value []byte) error {
	if !wire.Everything.Contains(key) {
		return fmt.Errorf("key %x is outside every range", key)
	}
	if len(key)+len(value) > MaxWrite {
		return fmt.Errorf("%w: a row may take at most %d MiB", ErrTooLarge, MaxWrite>>20)
	}
	return nil
}

func (b *buffer) write(key, value []byte, deleted bool) error {
	if err := checkWrite(key, value); err != nil {
		return err
	}
	i := b.rowOf(key)
	r := &b.rows[i]
	b.writes = append(b.writes, write{value: b.arena.copy(value), row: i, previous: r.last, deleted: deleted})
	r.last = int32(len(b.writes) - 1)
	b.size += writeOverhead + len(value)
	return nil
}

func (b *buffer) setCheck(i int32, c check) {
	b.undo = append(b.undo, checkUndo{i, b.rows[i].check})
	b.rows[i].check = c
}

// visible returns r's latest write among the first limit, if it has one.
func (b *buffer) visible(r *row, limit int) (Value, bool) {
	if r == nil {
		return Value{}, false
	}
	for i := r.last; i >= 0; i = b.writes[i].previous {
		if w := &b.writes[i]; b.firstWrite+int(i) < limit {
			return Value{Data: w.value, Found: !w.deleted}, true
		}
	}
	return Value{}, false
}

func (b *buffer) undoWrites(keep int) {
	for i := len(b.writes) - 1; i >= max(0, keep-b.firstWrite); i-- {
		w := b.writes[i]
		b.rows[w.row].last, b.writes = w.previous, b.writes[:i]
		b.size -= writeOverhead + len(w.value)
	}
	b.stepped, b.firstWrite = min(b.stepped, keep), min(b.firstWrite, keep)
}

func (b *buffer) undoChecks(keep int) {
	for i := len(b.undo) - 1; i >= max(0, keep-b.firstCheck); i-- {
		b.rows[b.undo[i].row].check, b.undo = b.undo[i].was, b.undo[:i]
	}
	b.firstCheck = min(b.firstCheck, keep)
}

// each calls f, in order, with the rows in span, until it returns false.
func (b *buffer) each(span Span, reverse bool, f func(*row) bool) {
	if b.ordered == nil {
		b.ordered = new(btree.Map[string, int32])
	}
	for ; b.sorted < len(b.rows); b.sorted++ {
		b.ordered.Set(view(b.rows[b.sorted].key), int32(b.sorted))
	}
	visit := func(_ string, i int32) bool {
		r := &b.rows[i]
		return reverse && bytes.Equal(r.key, span.End) || span.Contains(r.key) && f(r)
	}
	if reverse {
		b.ordered.Descend(view(span.End), visit)
	} else {
		b.ordered.Ascend(view(span.Start), visit)
	}
}

func (b *buffer) reset() {
	b.arena.reset()
	if len(b.rows) == 0 {
		b.firstWrite, b.firstCheck, b.stepped = 0, 0, 0
		return
	}
	if len(b.rows) > maxKeptRows || len(b.writes) > maxKeptRows {
		*b = buffer{}
		return
	}
	clear(b.index)
	*b = buffer{arena: b.arena, index: b.index, rows: recycle(b.rows), writes: recycle(b.writes), undo: recycle(b.undo)}
}

// recycle empties a slice for reuse, unless it is too large to keep.
func recycle[T any](s []T) []T {
	if cap(s) > maxKeptRows {
		return nil
	}
	clear(s)
	return s[:0]
}
