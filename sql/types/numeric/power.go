package numeric

import (
	"math"
	"math/big"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// The errors of powers and logarithms, which floats share.
var (
	ErrNegativeRoot   = pgerr.New(pgerr.InvalidArgumentForPowerFunction, "cannot take square root of a negative number")
	ErrZeroToNegative = pgerr.New(pgerr.InvalidArgumentForPowerFunction, "zero raised to a negative power is undefined")
	ErrComplexPower   = pgerr.New(pgerr.InvalidArgumentForPowerFunction, "a negative number raised to a non-integer power yields a complex result")
	ErrLogOfZero      = pgerr.New(pgerr.InvalidArgumentForLogarithm, "cannot take logarithm of zero")
	ErrLogOfNegative  = pgerr.New(pgerr.InvalidArgumentForLogarithm, "cannot take logarithm of a negative number")
)

// maxExponent bounds the argument of the exponential.
const maxExponent = 6000

// Sqrt returns the square root.
func (d Decimal) Sqrt() (Decimal, error) {
	if d.Sign() < 0 {
		return d, ErrNegativeRoot
	}
	weight, _ := d.leading()
	return d.SqrtAt(resultScale(2*weight+1, d, d)), nil
}

// SqrtAt returns the square root of d, which is not negative, rounded to a scale.
func (d Decimal) SqrtAt(scale int) Decimal {
	if d.Form != Finite {
		return d
	}
	root := new(big.Int).Sqrt(d.Shift(2 * (scale + 1)).Trunc(0).Coefficient())
	return FromBig(root, scale+1).Round(scale)
}

// Exp returns e to the power of d.
func (d Decimal) Exp() (Decimal, error) {
	if d.Form == NegativeInfinity {
		return Decimal{}, nil
	} else if d.Form != Finite {
		return d, nil
	}
	x := d.Float()
	if x >= maxExponent {
		return d, ErrOverflow
	}
	magnitude := int(max(x, -maxExponent) * math.Log10E)
	scale := resultScale(magnitude, d, d)
	if x <= -maxExponent {
		return New(0, scale), nil
	}
	return fromBigFloat(exp(d.bigFloat(precision(magnitude+scale))), scale), nil
}

func (d Decimal) checkLog() error {
	switch d.Sign() {
	case 0:
		return ErrLogOfZero
	case -1:
		return ErrLogOfNegative
	}
	return nil
}

// Ln returns the natural logarithm.
func (d Decimal) Ln() (Decimal, error) {
	if err := d.checkLog(); err != nil || d.Form != Finite {
		return d, err
	}
	magnitude := d.lnMagnitude()
	scale := resultScale(magnitude, d, d)
	return fromBigFloat(d.ln(magnitude+scale), scale), nil
}

// Log returns the logarithm of d to a base.
func (d Decimal) Log(base Decimal) (Decimal, error) {
	if d.Form == NaN || base.Form == NaN {
		return nan, nil
	}
	if err := base.checkLog(); err != nil {
		return d, err
	}
	if err := d.checkLog(); err != nil {
		return d, err
	}
	switch {
	case base.Form != Finite:
		return d.Div(base)
	case d.Form != Finite:
		return d, nil
	case base.Cmp(one) == 0:
		return d, ErrDivisionByZero
	}
	magnitude := d.lnMagnitude() - base.lnMagnitude()
	scale := resultScale(magnitude, d, base)
	quotient := d.ln(magnitude + scale)
	return fromBigFloat(quotient.Quo(quotient, base.ln(magnitude+scale)), scale), nil
}

// lnMagnitude estimates the power of ten of the logarithm of a positive d.
func (d Decimal) lnMagnitude() int {
	switch {
	case d.Cmp(one) == 0:
		return 0
	case d.Cmp(New(9, 1)) >= 0 && d.Cmp(New(11, 1)) <= 0:
		return d.Sub(one).magnitude()
	}
	return int(math.Log10(math.Abs(d.log10() * math.Ln10)))
}

// log10 approximates the logarithm of the absolute value of d, which may be beyond any float.
func (d Decimal) log10() float64 {
	magnitude := d.magnitude()
	return math.Log10(d.Abs().Shift(-magnitude).Trunc(17).Float()) + float64(magnitude)
}

// Pow returns d to the power of e.
func (d Decimal) Pow(e Decimal) (Decimal, error) {
	whole := e.Trunc(0).Cmp(e) == 0
	switch {
	case d.Form == NaN && e.Sign() == 0, e.Form == NaN && d.Cmp(one) == 0:
		return one, nil
	case d.Form == NaN || e.Form == NaN:
		return nan, nil
	case d.Sign() == 0 && e.Sign() < 0:
		return d, ErrZeroToNegative
	case d.Sign() < 0 && !whole:
		return d, ErrComplexPower
	}
	var result Decimal
	var err error
	switch n, fits := e.Int64(); {
	case d.Form != Finite || e.Form != Finite:
		if growth := d.Abs().Cmp(one) * e.Sign(); growth == 0 {
			return one, nil
		} else if growth > 0 {
			result = infinity(1)
		}
	case whole && fits && n == int64(int32(n)):
		result, err = d.Abs().powInt(n, e)
	case d.Sign() == 0:
		return New(0, 16), nil
	default:
		result, err = d.Abs().powReal(e)
	}
	if d.Sign() < 0 && e.Trunc(0).Coefficient().Bit(0) == 1 {
		result = result.Neg()
	}
	return result, err
}

func (d Decimal) powInt(n int64, e Decimal) (Decimal, error) {
	var magnitude float64
	if d.Sign() != 0 {
		magnitude = float64(n) * d.log10()
	}
	if magnitude > maxWholeDigits {
		return d, ErrOverflow
	} else if magnitude < -1001 {
		return New(0, 1000), nil
	}
	scale, count := resultScale(int(magnitude), d, e), max(n, -n)
	// Small powers are exact, so that halves round the right way.
	if count*int64(d.Coefficient().BitLen()+4*int(d.Scale)) < 1<<15 {
		power := FromBig(new(big.Int).Exp(d.Coefficient(), big.NewInt(count), nil), int(count)*int(d.Scale))
		if n < 0 {
			return one.DivAt(power, scale), nil
		}
		return power.Round(scale), nil
	}
	bits := precision(int(magnitude) + scale + 10)
	power, square := one.bigFloat(bits), d.bigFloat(bits)
	for ; count > 0; count >>= 1 {
		if count&1 == 1 {
			power.Mul(power, square)
		}
		square.Mul(square, square)
	}
	if n < 0 {
		power.Quo(one.bigFloat(bits), power)
	}
	return fromBigFloat(power, scale).Check()
}

func (d Decimal) powReal(e Decimal) (Decimal, error) {
	exponent := func(digits int) *big.Float {
		x := d.ln(digits)
		return x.Mul(x, e.bigFloat(x.Prec()))
	}
	x, _ := exponent(16).Float64()
	if x >= maxExponent {
		return d, ErrOverflow
	} else if x <= -maxExponent {
		return New(0, 1000), nil
	}
	magnitude := int(x * math.Log10E)
	scale := resultScale(magnitude, d, e)
	return fromBigFloat(exp(exponent(magnitude+scale)), scale), nil
}

// precision returns bits enough for the digits, with a margin for the errors of a series.
func precision(digits int) uint { return uint(max(digits, 0)*10/3 + 160) }

func (d Decimal) bigFloat(bits uint) *big.Float {
	f := new(big.Float).SetPrec(bits).SetInt(d.Coefficient())
	return f.Quo(f, new(big.Float).SetInt(pow10(int(d.Scale))))
}

func fromBigFloat(f *big.Float, scale int) Decimal {
	f.Mul(f, new(big.Float).SetInt(pow10(scale)))
	c, _ := f.Add(f, big.NewFloat(0.5*float64(f.Sign()))).Int(nil)
	return FromBig(c, scale)
}

func negligible(term, sum *big.Float) bool {
	return term.Sign() == 0 || term.MantExp(nil) < sum.MantExp(nil)-int(sum.Prec())
}

// exp sums Taylor's series for x over a power of two, then squares the sum back.
func exp(x *big.Float) *big.Float {
	halvings := max(x.MantExp(nil)+12, 0)
	x.SetMantExp(x, -halvings)
	sum, term := one.bigFloat(x.Prec()), one.bigFloat(x.Prec())
	for i := 1.0; !negligible(term, sum); i++ {
		sum.Add(sum, term.Quo(term.Mul(term, x), big.NewFloat(i)))
	}
	for range halvings {
		sum.Mul(sum, sum)
	}
	return sum
}

// ln takes roots until d is near 1, then sums the series of 2 atanh((x-1)/(x+1)).
func (d Decimal) ln(digits int) *big.Float {
	// Subtracting 1 cancels as many digits as the logarithm has leading zeros.
	x := d.bigFloat(precision(max(digits, 0) - min(d.lnMagnitude(), 0)))
	unit, roots := big.NewFloat(1), 0
	for ; x.Cmp(big.NewFloat(1.01)) > 0 || x.Cmp(big.NewFloat(0.99)) < 0; roots++ {
		x.Sqrt(x)
	}
	sum := new(big.Float).Sub(x, unit)
	sum.Quo(sum, x.Add(x, unit))
	power, square, term := new(big.Float).Set(sum), new(big.Float).Mul(sum, sum), new(big.Float).Set(sum)
	for i := 3.0; !negligible(term, sum); i += 2 {
		sum.Add(sum, term.Quo(power.Mul(power, square), big.NewFloat(i)))
	}
	return sum.SetMantExp(sum, roots+1)
}
