package txn

import (
	"bytes"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/spandreldb/spandrel/kv/wire"
)

// loadBatch makes table files of a useful size, which still hold up a range's other writes only briefly.
const loadBatch = 8 << 20

// A Loader fills storage that nobody else can see (T9). It sends one batch while it gathers the next.
type Loader struct {
	db      *DB
	arena   arena
	items   []wire.Item
	size    int
	batches Timestamp
	sending chan error
	// A gentle loader has begun at started, and last rested until rested.
	started, rested time.Time
}

// Load returns a loader, for keys in any order, in spans that nothing has written to before.
// What it writes is visible at once at every snapshot, and no rollback undoes it: the caller
// makes it reachable with an ordinary write, and never uses the spans again if that is undone.
func (t *Txn) Load() *Loader { return &Loader{db: t.db} }

// A gentle loader sends small batches, one at a time. After its first sprint it rests for as long as it works.
const gentleBatch, sprint = 96 << 10, time.Second

// LoadGently is Load for storage that is filled while its ranges and nodes serve others, whom it must not hold up.
func (t *Txn) LoadGently() *Loader { return &Loader{db: t.db, started: time.Now(), rested: time.Now()} }

func (l *Loader) rest(ctx context.Context) error {
	if err := l.Finish(ctx); err != nil {
		return err
	}
	if time.Since(l.started) > sprint {
		time.Sleep(min(time.Since(l.rested), sprint))
	}
	l.rested = time.Now()
	return nil
}

// Add loads a pair. Add or Finish returns a *DuplicateError if a key is given twice.
func (l *Loader) Add(ctx context.Context, key, value []byte) error {
	return l.add(ctx, key, value, wire.Unchanged)
}

// AddDistinct is Add for a key that cannot be given twice. Looking for one in random order costs a seek in every earlier batch.
func (l *Loader) AddDistinct(ctx context.Context, key, value []byte) error {
	return l.add(ctx, key, value, wire.Blind)
}

func (l *Loader) add(ctx context.Context, key, value []byte, check wire.Check) error {
	const perItem = 32
	l.items = append(l.items, wire.Item{Key: l.arena.copy(key), Value: l.arena.copy(value), Change: wire.Put, Check: check})
	if l.size += perItem + len(key) + len(value); l.size >= gentleBatch && !l.started.IsZero() {
		return l.rest(ctx)
	} else if l.size < loadBatch {
		return nil
	}
	return l.flush(ctx)
}

// Finish returns once every pair is durable. A loader that is given up needs no call.
func (l *Loader) Finish(ctx context.Context) error {
	if err := l.flush(ctx); err != nil {
		return err
	}
	return l.wait(ctx)
}

func (l *Loader) wait(ctx context.Context) error {
	if l.sending == nil {
		return nil
	}
	select {
	case err := <-l.sending:
		l.sending = nil
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Loader) flush(ctx context.Context) error {
	items := l.items
	if len(items) == 0 {
		return nil
	}
	l.items, l.size = make([]wire.Item, 0, len(items)), 0
	slices.SortFunc(items, compareItems)
	for i := 1; i < len(items); i++ {
		if bytes.Equal(items[i-1].Key, items[i].Key) {
			return &DuplicateError{items[i].Key}
		}
	}
	if err := l.wait(ctx); err != nil {
		return err
	}
	l.batches++
	sending, batch := make(chan error, 1), l.batches
	l.sending = sending
	go func() { sending <- l.db.load(items, batch) }()
	return nil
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
			return &DuplicateError{op.Duplicate}
		}
		items = items[op.Served:]
	}
	return nil
}
