// Package numeric is the exact decimal arithmetic of PostgreSQL's numeric type.
//
// Invariants:
//   - 1: a Decimal is immutable. Its scale is never negative, and is the number of digits it prints
//     after the point.
//   - 2: a coefficient that fits in a machine word is kept in one, so common values allocate nothing.
package numeric

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"math/bits"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Form tells numbers from the special values. The constants are in sorting order.
type Form int8

// The forms.
const (
	NegativeInfinity Form = iota - 1
	Finite
	Infinity
	NaN
)

// Decimal is a coefficient divided by ten to the power of Scale. The zero value is 0.
type Decimal struct {
	// Small is the coefficient if Big is nil. It is never math.MinInt64, so it can be negated.
	Small int64
	Big   *big.Int
	Scale int32
	Form  Form
}

// PostgreSQL's limits on the digits before and after the point.
const (
	maxWholeDigits = 131072
	maxScale       = 16383
)

// The errors that several operations share.
var (
	ErrOverflow       = pgerr.New(pgerr.NumericValueOutOfRange, "value overflows numeric format")
	ErrDivisionByZero = pgerr.New(pgerr.DivisionByZero, "division by zero")
)

var (
	nan = Decimal{Form: NaN}
	one = Decimal{Small: 1}
)

var smallPowers = func() (p [19]int64) {
	p[0] = 1
	for i := 1; i < len(p); i++ {
		p[i] = p[i-1] * 10
	}
	return p
}()

func pow10(n int) *big.Int {
	if n < len(smallPowers) {
		return big.NewInt(smallPowers[n])
	}
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil)
}

// New returns coefficient / 10^scale.
func New(coefficient int64, scale int) Decimal {
	if coefficient == math.MinInt64 || scale < 0 {
		return FromBig(big.NewInt(coefficient), scale)
	}
	return Decimal{Small: coefficient, Scale: int32(scale)}
}

// FromInt returns i as a decimal.
func FromInt(i int64) Decimal { return New(i, 0) }

// FromBig returns coefficient / 10^scale, and takes ownership of the coefficient.
func FromBig(coefficient *big.Int, scale int) Decimal {
	if scale < 0 {
		coefficient, scale = coefficient.Mul(coefficient, pow10(-scale)), 0
	}
	if coefficient.BitLen() < 64 {
		return Decimal{Small: coefficient.Int64(), Scale: int32(scale)}
	}
	return Decimal{Big: coefficient, Scale: int32(scale)}
}

func infinity(sign int) Decimal { return Decimal{Form: Form(sign)} }

// Coefficient returns d without its point. The result must not be changed.
func (d Decimal) Coefficient() *big.Int {
	if d.Big != nil {
		return d.Big
	}
	return big.NewInt(d.Small)
}

// bigAt returns a new coefficient for d at a scale that is no less than its own.
func (d Decimal) bigAt(scale int32) *big.Int {
	if scale == d.Scale {
		return new(big.Int).Set(d.Coefficient())
	}
	p := pow10(int(scale - d.Scale))
	return p.Mul(p, d.Coefficient())
}

// smallAt is bigAt for a result that fits in a word.
func (d Decimal) smallAt(scale int32) (int64, bool) {
	switch shift := int(scale - d.Scale); {
	case d.Big != nil || shift >= len(smallPowers):
		return 0, false
	case shift == 0:
		return d.Small, true
	default:
		return mulSmall(d.Small, smallPowers[shift])
	}
}

func mulSmall(a, b int64) (int64, bool) {
	hi, lo := bits.Mul64(uint64(max(a, -a)), uint64(max(b, -b)))
	return a * b, hi == 0 && lo <= math.MaxInt64
}

// Sign returns -1, 0 or 1. That of NaN is 1.
func (d Decimal) Sign() int {
	switch {
	case d.Form != Finite:
		return cmp.Compare(d.Form, Finite)
	case d.Big != nil:
		return d.Big.Sign()
	}
	return cmp.Compare(d.Small, 0)
}

// Cmp orders two decimals, with NaN equal to itself and above all else.
func (d Decimal) Cmp(e Decimal) int {
	if d.Form != Finite || e.Form != Finite {
		return cmp.Compare(d.Form, e.Form)
	}
	scale := max(d.Scale, e.Scale)
	if a, ok := d.smallAt(scale); ok {
		if b, ok := e.smallAt(scale); ok {
			return cmp.Compare(a, b)
		}
	}
	return d.bigAt(scale).Cmp(e.bigAt(scale))
}

