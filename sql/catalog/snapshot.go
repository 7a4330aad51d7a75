package catalog

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/spandreldb/spandrel/txn"
)

// A Space is a set of objects whose names must differ under one parent.
type Space uint8

// The spaces.
const (
	Databases Space = iota
	Roles
	Schemas
	Extensions
	Publications
	Subscriptions
	Wrappers
	Servers
	UserMappings
	Relations   // and indexes
	Types       // and the row types of relations
	Functions   // whose overloads share a name
	Constraints // which may share a name if their tables differ
)

// A Snapshot is the whole catalog at one moment. It is immutable, and its lookups do no I/O.
type Snapshot struct {
	id      uint64
	entries *btree.BTreeG[slot]
	names   *btree.BTreeG[named]
	uses    *btree.BTreeG[use]
}

type entry struct {
	object  Object
	data    []byte        // nil for a system object
	version txn.Timestamp // zero until committed
}

// A slot leads from the OID of an object, or of a part of it, to its entry.
type slot struct {
	oid OID
	*entry
}

type named struct {
	parent OID
	space  Space
	name   string
	oid    OID
}

type use struct{ on, by OID }

// A change replaces an object, or drops it if data is nil.
type change struct {
	oid     OID
	data    []byte
	version txn.Timestamp
}

var snapshotIDs atomic.Uint64

func emptySnapshot() *Snapshot {
	return &Snapshot{
		id:      snapshotIDs.Add(1),
		entries: btree.NewBTreeG(func(a, b slot) bool { return a.oid < b.oid }),
		names: btree.NewBTreeG(func(a, b named) bool {
			return cmp.Or(cmp.Compare(a.parent, b.parent), cmp.Compare(a.space, b.space), strings.Compare(a.name, b.name), cmp.Compare(a.oid, b.oid)) < 0
		}),
		uses: btree.NewBTreeG(func(a, b use) bool { return a.on < b.on || a.on == b.on && a.by < b.by }),
	}
}

// with returns a snapshot that has the changes, of which the last of each object counts.
func (s *Snapshot) with(changes []change) (*Snapshot, error) {
	next := &Snapshot{id: snapshotIDs.Add(1), entries: s.entries.Copy(), names: s.names.Copy(), uses: s.uses.Copy()}
	l := linker{Snapshot: next, unlinked: map[OID]bool{}}
	done := make(map[OID]bool, len(changes))
	var replaced []Object
	replace := func(c change) error {
		done[c.oid] = true
		old := next.entry(c.oid)
		if old != nil {
			next.remove(old)
			replaced = append(replaced, old.object)
		}
		if c.data == nil {
			return nil
		}
		object, err := decode(c.data)
		if err != nil {
			return err
		}
		if r, ok := object.(*Relation); ok {
			r.succeed(s.RelationByOID(c.oid), c.version)
		}
		if t, ok := object.(*Type); ok && c.version == 0 && old != nil {
			if t.committed = old.object.(*Type); old.version == 0 {
				t.committed = t.committed.committed
			}
		}
		next.add(&entry{object, c.data, c.version})
		l.unlinked[c.oid] = true
		return nil
	}
	for _, c := range slices.Backward(changes) {
		if !done[c.oid] {
			if err := replace(c); err != nil {
				return nil, err
			}
		}
	}
	// Descriptors point at their types, so those that use a replaced type are made anew.
	for i := 0; i < len(replaced); i++ {
		for _, typ := range typeOIDs(replaced[i]) {
			for _, user := range next.users(typ) {
				if e := next.entry(user); !done[user] {
					if err := replace(change{user, e.data, e.version}); err != nil {
						return nil, err
					}
				}
			}
		}
	}
	return next, l.linkAll()
}

