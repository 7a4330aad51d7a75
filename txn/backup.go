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
	snapshot, err := t.ExportSnapshot(ctx)
	if err != nil {
		return err
	}
	if op.From <= 0 || op.From > op.To || op.To > snapshot {
		return fmt.Errorf("%w: no transaction has had that snapshot", ErrSerialization)
	}
	t.session.oldest.Store(min(t.session.oldest.Load(), int64(op.From)))
	t.newest = max(t.newest, op.To)
	op.Span = op.Span.Intersect(wire.Everything)
	return translate(t.db.client.Do(ctx, op))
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
