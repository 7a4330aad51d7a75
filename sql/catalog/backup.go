package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

var (
	// DescriptorSpan holds the descriptors.
	DescriptorSpan = txn.PrefixSpan(objectPrefix)
	// DataSpan holds all storage.
	DataSpan = txn.PrefixSpan([]byte{dataPrefix})
	// TransactionIDKey holds the counter of transaction ids.
	TransactionIDKey = []byte{0x04}
	// RestoredIDKey holds the last transaction id of the cluster that this one was restored from. No outcome up to that is known.
	RestoredIDKey = []byte{0x04, 0x00}
	// Counters are those that belong to no sequence, that of OIDs first. A restored cluster carries them on.
	Counters = [][]byte{counterKey, TransactionIDKey}
)

// LastingRelation decodes a stored descriptor. It returns nil unless that is of a relation which a backup must hold.
func LastingRelation(descriptor []byte) (*Relation, error) {
	object, err := decode(descriptor)
	if r, ok := object.(*Relation); ok && r.Persistence != Temporary {
		return r, nil
	}
	return nil, err
}

// objects lists the stored objects.
func (s *Snapshot) objects() (all []Object) {
	s.entries.Scan(func(at slot) bool {
		if at.data != nil && at.object.Head().OID == at.oid {
			all = append(all, at.object)
		}
		return true
	})
	return all
}

// CheckEmpty fails if the cluster has anything that a new one has not.
func (v *View) CheckEmpty(ctx context.Context) error {
	if err := v.Refresh(ctx); err != nil {
		return err
	}
	for _, object := range v.objects() {
		if h := object.Head(); h.OID >= FirstUserOID {
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "the cluster is not empty: it has the %s %q", object.Noun(), h.Name).
				WithHint("Restore into a new cluster.")
		}
	}
	return nil
}

// Import replaces the catalog of an empty cluster by another's descriptors, whose storage has been
// loaded under the ids that moved gives. Temporary objects and what needs them are left out, and postgres keeps its password.
func (v *View) Import(ctx context.Context, descriptors [][]byte, moved map[StorageID]StorageID) error {
	if err := v.CheckEmpty(ctx); err != nil {
		return err
	}
	if len(descriptors) == 0 {
		return pgerr.New(pgerr.InvalidParameterValue, "the cluster did not exist at that time")
	}
	objects, temporary := make([]Object, len(descriptors)), map[OID]bool{}
	for i, descriptor := range descriptors {
		var err error
		if objects[i], err = decode(descriptor); err != nil {
			return err
		}
		if schema, ok := objects[i].(*Schema); ok && schema.TempNode != 0 {
			temporary[schema.OID] = true
		}
	}
	leaveOutDependents(objects, temporary)
	var edits []edit
	for _, old := range v.objects() {
		edits = append(edits, v.newEdit(old.Head().OID, nil))
	}
	for _, object := range objects {
		h := object.Head()
		if temporary[h.OID] {
			continue
		}
		switch o := object.(type) {
		case *Role:
			if o.OID == PostgresRole {
				o.Verifier = Get[*Role](v.Snapshot, PostgresRole).Verifier
			}
		case *Subscription:
			// Its slot has moved on since the backup, and may still serve the old cluster.
			o.Enabled, o.Slot, o.Tables = false, "", nil
		case *Relation:
			if err := o.move(moved); err != nil {
				return err
			}
		}
		data, err := encode(object)
		if err != nil {
			return err
		}
		edits = append(edits, v.newEdit(h.OID, data))
	}
	return v.apply(edits...)
}

// leaveOutDependents adds to gone the objects that are in, or need, one that is gone.
// It spares permanent tables, which is why needsTemporary keeps those from needing any.
func leaveOutDependents(objects []Object, gone map[OID]bool) {
	for before := 0; before != len(gone); {
		before = len(gone)
		for _, object := range objects {
			needsGone := func(d Dependency) bool { return gone[d.On.OID] }
			if h := object.Head(); gone[h.Parent] || !holdsRows(object) && slices.ContainsFunc(Dependencies(object), needsGone) {
				for _, oid := range partOIDs(object) {
					gone[oid] = oid != 0 // A column without a default has none.
				}
			}
		}
	}
}

func holdsRows(object Object) bool {
	r, ok := object.(*Relation)
	return ok && (r.IsTable() || r.Kind == KindMaterializedView)
}

func (v *View) isTemporary(object Object) bool {
	schema, ok := v.Object(object.Head().Parent).(*Schema)
	return ok && schema.TempNode != 0
}

// needsTemporary reports whether an object depends on a temporary one, directly or through others that hold no rows.
func (v *View) needsTemporary(object Object, seen map[OID]bool) bool {
	return slices.ContainsFunc(Dependencies(object), func(d Dependency) bool {
		needed := v.Object(d.On.OID)
		if needed == nil || seen[d.On.OID] {
			return false
		}
		seen[d.On.OID] = true
		return v.isTemporary(needed) || !holdsRows(needed) && v.needsTemporary(needed, seen)
	})
}

// move makes a descriptor from another cluster one of this.
func (r *Relation) move(moved map[StorageID]StorageID) error {
	want := r.StorageIDs()
	for i, id := range want {
		want[i] = moved[id]
	}
	r.Abandon()
	r.Since, r.Storage = 0, moved[r.Storage]
	for _, x := range r.Indexes {
		x.Storage = moved[x.Storage]
	}
	if !slices.Equal(r.StorageIDs(), want) {
		return fmt.Errorf("some storage of %q was not restored", r.Name)
	}
	return nil
}
