package place

import (
	"bytes"
	"slices"
)

// mergeShare is the part of the greatest size that a merge may make, which keeps it well away from a split.
const mergeShare = 4

// Merges returns up to limit indexes of ranges that should each take in the next. The ranges adjoin, in key order.
func Merges(nodes []Node, ranges []Range, maxBytes int64, limit int) (lefts []int) {
	l := newLayout(nodes)
	idle := func(r *Range) bool {
		replicas, known := l.find(slices.Concat(r.Voters, r.Readers))
		return r.Cold && !r.Pinned && known && allUp(replicas)
	}
	for i := 0; i+1 < len(ranges) && len(lefts) < limit; i++ {
		left, right := &ranges[i], &ranges[i+1]
		if !right.Kept && left.Rule == right.Rule && left.Bytes+right.Bytes <= maxBytes/mergeShare && idle(left) && idle(right) {
			lefts = append(lefts, i)
			i++
		}
	}
	return lefts
}

// A Touch is the least and the greatest key of one request.
type Touch struct {
	First, Last []byte
	Commits     bool
}

// Cut returns a key at which splitting a range would spread the requests that were sampled, in order of
// time, or nil. It would not if they crowd at one key, or move on through the keys, or if over a tenth
// of the commits would then need both halves.
func Cut(touches []Touch) (key []byte) {
	const leastSample, candidates = 64, 16
	if len(touches) < leastSample {
		return nil
	}
	sorted := slices.SortedFunc(slices.Values(touches), func(a, b Touch) int { return bytes.Compare(a.First, b.First) })
	best := 0.25 // the least share that the lighter half must get
	for i := range candidates {
		cut, commits, divided := sorted[len(sorted)/4+len(sorted)/2*i/candidates].First, 0, 0
		for _, t := range touches {
			commits += rank(t.Commits)
			divided += rank(t.Commits && bytes.Compare(t.First, cut) < 0 && bytes.Compare(t.Last, cut) >= 0)
		}
		half := len(touches) / 2
		if share := min(lighterShare(touches[:half], cut), lighterShare(touches[half:], cut)); share > best && 10*divided <= commits {
			key, best = cut, share
		}
	}
	return key
}

func lighterShare(touches []Touch, cut []byte) float64 {
	before := 0
	for _, t := range touches {
		before += rank(bytes.Compare(t.First, cut) < 0)
	}
	return float64(min(before, len(touches)-before)) / float64(len(touches))
}
