// Package json declares the functions, operators and casts of json, jsonb and jsonpath.
package json

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	flavor[jsonb.Text]{t, types.JSON, jsonb.OpenText, func(text []byte) (value, error) { return types.NewBytes(text), nil }}.declare()
	flavor[jsonb.Value]{t, types.JSONB, func(s string) (jsonb.Value, error) { return jsonb.Value(s), nil }, parseJSONB}.declare()
	t.Func("row_to_json(record) json stable", prettyJSON)
	t.Func("row_to_json(record, bool) json stable", prettyJSON)
	t.Func("array_to_json(anyarray) json stable", prettyJSON)
	t.Func("array_to_json(anyarray, bool) json stable", prettyJSON)
	declareBinary(t)
	declarePaths(t)
	declareSyntax(t)
}

func parseJSONB(text []byte) (value, error) {
	v, err := jsonb.Parse(types.NewBytes(text).Text())
	return types.NewJSONB(v), err
}

// flavor is json or jsonb, for declaring the functions that both have. In signatures, JSON stands for its name.
type flavor[D jsonb.Document[D]] struct {
	table *builtin.Table
	typ   *types.Type
	open  func(string) (D, error)
	// finish makes a value from valid text.
	finish func(text []byte) (value, error)
}

func (f flavor[D]) named(signature string) string {
	return strings.ReplaceAll(signature, "JSON", f.typ.Name)
}

// reading is for a function whose first argument is a document.
func (f flavor[D]) reading(read func(c *call, d D, rest []value) (value, error)) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		d, err := f.open(a[0].Text())
		if err != nil {
			return types.Null, err
		}
		return read(c, d, a[1:])
	}
}

func asDocument[D jsonb.Document[D]](d D) value {
	if d == "" {
		return types.Null
	}
	return types.NewText(string(d))
}

func asText[D jsonb.Document[D]](d D) value {
	if d == "" || d.Kind() == jsonb.KindNull {
		return types.Null
	}
	return types.NewText(d.Unquoted())
}

func needKind[D jsonb.Document[D]](d D, k jsonb.Kind) error {
	if d.Kind() != k {
		return builtin.BadArgument("expected a JSON %s, but found a JSON %s", k, d.Kind())
	}
	return nil
}

// listing is for a function that returns something for each child of its argument.
func listing[D jsonb.Document[D], C any](f flavor[D], k jsonb.Kind, children func(D) []C, each func(*call, C) value) builtin.SetFunc {
	return builtin.Elements(f.reading(func(c *call, d D, _ []value) (value, error) {
		if err := needKind(d, k); err != nil {
			return types.Null, err
		}
		var rows []value
		for _, child := range children(d) {
			rows = append(rows, each(c, child))
		}
		return types.NewList(rows), nil
	}))
}

func (f flavor[D]) declare() {
	f.declareAccess("", "", "JSON", asDocument[D])
	f.declareAccess(">", "_text", "text", asText[D])
	f.table.Func(f.named("JSON_typeof(JSON) text"), f.reading(func(_ *call, d D, _ []value) (value, error) {
		return types.NewText(d.Kind().String()), nil
	}))
	f.table.Func(f.named("JSON_array_length(JSON) int4"), f.reading(func(_ *call, d D, _ []value) (value, error) {
		if err := needKind(d, jsonb.KindArray); err != nil {
			return types.Null, err
		}
		return types.NewInt(int64(len(d.Elements()))), nil
	}))
	f.table.Set(f.named("JSON_object_keys(JSON) setof text"), listing(f, jsonb.KindObject, D.Members, func(_ *call, m jsonb.Member[D]) value {
		return types.NewText(m.Key)
	}))
	f.table.Func(f.named("JSON_strip_nulls(target JSON, strip_in_arrays bool = false) JSON"), f.reading(func(_ *call, d D, a []value) (value, error) {
		keep := func(parent jsonb.Kind, child D) bool {
			return child.Kind() != jsonb.KindNull || parent == jsonb.KindArray && !a[0].Bool()
		}
		return f.finish(jsonb.AppendCompact(nil, d, keep, func(s string) string { return s }))
	}))
	f.declareBuilders()
	f.declarePopulate()
}

// declareAccess declares the functions that return parts of a document, either as documents or as text.
func (f flavor[D]) declareAccess(arrow, suffix, result string, convert func(D) value) {
	f.table.Func(f.named("->"+arrow+" JSON_object_field"+suffix+"(from_json JSON, field_name text) "+result),
		f.reading(func(_ *call, d D, a []value) (value, error) { return convert(d.Field(a[0].Text())), nil }))
	f.table.Func(f.named("->"+arrow+" JSON_array_element"+suffix+"(from_json JSON, element_index int4) "+result),
		f.reading(func(_ *call, d D, a []value) (value, error) {
			// A scalar of jsonb passes for an array of itself.
			if i := a[0].Int(); f.typ == types.JSONB && d.Kind() < jsonb.KindArray && (i == 0 || i == -1) {
				return convert(d), nil
			}
			return convert(d.Index(int(a[0].Int()))), nil
		}))
	path := f.reading(func(_ *call, d D, a []value) (value, error) { return convert(follow(d, a[0].Array().Elems)), nil })
	f.table.Func(f.named("#>"+arrow+"(JSON, text[]) "+result), path)
	f.table.Func(f.named("JSON_extract_path"+suffix+"(from_json JSON, variadic path_elems text[]) "+result), path)
	f.table.Set(f.named("JSON_array_elements"+suffix+"(from_json JSON) setof (value "+result+")"),
		listing(f, jsonb.KindArray, D.Elements, func(_ *call, d D) value { return convert(d) }))
	f.table.Set(f.named("JSON_each"+suffix+"(from_json JSON) setof (key text, value "+result+")"),
		listing(f, jsonb.KindObject, D.Members, func(c *call, m jsonb.Member[D]) value {
			return types.NewRecord(c.Result, []value{types.NewText(m.Key), convert(m.Value)})
		}))
}

func parseIndex(step value) (int, bool) {
	i, err := strconv.ParseInt(strings.TrimLeft(step.Text(), " "), 10, 32)
	return int(i), err == nil
}

func follow[D jsonb.Document[D]](d D, path []value) D {
	if slices.ContainsFunc(path, value.IsNull) {
		return ""
	}
	for ; len(path) > 0 && d != ""; path = path[1:] {
		if i, ok := parseIndex(path[0]); ok && d.Kind() == jsonb.KindArray {
			d = d.Index(i)
		} else {
			d = d.Field(path[0].Text())
		}
	}
	return d
}

// separate appends a comma, unless dst ends with the bracket that opens the list.
func separate(dst []byte, comma string) []byte {
	if last := dst[len(dst)-1]; last == '[' || last == '{' {
		return dst
	}
	return append(dst, comma...)
}
