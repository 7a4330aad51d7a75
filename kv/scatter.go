package kv

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/wire"
)

// scatterStay is how long scattered ranges stay put, whoever uses them.
const scatterStay = time.Hour

// Scatter spreads the leaders and replicas of the ranges that overlap span evenly over the live nodes.
func (s *Store) Scatter(ctx context.Context, span wire.Span) error {
	var retry route.Backoff
	for furthest, stuck := 0, time.Now(); ; {
		placed, err := s.tryScatter(ctx, span)
		if !errors.Is(err, wire.ErrTryAgain) {
			return err
		}
		if placed > furthest {
			furthest, stuck, retry = placed, time.Now(), route.Backoff{}
		} else if time.Since(stuck) > time.Minute {
			return route.ErrUnavailable
		}
		if err := retry.Wait(ctx); err != nil {
			return err
		}
	}
}

// tryScatter plans afresh, and returns how many ranges it placed.
func (s *Store) tryScatter(ctx context.Context, span wire.Span) (placed int, err error) {
	ranges, err := s.Ranges(ctx)
	if err != nil {
		return 0, err
	}
	ranges = slices.DeleteFunc(ranges, func(info RangeInfo) bool { return !info.Span.Overlaps(span) })
	if !covers(ranges, span) {
		return 0, wire.ErrTryAgain // A range has just split, or has no live replica.
	}
	for _, change := range place.Scatter(s.places(), placesOf(ranges)) {
		if err := s.carryOut(ctx, ranges[change.Range], change, s.env.Clock.Now().Add(scatterStay)); err != nil {
			return placed, err
		}
		placed++
	}
	return placed, nil
}

func placesOf(ranges []RangeInfo) []place.Range {
	places := make([]place.Range, len(ranges))
	for i, info := range ranges {
		places[i] = place.Range{Leader: rpc.NodeID(info.Leader), Bytes: info.Bytes, Learning: info.learning, Pinned: info.pinned, InUse: info.inUse}
		for _, node := range info.Replicas {
			places[i].Voters = append(places[i].Voters, rpc.NodeID(node))
		}
	}
	return places
}

// carryOut moves a range's replicas, and then its leader, which is to stay until the given time.
func (s *Store) carryOut(ctx context.Context, info RangeInfo, change place.Change, stay clock.Timestamp) error {
	start := info.Span.Start
	if err := s.client.Do(ctx, &wire.Place{Start: start, Voters: change.Voters}); err != nil || change.Leader == 0 {
		return err
	}
	if err := s.client.Do(ctx, &wire.Move{Start: start, To: change.Leader, Stay: stay}); err != nil {
		return err
	}
	// The new leader has taken over once it answers.
	return s.client.Do(ctx, &wire.Split{At: start})
}