// Neg returns -d.
func (d Decimal) Neg() Decimal {
	switch {
	case d.Form == NaN:
	case d.Big != nil:
		d.Big = new(big.Int).Neg(d.Big)
	default:
		d.Small, d.Form = -d.Small, -d.Form
	}
	return d
}

// Abs returns d without its sign.
func (d Decimal) Abs() Decimal {
	if d.Sign() < 0 {
		return d.Neg()
	}
	return d
}

// Add returns d + e. Like Sub and Mul it is exact, and leaves the type's limits to Check.
func (d Decimal) Add(e Decimal) Decimal {
	switch {
	case d.Form == Finite && e.Form == Finite:
	case d.Form == Finite:
		return e
	case e.Form == Finite || e.Form == d.Form:
		return d
	default:
		return nan
	}
	scale := max(d.Scale, e.Scale)
	if a, ok := d.smallAt(scale); ok {
		if b, ok := e.smallAt(scale); ok && (a+b > a) == (b > 0) {
			return New(a+b, int(scale))
		}
	}
	sum := d.bigAt(scale)
	return FromBig(sum.Add(sum, e.bigAt(scale)), int(scale))
}

// Sub returns d - e.
func (d Decimal) Sub(e Decimal) Decimal { return d.Add(e.Neg()) }

// Mul returns d * e.
func (d Decimal) Mul(e Decimal) Decimal {
	if d.Form != Finite || e.Form != Finite {
		if sign := d.Sign() * e.Sign(); sign != 0 && d.Form != NaN && e.Form != NaN {
			return infinity(sign)
		}
		return nan
	}
	if p, ok := mulSmall(d.Small, e.Small); ok && d.Big == nil && e.Big == nil {
		return Decimal{Small: p, Scale: d.Scale + e.Scale}
	}
	return FromBig(new(big.Int).Mul(d.Coefficient(), e.Coefficient()), int(d.Scale+e.Scale))
}

// Check rounds d to the greatest scale that the type has, and refuses it if it is too large.
func (d Decimal) Check() (Decimal, error) {
	if d.Scale > maxScale {
		d = d.Round(maxScale)
	}
	if d.Big != nil && d.Big.BitLen() > 3*maxWholeDigits && d.magnitude() >= maxWholeDigits {
		return Decimal{}, ErrOverflow
	}
	return d, nil
}

// magnitude returns the power of ten of the first digit of d, which is finite and not zero.
func (d Decimal) magnitude() int {
	if d.Big == nil {
		n := 0
		for n+1 < len(smallPowers) && max(d.Small, -d.Small) >= smallPowers[n+1] {
			n++
		}
		return n - int(d.Scale)
	}
	n := int(float64(d.Big.BitLen()) * math.Log10(2))
	if d.Big.CmpAbs(pow10(n)) < 0 {
		n--
	}
	return n - int(d.Scale)
}

// leading returns the position and value of d's first digit in base 10000. PostgreSQL chooses the
// scales of inexact results from them.
func (d Decimal) leading() (weight int, digit int64) {
	if d.Sign() == 0 {
		return 0, 0
	}
	weight = d.magnitude() >> 2
	return weight, d.Abs().Shift(-4 * weight).Trunc(0).Small
}

// Shift returns d times ten to the power of n.
func (d Decimal) Shift(n int) Decimal {
	switch {
	case d.Form != Finite:
		return d
	case n > int(d.Scale):
		return FromBig(d.bigAt(d.Scale), int(d.Scale)-n)
	}
	d.Scale -= int32(n)
	return d
}

// resultScale gives an inexact result 16 significant digits, and no smaller a scale than its inputs have.
func resultScale(magnitude int, d, e Decimal) int {
	return min(max(16-magnitude, int(d.Scale), int(e.Scale)), 1000)
}

// Div returns d / e, at the scale that PostgreSQL chooses.
func (d Decimal) Div(e Decimal) (Decimal, error) {
	if q, special, err := d.divSpecial(e); special {
		return q, err
	}
	dWeight, dDigit := d.leading()
	eWeight, eDigit := e.leading()
	if dDigit <= eDigit {
		dWeight--
	}
	return d.DivAt(e, resultScale(4*(dWeight-eWeight), d, e)).Check()
}

func (d Decimal) divSpecial(e Decimal) (q Decimal, special bool, err error) {
	switch {
	case d.Form == NaN || e.Form == NaN || d.Form != Finite && e.Form != Finite:
		return nan, true, nil
	case e.Sign() == 0:
		return q, true, ErrDivisionByZero
	case d.Form != Finite:
		return infinity(d.Sign() * e.Sign()), true, nil
	}
	return q, e.Form != Finite, nil
}

