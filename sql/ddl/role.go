package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/password"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func denied(format string, args ...any) error {
	return pgerr.New(pgerr.InsufficientPrivilege, "permission denied to "+format, args...)
}

// user returns the current role. One that has been dropped has no attributes.
func (s *Session) user() *catalog.Role {
	if r := catalog.Get[*catalog.Role](s.view.Snapshot, s.view.User()); r != nil {
		return r
	}
	return &catalog.Role{}
}

// checkManages fails unless the user may alter or drop a role.
func (s *Session) checkManages(r *catalog.Role, action string) error {
	if user := s.user(); user.Superuser || user.CreateRole && !r.Superuser && s.view.Administrator(user.OID, r.OID) != 0 {
		return nil
	}
	return denied("%s role %q", action, r.Name)
}

func (s *Session) reserveRole(ctx context.Context, name string) error {
	if strings.HasPrefix(name, "pg_") {
		return pgerr.New(pgerr.ReservedName, "role name %q is reserved", name)
	}
	return s.reserve(ctx, catalog.Roles, 0, name)
}

func (s *Session) createRole(ctx context.Context, n *pg.CreateRoleStmt) error {
	user := s.user()
	if !user.Superuser && !user.CreateRole {
		return denied("create role")
	}
	options, err := option.ByName(n.Options)
	if err != nil {
		return err
	}
	r := &catalog.Role{Header: catalog.Header{Name: n.Role}, Inherit: true, Login: n.StmtType == pg.RoleStmtType_ROLESTMT_USER, ConnectionLimit: -1}
	if err := s.setRoleOptions(r, options); err != nil {
		return err
	}
	if err := s.reserveRole(ctx, r.Name); err != nil {
		return err
	}
	if err := s.newOIDs(ctx, &r.OID); err != nil {
		return err
	}
	if err := s.view.Put(ctx, r); err != nil {
		return err
	}
	if !user.Superuser {
		// Its creator administers a role, without having its privileges.
		err := s.setMembership(ctx, user, catalog.Membership{Role: r.OID, Grantor: catalog.PostgresRole}, map[string]bool{"admin": true})
		if err != nil {
			return err
		}
	}
	self := []*pg.Node{{Node: &pg.Node_RoleSpec{RoleSpec: &pg.RoleSpec{Rolename: r.Name}}}}
	for _, node := range options["addroleto"].GetArg().GetList().GetItems() {
		group, err := s.view.ResolveRole(node.GetRoleSpec())
		if err != nil {
			return err
		}
		if err := s.grantRole(ctx, group, self, nil, nil); err != nil {
			return err
		}
	}
	if err := s.grantRole(ctx, r, options["rolemembers"].GetArg().GetList().GetItems(), nil, nil); err != nil {
		return err
	}
	return s.grantRole(ctx, r, options["adminmembers"].GetArg().GetList().GetItems(), nil, map[string]bool{"admin": true})
}

func roleFlags(r *catalog.Role) map[string]*bool {
	return map[string]*bool{
		"superuser": &r.Superuser, "createdb": &r.CreateDB, "isreplication": &r.Replication, "bypassrls": &r.BypassRLS,
		"inherit": &r.Inherit, "createrole": &r.CreateRole, "canlogin": &r.Login,
	}
}

func (s *Session) setRoleOptions(r *catalog.Role, options map[string]*pg.DefElem) (err error) {
	user := s.user()
	for name, flag := range roleFlags(r) {
		if options[name] == nil {
			continue
		}
		was := *flag
		*flag = options[name].Arg.GetBoolean().Boolval
		// Nobody hands out an attribute that they do not have.
		if was != *flag && !user.Superuser && !*roleFlags(user)[name] && name != "inherit" && name != "canlogin" {
			return denied("change that attribute of role %q", r.Name)
		}
	}
	if r.OID == catalog.PostgresRole && !r.Superuser {
		return pgerr.New(pgerr.FeatureNotSupported, "the bootstrap superuser must have the SUPERUSER attribute")
	}
	if limit := options["connectionlimit"]; limit != nil {
		if r.ConnectionLimit = int(limit.Arg.GetInteger().Ival); r.ConnectionLimit < -1 {
			return pgerr.New(pgerr.InvalidParameterValue, "invalid connection limit: %d", r.ConnectionLimit)
		}
	}
	if until := options["validUntil"]; until != nil {
		value, err := types.TimestampTZ.Parse(s.tables.Env, option.Text(until), types.NoTypmod)
		if err != nil {
			return err
		}
		r.ValidUntil = new(value.Int())
	}
	if opt := options["password"]; opt != nil {
		const md5Length = 35
		switch text := opt.Arg.GetString_().GetSval(); {
		case text == "":
			r.Verifier = ""
		case len(text) == md5Length && strings.HasPrefix(text, "md5"):
			return pgerr.Unsupported("an MD5 password")
		default:
			r.Verifier, err = password.Verifier(text)
		}
	}
	return err
}

