// Package nemesis draws a schedule of faults from a seed and inflicts it on a local cluster.
//
// Faults run in lanes, all at once: processes and links, clocks, ranges, chores and members. Within a
// lane they never overlap, and each is healed before the next. So a majority of nodes is affected only by a fault that
// says so. The seed fixes the schedule, not the interleaving that results.
package nemesis

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// A Lane is a series of faults that do not overlap.
type Lane int

const (
	Outages Lane = iota // of processes and links
	Clocks
	Ranges
	Chores
	Members
	lanes
)

// A Fault is one entry of a schedule. Running it fills in the real times and the Detail.
type Fault struct {
	Kind       *Kind
	Nodes      []int // numbered from 1
	Start, End time.Duration
	Detail     string

	seed uint64 // for its own choices
}

func (f Fault) String() string {
	text := fmt.Sprintf("%s %v", f.Kind.Name, f.Nodes)
	if f.Detail != "" {
		text += ": " + f.Detail
	}
	return text
}

// Schedule draws faults of the given kinds that start within duration and last up to longest each.
// A lane goes through all its kinds, shuffled, before it repeats one.
func Schedule(seed uint64, kinds []*Kind, nodes int, duration, longest time.Duration) []Fault {
	var faults []Fault
	for lane := range lanes {
		rng := rand.New(rand.NewPCG(seed, uint64(lane)))
		between := func(low, high time.Duration) time.Duration { return low + time.Duration(rng.Int64N(int64(high-low)+1)) }
		own := slices.DeleteFunc(slices.Clone(kinds), func(k *Kind) bool { return k.Lane != lane })
		for i, at := 0, between(longest/8, longest/4); len(own) > 0 && at < duration; i++ {
			if i%len(own) == 0 {
				rng.Shuffle(len(own), func(a, b int) { own[a], own[b] = own[b], own[a] })
			}
			f := Fault{Kind: own[i%len(own)], Start: at, End: min(at+between(longest/4, longest), duration), seed: rng.Uint64()}
			for _, n := range rng.Perm(nodes)[:f.Kind.victims(nodes, rng)] {
				f.Nodes = append(f.Nodes, n+1)
			}
			faults = append(faults, f)
			at = f.End + between(longest/4, longest/2)
		}
	}
	sortByStart(faults)
	return faults
}

func sortByStart(faults []Fault) {
	slices.SortStableFunc(faults, func(a, b Fault) int { return cmp.Compare(a.Start, b.Start) })
}