// succeed fills in what r takes from its commit and from its previous descriptor, if any.
func (r *Relation) succeed(old *Relation, version txn.Timestamp) {
	if r.Since == 0 {
		r.Since = version
	}
	if old != nil && old.Storage == r.Storage && old.Rows == r.Rows && old.Analyzed == r.Analyzed {
		r.growth = old.growth
	} else {
		r.growth = new(atomic.Int64)
	}
}

func (s *Snapshot) add(e *entry) {
	oid := e.object.Head().OID
	for _, part := range partOIDs(e.object) {
		s.entries.Set(slot{part, e})
	}
	for _, n := range namesOf(e.object) {
		s.names.Set(n)
	}
	for _, d := range Dependencies(e.object) {
		s.uses.Set(use{d.On.OID, oid})
	}
}

func (s *Snapshot) remove(e *entry) {
	oid := e.object.Head().OID
	for _, part := range partOIDs(e.object) {
		s.entries.Delete(slot{oid: part})
	}
	for _, n := range namesOf(e.object) {
		s.names.Delete(n)
	}
	for _, d := range Dependencies(e.object) {
		s.uses.Delete(use{d.On.OID, oid})
	}
}

func namesOf(object Object) []named {
	h := object.Head()
	in := func(space Space) []named { return []named{{h.Parent, space, h.Name, h.OID}} }
	switch o := object.(type) {
	case *Database:
		return in(Databases)
	case *Role:
		return in(Roles)
	case *Schema:
		return in(Schemas)
	case *Publication:
		return in(Publications)
	case *Subscription:
		return in(Subscriptions)
	case *Wrapper:
		return in(Wrappers)
	case *Server:
		return in(Servers)
	case *UserMapping:
		return []named{{h.Parent, UserMappings, MappingKey(o.Server, o.Role), h.OID}}
	case *Extension:
		return in(Extensions)
	case *Type:
		return append(in(Types), constraintNames(h.Parent, o.Checks)...)
	case *Relation:
		names := append(in(Relations), constraintNames(h.Parent, o.Constraints)...)
		for _, t := range o.Triggers {
			if t.Constraint {
				names = append(names, named{h.Parent, Constraints, t.Name, t.OID})
			}
		}
		if o.RowTypeOID != 0 {
			names = append(names, named{h.Parent, Types, h.Name, o.RowTypeOID})
		}
		for _, x := range o.Indexes {
			names = append(names, named{h.Parent, Relations, x.Name, x.OID})
		}
		return names
	}
	return in(Functions)
}

func constraintNames(schema OID, constraints []*Constraint) []named {
	names := make([]named, len(constraints))
	for i, c := range constraints {
		names[i] = named{schema, Constraints, c.Name, c.OID}
	}
	return names
}

// typeOIDs lists the types that an object defines.
func typeOIDs(object Object) []OID {
	switch o := object.(type) {
	case *Type:
		return []OID{o.OID, o.ArrayOID}
	case *Relation:
		if o.RowTypeOID != 0 {
			return []OID{o.RowTypeOID, o.ArrayOID}
		}
	}
	return nil
}

// partOIDs lists the OIDs of an object and of its parts.
func partOIDs(object Object) []OID {
	oids := append(typeOIDs(object), object.Head().OID)
	switch o := object.(type) {
	case *Publication:
		for _, t := range o.Tables {
			oids = append(oids, t.OID)
		}
		for _, s := range o.Schemas {
			oids = append(oids, s.OID)
		}
	case *Type:
		for _, c := range o.Checks {
			oids = append(oids, c.OID)
		}
	case *Relation:
		for _, c := range o.Columns {
			oids = append(oids, c.DefaultOID)
		}
		for _, x := range o.Indexes {
			oids = append(oids, x.OID)
		}
		for _, c := range append(o.NotNulls(), o.Constraints...) {
			oids = append(oids, c.OID)
			for _, m := range c.Mirrors {
				oids = append(oids, m.OID)
			}
		}
		for _, t := range o.Triggers {
			oids = append(oids, t.OID)
		}
		for _, p := range o.Policies {
			oids = append(oids, p.OID)
		}
		oids = append(oids, o.RuleOID)
	}
	return slices.DeleteFunc(oids, func(oid OID) bool { return oid == 0 })
}

