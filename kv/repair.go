package kv

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/disk"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// A node steps aside once its log, or its data, has finished no write for so many rounds. Commits wait only for the first.
const logStall, dataStall = 3, 20

// watchDisks returns the chore that has this node keep no links while its disk is stalled, so that others take over.
func (s *Store) watchDisks(log, data *disk.Watched) func() {
	var withdrawn bool
	return func() {
		logStuck, dataStuck := log.Stuck(), data.Stuck()
		stalled := logStuck >= logStall || dataStuck >= dataStall
		if stalled == withdrawn {
			return
		}
		withdrawn = stalled
		if s.config.Cluster.Endpoint().Withdraw(stalled); stalled {
			s.config.Logger.Error("the disk has stalled: this node steps aside until it answers", "folder", s.config.Dir)
		} else {
			s.config.Logger.Info("the disk answers again")
		}
	}
}

// tendDisk returns the chore that replaces damaged replicas. While it cannot, or the disk is nearly full, the node is Ailing.
func (s *Store) tendDisk(data *disk.Watched) func() {
	var full, damaged bool
	return func() {
		wasFull, wasDamaged := full, damaged
		var err error
		for _, span := range s.env.Engine.Damaged() {
			err = errors.Join(err, s.replaceDamaged(span))
		}
		if damaged = err != nil; damaged && !wasDamaged {
			s.config.Logger.Error("cannot replace damaged data yet; this node gives up what it leads", "error", err)
		}
		if full = data.NearlyFull(s.config.Dir, full); full && !wasFull {
			s.config.Logger.Error("the disk is nearly full: this node gives up what others can take", "folder", s.config.Dir)
		}
		from, to := system.Ailing, system.Active
		if full || damaged {
			from, to = to, from
		}
		if cluster := s.config.Cluster; cluster.Duty(s.env.Self) == from {
			if err := cluster.SetDuty(s.ctx, s.env.Self, to); err != nil {
				s.config.Logger.Debug("could not record the state of the disk; will try again", "error", err)
			}
		}
	}
}

// isDamaged reports whether part of span is known to be bad here.
func (s *Store) isDamaged(span wire.Span) bool {
	return slices.ContainsFunc(s.env.Engine.Damaged(), span.Overlaps)
}

// replaceDamaged deletes the replicas in a span, so that their leaders send them afresh. It does so only if each range
// has a majority without them. Two damaged nodes cannot count on each other, as each knew of its damage before it asked.
func (s *Store) replaceDamaged(span wire.Span) error {
	if !slices.ContainsFunc(s.env.Engine.Damaged(), span.Covers) {
		return nil // It went with a wider span.
	}
	sound := map[raftgroup.GroupID][]rpc.NodeID{}
	err := s.survey(s.ctx, func(node system.Node, r *report) {
		for _, info := range r.ranges {
			if !info.damaged {
				sound[info.ID] = append(sound[info.ID], node.ID)
			}
		}
	})
	if err != nil {
		return err
	}
	s.eachLed(func(r *replica.Replica, status replica.Status) {
		if r.Span().Overlaps(span) {
			s.handOverToAny(s.ctx, status)
		}
	})
	c := &claim{span: span}
	defer s.unclaim(c)
	// A frozen replica may be about to become part of its neighbour.
	replicas, err := s.seize(c, func(status replica.Status) bool {
		voters := status.Voters()
		others := slices.DeleteFunc(slices.Clone(voters), func(n rpc.NodeID) bool { return !slices.Contains(sound[status.Route.Range], n) })
		return len(c.slots) > 0 || len(others) > len(voters)/2 && !status.Frozen
	}, s.host.Discard)
	if err != nil {
		return fmt.Errorf("a range lacks a majority of sound replicas, or is changing: %w", err)
	}
	// The states must be gone before any of their rows are.
	for _, r := range replicas {
		if err := s.erase(r); err != nil {
			s.config.Fatal(fmt.Errorf("delete the damaged replica of range %d: %w", r.ID(), err))
		}
	}
	s.config.Logger.Warn("dropped damaged replicas, which the other nodes will send again", "replicas", len(replicas))
	return s.env.Engine.Excise(span)
}

// setAside moves a data folder that cannot be opened for damage out of the way, if other nodes can fill a new one.
func setAside(config Config, damage error) error {
	if !mvcc.IsDamage(damage) || len(config.Cluster.Nodes()) < place.Copies {
		return damage
	}
	from := filepath.Join(config.Dir, DataFolder)
	to := fmt.Sprintf("%s.damaged-%d", from, config.Clock.Wall().Unix())
	if err := config.FS.Rename(from, to); err != nil {
		return errors.Join(damage, err)
	}
	config.Logger.Error("the data is damaged: starting without it, as the other nodes will send it again", "kept", to, "error", damage.Error())
	return nil
}

// fail ends the process. After damage, replaying the log would only come to the same place again.
func (s *Store) fail(err error) {
	if mvcc.IsDamage(err) && len(s.config.Cluster.Nodes()) >= place.Copies || errors.Is(err, replica.ErrNoNeighbour) {
		err = errors.Join(err, s.env.Engine.Condemn())
	}
	s.config.Fatal(err)
}
