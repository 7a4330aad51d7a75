package sysview

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

var (
	null     = types.Null
	oid      = types.NewOID
	text     = types.NewText
	boolean  = types.NewBool
	optional = types.TextOrNull
)

func integer[T ~int | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint32 | ~uint64](i T) types.Value {
	return types.NewInt(int64(i))
}

// when is v, or NULL unless the condition holds.
func when(condition bool, v types.Value) types.Value {
	if !condition {
		return null
	}
	return v
}

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

func each[T, U any](items []T, f func(T) U) []U {
	results := make([]U, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// array is an array of items, or NULL if there are none.
func array[T any](items []T, value func(T) types.Value) types.Value {
	return when(len(items) > 0, types.ListOf(items, value))
}

// vector is an int2vector or an oidvector.
func vector[T any](items []T, value func(T) types.Value) types.Value {
	if len(items) == 0 {
		return types.NewList(nil)
	}
	return types.NewArray(&types.Array{Dims: []types.Dim{{Len: len(items)}}, Elems: each(items, value)})
}

func settingsArray(settings []catalog.Setting, database catalog.OID) types.Value {
	settings = slices.DeleteFunc(slices.Clone(settings), func(s catalog.Setting) bool { return s.Database != database })
	return array(settings, func(s catalog.Setting) types.Value { return text(s.Name + "=" + s.Value) })
}

func collationOID(c *types.Collation) types.Value {
	if c == nil {
		return oid(0)
	}
	return oid(c.OID)
}

// acl is an array of aclitem, or NULL for the default.
func (s *Session) acl(grants []catalog.Grant) types.Value {
	name := func(role catalog.OID) string {
		name := s.view.NameOf(role)
		if strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz_0123456789") == "" {
			return name
		}
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return when(grants != nil, types.NewList(each(grants, func(g catalog.Grant) types.Value {
		var letters []byte
		for i := range len(catalog.PrivilegeLetters) {
			if g.Privileges&(1<<i) != 0 {
				letters = append(letters, catalog.PrivilegeLetters[i])
			}
			if g.Grantable&(1<<i) != 0 {
				letters = append(letters, '*')
			}
		}
		return text(name(g.Grantee) + "=" + string(letters) + "/" + name(g.Grantor))
	})))
}

// A nodeTree is what a value of pg_node_tree holds, for pg_get_expr.
type nodeTree struct {
	Kind deparse.Kind `json:",omitzero"`
	// Type is what a default is assigned to, or the domain of a check.
	Type catalog.OID `json:",omitzero"`
	SQL  []string
}

// tree is a pg_node_tree of those expressions that are not nil, or NULL.
func tree(kind deparse.Kind, t catalog.OID, exprs ...*catalog.Expr) types.Value {
	n := nodeTree{Kind: kind, Type: t}
	for _, e := range exprs {
		if e != nil {
			n.SQL = append(n.SQL, e.SQL)
		}
	}
	if n.SQL == nil {
		return null
	}
	encoded, _ := json.Marshal(n) // It holds only strings and a number.
	return types.NewBytes(encoded)
}

// schemas lists those of the session's database. It leaves out spandrel, which tools would take for the user's and try to dump or drop.
func (s *Session) schemas() []*catalog.Schema {
	return slices.DeleteFunc(s.view.Schemas(), func(schema *catalog.Schema) bool { return schema.OID == catalog.SpandrelSchema })
}

// inSchemas lists the objects of a space in all schemas of the session's database.
func inSchemas[T catalog.Object](o *output, space catalog.Space) []T {
	var all []T
	for _, object := range o.only {
		if wanted, ok := object.(T); ok {
			all = append(all, wanted)
		}
	}
	for _, schema := range choose(o.only == nil, o.schemas(), nil) {
		all = append(all, catalog.List[T](o.view.Snapshot, space, schema.OID)...)
	}
	slices.SortFunc(all, func(a, b T) int { return int(a.Head().OID) - int(b.Head().OID) })
	return all
}

func (o *output) relations() []*catalog.Relation {
	return inSchemas[*catalog.Relation](o, catalog.Relations)
}

func (o *output) types() []*catalog.Type { return inSchemas[*catalog.Type](o, catalog.Types) }

func (o *output) functions() []*catalog.Function {
	return inSchemas[*catalog.Function](o, catalog.Functions)
}

func (s *Session) roles() []*catalog.Role {
	return catalog.List[*catalog.Role](s.view.Snapshot, catalog.Roles, 0)
}

func (s *Session) databases() []*catalog.Database {
	return catalog.List[*catalog.Database](s.view.Snapshot, catalog.Databases, 0)
}

func (s *Session) extensions() []*catalog.Extension {
	return catalog.List[*catalog.Extension](s.view.Snapshot, catalog.Extensions, s.view.Database().OID)
}

// objects lists all that the session's database holds.
func (o *output) objects() []catalog.Object {
	if o.only != nil {
		return slices.Collect(maps.Values(o.only))
	}
	var all []catalog.Object
	for _, e := range o.extensions() {
		all = append(all, e)
	}
	for _, space := range []catalog.Space{catalog.Publications, catalog.Subscriptions, catalog.Wrappers, catalog.Servers, catalog.UserMappings} {
		all = append(all, catalog.List[catalog.Object](o.view.Snapshot, space, o.view.Database().OID)...)
	}
	for _, schema := range o.schemas() {
		all = append(append(all, schema), o.view.Children(schema.OID)...)
	}
	return all
}

// nameOf is the name of an object, as a value.
func (s *Session) nameOf(object catalog.OID) types.Value { return text(s.view.NameOf(object)) }

// perRelation makes the rows of a source from a function that adds those of one relation.
func perRelation(add func(*output, *catalog.Relation)) func(*output) {
	return func(o *output) {
		for _, r := range o.relations() {
			add(o, r)
		}
	}
}
