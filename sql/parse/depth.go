package parse

import "github.com/spandreldb/spandrel/sql/pgerr"

// MaxDepth bounds how deep a statement nests. An operator, join or set operation that is
// applied to the result of another counts one, and a bracket or CASE counts bracketDepth.
const MaxDepth = 5000

const bracketDepth = 2

// A level gathers an upper bound on the depth of the tree within one pair of brackets. Lists are
// flat in the tree, so a level is as deep as its deepest item, plus what chains its items together.
type level struct {
	isCase   bool
	betweens int // BETWEENs still owed their AND, which does not end an item
	chain    int // joins and set operations
	run      int // operators in the current item
	inner    int // the deepest bracket in the current item
	deepest  int // the deepest finished item
}

func (l *level) depth() int { return l.chain + max(l.deepest, l.run+l.inner) }

func (l *level) endItem() {
	l.deepest = max(l.deepest, l.run+l.inner)
	l.run, l.inner, l.betweens = 0, 0, 0
}

type role uint8

const (
	operand role = iota
	operator
	separator
	chainer
	between
	and
	opener
	closer
	caseOpener
	caseCloser
	terminator
)

var keywordRoles = map[string]role{
	"not": operator, "is": operator, "isnull": operator, "notnull": operator, "collate": operator,
	"at": operator, "like": operator, "ilike": operator, "similar": operator, "in": operator,
	"operator": operator, "escape": operator, "overlaps": operator,
	"or": separator, "when": separator, "then": separator, "else": separator,
	"union": chainer, "intersect": chainer, "except": chainer, "join": chainer,
	"between": between, "and": and, "case": caseOpener, "end": caseCloser,
}

func roleOf(t, previous Token) role {
	switch t.Kind {
	case Operator:
		return operator
	case Punctuation:
		switch t.Text[0] {
		case '(', '[':
			return opener
		case ')', ']':
			return closer
		case ',':
			return separator
		case ';':
			return terminator
		}
	case Word:
		// After a dot or AS, even a reserved word is only a name.
		if len(t.Text) <= len("intersect") && !previous.Is(".") && !previous.Is("as") {
			return keywordRoles[t.Name()]
		}
	}
	return operand
}

// checkDepth refuses text whose tree could overflow the C stack on which the grammar's library walks it.
func checkDepth(text string) error {
	if len(text) < MaxDepth/bracketDepth {
		return nil
	}
	levels := []level{{}}
	leave := func() {
		depth := levels[len(levels)-1].depth() + bracketDepth
		levels = levels[:len(levels)-1]
		outer := &levels[len(levels)-1]
		outer.inner = max(outer.inner, depth)
	}
	lexer := NewLexer(text)
	for previous, t := (Token{}), lexer.Next(); t.Kind != End; previous, t = t, lexer.Next() {
		top := &levels[len(levels)-1]
		switch r := roleOf(t, previous); r {
		case operand:
			continue
		case operator:
			top.run += operatorCount(t)
		case between:
			top.run++
			top.betweens++
		case and:
			if top.betweens--; top.betweens < 0 {
				top.endItem()
			}
		case separator:
			top.endItem()
		case chainer:
			top.chain++
			top.endItem()
		case opener, caseOpener:
			levels = append(levels, level{isCase: r == caseOpener})
		case caseCloser:
			if top.isCase {
				leave()
			}
		case closer:
			for levels[len(levels)-1].isCase {
				leave()
			}
			if len(levels) > 1 {
				leave()
			}
		case terminator:
			// END CASE in a routine, and CASE as a label, open levels that nothing closes.
			for levels[len(levels)-1].isCase {
				leave()
			}
			if len(levels) == 1 && levels[0].depth() <= MaxDepth {
				levels[0] = level{}
			}
		}
		if levels[len(levels)-1].depth()+bracketDepth*(len(levels)-1) > MaxDepth {
			return pgerr.TooDeep()
		}
	}
	for len(levels) > 1 {
		leave()
	}
	if levels[0].depth() > MaxDepth {
		return pgerr.TooDeep()
	}
	return nil
}

// operatorCount bounds how many operators t is: the grammar reads +-+- as four.
func operatorCount(t Token) int {
	count := 1
	if t.Kind == Operator {
		for i := len(t.Text) - 1; i > 0 && (t.Text[i] == '+' || t.Text[i] == '-'); i-- {
			count++
		}
	}
	return count
}
