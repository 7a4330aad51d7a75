package catalog

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// RelationKind is pg_class.relkind.
type RelationKind byte

// The kinds of relation. An index is a part of its table.
const (
	KindTable            RelationKind = 'r'
	KindPartitioned      RelationKind = 'p'
	KindView             RelationKind = 'v'
	KindMaterializedView RelationKind = 'm'
	KindSequence         RelationKind = 'S'
	KindForeign          RelationKind = 'f'
	KindComposite        RelationKind = 'c'
)

// Persistence is pg_class.relpersistence. All three are stored alike.
type Persistence byte

// The persistences.
const (
	Permanent Persistence = 'p'
	Unlogged  Persistence = 'u'
	Temporary Persistence = 't'
)

// OnCommit says what a commit does to a temporary table.
type OnCommit byte

// The ON COMMIT actions.
const (
	PreserveRows OnCommit = iota
	DeleteRows
	DropTable
)

// A StorageID names a span of keys: a table's rows, an index's entries or a sequence's counter.
type StorageID uint32

// StoragePrefixSize is the length of what AppendPrefix appends.
const StoragePrefixSize = 5

// AppendPrefix appends what all keys of the storage begin with.
func (id StorageID) AppendPrefix(dst []byte) []byte {
	return binary.BigEndian.AppendUint32(append(dst, dataPrefix), uint32(id))
}

// Span returns all keys of the storage.
func (id StorageID) Span() txn.Span { return txn.PrefixSpan(id.AppendPrefix(nil)) }

// A Relation is anything with columns.
type Relation struct {
	Header
	Kind        RelationKind
	Persistence Persistence
	OnCommit    OnCommit `json:",omitzero"`
	// Virtual marks a system relation, a sequence or a foreign table, whose rows are not stored as such.
	Virtual bool `json:"-"`
	// Lookups are the numbers of the columns by whose values a system relation can compute just some of its rows.
	Lookups []int `json:"-"`
	// Columns includes the dropped ones. A row has a value for each: row[i] is of Columns[i].
	Columns []*Column
	// Storage holds the rows, in the order of Clustered or else of a hidden key.
	Storage     StorageID     `json:",omitzero"`
	Indexes     []*Index      `json:",omitzero"`
	Constraints []*Constraint `json:",omitzero"`
	Watch       *Watch        `json:",omitzero"`
	Triggers    []*Trigger    `json:",omitzero"`
	Policies    []*Policy     `json:",omitzero"`

	// ForeignKeysOff is set by DISABLE TRIGGER ALL. Writes to the table then check and cascade nothing.
	ForeignKeysOff   bool `json:",omitzero"`
	RowSecurity      bool `json:",omitzero"`
	ForceRowSecurity bool `json:",omitzero"`
	// Options are the storage parameters, as name=value.
	Options         []string `json:",omitzero"`
	ReplicaIdentity byte     `json:",omitzero"` // as pg_class.relreplident; zero for the default

	// InterleaveIn is the table, and ExpireAt the number of the column, that the parameters of those names refer to.
	InterleaveIn OID `json:",omitzero"`
	ExpireAt     int `json:",omitzero"`
	// Tag is zero unless Storage is that of a table which this one is interleaved in.
	Tag Tag `json:",omitzero"`

	// Query defines a view or a materialized view. Its results are Columns, in order.
	Query       *Expr `json:",omitzero"`
	RuleOID     OID   `json:",omitzero"` // of Query, in pg_rewrite
	Unpopulated bool  `json:",omitzero"` // of a materialized view

	Sequence *Sequence     `json:",omitzero"`
	Foreign  *ForeignTable `json:",omitzero"`

	Partitioning *Partitioning `json:",omitzero"`
	Partition    *Partition    `json:",omitzero"`

	// Members are the partitions, in the copy of a partitioned table that OpenRelation returns.
	Members []*Relation `json:"-"`

	RowTypeOID, ArrayOID OID
	RowType              *types.Type `json:"-"`

	// Rows is how many rows were last counted, if Analyzed. See EstimateRows.
	Rows     int64 `json:",omitzero"`
	Analyzed bool  `json:",omitzero"`
	growth   *atomic.Int64

	// Truncations counts them, so that a stream can tell one from other changes of storage.
	Truncations int `json:",omitzero"`
	// Restarts counts those of them that had RESTART IDENTITY.
	Restarts int `json:",omitzero"`
	// Since is the commit that gave the relation its present storage ids.
	Since txn.Timestamp `json:",omitzero"`
}

