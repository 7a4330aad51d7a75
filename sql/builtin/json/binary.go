package json

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
)

type member = jsonb.Member[jsonb.Value]

// declareBinary declares what only jsonb has.
func declareBinary(t *builtin.Table) {
	contains := func(_ *call, a []value) (value, error) {
		return types.NewBool(a[0].JSONB().Contains(a[1].JSONB())), nil
	}
	t.Func("@> jsonb_contains(jsonb, jsonb) bool", contains)
	t.Func("<@ jsonb_contained(jsonb, jsonb) bool", builtin.Commuted(contains))
	t.Func("? jsonb_exists(jsonb, text) bool", func(_ *call, a []value) (value, error) { return types.NewBool(a[0].JSONB().Has(a[1].Text())), nil })
	t.Func("?| jsonb_exists_any(jsonb, text[]) bool", someKey(true))
	t.Func("?& jsonb_exists_all(jsonb, text[]) bool", builtin.Not(someKey(false)))
	t.Func("jsonb_pretty(jsonb) text", func(_ *call, a []value) (value, error) { return types.NewText(a[0].JSONB().Pretty()), nil })
	t.Func("|| jsonb_concat(jsonb, jsonb) jsonb", concatenate)

	t.Func("- jsonb_delete(jsonb, text) jsonb", func(_ *call, a []value) (value, error) { return deleteKeys(a[0].JSONB(), a[1:]) })
	keys := func(_ *call, a []value) (value, error) {
		if len(a[1].Array().Dims) > 1 {
			return types.Null, errSubscripts
		}
		return deleteKeys(a[0].JSONB(), a[1].Array().Elems)
	}
	t.Func("-(jsonb, text[]) jsonb", keys)
	t.Func("jsonb_delete(from_json jsonb, variadic path_elems text[]) jsonb", keys)
	t.Func("- jsonb_delete(jsonb, int4) jsonb", func(c *call, a []value) (value, error) {
		if err := needKind(a[0].JSONB(), jsonb.KindArray); err != nil {
			return types.Null, err
		}
		return edit{}.run(a[0], types.NewList([]value{types.NewText(types.Int4.Text(c.Env, a[1]))}))
	})
	t.Func("#- jsonb_delete_path(jsonb, text[]) jsonb", func(_ *call, a []value) (value, error) { return edit{}.run(a[0], a[1]) })
	const target = "(jsonb_in jsonb, path text[], replacement jsonb, "
	t.Func("jsonb_set"+target+"create_if_missing bool = true) jsonb", func(_ *call, a []value) (value, error) {
		return edit{value: a[2].JSONB(), create: a[3].Bool()}.run(a[0], a[1])
	})
	t.Func("jsonb_insert"+target+"insert_after bool = false) jsonb", func(_ *call, a []value) (value, error) {
		return edit{value: a[2].JSONB(), create: true, insert: true, after: a[3].Bool()}.run(a[0], a[1])
	})
	t.Func("jsonb_set_lax"+target+"create_if_missing bool = true, null_value_treatment text = 'use_json_null') jsonb nonstrict", setLax)
	t.Func("jsonb_subscript_assign(jsonb, text[], jsonb) jsonb nonstrict", assign)

	t.Cast(builtin.Cast{From: types.JSON, To: types.JSONB, Context: builtin.Assignment, Convert: func(_ *types.Env, v value) (value, error) { return parseJSONB(v.Bytes()) }})
	t.Cast(builtin.Cast{From: types.JSONB, To: types.JSON, Context: builtin.Assignment, Convert: func(_ *types.Env, v value) (value, error) {
		return types.NewText(v.JSONB().String()), nil
	}})
	for _, to := range []*types.Type{types.Bool, types.Int2, types.Int4, types.Int8, types.Float4, types.Float8, types.Numeric} {
		t.Cast(builtin.Cast{From: types.JSONB, To: to, Context: builtin.Explicit, Convert: scalarCast(to)})
	}
}

func scalarCast(to *types.Type) builtin.Converter {
	return func(env *types.Env, v value) (value, error) {
		switch d := v.JSONB(); {
		case d == jsonb.Null:
			return types.Null, nil
		case to == types.Bool && d.Kind() == jsonb.KindBool:
			return types.NewBool(d.Bool()), nil
		case to == types.Bool || d.Kind() != jsonb.KindNumber:
			return types.Null, builtin.BadArgument("cannot cast jsonb %s to type %s", d.Kind(), to)
		case to == types.Int2 || to == types.Int4 || to == types.Int8:
			return to.Parse(env, d.Number().Round(0).String(), types.NoTypmod)
		default:
			return to.Parse(env, d.String(), types.NoTypmod)
		}
	}
}

// someKey tests whether any of the keys is present, or else absent.
func someKey(present bool) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		return types.NewBool(slices.ContainsFunc(a[1].Array().Elems, func(key value) bool {
			return !key.IsNull() && a[0].JSONB().Has(key.Text()) == present
		})), nil
	}
}

func concatenate(_ *call, a []value) (value, error) {
	x, y := a[0].JSONB(), a[1].JSONB()
	if err := pgerr.CheckSize(len(x) + len(y)); err != nil {
		return types.Null, err
	} else if x.Kind() == jsonb.KindObject && y.Kind() == jsonb.KindObject {
		return types.NewJSONB(jsonb.NewObject(append(x.Members(), y.Members()...))), nil
	}
	var elems []jsonb.Value
	for _, d := range [...]jsonb.Value{x, y} {
		if d.Kind() == jsonb.KindArray {
			elems = append(elems, d.Elements()...)
		} else {
			elems = append(elems, d)
		}
	}
	return types.NewJSONB(jsonb.NewArray(elems)), nil
}

