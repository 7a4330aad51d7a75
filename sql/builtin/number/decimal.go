package number

import (
	"math/big"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

type decimal = numeric.Decimal

func checked(d decimal, err error) (value, error) {
	if err == nil && (d.Big != nil || d.Scale > 1000) {
		d, err = d.Check()
	}
	return types.NewNumeric(d), err
}

func exact1(f func(decimal) decimal) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return checked(f(a[0].Numeric()), nil) }
}

func exact2(f func(d, e decimal) decimal) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return checked(f(a[0].Numeric(), a[1].Numeric()), nil) }
}

func fallible1(f func(decimal) (decimal, error)) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return checked(f(a[0].Numeric())) }
}

func fallible2(f func(d, e decimal) (decimal, error)) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return checked(f(a[0].Numeric(), a[1].Numeric())) }
}

func toScale(f func(decimal, int) decimal) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		if len(a) == 1 {
			return checked(f(a[0].Numeric(), 0), nil)
		}
		return checked(f(a[0].Numeric(), int(a[1].Int())), nil)
	}
}

func scaleOf(d decimal) (value, error) {
	if d.Form != numeric.Finite {
		return types.Null, nil
	}
	return types.NewInt(int64(d.Scale)), nil
}

func declareDecimals(t *builtin.Table) {
	const unary, binary = "(numeric) numeric", "(numeric, numeric) numeric"
	t.Func("+ numeric_add"+binary, exact2(decimal.Add))
	t.Func("- numeric_sub"+binary, exact2(decimal.Sub))
	t.Func("* numeric_mul"+binary, exact2(decimal.Mul))
	t.Func("/ numeric_div"+binary, fallible2(decimal.Div))
	t.Func("% numeric_mod mod"+binary, fallible2(decimal.Mod))
	t.Func("^ numeric_power power pow"+binary, fallible2(decimal.Pow))
	t.Func("div numeric_div_trunc"+binary, fallible2(decimal.Quo))
	t.Func("gcd"+binary, exact2(decimal.GCD))
	t.Func("lcm"+binary, fallible2(leastMultiple))
	t.Func("log numeric_log"+binary, fallible2(func(base, d decimal) (decimal, error) { return d.Log(base) }))
	t.Func("+ numeric_uplus"+unary, builtin.Identity)
	t.Func("- numeric_uminus"+unary, exact1(decimal.Neg))
	t.Func("@ numeric_abs abs"+unary, exact1(decimal.Abs))
	t.Func("ceil ceiling"+unary, exact1(decimal.Ceil))
	t.Func("floor"+unary, exact1(decimal.Floor))
	t.Func("trim_scale"+unary, exact1(decimal.Trim))
	t.Func("numeric_inc"+unary, exact1(numeric.FromInt(1).Add))
	t.Func("sqrt numeric_sqrt"+unary, fallible1(decimal.Sqrt))
	t.Func("exp numeric_exp"+unary, fallible1(decimal.Exp))
	t.Func("ln numeric_ln"+unary, fallible1(decimal.Ln))
	t.Func("log log10"+unary, fallible1(func(d decimal) (decimal, error) { return d.Log(numeric.FromInt(10)) }))
	t.Func("sign"+unary, exact1(func(d decimal) decimal {
		if d.Form == numeric.NaN {
			return d
		}
		return numeric.FromInt(int64(d.Sign()))
	}))
	for _, args := range []string{unary, "(numeric, int4) numeric"} {
		t.Func("round"+args, toScale(decimal.Round))
		t.Func("trunc"+args, toScale(decimal.Trunc))
	}
	t.Func("scale(numeric) int4", func(_ *call, a []value) (value, error) { return scaleOf(a[0].Numeric()) })
	t.Func("min_scale(numeric) int4", func(_ *call, a []value) (value, error) { return scaleOf(a[0].Numeric().Trim()) })
	t.Func("factorial(int8) numeric", builtin.Unary(factorial))
	t.Func("width_bucket(numeric, numeric, numeric, int4) int4", func(_ *call, a []value) (value, error) {
		return widthBucket(a[0].Numeric(), a[1].Numeric(), a[2].Numeric(), a[3].Int())
	})
	t.Set("generate_series(numeric, numeric) setof numeric", decimalSeries)
	t.Set("generate_series(numeric, numeric, numeric) setof numeric", decimalSeries)
}

func leastMultiple(d, e decimal) (decimal, error) {
	divisor := d.GCD(e)
	if divisor.Sign() == 0 {
		return divisor, nil
	}
	q, err := d.Quo(divisor)
	return q.Mul(e).Abs().Round(int(divisor.Scale)), err
}

func factorial(v value) (value, error) {
	switch n := v.Int(); {
	case n < 0:
		return types.Null, pgerr.New(pgerr.NumericValueOutOfRange, "factorial of a negative number is undefined")
	case n > 32177:
		return types.Null, numeric.ErrOverflow
	default:
		return types.NewNumeric(numeric.FromBig(new(big.Int).MulRange(1, n), 0)), nil
	}
}

func widthBucket(x, from, to decimal, count int64) (value, error) {
	var problem string
	direction := to.Cmp(from)
	switch {
	case count <= 0:
		problem = "count must be greater than zero"
	case x.Form == numeric.NaN || from.Form == numeric.NaN || to.Form == numeric.NaN:
		problem = "operand, lower bound, and upper bound cannot be NaN"
	case from.Form != numeric.Finite || to.Form != numeric.Finite:
		problem = "lower and upper bounds must be finite"
	case direction == 0:
		problem = "lower bound cannot equal upper bound"
	case x.Cmp(from) == -direction:
		return types.NewInt(0), nil
	case x.Cmp(to) != -direction:
		return narrow(types.Int4, count+1, true)
	default:
		before, err := x.Sub(from).Mul(numeric.FromInt(count)).Quo(to.Sub(from))
		return types.NewInt(before.Small + 1), err
	}
	return types.Null, pgerr.New(pgerr.InvalidArgumentForWidthBucketFunction, "%s", problem)
}

func decimalSeries(_ *call, a []value) (builtin.Iterator, error) {
	next, stop, step := a[0].Numeric(), a[1].Numeric(), numeric.FromInt(1)
	if len(a) > 2 {
		step = a[2].Numeric()
	}
	switch {
	case next.Form != numeric.Finite || stop.Form != numeric.Finite || step.Form != numeric.Finite:
		return nil, builtin.BadArgument("the start, stop and step of a series cannot be NaN or infinity")
	case step.Sign() == 0:
		return nil, errZeroStep
	}
	return func() (value, bool, error) {
		d := next
		next = next.Add(step)
		return types.NewNumeric(d), d.Cmp(stop) != step.Sign(), nil
	}, nil
}
