package builtin

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// shape is how a polymorphic type relates to the element type of its family.
type shape uint8

const (
	shapeElement shape = iota
	shapeNonArray
	shapeEnum
	shapeArray
	shapeRange
	shapeMultirange
)

// The families of polymorphic type: in one the element types are equal, in the other castable.
const (
	familySame = iota
	familyCompatible
)

var polymorphs = map[*types.Type]struct {
	family int
	shape  shape
}{
	types.AnyElement:              {familySame, shapeElement},
	types.AnyNonArray:             {familySame, shapeNonArray},
	types.AnyEnum:                 {familySame, shapeEnum},
	types.AnyArray:                {familySame, shapeArray},
	types.AnyRange:                {familySame, shapeRange},
	types.AnyMultirange:           {familySame, shapeMultirange},
	types.AnyCompatible:           {familyCompatible, shapeElement},
	types.AnyCompatibleNonArray:   {familyCompatible, shapeNonArray},
	types.AnyCompatibleArray:      {familyCompatible, shapeArray},
	types.AnyCompatibleRange:      {familyCompatible, shapeRange},
	types.AnyCompatibleMultirange: {familyCompatible, shapeMultirange},
}

// IsPolymorphic reports whether t stands for a type that a call's arguments decide.
func IsPolymorphic(t *types.Type) bool {
	if t.Kind != types.KindPseudo {
		return false
	}
	_, ok := polymorphs[t]
	return ok
}

// Fits reports whether a polymorphic type can stand for t.
func (r *Registry) Fits(t, polymorphic *types.Type) bool {
	_, ok := r.unify([]*types.Type{polymorphic}, []*types.Type{t})
	return ok
}

// binding is what the arguments of a call say about each family. Any field may be nil.
type binding [2]struct{ elem, array, rng *types.Type }

// unify reports whether the arguments give the polymorphic parameters consistent types.
func (r *Registry) unify(declared, args []*types.Type) (b binding, ok bool) {
	var elems [2][]*types.Type
	for i, t := range declared {
		if !IsPolymorphic(t) {
			continue
		}
		p, elem := polymorphs[t], args[i]
		family := &b[p.family]
		switch base := elem.Base(); {
		case elem.Is(types.Unknown):
			if p.family == familySame {
				continue
			}
		case p.shape == shapeArray:
			family.array, elem = base, base.Elem
		case p.shape >= shapeRange:
			if p.shape == shapeMultirange {
				base = base.Range
			}
			if base == nil || family.rng != nil && !family.rng.Is(base) {
				return b, false
			}
			family.rng, elem = base, base.Subtype
		}
		if elem == nil {
			return b, false
		}
		elems[p.family] = append(elems[p.family], elem)
	}
	if same := slices.CompactFunc(elems[familySame], (*types.Type).Is); len(same) > 1 {
		return b, false
	} else if len(same) == 1 {
		b[familySame].elem = same[0]
	}
	if family := &b[familyCompatible]; elems[familyCompatible] != nil {
		common, err := r.CommonType("argument", elems[familyCompatible])
		if err != nil || family.rng != nil && !family.rng.Subtype.Is(common) {
			return b, false
		}
		family.elem, family.array = common, nil
	}
	return b, !slices.ContainsFunc(declared, b.violates)
}

func (b *binding) violates(t *types.Type) bool {
	p := polymorphs[t]
	elem := b[p.family].elem
	return p.shape == shapeNonArray && elem != nil && elem.Base().Elem != nil ||
		p.shape == shapeEnum && (elem == nil || elem.Kind != types.KindEnum)
}

// resolve returns the type that t stands for, which is t unless it is polymorphic.
func (b *binding) resolve(t *types.Type) (*types.Type, error) {
	if !IsPolymorphic(t) {
		return t, nil
	}
	p := polymorphs[t]
	switch family := b[p.family]; {
	case family.elem == nil, p.shape >= shapeRange && family.rng == nil:
		return nil, pgerr.New(pgerr.DatatypeMismatch, "could not determine polymorphic type because input has type unknown")
	case p.shape == shapeArray && family.array != nil:
		return family.array, nil
	case p.shape == shapeArray:
		return ArrayOf(family.elem)
	case p.shape == shapeRange:
		return family.rng, nil
	case p.shape == shapeMultirange && family.rng.Multirange == nil:
		return nil, pgerr.Unsupported("a multirange of type %s", family.rng)
	case p.shape == shapeMultirange:
		return family.rng.Multirange, nil
	default:
		return family.elem, nil
	}
}

// ArrayOf returns the type of arrays of t, or PostgreSQL's error if there is none.
func ArrayOf(t *types.Type) (*types.Type, error) {
	if t.Array == nil {
		return nil, pgerr.New(pgerr.UndefinedObject, "could not find array type for data type %s", t)
	}
	return t.Array, nil
}
