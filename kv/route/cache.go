package route

import (
	"bytes"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

// An entry is a cached route, with the node that is thought to lead it.
type entry struct {
	system.Route
	leader atomic.Uint32
	// This node's replica can probably serve reads up to promised, and has served spared since the leader heard (R6).
	promised, spared atomic.Int64
}

// A cache holds routes that do not overlap, in key order. Readers take no lock.
type cache struct {
	mu      sync.Mutex
	entries atomic.Pointer[[]*entry]
}

func (c *cache) all() []*entry {
	if entries := c.entries.Load(); entries != nil {
		return *entries
	}
	return nil
}

// endingAfter returns the index of the first entry that ends after key.
func endingAfter(entries []*entry, key []byte) int {
	return sort.Search(len(entries), func(i int) bool { return bytes.Compare(entries[i].End, key) > 0 })
}

func (c *cache) find(key []byte) *entry {
	entries := c.all()
	if i := endingAfter(entries, key); i < len(entries) && bytes.Compare(entries[i].Start, key) <= 0 {
		return entries[i]
	}
	return nil
}

// learn caches route in place of those that it overlaps, unless one of them is as late.
func (c *cache) learn(route system.Route) {
	if len(route.End) == 0 {
		route.End = wire.Everything.End
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := c.all()
	first := endingAfter(entries, route.Start)
	end := first
	for ; end < len(entries) && bytes.Compare(entries[end].Start, route.End) < 0; end++ {
		if entries[end].Generation >= route.Generation {
			return
		}
	}
	learned := &entry{Route: route}
	if end > first {
		learned.leader.Store(entries[first].leader.Load())
	}
	entries = slices.Concat(entries[:first], []*entry{learned}, entries[end:])
	c.entries.Store(&entries)
}
