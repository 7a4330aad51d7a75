package sysview

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

// An identity is a row of pg_identify_object.
type identity struct{ kind, schema, name, full string }

func identifyObject(c call) ([][]types.Value, error) {
	id := c.identify(c.args[0].OID(), catalog.Ref{OID: c.args[1].OID(), Column: int(c.args[2].Int())})
	return [][]types.Value{{optional(id.kind), optional(id.schema), optional(id.name), optional(id.full)}}, nil
}

// identify names something in a way that depends on no search path. Only a name that is unique in its schema is given by itself too.
func (s *Session) identify(class catalog.OID, ref catalog.Ref) identity {
	names := deparse.Namer{View: s.view, Qualify: true}
	in := func(kind string, schema catalog.OID, name string) identity {
		return identity{kind, deparse.Quote(s.view.NameOf(schema)), deparse.Quote(name), names.Qualified(&catalog.Header{Parent: schema, Name: name})}
	}
	typeName := func(t *types.Type) string {
		name := names.PlainType(t)
		// A name that is a word of the grammar needs no schema.
		word := strings.TrimSuffix(name, "[]")
		return clause(t.OID < catalog.FirstUserOID && deparse.Quote(word) == word, "pg_catalog.") + name
	}
	if t := s.view.TypeByOID(ref.OID); class == pgType && t != nil {
		id := in("type", s.schemaOfType(t), t.Name)
		id.full = typeName(t)
		return id
	}
	if f := s.function(ref.OID); class == pgProc && f != nil {
		id := in(choose(f.Kind == 'a', "aggregate", f.Noun()), f.Parent, f.Name)
		inputs := each(f.Inputs(), func(t catalog.OID) string { return typeName(s.view.TypeByOID(t)) })
		return identity{kind: id.kind, schema: id.schema, full: id.full + "(" + strings.Join(inputs, ",") + ")"}
	}
	object := s.view.Object(ref.OID)
	if object == nil {
		return identity{}
	}
	if m, ok := object.(*catalog.UserMapping); ok {
		return identity{kind: m.Noun(), full: deparse.Quote(s.view.GranteeName(m.Role)) + " on server " + s.view.NameOf(m.Server)}
	}
	h, part := object.Head(), catalog.PartOf(object, ref)
	r, isRelation := object.(*catalog.Relation)
	whole := in(object.Noun(), h.Parent, h.Name)
	switch {
	case class == pgAttrdef && isRelation:
		if i := slices.IndexFunc(r.Columns, func(c *catalog.Column) bool { return c.DefaultOID == ref.OID }); i >= 0 {
			return identity{kind: "default value", full: "for " + whole.full + "." + deparse.Quote(r.Columns[i].Name)}
		}
	case class == pgRewrite && isRelation:
		return identity{kind: "rule", full: `"_RETURN" on ` + whole.full}
	case part.Name == nil:
	case part.Noun == "column":
		return identity{whole.kind + " column", whole.schema, whole.name, whole.full + "." + deparse.Quote(*part.Name)}
	case part.Noun == "index":
		return in("index", h.Parent, *part.Name)
	case part.Noun == "constraint":
		return identity{kind: choose(isRelation, "table", "domain") + " constraint", schema: whole.schema, full: deparse.Quote(*part.Name) + " on " + whole.full}
	case ref.OID != h.OID:
		return identity{kind: part.Noun, full: deparse.Quote(*part.Name) + " on " + whole.full}
	case isRelation:
		whole.kind = choose(r.Kind == catalog.KindComposite, "composite type", whole.kind)
		return whole
	default:
		return identity{kind: whole.kind, name: whole.name, full: whole.name}
	}
	return identity{}
}
