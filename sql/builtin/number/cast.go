package number

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

func declareCasts(t *builtin.Table) {
	cast := func(from, to *types.Type, context builtin.CastContext, convert builtin.Converter) {
		t.Cast(builtin.Cast{From: from, To: to, Context: context, Convert: convert})
	}
	// A cast up this list is implicit.
	tower := []*types.Type{types.Int2, types.Int4, types.Int8, types.Numeric, types.Float4, types.Float8}
	for i, from := range tower {
		for _, to := range tower[:i] {
			cast(from, to, builtin.Assignment, converter(from, to))
		}
		for _, to := range tower[i+1:] {
			cast(from, to, builtin.Implicit, converter(from, to))
		}
	}
	cast(types.Int4, types.Bool, builtin.Explicit, func(_ *types.Env, v value) (value, error) { return types.NewBool(v.Int() != 0), nil })
	cast(types.Bool, types.Int4, builtin.Explicit, unchanged)

	for _, from := range integers[1:] {
		cast(from, types.Money, builtin.Assignment, func(_ *types.Env, v value) (value, error) {
			cents, ok := product(v.Int(), 100)
			return narrow(types.Int8, cents, ok)
		})
	}
	cast(types.Numeric, types.Money, builtin.Assignment, func(_ *types.Env, v value) (value, error) {
		return roundDecimal(types.Int8, v.Numeric().Shift(2))
	})
	cast(types.Money, types.Numeric, builtin.Assignment, func(_ *types.Env, v value) (value, error) {
		return types.NewNumeric(numeric.New(v.Int(), 2)), nil
	})

	for _, oid := range []*types.Type{
		types.Oid, types.RegProc, types.RegProcedure, types.RegOper, types.RegOperator, types.RegClass, types.RegType,
		types.RegNamespace, types.RegRole, types.RegCollation, types.RegConfig, types.RegDictionary,
	} {
		cast(types.Int2, oid, builtin.Implicit, wrapOID)
		cast(types.Int4, oid, builtin.Implicit, wrapOID)
		cast(types.Int8, oid, builtin.Implicit, checkOID)
		cast(oid, types.Int4, builtin.Assignment, func(_ *types.Env, v value) (value, error) { return types.NewInt(int64(int32(v.Int()))), nil })
		cast(oid, types.Int8, builtin.Assignment, unchanged)
		if oid != types.Oid {
			cast(oid, types.Oid, builtin.Implicit, nil)
			cast(types.Oid, oid, builtin.Implicit, nil)
		}
	}
	for _, pair := range [][2]*types.Type{{types.RegProc, types.RegProcedure}, {types.RegOper, types.RegOperator}} {
		cast(pair[0], pair[1], builtin.Implicit, nil)
		cast(pair[1], pair[0], builtin.Implicit, nil)
	}
	for _, from := range []*types.Type{types.Text, types.Varchar} {
		t.Cast(builtin.Cast{From: from, To: types.RegClass, Volatility: builtin.Stable, Convert: func(env *types.Env, v value) (value, error) {
			return types.RegClass.Parse(env, v.Text(), types.NoTypmod)
		}})
	}
}

func unchanged(_ *types.Env, v value) (value, error) { return v, nil }

func wrapOID(_ *types.Env, v value) (value, error) { return types.NewOID(types.OID(v.Int())), nil }

func checkOID(_ *types.Env, v value) (value, error) {
	if uint64(v.Int()) > math.MaxUint32 {
		return types.Null, pgerr.New(pgerr.NumericValueOutOfRange, "OID out of range")
	}
	return v, nil
}

func converter(from, to *types.Type) builtin.Converter {
	fromFloat, toFloat := from == types.Float4 || from == types.Float8, to == types.Float4 || to == types.Float8
	switch {
	case fromFloat == toFloat && from != types.Numeric && from.Len < to.Len:
		return nil
	case fromFloat && toFloat:
		return func(_ *types.Env, v value) (value, error) {
			return float(to, v.Float(), isInf(v.Float()), v.Float() == 0)
		}
	case fromFloat && to == types.Numeric:
		digits := 15
		if from == types.Float4 {
			digits = 6
		}
		return func(_ *types.Env, v value) (value, error) {
			return types.NewNumeric(numeric.FromFloat(v.Float(), digits)), nil
		}
	case fromFloat:
		return func(_ *types.Env, v value) (value, error) { return roundFloat(to, v.Float()) }
	case from == types.Numeric && toFloat:
		return func(env *types.Env, v value) (value, error) {
			if d := v.Numeric(); to == types.Float8 && d.Big == nil && d.Scale < 300 {
				return types.NewFloat(d.Float()), nil
			}
			return to.Parse(env, v.Numeric().String(), types.NoTypmod)
		}
	case from == types.Numeric:
		return func(_ *types.Env, v value) (value, error) { return roundDecimal(to, v.Numeric()) }
	case to == types.Float4:
		return func(_ *types.Env, v value) (value, error) { return types.NewFloat(float64(float32(v.Int()))), nil }
	case to == types.Float8:
		return func(_ *types.Env, v value) (value, error) { return types.NewFloat(float64(v.Int())), nil }
	case to == types.Numeric:
		return func(_ *types.Env, v value) (value, error) { return types.NewNumeric(numeric.FromInt(v.Int())), nil }
	}
	return func(_ *types.Env, v value) (value, error) { return narrow(to, v.Int(), true) }
}

func roundDecimal(t *types.Type, d decimal) (value, error) {
	if d.Form != numeric.Finite {
		return types.Null, pgerr.New(pgerr.FeatureNotSupported, "cannot convert %s to %s", d, t)
	}
	i, ok := d.Int64()
	return narrow(t, i, ok)
}
