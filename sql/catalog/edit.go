package catalog

import (
	"context"
	"errors"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

// NewOID returns an OID that was never used.
func (v *View) NewOID(ctx context.Context) (OID, error) {
	id, err := v.catalog.nextID(ctx)
	return OID(id), err
}

// NewStorage returns empty storage. It is retired unless the transaction commits a relation that has it.
func (v *View) NewStorage(ctx context.Context) (StorageID, error) {
	id, err := v.catalog.nextID(ctx)
	if err == nil {
		v.allocated = append(v.allocated, StorageID(id))
	}
	return StorageID(id), err
}

// Reserve waits for any other transaction that is taking a name, and returns the OID that has it, or zero.
func (v *View) Reserve(ctx context.Context, space Space, parent OID, name string) (OID, error) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // A hash takes all input.
	err := v.lock(ctx, txn.Object{Class: nameClass, Scope: uint32(parent), ID: hash.Sum64()}, txn.Exclusive, txn.Block)
	return v.Lookup(space, parent, name), err
}

// Vacate waits a little for all sessions to leave a database, and keeps new ones out until the transaction ends.
func (v *View) Vacate(ctx context.Context, d *Database) error {
	const patience, pause = 5 * time.Second, 20 * time.Millisecond
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		err := v.lock(ctx, presenceIn(d.OID), txn.AccessExclusive, txn.NoWait)
		if !errors.Is(err, txn.ErrLockUnavailable) {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
	return pgerr.New(pgerr.ObjectInUse, "database %q is being accessed by other users", d.Name)
}

// LockOrphan locks a temporary schema, unless the session that has it is still there.
func (v *View) LockOrphan(ctx context.Context, s *Schema) error {
	return v.lock(ctx, presenceIn(s.OID), txn.AccessExclusive, txn.NoWait)
}

func presenceIn(oid OID) txn.Object { return txn.Object{Class: presenceClass, ID: uint64(oid)} }

// Edit returns a copy of the newest descriptor of an object, to change and Put.
// It keeps other editors out; the caller's lock on the object keeps its users out.
func Edit[T Object](ctx context.Context, v *View, object T) (T, error) {
	var none T
	h := object.Head()
	if err := v.claim(ctx, object); err != nil {
		return none, err
	}
	e := v.entry(h.OID)
	if e == nil {
		return none, pgerr.New(pgerr.UndefinedObject, "%s %q was dropped by another transaction", object.Noun(), h.Name)
	}
	fresh, err := decode(e.data)
	if err != nil {
		return none, err
	}
	l := linker{Snapshot: v.Snapshot}
	return fresh.(T), l.link(fresh)
}

func (v *View) claim(ctx context.Context, object Object) error {
	h := object.Head()
	switch e := v.entry(h.OID); {
	case e != nil && e.data == nil:
		return pgerr.New(pgerr.InsufficientPrivilege, "permission denied: %q is a system %s", h.Name, object.Noun())
	case v.isPast(h.OID):
		return txn.ErrSerialization
	case e != nil && e.version == 0:
		return nil // The transaction has edited it before.
	}
	return v.lock(ctx, txn.Object{Class: descriptorClass, ID: uint64(h.OID)}, txn.Exclusive, txn.Block)
}

// Put stores a new object whose names are reserved, or a copy from Edit. It locks
// what the object has come to need, so that nobody drops that meanwhile.
func (v *View) Put(ctx context.Context, object Object) error {
	oid := object.Head().OID
	for _, needed := range v.newlyNeeded(object) {
		if owner := v.Object(needed); owner != nil {
			if err := v.Lock(ctx, owner.Head().OID, txn.AccessShare, txn.Block); err != nil {
				return err
			}
		}
		if v.Object(needed) == nil {
			return pgerr.New(pgerr.UndefinedObject, "an object that %s %q needs was dropped by another transaction", object.Noun(), object.Head().Name)
		}
	}
	if holdsRows(object) && !v.isTemporary(object) && v.needsTemporary(object, map[OID]bool{}) {
		return pgerr.Unsupported("a permanent %s that depends on a temporary object", object.Noun())
	}
	if r, ok := object.(*Relation); ok {
		r.Since = 0
		if old := v.RelationByOID(oid); old != nil && containsAll(old.StorageIDs(), r.StorageIDs()) {
			r.Since = old.Since
		}
	}
	data, err := encode(object)
	if err != nil {
		return err
	}
	return v.apply(v.newEdit(oid, data))
}

func containsAll[T comparable](set, items []T) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !slices.Contains(set, item) })
}

// newlyNeeded lists the OIDs that an object refers to, and did not before.
func (v *View) newlyNeeded(object Object) []OID {
	needs := func(o Object) map[OID]bool {
		set := map[OID]bool{o.Head().Parent: true}
		for _, d := range Dependencies(o) {
			set[d.On.OID] = true
		}
		for _, role := range RolesOf(o) {
			set[role] = true
		}
		return set
	}
	needed := needs(object)
	if old := v.Object(object.Head().OID); old != nil {
		for oid := range needs(old) {
			delete(needed, oid)
		}
	}
	for _, part := range partOIDs(object) {
		delete(needed, part)
	}
	maps.DeleteFunc(needed, func(oid OID, _ bool) bool { e := v.entry(oid); return oid == 0 || e != nil && e.version == 0 })
	return slices.Sorted(maps.Keys(needed))
}

// Drop removes objects together. The caller has locked them, and dealt with what needs them.
func (v *View) Drop(ctx context.Context, objects ...Object) error {
	for _, object := range objects {
		if err := v.claim(ctx, object); err != nil {
			return err
		}
	}
	return v.drop(objects)
}

