package catalog

import (
	"slices"
	"strconv"
)

// A Layout says what the keys of an index hold besides its values. It never changes.
type Layout struct {
	// Shards, unless it is zero, has a key begin with a byte: the hash of its first Hashed values, modulo Shards.
	Shards int `json:",omitzero"`
	Hashed int `json:",omitzero"`
	// Nests lead from the root of a family down to an interleaved table.
	Nests []Nest `json:",omitzero"`
	// Within is the primary key of that table's parent.
	Within OID `json:",omitzero"`
}

// A Nest puts a table's tag after the values that its keys share with its parent's.
type Nest struct {
	After int
	Tag   Tag
}

// A Tag tells the rows of an interleaved table from the others in its storage. No two tables of a family have the same.
type Tag uint32

// MaxShards is as many as a byte can tell apart.
const MaxShards = 256

// Equal reports whether two layouts, either of which may be nil, make the same keys.
func (l *Layout) Equal(other *Layout) bool {
	if l == nil || other == nil {
		return l == other
	}
	return l.Shards == other.Shards && l.Hashed == other.Hashed && l.Within == other.Within && slices.Equal(l.Nests, other.Nests)
}

// Shards returns how many shards the entries of an index are spread over, or zero.
func (x *Index) Shards() int {
	if x.Layout == nil {
		return 0
	}
	return x.Layout.Shards
}

// Shards returns how many shards a table's rows are spread over, or zero.
func (r *Relation) Shards() int {
	if x := r.Clustered(); x != nil {
		return x.Shards()
	}
	return ShardsIn(r.Options)
}

// ShardsIn returns the hash_shards among some storage parameters, or zero.
func ShardsIn(options []string) int {
	shards, _ := strconv.Atoi(option(options, "hash_shards")) // It was checked when it was set.
	return shards
}

// MoveTo puts the rows of a descriptor that is being edited in other storage.
func (r *Relation) MoveTo(storage StorageID) {
	if x := r.Clustered(); x != nil {
		x.Storage = storage
	}
	r.Storage = storage
}

// Interleaved lists the tables that name a table in interleave_in.
func (s *Snapshot) Interleaved(table OID) []*Relation {
	return s.relationsUsing(table, func(r *Relation) bool { return r.InterleaveIn == table })
}

// Root returns the topmost table that r is interleaved in, or r.
func (s *Snapshot) Root(r *Relation) *Relation {
	// The descriptor that a read falls back on may name a table that is gone, or has since become its child.
	for seen := []OID{r.OID}; r.InterleaveIn != 0 && !slices.Contains(seen, r.InterleaveIn) && s.RelationByOID(r.InterleaveIn) != nil; {
		r = s.RelationByOID(r.InterleaveIn)
		seen = append(seen, r.OID)
	}
	return r
}

// Family lists the tables whose rows are in r's storage, each before its children. r may be an outdated descriptor.
func (s *Snapshot) Family(r *Relation) []*Relation {
	all := []*Relation{s.RelationByOID(s.Root(r).OID)}
	for i := 0; i < len(all); i++ {
		all = append(all, slices.DeleteFunc(s.Interleaved(all[i].OID), func(child *Relation) bool { return child.OID == all[0].OID })...)
	}
	return slices.DeleteFunc(all, func(member *Relation) bool { return member.Storage != r.Storage })
}
