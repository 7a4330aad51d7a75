package number

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

var floats = []*types.Type{types.Float4, types.Float8}

// ErrOverflow is for an infinite result from finite floats.
var ErrOverflow = pgerr.New(pgerr.NumericValueOutOfRange, "value out of range: overflow")

var (
	errUnderflow = pgerr.New(pgerr.NumericValueOutOfRange, "value out of range: underflow")
	errDomain    = pgerr.New(pgerr.NumericValueOutOfRange, "input is out of range")
)

func isInf(f float64) bool { return math.IsInf(f, 0) }

// float rounds f to t. The flags say whether the exact result could be infinite, or zero.
func float(t *types.Type, f float64, infinite, zero bool) (value, error) {
	if t.Len == 4 {
		f = float64(float32(f))
	}
	switch {
	case !infinite && isInf(f):
		return types.Null, ErrOverflow
	case !zero && f == 0:
		return types.Null, errUnderflow
	}
	return types.NewFloat(f), nil
}

// AddFloats returns x + y in t.
func AddFloats(t *types.Type, x, y float64) (value, error) {
	return float(t, x+y, isInf(x) || isInf(y), true)
}

func quotient(t *types.Type, x, y float64) (value, error) {
	if y == 0 && !math.IsNaN(x) {
		return types.Null, numeric.ErrDivisionByZero
	}
	return float(t, x/y, isInf(x), x == 0 || isInf(y))
}

// roundFloat converts to an integer type, with halves going to even.
func roundFloat(t *types.Type, f float64) (value, error) {
	f = math.RoundToEven(f)
	return narrow(t, int64(f), f >= math.MinInt64 && f < math.MaxInt64)
}

func declareFloats(t *builtin.Table) {
	for _, left := range floats {
		for _, right := range floats {
			result, name := left, left.Name
			if left != right {
				result, name = types.Float8, name+right.Name[len("float"):]
			}
			args := "(" + left.Name + ", " + right.Name + ") " + result.Name
			t.Func("+ "+name+"pl"+args, func(_ *call, a []value) (value, error) { return AddFloats(result, a[0].Float(), a[1].Float()) })
			t.Func("- "+name+"mi"+args, func(_ *call, a []value) (value, error) { return AddFloats(result, a[0].Float(), -a[1].Float()) })
			t.Func("/ "+name+"div"+args, func(_ *call, a []value) (value, error) { return quotient(result, a[0].Float(), a[1].Float()) })
			t.Func("* "+name+"mul"+args, func(_ *call, a []value) (value, error) {
				x, y := a[0].Float(), a[1].Float()
				return float(result, x*y, isInf(x) || isInf(y), x == 0 || y == 0)
			})
		}
		args := "(" + left.Name + ") " + left.Name
		t.Func("+ "+left.Name+"up"+args, builtin.Identity)
		t.Func("- "+left.Name+"um"+args, total(func(x float64) float64 { return -x }))
		t.Func("@ "+left.Name+"abs abs"+args, total(math.Abs))
	}
	for _, f := range floatFuncs {
		t.Func(f.names+"(float8) float8", f.eval)
	}
	t.Func("pi() float8", func(*call, []value) (value, error) { return types.NewFloat(math.Pi), nil })
	t.Func("^ dpow power pow(float8, float8) float8", power)
	t.Func("atan2(float8, float8) float8", func(_ *call, a []value) (value, error) {
		return types.NewFloat(math.Atan2(a[0].Float(), a[1].Float())), nil
	})
	t.Func("atan2d(float8, float8) float8", func(_ *call, a []value) (value, error) {
		return types.NewFloat(math.Atan2(a[0].Float(), a[1].Float()) / math.Atan(1) * 45), nil
	})
	t.Func("width_bucket(float8, float8, float8, int4) int4", func(_ *call, a []value) (value, error) {
		return widthBucket(numeric.FromFloat(a[0].Float(), -1), numeric.FromFloat(a[1].Float(), -1), numeric.FromFloat(a[2].Float(), -1), a[3].Int())
	})
}

const degree = math.Pi / 180

