package kv

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// Diverged begins the log line of a replica whose rows are not those of the others.
const Diverged = "a replica differs from another"

const (
	// The table files are read again after verifyRest times as long as that took, and at least leastVerifyPause.
	verifyRest       = 200
	leastVerifyPause = 30 * time.Second
)

// rester returns a function that pauses background work, for sweepRest times as long as it has worked since the last call.
func (s *Store) rester() func() error {
	resumed := time.Now()
	return func() error {
		select {
		case <-time.After(sweepRest * time.Since(resumed)):
		case <-s.ctx.Done():
		}
		resumed = time.Now()
		return s.ctx.Err()
	}
}

// verifyFiles returns the chore that checks the table files against their checksums.
func (s *Store) verifyFiles() func() {
	var last time.Time
	var pause time.Duration
	return func() {
		if time.Since(last) < min(pause, time.Duration(s.config.Cluster.Setting(system.ScrubInterval))) {
			return
		}
		start := time.Now()
		if err := s.env.Engine.Verify(s.rester()); err != nil && s.ctx.Err() == nil {
			s.config.Logger.Error("cannot read the table files to check them", "error", err)
		}
		last, pause = time.Now(), max(leastVerifyPause, verifyRest*time.Since(start))
	}
}

// compareReplicas returns the chore that has each range's replicas compared once in each interval. A range's turn
// follows from its id and the time alone, so it comes whoever leads, and however often nodes restart.
func (s *Store) compareReplicas() func() {
	var last uint64
	return func() {
		interval, before := uint64(s.config.Cluster.Setting(system.ScrubInterval)), last
		if last = uint64(s.config.Cluster.Passed()); before == 0 {
			s.upkeep.started.Store(int64(last))
			return
		}
		for _, r := range s.Replicas() {
			const golden = 0x9e3779b97f4a7c15
			if turn := uint64(r.ID()) * golden % interval; (before+turn)/interval != (last+turn)/interval && r.Locks() != nil {
				if err := r.Compare(s.ctx); err != nil {
					s.config.Logger.Debug("could not compare a range's replicas", "range", r.ID(), "error", err)
				}
			}
		}
	}
}

// A digest is a hash of one replica's rows at a Check.
type digest struct {
	id         raftgroup.GroupID
	index, sum uint64
}

func (d *digest) code(c *codec.Coder) {
	codec.Uint(c, &d.id)
	codec.Uint(c, &d.index)
	codec.Uint(c, &d.sum)
}

// A comparison gathers the digests of a range's latest Check.
type comparison struct {
	index uint64
	sums  map[rpc.NodeID]uint64
}

// check sends this replica's digest to all of the range's replicas. It is called from Apply, and takes only a snapshot there.
func (s *Store) check(r *replica.Replica, c replica.Check) {
	// A check that is replayed after a crash may find tables that later entries had ingested.
	if started := s.upkeep.started.Load(); started == 0 || int64(c.At) < started || !s.enter() {
		return
	}
	snapshot, nodes := s.env.Engine.Snapshot(), r.Status().Route.Nodes
	collected, erased := c.At < s.env.Engine.Horizon(), s.erased.Load()
	go func() {
		defer s.serving.RUnlock()
		sum, err := snapshot.Digest(c.Span, c.At, s.rester())
		// Excising a span takes it from open snapshots too.
		if errors.Join(err, snapshot.Close()) != nil || collected || s.erased.Load() != erased {
			return
		}
		for _, node := range nodes {
			s.config.Cluster.Endpoint().Send(node, wire.MethodDigest, encode((&digest{r.ID(), c.Index, sum}).code))
		}
	}()
}

// hearDigest has this node distrust its own replica, if a majority agrees on another digest.
func (s *Store) hearDigest(req rpc.Request) ([]byte, error) {
	var d digest
	if err := decode(req.Body, d.code); err != nil {
		return nil, err
	}
	s.mu.Lock()
	held := s.byID[d.id]
	if held == nil || d.index < held.check.index {
		s.mu.Unlock()
		return nil, nil
	}
	if d.index > held.check.index {
		held.check = comparison{d.index, map[rpc.NodeID]uint64{}}
	}
	held.check.sums[req.From] = d.sum
	sums := maps.Clone(held.check.sums)
	s.mu.Unlock()

	own, known := sums[s.env.Self]
	voters := held.replica.Status().Voters()
	for node, sum := range sums {
		if !known || sum == own {
			continue
		}
		agreeing := slices.DeleteFunc(slices.Clone(voters), func(n rpc.NodeID) bool { return sums[n] != sum })
		outvoted := len(agreeing) > len(voters)/2
		s.config.Logger.Error(Diverged, "range", d.id, "index", d.index, "other", node, "outvoted", outvoted)
		if outvoted {
			held.replica.Outvoted.Store(true)
			s.env.Engine.Distrust(held.replica.Span())
		}
	}
	return nil, nil
}
