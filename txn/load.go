package txn

import (
	"bytes"
	"context"
	"errors"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// loadBatch makes table files of a useful size, which still hold up a range's other writes only briefly.
	loadBatch = 4 << 20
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
		err := l.db.loadRun(&full, number)
		sending <- sent{run{data: full.data[:0], pairs: full.pairs[:0]}, err}
	}()
	return nil
}

func (db *DB) loadRun(r *run, number Timestamp) error {
	if duplicate := r.sort(); duplicate != nil {
		return &DuplicateError{bytes.Clone(duplicate)}
	}
	batches, ctx := errgroup.WithContext(db.ctx)
	batches.SetLimit(loadsAtOnce)
	for items := range r.batches(loadBatch) {
		if ctx.Err() != nil {
			return errors.Join(batches.Wait(), context.Cause(db.ctx))
		}
		batches.Go(func() error { return db.load(items, number) })
	}
	return batches.Wait()
}

func compareItems(a, b wire.Item) int { return bytes.Compare(a.Key, b.Key) }

// itemsBefore counts the sorted items that come before key.
func itemsBefore(items []wire.Item, key []byte) int {
	return sort.Search(len(items), func(i int) bool { return bytes.Compare(items[i].Key, key) >= 0 })
}

func (db *DB) load(items []wire.Item, batch Timestamp) error {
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
	}
	return nil
}
