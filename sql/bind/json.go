package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// sqlJSON binds the SQL/JSON syntax as calls of ordinary functions. It returns nil for any other node.
func (b *binder) sqlJSON(s *scope, node *pg.Node) *tree.Expr {
	switch n := node.GetNode().(type) {
	case *pg.Node_JsonObjectConstructor:
		c := n.JsonObjectConstructor
		var args []*tree.Expr
		for _, member := range c.Exprs {
			pair := member.GetJsonKeyValue()
			args = append(args, b.known(b.expr(s, pair.Key)), b.jsonValue(s, pair.Value, nil))
		}
		return b.jsonConstructor("_object", c.Output, c.AbsentOnNull, c.Unique, args, c.Location)
	case *pg.Node_JsonArrayConstructor:
		c := n.JsonArrayConstructor
		var args []*tree.Expr
		for _, element := range c.Exprs {
			args = append(args, b.jsonValue(s, element.GetJsonValueExpr(), nil))
		}
		return b.jsonConstructor("_array", c.Output, c.AbsentOnNull, false, args, c.Location)
	case *pg.Node_JsonArrayQueryConstructor:
		return b.jsonArrayOfQuery(s, n.JsonArrayQueryConstructor)
	case *pg.Node_JsonObjectAgg:
		c, name := n.JsonObjectAgg, "_object_agg"
		if c.Unique {
			name += "_unique"
		}
		return b.jsonAggregate(s, c.Constructor, name, c.AbsentOnNull, b.known(b.expr(s, c.Arg.Key)), b.jsonValue(s, c.Arg.Value, nil))
	case *pg.Node_JsonArrayAgg:
		return b.jsonAggregate(s, n.JsonArrayAgg.Constructor, "_agg", n.JsonArrayAgg.AbsentOnNull, b.jsonValue(s, n.JsonArrayAgg.Arg, nil))
	case *pg.Node_JsonIsPredicate:
		return b.isJSON(s, n.JsonIsPredicate)
	case *pg.Node_JsonParseExpr:
		return b.parseJSON(s, n.JsonParseExpr)
	case *pg.Node_JsonScalarExpr:
		return b.builtin("to_json", n.JsonScalarExpr.Location, b.known(b.expr(s, n.JsonScalarExpr.Expr)))
	case *pg.Node_JsonSerializeExpr:
		c := n.JsonSerializeExpr
		e := b.jsonValue(s, c.Expr, types.JSON)
		t, typmod := b.jsonOutput(c.Output, types.Text)
		if t.Category != types.CategoryString && t != types.Bytea {
			b.fail(c.Location, pgerr.DatatypeMismatch, "cannot use type %s in RETURNING clause of JSON_SERIALIZE()", t)
		}
		return b.fromJSON(e, t, typmod)
	case *pg.Node_JsonFuncExpr:
		return b.jsonFunction(s, n.JsonFuncExpr)
	}
	return nil
}

func (b *binder) jsonHelper(name string, at int32, args ...*tree.Expr) *tree.Expr {
	m, err := b.Functions.ResolveFunc(builtin.Request{Schema: "spandrel", Name: name, Args: typesOf(args)})
	b.check(at, err)
	return b.call(m, args, at)
}

func isJSON(t *types.Type) bool { return t.Base() == types.JSON || t.Base() == types.JSONB }

func formatted(f *pg.JsonFormat) bool { return f.GetFormatType() > pg.JsonFormatType_JS_FORMAT_DEFAULT }

// jsonText returns text or bytes as text, or nil for a value of another type.
func (b *binder) jsonText(e *tree.Expr, f *pg.JsonFormat) *tree.Expr {
	switch {
	case f.GetEncoding() > pg.JsonEncoding_JS_ENC_DEFAULT && e.Type != types.Bytea:
		b.fail(f.Location, pgerr.DatatypeMismatch, "JSON ENCODING clause is only allowed for bytea input type")
	case f.GetEncoding() > pg.JsonEncoding_JS_ENC_UTF8:
		b.unsupported(f.Location, "a JSON encoding other than UTF8")
	case e.Type == types.Bytea:
		return b.builtin("convert_from", location(e), e, unknown("UTF8"))
	case e.Type.Category == types.CategoryString || isJSON(e.Type):
		return b.explicit(e, types.Text)
	}
	return nil
}

// jsonValue binds an operand. It is read as a document if it says FORMAT JSON, or if as, its type then, is not nil.
func (b *binder) jsonValue(s *scope, n *pg.JsonValueExpr, as *types.Type) *tree.Expr {
	e := b.known(b.expr(s, n.RawExpr))
	if as == nil && !formatted(n.Format) {
		return e
	}
	text := b.jsonText(e, n.Format)
	switch {
	case isJSON(e.Type) && as == nil:
		return e
	case isJSON(e.Type):
		return b.explicit(e, as)
	case text == nil && formatted(n.Format):
		b.fail(location(e), pgerr.DatatypeMismatch, "cannot use non-string types with explicit FORMAT JSON clause")
	case text == nil:
		b.check(location(e), builtin.CannotCast(e.Type, as))
	case as == nil:
		as = types.JSON
	}
	return b.explicit(text, as)
}

