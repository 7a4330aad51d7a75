package txn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// staleAfter is how long others wait for a live gateway to finish an attempt, plus so much for its size. Recovery
	// refuses participants that are still on their way, so too short a wait would abort every attempt.
	staleAfter = time.Second
	perPart    = 10 * time.Millisecond
	perByte    = 200 * time.Nanosecond
)

// Commit ends the transaction. On any error but ErrOutcomeUnknown it has rolled back.
// If ctx ends meanwhile, it still finds out whether the transaction has committed.
func (t *Txn) Commit(ctx context.Context) error {
	defer t.Rollback()
	if len(t.buffer.writes) == 0 && (t.large == nil || len(t.large.pieces) == 0) {
		if err := t.verifyLocks(ctx); err != nil {
			return err
		}
		return t.Publish(ctx)
	}
	at, err := t.commitWrites(ctx)
	if err != nil {
		return translate(err)
	}
	t.locked, t.large = t.locked[:0], nil // The outcome frees them.
	t.newest = max(t.newest, at)
	// It has committed, so a cancel comes too late.
	if err := t.Publish(t.db.ctx); err != nil {
		return fmt.Errorf("%w: %s", ErrOutcomeUnknown, err.Error())
	}
	return nil
}

// verifyLocks checks, for a transaction that will not prepare, that rows which it
// locked before its snapshot last moved did not change under a lost lock.
func (t *Txn) verifyLocks(ctx context.Context) error {
	if t.options.Isolation == ReadCommitted {
		return nil
	}
	var guards []wire.Guard
	for i := range t.buffer.rows {
		if r := &t.buffer.rows[i]; r.kind == wire.Unchanged && r.since < t.snapshot {
			guards = append(guards, wire.Guard{Span: wire.PointSpan(r.key), Since: r.since})
		}
	}
	sortGuards(guards)
	return t.db.refresh(ctx, guards, t.snapshot)
}

// commitWrites makes attempts until one commits or meets a real conflict.
func (t *Txn) commitWrites(ctx context.Context) (Timestamp, error) {
	ctx, cancel := t.limitLateWait(ctx)
	defer cancel()
	if t.large != nil {
		if err := t.stageBuffer(ctx); err != nil {
			return 0, err
		}
	}
	var retry route.Backoff
	for tries := 0; ; tries++ {
		if tries > 0 || t.early.revealed {
			if err := t.confirm(ctx); err != nil {
				return 0, err
			}
		}
		whole, err := t.assemble(ctx)
		if err != nil {
			return 0, err
		}
		var room [1]*wire.Prepare
		parts, err := t.divide(ctx, whole, room[:0])
		if err != nil {
			return 0, err
		}
		at, err := t.attempt(ctx, parts)
		if !errors.Is(err, wire.ErrTryAgain) {
			return at, err
		}
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		if tries > 0 {
			if err := retry.Wait(ctx); err != nil {
				return 0, err
			}
		}
	}
}

// limitLateWait applies the lock timeout to a transaction that meets others' locks only when it sends its writes.
func (t *Txn) limitLateWait(ctx context.Context) (context.Context, context.CancelFunc) {
	if !t.options.Optimistic {
		return ctx, func() {}
	}
	return t.session.limitWait(ctx)
}

// assemble describes the whole transaction as one participant.
func (t *Txn) assemble(ctx context.Context) (*wire.Prepare, error) {
	_, lease, err := t.now(ctx)
	if err != nil {
		return nil, err
	}
	whole := t.prepare
	if t.prepare = nil; whole == nil {
		whole = new(wire.Prepare)
	}
	*whole = wire.Prepare{Owner: t.owner, Born: t.born, Ceiling: lease.Ceiling, Follows: t.early.oldest(), Items: slices.Grow(whole.Items, len(t.buffer.rows))}

	// Guarded reads are true while the locks that cover them hold, which is cheaper to check and has no false conflicts.
	byLocks := !t.guards.empty() && !t.options.Optimistic && !t.lostLock
	for i := range t.buffer.rows {
		r := &t.buffer.rows[i]
		item := wire.Item{Key: r.key, Check: r.kind, Since: r.since}
		if r.last >= 0 {
			w := &t.buffer.writes[r.last]
			if item.Value, item.Change = w.value, wire.Put; w.deleted {
				item.Change = wire.Delete
			}
		}
		if byLocks {
			item.Held = r.exclusive
		}
		if item.Change != wire.Keep || item.Check != wire.Blind {
			whole.Items = append(whole.Items, item)
		}
	}
	slices.SortFunc(whole.Items, compareItems)
	if !byLocks {
		whole.Guards = t.guards.all()
	}
	if t.options.Isolation == Serializable {
		whole.Guards = guardsOf(whole.Guards, t.reads.spans, t.snapshot)
	}
	sortGuards(whole.Guards)
	return whole, nil
}

