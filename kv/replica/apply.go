package replica

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// maxKeptItems bounds the memory that an idle applier keeps.
const maxKeptItems = 256

// An applier is the working memory of Apply, which never runs twice at once.
type applier struct {
	batch      *mvcc.Batch
	cmd        command
	key, value []byte

	next         state
	bequest      []lock.Held[string]
	void         []int // the commands that named another lease
	right        raftgroup.GroupID
	rightBequest []lock.Held[string]
	absorbed     *Replica
	closed       clock.Timestamp // of the absorbed range
	check        clock.Timestamp
}

// Apply implements raftgroup.StateMachine.
func (r *Replica) Apply(at raftgroup.Position, commands [][]byte) {
	a := &r.apply
	a.next, a.bequest, a.void, a.right = r.state, r.bequest, nil, 0
	frozen := a.next.Frozen
	if frozen {
		r.retiring.Lock()
		defer r.retiring.Unlock()
		if r.retired {
			return
		}
	} else if at.PeersIndex != a.next.Position.PeersIndex {
		a.next.Generation++
	}
	a.next.Position = at
	for i, encoded := range commands {
		r.check(a.cmd.decode(encoded))
		if a.cmd.under != a.next.Lease.Number {
			a.void = append(a.void, i)
			continue
		}
		r.applyCommand(&a.cmd, encoded)
	}
	items := a.cmd.prepare.Items[:0]
	if cap(items) > maxKeptItems {
		items = nil
	}
	clear(items[:cap(items)])
	a.cmd = command{prepare: wire.Prepare{Items: items}}

	a.key, a.value = appendTable(a.key[:0], stateTable, r.id), a.next.append(a.value[:0])
	a.batch.SetPlain(a.key, a.value)
	r.check(a.batch.Commit())

	r.mu.Lock()
	rerouted := a.next.Generation != r.state.Generation
	if a.absorbed != nil {
		r.closed = min(r.closedUpTo(), a.closed)
	}
	r.state, r.bequest = a.next, a.bequest
	closed := r.closed
	if at.Term != r.term {
		r.stepDown()
	}
	leading := r.term != 0
	if leading {
		for i, p := range r.proposals[:len(commands)] {
			if slices.Contains(a.void, i) {
				p.err = wire.ErrUnknown
			}
			r.settle(p)
		}
		r.proposals = slices.Delete(r.proposals, 0, len(commands))
		if (len(a.void) > 0 || frozen) && len(r.proposals) == 0 && r.tenure == nil {
			r.beginTenure()
		}
	}
	r.mu.Unlock()

	if a.check != 0 {
		r.env.Check(r, Check{at.Index, a.next.Span, a.check})
		a.check = 0
	}
	if a.absorbed != nil {
		r.env.Merged(r, a.absorbed)
		a.absorbed = nil
	}
	if a.right != 0 {
		// The right half's log must not outlive its first state. After a crash the left half may come back
		// by snapshot, skipping this split, and a node with a log and no state can block every election.
		r.check(r.env.Engine.Flush())
		right, err := open(r.env, a.right)
		r.check(err)
		right.bequest, right.closed, a.rightBequest = a.rightBequest, closed, nil
		r.env.Split(r, right, leading)
	}
	if rerouted && leading {
		r.env.Changed()
	}
}

