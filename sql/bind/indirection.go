package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const maxDimensions = 6

// subscriptRun returns how many of the steps, from the first, are subscripts.
func subscriptRun(steps []*pg.Node) int {
	if n := slices.IndexFunc(steps, func(n *pg.Node) bool { return n.GetAIndices() == nil }); n >= 0 {
		return n
	}
	return len(steps)
}

// indirection applies subscripts and names of fields to e.
func (b *binder) indirection(s *scope, e *tree.Expr, steps []*pg.Node) *tree.Expr {
	for len(steps) > 0 {
		n := subscriptRun(steps)
		switch {
		case n > 0 && e.Type.Base() == types.JSONB:
			e = b.operator("#>", e, b.jsonPath(s, steps[:n]), location(e))
		case n == 1 && e.Type == types.Name && !steps[0].GetAIndices().IsSlice:
			e = b.builtin("pg_name_byte", location(e), e, b.require(b.expr(s, steps[0].GetAIndices().Uidx), types.Int4, "array subscript"))
		case n > 0:
			e = b.subscript(s, e, steps[:n])
		case steps[0].GetAStar() != nil:
			b.fail(location(e), pgerr.FeatureNotSupported, `row expansion via "*" is not supported here`)
		default:
			e = b.field(s, e, steps[0].GetString_().GetSval(), location(e))
		}
		steps = steps[max(n, 1):]
	}
	return e
}

func (b *binder) subscript(s *scope, array *tree.Expr, steps []*pg.Node) *tree.Expr {
	t := array.Type.Base()
	if t.Elem == nil {
		b.fail(location(array), pgerr.DatatypeMismatch, "cannot subscript type %s because it does not support subscripting", array.Type)
	}
	if len(steps) > maxDimensions {
		b.fail(nowhere, pgerr.ProgramLimitExceeded, "number of array dimensions (%d) exceeds the maximum allowed (%d)", len(steps), maxDimensions)
	}
	e := placed(tree.New(tree.Element, t.Elem, array), location(array))
	e.Typmod = array.Type.BaseTypmod(array.Typmod)
	if slices.ContainsFunc(steps, func(n *pg.Node) bool { return n.GetAIndices().IsSlice }) {
		e.Op, e.Type = tree.Slice, t.Elem.Array
	}
	bound := func(node *pg.Node) *tree.Expr {
		if node == nil {
			return tree.New(tree.Omitted, types.Int4)
		}
		index := b.expr(s, node)
		cast := b.tryCast(index, types.Int4, types.NoTypmod, builtin.Assignment)
		if cast == nil {
			b.fail(location(index), pgerr.DatatypeMismatch, "array subscript must have type integer")
		}
		return cast
	}
	for _, step := range steps {
		n := step.GetAIndices()
		if n.IsSlice {
			e.Args = append(e.Args, bound(n.Lidx))
		} else if e.Op == tree.Slice {
			e.Args = append(e.Args, integer(1))
		}
		e.Args = append(e.Args, bound(n.Uidx))
	}
	return b.collate(e)
}

// jsonPath returns the subscripts of a jsonb as an array of text.
func (b *binder) jsonPath(s *scope, steps []*pg.Node) *tree.Expr {
	path := tree.New(tree.Array, types.Text.Array)
	for _, step := range steps {
		n := step.GetAIndices()
		if n.IsSlice {
			b.fail(nowhere, pgerr.DatatypeMismatch, "jsonb subscript does not support slices")
		}
		key := b.known(b.expr(s, n.Uidx))
		if !b.Functions.CanCast(key.Type, types.Int4, builtin.Implicit) && !b.Functions.CanCast(key.Type, types.Text, builtin.Implicit) {
			b.fail(location(key), pgerr.DatatypeMismatch, "subscript type %s is not supported", key.Type)
		}
		path.Args = append(path.Args, b.explicit(key, types.Text))
	}
	return b.collate(path)
}

func fieldAt(record *tree.Expr, i int) *tree.Expr {
	f := record.Type.Base().Fields[i]
	e := &tree.Expr{Op: tree.Field, Index: i, Type: f.Type, Typmod: f.Typmod, Collation: f.Collation, Position: record.Position, Args: []*tree.Expr{record}}
	if e.Collation == nil {
		e.Collation = f.Type.Collation
	}
	return e
}

func fieldIndex(t *types.Type, name string) int {
	return slices.IndexFunc(t.Base().Fields, func(f types.Field) bool { return f.Name == name })
}

// field selects a field of a record, or else calls the function of that name on it.
func (b *binder) field(s *scope, e *tree.Expr, name string, at int32) *tree.Expr {
	if i := fieldIndex(e.Type, name); i >= 0 {
		return fieldAt(e, i)
	}
	if call := b.fieldCall(s, e, name, at); call != nil {
		return call
	}
	switch {
	case e.Type.Is(types.Record):
		b.fail(at, pgerr.UndefinedColumn, "could not identify column %q in record data type", name)
	case e.Type.IsRow():
		b.fail(at, pgerr.UndefinedColumn, "column %q not found in data type %s", name, e.Type)
	}
	b.fail(at, pgerr.WrongObjectType, "column notation .%s applied to type %s, which is not a composite type", name, e.Type)
	return nil
}

// fields selects every field of a record.
func (b *binder) fields(e *tree.Expr) []output {
	if !e.Type.IsRow() {
		b.fail(location(e), pgerr.WrongObjectType, "type %s is not composite", e.Type)
	}
	if e.Type.Base().Fields == nil {
		b.fail(location(e), pgerr.WrongObjectType, "record type has not been registered")
	}
	var outputs []output
	for i, f := range e.Type.Base().Fields {
		outputs = append(outputs, output{f.Name, fieldAt(e, i)})
	}
	return outputs
}

// store returns what a column with the given name holds once value is assigned to the part of it that steps lead to.
func (b *binder) store(s *scope, name string, old *tree.Expr, steps []*pg.Node, value *tree.Expr) *tree.Expr {
	if len(steps) == 0 {
		return b.assign(value, name, old.Type, old.Typmod)
	}
	t := old.Type.Base()
	whole := b.let(old, func(old *tree.Expr) *tree.Expr {
		switch n := subscriptRun(steps); {
		case n > 0 && t == types.JSONB:
			path := b.jsonPath(s, steps[:n])
			return b.builtin("jsonb_subscript_assign", location(value), old, path, b.store(s, name, null(t), steps[n:], value))
		case n > 0:
			part := b.subscript(s, old, steps[:n])
			e := tree.New(tree.SetElement, t, append(slices.Clip(part.Args), b.store(s, name, part, steps[n:], value))...)
			if part.Op == tree.Slice {
				e.Op = tree.SetSlice
			}
			return e
		case steps[0].GetAStar() != nil:
			b.fail(location(value), pgerr.FeatureNotSupported, `row expansion via "*" is not supported here`)
		}
		field := steps[0].GetString_().GetSval()
		if t.Kind != types.KindComposite {
			b.fail(location(value), pgerr.DatatypeMismatch, "cannot assign to field %q of column %q because its type %s is not a composite type", field, name, t)
		}
		i := fieldIndex(t, field)
		if i < 0 {
			b.fail(location(value), pgerr.UndefinedColumn, "cannot assign to field %q of column %q because there is no such column in data type %s", field, name, t)
		}
		e := tree.New(tree.SetField, t, old, b.store(s, field, fieldAt(old, i), steps[1:], value))
		e.Index = i
		return e
	})
	return b.assign(whole, name, old.Type, types.NoTypmod)
}
