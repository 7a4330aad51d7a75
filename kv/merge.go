package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// freezeLimit bounds how long a range serves nobody while its replicas get ready for a merge.
const freezeLimit = 2 * time.Second

// Unsplit merges the ranges that begin inside span into their neighbours, busy or not, as far as their sizes and rules allow.
func (s *Store) Unsplit(ctx context.Context, span wire.Span) error {
	return persist(ctx, func() (merged int, _ error) {
		ranges, err := s.rangesOver(ctx, wire.Everything)
		if err != nil {
			return 0, err
		}
		limit, left := s.config.Cluster.Setting(system.RangeMaxSize), ranges[0]
		for _, right := range ranges[1:] {
			if !span.Contains(right.Span.Start) || left.Rule != right.Rule || left.Bytes+right.Bytes > limit {
				left = right
				continue
			}
			if err := s.merge(ctx, left, right, true); err != nil {
				return merged, err
			}
			left.Bytes, merged = left.Bytes+right.Bytes, merged+1
		}
		return merged, nil
	})
}

// merge brings the right range to the left one's nodes, and has that take it in.
func (s *Store) merge(ctx context.Context, left, right RangeInfo, force bool) error {
	if !slices.Equal(left.Voters, right.Voters) || !slices.Equal(left.Readers, right.Readers) || left.Leader != right.Leader {
		if err := s.carryOut(ctx, right, place.Change{Voters: left.Voters, Readers: left.Readers, Leader: left.Leader}, 0); err != nil {
			return err
		}
	}
	// The other replicas take a moment to catch up with a new leader.
	for tries, retry := 0, (route.Backoff{}); ; tries++ {
		err := s.client.Do(ctx, &wire.Merge{At: right.Span.Start, Force: force})
		if !errors.Is(err, wire.ErrTryAgain) || tries == 8 || retry.Wait(ctx) != nil {
			return err
		}
	}
}

func (s *Store) awaitFreeze(ctx context.Context, nodes []rpc.NodeID, f replica.Freeze) error {
	defer signal(s.upkeep.thaw)
	ctx, cancel := context.WithTimeout(ctx, freezeLimit)
	defer cancel()
	calls, ctx := errgroup.WithContext(ctx)
	body := encode(f.Code)
	for _, node := range nodes {
		calls.Go(func() error {
			_, err := s.config.Cluster.Endpoint().Call(ctx, node, wire.MethodFrozen, body)
			return err
		})
	}
	return calls.Wait()
}

// confirmFreeze answers once this node could apply a merge, even after a crash.
func (s *Store) confirmFreeze(req rpc.Request) ([]byte, error) {
	var f replica.Freeze
	if err := decode(req.Body, f.Code); err != nil {
		return nil, err
	}
	ready := func() bool {
		s.mu.RLock()
		defer s.mu.RUnlock()
		left, right := s.byID[f.Left], s.byID[f.Right]
		return left != nil && right != nil && !left.busy && !right.busy && f.Ready(left.replica, right.replica)
	}
	ctx, cancel := context.WithTimeout(s.ctx, freezeLimit)
	defer cancel()
	for retry := (route.Backoff{}); !ready(); {
		if err := retry.Wait(ctx); err != nil {
			return nil, err
		}
	}
	return nil, s.env.Engine.Flush()
}

func (s *Store) retire(id raftgroup.GroupID) *replica.Replica {
	if err := s.host.Remove(id); err != nil && !errors.Is(err, raftgroup.ErrClosed) {
		s.config.Fatal(fmt.Errorf("delete the log of range %d: %w", id, err))
	}
	return s.replica(id)
}

func (s *Store) noteMerge(left, right *replica.Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(right.ID())
	s.byID[left.ID()].span.End = right.Span().End
}

// thawRanges settles the merges that were begun and not seen through.
func (s *Store) thawRanges() {
	for _, r := range s.Replicas() {
		if !r.LeadsFrozen() {
			continue
		}
		if err := r.Thaw(s.ctx, s.client.Do); err != nil {
			s.config.Logger.Debug("could not settle a merge; will try again", "range", r.ID(), "error", err)
		}
	}
}
