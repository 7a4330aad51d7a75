package bind

import (
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/jsonpath"
)

// A pathQuery is JSON_EXISTS, JSON_VALUE or JSON_QUERY, or a column of JSON_TABLE.
type pathQuery struct {
	*binder
	scope            *scope
	op               pg.JsonExprOp
	document, path   *tree.Expr
	variables        pathVariables
	result           *types.Type
	typmod           int32
	wrapper          pg.JsonWrapper
	omitQuotes       bool
	onEmpty, onError *pg.JsonBehavior
	at               int32
}

// pathVariables is a PASSING clause.
type pathVariables struct {
	object *tree.Expr
	// moments says of each variable that is a date or a time whether it has a zone.
	moments map[string]bool
}

func (b *binder) passing(s *scope, list []*pg.Node, at int32) pathVariables {
	var args []*tree.Expr
	moments := map[string]bool{}
	for _, node := range list {
		arg := node.GetJsonArgument()
		value := b.jsonValue(s, arg.Val, nil)
		if args = append(args, text(arg.Name), value); value.Type.Category == types.CategoryDateTime {
			moments[arg.Name] = value.Type.Base() == types.TimeTZ || value.Type.Base() == types.TimestampTZ
		}
	}
	if args == nil {
		return pathVariables{object: b.implicit(unknown("{}"), types.JSONB)}
	}
	return pathVariables{b.jsonHelper("sql_json_variables", at, args...), moments}
}

// runPath calls the helper that runs a path. It is immutable if written, the path as it was given, cannot use the time zone.
func (b *binder) runPath(helper string, document, path, written *tree.Expr, v pathVariables, at int32) *tree.Expr {
	if p, err := jsonpath.Parse(written.Value.Text()); written.Op != tree.Const || err != nil || p.UsesZone(v.moments) {
		helper += "_tz"
	}
	var names []jsonb.Value
	for _, name := range slices.Sorted(maps.Keys(v.moments)) {
		names = append(names, jsonb.NewString(name))
	}
	return b.jsonHelper("sql_json_"+helper, at, document, path, v.object, tree.Constant(types.JSONB, types.NewJSONB(jsonb.NewArray(names))))
}

func (b *binder) jsonFunction(s *scope, n *pg.JsonFuncExpr) *tree.Expr {
	q := &pathQuery{
		binder: b, scope: s, op: n.Op, document: b.jsonValue(s, n.ContextItem, types.JSONB), variables: b.passing(s, n.Passing, n.Location),
		wrapper: n.Wrapper, omitQuotes: n.Quotes == pg.JsonQuotes_JS_QUOTES_OMIT, onEmpty: n.OnEmpty, onError: n.OnError, at: n.Location,
	}
	path := b.expr(s, n.Pathspec)
	if q.path = b.tryCast(path, types.JSONPath, types.NoTypmod, builtin.Explicit); q.path == nil {
		b.fail(location(path), pgerr.DatatypeMismatch, "JSON path expression must be of type jsonpath, not of type %s", path.Type)
	}
	usual := map[pg.JsonExprOp]*types.Type{pg.JsonExprOp_JSON_EXISTS_OP: types.Bool, pg.JsonExprOp_JSON_VALUE_OP: types.Text, pg.JsonExprOp_JSON_QUERY_OP: types.JSONB}
	if format := n.Output.GetReturning().GetFormat(); n.Op == pg.JsonExprOp_JSON_VALUE_OP && formatted(format) {
		b.fail(format.Location, pgerr.SyntaxError, "cannot specify FORMAT JSON in RETURNING clause of JSON_VALUE()")
	}
	q.result, q.typmod = b.jsonOutput(n.Output, usual[n.Op])
	return q.bind()
}

func raises(n *pg.JsonBehavior) bool { return n.GetBtype() == pg.JsonBehaviorType_JSON_BEHAVIOR_ERROR }

func choose(test, then, otherwise *tree.Expr) *tree.Expr {
	e := tree.New(tree.Case, otherwise.Type, test, then, otherwise)
	e.Typmod, e.Collation = otherwise.Typmod, otherwise.Collation
	return e
}

func try(first, fallback *tree.Expr) *tree.Expr {
	e := tree.New(tree.Try, first.Type, first, fallback)
	e.Typmod, e.Collation = first.Typmod, first.Collation
	return e
}

func (q *pathQuery) failure(code pgerr.Code, message string) *tree.Expr {
	// The planner evaluates nothing under Try beforehand, so the error comes only when it is reached.
	fail := q.jsonHelper("sql_json_fail", q.at, text(string(code)), text(message))
	return try(fail, fail)
}

