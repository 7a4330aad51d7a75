package txn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sort"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// loadBatch makes table files of a useful size, which still hold up a range's other writes only briefly.
	loadBatch = 4 << 20
	// While others write, a gentle loader sends one gentleBatch at a time, and rests for as long as each took.
	gentleBatch = 1 << 20
	// loadsAtOnce lets a leader build one table while the last is replicated.
	loadsAtOnce = 2
	// A run takes runShare of the node's memory, within these bounds. Each run overlaps
	// the others, so fewer leave less to compaction. Keys that come in order need only the least.
	runShare, minRun, maxRun = 32, loadsAtOnce * loadBatch, 64 << 20
)

// A Loader fills storage that nobody else can see (T9). It sorts and sends one run while it gathers the next.
type Loader struct {
	db      *DB
	run     run
	runs    Timestamp
	sending chan sent
	gentle  bool
	alone   atomic.Bool // its last batch met no other writer
}

type sent struct {
	spare run
	err   error
}

// Load returns a loader, for keys in any order, in spans that nothing has written to before.
// What it writes is visible at once at every snapshot, and no rollback undoes it: the caller
// makes it reachable with an ordinary write, and never uses the spans again if that is undone.
func (t *Txn) Load() *Loader {
	t.loaded = true
	return &Loader{db: t.db}
}

// LoadGently is Load for storage that is filled while its ranges and nodes may serve others, whom it must not hold up.
func (t *Txn) LoadGently() *Loader {
	l := t.Load()
	l.gentle = true
	return l
}

// Add loads a pair. Add or Finish returns a *DuplicateError if a key is given twice.
func (l *Loader) Add(ctx context.Context, key, value []byte) error {
	return l.add(ctx, key, value, wire.Unchanged)
}

// AddDistinct is Add for a key that cannot be given twice. Looking for one in random order costs a seek in every earlier run.
func (l *Loader) AddDistinct(ctx context.Context, key, value []byte) error {
	return l.add(ctx, key, value, wire.Blind)
}

func (l *Loader) add(ctx context.Context, key, value []byte, check wire.Check) error {
	l.run.add(key, value, check)
	if size := l.run.size(); size < minRun || l.run.shuffled && size < int(min(l.db.config.Memory/runShare, maxRun)) {
		return nil
	}
	return l.flush(ctx)
}

// Finish returns once every pair is durable. A loader that is given up needs no call.
func (l *Loader) Finish(ctx context.Context) error {
	if err := l.flush(ctx); err != nil {
		return err
	}
	_, err := l.wait(ctx)
	l.run = run{}
	return err
}

func (l *Loader) wait(ctx context.Context) (spare run, err error) {
	if l.sending == nil {
		return run{}, nil
	}
	select {
	case last := <-l.sending:
		l.sending = nil
		return last.spare, last.err
	case <-ctx.Done():
		return run{}, context.Cause(ctx)
	}
}

func (l *Loader) flush(ctx context.Context) error {
	full := l.run
	if len(full.pairs) == 0 {
		return nil
	}
	spare, err := l.wait(ctx)
	if err != nil {
		return err
	}
	l.runs++
	sending, number := make(chan sent, 1), l.runs
	l.run, l.sending = spare, sending
	go func() {
		err := l.send(&full, number)
		sending <- sent{full.emptied(), err}
	}()
	return nil
}

func (l *Loader) send(r *run, number Timestamp) error {
	if duplicate := r.sort(); duplicate != nil {
		return &DuplicateError{bytes.Clone(duplicate)}
	}
	batches, ctx := errgroup.WithContext(l.db.ctx)
	batches.SetLimit(loadsAtOnce)
	var rest time.Duration
	for pairs := r.pairs; len(pairs) > 0; {
		if ctx.Err() != nil {
			return errors.Join(batches.Wait(), context.Cause(l.db.ctx))
		}
		if !l.gentle || l.alone.Load() {
			items := r.take(&pairs, loadBatch)
			batches.Go(func() error { return l.load(items, number) })
			continue
		}
		time.Sleep(rest)
		began := time.Now()
		if err := l.load(r.take(&pairs, gentleBatch), number); err != nil {
			return cmp.Or(batches.Wait(), err)
		}
		rest = time.Since(began)
	}
	return batches.Wait()
}

func compareItems(a, b wire.Item) int { return bytes.Compare(a.Key, b.Key) }

// itemsBefore counts the sorted items that come before key.
func itemsBefore(items []wire.Item, key []byte) int {
	return sort.Search(len(items), func(i int) bool { return bytes.Compare(items[i].Key, key) >= 0 })
}

func (l *Loader) load(items []wire.Item, batch Timestamp) error {
	db := l.db
	for len(items) > 0 {
		known, err := db.client.Locate(db.ctx, items[0].Key)
		if err != nil {
			return err
		}
		op := &wire.Load{Items: items[:itemsBefore(items, known.End)], Batch: batch}
		if err := db.client.Do(db.ctx, op); err != nil {
			return err
		}
		if len(op.Duplicate) > 0 {
			return &DuplicateError{bytes.Clone(op.Duplicate)}
		}
		items = items[op.Served:]
		l.alone.Store(!op.Busy)
	}
	return nil
}
