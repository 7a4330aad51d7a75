package mvcc

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"unsafe"

	"github.com/tidwall/btree"

	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// admitEvery is how many scans pass by a full cache for each that adds to it. So one
	// over more than the cache holds costs little extra, and leaves most of it as it is.
	admitEvery = 8
	maxWatched = 128 << 10
)

// pages caches the spans that were scanned lately, so that scanning them again meets neither
// Pebble's levels nor old versions. A write has reached its page once its Commit has returned.
type pages struct {
	budget int

	mu      sync.Mutex
	byEnd   btree.Map[string, *cachedPage] // they do not overlap
	last    *cachedPage                    // what holding last returned
	size    int
	hand    string // where the search for a page to evict goes on
	watches []*watch
}

type cachedPage struct {
	page
	used      bool // it was read since it was last repacked, or spared
	lent      bool // a scan may be reading slots
	deletions int  // since it was filled
}

// A watch gathers the writes that a scan's iterator may have missed, for the pages that the scan fills.
type watch struct {
	wire.Span
	missed  []byte
	spoiled bool
}

func view(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) }

// after returns the first page that ends after key, or nil.
func (c *pages) after(key []byte) (found *cachedPage) {
	c.byEnd.Ascend(view(key), func(end string, p *cachedPage) bool {
		if end != view(key) {
			found = p
		}
		return found == nil
	})
	return found
}

// before returns the last page that starts before key, or nil.
func (c *pages) before(key []byte) (found *cachedPage) {
	if p := c.after(key); p != nil && bytes.Compare(p.Start, key) < 0 {
		return p
	}
	c.byEnd.Descend(view(key), func(_ string, p *cachedPage) bool {
		found = p
		return false
	})
	return found
}

func (c *pages) holding(key []byte) *cachedPage {
	if c.last == nil || !c.last.Contains(key) {
		if c.last = c.after(key); c.last != nil && bytes.Compare(c.last.Start, key) > 0 {
			c.last = nil
		}
	}
	return c.last
}

func (c *pages) get(key []byte) (value wire.Value, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.holding(key)
	if p == nil {
		return value, false
	}
	p.used = true
	return p.get(key), true
}

// lend returns the page that holds key, as it is now.
func (c *pages) lend(key []byte) (_ page, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.holding(key)
	if p == nil {
		return page{}, false
	}
	p.used, p.lent = true, true
	return p.page, true
}

// first returns the page in which a scan of span starts, as it is now. If there is none, the span of
// what it returns goes from that start to the next page.
func (c *pages) first(span wire.Span, reverse bool) (_ page, cached bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var p *cachedPage
	hole := span.Join(wire.Everything)
	if reverse {
		if p, hole.End = c.before(span.End), span.End; p != nil {
			hole.Start = p.End
		}
	} else if p, hole.Start = c.after(span.Start), span.Start; p != nil {
		hole.End = p.Start
	}
	if !hole.Empty() {
		return page{Span: hole}, false
	}
	p.used, p.lent = true, true
	return p.page, true
}

// watch must come before the iterator from which pages in span are filled. It returns nil if none are wanted.
func (c *pages) watch(span wire.Span) *watch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.size > c.budget-2*pageSize && rand.N(admitEvery) != 0 {
		return nil
	}
	w := &watch{Span: span}
	c.watches = append(c.watches, w)
	return w
}

func (c *pages) unwatch(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watches = slices.DeleteFunc(c.watches, func(other *watch) bool { return other == w })
}

// install caches a page that was read under w, unless another scan was quicker.
func (c *pages) install(filled page, w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if next := c.after(filled.Start); w.spoiled || next != nil && next.Overlaps(filled.Span) {
		return
	}
	c.put(&cachedPage{page: filled, used: true, lent: true})
	for rest := w.missed; len(rest) > 0; {
		key, value, size := readEntry(rest)
		if rest = rest[size:]; filled.Contains(key) {
			c.write(key, value)
		}
	}
	c.evict()
}

func (c *pages) put(p *cachedPage) {
	c.byEnd.Set(view(p.End), p)
	c.size += p.size()
}

func (c *pages) remove(p *cachedPage) {
	c.byEnd.Delete(view(p.End))
	c.size, c.last = c.size-p.size(), nil
}

// evict goes round the pages, and spares once each that has been used.
func (c *pages) evict() {
	for c.size > c.budget {
		var victim *cachedPage
		c.byEnd.Ascend(c.hand, func(_ string, p *cachedPage) bool {
			if !p.used {
				victim = p
			}
			p.used = false
			return victim == nil
		})
		if c.hand = ""; victim != nil {
			c.hand = view(victim.End)
			c.remove(victim)
		}
	}
}

func (c *pages) update(writes []written) {
	// The lock is given up now and then, so that a large batch does not hold up readers.
	for some := range slices.Chunk(writes, 256) {
		c.mu.Lock()
		for _, next := range some {
			for _, w := range c.watches {
				w.note(next.key, next.value)
			}
			c.write(next.key, next.value)
		}
		c.evict()
		c.mu.Unlock()
	}
}

func (w *watch) note(key []byte, value wire.Value) {
	if w.spoiled || !w.Contains(key) {
		return
	}
	if w.spoiled = entrySize(key, value) > maxPagedEntry || len(w.missed) > maxWatched; !w.spoiled {
		w.missed = appendEntry(w.missed, key, value)
	}
}

func (c *pages) write(key []byte, value wire.Value) {
	p := c.holding(key)
	if p == nil {
		return
	}
	i, found := p.search(key)
	if found {
		if _, old := p.entry(i); old.Version >= value.Version {
			return
		}
	}
	if !value.Found {
		p.deletions++
	}
	size := entrySize(key, value)
	full := len(p.data)+size > cap(p.data)
	// Runs of deletions are left to the gaps, and a page that nobody reads is not worth its upkeep.
	if size > maxPagedEntry || p.deletions >= minGap || full && !p.used {
		c.remove(p)
		return
	}
	c.size -= p.size()
	if p.lent {
		p.slots, p.lent = slices.Clone(p.slots), false
	}
	if offset := p.add(key, value); found {
		p.slots[i] = offset
	} else {
		p.slots = slices.Insert(p.slots, i, offset)
	}
	if c.size += p.size(); full {
		c.remove(p)
		for _, part := range p.repacked() {
			c.put(&cachedPage{page: part, deletions: p.deletions})
		}
	}
}

// forget follows a change to span that did not go through update.
func (c *pages) forget(span wire.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := c.after(span.Start); p != nil && p.Overlaps(span); p = c.after(span.Start) {
		c.remove(p)
	}
	for _, w := range c.watches {
		w.spoiled = w.spoiled || w.Overlaps(span)
	}
}
