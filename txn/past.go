package txn

import (
	"context"
	"errors"
	"time"
)

// ErrFuture refuses to read at a time that has not come.
var ErrFuture = errors.New("cannot read at a time in the future")

// A Past is the time at which a transaction reads: a moment, or so long before its first read. The zero Past is the present.
type Past struct {
	At  Timestamp
	Ago time.Duration
}

// Past returns the time that the transaction was told to read at.
func (t *Txn) Past() Past { return t.options.Past }

func (t *Txn) inPast() bool { return t.options.Past != Past{} }

// pinPast fixes the snapshot of a transaction that reads the past. It needs no lease if the commit wait for its time
// is over: a schema change that did not wait for this node's table locks then lies after it, above the ceiling (C3).
func (t *Txn) pinPast(ctx context.Context) error {
	// A client that takes the time from a wall clock may be slightly ahead.
	const mostAhead = time.Second
	now, at := t.db.Now(), t.options.Past.At
	if at == 0 {
		at = now.Add(-t.options.Past.Ago)
	}
	switch {
	case at < now.Add(-time.Duration(t.db.Setting(HistoryRetention))):
		return ErrTooOld
	case at > now.Add(mostAhead):
		return ErrFuture
	case at > now:
		select {
		case <-time.After(at.Sub(now)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := t.db.cluster.CommitWait(ctx, at); err != nil {
		return translate(err)
	}
	t.pin(at)
	return nil
}

// pin fixes the snapshot at an earlier time, and holds collection back for it.
func (t *Txn) pin(at Timestamp) {
	t.snapshot, t.pinned = at, true
	t.session.oldest.Store(int64(at))
}