// Noun implements Object.
func (r *Relation) Noun() string {
	switch r.Kind {
	case KindView:
		return "view"
	case KindMaterializedView:
		return "materialized view"
	case KindSequence:
		return "sequence"
	case KindForeign:
		return "foreign table"
	case KindComposite:
		return "type"
	}
	return "table"
}

// IsTable reports whether r is a table, partitioned or not.
func (r *Relation) IsTable() bool { return r.Kind == KindTable || r.Kind == KindPartitioned }

// Column finds a column that is not dropped, or returns nil.
func (r *Relation) Column(name string) *Column {
	return find(r.Columns, func(c *Column) bool { return c.Name == name && !c.Dropped })
}

// LiveColumns returns the columns that are not dropped.
func (r *Relation) LiveColumns() []*Column {
	return slices.DeleteFunc(slices.Clone(r.Columns), func(c *Column) bool { return c.Dropped })
}

// WithStamp returns a copy of a table, for reading, whose last column is xmin.
func (r *Relation) WithStamp() *Relation {
	stamped := *r
	xmin := &Column{Name: "xmin", Num: len(r.Columns) + 1, Type: types.XID, TypeOID: types.XID.OID, Typmod: types.NoTypmod, Stamp: true}
	stamped.Columns, stamped.Members = append(slices.Clip(r.Columns), xmin), nil
	for _, member := range r.Members {
		stamped.Members = append(stamped.Members, member.WithStamp())
	}
	return &stamped
}

// Clustered returns the index whose order the rows are stored in: the primary
// key, unless it is deferrable. It is nil if the rows have a hidden key.
func (r *Relation) Clustered() *Index {
	return find(r.Indexes, func(x *Index) bool { return x.Storage == r.Storage && x.Primary })
}

// PrimaryKey returns the index of the primary key, or nil.
func (r *Relation) PrimaryKey() *Index {
	return find(r.Indexes, func(x *Index) bool { return x.Primary })
}

// Index finds an index, or returns nil.
func (r *Relation) Index(oid OID) *Index {
	return find(r.Indexes, func(x *Index) bool { return x.OID == oid })
}

// Constraint finds a constraint, or returns nil.
func (r *Relation) Constraint(name string) *Constraint {
	return find(r.Constraints, func(c *Constraint) bool { return c.Name == name })
}

// NotNulls lists the constraints of the columns that are NOT NULL.
func (r *Relation) NotNulls() (all []*Constraint) {
	for _, c := range r.Columns {
		if c.Required != nil {
			all = append(all, c.Required)
		}
	}
	return all
}

// IndexConstraint returns the primary key or unique constraint that owns an index, or nil.
func (r *Relation) IndexConstraint(index OID) *Constraint {
	return find(r.Constraints, func(c *Constraint) bool { return c.Index == index && (c.Kind == PrimaryKey || c.Kind == Unique) })
}

// ForeignKeysTo lists the foreign keys that refer to a table.
func (r *Relation) ForeignKeysTo(table OID) []*Constraint {
	return slices.DeleteFunc(slices.Clone(r.Constraints), func(c *Constraint) bool { return c.References == nil || c.References.Table != table })
}

// CounterKey returns the key of a sequence's counter.
func (r *Relation) CounterKey() []byte { return r.Storage.AppendPrefix(nil) }

// StorageIDs lists the storage of the relation and its indexes.
func (r *Relation) StorageIDs() []StorageID {
	var ids []StorageID
	if r.Storage != 0 {
		ids = append(ids, r.Storage)
	}
	for _, x := range r.Indexes {
		if x.Storage != 0 && x.Storage != r.Storage {
			ids = append(ids, x.Storage)
		}
	}
	return ids
}