// read converts text to the type of the result.
func (q *pathQuery) read(e *tree.Expr) *tree.Expr {
	if q.result.Category == types.CategoryString {
		return q.cast(e, q.result, q.typmod, builtin.Assignment)
	}
	return q.cast(e, q.result, q.typmod, builtin.Explicit)
}

// behavior returns the value of an ON EMPTY or ON ERROR clause, which may be absent.
func (q *pathQuery) behavior(n *pg.JsonBehavior) *tree.Expr {
	e := q.outcome(n)
	if raises(n) || n.GetExpr() != nil && q.result.Domain == nil {
		return e
	}
	return try(e, q.raise(pgerr.DatatypeMismatch, "could not coerce ON EMPTY or ON ERROR expression to the RETURNING type"))
}

// raise is failure with the type of the result.
func (q *pathQuery) raise(code pgerr.Code, message string) *tree.Expr {
	return q.read(q.explicit(q.failure(code, message), types.Text))
}

func (q *pathQuery) outcome(n *pg.JsonBehavior) *tree.Expr {
	exists, kind := q.op == pg.JsonExprOp_JSON_EXISTS_OP, n.GetBtype()
	switch {
	case n == nil && exists:
		return q.truth(tree.Bool(false))
	case n == nil, kind == pg.JsonBehaviorType_JSON_BEHAVIOR_NULL && !exists, kind == pg.JsonBehaviorType_JSON_BEHAVIOR_UNKNOWN && exists:
		return q.read(null(types.Text))
	case raises(n):
		return q.raise(pgerr.NoSQLJSONItem, "no SQL/JSON item found for specified path")
	case exists && (kind == pg.JsonBehaviorType_JSON_BEHAVIOR_TRUE || kind == pg.JsonBehaviorType_JSON_BEHAVIOR_FALSE):
		return q.truth(tree.Bool(kind == pg.JsonBehaviorType_JSON_BEHAVIOR_TRUE))
	case !exists && kind == pg.JsonBehaviorType_JSON_BEHAVIOR_DEFAULT:
		e := q.expr(q.scope, n.Expr)
		if len(tree.Uses(e).List) > 0 || e.HasSubquery() || e.ReturnsSet() {
			q.fail(n.Location, pgerr.DatatypeMismatch, "can only specify a constant, non-aggregate function, or operator expression for DEFAULT")
		}
		if q.result.Category == types.CategoryBitString {
			return q.cast(e, q.result, q.typmod, builtin.Assignment)
		}
		return q.read(e)
	case q.op != pg.JsonExprOp_JSON_QUERY_OP:
	case kind == pg.JsonBehaviorType_JSON_BEHAVIOR_EMPTY_OBJECT:
		return q.convert(q.implicit(unknown("{}"), types.JSONB))
	case kind == pg.JsonBehaviorType_JSON_BEHAVIOR_EMPTY_ARRAY:
		return q.convert(q.implicit(unknown("[]"), types.JSONB))
	}
	q.fail(n.Location, pgerr.SyntaxError, "invalid ON EMPTY or ON ERROR behavior")
	return nil
}

func (q *pathQuery) truth(e *tree.Expr) *tree.Expr {
	if q.result.Base() == types.Bool || q.result.Base() == types.Int4 {
		return q.read(e)
	}
	return q.read(q.explicit(e, types.Text))
}

// convert returns an item as the result.
func (q *pathQuery) convert(item *tree.Expr) *tree.Expr {
	unquoted := q.operator("#>>", item, unknown("{}"), q.at)
	switch base := q.result.Base(); {
	case q.op == pg.JsonExprOp_JSON_VALUE_OP && isJSON(base):
		return q.read(q.nullIf(item, unknown("null"), q.at))
	case q.op == pg.JsonExprOp_JSON_VALUE_OP:
		// A boolean is printed as SQL's is.
		isBool := q.predicate("=", q.builtin("jsonb_typeof", q.at, item), text("boolean"), q.at)
		return q.read(choose(isBool, q.builtin("left", q.at, unquoted, integer(1)), unquoted))
	case q.omitQuotes:
		return q.read(choose(q.predicate("=", item, unknown("null"), q.at), text("null"), unquoted))
	case base.Elem != nil || base.IsRow():
		isString := q.predicate("=", q.builtin("jsonb_typeof", q.at, item), text("string"), q.at)
		item = choose(isString, q.failure(pgerr.InvalidTextRepresentation, "a quoted string is neither an array nor a record"), item)
		holder := q.builtin("jsonb_to_record", q.at, q.builtin("jsonb_build_object", q.at, text("value"), item))
		return fieldAt(withResult(holder, []types.Field{{Name: "value", Type: q.result, Typmod: q.typmod}}), 0)
	}
	return q.read(q.explicit(item, types.Text))
}

