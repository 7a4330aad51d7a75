package regex

import (
	"slices"
	"unicode/utf8"
)

// matcher runs an automaton on one text. Once err is set, nothing more matches.
type matcher struct {
	*automaton
	text string
	poll func() error
	err  error
	work int
	// spans is the match so far.
	spans []int
	// lookarounds has, for each that was needed, the offsets at which its pattern matches.
	lookarounds map[*node]offsets
	// idle holds scratch space for runs, which nest.
	idle []*scratch
}

type offsets []uint64

func (o offsets) add(i int)      { o[i/64] |= 1 << (i % 64) }
func (o offsets) has(i int) bool { return o[i/64]>>(i%64)&1 != 0 }

// thread is a state that was reached, and the earliest offset from which it was.
type thread struct {
	state int32
	start int
}

type scratch struct {
	// visited holds the value of step when each state was last reached.
	visited       []uint64
	step          uint64
	live, waiting []thread
	stack         []int32
}

// pollEvery is how many steps of the automaton may pass between checks for a cancel.
const pollEvery = 1 << 16

func (m *matcher) spend(steps int) bool {
	if m.work += steps; m.work > pollEvery && m.err == nil {
		m.work, m.err = 0, m.poll()
	}
	return m.err == nil
}

// A walk is one pass of a node over the text, from one offset toward another.
type walk struct {
	node      *node
	from, to  int
	direction direction
	// anywhere lets a match start at every offset. skip lets the pass use what is known of the whole pattern.
	anywhere, skip bool
}

// run calls found at each offset where a match ends, with the earliest start that leads there.
// Only matches that start before the offset which it returns are followed further.
func (m *matcher) run(w walk, found func(start, end int) int) {
	s := &scratch{}
	if last := len(m.idle) - 1; last >= 0 {
		s, m.idle = m.idle[last], m.idle[:last]
	} else {
		s.visited = make([]uint64, len(m.states))
	}
	entry, exit, limit := w.node.entry, w.node.exit, unlimited
	if w.direction == backward {
		entry, exit = exit, entry
	}
	s.waiting = s.waiting[:0]
	for at := w.from; m.spend(1 + len(s.live)); {
		if w.skip && len(s.waiting) == 0 {
			for at < w.to && !m.opens[m.text[at]] {
				at++
			}
		}
		if at == w.from || w.anywhere {
			s.waiting = append(s.waiting, thread{entry, at})
		}
		s.step++
		s.live = s.live[:0]
		for _, t := range s.waiting {
			if t.start < limit && m.spread(s, t, exit, at, w.direction) {
				limit = found(t.start, at)
			}
		}
		if at == w.to {
			break
		}
		var r rune
		var width int
		if w.direction == forward {
			r, width = utf8.DecodeRuneInString(m.text[at:])
		} else {
			r, width = utf8.DecodeLastRuneInString(m.text[:at])
			width = -width
		}
		at, s.waiting = at+width, s.waiting[:0]
		for _, t := range s.live {
			for _, e := range m.states[t.state][w.direction] {
				if e.set != nil && t.start < limit && e.set.contains(r) {
					s.waiting = append(s.waiting, thread{e.to, t.start})
				}
			}
		}
		if len(s.waiting) == 0 && (!w.anywhere || at >= limit) {
			break
		}
	}
	m.idle = append(m.idle, s)
}

// spread makes live the states that t reaches without a character, and reports whether exit is newly among them.
func (m *matcher) spread(s *scratch, t thread, exit int32, at int, d direction) (done bool) {
	for s.stack = append(s.stack[:0], t.state); len(s.stack) > 0; {
		state := s.stack[len(s.stack)-1]
		if s.stack = s.stack[:len(s.stack)-1]; s.visited[state] == s.step {
			continue
		}
		if s.visited[state] = s.step; state == exit {
			done = true
			continue
		}
		s.live = append(s.live, thread{state, t.start})
		for _, e := range m.states[state][d] {
			if e.set == nil && (e.constraint == nil || m.holds(e.constraint, at)) {
				s.stack = append(s.stack, e.to)
			}
		}
	}
	return done
}

// search runs the whole pattern from an offset on.
func (m *matcher) search(root *node, from int, found func(start, end int) int) {
	m.run(walk{node: root, from: from, to: len(m.text), anywhere: !m.anchored, skip: !m.anchored}, found)
}

// reach returns, in rising order, the other ends of the matches of n that have one end at from.
func (m *matcher) reach(n *node, from, to int, d direction) (ends []int) {
	m.run(walk{node: n, from: from, to: to, direction: d}, func(_, end int) int {
		ends = append(ends, end)
		return unlimited
	})
	if d == backward {
		slices.Reverse(ends)
	}
	return ends
}

func (m *matcher) holds(c *node, at int) bool {
	switch c.test {
	case 'A', '^':
		return at == 0 || c.test == '^' && m.text[at-1] == '\n'
	case 'Z', '$':
		return at == len(m.text) || c.test == '$' && m.text[at] == '\n'
	case '=', '<':
		return m.lookaround(c).has(at)
	case '!', '~':
		return !m.lookaround(c).has(at)
	}
	last, _ := utf8.DecodeLastRuneInString(m.text[:at])
	next, _ := utf8.DecodeRuneInString(m.text[at:])
	before, after := m.has(isWord, last), m.has(isWord, next)
	if c.test == 'Y' {
		return before == after
	}
	return before != after && (c.test == 'y' || after == (c.test == 'm'))
}

// lookaround settles a constraint for the whole text in one pass: a lookahead by running backward.
func (m *matcher) lookaround(c *node) offsets {
	if known := m.lookarounds[c]; known != nil {
		return known
	}
	w, found := walk{node: c.parts[0], to: len(m.text), anywhere: true}, make(offsets, len(m.text)/64+1)
	if c.test == '=' || c.test == '!' {
		w.from, w.to, w.direction = w.to, 0, backward
	}
	m.run(w, func(_, end int) int { found.add(end); return unlimited })
	if m.lookarounds == nil {
		m.lookarounds = map[*node]offsets{}
	}
	m.lookarounds[c] = found
	return found
}
