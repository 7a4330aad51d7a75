package txn

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/wire"
)

// inserts are the new keys of a bulk statement. They go to the stage a run at a time, past the buffer and the
// lock tables, while the next run is gathered (T8). A run that meets anything in its way is written key by key.
type inserts struct {
	gathered, sent run
	position       int                // of all the writes of sent
	staging        chan stagedInserts // nil unless sent is on its way
	failure        error              // of sent
}

type stagedInserts struct {
	pieces []piece
	err    error
}

// Insert is Put for one of very many keys. If unique, the key must have no value, as Claim would find. The transaction
// may miss the key until FinishInserts, which must precede Step and the statement's end. Either call can return a *DuplicateError.
func (t *Txn) Insert(ctx context.Context, key, value []byte, unique bool) error {
	if err := checkWrite(key, value); err != nil {
		return err
	}
	if t.inserts == nil {
		t.inserts = new(inserts)
	}
	check := wire.Blind
	if unique {
		check = wire.Unchanged
	}
	if t.inserts.gathered.add(key, value, check); t.inserts.gathered.size() < t.db.config.StageAt {
		return nil
	}
	return t.sendInserts(ctx)
}

// FinishInserts makes all that was given to Insert part of the transaction.
func (t *Txn) FinishInserts(ctx context.Context) error {
	in := t.inserts
	if in == nil {
		return nil
	}
	const worthABatch = 8 // as a share of a whole run
	if worthABatch*in.gathered.size() >= t.db.config.StageAt {
		if err := t.sendInserts(ctx); err != nil {
			return err
		}
	}
	if err := t.settleInserts(ctx); err != nil {
		return err
	}
	t.inserts = nil
	return t.insertEach(ctx, &in.gathered)
}

func (t *Txn) sendInserts(ctx context.Context) error {
	if err := t.settleInserts(ctx); err != nil {
		return err
	}
	if err := t.stageAt(ctx, 0); err != nil {
		return err
	}
	in, s := t.inserts, t.large
	in.position = t.buffer.firstWrite
	t.buffer.firstWrite++
	s.batch, s.writes = s.batch+1, t.buffer.firstWrite
	in.gathered, in.sent, in.staging = in.sent.emptied(), in.gathered, make(chan stagedInserts, 1)
	apart := staging{stage: s.stage, batch: s.batch, pieces: slices.Clone(s.pieces)}
	go func() {
		err := apart.sendRun(ctx, t.db.client, &in.sent, in.position)
		in.staging <- stagedInserts{apart.pieces, err}
	}()
	return nil
}

func (s *staging) sendRun(ctx context.Context, client *route.Client, r *run, position int) error {
	if r.sort() != nil {
		return wire.ErrConflict
	}
	const perEvent = 8
	items, data := make([]wire.Item, len(r.pairs)), make([]byte, 0, len(r.data)+perEvent*len(r.pairs))
	for i, p := range r.pairs {
		start, middle := len(data), len(data)+int(p.keyLen)
		data = wire.Event{Position: position, Change: wire.Put, Value: r.value(p)}.Append(append(data, r.key(p)...))
		items[i] = wire.Item{Key: data[start:middle:middle], Value: slices.Clip(data[middle:]), Change: wire.Put, Check: p.check}
	}
	for len(items) > 0 {
		known, err := client.Locate(ctx, items[0].Key)
		if err != nil {
			return err
		}
		n, err := s.send(ctx, client, known, &wire.StageBatch{Items: items, Inserts: true})
		if items = items[n:]; err != nil {
			return err
		}
	}
	return nil
}

// awaitInserts must precede any other change of the stage. It voids a run that did not arrive whole.
func (t *Txn) awaitInserts() {
	in := t.inserts
	if in == nil || in.staging == nil {
		return
	}
	staged := <-in.staging
	t.large.pieces, in.failure, in.staging = staged.pieces, staged.err, nil
	if t.newest = max(t.newest, t.db.Now()); staged.err != nil { // A key may have been free through a deletion just now.
		t.large.undoStaged(in.position, t.large.locks)
	}
}

func (t *Txn) settleInserts(ctx context.Context) error {
	t.awaitInserts()
	in := t.inserts
	if !errors.Is(in.failure, wire.ErrConflict) {
		return translate(in.failure)
	}
	in.failure = nil
	return t.insertEach(ctx, &in.sent)
}

// insertEach waits for whoever holds a key, and tells a duplicate from a key that the transaction has deleted.
func (t *Txn) insertEach(ctx context.Context, r *run) error {
	if duplicate := r.sort(); duplicate != nil {
		return &DuplicateError{bytes.Clone(duplicate)}
	}
	const atOnce = 1024
	var keys [][]byte
	for pairs := range slices.Chunk(r.pairs, atOnce) {
		keys = keys[:0]
		for _, p := range pairs {
			if p.check != wire.Blind {
				keys = append(keys, r.key(p))
			}
		}
		found := make([]Value, len(keys))
		if err := t.Claim(ctx, keys, ForUpdate, found); err != nil {
			return err
		}
		if i := slices.IndexFunc(found, func(v Value) bool { return v.Found }); i >= 0 {
			return &DuplicateError{bytes.Clone(keys[i])}
		}
		for _, p := range pairs {
			if err := t.Put(ctx, r.key(p), r.value(p)); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropInserts goes before the writes of a statement that failed are undone.
func (t *Txn) dropInserts() {
	t.awaitInserts()
	t.inserts = nil
}
