package replica

import (
	"bytes"
	"hash/maphash"
	"iter"
	"slices"
	"sort"
	"sync"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// An intent is a stamped participant whose outcome is not yet in the engine.
// It holds off conflicting writers, and readers at or above its stamp. There
// are no more intents than concurrent commits, so a list with a filter serves.
type intent struct {
	*wire.Prepare
	stamp   clock.Timestamp
	filter  uint64 // a bit for each item's key
	logged  bool   // it is one of several participants, and prepared
	ordered bool   // it is a whole commit, and proposed
	// impatient makes it a conflict that another holds one of its keys.
	impatient bool
	woken     chan struct{}

	publishing sync.Mutex // spares a recovery the work that the gateway's resolve is doing
	replica    *Replica
	stages     stages // the range's, when it was stamped
}

var filterSeed = maphash.MakeSeed()

func filterBit(key []byte) uint64 { return 1 << (maphash.Bytes(filterSeed, key) % 64) }

func newIntent(p *wire.Prepare) *intent {
	in := &intent{Prepare: p}
	if p.Seal != nil {
		in.filter = ^uint64(0)
	}
	for i := range p.Items {
		in.filter |= filterBit(p.Items[i].Key)
	}
	return in
}

func (in *intent) alone() bool { return len(in.Anchors) == 0 }

// changed returns a channel that closes when the intent is logged or dropped, or its tenure ends.
func (in *intent) changed() <-chan struct{} {
	if in.woken == nil {
		in.woken = make(chan struct{})
	}
	return in.woken
}

func (in *intent) wake() {
	if in.woken != nil {
		close(in.woken)
		in.woken = nil
	}
}

// from returns the items at or after key.
func (in *intent) from(key []byte) []wire.Item {
	return in.Items[sort.Search(len(in.Items), func(i int) bool { return bytes.Compare(in.Items[i].Key, key) >= 0 }):]
}

func (in *intent) item(key []byte) *wire.Item {
	if items := in.from(key); len(items) > 0 && bytes.Equal(items[0].Key, key) {
		return &items[0]
	}
	return nil
}

func (in *intent) writesIn(span wire.Span) bool {
	for _, item := range in.from(span.Start) {
		if bytes.Compare(item.Key, span.End) >= 0 {
			break
		}
		if item.Change != wire.Keep {
			return true
		}
	}
	return in.Seal != nil && in.hides(span)
}

func (in *intent) writesInAny(guards []wire.Guard) bool {
	return slices.ContainsFunc(guards, func(g wire.Guard) bool { return in.writesIn(g.Span) })
}

// conflicts reports whether the two cannot be prepared at once (T4).
func (in *intent) conflicts(other *intent) bool {
	if in.Seal != nil && other.Seal != nil && in.Seal.ID == other.Seal.ID {
		return true
	}
	return in.shares(other, func(a, b *wire.Item) bool { return breaks(a, b) || breaks(b, a) }) ||
		in.writesInAny(other.Guards) || other.writesInAny(in.Guards)
}

// shares reports whether the two have items for one key that match.
func (in *intent) shares(other *intent, match func(own, theirs *wire.Item) bool) bool {
	if in.filter&other.filter == 0 {
		return false
	}
	small, large := in, other
	if len(small.Items) > len(large.Items) {
		small, large = large, small
	}
	for i := range small.Items {
		a, b := &small.Items[i], large.item(small.Items[i].Key)
		if b != nil && (small == in && match(a, b) || small != in && match(b, a)) {
			return true
		}
	}
	return false
}

// breaks reports whether a's change undoes what b, on the same key, writes or checks.
func breaks(a, b *wire.Item) bool {
	return a.Change == wire.Delete || a.Change == wire.Put && (b.Change != wire.Keep || b.Check == wire.Unchanged)
}

func (t *tenure) drop(in *intent) {
	t.intents = slices.DeleteFunc(t.intents, func(other *intent) bool { return other == in })
	in.wake()
}

func (t *tenure) intentOf(p wire.Participant) *intent {
	for _, in := range t.intents {
		if in.Attempt == p.Attempt && bytes.Equal(in.Anchor, p.Anchor) {
			return in
		}
	}
	return nil
}

// intentsOn yields the intents on key that are stamped at or below at. The item is nil where the key is staged.
func (t *tenure) intentsOn(key []byte, at clock.Timestamp) iter.Seq2[*intent, *wire.Item] {
	return func(yield func(*intent, *wire.Item) bool) {
		if len(t.intents) == 0 {
			return
		}
		bit := filterBit(key)
		for _, in := range t.intents {
			if in.filter&bit == 0 || in.stamp > at {
				continue
			}
			if item := in.item(key); (item != nil || in.Seal != nil && in.hides(wire.PointSpan(key))) && !yield(in, item) {
				return
			}
		}
	}
}

// keyBlocker returns what a read of key at the given time must wait for, or nil (T1).
// With exclusive, it also waits for those who only checked the key.
func (t *tenure) keyBlocker(key []byte, at clock.Timestamp, exclusive bool) <-chan struct{} {
	for in, item := range t.intentsOn(key, at) {
		if exclusive || item == nil || item.Change != wire.Keep {
			return in.changed()
		}
	}
	return nil
}

// spanBlocker is keyBlocker for a span.
func (t *tenure) spanBlocker(span wire.Span, at clock.Timestamp) <-chan struct{} {
	for _, in := range t.intents {
		if in.stamp <= at && in.writesIn(span) {
			return in.changed()
		}
	}
	return nil
}
