package aggregate

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/number"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// spreads are the variances and deviations. lost is the degrees of freedom that a sample loses.
var spreads = []struct {
	names string
	lost  int64
	root  bool
}{{"var_pop", 0, false}, {"var_samp variance", 1, false}, {"stddev_pop", 0, true}, {"stddev_samp stddev", 1, true}}

func declareMoments(t *builtin.Table) {
	for _, name := range []string{"int2", "int4", "int8", "numeric"} {
		exact := func(squared bool, finish func(*exactSums) (value, error)) func(*call) accumulator {
			return func(*call) accumulator {
				return &exactSums{integers: name != "numeric", squared: squared, finish: finish}
			}
		}
		if name == "int2" || name == "int4" {
			t.Aggregate("sum("+name+") int8", start[integerSum])
		} else {
			t.Aggregate("sum("+name+") numeric", exact(false, func(s *exactSums) (value, error) { return decimalResult(s.sum.Check()) }))
		}
		t.Aggregate("avg("+name+") numeric", exact(false, func(s *exactSums) (value, error) { return decimalResult(s.sum.Div(numeric.FromInt(s.n))) }))
		for _, s := range spreads {
			t.Aggregate(s.names+"("+name+") numeric", exact(true, func(sums *exactSums) (value, error) { return sums.spread(s.lost, s.root) }))
		}
	}
	inexact := func(signature string, finish func(*floatSums) (float64, bool)) {
		t.Aggregate(signature+" float8", func(*call) accumulator { return &floatSums{finish: finish} })
	}
	for _, name := range []string{"float4", "float8"} {
		inexact("avg("+name+")", func(s *floatSums) (float64, bool) { return s.x / s.n, true })
		for _, spread := range spreads {
			inexact(spread.names+"("+name+")", func(s *floatSums) (float64, bool) {
				variance := s.xx / (s.n - float64(spread.lost))
				if spread.root {
					variance = math.Sqrt(variance)
				}
				return variance, s.n > float64(spread.lost)
			})
		}
	}
	const pair = "(float8, float8)"
	inexact("regr_avgx"+pair, func(s *floatSums) (float64, bool) { return s.x / s.n, true })
	inexact("regr_avgy"+pair, func(s *floatSums) (float64, bool) { return s.y / s.n, true })
	inexact("regr_sxx"+pair, func(s *floatSums) (float64, bool) { return s.xx, true })
	inexact("regr_syy"+pair, func(s *floatSums) (float64, bool) { return s.yy, true })
	inexact("regr_sxy"+pair, func(s *floatSums) (float64, bool) { return s.xy, true })
	inexact("covar_pop"+pair, func(s *floatSums) (float64, bool) { return s.xy / s.n, true })
	inexact("covar_samp"+pair, func(s *floatSums) (float64, bool) { return s.xy / (s.n - 1), s.n > 1 })
	inexact("corr"+pair, func(s *floatSums) (float64, bool) { return s.xy / math.Sqrt(s.xx*s.yy), s.xx != 0 && s.yy != 0 })
	inexact("regr_slope"+pair, func(s *floatSums) (float64, bool) { return s.xy / s.xx, s.xx != 0 })
	inexact("regr_intercept"+pair, func(s *floatSums) (float64, bool) { return (s.y - s.x*s.xy/s.xx) / s.n, s.xx != 0 })
	inexact("regr_r2"+pair, func(s *floatSums) (float64, bool) {
		if s.yy == 0 {
			return 1, s.xx != 0
		}
		return s.xy * s.xy / (s.xx * s.yy), s.xx != 0
	})
	t.Aggregate("avg(interval) interval", start[intervalMean])
}

func decimalResult(d numeric.Decimal, err error) (value, error) { return types.NewNumeric(d), err }

// exactSums holds the count, the sum and, if squared is set, the sum of squares.
type exactSums struct {
	n                 int64
	sum, squares      numeric.Decimal
	integers, squared bool
	// mixed says that the terms differ in scale, so that subtracting one could leave too many digits.
	mixed  bool
	finish func(*exactSums) (value, error)
}

func (s *exactSums) term(v value) numeric.Decimal {
	if s.integers {
		return numeric.FromInt(v.Int())
	}
	return v.Numeric()
}

func (s *exactSums) Add(_ *call, args []value) error {
	d := s.term(args[0])
	s.mixed = s.mixed || s.n > 0 && d.Scale != s.sum.Scale
	if s.n, s.sum = s.n+1, s.sum.Add(d); s.squared {
		s.squares = s.squares.Add(d.Mul(d))
	}
	return nil
}

func (s *exactSums) Remove(_ *call, args []value) (bool, error) {
	if s.mixed || s.n == 1 || s.sum.Form != numeric.Finite {
		return false, nil
	}
	d := s.term(args[0])
	if s.n, s.sum = s.n-1, s.sum.Sub(d); s.squared {
		s.squares = s.squares.Sub(d.Mul(d))
	}
	return true, nil
}

func (s *exactSums) Result(*call) (value, error) {
	if s.n == 0 {
		return types.Null, nil
	}
	return s.finish(s)
}

