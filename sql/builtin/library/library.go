// Package library joins the families of built-in functions into a registry.
package library

import (
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/aggregate"
	"github.com/spandreldb/spandrel/sql/builtin/array"
	"github.com/spandreldb/spandrel/sql/builtin/compare"
	"github.com/spandreldb/spandrel/sql/builtin/formatting"
	"github.com/spandreldb/spandrel/sql/builtin/json"
	"github.com/spandreldb/spandrel/sql/builtin/network"
	"github.com/spandreldb/spandrel/sql/builtin/number"
	"github.com/spandreldb/spandrel/sql/builtin/pattern"
	"github.com/spandreldb/spandrel/sql/builtin/ranges"
	"github.com/spandreldb/spandrel/sql/builtin/search"
	"github.com/spandreldb/spandrel/sql/builtin/sqljson"
	"github.com/spandreldb/spandrel/sql/builtin/system"
	"github.com/spandreldb/spandrel/sql/builtin/temporal"
	"github.com/spandreldb/spandrel/sql/builtin/text"
)

// Registry returns the functions that need no catalog or session, and those that extra declare.
func Registry(extra ...func(*builtin.Table)) *builtin.Registry {
	return builtin.NewRegistry(append([]func(*builtin.Table){
		compare.Declare,
		number.Declare,
		aggregate.Declare,
		text.Declare,
		temporal.Declare,
		json.Declare,
		sqljson.Declare,
		pattern.Declare,
		array.Declare,
		system.Declare,
		formatting.Declare,
		ranges.Declare,
		network.Declare,
		search.Declare,
	}, extra...)...)
}