func anchorOf(p *wire.Prepare) []byte {
	if len(p.Guards) > 0 && (len(p.Items) == 0 || bytes.Compare(p.Guards[0].Span.Start, p.Items[0].Key) < 0) {
		return p.Guards[0].Span.Start
	}
	return p.Items[0].Key
}

// divide cuts rest at the borders of ranges, as far as they are known (T6).
func (t *Txn) divide(ctx context.Context, rest *wire.Prepare, parts []*wire.Prepare) ([]*wire.Prepare, error) {
	if t.large != nil {
		return t.divideStaged(ctx, rest)
	}
	for {
		rest.Anchor = anchorOf(rest)
		known, err := t.db.client.Locate(ctx, rest.Anchor)
		if err != nil {
			return nil, err
		}
		t.noteLocked(known) // A prepare may queue for locks too.
		if !rest.Reaches(known.End) {
			return append(parts, rest), nil
		}
		part, n := *rest, itemsBefore(rest.Items, known.End)
		part.Items, rest.Items = rest.Items[:n:n], rest.Items[n:]
		part.Guards, rest.Guards = cutGuards(rest.Guards, known.End)
		parts = append(parts, &part)
	}
}

// attempt tries once to commit parts, and returns the commit timestamp.
func (t *Txn) attempt(ctx context.Context, parts []*wire.Prepare) (Timestamp, error) {
	db := t.db
	id := db.beginAttempt()
	var anchors [][]byte
	alone := len(parts) == 1 && t.large == nil // A stage is published in steps, under a prepare.
	if !alone {
		for _, part := range parts {
			anchors = append(anchors, part.Anchor)
		}
	}
	for _, part := range parts {
		part.Attempt, part.Anchors = id, anchors
		part.Ceiling = min(part.Ceiling, id.At.Add(attemptLife))
		part.StaleAt = id.At.Add(staleAfter + time.Duration(len(parts))*perPart + time.Duration(t.buffer.size)*perByte)
	}

	var v *verdict
	if alone {
		err := db.client.Do(ctx, parts[0])
		if err == nil {
			parts[0].Items, t.prepare = recycle(parts[0].Items), parts[0] // Any other may still be an intent.
		}
		if err == nil || rejected(err) {
			db.endAttempt(id)
			return parts[0].Stamp, t.noteFailure(err)
		}
		v = &verdict{attempt: id, unknown: [][]byte{parts[0].Anchor}}
	} else {
		v = db.prepareAll(ctx, parts)
	}

	if err := db.inquire(v); err != nil {
		t.abandon(v)
		return 0, fmt.Errorf("%w: %s", ErrOutcomeUnknown, err.Error())
	}
	if alone {
		db.endAttempt(id)
	} else {
		db.step(Decided)
		db.background(func() { db.settle(v) })
	}
	if v.refusal != nil && db.Now().Sub(id.At) > kv.OutcomeLife {
		// This process was stopped for so long that a commit may have been forgotten, and passes for a refusal.
		return 0, ErrOutcomeUnknown
	}
	if v.refusal != nil {
		return 0, t.noteFailure(v.refusal)
	}
	return v.stamp, nil
}

// noteFailure turns a lost lock into a reason to try again, with the checks that the lock stood in for.
func (t *Txn) noteFailure(err error) error {
	if errors.Is(err, wire.ErrLockLost) {
		t.lostLock = true
		return wire.ErrTryAgain
	}
	return err
}

// abandon leaves an undecided attempt to the background, with the table locks that it needs until it is decided.
func (t *Txn) abandon(v *verdict) {
	db, owner, strong := t.db, t.owner, anyStrong(t.objects)
	t.objects, t.locked, t.large = t.objects[:0], t.locked[:0], nil
	db.background(func() {
		db.settle(v)
		db.objects.Release(owner, lock.AllMarks, strong)
	})
}
