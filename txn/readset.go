package txn

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/kv/wire"
)

// maxReadSpans bounds a read set. Past it neighbours are joined, which may find false conflicts but hides none.
const maxReadSpans = 1 << 17

// A readSet is what a transaction has read at its snapshot.
type readSet struct {
	spans     []Span
	compacted int // its length when it was last compacted
}

// compact bounds the whole set. It runs between statements.
func (r *readSet) compact() {
	if len(r.spans) > max(maxKeptRows, 2*r.compacted) {
		r.spans = coalesce(r.spans)
		r.compacted = len(r.spans)
	}
}

// add notes a read, and bounds the part from the given index on.
func (r *readSet) add(span Span, from int) {
	if r.spans = append(r.spans, span); len(r.spans)-from > 2*maxReadSpans {
		r.spans = r.spans[:from+len(coalesce(r.spans[from:]))]
	}
}

// A guardSet is what a transaction has read for constraints. When it grows large it
// folds into fewer and wider guards that no savepoint undoes, which hides no conflict.
type guardSet struct {
	recent []wire.Guard
	first  int // the position of recent[0]
	folded []Span
	since  Timestamp // the earliest among the folded
}

func (g *guardSet) count() int  { return g.first + len(g.recent) }
func (g *guardSet) empty() bool { return len(g.recent)+len(g.folded) == 0 }

func (g *guardSet) add(guard wire.Guard) {
	if g.recent = append(g.recent, guard); len(g.recent) < maxReadSpans {
		return
	}
	for _, guard := range g.recent {
		g.folded, g.since = append(g.folded, guard.Span), min(cmp.Or(g.since, guard.Since), guard.Since)
	}
	var fresh arena
	g.folded, g.first, g.recent = coalesce(g.folded), g.count(), nil
	for i, span := range g.folded {
		g.folded[i] = fresh.span(span)
	}
}

func (g *guardSet) undo(keep int) {
	g.first = min(g.first, keep)
	g.recent = g.recent[:keep-g.first]
}

func (g *guardSet) all() []wire.Guard {
	if g.folded == nil {
		return slices.Clone(g.recent)
	}
	return guardsOf(slices.Clone(g.recent), g.folded, g.since)
}

// coalesce sorts spans in place, and joins those that touch, and more if too many remain.
func coalesce(spans []Span) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return bytes.Compare(a.Start, b.Start) })
	joined := spans[:0]
	for _, span := range spans {
		if n := len(joined) - 1; n < 0 || bytes.Compare(span.Start, joined[n].End) > 0 {
			joined = append(joined, span)
		} else if bytes.Compare(span.End, joined[n].End) > 0 {
			joined[n].End = span.End
		}
	}
	for len(joined) > maxReadSpans {
		for i := 0; i < len(joined); i += 2 {
			joined[i/2] = Span{Start: joined[i].Start, End: joined[min(i+1, len(joined)-1)].End}
		}
		joined = joined[:(len(joined)+1)/2]
	}
	return joined
}

// guardsOf appends, in order, guards that spans have not changed since the given time.
func guardsOf(guards []wire.Guard, spans []Span, since Timestamp) []wire.Guard {
	for _, span := range coalesce(slices.Clone(spans)) {
		guards = append(guards, wire.Guard{Span: span, Since: since})
	}
	return guards
}

func sortGuards(guards []wire.Guard) {
	slices.SortFunc(guards, func(a, b wire.Guard) int { return bytes.Compare(a.Span.Start, b.Span.Start) })
}

// cutGuards divides sorted guards at key. It reuses their storage for those after it, which stay sorted.
func cutGuards(guards []wire.Guard, key []byte) (before, after []wire.Guard) {
	n := 0
	for ; n < len(guards) && bytes.Compare(guards[n].Span.Start, key) < 0; n++ {
	}
	before = slices.Clone(guards[:n])
	for i := range before {
		if g := &before[i]; bytes.Compare(g.Span.End, key) > 0 {
			n--
			guards[n] = wire.Guard{Span: Span{Start: key, End: g.Span.End}, Since: g.Since}
			g.Span.End = key
		}
	}
	return before, guards[n:]
}

// refresh reads sorted guards at the given time, and fails with ErrSerialization if any has changed.
func (db *DB) refresh(ctx context.Context, guards []wire.Guard, at Timestamp) error {
	for len(guards) > 0 {
		known, err := db.client.Locate(ctx, guards[0].Span.Start)
		if err != nil {
			return err
		}
		n := 1
		for ; n < len(guards) && known.Contains(guards[n].Span.Start); n++ {
		}
		op := &wire.Refresh{Guards: guards[:n], At: at}
		if err := db.client.Do(ctx, op); err != nil {
			return err
		}
		// The range may reach further than was known, over guards that were not sent.
		_, guards = cutGuards(guards, known.Intersect(Span{End: op.End}).End)
	}
	return nil
}
