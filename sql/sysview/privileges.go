package sysview

import (
	"cmp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// objectArg finds the object that an argument gives by name or by OID. It is nil for an OID that nothing has.
func (c call) objectArg(i int, noun string) (catalog.Object, error) {
	var id catalog.OID
	arg := c.args[i]
	switch reg := map[string]*types.Type{"function": types.RegProcedure, "type": types.RegType}[noun]; {
	case noun == "language":
		for name, language := range catalog.LanguageOIDs {
			if c.types[i] == types.Oid && arg.OID() == language {
				return c.view.Database().Language(name)
			}
		}
		return c.view.Database().Language(arg.Text())
	case c.types[i] == types.Oid:
		id = arg.OID()
	case noun == "schema":
		return c.view.Schema(arg.Text())
	case noun == "role":
		return c.view.Role(arg.Text())
	case noun == "server":
		return c.view.Server(arg.Text())
	case noun == "foreign-data wrapper":
		return c.view.FindObject(pg.ObjectType_OBJECT_FDW, pg.MakeStrNode(arg.Text()))
	case noun == "database":
		return c.view.FindObject(pg.ObjectType_OBJECT_DATABASE, pg.MakeStrNode(arg.Text()))
	default:
		var err error
		if id, err = c.ObjectOID(cmp.Or(reg, types.RegClass), arg.Text()); err != nil {
			return nil, err
		}
	}
	switch object := c.view.Object(id); {
	case noun == "function" && c.function(id) != nil:
		return c.function(id), nil
	case noun == "type" && c.view.TypeByOID(id) != nil && (object == nil || object.Noun() != "type"):
		return &catalog.Type{Header: catalog.Header{Owner: catalog.PostgresRole}}, nil
	case object != nil && !fits(object, noun):
		return nil, nil
	default:
		return object, nil
	}
}

// fits reports whether an object is of the kind that a function's name speaks of.
func fits(object catalog.Object, noun string) bool {
	_, relation := object.(*catalog.Relation)
	return noun == object.Noun() || relation && slices.Contains([]string{"table", "sequence", "column", "any_column"}, noun)
}

// roleArg takes the role off the front of a call that has more than the given number of arguments.
func (c *call) roleArg(without int) (catalog.OID, error) {
	if len(c.args) == without {
		return c.view.User(), nil
	}
	first := *c
	if c.args, c.types = c.args[1:], c.types[1:]; first.types[0] == types.Oid {
		return first.args[0].OID(), nil
	}
	if first.args[0].Text() == "public" {
		return catalog.PublicRole, nil
	}
	role, err := c.view.Role(first.args[0].Text())
	if err != nil {
		return 0, err
	}
	return role.OID, nil
}

// askedPrivileges reads a list such as "SELECT, UPDATE WITH GRANT OPTION".
func askedPrivileges(list string, valid catalog.Privilege) (held, grantable catalog.Privilege, err error) {
	for item := range strings.SplitSeq(list, ",") {
		name, withOption := strings.CutSuffix(strings.ToUpper(strings.TrimSpace(item)), " WITH GRANT OPTION")
		privilege := catalog.PrivilegeNamed(name)
		if privilege&valid == 0 {
			return 0, 0, pgerr.New(pgerr.InvalidParameterValue, "unrecognized privilege type: %q", strings.TrimSpace(item))
		}
		*choose(withOption, &grantable, &held) |= privilege
	}
	return held, grantable, nil
}

// hasPrivilege implements has_table_privilege and its kin, for which noun stands.
func hasPrivilege(noun string) func(call) (types.Value, error) {
	return func(c call) (types.Value, error) {
		role, err := c.roleArg(choose(noun == "column", 3, 2))
		if err != nil {
			return null, err
		}
		object, err := c.objectArg(0, noun)
		if object == nil || err != nil {
			return null, err
		}
		valid, _ := catalog.Privileges(object)
		columns := []*catalog.Column{nil}
		switch r, ok := object.(*catalog.Relation); {
		case noun == "sequence" && (!ok || r.Sequence == nil):
			return null, pgerr.New(pgerr.WrongObjectType, "%q is not a sequence", object.Head().Name)
		case noun == "table":
			valid = catalog.TablePrivileges
		case ok && noun == "any_column":
			valid, columns = catalog.ColumnPrivileges, append(columns, r.LiveColumns()...)
		case ok && noun == "column":
			valid, columns = catalog.ColumnPrivileges, slices.DeleteFunc(r.LiveColumns(), func(column *catalog.Column) bool {
				if c.types[1] == types.Int2 {
					return column.Num != int(c.args[1].Int())
				}
				return column.Name != c.args[1].Text()
			})
			if len(columns) == 0 && c.types[1] != types.Int2 && !slices.ContainsFunc(r.Columns, func(dropped *catalog.Column) bool { return dropped.Name == c.args[1].Text() }) {
				return null, catalog.UndefinedColumn(r, c.args[1].Text())
			}
		}
		wanted, wantedGrantable, err := askedPrivileges(c.args[len(c.args)-1].Text(), valid)
		return when(len(columns) > 0, boolean(slices.ContainsFunc(columns, func(column *catalog.Column) bool {
			held, grantable := c.view.Held(role, object, column)
			return held&wanted != 0 || grantable&wantedGrantable != 0
		}))), err
	}
}

func hasRole(c call) (types.Value, error) {
	role, err := c.roleArg(2)
	if err != nil {
		return null, err
	}
	object, err := c.objectArg(0, "role")
	if object == nil || err != nil {
		return boolean(c.view.IsSuperuser(role)), err
	}
	other, has := object.Head().OID, c.view.IsSuperuser(role)
	for item := range strings.SplitSeq(c.args[1].Text(), ",") {
		switch kind, option, _ := strings.Cut(strings.ToUpper(strings.TrimSpace(item)), " "); {
		case kind != "MEMBER" && kind != "USAGE" && kind != "SET", option != "" && option != "WITH ADMIN OPTION" && option != "WITH GRANT OPTION":
			return null, pgerr.New(pgerr.InvalidParameterValue, "unrecognized privilege type: %q", strings.TrimSpace(item))
		case option != "":
			has = has || c.view.Administrator(role, other) != 0
		case kind == "MEMBER":
			has = has || c.view.IsMember(role, other)
		case kind == "USAGE":
			has = has || c.view.ActsAs(role, other)
		default:
			has = has || c.view.CanBecome(role, other)
		}
	}
	return boolean(has), nil
}

// explode lists the privileges in an array of aclitem.
func explode(c call) (rows [][]types.Value, _ error) {
	// cut takes a role's name, which may be quoted, off the front of an item.
	cut := func(s string) (types.Value, string) {
		end := strings.IndexByte(s+"=", '=')
		name := s[:end]
		if lexer := parse.NewLexer(s); strings.HasPrefix(s, `"`) {
			token := lexer.Next()
			name, end = token.Name(), token.End()
		}
		return oid(c.view.Lookup(catalog.Roles, 0, name)), strings.TrimPrefix(s[end:], "=")
	}
	for _, item := range c.args[0].Array().Elems {
		if item.IsNull() {
			return nil, pgerr.New(pgerr.NullValueNotAllowed, "ACL arrays must not contain null values")
		}
		grantee, rest := cut(item.Text())
		letters, rest, _ := strings.Cut(rest, "/")
		grantor, _ := cut(rest)
		for i, name := range catalog.PrivilegeNames {
			if letter := catalog.PrivilegeLetters[i : i+1]; strings.Contains(letters, letter) {
				rows = append(rows, []types.Value{grantor, grantee, text(name), boolean(strings.Contains(letters, letter+"*"))})
			}
		}
	}
	return rows, nil
}

func declarePrivileges(d declarer) {
	for _, role := range []string{"", "name, ", "oid, "} {
		for _, object := range []string{"text, ", "oid, "} {
			for _, noun := range []string{"table", "sequence", "any_column", "schema", "database", "function", "type", "language", "server", "foreign-data wrapper"} {
				d.function("has_"+strings.NewReplacer("-", "_", " ", "_").Replace(noun)+"_privilege("+role+object+"text) bool stable", hasPrivilege(noun))
			}
			// Nothing can be granted on the one tablespace.
			d.function("has_tablespace_privilege("+role+object+"text) bool stable", func(c call) (types.Value, error) {
				role, err := c.roleArg(2)
				return boolean(c.view.IsSuperuser(role)), err
			})
			for _, column := range []string{"text, ", "int2, "} {
				d.function("has_column_privilege("+role+object+column+"text) bool stable", hasPrivilege("column"))
			}
		}
		d.function("pg_has_role("+role+"name, text) bool stable", hasRole)
		d.function("pg_has_role("+role+"oid, text) bool stable", hasRole)
	}
	active := func(c call) (types.Value, error) {
		object, err := c.objectArg(0, "table")
		r, ok := object.(*catalog.Relation)
		return boolean(ok && c.view.PoliciesApply(c.view.User(), r)), err
	}
	d.function("row_security_active(oid) bool stable", active)
	d.function("row_security_active(text) bool stable", active)
	d.set("aclexplode(acl aclitem[]) setof (grantor oid, grantee oid, privilege_type text, is_grantable bool) stable", explode)
	d.function("makeaclitem(oid, oid, text, bool) aclitem stable", func(c call) (types.Value, error) {
		privileges, _, err := askedPrivileges(c.args[2].Text(), ^catalog.Privilege(0))
		g := catalog.Grant{Grantee: c.args[0].OID(), Grantor: c.args[1].OID(), Privileges: privileges, Grantable: choose(c.args[3].Bool(), privileges, 0)}
		return c.acl([]catalog.Grant{g}).Array().Elems[0], err
	})
	d.lookup("acldefault(char, oid) aclitem[]", func(c call) types.Value {
		kind := byte(c.args[0].Int())
		if kind == 'c' {
			return types.NewList(nil)
		}
		return c.acl(catalog.EffectiveACL(catalog.Specimen(choose(kind == 's', 'S', choose(kind == 'S', 'F', kind)), c.args[1].OID())))
	})
}
