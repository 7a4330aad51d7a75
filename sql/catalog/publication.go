package catalog

import (
	"cmp"
	"slices"
)

// A Publication chooses the tables, and the changes to them, that a stream carries.
type Publication struct {
	Header
	AllTables bool  `json:",omitzero"`
	Events    Event // which are published
	// ViaRoot has the changes to partitions published as those of the highest published table above them.
	ViaRoot bool               `json:",omitzero"`
	Tables  []*PublishedTable  `json:",omitzero"`
	Schemas []*PublishedSchema `json:",omitzero"`
}

// Noun implements Object.
func (*Publication) Noun() string { return "publication" }

// A PublishedTable is a table that a publication names.
type PublishedTable struct {
	OID, Table OID
	Columns    []int `json:",omitzero"` // their numbers, rising; nil for all
	Filter     *Expr `json:",omitzero"`
}

// A PublishedSchema is a schema, all of whose tables a publication has.
type PublishedSchema struct{ OID, Schema OID }

// Table returns the entry for a table, or nil.
func (p *Publication) Table(oid OID) *PublishedTable {
	return find(p.Tables, func(t *PublishedTable) bool { return t.Table == oid })
}

// Schema returns the entry for a schema, or nil.
func (p *Publication) Schema(oid OID) *PublishedSchema {
	return find(p.Schemas, func(s *PublishedSchema) bool { return s.Schema == oid })
}

// Publishable reports whether a publication can have r.
func (r *Relation) Publishable() bool {
	return r.IsTable() && r.Persistence == Permanent && r.OID >= FirstUserOID
}

// A Route says how a publication carries the changes to a table that holds rows.
type Route struct {
	// As is the table whose name and columns they go by. Columns and Filter refer to it, and are nil for all.
	As      *Relation
	Columns []int
	Filter  *Expr
}

// Published returns the columns of As that are sent.
func (r Route) Published() []*Column {
	return slices.DeleteFunc(r.As.LiveColumns(), func(c *Column) bool { return c.Generated || r.Columns != nil && !slices.Contains(r.Columns, c.Num) })
}

// Route reports whether p publishes the rows of r, which is in its database, and how.
func (s *Snapshot) Route(p *Publication, r *Relation) (route Route, published bool) {
	if !r.Publishable() || r.Partitioning != nil {
		return route, false
	}
	for _, above := range s.Lineage(r) {
		if p.AllTables || p.Schema(above.Parent) != nil || p.Table(above.OID) != nil {
			route.As, published = above, true
		}
	}
	if !p.ViaRoot || !published {
		route.As = r
	}
	if t := p.Table(route.As.OID); t != nil {
		if route.Columns = t.Columns; p.Schema(route.As.Parent) == nil {
			route.Filter = t.Filter
		}
	}
	return route, published
}

// Publications lists those of a database.
func (s *Snapshot) Publications(database OID) []*Publication {
	return List[*Publication](s, Publications, database)
}

// PublishedTables lists the tables whose rows p publishes.
func (s *Snapshot) PublishedTables(p *Publication) []*Relation {
	var named, leaves []*Relation
	for _, schema := range List[*Schema](s, Schemas, p.Parent) {
		if p.AllTables || p.Schema(schema.OID) != nil {
			named = append(named, List[*Relation](s, Relations, schema.OID)...)
		}
	}
	for _, t := range p.Tables {
		named = append(named, s.RelationByOID(t.Table))
	}
	for _, r := range named {
		if r.Publishable() {
			leaves = append(leaves, s.WithPartitions(r)...)
		}
	}
	leaves = slices.DeleteFunc(leaves, func(r *Relation) bool { return !r.Publishable() || r.Partitioning != nil })
	slices.SortFunc(leaves, func(a, b *Relation) int { return cmp.Compare(a.OID, b.OID) })
	return slices.Compact(leaves)
}

// IdentityIndex returns the index that is r's replica identity, or nil.
func (r *Relation) IdentityIndex() *Index {
	return find(r.Indexes, func(x *Index) bool {
		return x.ReplicaIdentity || x.Primary && !x.Deferrable && cmp.Or(r.ReplicaIdentity, 'd') == 'd'
	})
}

// FullIdentity reports whether r has REPLICA IDENTITY FULL.
func (r *Relation) FullIdentity() bool { return r.ReplicaIdentity == 'f' }

// IdentityColumns returns the columns by which a subscriber finds a row of r. There may be none.
func (r *Relation) IdentityColumns() (columns []*Column) {
	if r.FullIdentity() {
		return r.LiveColumns()
	}
	for _, key := range cmp.Or(r.IdentityIndex(), &Index{}).Keys {
		columns = append(columns, r.Columns[key.Column-1])
	}
	return columns
}

// A Subscription has tables follow those that another server publishes.
type Subscription struct {
	Header
	// Connection may hold a password, so only superusers see it.
	Connection   string
	Slot         string `json:",omitzero"`
	Publications []string
	Tables       []*SubscribedTable `json:",omitzero"`

	Enabled, DisableOnError, RunAsOwner, PasswordRequired bool

	// Skip is the position of a commit that is to be left out.
	Skip uint64 `json:",omitzero"`
	// Binary, Streaming and SynchronousCommit tune PostgreSQL, and are only kept for dumps.
	Binary            bool
	Streaming         byte
	SynchronousCommit string
	// Origin is what the publisher is asked for: any or none.
	Origin string
}

// Noun implements Object.
func (*Subscription) Noun() string { return "subscription" }

// A SubscribedTable is a table that a subscription writes. The table may have been dropped since.
type SubscribedTable struct {
	// OID tells this entry from any earlier one for the same table.
	OID, Table OID
	// Copy says that it begins with the rows that the publisher has.
	Copy bool `json:",omitzero"`
}

// Subscriptions lists those of a database.
func (s *Snapshot) Subscriptions(database OID) []*Subscription {
	return List[*Subscription](s, Subscriptions, database)
}