func deleteKeys(d jsonb.Value, keys []value) (value, error) {
	listed := func(s string) bool {
		return slices.ContainsFunc(keys, func(key value) bool { return !key.IsNull() && key.Text() == s })
	}
	switch d.Kind() {
	case jsonb.KindObject:
		return types.NewJSONB(jsonb.NewObject(slices.DeleteFunc(d.Members(), func(m member) bool { return listed(m.Key) }))), nil
	case jsonb.KindArray:
		return types.NewJSONB(jsonb.NewArray(slices.DeleteFunc(d.Elements(), func(e jsonb.Value) bool {
			return e.Kind() == jsonb.KindString && listed(e.Unquoted())
		}))), nil
	}
	return types.Null, builtin.BadArgument("cannot delete from scalar")
}

func setLax(_ *call, a []value) (value, error) {
	if a[0].IsNull() || a[1].IsNull() || a[3].IsNull() {
		return types.Null, nil
	}
	switch treatment := a[4].Text(); {
	case a[4].IsNull():
	case !a[2].IsNull():
		return edit{value: a[2].JSONB(), create: a[3].Bool()}.run(a[0], a[1])
	case treatment == "use_json_null":
		return edit{value: jsonb.Null, create: a[3].Bool()}.run(a[0], a[1])
	case treatment == "delete_key":
		return edit{}.run(a[0], a[1])
	case treatment == "return_target":
		return a[0], nil
	case treatment == "raise_exception":
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "JSON value must not be null")
	}
	return types.Null, builtin.BadArgument(`null_value_treatment must be "delete_key", "return_target", "use_json_null", or "raise_exception"`)
}

// assign is UPDATE ... SET target[path] = value.
func assign(_ *call, a []value) (value, error) {
	e, path := edit{value: jsonb.Null, create: true, fill: true}, a[1].Array().Elems
	if !a[2].IsNull() {
		e.value = a[2].JSONB()
	}
	if slices.ContainsFunc(path, value.IsNull) {
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "jsonb subscript in assignment must not be null")
	}
	d, err := e.apply(a[0].JSONB(), path)
	return types.NewJSONB(d), err
}

// edit is a change at the end of a path.
type edit struct {
	// value is missing for a deletion.
	value jsonb.Value
	// create adds the last step if it is absent. fill adds every step, and pads arrays with nulls.
	create, fill  bool
	insert, after bool
}

// maxPadding bounds the nulls that an assignment adds to an array.
const maxPadding = 1 << 20

func (e edit) run(target, path value) (value, error) {
	if len(path.Array().Dims) > 1 {
		return types.Null, errSubscripts
	} else if target.JSONB().Kind() < jsonb.KindArray {
		return types.Null, builtin.BadArgument("cannot change a path in a scalar")
	} else if len(path.Array().Elems) == 0 || target.JSONB().Len() == 0 && !e.create {
		return target, nil
	}
	d, err := e.apply(target.JSONB(), path.Array().Elems)
	return types.NewJSONB(d), err
}

var (
	errKeyExists  = builtin.BadArgument("cannot replace existing key")
	errSubscripts = pgerr.New(pgerr.ArraySubscriptError, "wrong number of array subscripts")
)

// apply returns d after the edit. Either may be missing.
func (e edit) apply(d jsonb.Value, path []value) (jsonb.Value, error) {
	if len(path) == 0 {
		if d == "" && !e.create {
			return "", nil
		}
		return e.value, nil
	} else if d == "" && !e.fill {
		return "", nil
	} else if path[0].IsNull() {
		return "", pgerr.New(pgerr.NullValueNotAllowed, "a path element is null")
	}
	i, isIndex := parseIndex(path[0])
	if d == "" && isIndex {
		d, i = jsonb.NewArray(nil), max(i, 0)
	} else if d == "" {
		d = jsonb.NewObject(nil)
	}
	switch key := path[0].Text(); {
	case d.Kind() == jsonb.KindArray && !isIndex:
		return "", pgerr.New(pgerr.InvalidTextRepresentation, `path element is not an integer: "%s"`, key)
	case d.Kind() == jsonb.KindArray:
		return e.applyAt(d, i, path[1:])
	case d.Kind() != jsonb.KindObject && !e.fill:
		return d, nil
	case d.Kind() != jsonb.KindObject, e.insert && len(path) == 1 && d.Field(key) != "":
		return "", errKeyExists
	default:
		child, err := e.apply(d.Field(key), path[1:])
		members := slices.DeleteFunc(d.Members(), func(m member) bool { return m.Key == key })
		if child != "" {
			members = append(members, member{Key: key, Value: child})
		}
		return jsonb.NewObject(members), err
	}
}

func (e edit) applyAt(d jsonb.Value, i int, rest []value) (jsonb.Value, error) {
	elems, old := d.Elements(), d.Index(i)
	child, err := e.apply(old, rest)
	if i < 0 {
		i += len(elems)
	}
	switch {
	case err != nil || old == "" && child == "":
		return d, err
	case e.fill && (i < 0 || i > len(elems)+maxPadding):
		return "", builtin.BadArgument("path element is out of range")
	case i < 0:
		elems = slices.Insert(elems, 0, child)
	case old == "" && e.fill:
		elems = append(append(elems, slices.Repeat([]jsonb.Value{jsonb.Null}, i-len(elems))...), child)
	case old == "":
		elems = append(elems, child)
	case child == "":
		elems = slices.Delete(elems, i, i+1)
	case e.insert && len(rest) == 0:
		elems = slices.Insert(elems, i+int(types.NewBool(e.after).Int()), child)
	default:
		elems[i] = child
	}
	return jsonb.NewArray(elems), nil
}
