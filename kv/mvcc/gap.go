package mvcc

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// minGap is how many deletions in a row are worth remembering.
	minGap  = 32
	maxGaps = 256
)

// A gap is a span in which the newest version of every key is a deletion. Deleted rows stay for the
// whole retention period, and without gaps each read of a queue's head would step over all of them.
type gap struct {
	wire.Span
	newest clock.Timestamp // no version in it is later
	keys   int             // about how many it saves stepping over
}

// gaps holds the gaps that scans have come across. As with the cache, a write has
// cut the gap that it falls in once its Commit has returned.
type gaps struct {
	inUse    atomic.Bool // spares commits the lock until the first gap
	learning sync.Mutex

	mu   sync.Mutex
	list []gap // in key order
	// watched is being learned. A write moves its end back to the written key.
	watched wire.Span
}

func (g *gaps) endingAfter(key []byte) int {
	return sort.Search(len(g.list), func(i int) bool { return bytes.Compare(g.list[i].End, key) > 0 })
}

func (g *gaps) find(key []byte) (gap, bool) {
	if !g.inUse.Load() {
		return gap{}, false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := g.endingAfter(key); i < len(g.list) && g.list[i].Contains(key) {
		return g.list[i], true
	}
	return gap{}, false
}

func (g *gaps) cut(writes []written) {
	if len(writes) == 0 || !g.inUse.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range writes {
		if g.watched.Contains(w.key) {
			g.watched.End = bytes.Clone(w.key)
		}
		if i := g.endingAfter(w.key); i < len(g.list) && g.list[i].Contains(w.key) {
			g.list[i].keys /= 2
			left, right, hole := g.list[i], g.list[i], wire.PointSpan(bytes.Clone(w.key))
			left.End, right.Start = hole.Start, hole.End
			g.replace(i, i+1, left, right)
		}
	}
}

// replace keeps the list within its bound, by giving up the gaps that save least.
func (g *gaps) replace(from, to int, with ...gap) {
	g.list = slices.Replace(g.list, from, to, slices.DeleteFunc(with, func(p gap) bool { return p.Empty() })...)
	for len(g.list) > maxGaps {
		least := slices.MinFunc(g.list, func(a, b gap) int { return cmp.Compare(a.keys, b.keys) })
		i := g.endingAfter(least.Start)
		g.list = slices.Delete(g.list, i, i+1)
	}
}

func (g *gaps) reset() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.list, g.watched = nil, wire.Span{}
}

// learnGap finds how far deletions go on from the start of span.
func (e *Engine) learnGap(span wire.Span) error {
	g := &e.gaps
	if !g.learning.TryLock() {
		return nil
	}
	defer g.learning.Unlock()
	// A write is either committed before the iterator opens, or finds the span watched.
	g.mu.Lock()
	g.watched = span
	g.inUse.Store(true)
	g.mu.Unlock()
	chain, err := e.followDeletions(span)

	g.mu.Lock()
	defer g.mu.Unlock()
	unwritten := g.watched
	if g.watched = (wire.Span{}); err != nil || len(chain) == 0 {
		return err
	}
	// Only what lies in the watched span is known not to have been written meanwhile.
	for i := range chain {
		chain[i].Span = chain[i].Intersect(unwritten)
	}
	if chain = slices.DeleteFunc(chain, func(p gap) bool { return p.Empty() }); len(chain) == 0 {
		return nil
	}
	whole := chain[0].Join(chain[len(chain)-1].Span)
	from := g.endingAfter(whole.Start)
	to := from
	for to < len(g.list) && g.list[to].Overlaps(whole) {
		to++
	}
	g.replace(from, to, chain...)
	return nil
}

// followDeletions returns adjoining gaps from the start of span. Each is over twice the size of the next, so
// they are few, and yet a snapshot from before the latest deletions can still use the large ones.
func (e *Engine) followDeletions(span wire.Span) (chain []gap, err error) {
	end := span.Start
	add := func(next gap) {
		next.Start, end = end, next.End
		for n := len(chain) - 1; n >= 0 && chain[n].keys <= 2*next.keys; n-- {
			next, chain = gap{chain[n].Join(next.Span), max(chain[n].newest, next.newest), chain[n].keys + next.keys}, chain[:n]
		}
		chain = append(chain, next)
	}
	err = iterate(e.db, span, func(iter *pebble.Iterator) error {
		for valid, steps := iter.First(), 0; valid && steps < maxPageKeys; steps++ {
			key, version := splitKey(iter.Key())
			if value := iter.LazyValue(); value.Len() > 0 {
				break
			}
			if known, ok := e.gaps.find(key); ok {
				add(known)
				valid = iter.SeekGE(appendKey(nil, known.End, 0))
			} else {
				add(gap{wire.PointSpan(key), version, 1})
				valid = iter.NextPrefix()
			}
		}
		return nil
	})
	return chain, err
}

// A skipper takes one scan over the gaps that it may use, and notices a run of deletions that could be one.
type skipper struct {
	gaps    *gaps
	upTo    clock.Timestamp // a gap with a later deletion must be read
	reverse bool

	newest clock.Timestamp // in the gaps that were skipped
	run    int             // how many deletions in a row it has met
	lowest []byte          // the least key among them
	long   []byte          // lowest, of the first run that was long
}

// meet notes a deletion, and returns the gap around it if that can be skipped.
func (s *skipper) meet(key []byte) (gap, bool) {
	if s.run++; s.run == 1 || s.reverse {
		s.lowest = append(s.lowest[:0], key...)
	}
	around, ok := s.gaps.find(key)
	if !ok || around.newest > s.upTo {
		return gap{}, false
	}
	if s.newest = max(s.newest, around.newest); s.reverse {
		s.lowest = append(s.lowest[:0], around.Start...)
	}
	return around, true
}

func (s *skipper) endRun() {
	if s.run >= minGap && s.long == nil {
		s.long = bytes.Clone(s.lowest)
	}
	s.run = 0
}
