package kv

import (
	"cmp"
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
				offCentre := func(c mvcc.Cut) int64 { return max(c.Before, size-c.Before) }
				middle := slices.MinFunc(cuts, func(a, b mvcc.Cut) int { return cmp.Compare(offCentre(a), offCentre(b)) })
				s.split(r, middle.Key, "size")
			}
			if err != nil {
				s.config.Logger.Debug("could not measure a range; will try again", "range", r.ID(), "error", err)
			}
		})
	}
}

func (s *Store) split(r *replica.Replica, key []byte, reason string) {
	if err := s.client.Do(s.ctx, &wire.Split{At: key}); err != nil {
		s.config.Logger.Debug("could not split a range; will try again", "range", r.ID(), "error", err)
	} else {
		s.config.Logger.Info("split a range", "range", r.ID(), "for", reason)
	}
}
