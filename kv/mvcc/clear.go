package mvcc

import "github.com/spandreldb/spandrel/kv/wire"

// Clear deletes every version and plain key in span, and soon frees their space.
func (b *Batch) Clear(span wire.Span) {
	b.ClearPlain(span)
	b.cleared = true
}

// afterClear follows the commit of a batch that cleared a span.
func (e *Engine) afterClear() error {
	e.forgetReads()
	// Pebble drops the covered tables only once the deletion has left memory.
	_, err := e.db.AsyncFlush()
	return err
}

// forgetReads drops what was learned from reads, after a change that no batch of writes made.
func (e *Engine) forgetReads() {
	e.cache.reset()
	e.gaps.reset()
}