func (s *Session) alterRole(ctx context.Context, n *pg.AlterRoleStmt) error {
	r, err := s.view.ResolveRole(n.Role)
	if err != nil {
		return err
	}
	options, err := option.ByName(n.Options)
	if err != nil {
		return err
	}
	if members := options["rolemembers"].GetArg().GetList().GetItems(); members != nil && n.Action > 0 {
		return s.grantRole(ctx, r, members, nil, nil)
	} else if members != nil {
		return s.revokeRole(ctx, r, &pg.GrantRoleStmt{GranteeRoles: members}, nil)
	}
	if ownPassword := r.OID == s.view.User() && len(options) == 1 && options["password"] != nil; !ownPassword {
		if err := s.checkManages(r, "alter"); err != nil {
			return err
		}
	}
	return update(ctx, s, r, func(r *catalog.Role) error { return s.setRoleOptions(r, options) })
}

func (s *Session) alterRoleSet(ctx context.Context, n *pg.AlterRoleSetStmt) error {
	if n.Role == nil && n.Database == "" {
		return pgerr.Unsupported("ALTER ROLE ALL without IN DATABASE")
	} else if n.Role == nil {
		return s.alterDatabaseSet(ctx, n.Database, n.Setstmt)
	}
	r, err := s.view.ResolveRole(n.Role)
	if err != nil {
		return err
	}
	if r.OID != s.view.User() {
		if err := s.checkManages(r, "alter"); err != nil {
			return err
		}
	}
	var database catalog.OID
	if n.Database != "" {
		d, err := s.view.FindObject(pg.ObjectType_OBJECT_DATABASE, pg.MakeStrNode(n.Database))
		if err != nil {
			return err
		}
		database = d.Head().OID
	}
	return update(ctx, s, r, func(r *catalog.Role) (err error) {
		r.Settings, err = s.applySet(r.Settings, database, n.Setstmt)
		return err
	})
}

