package plpgsql

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
)

// extraCheck reports something that is allowed unless plpgsql.extra_errors names the check, and warned of if plpgsql.extra_warnings does.
func (b *body) extraCheck(check string, problem *pgerr.Error) error {
	names := func(setting string) bool {
		list := strings.ToLower(b.session.Setting(setting))
		return list == "all" || strings.Contains(list, check)
	}
	if names("plpgsql.extra_errors") {
		return problem
	}
	if names("plpgsql.extra_warnings") {
		b.session.Notice(settings.Warning, problem)
	}
	return nil
}

var errFieldCount = pgerr.New(pgerr.DatatypeMismatch, "number of source and target fields in assignment does not match")
