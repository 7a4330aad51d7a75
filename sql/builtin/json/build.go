package json

import (
	"slices"
	"strconv"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/aggregate"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
)

// Append appends any value as JSON.
func Append(env *types.Env, dst []byte, t *types.Type, v value) []byte {
	return appendJSON(env, dst, t, v, ",")
}

// appendJSON separates the outermost elements or fields by comma.
func appendJSON(env *types.Env, dst []byte, t *types.Type, v value, comma string) []byte {
	switch t, dst = t.Base(), pgerr.Bounded(dst); {
	case v.IsNull():
		return append(dst, "null"...)
	case t == types.Bool:
		return strconv.AppendBool(dst, v.Bool())
	case t == types.JSON, t == types.JSONB, t == types.Int2, t == types.Int4, t == types.Int8:
		return t.AppendText(env, dst, v)
	case t == types.Date:
		return append(new(datetime.Settings).AppendDate(append(dst, '"'), v.Int()), '"')
	case t == types.Timestamp:
		return append(datetime.AppendISO(append(dst, '"'), v.Int(), nil, false), '"')
	case t == types.TimestampTZ:
		return append(datetime.AppendISO(append(dst, '"'), v.Int(), env.Zone, true), '"')
	case t.Elem != nil:
		return v.Array().AppendNested(dst, "[", comma, "]", func(dst []byte, e value) []byte { return Append(env, dst, t.Elem, e) })
	case t.IsRow():
		dst = append(dst, '{')
		for i, f := range v.Record().Type.Fields {
			dst = Append(env, append(jsonb.AppendQuoted(separate(dst, comma), f.Name), ':'), f.Type, v.Record().Fields[i])
		}
		return append(dst, '}')
	}
	text := t.Text(env, v)
	if (t == types.Numeric || t == types.Float4 || t == types.Float8) && jsonb.IsNumber(text) {
		return append(dst, text...)
	}
	return jsonb.AppendQuoted(dst, text)
}

func prettyJSON(c *call, a []value) (value, error) {
	comma := ","
	if len(a) > 1 && a[1].Bool() {
		comma = ",\n "
	}
	return types.NewBytes(appendJSON(c.Env, nil, c.Args[0], a[0], comma)), nil
}

// list is the arguments that become an array or an object.
type list struct {
	values            []value
	typeOf            func(int) *types.Type
	skipNulls, unique bool
	// padding goes inside an object's braces. With breakLines, an array's nested elements start lines.
	padding    string
	breakLines bool
	nullKey    pgerr.Code
}

func (f flavor[D]) array(c *call, l list) (value, error) {
	out := []byte{'['}
	for i, v := range l.values {
		if t := l.typeOf(i).Base(); l.breakLines && !v.IsNull() && (t.Elem != nil || t.IsRow()) {
			out = Append(c.Env, separate(out, ", \n "), t, v)
		} else if !v.IsNull() || !l.skipNulls {
			out = Append(c.Env, separate(out, ", "), t, v)
		}
	}
	return f.finish(pgerr.Bounded(append(out, ']')))
}

func (f flavor[D]) object(c *call, l list) (value, error) {
	if len(l.values)%2 != 0 {
		return types.Null, builtin.BadArgument("argument list must have even number of elements")
	}
	out, comma, seen := []byte("{"+l.padding), "", map[string]bool{}
	for i := 0; i < len(l.values); i += 2 {
		t := l.typeOf(i).Base()
		if l.values[i].IsNull() {
			return types.Null, pgerr.New(l.nullKey, "null value not allowed for object key")
		} else if t.Elem != nil || t.IsRow() || t == types.JSON || t == types.JSONB {
			return types.Null, builtin.BadArgument("key value must be scalar, not array, composite, or json")
		}
		key := string(Append(c.Env, nil, t, l.values[i]))
		if key[0] != '"' {
			key = `"` + key + `"`
		}
		if seen[key] {
			return types.Null, pgerr.New(pgerr.DuplicateJSONObjectKeyValue, "duplicate JSON object key value: %s", key)
		} else if l.unique {
			seen[key] = true
		}
		if !l.values[i+1].IsNull() || !l.skipNulls {
			out, comma = Append(c.Env, append(out, comma+key+" : "...), l.typeOf(i+1), l.values[i+1]), ", "
		}
	}
	return f.finish(pgerr.Bounded(append(out, l.padding+"}"...)))
}

func (f flavor[D]) declareBuilders() {
	t, nullKey := f.table, pgerr.NullValueNotAllowed
	if f.typ == types.JSONB {
		nullKey = pgerr.InvalidParameterValue
	}
	t.Func(f.named("to_JSON(anyelement) JSON stable"), func(c *call, a []value) (value, error) { return f.finish(Append(c.Env, nil, c.Args[0], a[0])) })
	for name, build := range []func(*call, list) (value, error){f.array, f.object} {
		for _, args := range []string{"()", "(variadic any)"} {
			t.Func(f.named([...]string{"JSON_build_array", "JSON_build_object"}[name]+args+" JSON stable nonstrict"), func(c *call, a []value) (value, error) {
				values, typeOf, ok := c.Spread(a, 0)
				if !ok {
					return types.Null, nil
				}
				return build(c, list{values: values, typeOf: typeOf, nullKey: nullKey})
			})
		}
	}
	collect := func(signature string, l list, build func(*call, list) (value, error)) {
		t.Aggregate(f.named(signature+" JSON nonstrict"), aggregate.Collecting(func(c *call, rows []value) (value, error) {
			l := l
			l.values, l.typeOf, l.nullKey = rows, func(i int) *types.Type { return c.Args[i%len(c.Args)] }, nullKey
			return build(c, l)
		}))
	}
	for _, strict := range []string{"", "_strict"} {
		collect("JSON_agg"+strict+"(anyelement)", list{skipNulls: strict != "", breakLines: true}, f.array)
		for _, unique := range []string{"", "_unique"} {
			collect("JSON_object_agg"+unique+strict+"(key any, value any)", list{skipNulls: strict != "", unique: unique != "", padding: " "}, f.object)
		}
	}
	fromText := func(c *call, a []value) (value, error) {
		pairs, err := textPairs(a)
		if err != nil {
			return types.Null, err
		}
		return f.object(c, list{values: pairs, typeOf: func(int) *types.Type { return types.Text }, nullKey: pgerr.NullValueNotAllowed})
	}
	t.Func(f.named("JSON_object(text[]) JSON"), fromText)
	t.Func(f.named("JSON_object(text[], text[]) JSON"), fromText)
}

// textPairs returns keys and values in turn, from an array of pairs or an array of each.
func textPairs(args []value) ([]value, error) {
	first := args[0].Array()
	if len(args) == 1 && len(first.Elems)%2 == 0 && (len(first.Dims) < 2 || len(first.Dims) == 2 && first.Dims[1].Len == 2) {
		return first.Elems, nil
	} else if len(args) == 1 || max(len(first.Dims), len(args[1].Array().Dims)) > 1 || len(first.Elems) != len(args[1].Array().Elems) {
		return nil, pgerr.New(pgerr.ArraySubscriptError, "the keys and values do not pair up")
	}
	pairs := slices.Grow([]value(nil), 2*len(first.Elems))
	for i, key := range first.Elems {
		pairs = append(pairs, key, args[1].Array().Elems[i])
	}
	return pairs, nil
}
