package catalog

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/sql/types"
)

// TypeByOID returns a built-in or defined type, or nil.
func (s *Snapshot) TypeByOID(oid OID) *types.Type {
	if t := types.ByOID(oid); t != nil {
		return t
	}
	var t *types.Type
	switch o := s.Object(oid).(type) {
	case *Type:
		t = o.Type
	case *Relation:
		t = o.RowType
	}
	switch {
	case t == nil || t.OID == oid:
		return t
	case t.Array != nil && t.Array.OID == oid:
		return t.Array
	}
	return nil
}

// A linker points freshly decoded descriptors at their types.
type linker struct {
	*Snapshot
	unlinked map[OID]bool
}

func (l *linker) linkAll() error {
	for oid := range l.unlinked {
		delete(l.unlinked, oid)
		if err := l.link(l.Object(oid)); err != nil {
			return err
		}
	}
	return nil
}

func (l *linker) resolve(oid OID) (*types.Type, error) {
	if owner := l.Object(oid); owner != nil && l.unlinked[owner.Head().OID] {
		delete(l.unlinked, owner.Head().OID)
		if err := l.link(owner); err != nil {
			return nil, err
		}
	}
	if t := l.TypeByOID(oid); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("a descriptor uses type %d, which is missing or contains itself", oid)
}

func (l *linker) link(object Object) error {
	switch o := object.(type) {
	case *Type:
		return l.linkType(o)
	case *Relation:
		return l.linkRelation(o)
	}
	return nil
}

func (t *Type) identity() types.Identity {
	return types.Identity{OID: t.OID, ArrayOID: t.ArrayOID, Name: t.Name}
}

func (t *Type) linkedLabels() []types.Label {
	labels := make([]types.Label, len(t.Labels))
	for i, label := range t.Labels {
		pending := t.committed != nil && !slices.ContainsFunc(t.committed.Labels, func(old Label) bool { return old.OID == label.OID })
		labels[i] = types.Label{Name: label.Name, Key: string(label.Key), Pending: pending}
	}
	return labels
}

func (l *linker) linkType(t *Type) error {
	id := t.identity()
	switch t.Kind {
	case Citext:
		t.Type = types.NewCitext(id)
		return nil
	case Enum:
		t.Type = types.NewEnum(id, t.linkedLabels())
		return nil
	}
	base, err := l.resolve(t.BaseOID)
	switch {
	case err != nil:
		return err
	case t.Kind == Multirange:
		t.Type = base.Multirange
		return nil
	case t.Kind == Range:
		var multirange types.Identity
		if m := Get[*Type](l.Snapshot, t.MultirangeOID); m != nil {
			multirange = m.identity()
		}
		t.Type = types.NewRangeType(id, multirange, base, collation(t.Collation, base))
		return nil
	}
	domain := types.Domain{Base: base, Typmod: t.Typmod, NotNull: t.NotNull()}
	if t.Default != nil {
		domain.Default = t.Default.SQL
	}
	for _, c := range t.Checks {
		if c.Kind == Check {
			domain.Checks = append(domain.Checks, types.Check{Name: c.Name, Expr: c.Check.SQL})
		}
	}
	t.Type = types.NewDomain(id, domain, collation(t.Collation, base))
	return nil
}

func (l *linker) linkRelation(r *Relation) (err error) {
	for _, c := range r.Columns {
		if c.Dropped {
			c.Type = types.Text
		} else if c.Type, err = l.resolve(c.TypeOID); err != nil {
			return err
		}
	}
	r.DeriveRowType()
	r.Virtual = r.Sequence != nil || r.Foreign != nil
	for _, x := range r.Indexes {
		if err := l.linkKeys(x.Keys); err != nil {
			return err
		}
	}
	if r.Partitioning != nil {
		return l.linkKeys(r.Partitioning.Keys)
	}
	return nil
}

func (l *linker) linkKeys(keys []IndexKey) error {
	for i := range keys {
		t, err := l.resolve(keys[i].TypeOID)
		if err != nil {
			return err
		}
		keys[i].SetType(t)
	}
	return nil
}

// SetType sets the key's type, and the order that follows from it.
func (k *IndexKey) SetType(t *types.Type) {
	k.Type, k.TypeOID = t, t.OID
	k.Order = types.Order{Desc: k.Desc, NullsFirst: k.NullsFirst, Collation: collation(k.Collation, t)}
}

// DeriveRowType sets RowType from the columns.
func (r *Relation) DeriveRowType() {
	var fields []types.Field
	for _, c := range r.LiveColumns() {
		fields = append(fields, types.Field{Name: c.Name, Type: c.Type, Typmod: c.Typmod, Collation: c.Collated(), ID: uint32(c.Num)})
	}
	if r.RowTypeOID == 0 {
		r.RowType = types.RecordOf(fields)
	} else {
		r.RowType = types.NewComposite(types.Identity{OID: r.RowTypeOID, ArrayOID: r.ArrayOID, Name: r.Name}, fields)
	}
}
