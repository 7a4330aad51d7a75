package ddl

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

const maxNameLength = 63

// joinName makes a name such as table_column_key. To fit, the longer of the first two parts is cut.
func joinName(first, second, label string) string {
	room := maxNameLength - len(label) - 1
	if second != "" {
		room--
	}
	a, b := len(first), len(second)
	for a+b > room {
		if a > b {
			a--
		} else {
			b--
		}
	}
	clip := func(s string, n int) string {
		for n < len(s) && !utf8.RuneStart(s[n]) {
			n--
		}
		return s[:n]
	}
	if second == "" {
		return clip(first, a) + "_" + label
	}
	return clip(first, a) + "_" + clip(second, b) + "_" + label
}

// freeName is joinName with the least number after the label that makes a name which is not taken.
func freeName(first string, columns []string, label string, taken func(string) bool) string {
	for n, suffix := 1, ""; ; n, suffix = n+1, strconv.Itoa(n) {
		if name := joinName(first, strings.Join(columns, "_"), label+suffix); !taken(name) {
			return name
		}
	}
}

// relationNameTaken reports whether a new index or sequence of t, which may not be stored yet, cannot have a name.
func (s *Session) relationNameTaken(t *catalog.Relation, name string) bool {
	if name == t.Name || slices.ContainsFunc(t.Indexes, func(x *catalog.Index) bool { return x.Name == name }) {
		return true
	}
	return s.view.Lookup(catalog.Relations, t.Parent, name) != 0
}

func (s *Session) constraintNameTaken(schema catalog.OID, own []*catalog.Constraint, name string) bool {
	return s.view.Lookup(catalog.Constraints, schema, name) != 0 || constraintNamed(own, name) != nil
}

func constraintNamed(constraints []*catalog.Constraint, name string) *catalog.Constraint {
	return first(constraints, func(c *catalog.Constraint) bool { return c.Name == name })
}

func first[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

func duplicateRelation(name string) error {
	return pgerr.New(pgerr.DuplicateTable, "relation %q already exists", name)
}

// reserve takes a name, or fails if an object has it.
func (s *Session) reserve(ctx context.Context, space catalog.Space, parent catalog.OID, name string) error {
	if taken, err := s.view.Reserve(ctx, space, parent, name); err != nil || taken == 0 {
		return err
	}
	switch space {
	case catalog.Databases:
		return pgerr.New(pgerr.DuplicateDatabase, "database %q already exists", name)
	case catalog.Roles:
		return pgerr.New(pgerr.DuplicateObject, "role %q already exists", name)
	case catalog.Schemas:
		return pgerr.New(pgerr.DuplicateSchema, "schema %q already exists", name)
	case catalog.Extensions:
		return pgerr.New(pgerr.DuplicateObject, "extension %q already exists", name)
	case catalog.Types:
		return pgerr.New(pgerr.DuplicateObject, "type %q already exists", name)
	}
	return duplicateRelation(name)
}

// newRelation returns a relation with no columns, whose name is reserved. It returns nil if there is one and that is allowed.
func (s *Session) newRelation(ctx context.Context, name *pg.RangeVar, kind catalog.RelationKind, ifNotExists bool) (*catalog.Relation, error) {
	schema, persistence, err := s.placeRelation(ctx, name)
	if err != nil {
		return nil, err
	}
	r := &catalog.Relation{Header: catalog.Header{Name: name.Relname, Parent: schema.OID, Owner: s.view.User()}, Kind: kind, Persistence: persistence}
	if kind == catalog.KindComposite {
		if err := s.reserve(ctx, catalog.Types, r.Parent, r.Name); err != nil {
			return nil, err
		}
	}
	if err := s.reserve(ctx, catalog.Relations, r.Parent, r.Name); err != nil {
		return nil, s.skip(ifNotExists, err)
	}
	if err := s.reserve(ctx, catalog.Types, r.Parent, r.Name); err != nil {
		return nil, err
	}
	r.ACL = s.view.InitialACL(r)
	if kind == catalog.KindSequence {
		return r, s.newOIDs(ctx, &r.OID)
	}
	return r, s.newOIDs(ctx, &r.OID, &r.ArrayOID, &r.RowTypeOID)
}

func (s *Session) placeRelation(ctx context.Context, r *pg.RangeVar) (*catalog.Schema, catalog.Persistence, error) {
	name, err := s.view.RangeName(r)
	if err != nil {
		return nil, 0, err
	}
	persistence := catalog.Persistence(r.Relpersistence[0])
	if persistence == catalog.Temporary && name.Schema == "" {
		name.Schema = "pg_temp"
	}
	schema, err := s.view.CreationSchema(ctx, name.Schema)
	switch {
	case err != nil:
		return nil, 0, err
	case schema.TempNode == 0 && persistence == catalog.Temporary:
		return nil, 0, pgerr.New(pgerr.InvalidTableDefinition, "cannot create temporary relation in non-temporary schema")
	case schema.TempNode != 0 && persistence == catalog.Unlogged:
		return nil, 0, pgerr.New(pgerr.InvalidTableDefinition, "only temporary relations may be created in temporary schemas")
	case schema.TempNode != 0:
		persistence = catalog.Temporary
	}
	return schema, persistence, nil
}

// newHeader places a new type or function.
func (s *Session) newHeader(ctx context.Context, parts []*pg.Node) (h catalog.Header, err error) {
	name, err := s.view.NameFrom(catalog.Strings(parts)...)
	if err != nil {
		return h, err
	}
	schema, err := s.view.CreationSchema(ctx, name.Schema)
	if err != nil {
		return h, err
	}
	h = catalog.Header{Name: name.Name, Parent: schema.OID, Owner: s.view.User()}
	return h, s.newOIDs(ctx, &h.OID)
}
