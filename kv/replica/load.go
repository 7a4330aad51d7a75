package replica

import (
	"bytes"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

// load needs no locks and no intent: one loader fills the storage, and the batches that it sends together share no key (T9).
// It waits out earlier leases, whose holders would serve the storage without the batch.
func (r *Replica) load(ctx context.Context, op *wire.Load) error {
	const lately = 100 * time.Millisecond
	began := time.Now()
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
	op.Duplicate, err = r.env.Engine.FirstTaken(checkedKeys(items), func(version clock.Timestamp, _ bool) bool { return version != op.Batch })
	if err != nil || op.Duplicate != nil {
		return err
	}
	cmd := &command{kind: kindWrite, stamp: op.Batch}
	if err := r.carry(cmd, items); err != nil {
		return err
	}
	if err := r.submit(ctx, t, cmd); err != nil {
		return err
	}
	op.Busy = r.env.Engine.Idle() < time.Since(began)+lately
	// A promise from while the table was built lets replicas serve without it (R6).
	if _, _, err = r.enter(ctx, access{key: op.Key(), write: true}); err == nil {
		r.mu.Unlock()
	}
	return err
}

func checkedKeys(items []wire.Item) [][]byte {
	var keys [][]byte
	for i := range items {
		if items[i].Check != wire.Blind {
			keys = append(slices.Grow(keys, len(items)-i), items[i].Key)
		}
	}
	return keys
}

// carry gives cmd the versions of sorted items at its stamp: as they are, or as tables if they are many.
func (r *Replica) carry(cmd *command, items []wire.Item) (err error) {
	if cmd.size = mvcc.Size(items); cmd.size < mvcc.MinTable {
		cmd.prepare.Items = items
		return nil
	}
	cmd.tables, err = r.env.Engine.BuildTables(items, cmd.stamp)
	return err
}

// applyCarried writes what carry put in cmd.
func (r *Replica) applyCarried(cmd *command) {
	if a := &r.apply; len(cmd.tables) == 0 {
		a.next.writeVersions(a.batch, cmd.prepare.Items, cmd.stamp)
	} else {
		r.check(r.env.Engine.Ingest(cmd.tables, cmd.kind == kindPublish))
		r.env.Engine.NoteTables(cmd.covered, cmd.stamp)
		a.next.Bytes += cmd.size
	}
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
