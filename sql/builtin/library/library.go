// Package library joins the families of built-in functions into a registry.
package library

import (
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/compare"
)

// Registry returns the functions that need no catalog or session, and those that extra declare.
func Registry(extra ...func(*builtin.Table)) *builtin.Registry {
	return builtin.NewRegistry(append([]func(*builtin.Table){
		compare.Declare,
	}, extra...)...)
}