// only returns the result for an array of one or more items.
func (q *pathQuery) only(items, count *tree.Expr) *tree.Expr {
	first, many := q.operator("->", items, integer(0), q.at), q.predicate(">", count, integer(1), q.at)
	item := choose(many, q.failure(pgerr.MoreThanOneSQLJSONItem, "JSON path expression must return single item"), first)
	switch {
	case q.op == pg.JsonExprOp_JSON_VALUE_OP:
		nested := q.overArray(tree.Any, "=", q.builtin("jsonb_typeof", q.at, first), unknown("{object,array}"), q.at)
		item = choose(tree.Test(tree.And, not(many), nested), q.failure(pgerr.SQLJSONScalarRequired, "JSON path expression must return single scalar item"), item)
	case q.wrapper == pg.JsonWrapper_JSW_UNCONDITIONAL:
		item = items
	case q.wrapper == pg.JsonWrapper_JSW_CONDITIONAL:
		item = choose(many, items, first)
	}
	return q.let(item, q.convert)
}

func (q *pathQuery) bind() *tree.Expr {
	if q.omitQuotes && q.wrapper > pg.JsonWrapper_JSW_NONE {
		q.fail(q.at, pgerr.SyntaxError, "SQL/JSON QUOTES behavior must not be specified when WITH WRAPPER is used")
	}
	guard := func(e *tree.Expr) *tree.Expr {
		if raises(q.onError) {
			return e
		}
		return try(e, q.behavior(q.onError))
	}
	return q.let(q.document, func(document *tree.Expr) *tree.Expr {
		return q.let(q.path, func(path *tree.Expr) *tree.Expr {
			if q.op == pg.JsonExprOp_JSON_EXISTS_OP {
				return guard(q.truth(q.runPath("exists", document, path, q.path, q.variables, q.at)))
			}
			helper := "items"
			if q.op == pg.JsonExprOp_JSON_VALUE_OP && !isJSON(q.result) {
				helper = "scalars"
			}
			all := q.runPath(helper, document, path, q.path, q.variables, q.at)
			if !raises(q.onError) {
				all = try(all, null(types.JSONB))
			}
			found := q.let(all, func(items *tree.Expr) *tree.Expr {
				count := q.builtin("jsonb_array_length", q.at, items)
				some := choose(q.predicate("=", count, integer(0), q.at), q.behavior(q.onEmpty), guard(q.only(items, count)))
				return choose(nullTest(items, true), q.behavior(q.onError), some)
			})
			return choose(tree.Test(tree.Or, nullTest(document, true), nullTest(path, true)), guard(q.read(null(types.Text))), found)
		})
	})
}

// A jsonTable binds JSON_TABLE as a lateral join for each NESTED path.
type jsonTable struct {
	*binder
	scope     *scope
	variables pathVariables
	strict    bool
	names     []string
}

func (b *binder) jsonTable(s *scope, n *pg.JsonTable) (tree.Rel, *item) {
	s.clause = clause{name: "functions in FROM"}
	t := &jsonTable{binder: b, scope: s, variables: b.passing(s, n.Passing, n.Location), strict: raises(n.OnError)}
	if n.OnError != nil && !t.strict && n.OnError.Btype != pg.JsonBehaviorType_JSON_BEHAVIOR_EMPTY_ARRAY && n.OnError.Btype != pg.JsonBehaviorType_JSON_BEHAVIOR_EMPTY {
		b.fail(n.OnError.Location, pgerr.SyntaxError, "invalid ON ERROR behavior")
	}
	if t.variables.object.HasSubquery() {
		b.unsupported(n.Location, "a subquery in the PASSING clause of JSON_TABLE")
	}
	rel, it := b.derived(t.rows(b.jsonValue(s, n.ContextItem, types.JSONB), n.Pathspec, n.Columns))
	it.name, it.unlockable = "json_table", "a table function"
	return rel, it
}

func (t *jsonTable) declare(name string, at int32) {
	if name != "" && slices.Contains(t.names, name) {
		t.fail(at, pgerr.DuplicateAlias, "duplicate JSON_TABLE column or path name: %s", name)
	}
	t.names = append(t.names, name)
}