// DivAt returns d / e rounded to a scale. Both are finite, and e is not zero.
func (d Decimal) DivAt(e Decimal, scale int) Decimal {
	common := max(d.Scale, e.Scale)
	return FromBig(divRound(d.bigAt(common+int32(scale)), e.bigAt(common)), scale)
}

// divRound divides with halves rounded away from zero, and overwrites a.
func divRound(a, b *big.Int) *big.Int {
	sign := int64(a.Sign() * b.Sign())
	q, r := a.QuoRem(a, b, new(big.Int))
	if r.Lsh(r, 1).CmpAbs(b) >= 0 {
		q.Add(q, big.NewInt(sign))
	}
	return q
}

// Quo returns the whole part of d / e.
func (d Decimal) Quo(e Decimal) (Decimal, error) {
	if q, special, err := d.divSpecial(e); special {
		return q, err
	}
	common := max(d.Scale, e.Scale)
	q := d.bigAt(common)
	return FromBig(q.Quo(q, e.bigAt(common)), 0).Check()
}

// Mod returns the remainder of Quo.
func (d Decimal) Mod(e Decimal) (Decimal, error) {
	switch q, special, err := d.divSpecial(e); {
	case err != nil || q.Form != Finite:
		return nan, err
	case special:
		return d, nil
	}
	common := max(d.Scale, e.Scale)
	r := d.bigAt(common)
	return FromBig(r.Rem(r, e.bigAt(common)), int(common)), nil
}

// GCD returns the greatest common divisor.
func (d Decimal) GCD(e Decimal) Decimal {
	if d.Form != Finite || e.Form != Finite {
		return nan
	}
	common := max(d.Scale, e.Scale)
	return FromBig(new(big.Int).GCD(nil, nil, d.bigAt(common), e.bigAt(common)), int(common))
}

// Round keeps scale digits after the point, rounding halves away from zero. scale may be negative.
func (d Decimal) Round(scale int) Decimal { return d.rescale(scale, true) }

// Trunc is Round toward zero.
func (d Decimal) Trunc(scale int) Decimal { return d.rescale(scale, false) }

func (d Decimal) rescale(scale int, round bool) Decimal {
	scale = min(max(scale, -maxWholeDigits-1), maxScale)
	switch drop := int(d.Scale) - scale; {
	case d.Form != Finite:
		return d
	case drop <= 0:
		if c, ok := d.smallAt(int32(scale)); ok {
			return New(c, scale)
		}
		return FromBig(d.bigAt(int32(scale)), scale)
	case d.Big == nil && drop < len(smallPowers):
		q, r := d.Small/smallPowers[drop], d.Small%smallPowers[drop]
		if round {
			q += 2 * r / smallPowers[drop]
		}
		return New(q, scale)
	case round:
		return FromBig(divRound(d.bigAt(d.Scale), pow10(drop)), scale)
	default:
		return FromBig(new(big.Int).Quo(d.Coefficient(), pow10(drop)), scale)
	}
}

// Floor returns the greatest integer not above d.
func (d Decimal) Floor() Decimal {
	whole := d.Trunc(0)
	if whole.Cmp(d) > 0 {
		return whole.Sub(one)
	}
	return whole
}

// Ceil returns the least integer not below d.
func (d Decimal) Ceil() Decimal { return d.Neg().Floor().Neg() }

// Trim removes the zeros that end d's fraction.
func (d Decimal) Trim() Decimal {
	if d.Sign() == 0 || d.Form != Finite {
		return d.Trunc(0)
	}
	digits, point := d.Digits(nil)
	return d.Trunc(max(len(digits)-point, 0))
}

// Int64 rounds d to an integer, and reports whether that fits.
func (d Decimal) Int64() (int64, bool) {
	if d = d.Round(0); d.Big != nil {
		return d.Big.Int64(), d.Big.IsInt64()
	}
	return d.Small, d.Form == Finite
}

// Fit rounds d to the scale of numeric(precision, scale), and refuses it if it is too large for that.
func (d Decimal) Fit(precision, scale int) (Decimal, error) {
	d = d.Round(scale)
	if d.Form == NaN || d.Form == Finite && (d.Sign() == 0 || d.magnitude() < precision-scale) {
		return d, nil
	}
	problem := fmt.Sprintf("must round to an absolute value less than 10^%d", precision-scale)
	if d.Form != Finite {
		problem = "cannot hold an infinite value"
	} else if precision == scale {
		problem = "must round to an absolute value less than 1"
	}
	return d, pgerr.New(pgerr.NumericValueOutOfRange, "numeric field overflow").WithDetail("A field with precision %d, scale %d %s.", precision, scale, problem)
}
