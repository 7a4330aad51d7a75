// Package sqljson declares what the SQL/JSON syntax needs beyond the ordinary JSON functions.
// Only the binder calls these, which are in the schema spandrel.
package sqljson

import (
	"encoding/json"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// Declare adds the functions to t.
func Declare(t *builtin.Table) {
	for _, format := range []string{"json", "jsonb"} {
		t.Func("spandrel.sql_"+format+"_object(bool, bool, variadic any) "+format+" stable nonstrict", construct(format+"_build_object", 2))
		t.Func("spandrel.sql_"+format+"_array(bool, bool, variadic any) "+format+" stable nonstrict", construct(format+"_build_array", 1))
	}
	t.Func("spandrel.sql_json_is(text, text, bool) bool", is)
	t.Func("spandrel.sql_json_unique(json) json", func(_ *builtin.Call, args []types.Value) (types.Value, error) {
		if !uniqueKeys(args[0].Text()) {
			return types.Null, duplicateKey()
		}
		return args[0], nil
	})
	t.Func("spandrel.sql_json_fail(text, text) jsonb", func(_ *builtin.Call, args []types.Value) (types.Value, error) {
		return types.Null, pgerr.New(pgerr.Code(args[0].Text()), "%s", args[1].Text())
	})
}

func duplicateKey() error {
	return pgerr.New(pgerr.DuplicateJSONObjectKeyValue, "duplicate JSON object key value")
}

// construct wraps a function that builds a document from members of so many arguments. The first
// two arguments of the wrapper say whether to leave out NULL values, and whether keys must differ.
func construct(builder string, width int) builtin.Scalar {
	return func(c *builtin.Call, args []types.Value) (types.Value, error) {
		inner, keys := *c, map[string]bool{}
		inner.Args, inner.Cache = nil, nil
		var kept []types.Value
		for i := 2; i < len(args); i += width {
			if args[1].Bool() && !args[i].IsNull() {
				key := c.Args[i].Text(c.Env, args[i])
				if keys[key] {
					return types.Null, duplicateKey()
				}
				keys[key] = true
			}
			// A NULL key stays, for the builder to refuse.
			if !args[0].Bool() || !args[i+width-1].IsNull() || width == 2 && args[i].IsNull() {
				kept, inner.Args = append(kept, args[i:i+width]...), append(inner.Args, c.Args[i:i+width]...)
			}
		}
		m, err := c.Registry.ResolveFunc(builtin.Request{Name: builder, Args: inner.Args})
		if err != nil {
			return types.Null, err
		}
		return m.Func.Eval(&inner, kept)
	}
}

// is tests whether text is JSON that begins with one of some characters, or with any if there are none.
func is(c *builtin.Call, args []types.Value) (types.Value, error) {
	text, first := args[0].Text(), args[1].Text()
	if _, err := types.JSON.Parse(c.Env, text, types.NoTypmod); pgerr.Is(err, pgerr.StatementTooComplex) {
		return types.Null, err
	} else if err != nil {
		return types.NewBool(false), nil
	}
	fits := first == "" || strings.IndexByte(first, strings.TrimSpace(text)[0]) >= 0
	return types.NewBool(fits && (!args[2].Bool() || uniqueKeys(text))), nil
}

// uniqueKeys reports whether no object of a valid document has a key twice.
func uniqueKeys(text string) bool {
	type level struct {
		keys  map[string]bool // nil for an array
		count int
	}
	decoder, open := json.NewDecoder(strings.NewReader(text)), []level{{}}
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return true
		}
		top := &open[len(open)-1]
		if key, ok := token.(string); ok && top.keys != nil && top.count%2 == 0 {
			if top.keys[key] {
				return false
			}
			top.keys[key] = true
		}
		top.count++
		switch token {
		case json.Delim('{'):
			open = append(open, level{keys: map[string]bool{}})
		case json.Delim('['):
			open = append(open, level{})
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
		}
	}
}
