package txn

import (
	"bytes"
	"context"
	"unsafe"

	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// aheadFrom is the size of page from which a scan reads ahead.
	aheadFrom = 2048
	// mostLanes bounds the ranges that one scan reads at a time, and leadPages what the first of them has waiting.
	mostLanes, leadPages = 8, 2
)

// A readAhead reads a scan's next pages, from several ranges at once, and hands them over in order. A goroutine
// makes one request and ends, and only the scan's own starts more. So a scan that is left needs no closing.
type readAhead struct {
	client *route.Client
	// model is the request for all that no lane has taken.
	model   wire.Scan
	lanes   []*lane
	replies chan reply
	// room is how many more bytes the lanes after the first may hold.
	room int
}

// A lane reads what was thought to lie in one range. If that is split or moved, it follows.
type lane struct {
	left         Span
	parts        []Span
	pages        []*wire.Scan
	busy, failed bool
}

type reply struct {
	*lane
	page *wire.Scan
	err  error
}

// takeAhead is read from pages that were asked for earlier. It reports false if there is none, or it
// failed: nothing is lost by that, as the request is then made in the usual way.
func (it *Iterator) takeAhead(ctx context.Context) bool {
	op, client := &it.op, it.txn.db.client
	if op.Limit < aheadFrom {
		return false
	}
	if it.ahead == nil || it.ahead.model.At != op.At {
		// A first page that may well be the only one is not worth a goroutine.
		if known, err := client.Locate(ctx, op.Key()); err != nil || op.Rest.End == nil && known.Contains(op.Span.Start) && known.Contains(op.Span.Last()) {
			return false
		}
		model := *op
		model.Limit, model.Pairs = it.page, nil
		it.ahead = &readAhead{client: client, model: model, replies: make(chan reply, mostLanes), room: it.budget}
	}
	// A scan that has moved up asks for its last page again.
	page := it.ahead.take(ctx)
	if page == nil || !bytes.Equal(page.Key(), op.Key()) {
		it.ahead = nil
		return false
	}
	*op = *page
	return true
}

func (r *readAhead) take(ctx context.Context) *wire.Scan {
	for {
		for len(r.replies) > 0 {
			r.receive(<-r.replies)
		}
		if r.start(ctx); len(r.lanes) == 0 {
			return nil
		}
		if first := r.lanes[0]; len(first.pages) > 0 {
			page := first.pages[0]
			first.pages[0], first.pages, r.room = nil, first.pages[1:], r.room+pageBytes(page)
			r.start(ctx)
			return page
		} else if first.failed {
			return nil
		}
		select {
		case reply := <-r.replies:
			r.receive(reply)
		case <-ctx.Done():
			return nil
		}
	}
}

func pageBytes(page *wire.Scan) int {
	size := cap(page.Pairs) * int(unsafe.Sizeof(Pair{}))
	for i := range page.Pairs {
		size += len(page.Pairs[i].Key) + len(page.Pairs[i].Value)
	}
	return size
}

func (r *readAhead) receive(from reply) {
	l := from.lane
	if l.busy, l.failed = false, from.err != nil; !l.failed {
		l.left, l.parts = narrow(from.page.Rest, l.parts)
		l.pages, r.room = append(l.pages, from.page), r.room-pageBytes(from.page)
	}
}

// start drops the lanes that are done with, adds new ones, and gives each that is idle a request if there is room for its reply.
func (r *readAhead) start(ctx context.Context) {
	for len(r.lanes) > 0 && r.lanes[0].left.Empty() && len(r.lanes[0].pages) == 0 {
		r.lanes = r.lanes[1:]
	}
	for m := &r.model; len(r.lanes) < mostLanes && !m.Span.Empty() && (r.room > 0 || len(r.lanes) == 0); {
		known, err := r.client.Locate(ctx, m.Key())
		if err != nil {
			break
		}
		l := &lane{}
		l.left, l.parts = narrow(m.Span.Intersect(known), m.Parts)
		m.Rest = Span{Start: known.End, End: known.Start}
		m.Span, m.Parts = narrow(beyond(m.Span, m), m.Parts)
		r.lanes = append(r.lanes, l)
	}
	for i, l := range r.lanes {
		if l.busy || l.failed || l.left.Empty() || r.room <= 0 && (i > 0 || len(l.pages) >= leadPages) {
			continue
		}
		page := r.model
		page.Span, page.Parts, l.busy = l.left, l.parts, true
		go func() { r.replies <- reply{l, &page, r.client.Do(ctx, &page)} }()
	}
}
