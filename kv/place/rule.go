package place

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/internal/codec"
)

// Copies is how many voters a range has unless its rule says otherwise.
const Copies = 3

// A Rule is what a table asks of its ranges. The zero Rule is the default.
type Rule struct {
	Replicas, Readers int    // with a vote and without; zero Replicas means Copies
	Regions           string // where the voters may be, separated by commas; empty allows any
	LeaderRegion      string
}

// Code writes or reads r.
func (r *Rule) Code(c *codec.Coder) {
	codec.Uint(c, &r.Replicas)
	codec.Uint(c, &r.Readers)
	c.Text(&r.Regions)
	c.Text(&r.LeaderRegion)
}

// Voters returns how many voters a range should have.
func (r Rule) Voters() int { return cmp.Or(r.Replicas, Copies) }

// Admits reports whether a voter may be in a region.
func (r Rule) Admits(region string) bool {
	return r.Regions == "" || slices.Contains(strings.Split(r.Regions, ","), region)
}

// Leads reports whether the leader should be in a region.
func (r Rule) Leads(region string) bool { return r.LeaderRegion == "" || r.LeaderRegion == region }

// Region returns the region that a locality names, if any.
func Region(locality string) string {
	for tier := range strings.SplitSeq(locality, ",") {
		if region, ok := strings.CutPrefix(tier, "region="); ok {
			return region
		}
	}
	return ""
}

// Distance is zero within a locality. A difference in one tier outweighs any in the tiers below.
func Distance(a, b string) int {
	const widest, perTier = 1 << 24, 3
	if a == b {
		return 0
	}
	left, right, shared := strings.Split(a, ","), strings.Split(b, ","), 0
	for shared < min(len(left), len(right)) && left[shared] == right[shared] {
		shared++
	}
	return max(1, widest>>(perTier*shared))
}
