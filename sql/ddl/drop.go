package ddl

import (
	"context"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) dropObjects(ctx context.Context, n *pg.DropStmt) error {
	if n.Concurrent {
		if err := s.alone("DROP INDEX CONCURRENTLY"); err != nil {
			return err
		}
		if len(n.Objects) > 1 || n.Behavior == pg.DropBehavior_DROP_CASCADE {
			return pgerr.Unsupported("DROP INDEX CONCURRENTLY with CASCADE or several indexes")
		}
	}
	var targets []catalog.Ref
	for _, node := range n.Objects {
		ref, err := s.addressDropped(ctx, n.RemoveType, node)
		if err == nil {
			targets = append(targets, ref)
		} else if err := s.skip(n.MissingOk, err); err != nil {
			return err
		}
	}
	for _, ref := range targets {
		if owner := s.requiredBy(ref); owner.OID != 0 && !slices.Contains(targets, owner) {
			return pgerr.New(pgerr.DependentObjectsStillExist, "cannot drop %s because %s requires it", s.view.Describe(ref), s.view.Describe(owner)).
				WithHint("You can drop %s instead.", s.view.Describe(owner))
		}
	}
	return s.drop(ctx, targets, n.Behavior)
}

func (s *Session) addressDropped(ctx context.Context, kind pg.ObjectType, node *pg.Node) (catalog.Ref, error) {
	ref, err := s.address(ctx, kind, node, txn.AccessExclusive)
	if _, relation := relationKinds[kind]; err != nil && relation && kind != pg.ObjectType_OBJECT_TYPE && pgerr.From(err).Code == pgerr.UndefinedTable {
		code, parts := pgerr.UndefinedTable, nameParts(node)
		if kind == pg.ObjectType_OBJECT_INDEX {
			code = pgerr.UndefinedObject
		}
		err = pgerr.New(code, "%s %q does not exist", strings.ToLower(objectTag(kind)), parts[len(parts)-1])
	}
	return ref, err
}

// requiredBy returns what an object is an internal part of, and cannot be dropped without.
func (s *Session) requiredBy(ref catalog.Ref) catalog.Ref {
	object := s.view.Object(ref.OID)
	r, ok := object.(*catalog.Relation)
	switch {
	case object.Head().OID == ref.OID && object.Head().Extension != 0:
		return catalog.Ref{OID: object.Head().Extension}
	case !ok:
	case r.Sequence != nil && r.Sequence.Identity:
		return r.Sequence.OwnedBy
	case r.IndexConstraint(ref.OID) != nil:
		return catalog.Ref{OID: r.IndexConstraint(ref.OID).OID}
	case r.Index(ref.OID) != nil:
		return catalog.Ref{OID: r.Index(ref.OID).Parent}
	default:
		if t := first(r.Triggers, func(t *catalog.Trigger) bool { return t.OID == ref.OID }); t != nil {
			return catalog.Ref{OID: t.Parent}
		}
	}
	return catalog.Ref{}
}

func (s *Session) lockAll(ctx context.Context, oids ...catalog.OID) error {
	for _, oid := range oids {
		if err := s.view.Lock(ctx, oid, txn.AccessExclusive, txn.Block); err != nil {
			return err
		}
	}
	return nil
}

// A demolition is the set of what a drop takes with it.
type demolition struct {
	view   *catalog.View
	doomed map[catalog.Ref]bool
	order  []catalog.Ref
	// others are the dependencies that are followed only with CASCADE.
	others []catalog.Dependency
}

// covers reports whether something goes, by itself or with its object or its column.
func (d *demolition) covers(ref catalog.Ref) bool {
	object := d.view.Object(ref.OID)
	if object == nil || d.doomed[ref] || d.doomed[catalog.Ref{OID: object.Head().OID}] {
		return true
	}
	r, ok := object.(*catalog.Relation)
	return ok && slices.ContainsFunc(r.Columns, func(c *catalog.Column) bool {
		return c.DefaultOID == ref.OID && d.doomed[catalog.Ref{OID: r.OID, Column: c.Num}]
	})
}

