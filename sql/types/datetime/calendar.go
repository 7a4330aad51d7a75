package datetime

import (
	"math"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Lengths of time, in microseconds.
const (
	Second int64 = 1e6
	Minute       = 60 * Second
	Hour         = 60 * Minute
	Day          = 24 * Hour
)

// The infinite dates and timestamps.
const (
	Early int64 = math.MinInt64
	Late  int64 = math.MaxInt64
)

const (
	// UnixEpoch is the date 1970-01-01.
	UnixEpoch int64 = -10957
	// JulianEpoch is the first date, 4714-11-24 BC.
	JulianEpoch int64 = -2451545

	endDate          = 2145031949
	endTimestampDate = 106751983
)

// The errors for results that their types cannot hold.
var (
	ErrDateRange      = pgerr.New(pgerr.DatetimeFieldOverflow, "date out of range")
	ErrTimestampRange = pgerr.New(pgerr.DatetimeFieldOverflow, "timestamp out of range")
	ErrIntervalRange  = pgerr.New(pgerr.DatetimeFieldOverflow, "interval out of range")
)

// Infinite reports whether a date or timestamp is Early or Late.
func Infinite(t int64) bool { return t == Early || t == Late }

// FromTime returns t as a timestamp.
func FromTime(t time.Time) int64 {
	return (t.Unix()+UnixEpoch*86400)*Second + int64(t.Nanosecond()/1000)
}

// ToTime returns a finite timestamp as a time in UTC.
func ToTime(ts int64) time.Time { return time.Unix(ts/Second-UnixEpoch*86400, ts%Second*1000).UTC() }

// Midnight returns the start of a finite date as a time in UTC.
func Midnight(date int64) time.Time { return time.Unix((date-UnixEpoch)*86400, 0).UTC() }

// DateOf returns a day of the calendar. Months and days beyond their ends carry over.
func DateOf(year, month, day int) int64 {
	return time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC).Unix()/86400 + UnixEpoch
}

// Civil undoes DateOf.
func Civil(date int64) (year, month, day int) {
	y, m, d := Midnight(date).Date()
	return y, int(m), d
}

// DaysIn returns the length of a month.
func DaysIn(year, month int) int { return int(DateOf(year, month+1, 1) - DateOf(year, month, 1)) }

// ValidDay reports whether the calendar has this day.
func ValidDay(year, month, day int) bool {
	return month >= 1 && month <= 12 && day >= 1 && (day <= 28 || day <= DaysIn(year, month))
}

// ISOWeekStart returns the Monday of a week of an ISO 8601 year.
func ISOWeekStart(year, week int) int64 { return monday(DateOf(year, 1, 4)) + 7*int64(week-1) }

func monday(date int64) int64 { return date - int64(Midnight(date).Weekday()+6)%7 }

// Split returns a timestamp's date and time of day.
func Split(ts int64) (date, clock int64) {
	if Infinite(ts) {
		return ts, 0
	}
	return floorDiv(ts, Day)
}

func floorDiv(a, b int64) (quotient, remainder int64) {
	if a%b < 0 {
		return a/b - 1, a%b + b
	}
	return a / b, a % b
}

// Join undoes Split. It allows a day beyond the range of timestamps, which a zone may bring back.
func Join(date, clock int64) (int64, error) {
	switch {
	case Infinite(date):
		return date, nil
	case date < JulianEpoch-1 || date > endTimestampDate:
		return 0, ErrTimestampRange
	}
	return date*Day + clock, nil
}

// CheckDate refuses a date that is out of range.
func CheckDate(date int64) (int64, error) {
	if (date < JulianEpoch || date >= endDate) && !Infinite(date) {
		return 0, ErrDateRange
	}
	return date, nil
}

// CheckTimestamp refuses a timestamp that is out of range.
func CheckTimestamp(ts int64) (int64, error) {
	if (ts < JulianEpoch*Day || ts >= endTimestampDate*Day) && !Infinite(ts) {
		return 0, ErrTimestampRange
	}
	return ts, nil
}

// Timestamp returns the instant at which the zone's clocks show a date and time.
func (z *Zone) Timestamp(date, clock int64) (int64, error) {
	local, err := Join(date, clock)
	if err != nil {
		return 0, err
	}
	return CheckTimestamp(z.Instant(local))
}

// Clock returns the time of day with these fields, and whether there is one. 24:00 and a 60th second count.
func Clock(hour, minute int, micros int64) (int64, bool) {
	clock := int64(hour)*Hour + int64(minute)*Minute + micros
	return clock, hour >= 0 && hour <= 24 && minute >= 0 && minute < 60 && micros >= 0 && micros <= 61*Second && clock <= Day
}

// Round rounds microseconds to some digits after the second, halves away from zero.
func Round(micros int64, digits int) int64 {
	if Infinite(micros) || digits >= 6 {
		return micros
	}
	unit := int64(math.Pow10(6 - digits))
	return (micros/unit + 2*(micros%unit)/unit) * unit
}

// TimeTZ is a time of day with an offset.
type TimeTZ struct {
	Clock  int64
	Offset int
}