// DropDatabase removes a database that has been vacated, and all that is in it.
func (v *View) DropDatabase(ctx context.Context, d *Database) error {
	if err := v.claim(ctx, d); err != nil {
		return err
	}
	return v.drop(v.Descendants(d))
}

func (v *View) drop(objects []Object) error {
	edits := make([]edit, len(objects))
	for i, object := range objects {
		edits[i] = v.newEdit(object.Head().OID, nil)
	}
	return v.apply(edits...)
}

func (v *View) newEdit(oid OID, data []byte) edit {
	e := edit{change: change{oid: oid, data: data}}
	if old := v.base.entry(oid); old != nil {
		e.replaces = old.version
	}
	return e
}

func (v *View) apply(edits ...edit) error {
	changes := make([]change, len(edits))
	for i, e := range edits {
		changes[i] = e.change
	}
	next, err := v.with(changes)
	if err == nil {
		v.Snapshot, v.edits = next, append(v.edits, edits...)
	}
	return err
}

// Commit stores the transaction's changes to the catalog, and commits it.
func (v *View) Commit(ctx context.Context) error {
	if len(v.edits) == 0 && len(v.allocated) == 0 && v.atEnd == nil {
		tx := v.tx
		v.tx = nil
		return tx.Commit(ctx)
	}
	if err := v.store(ctx); err != nil {
		v.Rollback()
		return err
	}
	err := v.tx.Commit(ctx)
	if err != nil && !errors.Is(err, txn.ErrOutcomeUnknown) {
		v.catalog.abandon(v.allocated)
	}
	if v.TempSchema() == nil && (err == nil || errors.Is(err, txn.ErrOutcomeUnknown)) {
		v.leaveTempSchema()
	}
	if err == nil {
		// Settings and messages read the view between transactions. If this fails, the next statement tries again.
		defer func() { _ = v.Refresh(ctx) }()
	}
	v.end()
	return err
}

func claimGeneration(ctx context.Context, tx *txn.Txn) (uint64, error) {
	var value [1]txn.Value
	if err := tx.Claim(ctx, [][]byte{generationKey}, txn.ForUpdate, value[:]); err != nil {
		return 0, err
	}
	return decodeGeneration(value[0])
}

// store writes the edits as the next generation. Only from here to the
// commit do transactions that change different objects queue for each other.
func (v *View) store(ctx context.Context) error {
	final := map[OID][]byte{}
	for _, e := range v.edits {
		if !e.past {
			final[e.oid] = e.data
		}
	}
	if len(final) == 0 {
		v.catalog.abandon(v.allocated)
		return nil
	}
	if err := v.tx.LockObject(ctx, txn.Object{Class: commitClass}, txn.Share, txn.Block); err != nil {
		return err
	}
	generation, err := claimGeneration(ctx, v.tx)
	if err != nil {
		return err
	}
	if v.catalog.cache.Load().generation != generation {
		v.catalog.invalidations.Add(1)
	}
	if err := v.Refresh(ctx); err != nil {
		return err
	}
	if !v.stillApplies(final) {
		return txn.ErrSerialization
	}
	for oid, data := range final {
		if data != nil {
			err = v.tx.Put(ctx, objectKey(oid), data)
		} else if v.base.entry(oid) != nil {
			err = v.tx.Delete(ctx, objectKey(oid))
		}
		if err != nil {
			return err
		}
	}
	for id := range v.retired(final) {
		if err := v.tx.Put(ctx, retiredKey(id), []byte{formatVersion}); err != nil {
			return err
		}
	}
	generation++
	if err := v.tx.Put(ctx, logKey(generation), encodeNumbers(slices.Collect(maps.Keys(final))...)); err != nil {
		return err
	}
	return v.tx.Put(ctx, generationKey, encodeNumbers(generation))
}

// stillApplies checks what the locks should have ensured, as locks can be lost: that nobody
// else changed the edited objects, took their names, or left a reference dangling.
func (v *View) stillApplies(final map[OID][]byte) bool {
	for _, e := range v.edits {
		if !e.past && v.newEdit(e.oid, nil).replaces != e.replaces {
			return false
		}
	}
	for oid := range final {
		object := v.Object(oid)
		if object == nil {
			if len(v.users(oid)) > 0 || len(v.Children(oid)) > 0 {
				return false
			}
			continue
		}
		if parent := object.Head().Parent; parent != 0 && v.Object(parent) == nil {
			return false
		}
		if slices.ContainsFunc(Dependencies(object), func(d Dependency) bool { return v.Object(d.On.OID) == nil }) {
			return false
		}
		for _, n := range namesOf(object) {
			if n.space < Functions && len(v.Named(n.space, n.parent, n.name)) > 1 {
				return false
			}
		}
	}
	return true
}

// retired returns the storage that nothing refers to once the changes commit.
func (v *View) retired(final map[OID][]byte) map[StorageID]bool {
	abandoned := v.catalog.takeAbandoned()
	v.allocated = append(v.allocated, abandoned...)
	ids := slices.Clone(v.allocated)
	for oid := range final {
		if old := v.base.RelationByOID(oid); old != nil {
			ids = append(ids, old.ownedStorage()...)
		}
	}
	retired := make(map[StorageID]bool, len(ids))
	for _, id := range ids {
		retired[id] = true
	}
	for oid := range final {
		if r := v.RelationByOID(oid); r != nil {
			for _, id := range r.ownedStorage() {
				delete(retired, id)
			}
		}
	}
	return retired
}

func (c *Catalog) abandon(ids []StorageID) {
	if len(ids) > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.abandoned = append(c.abandoned, ids...)
	}
}

func (c *Catalog) takeAbandoned() []StorageID {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := c.abandoned
	c.abandoned = nil
	return ids
}
