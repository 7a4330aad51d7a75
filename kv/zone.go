package kv

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Zone is a span with ranges and a rule of its own.
type Zone struct {
	Span wire.Span
	Rule place.Rule
}

// A Zoner returns all zones, in key order. It returns the same pointer until they may have changed.
type Zoner func(context.Context) (*[]Zone, error)

// OnPlace has f called every second, on every node. Until it answers, ranges keep the rules that they have.
func (s *Store) OnPlace(f Zoner) { s.upkeep.zoner.Store(&f) }

func (s *Store) fetchZones() {
	if f := s.upkeep.zoner.Load(); f != nil {
		zones, err := (*f)(s.ctx)
		if err != nil {
			zones = nil
			s.config.Logger.Debug("could not read the tables' placement; will try again", "error", err)
		}
		s.upkeep.zones.Store(zones)
	}
}

// zoneAt returns the zone that holds key, or the stretch between two zones with the default rule.
func zoneAt(zones []Zone, key []byte) Zone {
	i, _ := slices.BinarySearchFunc(zones, key, func(z Zone, key []byte) int {
		if z.Span.Contains(key) {
			return 0
		}
		return bytes.Compare(z.Span.Start, key)
	})
	switch {
	case i == len(zones):
		return Zone{Span: wire.Span{Start: key, End: wire.Everything.End}}
	case zones[i].Span.Contains(key):
		return zones[i]
	}
	return Zone{Span: wire.Span{Start: key, End: zones[i].Span.Start}}
}

// applyZones splits ranges where zones meet, and gives each its rule. It reports whether any needed that.
func (s *Store) applyZones(ranges []RangeInfo, zones []Zone) (changed bool, errs error) {
	for _, info := range ranges {
		for rest := info.Span; info.Leader != 0 && !rest.Empty(); {
			zone := zoneAt(zones, rest.Start)
			part := zone.Span.Intersect(rest)
			var err error
			if rest.Start = part.End; !rest.Empty() {
				changed, err = true, s.client.Do(s.ctx, &wire.Split{At: part.End})
			}
			if err == nil && zone.Rule != info.Rule {
				changed, err = true, s.client.Do(s.ctx, &wire.Assign{Span: part, Rule: zone.Rule})
			}
			errs = errors.Join(errs, err)
		}
	}
	return changed, errs
}
