package builtin

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/types"
)

// generic reports whether f is declared for types.Citext. It then exists only for a call that has such an argument.
func (f *Func) generic() bool {
	return slices.Contains(f.Args, types.Citext) || f.Result == types.Citext
}

// Citext returns the type citext if f has a parameter of that type, and else nil.
func (f *Func) Citext() *types.Type {
	if i := slices.IndexFunc(f.Args, func(t *types.Type) bool { return t.Caseless }); i >= 0 {
		return f.Args[i]
	}
	return nil
}

func (c *Cast) generic() bool { return c.From == types.Citext || c.To == types.Citext }

// instance returns f as it applies to some arguments, or nil if it does not.
func (f *Func) instance(args []*types.Type) *Func {
	if !f.generic() {
		return f
	}
	i := slices.IndexFunc(args, func(t *types.Type) bool { return t.Base().Caseless })
	if i < 0 {
		return nil
	}
	own := *f
	own.Args = slices.Clone(f.Args)
	for p, t := range own.Args {
		if t == types.Citext {
			own.Args[p] = args[i].Base()
		}
	}
	if own.Result == types.Citext {
		own.Result = args[i].Base()
	}
	return &own
}

// declaredAs returns the OID under which the casts of t are declared.
func declaredAs(t *types.Type) types.OID {
	if t.Caseless {
		return types.Citext.OID
	}
	return t.OID
}
