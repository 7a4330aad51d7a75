package regex

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

// letters is how a pattern treats classes and case.
type letters struct{ ascii, fold bool }

func (l letters) has(class func(rune) bool, r rune) bool {
	return (r < utf8.RuneSelf || !l.ascii) && class(r)
}

func (l letters) lower(r rune) rune {
	if l.fold && l.has(unicode.IsUpper, r) {
		return unicode.ToLower(r)
	}
	return r
}

func (l letters) upper(r rune) rune {
	if l.fold && l.has(unicode.IsLower, r) {
		return unicode.ToUpper(r)
	}
	return r
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

func isAlpha(r rune) bool {
	return unicode.In(r, unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.Other_Lowercase, unicode.Other_Uppercase)
}

func isWord(r rune) bool { return isDigit(r) || r == '_' || isAlpha(r) }

func isGraph(r rune) bool {
	return !unicode.IsSpace(r) && (unicode.IsGraphic(r) || unicode.In(r, unicode.Cf, unicode.Co))
}

var classes = map[string]func(rune) bool{
	"alpha": isAlpha, "digit": isDigit, "word": isWord, "space": unicode.IsSpace, "graph": isGraph,
	"upper": unicode.IsUpper, "lower": unicode.IsLower, "cntrl": unicode.IsControl,
	"alnum":  func(r rune) bool { return isDigit(r) || isAlpha(r) },
	"xdigit": func(r rune) bool { return isDigit(r) || r|0x20 >= 'a' && r|0x20 <= 'f' },
	"blank":  func(r rune) bool { return r == ' ' || r == '\t' },
	"ascii":  func(r rune) bool { return r < utf8.RuneSelf },
	"punct":  func(r rune) bool { return unicode.In(r, unicode.P, unicode.S) && !isAlpha(r) },
	"print":  func(r rune) bool { return isGraph(r) || unicode.Is(unicode.Zs, r) },
}

var shorthands = map[rune]func(rune) bool{'d': isDigit, 's': unicode.IsSpace, 'w': isWord}

// charSet is the characters that one step of a pattern accepts.
type charSet struct {
	letters
	ranges [][2]rune
	// Characters in one of classes belong, and so do those outside one of complements.
	classes, complements []func(rune) bool
	negated              bool
	// low has a bit for each ASCII character, once the set is sealed.
	low [2]uint64
}

func (s *charSet) add(low, high rune) *charSet {
	s.ranges = append(s.ranges, [2]rune{low, high})
	return s
}

func (s *charSet) lists(r rune) bool {
	for _, span := range s.ranges {
		if r >= span[0] && r <= span[1] {
			return true
		}
	}
	return false
}

func (s *charSet) compute(r rune) bool {
	in := func(class func(rune) bool) bool { return s.has(class, r) }
	out := func(class func(rune) bool) bool { return !s.has(class, r) }
	return s.negated != (s.lists(r) || s.fold && (s.lists(s.lower(r)) || s.lists(s.upper(r))) ||
		slices.ContainsFunc(s.classes, in) || slices.ContainsFunc(s.complements, out))
}

func (s *charSet) seal() *node {
	for r := range rune(utf8.RuneSelf) {
		if s.compute(r) {
			s.low[r/64] |= 1 << (r % 64)
		}
	}
	return &node{op: opCharacter, set: s}
}

func (s *charSet) contains(r rune) bool {
	if r < utf8.RuneSelf {
		return s.low[r>>6&1]>>(r&63)&1 != 0
	}
	return s.compute(r)
}
