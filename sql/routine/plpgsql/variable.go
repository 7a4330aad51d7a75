package plpgsql

import (
	"cmp"
	"errors"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/types"
)

type variable struct {
	name              string
	index             int
	typ               *types.Type
	typmod            int32
	constant, notNull bool
	initial           *query
	cursor            *boundCursor
}

func (v *variable) isRow() bool { return v.typ.IsRow() }

// isPolymorphic is true only while a routine is being checked, and has no actual types.
func (v *variable) isPolymorphic() bool { return v.typ.Kind == types.KindPseudo }

// declaration reads one, and returns its variable unless it is an alias.
func (p *parser) declaration() *variable {
	name := p.identifier()
	if p.scope.names[name] != nil {
		p.failf(pgerr.SyntaxError, `duplicate declaration at or near "%s"`, name)
	}
	if outer, _ := p.scope.lookup([]string{name}); outer != nil && p.Checking {
		p.fail(p.extraCheck("shadowed_variables", pgerr.New(pgerr.DuplicateAlias, `variable "%s" shadows a previously defined variable`, name)))
	}
	if p.accept("alias", "for") {
		if v, _ := p.seesVariable(); v == nil {
			p.failf(pgerr.UndefinedObject, `variable "%s" does not exist`, p.peek(0).Text)
		}
		p.scope.names[name] = p.variable()
		return nil
	}
	if p.sees("cursor", "scroll", "no") {
		cursor := p.cursorDeclaration()
		v := p.declare(name, types.RefCursor)
		v.cursor = cursor
		return v
	}
	constant := p.accept("constant")
	t, typmod := p.typeName("collate", "not", "default", ":=", "=", ";")
	if p.accept("collate") {
		p.fail(pgerr.Unsupported("COLLATE in the declaration of a variable"))
	}
	notNull := p.accept("not", "null")
	var initial *query
	if p.accept("default") || p.accept(":=") || p.accept("=") {
		initial = p.expression(";")
	} else if notNull {
		p.failf(pgerr.NullValueNotAllowed, `variable "%s" must have a default value, since it's declared NOT NULL`, name)
	}
	v := p.declare(name, t)
	v.typmod, v.constant, v.notNull, v.initial = typmod, constant, notNull, initial
	return v
}

func (p *parser) typeName(enders ...string) (*types.Type, int32) {
	t, typmod, err := p.resolveType(p.until(enders...))
	if err == nil && t.Kind == types.KindPseudo && !t.Is(types.Record) && !slices.ContainsFunc(p.numbered, (*variable).isPolymorphic) {
		err = pgerr.New(pgerr.FeatureNotSupported, "a variable cannot have pseudo-type %s", t)
	}
	if p.fail(err); p.err != nil {
		return types.Text, types.NoTypmod
	}
	return t, typmod
}

func (p *parser) resolveType(tokens []parse.Token) (t *types.Type, typmod int32, err error) {
	view, names := p.session.View(), dottedName(tokens)
	suffix := tokens[max(0, 2*len(names)-1):]
	if len(names) == 0 || len(suffix) < 2 || !suffix[0].Is("%") {
		name, err := parse.TypeName(p.text(tokens))
		if err != nil {
			return nil, 0, err
		}
		return view.ResolveType(name)
	}
	if suffix[1].Is("rowtype") {
		t, err = p.rowType(names)
		typmod = types.NoTypmod
	} else {
		t, typmod, err = p.typeOf(names)
	}
	if err == nil && len(suffix) > 2 && t.Array != nil {
		t = t.Array
	}
	return t, typmod, err
}

func (p *parser) rowType(names []string) (*types.Type, error) {
	view := p.session.View()
	name, err := view.NameFrom(names...)
	if err != nil {
		return nil, err
	}
	oid, err := view.Find(catalog.Relations, name)
	if r := view.RelationByOID(oid); r != nil && r.RowType != nil {
		return r.RowType, nil
	}
	return nil, cmp.Or(err, catalog.UndefinedRelation(name))
}

// typeOf resolves name%TYPE.
func (p *parser) typeOf(names []string) (*types.Type, int32, error) {
	v, used := p.scope.lookup(names)
	switch {
	case v != nil && used == len(names):
		return v.typ, v.typmod, nil
	case v != nil:
		i, err := fieldIndex(v.typ, v.name, names[used])
		if err != nil {
			return nil, 0, err
		}
		return v.typ.Base().Fields[i].Type, v.typ.Base().Fields[i].Typmod, nil
	case len(names) == 1:
		return nil, 0, pgerr.New(pgerr.UndefinedObject, `variable "%s" does not exist`, names[0])
	}
	column := &pg.TypeName{PctType: true}
	for _, name := range names {
		column.Names = append(column.Names, pg.MakeStrNode(name))
	}
	return p.session.View().ResolveType(column)
}

// initialize gives a variable its first value, each time that its block is entered.
func (f *frame) initialize(v *variable) (err error) {
	value, from := types.Null, v.typ
	if f.values[v.index] = types.Null; v.initial != nil {
		if value, from, err = f.eval(v.initial); err != nil {
			return err
		}
	}
	return f.assign(target{variable: v}, value, from)
}

// A target is a variable, or a part of one, that can be assigned to.
type target struct {
	*variable
	path []selector
}

// A selector is a field, or the subscripts of an element or slice.
type selector struct {
	field      string
	subscripts []subscript
	slice      bool
}

// A subscript of an element has only an upper bound. Either bound of a slice may be nil.
type subscript struct {
	lower, upper *query
	colon        bool
}

