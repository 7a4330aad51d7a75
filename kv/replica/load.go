package replica

import (
	"bytes"
	"context"
	"sort"

	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

// minTable is the least batch that is worth a file of its own, and the syncs that come with it.
const minTable = 256 << 10

// load needs no locks and no intent: one loader fills the storage, a batch at a time (T9).
// It waits out earlier leases, whose holders would serve the storage without the batch.
func (r *Replica) load(ctx context.Context, op *wire.Load) error {
	t, _, err := r.enter(ctx, access{key: op.Key(), write: true})
	if err != nil {
		return err
	}
	end := r.state.Span.End
	r.mu.Unlock()
	op.Served = sort.Search(len(op.Items), func(i int) bool { return bytes.Compare(op.Items[i].Key, end) >= 0 })
	items := op.Items[:op.Served]
	if op.Duplicate, err = r.env.Engine.FirstTaken(items, op.Batch); err != nil || op.Duplicate != nil {
		return err
	}
	size := mvcc.Size(items)
	if size < minTable {
		return r.submit(ctx, t, &command{kind: kindWrite, stamp: op.Batch, prepare: wire.Prepare{Items: items}})
	}
	table, err := r.env.Engine.BuildTable(items, op.Batch)
	if err != nil {
		return err
	}
	return r.submit(ctx, t, &command{kind: kindIngest, table: table, size: size})
}
