package txn

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

// defaultStageAt is the size at which a transaction's buffer is staged.
const defaultStageAt = 4 << 20

// A staging is what the gateway keeps of a large transaction's batches (T8).
// It grows with the ranges that they are in, and not with the rows.
type staging struct {
	stage wire.Stage
	batch uint64
	// The ranges may hold events at the positions before these.
	writes, locks int
	pieces        []piece // in key order
	lockedSpan    Span    // holds every key with a staged lock
}

// A piece is a range, as it was when a batch was sent there.
type piece struct {
	Span
	after uint64 // the last batch that it acknowledged
}

// from returns the pieces that end after key.
func (s *staging) from(key []byte) []piece {
	return s.pieces[sort.Search(len(s.pieces), func(i int) bool { return bytes.Compare(s.pieces[i].End, key) > 0 }):]
}

// at describes the stage to the range that holds key, and reports whether that may have any of it.
func (s *staging) at(key []byte) (wire.Stage, bool) {
	stage, pieces := s.stage, s.from(key)
	if len(pieces) == 0 || !pieces[0].Contains(key) {
		return stage, false
	}
	stage.After = pieces[0].after
	return stage, true
}

// note makes pieces of all of span, and raises them to the given batch.
func (s *staging) note(span Span, after uint64) {
	span = Span{Start: bytes.Clone(span.Start), End: bytes.Clone(span.End)}
	rest := s.from(span.Start)
	first, n := len(s.pieces)-len(rest), 0
	var parts []piece
	add := func(start, end []byte, after uint64) {
		if part := (Span{Start: start, End: end}); !part.Empty() {
			parts = append(parts, piece{part, after})
		}
	}
	for ; n < len(rest) && rest[n].Overlaps(span); n++ {
		old, both := rest[n], rest[n].Intersect(span)
		add(old.Start, both.Start, old.after)
		add(span.Start, both.Start, after)
		add(both.Start, both.End, max(old.after, after))
		add(both.End, old.End, old.after)
		span.Start = both.End
	}
	add(span.Start, span.End, after)
	s.pieces = slices.Replace(s.pieces, first, first+n, parts...)
}

// stageAt stages the buffer if it has reached a size. A write waits longer than a lock does, so that the
// locks and the writes of a batch of rows go together, and the tables of rising keys do not overlap.
func (t *Txn) stageAt(ctx context.Context, size int) error {
	if t.buffer.size < size {
		return nil
	}
	ctx, cancel := t.limitLateWait(ctx)
	defer cancel()
	return translate(t.stageBuffer(ctx))
}

// stageBuffer moves the buffer to the ranges. It waits for each, which is what holds
// back a writer that is faster than they are. After a failure the buffer is as it was.
func (t *Txn) stageBuffer(ctx context.Context) error {
	t.awaitInserts()
	if _, _, err := t.now(ctx); err != nil {
		return err
	}
	if err := t.confirm(ctx); err != nil {
		return err
	}
	if t.large == nil {
		t.large = &staging{stage: wire.Stage{ID: wire.Attempt{Gateway: t.db.gateway, At: t.db.Now()}, Owner: t.owner}}
	}
	s, b := t.large, &t.buffer
	s.batch++
	s.writes, s.locks = b.written(), b.checked()
	items := s.histories(b)
	if t.lostLock {
		items = withoutMarks(items)
	}
	for len(items) > 0 {
		known, err := t.db.client.Locate(ctx, items[0].Key)
		if err != nil {
			return err
		}
		t.noteLocked(known) // A batch may queue for locks.
		n, err := s.send(ctx, t.db.client, known, &wire.StageBatch{Items: items})
		if items = items[n:]; errors.Is(err, wire.ErrLockLost) {
			t.lostLock, items = true, withoutMarks(items)
		} else if err != nil {
			return err
		}
	}
	*b = buffer{firstWrite: b.written(), firstCheck: b.checked(), stepped: b.stepped}
	t.detachReads()
	return nil
}

// send stages the first of op's items, in the range that is known to hold them, and returns how many.
func (s *staging) send(ctx context.Context, client *route.Client, known Span, op *wire.StageBatch) (int, error) {
	s.note(known, 0) // It may arrive even if the call fails.
	op.Start, op.Batch, op.Items = op.Items[0].Key, s.batch, op.Items[:itemsBefore(op.Items, known.End)]
	op.Stage, _ = s.at(op.Start)
	if err := client.Do(ctx, op); err != nil {
		return 0, err
	}
	s.note(op.Range, s.batch)
	return itemsBefore(op.Items, op.Range.End), nil
}

func withoutMarks(items []wire.Item) []wire.Item {
	items = slices.Clone(items) // The first try may still be an intent.
	for i := range items {
		items[i].Held = 0
	}
	return items
}

