package sysview

import (
	"cmp"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
)

const (
	pgServer      = 1417
	pgUserMapping = 1418
	pgWrapper     = 2328
)

// perInDatabase makes the rows of a source from those of each object of a space.
func perInDatabase[T catalog.Object](space catalog.Space, add func(*output, T)) func(*output) {
	return func(o *output) {
		for _, object := range catalog.List[T](o.view.Snapshot, space, o.view.Database().OID) {
			add(o, object)
		}
	}
}

// readsOptions reports whether the user may see the options of a mapping, and so its password.
func (s *Session) readsOptions(m *catalog.UserMapping) bool {
	user, server := s.view.User(), s.view.Object(m.Server)
	owns := s.view.ActsAs(user, server.Head().Owner)
	return s.view.IsSuperuser(user) || m.Role == catalog.PublicRole && owns || m.Role == user && (owns || s.view.Allowed(user, server, catalog.Usage))
}

func foreignSources() []source {
	return []source{
		{oid: pgWrapper, name: "pg_foreign_data_wrapper", rows: perInDatabase(catalog.Wrappers, func(o *output, w *catalog.Wrapper) {
			o.add(oid(w.OID), text(w.Name), oid(w.Owner), o.acl(w.ACL))
		}), columns: "oid oid, fdwname, fdwowner oid, fdwhandler oid = 0, fdwvalidator oid = 0, fdwacl aclitem[], fdwoptions text[] = null"},
		{oid: pgServer, name: "pg_foreign_server", rows: perInDatabase(catalog.Servers, func(o *output, s *catalog.Server) {
			o.add(oid(s.OID), text(s.Name), oid(s.Owner), oid(s.Wrapper), optional(s.Type), optional(s.Version), o.acl(s.ACL), array(s.Options, text))
		}), columns: "oid oid, srvname, srvowner oid, srvfdw oid, srvtype text, srvversion text, srvacl aclitem[], srvoptions text[]"},
		{oid: 3118, name: "pg_foreign_table", columns: "*ftrelid oid, ftserver oid, ftoptions text[]", rows: perRelation(func(o *output, r *catalog.Relation) {
			if r.Foreign != nil {
				o.add(oid(r.OID), oid(r.Foreign.Server), array(r.Foreign.Options, text))
			}
		})},
		{oid: pgUserMapping, name: "pg_user_mapping", private: true, rows: perInDatabase(catalog.UserMappings, func(o *output, m *catalog.UserMapping) {
			o.add(oid(m.OID), oid(m.Role), oid(m.Server), when(o.readsOptions(m), array(m.Options, text)))
		}), columns: "oid oid, umuser oid, umserver oid, umoptions text[]"},
		{name: "pg_user_mappings", rows: perInDatabase(catalog.UserMappings, func(o *output, m *catalog.UserMapping) {
			o.add(oid(m.OID), oid(m.Server), o.nameOf(m.Server), oid(m.Role), text(o.view.GranteeName(m.Role)), when(o.readsOptions(m), array(m.Options, text)))
		}), columns: "umid oid, srvid oid, srvname, umuser oid, usename, umoptions text[]"},
	}
}

// putOptions adds a row for each option. Their values are NULL unless shown.
func (o *output) putOptions(of fields, options catalog.Options, shown bool) {
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		o.put(of, fields{"option_name": text(name), "option_value": when(shown, text(value))})
	}
}

// standardForeignSources declares the views of information_schema, most of which come in pairs: the objects, and their options.
func standardForeignSources() []source {
	const (
		wrapper, server = "foreign_data_wrapper_catalog, foreign_data_wrapper_name", "foreign_server_catalog, foreign_server_name"
		option, role    = ", option_name, option_value varchar", "authorization_identifier"
	)
	type adder = func(o *output, of fields, options catalog.Options, shown bool)
	object := func(o *output, of fields, _ catalog.Options, _ bool) { o.put(of) }
	naming := func(o *output, prefix string, id catalog.OID, more fields) fields {
		more[prefix+"_catalog"], more[prefix+"_name"] = text(o.view.Database().Name), o.nameOf(id)
		return more
	}
	servers := func(add adder) func(*output) {
		return perInDatabase(catalog.Servers, func(o *output, s *catalog.Server) {
			if of := (fields{"foreign_server_type": optional(s.Type), "foreign_server_version": optional(s.Version), role: o.nameOf(s.Owner)}); o.knows(s) {
				add(o, naming(o, "foreign_server", s.OID, naming(o, "foreign_data_wrapper", s.Wrapper, of)), s.Options, true)
			}
		})
	}
	mappings := func(add adder) func(*output) {
		return perInDatabase(catalog.UserMappings, func(o *output, m *catalog.UserMapping) {
			if o.knows(o.view.Object(m.Server)) {
				add(o, naming(o, "foreign_server", m.Server, fields{role: text(cmp.Or(o.view.NameOf(m.Role), "PUBLIC"))}), m.Options, o.readsOptions(m))
			}
		})
	}
	tables := func(add adder) func(*output) {
		return perKnown(func(o *output, r *catalog.Relation) {
			if r.Foreign != nil {
				add(o, naming(o, "foreign_server", r.Foreign.Server, o.named("foreign_table", r.Parent, r.Name)), r.Foreign.Options, true)
			}
		})
	}
	return []source{
		{name: "foreign_data_wrappers", rows: perInDatabase(catalog.Wrappers, func(o *output, w *catalog.Wrapper) {
			if o.knows(w) {
				o.put(naming(o, "foreign_data_wrapper", w.OID, fields{role: o.nameOf(w.Owner), "foreign_data_wrapper_language": text("c")}))
			}
		}), columns: wrapper + ", " + role + ", library_name varchar, foreign_data_wrapper_language varchar"},
		{name: "foreign_data_wrapper_options", columns: wrapper + option},
		{name: "foreign_servers", rows: servers(object), columns: server + ", " + wrapper + ", foreign_server_type varchar, foreign_server_version varchar, " + role},
		{name: "foreign_server_options", rows: servers((*output).putOptions), columns: server + option},
		{name: "user_mappings", rows: mappings(object), columns: role + ", " + server},
		{name: "user_mapping_options", rows: mappings((*output).putOptions), columns: role + ", " + server + option},
		{name: "foreign_tables", rows: tables(object), columns: triple("foreign_table") + ", " + server},
		{name: "foreign_table_options", rows: tables((*output).putOptions), columns: triple("foreign_table") + option},
		{name: "column_options", columns: ownTable + ", column_name" + option, rows: perColumn(func(o *output, _ *catalog.Relation, c *catalog.Column, name fields) {
			o.putOptions(name, c.ForeignOptions, true)
		})},
	}
}
