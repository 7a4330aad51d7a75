package mvcc

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A journal remembers where the latest writes went, so that finding them takes no scan. It is only ever a
// shortcut: for a time that it does not reach back to, Changes looks at every key.
type journal struct {
	on atomic.Bool

	mu     sync.Mutex
	floor  clock.Timestamp // it knows of every version above this
	leaves []*leaf
	size   int64
}

// A leaf is some consecutive notes. Those that it has never change, so they can be read without the lock.
type leaf struct {
	notes  []note
	keys   []byte
	newest clock.Timestamp
	size   int64
}

// A note says that a span may have versions up to some time.
type note struct {
	wire.Span
	upTo clock.Timestamp
}

const (
	leafNotes, leafKeyBytes = 256, 8 << 10
	noteSize                = 56
	// journalShare is the part of the engine's memory that the journal may take.
	journalShare = 16
)

// KeepJournal starts or stops noting where writes go. The clock must be past every version that has been written.
func (e *Engine) KeepJournal(on bool, clock *clock.Clock) {
	j := &e.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.on.Swap(on) != on {
		j.floor, j.leaves, j.size = clock.Now(), nil, 0
	}
}

// NoteTables says that Ingest or Import has given span versions up to some time. It must precede any read of them.
func (e *Engine) NoteTables(span wire.Span, upTo clock.Timestamp) {
	if j := &e.journal; j.on.Load() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.add(note{wire.Span{Start: bytes.Clone(span.Start), End: bytes.Clone(span.End)}, upTo}, e.config.Memory)
	}
}

func (e *Engine) noteWrites(writes []written) {
	j := &e.journal
	if !j.on.Load() || len(writes) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, w := range writes {
		l := j.last()
		start := len(l.keys)
		l.keys = append(append(l.keys, w.key...), 0)
		j.add(note{wire.Span{Start: l.keys[start : len(l.keys)-1], End: l.keys[start:]}, w.value.Version}, e.config.Memory)
	}
}

// last returns a leaf that has room for a note.
func (j *journal) last() *leaf {
	if n := len(j.leaves); n == 0 || len(j.leaves[n-1].notes) == leafNotes {
		j.leaves = append(j.leaves, &leaf{notes: make([]note, 0, leafNotes), keys: make([]byte, 0, leafKeyBytes)})
	}
	return j.leaves[len(j.leaves)-1]
}

func (j *journal) add(n note, memory int64) {
	l, size := j.last(), int64(noteSize+2*len(n.End))
	l.notes, l.newest = append(l.notes, n), max(l.newest, n.upTo)
	l.size, j.size = l.size+size, j.size+size
	for j.size > memory/journalShare && len(j.leaves) > 1 {
		j.floor, j.size = max(j.floor, j.leaves[0].newest), j.size-j.leaves[0].size
		j.leaves = slices.Delete(j.leaves, 0, 1)
	}
}

// since returns the notes among which are all of versions after from, if it has them.
func (j *journal) since(from clock.Timestamp) (notes [][]note, complete bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.on.Load() || from < j.floor {
		return nil, false
	}
	for _, l := range j.leaves {
		if l.newest > from {
			notes = append(notes, l.notes)
		}
	}
	return notes, true
}

// narrow returns the parts of spans, within part, that may have versions after from. If those are many it stops early, at end.
func (j *journal) narrow(spans []wire.Span, part wire.Span, from clock.Timestamp) (found []wire.Span, end []byte) {
	const most = 1 << 13
	leaves, complete := j.since(from)
	if !complete {
		leaves = [][]note{{{part, from + 1}}}
	}
	for _, notes := range leaves {
		for _, n := range notes {
			if n.upTo <= from || !n.Overlaps(part) {
				continue
			}
			written := n.Intersect(part)
			for _, span := range written.Overlapping(spans) {
				found = append(found, written.Intersect(span))
			}
			if len(found) < 2*most {
				continue
			}
			if found = wire.Union(found); len(found) > most {
				found, part.End = found[:most], found[most].Start
			}
		}
	}
	return wire.Union(found), part.End
}
