package place

import (
	"cmp"
	"slices"
)

const (
	// slack is the share of the mean load by which a move must pay, so that ranges which grow do not shuttle.
	slack = 0.1
	// Below smallRange bytes, and lightLoad requests a second, size and load hardly count.
	smallRange, lightLoad = 16 << 20, 100
	// maxHeat bounds what load adds to a leader's weight, or one busy range would clear its node of all others.
	maxHeat = 3
)

// A planner changes its picture as it goes, so that each change allows for those before it.
type planner struct {
	*layout
	bytesUnit, loadUnit      float64 // what weighs as much as an empty, idle range
	loadMargin, leaderMargin float64
}

// A spot is where a range is, or should be.
type spot struct {
	voters, readers []*node
	leader          *node // nil if any will do
}

func (s spot) all() []*node { return slices.Concat(s.voters, s.readers) }

// A step returns where a range should be, and false if it has nothing to change.
type step func(r *Range, now spot) (spot, bool)

// Plan returns up to limit changes, at most one for each range, the most urgent first.
func Plan(nodes []Node, ranges []Range, limit int) (changes []Change) {
	p := newPlanner(nodes, ranges)
	open, spots := make([]bool, len(ranges)), make([]spot, len(ranges))
	for i := range ranges {
		spots[i], open[i] = p.spotOf(&ranges[i])
	}
	for _, next := range []step{p.repair, p.repairLeader, p.balance(false), p.balance(true), p.balanceLeader} {
		for i := range ranges {
			if len(changes) == limit {
				return changes
			}
			if !open[i] {
				continue
			}
			if wanted, ok := next(&ranges[i], spots[i]); ok {
				changes, open[i] = append(changes, p.commit(i, &ranges[i], spots[i], wanted)), false
			}
		}
	}
	return changes
}

// spotOf reports false for a range that has no leader, or is on a node that is not known yet.
func (p *planner) spotOf(r *Range) (spot, bool) {
	voters, votersKnown := p.find(r.Voters)
	readers, readersKnown := p.find(r.Readers)
	return spot{voters, readers, p.nodes[r.Leader]}, votersKnown && readersKnown && slices.Contains(r.Voters, r.Leader)
}

func newPlanner(nodes []Node, ranges []Range) *planner {
	p := &planner{layout: newLayout(nodes)}
	for i := range ranges {
		p.bytesUnit += float64(ranges[i].Bytes) / float64(len(ranges))
		p.loadUnit += float64(ranges[i].Load) / float64(len(ranges))
	}
	p.bytesUnit, p.loadUnit = max(p.bytesUnit, smallRange), max(p.loadUnit, lightLoad)
	share := slack / float64(max(1, len(p.up)))
	for i := range ranges {
		r := &ranges[i]
		now, _ := p.spotOf(r)
		for _, n := range now.all() {
			n.load += p.weight(r)
			p.loadMargin += share * p.weight(r)
		}
		if now.leader != nil {
			now.leader.leading += p.leaderWeight(r)
			p.leaderMargin += share * p.leaderWeight(r)
		}
	}
	for _, s := range p.sites {
		slices.SortFunc(s.up, byLoad)
	}
	return p
}

// weight makes the number of replicas and their size count equally. Load counts for less, as a follower bears little of it.
func (p *planner) weight(r *Range) float64 {
	return 1 + float64(r.Bytes)/p.bytesUnit + min(1, float64(r.Load)/p.loadUnit)
}

func (p *planner) leaderWeight(r *Range) float64 { return 1 + min(maxHeat, float64(r.Load)/p.loadUnit) }

func (p *planner) commit(i int, r *Range, now, wanted spot) Change {
	for _, n := range now.all() {
		n.carry(-p.weight(r))
	}
	for _, n := range wanted.all() {
		n.carry(p.weight(r))
	}
	change := Change{Range: i, Voters: idsOf(wanted.voters), Readers: idsOf(wanted.readers)}
	if wanted.leader != nil {
		now.leader.leading -= p.leaderWeight(r)
		wanted.leader.leading += p.leaderWeight(r)
		change.Leader = wanted.leader.ID
	}
	return change
}

// repair brings a range to the replicas that its rule asks for, on nodes that will stay.
func (p *planner) repair(r *Range, now spot) (spot, bool) {
	wanted := spot{voters: p.repairVoters(r.Rule, now.voters)}
	for _, n := range now.readers {
		if n.Health < Leaving && !slices.Contains(wanted.voters, n) {
			wanted.readers = append(wanted.readers, n)
		}
	}
	for len(wanted.readers) > r.Rule.Readers {
		wanted.readers = without(wanted.readers, worst(Rule{}, wanted.readers))
	}
	if len(wanted.readers) < r.Rule.Readers && slices.Equal(wanted.voters, now.voters) {
		if added := p.best(wanted.all(), nil, Rule{}); added != nil {
			wanted.readers = append(wanted.readers, added)
		}
	}
	return wanted, !slices.Equal(wanted.voters, now.voters) || !slices.Equal(wanted.readers, now.readers)
}