var floatFuncs = []struct {
	names string
	eval  builtin.Scalar
}{
	{"ceil ceiling", total(math.Ceil)},
	{"floor", total(math.Floor)},
	{"dround round", total(math.RoundToEven)},
	{"dtrunc trunc", total(math.Trunc)},
	{"sign", total(sign)},
	{"||/ dcbrt cbrt", total(math.Cbrt)},
	{"|/ dsqrt sqrt", builtin.Unary(squareRoot)},
	{"dexp exp", bounded(math.Exp, false)},
	{"dlog1 ln", logarithm(ln)},
	{"dlog10 log log10", logarithm(log10)},
	{"degrees", bounded(func(x float64) float64 { return x / degree }, true)},
	{"radians", total(func(x float64) float64 { return x * degree })},
	{"sin", partial(math.Sin)},
	{"cos", partial(math.Cos)},
	{"tan", partial(math.Tan)},
	{"cot", partial(func(x float64) float64 { return 1 / math.Tan(x) })},
	{"asin", partial(math.Asin)},
	{"acos", partial(math.Acos)},
	{"atan", total(math.Atan)},
	{"sind", partial(sinDegrees)},
	{"cosd", partial(cosDegrees)},
	{"tand", partial(func(x float64) float64 { return sinDegrees(x)/cosDegrees(x) + 0 })},
	{"cotd", partial(func(x float64) float64 { return cosDegrees(x)/sinDegrees(x) + 0 })},
	{"asind", partial(asinDegrees)},
	{"acosd", partial(func(x float64) float64 { return 90 - asinDegrees(x) })},
	{"atand", total(func(x float64) float64 { return math.Atan(x) / math.Atan(1) * 45 })},
	{"sinh", total(math.Sinh)},
	{"cosh", total(math.Cosh)},
	{"tanh", total(math.Tanh)},
	{"asinh", total(math.Asinh)},
	{"acosh", partial(math.Acosh)},
	{"atanh", partial(math.Atanh)},
	{"erf", total(math.Erf)},
	{"erfc", total(math.Erfc)},
	{"gamma", bounded(math.Gamma, false)},
	{"lgamma", bounded(logGamma, true)},
}

func total(f func(float64) float64) builtin.Scalar {
	return func(_ *call, a []value) (value, error) { return types.NewFloat(f(a[0].Float())), nil }
}

// partial is for a function that gives NaN outside its domain.
func partial(f func(float64) float64) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		y := f(a[0].Float())
		if math.IsNaN(y) && !math.IsNaN(a[0].Float()) {
			return types.Null, errDomain
		}
		return types.NewFloat(y), nil
	}
}

// bounded is for a function that can overflow, or underflow unless it has zeros.
func bounded(f func(float64) float64, zeros bool) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		x := a[0].Float()
		y := f(x)
		if math.IsNaN(y) && !math.IsNaN(x) {
			return types.Null, ErrOverflow
		}
		return float(types.Float8, y, isInf(x), zeros || isInf(x))
	}
}

func sign(x float64) float64 {
	if x == 0 || math.IsNaN(x) {
		return 0
	}
	return math.Copysign(1, x)
}

func squareRoot(v value) (value, error) {
	if v.Float() < 0 {
		return types.Null, numeric.ErrNegativeRoot
	}
	return types.NewFloat(math.Sqrt(v.Float())), nil
}

// ln splits off the exponent, because math.Log is wrong for subnormal numbers on amd64.
func ln(x float64) float64 {
	if x < 0x1p-1022 {
		return math.Log(x*0x1p64) - 64*math.Ln2
	}
	return math.Log(x)
}

// log10 is exact at the powers of ten, where math.Log10 is not.
func log10(x float64) float64 {
	y := ln(x) / math.Ln10
	if whole := math.Round(y); math.Abs(whole) < 309 && math.Pow10(int(whole)) == x {
		return whole
	}
	return y
}

func logarithm(f func(float64) float64) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		switch x := a[0].Float(); {
		case x == 0:
			return types.Null, numeric.ErrLogOfZero
		case x < 0:
			return types.Null, numeric.ErrLogOfNegative
		default:
			return types.NewFloat(f(x)), nil
		}
	}
}

func power(_ *call, a []value) (value, error) {
	x, y := a[0].Float(), a[1].Float()
	switch {
	case x == 0 && y < 0:
		return types.Null, numeric.ErrZeroToNegative
	case x < 0 && y != math.Floor(y) && !math.IsNaN(y):
		return types.Null, numeric.ErrComplexPower
	}
	infinite := isInf(x) || isInf(y)
	return float(types.Float8, math.Pow(x, y), infinite, infinite || x == 0)
}

// sinDegrees is exact at the multiples of 30 that have exact sines.
func sinDegrees(x float64) float64 {
	x = math.Remainder(x, 360)
	angle := min(math.Abs(x), 180-math.Abs(x))
	switch angle {
	case 0:
		return 0
	case 30:
		return math.Copysign(0.5, x)
	}
	return math.Copysign(math.Sin(angle*degree), x)
}

func cosDegrees(x float64) float64 { return sinDegrees(90 - math.Abs(math.Remainder(x, 360))) }

func asinDegrees(x float64) float64 {
	if math.Abs(x) == 0.5 {
		return 60 * x
	}
	return math.Asin(x) / (math.Pi / 2) * 90
}

func logGamma(x float64) float64 {
	if isInf(x) {
		return math.Inf(1)
	}
	y, _ := math.Lgamma(x)
	return y
}
