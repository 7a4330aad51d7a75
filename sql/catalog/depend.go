package catalog

// A Dependency says that an object, a part or a column needs another.
type Dependency struct {
	By, On Ref
	// Auto says that By is dropped with On, without CASCADE.
	Auto bool
}

// Dependencies lists what an object and its parts need, besides its parent, its roles and what is built in.
func Dependencies(object Object) []Dependency {
	var d dependencies
	h := object.Head()
	self := Ref{OID: h.OID}
	d.add(self, true, Ref{OID: h.Extension})
	switch o := object.(type) {
	case *Server:
		d.add(self, false, Ref{OID: o.Wrapper})
	case *UserMapping:
		d.add(self, false, Ref{OID: o.Server})
	case *Publication:
		for _, t := range o.Tables {
			d.add(Ref{OID: t.OID}, true, Ref{OID: t.Table})
			d.addColumns(Ref{OID: t.OID}, false, t.Table, t.Columns...)
			d.addExpr(Ref{OID: t.OID}, 0, t.Filter)
		}
		for _, s := range o.Schemas {
			d.add(Ref{OID: s.OID}, true, Ref{OID: s.Schema})
		}
	case *Extension:
		d.add(self, false, Ref{OID: o.Schema})
	case *Type:
		d.add(self, o.Kind == Multirange, Ref{OID: o.BaseOID})
		d.add(self, false, Ref{OID: o.MultirangeOID}, Ref{OID: o.Difference.OID})
		d.addExpr(self, 0, o.Default)
		for _, c := range o.Checks {
			d.addExpr(Ref{OID: c.OID}, 0, c.Check)
		}
	case *Function:
		d.add(self, false, Ref{OID: o.Result})
		d.add(self, false, o.Uses...)
		for _, p := range o.Params {
			d.add(self, false, Ref{OID: p.Type})
			d.addExpr(self, 0, p.Default)
		}
	case *Relation:
		d.addRelation(o)
	}
	return d
}

type dependencies []Dependency

func (d *dependencies) add(by Ref, auto bool, on ...Ref) {
	for _, ref := range on {
		if ref.OID >= FirstUserOID {
			*d = append(*d, Dependency{by, ref, auto})
		}
	}
}

// addExpr adds what e uses. A use of the table within is automatic.
func (d *dependencies) addExpr(by Ref, within OID, e *Expr) {
	if e != nil {
		for _, ref := range e.Uses {
			d.add(by, ref.OID == within, ref)
		}
	}
}

func (d *dependencies) addColumns(by Ref, auto bool, table OID, columns ...int) {
	for _, num := range columns {
		if num != 0 {
			d.add(by, auto, Ref{table, num})
		}
	}
}

