package datetime

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// Unit is a unit of time, or another field that EXTRACT knows.
type Unit uint8

// The units, up to Millennia in rising order.
const (
	Microseconds Unit = iota + 1
	Milliseconds
	Seconds
	Minutes
	Hours
	Days
	Weeks
	Months
	Quarters
	Years
	Decades
	Centuries
	Millennia
	epoch
	julian
	isoYear
	dayOfWeek
	isoDayOfWeek
	dayOfYear
	zoneSeconds
	zoneHours
	zoneMinutes
)

// unitWords holds the spellings of each unit. Only a word's first ten letters count.
var unitWords = [...]string{
	Microseconds: "microseconds us usec usecs usecond useconds",
	Milliseconds: "milliseconds ms msec msecs msecond mseconds",
	Seconds:      "second s sec secs seconds",
	Minutes:      "minute m min mins minutes",
	Hours:        "hour h hr hrs hours",
	Days:         "day d days",
	Weeks:        "week w weeks",
	Months:       "month mon mons months",
	Quarters:     "quarter qtr",
	Years:        "year y yr yrs years",
	Decades:      "decade dec decs decades",
	Centuries:    "century c cent centuries",
	Millennia:    "millennium mil mils millennia",
	epoch:        "epoch",
	julian:       "julian j jd",
	isoYear:      "isoyear",
	dayOfWeek:    "dow",
	isoDayOfWeek: "isodow",
	dayOfYear:    "doy",
	zoneSeconds:  "timezone",
	zoneHours:    "timezone_hour",
	zoneMinutes:  "timezone_minute",
}

var unitsByWord = func() map[string]Unit {
	units := map[string]Unit{}
	for unit, words := range unitWords {
		for word := range strings.FieldsSeq(words) {
			units[word[:min(len(word), 10)]] = Unit(unit)
		}
	}
	return units
}()

func unitNamed(word string) Unit { return unitsByWord[word[:min(len(word), 10)]] }

// ParseUnit reads the name of a unit. typeName is for the error.
func ParseUnit(word, typeName string) (Unit, error) {
	word = strings.ToLower(word)
	if u := unitNamed(word); u != 0 {
		return u, nil
	}
	return 0, pgerr.New(pgerr.InvalidParameterValue, `unit "%s" not recognized for type %s`, word, typeName)
}

func (u Unit) String() string {
	name, _, _ := strings.Cut(unitWords[u], " ")
	return name
}

func (u Unit) unsupported(typeName string) error {
	return pgerr.New(pgerr.FeatureNotSupported, `unit "%s" not supported for type %s`, u, typeName)
}

// foreign is unsupported for a unit that PostgreSQL does not even look up in some functions.
func (u Unit) foreign(typeName string) error {
	if u >= epoch && u <= dayOfYear {
		return pgerr.New(pgerr.InvalidParameterValue, `unit "%s" not recognized for type %s`, u, typeName)
	}
	return u.unsupported(typeName)
}

// unitLengths counts microseconds up to Hours, then days up to Weeks, then months.
var unitLengths = [...]int64{
	Microseconds: 1, Milliseconds: 1000, Seconds: Second, Minutes: Minute, Hours: Hour, Days: 1, Weeks: 7,
	Months: 1, Quarters: 3, Years: 12, Decades: 120, Centuries: 1200, Millennia: 12000,
}

// Truncate drops from ts what is below a unit, on the zone's clocks.
func (z *Zone) Truncate(ts int64, u Unit) (int64, error) {
	if u > Millennia {
		return 0, u.foreign("timestamp")
	} else if Infinite(ts) {
		return ts, nil
	}
	date, clock := Split(z.Local(ts))
	year, month, _ := Civil(date)
	switch {
	case u <= Hours:
		return ts - clock%unitLengths[u], nil
	case u == Weeks:
		date = monday(date)
	case u >= Months:
		months := int64(12*year + month - 1)
		if u >= Centuries {
			months -= 12 // They start in years that end in 1.
		}
		_, excess := floorDiv(months, unitLengths[u])
		date = DateOf(year, month-int(excess), 1)
	}
	return z.Timestamp(date, 0)
}

// Truncate drops from iv what is below a unit.
func (iv Interval) Truncate(u Unit) (Interval, error) {
	switch {
	case u > Millennia || u == Weeks:
		return iv, u.foreign("interval")
	case iv.Infinite():
	case u <= Hours:
		iv.Micros -= iv.Micros % unitLengths[u]
	case u == Days:
		iv.Micros = 0
	default:
		iv = Interval{Months: iv.Months - iv.Months%int32(unitLengths[u])}
	}
	return iv, nil
}

// Part is the result of EXTRACT. It is NaN for a field of an infinite value that only goes round.
type Part = numeric.Decimal