func (s *Snapshot) entry(oid OID) *entry {
	found, _ := s.entries.Get(slot{oid: oid})
	return found.entry
}

// users lists the objects that depend on an object or a part.
func (s *Snapshot) users(on OID) []OID {
	var users []OID
	s.uses.Ascend(use{on: on}, func(u use) bool {
		if u.on == on {
			users = append(users, u.by)
		}
		return u.on == on
	})
	return users
}

// Object returns the object that has an OID, or that has a part with it, or else nil.
func (s *Snapshot) Object(oid OID) Object {
	if e := s.entry(oid); e != nil {
		return e.object
	}
	return nil
}

// Get returns the object with an OID if it is a T, and else nil.
func Get[T Object](s *Snapshot, oid OID) T {
	object, ok := s.Object(oid).(T)
	if !ok || object.Head().OID != oid {
		var none T
		return none
	}
	return object
}

// NameOf returns the name of the object with an OID, or "".
func (s *Snapshot) NameOf(oid OID) string {
	if object := s.Object(oid); object != nil {
		return object.Head().Name
	}
	return ""
}

// RelationByOID returns a relation, or nil.
func (s *Snapshot) RelationByOID(oid OID) *Relation { return Get[*Relation](s, oid) }

// IndexByOID returns an index and its table, or nils.
func (s *Snapshot) IndexByOID(oid OID) (*Relation, *Index) {
	if r, ok := s.Object(oid).(*Relation); ok && r.Index(oid) != nil {
		return r, r.Index(oid)
	}
	return nil, nil
}

// Named returns the OIDs that have a name. Only functions and constraints can be several.
func (s *Snapshot) Named(space Space, parent OID, name string) []OID {
	var oids []OID
	s.names.Ascend(named{parent, space, name, 0}, func(n named) bool {
		match := n.parent == parent && n.space == space && n.name == name
		if match {
			oids = append(oids, n.oid)
		}
		return match
	})
	return oids
}

// Lookup returns the OID that has a name, or zero.
func (s *Snapshot) Lookup(space Space, parent OID, name string) OID {
	if oids := s.Named(space, parent, name); oids != nil {
		return oids[0]
	}
	return 0
}

// List returns the objects of a space that are a T, in the order of their names.
func List[T Object](s *Snapshot, space Space, parent OID) []T {
	var oids []OID
	s.names.Ascend(named{parent: parent, space: space}, func(n named) bool {
		match := n.parent == parent && n.space == space
		if match {
			oids = append(oids, n.oid)
		}
		return match
	})
	var objects []T
	for _, oid := range oids {
		if object, ok := s.Object(oid).(T); ok && object.Head().OID == oid {
			objects = append(objects, object)
		}
	}
	return objects
}

// Children returns the objects whose parent is a schema or a database. For zero it returns the databases.
func (s *Snapshot) Children(parent OID) []Object {
	if parent == 0 {
		return List[Object](s, Databases, 0)
	}
	var children []Object
	for space := Schemas; space <= Functions; space++ {
		children = append(children, List[Object](s, space, parent)...)
	}
	return children
}

// DatabaseNamed returns a database, or nil.
func (s *Snapshot) DatabaseNamed(name string) *Database {
	return Get[*Database](s, s.Lookup(Databases, 0, name))
}

// RoleNamed returns a role, or nil.
func (s *Snapshot) RoleNamed(name string) *Role { return Get[*Role](s, s.Lookup(Roles, 0, name)) }

// Descendants returns some objects, and all that they hold.
func (s *Snapshot) Descendants(objects ...Object) []Object {
	for i := 0; i < len(objects); i++ {
		objects = append(objects, s.Children(objects[i].Head().OID)...)
	}
	return objects
}
