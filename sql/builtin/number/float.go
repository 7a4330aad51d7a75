package number

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/number/libm"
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
		return types.NewFloat(libm.Atan2(a[0].Float(), a[1].Float())), nil
	})
	t.Func("atan2d(float8, float8) float8", func(_ *call, a []value) (value, error) {
		return types.NewFloat(inDegrees(libm.Atan2(a[0].Float(), a[1].Float()))), nil
	})
	t.Func("width_bucket(float8, float8, float8, int4) int4", floatBucket)
}

func floatBucket(_ *call, a []value) (value, error) {
	x, from, to, count := a[0].Float(), a[1].Float(), a[2].Float(), a[3].Int()
	v, err := widthBucket(numeric.FromFloat(x, -1), numeric.FromFloat(from, -1), numeric.FromFloat(to, -1), count)
	if err != nil || v.Int() < 1 || v.Int() > count {
		return v, err
	} else if isInf(to - from) {
		x, from, to = x/2, from/2, to/2
	}
	// Within the bounds, the rounding of floats decides.
	return types.NewInt(min(int64(float64(count)*((x-from)/(to-from)))+1, count)), nil
}

var floatFuncs = []struct {
	names string
	eval  builtin.Scalar
}{
	{"ceil ceiling", total(math.Ceil)},
	{"floor", total(math.Floor)},
	{"dround round", total(math.RoundToEven)},
	{"dtrunc trunc", total(math.Trunc)},
	{"sign", total(sign)},
	{"||/ dcbrt cbrt", total(libm.Cbrt)},
	{"|/ dsqrt sqrt", builtin.Unary(squareRoot)},
	{"dexp exp", bounded(libm.Exp, false)},
	{"dlog1 ln", logarithm(libm.Log)},
	{"dlog10 log log10", logarithm(libm.Log10)},
	{"degrees", bounded(func(x float64) float64 { return x / degree }, true)},
	{"radians", total(radians)},
	{"sin", partial(libm.Sin)},
	{"cos", partial(libm.Cos)},
	{"tan", partial(libm.Tan)},
	{"cot", partial(func(x float64) float64 { return 1 / libm.Tan(x) })},
	{"asin", partial(libm.Asin)},
	{"acos", partial(libm.Acos)},
	{"atan", total(libm.Atan)},
	{"sind", partial(sinDegrees)},
	{"cosd", partial(cosDegrees)},
	{"tand", partial(tanDegrees)},
	{"cotd", partial(cotDegrees)},
	{"asind", partial(asinDegrees)},
	{"acosd", partial(acosDegrees)},
	{"atand", total(func(x float64) float64 { return inDegrees(libm.Atan(x)) })},
	{"sinh", total(libm.Sinh)},
	{"cosh", total(libm.Cosh)},
	{"tanh", total(libm.Tanh)},
	{"asinh", total(libm.Asinh)},
	{"acosh", partial(libm.Acosh)},
	{"atanh", partial(libm.Atanh)},
	{"erf", total(libm.Erf)},
	{"erfc", total(libm.Erfc)},
	{"gamma", bounded(libm.Gamma, false)},
	{"lgamma", bounded(libm.LogGamma, true)},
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
	return float(types.Float8, libm.Pow(x, y), infinite, infinite || x == 0)
}
