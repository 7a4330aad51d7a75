// Package types defines SQL values and the descriptors that read, print, order and store them.
//
// Invariants:
//   - 1: a Type never changes once it is made. Two are the same type if their OIDs are equal.
//   - 2: keys compare as bytes the way their values do under Compare, and none is a prefix of another.
//   - 3: values that compare equal have the same key and the same hash, on every node.
//   - 4: a value read from bytes may alias them. Clone it to keep it longer than they last.
//   - 5: a domain has its base type's representation, and the integer types share one.
package types

import (
	"strings"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// OID identifies an object of the catalog.
type OID uint32

// Kind is pg_type.typtype.
type Kind byte

// The kinds of type. An array is a base type.
const (
	KindBase       Kind = 'b'
	KindComposite  Kind = 'c'
	KindDomain     Kind = 'd'
	KindEnum       Kind = 'e'
	KindMultirange Kind = 'm'
	KindPseudo     Kind = 'p'
	KindRange      Kind = 'r'
)

// Category is pg_type.typcategory, which steers implicit casts.
type Category byte

// The categories of type.
const (
	CategoryArray     Category = 'A'
	CategoryBoolean   Category = 'B'
	CategoryComposite Category = 'C'
	CategoryDateTime  Category = 'D'
	CategoryEnum      Category = 'E'
	CategoryNetwork   Category = 'I'
	CategoryNumeric   Category = 'N'
	CategoryPseudo    Category = 'P'
	CategoryRange     Category = 'R'
	CategoryString    Category = 'S'
	CategoryTimespan  Category = 'T'
	CategoryUser      Category = 'U'
	CategoryBitString Category = 'V'
	CategoryUnknown   Category = 'X'
	CategoryInternal  Category = 'Z'
)

// NoTypmod is the modifier of a type written without one. Others are encoded as in PostgreSQL.
const NoTypmod int32 = -1

// Type describes one SQL type. Its modifier and collation travel beside it.
type Type struct {
	OID OID
	// Name is pg_type.typname, such as int4. String gives the name for messages.
	Name      string
	Kind      Kind
	Category  Category
	Preferred bool
	// Caseless marks the type citext.
	Caseless bool
	// Len is pg_type.typlen: -1 for a varying length.
	Len int16
	// Collation is the type's default, and nil if it is not collatable.
	Collation *Collation

	// Elem is an array's element type, and Array the type of arrays of this one. Either may be nil.
	Elem, Array *Type
	// Subtype is the type of a range's bounds. Range and Multirange link those two types.
	Subtype, Range, Multirange *Type
	// Domain, Fields and Labels are set for domains, composites and enums.
	Domain *Domain
	Fields []Field
	Labels []Label

	sqlName string
	// next and boundOrder are for ranges.
	next       successor
	boundOrder *Collation
	codec
}

// codec is what a type does with values that are not NULL.
type codec struct {
	layout layout

	parse   func(env *Env, t *Type, s string) (Value, error)
	format  func(env *Env, t *Type, dst []byte, v Value) []byte
	receive func(env *Env, t *Type, b []byte) (Value, error)
	send    func(env *Env, t *Type, dst []byte, v Value) []byte

	// store and load are for layoutCustom.
	store func(t *Type, dst []byte, v Value) []byte
	load  func(t *Type, b []byte) (Value, error)

	// compare and key override the layout's order. Keys need not be prefix-free.
	compare   func(t *Type, a, b Value, c *Collation) int
	key       func(t *Type, dst []byte, v Value, c *Collation) []byte
	unordered bool

	modifier *modifier
}

// layout is a way of storing and ordering values that several types share.
type layout uint8

const (
	layoutCustom layout = iota
	layoutInt
	layoutBytes
	layoutPair
)

// modifier is how a type treats the numbers in parentheses after its name.
type modifier struct {
	// parse is set where the modifier changes what the text means.
	parse  func(env *Env, s string, typmod int32) (Value, error)
	encode func(t *Type, args []int32) (int32, error)
	name   func(t *Type, typmod int32) string
	fit    func(t *Type, v Value, typmod int32, explicit bool) (Value, error)
}

// String returns the type's name as PostgreSQL's messages give it, such as integer.
func (t *Type) String() string {
	if t.sqlName != "" {
		return t.sqlName
	}
	return t.Name
}

// Format returns the type's name with a modifier, as format_type does.
func (t *Type) Format(typmod int32) string {
	switch {
	case t.Elem != nil && t.Elem.Array == t:
		return t.Elem.Format(typmod) + "[]"
	case typmod >= 0 && t.modifier != nil:
		return t.modifier.name(t, typmod)
	}
	return t.String()
}

// Is reports whether t and other are the same type.
func (t *Type) Is(other *Type) bool { return t.OID == other.OID }

// Base returns the type under any domains.
func (t *Type) Base() *Type {
	for t.Domain != nil {
		t = t.Domain.Base
	}
	return t
}

// Typmod encodes the numbers written after the type's name, as the parser gives them.
func (t *Type) Typmod(args []int32) (int32, error) {
	switch {
	case len(args) == 0:
		return NoTypmod, nil
	case t.Elem != nil:
		return t.Elem.Typmod(args)
	case t.modifier == nil:
		return 0, pgerr.New(pgerr.SyntaxError, "type modifier is not allowed for type %q", t.Name)
	}
	return t.modifier.encode(t, args)
}

// Fit makes v obey a modifier by rounding, padding or cutting it. Only an explicit cast may lose
// characters. NULL stays NULL.
func (t *Type) Fit(v Value, typmod int32, explicit bool) (Value, error) {
	switch {
	case typmod < 0 || v.IsNull():
		return v, nil
	case t.Elem != nil:
		return v.Array().Map(func(e Value) (Value, error) { return t.Elem.Fit(e, typmod, explicit) })
	case t.modifier == nil:
		return v, nil
	}
	return t.modifier.fit(t, v, typmod, explicit)
}

// Parse reads a value's text form, which must be valid by CheckText, and fits it to typmod.
// It checks a domain's constraints through env.
func (t *Type) Parse(env *Env, s string, typmod int32) (v Value, err error) {
	if typmod >= 0 && t.modifier != nil && t.modifier.parse != nil {
		v, err = t.modifier.parse(env, s, typmod)
	} else {
		v, err = t.parse(env, t, s)
	}
	if err != nil {
		return Null, err
	}
	return t.Fit(v, typmod, false)
}

// AppendText appends the text form of v, which is not NULL.
func (t *Type) AppendText(env *Env, dst []byte, v Value) []byte { return t.format(env, t, dst, v) }

// Text returns the text form of v, which is not NULL.
func (t *Type) Text(env *Env, v Value) string { return NewBytes(t.format(env, t, nil, v)).Text() }

// ParseBinary reads a value's binary form in the protocol, and fits it to typmod.
func (t *Type) ParseBinary(env *Env, b []byte, typmod int32) (Value, error) {
	if t.Len > 0 && int(t.Len) != len(b) && t.layout != layoutBytes {
		return Null, errBinary
	}
	v, err := t.receive(env, t, b)
	if err != nil {
		return Null, err
	}
	return t.Fit(v, typmod, false)
}

// AppendBinary appends the protocol's binary form of v, which is not NULL.
func (t *Type) AppendBinary(env *Env, dst []byte, v Value) []byte { return t.send(env, t, dst, v) }

// CheckText refuses bytes from a client that are not UTF-8, or that hold a zero.
func CheckText(s string) error {
	if utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 {
		return nil
	}
	for i := 0; ; {
		r, n := utf8.DecodeRuneInString(s[i:])
		if r == 0 || r == utf8.RuneError && n == 1 {
			return pgerr.New(pgerr.CharacterNotInRepertoire, `invalid byte sequence for encoding "UTF8": 0x%02x`, s[i])
		}
		i += n
	}
}

var errBinary = pgerr.New(pgerr.InvalidBinaryRepresentation, "incorrect binary data format")

func syntaxError(t *Type, s string) error {
	return pgerr.New(pgerr.InvalidTextRepresentation, `invalid input syntax for type %s: "%s"`, t, s)
}

const spaces = " \t\n\r\v\f"

func isSpace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }

func trimSpace(s string) string {
	if s != "" && s[0] > ' ' && s[len(s)-1] > ' ' {
		return s
	}
	return strings.Trim(s, spaces)
}
