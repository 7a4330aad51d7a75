package sysview

import (
	"cmp"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// grantSources declares the views of information_schema that show roles and privileges.
func grantSources() []source {
	const head, tail = "grantor, grantee, ", ", privilege_type varchar, is_grantable varchar"
	var sources []source
	// Each view has a twin that leaves out what was granted to PUBLIC.
	twins := func(name, twin, columns string, rows func(*output)) {
		sources = append(sources, source{name: name, columns: head + columns, rows: rows}, source{name: twin, columns: head + columns, rows: func(o *output) {
			rows(o)
			o.rows = slices.DeleteFunc(o.rows, func(row []types.Value) bool {
				return row[1].Text() == "PUBLIC" && !o.view.ActsAs(o.view.User(), o.view.Lookup(catalog.Roles, 0, row[0].Text()))
			})
		}})
	}
	twins("table_privileges", "role_table_grants", ownTable+tail+", with_hierarchy varchar", perKnown(func(o *output, r *catalog.Relation) {
		o.putGrants(r, nil, catalog.TablePrivileges&^catalog.Maintain, o.named("table", r.Parent, r.Name))
	}))
	twins("column_privileges", "role_column_grants", ownTable+", column_name"+tail, perKnown(func(o *output, r *catalog.Relation) {
		for _, c := range r.LiveColumns() {
			o.putGrants(r, c.ACL, catalog.ColumnPrivileges, o.named("table", r.Parent, r.Name), fields{"column_name": text(c.Name)})
		}
	}))
	twins("routine_privileges", "role_routine_grants", triple("specific", "routine")+tail, perFunction(func(o *output, f *catalog.Function, specific fields) {
		o.putGrants(f, nil, catalog.Execute, specific, o.named("routine", f.Parent, f.Name))
	}))
	twins("udt_privileges", "role_udt_grants", triple("udt")+tail, perRelation(func(o *output, r *catalog.Relation) {
		if r.Kind == catalog.KindComposite {
			o.putGrants(r, nil, catalog.Usage, o.named("udt", r.Parent, r.Name), fields{"privilege_type": text("TYPE USAGE")})
		}
	}))
	twins("usage_privileges", "role_usage_grants", triple("object")+", object_type varchar"+tail, func(o *output) {
		for _, object := range o.objects() {
			if t, ok := object.(*catalog.Type); ok && t.Kind == catalog.Domain || object.Noun() == "sequence" {
				h := object.Head()
				o.putGrants(object, nil, catalog.Usage, o.named("object", h.Parent, h.Name), fields{"object_type": text(choose(ok, "DOMAIN", "SEQUENCE"))})
			}
		}
	})
	const memberships = "grantee, role_name, is_grantable varchar"
	return append(sources,
		source{name: "applicable_roles", columns: memberships, rows: func(o *output) { applicableRoles(o, false) }},
		source{name: "administrable_role_authorizations", columns: memberships, rows: func(o *output) { applicableRoles(o, true) }},
		source{name: "enabled_roles", columns: "role_name", rows: func(o *output) {
			for _, r := range o.roles() {
				if o.view.ActsAs(o.view.User(), r.OID) {
					o.add(text(r.Name))
				}
			}
		}})
}

func applicableRoles(o *output, administered bool) {
	for _, r := range o.roles() {
		memberships := r.MemberOf
		if r.OID == o.view.Database().Owner {
			memberships = append(slices.Clip(memberships), catalog.Membership{Role: catalog.DatabaseOwnerRole})
		}
		for _, m := range memberships {
			if o.view.ActsAs(o.view.User(), r.OID) && (m.Admin || !administered) {
				o.add(text(r.Name), o.nameOf(m.Role), yesNo(m.Admin))
			}
		}
	}
}

// putGrants adds a row for each of some privileges in those grants on an object, or on its column, that concern the user.
func (o *output) putGrants(object catalog.Object, ofColumn []catalog.Grant, shown catalog.Privilege, more ...fields) {
	acl := catalog.EffectiveACL(object)
	for _, g := range ofColumn {
		acl = catalog.AddGrant(acl, g)
	}
	for _, g := range acl {
		if user := o.view.User(); g.Grantee != catalog.PublicRole && !o.view.ActsAs(user, g.Grantee) && !o.view.ActsAs(user, g.Grantor) {
			continue
		}
		for i, name := range catalog.PrivilegeNames {
			if g.Privileges&shown&(1<<i) != 0 {
				o.put(append([]fields{{
					"grantor": o.nameOf(g.Grantor), "grantee": text(cmp.Or(o.view.NameOf(g.Grantee), "PUBLIC")), "privilege_type": text(name),
					"is_grantable": yesNo(g.Grantable&(1<<i) != 0 || o.view.ActsAs(g.Grantee, object.Head().Owner)), "with_hierarchy": yesNo(name == "SELECT"),
				}}, more...)...)
			}
		}
	}
}