// UTC returns the time at Greenwich, which may lie outside the day.
func (t TimeTZ) UTC() int64 { return t.Clock - int64(t.Offset)*Second }

// WrapClock brings microseconds into one day.
func WrapClock(micros int64) int64 {
	_, clock := floorDiv(micros, Day)
	return clock
}

// Add returns ts moved by iv. Months and days are counted on the zone's clocks.
func (z *Zone) Add(ts int64, iv Interval) (int64, error) {
	switch {
	case iv.Infinite() && Infinite(ts) && ts != iv.Micros:
		return 0, ErrTimestampRange
	case iv.Infinite():
		return iv.Micros, nil
	case Infinite(ts):
		return ts, nil
	}
	var err error
	if iv.Months != 0 {
		date, clock := Split(z.Local(ts))
		year, month, day := Civil(date)
		month += int(iv.Months)
		if ts, err = z.Timestamp(DateOf(year, month, min(day, DaysIn(year, month))), clock); err != nil {
			return 0, err
		}
	}
	if iv.Days != 0 {
		date, clock := Split(z.Local(ts))
		if ts, err = z.Timestamp(date+int64(iv.Days), clock); err != nil {
			return 0, err
		}
	}
	var c checked
	if ts = c.add(ts, iv.Micros); c.overflow || Infinite(ts) {
		return 0, ErrTimestampRange
	}
	return CheckTimestamp(ts)
}

// Sub returns a - b in days of 24 hours and what is left.
func Sub(a, b int64) (Interval, error) {
	if Infinite(a) || Infinite(b) {
		return infiniteGap(a, b)
	}
	var c checked
	micros := c.add(a, -b)
	return c.interval(0, micros/Day, micros%Day)
}

func infiniteGap(a, b int64) (Interval, error) {
	switch {
	case a == b:
		return Interval{}, ErrIntervalRange
	case a > b:
		return LateInterval, nil
	}
	return EarlyInterval, nil
}

// Age returns a - b in months and days of the calendar.
func Age(a, b int64) (Interval, error) {
	if Infinite(a) || Infinite(b) {
		return infiniteGap(a, b)
	} else if a < b {
		iv, err := Age(b, a)
		return Interval{-iv.Months, -iv.Days, -iv.Micros}, err
	}
	aDate, aClock := Split(a)
	bDate, bClock := Split(b)
	aYear, aMonth, aDay := Civil(aDate)
	bYear, bMonth, bDay := Civil(bDate)
	borrow, micros := floorDiv(aClock-bClock, Day)
	months, days := 12*(aYear-bYear)+aMonth-bMonth, aDay-bDay+int(borrow)
	for ; days < 0; months-- {
		days += DaysIn(bYear, bMonth)
	}
	return Interval{int32(months), int32(days), micros}, nil
}

// Bin returns the latest instant up to ts that is a whole number of strides from origin.
func Bin(stride Interval, ts, origin int64) (int64, error) {
	var c checked
	switch step := c.add(c.mul(int64(stride.Days), Day), stride.Micros); {
	case Infinite(ts):
		return ts, nil
	case Infinite(origin):
		return 0, pgerr.New(pgerr.DatetimeFieldOverflow, "origin out of range")
	case stride.Infinite():
		return 0, pgerr.New(pgerr.DatetimeFieldOverflow, "timestamps cannot be binned into infinite intervals")
	case stride.Months != 0:
		return 0, pgerr.New(pgerr.FeatureNotSupported, "timestamps cannot be binned into intervals containing months or years")
	case step <= 0 && !c.overflow:
		return 0, pgerr.New(pgerr.DatetimeFieldOverflow, "stride must be greater than zero")
	default:
		gap := c.add(ts, -origin)
		if c.overflow {
			return 0, ErrIntervalRange
		}
		_, excess := floorDiv(gap, step)
		if ts = c.add(ts, -excess); c.overflow || Infinite(ts) {
			return 0, ErrTimestampRange
		}
		return CheckTimestamp(ts)
	}
}

// checked is integer arithmetic that remembers an overflow.
type checked struct{ overflow bool }

func (c *checked) add(a, b int64) int64 {
	c.overflow = c.overflow || (a+b > a) != (b > 0)
	return a + b
}

func (c *checked) sub(a, b int64) int64 {
	c.overflow = c.overflow || (a-b < a) != (b > 0)
	return a - b
}

// mul takes a positive unit.
func (c *checked) mul(a, unit int64) int64 {
	c.overflow = c.overflow || a*unit/unit != a
	return a * unit
}

func (c *checked) narrow(a int64) int64 {
	c.overflow = c.overflow || a != int64(int32(a))
	return a
}

func (c *checked) whole(f float64) int64 {
	c.overflow = c.overflow || !(f >= math.MinInt64 && f < math.MaxInt64)
	return int64(f)
}

// interval returns the finite interval with these fields, unless anything has overflowed.
func (c *checked) interval(months, days, micros int64) (Interval, error) {
	iv := Interval{int32(c.narrow(months)), int32(c.narrow(days)), micros}
	if c.overflow || iv.Infinite() {
		return Interval{}, ErrIntervalRange
	}
	return iv, nil
}
