package txn

import (
	"bytes"
	"cmp"
	"context"

	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	firstPage = 128
	maxPage   = 4096
)

// ScanView says when a scan reads.
type ScanView uint8

// The views.
const (
	// AtSnapshot is an ordinary read.
	AtSnapshot ScanView = iota
	// Latest reads at a fresh timestamp and is never checked: for DDL and the catalog, under a lock (S2).
	Latest
	// Copied is Latest for what is loaded elsewhere, and then read beside storage that is not.
	// For the two to agree, the snapshot moves up past any newer version, as by Require.
	Copied
	// Guarded reads at a fresh timestamp, for a parent's check (T4). It is for rows whose writers all claim a
	// key that this transaction holds ForUpdate. If such a lock is lost, Commit checks that the part read is unchanged.
	Guarded
)

// ScanOptions shape a scan.
type ScanOptions struct {
	Reverse bool
	View    ScanView
	// Hint is how many pairs the caller expects to need; zero if unknown. Later batches grow.
	Hint int
	// Page, unless it is zero, bounds the pairs of a batch, for a scan that is one of many open at once.
	Page int
	// Fragment, if set, is for the evaluators of the ranges, which may then leave out pairs and cut values.
	// The transaction's own writes never go through them.
	Fragment []byte
	// Summarizes says that they may also return pairs with no key, which stand for several.
	// As no write could be laid over those, the fragment is not sent if the transaction has one in the span.
	Summarizes bool
	// Parts, unless it is empty, leaves out the keys that are in none of these. They rise, do not overlap, and must not change.
	Parts []Span
	// Ahead is how many bytes may be read before they are asked for, by a scan that is expected to go to its end.
	// With zero, a scan reads a little ahead once it has gone some way.
	Ahead int
	// Spare, if set, is an iterator that is done with, whose memory may serve again.
	Spare *Iterator
}

// An Iterator yields a scan's pairs in batches. It holds nothing that needs closing.
// It keeps the Step of its creation, and may be used across statements, by a cursor.
type Iterator struct {
	txn    *Txn
	view   ScanView
	at     Timestamp // of its own, unless it follows the transaction's snapshot
	writes int       // how many of the transaction's writes it sees
	left   Span
	parts  []Span    // those that are left, if it has any
	op     wire.Scan // the last page
	ahead  *readAhead
	budget int // ScanOptions.Ahead
	page   int // the most pairs to ask for
	merged []Pair
}

// Scan reads span, merged with the transaction's writes up to its last Step.
func (t *Txn) Scan(span Span, opts ScanOptions) *Iterator {
	span = span.Intersect(wire.Everything)
	bounds := append(append(make([]byte, 0, len(span.Start)+len(span.End)), span.Start...), span.End...)
	it := &Iterator{txn: t, view: opts.View, writes: t.visibleWrites(), budget: opts.Ahead, op: wire.Scan{Reverse: opts.Reverse, Past: t.inPast(), Limit: firstPage}}
	it.op.Promise.Declined = t.loaded
	if old := opts.Spare; old != nil {
		it.op.Pairs, old.op.Pairs = recycle(old.op.Pairs), nil
	}
	it.left, it.parts = narrow(Span{Start: bounds[:len(span.Start):len(span.Start)], End: bounds[len(span.Start):]}, opts.Parts)
	switch {
	case !opts.Summarizes:
		it.op.Fragment = opts.Fragment
	case !t.wroteIn(span):
		it.op.Fragment, it.writes = opts.Fragment, 0
	}
	if it.page = min(cmp.Or(opts.Page, maxPage), maxPage); opts.Hint > 0 {
		it.op.Limit = min(opts.Hint, it.page)
	} else if opts.Ahead > 0 {
		it.op.Limit = it.page
	}
	if opts.View == AtSnapshot && t.options.Isolation == ReadCommitted {
		it.at = cmp.Or(t.earlierSnapshot(), t.snapshot)
		t.hasRead = t.hasRead || it.at != 0 // The statement must not move up without the scan.
	}
	return it
}

// narrow returns the parts that lie in span, and the least of span that holds them. With no parts to begin with, that is all of it.
func narrow(span Span, parts []Span) (Span, []Span) {
	if len(parts) == 0 || span.Empty() {
		return span, nil
	}
	if parts = span.Overlapping(parts); len(parts) == 0 {
		return Span{}, nil
	}
	return span.Intersect(Span{Start: parts[0].Start, End: parts[len(parts)-1].End}), parts
}

// beyond returns what a scan has yet to read of span, once it has read a page.
func beyond(span Span, page *wire.Scan) Span {
	if page.Reverse {
		return Span{Start: span.Start, End: page.Rest.End}
	}
	return Span{Start: page.Rest.Start, End: span.End}
}

// wroteIn may say yes for a span in which the transaction has only locks.
func (t *Txn) wroteIn(span Span) (found bool) {
	if t.large != nil {
		if pieces := t.large.from(span.Start); len(pieces) > 0 && pieces[0].Overlaps(span) {
			return true
		}
	}
	if len(t.buffer.writes) > 0 {
		t.buffer.each(span, false, func(*row) bool {
			found = true
			return false
		})
	}
	return found
}