// histories returns, in key order, an item for each row of b that is written or locked.
func (s *staging) histories(b *buffer) []wire.Item {
	// The undo log says what each check was before; walking it backward gives what it became.
	type lockEvent struct {
		mode    lock.Mode
		earlier int32
	}
	locks, lastLock, checks := make([]lockEvent, len(b.undo)), make([]int32, len(b.rows)), make([]check, len(b.rows))
	for i := range b.rows {
		lastLock[i], checks[i] = -1, b.rows[i].check
	}
	for i, undo := range slices.Backward(b.undo) {
		c := checks[undo.row]
		if c.kind == wire.Unchanged {
			c.mode = max(c.mode, ForShare) // A lock on an absent key must keep it absent.
		}
		locks[i], lastLock[undo.row], checks[undo.row] = lockEvent{c.mode, lastLock[undo.row]}, int32(i), undo.was
	}

	items := make([]wire.Item, 0, len(b.rows))
	var history []byte
	var lockedKeys Span
	for i := range b.rows {
		r := &b.rows[i]
		item := wire.Item{Key: r.key, Check: r.kind, Since: r.since, Held: r.exclusive}
		history = history[:0]
		for n := r.last; n >= 0; n = b.writes[n].previous {
			e := wire.Event{Position: b.firstWrite + int(n), Change: wire.Put, Value: b.writes[n].value}
			if b.writes[n].deleted {
				e.Change = wire.Delete
			}
			history, item.Change = e.Append(history), max(item.Change, e.Change)
		}
		for n := lastLock[i]; n >= 0; n = locks[n].earlier {
			history = wire.Event{Position: b.firstCheck + int(n), Mode: locks[n].mode}.Append(history)
			if !lockedKeys.Contains(r.key) {
				lockedKeys = lockedKeys.Join(b.arena.point(r.key))
			}
		}
		if len(history) > 0 {
			item.Value = b.arena.copy(history)
			items = append(items, item)
		}
	}
	s.lockedSpan = s.lockedSpan.Join(Span{Start: bytes.Clone(lockedKeys.Start), End: bytes.Clone(lockedKeys.End)})
	slices.SortFunc(items, compareItems)
	return items
}

// detachReads copies the spans that were read, each of which would keep a chunk of staged rows in memory.
func (t *Txn) detachReads() {
	var fresh arena
	for i, span := range t.reads.spans {
		t.reads.spans[i] = fresh.span(span)
	}
	for i, guard := range t.guards.recent {
		t.guards.recent[i].Span = fresh.span(guard.Span)
	}
}

// undoStaged voids the staged writes and locks from the given positions on, and reports whether there were any.
func (s *staging) undoStaged(writes, locks int) (cut bool) {
	if writes < s.writes {
		s.stage.Writes, s.writes, cut = s.stage.Writes.With(wire.Cut{Batch: s.batch, Keep: writes}), writes, true
	}
	if locks < s.locks {
		s.stage.Locks, s.locks, cut = s.stage.Locks.With(wire.Cut{Batch: s.batch, Keep: locks}), locks, true
	}
	return cut
}

// rollbackStaged gives back the staged locks since point. A range that does not hear
// of it only holds them longer: reads and the prepare bring their own list of what is undone.
func (t *Txn) rollbackStaged(point Savepoint) {
	s := t.large
	if point.checks < s.locks && t.options.Isolation != ReadCommitted {
		t.hasRead = true
		t.noteRead(s.lockedSpan) // The client has seen those rows, and nothing else will vouch for them.
	}
	if s.undoStaged(point.writes, point.checks) {
		s.batch++
		t.db.tellPieces(s, false)
	}
}

// tellPieces sends what is undone, or the stage's end, to all its ranges. The janitor removes what is missed.
func (db *DB) tellPieces(s *staging, remove bool) {
	for _, p := range s.pieces {
		for span := p.Span; !span.Empty(); {
			op := &wire.StageBatch{Stage: s.stage, Start: span.Start, Batch: s.batch, Remove: remove}
			op.After = p.after
			ctx, cancel := context.WithTimeout(db.ctx, releaseLimit)
			err := db.client.Do(ctx, op)
			if cancel(); err != nil {
				return
			}
			span.Start = op.Range.End
		}
	}
}

// divideStaged is divide for a large transaction, which has staged all its items.
func (t *Txn) divideStaged(ctx context.Context, whole *wire.Prepare) (parts []*wire.Prepare, err error) {
	for guards, pieces := whole.Guards, slices.Clone(t.large.pieces); len(guards) > 0 || len(pieces) > 0; {
		part := *whole
		staged := len(pieces) > 0 && (len(guards) == 0 || bytes.Compare(pieces[0].Start, guards[0].Span.Start) <= 0)
		if staged {
			part.Anchor = pieces[0].Start
		} else {
			part.Anchor = guards[0].Span.Start
		}
		known, err := t.db.client.Locate(ctx, part.Anchor)
		if err != nil {
			return nil, err
		}
		if staged {
			// Pieces that were noted from a route of before a merge share one stage, and so one participant.
			after := pieces[0].after
			for len(pieces) > 1 && known.Contains(pieces[1].Start) {
				pieces, after = pieces[1:], max(after, pieces[1].after)
			}
			known = known.Intersect(pieces[0].Span)
			part.Seal = &wire.Seal{Stage: t.large.stage, End: known.End}
			part.Seal.After = after
			if pieces[0].Start = known.End; pieces[0].Empty() {
				pieces = pieces[1:]
			}
		} else if len(pieces) > 0 && known.Contains(pieces[0].Start) {
			known.End = pieces[0].Start
		}
		part.Guards, guards = cutGuards(guards, known.End)
		parts = append(parts, &part)
	}
	return parts, nil
}

