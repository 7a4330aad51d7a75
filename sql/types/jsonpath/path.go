// Package jsonpath reads, prints and runs the paths of SQL/JSON.
//
// A path is stored as the text that String gives, so reading that must give the same path again.
package jsonpath

import (
	"fmt"
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/regex"
)

// Path is a compiled path. It is safe for concurrent use.
type Path struct {
	strict bool
	root   *node
}

type kind uint8

// The kinds of node. Those from kindComparison on are predicates.
const (
	kindLiteral kind = iota
	kindRoot
	kindCurrent
	kindLast
	kindVariable
	kindKey
	kindAnyKey
	kindAnyIndex
	kindIndex // args holds pairs of subscripts, the second nil unless it is a range.
	kindDescendants
	kindMethod
	kindFilter
	kindSign
	kindArithmetic
	kindComparison
	kindLogic
	kindNot
	kindIsUnknown
	kindExists
	kindLikeRegex
)

// node is an expression, or a step that applies to each item of the node before it.
type node struct {
	kind kind
	// name is a key, a variable, a method, an operator or the flags of a pattern.
	name    string
	literal jsonb.Value
	args    []*node
	// first and last bound the depth of descendants.
	first, last int
	regex       *regex.Regex
	next        *node
}

// deepest is the level "last" of descendants.
const deepest = math.MaxInt32

func (n *node) predicate() bool { return n.kind >= kindComparison && n.next == nil }

// operators lists the binary operators, those that bind most loosely first.
var operators = [][]string{{"||"}, {"&&"}, {"==", "!=", "<", "<=", ">", ">=", "starts with"}, {"+", "-"}, {"*", "/", "%"}}

func (n *node) priority() int {
	switch n.kind {
	case kindArithmetic, kindComparison, kindLogic:
		return slices.IndexFunc(operators, func(level []string) bool { return slices.Contains(level, n.name) })
	case kindSign:
		return len(operators)
	}
	return len(operators) + 1
}

func (p *Path) String() string {
	if p.strict {
		return string(p.root.print([]byte("strict "), true))
	}
	return string(p.root.print(nil, true))
}

// print puts an operator in parentheses if enclose is set.
func (n *node) print(dst []byte, enclose bool) []byte {
	enclose = enclose && (n.priority() <= len(operators) || n.kind == kindLikeRegex) ||
		n.next != nil && (n.kind >= kindSign || n.kind == kindLiteral && n.literal.Kind() == jsonb.KindNumber)
	if enclose {
		dst = append(n.printAlone(append(dst, '(')), ')')
	} else {
		dst = n.printAlone(dst)
	}
	for step := n.next; step != nil; step = step.next {
		dst = step.printAlone(dst)
	}
	return dst
}

func (n *node) printAlone(dst []byte) []byte {
	operand := func(dst []byte, i int) []byte { return n.args[i].print(dst, n.args[i].priority() <= n.priority()) }
	around := func(before, after string) []byte {
		return append(n.args[0].print(append(dst, before...), false), after...)
	}
	switch n.kind {
	case kindLiteral:
		return n.literal.Append(dst)
	case kindVariable:
		return jsonb.AppendQuoted(append(dst, '$'), n.name)
	case kindKey:
		return jsonb.AppendQuoted(append(dst, '.'), n.name)
	case kindIndex:
		return append(n.printArgs(append(dst, '['), " to "), ']')
	case kindMethod:
		return append(n.printArgs(append(dst, "."+n.name+"("...), ","), ')')
	case kindDescendants:
		return n.printLevels(append(dst, ".**"...))
	case kindFilter:
		return around("?(", ")")
	case kindNot:
		return around("!(", ")")
	case kindIsUnknown:
		return around("(", ") is unknown")
	case kindExists:
		return around("exists (", ")")
	case kindSign:
		return operand(append(dst, n.name...), 0)
	case kindArithmetic, kindComparison, kindLogic:
		return operand(append(operand(dst, 0), " "+n.name+" "...), 1)
	case kindLikeRegex:
		if dst = n.literal.Append(append(operand(dst, 0), " like_regex "...)); n.name != "" {
			dst = jsonb.AppendQuoted(append(dst, " flag "...), n.name)
		}
		return dst
	}
	return append(dst, n.name...)
}

// printArgs puts within between the two of each pair, and commas between pairs.
func (n *node) printArgs(dst []byte, within string) []byte {
	for i, arg := range n.args {
		if arg == nil {
			continue
		} else if i > 0 {
			dst = append(dst, [...]string{",", within}[i%2]...)
		}
		dst = arg.print(dst, false)
	}
	return dst
}

func (n *node) printLevels(dst []byte) []byte {
	level := func(l int) string {
		if l == deepest {
			return "last"
		}
		return fmt.Sprint(l)
	}
	switch {
	case n.first == 0 && n.last == deepest:
		return dst
	case n.first == n.last:
		return fmt.Appendf(dst, "{%s}", level(n.first))
	}
	return fmt.Appendf(dst, "{%s to %s}", level(n.first), level(n.last))
}
