package bind

import (
	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spandreldb/spandrel/sql/tree"
)

type writtenSubquery struct {
	node *pg.SubLink
	sub  *tree.Subquery
}

// recognize makes a subquery equal to an earlier one that reads the same, so that it can match a key of GROUP BY or DISTINCT.
func (s *scope) recognize(n *pg.SubLink, e *tree.Expr) *tree.Expr {
	// A select list may be long, and is bound first. So only its first few are compared with one another.
	const few = 8
	if !s.clause.aggregates && s.clause != inGroupBy {
		return e
	}
	sub := e.Find(func(e *tree.Expr) bool { return e.Sub != nil }).Sub
	if !sub.Volatile() && (s.clause != inSelect || len(s.subqueries) < few) {
		for _, earlier := range s.subqueries {
			if sameSyntax(earlier.node.ProtoReflect(), n.ProtoReflect()) {
				sub.Like = earlier.sub
				return e
			}
		}
	}
	s.subqueries = append(s.subqueries, writtenSubquery{n, sub})
	return e
}

// sameSyntax reports whether two nodes of one kind differ only in where they were written.
func sameSyntax(a, b protoreflect.Message) bool {
	same, count := true, 0
	a.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		if field.Name() != "location" {
			same, count = b.Has(field) && sameField(field, v, b.Get(field)), count+1
		}
		return same
	})
	b.Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if field.Name() != "location" {
			count--
		}
		return same
	})
	return same && count == 0
}

func sameField(field protoreflect.FieldDescriptor, a, b protoreflect.Value) bool {
	switch {
	case field.Message() == nil:
		return a.Equal(b)
	case !field.IsList():
		return sameSyntax(a.Message(), b.Message())
	}
	same := a.List().Len() == b.List().Len()
	for i := 0; same && i < a.List().Len(); i++ {
		same = sameSyntax(a.List().Get(i).Message(), b.List().Get(i).Message())
	}
	return same
}
