package replica

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// shelfTable follows the zero byte of the keys of staged batches. They do
	// not name their range, so a split has nothing to move.
	shelfTable = 'g'
	// The ranges of one commit share publishBytes for the steps that they have in flight.
	publishBytes     = 8 << 20
	minStep, maxStep = 32 << 10, 4 << 20
	maxRecall        = 1 << 20
	// keyCost is what a key counts for in a step or a page, on top of its bytes.
	keyCost = 64
)

// A stage is a range's record of a large transaction's batches (T8). Both halves of a split inherit it.
//
// Whatever changes a stage holds an intent that names it, and two such intents
// conflict. So a prepared stage can neither grow nor be removed.
type stage struct {
	wire.Stage           // After is the last batch that it has heard of
	bounds     wire.Span // holds all its keys that are not yet published
}

func (s *stage) code(c *codec.Coder) {
	s.Code(c)
	s.bounds.Code(c)
}

func shelfOf(id wire.Attempt) mvcc.Shelf {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{0, shelfTable}, id.Gateway), uint64(id.At))
}

// stages is never changed in place, so it may be read after the replica is unlocked.
type stages []stage

// find returns the zero stage for an unknown id.
func (all stages) find(id wire.Attempt) stage {
	for _, s := range all {
		if s.ID == id {
			return s
		}
	}
	return stage{}
}

func (all stages) without(id wire.Attempt) stages {
	return slices.DeleteFunc(slices.Clone(all), func(s stage) bool { return s.ID == id })
}

// verify fails if the range has lost a batch that it acknowledged.
func (all stages) verify(known *wire.Stage) error {
	if all.find(known.ID).After < known.After {
		return wire.ErrConflict
	}
	return nil
}

// shelves lists where the stages keep their part of span.
func (all stages) shelves(span wire.Span) (spans []wire.Span) {
	for _, s := range all {
		spans = append(spans, shelfOf(s.ID).Span(span))
	}
	return spans
}

// Stages lists the stages that are neither prepared nor changing, if this replica serves.
func (r *Replica) Stages() (idle []wire.Stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.state.Stages {
		if r.tenure != nil && r.tenure.stageBlocker(s.ID) == nil {
			idle = append(idle, s.Stage)
		}
	}
	return idle
}

func (t *tenure) stageBlocker(id wire.Attempt) <-chan struct{} {
	for _, in := range t.intents {
		if in.Seal != nil && in.Seal.ID == id {
			return in.changed()
		}
	}
	return nil
}

// stageBatch treats a batch as a lone participant whose effect is to be shelved.
// Once it is, it holds off all who could break its checks, so they are not made again.
func (r *Replica) stageBatch(ctx context.Context, op *wire.StageBatch) error {
	if op.Range = r.Span(); !op.Range.Contains(op.Start) {
		return ErrNotServing
	}
	n := sort.Search(len(op.Items), func(i int) bool { return bytes.Compare(op.Items[i].Key, op.Range.End) >= 0 })
	if n > 0 {
		if err := r.pace(ctx); err != nil {
			return err
		}
	}
	cmd := command{kind: kindStage, batch: op.Batch, prepare: wire.Prepare{
		Participant: wire.Participant{Anchor: op.Range.Start}, Ceiling: math.MaxInt64,
		Items: op.Items[:n], Seal: &wire.Seal{Stage: op.Stage, End: op.Range.End},
	}}
	if op.Remove {
		cmd.kind, cmd.prepare.Seal.After = kindUnstage, 0
	} else if n > 0 && !op.Inserts {
		cmd.prepare.Owner = op.Owner // The batch takes over from its locks in memory.
	}
	in := newIntent(&cmd.prepare)
	in.impatient = op.Inserts
	t, err := r.stampClear(ctx, in)
	if err != nil {
		return err
	}
	if op.Inserts {
		err = r.checkVacant(in)
	} else {
		err = r.validate(in.Items, nil, in.stamp)
	}
	var encoded []byte
	if err == nil && !op.Range.Covers(r.Span()) {
		err = ErrNotServing // After a merge, the gateway must learn all the keys that the stage is for.
	} else if err == nil {
		cmd.under = t.lease
		encoded, err = r.encodeStage(cmd)
	}
	return r.proposeIntent(ctx, t, in, encoded, err)
}

// checkVacant fails if a key that a batch checks has a value, or is in an earlier batch.
func (r *Replica) checkVacant(in *intent) error {
	keys, own, staged := checkedKeys(in.Items), in.stages.find(in.Seal.ID), false
	err := r.findShelved(own.ID, own.bounds, len(keys), func(i int) []byte { return keys[i] }, func(int, mvcc.Batches) (bool, error) {
		staged = true
		return false, nil
	})
	if err != nil {
		return err
	}
	taken, err := r.env.Engine.FirstTaken(keys, func(_ clock.Timestamp, live bool) bool { return live })
	if err == nil && (staged || taken != nil) {
		return wire.ErrConflict
	}
	return err
}