func (p *planner) repairVoters(rule Rule, voters []*node) []*node {
	for len(voters) > rule.Voters() {
		voters = without(voters, worst(rule, voters))
	}
	kept, mustLead := voters, false
	if len(voters) == rule.Voters() {
		gone := worst(rule, voters)
		if mustLead = !unfit(rule, gone); mustLead && canLead(rule, voters) {
			return voters
		}
		kept = without(voters, gone)
	}
	if added := p.best(kept, nil, rule); added != nil && (!mustLead || rule.Leads(added.site.region)) {
		return append(slices.Clone(kept), added)
	}
	return voters
}

func unfit(rule Rule, n *node) bool { return n.Health >= Leaving || !rule.Admits(n.site.region) }

// canLead reports whether one of the voters is in the leader's region.
func canLead(rule Rule, voters []*node) bool {
	return rule.LeaderRegion == "" || slices.ContainsFunc(voters, func(n *node) bool { return rule.Leads(n.site.region) })
}

func rank(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// worst returns the replica that a range can best do without.
func worst(rule Rule, replicas []*node) *node {
	spare := func(n *node) bool { return rule.LeaderRegion == "" || canLead(rule, without(replicas, n)) }
	return slices.MaxFunc(replicas, func(a, b *node) int {
		return cmp.Or(rank(unfit(rule, a))-rank(unfit(rule, b)), cmp.Compare(a.Health, b.Health), rank(spare(a))-rank(spare(b)),
			cmp.Compare(b.apart(replicas), a.apart(replicas)), byLoad(a, b))
	})
}

func allUp(nodes []*node) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool { return n.Health != Up })
}

// balance moves one replica, if that spreads the range wider or evens the load. Taking
// a leader away from its users is left to a second pass, and must pay twice the margin.
func (p *planner) balance(inUse bool) step {
	return func(r *Range, now spot) (wanted spot, found bool) {
		if r.Pinned || inUse && !r.InUse || len(now.voters) != r.Rule.Voters() || !allUp(now.voters) || !allUp(now.readers) {
			return now, false
		}
		bestSpread, bestRelief := 0, p.weight(r)+p.loadMargin*float64(1+rank(inUse))
		better := func(from, to *node, kept []*node) bool {
			if to == nil {
				return false
			}
			spread, relief := to.apart(kept)-from.apart(kept), from.load-to.load
			if from == now.leader && r.InUse && !inUse && spread == 0 || cmp.Or(cmp.Compare(spread, bestSpread), cmp.Compare(relief, bestRelief)) <= 0 {
				return false
			}
			bestSpread, bestRelief, found = spread, relief, true
			return true
		}
		for _, from := range now.voters {
			kept := without(now.voters, from)
			if to := p.best(kept, now.readers, r.Rule); better(from, to, kept) {
				wanted = spot{voters: append(kept, to), readers: now.readers}
			}
		}
		for _, from := range now.readers {
			kept := without(now.all(), from)
			if to := p.best(kept, nil, Rule{}); better(from, to, kept) {
				wanted = spot{voters: now.voters, readers: append(without(now.readers, from), to)}
			}
		}
		return wanted, found
	}
}

// bestLeader returns the voter that is Up and leads least, in the leader's region if it can. It may be nil.
func bestLeader(rule Rule, voters []*node) (best *node) {
	for _, n := range voters {
		if n.Health == Up && (best == nil ||
			cmp.Or(rank(rule.Leads(best.site.region))-rank(rule.Leads(n.site.region)), cmp.Compare(n.leading, best.leading)) < 0) {
			best = n
		}
	}
	return best
}

// repairLeader takes the leader from a leaving node that has to keep its replica, and to the region that its rule names.
func (p *planner) repairLeader(r *Range, now spot) (spot, bool) {
	from, to := now.leader, bestLeader(r.Rule, now.voters)
	now.leader = to
	return now, to != nil && (from.Health == Leaving || !r.Rule.Leads(from.site.region) && r.Rule.Leads(to.site.region))
}

func (p *planner) balanceLeader(r *Range, now spot) (spot, bool) {
	from, to := now.leader, bestLeader(r.Rule, now.voters)
	now.leader = to
	return now, !r.Pinned && !r.InUse && to != nil && from.leading-to.leading > p.leaderWeight(r)+p.leaderMargin
}
