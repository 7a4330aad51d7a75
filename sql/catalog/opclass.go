package catalog

import (
	"slices"
	"strings"
	"sync"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// An Opclass is an operator class. All classes of a type order it alike, so they only say what may be indexed.
type Opclass struct {
	OID          OID
	Method, Name string
	Type         *types.Type
	Default      bool
}

// Opclasses lists the operator classes.
var Opclasses = sync.OnceValue(func() []Opclass {
	const firstOID = 10000
	var all []Opclass
	add := func(method, name string, t *types.Type, isDefault bool) {
		all = append(all, Opclass{OID(firstOID + len(all)), method, name, t, isDefault})
	}
	for _, method := range []string{"btree", "hash"} {
		for _, t := range types.All() {
			if t.Kind == types.KindBase && t.Elem == nil && t.Ordered() {
				add(method, t.Name+"_ops", t, t != types.Varchar)
			}
		}
		for _, t := range []*types.Type{types.Text, types.Varchar, types.BPChar} {
			add(method, t.Name+"_pattern_ops", t, false)
		}
		add(method, "array_ops", types.AnyArray, true)
		add(method, "enum_ops", types.AnyEnum, true)
		add(method, "record_ops", types.Record, true)
		add(method, "multirange_ops", types.AnyMultirange, true)
	}
	for _, t := range types.All() {
		if t.Kind == types.KindBase && t.Elem == nil && t.Ordered() && t != types.Varchar {
			add("brin", t.Name+"_minmax_ops", t, true)
		}
	}
	for _, method := range []string{"btree", "hash", "gist", "spgist"} {
		add(method, "range_ops", types.AnyRange, true)
	}
	add("gin", "array_ops", types.AnyArray, true)
	add("gin", "jsonb_ops", types.JSONB, true)
	add("gin", "jsonb_path_ops", types.JSONB, false)
	add("gin", "tsvector_ops", types.TSVector, true)
	add("gist", "tsvector_ops", types.TSVector, true)
	add("gist", "tsquery_ops", types.TSQuery, true)
	add("gist", "multirange_ops", types.AnyMultirange, true)
	add("gist", "inet_ops", types.Inet, false)
	add("spgist", "text_ops", types.Text, true)
	add("spgist", "inet_ops", types.Inet, true)
	return all
})

func (c Opclass) accepts(t *types.Type) bool {
	switch t = t.Base(); c.Type {
	case types.Text, types.Varchar:
		return t == types.Text || t == types.Varchar || t.Caseless
	case types.Inet:
		return t == types.Inet || t == types.CIDR
	case types.AnyArray:
		return t.Elem != nil && t.Ordered()
	case types.AnyEnum:
		return t.Kind == types.KindEnum
	case types.AnyRange:
		return t.Kind == types.KindRange
	case types.AnyMultirange:
		return t.Kind == types.KindMultirange
	case types.Record:
		return t.Kind == types.KindComposite && t.Ordered()
	}
	return c.Type == t
}

// FindOpclass returns the class with which a method indexes a type: the named one, or the default if name is empty.
func FindOpclass(method, name string, t *types.Type) (Opclass, error) {
	all := Opclasses()
	if t.Base().Caseless && strings.HasPrefix(name, "citext_") {
		name = strings.TrimPrefix(name, "ci")
	}
	i := slices.IndexFunc(all, func(c Opclass) bool {
		return c.Method == method && (c.Name == name || name == "" && c.Default && c.accepts(t))
	})
	switch {
	case i < 0 && name == "":
		return Opclass{}, pgerr.New(pgerr.UndefinedObject, "data type %s has no default operator class for access method %q", t, method)
	case i < 0:
		return Opclass{}, pgerr.New(pgerr.UndefinedObject, "operator class %q does not exist for access method %q", name, method)
	case !all[i].accepts(t):
		return Opclass{}, pgerr.New(pgerr.DatatypeMismatch, "operator class %q does not accept data type %s", name, t)
	}
	return all[i], nil
}