// rows returns the rows for the items that a path finds in a document.
func (t *jsonTable) rows(document *tree.Expr, spec *pg.JsonTablePathSpec, columns []*pg.Node) *result {
	t.declare(spec.Name, spec.NameLocation)
	path := t.implicit(t.expr(t.scope, spec.String_), types.JSONPath)
	all := t.runPath("items", document, path, path, t.variables, spec.Location)
	if !t.strict {
		all = try(all, null(types.JSONB))
	}
	item := t.out.Column("item", types.JSONB, types.NoTypmod)
	items := &tree.Functions{
		Calls:      []tree.FunctionCall{{Expr: t.builtin("jsonb_array_elements", spec.Location, all), Columns: []*tree.Column{item}}},
		Ordinality: t.out.Column("ordinality", types.Int8, types.NoTypmod),
	}
	r, numbered := &result{rel: items}, false
	for _, node := range columns {
		if n := node.GetJsonTableColumn(); n.Coltype != pg.JsonTableColumnType_JTC_NESTED {
			if t.declare(n.Name, n.Location); n.Coltype == pg.JsonTableColumnType_JTC_FOR_ORDINALITY {
				if numbered {
					t.fail(n.Location, pgerr.SyntaxError, "only one FOR ORDINALITY column is allowed")
				}
				numbered = true
			}
			e := t.column(n, item.Ref(), items.Ordinality.Ref())
			if r.outputs = append(r.outputs, output{n.Name, e}); t.noting() {
				t.Notes.Exprs[node] = e
			}
		}
	}
	// The rows of sibling paths follow one another, each with NULL for the columns of the others.
	siblings := &tree.SetOp{}
	for _, node := range columns {
		n := node.GetJsonTableColumn()
		if n.Coltype != pg.JsonTableColumnType_JTC_NESTED {
			continue
		}
		nested, arm := t.rows(item.Ref(), n.Pathspec, n.Columns), &tree.Query{}
		for _, c := range siblings.Columns {
			arm.Exprs = append(arm.Exprs, null(c.Type))
		}
		arm.Rel, arm.Exprs = nested.rel, append(arm.Exprs, exprsOf(nested.outputs)...)
		for _, o := range nested.outputs {
			c := t.out.ColumnFor(o.name, o.expr)
			siblings.Columns, r.outputs = append(siblings.Columns, c), append(r.outputs, output{o.name, c.Ref()})
			for _, earlier := range siblings.Arms {
				earlier.Exprs = append(earlier.Exprs, null(c.Type))
			}
		}
		siblings.Arms = append(siblings.Arms, arm)
	}
	if len(siblings.Arms) > 0 {
		r.rel = &tree.Join{Kind: tree.Left, Left: items, Right: siblings, Method: tree.Lateral}
	}
	return r
}

func (t *jsonTable) column(n *pg.JsonTableColumn, item, ordinality *tree.Expr) *tree.Expr {
	if n.Coltype == pg.JsonTableColumnType_JTC_FOR_ORDINALITY {
		return t.explicit(ordinality, types.Int4)
	}
	q := &pathQuery{
		binder: t.binder, scope: t.scope, op: pg.JsonExprOp_JSON_VALUE_OP, document: item, variables: t.variables,
		wrapper: n.Wrapper, omitQuotes: n.Quotes == pg.JsonQuotes_JS_QUOTES_OMIT, onEmpty: n.OnEmpty, onError: n.OnError, at: n.Location,
	}
	q.result, q.typmod = t.typeName(n.TypeName)
	if n.Pathspec != nil {
		q.path = t.explicit(t.expr(t.scope, n.Pathspec.String_), types.JSONPath)
	} else {
		q.path = t.explicit(unknown(string(jsonb.AppendQuoted([]byte("$."), n.Name))), types.JSONPath)
	}
	switch base := q.result.Base(); {
	case n.Coltype == pg.JsonTableColumnType_JTC_EXISTS:
		q.op = pg.JsonExprOp_JSON_EXISTS_OP
	case n.Coltype == pg.JsonTableColumnType_JTC_FORMATTED, isJSON(base), base.Elem != nil, base.IsRow(),
		n.Wrapper > pg.JsonWrapper_JSW_UNSPEC, n.Quotes > pg.JsonQuotes_JS_QUOTES_UNSPEC:
		q.op = pg.JsonExprOp_JSON_QUERY_OP
	}
	return q.bind()
}
