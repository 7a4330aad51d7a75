package regex

import (
	"slices"
	"unicode/utf8"
)

// inOrder puts rising offsets in the order in which a preference tries them.
func inOrder(p preference, ends []int) []int {
	if p != shorter {
		slices.Reverse(ends)
	}
	return ends
}

// divide sets the groups within n, for a piece of text that the automaton accepts for it.
// It fails only if a back-reference does.
func (m *matcher) divide(n *node, from, to int) bool {
	switch {
	case !m.spend(1):
		return false
	case !n.divisible():
		return true
	case n.op == opGroup:
		if !m.divide(n.parts[0], from, to) {
			return false
		}
		m.spans[2*n.group], m.spans[2*n.group+1] = from, to
		return true
	case n.op == opReference:
		return m.repeats(n, m.text[from:to])
	case n.op == opRepeat:
		return n.min == 0 && from == to && n.parts[0].prefers == shorter || m.divideRounds(n, from, to) || n.min == 0 && from == to
	case n.op == opChoice:
		return slices.ContainsFunc(n.parts, func(branch *node) bool {
			return slices.Contains(m.reach(branch, from, to, forward), to) && (m.divide(branch, from, to) || m.forget(branch))
		})
	}
	left, right := n.parts[0], n.parts[1]
	starts := m.reach(right, to, from, backward)
	return slices.ContainsFunc(inOrder(left.prefers, m.reach(left, from, to, forward)), func(middle int) bool {
		_, meet := slices.BinarySearch(starts, middle)
		return meet && (m.divide(left, from, middle) && m.divide(right, middle, to) || m.forget(n))
	})
}

// forget unsets the groups within n, and returns false.
func (m *matcher) forget(n *node) bool {
	if n.op == opGroup {
		m.spans[2*n.group], m.spans[2*n.group+1] = -1, -1
	}
	for _, part := range n.parts {
		if part.captures {
			m.forget(part)
		}
	}
	return false
}

// repeats reports whether s is a group's text as many times over as a back-reference allows.
func (m *matcher) repeats(n *node, s string) bool {
	start, end := m.spans[2*n.group], m.spans[2*n.group+1]
	if start < 0 || start == end {
		return start >= 0 && s == ""
	}
	count := 0
	for ; s != ""; count++ {
		for _, want := range m.text[start:end] {
			r, width := utf8.DecodeRuneInString(s)
			if s = s[width:]; width == 0 || m.lower(r) != m.lower(want) {
				return false
			}
		}
		m.spend(end - start)
	}
	return count >= n.min && count <= n.max
}

// divideRounds cuts a piece of text into one or more rounds of a repetition, each as long or as
// short as the repeated pattern prefers. The groups are those of the last.
func (m *matcher) divideRounds(n *node, from, to int) bool {
	// A stage is an offset at which so many rounds are done. Counts that no bound tells apart are equal.
	type stage struct{ at, done int }
	type attempt struct {
		stage
		ends []int
	}
	body, least, tried := n.parts[0], max(n.min, 1), map[stage]bool{}
	begin := func(s stage) attempt { return attempt{s, inOrder(body.prefers, m.reach(body, s.at, to, forward))} }
	fits := func(from, to int) bool { return m.forget(body) || m.divide(body, from, to) }
	for path := []attempt{begin(stage{at: from})}; len(path) > 0 && m.err == nil; {
		top := &path[len(path)-1]
		if len(top.ends) == 0 {
			tried[top.stage], path = true, path[:len(path)-1]
			continue
		}
		at, next := top.at, stage{top.ends[0], top.done + 1}
		if top.ends = top.ends[1:]; next.at == to && next.done >= least {
			if fits(at, to) {
				return true
			}
			continue
		}
		// An empty round is only for making up the least count.
		needless := next.at == at && least-next.done < max(to-at, 1)
		if n.max == unlimited {
			next.done = min(next.done, least)
		}
		if needless || next.done >= n.max || tried[next] || body.refers && !fits(at, next.at) {
			continue
		}
		if len(top.ends) == 0 {
			// Nothing is left to come back to, so a long text needs no long path.
			if len(path) > 1 {
				tried[top.stage] = true
			}
			path = path[:len(path)-1]
		}
		path = append(path, begin(next))
	}
	return m.forget(body)
}
