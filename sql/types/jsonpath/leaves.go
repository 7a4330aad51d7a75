package jsonpath

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/types/jsonb"
)

// Leaf is a scalar that some keys lead to, through any arrays on the way.
type Leaf struct {
	Keys  []string
	Value jsonb.Value
}

// Leaves returns scalars that a document must have for the path to find an item in it, or as a
// predicate to be true. An index can look for those.
func (p *Path) Leaves(asPredicate bool) []Leaf {
	var found leaves
	if !asPredicate {
		found.follow(p.root, nil)
	} else if p.root.predicate() {
		found.test(p.root, nil)
	}
	return found
}

type leaves []Leaf

// maxKeys bounds the length of a route that is followed.
const maxKeys = 64

// follow notes what the filters on a route need, and returns its keys if it has only plain steps.
func (l *leaves) follow(n *node, current []string) (keys []string, plain bool) {
	if n.kind == kindCurrent {
		keys = slices.Clone(current)
	} else if n.kind != kindRoot {
		return nil, false
	}
	for step := n.next; step != nil; step = step.next {
		switch {
		case step.kind == kindKey && len(keys) < maxKeys:
			keys = append(keys, step.name)
		case step.kind == kindFilter:
			l.test(step.args[0], keys)
		case step.kind != kindAnyIndex && step.kind != kindIndex:
			return nil, false
		}
	}
	return keys, true
}

// test notes what a predicate needs to be true.
func (l *leaves) test(n *node, current []string) {
	switch {
	case n.kind == kindExists:
		l.follow(n.args[0], current)
	case n.kind == kindLogic && n.name == "&&":
		l.test(n.args[0], current)
		l.test(n.args[1], current)
	case n.kind == kindComparison && n.name == "==":
		for i, side := range n.args {
			if keys, plain := l.follow(side, current); plain && n.args[1-i].kind == kindLiteral && n.args[1-i].next == nil {
				*l = append(*l, Leaf{keys, n.args[1-i].literal})
			}
		}
	}
}
