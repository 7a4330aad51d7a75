package catalog

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Part is an object, or a named piece of one. Its pointers lead into the descriptor.
type Part struct {
	Ref
	// Noun is what messages call it.
	Noun          string
	Name, Comment *string
}

// Parts lists an object and its columns, indexes, constraints, triggers and policies.
func Parts(object Object) []Part {
	h := object.Head()
	parts := []Part{{Ref{OID: h.OID}, object.Noun(), &h.Name, &h.Comment}}
	addConstraints := func(constraints []*Constraint) {
		for _, c := range constraints {
			parts = append(parts, Part{Ref{OID: c.OID}, "constraint", &c.Name, &c.Comment})
		}
	}
	switch o := object.(type) {
	case *Type:
		addConstraints(o.Checks)
	case *Relation:
		for _, c := range o.LiveColumns() {
			parts = append(parts, Part{Ref{o.OID, c.Num}, "column", &c.Name, &c.Comment})
		}
		for _, x := range o.Indexes {
			parts = append(parts, Part{Ref{OID: x.OID}, "index", &x.Name, &x.Comment})
		}
		addConstraints(append(o.NotNulls(), o.Constraints...))
		for _, t := range o.Triggers {
			parts = append(parts, Part{Ref{OID: t.OID}, "trigger", &t.Name, &t.Comment})
		}
		for _, p := range o.Policies {
			parts = append(parts, Part{Ref{OID: p.OID}, "policy", &p.Name, &p.Comment})
		}
	}
	return parts
}

// PartOf returns one of Parts, or the zero Part.
func PartOf(object Object, ref Ref) Part {
	parts := Parts(object)
	if i := slices.IndexFunc(parts, func(p Part) bool { return p.Ref == ref }); i >= 0 {
		return parts[i]
	}
	return Part{}
}

// Describe names an object, a part or a column for a message: "column a of table t".
func (s *Snapshot) Describe(ref Ref) string {
	object := s.Object(ref.OID)
	whole := object.Noun() + " " + object.Head().Name
	if f, ok := object.(*Function); ok {
		var inputs []string
		for _, oid := range f.Inputs() {
			inputs = append(inputs, s.TypeByOID(oid).Format(types.NoTypmod))
		}
		whole += "(" + strings.Join(inputs, ",") + ")"
	}
	switch part := PartOf(object, ref); {
	case part.Noun == "column":
		return fmt.Sprintf("column %s of %s", *part.Name, whole)
	case part.Noun == "index":
		return "index " + *part.Name
	case part.Name != nil && ref.OID != object.Head().OID:
		return fmt.Sprintf("%s %s on %s", part.Noun, *part.Name, whole)
	}
	if m, ok := object.(*UserMapping); ok {
		return fmt.Sprintf("user mapping for %s on server %s", s.GranteeName(m.Role), s.NameOf(m.Server))
	}
	if p, ok := object.(*Publication); ok {
		if t := find(p.Tables, func(t *PublishedTable) bool { return t.OID == ref.OID }); t != nil {
			return fmt.Sprintf("publication of table %s in %s", s.NameOf(t.Table), whole)
		}
	}
	if r, ok := object.(*Relation); ok {
		if c := find(r.Columns, func(c *Column) bool { return c.DefaultOID == ref.OID }); c != nil {
			return fmt.Sprintf("default value for column %s of %s", c.Name, whole)
		}
	}
	return whole
}

// FindObject finds an object other than a relation, as a statement such as DROP or GRANT names it.
func (v *View) FindObject(kind pg.ObjectType, node *pg.Node) (Object, error) {
	name := node.GetString_().GetSval()
	switch kind {
	case pg.ObjectType_OBJECT_DATABASE:
		if d := v.DatabaseNamed(name); d != nil {
			return d, nil
		}
		return nil, pgerr.New(pgerr.InvalidCatalogName, "database %q does not exist", name)
	case pg.ObjectType_OBJECT_ROLE:
		return v.Role(name)
	case pg.ObjectType_OBJECT_SCHEMA:
		return v.Schema(name)
	case pg.ObjectType_OBJECT_EXTENSION, pg.ObjectType_OBJECT_PUBLICATION, pg.ObjectType_OBJECT_SUBSCRIPTION,
		pg.ObjectType_OBJECT_FDW, pg.ObjectType_OBJECT_FOREIGN_SERVER:
		space := map[pg.ObjectType]Space{
			pg.ObjectType_OBJECT_EXTENSION: Extensions, pg.ObjectType_OBJECT_PUBLICATION: Publications, pg.ObjectType_OBJECT_SUBSCRIPTION: Subscriptions,
			pg.ObjectType_OBJECT_FDW: Wrappers, pg.ObjectType_OBJECT_FOREIGN_SERVER: Servers,
		}[kind]
		if e := v.Object(v.Lookup(space, v.scope.database, name)); e != nil {
			return e, nil
		}
		return nil, pgerr.New(pgerr.UndefinedObject, "%s %q does not exist", nounOf(kind), name)
	case pg.ObjectType_OBJECT_TYPE, pg.ObjectType_OBJECT_DOMAIN:
		return v.findTypeObject(kind, node)
	case pg.ObjectType_OBJECT_FUNCTION, pg.ObjectType_OBJECT_PROCEDURE, pg.ObjectType_OBJECT_ROUTINE, pg.ObjectType_OBJECT_AGGREGATE:
		return v.FindRoutine(kind, node.GetObjectWithArgs())
	}
	return nil, pgerr.Unsupported("%s", nounOf(kind))
}