func infinitePart(t int64, grows bool) Part {
	switch {
	case !grows:
		return Part{Form: numeric.NaN}
	case t < 0:
		return Part{Form: numeric.NegativeInfinity}
	}
	return Part{Form: numeric.Infinity}
}

func clockPart(u Unit, micros int64) Part {
	switch u {
	case Hours:
		return numeric.FromInt(micros / Hour)
	case Minutes:
		return numeric.FromInt(micros % Hour / Minute)
	}
	return numeric.New(micros%Minute, 3*int(u-Microseconds))
}

func zonePart(u Unit, offset int) Part {
	return numeric.FromInt(int64([...]int{offset, offset / 3600, offset / 60 % 60}[u-zoneSeconds]))
}

// ExtractDate returns a field of a date.
func ExtractDate(u Unit, date int64) (Part, error) {
	if u <= Hours || u >= zoneSeconds {
		return Part{}, u.unsupported("date")
	} else if Infinite(date) {
		return infinitePart(date, u >= Years && u <= isoYear), nil
	}
	// ordinal numbers spans of years from 1 and from -1, as there is no year 0.
	ordinal := func(year int, span int64) int64 {
		n, _ := floorDiv(int64(year-1), span)
		if n >= 0 {
			n++
		}
		return n
	}
	var n int64
	switch t := Midnight(date); u {
	case Days:
		n = int64(t.Day())
	case Weeks:
		_, week := t.ISOWeek()
		n = int64(week)
	case Months, Quarters:
		n = int64(t.Month()-1)/unitLengths[u] + 1
	case Decades:
		n, _ = floorDiv(int64(t.Year()), 10)
	case epoch:
		n = t.Unix()
	case julian:
		n = date - JulianEpoch
	case isoYear:
		year, _ := t.ISOWeek()
		n = ordinal(year, 1)
	case dayOfWeek:
		n = int64(t.Weekday())
	case isoDayOfWeek:
		n = date - monday(date) + 1
	case dayOfYear:
		n = int64(t.YearDay())
	default:
		n = ordinal(t.Year(), unitLengths[u]/12)
	}
	return numeric.FromInt(n), nil
}

// ExtractTimestamp returns a field of ts on the zone's clocks. zoned tells the two types of timestamp apart.
func (z *Zone) ExtractTimestamp(u Unit, ts int64, zoned bool) (Part, error) {
	date, clock := Split(z.Local(ts))
	switch {
	case Infinite(ts):
		return infinitePart(ts, u >= Years && u <= isoYear), nil
	case u >= zoneSeconds && !zoned:
		return Part{}, u.unsupported("timestamp without time zone")
	case u >= zoneSeconds:
		return zonePart(u, z.Offset(ts)), nil
	case u <= Hours:
		return clockPart(u, clock), nil
	case u == epoch:
		return numeric.New(ts, 6).Sub(numeric.FromInt(UnixEpoch * 86400)), nil
	case u == julian:
		fraction, err := numeric.FromInt(clock).Div(numeric.FromInt(Day))
		return fraction.Add(numeric.FromInt(date - JulianEpoch)), err
	}
	return ExtractDate(u, date)
}

// Extract returns a field of a time. zoned tells the two types of time apart.
func (t TimeTZ) Extract(u Unit, zoned bool) (Part, error) {
	switch {
	case u <= Hours:
		return clockPart(u, t.Clock), nil
	case u == epoch:
		return numeric.New(t.UTC(), 6), nil
	case u >= zoneSeconds && zoned:
		return zonePart(u, t.Offset), nil
	}
	return Part{}, u.unsupported("time")
}

// Extract returns a field of an interval.
func (iv Interval) Extract(u Unit) (Part, error) {
	months := int64(iv.Months)
	switch {
	case u > epoch:
		return Part{}, u.unsupported("interval")
	case iv.Infinite():
		return infinitePart(iv.Micros, u == Hours || u == Days || u >= Years), nil
	case u <= Hours:
		return clockPart(u, iv.Micros), nil
	case u <= Weeks:
		return numeric.FromInt(int64(iv.Days) / unitLengths[u]), nil
	case u == Months:
		return numeric.FromInt(months % 12), nil
	case u == Quarters && months < 0:
		return numeric.FromInt(months%12/3 - 1), nil
	case u == Quarters:
		return numeric.FromInt(months%12/3 + 1), nil
	case u == epoch:
		// A year has 365.25 days, and any other month 30.
		seconds := months/12*31557600 + (months%12*30+int64(iv.Days))*86400
		return numeric.FromInt(seconds).Add(numeric.New(iv.Micros, 6)), nil
	}
	return numeric.FromInt(months / unitLengths[u]), nil
}