func (s *Session) dropRoles(ctx context.Context, n *pg.DropRoleStmt) error {
	for _, node := range n.Roles {
		if node.GetRoleSpec().Roletype != pg.RoleSpecType_ROLESPEC_CSTRING {
			return pgerr.New(pgerr.InvalidParameterValue, "cannot use special role specifier in DROP ROLE")
		}
		r, err := s.view.ResolveRole(node.GetRoleSpec())
		if err != nil {
			err = s.skip(n.MissingOk, err)
		} else {
			err = s.dropRole(ctx, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) dropRole(ctx context.Context, r *catalog.Role) error {
	if r.OID == s.view.User() || r.OID == s.view.SessionUser() {
		return pgerr.New(pgerr.ObjectInUse, "current user cannot be dropped")
	}
	if err := s.checkManages(r, "drop"); err != nil {
		return err
	}
	if r.OID < catalog.FirstUserOID {
		return pgerr.New(pgerr.DependentObjectsStillExist, "cannot drop role %s because it is required by the database system", r.Name)
	}
	if _, err := lockObject(ctx, s, r, exclusive); err != nil {
		return err
	}
	var uses []string
	for _, object := range s.view.Descendants(s.view.Children(0)...) {
		if slices.Contains(catalog.RolesOf(object), r.OID) {
			uses = append(uses, "owner of, or privileges for, "+s.view.Describe(catalog.Ref{OID: object.Head().OID}))
		}
	}
	roles := catalog.List[*catalog.Role](s.view.Snapshot, catalog.Roles, 0)
	for _, member := range roles {
		if member.OID != r.OID && slices.ContainsFunc(member.MemberOf, func(m catalog.Membership) bool { return m.Grantor == r.OID && m.Role != r.OID }) {
			uses = append(uses, "privileges for a membership of role "+member.Name)
		}
	}
	if uses != nil {
		return pgerr.New(pgerr.DependentObjectsStillExist, "role %q cannot be dropped because some objects depend on it", r.Name).WithDetail("%s", listed(uses))
	}
	if err := s.dropMemberships(ctx, func(m catalog.Membership) bool { return m.Role == r.OID }, roles...); err != nil {
		return err
	}
	return s.view.Drop(ctx, r)
}

// ownedBy returns the roles that a statement names, and the objects of this database and the databases that mention them.
func (s *Session) ownedBy(nodes []*pg.Node) (roles []catalog.OID, objects []catalog.Object, err error) {
	for _, node := range nodes {
		r, err := s.view.ResolveRole(node.GetRoleSpec())
		switch {
		case err != nil:
			return nil, nil, err
		case !s.view.ActsAs(s.view.User(), r.OID):
			return nil, nil, denied("drop or reassign the objects of role %q", r.Name)
		case r.OID < catalog.FirstUserOID:
			return nil, nil, pgerr.New(pgerr.DependentObjectsStillExist, "objects owned by role %s are required by the database system", r.Name)
		}
		roles = append(roles, r.OID)
	}
	objects = append(s.view.Descendants(s.view.Children(s.view.Database().OID)...), catalog.List[catalog.Object](s.view.Snapshot, catalog.Databases, 0)...)
	return roles, slices.DeleteFunc(objects, func(object catalog.Object) bool {
		return !slices.ContainsFunc(catalog.RolesOf(object), func(role catalog.OID) bool { return slices.Contains(roles, role) })
	}), nil
}

func (s *Session) reassignOwned(ctx context.Context, n *pg.ReassignOwnedStmt) error {
	roles, objects, err := s.ownedBy(n.Roles)
	if err != nil {
		return err
	}
	owner, err := s.view.ResolveRole(n.Newrole)
	if err != nil {
		return err
	}
	if !s.view.ActsAs(s.view.User(), owner.OID) {
		return denied("reassign objects to role %q", owner.Name)
	}
	for _, object := range objects {
		if slices.Contains(roles, object.Head().Owner) {
			if err := s.giveTo(ctx, object, owner.OID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) dropOwned(ctx context.Context, n *pg.DropOwnedStmt) error {
	roles, objects, err := s.ownedBy(n.Roles)
	if err != nil {
		return err
	}
	var owned []catalog.Ref
	for _, object := range objects {
		_, mapping := object.(*catalog.UserMapping)
		if h := object.Head(); h.Parent != 0 && slices.Contains(roles, h.Owner) || mapping {
			if _, ok := object.(*catalog.Subscription); ok {
				return pgerr.New(pgerr.DependentObjectsStillExist, "cannot drop subscription %q this way", h.Name).WithHint("Use DROP SUBSCRIPTION, which also drops its slot.")
			}
			owned = append(owned, catalog.Ref{OID: h.OID})
		} else if err := update(ctx, s, object, func(object catalog.Object) error { s.forgetRoles(object, roles); return nil }); err != nil {
			return err
		}
	}
	granted := func(m catalog.Membership) bool { return slices.Contains(roles, m.Grantor) }
	if err := s.dropMemberships(ctx, granted, catalog.List[*catalog.Role](s.view.Snapshot, catalog.Roles, 0)...); err != nil {
		return err
	}
	return s.drop(ctx, owned, n.Behavior)
}

// forgetRoles removes the grants and policies of an object that are for, or by, some roles.
func (s *Session) forgetRoles(object catalog.Object, roles []catalog.OID) {
	named := func(role catalog.OID) bool { return slices.Contains(roles, role) }
	strip := func(acl *[]catalog.Grant) {
		*acl = slices.DeleteFunc(*acl, func(g catalog.Grant) bool {
			return g.Grantee != object.Head().Owner && (named(g.Grantee) || g.Grantor != object.Head().Owner && named(g.Grantor))
		})
	}
	strip(&object.Head().ACL)
	switch o := object.(type) {
	case *catalog.Database:
		if o.OID != s.view.Database().OID {
			return
		}
		for _, l := range o.Languages {
			strip(&l.ACL)
		}
		for i := range o.DefaultACLs {
			strip(&o.DefaultACLs[i].ACL)
		}
		o.DefaultACLs = slices.DeleteFunc(o.DefaultACLs, func(d catalog.DefaultACL) bool { return named(d.Role) })
	case *catalog.Relation:
		for _, c := range o.Columns {
			strip(&c.ACL)
		}
		o.Policies = slices.DeleteFunc(o.Policies, func(p *catalog.Policy) bool {
			p.Roles = slices.DeleteFunc(p.Roles, named)
			return len(p.Roles) == 0
		})
	}
}