func nounOf(kind pg.ObjectType) string {
	switch kind {
	case pg.ObjectType_OBJECT_FDW:
		return new(Wrapper).Noun()
	case pg.ObjectType_OBJECT_FOREIGN_SERVER:
		return new(Server).Noun()
	}
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(kind.String(), "OBJECT_"), "_", " "))
}

func (v *View) findTypeObject(kind pg.ObjectType, node *pg.Node) (Object, error) {
	name := node.GetTypeName()
	if name == nil {
		name = &pg.TypeName{Names: node.GetList().GetItems(), Location: -1}
	}
	t, _, err := v.ResolveType(name)
	if err != nil {
		return nil, err
	}
	object := v.Object(t.OID)
	r, _ := object.(*Relation)
	switch {
	case kind == pg.ObjectType_OBJECT_DOMAIN && t.Domain == nil:
		return nil, pgerr.New(pgerr.WrongObjectType, "%q is not a domain", t.Name)
	case object == nil:
		return nil, pgerr.New(pgerr.InsufficientPrivilege, "permission denied: %s is a system type", t)
	case t.Elem != nil:
		return nil, pgerr.New(pgerr.WrongObjectType, "%s is an array type", t).WithHint("Use its element type %s instead.", t.Elem)
	case r != nil && r.Kind != KindComposite:
		return nil, pgerr.New(pgerr.WrongObjectType, "%s is a table's row type", t)
	}
	return object, nil
}

// FindRoutine finds a defined function, procedure or aggregate by its name and, if given, its argument types.
func (v *View) FindRoutine(kind pg.ObjectType, n *pg.ObjectWithArgs) (*Function, error) {
	name, err := v.NameFrom(Strings(n.Objname)...)
	if err != nil {
		return nil, err
	}
	if name.Schema != "" && name.Schema != tempAlias {
		if _, err := v.Schema(name.Schema); err != nil {
			return nil, err
		}
	}
	var args []OID
	var texts []string
	for _, arg := range n.Objargs {
		t, _, err := v.ResolveType(arg.GetTypeName())
		if err != nil {
			return nil, err
		}
		args, texts = append(args, t.OID), append(texts, t.String())
	}
	found, err := v.FindFunctions(name)
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(f *Function) bool {
		all := slices.EqualFunc(f.Params, args, func(p Param, oid OID) bool { return p.Type == oid })
		return !n.ArgsUnspecified && !slices.Equal(f.Inputs(), args) && (f.Kind != 'p' || !all)
	})
	signature := name.String() + "(" + strings.Join(texts, ", ") + ")"
	if len(found) == 0 {
		return nil, pgerr.New(pgerr.UndefinedFunction, "%s %s does not exist", nounOf(kind), signature)
	}
	f := found[0]
	if n.ArgsUnspecified && slices.ContainsFunc(found, func(g *Function) bool { return !slices.Equal(f.Inputs(), g.Inputs()) }) {
		return nil, pgerr.New(pgerr.AmbiguousFunction, "%s name %q is not unique", nounOf(kind), name.String())
	}
	if kind != pg.ObjectType_OBJECT_ROUTINE && (f.Kind == 'p') != (kind == pg.ObjectType_OBJECT_PROCEDURE) || kind == pg.ObjectType_OBJECT_AGGREGATE && f.Kind != 'a' {
		return nil, pgerr.New(pgerr.WrongObjectType, "%s is not a %s", signature, nounOf(kind))
	}
	return f, nil
}

// Role is RoleNamed with an error if there is none.
func (s *Snapshot) Role(name string) (*Role, error) {
	if r := s.RoleNamed(name); r != nil {
		return r, nil
	}
	return nil, pgerr.New(pgerr.UndefinedObject, "role %q does not exist", name)
}

// ResolveRole returns the role that a statement names, which must not be PUBLIC.
func (v *View) ResolveRole(spec *pg.RoleSpec) (*Role, error) {
	switch spec.Roletype {
	case pg.RoleSpecType_ROLESPEC_CURRENT_ROLE, pg.RoleSpecType_ROLESPEC_CURRENT_USER:
		return v.Role(v.NameOf(v.User()))
	case pg.RoleSpecType_ROLESPEC_SESSION_USER:
		return v.Role(v.NameOf(v.session))
	case pg.RoleSpecType_ROLESPEC_PUBLIC:
		return v.Role("public")
	}
	return v.Role(spec.Rolename)
}

// ResolveGrantees returns the roles of a list, in which PUBLIC may stand.
func (v *View) ResolveGrantees(nodes []*pg.Node) ([]OID, error) {
	roles := make([]OID, len(nodes))
	for i, node := range nodes {
		if spec := node.GetRoleSpec(); spec.Roletype != pg.RoleSpecType_ROLESPEC_PUBLIC {
			r, err := v.ResolveRole(spec)
			if err != nil {
				return nil, err
			}
			roles[i] = r.OID
		}
	}
	return roles, nil
}
