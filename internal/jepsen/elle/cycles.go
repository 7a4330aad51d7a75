package elle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// A kind is a reason for one transaction to come before another. Kinds combine as sets.
type kind uint8

const (
	ww       kind = 1 << iota // the second appended after the first
	wr                        // the second read what the first appended
	rw                        // the first did not see what the second appended
	realTime                  // the first was acknowledged before the second began
)

type edge struct {
	from, to     int
	kind         kind
	key, element int
}

// A graph lists the edges that leave each vertex.
type graph [][]edge

func (g graph) add(e edge) {
	if e.from != e.to {
		g[e.from] = append(g[e.from], e)
	}
}

// addRealTime adds enough edges that one transaction reaches every other that it precedes.
func (c *checker) addRealTime() {
	var starts, ends []int
	for t, txn := range c.txns {
		if txn.Outcome != history.Fail {
			starts = append(starts, t)
		}
		if txn.Outcome == history.OK {
			ends = append(ends, t)
		}
	}
	slices.SortFunc(starts, func(a, b int) int { return cmp.Compare(c.txns[a].Start, c.txns[b].Start) })
	slices.SortFunc(ends, func(a, b int) int { return cmp.Compare(c.txns[a].End, c.txns[b].End) })
	var frontier []int // acknowledged, and preceding no other that is
	for _, t := range starts {
		for ; len(ends) > 0 && c.txns[ends[0]].Precedes(c.txns[t].Call); ends = ends[1:] {
			frontier = slices.DeleteFunc(frontier, func(f int) bool { return c.txns[f].Precedes(c.txns[ends[0]].Call) })
			frontier = append(frontier, ends[0])
		}
		for _, f := range frontier {
			c.graph.add(edge{from: f, to: t, kind: realTime})
		}
	}
}

// A rule forbids every cycle made of some kinds of edge, from some level up.
type rule struct {
	level history.Level
	kinds kind
	// apart exempts cycles with two rw edges in a row: those are what snapshot isolation allows.
	apart bool
}

var rules = []rule{
	{history.ReadCommitted, ww, false},
	{history.ReadCommitted, ww | wr, false},
	{history.RepeatableRead, ww | wr | rw, true},
	{history.Serializable, ww | wr | rw, false},
}

// under returns a graph whose cycles are those that r forbids. Transaction t becomes the vertices 2t,
// and 2t+1 for when it was reached by an rw edge that no other may follow.
func (g graph) under(r rule) graph {
	result := make(graph, 2*len(g))
	for _, edges := range g {
		for _, e := range edges {
			if e.kind&r.kinds == 0 {
				continue
			}
			e.from, e.to = 2*e.from, 2*e.to
			if r.apart && e.kind == rw {
				e.to++
			} else if r.apart {
				result.add(edge{e.from + 1, e.to, e.kind, e.key, e.element})
			}
			result.add(e)
		}
	}
	return result
}

// findCycles reports the shortest cycle of each component under each rule. Weaker rules go first, and
// a name is reported only from the first rule that yields it, so no cycle counts twice.
func (c *checker) findCycles() {
	for _, extra := range []kind{0, realTime} {
		for _, r := range rules {
			if c.level < r.level {
				continue
			}
			r.kinds |= extra
			g, known := c.graph.under(r), c.found
			for _, component := range g.components() {
				cycle := g.shortestCycle(component)
				name := classify(cycle)
				if !slices.ContainsFunc(known, func(a history.Anomaly) bool { return a.Name == name }) {
					c.found.Add(name, "%s", c.explain(cycle))
				}
			}
		}
	}
}

// components returns the strongly connected components that have a cycle, by Tarjan's algorithm.
func (g graph) components() [][]int {
	var (
		result [][]int
		stack  []int
		visit  func(v int)
	)
	low := make([]int, len(g)) // 0 if unvisited; else the least depth of the stack that it reaches
	visit = func(v int) {
		stack = append(stack, v)
		depth := len(stack)
		low[v] = depth
		for _, e := range g[v] {
			if low[e.to] == 0 {
				visit(e.to)
			}
			low[v] = min(low[v], low[e.to])
		}
		if low[v] < depth {
			return
		}
		component := stack[depth-1:]
		for _, member := range component {
			low[member] = len(g) + 1
		}
		if len(component) > 1 {
			result = append(result, slices.Clone(component))
		}
		stack = stack[:depth-1]
	}
	for v := range g {
		if low[v] == 0 {
			visit(v)
		}
	}
	return result
}

// maxStarts bounds the search for a short cycle. Any one start finds a cycle.
const maxStarts = 200

func (g graph) shortestCycle(component []int) []edge {
	inside := map[int]bool{}
	for _, v := range component {
		inside[v] = true
	}
	slices.Sort(component)
	var best []edge
	for _, start := range component[:min(len(component), maxStarts)] {
		if cycle := g.cycleThrough(start, inside); best == nil || len(cycle) < len(best) {
			best = cycle
		}
	}
	return best
}

func (g graph) cycleThrough(start int, inside map[int]bool) []edge {
	via := map[int]edge{}
	for queue := []int{start}; ; queue = queue[1:] {
		for _, e := range g[queue[0]] {
			if e.to == start {
				cycle := []edge{e}
				for ; e.from != start; cycle = append(cycle, e) {
					e = via[e.from]
				}
				slices.Reverse(cycle)
				return cycle
			}
			if _, seen := via[e.to]; !seen && inside[e.to] {
				via[e.to] = e
				queue = append(queue, e.to)
			}
		}
	}
}

// classify gives a cycle Elle's name for it.
func classify(cycle []edge) string {
	var kinds kind
	misses, adjacent := 0, false
	for i, e := range cycle {
		kinds |= e.kind
		if e.kind == rw {
			misses++
			adjacent = adjacent || cycle[(i+1)%len(cycle)].kind == rw
		}
	}
	name := "G0"
	switch {
	case adjacent:
		name = "G2-item"
	case misses > 1:
		name = "G-nonadjacent"
	case misses == 1:
		name = "G-single"
	case kinds&wr != 0:
		name = "G1c"
	}
	if kinds&realTime != 0 {
		name += "-realtime"
	}
	return name
}

// explain describes a cycle of a graph that under made.
func (c *checker) explain(cycle []edge) string {
	var lines []string
	for i := 0; i < len(cycle); i++ {
		e := cycle[i]
		for e.kind == realTime && i+1 < len(cycle) && cycle[i+1].kind == realTime {
			i++
		}
		from, to := c.txns[e.from/2].Call, c.txns[cycle[i].to/2].ID
		var reason string
		switch e.kind {
		case ww:
			reason = fmt.Sprintf("appended to key %d before T%d appended %d", e.key, to, e.element)
		case wr:
			reason = fmt.Sprintf("appended %d to key %d, which T%d read", e.element, e.key, to)
		case rw:
			reason = fmt.Sprintf("read key %d without the %d that T%d appended", e.key, e.element, to)
		case realTime:
			reason = fmt.Sprintf("ended before T%d began", to)
		}
		lines = append(lines, fmt.Sprintf("%v %s", from, reason))
	}
	return strings.Join(lines, "\n")
}
