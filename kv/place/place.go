// Package place decides where replicas and leaders belong, and where ranges begin. It is
// pure: a picture of the cluster goes in, and changes come out.
//
// Invariants:
//   - 1: a change never leaves a range with fewer voters than it has, up to what its rule asks for.
//   - 2: only a node that is Up gains a replica or a leader.
//   - 3: a change that repairs nothing either spreads a range over more localities, or
//     spreads it as well and evens the load by a margin. So a still cluster settles.
package place

import (
	"cmp"
	"slices"

	"github.com/spandreldb/spandrel/internal/rpc"
)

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
	// Readers have no vote. Those that the rule does not ask for were left by a move that was cut short.
	Voters, Readers []rpc.NodeID
	Leader          rpc.NodeID // zero if it has none
	Rule            Rule
	Bytes           int64
	Load            int // requests a second
	// Pinned says that it was placed by hand or has just moved, and moves only for repair.
	// InUse says that its leader is where its users are.
	Pinned, InUse bool
	// Cold says that it has been nearly idle for a while, and Kept that its start was chosen by hand.
	Cold, Kept bool
}

// A Change says where the range with the given index should be.
type Change struct {
	Range           int
	Voters, Readers []rpc.NodeID
	Leader          rpc.NodeID // zero if any will do
}

type node struct {
	Node
	site          *site
	load, leading float64 // the weights of its replicas and of its leaders
}

// A site is the nodes of one locality.
type site struct {
	index    int
	region   string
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
			l.sites = append(l.sites, &site{index: i, region: Region(given.Locality)})
		}
		n := &node{Node: given, site: l.sites[i]}
		if l.nodes[n.ID] = n; n.Health == Up {
			n.site.up, l.up = append(n.site.up, n), append(l.up, n)
		}
	}
	for i, s := range l.sites {
		for _, other := range localities {
			s.distance = append(s.distance, Distance(localities[i], other))
		}
	}
	return l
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

// best returns the node to put beside kept: in the leader's region if none of them is,
// the farthest from them, and then the least loaded. It may be nil.
func (l *layout) best(kept, taken []*node, rule Rule) (best *node) {
	led := canLead(rule, kept)
	needed := func(n *node) int { return rank(!led && rule.Leads(n.site.region)) }
	for _, s := range l.sites {
		i := slices.IndexFunc(s.up, func(n *node) bool { return !slices.Contains(kept, n) && !slices.Contains(taken, n) })
		if i < 0 || !rule.Admits(s.region) {
			continue
		}
		if n := s.up[i]; best == nil || cmp.Or(needed(best)-needed(n), cmp.Compare(best.apart(kept), n.apart(kept)), byLoad(n, best)) < 0 {
			best = n
		}
	}
	return best
}

// Scatter places ranges so that their leaders, and then their voters, are even over the nodes that are Up
// and that their rules admit. It keeps a replica where that is as good as any.
func Scatter(nodes []Node, ranges []Range) (changes []Change) {
	l := newLayout(nodes)
	for i, r := range ranges {
		open := slices.DeleteFunc(slices.Clone(l.up), func(n *node) bool { return !r.Rule.Admits(n.site.region) })
		if len(open) == 0 {
			continue
		}
		elsewhere := func(n *node) int { return rank(!slices.Contains(r.Voters, n.ID)) }
		leader := slices.MinFunc(open, func(a, b *node) int {
			return cmp.Or(rank(r.Rule.Leads(b.site.region))-rank(r.Rule.Leads(a.site.region)),
				cmp.Compare(a.leading, b.leading), elsewhere(a)-elsewhere(b), byLoad(a, b))
		})
		leader.leading++
		chosen := []*node{leader}
		for open = without(open, leader); len(chosen) < r.Rule.Voters() && len(open) > 0; {
			next := slices.MinFunc(open, func(a, b *node) int {
				return cmp.Or(cmp.Compare(b.apart(chosen), a.apart(chosen)), cmp.Compare(a.load, b.load), elsewhere(a)-elsewhere(b))
			})
			chosen, open = append(chosen, next), without(open, next)
		}
		for _, n := range chosen {
			n.load++
		}
		voters := idsOf(chosen)
		for _, id := range r.Voters {
			if len(voters) < r.Rule.Voters() && !slices.Contains(voters, id) {
				voters = append(voters, id)
			}
		}
		readers := slices.DeleteFunc(slices.Clone(r.Readers), func(id rpc.NodeID) bool { return slices.Contains(voters, id) })
		changes = append(changes, Change{Range: i, Voters: voters, Readers: readers[:min(len(readers), r.Rule.Readers)], Leader: leader.ID})
	}
	return changes
}
