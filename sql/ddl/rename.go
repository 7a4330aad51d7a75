package ddl

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

func renameTag(n *pg.RenameStmt) string {
	switch n.RenameType {
	case pg.ObjectType_OBJECT_COLUMN:
		return "ALTER " + objectTag(n.RelationType)
	case pg.ObjectType_OBJECT_TABCONSTRAINT:
		return "ALTER TABLE"
	case pg.ObjectType_OBJECT_ATTRIBUTE:
		return "ALTER TYPE"
	case pg.ObjectType_OBJECT_DOMCONSTRAINT:
		return "ALTER DOMAIN"
	}
	return "ALTER " + objectTag(n.RenameType)
}

func (s *Session) rename(ctx context.Context, n *pg.RenameStmt) error {
	var ref catalog.Ref
	var err error
	switch _, relation := relationKinds[n.RenameType]; {
	case n.RenameType == pg.ObjectType_OBJECT_DOMCONSTRAINT:
		ref, err = s.address(ctx, n.RenameType, pg.MakeListNode([]*pg.Node{n.Object, pg.MakeStrNode(n.Subname)}), exclusive)
	case n.Relation == nil && n.Object == nil:
		ref, err = s.address(ctx, n.RenameType, pg.MakeStrNode(n.Subname), exclusive)
	case n.Relation == nil:
		ref, err = s.address(ctx, n.RenameType, n.Object, exclusive)
	case n.RenameType == pg.ObjectType_OBJECT_INDEX:
		ref.OID, err = s.lockRange(ctx, n.Relation, gentle, s.owns)
	case relation:
		ref.OID, err = s.lockAltered(ctx, n.Relation, n.RenameType, exclusive)
	default:
		r, err := s.lockRelation(ctx, n.Relation, exclusive, s.owns)
		if err != nil {
			return s.skip(n.MissingOk, err)
		}
		if ref, err = partNamed(r, n.RenameType, n.Subname); err != nil {
			return err
		}
		if inherited(r, ref) || !n.Relation.Inh && len(s.view.Partitions(r.OID)) > 0 {
			return pgerr.New(pgerr.InvalidTableDefinition, "%s must be renamed in a partitioned table and its partitions together", s.view.Describe(ref))
		}
		return s.renamePart(ctx, r, n)
	}
	if err != nil {
		return s.skip(n.MissingOk, err)
	}
	return s.renameTo(ctx, ref, n.Newname)
}