// encodeStage turns a large batch into tables, and keeps of its items only the first and the last.
func (r *Replica) encodeStage(cmd command) (_ []byte, err error) {
	if items := cmd.prepare.Items; mvcc.Size(items) >= mvcc.MinTable {
		cmd.tables, err = r.env.Engine.BuildShelfTables(shelfOf(cmd.prepare.Seal.ID), items, cmd.batch)
		cmd.prepare.Items = []wire.Item{{Key: items[0].Key}, {Key: items[len(items)-1].Key}}
	}
	return cmd.encode(), err
}

func (r *Replica) applyStage(cmd *command) {
	a, given, items := &r.apply, cmd.prepare.Seal.Stage, cmd.prepare.Items
	s := a.next.Stages.find(given.ID)
	if cmd.batch < s.After || s.After == 0 && len(items) == 0 {
		return // It was given up, and a later batch has all that still matters of it.
	}
	s.Stage = given
	if s.After = cmd.batch; len(items) > 0 {
		s.bounds = s.bounds.Join(wire.Span{Start: bytes.Clone(items[0].Key), End: wire.PointSpan(items[len(items)-1].Key).End})
		if len(cmd.tables) > 0 {
			r.check(r.env.Engine.Ingest(cmd.tables, false))
		} else {
			a.batch.Shelve(shelfOf(s.ID), items, cmd.batch)
		}
	}
	a.next.Stages = append(a.next.Stages.without(s.ID), s)
}

func (r *Replica) applyUnstage(id wire.Attempt) {
	if a := &r.apply; a.next.Stages.find(id).After != 0 {
		a.batch.ClearPlain(shelfOf(id).Span(a.next.Span))
		a.next.Stages = a.next.Stages.without(id)
	}
}

// publish turns a committed participant's stage into versions, a step at a time.
// Its intent hides the keys that are still to come, here and after a failover.
func (r *Replica) publish(ctx context.Context, t *tenure, in *intent, commitAt clock.Timestamp) error {
	in.publishing.Lock()
	defer in.publishing.Unlock()
	step := min(max(publishBytes/len(in.Anchors), minStep), maxStep)
	for {
		r.mu.Lock()
		s, span, ours := r.state.Stages.find(in.Seal.ID), r.state.Span, r.tenure == t
		r.mu.Unlock()
		var err error
		switch {
		case !ours:
			return ErrNotServing
		case s.After == 0:
			return nil
		case s.bounds.Overlaps(span):
			err = r.publishSteps(ctx, t, in, commitAt, s.bounds.Intersect(span), step)
		default:
			// Only now: lockHolder relies on empty bounds coming first.
			err = r.submit(ctx, t, &command{kind: kindUnstage, stamp: commitAt, prepare: wire.Prepare{Seal: in.Seal}})
		}
		if err != nil {
			return err
		}
	}
}

// publishSteps reads each step of rest while the one before it is in the log.
func (r *Replica) publishSteps(ctx context.Context, t *tenure, in *intent, commitAt clock.Timestamp, rest wire.Span, step int) error {
	var last *proposal
	for {
		cmd := command{stamp: commitAt, prepare: wire.Prepare{Seal: in.Seal}}
		var err error
		if !rest.Empty() {
			err = r.nextStep(&cmd, rest, step)
		}
		if last != nil {
			err = cmp.Or(err, last.wait(ctx))
			r.mu.Lock()
			in.wake()
			r.mu.Unlock()
		}
		if err != nil || rest.Empty() {
			return err
		}
		if last, err = r.send(t, &cmd); err != nil {
			return err
		}
		rest.Start = cmd.covered.End
	}
}

// nextStep has cmd publish about step bytes from the start of rest.
func (r *Replica) nextStep(cmd *command, rest wire.Span, step int) error {
	page := wire.Recall{Stage: cmd.prepare.Seal.Stage, Before: math.MaxInt, Span: rest, Limit: math.MaxInt}
	if err := r.recallPage(&page, step); err != nil {
		return err
	}
	items := make([]wire.Item, len(page.Found))
	for i, found := range page.Found {
		items[i] = wire.Item{Key: found.Key, Value: found.Value, Change: found.Change}
	}
	cmd.kind, cmd.covered = kindPublish, page.Covered
	return r.carry(cmd, items)
}

// applyPublish skips a step that is not the next: a publisher that gave up may have left one in the log.
func (r *Replica) applyPublish(cmd *command) {
	a := &r.apply
	s := a.next.Stages.find(cmd.prepare.Seal.ID)
	rest := s.bounds.Intersect(a.next.Span)
	if s.After == 0 || !bytes.Equal(rest.Start, cmd.covered.Start) {
		return
	}
	r.applyCarried(cmd)
	s.bounds = wire.Span{Start: bytes.Clone(cmd.covered.End), End: rest.End}
	a.next.Stages = append(a.next.Stages.without(s.ID), s)
}

