package txn

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/worker"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/wire"
)

// attemptLife bounds an attempt's ceiling, so that its outcome can be forgotten once that long has passed.
const attemptLife = 5 * time.Second

// A Step is a moment in a commit on several ranges, at which a test may end the node.
type Step uint8

// The steps.
const (
	Preparing  Step = iota // the gateway is about to send the prepares
	Prepared               // a participant has prepared, and not yet answered
	Decided                // the gateway knows the outcome, and has told nobody
	Announced              // one participant has logged the outcome
	Recovering             // another node has worked the outcome out, and told nobody
)

// Steps lists every Step.
var Steps = []Step{Preparing, Prepared, Decided, Announced, Recovering}

func (s Step) String() string {
	return [...]string{"preparing", "prepared", "decided", "announced", "recovering"}[s]
}

func (db *DB) step(s Step) {
	if db.config.CommitStep != nil {
		db.config.CommitStep(s)
	}
}

// A verdict gathers the participants' answers to an attempt. It commits, at
// the greatest stamp, exactly when all have prepared (T5). Silence decides nothing.
type verdict struct {
	attempt  wire.Attempt
	prepared [][]byte // anchors
	unknown  [][]byte
	stamp    Timestamp
	refusal  error
}

// errClosed ends what a closing gateway waits for. Unlike ErrUnavailable, it says nothing of a prepare's fate.
var errClosed = errors.New("the node is stopping")

// rejected reports whether err says that the only copy of a prepare had no effect.
func rejected(err error) bool {
	return slices.ContainsFunc([]error{
		wire.ErrConflict, wire.ErrTryAgain, wire.ErrLockLost, wire.ErrDamaged, lock.ErrDeadlock, lock.ErrWithdrawn, route.ErrUnavailable,
	}, func(known error) bool { return errors.Is(err, known) })
}

func (v *verdict) note(anchor []byte, stamp Timestamp, err error) {
	switch {
	case err == nil:
		v.prepared, v.stamp = append(v.prepared, anchor), max(v.stamp, stamp)
	case !rejected(err):
		v.unknown = append(v.unknown, anchor)
	case v.refusal == nil || errors.Is(v.refusal, wire.ErrTryAgain):
		v.refusal = err
	}
}

func (db *DB) prepareAll(ctx context.Context, parts []*wire.Prepare) *verdict {
	db.step(Preparing)
	errs := make([]error, len(parts))
	var sends sync.WaitGroup
	for i, part := range parts[1:] {
		worker.Go(&sends, func() { errs[i+1] = db.client.Do(ctx, part) })
	}
	errs[0] = db.client.Do(ctx, parts[0])
	sends.Wait()
	v := &verdict{attempt: parts[0].Attempt}
	for i, part := range parts {
		v.note(part.Anchor, part.Stamp, errs[i])
	}
	return v
}

// inquire asks the participants that have not answered, until the outcome is certain (T7).
func (db *DB) inquire(v *verdict) error {
	for v.refusal == nil && len(v.unknown) > 0 {
		op := &wire.Inquire{Participant: wire.Participant{Attempt: v.attempt, Anchor: v.unknown[0]}}
		if err := db.client.Do(db.ctx, op); err != nil {
			return err
		}
		if v.unknown = v.unknown[1:]; op.Stamp == 0 {
			v.refusal = wire.ErrTryAgain
		} else {
			v.note(op.Anchor, op.Stamp, nil)
		}
	}
	return nil
}

// announce has every participant that may have prepared log the outcome.
func (db *DB) announce(v *verdict) error {
	anchors := slices.Concat(v.prepared, v.unknown)
	errs := make([]error, len(anchors))
	send := func(i int) {
		op := &wire.Resolve{Participant: wire.Participant{Attempt: v.attempt, Anchor: anchors[i]}}
		if v.refusal == nil {
			op.CommitAt = v.stamp
		}
		errs[i] = db.client.Do(db.ctx, op)
		db.step(Announced)
	}
	var sends sync.WaitGroup
	for i := range anchors {
		if i < len(anchors)-1 {
			worker.Go(&sends, func() { send(i) })
		} else {
			send(i)
		}
	}
	sends.Wait()
	return errors.Join(errs...)
}

// settle sees one of this gateway's attempts through, however long that takes.
func (db *DB) settle(v *verdict) {
	for db.inquire(v) != nil || db.announce(v) != nil {
		select {
		case <-db.ctx.Done():
			return
		case <-time.After(busyRound):
		}
	}
	db.endAttempt(v.attempt)
}

// recoverAttempt decides an attempt without its gateway.
func (db *DB) recoverAttempt(p *wire.Prepare) error {
	v := &verdict{attempt: p.Attempt, unknown: p.Anchors}
	if err := db.inquire(v); err != nil {
		return err
	}
	db.step(Recovering)
	return db.announce(v)
}

func (db *DB) beginAttempt() wire.Attempt {
	db.mu.Lock()
	defer db.mu.Unlock()
	now := db.Now()
	db.unsettled[now] = struct{}{}
	return wire.Attempt{Gateway: db.gateway, At: now}
}

func (db *DB) endAttempt(id wire.Attempt) {
	db.mu.Lock()
	defer db.mu.Unlock()
	delete(db.unsettled, id.At)
}

// settledBefore returns the point before which every attempt is logged everywhere, and past its ceiling.
func (db *DB) settledBefore() wire.Attempt {
	db.mu.Lock()
	defer db.mu.Unlock()
	at := max(0, db.Now().Add(-attemptLife))
	for attempt := range db.unsettled {
		at = min(at, attempt)
	}
	return wire.Attempt{Gateway: db.gateway, At: at}
}

// Quiesce waits until no attempt of this gateway's is under way. Call it after its sessions have ended.
func (db *DB) Quiesce(ctx context.Context) error {
	for retry := (route.Backoff{}); ; {
		db.mu.Lock()
		n := len(db.unsettled)
		db.mu.Unlock()
		if n == 0 {
			return nil
		}
		if err := retry.Wait(ctx); err != nil {
			return err
		}
	}
}
