package types

import "github.com/spandreldb/spandrel/sql/pgerr"

// Identity names a type that a user defines.
type Identity struct {
	// ArrayOID is for the array type that comes with it, or zero for none.
	OID, ArrayOID OID
	Name          string
}

// Domain is a base type with constraints. Expressions are SQL text, which the binder compiles.
type Domain struct {
	Base    *Type
	Typmod  int32
	NotNull bool
	Default string
	Checks  []Check
}

// Check is a named condition on VALUE.
type Check struct{ Name, Expr string }

// Field is an attribute of a composite type.
type Field struct {
	Name      string
	Type      *Type
	Typmod    int32
	Collation *Collation
	// ID tells fields apart in stored values, so that others can be added and dropped.
	// Zero stands for the field's position, counted from 1.
	ID uint32
}

// Label is one value of an enum. Key is what is stored and compared, and never changes.
type Label struct {
	Name, Key string
	// Pending says that the label has been added to a committed type, and is not committed itself.
	Pending bool
}

// Value returns the value of a label of t.
func (l Label) Value(t *Type) (Value, error) {
	if l.Pending {
		return Null, pgerr.New(pgerr.UnsafeNewEnumValueUsage, `unsafe use of new value "%s" of enum type %s`, l.Name, t).
			WithHint("New enum values must be committed before they can be used.")
	}
	return NewText(l.Key), nil
}

func (id Identity) complete(t Type) *Type {
	t.OID, t.Name = id.OID, id.Name
	return t.withArray(id.ArrayOID)
}

func (t *Type) withArray(oid OID) *Type {
	if oid != 0 {
		t.Array = &Type{
			OID: oid, Name: "_" + t.Name, sqlName: t.String() + "[]", Kind: KindBase, Category: CategoryArray,
			Len: -1, Collation: t.Collation, Elem: t, codec: arrayCodec,
		}
		if t.Kind == KindPseudo && t.Len == -1 {
			t.Array.Kind, t.Array.Category = KindPseudo, CategoryPseudo
		}
	}
	return t
}

// NewDomain makes a domain. A nil collation keeps that of the base type.
func NewDomain(id Identity, d Domain, collation *Collation) *Type {
	base := d.Base
	if collation == nil {
		collation = base.Collation
	}
	c := codec{layout: base.layout}
	c.parse = func(env *Env, t *Type, s string) (Value, error) {
		v, err := base.Base().Parse(env, s, t.BaseTypmod(NoTypmod))
		if err != nil {
			return Null, err
		}
		return v, env.Constrain(t, v)
	}
	c.receive = func(env *Env, t *Type, b []byte) (Value, error) {
		v, err := base.Base().ParseBinary(env, b, t.BaseTypmod(NoTypmod))
		if err != nil {
			return Null, err
		}
		return v, env.Constrain(t, v)
	}
	c.format = func(env *Env, _ *Type, dst []byte, v Value) []byte { return base.AppendText(env, dst, v) }
	c.send = func(env *Env, _ *Type, dst []byte, v Value) []byte { return base.AppendBinary(env, dst, v) }
	c.store = func(_ *Type, dst []byte, v Value) []byte { return base.AppendStored(dst, v) }
	c.load = func(_ *Type, b []byte) (Value, error) { return base.Load(b) }
	if base.key != nil {
		c.compare = func(_ *Type, a, b Value, c *Collation) int { return base.Compare(a, b, c) }
		c.key = func(_ *Type, dst []byte, v Value, c *Collation) []byte { return base.key(base, dst, v, c) }
	}
	return id.complete(Type{Kind: KindDomain, Category: base.Category, Len: base.Len, Collation: collation, Domain: &d, codec: c})
}

// BaseTypmod returns the modifier that applies to t.Base(): a domain's own, or else typmod.
func (t *Type) BaseTypmod(typmod int32) int32 {
	for ; t.Domain != nil; t = t.Domain.Base {
		typmod = t.Domain.Typmod
	}
	return typmod
}

// NewComposite makes a composite type, such as a table's row type.
func NewComposite(id Identity, fields []Field) *Type {
	return id.complete(Type{Kind: KindComposite, Category: CategoryComposite, Len: -1, Fields: append([]Field{}, fields...), codec: recordCodec})
}

// RecordOf returns the type record, with knowledge of its fields.
func RecordOf(fields []Field) *Type {
	t := *Record
	t.Fields = append([]Field{}, fields...)
	return t.withArray(Record.Array.OID)
}

// NewEnum makes an enum from labels in the order of their keys.
func NewEnum(id Identity, labels []Label) *Type {
	return id.complete(Type{Kind: KindEnum, Category: CategoryEnum, Len: 4, Labels: labels, codec: enumCodec})
}

// LabelKeyBetween returns the key for a new label of an enum. An empty key stands for that end of the list.
func LabelKeyBetween(before, after string) string {
	// Keys are base-256 fractions with no trailing zero, so another always fits between two.
	var key []byte
	for i := 0; ; i++ {
		low, high := 0, 256
		if i < len(before) {
			low = int(before[i])
		}
		if i < len(after) {
			high = int(after[i])
		}
		if high-low > 1 {
			return string(append(key, byte(low+min(2, (high-low)/2))))
		}
		if key = append(key, byte(low)); high > low {
			after = ""
		}
	}
}

// Map returns the array of the same shape whose elements are f of a's, NULLs included.
func (a *Array) Map(f func(Value) (Value, error)) (Value, error) {
	elems := make([]Value, len(a.Elems))
	for i, e := range a.Elems {
		var err error
		if elems[i], err = f(e); err != nil {
			return Null, err
		}
	}
	return NewArray(&Array{Dims: a.Dims, Elems: elems}), nil
}
