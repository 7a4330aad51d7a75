package sql

import (
	"hash/maphash"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/types"
)

// A family is the simple queries of one shape. A literal becomes a parameter once it has been seen to vary,
// so those that never do can still match an index's expression or predicate.
type family struct {
	literals []literal
	// pinned lists the literals that stay in the latest statement, and so tell it from the others.
	pinned []int
	// only is that statement, if there are none.
	only *cacheEntry
}

type literal struct {
	first  uint64 // the hash of its first value
	varies bool
	unfit  bool // it failed as a parameter
}

var literalSeed = maphash.MakeSeed()

// lifted returns a statement for text, whose shape has just been taken.
func (c *planCache) lifted(text string) (*cacheEntry, error) {
	var f *family
	if head := c.entries[string(c.shape.Key)]; head != nil {
		if f = head.family; f.only != nil {
			return f.only, nil
		}
		if entry := c.entries[string(c.pinnedKey(f))]; entry != nil {
			return entry, nil
		}
	}
	parsed, err := parseOne(text)
	if err != nil {
		return nil, err
	}
	entry := &cacheEntry{statement: simpleStatement(parsed), family: f}
	if f == nil {
		f = newFamily(c.shape.Literals)
		entry.family = f
		c.put(c.shape.Key, &cacheEntry{family: f})
	} else if entry.statement.class == classQuery {
		entry.parameterize(&c.shape, text)
	}
	if f.pinAllBut(entry.slots); len(f.pinned) == 0 {
		f.only = entry
	} else {
		c.put(c.pinnedKey(f), entry)
	}
	return entry, nil
}

// split returns the parts of a short query of several statements, if each can be cached. So none has a syntax error.
func (c *planCache) split(text string) []parse.Statement {
	const mostParts = 32
	if len(text) > maxCachedStatement {
		return nil
	}
	parts := parse.Split(text)
	if len(parts) > mostParts {
		return nil
	}
	for _, part := range parts {
		if !c.shape.Lift(part.Text) {
			return nil
		}
		if _, err := c.lifted(part.Text); err != nil {
			return nil
		}
	}
	return parts
}

func newFamily(values []string) *family {
	f := &family{literals: make([]literal, len(values))}
	for i, value := range values {
		f.literals[i].first = maphash.String(literalSeed, value)
	}
	return f
}

var classTypes = map[parse.Class]*types.Type{parse.Int4: types.Int4, parse.Int8: types.Int8, parse.Numeric: types.Numeric}

// longList is the fewest literals of a shape whose lists are lifted whole, rather than parsed anew for each item that proves to vary.
const longList = 16

func (entry *cacheEntry) parameterize(shape *parse.Shape, text string) {
	literals, options := entry.family.literals, &entry.statement.options
	for i, value := range shape.Literals {
		literals[i].varies = literals[i].varies || literals[i].first != maphash.String(literalSeed, value)
	}
	entry.slots = shape.Parameterize(text, entry.statement.Node, func(i int, listed bool) bool {
		return (literals[i].varies || listed && len(literals) >= longList) && !literals[i].unfit
	})
	for _, slot := range entry.slots {
		options.Params = append(options.Params, classTypes[slot.Class])
	}
	options.Literals = len(entry.slots) > 0
}

func (f *family) pinAllBut(slots []parse.Slot) {
	lifted := make([]bool, len(f.literals))
	for _, slot := range slots {
		lifted[slot.Literal] = true
	}
	f.pinned, f.only = f.pinned[:0], nil
	for i := range lifted {
		if !lifted[i] {
			f.pinned = append(f.pinned, i)
		}
	}
}

// pinnedKey extends the shape's key with the literals that stay in a family's statements, and says which they are.
func (c *planCache) pinnedKey(f *family) []byte {
	c.key = append(c.key[:0], c.shape.Key...)
	for _, i := range f.pinned {
		c.key = append(append(c.key, 0, 0, byte(i>>8), byte(i)), c.shape.Literals[i]...)
	}
	return c.key
}

// retire keeps the entry from being found again, and the likely causes of its failure from being lifted again.
func (entry *cacheEntry) retire() {
	var suspects []parse.Slot
	for i, slot := range entry.slots {
		if plan := entry.statement.plan; plan == nil && slot.Loose || plan != nil && !readsAsLiteral(plan.Params[i]) {
			suspects = append(suspects, slot)
		}
	}
	if suspects == nil {
		suspects = entry.slots
	}
	for _, slot := range suspects {
		entry.family.literals[slot.Literal].unfit = true
	}
	entry.family.pinAllBut(nil)
}

// readsAsLiteral is false of an interval, where the modifier of a column decides what a bare number means,
// and of the types such as regclass, which are read from the catalog while a statement is bound.
func readsAsLiteral(t *types.Type) bool {
	if t = t.Base(); t.Elem != nil {
		t = t.Elem.Base()
	}
	return t != types.Interval && !namesAnObject(t)
}

func namesAnObject(t *types.Type) bool {
	return t.Category == types.CategoryNumeric && t.OID > types.Numeric.OID
}
