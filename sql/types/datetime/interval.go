package datetime

import (
	"cmp"
	"math"

	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// Interval is a length of time. Its fields are separate because months and days vary in length.
type Interval struct {
	Months, Days int32
	Micros       int64
}

// The infinite intervals.
var (
	EarlyInterval = Interval{math.MinInt32, math.MinInt32, Early}
	LateInterval  = Interval{math.MaxInt32, math.MaxInt32, Late}
)

// Infinite reports whether iv is EarlyInterval or LateInterval.
func (iv Interval) Infinite() bool { return iv == EarlyInterval || iv == LateInterval }

// Span returns the length by which intervals are ordered, counting a month as 30 days.
func (iv Interval) Span() (days, micros int64) {
	days, micros = floorDiv(iv.Micros, Day)
	return days + 30*int64(iv.Months) + int64(iv.Days), micros
}

// Compare orders two intervals by their spans.
func (iv Interval) Compare(other Interval) int {
	days, micros := iv.Span()
	otherDays, otherMicros := other.Span()
	return cmp.Or(cmp.Compare(days, otherDays), cmp.Compare(micros, otherMicros))
}

// Sign returns -1, 0 or 1.
func (iv Interval) Sign() int { return iv.Compare(Interval{}) }

// MakeInterval adds up fields of any sign. Each but seconds fits in 32 bits.
func MakeInterval(years, months, weeks, days, hours, minutes int64, seconds float64) (Interval, error) {
	var c checked
	micros := c.add(hours*Hour+minutes*Minute, c.whole(math.RoundToEven(seconds*1e6)))
	return c.interval(c.narrow(12*years)+months, c.narrow(7*weeks)+days, micros)
}

// Neg returns -iv.
func (iv Interval) Neg() (Interval, error) { return Interval{}.Sub(iv) }

// Add returns iv + other.
func (iv Interval) Add(other Interval) (Interval, error) {
	switch {
	case iv.Infinite() && other.Infinite() && iv != other:
		return iv, ErrIntervalRange
	case iv.Infinite():
		return iv, nil
	case other.Infinite():
		return other, nil
	}
	var c checked
	return c.interval(int64(iv.Months)+int64(other.Months), int64(iv.Days)+int64(other.Days), c.add(iv.Micros, other.Micros))
}

// Sub returns iv - other.
func (iv Interval) Sub(other Interval) (Interval, error) {
	switch {
	case other == EarlyInterval:
		return iv.Add(LateInterval)
	case other == LateInterval:
		return iv.Add(EarlyInterval)
	case iv.Infinite():
		return iv, nil
	}
	var c checked
	return c.interval(int64(iv.Months)-int64(other.Months), int64(iv.Days)-int64(other.Days), c.sub(iv.Micros, other.Micros))
}

// Mul returns iv * f.
func (iv Interval) Mul(f float64) (Interval, error) {
	if iv.Infinite() || math.IsInf(f, 0) {
		return infiniteInterval(float64(iv.Sign()) * f)
	}
	return iv.scale(func(x float64) float64 { return x * f })
}

// Div returns iv / f.
func (iv Interval) Div(f float64) (Interval, error) {
	if f == 0 {
		return iv, numeric.ErrDivisionByZero
	} else if iv.Infinite() {
		return infiniteInterval(float64(iv.Sign()) / f)
	}
	return iv.scale(func(x float64) float64 { return x / f })
}

func infiniteInterval(sign float64) (Interval, error) {
	switch {
	case sign > 0:
		return LateInterval, nil
	case sign < 0:
		return EarlyInterval, nil
	}
	return Interval{}, ErrIntervalRange
}

// scale applies f to each field, and carries fractions down into the next.
func (iv Interval) scale(f func(float64) float64) (Interval, error) {
	round := func(x float64) float64 { return math.RoundToEven(x*1e6) / 1e6 }
	months, monthPart := math.Modf(f(float64(iv.Months)))
	days, dayPart := math.Modf(f(float64(iv.Days)))
	monthDays, monthDayPart := math.Modf(round(monthPart * 30))
	seconds := round((dayPart + monthDayPart) * 86400)
	carried := math.Trunc(seconds / 86400)
	micros := math.RoundToEven(f(float64(iv.Micros)) + (seconds-carried*86400)*1e6)
	var c checked
	return c.interval(c.whole(months), c.narrow(c.whole(days))+c.whole(monthDays+carried), c.whole(micros))
}

// Justify moves whole days out of the hours, whole months out of the days, or both, so that the
// fields involved have one sign.
func (iv Interval) Justify(hours, days bool) (Interval, error) {
	if iv.Infinite() {
		return iv, nil
	}
	m, d, micros := int64(iv.Months), int64(iv.Days), iv.Micros
	if hours {
		d, micros = d+micros/Day, micros%Day
	}
	var c checked
	if days {
		m, d = c.narrow(m+d/30), d%30
		lower := cmp.Compare(d, 0)
		if hours && d == 0 {
			lower = cmp.Compare(micros, 0)
		}
		if sign := int64(cmp.Compare(m, 0)); sign*int64(lower) < 0 {
			m, d = m-sign, d+30*sign
		}
	}
	if sign := int64(cmp.Compare(c.narrow(d), 0)); hours && sign*micros < 0 {
		d, micros = d-sign, micros+Day*sign
	}
	return c.interval(m, d, micros)
}

// Fields is the set of units that a type such as INTERVAL DAY TO HOUR names, in PostgreSQL's bits.
type Fields int32

// The fields of an interval.
const (
	FieldMonth  Fields = 1 << 1
	FieldYear   Fields = 1 << 2
	FieldDay    Fields = 1 << 3
	FieldHour   Fields = 1 << 10
	FieldMinute Fields = 1 << 11
	FieldSecond Fields = 1 << 12
	AllFields   Fields = 0x7fff
)

// units returns the greatest and least of the fields.
func (f Fields) units() (first, last Unit) {
	for _, field := range [...]struct {
		bit  Fields
		unit Unit
	}{{FieldYear, Years}, {FieldMonth, Months}, {FieldDay, Days}, {FieldHour, Hours}, {FieldMinute, Minutes}, {FieldSecond, Seconds}} {
		if f&field.bit != 0 {
			first, last = cmp.Or(first, field.unit), field.unit
		}
	}
	return first, last
}

// String returns what follows the word interval in the type's name.
func (f Fields) String() string {
	switch first, last := f.units(); {
	case f == AllFields:
		return ""
	case first == last:
		return " " + first.String()
	default:
		return " " + first.String() + " to " + last.String()
	}
}

// Fit drops what is below the least of the fields, and rounds the seconds to some digits.
func (iv Interval) Fit(fields Fields, digits int) (Interval, error) {
	if _, last := fields.units(); last != Seconds {
		return iv.Truncate(last)
	} else if iv.Infinite() || digits >= 6 {
		return iv, nil
	}
	rounded := Round(iv.Micros, digits)
	if Infinite(iv.Micros) || rounded != 0 && (rounded < 0) != (iv.Micros < 0) {
		return iv, ErrIntervalRange
	}
	return Interval{iv.Months, iv.Days, rounded}, nil
}

// Valid reports whether f is AllFields, or a set of the named ones that is not empty.
func (f Fields) Valid() bool {
	return f == AllFields || f != 0 && f&^(FieldYear|FieldMonth|FieldDay|FieldHour|FieldMinute|FieldSecond) == 0
}
