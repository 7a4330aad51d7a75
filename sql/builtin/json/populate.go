package json

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
)

func (f flavor[D]) declarePopulate() {
	// rows makes an array of records: from each element of the document if set is true, else from itself.
	rows := func(set bool) builtin.Scalar {
		return func(c *call, a []value) (value, error) {
			t, base, source := c.Args[0], a[0], a[len(a)-1]
			if len(a) == 1 {
				t, base = c.Result, types.Null
			} else if t.Is(types.Record) && base.IsNull() || c.Result.Fields != nil {
				t = c.Result
			}
			if !t.IsRow() {
				return types.Null, pgerr.New(pgerr.DatatypeMismatch, "first argument must be a row type")
			} else if t.Base().Fields == nil && base.IsNull() {
				return types.Null, pgerr.New(pgerr.FeatureNotSupported, "could not determine row type for result").
					WithHint("Provide a non-null record argument, or call the function in the FROM clause using a column definition list.")
			} else if source.IsNull() && set {
				return types.Null, nil
			} else if source.IsNull() {
				return types.NewList([]value{base}), nil
			}
			return f.records(c.Env, t, base, source, set)
		}
	}
	all := rows(false)
	one := func(c *call, a []value) (value, error) {
		list, err := all(c, a)
		if err != nil {
			return types.Null, err
		}
		return list.Array().Elems[0], nil
	}
	f.table.Func(f.named("JSON_populate_record(base anyelement, from_json JSON) anyelement stable nonstrict"), one)
	f.table.Func(f.named("JSON_to_record(JSON) record stable"), one)
	f.table.Set(f.named("JSON_populate_recordset(base anyelement, from_json JSON) setof anyelement stable nonstrict"), builtin.Elements(rows(true)))
	f.table.Set(f.named("JSON_to_recordset(JSON) setof record stable nonstrict"), builtin.Elements(rows(true)))
	if f.typ == types.JSONB {
		f.table.Func("jsonb_populate_record_valid(anyelement, jsonb) bool stable nonstrict", func(c *call, a []value) (value, error) {
			_, err := all(c, a)
			if pgerr.Is(err, pgerr.DatatypeMismatch) {
				return types.Null, err
			}
			return types.NewBool(err == nil), nil
		})
	}
}

func (f flavor[D]) records(env *types.Env, t *types.Type, base, source value, set bool) (value, error) {
	d, err := f.open(source.Text())
	if err == nil && set {
		err = needKind(d, jsonb.KindArray)
	}
	if err != nil {
		return types.Null, err
	}
	objects := []D{d}
	if set {
		objects = d.Elements()
	}
	records := make([]value, len(objects))
	for i, object := range objects {
		if err = needKind(object, jsonb.KindObject); err == nil {
			records[i], err = populate(env, object, t, types.NoTypmod, base)
		}
		if err != nil {
			return types.Null, err
		}
	}
	return types.NewList(records), nil
}

// populate takes the fields that d lacks from base, if t is a row.
func populate[D jsonb.Document[D]](env *types.Env, d D, t *types.Type, typmod int32, base value) (v value, err error) {
	switch under, typmod := t.Base(), t.BaseTypmod(typmod); {
	case d == "" || d.Kind() == jsonb.KindNull:
	case under == types.JSON || under == types.JSONB:
		v, err = under.Parse(env, d.String(), typmod)
	case d.Kind() != jsonb.KindString && under.Elem != nil:
		v, err = populateArray(env, d, under.Elem, typmod, 1)
	case d.Kind() != jsonb.KindString && under.IsRow():
		v, err = populateRecord(env, d, under, base)
	default:
		v, err = under.Parse(env, strings.Clone(d.Unquoted()), typmod)
	}
	if err != nil {
		return types.Null, err
	}
	return v, env.Constrain(t, v)
}

func populateRecord[D jsonb.Document[D]](env *types.Env, d D, t *types.Type, base value) (value, error) {
	err := needKind(d, jsonb.KindObject)
	fields := make([]value, len(t.Fields))
	if !base.IsNull() {
		actual := base.Record().Type
		if t.Fields == nil {
			t = actual
		} else if !slices.EqualFunc(t.Fields, actual.Fields, func(a, b types.Field) bool { return a.Type.Is(b.Type) }) {
			return types.Null, pgerr.New(pgerr.DatatypeMismatch, "function return row and query-specified return row do not match")
		}
		fields = slices.Clone(base.Record().Fields)
	}
	for i := 0; i < len(fields) && err == nil; i++ {
		if f := t.Fields[i]; d.Field(f.Name) != "" || base.IsNull() {
			fields[i], err = populate(env, d.Field(f.Name), f.Type, f.Typmod, fields[i])
		}
	}
	return types.NewRecord(t, fields), err
}

// populateArray gives the array as many dimensions as its first element has levels.
func populateArray[D jsonb.Document[D]](env *types.Env, d D, elem *types.Type, typmod int32, depth int) (value, error) {
	if d.Kind() != jsonb.KindArray {
		return types.Null, pgerr.New(pgerr.InvalidTextRepresentation, "expected JSON array")
	} else if _, err := types.CountElems(make([]types.Dim, depth)); err != nil {
		return types.Null, err
	}
	children := d.Elements()
	nested := len(children) > 0 && children[0].Kind() == jsonb.KindArray
	values := make([]value, len(children))
	for i, child := range children {
		var err error
		if nested {
			values[i], err = populateArray(env, child, elem, typmod, depth+1)
		} else {
			values[i], err = populate(env, child, elem, typmod, types.Null)
		}
		if err != nil {
			return types.Null, err
		}
	}
	if !nested {
		return types.NewList(values), nil
	} else if stacked, err := types.Stack(values); err == nil {
		return stacked, nil
	}
	return types.Null, pgerr.New(pgerr.InvalidTextRepresentation, "malformed JSON array").
		WithDetail("Multidimensional arrays must have sub-arrays with matching dimensions.")
}