// jsonOutput returns the type of a RETURNING clause, which may be absent.
func (b *binder) jsonOutput(n *pg.JsonOutput, usual *types.Type) (*types.Type, int32) {
	if n == nil {
		return usual, types.NoTypmod
	}
	t, typmod := b.typeName(n.TypeName)
	switch f := n.Returning.GetFormat(); {
	case n.TypeName.Setof || t.Kind == types.KindPseudo:
		b.unsupported(n.TypeName.Location, "returning a set or a pseudo-type from an SQL/JSON function")
	case formatted(f) && !isJSON(t) && t != types.Bytea && t.Category != types.CategoryString:
		b.unsupported(f.Location, "the JSON format with a non-string output type")
	case f.GetEncoding() > pg.JsonEncoding_JS_ENC_UTF8, f.GetEncoding() > pg.JsonEncoding_JS_ENC_DEFAULT && t != types.Bytea:
		b.unsupported(f.Location, "this JSON encoding")
	}
	return t, typmod
}

// fromJSON converts a document to the type of a RETURNING clause.
func (b *binder) fromJSON(e *tree.Expr, t *types.Type, typmod int32) *tree.Expr {
	switch {
	case t == types.Bytea:
		return b.builtin("convert_to", location(e), b.explicit(e, types.Text), unknown("UTF8"))
	case t.Category == types.CategoryString:
		return b.cast(e, t, typmod, builtin.Assignment)
	}
	return b.cast(e, t, typmod, builtin.Explicit)
}

// jsonResult returns the type of a constructor, and the name of the format in which it is built.
func (b *binder) jsonResult(n *pg.JsonOutput, args []*tree.Expr) (t *types.Type, typmod int32, format string) {
	usual := types.JSON
	if slices.Contains(typesOf(args), types.JSONB) {
		usual = types.JSONB
	}
	if t, typmod = b.jsonOutput(n, usual); t == types.JSONB {
		return t, typmod, "jsonb"
	}
	return t, typmod, "json"
}

func (b *binder) jsonConstructor(kind string, output *pg.JsonOutput, absent, unique bool, args []*tree.Expr, at int32) *tree.Expr {
	t, typmod, format := b.jsonResult(output, args)
	if len(args) == 0 || !absent && !unique {
		return b.fromJSON(b.builtin(format+"_build"+kind, at, args...), t, typmod)
	}
	return b.fromJSON(b.jsonHelper("sql_"+format+kind, at, append([]*tree.Expr{tree.Bool(absent), tree.Bool(unique)}, args...)...), t, typmod)
}

func (b *binder) jsonAggregate(s *scope, n *pg.JsonAggConstructor, name string, absent bool, args ...*tree.Expr) *tree.Expr {
	t, typmod, format := b.jsonResult(n.Output, args)
	if absent {
		name += "_strict"
	}
	m, err := b.Functions.ResolveFunc(builtin.Request{Name: format + name, Args: typesOf(args)})
	b.check(n.Location, err)
	return b.fromJSON(b.apply(s, &pg.FuncCall{AggOrder: n.AggOrder, AggFilter: n.AggFilter, Over: n.Over, Location: n.Location}, m, args), t, typmod)
}

func (b *binder) jsonArrayOfQuery(s *scope, n *pg.JsonArrayQueryConstructor) *tree.Expr {
	r := b.subquery(s, n.Query, n.Location)
	if len(r.outputs) != 1 {
		b.fail(n.Location, pgerr.SyntaxError, "subquery must return only one column")
	}
	element, level := r.outputs[0].expr, &scope{clause: inSelect}
	if text := b.jsonText(element, n.Format); formatted(n.Format) && text != nil {
		element = b.explicit(text, types.JSON)
	}
	array := b.jsonAggregate(level, &pg.JsonAggConstructor{Output: n.Output, Location: n.Location}, "_agg", n.AbsentOnNull, element)
	return scalar(&result{rel: &tree.Aggregate{Input: r.rel, Calls: level.aggregates}}, array, n.Location)
}

// firstCharacters has what the documents of each kind begin with.
var firstCharacters = map[pg.JsonValueType]string{
	pg.JsonValueType_JS_TYPE_OBJECT: "{",
	pg.JsonValueType_JS_TYPE_ARRAY:  "[",
	pg.JsonValueType_JS_TYPE_SCALAR: `"-0123456789tfn`,
}

func (b *binder) isJSON(s *scope, n *pg.JsonIsPredicate) *tree.Expr {
	e := b.known(b.expr(s, n.Expr))
	document := b.jsonText(e, n.Format)
	if document == nil {
		b.fail(n.Location, pgerr.DatatypeMismatch, "cannot use type %s in IS JSON predicate", e.Type)
	}
	return b.jsonHelper("sql_json_is", n.Location, document, text(firstCharacters[n.ItemType]), tree.Bool(n.UniqueKeys))
}

func (b *binder) parseJSON(s *scope, n *pg.JsonParseExpr) *tree.Expr {
	e := b.jsonValue(s, n.Expr, types.JSON)
	if !n.UniqueKeys {
		return e
	}
	if e.Op != tree.Cast || e.Args[0].Type != types.Text {
		b.fail(n.Location, pgerr.DatatypeMismatch, "cannot use non-string types with WITH UNIQUE KEYS clause")
	}
	return b.jsonHelper("sql_json_unique", n.Location, e)
}
