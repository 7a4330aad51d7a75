package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/internal/codec"
)

const (
	// maxTail bounds the data that a log keeps in memory, beyond its newest entry, and maxTails that of all logs.
	maxTail, maxTails = 16 << 20, 32 << 20
	// entryOverhead is charged to each entry, so that a bound on bytes bounds headers too.
	entryOverhead = 64
)

// Kind says what an entry's data is.
type Kind uint8

// The kinds of entry.
const (
	Commands Kind = iota
	Peers
)

// An Entry is one element of a log. Its data is never empty, and never modified.
type Entry struct {
	Term uint64
	Kind Kind
	Data []byte
}

// State is what a node must remember of a group besides its entries.
type State struct {
	Term      uint64
	VotedTerm uint64
	VotedFor  uint64 // the node that got the vote in VotedTerm
	Replica   uint64 // the latest replica that ran here
	Removed   uint64 // replicas up to this one are gone for good
}

type slot struct {
	Entry       // Data is nil once it has left the tail
	end   int64 // the sum of sizes up to here, from an arbitrary start
}

// A Log is one group's entries and State. One goroutine at a time may write to
// it; reads, Release and Compact may run beside that.
type Log struct {
	store *Store
	group uint64

	mu          sync.Mutex
	state       State
	first       uint64 // the index of slots[0], the boundary
	slots       []slot
	released    uint64       // entries above this have their data in memory
	counted     int64        // its part of the store's tails
	pending     *pendingSync // covers the last append,
	pendingFrom uint64       // which began at this index
}

func (l *Log) load(kind byte, index uint64, r *codec.Reader) error {
	r.Version(formatVersion)
	if kind == stateKey {
		l.state = State{Term: r.Uint(), VotedTerm: r.Uint(), VotedFor: r.Uint(), Replica: r.Uint(), Removed: r.Uint()}
		return r.Err()
	}
	if len(l.slots) == 0 {
		l.first = index
	} else if index != l.last()+1 {
		return fmt.Errorf("group %d has no entry %d: %w", l.group, l.last()+1, codec.ErrCorrupt)
	}
	l.push(Entry{Term: r.Uint(), Kind: Kind(r.Byte())}, int(r.Uint()))
	l.released = index
	return r.Err()
}

func (l *Log) push(e Entry, size int) {
	end := int64(size + entryOverhead)
	if n := len(l.slots); n > 0 {
		end += l.slots[n-1].end
	}
	l.slots = append(l.slots, slot{e, end})
}

func (l *Log) last() uint64 { return l.first + uint64(max(len(l.slots), 1)) - 1 }

// at returns the slot of index, or nil.
func (l *Log) at(index uint64) *slot {
	if i := index - l.first; i < uint64(len(l.slots)) {
		return &l.slots[i]
	}
	return nil
}

// State returns what SetState stored.
func (l *Log) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// SetState stores s durably and atomically.
func (l *Log) SetState(s State) {
	if s != l.State() {
		l.writeState(l.store.db.NewBatch(), s, pebble.Sync)
	}
}

func (l *Log) writeState(batch *pebble.Batch, s State, options *pebble.WriteOptions) {
	value := []byte{formatVersion}
	for _, field := range []uint64{s.Term, s.VotedTerm, s.VotedFor, s.Replica, s.Removed} {
		value = codec.AppendUint(value, field)
	}
	l.store.must(batch.Set(key(stateKey, l.group, 0), value, nil))
	l.store.commit(batch, options)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = s
}

// Bounds returns the index of the boundary and of the last entry, or zeros.
func (l *Log) Bounds() (first, last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first, l.last()
}

// Last returns the index and term of the last entry, or zeros.
func (l *Log) Last() (index, term uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.at(l.last()); s != nil {
		return l.last(), s.Term
	}
	return 0, 0
}

// Boundary returns the index and term of the boundary, or zeros.
func (l *Log) Boundary() (index, term uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.at(l.first); s != nil {
		return l.first, s.Term
	}
	return 0, 0
}

// Header returns the term and kind of an entry or of the boundary, whose kind is Commands.
func (l *Log) Header(index uint64) (term uint64, kind Kind, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.at(index)
	switch {
	case s == nil:
		return 0, 0, false
	case index == l.first:
		return s.Term, Commands, true
	}
	return s.Term, s.Kind, true
}

// Entry returns an entry with its data. It reports false outside the log and at the boundary.
func (l *Log) Entry(index uint64) (Entry, bool) {
	l.mu.Lock()
	s := l.at(index)
	if s == nil || index == l.first {
		l.mu.Unlock()
		return Entry{}, false
	}
	e := s.Entry
	l.mu.Unlock()
	if e.Data != nil {
		return e, true
	}
	data, closer, err := l.store.db.Get(key(dataKey, l.group, index))
	if errors.Is(err, pebble.ErrNotFound) {
		return Entry{}, false // It was discarded just now.
	}
	l.store.must(err)
	e.Data = bytes.Clone(data)
	l.store.must(closer.Close())
	return e, true
}

// SizeAfter returns the size of the entries that follow index, in bytes.
func (l *Log) SizeAfter(index uint64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sizeAfter(index)
}

