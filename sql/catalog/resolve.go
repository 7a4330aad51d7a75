package catalog

import (
	"context"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// tempAlias names the session's own temporary schema.
const tempAlias = "pg_temp"

// SetSearchPath takes the names in search_path, unquoted.
func (v *View) SetSearchPath(schemas []string) {
	v.path, v.scope.path = schemas, strings.Join(schemas, "\x00")
}

// SearchPathSetting returns what SetSearchPath was given.
func (v *View) SearchPathSetting() []string { return v.path }

// SchemaNamed returns a schema of the session's database, or nil.
func (v *View) SchemaNamed(name string) *Schema {
	oid := v.scope.temp
	if name != tempAlias {
		if oid = v.Lookup(Schemas, 0, name); oid == 0 {
			oid = v.Lookup(Schemas, v.scope.database, name)
		}
	}
	return Get[*Schema](v.Snapshot, oid)
}

// Schema is SchemaNamed with an error if there is none.
func (v *View) Schema(name string) (*Schema, error) {
	if s := v.SchemaNamed(name); s != nil {
		return s, nil
	}
	return nil, pgerr.New(pgerr.InvalidSchemaName, "schema %q does not exist", name)
}

// Schemas lists the schemas of the session's database, the system's first.
func (v *View) Schemas() []*Schema {
	return append(List[*Schema](v.Snapshot, Schemas, 0), List[*Schema](v.Snapshot, Schemas, v.scope.database)...)
}

// TempSchema returns the session's temporary schema, or nil if it has none.
func (v *View) TempSchema() *Schema {
	if v.scope.temp == 0 {
		return nil
	}
	return v.SchemaNamed(tempAlias)
}

// SearchPath returns the schemas of search_path that exist and that the user may use.
// With implicit it adds those that are searched without being named.
func (v *View) SearchPath(implicit bool) []*Schema {
	var path []*Schema
	for _, name := range v.path {
		if name == "$user" {
			name = v.NameOf(v.User())
		}
		if s := v.SchemaNamed(name); s != nil && !slices.Contains(path, s) && v.mayUse(s) {
			path = append(path, s)
		}
	}
	if implicit {
		for _, s := range []*Schema{Get[*Schema](v.Snapshot, PgCatalog), v.TempSchema()} {
			if s != nil && !slices.Contains(path, s) {
				path = slices.Insert(path, 0, s)
			}
		}
	}
	return path
}

// BeforeSystem reports whether search_path names pg_catalog, and a schema before it.
func (v *View) BeforeSystem(schema string) bool {
	system := slices.Index(v.path, "pg_catalog")
	return system > 0 && slices.ContainsFunc(v.path[:system], func(name string) bool {
		return name == schema || name == "$user" && schema == v.NameOf(v.User())
	})
}

func (v *View) mayUse(s *Schema) bool { return s.OID == v.scope.temp || v.Allowed(v.User(), s, Usage) }

// ReadStored makes names resolve as those of an Expr must, until leave is called: without
// the search path, and without privileges on schemas, which were checked when it was written.
func (v *View) ReadStored() (leave func()) {
	v.stored++
	return func() { v.stored-- }
}

// ReadAsWritten suspends ReadStored until leave is called, for the body of a function.
func (v *View) ReadAsWritten() (leave func()) {
	stored := v.stored
	v.stored = 0
	return func() { v.stored = stored }
}

// SchemasFor returns the schemas in which to look for a name. There are none if its schema does not exist.
func (v *View) SchemasFor(name Name) ([]*Schema, error) {
	if name.Schema == "" && v.stored == 0 {
		return v.SearchPath(true), nil
	} else if name.Schema == "" {
		name.Schema = "pg_catalog"
	}
	s := v.SchemaNamed(name.Schema)
	switch {
	case s == nil:
		return nil, nil
	case v.stored == 0 && !v.mayUse(s):
		return nil, denied(s)
	}
	return []*Schema{s}, nil
}

// Find returns the OID that a name means, or zero. It takes no lock.
func (v *View) Find(space Space, name Name) (OID, error) {
	schemas, err := v.SchemasFor(name)
	for _, s := range schemas {
		if oid := v.Lookup(space, s.OID, name.Name); oid != 0 {
			return oid, nil
		}
	}
	return 0, err
}

// CreationSchema returns the schema for a new object, once the user is known to be allowed to create it there.
func (v *View) CreationSchema(ctx context.Context, name string) (*Schema, error) {
	if name == "" {
		path := v.SearchPath(false)
		switch {
		case len(v.path) > 0 && v.path[0] == tempAlias:
			name = tempAlias
		case len(path) == 0:
			return nil, pgerr.New(pgerr.InvalidSchemaName, "no schema has been selected to create in")
		default:
			name = path[0].Name
		}
	}
	if temp := v.TempSchema(); name == tempAlias || temp != nil && name == temp.Name {
		return v.ensureTempSchema(ctx)
	}
	s, err := v.Schema(name)
	switch {
	case err != nil:
		return nil, err
	case s.TempNode != 0:
		return nil, pgerr.New(pgerr.InvalidTableDefinition, "cannot create relations in temporary schemas of other sessions")
	case s.Parent == 0:
		return nil, denied(s).WithDetail("System catalog modifications are currently disallowed.")
	}
	return s, v.Check(s, Create)
}

func (v *View) ensureTempSchema(ctx context.Context) (*Schema, error) {
	if err := v.CheckUnrestricted("create a temporary object"); err != nil {
		return nil, err
	}
	if d := v.Database(); !v.Allowed(v.User(), d, CreateTemp) {
		return nil, pgerr.New(pgerr.InsufficientPrivilege, "permission denied to create temporary tables in database %q", d.Name)
	}
	if s := v.TempSchema(); s != nil {
		return s, nil
	}
	oid, err := v.NewOID(ctx)
	if err != nil {
		return nil, err
	}
	name := tempAlias + "_" + strconv.Itoa(int(oid))
	s := &Schema{Header: Header{OID: oid, Name: name, Parent: v.scope.database, Owner: PostgresRole}, TempNode: v.catalog.db.NodeID()}
	v.leaveTempSchema()
	if err := v.presence.LockObject(ctx, presenceIn(oid), txn.AccessShare, txn.Block); err != nil {
		return nil, err
	}
	v.scope.temp = oid
	return s, v.Put(ctx, s)
}

func (v *View) leaveTempSchema() {
	v.presence.UnlockObject(presenceIn(v.scope.temp), txn.AccessShare)
	v.scope.temp = 0
}

// FindType returns the type that a name means, or nil.
func (v *View) FindType(name Name) (*types.Type, error) {
	schemas, err := v.SchemasFor(name)
	for _, s := range schemas {
		if t := v.typeIn(s.OID, name.Name); t != nil {
			return t, nil
		}
	}
	return nil, err
}

func (s *Snapshot) typeIn(schema OID, name string) *types.Type {
	if t := types.ByName(name); t != nil && schema == PgCatalog {
		return t
	}
	if oid := s.Lookup(Types, schema, name); oid != 0 {
		return s.TypeByOID(oid)
	}
	if element, ok := strings.CutPrefix(name, "_"); ok {
		if t := s.TypeByOID(s.Lookup(Types, schema, element)); t != nil {
			return t.Array
		}
	}
	return nil
}

// FindFunctions returns the defined functions that a name may mean, in the order of the search path.
func (v *View) FindFunctions(name Name) ([]*Function, error) {
	schemas, err := v.SchemasFor(name)
	var functions []*Function
	for _, s := range schemas {
		if s.TempNode != 0 && name.Schema == "" {
			continue
		}
		for _, oid := range v.Named(Functions, s.OID, name.Name) {
			functions = append(functions, Get[*Function](v.Snapshot, oid))
		}
	}
	return functions, err
}

// NameFrom makes a name of its dotted parts, which may begin with the session's database.
func (v *View) NameFrom(parts ...string) (Name, error) {
	switch {
	case len(parts) == 1:
		return Name{Name: parts[0]}, nil
	case len(parts) == 2:
		return Name{parts[0], parts[1]}, nil
	case len(parts) != 3:
		return Name{}, pgerr.New(pgerr.SyntaxError, "improper qualified name (too many dotted names): %s", strings.Join(parts, "."))
	case parts[0] != v.Database().Name:
		return Name{}, pgerr.New(pgerr.FeatureNotSupported, "cross-database references are not implemented: %s", strings.Join(parts, "."))
	}
	return Name{parts[1], parts[2]}, nil
}

// RangeName returns the name of a relation in a statement.
func (v *View) RangeName(r *pg.RangeVar) (Name, error) {
	if r.Catalogname != "" {
		return v.NameFrom(r.Catalogname, r.Schemaname, r.Relname)
	}
	return Name{r.Schemaname, r.Relname}, nil
}

// Strings returns the texts of a list of String nodes.
func Strings(nodes []*pg.Node) []string {
	texts := make([]string, len(nodes))
	for i, n := range nodes {
		texts[i] = n.GetString_().GetSval()
	}
	return texts
}

// ResolveType returns the type and modifier that a statement names.
func (v *View) ResolveType(n *pg.TypeName) (*types.Type, int32, error) {
	parts := Strings(n.Names)
	if n.PctType {
		return v.columnType(parts)
	}
	name, err := v.NameFrom(parts...)
	if err != nil {
		return nil, 0, err
	}
	if name.Schema != "" && name.Schema != tempAlias {
		if _, err := v.Schema(name.Schema); err != nil {
			return nil, 0, err
		}
	}
	t, err := v.FindType(name)
	if err != nil {
		return nil, 0, err
	}
	if t == nil {
		e := pgerr.New(pgerr.UndefinedObject, "type %q does not exist", name.String())
		e.Position = int(n.Location) + 1
		return nil, 0, e
	}
	typmod, err := typmodOf(t, n.Typmods)
	if len(n.ArrayBounds) > 0 {
		if t.Array == nil {
			return nil, 0, pgerr.New(pgerr.UndefinedObject, "type %q does not exist", name.String()+"[]")
		}
		t = t.Array
	}
	return t, typmod, err
}

func typmodOf(t *types.Type, nodes []*pg.Node) (int32, error) {
	if len(nodes) == 0 {
		return types.NoTypmod, nil
	}
	args := make([]int32, len(nodes))
	for i, n := range nodes {
		c := n.GetAConst()
		if c.GetIval() != nil {
			args[i] = c.GetIval().Ival
			continue
		}
		if c == nil && n.GetColumnRef() == nil {
			return 0, pgerr.New(pgerr.SyntaxError, "type modifiers must be simple constants or identifiers")
		}
		text := c.GetSval().GetSval() + c.GetFval().GetFval() + strings.Join(Strings(n.GetColumnRef().GetFields()), ".")
		value, err := types.Int4.Parse(nil, text, types.NoTypmod)
		if err != nil {
			return 0, err
		}
		args[i] = int32(value.Int())
	}
	return t.Typmod(args)
}

// columnType resolves table.column%TYPE.
func (v *View) columnType(parts []string) (*types.Type, int32, error) {
	last := len(parts) - 1
	name, err := v.NameFrom(parts[:last]...)
	if err != nil {
		return nil, 0, err
	}
	oid, err := v.Find(Relations, name)
	if err != nil {
		return nil, 0, err
	}
	r := v.RelationByOID(oid)
	if r == nil {
		return nil, 0, UndefinedRelation(name)
	}
	c := r.Column(parts[last])
	if c == nil {
		return nil, 0, UndefinedColumn(r, parts[last])
	}
	return c.Type, c.Typmod, nil
}

// UndefinedColumn returns the error for a name that no column of r has.
func UndefinedColumn(r *Relation, name string) error {
	return pgerr.New(pgerr.UndefinedColumn, "column %q of relation %q does not exist", name, r.Name)
}

// RelationVisible reports whether the search path finds a relation or an index by its name.
func (v *View) RelationVisible(oid OID) bool {
	name := v.NameOf(oid)
	if _, x := v.IndexByOID(oid); x != nil {
		name = x.Name
	}
	found, err := v.Find(Relations, Name{Name: name})
	return err == nil && found == oid
}

// TypeVisible reports whether the search path finds a type by its name.
func (v *View) TypeVisible(oid OID) bool {
	found, err := v.FindType(Name{Name: v.TypeByOID(oid).Name})
	return err == nil && found != nil && found.OID == oid
}

// FunctionVisible reports whether the search path finds a function by its name and argument types.
func (v *View) FunctionVisible(f *Function) bool {
	if f.OID < FirstUserOID {
		return slices.ContainsFunc(v.SearchPath(true), func(s *Schema) bool { return s.OID == f.Parent })
	}
	found, err := v.FindFunctions(Name{Name: f.Name})
	return err == nil && find(found, func(g *Function) bool { return slices.Equal(f.Inputs(), g.Inputs()) }) == f
}
