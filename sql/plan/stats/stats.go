// Package stats keeps a node's statistics of tables fresh, for its planner.
//
// Invariants:
//   - 1: a plan never waits for statistics. It uses those that there are, and is outdated when better ones come.
//   - 2: only a table that plans depend on is read, one at a time, and for a bounded share of the time.
//     So an idle node does nothing.
//   - 3: a Table never changes.
package stats

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// settle is how long a table is left alone before it is read, so that most short-lived ones never are.
	settle = time.Second
	// A table is read again after a pause, which doubles from the first to the last while it is found
	// unchanged. That catches what other nodes write. What this node writes cuts the pause short.
	firstPause, lastPause = 10 * time.Second, time.Hour
	// restFactor is how many times longer than a reading the rest after it is, at the least.
	restFactor = 50
	// drift is the factor by which a count of rows must change to matter.
	drift = 1.25
)

// A Table describes the rows of a table.
type Table struct {
	Rows float64
	// Columns has an entry for each column that the table had. It is nil if nothing is known.
	Columns []*tree.Distribution
}

// A Keeper holds a node's statistics. It is safe for concurrent use. A nil Keeper knows nothing.
type Keeper struct {
	// Broadcast, if set, hands a message to Receive on every node.
	Broadcast func(message []byte)

	db     *txn.DB
	logger *slog.Logger
	ctx    context.Context
	stop   context.CancelFunc
	worker sync.WaitGroup

	mu      sync.Mutex
	entries map[rowsID]*entry
	swept   time.Time
	queue   []job
}

// A rowsID names the rows of a table, until it is emptied or rewritten.
type rowsID struct {
	storage catalog.StorageID
	tag     catalog.Tag
}

type entry struct {
	relation atomic.Pointer[catalog.Relation]
	table    atomic.Pointer[Table]
	// shared is what another node has sent, until the table is next used.
	shared atomic.Pointer[summary]
	// analyzed is when the last ANALYZE ran. The keeper's mutex guards it.
	analyzed txn.Timestamp
	// schedule is nil while the entry is queued.
	schedule atomic.Pointer[schedule]
}

// A schedule says when a table is read again: at due, or from earliest on if this node's count has drifted from rows.
type schedule struct {
	earliest, due time.Time
	pause         time.Duration
	rows          float64
}

// NewKeeper returns a keeper that reads from db. The caller must Close it.
func NewKeeper(db *txn.DB, logger *slog.Logger) *Keeper {
	k := &Keeper{db: db, logger: logger, entries: map[rowsID]*entry{}}
	k.ctx, k.stop = context.WithCancel(context.Background())
	return k
}

// Close stops any reading, and waits for that.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.stop()
	k.mu.Unlock()
	k.worker.Wait()
}

func (k *Keeper) entry(r *catalog.Relation) *entry {
	e := k.entryOf(rowsID{r.Storage, r.Tag})
	e.relation.Store(r)
	if shared := e.shared.Swap(nil); shared != nil {
		e.table.Store(shared.table(r))
		e.rest(time.Now(), firstPause)
	}
	return e
}

func (k *Keeper) entryOf(id rowsID) *entry {
	k.mu.Lock()
	defer k.mu.Unlock()
	if now := time.Now(); now.Sub(k.swept) > lastPause {
		maps.DeleteFunc(k.entries, func(_ rowsID, e *entry) bool {
			s := e.schedule.Load()
			return s != nil && s.due.Before(k.swept)
		})
		k.swept = now
	}
	e := k.entries[id]
	if e == nil {
		e = &entry{}
		e.schedule.Store(&schedule{})
		k.entries[id] = e
	}
	return e
}

// A Watch is a plan's hold on the statistics of a table.
type Watch struct {
	// Table is nil if there are none yet.
	Table  *Table
	keeper *Keeper
	entry  *entry
}

// Watch returns the statistics of a relation that has storage.
func (k *Keeper) Watch(r *catalog.Relation) Watch {
	if k == nil {
		return Watch{}
	}
	e := k.entry(r)
	return Watch{e.table.Load(), k, e}
}

func drifted(a, b float64) bool { return max(a, b)+1 > drift*(min(a, b)+1) }

// Outdated reports whether the statistics have changed. It is how the keeper learns that they are in use.
func (w Watch) Outdated() bool {
	if w.entry == nil {
		return false
	}
	e := w.entry
	if s, now := e.schedule.Load(), time.Now(); s != nil && now.After(s.earliest) {
		if (now.After(s.due) || drifted(s.rows, e.relation.Load().EstimateRows())) && e.schedule.CompareAndSwap(s, nil) {
			w.keeper.enqueue(e, s.pause)
		}
	}
	return e.table.Load() != w.Table || e.shared.Load() != nil
}

type job struct {
	*entry
	pause time.Duration
	after time.Time
}

func (k *Keeper) enqueue(e *entry, pause time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.queue = append(k.queue, job{e, pause, time.Now().Add(settle)}); len(k.queue) == 1 && k.ctx.Err() == nil {
		first := k.queue[0]
		k.worker.Go(func() { k.work(first) })
	}
}

// work runs until the queue, of which j is the first, is empty.
func (k *Keeper) work(j job) {
	for more := true; more; {
		select {
		case <-k.ctx.Done():
			return
		case <-time.After(time.Until(j.after)):
		}
		k.refresh(j)
		k.mu.Lock()
		if k.queue, more = k.queue[1:], len(k.queue) > 1; more {
			j = k.queue[0]
		}
		k.mu.Unlock()
	}
}

func (k *Keeper) refresh(j job) {
	r, began := j.relation.Load(), time.Now()
	var s *sampler
	// No lock is needed: storage is never used again, so that of a dropped table at worst reads as empty.
	err := k.db.Run(k.ctx, func(tx *txn.Txn) error {
		reader, row := table.NewReader(r, nil, table.AllColumns(r)), make([]types.Value, len(r.Columns))
		reader.Seek(tx, table.Range{}, txn.ScanOptions{})
		for s = newSampler(r); ; s.add(row) {
			if key, err := reader.Next(k.ctx, row); key == nil || err != nil {
				return err
			}
		}
	})
	pause := min(max(2*j.pause, firstPause), lastPause)
	if old := j.table.Load(); err != nil {
		k.logger.Debug("could not sample a table", "table", r.Name, "error", err)
	} else if old == nil || drifted(old.Rows, float64(s.seen)) || len(old.Columns) != len(r.Columns) || pause == lastPause {
		j.table.Store(s.table())
		pause = firstPause
	}
	j.rest(began, pause)
}

func (e *entry) rest(began time.Time, pause time.Duration) {
	earliest := time.Now().Add(restFactor * time.Since(began))
	e.schedule.Store(&schedule{earliest: earliest, due: earliest.Add(pause), pause: pause, rows: e.relation.Load().EstimateRows()})
}

// Analyze makes the statistics of a table now, from the rows that a session sees, and returns their number.
func (k *Keeper) Analyze(ctx context.Context, tables *table.Session, r *catalog.Relation) (int64, error) {
	s, began := newSampler(r), time.Now()
	err := tables.EachStored(ctx, r, txn.Latest, func(_ []byte, row []types.Value) error {
		s.add(row)
		return nil
	})
	if err == nil && k != nil {
		e := k.entry(r)
		t := s.table()
		e.table.Store(t)
		e.rest(began, firstPause)
		k.share(r, t)
	}
	return s.seen, err
}
