package builtin

import (
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// CastContext is where a cast is wanted, or the least context that allows it.
type CastContext uint8

// The contexts, each allowing more than the one before.
const (
	Implicit CastContext = iota
	Assignment
	Explicit
)

// Converter changes the type of a value that is not NULL.
type Converter func(env *types.Env, v types.Value) (types.Value, error)

// Cast is a way from one type to another.
type Cast struct {
	From, To   *types.Type
	Context    CastContext
	Volatility Volatility
	// Convert is nil if the value stays as it is.
	Convert Converter
	// Sized replaces Convert where the target's modifier decides the result, and does not just limit it.
	Sized func(typmod int32) Converter
	// Proc is Convert as a function.
	Proc *Func
}

// CanCast reports whether Cast would succeed.
func (r *Registry) CanCast(from, to *types.Type, context CastContext) bool {
	_, ok := r.Cast(from, to, types.NoTypmod, context)
	return ok
}

// Cast finds the way from one type to another with a modifier. It goes through domains, arrays,
// records and text as PostgreSQL does. If to is a domain, the caller checks its constraints.
func (r *Registry) Cast(from, to *types.Type, typmod int32, context CastContext) (Cast, bool) {
	if from.Domain != nil && from.Is(to) {
		return Cast{From: from, To: to, Volatility: Immutable}, true
	}
	base, typmod := to.Base(), to.BaseTypmod(typmod)
	c, ok := r.path(from.Base(), base, typmod, context)
	if !ok || c.Context > context {
		return Cast{}, false
	}
	c.From, c.To = from, to
	if c.Sized != nil {
		c.Convert = c.Sized(typmod)
	} else if typmod >= 0 {
		c.Convert = chain(c.Convert, func(_ *types.Env, v types.Value) (types.Value, error) {
			return base.Fit(v, typmod, context == Explicit)
		})
	}
	return c, true
}

func chain(first, second Converter) Converter {
	if first == nil {
		return second
	}
	return func(env *types.Env, v types.Value) (types.Value, error) {
		v, err := first(env, v)
		if err != nil || v.IsNull() {
			return v, err
		}
		return second(env, v)
	}
}

func (r *Registry) path(from, to *types.Type, typmod int32, context CastContext) (Cast, bool) {
	if from.Is(to) || from.IsRow() && to.Is(types.Record) || from.Elem != nil && from.Elem.IsRow() && to.Is(types.Record.Array) {
		return Cast{Volatility: Immutable}, true
	}
	if c := r.castsByTypes[[2]types.OID{declaredAs(from), declaredAs(to)}]; c != nil {
		return *c, true
	}
	viaText := Cast{Volatility: max(textVolatility(from), textVolatility(to))}
	viaText.Convert = func(env *types.Env, v types.Value) (types.Value, error) {
		return to.Parse(env, from.Text(env, v), types.NoTypmod)
	}
	switch {
	case from.Is(types.Unknown):
		if to.Is(types.Interval) {
			// The fields of the modifier say what a bare number means.
			viaText.Sized = func(typmod int32) Converter {
				return func(env *types.Env, v types.Value) (types.Value, error) { return to.Parse(env, v.Text(), typmod) }
			}
		}
		return viaText, true
	case to.Range != nil && to.Range.Is(from):
		return Cast{Context: Explicit, Volatility: Immutable, Convert: func(_ *types.Env, v types.Value) (types.Value, error) {
			return from.Union([]types.Value{v}), nil
		}}, true
	case from.Is(types.Record) && to.Kind == types.KindComposite:
		return Cast{Volatility: Stable, Convert: r.recordCast(to, context)}, true
	case from.Elem != nil && to.Elem != nil && to.Elem.Array.Is(to):
		return r.arrayCast(from.Elem, to.Elem, typmod, context)
	case to.Category == types.CategoryString:
		viaText.Context = Assignment
		return viaText, true
	case from.Category == types.CategoryString:
		viaText.Context = Explicit
		return viaText, true
	}
	return Cast{}, false
}

// textVolatility says whether the text form of t can depend on the session or the catalog.
func textVolatility(t *types.Type) Volatility {
	switch t {
	case types.Unknown, types.Bool, types.Int2, types.Int4, types.Int8, types.Float4, types.Float8, types.Numeric,
		types.Text, types.Varchar, types.BPChar, types.Name, types.Char, types.Bytea, types.Bit, types.Varbit,
		types.UUID, types.JSON, types.JSONB, types.JSONPath, types.Inet, types.CIDR, types.Oid,
		types.MACAddr, types.MACAddr8, types.TSVector, types.TSQuery, types.RegConfig, types.RegDictionary:
		return Immutable
	}
	if t.Caseless {
		return Immutable
	}
	return Stable
}

func (r *Registry) arrayCast(from, to *types.Type, typmod int32, context CastContext) (Cast, bool) {
	elem, ok := r.Cast(from, to, typmod, context)
	c := Cast{Context: elem.Context, Volatility: elem.Volatility}
	if elem.Convert != nil || to.Domain != nil {
		c.Sized = func(int32) Converter {
			return func(env *types.Env, v types.Value) (types.Value, error) {
				return v.Array().Map(func(e types.Value) (types.Value, error) { return elem.Apply(env, e) })
			}
		}
	}
	return c, ok
}

// Apply casts v, which may be NULL, and checks the constraints of a target that is a domain.
func (c *Cast) Apply(env *types.Env, v types.Value) (types.Value, error) {
	if c.Convert != nil && !v.IsNull() {
		var err error
		if v, err = c.Convert(env, v); err != nil {
			return types.Null, err
		}
	}
	return v, env.Constrain(c.To, v)
}

// recordCast converts field by field. Only the value knows what fields an anonymous record has.
func (r *Registry) recordCast(to *types.Type, context CastContext) Converter {
	return func(env *types.Env, v types.Value) (types.Value, error) {
		from := v.Record()
		if len(from.Fields) != len(to.Fields) {
			return types.Null, CannotCast(types.Record, to).WithDetail("Input has %d columns, not %d.", len(from.Fields), len(to.Fields))
		}
		fields := make([]types.Value, len(to.Fields))
		for i, f := range to.Fields {
			c, ok := r.Cast(from.Type.Fields[i].Type, f.Type, f.Typmod, max(context, Assignment))
			if !ok {
				return types.Null, CannotCast(types.Record, to).WithDetail("Cannot cast type %s to %s in column %d.", from.Type.Fields[i].Type, f.Type, i+1)
			}
			var err error
			if fields[i], err = c.Apply(env, from.Fields[i]); err != nil {
				return types.Null, err
			}
		}
		return types.NewRecord(to, fields), nil
	}
}

// CannotCast is the error for a cast that does not exist.
func CannotCast(from, to *types.Type) *pgerr.Error {
	return pgerr.New(pgerr.CannotCoerce, "cannot cast type %s to %s", from, to)
}

// CommonType returns the type to which the branches of a construct such as UNION, CASE or ARRAY
// are cast. It is text if all are unknown.
func (r *Registry) CommonType(construct string, inputs []*types.Type) (*types.Type, error) {
	common, same := types.Unknown, true
	for _, t := range inputs {
		same = same && t.Is(inputs[0])
		switch t = t.Base(); {
		case t.Is(types.Unknown) || t.Is(common):
		case common.Is(types.Unknown):
			common = t
		case t.Category != common.Category:
			return nil, pgerr.New(pgerr.DatatypeMismatch, "%s types %s and %s cannot be matched", construct, common, t)
		case !common.Preferred && r.CanCast(common, t, Implicit) && !r.CanCast(t, common, Implicit):
			common = t
		}
	}
	switch {
	case common.Is(types.Unknown):
		return types.Text, nil
	case same:
		return inputs[0], nil
	}
	for _, t := range inputs {
		if !r.CanCast(t, common, Implicit) {
			return nil, pgerr.New(pgerr.CannotCoerce, "%s could not convert type %s to %s", construct, t, common)
		}
	}
	return common, nil
}