// recallKeys calls found for each wanted key that has a staged write before the given position. It sorts wanted.
func (t *Txn) recallKeys(ctx context.Context, keys [][]byte, wanted []int, before int, found func(i int, e wire.Event)) error {
	if min(before, t.buffer.firstWrite) == 0 {
		return nil
	}
	slices.SortFunc(wanted, func(a, b int) int { return bytes.Compare(keys[a], keys[b]) })
	for len(wanted) > 0 {
		op := &wire.Recall{Before: min(before, t.buffer.firstWrite)}
		var staged bool
		if op.Stage, staged = t.large.at(keys[wanted[0]]); !staged {
			wanted = wanted[1:]
			continue
		}
		for span := t.large.from(keys[wanted[0]])[0].Span; len(op.Keys) < len(wanted) && span.Contains(keys[wanted[len(op.Keys)]]); {
			op.Keys = append(op.Keys, keys[wanted[len(op.Keys)]])
		}
		if err := t.db.client.Do(ctx, op); err != nil {
			return translate(err)
		}
		for _, key := range op.Keys {
			if !op.Covered.Contains(key) {
				break
			}
			if len(op.Found) > 0 && bytes.Equal(op.Found[0].Key, key) {
				found(wanted[0], op.Found[0].Event)
				op.Found = op.Found[1:]
			}
			wanted = wanted[1:]
		}
	}
	return nil
}

func valueOf(e wire.Event) Value { return Value{Data: e.Value, Found: e.Change == wire.Put} }

// recallValues answers what it can of a plain read from the stage, and returns the keys that are still wanted.
func (t *Txn) recallValues(ctx context.Context, keys [][]byte, values []Value, wanted []int) ([]int, error) {
	own := make([]bool, len(keys))
	err := t.recallKeys(ctx, keys, wanted, t.visibleWrites(), func(i int, e wire.Event) { values[i], own[i] = valueOf(e), true })
	return slices.DeleteFunc(wanted, func(i int) bool { return own[i] }), err
}

// recallLocked returns, by index, the staged writes that a locking read sees.
func (t *Txn) recallLocked(ctx context.Context, keys [][]byte, wanted []int) (map[int]Value, error) {
	own := map[int]Value{}
	return own, t.recallKeys(ctx, keys, wanted, math.MaxInt, func(i int, e wire.Event) {
		value := valueOf(e)
		value.Touched = e.Position >= t.visibleWrites()
		own[i] = value
	})
}

// recall lays the staged writes over the page just fetched, and shortens it to what a page of them covers.
func (it *Iterator) recall(ctx context.Context) error {
	t, page := it.txn, &it.op
	op := &wire.Recall{Before: min(it.writes, t.buffer.firstWrite), Span: it.covered(), Reverse: page.Reverse, Limit: page.Limit}
	var staged bool
	if op.Stage, staged = t.large.at(op.Key()); !staged || op.Before == 0 {
		return nil
	}
	if err := t.db.client.Do(ctx, op); err != nil {
		return translate(err)
	}
	before := -1
	if page.Reverse {
		page.Rest.End, before = op.Covered.Start, 1
	} else {
		page.Rest.Start = op.Covered.End
	}
	stored := slices.DeleteFunc(page.Pairs, func(p Pair) bool { return !op.Covered.Contains(p.Key) })
	merged := make([]Pair, 0, len(stored)+len(op.Found))
	for _, found := range op.Found {
		merged, stored = overlay(merged, stored, found.Key, valueOf(found.Event), before)
	}
	page.Pairs = append(merged, stored...)
	return nil
}

// removeOrphans logs the end of the stages whose transactions are over. A gateway
// that only cannot be reached keeps them, as long as it is a member.
func (j *janitor) removeOrphans(replicas []*replica.Replica) {
	db := j.db
	for _, r := range replicas {
		for _, stage := range r.Stages() {
			owner := stage.Owner
			member := system.Member{Node: owner.Node, Epoch: owner.Epoch}
			if !db.cluster.Lapsed(member) && !db.cluster.Superseded(member) &&
				len(ask(db, owner.Node, methodEnded, (*lock.Owner).Code, []lock.Owner{owner})) == 0 {
				continue
			}
			ctx, cancel := context.WithTimeout(db.ctx, callLimit)
			err := db.client.Do(ctx, &wire.StageBatch{Stage: stage, Start: r.Span().Start, Remove: true})
			if cancel(); err != nil {
				db.config.Logger.Debug("could not remove a transaction's batches", "range", r.ID(), "error", err)
			}
		}
	}
}
