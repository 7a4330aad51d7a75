package deparse

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin/text"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// Quote returns a name as SQL must write it.
func Quote(name string) string { return text.QuoteIdent(name) }

// QuoteAll quotes names, and joins them with commas.
func QuoteAll(names []string) string { return join(names, Quote) }

func join[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ", ")
}

// Literal returns a string constant.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// A Namer writes the names of objects.
type Namer struct {
	View *catalog.View
	// Qualify adds the schema even where the search path makes it needless, except for pg_catalog.
	Qualify bool
}

func (n Namer) name(schema catalog.OID, name string, visible func() bool) string {
	if n.Qualify && schema == catalog.PgCatalog || !n.Qualify && visible() {
		return Quote(name)
	}
	return n.Qualified(&catalog.Header{Parent: schema, Name: name})
}

// Qualified names an object with its schema.
func (n Namer) Qualified(h *catalog.Header) string {
	schema, name := h.Parent, h.Name
	qualifier := n.View.NameOf(schema)
	if temp := n.View.TempSchema(); temp != nil && temp.OID == schema && !n.Qualify {
		qualifier = "pg_temp"
	}
	return Quote(qualifier) + "." + Quote(name)
}

// Relation names a relation or an index, which must exist.
func (n Namer) Relation(oid catalog.OID) string {
	r := n.View.Object(oid).(*catalog.Relation)
	name := r.Name
	if x := r.Index(oid); x != nil {
		name = x.Name
	}
	return n.name(r.Parent, name, func() bool { return n.View.RelationVisible(oid) })
}

// Function names a defined function.
func (n Namer) Function(f *catalog.Function) string {
	return n.name(f.Parent, f.Name, func() bool { return n.View.FunctionVisible(f) })
}

// Type names a type with a modifier. Without one, it is the name that does not imply any.
func (n Namer) Type(t *types.Type, typmod int32) string {
	if t.Elem != nil && t.Elem.Array != nil && t.Elem.Array.Is(t) {
		return n.Type(t.Elem, typmod) + "[]"
	}
	switch object := n.View.Object(t.OID); {
	case object != nil:
		return n.name(object.Head().Parent, object.Head().Name, func() bool { return n.View.TypeVisible(t.OID) })
	case typmod < 0 && slices.Contains([]*types.Type{types.BPChar, types.Bit}, t):
		return Quote(t.Name)
	}
	return t.Format(typmod)
}

// PlainType names a type where no modifier can be given.
func (n Namer) PlainType(t *types.Type) string {
	if t.OID < catalog.FirstUserOID && n.View.Object(t.OID) == nil {
		return t.String()
	}
	return n.Type(t, types.NoTypmod)
}

// Constant prints a value, and reports whether the text has its type without a cast.
func Constant(env *types.Env, t *types.Type, value types.Value) (text string, typed bool) {
	text = t.Text(env, value)
	switch unsigned := text != "" && text[0] >= '0' && text[0] <= '9'; {
	case t == types.Bool:
		return strconv.FormatBool(value.Bool()), true
	case unsigned && (t == types.Int4 || t == types.Numeric && strings.Contains(text, ".")):
		return text, true
	}
	return Literal(text), t == types.Unknown
}
