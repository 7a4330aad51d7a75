package catalog

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"strconv"

	"github.com/spandreldb/spandrel/txn"
)

// A cloner gives copies of objects OIDs and storage of their own.
type cloner struct {
	oids    map[OID]OID
	storage map[StorageID]StorageID
}

// CopyDatabase fills a new database with copies of all that a vacated one holds.
func (v *View) CopyDatabase(ctx context.Context, from, to *Database) error {
	c := cloner{oids: map[OID]OID{from.OID: to.OID}, storage: map[StorageID]StorageID{}}
	var schemas []Object
	for _, child := range v.Children(from.OID) {
		_, subscribes := child.(*Subscription)
		if s, ok := child.(*Schema); !subscribes && (!ok || s.TempNode == 0) {
			schemas = append(schemas, child)
		}
	}
	objects := v.Descendants(schemas...)
	for _, object := range objects {
		if err := c.allocate(ctx, v, object); err != nil {
			return err
		}
	}
	edits := make([]edit, len(objects))
	for i, object := range objects {
		clone, err := decode(v.entry(object.Head().OID).data)
		if err != nil {
			return err
		}
		c.renumber(reflect.ValueOf(clone))
		if r, ok := clone.(*Relation); ok {
			r.Since = 0
			r.Abandon()
		}
		edits[i].oid = clone.Head().OID
		if edits[i].data, err = encode(clone); err != nil {
			return err
		}
	}
	return v.apply(edits...)
}

// allocate finds new ids for an object, and copies its rows.
func (c cloner) allocate(ctx context.Context, v *View, object Object) (err error) {
	oids := partOIDs(object)
	if t, ok := object.(*Type); ok {
		for _, label := range t.Labels {
			oids = append(oids, label.OID)
		}
	}
	for _, oid := range oids {
		if c.oids[oid], err = v.NewOID(ctx); err != nil {
			return err
		}
	}
	r, ok := object.(*Relation)
	if !ok {
		return nil
	}
	for _, id := range r.StorageIDs() {
		if c.storage[id] != 0 {
			continue // Interleaved tables share it.
		}
		if c.storage[id], err = v.NewStorage(ctx); err != nil {
			return err
		}
		if r.Sequence == nil {
			err = copyPairs(ctx, v.tx, id, c.storage[id])
		} else {
			err = copyCounter(ctx, v.catalog.db, r, c.storage[id])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyCounter(ctx context.Context, db *txn.DB, sequence *Relation, to StorageID) error {
	state, err := db.LastValue(ctx, sequence.CounterKey(), sequence.Sequence.Sequence)
	if err != nil {
		return err
	}
	return db.SetValue(ctx, to.AppendPrefix(nil), state)
}

// copyPairs changes only the prefix of each key, as no value holds a storage id.
func copyPairs(ctx context.Context, tx *txn.Txn, from, to StorageID) error {
	loader, key := tx.Load(), to.AppendPrefix(nil)
	for it := tx.Scan(from.Span(), txn.ScanOptions{View: txn.Latest}); ; {
		pairs, err := it.Next(ctx)
		if err != nil {
			return err
		}
		if len(pairs) == 0 {
			return loader.Finish(ctx)
		}
		for _, p := range pairs {
			key = append(key[:StoragePrefixSize], p.Key[StoragePrefixSize:]...)
			if err := loader.Add(ctx, key, p.Value); err != nil {
				return err
			}
		}
	}
}

var regclassConstant = regexp.MustCompile(`'\d+'::regclass`)

// renumber replaces the ids anywhere in a descriptor that is not linked.
func (c cloner) renumber(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			c.renumber(v.Elem())
		}
	case reflect.Slice:
		for i := range v.Len() {
			c.renumber(v.Index(i))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				c.renumber(value)
			}
		}
	}
	if !v.CanAddr() {
		return
	}
	switch p := v.Addr().Interface().(type) {
	case *OID:
		*p = c.oid(*p)
	case *StorageID:
		*p = c.storage[*p]
	case *Expr:
		p.SQL = regclassConstant.ReplaceAllStringFunc(p.SQL, func(constant string) string {
			oid, _ := strconv.Atoi(constant[1 : len(constant)-len("'::regclass")]) // The pattern has matched digits.
			return fmt.Sprintf("'%d'::regclass", c.oid(OID(oid)))
		})
	}
}

func (c cloner) oid(old OID) OID {
	if oid, ok := c.oids[old]; ok {
		return oid
	}
	return old
}
