// Package option reads the options of statements, and checks the storage parameters of WITH (…).
package option

import (
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// ByName returns the options of a statement by name. It refuses one that is given twice.
func ByName(nodes []*pg.Node) (map[string]*pg.DefElem, error) {
	options := map[string]*pg.DefElem{}
	for _, n := range nodes {
		option := n.GetDefElem()
		if options[option.Defname] != nil {
			return nil, pgerr.New(pgerr.SyntaxError, "conflicting or redundant options")
		}
		options[option.Defname] = option
	}
	return options, nil
}

// Text returns an option's value as text. A bare name means true.
func Text(option *pg.DefElem) string {
	switch arg := option.GetArg().GetNode().(type) {
	case *pg.Node_String_:
		return arg.String_.Sval
	case *pg.Node_Integer:
		return strconv.Itoa(int(arg.Integer.Ival))
	case *pg.Node_Float:
		return arg.Float.Fval
	case *pg.Node_Boolean:
		return strconv.FormatBool(arg.Boolean.Boolval)
	case *pg.Node_TypeName:
		return strings.Join(catalog.Strings(arg.TypeName.Names), ".")
	case *pg.Node_List:
		return strings.Join(catalog.Strings(arg.List.Items), ".")
	}
	return "true"
}

// Bool returns an option's value as a Boolean.
func Bool(option *pg.DefElem) (bool, error) {
	value, ok := types.ParseBool(Text(option))
	if !ok {
		return false, pgerr.New(pgerr.SyntaxError, "%s requires a Boolean value", option.Defname)
	}
	return value, nil
}

// Int returns an option's value as an integer.
func Int(option *pg.DefElem) (int64, error) {
	value, err := types.Int8.Parse(nil, Text(option), types.NoTypmod)
	return value.Int(), err
}
