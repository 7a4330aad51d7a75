package search

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// flat is a query in which a run of one operator is one node.
// As in the binary form, the right operand comes first.
type flat struct {
	*query
	operands []*flat
}

func flatten(q *query) *flat {
	if q == nil {
		return nil
	}
	f, associative := &flat{query: q}, q.Op == tsearch.And || q.Op == tsearch.Or
	var gather func(*query)
	gather = func(operand *query) {
		if operand != nil && associative && operand.Op == q.Op {
			gather(operand.Right)
			gather(operand.Left)
		} else if operand != nil {
			f.operands = append(f.operands, flatten(operand))
		}
	}
	gather(q.Right)
	gather(q.Left)
	return f
}

func compareFlat(a, b *flat) int {
	if sign := cmp.Or(cmp.Compare(b.Op, a.Op), len(b.operands)-len(a.operands)); sign != 0 {
		return sign
	}
	return cmp.Or(slices.CompareFunc(a.operands, b.operands, compareFlat), b.Distance-a.Distance,
		cmp.Compare(tsearch.Checksum(b.Word), tsearch.Checksum(a.Word)), strings.Compare(a.Word, b.Word))
}

// sorted returns f with the operands of each AND and OR in order.
func (f *flat) sorted() *flat {
	out := &flat{query: f.query}
	for _, operand := range f.operands {
		out.operands = append(out.operands, operand.sorted())
	}
	if f.Op != tsearch.Phrase {
		slices.SortStableFunc(out.operands, compareFlat)
	}
	return out
}

// tree undoes flatten.
func (f *flat) tree() *query {
	switch {
	case f == nil:
		return nil
	case f.operands == nil:
		return f.query
	}
	var trees []*query
	for _, operand := range f.operands {
		if t := operand.tree(); t != nil {
			trees = append(trees, t)
		}
	}
	for len(trees) > 2 {
		last := len(trees) - 1
		trees[0], trees[1] = tsearch.Join(f.Op, 0, trees[1], trees[0]), trees[last]
		trees = trees[:last]
	}
	if trees = append(trees, nil, nil); f.Op == tsearch.Not && trees[0] != nil {
		return &query{Op: tsearch.Not, Right: trees[0]}
	}
	return tsearch.Join(f.Op, f.Distance, trees[1], trees[0])
}

// replace returns f with target replaced wherever it occurs, also as some of the operands of AND or OR.
func (f *flat) replace(target, substitute *flat, count func() error) (*flat, error) {
	if compareFlat(f, target) == 0 {
		return substitute, count()
	}
	operands := f.operands
	if f.Op == target.Op && len(f.operands) > len(target.operands) {
		missing, others := target.operands, []*flat(nil)
		for _, operand := range f.operands {
			if len(missing) > 0 && compareFlat(operand, missing[0]) == 0 {
				missing = missing[1:]
			} else {
				others = append(others, operand)
			}
		}
		if len(missing) == 0 {
			if operands = others; substitute != nil {
				substitute = substitute.sorted()
				operands = append(operands, substitute)
			}
			slices.SortStableFunc(operands, compareFlat)
		}
	}
	out := &flat{query: f.query}
	for _, operand := range operands {
		var err error
		if operand == substitute {
			err = count()
		} else {
			operand, err = operand.replace(target, substitute, count)
		}
		if err != nil {
			return nil, err
		}
		out.operands = append(out.operands, operand)
	}
	return out, nil
}

// Rewrite is ts_rewrite.
func Rewrite(c *builtin.Context, q, target, substitute types.Value) (types.Value, error) {
	if q.TSQuery() == nil || target.TSQuery() == nil {
		return q, nil
	}
	var with *flat
	if s := substitute.TSQuery(); s != nil {
		with = &flat{s, operandsOf(s)}
	}
	added, each := 0, len(substitute.TSQuery().Words())
	f, err := flatten(q.TSQuery()).sorted().replace(flatten(target.TSQuery()).sorted(), with, func() error {
		if added += each; added > tsearch.MaxNodes {
			return pgerr.TooDeep()
		}
		return c.Poll()
	})
	if err != nil {
		return types.Null, err
	}
	return types.NewTSQuery(f.tree())
}

// operandsOf gives a query's operands as they are written.
func operandsOf(q *query) (operands []*flat) {
	for _, operand := range [...]*query{q.Right, q.Left} {
		if operand != nil {
			operands = append(operands, &flat{operand, operandsOf(operand)})
		}
	}
	return operands
}
