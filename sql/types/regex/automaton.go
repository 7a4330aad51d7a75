package regex

import "unicode/utf8"

const maxStates = 300000

type direction uint8

const (
	forward direction = iota
	backward
)

// edge takes a character of set, or else none if the constraint holds or there is no constraint.
type edge struct {
	to         int32
	set        *charSet
	constraint *node
}

// automaton is nondeterministic. It keeps each edge at both its ends, so that it can run backward.
type automaton struct {
	letters
	states [][2][]edge
	groups []*node
	// opens has the bytes with which a match can begin. anchored says that it can begin only with the text.
	opens    [256]bool
	anchored bool
}

func (a *automaton) newState() int32 {
	a.states = append(a.states, [2][]edge{})
	return int32(len(a.states) - 1)
}

func (a *automaton) connect(from int32, e edge) {
	to := e.to
	a.states[from][forward] = append(a.states[from][forward], e)
	e.to = from
	a.states[to][backward] = append(a.states[to][backward], e)
}

func (a *automaton) build(root *node) {
	a.isolate(root)
	a.anchored = true
	a.survey(root.entry, root.exit, map[int32]bool{})
	a.surveyAnchors(root.entry, root.exit, map[int32]bool{})
}

// survey fills in opens.
func (a *automaton) survey(state, exit int32, seen map[int32]bool) {
	if seen[state] {
		return
	}
	seen[state] = true
	for c := range a.opens {
		a.opens[c] = a.opens[c] || state == exit || c >= utf8.RuneSelf
	}
	for _, e := range a.states[state][forward] {
		if e.set == nil {
			a.survey(e.to, exit, seen)
			continue
		}
		for c := range rune(utf8.RuneSelf) {
			a.opens[c] = a.opens[c] || e.set.contains(c)
		}
	}
}

func (a *automaton) surveyAnchors(state, exit int32, seen map[int32]bool) {
	if a.anchored = a.anchored && state != exit; seen[state] {
		return
	}
	seen[state] = true
	for _, e := range a.states[state][forward] {
		if e.set != nil {
			a.anchored = false
		} else if e.constraint == nil || e.constraint.test != 'A' {
			a.surveyAnchors(e.to, exit, seen)
		}
	}
}

// isolate gives n states of its own at both ends, between which it can be run alone.
func (a *automaton) isolate(n *node) {
	n.entry, n.exit = a.newState(), a.newState()
	a.link(n, n.entry, n.exit, false)
}

// link adds the paths for n between two states. It adds no edge into from or out of to.
// A loose copy stands in for a back-reference, whose text need not meet the group's constraints.
func (a *automaton) link(n *node, from, to int32, loose bool) {
	if len(a.states) > maxStates {
		return
	}
	part := func(p *node, from, to int32) {
		if loose || !n.divisible() {
			a.link(p, from, to, loose)
			return
		}
		a.isolate(p)
		a.connect(from, edge{to: p.entry})
		a.connect(p.exit, edge{to: to})
	}
	switch n.op {
	case opCharacter:
		a.connect(from, edge{to: to, set: n.set})
	case opConstraint:
		if loose {
			n = nil
		} else if len(n.parts) > 0 {
			a.isolate(n.parts[0])
		}
		a.connect(from, edge{to: to, constraint: n})
	case opChoice:
		for _, p := range n.parts {
			// Every branch counts against the limit, though it may need no state.
			a.newState()
			part(p, from, to)
		}
	case opRepeat:
		a.repeat(n, from, to, func(from, to int32) { part(n.parts[0], from, to) })
	case opReference:
		a.repeat(n, from, to, func(from, to int32) { a.link(a.groups[n.group-1], from, to, true) })
	default:
		if len(n.parts) == 0 {
			a.connect(from, edge{to: to})
		}
		for i, p := range n.parts {
			next := to
			if i+1 < len(n.parts) {
				next = a.newState()
			}
			part(p, from, next)
			from = next
		}
	}
}

func (a *automaton) repeat(n *node, from, to int32, round func(from, to int32)) {
	for i := 0; i < n.max; i++ {
		if i >= n.min {
			a.connect(from, edge{to: to})
		}
		next := a.newState()
		if n.max == unlimited && i+1 >= n.min {
			again := a.newState()
			a.connect(from, edge{to: again})
			a.connect(next, edge{to: again})
			round(again, next)
			from = next
			break
		}
		round(from, next)
		from = next
	}
	a.connect(from, edge{to: to})
}
