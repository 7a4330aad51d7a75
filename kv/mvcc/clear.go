package mvcc

import "github.com/spandreldb/spandrel/kv/wire"

// Clear deletes every version and plain key in span, and soon frees their space.
func (b *Batch) Clear(span wire.Span) {
	b.ClearPlain(span)
	b.cleared = append(b.cleared, span)
}

// afterClear follows the commit of a batch that cleared spans.
func (e *Engine) afterClear(spans []wire.Span) error {
	e.forgetReads(spans)
	// Pebble drops the covered tables only once the deletion has left memory.
	_, err := e.db.AsyncFlush()
	return err
}

// forgetReads drops what was learned from reads, after a change to spans that no batch of writes made.
func (e *Engine) forgetReads(spans []wire.Span) {
	for _, span := range spans {
		e.pages.forget(span)
	}
	e.cache.reset()
	e.gaps.reset()
}
