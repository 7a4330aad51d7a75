package catalog

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// A Privilege is a set of privileges.
type Privilege uint16

// The privileges, in the order in which an aclitem prints them.
const (
	Insert Privilege = 1 << iota
	Select
	Update
	Delete
	Truncate
	References
	CreateTrigger
	Execute
	Usage
	Create
	CreateTemp
	Connect
	Maintain

	// ColumnPrivileges are those that can be granted on a column.
	ColumnPrivileges = Insert | Select | Update | References
	// TablePrivileges are those that can be granted on a table or a view.
	TablePrivileges = ColumnPrivileges | Delete | Truncate | CreateTrigger | Maintain
)

// PrivilegeNames names the bits of a Privilege, lowest first.
var PrivilegeNames = []string{
	"INSERT", "SELECT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER",
	"EXECUTE", "USAGE", "CREATE", "TEMPORARY", "CONNECT", "MAINTAIN",
}

// PrivilegeLetters holds the letter of each bit of a Privilege, lowest first.
const PrivilegeLetters = "arwdDxtXUCTcm"

// A Grant is an entry of an access control list.
type Grant struct {
	Grantee, Grantor OID
	Privileges       Privilege
	Grantable        Privilege `json:",omitzero"`
}

// Privileges returns all that can be granted on an object, and those that everyone has by default.
func Privileges(object Object) (all, public Privilege) {
	switch o := object.(type) {
	case *Database:
		return Create | CreateTemp | Connect, CreateTemp | Connect
	case *Schema:
		return Usage | Create, 0
	case *Wrapper, *Server:
		return Usage, 0
	case *Function:
		return Execute, Execute
	case *Relation:
		if o.Kind == KindSequence {
			return Select | Update | Usage, 0
		}
		if o.Kind != KindComposite {
			return TablePrivileges, 0
		}
	}
	return Usage, Usage
}

// EffectiveACL returns an object's ACL, or the default one if it has none.
func EffectiveACL(object Object) []Grant {
	h := object.Head()
	if h.ACL != nil {
		return h.ACL
	}
	all, public := Privileges(object)
	acl := []Grant{{Grantee: h.Owner, Grantor: h.Owner, Privileges: all}}
	if public != 0 {
		acl = slices.Insert(acl, 0, Grant{Grantee: PublicRole, Grantor: h.Owner, Privileges: public})
	}
	return acl
}

// RolesOf lists the roles that own an object or have rights on it, with repeats and zeros.
func RolesOf(object Object) []OID {
	h := object.Head()
	roles := []OID{h.Owner}
	mention := func(acl []Grant) {
		for _, g := range acl {
			roles = append(roles, g.Grantee, g.Grantor)
		}
	}
	mention(h.ACL)
	switch o := object.(type) {
	case *UserMapping:
		roles = append(roles, o.Role)
	case *Database:
		for _, d := range o.DefaultACLs {
			roles = append(roles, d.Role)
			mention(d.ACL)
		}
		for _, l := range o.Languages {
			mention(l.ACL)
		}
	case *Relation:
		for _, c := range o.Columns {
			mention(c.ACL)
		}
		for _, p := range o.Policies {
			roles = append(roles, p.Roles...)
		}
	}
	return roles
}

// IsSuperuser reports whether a role is a superuser.
func (s *Snapshot) IsSuperuser(role OID) bool {
	r := Get[*Role](s, role)
	return r != nil && r.Superuser
}

// Reach returns a role and those it is a member of, directly or not, by the memberships that follow accepts.
func (v *View) Reach(role OID, follow func(Membership) bool) []OID {
	roles := []OID{role}
	for i := 0; i < len(roles); i++ {
		if d := v.Database(); d != nil && d.Owner == roles[i] {
			roles = append(roles, DatabaseOwnerRole)
		}
		if r := Get[*Role](v.Snapshot, roles[i]); r != nil {
			for _, m := range r.MemberOf {
				if follow(m) && !slices.Contains(roles, m.Role) {
					roles = append(roles, m.Role)
				}
			}
		}
	}
	return roles
}

func inherited(m Membership) bool { return m.Inherit }

// ActsAs reports whether a role has the privileges of another.
func (v *View) ActsAs(role, other OID) bool {
	return role == other || v.IsSuperuser(role) || slices.Contains(v.Reach(role, inherited), other)
}

// CanBecome reports whether a role may SET ROLE to another.
func (v *View) CanBecome(role, other OID) bool {
	return v.IsSuperuser(role) || slices.Contains(v.Reach(role, func(m Membership) bool { return m.Set }), other)
}

// Held returns the privileges that a role has on an object, and those it may
// grant. With a column, what was granted on that column counts too.
func (v *View) Held(role OID, object Object, column *Column) (held, grantable Privilege) {
	all, _ := Privileges(object)
	if v.IsSuperuser(role) {
		return all, all
	}
	roles := v.Reach(role, inherited)
	acl := EffectiveACL(object)
	if column != nil {
		acl = slices.Concat(acl, column.ACL)
	}
	for _, g := range acl {
		if g.Grantee == PublicRole || slices.Contains(roles, g.Grantee) {
			held, grantable = held|g.Privileges, grantable|g.Grantable
		}
	}
	if slices.Contains(roles, object.Head().Owner) {
		grantable = all
	}
	reads, writes := slices.Contains(roles, ReadAllDataRole), slices.Contains(roles, WriteAllDataRole)
	if _, schema := object.(*Schema); schema && (reads || writes) {
		held |= Usage
	}
	if reads {
		held |= Select
	}
	if writes {
		held |= Insert | Update | Delete
	}
	if slices.Contains(roles, MaintainRole) {
		held |= Maintain
	}
	return held & all, grantable
}

