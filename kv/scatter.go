package kv

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

// scatterStay is how long scattered ranges stay put, whoever uses them.
const scatterStay = time.Hour

// Scatter spreads the leaders and replicas of the ranges that overlap span evenly over the live nodes.
func (s *Store) Scatter(ctx context.Context, span wire.Span) error {
	furthest := 0
	return persist(ctx, func() (gained int, _ error) {
		ranges, err := s.rangesOver(ctx, span)
		if err != nil {
			return 0, err
		}
		for i, change := range place.Scatter(s.places(), placesOf(ranges)) {
			if err := s.carryOut(ctx, ranges[change.Range], change, s.env.Clock.Now().Add(scatterStay)); err != nil {
				gained, furthest = i-furthest, max(i, furthest)
				return gained, err
			}
		}
		return 0, nil
	})
}

// noteGrowth returns the chore that notes a time just before the number of active nodes last rose.
func (s *Store) noteGrowth() func() {
	var known int
	var counted clock.Timestamp
	return func() {
		cluster, now := s.config.Cluster, s.env.Clock.Now()
		active := len(slices.DeleteFunc(cluster.AllNodes(), func(n system.Node) bool { return cluster.Duty(n.ID) != system.Active }))
		if active > known {
			s.upkeep.grown.Store(int64(counted))
		}
		known, counted = active, now
	}
}

// persist repeats try, which plans afresh each time, until it ends with another answer than ErrTryAgain or has gained nothing for a minute.
func persist(ctx context.Context, try func() (gained int, _ error)) error {
	for stuck := time.Now(); ; {
		gained, err := try()
		if !errors.Is(err, wire.ErrTryAgain) {
			return err
		}
		if gained > 0 {
			stuck = time.Now()
		} else if time.Since(stuck) > time.Minute {
			return route.ErrUnavailable
		}
		select {
		case <-time.After(min(time.Since(stuck)/4+time.Millisecond, upkeepEvery)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// rangesOver lists the ranges that overlap span. It fails with ErrTryAgain if one has just split, or has no leader.
func (s *Store) rangesOver(ctx context.Context, span wire.Span) ([]RangeInfo, error) {
	ranges, err := s.Ranges(ctx)
	if ranges = slices.DeleteFunc(ranges, func(info RangeInfo) bool { return !info.Span.Overlaps(span) }); err == nil && !tile(ranges, span) {
		err = wire.ErrTryAgain
	}
	return ranges, err
}

// tile reports whether the ranges, which are in key order, all have leaders, adjoin, and hold all of span.
func tile(ranges []RangeInfo, span wire.Span) bool {
	for i, info := range ranges {
		if info.Leader == 0 || i > 0 && !slices.Equal(ranges[i-1].Span.End, info.Span.Start) {
			return false
		}
	}
	return len(ranges) > 0 && ranges[0].Span.Join(ranges[len(ranges)-1].Span).Covers(span)
}

func placesOf(ranges []RangeInfo) []place.Range {
	places := make([]place.Range, len(ranges))
	for i := range ranges {
		places[i] = ranges[i].Range
	}
	return places
}

// carryOut moves a range's replicas, and then its leader, which is to stay until the given time.
// A plan takes a while to carry out, so one that pins nothing gives way to a pin that was made since its survey.
func (s *Store) carryOut(ctx context.Context, info RangeInfo, change place.Change, stay clock.Timestamp) error {
	start, heeds := info.Span.Start, wire.Pin(0)
	if stay == 0 {
		heeds = wire.Pin(info.surveyed.Add(scatterStay))
	} else if err := s.client.Do(ctx, &wire.Move{Start: start, To: info.Leader, Stay: stay}); err != nil {
		return err
	}
	if err := s.client.Do(ctx, &wire.Place{Start: start, Voters: change.Voters, Readers: change.Readers, Heeds: heeds}); err != nil || change.Leader == 0 {
		return err
	}
	if err := s.client.Do(ctx, &wire.Move{Start: start, To: change.Leader, Stay: stay, Heeds: heeds}); err != nil {
		return err
	}
	// The new leader has taken over once it answers.
	return s.client.Do(ctx, &wire.Pending{Start: start})
}