func (s *exactSums) AppendState(_ *call, dst []byte) []byte {
	return saveValues(types.Numeric, dst, types.NewNumeric(numeric.FromInt(s.n)), types.NewNumeric(s.sum), types.NewNumeric(s.squares))
}

func (s *exactSums) Merge(_ *call, state []byte) error {
	var other [3]value
	if err := loadValues(types.Numeric, state, other[:]); err != nil {
		return err
	}
	s.n, s.sum, s.squares = s.n+other[0].Numeric().Small, s.sum.Add(other[1].Numeric()), s.squares.Add(other[2].Numeric())
	return nil
}

// An integerSum adds integers whose sum is a bigint.
type integerSum struct{ n, sum int64 }

func (s *integerSum) add(n, term int64) error {
	sum := s.sum + term
	if sum > s.sum != (term > 0) {
		return types.OutOfRange(types.Int8)
	}
	s.n, s.sum = s.n+n, sum
	return nil
}

func (s *integerSum) Add(_ *call, args []value) error { return s.add(1, args[0].Int()) }

func (s *integerSum) Remove(_ *call, args []value) (bool, error) {
	return true, s.add(-1, -args[0].Int())
}

func (s *integerSum) Result(*call) (value, error) {
	if s.n == 0 {
		return types.Null, nil
	}
	return types.NewInt(s.sum), nil
}

func (s *integerSum) AppendState(_ *call, dst []byte) []byte {
	return saveValues(types.Int8, dst, types.NewInt(s.n), types.NewInt(s.sum))
}

func (s *integerSum) Merge(_ *call, state []byte) error {
	var values [2]value
	if err := loadValues(types.Int8, state, values[:]); err != nil {
		return err
	}
	return s.add(values[0].Int(), values[1].Int())
}

func (s *exactSums) spread(lost int64, root bool) (value, error) {
	if s.n <= lost {
		return types.Null, nil
	}
	n := numeric.FromInt(s.n)
	excess := n.Mul(s.squares).Sub(s.sum.Mul(s.sum))
	if excess.Sign() <= 0 {
		return types.NewNumeric(numeric.Decimal{}), nil
	}
	d, err := excess.Div(n.Mul(numeric.FromInt(s.n - lost)))
	if root {
		d = d.SqrtAt(int(d.Scale))
	}
	return decimalResult(d, err)
}

// floatSums holds the count, the sums, and the sums of products of deviations from the means, by
// the method of Youngs and Cramer. With one argument, x and y are the same.
type floatSums struct {
	n, x, y, xx, yy, xy float64
	finish              func(*floatSums) (float64, bool)
}

func finite(f float64) bool { return f-f == 0 }

func (s *floatSums) Add(_ *call, args []value) error {
	x, y := args[len(args)-1].Float(), args[0].Float()
	wasFinite := finite(s.x) && finite(s.y) && finite(x) && finite(y)
	if s.n, s.x, s.y = s.n+1, s.x+x, s.y+y; s.n > 1 {
		dx, dy, scale := x*s.n-s.x, y*s.n-s.y, 1/(s.n*(s.n-1))
		s.xx, s.yy, s.xy = s.xx+dx*dx*scale, s.yy+dy*dy*scale, s.xy+dx*dy*scale
	}
	if !finite(s.x) {
		s.xx, s.xy = math.NaN(), math.NaN()
	}
	if !finite(s.y) {
		s.yy, s.xy = math.NaN(), math.NaN()
	}
	if wasFinite && !(finite(s.xx) && finite(s.yy)) {
		return number.ErrOverflow
	}
	return nil
}

func (s *floatSums) Result(*call) (value, error) {
	if f, defined := s.finish(s); defined && s.n > 0 {
		return types.NewFloat(f), nil
	}
	return types.Null, nil
}

func (s *floatSums) fields() [6]*float64 { return [...]*float64{&s.n, &s.x, &s.y, &s.xx, &s.yy, &s.xy} }

func (s *floatSums) AppendState(_ *call, dst []byte) []byte {
	for _, f := range s.fields() {
		dst = saveValues(types.Float8, dst, types.NewFloat(*f))
	}
	return dst
}

func (s *floatSums) Merge(_ *call, state []byte) error {
	var other [6]value
	if err := loadValues(types.Float8, state, other[:]); err != nil {
		return err
	}
	if n := other[0].Float(); s.n > 0 && n > 0 {
		dx, dy, weight := s.x/s.n-other[1].Float()/n, s.y/s.n-other[2].Float()/n, s.n*n/(s.n+n)
		s.xx, s.yy, s.xy = s.xx+dx*dx*weight, s.yy+dy*dy*weight, s.xy+dx*dy*weight
	}
	for i, f := range s.fields() {
		*f += other[i].Float()
	}
	if math.IsInf(s.xx, 0) || math.IsInf(s.yy, 0) {
		return number.ErrOverflow
	}
	return nil
}

type intervalMean struct {
	n   float64
	sum datetime.Interval
}

func (m *intervalMean) Add(_ *call, args []value) (err error) {
	m.n++
	m.sum, err = m.sum.Add(args[0].Interval())
	return err
}

func (m *intervalMean) Result(*call) (value, error) {
	if m.n == 0 {
		return types.Null, nil
	}
	mean, err := m.sum.Div(m.n)
	return types.NewInterval(mean), err
}
