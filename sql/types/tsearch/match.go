package tsearch

import "slices"

// Occurrences says where a query or a part of it matches.
type Occurrences struct {
	// Ends has, in order, the places of the last word of each match. Width is how far before that the first is.
	Ends  []int
	Width int
	// Unplaced says that a word matches somewhere unknown. negated says that the match is everywhere but Ends.
	Unplaced, negated bool
}

// Found reports whether there is a match for certain.
func (o Occurrences) Found() bool { return !o.Unplaced && (o.negated || len(o.Ends) > 0) }

// Document finds a word of a query.
type Document func(word *Query) Occurrences

// Locate is the Document of v.
func (v Vector) Locate(word *Query) (o Occurrences) {
	found := v.Find(word.Word, word.Prefix)
	for _, l := range found {
		o.Unplaced = o.Unplaced || len(l.Positions) == 0
		for _, p := range l.Positions {
			if word.Accepts(p.Weight()) {
				o.Ends = append(o.Ends, p.Place())
			}
		}
	}
	if len(found) > 1 {
		slices.Sort(o.Ends)
		o.Ends = slices.Compact(o.Ends)
	}
	return o
}

// Matches reports whether a document satisfies q.
func (q *Query) Matches(d Document) bool {
	if q == nil {
		return false
	}
	switch q.Op {
	case Word:
		o := d(q)
		return o.Unplaced || o.Found()
	case Not:
		return !q.Right.Matches(d)
	case And:
		return q.Left.Matches(d) && q.Right.Matches(d)
	case Or:
		return q.Left.Matches(d) || q.Right.Matches(d)
	}
	return q.occurrences(d).Found()
}

// occurrences evaluates q within a phrase, where every operator is about single places.
func (q *Query) occurrences(d Document) Occurrences {
	if q.Op == Word {
		return d(q)
	}
	right := q.Right.occurrences(d)
	if q.Op == Not {
		right.negated = !right.negated
		return right
	}
	left := q.Left.occurrences(d)
	absent := func(o Occurrences) bool { return !o.Unplaced && !o.Found() }
	switch {
	case absent(left) && absent(right), q.Op != Or && (absent(left) || absent(right)):
		return Occurrences{}
	case left.Unplaced || right.Unplaced:
		return Occurrences{Unplaced: true}
	case absent(left):
		left.Width = 0
	case absent(right):
		right.Width = 0
	}
	// The sides of AND and OR line up at their starts.
	o := Occurrences{Width: max(left.Width, right.Width)}
	leftShift, rightShift := o.Width-left.Width, o.Width-right.Width
	if q.Op == Phrase {
		o.Width, leftShift, rightShift = left.Width+q.Distance+right.Width, q.Distance+right.Width, 0
	}
	holds := func(inLeft, inRight bool) bool {
		if q.Op == Or {
			return inLeft != left.negated || inRight != right.negated
		}
		return inLeft != left.negated && inRight != right.negated
	}
	o.negated = holds(false, false)
	o.Ends = merge(left.Ends, right.Ends, leftShift, rightShift, func(inLeft, inRight bool) bool { return holds(inLeft, inRight) != o.negated })
	return o
}

// merge returns those places of two shifted lists that keep chooses.
func merge(a, b []int, aShift, bShift int, keep func(inA, inB bool) bool) (places []int) {
	for len(a) > 0 || len(b) > 0 {
		inA := len(a) > 0 && (len(b) == 0 || a[0]+aShift <= b[0]+bShift)
		inB := len(b) > 0 && (len(a) == 0 || b[0]+bShift <= a[0]+aShift)
		var place int
		if inA {
			place, a = a[0]+aShift, a[1:]
		}
		if inB {
			place, b = b[0]+bShift, b[1:]
		}
		if keep(inA, inB) {
			places = append(places, place)
		}
	}
	return places
}

// Requirements returns lists of places such that any stretch of the document that satisfies q
// touches each list. matches says whether the whole does.
func (q *Query) Requirements(d Document) (lists []Occurrences, matches bool) {
	switch q.Op {
	case Not:
		return nil, !q.Right.Matches(d)
	case Word, Phrase:
		o := q.occurrences(d)
		if o.Found() && !o.negated {
			lists = []Occurrences{o}
		}
		return lists, o.Found()
	}
	left, inLeft := q.Left.Requirements(d)
	right, inRight := q.Right.Requirements(d)
	switch {
	case q.Op == And && (!inLeft || !inRight):
		return nil, false
	case q.Op == And || len(left) == 0 || len(right) == 0:
		return append(left, right...), inLeft || inRight
	}
	// Any subset of the lists is still required, so a product too large to be of use is cut short.
	const most = 1024
	for _, l := range left {
		for _, r := range right[:min(len(right), most-len(lists))] {
			ends := merge(l.Ends, r.Ends, 0, 0, func(bool, bool) bool { return true })
			lists = append(lists, Occurrences{Ends: ends, Width: max(l.Width, r.Width)})
		}
	}
	return lists, true
}

// Indexable returns the part of q without negations that every match satisfies, or nil if there is none.
func (q *Query) Indexable() *Query {
	if q == nil || q.Op == Word {
		return q
	} else if q.Op == Not {
		return nil
	}
	left, right := q.Left.Indexable(), q.Right.Indexable()
	if q.Op == Or && (left == nil || right == nil) {
		return nil
	}
	return Join(q.Op, q.Distance, left, right)
}