func (d *dependencies) addRelation(r *Relation) {
	self := Ref{OID: r.OID}
	for _, c := range r.Columns {
		column := Ref{r.OID, c.Num}
		d.add(column, false, Ref{OID: c.TypeOID})
		if c.Generated {
			d.addExpr(column, 0, c.Default)
		} else if c.Identity == 0 {
			d.addExpr(Ref{OID: c.DefaultOID}, 0, c.Default)
		}
	}
	for _, x := range r.Indexes {
		by := Ref{OID: x.OID}
		for _, key := range x.Keys {
			d.addColumns(by, true, r.OID, key.Column)
			d.addExpr(by, r.OID, key.Expr)
		}
		d.addColumns(by, true, r.OID, x.Include...)
		d.addExpr(by, r.OID, x.Predicate)
		d.add(by, true, Ref{OID: x.Parent})
		if x.Layout != nil && x.Layout.Within != 0 {
			d.add(by, false, Ref{OID: x.Layout.Within})
			d.add(Ref{OID: r.IndexConstraint(x.OID).OID}, false, Ref{OID: x.Layout.Within})
		}
	}
	for _, c := range r.Constraints {
		by := Ref{OID: c.OID}
		d.addColumns(by, true, r.OID, c.Columns...)
		d.addExpr(by, r.OID, c.Check)
		d.add(by, c.Kind != ForeignKey, Ref{OID: c.Index})
		d.add(by, true, Ref{OID: c.Parent})
		if c.References != nil {
			d.addColumns(by, false, c.References.Table, c.References.Columns...)
		}
	}
	for _, t := range r.Triggers {
		by := Ref{OID: t.OID}
		d.add(by, false, Ref{OID: t.Function})
		d.addColumns(by, false, r.OID, t.Columns...)
		d.addExpr(by, 0, t.When)
		d.add(by, true, Ref{OID: t.Parent}, Ref{OID: t.From})
	}
	for _, p := range r.Policies {
		d.addExpr(Ref{OID: p.OID}, 0, p.Using)
		d.addExpr(Ref{OID: p.OID}, 0, p.WithCheck)
	}
	d.addExpr(self, 0, r.Query)
	d.add(self, false, Ref{OID: r.InterleaveIn})
	if r.Foreign != nil {
		d.add(self, false, Ref{OID: r.Foreign.Server})
	}
	if r.Sequence != nil {
		d.add(self, true, r.Sequence.OwnedBy)
	}
	if r.Partition != nil {
		d.add(self, true, Ref{OID: r.Partition.Of})
	}
	if r.Partitioning != nil {
		for _, key := range r.Partitioning.Keys {
			d.addExpr(self, 0, key.Expr)
		}
	}
}

// Dependents lists what needs a column or a part. For an object it lists what needs it or any of its parts.
func (s *Snapshot) Dependents(on Ref) []Dependency {
	targets := []OID{on.OID}
	if object := Get[Object](s, on.OID); object != nil && on.Column == 0 {
		targets = partOIDs(object)
	}
	var found []Dependency
	for _, target := range targets {
		for _, user := range s.users(target) {
			for _, d := range Dependencies(s.Object(user)) {
				if d.On.OID == target && (on.Column == 0 || d.On.Column == on.Column) {
					found = append(found, d)
				}
			}
		}
	}
	return found
}

// relationsUsing lists the relations that depend on an object or a part, and match.
func (s *Snapshot) relationsUsing(oid OID, match func(*Relation) bool) []*Relation {
	var found []*Relation
	for _, user := range s.users(oid) {
		if r := s.RelationByOID(user); r != nil && match(r) {
			found = append(found, r)
		}
	}
	return found
}

// Referencing lists the tables that have a foreign key to a table.
func (s *Snapshot) Referencing(table OID) []*Relation {
	return s.relationsUsing(table, func(r *Relation) bool { return len(r.ForeignKeysTo(table)) > 0 })
}

// Partitions lists the partitions of a table, without theirs.
func (s *Snapshot) Partitions(table OID) []*Relation {
	return s.relationsUsing(table, func(r *Relation) bool { return r.Partition != nil && r.Partition.Of == table })
}

// OwnedSequences lists the sequences that a column owns, or any column if its number is zero.
func (s *Snapshot) OwnedSequences(column Ref) []*Relation {
	return s.relationsUsing(column.OID, func(r *Relation) bool {
		return r.Sequence != nil && (column.Column == 0 || r.Sequence.OwnedBy == column)
	})
}

// IndexComplete reports whether an index covers all of its table, which a partitioned table's does once each partition has one for it.
func (s *Snapshot) IndexComplete(r *Relation, x *Index) bool {
	if r.Partitioning == nil {
		return true
	}
	for _, partition := range s.Partitions(r.OID) {
		if own := partition.IndexUnder(x.OID); own == nil || !s.IndexComplete(partition, own) {
			return false
		}
	}
	return true
}

// WithPartitions returns r and the partitions under it, each before its own.
func (s *Snapshot) WithPartitions(r *Relation) []*Relation {
	all := []*Relation{r}
	for i := 0; i < len(all); i++ {
		all = append(all, s.Partitions(all[i].OID)...)
	}
	return all
}
