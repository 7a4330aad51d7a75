// Package tree is the form of a statement between the binder and the executor: relational
// operators over typed expressions. The binder says what to compute, and the planner rearranges
// the tree and fills in the fields that say how.
//
// Invariants:
//   - 1: a Column is identified by its address. An expression may use the columns of its
//     operator's inputs, and those of the rows that enclose it in a subquery or a lateral join.
//   - 2: an Expr never changes once it is made, and may be shared. A Rel has one parent.
//   - 3: nothing in a tree changes after planning, and nothing in it belongs to a session.
package tree

import (
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Column is a value that each row of a relation has, or a variable of an expression.
type Column struct {
	// ID is unique in a statement, and small.
	ID        int
	Name      string
	Type      *types.Type
	Typmod    int32
	Collation *types.Collation
	// Table and Num are set for a column that is read from a relation of the catalog.
	Table *catalog.Relation
	Num   int
	// Qualifier is the name of its item of FROM, for EXPLAIN.
	Qualifier string
	// Distribution is set by the planner, if it knows one.
	Distribution *Distribution
}

// A Distribution describes the values of a column.
type Distribution struct {
	Type types.OID
	// Nulls is the share of NULL. Distinct counts the other values, and each of Quantiles, which rise, stands for an equal share of them.
	Nulls, Distinct float64
	Quantiles       []types.Value
}

// Ref returns the expression that reads c.
func (c *Column) Ref() *Expr {
	return &Expr{Op: Ref, Column: c, Type: c.Type, Typmod: c.Typmod, Collation: c.Collation}
}

// Refs returns an expression for each column.
func Refs(columns []*Column) []*Expr {
	refs := make([]*Expr, len(columns))
	for i, c := range columns {
		refs[i] = c.Ref()
	}
	return refs
}

// A Namer makes the columns of one statement.
type Namer struct{ last int }

// Column returns a new column.
func (n *Namer) Column(name string, t *types.Type, typmod int32) *Column {
	n.last++
	return &Column{ID: n.last, Name: name, Type: t, Typmod: typmod, Collation: t.Collation}
}

// ColumnFor returns a new column that can hold the value of e.
func (n *Namer) ColumnFor(name string, e *Expr) *Column {
	c := n.Column(name, e.Type, e.Typmod)
	if c.Collation != nil && e.Collation != nil {
		c.Collation = e.Collation
	}
	return c
}

// A Set holds columns in the order in which they were added. The zero Set is empty.
type Set struct {
	List []*Column
	ids  map[int]bool // built once List is too long to search
}

const longestSearch = 16

// SetOf returns a set of the given columns.
func SetOf(columns ...*Column) *Set {
	s := &Set{}
	s.Add(columns...)
	return s
}

// Add adds columns, passing over nil.
func (s *Set) Add(columns ...*Column) {
	for _, c := range columns {
		if c == nil || s.Has(c) {
			continue
		}
		s.List = append(s.List, c)
		if s.ids != nil {
			s.ids[c.ID] = true
		} else if len(s.List) > longestSearch {
			s.ids = make(map[int]bool, 2*len(s.List))
			for _, c := range s.List {
				s.ids[c.ID] = true
			}
		}
	}
}

// Has reports whether c is in s.
func (s *Set) Has(c *Column) bool {
	if s.ids != nil {
		return c != nil && s.ids[c.ID]
	}
	for _, member := range s.List {
		if member == c {
			return true
		}
	}
	return false
}

// Meets reports whether the sets have a column in common.
func (s *Set) Meets(other *Set) bool {
	for _, c := range s.List {
		if other.Has(c) {
			return true
		}
	}
	return false
}

// Within reports whether every column of s is in other.
func (s *Set) Within(other *Set) bool {
	for _, c := range s.List {
		if !other.Has(c) {
			return false
		}
	}
	return true
}

// Named counts the columns that n has made.
func (n *Namer) Named() int { return n.last }
