package catalog

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/spandreldb/spandrel/txn"
)

// No key has these storage ids. They let a table that has no storage of its own pass for one that has.
const (
	noRows    StorageID = 1
	noEntries StorageID = 2
)

// StorageOf returns the storage that a key is in.
func StorageOf(key []byte) StorageID { return StorageID(binary.BigEndian.Uint32(key[1:])) }

// Leaf returns the table that has some storage: r, one of its Members or theirs, or nil.
func (r *Relation) Leaf(id StorageID) *Relation {
	for _, member := range r.Members {
		if leaf := member.Leaf(id); leaf != nil {
			return leaf
		}
	}
	if r.Storage != id {
		return nil
	}
	return r
}

// IndexUnder returns the index of a partition that serves one of its parent's, or nil.
func (r *Relation) IndexUnder(parent OID) *Index {
	return find(r.Indexes, func(x *Index) bool { return x.Parent == parent })
}

// assemble opens the partitions of a table, and returns a copy of it that has them
// as Members. Its indexes are scannable if those of all its members are.
func (v *View) assemble(ctx context.Context, r *Relation, mode txn.ObjectMode) (*Relation, error) {
	whole := *r
	whole.Storage, whole.Indexes, whole.Rows, whole.Analyzed, whole.growth = noRows, nil, 0, true, nil
	for _, partition := range v.Partitions(r.OID) {
		member, err := v.OpenRelation(ctx, partition.OID, mode)
		if err != nil {
			return nil, err
		}
		whole.Members, whole.Rows = append(whole.Members, member), whole.Rows+int64(member.EstimateRows())
	}
	for _, x := range r.Indexes {
		own := *x
		lacks := func(member *Relation) bool {
			return member.IndexUnder(x.OID) == nil || member.IndexUnder(x.OID).Storage == 0
		}
		switch {
		case slices.ContainsFunc(whole.Members, lacks):
		case x.Primary && !x.Deferrable:
			own.Storage = noRows
		case x.Stored():
			own.Storage = noEntries
		}
		whole.Indexes = append(whole.Indexes, &own)
	}
	return &whole, nil
}

// Lineage returns r, and the partitioned tables above it.
func (s *Snapshot) Lineage(r *Relation) []*Relation {
	lineage := []*Relation{r}
	for r.Partition != nil {
		r = s.RelationByOID(r.Partition.Of)
		lineage = append(lineage, r)
	}
	return lineage
}

// ReferencingRows lists the tables that have a foreign key to a table, or to one that it is a partition of.
func (s *Snapshot) ReferencingRows(r *Relation) []*Relation {
	var children []*Relation
	for _, parent := range s.Lineage(r) {
		children = append(children, s.Referencing(parent.OID)...)
	}
	return children
}
