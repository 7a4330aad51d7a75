package replica

import (
	"bytes"
	"context"
	"sort"
	"time"

	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

// minTable is the least batch that is worth a file of its own, and the syncs that come with it.
const minTable = 256 << 10

// load needs no locks and no intent: one loader fills the storage, a batch at a time (T9).
// It waits out earlier leases, whose holders would serve the storage without the batch.
func (r *Replica) load(ctx context.Context, op *wire.Load) error {
	if err := r.pace(ctx); err != nil {
		return err
	}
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

// pace holds a bulk writer back while compaction or a follower lags, so that small transactions
// never meet a stall, and the follower needs no snapshot. It slows the writer, and never stops it.
func (r *Replica) pace(ctx context.Context) error {
	const pause, mostPauses, mostBacklog = 20 * time.Millisecond, 25, 64 << 20
	for range mostPauses {
		if group := r.Group(); group == nil || group.Backlog() < mostBacklog && !r.env.Engine.Behind() {
			break
		}
		if err := await(ctx, after(pause)); err != nil {
			return err
		}
	}
	return nil
}
