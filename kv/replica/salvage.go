package replica

import (
	"cmp"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// What follows is for copies of replicas whose cluster has lost its majority for good. They run in no group.

// Compare orders replicas that overlap by how much of their keys' history they have seen.
func Compare(a, b *Replica) int {
	x, y := a.current(), b.current()
	return cmp.Or(cmp.Compare(x.Generation, y.Generation), cmp.Compare(x.Position.Term, y.Position.Term), cmp.Compare(x.Position.Index, y.Position.Index))
}

// LeaseExpiry returns the end of the last lease, which was renewed for as long as the range was in use.
func (r *Replica) LeaseExpiry() clock.Timestamp { return r.current().Lease.Expiry }

// A Remnant is a replica whose log is applied to its end, although that end may never have been committed.
type Remnant struct {
	*Replica
	// Complete is a time before which it has every prepare and commit that its range acknowledged.
	// The other replicas may have gone on without it at any time since, even if the range looks idle.
	Complete clock.Timestamp
}

// NewRemnant takes a replica that has applied only what was committed.
func NewRemnant(r *Replica) *Remnant { return &Remnant{r, r.LeaseExpiry().Add(-leaseTerm)} }

// Apply implements raftgroup.StateMachine. A deposed leader may log a lease at any time. But it logs no other until
// that one is committed, and stamps only under one that is, which its successor waits out (R1).
// Going back by a lease's term leads to when it was asked for, and allows for commands that overtook others.
func (m *Remnant) Apply(at raftgroup.Position, commands [][]byte) {
	for _, encoded := range commands {
		var cmd command
		m.check(cmd.decode(encoded))
		switch {
		case cmd.under != m.state.Lease.Number:
		case cmd.kind == kindLease:
			m.Complete = max(m.Complete, m.state.Lease.Expiry.Add(-leaseTerm))
		case cmd.kind == kindCommit || cmd.kind == kindPrepare:
			m.Complete = max(m.Complete, cmd.stamp.Add(-leaseTerm))
		}
	}
	m.Replica.Apply(at, commands)
}

// A Doubt is a prepare whose outcome is not logged.
type Doubt struct {
	*wire.Prepare
	Stamp clock.Timestamp
}

// Doubts lists the prepares that are not resolved.
func (r *Replica) Doubts() (all []Doubt) {
	for _, cmd := range r.prepared {
		all = append(all, Doubt{&cmd.prepare, cmd.stamp})
	}
	return all
}

// Testify returns what the log says of a participant: its outcome, or else the stamp of its prepare, or else zero.
func (r *Replica) Testify(p wire.Participant) (stamp clock.Timestamp, decided bool, err error) {
	if cmd := r.prepared[keyOf(p)]; cmd != nil {
		return cmd.stamp, false, nil
	}
	return r.outcome(p)
}

// Commit applies the commands that its leader would have logged to commit a prepare.
func (r *Replica) Commit(d Doubt, at clock.Timestamp) {
	apply := func(cmd *command) { r.Apply(r.state.Position, [][]byte{cmd.encode()}) }
	for d.Seal != nil {
		rest := r.state.Stages.find(d.Seal.ID).bounds.Intersect(r.state.Span)
		if rest.Empty() {
			break
		}
		cmd := command{under: r.state.Lease.Number, stamp: at, prepare: wire.Prepare{Seal: d.Seal}}
		r.check(r.nextStep(&cmd, rest, maxStep))
		apply(&cmd)
	}
	apply(&command{kind: kindResolve, under: r.state.Lease.Number, stamp: at, prepare: wire.Prepare{Participant: d.Participant}})
}