// Allowed reports whether a role has any of some privileges on an object.
func (v *View) Allowed(role OID, object Object, anyOf Privilege) bool {
	held, _ := v.Held(role, object, nil)
	return held&anyOf != 0
}

// Check fails unless the current user has one of some privileges on an object.
func (v *View) Check(object Object, anyOf Privilege) error {
	if v.Allowed(v.User(), object, anyOf) {
		return nil
	}
	return denied(object)
}

// CheckLanguage fails unless the current user may write routines in a language.
func (v *View) CheckLanguage(name string) error {
	l, err := v.Database().Language(name)
	if err != nil {
		return err
	}
	return v.Check(l, Usage)
}

// CheckColumns fails unless a role has a privilege on a relation, or on each of the columns
// with these numbers. With no columns, as for count(*), having it on any column will do.
func (v *View) CheckColumns(role OID, r *Relation, privilege Privilege, columns []int) error {
	if v.Allowed(role, r, privilege) {
		return nil
	}
	has := func(c *Column) bool {
		held, _ := v.Held(role, r, c)
		return held&privilege != 0
	}
	lacks := func(num int) bool { return num < 1 || !has(r.Columns[num-1]) }
	if !slices.ContainsFunc(r.LiveColumns(), has) || slices.ContainsFunc(columns, lacks) {
		return denied(r)
	}
	return nil
}

func denied(object Object) *pgerr.Error {
	return pgerr.New(pgerr.InsufficientPrivilege, "permission denied for %s %s", object.Noun(), object.Head().Name)
}

// CheckOwner fails unless the current user acts as an object's owner.
func (v *View) CheckOwner(object Object) error {
	if v.ActsAs(v.User(), object.Head().Owner) {
		return nil
	}
	return pgerr.New(pgerr.InsufficientPrivilege, "must be owner of %s %s", object.Noun(), object.Head().Name)
}

// PoliciesApply reports whether row-level security limits what a role does with a table.
func (v *View) PoliciesApply(role OID, r *Relation) bool {
	if !r.RowSecurity {
		return false
	}
	if user := Get[*Role](v.Snapshot, role); user != nil && (user.Superuser || user.BypassRLS) {
		return false
	}
	return r.ForceRowSecurity || !v.ActsAs(role, r.Owner)
}

// CheckBecome fails unless the current user may SET ROLE to another, as giving it an object requires.
func (v *View) CheckBecome(role *Role) error {
	if v.CanBecome(v.User(), role.OID) {
		return nil
	}
	return pgerr.New(pgerr.InsufficientPrivilege, "must be able to SET ROLE %q", role.Name)
}

// DefaultACLKind returns the DefaultACL.Kind that covers an object.
func DefaultACLKind(object Object) byte {
	switch o := object.(type) {
	case *Schema:
		return 'n'
	case *Function:
		return 'f'
	case *Relation:
		if o.Kind == KindSequence {
			return 'S'
		}
		if o.Kind != KindComposite {
			return 'r'
		}
	}
	return 'T'
}

// InitialACL returns the ACL that ALTER DEFAULT PRIVILEGES gives a new object, or nil.
func (v *View) InitialACL(object Object) []Grant {
	h := object.Head()
	acl, changed := EffectiveACL(object), false
	for _, schema := range []OID{0, h.Parent} {
		for _, d := range v.Database().DefaultACLs {
			if d.Role != h.Owner || d.Schema != schema || d.Kind != DefaultACLKind(object) {
				continue
			}
			if changed = true; schema == 0 {
				acl = []Grant{}
			}
			for _, g := range d.ACL {
				acl = AddGrant(acl, g)
			}
		}
	}
	if !changed {
		return nil
	}
	return acl
}

// AddGrant returns a copy of acl that has g too.
func AddGrant(acl []Grant, g Grant) []Grant {
	acl = slices.Clone(acl)
	for i := range acl {
		if old := &acl[i]; old.Grantee == g.Grantee && old.Grantor == g.Grantor {
			old.Privileges, old.Grantable = old.Privileges|g.Privileges, old.Grantable|g.Grantable
			return acl
		}
	}
	return append(acl, g)
}

// PrivilegeNamed returns the privilege that has a name in upper case, or zero.
func PrivilegeNamed(name string) Privilege {
	if name == "TEMP" {
		return CreateTemp
	}
	if i := slices.Index(PrivilegeNames, name); i >= 0 {
		return 1 << i
	}
	return 0
}

// Specimen returns an object of a DefaultACL.Kind, a database for 'd' or a server for 'F', that has only an owner.
func Specimen(kind byte, owner OID) Object {
	h := Header{Owner: owner}
	switch kind {
	case 'd':
		return &Database{Header: h}
	case 'F':
		return &Server{Header: h}
	case 'n':
		return &Schema{Header: h}
	case 'f':
		return &Function{Header: h}
	case 'r', 'S':
		return &Relation{Header: h, Kind: RelationKind(kind)}
	}
	return &Type{Header: h}
}

func anyMembership(Membership) bool { return true }

// IsMember reports whether a role is another, or is a member of it by any path.
func (v *View) IsMember(role, other OID) bool {
	return slices.Contains(v.Reach(role, anyMembership), other)
}

// Administrator returns the role through which one has the ADMIN option on another, or zero. Superusers have it through postgres.
func (v *View) Administrator(role, of OID) OID {
	if v.IsSuperuser(role) {
		return PostgresRole
	}
	for _, oid := range v.Reach(role, inherited) {
		if r := Get[*Role](v.Snapshot, oid); r != nil && slices.ContainsFunc(r.MemberOf, func(m Membership) bool { return m.Role == of && m.Admin }) {
			return oid
		}
	}
	return 0
}