func (s *Session) renamePart(ctx context.Context, r *catalog.Relation, n *pg.RenameStmt) error {
	if r.Kind == catalog.KindSequence {
		return pgerr.New(pgerr.WrongObjectType, "cannot rename columns of relation %q", r.Name)
	}
	ref, err := partNamed(r, n.RenameType, n.Subname)
	if err != nil {
		return err
	}
	if c := r.Constraint(n.Subname); c != nil && c.OID == ref.OID && r.IndexConstraint(c.Index) == c {
		return s.renameTo(ctx, catalog.Ref{OID: c.Index}, n.Newname)
	}
	err = s.eachPartition(ctx, r.OID, func(partition *catalog.Relation) error {
		if own, err := partNamed(partition, n.RenameType, n.Subname); err == nil && inherited(partition, own) {
			return s.renamePart(ctx, partition, n)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.renameTo(ctx, ref, n.Newname)
}

// inherited reports whether a column, check or trigger of a table is there because its parent has it.
func inherited(r *catalog.Relation, ref catalog.Ref) bool {
	return r.Partition != nil && (ref.Column != 0 ||
		slices.ContainsFunc(r.Constraints, func(c *catalog.Constraint) bool { return c.OID == ref.OID && c.Parent != 0 && c.Check != nil }) ||
		slices.ContainsFunc(r.Triggers, func(t *catalog.Trigger) bool { return t.OID == ref.OID && t.Parent != 0 }))
}

func (s *Session) renameTo(ctx context.Context, ref catalog.Ref, name string) error {
	if err := s.checkNewName(ctx, ref, name); err != nil {
		return err
	}
	return s.renaming(ctx, ref, func() error {
		return update(ctx, s, s.view.Object(ref.OID), func(object catalog.Object) error {
			*catalog.PartOf(object, ref).Name = name
			if r, ok := object.(*catalog.Relation); ok && r.IndexConstraint(ref.OID) != nil {
				if r.Constraint(name) != nil {
					return duplicateConstraint(r, name)
				}
				r.IndexConstraint(ref.OID).Name = name
			}
			return nil
		})
	})
}

func (s *Session) checkNewName(ctx context.Context, ref catalog.Ref, name string) error {
	object := s.view.Object(ref.OID)
	h := object.Head()
	switch noun := catalog.PartOf(object, ref).Noun; {
	case noun == "column":
		return checkColumnName(object.(*catalog.Relation), name)
	case noun == "index":
		return s.reserve(ctx, catalog.Relations, h.Parent, name)
	case ref.OID != h.OID:
		if slices.ContainsFunc(catalog.Parts(object), func(p catalog.Part) bool { return p.Noun == noun && *p.Name == name }) {
			return pgerr.New(pgerr.DuplicateObject, "%s %q for %s %q already exists", noun, name, object.Noun(), h.Name)
		}
		return nil
	}
	switch o := object.(type) {
	case *catalog.Database:
		if o.OID == s.view.Database().OID {
			return pgerr.New(pgerr.FeatureNotSupported, "current database cannot be renamed")
		}
		if err := s.mayCreateDatabases("rename"); err != nil {
			return err
		}
		if err := s.reserve(ctx, catalog.Databases, 0, name); err != nil {
			return err
		}
		return s.view.Vacate(ctx, o)
	case *catalog.Wrapper:
		return s.reserveInDatabase(ctx, catalog.Wrappers, o.Noun(), name)
	case *catalog.Server:
		return s.reserveInDatabase(ctx, catalog.Servers, o.Noun(), name)
	case *catalog.Publication:
		return s.reserveInDatabase(ctx, catalog.Publications, o.Noun(), name)
	case *catalog.Subscription:
		return s.reserveInDatabase(ctx, catalog.Subscriptions, o.Noun(), name)
	case *catalog.Schema:
		if err := s.view.Check(s.view.Database(), catalog.Create); err != nil {
			return err
		}
		return s.reserveSchema(ctx, name)
	case *catalog.Role:
		if o.OID == s.view.User() || o.OID == s.view.SessionUser() {
			return pgerr.New(pgerr.FeatureNotSupported, "current user cannot be renamed")
		}
		return s.reserveRole(ctx, name)
	}
	if _, err := s.view.CreationSchema(ctx, s.view.NameOf(h.Parent)); err != nil {
		return err
	}
	return s.reserveFor(ctx, object, h.Parent, name)
}

// reserveFor takes a name in a schema for a relation, a type or a function.
func (s *Session) reserveFor(ctx context.Context, object catalog.Object, schema catalog.OID, name string) error {
	switch o := object.(type) {
	case *catalog.Function:
		if _, err := s.view.Reserve(ctx, catalog.Functions, schema, name); err != nil {
			return err
		}
		for _, oid := range s.view.Named(catalog.Functions, schema, name) {
			if slices.Equal(catalog.Get[*catalog.Function](s.view.Snapshot, oid).Inputs(), o.Inputs()) {
				return pgerr.New(pgerr.DuplicateFunction, "function %q already exists with same argument types", name)
			}
		}
		return nil
	case *catalog.Relation:
		if err := s.reserve(ctx, catalog.Relations, schema, name); err != nil {
			return err
		}
	}
	return s.reserve(ctx, catalog.Types, schema, name)
}

// renaming runs a change of names, and rewrites the stored SQL that uses them.
func (s *Session) renaming(ctx context.Context, ref catalog.Ref, change func() error) error {
	renamed, column := []catalog.Ref{ref}, ref.Column
	for _, child := range s.view.Children(ref.OID) {
		renamed = append(renamed, catalog.Ref{OID: child.Head().OID})
	}
	if r := s.view.RelationByOID(ref.OID); r != nil && ref.Column != 0 {
		renamed[0].Column = 0 // It may be used as a field of the row type.
	}
	var users []catalog.Object
	for _, ref := range renamed {
		for _, d := range s.view.Dependents(ref) {
			user := s.view.Object(d.By.OID)
			if f, ok := user.(*catalog.Function); ok && f.SQLBody && slices.Contains(f.Uses, d.On) && (column == 0 || d.On.Column == column) {
				return pgerr.Unsupported("renaming or moving what the unquoted body of %s %s uses", f.Noun(), f.Name).WithHint("Drop it first, and create it again.")
			}
			users = append(users, user)
		}
	}
	return s.reprinting(ctx, users, change)
}

// reprinting binds the stored SQL of some objects before a change, and prints it again after.
func (s *Session) reprinting(ctx context.Context, candidates []catalog.Object, change func() error) error {
	bound := map[catalog.OID][]*deparse.Bound{}
	var users []catalog.Object
	for _, user := range candidates {
		oid := user.Head().OID
		if bound[oid] != nil || len(deparse.Slots(s.view.Snapshot, user)) == 0 {
			continue
		}
		edited, err := catalog.Edit(ctx, s.view, user)
		if err != nil {
			return err
		}
		for _, slot := range deparse.Slots(s.view.Snapshot, edited) {
			b, err := s.sql.Stored(ctx, slot.Expr.SQL, slot.Place)
			if err != nil {
				return err
			}
			bound[oid] = append(bound[oid], b)
		}
		users = append(users, user)
	}
	if err := change(); err != nil {
		return err
	}
	for _, user := range users {
		err := update(ctx, s, user, func(user catalog.Object) error {
			for i, slot := range deparse.Slots(s.view.Snapshot, user) {
				slot.Expr.SQL = bound[user.Head().OID][i].Store().SQL
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) setSchema(ctx context.Context, n *pg.AlterObjectSchemaStmt) (err error) {
	var ref catalog.Ref
	if n.Relation != nil {
		ref.OID, err = s.lockAltered(ctx, n.Relation, n.ObjectType, exclusive)
	} else {
		ref, err = s.address(ctx, n.ObjectType, n.Object, exclusive)
	}
	if err != nil {
		return s.skip(n.MissingOk, err)
	}
	schema, err := s.view.CreationSchema(ctx, n.Newschema)
	if err != nil {
		return err
	}
	object := s.view.Object(ref.OID)
	r, _ := object.(*catalog.Relation)
	from := catalog.Get[*catalog.Schema](s.view.Snapshot, object.Head().Parent)
	switch {
	case from == nil:
		return pgerr.Unsupported("moving %s to another schema", s.view.Describe(ref))
	case object.Head().OID != ref.OID:
		return pgerr.New(pgerr.WrongObjectType, "cannot change schema of %s", s.view.Describe(ref))
	case r != nil && r.Sequence != nil && r.Sequence.OwnedBy.OID != 0:
		return pgerr.New(pgerr.FeatureNotSupported, "cannot move an owned sequence into another schema")
	case schema.TempNode != 0 || from.TempNode != 0:
		return pgerr.New(pgerr.FeatureNotSupported, "cannot move objects into or out of temporary schemas")
	case schema.OID == from.OID:
		return nil
	}
	return s.move(ctx, object, schema.OID)
}

func (s *Session) move(ctx context.Context, object catalog.Object, schema catalog.OID) error {
	h := object.Head()
	if err := s.reserveFor(ctx, object, schema, h.Name); err != nil {
		return err
	}
	if r, ok := object.(*catalog.Relation); ok {
		for _, x := range r.Indexes {
			if err := s.reserve(ctx, catalog.Relations, schema, x.Name); err != nil {
				return err
			}
		}
		for _, sequence := range s.view.OwnedSequences(catalog.Ref{OID: r.OID}) {
			if err := s.move(ctx, sequence, schema); err != nil {
				return err
			}
		}
	}
	return s.renaming(ctx, catalog.Ref{OID: h.OID}, func() error {
		return update(ctx, s, object, func(object catalog.Object) error {
			object.Head().Parent = schema
			return nil
		})
	})
}

func (s *Session) alterOwner(ctx context.Context, n *pg.AlterOwnerStmt) error {
	owner, err := s.view.ResolveRole(n.Newowner)
	if err != nil {
		return err
	}
	ref, err := s.address(ctx, n.ObjectType, n.Object, txn.AccessShare)
	if err != nil {
		return err
	}
	return s.changeOwner(ctx, s.view.Object(ref.OID), owner)
}

func (s *Session) changeOwner(ctx context.Context, object catalog.Object, owner *catalog.Role) error {
	if object.Head().Owner == owner.OID {
		return nil
	}
	if err := s.view.CheckBecome(owner); err != nil {
		return err
	}
	if _, ok := object.(*catalog.Subscription); ok && !owner.Superuser {
		return pgerr.New(pgerr.InsufficientPrivilege, "the owner of a subscription must be a superuser")
	}
	var err error
	switch parent := s.view.Object(object.Head().Parent).(type) {
	case *catalog.Database:
		err = s.view.Check(parent, catalog.Create)
	case *catalog.Schema:
		if !s.view.IsSuperuser(s.view.User()) && !s.view.Allowed(owner.OID, parent, catalog.Create) {
			err = pgerr.New(pgerr.InsufficientPrivilege, "permission denied for schema %s", parent.Name)
		}
	default:
		err = s.mayCreateDatabases("change owner of")
	}
	if err != nil {
		return err
	}
	return s.giveTo(ctx, object, owner.OID)
}

// giveTo makes a role the owner of an object and its sequences. It takes the old owner's place in their grants.
func (s *Session) giveTo(ctx context.Context, object catalog.Object, owner catalog.OID) error {
	for _, sequence := range s.view.OwnedSequences(catalog.Ref{OID: object.Head().OID}) {
		if err := s.giveTo(ctx, sequence, owner); err != nil {
			return err
		}
	}
	return update(ctx, s, object, func(object catalog.Object) error {
		h := object.Head()
		succeed := func(acl []catalog.Grant) []catalog.Grant {
			result := acl[:0:0]
			for _, g := range acl {
				for _, role := range []*catalog.OID{&g.Grantee, &g.Grantor} {
					if *role == h.Owner {
						*role = owner
					}
				}
				result = catalog.AddGrant(result, g)
			}
			return result
		}
		if r, ok := object.(*catalog.Relation); ok {
			for _, c := range r.Columns {
				c.ACL = succeed(c.ACL)
			}
		}
		h.ACL, h.Owner = succeed(h.ACL), owner
		return nil
	})
}