// add dooms and locks something, and all that goes with it automatically.
func (d *demolition) add(ctx context.Context, ref catalog.Ref) error {
	if d.covers(ref) {
		return nil
	}
	oid := d.view.Object(ref.OID).Head().OID
	if err := d.view.Lock(ctx, oid, txn.AccessExclusive, txn.Block); err != nil || d.view.Object(ref.OID) == nil {
		return err
	}
	if r := d.view.RelationByOID(oid); ref.Column != 0 && (r.Query != nil || partitionsBy(r, ref.Column)) {
		ref.Column = 0
	}
	d.doomed[ref], d.order = true, append(d.order, ref)
	if ref.Column == 0 {
		for _, child := range d.view.Children(ref.OID) {
			d.others = append(d.others, catalog.Dependency{By: catalog.Ref{OID: child.Head().OID}, On: ref})
		}
	}
	if r := d.view.RelationByOID(ref.OID); r != nil && ref.Column == 0 {
		// A foreign key to a partitioned table needs each of its partitions.
		for _, above := range d.view.Lineage(r)[1:] {
			for _, child := range d.view.Referencing(above.OID) {
				for _, c := range child.ForeignKeysTo(above.OID) {
					d.others = append(d.others, catalog.Dependency{By: catalog.Ref{OID: c.OID}, On: ref})
				}
			}
		}
	}
	for _, dependency := range d.view.Dependents(ref) {
		if !dependency.Auto {
			d.others = append(d.others, dependency)
		} else if err := d.add(ctx, dependency.By); err != nil {
			return err
		}
	}
	return nil
}

// drop removes objects, parts and columns, with what depends on them.
func (s *Session) drop(ctx context.Context, targets []catalog.Ref, behavior pg.DropBehavior) error {
	cascaded, err := s.dropQuietly(ctx, targets, behavior)
	switch {
	case err != nil || len(cascaded) == 0:
	case len(cascaded) == 1:
		s.notice(pgerr.SuccessfulCompletion, "%s", cascaded[0])
	default:
		e := pgerr.New(pgerr.SuccessfulCompletion, "drop cascades to %d other objects", len(cascaded))
		s.host.Notice(settings.Notice, e.WithDetail("%s", listed(cascaded)))
	}
	return err
}

// listed joins the lines of a detail, leaving out those past a hundred.
func listed(lines []string) string {
	const most = 100
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("and %d other objects", len(lines)-most))
	}
	return strings.Join(lines, "\n")
}

// dropQuietly is drop that returns its notices.
func (s *Session) dropQuietly(ctx context.Context, targets []catalog.Ref, behavior pg.DropBehavior) (lines []string, err error) {
	d := &demolition{view: s.view, doomed: map[catalog.Ref]bool{}}
	for _, ref := range targets {
		if object := s.view.Object(ref.OID); object != nil && object.Head().Parent == 0 {
			return nil, pgerr.New(pgerr.DependentObjectsStillExist, "cannot drop %s because it is required by the database system", s.view.Describe(ref))
		}
		if err := d.add(ctx, ref); err != nil {
			return nil, err
		}
	}
	cascade := behavior == pg.DropBehavior_DROP_CASCADE
	for i := 0; i < len(d.others); i++ {
		other := d.others[i]
		if d.covers(other.By) {
			continue
		}
		if cascade {
			lines = append(lines, "drop cascades to "+s.view.Describe(other.By))
			if err := d.add(ctx, other.By); err != nil {
				return nil, err
			}
			continue
		}
		if on := s.view.Object(other.On.OID).Head().OID; d.doomed[catalog.Ref{OID: on}] {
			other.On = catalog.Ref{OID: on}
		}
		d.doomed[other.By] = true // to name it only once
		lines = append(lines, s.view.Describe(other.By)+" depends on "+s.view.Describe(other.On))
	}
	if !cascade && lines != nil {
		what := "desired object(s) because other objects depend on them"
		if len(targets) == 1 {
			what = s.view.Describe(targets[0]) + " because other objects depend on it"
		}
		return nil, pgerr.New(pgerr.DependentObjectsStillExist, "cannot drop %s", what).
			WithDetail("%s", listed(lines)).WithHint("Use DROP ... CASCADE to drop the dependent objects too.")
	}
	return lines, s.demolish(ctx, d)
}