func (p *parser) target() target {
	t := target{variable: p.variable()}
	if t.constant {
		p.failf(pgerr.ErrorInAssignment, `variable "%s" is declared CONSTANT`, t.name)
	}
	for p.sees(".", "[") {
		var s selector
		if p.accept(".") {
			s.field = p.identifier()
		}
		for s.field == "" && p.accept("[") {
			var bounds subscript
			if !p.sees(":") {
				bounds.upper = p.expression(":", "]")
			}
			if p.accept(":") {
				if s.slice, bounds = true, (subscript{lower: bounds.upper, colon: true}); !p.sees("]") {
					bounds.upper = p.expression("]")
				}
			}
			p.expect("]")
			s.subscripts = append(s.subscripts, bounds)
		}
		t.path = append(t.path, s)
	}
	return t
}

func (p *parser) targets() (list []target) {
	for more := true; more; more = p.accept(",") {
		list = append(list, p.target())
	}
	return list
}

// A typed value is one with its type and modifier.
type typed struct {
	value  types.Value
	typ    *types.Type
	typmod int32
}

func (f *frame) assign(t target, v types.Value, from *types.Type) error {
	if t.typ.Is(types.Record) && t.path == nil && !v.IsNull() && !from.IsRow() {
		return pgerr.New(pgerr.DatatypeMismatch, "cannot assign non-composite value to a record variable")
	}
	v, err := f.replace(t.name, typed{f.values[t.index], t.typ, t.typmod}, t.path, typed{value: v, typ: from})
	if err != nil {
		return err
	}
	if t.notNull && v.IsNull() {
		return pgerr.New(pgerr.NullValueNotAllowed, `null value cannot be assigned to variable "%s" declared NOT NULL`, t.name)
	}
	f.values[t.index] = v
	return nil
}

// replace returns a copy of whole in which the part at path is the given one.
func (f *frame) replace(name string, whole typed, path []selector, part typed) (v types.Value, err error) {
	switch {
	case len(path) == 0:
		return host.Convert(f.session, part.value, part.typ, whole.typ, whole.typmod)
	case path[0].field != "":
		v, err = f.replaceField(name, whole, path, part)
	default:
		v, err = f.replaceElement(name, whole, path, part)
	}
	if err != nil {
		return v, err
	}
	return v, f.session.Env().Constrain(whole.typ, v)
}

func (f *frame) replaceField(name string, whole typed, path []selector, part typed) (types.Value, error) {
	t := whole.typ.Base()
	var fields []types.Value
	if !t.IsRow() {
		return types.Null, pgerr.New(pgerr.DatatypeMismatch, `cannot assign to field "%s" because type %s is not a composite type`, path[0].field, t)
	}
	if !whole.value.IsNull() {
		t, fields = whole.value.Record().Type, whole.value.Record().Fields
	}
	i, err := fieldIndex(t, name, path[0].field)
	if err != nil {
		return types.Null, err
	}
	fields = append(make([]types.Value, 0, len(t.Fields)), fields...)[:len(t.Fields)]
	fields[i], err = f.replace(name, typed{fields[i], t.Fields[i].Type, t.Fields[i].Typmod}, path[1:], part)
	return types.NewRecord(t, fields), err
}

func (f *frame) replaceElement(name string, whole typed, path []selector, part typed) (types.Value, error) {
	t, array := whole.typ.Base(), &types.Array{}
	whole.typmod = whole.typ.BaseTypmod(whole.typmod)
	if t.Elem == nil {
		return types.Null, pgerr.New(pgerr.DatatypeMismatch, "cannot subscript type %s because it does not support subscripting", t)
	}
	if !whole.value.IsNull() {
		array = whole.value.Array()
	}
	spans := make([]types.Span, len(path[0].subscripts))
	indexes := make([]int, len(spans))
	for i, s := range path[0].subscripts {
		lower, upper := 1, 0
		if i < len(array.Dims) && s.colon {
			lower, upper = array.Dims[i].Lower, array.Dims[i].Lower+array.Dims[i].Len-1
		}
		if err := errors.Join(f.bound(s.lower, &lower), f.bound(s.upper, &upper)); err != nil {
			return types.Null, err
		}
		spans[i], indexes[i] = types.Span{Lower: lower, Upper: upper}, upper
	}
	if path[0].slice {
		source, err := host.Convert(f.session, part.value, part.typ, t, whole.typmod)
		if err != nil || source.IsNull() {
			return whole.value, err
		}
		return array.SetSlice(spans, source.Array())
	}
	element, err := f.replace(name, typed{array.Get(indexes), t.Elem, whole.typmod}, path[1:], part)
	if err != nil {
		return types.Null, err
	}
	return array.Set(indexes, element)
}

func (f *frame) bound(q *query, into *int) error {
	if q == nil {
		return nil
	}
	v, err := f.required(q, types.Int4, "array subscript in assignment")
	*into = int(v.Int())
	return err
}

// assignRow stores a row, or NULLs if it is nil, in one variable of a row type or in a list of others.
func (f *frame) assignRow(targets []target, row []types.Value, rowType *types.Type) error {
	if row == nil {
		row = make([]types.Value, len(rowType.Fields))
	}
	t, wanted := targets[0], len(targets)
	whole := wanted == 1 && t.path == nil && t.isRow()
	if whole {
		wanted = cmp.Or(len(t.typ.Base().Fields), len(row))
	}
	if wanted != len(row) {
		if err := f.extraCheck("strict_multi_assignment", errFieldCount); err != nil {
			return err
		}
	}
	if whole {
		return f.assign(t, types.NewRecord(rowType, slices.Clone(row)), rowType)
	}
	for i, t := range targets {
		v, from := types.Null, types.Text
		if i < len(row) {
			v, from = row[i], rowType.Fields[i].Type
		}
		if err := f.assign(t, v, from); err != nil {
			return err
		}
	}
	return nil
}