func (r *Replica) applyCommand(cmd *command, encoded []byte) {
	a, participant := &r.apply, cmd.prepare.Participant
	switch cmd.kind {
	case kindLease:
		a.next.Lease, a.bequest = cmd.lease, nil
	case kindCommit:
		a.next.writeVersions(a.batch, cmd.prepare.Items, cmd.stamp)
		r.logOutcome(participant, cmd.stamp)
	case kindPrepare:
		a.key = appendRecordKey(a.key[:0], preparedTable, r.id, participant)
		a.batch.SetPlain(a.key, encoded)
		r.check(r.keepPrepared(encoded))
	case kindResolve:
		if prepared := r.dropPrepared(participant); prepared != nil && prepared.written {
			a.next.Bytes += mvcc.Size(prepared.prepare.Items)
		} else if prepared != nil && cmd.stamp != 0 {
			a.next.writeVersions(a.batch, prepared.prepare.Items, cmd.stamp)
		}
		r.logOutcome(participant, cmd.stamp)
	case kindWrite:
		r.applyCarried(cmd)
	case kindStage:
		r.applyStage(cmd)
	case kindPublish:
		r.applyPublish(cmd)
	case kindUnstage:
		r.applyUnstage(cmd.prepare.Seal.ID)
	case kindTrim:
		r.applyTrim(cmd.trim, cmd.stamp)
	case kindForget:
		r.applyForget(cmd.settled)
	case kindAssign:
		a.next.Rule = cmd.rule
	case kindKeep:
		a.next.Kept = true
	case kindCheck:
		a.check = cmd.stamp
	case kindThaw:
		// Its generation stood still while it was frozen, so that a merge would be sure to pass it.
		a.next.Frozen, a.next.Generation, a.next.Lease.Number = false, a.next.Generation+1, a.next.Lease.Number+1
	case kindYield:
		a.next.Lease.Number++
		a.next.Lease.Expiry, a.next.Pin, a.bequest = cmd.stamp, cmd.yield.pin, slices.Clone(cmd.yield.locks)
		if a.next.Frozen = cmd.yield.freeze; len(cmd.yield.splitAt) > 0 {
			r.applySplit(&cmd.yield)
		} else if cmd.yield.merge.Right != 0 {
			r.applyMerge(&cmd.yield.merge)
			// If the merge did not happen, the other range's locks would outlast their loss there.
			a.bequest = slices.DeleteFunc(a.bequest, func(held lock.Held[string]) bool { return held.Key >= string(a.next.Span.End) })
		}
	}
}

func (r *Replica) logOutcome(p wire.Participant, commitAt clock.Timestamp) {
	a := &r.apply
	a.key, a.value = appendRecordKey(a.key[:0], outcomeTable, r.id, p), codec.AppendInt64(a.value[:0], commitAt)
	a.batch.SetPlain(a.key, a.value)
	a.next.NewestOutcome = max(a.next.NewestOutcome, p.Attempt.At)
}

// dropPrepared removes a participant's prepared record, and returns it if there was one.
func (r *Replica) dropPrepared(p wire.Participant) *command {
	key := keyOf(p)
	prepared := r.prepared[key]
	if prepared != nil {
		r.apply.key = appendRecordKey(r.apply.key[:0], preparedTable, r.id, p)
		r.apply.batch.DeletePlain(r.apply.key)
		r.mu.Lock()
		delete(r.prepared, key)
		r.mu.Unlock()
	}
	return prepared
}

func (r *Replica) applyForget(settled []wire.Attempt) {
	all := len(settled) > 0
	for _, attempt := range settled {
		r.apply.batch.ClearPlain(wire.Span{
			Start: appendRecordKey(nil, outcomeTable, r.id, wire.Participant{Attempt: wire.Attempt{Gateway: attempt.Gateway}}),
			End:   appendRecordKey(nil, outcomeTable, r.id, wire.Participant{Attempt: attempt}),
		})
		all = all && attempt.At > r.apply.next.NewestOutcome
	}
	if all {
		r.apply.next.NewestOutcome = 0
	}
}

// applySplit gives the keys from y.splitAt on to a new range, with their records and locks (R3).
func (r *Replica) applySplit(y *yield) {
	a, at := &r.apply, bytes.Clone(y.splitAt)
	a.next.Generation++
	right := a.next
	right.Position = raftgroup.Origin(a.next.Position.Peers)
	right.Span.Start, a.next.Span.End, right.Kept, a.next.Next = at, at, y.keep, y.right
	right.Bytes, a.next.Bytes = y.rightBytes, max(0, a.next.Bytes-y.rightBytes)

	r.moveRecords(r.id, y.right, at)
	a.batch.SetPlain(appendTable(nil, stateTable, y.right), right.append(nil))

	r.mu.Lock()
	for key := range r.prepared {
		if key.anchor >= string(at) {
			delete(r.prepared, key)
		}
	}
	r.mu.Unlock()
	a.right, a.bequest = y.right, nil
	for _, held := range y.locks {
		if held.Key < string(at) {
			a.bequest = append(a.bequest, held)
		} else {
			a.rightBequest = append(a.rightBequest, held)
		}
	}
}

// check ends the process on an error: a replica that skipped a step would differ from the others.
func (r *Replica) check(err error) {
	if err != nil {
		r.env.Fatal(fmt.Errorf("range %d: %w", r.id, err))
	}
}