func (s *Session) demolish(ctx context.Context, d *demolition) error {
	var whole, trimmed []catalog.Object
	seen := map[catalog.OID]bool{}
	for _, ref := range d.order {
		object := s.view.Object(ref.OID)
		oid := object.Head().OID
		if seen[oid] {
			continue
		}
		seen[oid] = true
		if d.doomed[catalog.Ref{OID: oid}] {
			whole = append(whole, object)
		} else {
			trimmed = append(trimmed, object)
		}
		if r, ok := object.(*catalog.Relation); ok {
			if err := s.releaseRelation(ctx, r, d); err != nil {
				return err
			}
		}
	}
	// A view may list a table's columns by their places, which dropping one shifts.
	var views []catalog.Object
	for _, ref := range d.order {
		if ref.Column != 0 {
			views = append(views, slices.DeleteFunc(s.viewsOf(ref.OID), func(view catalog.Object) bool { return d.covers(catalog.Ref{OID: view.Head().OID}) })...)
		}
	}
	err := s.reprinting(ctx, views, func() error {
		for _, object := range trimmed {
			if err := update(ctx, s, object, func(object catalog.Object) error { d.trim(object); return nil }); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Default privileges for a schema go with it.
	dropped := func(entry catalog.DefaultACL) bool { return d.doomed[catalog.Ref{OID: entry.Schema}] }
	if database := s.view.Database(); database != nil && slices.ContainsFunc(database.DefaultACLs, dropped) {
		err := update(ctx, s, database, func(database *catalog.Database) error {
			database.DefaultACLs = slices.DeleteFunc(database.DefaultACLs, dropped)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.view.Drop(ctx, whole...)
}

// releaseRelation locks the tables whose writers rely on what is dropped of r, and moves away those that share its storage.
func (s *Session) releaseRelation(ctx context.Context, r *catalog.Relation, d *demolition) error {
	doomed := func(r *catalog.Relation) bool { return d.doomed[catalog.Ref{OID: r.OID}] }
	if r.ExpireAt != 0 && !doomed(r) && d.doomed[catalog.Ref{OID: r.OID, Column: r.ExpireAt}] {
		return pgerr.New(pgerr.DependentObjectsStillExist, "cannot drop column %q of table %q because %s names it", r.Columns[r.ExpireAt-1].Name, r.Name, option.ExpireAt).
			WithHint("Reset %s first.", option.ExpireAt)
	}
	if doomed(r) {
		if err := s.checkIdle(r, "DROP TABLE"); err != nil {
			return err
		}
		if r.Tag != 0 {
			if err := s.moveFamily(ctx, r, 0, doomed); err != nil {
				return err
			}
		}
		if r.Partition != nil {
			if err := s.lockAll(ctx, r.Partition.Of); err != nil {
				return err
			}
		}
	}
	for _, c := range r.Constraints {
		if c.References != nil && d.covers(catalog.Ref{OID: c.OID}) {
			for _, parent := range s.view.WithPartitions(s.view.RelationByOID(c.References.Table)) {
				if err := s.lockAll(ctx, parent.OID); err != nil {
					return err
				}
				if err := s.checkIdle(parent, "ALTER TABLE"); err != nil && !d.doomed[catalog.Ref{OID: r.OID}] {
					return err
				}
			}
		}
	}
	return nil
}

// trim removes the doomed parts of an object that stays.
func (d *demolition) trim(object catalog.Object) {
	gone := func(oid catalog.OID) bool { return d.doomed[catalog.Ref{OID: oid}] }
	constraintGone := func(c *catalog.Constraint) bool { return gone(c.OID) }
	switch o := object.(type) {
	case *catalog.Publication:
		o.Tables = slices.DeleteFunc(o.Tables, func(t *catalog.PublishedTable) bool { return gone(t.OID) })
		o.Schemas = slices.DeleteFunc(o.Schemas, func(s *catalog.PublishedSchema) bool { return gone(s.OID) })
	case *catalog.Type:
		o.Checks = slices.DeleteFunc(o.Checks, constraintGone)
	case *catalog.Relation:
		for i, c := range o.Columns {
			if d.doomed[catalog.Ref{OID: o.OID, Column: c.Num}] {
				o.Columns[i] = droppedColumn(c.Num)
			} else if gone(c.DefaultOID) {
				c.Default, c.DefaultOID = nil, 0
			}
		}
		// Without its primary key a table keeps its row keys, which become hidden ones.
		o.Indexes = slices.DeleteFunc(o.Indexes, func(x *catalog.Index) bool { return gone(x.OID) })
		o.Constraints = slices.DeleteFunc(o.Constraints, constraintGone)
		o.Triggers = slices.DeleteFunc(o.Triggers, func(t *catalog.Trigger) bool { return gone(t.OID) })
		o.Policies = slices.DeleteFunc(o.Policies, func(p *catalog.Policy) bool { return gone(p.OID) })
	}
}