// Next returns the next batch, or an empty one at the end. The slice, but not the bytes, may be reused by the next call.
func (it *Iterator) Next(ctx context.Context) ([]Pair, error) {
	if err := it.txn.confirm(ctx); err != nil {
		return nil, err
	}
	for op := &it.op; !it.left.Empty(); {
		if err := it.fetch(ctx); err != nil {
			return nil, err
		}
		if it.txn.large != nil {
			if err := it.recall(ctx); err != nil {
				return nil, err
			}
		}
		it.eachCovered(it.note)
		pairs := it.merge(op.Pairs)
		it.left, it.parts = narrow(beyond(it.left, op), it.parts)
		// A page that a fragment left short does not show that the caller needs more than it said.
		if op.Fragment == nil || len(op.Pairs) >= op.Limit {
			op.Limit = min(4*op.Limit, it.page)
		}
		if len(pairs) > 0 {
			return pairs, nil
		}
	}
	return nil, nil
}

// Done reports whether the last batch is known to have been returned.
func (it *Iterator) Done() bool { return it.left.Empty() }

// covered returns the span of the page just fetched.
func (it *Iterator) covered() Span {
	if it.op.Reverse {
		return Span{Start: it.op.Rest.End, End: it.op.Span.End}
	}
	return Span{Start: it.op.Span.Start, End: it.op.Rest.Start}
}

// eachCovered visits the spans that the page just fetched stands for, in the scan's order.
func (it *Iterator) eachCovered(visit func(Span)) {
	covered := it.covered()
	if it.parts == nil {
		visit(covered)
	}
	parts := covered.Overlapping(it.parts)
	for i := range parts {
		if it.op.Reverse {
			i = len(parts) - 1 - i
		}
		visit(covered.Intersect(parts[i]))
	}
}

// follows reports whether the scan moves up with the snapshot, which it may because all that it has read is then checked.
func (it *Iterator) follows() bool {
	return it.view == AtSnapshot && it.txn.options.Isolation != ReadCommitted
}

func (it *Iterator) fixTime(ctx context.Context) (err error) {
	switch {
	case it.follows():
		it.at, err = it.txn.readTime(ctx)
	case it.at != 0:
	case it.view == AtSnapshot:
		it.at, err = it.txn.Snapshot(ctx)
	default:
		it.at, _, err = it.txn.now(ctx)
	}
	return err
}

// fetch reads the next page.
func (it *Iterator) fetch(ctx context.Context) error {
	t, op := it.txn, &it.op
	for {
		if err := it.fixTime(ctx); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := it.read(ctx); err != nil {
			return err
		}
		if it.view == Copied {
			return t.Require(ctx, op.Newest)
		}
		if t.newest = max(t.newest, op.Newest); !it.follows() || op.Newest <= t.snapshot {
			return nil
		}
		if err := t.moveUp(ctx); err != nil {
			return err
		}
	}
}

// read fills in op with the page at the start of what is left.
func (it *Iterator) read(ctx context.Context) error {
	op := &it.op
	op.At, op.Span, op.Parts = it.at, it.left, it.parts
	if it.txn.large != nil && it.writes > 0 {
		// Staged writes are recalled by span, and may cut a page short.
		if it.ahead = nil; len(it.parts) > 0 {
			next := it.parts[0]
			if op.Reverse {
				next = it.parts[len(it.parts)-1]
			}
			op.Span, op.Parts = it.left.Intersect(next), nil
		}
	} else if it.takeAhead(ctx) {
		return nil
	}
	return it.txn.db.client.Do(ctx, op)
}

func (it *Iterator) note(covered Span) {
	// The span is copied, or its bounds would keep each page's reply in memory.
	switch t := it.txn; it.view {
	case AtSnapshot:
		if t.hasRead = true; t.options.Isolation != ReadCommitted {
			t.noteRead(t.buffer.arena.span(covered))
		}
	case Guarded:
		t.guards.add(wire.Guard{Span: t.buffer.arena.span(covered), Since: it.at})
	case Latest, Copied:
	}
}

// merge lays the transaction's writes over the stored pairs of a page.
func (it *Iterator) merge(stored []Pair) []Pair {
	if it.writes == 0 {
		return stored
	}
	before := -1
	if it.op.Reverse {
		before = 1
	}
	b, merged := &it.txn.buffer, it.merged[:0]
	it.eachCovered(func(covered Span) {
		b.each(covered, it.op.Reverse, func(r *row) bool {
			if value, ok := b.visible(r, it.writes); ok {
				merged, stored = overlay(merged, stored, r.key, value, before)
			}
			return true
		})
	})
	if len(merged) == 0 {
		return stored
	}
	it.merged = append(merged, stored...)
	return it.merged
}

// overlay moves the stored pairs that compare as before to key, and then puts a write of key in place of its pair.
func overlay(merged, stored []Pair, key []byte, value Value, before int) (_, rest []Pair) {
	for len(stored) > 0 && bytes.Compare(stored[0].Key, key) == before {
		merged, stored = append(merged, stored[0]), stored[1:]
	}
	if len(stored) > 0 && bytes.Equal(stored[0].Key, key) {
		stored = stored[1:]
	}
	if value.Found {
		merged = append(merged, Pair{Key: key, Value: value.Data})
	}
	return merged, stored
}
