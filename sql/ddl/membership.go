package ddl

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) dropMemberships(ctx context.Context, match func(catalog.Membership) bool, members ...*catalog.Role) error {
	for _, member := range members {
		if slices.ContainsFunc(member.MemberOf, match) {
			err := update(ctx, s, member, func(member *catalog.Role) error {
				member.MemberOf = slices.DeleteFunc(member.MemberOf, match)
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) grantRoles(ctx context.Context, n *pg.GrantRoleStmt) (tag string, err error) {
	options := map[string]bool{}
	for _, node := range n.Opt {
		opt := node.GetDefElem()
		if !option.OneOf("admin", "inherit", "set")(opt.Defname) {
			return "", pgerr.New(pgerr.SyntaxError, "unrecognized role option %q", opt.Defname)
		}
		if options[opt.Defname], err = option.Bool(opt); err != nil {
			return "", err
		}
	}
	for _, node := range n.GrantedRoles {
		if node.GetAccessPriv().Cols != nil {
			return "", pgerr.New(pgerr.InvalidGrantOperation, "column names cannot be included in GRANT/REVOKE ROLE")
		}
		group, err := s.view.Role(node.GetAccessPriv().PrivName)
		if err != nil {
			return "", err
		}
		if n.IsGrant {
			tag, err = "GRANT ROLE", s.grantRole(ctx, group, n.GranteeRoles, n.Grantor, options)
		} else {
			tag, err = "REVOKE ROLE", s.revokeRole(ctx, group, n, options)
		}
		if err != nil {
			return "", err
		}
	}
	return tag, nil
}

// roleGrantor returns in whose name the user changes the members of a role. It queues other changes of membership, which could close a cycle.
func (s *Session) roleGrantor(ctx context.Context, group *catalog.Role, named *pg.RoleSpec, granting bool) (catalog.OID, error) {
	if _, err := s.view.Reserve(ctx, catalog.Roles, 0, ""); err != nil {
		return 0, err
	}
	grantor := s.view.Administrator(s.view.User(), group.OID)
	if grantor == 0 || group.Superuser && !s.user().Superuser {
		return 0, denied("grant or revoke role %q", group.Name)
	}
	if named == nil {
		return grantor, nil
	}
	r, err := s.view.ResolveRole(named)
	if err != nil {
		return 0, err
	}
	if !s.view.ActsAs(s.view.User(), r.OID) || granting && r.OID != catalog.PostgresRole && s.view.Administrator(r.OID, group.OID) != r.OID {
		return 0, denied("grant or revoke privileges as role %q", r.Name)
	}
	return r.OID, nil
}

func (s *Session) grantRole(ctx context.Context, group *catalog.Role, members []*pg.Node, named *pg.RoleSpec, options map[string]bool) error {
	for _, node := range members {
		grantor, err := s.roleGrantor(ctx, group, named, true)
		if err != nil {
			return err
		}
		member, err := s.view.ResolveRole(node.GetRoleSpec())
		switch {
		case err != nil:
			return err
		case group.OID == catalog.DatabaseOwnerRole || member.OID == catalog.DatabaseOwnerRole:
			return pgerr.New(pgerr.FeatureNotSupported, `role "pg_database_owner" cannot have or be an explicit member`)
		case options["admin"] && grantor != catalog.PostgresRole && !s.administersWithout(grantor, group.OID, member.OID):
			return pgerr.New(pgerr.InvalidGrantOperation, "ADMIN option cannot be granted back to your own grantor")
		case s.view.IsMember(group.OID, member.OID):
			return pgerr.New(pgerr.InvalidGrantOperation, "role %q is a member of role %q", group.Name, member.Name)
		}
		if _, err := lockObject(ctx, s, group, txn.AccessShare); err != nil {
			return err
		}
		if err := s.setMembership(ctx, member, catalog.Membership{Role: group.OID, Grantor: grantor, Inherit: member.Inherit, Set: true}, options); err != nil {
			return err
		}
	}
	return nil
}

// administersWithout reports whether a role has the ADMIN option on a group by a chain of grants in which another has no part.
func (s *Session) administersWithout(role, group, other catalog.OID) bool {
	if role == other || role == catalog.PostgresRole {
		return role != other
	}
	r := catalog.Get[*catalog.Role](s.view.Snapshot, role)
	return r != nil && slices.ContainsFunc(r.MemberOf, func(m catalog.Membership) bool {
		return m.Role == group && m.Admin && s.administersWithout(m.Grantor, group, other)
	})
}

// setMembership adds m to a role unless it has one of that role and grantor, and then sets the options.
func (s *Session) setMembership(ctx context.Context, member *catalog.Role, m catalog.Membership, options map[string]bool) error {
	return update(ctx, s, member, func(member *catalog.Role) error {
		i := slices.IndexFunc(member.MemberOf, func(old catalog.Membership) bool { return old.Role == m.Role && old.Grantor == m.Grantor })
		if i < 0 {
			if err := s.newOIDs(ctx, &m.OID); err != nil {
				return err
			}
			i, member.MemberOf = len(member.MemberOf), append(member.MemberOf, m)
		}
		own := &member.MemberOf[i]
		for name, value := range options {
			*map[string]*bool{"admin": &own.Admin, "inherit": &own.Inherit, "set": &own.Set}[name] = value
		}
		return nil
	})
}

func (s *Session) revokeRole(ctx context.Context, group *catalog.Role, n *pg.GrantRoleStmt, options map[string]bool) error {
	for _, node := range n.GranteeRoles {
		grantor, err := s.roleGrantor(ctx, group, n.Grantor, false)
		if err != nil {
			return err
		}
		member, err := s.view.ResolveRole(node.GetRoleSpec())
		if err != nil {
			return err
		}
		granted := func(m catalog.Membership) bool { return m.Role == group.OID && m.Grantor == grantor }
		switch {
		case !slices.ContainsFunc(member.MemberOf, granted):
			s.warn(pgerr.Warning, "role %q has not been granted membership in role %q by role %q", member.Name, group.Name, s.view.NameOf(grantor))
		case len(options) > 0:
			err = s.setMembership(ctx, member, catalog.Membership{Role: group.OID, Grantor: grantor}, options)
		default:
			err = s.dropMemberships(ctx, granted, member)
		}
		if err != nil {
			return err
		}
	}
	return s.dropUnfoundedMemberships(ctx, group, n.Behavior)
}

// dropUnfoundedMemberships removes the memberships of a role whose grantors no longer have the ADMIN option on it.
func (s *Session) dropUnfoundedMemberships(ctx context.Context, group *catalog.Role, behavior pg.DropBehavior) error {
	unfounded := func(m catalog.Membership) bool {
		return m.Role == group.OID && m.Grantor != catalog.PostgresRole && s.view.Administrator(m.Grantor, group.OID) == 0
	}
	for {
		member := first(catalog.List[*catalog.Role](s.view.Snapshot, catalog.Roles, 0), func(r *catalog.Role) bool { return slices.ContainsFunc(r.MemberOf, unfounded) })
		if member == nil {
			return nil
		}
		if behavior != pg.DropBehavior_DROP_CASCADE {
			return dependentPrivileges()
		}
		if err := s.dropMemberships(ctx, unfounded, member); err != nil {
			return err
		}
	}
}
