// Package regex runs PostgreSQL's advanced regular expressions.
//
// Neither the standard library nor a backtracking engine gives PostgreSQL's answers: there a whole
// match is the longest or the shortest at the first position that has one, and only then is it
// divided among the groups, from left to right, each by its own preference.
//
// So an automaton finds the match, in time linear in the text, and parts of the same automaton find
// where its groups meet. It takes a back-reference for the pattern of its group, which matches too
// much, and the division tells whether the texts are equal. Only that can take exponential time.
package regex

import (
	"iter"
	"math"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Regex is a compiled pattern. It is safe for concurrent use.
type Regex struct {
	automaton
	root     *node
	matchers sync.Pool
}

func invalid(reason string) error {
	return pgerr.New(pgerr.InvalidRegularExpression, "invalid regular expression: %s", reason)
}

var errTooComplex = invalid("regular expression is too complex")

// Compile reads a pattern, with flags such as "in". With ascii set, no other characters have a class or a case.
func Compile(pattern, flags string, ascii bool) (*Regex, error) {
	p := parser{rest: pattern, letters: letters{ascii: ascii}}
	root := p.document(flags)
	if p.err != nil {
		return nil, p.err
	}
	re := &Regex{root: root, automaton: automaton{groups: p.groups, letters: p.letters}}
	if re.build(root); len(re.states) > maxStates {
		return nil, errTooComplex
	}
	re.matchers.New = func() any { return &matcher{automaton: &re.automaton} }
	return re, nil
}

// Groups returns the number of capturing groups.
func (re *Regex) Groups() int { return len(re.groups) }

func (re *Regex) open(s string, poll func() error) *matcher {
	m := re.matchers.Get().(*matcher)
	m.text, m.poll, m.err = s, poll, nil
	return m
}

func (re *Regex) close(m *matcher) {
	m.text, m.poll, m.lookarounds = "", nil, nil
	re.matchers.Put(m)
}

// Matches reports whether s contains a match. An error from poll stops the search.
func (re *Regex) Matches(s string, poll func() error) (bool, error) {
	m := re.open(s, poll)
	defer re.close(m)
	if re.root.refers {
		return m.find(re.root, 0) != nil, m.err
	}
	found := false
	m.search(re.root, 0, func(int, int) int { found = true; return 0 })
	return found, m.err
}

// All yields the matches in s from a byte offset on. Each has a pair of offsets for the whole and
// for each group, or -1 for a group that took no part.
func (re *Regex) All(s string, from int, poll func() error) iter.Seq2[[]int, error] {
	return func(yield func([]int, error) bool) {
		m := re.open(s, poll)
		defer re.close(m)
		for at := from; at <= len(s); {
			match := m.find(re.root, at)
			if match == nil && m.err == nil || !yield(match, m.err) || m.err != nil {
				return
			}
			if at = match[1]; match[0] == at {
				at = m.after(at)
			}
		}
	}
}

func (m *matcher) after(at int) int {
	_, n := utf8.DecodeRuneInString(m.text[at:])
	return at + max(n, 1)
}

// find returns the first match at or after an offset, or nil.
func (m *matcher) find(root *node, from int) []int {
	for from <= len(m.text) && m.err == nil {
		start, end := -1, -1
		m.search(root, from, func(first, last int) int {
			if start, end = first, last; root.prefers == shorter {
				return start
			}
			return start + 1
		})
		if start < 0 {
			break
		}
		ends := []int{end}
		if root.refers {
			ends = inOrder(root.prefers, m.reach(root, start, len(m.text), forward))
		}
		for _, end := range ends {
			m.spans = slices.Repeat([]int{-1}, 2+2*len(m.groups))
			if m.spans[0], m.spans[1] = start, end; m.divide(root, start, end) {
				return m.spans
			}
		}
		// Like PostgreSQL, it does not go on from an empty failure to the very end.
		if from = m.after(start); start == end && from == len(m.text) {
			break
		}
	}
	return nil
}

// unlimited is the count of a repetition that has no upper bound.
const unlimited = math.MaxInt
