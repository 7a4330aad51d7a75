package regex

type op uint8

const (
	opSequence op = iota
	opCharacter
	opConstraint
	opChoice
	opRepeat
	opGroup
	opReference
)

// preference is whether a node takes as much text as it can or as little. A node of fixed length has none.
type preference uint8

const (
	longer preference = 1 << iota
	shorter
	mixed = longer | shorter
)

// node is a part of a pattern. A sequence that has groups has two parts.
type node struct {
	op    op
	parts []*node
	set   *charSet
	// test is the letter of a constraint's escape, or one of ^ $ = ! < and ~, the last for (?<!.
	test byte
	// min and max count the repetitions of opRepeat and opReference.
	min, max int
	group    int

	prefers preference
	// within is all the preferences in the node. captures and refers say that it has groups and back-references.
	within           preference
	captures, refers bool
	optional         bool

	// entry and exit are set on the nodes that are ever run on their own.
	entry, exit int32
}

// divisible reports whether a match of n has to be divided among its parts.
func (n *node) divisible() bool { return n.captures || n.refers }

// newNode makes a node that has the given preference, or else the first that a part has.
func newNode(o op, prefers preference, parts ...*node) *node {
	n := &node{op: o, prefers: prefers, within: prefers, optional: o != opChoice}
	n.add(parts...)
	return n
}

func (n *node) add(parts ...*node) {
	for _, part := range parts {
		if n.prefers == 0 {
			n.prefers = part.prefers
		}
		n.within |= part.within
		n.captures, n.refers = n.captures || part.captures, n.refers || part.refers
		n.optional = n.optional && part.optional || n.op == opChoice && (n.optional || part.optional)
	}
	n.parts = append(n.parts, parts...)
}

func repetition(atom *node, least, most int, prefers preference) *node {
	n := newNode(opRepeat, prefers, atom)
	n.min, n.max, n.optional = least, most, n.optional || least == 0
	return n
}

// quantify applies a quantifier to an atom.
func quantify(atom *node, least, most int, prefers preference) *node {
	switch {
	case most == 0:
		return newNode(opSequence, 0)
	case atom.op == opReference && atom.min == 1 && atom.max == 1:
		atom.min, atom.max, atom.prefers, atom.within = least, most, prefers, prefers
		return atom
	case least == 0 || !atom.captures || atom.refers:
		return repetition(atom, least, most, prefers)
	}
	// Only the last round sets the groups, and the rounds before it take their text as one.
	if most != unlimited {
		most--
	}
	before := repetition(atom, least-1, most, prefers)
	before.captures = false
	return newNode(opSequence, prefers, before, atom)
}

// sequence joins the pieces of a branch. Neighbours that have no groups and agree in their
// preference become one part, so they take their text together.
func sequence(pieces []*node) *node {
	plain := newNode(opSequence, 0)
	for i, piece := range pieces {
		if !piece.divisible() && plain.within|piece.within != mixed {
			plain.add(piece)
			continue
		}
		if i+1 < len(pieces) {
			piece = newNode(opSequence, 0, piece, sequence(pieces[i+1:]))
		}
		if i == 0 {
			return piece
		}
		return newNode(opSequence, 0, plain, piece)
	}
	return plain
}
