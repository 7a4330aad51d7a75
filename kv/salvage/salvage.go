// Package salvage reads what is left in the folders of stopped nodes, when their cluster has lost its
// majority for good. It makes no replica lead: what it finds goes into a backup, for a new cluster.
//
// Invariants:
//   - 1: the folders are not changed, so their cluster can still resume if the other nodes return.
//   - 2: each key comes from the replica that has seen the most, with its whole log applied.
//   - 3: a prepared transaction commits only if the survivors prove that it did (T5).
//   - 4: no key is said to be complete at a later time than its own replica proves.
package salvage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A piece is some keys, and the replica to take them from, which is nil if none is left.
type piece struct {
	span    wire.Span
	replica *replica.Remnant
	engine  *mvcc.Engine
}

// Remains are what the survivors hold between them.
type Remains struct {
	Cluster string
	// Horizon is the earliest time that can be read, and LastActive about when the cluster was last in use.
	Horizon, LastActive clock.Timestamp
	// Lost holds the spans of which no replica is left. They read as empty.
	Lost []wire.Span
	// InDoubt has the transactions that are left out as their outcome is not known.
	InDoubt map[wire.Attempt]bool

	survivors []*survivor
	pieces    []piece // in order, and covering all keys
}

// Open reads the folders of nodes of one cluster. The caller must Close the result.
func Open(dirs []string) (*Remains, error) {
	r := &Remains{InDoubt: map[wire.Attempt]bool{}}
	if err := r.open(dirs); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Remains) open(dirs []string) error {
	var copies []piece
	for _, dir := range dirs {
		s, err := openSurvivor(dir)
		if err != nil {
			return err
		}
		r.survivors = append(r.survivors, s)
		if r.Cluster = r.survivors[0].cluster; s.cluster != r.Cluster {
			return fmt.Errorf("%s and %s belong to different clusters", dirs[0], dir)
		}
		copies, r.Horizon = append(copies, s.copies()...), max(r.Horizon, s.engine.Horizon())
	}
	r.choose(copies)
	return guard(r.settle)
}

// choose cuts the keys wherever some replica begins or ends, as they may not agree on splits and merges.
func (r *Remains) choose(copies []piece) {
	cuts := [][]byte{wire.Everything.Start, wire.Everything.End}
	for _, c := range copies {
		cuts = append(cuts, c.span.Start, c.span.End)
		r.LastActive = max(r.LastActive, c.replica.LeaseExpiry())
	}
	slices.SortFunc(cuts, bytes.Compare)
	cuts = slices.CompactFunc(cuts, bytes.Equal)
	r.pieces = make([]piece, len(cuts)-1)
	for i := range r.pieces {
		r.pieces[i].span = wire.Span{Start: cuts[i], End: cuts[i+1]}
	}
	for _, c := range copies {
		for i := r.find(c.span.Start); i < len(r.pieces) && c.span.Overlaps(r.pieces[i].span); i++ {
			if p := &r.pieces[i]; p.replica == nil || replica.Compare(c.replica.Replica, p.replica.Replica) > 0 {
				p.replica, p.engine = c.replica, c.engine
			}
		}
	}
	for _, p := range r.pieces {
		if p.replica == nil {
			r.Lost = append(r.Lost, p.span)
		}
	}
}

func (r *Remains) find(key []byte) int {
	return sort.Search(len(r.pieces), func(i int) bool { return bytes.Compare(r.pieces[i].span.End, key) > 0 })
}

// settle commits the prepares that T7 would.
func (r *Remains) settle() error {
	for _, p := range r.pieces {
		if p.replica == nil {
			continue
		}
		for _, doubt := range p.replica.Doubts() {
			commitAt, known, err := r.verdict(doubt)
			switch {
			case err != nil:
				return err
			case commitAt != 0:
				p.replica.Commit(doubt, commitAt)
			case !known:
				r.InDoubt[doubt.Attempt], p.replica.Complete = true, min(p.replica.Complete, doubt.Stamp-1)
			}
		}
	}
	return nil
}

// verdict returns a time of zero unless the transaction is known to have committed.
func (r *Remains) verdict(doubt replica.Doubt) (commitAt clock.Timestamp, known bool, _ error) {
	commitAt, known = doubt.Stamp, true
	for _, anchor := range doubt.Anchors {
		var stamp clock.Timestamp
		if witness := r.pieces[r.find(anchor)].replica; witness != nil {
			var decided bool
			var err error
			if stamp, decided, err = witness.Testify(wire.Participant{Attempt: doubt.Attempt, Anchor: anchor}); decided || err != nil {
				return stamp, true, err
			}
		}
		commitAt, known = max(commitAt, stamp), known && stamp != 0
	}
	if !known {
		return 0, false, nil
	}
	return commitAt, true, nil
}

// Complete returns a time before which every commit to span that was acknowledged is there, apart from what is Lost.
func (r *Remains) Complete(span wire.Span) clock.Timestamp {
	complete := r.LastActive
	for _, p := range r.pieces[r.find(span.Start):] {
		if !p.span.Overlaps(span) {
			break
		}
		if p.replica != nil {
			complete = min(complete, p.replica.Complete)
		}
	}
	return complete
}

// History serves op.
func (r *Remains) History(op *wire.History) error {
	p := r.pieces[r.find(op.Span.Start)]
	part := op.Span.Intersect(p.span)
	if p.replica != nil {
		return p.engine.History(op, part)
	}
	op.Records, op.Rest, op.RestBelow = nil, wire.Span{Start: part.End, End: op.Span.End}, 0
	return nil
}

// Close removes the working copies.
func (r *Remains) Close() (err error) {
	for _, s := range r.survivors {
		err = errors.Join(err, s.close())
	}
	return err
}
