package jsonpath

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/picture"
)

// zoning is what is known of the items of an expression before it runs.
type zoning uint8

const (
	notMoment zoning = iota
	eitherZoning
	zoned
	unzoned
)

func zoningOf(hasZone bool) zoning {
	if hasZone {
		return zoned
	}
	return unzoned
}

// UsesZone reports whether the result can depend on the session's time zone. moments says of each
// variable that is a date or a time whether it has a zone.
func (p *Path) UsesZone(moments map[string]bool) bool {
	uses := false
	var visit func(n *node, current zoning) zoning
	visit = func(n *node, current zoning) (z zoning) {
		for ; n != nil; n = n.next {
			var args []zoning
			for _, arg := range n.args {
				if n.kind == kindFilter {
					current = z
				}
				args = append(args, visit(arg, current))
			}
			switch hasZone, isMoment := moments[n.name]; {
			case n.kind == kindCurrent:
				z = current
			case n.kind == kindVariable && isMoment:
				z = zoningOf(hasZone)
			case n.kind == kindComparison:
				uses = uses || !slices.Contains(args, notMoment) && (args[0] != args[1] || args[0] == eitherZoning)
			case n.kind == kindMethod && n.name == "datetime" && len(args) > 0:
				_, _, hasZone = picture.NewTime(n.args[0].literal.Unquoted()).Has()
				z = zoningOf(hasZone)
			case n.kind == kindMethod && n.name == "datetime":
				z = eitherZoning
			case n.kind == kindMethod:
				uses, z = uses || slices.Contains([]string{"date", "time", "time_tz", "timestamp", "timestamp_tz"}, n.name), notMoment
			}
		}
		return z
	}
	visit(p.root, notMoment)
	return uses
}

// variable returns the item for the value of a variable.
func (r *runner) variable(name string, v jsonb.Value) item {
	if v.Kind() == jsonb.KindString && r.Moments != "" && r.Moments.Has(name) {
		if m, ok := r.readISO(v.Unquoted()); ok {
			return m.item()
		}
	}
	return item{json: v}
}