// KnownRows returns the last count of the rows, with what this node has inserted and deleted since.
func (r *Relation) KnownRows() int64 {
	if r.growth == nil {
		return r.Rows
	}
	return max(r.Rows+r.growth.Load(), 0)
}

// HasTrigger reports whether a trigger that is not disabled fires at a time, on any of some events.
func (r *Relation) HasTrigger(timing Timing, events Event) bool {
	return slices.ContainsFunc(r.Triggers, func(t *Trigger) bool { return t.Timing == timing && t.Events&events != 0 && t.Enabled != 'D' })
}

// EstimateRows is KnownRows for the planner. A table that was never counted is taken not
// to be tiny, so that a plan made while it is empty stays good as it fills.
func (r *Relation) EstimateRows() float64 {
	const uncounted = 1000
	rows := r.KnownRows()
	if !r.Analyzed && r.Foreign != nil {
		return 100 * uncounted // Fetching all of a large one is the dearer mistake.
	} else if !r.Analyzed {
		rows = max(rows, uncounted)
	}
	return float64(max(rows, 1))
}

// NoteGrowth feeds EstimateRows.
func (r *Relation) NoteGrowth(rows int64) {
	if r.growth != nil {
		r.growth.Add(rows)
	}
}

func find[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

// Identity is pg_attribute.attidentity.
type Identity byte

// The kinds of identity column.
const (
	IdentityAlways    Identity = 'a'
	IdentityByDefault Identity = 'd'
)

// A Column is a column of a relation.
type Column struct {
	Name string
	// Num counts from 1, and is never used again: the value is row[Num-1].
	Num       int
	TypeOID   OID
	Type      *types.Type `json:"-"`
	Typmod    int32       // -1 for none
	Dims      int         `json:",omitzero"` // as declared; arrays do not heed it
	Collation string      `json:",omitzero"`
	NotNull   bool        `json:",omitzero"`
	// Required gives the NOT NULL of a table's column a name and an OID.
	Required *Constraint `json:",omitzero"`
	// PendingNotNull holds writers to NOT NULL while the existing rows are checked (S3).
	PendingNotNull bool `json:",omitzero"`
	// Stamp marks xmin, which only the copy from WithStamp has.
	Stamp bool `json:"-"`
	// Dropped marks a column that only keeps its place. Its value is always NULL.
	Dropped bool `json:",omitzero"`
	// Default is assigned to the column when an INSERT gives no value. An identity column
	// has one too. If Generated is set, the table's writer computes it from the row instead.
	Default    *Expr    `json:",omitzero"`
	DefaultOID OID      `json:",omitzero"`
	Generated  bool     `json:",omitzero"`
	Identity   Identity `json:",omitzero"`
	// Missing is the stored form of the value of rows that are older than the column. Nil is NULL.
	Missing []byte  `json:",omitzero"`
	ACL     []Grant `json:",omitzero"`
	Comment string  `json:",omitzero"`

	StatisticsTarget *int     `json:",omitzero"`
	Storage          byte     `json:",omitzero"` // as pg_attribute.attstorage; zero for the type's
	Options          []string `json:",omitzero"`
	ForeignOptions   Options  `json:",omitzero"`
}

// DefaultSQL returns what an INSERT that leaves the column out assigns to it: its default, its domain's, or NULL.
func (c *Column) DefaultSQL() string {
	switch {
	case c.Default != nil:
		return c.Default.SQL
	case c.Type.Domain != nil && c.Type.Domain.Default != "":
		return c.Type.Domain.Default
	}
	return "NULL"
}

// Collated returns the column's collation: its own or its type's. It is nil if the type has none.
func (c *Column) Collated() *types.Collation { return collation(c.Collation, c.Type) }

func collation(name string, t *types.Type) *types.Collation {
	if name == "" {
		return t.Collation
	}
	return types.CollationByName(name)
}

// An Index is an index of a table.
type Index struct {
	OID     OID
	Name    string
	Method  string
	Keys    []IndexKey
	Include []int `json:",omitzero"` // column numbers
	// Predicate limits a partial index.
	Predicate *Expr `json:",omitzero"`

	Primary          bool `json:",omitzero"`
	Unique           bool `json:",omitzero"`
	NullsNotDistinct bool `json:",omitzero"`
	// Deferrable says that a unique index may hold duplicates until its constraint is checked.
	Deferrable bool `json:",omitzero"`

	// Invalid marks what a failed CREATE INDEX CONCURRENTLY has left. It has no storage, and enforces nothing.
	Invalid bool `json:",omitzero"`
	// Storage holds the entries. It is zero if there are none to scan.
	Storage StorageID `json:",omitzero"`
	// Layout is nil for keys that hold nothing but their values.
	Layout *Layout `json:",omitzero"`
	// Parent is the index of the partitioned table that this one serves.
	Parent          OID      `json:",omitzero"`
	ReplicaIdentity bool     `json:",omitzero"`
	ClusterOn       bool     `json:",omitzero"`
	Options         []string `json:",omitzero"`
	Comment         string   `json:",omitzero"`
}

// Stored reports whether the index is of a kind that has entries. Others are only declared.
func (x *Index) Stored() bool { return x.Method == "btree" || x.Method == "hash" || x.Inverted() }

// Inverted reports whether the index has an entry for each part of a value.
func (x *Index) Inverted() bool { return x.Method == "gin" }

// Scannable reports whether a plan may read the index, in the order of its keys.
func (x *Index) Scannable() bool { return x.Storage != 0 && !x.Inverted() }

// An IndexKey is a column or an expression that an index or a partitioning is ordered by.
type IndexKey struct {
	Column int   `json:",omitzero"` // the column's number, or zero for Expr
	Expr   *Expr `json:",omitzero"`
	// Name is the key's name in pg_attribute.
	Name       string
	Desc       bool   `json:",omitzero"`
	NullsFirst bool   `json:",omitzero"`
	Opclass    string `json:",omitzero"`
	Collation  string `json:",omitzero"`
	TypeOID    OID
	Type       *types.Type `json:"-"`
	Order      types.Order `json:"-"`
}

// ConstraintKind is pg_constraint.contype.
type ConstraintKind byte

// The kinds of constraint.
const (
	Check      ConstraintKind = 'c'
	PrimaryKey ConstraintKind = 'p'
	Unique     ConstraintKind = 'u'
	ForeignKey ConstraintKind = 'f'
	// NotNull is among the checks of a domain. In a table it belongs to the column.
	NotNull ConstraintKind = 'n'
)

// Action is what a foreign key does when its parent row changes, as pg_constraint.confdeltype.
type Action byte

// The referential actions.
const (
	NoAction   Action = 'a'
	Restrict   Action = 'r'
	Cascade    Action = 'c'
	SetNull    Action = 'n'
	SetDefault Action = 'd'
)

// A Constraint is a constraint of a table or a domain.
type Constraint struct {
	OID     OID
	Name    string
	Kind    ConstraintKind
	Columns []int `json:",omitzero"` // column numbers
	Check   *Expr `json:",omitzero"`
	// Index enforces a primary key or unique constraint. For a foreign key it is the parent's.
	Index      OID        `json:",omitzero"`
	References *Reference `json:",omitzero"`

	Deferrable        bool `json:",omitzero"`
	InitiallyDeferred bool `json:",omitzero"`
	NotValid          bool `json:",omitzero"`
	NoInherit         bool `json:",omitzero"`
	// Triggers are the OIDs under which pg_trigger shows how a foreign key or a deferrable key is enforced.
	Triggers []OID `json:",omitzero"`
	// Mirrors are how pg_constraint shows a foreign key for each partition of the table that it refers to.
	Mirrors []Mirror `json:",omitzero"`
	// Pending marks a constraint that is NotValid only while the statement that adds it checks the existing rows (S3).
	Pending bool `json:",omitzero"`
	// Parent is the constraint of the partitioned table that this one copies.
	Parent  OID    `json:",omitzero"`
	Comment string `json:",omitzero"`
}

// A Mirror stands for a foreign key on one partition of its parent table. It enforces nothing.
type Mirror struct {
	OID  OID
	Name string
	// Parent is the foreign key, or its mirror for the partitioned table above.
	Parent, Table OID
	Triggers      []OID
}

// A Reference is the parent's side of a foreign key.
type Reference struct {
	Table              OID
	Columns            []int
	OnUpdate, OnDelete Action
	MatchFull          bool `json:",omitzero"`
	// SetColumns limits ON DELETE SET NULL or SET DEFAULT to some of the child's columns.
	SetColumns []int `json:",omitzero"`
}

// A Sequence holds the parameters of a sequence. Its counter is in the relation's storage.
type Sequence struct {
	txn.Sequence
	TypeOID OID
	Cache   int64
	// OwnedBy is the column that takes the sequence with it when dropped.
	OwnedBy  Ref  `json:",omitzero"`
	Identity bool `json:",omitzero"`
}

// An Event is a set of the ways in which a statement changes a table.
type Event uint8

// The events, with the bits of pg_trigger.tgtype.
const (
	OnInsert Event = 4 << iota
	OnDelete
	OnUpdate
	OnTruncate
)

// Timing says when a trigger fires, with the bits of pg_trigger.tgtype.
type Timing uint8

// The timings.
const (
	After     Timing = 0
	Before    Timing = 2
	InsteadOf Timing = 64
)

// A Trigger calls a function when a relation changes.
type Trigger struct {
	OID      OID
	Name     string
	Function OID
	// Builtin names a built-in function in place of Function, as its OID may differ between releases.
	Builtin    string   `json:",omitzero"`
	Args       []string `json:",omitzero"`
	Timing     Timing
	Events     Event
	ForEachRow bool
	Columns    []int  `json:",omitzero"` // of UPDATE OF
	When       *Expr  `json:",omitzero"`
	Enabled    byte   // as pg_trigger.tgenabled
	OldTable   string `json:",omitzero"`
	NewTable   string `json:",omitzero"`
	// From is the other table that a constraint trigger is about, and is dropped with.
	From OID `json:",omitzero"`

	Constraint        bool   `json:",omitzero"`
	Deferrable        bool   `json:",omitzero"`
	InitiallyDeferred bool   `json:",omitzero"`
	Parent            OID    `json:",omitzero"`
	Comment           string `json:",omitzero"`
}

// A Policy limits the rows that some roles see or write.
type Policy struct {
	OID         OID
	Name        string
	Command     byte // as pg_policy.polcmd
	Restrictive bool `json:",omitzero"`
	Roles       []OID
	Using       *Expr  `json:",omitzero"`
	WithCheck   *Expr  `json:",omitzero"`
	Comment     string `json:",omitzero"`
}

// A Partitioning says how a partitioned table divides its rows.
type Partitioning struct {
	Strategy byte // as pg_partitioned_table.partstrat
	Keys     []IndexKey
}

// A Partition says which of its parent's rows a table holds.
type Partition struct {
	Of      OID
	Default bool    `json:",omitzero"`
	In      []Bound `json:",omitzero"`
	From    []Bound `json:",omitzero"`
	To      []Bound `json:",omitzero"`

	Modulus   int `json:",omitzero"`
	Remainder int `json:",omitzero"`
}

// A Bound is a value that delimits a partition.
type Bound struct {
	// Value is in its stored form. Nil is NULL.
	Value []byte `json:",omitzero"`
	// Infinite is -1 for MINVALUE and 1 for MAXVALUE.
	Infinite int `json:",omitzero"`
}

// SystemColumns are the names that no column of a table may have.
var SystemColumns = []string{"ctid", "xmin", "cmin", "xmax", "cmax", "tableoid"}
