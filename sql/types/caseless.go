package types

import "strings"

// Citext stands for the type of the extension citext in the signatures of functions. Each database
// that installs the extension has a type of its own for it, from NewCitext.
var Citext = NewCitext(Identity{OID: 9999, Name: "citext"})

// NewCitext makes a type of text whose comparisons ignore case.
func NewCitext(id Identity) *Type {
	c := textCodec
	c.compare = func(_ *Type, a, b Value, c *Collation) int {
		return c.Compare(strings.ToLower(a.Text()), strings.ToLower(b.Text()))
	}
	c.key = func(_ *Type, dst []byte, v Value, c *Collation) []byte {
		return c.appendKey(dst, strings.ToLower(v.Text()))
	}
	return id.complete(Type{Kind: KindBase, Category: CategoryString, Len: -1, Collation: DefaultCollation, Caseless: true, codec: c})
}
