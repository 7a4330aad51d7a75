package json

import (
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
		t.Func("jsonb_path_query_array"+args+"jsonb"+volatility, withPath(useZone, querying(func(found []jsonb.Value) value {
			return types.NewJSONB(jsonb.NewArray(found))
		})))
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
