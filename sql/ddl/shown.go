package ddl

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/spandreldb/spandrel/sql/catalog"
)

// This file keeps the constraints that have a name in pg_constraint, but are enforced by other means.

// nameNotNulls sees that the columns of a table have a constraint exactly if they are NOT NULL.
func (s *Session) nameNotNulls(ctx context.Context, r *catalog.Relation) error {
	if r.Sequence != nil {
		return nil
	}
	for _, c := range r.Columns {
		switch {
		case !c.NotNull:
			c.Required = nil
		case c.Required == nil || c.Required.OID == 0:
			own := &catalog.Constraint{Kind: catalog.NotNull, Columns: []int{c.Num}}
			taken := func(name string) bool { return constraintOf(r, name) != nil }
			wanted := cmp.Or(c.Required, own).Name
			if c.Required = nil; wanted == "" || taken(wanted) {
				wanted = freeName(r.Name, []string{c.Name}, "not_null", taken)
			}
			own.Name, c.Required = wanted, own
			if err := s.newOIDs(ctx, &own.OID); err != nil {
				return err
			}
		}
	}
	return nil
}

// namedLike asks nameNotNulls for the name of another column's constraint, which may be nil.
func namedLike(c *catalog.Constraint) *catalog.Constraint {
	if c == nil {
		return nil
	}
	return &catalog.Constraint{Name: c.Name}
}

// constraintOf finds a constraint of a table, NOT NULL included, or returns nil.
func constraintOf(r *catalog.Relation, name string) *catalog.Constraint {
	return cmp.Or(r.Constraint(name), constraintNamed(r.NotNulls(), name))
}

// mirrorKeys brings up to date the mirrors of the foreign keys from some tables, and to them or those above them.
func (s *Session) mirrorKeys(ctx context.Context, tables ...*catalog.Relation) error {
	children := map[catalog.OID]bool{}
	for _, r := range tables {
		if r = s.view.RelationByOID(r.OID); r != nil {
			children[r.OID] = true
			for _, child := range s.view.ReferencingRows(r) {
				children[child.OID] = true
			}
		}
	}
	stale := func(c *catalog.Constraint) bool {
		partitions := s.mirrored(c)
		return len(partitions) != len(c.Mirrors) || slices.ContainsFunc(partitions, func(p *catalog.Relation) bool { return mirrorFor(c, p.OID) == nil })
	}
	for _, oid := range slices.Sorted(maps.Keys(children)) {
		if r := s.view.RelationByOID(oid); slices.ContainsFunc(r.Constraints, stale) {
			if err := update(ctx, s, r, func(r *catalog.Relation) error { return s.mirrorAll(ctx, r) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// mirrored lists the partitions for which a constraint needs a mirror, each before its own.
func (s *Session) mirrored(c *catalog.Constraint) []*catalog.Relation {
	if c.References == nil || c.Parent != 0 {
		return nil
	}
	return s.view.WithPartitions(s.view.RelationByOID(c.References.Table))[1:]
}

func mirrorFor(c *catalog.Constraint, table catalog.OID) *catalog.Mirror {
	if i := slices.IndexFunc(c.Mirrors, func(m catalog.Mirror) bool { return m.Table == table }); i >= 0 {
		return &c.Mirrors[i]
	}
	return nil
}

func (s *Session) mirrorAll(ctx context.Context, r *catalog.Relation) error {
	taken := map[string]bool{}
	for _, c := range r.Constraints {
		partitions := s.mirrored(c)
		c.Mirrors = slices.DeleteFunc(c.Mirrors, func(m catalog.Mirror) bool {
			return first(partitions, func(p *catalog.Relation) bool { return p.OID == m.Table }) == nil
		})
		taken[c.Name] = true
		for _, m := range c.Mirrors {
			taken[m.Name] = true
		}
	}
	for _, c := range r.Constraints {
		// All that one statement adds are named after the constraint, or the mirror, that they come under.
		stems := map[catalog.OID]string{}
		for _, p := range s.mirrored(c) {
			if mirrorFor(c, p.OID) != nil {
				continue
			}
			above := cmp.Or(mirrorFor(c, p.Partition.Of), &catalog.Mirror{OID: c.OID, Name: c.Name})
			m, stem := catalog.Mirror{Parent: above.OID, Table: p.OID, Triggers: make([]catalog.OID, 2)}, cmp.Or(stems[above.OID], above.Name)
			for n := 1; m.Name == "" || taken[m.Name]; n++ {
				m.Name = joinName(stem, "", strconv.Itoa(n))
			}
			if err := s.newOIDs(ctx, &m.OID, &m.Triggers[0], &m.Triggers[1]); err != nil {
				return err
			}
			c.Mirrors, taken[m.Name], stems[m.OID] = append(c.Mirrors, m), true, stem
		}
	}
	return nil
}
