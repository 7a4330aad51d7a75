package settings

import (
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Flatten joins the arguments of a SET clause into the text of a parameter's value.
func Flatten(name string, args []*pg.Node) (string, error) {
	var flags flag
	if s := byName[strings.ToLower(name)]; s != nil {
		flags = s.flags
	}
	if len(args) > 1 && flags&list == 0 {
		return "", pgerr.New(pgerr.InvalidParameterValue, "SET %s takes only one argument", name)
	}
	items := make([]string, len(args))
	for i, arg := range args {
		switch constant := arg.GetAConst(); {
		case arg.GetTypeCast() != nil: // SET TIME ZONE INTERVAL
			items[i] = "INTERVAL '" + arg.GetTypeCast().Arg.GetAConst().GetSval().GetSval() + "'"
		case constant.GetIval() != nil:
			items[i] = strconv.Itoa(int(constant.GetIval().Ival))
		case constant.GetFval() != nil:
			items[i] = constant.GetFval().Fval
		case flags&quotedList != 0:
			items[i] = deparse.Quote(constant.GetSval().GetSval())
		default:
			items[i] = constant.GetSval().GetSval()
		}
	}
	return strings.Join(items, ", "), nil
}
