package txn

import (
	"context"
	"fmt"
	"math"

	"github.com/spandreldb/spandrel/kv/wire"
)

// ClusterID returns what tells this cluster from all others.
func (db *DB) ClusterID() string { return db.cluster.ID() }

// History serves op, which may not reach past the snapshot. The versions that it needs are then kept
// until the transaction ends. It does not see the transaction's own writes, and is never checked.
func (t *Txn) History(ctx context.Context, op *wire.History) error {
	if err := t.reachBack(ctx, op.From, op.To); err != nil {
		return err
	}
	op.Span = op.Span.Intersect(wire.Everything)
	return translate(t.db.client.Do(ctx, op))
}

// EachAt calls f with each pair that span had at some time, under the rules of History.
func (t *Txn) EachAt(ctx context.Context, span Span, at Timestamp, f func(wire.Record) error) error {
	read := func(op *wire.History) error { return t.History(ctx, op) }
	return wire.History{Span: span, From: at, To: at}.EachPage(read, func(records []byte) error { return wire.EachRecord(records, f) })
}

func (t *Txn) reachBack(ctx context.Context, from, to Timestamp) error {
	snapshot, err := t.ExportSnapshot(ctx)
	if err != nil {
		return err
	}
	if from <= 0 || from > to || to > snapshot {
		return fmt.Errorf("%w: no transaction has had that snapshot", ErrSerialization)
	}
	t.session.oldest.Store(min(t.session.oldest.Load(), int64(from)))
	t.newest = max(t.newest, to)
	return nil
}

// RaiseValue sees that the rising counter under key yields only values above last from now on.
// It only ever advances the counter, so others may use it meanwhile.
func (db *DB) RaiseValue(ctx context.Context, key []byte, last int64) error {
	for step := int64(1); ; {
		value, err := db.NextValue(ctx, key, Sequence{Start: last, Increment: step, Max: math.MaxInt64})
		// The last step is of 1, or a change of leader would skip a whole block of large ones.
		if err != nil || value >= last && step == 1 {
			return err
		}
		step = max(1, last-value)
	}
}
