package json

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/jsonpath"
)

func declarePaths(t *builtin.Table) {
	t.Func("@? jsonb_path_exists_opr(jsonb, jsonpath) bool", withPath(false, pathExists))
	t.Func("@@ jsonb_path_match_opr(jsonb, jsonpath) bool", withPath(false, pathMatch))
	for zone, volatility := range []string{"", " stable"} {
		useZone := zone == 1
		args := [...]string{"", "_tz"}[zone] + "(target jsonb, path jsonpath, vars jsonb = '{}', silent bool = false) "
		t.Func("jsonb_path_exists"+args+"bool"+volatility, withPath(useZone, pathExists))
		t.Func("jsonb_path_match"+args+"bool"+volatility, withPath(useZone, pathMatch))
		t.Func("jsonb_path_query_array"+args+"jsonb"+volatility, withPath(useZone, pathArray))
		t.Func("jsonb_path_query_first"+args+"jsonb"+volatility, withPath(useZone, querying(func(found []jsonb.Value) value {
			return types.NewJSONB(append(found, "")[0])
		})))
		t.Set("jsonb_path_query"+args+"setof jsonb"+volatility, builtin.Elements(withPath(useZone, querying(func(found []jsonb.Value) value {
			rows := make([]value, len(found))
			for i, v := range found {
				rows[i] = types.NewJSONB(v)
			}
			return types.NewList(rows)
		}))))
	}
}

// declareSyntax declares what the binder makes of JSON_EXISTS, JSON_QUERY and JSON_VALUE. The last
// argument names the variables that are dates or times.
func declareSyntax(t *builtin.Table) {
	t.Func("spandrel.sql_json_variables(variadic any) jsonb nonstrict", t.Declared("jsonb_build_object(variadic any)").Eval)
	declare := func(name, result string, printed bool, f pathFunc) {
		eval := func(c *call, a []value) (value, error) {
			path, err := builtin.Cached(c, a[1].Text(), jsonpath.Parse)
			if err != nil {
				return types.Null, err
			}
			o := jsonpath.Options{Settings: &c.Settings, UseZone: true, Poll: c.Poll, Variables: a[2].JSONB(), Moments: a[3].JSONB()}
			if printed {
				o.Print = func(iso, typeName string) (string, error) { return printMoment(c.Env, iso, typeName) }
			}
			return f(path, a[0].JSONB(), o)
		}
		t.Func("spandrel.sql_json_"+name+"(jsonb, jsonpath, jsonb, jsonb) "+result, eval)
		t.Func("spandrel.sql_json_"+name+"_tz(jsonb, jsonpath, jsonb, jsonb) "+result+" stable", eval)
	}
	declare("exists", "bool", false, pathExists)
	declare("items", "jsonb", false, pathArray)
	declare("scalars", "jsonb", true, pathArray)
}

func printMoment(env *types.Env, iso, typeName string) (string, error) {
	all := types.All()
	t := all[slices.IndexFunc(all, func(t *types.Type) bool { return t.String() == typeName })]
	v, err := t.Parse(env, iso, types.NoTypmod)
	if err != nil {
		return "", err
	}
	return t.Text(env, v), nil
}

var pathArray = querying(func(found []jsonb.Value) value { return types.NewJSONB(jsonb.NewArray(found)) })

// pathFunc returns with an error the value that the silent option gives in its place.
type pathFunc func(p *jsonpath.Path, target jsonb.Value, o jsonpath.Options) (value, error)

func withPath(useZone bool, f pathFunc) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		o, silent := jsonpath.Options{Settings: &c.Settings, UseZone: useZone, Poll: c.Poll}, true
		path, err := builtin.Cached(c, a[1].Text(), jsonpath.Parse)
		if err == nil && len(a) > 2 {
			o.Variables, silent, err = a[2].JSONB(), a[3].Bool(), needKind(a[2].JSONB(), jsonb.KindObject)
		}
		if err != nil {
			return types.Null, err
		}
		v, err := f(path, a[0].JSONB(), o)
		if err != nil && silent && jsonpath.Suppressible(err) {
			err = nil
		}
		return v, err
	}
}

func querying(result func([]jsonb.Value) value) pathFunc {
	return func(p *jsonpath.Path, target jsonb.Value, o jsonpath.Options) (value, error) {
		found, err := p.Query(target, o)
		return result(found), err
	}
}

func pathExists(p *jsonpath.Path, target jsonb.Value, o jsonpath.Options) (value, error) {
	found, err := p.Exists(target, o)
	if err != nil {
		return types.Null, err
	}
	return types.NewBool(found), nil
}

func pathMatch(p *jsonpath.Path, target jsonb.Value, o jsonpath.Options) (value, error) {
	switch found, err := p.Query(target, o); {
	case len(found) == 1 && found[0].Kind() == jsonb.KindBool:
		return types.NewBool(found[0].Bool()), err
	case err != nil || len(found) == 1 && found[0] == jsonb.Null:
		return types.Null, err
	}
	return types.Null, pgerr.New(pgerr.SingletonSQLJSONItemRequired, "single boolean result is expected")
}
