package ddl

import (
	"context"
	"math/bits"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

func dependentPrivileges() error {
	return pgerr.New(pgerr.DependentObjectsStillExist, "dependent privileges exist").WithHint("Use CASCADE to revoke them too.")
}

// A grant is a GRANT or REVOKE of privileges, with its roles resolved.
type grant struct {
	*pg.GrantStmt
	grantees []catalog.OID
}

func (s *Session) newGrant(n *pg.GrantStmt) (g grant, err error) {
	g.GrantStmt = n
	if g.grantees, err = s.view.ResolveGrantees(n.Grantees); err != nil {
		return g, err
	}
	if n.IsGrant && n.GrantOption && slices.Contains(g.grantees, catalog.PublicRole) {
		return g, pgerr.New(pgerr.InvalidGrantOperation, "grant options can only be granted to roles")
	}
	if n.Grantor != nil {
		if r, err := s.view.ResolveRole(n.Grantor); err != nil {
			return g, err
		} else if r.OID != s.view.User() {
			return g, pgerr.New(pgerr.FeatureNotSupported, "grantor must be current user")
		}
	}
	return g, nil
}

// privileges returns those that the statement names for an object, and for each of its columns.
func (g grant) privileges(object catalog.Object) (whole catalog.Privilege, columns map[string]catalog.Privilege, err error) {
	all, _ := catalog.Privileges(object)
	if g.Privileges == nil {
		return all, nil, nil
	}
	columns = map[string]catalog.Privilege{}
	for _, node := range g.Privileges {
		n, valid := node.GetAccessPriv(), all
		if n.Cols != nil {
			valid &= catalog.ColumnPrivileges
		}
		p := catalog.PrivilegeNamed(strings.ToUpper(n.PrivName))
		switch {
		case n.PrivName == "":
			p = valid
		case p == 0:
			return 0, nil, pgerr.New(pgerr.SyntaxError, "unrecognized privilege type %q", n.PrivName)
		case p&valid == 0:
			return 0, nil, pgerr.New(pgerr.InvalidGrantOperation, "invalid privilege type %s for %s", strings.ToUpper(n.PrivName), object.Noun())
		}
		if n.Cols == nil {
			whole |= p
		}
		for _, name := range catalog.Strings(n.Cols) {
			columns[name] |= p
		}
	}
	return whole, columns, nil
}

// apply returns an ACL with some privileges granted or revoked in the name of a grantor.
func (g grant) apply(acl []catalog.Grant, grantor catalog.OID, privileges catalog.Privilege) []catalog.Grant {
	for _, grantee := range g.grantees {
		entry := catalog.Grant{Grantee: grantee, Grantor: grantor}
		if g.IsGrant {
			if entry.Privileges = privileges; g.GrantOption {
				entry.Grantable = privileges
			}
		}
		acl = catalog.AddGrant(acl, entry)
		for i := range acl {
			if old := &acl[i]; !g.IsGrant && old.Grantee == grantee && old.Grantor == grantor {
				if old.Grantable &^= privileges; !g.GrantOption {
					old.Privileges &^= privileges
				}
			}
		}
	}
	return slices.DeleteFunc(acl, func(entry catalog.Grant) bool { return entry.Privileges == 0 })
}

// grantable returns what an ACL lets exactly one role grant.
func grantable(acl []catalog.Grant, role catalog.OID) (p catalog.Privilege) {
	for _, entry := range acl {
		if entry.Grantee == role {
			p |= entry.Grantable
		}
	}
	return p
}

// dropUnfounded removes from acl what no chain of grant options leads to from the owner. outer is the table's ACL if acl is a column's.
func (g grant) dropUnfounded(acl, outer []catalog.Grant, owner catalog.OID) ([]catalog.Grant, error) {
	founded := make([]catalog.Grant, len(acl))
	for changed := true; changed; {
		changed = false
		for i, entry := range acl {
			if entry.Grantor != owner {
				allowed := grantable(founded, entry.Grantor) | grantable(outer, entry.Grantor)
				entry.Privileges, entry.Grantable = entry.Privileges&allowed, entry.Grantable&allowed
			}
			changed, founded[i] = changed || founded[i] != entry, entry
		}
	}
	if !slices.Equal(acl, founded) && g.Behavior != pg.DropBehavior_DROP_CASCADE {
		return nil, dependentPrivileges()
	}
	return slices.DeleteFunc(founded, func(entry catalog.Grant) bool { return entry.Privileges == 0 }), nil
}

func (s *Session) grant(ctx context.Context, n *pg.GrantStmt) (tag string, err error) {
	if tag = "REVOKE"; n.IsGrant {
		tag = "GRANT"
	}
	g, err := s.newGrant(n)
	if err != nil {
		return "", err
	}
	if n.Objtype == pg.ObjectType_OBJECT_LANGUAGE {
		return tag, update(ctx, s, s.view.Database(), func(d *catalog.Database) error { return s.grantOnLanguages(d, g) })
	}
	for _, node := range n.Objects {
		objects, err := s.grantTargets(ctx, n, node)
		if err != nil {
			return "", err
		}
		for _, object := range objects {
			if err := update(ctx, s, object, func(object catalog.Object) error { return s.grantOn(object, g) }); err != nil {
				return "", err
			}
		}
	}
	return tag, nil
}

func (s *Session) grantOnLanguages(d *catalog.Database, g grant) error {
	for _, name := range catalog.Strings(g.Objects) {
		if name == "c" || name == "internal" {
			return pgerr.New(pgerr.WrongObjectType, "language %q is not trusted", name)
		}
		l, err := d.Language(name)
		if err != nil {
			return err
		}
		if !slices.Contains(d.Languages, l) {
			d.Languages = append(d.Languages, l)
		}
		if err := s.grantOn(l, g); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) grantTargets(ctx context.Context, n *pg.GrantStmt, node *pg.Node) ([]catalog.Object, error) {
	if n.Targtype == pg.GrantTargetType_ACL_TARGET_ALL_IN_SCHEMA {
		schema, err := s.view.Schema(node.GetString_().Sval)
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(s.view.Children(schema.OID), func(object catalog.Object) bool {
			f, _ := object.(*catalog.Function)
			return catalog.DefaultACLKind(object) != aclKinds[n.Objtype] || f != nil && n.Objtype != pg.ObjectType_OBJECT_ROUTINE && (f.Kind == 'p') != (n.Objtype == pg.ObjectType_OBJECT_PROCEDURE)
		}), nil
	}
	if node.GetRangeVar() == nil {
		object, err := s.view.FindObject(n.Objtype, node)
		return []catalog.Object{object}, err
	}
	r, err := s.lockRelation(ctx, node.GetRangeVar(), txn.AccessShare, anyone)
	switch {
	case err != nil:
		return nil, err
	case r.Kind == catalog.KindComposite:
		return nil, pgerr.New(pgerr.WrongObjectType, "%q is a composite type", r.Name)
	case n.Objtype == pg.ObjectType_OBJECT_SEQUENCE:
		err = s.checkKind(r.OID, n.Objtype)
	}
	return []catalog.Object{r}, err
}

var aclKinds = map[pg.ObjectType]byte{
	pg.ObjectType_OBJECT_TABLE: 'r', pg.ObjectType_OBJECT_SEQUENCE: 'S', pg.ObjectType_OBJECT_TYPE: 'T', pg.ObjectType_OBJECT_SCHEMA: 'n',
	pg.ObjectType_OBJECT_FUNCTION: 'f', pg.ObjectType_OBJECT_PROCEDURE: 'f', pg.ObjectType_OBJECT_ROUTINE: 'f',
}

func (s *Session) grantOn(object catalog.Object, g grant) error {
	whole, columns, err := g.privileges(object)
	if err != nil {
		return err
	}
	h := object.Head()
	if whole != 0 {
		if h.ACL, err = s.changeACL(object, nil, g, whole); err != nil {
			return err
		}
	}
	r, ok := object.(*catalog.Relation)
	if !ok {
		return nil
	}
	for name := range columns {
		if _, err := columnNamed(r, name); err != nil {
			return err
		}
	}
	for _, c := range r.LiveColumns() {
		privileges := columns[c.Name]
		if !g.IsGrant && c.ACL != nil {
			privileges |= whole & catalog.ColumnPrivileges
		}
		if privileges == 0 {
			continue
		}
		if c.ACL, err = s.changeACL(object, c, g, privileges); err != nil {
			return err
		}
		if len(c.ACL) == 0 {
			c.ACL = nil
		}
	}
	return nil
}

// changeACL returns the ACL of an object or a column, changed by as much of a statement as the user may carry out.
func (s *Session) changeACL(object catalog.Object, c *catalog.Column, g grant, wanted catalog.Privilege) ([]catalog.Grant, error) {
	user, owner := s.view.User(), object.Head().Owner
	acl, outer := catalog.EffectiveACL(object), []catalog.Grant(nil)
	if c != nil {
		acl, outer = c.ACL, acl
	}
	grantor, allowed := owner, wanted
	if !s.view.ActsAs(user, owner) {
		grantor, allowed = user, 0
		for _, role := range s.view.Reach(user, func(m catalog.Membership) bool { return m.Inherit }) {
			if p := (grantable(acl, role) | grantable(outer, role)) & wanted; bits.OnesCount16(uint16(p)) > bits.OnesCount16(uint16(allowed)) {
				grantor, allowed = role, p
			}
		}
	}
	if held, _ := s.view.Held(user, object, c); held == 0 && allowed == 0 {
		return nil, pgerr.New(pgerr.InsufficientPrivilege, "permission denied for %s %s", object.Noun(), object.Head().Name)
	}
	if allowed != wanted && (allowed == 0 || g.Privileges != nil) {
		s.warn(pgerr.Warning, "not all privileges could be granted or revoked for %q", object.Head().Name)
	}
	if acl = g.apply(acl, grantor, allowed); g.IsGrant {
		return acl, nil
	}
	return g.dropUnfounded(acl, outer, owner)
}

func (s *Session) alterDefaultPrivileges(ctx context.Context, n *pg.AlterDefaultPrivilegesStmt) error {
	options, err := option.ByName(n.Options)
	if err != nil {
		return err
	}
	g, err := s.newGrant(n.Action)
	if err != nil {
		return err
	}
	roles, schemas := []catalog.OID{s.view.User()}, []catalog.OID{0}
	if opt := options["roles"]; opt != nil {
		if roles, err = s.view.ResolveGrantees(opt.Arg.GetList().Items); err != nil {
			return err
		}
	}
	if opt := options["schemas"]; opt != nil {
		if g.Objtype == pg.ObjectType_OBJECT_SCHEMA {
			return pgerr.New(pgerr.InvalidGrantOperation, "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS")
		}
		schemas = nil
		for _, name := range catalog.Strings(opt.Arg.GetList().Items) {
			schema, err := s.view.Schema(name)
			if err != nil {
				return err
			}
			schemas = append(schemas, schema.OID)
		}
	}
	return update(ctx, s, s.view.Database(), func(d *catalog.Database) error {
		for _, role := range roles {
			if role == catalog.PublicRole || !s.view.ActsAs(s.view.User(), role) {
				return denied("change default privileges")
			}
			for _, schema := range schemas {
				if err := s.changeDefaultACL(ctx, d, catalog.DefaultACL{Role: role, Schema: schema, Kind: aclKinds[g.Objtype]}, g); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *Session) changeDefaultACL(ctx context.Context, d *catalog.Database, entry catalog.DefaultACL, g grant) error {
	specimen := catalog.Specimen(entry.Kind, entry.Role)
	privileges, columns, err := g.privileges(specimen)
	if err != nil {
		return err
	}
	if len(columns) > 0 {
		return pgerr.New(pgerr.InvalidGrantOperation, "default privileges cannot be set for columns")
	}
	// An entry for a schema adds to the defaults, and one for the database replaces them.
	var standard []catalog.Grant
	if entry.Schema == 0 {
		standard = catalog.EffectiveACL(specimen)
	}
	entry.ACL = standard
	d.DefaultACLs = slices.DeleteFunc(d.DefaultACLs, func(old catalog.DefaultACL) bool {
		same := old.Role == entry.Role && old.Schema == entry.Schema && old.Kind == entry.Kind
		if same {
			entry.ACL = old.ACL
		}
		return same
	})
	entry.ACL = g.apply(entry.ACL, entry.Role, privileges)
	if len(entry.ACL) == len(standard) && !slices.ContainsFunc(standard, func(g catalog.Grant) bool { return !slices.Contains(entry.ACL, g) }) {
		return nil
	}
	err = s.newOIDs(ctx, &entry.OID)
	d.DefaultACLs = append(d.DefaultACLs, entry)
	return err
}
