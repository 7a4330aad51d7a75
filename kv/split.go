package kv

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// cutsPerRange is how many keys are considered in a range of the greatest size.
const cutsPerRange = 32

// splitLarge returns the chore that halves each range past the greatest size.
func (s *Store) splitLarge() func() {
	var whole map[raftgroup.GroupID]int64 // the sizes at which ranges had no key to split at
	return func() {
		limit, before := s.config.Cluster.Setting(system.RangeMaxSize), whole
		whole = map[raftgroup.GroupID]int64{}
		s.eachLed(func(r *replica.Replica, status replica.Status) {
			if status.Bytes <= limit {
				return
			}
			if tried := before[r.ID()]; status.Bytes < tried+tried/4 {
				whole[r.ID()] = tried
				return
			}
			size, cuts, err := r.Measure(s.ctx, max(1, limit/cutsPerRange))
			switch {
			case err != nil || size <= limit:
			case len(cuts) == 0:
				whole[r.ID()] = size
			default:
				var key []byte
				if key, err = s.chooseCut(cuts, size); err == nil {
					s.split(r, key, "size")
				}
			}
			if err != nil {
				s.config.Logger.Debug("could not measure a range; will try again", "range", r.ID(), "error", err)
			}
		})
	}
}

// chooseCut returns the key nearest the middle of a range that parts no family, unless one fills it.
func (s *Store) chooseCut(cuts []mvcc.Cut, size int64) ([]byte, error) {
	first := cuts[0].Key
	offCentre := func(c mvcc.Cut) int64 { return max(c.Before, size-c.Before) }
	slices.SortStableFunc(cuts, func(a, b mvcc.Cut) int { return cmp.Compare(offCentre(a), offCentre(b)) })
	for _, c := range cuts {
		if head, err := s.env.Engine.Head(c.Key); err != nil || bytes.Compare(head, first) >= 0 {
			return head, err
		}
	}
	return cuts[0].Key, nil
}

func (s *Store) split(r *replica.Replica, key []byte, reason string) {
	// Both halves stand still during the flush that follows a split. This one leaves it little to write.
	if err := errors.Join(s.env.Engine.Flush(), s.client.Do(s.ctx, &wire.Split{At: key})); err != nil {
		s.config.Logger.Debug("could not split a range; will try again", "range", r.ID(), "error", err)
	} else {
		s.config.Logger.Info("split a range", "range", r.ID(), "for", reason)
	}
}
