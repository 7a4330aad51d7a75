package catalog

import (
	"cmp"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// An OID identifies an object, or a part of one such as an index.
type OID = types.OID

// The OIDs that are the same in every cluster.
const (
	PublicRole        OID = 0
	PostgresDatabase  OID = 5
	PostgresRole      OID = 10
	PgCatalog         OID = 11
	InformationSchema OID = 13000
	SpandrelSchema    OID = 15000
	FirstUserOID      OID = 16384
)

// An Object is a *Database, *Role, *Schema, *Relation, *Type, *Function, *Extension, *Publication or *Subscription.
type Object interface {
	Head() *Header
	// Noun is what messages call the object: "table", "schema".
	Noun() string
}

// A Header holds what all objects have.
type Header struct {
	OID  OID
	Name string
	// Parent is the schema, or the database of a schema or extension. It is zero for
	// databases, roles and the system schemas, which all databases share.
	Parent OID `json:",omitzero"`
	Owner  OID `json:",omitzero"`
	// ACL is nil until the first GRANT or REVOKE, which means the defaults.
	ACL     []Grant `json:",omitzero"`
	Comment string  `json:",omitzero"`
	// Extension is the extension that the object is a member of.
	Extension OID `json:",omitzero"`
}

// Head returns h.
func (h *Header) Head() *Header { return h }

// A Name is an object's name as a statement wrote it. Schema may be empty.
type Name struct{ Schema, Name string }

func (n Name) String() string {
	if n.Schema == "" {
		return n.Name
	}
	return n.Schema + "." + n.Name
}

// A Ref points at an object or a part of one, or at a column if Column is not zero.
type Ref struct {
	OID    OID
	Column int `json:",omitzero"`
}

// An Expr is a stored expression or query. It binds alike under every search path,
// and renaming what it uses rewrites it.
type Expr struct {
	SQL  string
	Uses []Ref `json:",omitzero"`
}

// A Setting is a default for the sessions of a role or a database.
type Setting struct {
	Name, Value string
	// Database limits a role's setting to one database.
	Database OID `json:",omitzero"`
}

// A Database holds schemas.
type Database struct {
	Header
	Template        bool      `json:",omitzero"`
	NoConnections   bool      `json:",omitzero"`
	ConnectionLimit int       // -1 for none
	Settings        []Setting `json:",omitzero"`
	// DefaultACLs are the grants that new objects begin with.
	DefaultACLs []DefaultACL `json:",omitzero"`
	// Languages are those on which something has been granted or revoked.
	Languages []*Language `json:",omitzero"`
}

// A Language is one that users write routines in. It is stored as a part of its database.
type Language struct{ Header }

// Noun implements Object.
func (*Language) Noun() string { return "language" }

// LanguageOIDs has the languages of pg_language.
var LanguageOIDs = map[string]OID{"internal": 12, "sql": 14, "plpgsql": 13500}

// Language returns a language as it is in a database.
func (d *Database) Language(name string) (*Language, error) {
	if LanguageOIDs[name] == 0 {
		return nil, pgerr.New(pgerr.UndefinedObject, "language %q does not exist", name)
	}
	standard := &Language{Header{OID: LanguageOIDs[name], Name: name, Owner: PostgresRole}}
	return cmp.Or(find(d.Languages, func(l *Language) bool { return l.Name == name }), standard), nil
}

// Noun implements Object.
func (*Database) Noun() string { return "database" }

// A DefaultACL is the outcome of ALTER DEFAULT PRIVILEGES for one creator and kind of object.
type DefaultACL struct {
	OID, Role OID
	Schema    OID  // zero for the whole database
	Kind      byte // as pg_default_acl.defaclobjtype
	ACL       []Grant
}

// A Role is a user or a group.
type Role struct {
	Header
	Superuser, Inherit, CreateRole, CreateDB, Login, Replication, BypassRLS bool

	ConnectionLimit int // -1 for none
	// Verifier is the password in PostgreSQL's SCRAM-SHA-256$… form, or empty.
	Verifier string `json:",omitzero"`
	// ValidUntil is when the password expires, in microseconds since 2000.
	ValidUntil *int64       `json:",omitzero"`
	MemberOf   []Membership `json:",omitzero"`
	Settings   []Setting    `json:",omitzero"`
}

// Noun implements Object.
func (*Role) Noun() string { return "role" }

// A Membership is a role that was granted to another.
type Membership struct {
	OID, Role, Grantor  OID
	Admin, Inherit, Set bool
}

// A Schema holds relations, types and functions.
type Schema struct {
	Header
	// TempNode is the node whose session owns this schema of temporary objects, or zero.
	TempNode uint32 `json:",omitzero"`
}

// Noun implements Object.
func (*Schema) Noun() string { return "schema" }

// An Extension is an installed extension.
type Extension struct {
	Header
	Schema  OID
	Version string
}

// Noun implements Object.
func (*Extension) Noun() string { return "extension" }

// TypeKind is pg_type.typtype.
type TypeKind byte

// The kinds of Type. A composite type is a Relation.
const (
	Enum       TypeKind = 'e'
	Domain     TypeKind = 'd'
	Range      TypeKind = 'r'
	Multirange TypeKind = 'm'
	// Citext is the only base type that is not built in.
	Citext TypeKind = 'b'
)

// A Type is one that a user or an extension defined.
type Type struct {
	Header
	Kind     TypeKind
	ArrayOID OID
	Labels   []Label `json:",omitzero"` // of an enum, in order

	// BaseOID is the base type of a domain, the subtype of a range, or the range of a multirange.
	BaseOID OID `json:",omitzero"`
	// MultirangeOID and Difference are for a range, whose bounds may have a Collation too.
	MultirangeOID OID  `json:",omitzero"`
	Difference    Step `json:",omitzero"`

	// The rest describes a domain. Its checks call the value VALUE.
	Typmod    int32         `json:",omitzero"`
	Collation string        `json:",omitzero"`
	Default   *Expr         `json:",omitzero"`
	Checks    []*Constraint `json:",omitzero"`

	Type *types.Type `json:"-"`
	// committed is the descriptor that an uncommitted one replaces, if there is one.
	committed *Type
}

// Noun implements Object.
func (*Type) Noun() string { return "type" }

// NotNull reports whether a domain has that constraint.
func (t *Type) NotNull() bool {
	return find(t.Checks, func(c *Constraint) bool { return c.Kind == NotNull }) != nil
}

// A Label is a value of an enum.
type Label struct {
	OID   OID
	Name  string
	Key   []byte  // what rows hold; it never changes
	Order float32 // as pg_enum.enumsortorder
}

// A Function is a function, procedure or aggregate that a user defined.
type Function struct {
	Header
	Kind       byte // as pg_proc.prokind
	Language   string
	Params     []Param `json:",omitzero"`
	Result     OID
	ReturnsSet bool `json:",omitzero"`
	Body       string
	// SQLBody says that Body was given as RETURN or BEGIN ATOMIC, not as a string.
	SQLBody bool `json:",omitzero"`
	// Returns says that it was RETURN, in which case Body is a SELECT of that expression.
	Returns    bool `json:",omitzero"`
	Volatility byte // as pg_proc.provolatile
	Parallel   byte // as pg_proc.proparallel

	Strict, SecurityDefiner, Leakproof bool

	Cost, Rows float32
	Settings   []Setting  `json:",omitzero"`
	Uses       []Ref      `json:",omitzero"` // besides the types of Params and Result
	Aggregate  *Aggregate `json:",omitzero"`
}

// An Aggregate says how an aggregate folds rows into a state.
type Aggregate struct {
	State      OID
	Initial    *string `json:",omitzero"`
	Transition Step
	Final      Step `json:",omitzero"`
	// Sliding is another way to the result, for windows. Its Inverse takes a row out of the state.
	Sliding *Aggregate `json:",omitzero"`
	Inverse Step       `json:",omitzero"`
}

// A Step is a function that an aggregate calls. A built-in one goes by its name, as its OID may differ between releases.
type Step struct {
	OID     OID    `json:",omitzero"`
	Builtin string `json:",omitzero"`
}

// Noun implements Object.
func (f *Function) Noun() string {
	if f.Kind == 'p' {
		return "procedure"
	}
	return "function"
}

// A Param is a parameter of a function.
type Param struct {
	Name    string `json:",omitzero"`
	Mode    byte   // as pg_proc.proargmodes
	Type    OID
	Default *Expr `json:",omitzero"`
}

// IsInput reports whether a caller gives the parameter a value.
func (p Param) IsInput() bool { return p.Mode != 'o' && p.Mode != 't' }

// IsOutput reports whether the parameter is part of the result.
func (p Param) IsOutput() bool { return p.Mode != 'i' && p.Mode != 'v' }

// Inputs returns the types of the parameters that a call passes, which tell overloads apart.
func (f *Function) Inputs() []OID {
	var inputs []OID
	for _, p := range f.Params {
		if p.IsInput() {
			inputs = append(inputs, p.Type)
		}
	}
	return inputs
}
