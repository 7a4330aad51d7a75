package usage

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// Period is the length of a sample. All nodes end theirs at the same cluster times.
	Period      = 2 * time.Second
	keptSamples = 150
)

// A Sample is the figures of the Period that ends at a time.
type Sample struct {
	End txn.Timestamp
	Totals
	Uncertainty time.Duration // at the end; of several nodes, the greatest
}

func (s *Sample) code(c *codec.Coder) {
	codec.Int64(c, &s.End)
	codec.Int64(c, &s.Uncertainty)
	codec.Int64(c, &s.Time)
	for _, counts := range [][]uint64{s.Events[:], s.Latencies[:]} {
		for i := range counts {
			codec.Uint(c, &counts[i])
		}
	}
}

func (r *Recorder) sample(ctx context.Context) {
	var before Totals
	for end := txn.Timestamp(0); ; {
		now := r.db.Now()
		// A timer may fire a little before cluster time gets there.
		start := max(end, now-now%txn.Timestamp(Period))
		end = start.Add(Period)
		select {
		case <-ctx.Done():
			return
		case <-time.After(end.Sub(now)):
		}
		totals := r.Totals()
		s := Sample{end, totals, r.db.Uncertainty()}
		s.add(&before, -1)
		before = totals
		r.mu.Lock()
		r.samples = append(r.samples[max(0, len(r.samples)+1-keptSamples):], s)
		r.mu.Unlock()
	}
}

func (r *Recorder) recentSamples() []Sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.samples)
}

// Samples returns the recent samples of all live nodes, added up, oldest first.
func (r *Recorder) Samples() []Sample {
	// Some node may be just about to take the latest.
	settled, sums := r.db.Now().Add(-Period/8), map[txn.Timestamp]Sample{}
	for _, s := range gather[Sample](r.db, methodSamples) {
		if sum := sums[s.End]; s.End <= settled {
			sum.End, sum.Uncertainty = s.End, max(sum.Uncertainty, s.Uncertainty)
			sum.add(&s.Totals, 1)
			sums[s.End] = sum
		}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b Sample) int { return cmp.Compare(a.End, b.End) })
}