func (l *Log) sizeAfter(index uint64) int64 {
	s := l.at(max(index, l.first))
	if s == nil {
		return 0
	}
	return l.at(l.last()).end - s.end
}

// Fit returns the least index that is followed by at most so many entries and bytes.
func (l *Log) Fit(entries int, size int64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := len(l.slots)
	return l.first + uint64(sort.Search(n, func(i int) bool {
		return n-1-i <= entries && l.slots[n-1].end-l.slots[i].end <= size
	}))
}

// Append adds entries at the end, and starts their sync. It does not wait for it: see Sync.
func (l *Log) Append(entries ...Entry) {
	l.Sync(math.MaxUint64)
	_, last := l.Bounds()
	batch := l.store.db.NewBatch(pebble.WithMaxRetainedSizeBytes(maxTail))
	for i, e := range entries {
		index := last + 1 + uint64(i)
		l.writeHeader(batch, index, e)
		l.store.must(batch.Set(key(dataKey, l.group, index), e.Data, nil))
	}
	pending := l.store.startSync(l.group, batch)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending, l.pendingFrom = pending, last+1
	for _, e := range entries {
		l.push(e, len(e.Data))
	}
	room := min(maxTail, maxTails-l.store.tails.Load()+l.counted)
	for l.released+1 < l.last() && l.sizeAfter(l.released) > room {
		l.release(l.released + 1)
	}
	l.countTail()
}

func (l *Log) countTail() {
	size := l.sizeAfter(l.released)
	l.store.tails.Add(size - l.counted)
	l.counted = size
}

func (l *Log) writeHeader(batch *pebble.Batch, index uint64, e Entry) {
	var room [24]byte
	value := append(codec.AppendUint(append(room[:0], formatVersion), e.Term), byte(e.Kind))
	l.store.must(batch.Set(key(headerKey, l.group, index), codec.AppendUint(value, len(e.Data)), nil))
}

// Sync waits until the entries up to index are durable.
func (l *Log) Sync(index uint64) {
	l.mu.Lock()
	pending, from := l.pending, l.pendingFrom
	l.mu.Unlock()
	if pending != nil && index >= from {
		l.store.awaitSync(pending)
	}
}

// Release drops the data of the entries up to index from memory.
func (l *Log) Release(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release(min(index, l.last()))
	l.countTail()
}

func (l *Log) release(index uint64) {
	for l.released < index {
		l.released++
		l.at(l.released).Data = nil
	}
}

// Cut discards the entries from index on, which must be above the boundary. That
// is durable with the next sync.
func (l *Log) Cut(index uint64) {
	l.mu.Lock()
	l.slots = slices.Delete(l.slots, int(index-l.first), len(l.slots))
	l.released = min(l.released, l.last())
	l.mu.Unlock()
	batch := l.store.db.NewBatch()
	l.erase(batch, headerKey, index, math.MaxUint64)
	l.erase(batch, dataKey, index, math.MaxUint64)
	l.store.commit(batch, pebble.NoSync)
}

// Compact makes the entry at index the boundary, and discards those before it.
func (l *Log) Compact(index uint64) {
	l.mu.Lock()
	first := l.first
	l.release(index)
	l.slots, l.first = slices.Clone(l.slots[index-first:]), index
	l.mu.Unlock()
	batch := l.store.db.NewBatch()
	l.erase(batch, headerKey, first, index)
	l.erase(batch, dataKey, first, index+1)
	l.store.commit(batch, pebble.NoSync)
}

// Continue readies the log for a replica whose state is at index and term. It keeps
// the entries if that one is among them, and else leaves only a boundary there. That
// is durable with the next sync, which precedes anything that depends on it.
func (l *Log) Continue(replica, index, term uint64) {
	state := l.State()
	state.Replica, state.Term = replica, max(state.Term, term)
	have, _, ok := l.Header(index)
	keep := ok && have == term
	if keep && state == l.State() {
		return
	}
	batch := l.store.db.NewBatch()
	if !keep {
		l.eraseAll(batch)
		l.writeHeader(batch, index, Entry{Term: term})
		l.mu.Lock()
		l.first, l.released, l.slots = index, index, []slot{{Entry: Entry{Term: term}}}
		l.mu.Unlock()
	}
	l.writeState(batch, state, pebble.NoSync)
}

// Remove durably discards all entries, and records that the replica is gone. The
// term and vote stay.
func (l *Log) Remove() {
	state := l.State()
	state.Removed = max(state.Removed, state.Replica)
	batch := l.store.db.NewBatch()
	l.eraseAll(batch)
	l.writeState(batch, state, pebble.Sync)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.first, l.released, l.slots = 0, 0, nil
	l.countTail()
}

func (l *Log) eraseAll(batch *pebble.Batch) {
	if first, last := l.Bounds(); last > 0 {
		l.erase(batch, headerKey, first, last+1)
		l.erase(batch, dataKey, first, last+1)
	}
}

func (l *Log) erase(batch *pebble.Batch, kind byte, from, to uint64) {
	l.store.must(batch.DeleteRange(key(kind, l.group, from), key(kind, l.group, to), nil))
}
