package mvcc

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A visitor gets a version of a key, and says whether to go on. Unless their bytes are lasting, it must copy what it keeps.
type visitor func(key []byte, v visited, lasting bool) bool

// A visited is a version in the form that a scan passes on. Unlike a wire.Value it is small enough to stay in registers.
type visited struct {
	data []byte // nil for a deletion
	at   clock.Timestamp
}

func visitedOf(value wire.Value) visited {
	if !value.Found {
		return visited{at: value.Version}
	}
	return visited{value.Data, value.Version}
}

func (v visited) value() wire.Value {
	return wire.Value{Data: v.data, Version: v.at, Found: v.data != nil}
}

// visit shows f the newest version at or below at of each key that is in span and in one of some rising parts,
// deletions included. It may leave out deletions at or below skipUpTo, and returns a time that none of those is above.
func (e *Engine) visit(span wire.Span, parts []wire.Span, at, skipUpTo clock.Timestamp, reverse bool, f visitor) (_ clock.Timestamp, err error) {
	w := walker{engine: e, span: span, at: at, skip: skipper{gaps: &e.gaps, upTo: skipUpTo, reverse: reverse}, older: e.Reader()}
	for i, more := 0, true; i < len(parts) && more && err == nil; i++ {
		part := parts[i]
		if reverse {
			part = parts[len(parts)-1-i]
		}
		more, err = w.walk(part.Intersect(span), f)
	}
	if err = errors.Join(err, w.close()); w.skip.long != nil && err == nil {
		err = e.learnGap(wire.Span{Start: w.skip.long, End: bytes.Clone(span.End)})
	}
	return w.skip.newest, err
}

// A walker takes a scan through cached pages, and through Pebble between them.
type walker struct {
	engine *Engine
	span   wire.Span
	at     clock.Timestamp
	skip   skipper
	older  Reader // for the keys whose cached version is too new

	iter      *pebble.Iterator // opened at the first hole
	watch     *watch           // nil unless it fills pages
	low, high []byte
}

func (w *walker) close() (err error) {
	if w.watch != nil {
		w.engine.pages.unwatch(w.watch)
	}
	if w.iter != nil {
		err = w.iter.Close()
	}
	return errors.Join(err, w.older.Close())
}

// walk reports whether it came to the end of part.
func (w *walker) walk(part wire.Span, f visitor) (more bool, err error) {
	for more = true; more && err == nil && !part.Empty(); {
		p, cached := w.engine.pages.first(part, w.skip.reverse)
		if !cached {
			if p, cached, err = w.fill(p.Span, part); err != nil {
				return false, err
			}
		}
		if cached {
			more, err = w.walkPage(&p, part.Intersect(p.Span), f)
		} else {
			more, err = w.walkStored(part.Intersect(p.Span), w.at, &w.skip, f)
		}
		if w.skip.reverse {
			part.End = p.Start
		} else {
			part.Start = p.End
		}
	}
	return more, err
}

func (w *walker) walkPage(p *page, part wire.Span, f visitor) (bool, error) {
	from, to := p.within(part)
	i, step := from, 1
	if w.skip.reverse {
		i, step = to-1, -1
	}
	for ; from <= i && i < to; i += step {
		key, v := visitEntry(p.data[p.slots[i]:])
		if v.at > w.at {
			older, err := w.older.seek(key, w.at)
			if err != nil {
				return false, err
			} else if v = visitedOf(older); v.at == 0 {
				continue
			}
		}
		if !f(key, v, true) {
			return false, nil
		}
	}
	return true, nil
}

func (w *walker) walkStored(part wire.Span, at clock.Timestamp, skip *skipper, f visitor) (bool, error) {
	w.low, w.high = appendKey(w.low[:0], part.Start, 0), appendKey(w.high[:0], part.End, 0)
	w.iter.SetBounds(w.low, w.high)
	defer skip.endRun()
	if skip.reverse {
		return visitBackward(w.iter, at, skip, f)
	}
	return visitForward(w.iter, at, skip, f)
}

// fill tries to make a page at the near end of a hole, for a scan of part. Failing that it returns the hole.
func (w *walker) fill(hole, part wire.Span) (_ page, filled bool, err error) {
	pages := &w.engine.pages
	if w.iter == nil {
		w.watch = pages.watch(w.span.Join(hole))
		if w.iter, err = w.engine.db.NewIter(nil); err != nil {
			return page{}, false, err
		}
	}
	if w.watch == nil {
		return page{Span: hole}, false, nil
	}
	m := fillers.Get().(*filler)
	defer fillers.Put(m)
	*m = filler{page: page{hole.Intersect(w.watch.Span), m.data[:0], m.slots[:0]}, wanted: part, skip: skipper{gaps: w.skip.gaps, reverse: w.skip.reverse}}
	if _, err := w.walkStored(m.Span, math.MaxInt64, &m.skip, m.take); err != nil || m.Empty() {
		return page{Span: hole}, false, err
	}
	p := page{wire.Span{Start: bytes.Clone(m.Start), End: bytes.Clone(m.End)}, bytes.Clone(m.data), slices.Clone(m.slots)}
	if w.skip.reverse {
		slices.Reverse(p.slots)
	}
	pages.install(p, w.watch)
	return p, true, nil
}

// A filler makes a page from the newest versions, in a scan's order.
type filler struct {
	page
	wanted wire.Span
	skip   skipper // skips nothing
	extra  int     // keys past those that are wanted
}

var fillers = sync.Pool{New: func() any { return new(filler) }}

// take is a visitor. It ends the page when that is full, or before a large row or a run of deletions.
func (m *filler) take(key []byte, v visited, _ bool) bool {
	value := v.value()
	if !m.wanted.Contains(key) {
		m.extra++
	}
	inGap := false
	if !value.Found {
		_, inGap = m.skip.gaps.find(key)
	}
	size := entrySize(key, value)
	switch {
	case !value.Found && m.skip.run > 0 && (inGap || m.skip.run == minGap-1):
		keep := len(m.slots) - m.skip.run
		key, m.data, m.slots = m.key(keep), m.data[:m.slots[keep]], m.slots[:keep]
	case !inGap && size <= maxPagedEntry && len(m.data)+size <= pageSize && m.extra <= blockKeys:
		m.slots = append(m.slots, m.add(key, value))
		return true
	}
	if m.skip.reverse {
		m.Start = wire.PointSpan(key).End
	} else {
		m.End = bytes.Clone(key)
	}
	return false
}
