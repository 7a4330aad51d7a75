package catalog

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/types"
)

// Option returns the value of a storage parameter in lower case, or "".
func (r *Relation) Option(name string) string { return option(r.Options, name) }

func option(options []string, name string) string {
	for _, o := range options {
		if value, ok := strings.CutPrefix(o, name+"="); ok {
			return strings.ToLower(value)
		}
	}
	return ""
}

// SecurityInvoker reports whether a view reads with its user's rights, and not its owner's.
func (r *Relation) SecurityInvoker() bool {
	invoker, _ := types.ParseBool(r.Option("security_invoker"))
	return invoker
}
