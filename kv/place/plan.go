package place

import (
	"cmp"
	"slices"
)

const (
	// slack is the share of the mean load by which a move must pay, so that ranges which grow do not shuttle.
	slack = 0.1
	// smallRange is the size below which size hardly counts.
	smallRange = 16 << 20
)

// A planner changes its picture as it goes, so that each change allows for those before it.
type planner struct {
	*layout
	unit                     float64 // the bytes that weigh as much as a replica
	loadMargin, leaderMargin float64
}

// A step returns where a range should be, or nil if it has nothing to change.
type step func(r *Range, voters []*node) (wanted []*node, leader *node)

// Plan returns up to limit changes, at most one for each range, the most urgent first.
func Plan(nodes []Node, ranges []Range, limit int) (changes []Change) {
	p := newPlanner(nodes, ranges)
	changed := make([]bool, len(ranges))
	for _, next := range []step{p.repair, p.evacuateLeader, p.balance, p.balanceLeader} {
		for i := range ranges {
			if len(changes) == limit {
				return changes
			}
			r := &ranges[i]
			voters, known := p.find(r.Voters)
			if changed[i] || !known || !slices.Contains(r.Voters, r.Leader) {
				continue
			}
			if wanted, leader := next(r, voters); wanted != nil {
				changes, changed[i] = append(changes, p.commit(i, r, voters, wanted, leader)), true
			}
		}
	}
	return changes
}

func newPlanner(nodes []Node, ranges []Range) *planner {
	p := &planner{layout: newLayout(nodes)}
	for _, r := range ranges {
		p.unit += float64(r.Bytes) / float64(len(ranges))
	}
	p.unit = max(p.unit, smallRange)
	total := 0.0
	for i, r := range ranges {
		voters, _ := p.find(r.Voters)
		for _, n := range voters {
			n.load += p.weight(&ranges[i])
			total += p.weight(&ranges[i])
			if n.ID == r.Leader {
				n.leaders++
			}
		}
	}
	for _, s := range p.sites {
		slices.SortFunc(s.up, byLoad)
	}
	up := float64(max(1, len(p.up)))
	p.loadMargin, p.leaderMargin = slack*total/up, slack*float64(len(ranges))/up
	return p
}

// weight makes the number of replicas and their size count equally.
func (p *planner) weight(r *Range) float64 { return 1 + float64(r.Bytes)/p.unit }

func (p *planner) commit(i int, r *Range, voters, wanted []*node, leader *node) Change {
	for _, n := range voters {
		n.carry(-p.weight(r))
	}
	for _, n := range wanted {
		n.carry(p.weight(r))
	}
	change := Change{Range: i, Voters: idsOf(wanted)}
	if leader != nil {
		p.nodes[r.Leader].leaders--
		leader.leaders++
		change.Leader = leader.ID
	}
	return change
}

// repair brings a range to Copies voters, on nodes that will stay.
func (p *planner) repair(r *Range, voters []*node) ([]*node, *node) {
	if len(voters) == Copies && !r.Learning && !slices.ContainsFunc(voters, func(n *node) bool { return n.Health >= Leaving }) {
		return nil, nil
	}
	wanted := voters
	for len(wanted) > Copies {
		wanted = without(wanted, worst(wanted))
	}
	if len(wanted) < Copies {
		if added := p.best(wanted); added != nil {
			wanted = append(slices.Clone(wanted), added)
		}
	} else if gone := worst(wanted); gone.Health >= Leaving {
		if added := p.best(without(wanted, gone)); added != nil {
			wanted = append(without(wanted, gone), added)
		}
	}
	if slices.Equal(wanted, voters) && !r.Learning {
		return nil, nil
	}
	return wanted, nil
}

// worst returns the voter that a range can best do without.
func worst(voters []*node) *node {
	return slices.MaxFunc(voters, func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.Health, b.Health), cmp.Compare(b.apart(voters), a.apart(voters)), byLoad(a, b))
	})
}

func allUp(nodes []*node) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool { return n.Health != Up })
}

// balance moves one replica, if that spreads the range wider or evens the load.
func (p *planner) balance(r *Range, voters []*node) (wanted []*node, _ *node) {
	if r.Pinned || len(voters) != Copies || !allUp(voters) {
		return nil, nil
	}
	bestSpread, bestRelief := 0, p.weight(r)+p.loadMargin
	for _, from := range voters {
		kept := without(voters, from)
		to := p.best(kept)
		spread, relief := to.apart(kept)-from.apart(kept), from.load-to.load
		if from.ID == r.Leader && r.InUse && spread == 0 {
			continue
		}
		if cmp.Or(cmp.Compare(spread, bestSpread), cmp.Compare(relief, bestRelief)) > 0 {
			wanted, bestSpread, bestRelief = append(kept, to), spread, relief
		}
	}
	return wanted, nil
}

// leastLeading returns the voter that is Up and leads least, or nil.
func leastLeading(voters []*node) (least *node) {
	for _, n := range voters {
		if n.Health == Up && (least == nil || n.leaders < least.leaders) {
			least = n
		}
	}
	return least
}

// evacuateLeader takes the leader from a leaving node that has to keep its replica.
func (p *planner) evacuateLeader(r *Range, voters []*node) ([]*node, *node) {
	if to := leastLeading(voters); to != nil && p.nodes[r.Leader].Health == Leaving {
		return voters, to
	}
	return nil, nil
}

func (p *planner) balanceLeader(r *Range, voters []*node) ([]*node, *node) {
	to := leastLeading(voters)
	if r.Pinned || r.InUse || to == nil || float64(p.nodes[r.Leader].leaders-to.leaders) <= 1+p.leaderMargin {
		return nil, nil
	}
	return voters, to
}
