// Package place decides where replicas and leaders belong. It is pure: a picture of
// the cluster goes in, and changes come out.
//
// Invariants:
//   - 1: a change never leaves a range with fewer voters than it has, up to Copies.
//   - 2: only a node that is Up gains a replica or a leader.
//   - 3: a change that repairs nothing either spreads a range over more localities, or
//     spreads it as well and evens the load by a margin. So a still cluster settles.
package place

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/internal/rpc"
)

// Copies is how many voters a range should have.
const Copies = 3

// Health says what a node can be given.
type Health uint8

// The states of a node, best first.
const (
	Up      Health = iota
	Silent         // down, and expected back: it keeps what it has
	Leaving        // running, and to be emptied
	Lost           // down, and to be replaced
)

// A Node is a place for replicas.
type Node struct {
	ID       rpc.NodeID
	Locality string // tiers from the widest down, separated by commas
	Health   Health
}

// A Range is what its leader reports.
type Range struct {
	Voters []rpc.NodeID
	Leader rpc.NodeID // zero if it has none
	Bytes  int64
	// Learning says that it has a replica without a vote, as a move that was cut short leaves.
	Learning bool
	// Pinned says that it was placed by hand, and moves only for repair. InUse says that of its leader alone.
	Pinned, InUse bool
}

// A Change says where the range with the given index should be.
type Change struct {
	Range  int
	Voters []rpc.NodeID
	Leader rpc.NodeID // zero if any will do
}

type node struct {
	Node
	site    *site
	load    float64
	leaders int
}

// A site is the nodes of one locality.
type site struct {
	index    int
	distance []int   // to each site
	up       []*node // by rising load
}

// A layout is the nodes, with what they hold.
type layout struct {
	nodes map[rpc.NodeID]*node
	sites []*site
	up    []*node
}

func newLayout(nodes []Node) *layout {
	l := &layout{nodes: map[rpc.NodeID]*node{}}
	var localities []string
	for _, given := range nodes {
		i := slices.Index(localities, given.Locality)
		if i < 0 {
			i, localities = len(localities), append(localities, given.Locality)
			l.sites = append(l.sites, &site{index: i})
		}
		n := &node{Node: given, site: l.sites[i]}
		if l.nodes[n.ID] = n; n.Health == Up {
			n.site.up, l.up = append(n.site.up, n), append(l.up, n)
		}
	}
	for i, s := range l.sites {
		for _, other := range localities {
			s.distance = append(s.distance, distance(localities[i], other))
		}
	}
	return l
}

// distance is zero within a locality. A difference in one tier outweighs any in the tiers below.
func distance(a, b string) int {
	const widest, perTier = 1 << 24, 2
	if a == b {
		return 0
	}
	left, right, shared := strings.Split(a, ","), strings.Split(b, ","), 0
	for shared < min(len(left), len(right)) && left[shared] == right[shared] {
		shared++
	}
	return max(1, widest>>(perTier*shared))
}

// find returns the nodes with the given ids, or false if one is unknown.
func (l *layout) find(ids []rpc.NodeID) ([]*node, bool) {
	nodes := make([]*node, len(ids))
	for i, id := range ids {
		if nodes[i] = l.nodes[id]; nodes[i] == nil {
			return nil, false
		}
	}
	return nodes, true
}

func idsOf(nodes []*node) []rpc.NodeID {
	ids := make([]rpc.NodeID, len(nodes))
	for i, n := range nodes {
		ids[i] = n.ID
	}
	return ids
}

func byLoad(a, b *node) int { return cmp.Or(cmp.Compare(a.load, b.load), cmp.Compare(a.ID, b.ID)) }

func (n *node) carry(weight float64) {
	n.load += weight
	slices.SortFunc(n.site.up, byLoad)
}

// apart is how far n is from the others.
func (n *node) apart(others []*node) (sum int) {
	for _, other := range others {
		sum += n.site.distance[other.site.index]
	}
	return sum
}

func without(nodes []*node, n *node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(other *node) bool { return other == n })
}

// best returns the node to put beside kept: the farthest from them, and then the least loaded. It may be nil.
func (l *layout) best(kept []*node) (best *node) {
	for _, s := range l.sites {
		i := slices.IndexFunc(s.up, func(n *node) bool { return !slices.Contains(kept, n) })
		if i < 0 {
			continue
		}
		if n := s.up[i]; best == nil || cmp.Or(cmp.Compare(best.apart(kept), n.apart(kept)), byLoad(n, best)) < 0 {
			best = n
		}
	}
	return best
}

// Scatter places ranges so that their leaders, and then their replicas, are even over the nodes
// that are Up. It returns a change for each, and keeps a replica where that is as good as any.
func Scatter(nodes []Node, ranges []Range) []Change {
	l := newLayout(nodes)
	if len(l.up) == 0 {
		return nil
	}
	changes := make([]Change, len(ranges))
	for i, r := range ranges {
		elsewhere := func(n *node) int {
			if slices.Contains(r.Voters, n.ID) {
				return 0
			}
			return 1
		}
		leader := slices.MinFunc(l.up, func(a, b *node) int {
			return cmp.Or(cmp.Compare(a.leaders, b.leaders), cmp.Compare(elsewhere(a), elsewhere(b)), byLoad(a, b))
		})
		leader.leaders++
		chosen := []*node{leader}
		for len(chosen) < min(Copies, len(l.up)) {
			rest := slices.DeleteFunc(slices.Clone(l.up), func(n *node) bool { return slices.Contains(chosen, n) })
			chosen = append(chosen, slices.MinFunc(rest, func(a, b *node) int {
				return cmp.Or(cmp.Compare(b.apart(chosen), a.apart(chosen)), cmp.Compare(a.load, b.load), cmp.Compare(elsewhere(a), elsewhere(b)))
			}))
		}
		for _, n := range chosen {
			n.load++
		}
		voters := idsOf(chosen)
		for _, id := range r.Voters {
			if len(voters) < Copies && !slices.Contains(voters, id) {
				voters = append(voters, id)
			}
		}
		changes[i] = Change{Range: i, Voters: voters, Leader: leader.ID}
	}
	return changes
}