// recall verifies the stage after it reads, because a removal empties the shelf first.
func (r *Replica) recall(ctx context.Context, op *wire.Recall) error {
	enter := func() (*tenure, error) {
		t, _, err := r.enter(ctx, access{key: op.Key(), blocker: func(t *tenure, _ clock.Timestamp) <-chan struct{} {
			return t.stageBlocker(op.ID)
		}})
		return t, err
	}
	before, err := enter()
	if err != nil {
		return err
	}
	span := r.state.Span
	bounds := r.state.Stages.find(op.ID).bounds.Intersect(span)
	r.mu.Unlock()

	page := *op
	if page.Found = nil; len(op.Keys) > 0 {
		page.Covered, err = span, r.recallKeys(&page, bounds)
	} else {
		page.Span = op.Span.Intersect(span)
		err = r.recallPage(&page, maxRecall)
	}
	if err != nil {
		return err
	}

	after, err := enter()
	if err != nil {
		return err
	}
	defer r.mu.Unlock()
	if after != before {
		return ErrNotServing
	}
	op.Found, op.Covered = page.Found, page.Covered
	return r.state.Stages.verify(&op.Stage)
}

func (r *Replica) recallKeys(op *wire.Recall, bounds wire.Span) error {
	return r.findShelved(op.ID, bounds, len(op.Keys), func(i int) []byte { return op.Keys[i] }, func(i int, batches mvcc.Batches) (bool, error) {
		_, err := recallKey(op, op.Keys[i], batches)
		return true, err
	})
}

// findShelved calls f for each of n sorted keys that is on a shelf, until it returns false.
func (r *Replica) findShelved(id wire.Attempt, bounds wire.Span, n int, key func(int) []byte, f func(int, mvcc.Batches) (bool, error)) error {
	before := func(bound []byte) int {
		return sort.Search(n, func(i int) bool { return bytes.Compare(key(i), bound) >= 0 })
	}
	first, end := before(bounds.Start), before(bounds.End)
	if first >= end {
		return nil
	}
	return r.env.Engine.ReadShelf(shelfOf(id), bounds, func(shelf *mvcc.ShelfReader) (err error) {
		shelf.Find(end-first, func(i int) []byte { return key(first + i) }, func(i int, batches mvcc.Batches) (more bool) {
			more, err = f(first+i, batches)
			return more && err == nil
		})
		return errors.Join(err, shelf.Err())
	})
}

// recallPage fills op from op.Span, with about budget bytes at most.
func (r *Replica) recallPage(op *wire.Recall, budget int) error {
	op.Covered = op.Span
	return r.env.Engine.ReadShelf(shelfOf(op.ID), op.Span, func(shelf *mvcc.ShelfReader) error {
		for key, batches := range shelf.All(op.Reverse) {
			size, err := recallKey(op, key, batches)
			if err != nil {
				return err
			}
			if budget -= keyCost + size; budget > 0 && len(op.Found) < op.Limit {
				continue
			}
			if op.Reverse {
				op.Covered.Start = bytes.Clone(key)
			} else {
				op.Covered.End = wire.PointSpan(key).End
			}
			break
		}
		return shelf.Err()
	})
}

// recallKey adds to op.Found the key's latest write that op sees, if any, and returns its size.
func recallKey(op *wire.Recall, key []byte, batches mvcc.Batches) (size int, err error) {
	err = eachEvent(batches, op.Undone, func(e wire.Event) bool {
		if e.Change == wire.Keep || e.Position >= op.Before {
			return true
		}
		both := slices.Concat(key, e.Value)
		size, e.Value = len(both), both[len(key):len(both):len(both)]
		op.Found = append(op.Found, wire.Recalled{Key: both[:len(key):len(key)], Event: e})
		return false
	})
	return size, err
}

// eachEvent shows f the events that are not undone, with the writes newest first, until it returns false.
func eachEvent(batches mvcc.Batches, undone wire.Undone, f func(wire.Event) bool) error {
	for batch, history := range batches {
		writes, locks := undone.Writes.Kept(batch), undone.Locks.Kept(batch)
		for in := codec.NewReader(history); in.Len() > 0; {
			e, kept := wire.ReadEvent(in), writes
			if e.Change == wire.Keep {
				kept = locks
			}
			if in.Err() != nil || e.Position < kept && !f(e) {
				return in.Err()
			}
		}
	}
	return nil
}

// strongestMode returns the lock that a key's staged events amount to, or zero.
func strongestMode(batches mvcc.Batches, undone wire.Undone) (mode lock.Mode, err error) {
	err = eachEvent(batches, undone, func(e wire.Event) bool {
		mode = max(mode, e.Mode, lockFor[e.Change])
		return mode < lock.ForUpdate
	})
	return mode, err
}

// clearStaleShelves removes what a replica had staged, and the snapshot that has replaced it has not.
func clearStaleShelves(engine *mvcc.Engine, old, installed state) error {
	if len(old.Stages) == 0 {
		return nil
	}
	batch := engine.NewBatch()
	for _, s := range old.Stages {
		stale := old.Span
		if installed.Stages.find(s.ID).After != 0 {
			stale.Start = installed.Span.End
		}
		if !stale.Empty() {
			batch.ClearPlain(shelfOf(s.ID).Span(stale))
		}
	}
	return errors.Join(batch.Commit(), engine.Flush())
}
