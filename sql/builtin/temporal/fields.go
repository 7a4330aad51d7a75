package temporal

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

func declareFields(t *builtin.Table) {
	for _, typ := range []*types.Type{types.Date, types.Time, types.TimeTZ, types.Timestamp, types.TimestampTZ, types.Interval} {
		t.Func("extract(text, "+typ.Name+") numeric"+volatility(typ), func(c *call, a []value) (value, error) {
			return extract(c, typ, a[0].Text(), a[1])
		})
		t.Func("date_part(text, "+typ.Name+") float8"+volatility(typ), func(c *call, a []value) (v value, err error) {
			if typ != types.Date {
				v, err = extract(c, typ, a[0].Text(), a[1])
			} else if v, err = integer(utc.Timestamp(a[1].Int(), 0)); err == nil {
				v, err = extract(c, types.Timestamp, a[0].Text(), v)
			}
			if err != nil || v.IsNull() {
				return types.Null, err
			}
			return types.NewFloat(v.Numeric().Float()), nil
		})
	}
	t.Func("date_trunc(text, timestamp) timestamp", truncate)
	t.Func("date_trunc(text, timestamptz) timestamptz stable", truncate)
	t.Func("date_trunc(text, timestamptz, text) timestamptz", truncate)
	t.Func("date_trunc(text, interval) interval", truncate)
	for _, name := range []string{"date", "timestamp", "timestamptz"} {
		t.Func("isfinite("+name+") bool", func(_ *call, a []value) (value, error) { return types.NewBool(!datetime.Infinite(a[0].Int())), nil })
	}
	t.Func("isfinite(interval) bool", func(_ *call, a []value) (value, error) { return types.NewBool(!a[0].Interval().Infinite()), nil })
}

func extract(c *call, t *types.Type, field string, v value) (value, error) {
	var part datetime.Part
	u, err := datetime.ParseUnit(field, t.String())
	switch {
	case err != nil:
	case t == types.Date:
		part, err = datetime.ExtractDate(u, v.Int())
	case t == types.Interval:
		part, err = v.Interval().Extract(u)
	case t == types.Time || t == types.TimeTZ:
		part, err = v.TimeTZ().Extract(u, t == types.TimeTZ)
	default:
		part, err = zoneFor(c, t).ExtractTimestamp(u, v.Int(), t == types.TimestampTZ)
	}
	if err != nil || part.Form == numeric.NaN {
		return types.Null, err
	}
	return types.NewNumeric(part), nil
}

func truncate(c *call, a []value) (value, error) {
	t := c.Args[1]
	u, err := datetime.ParseUnit(a[0].Text(), t.String())
	if err != nil {
		return types.Null, err
	} else if t == types.Interval {
		return interval(a[1].Interval().Truncate(u))
	}
	z, err := zoneArgument(c, t, a, 2)
	if err != nil {
		return types.Null, err
	}
	return integer(z.Truncate(a[1].Int(), u))
}

func declareConstructors(t *builtin.Table) {
	const fields = "(year int4, month int4, mday int4, hour int4, min int4, sec float8"
	t.Func("make_date(year int4, month int4, day int4) date", func(_ *call, a []value) (value, error) { return integer(makeDate(a)) })
	t.Func("make_time(hour int4, min int4, sec float8) time", func(_ *call, a []value) (value, error) { return integer(makeClock(a)) })
	t.Func("make_timestamp"+fields+") timestamp", makeTimestamp)
	t.Func("make_timestamptz"+fields+") timestamptz stable", makeTimestamp)
	t.Func("make_timestamptz"+fields+", timezone text) timestamptz stable", makeTimestamp)
	t.Func("make_interval(years int4 = 0, months int4 = 0, weeks int4 = 0, days int4 = 0, hours int4 = 0, mins int4 = 0, secs float8 = 0.0) interval",
		func(_ *call, a []value) (value, error) {
			if secs := a[6].Float(); !math.IsInf(secs, 0) && math.IsInf(secs*1e6, 0) {
				return types.Null, types.OutOfRange(types.Float8)
			}
			return interval(datetime.MakeInterval(a[0].Int(), a[1].Int(), a[2].Int(), a[3].Int(), a[4].Int(), a[5].Int(), a[6].Float()))
		})
	t.Func("to_timestamp(float8) timestamptz", func(_ *call, a []value) (value, error) {
		switch micros := math.RoundToEven((a[0].Float() + float64(datetime.UnixEpoch*86400)) * 1e6); {
		case math.IsInf(a[0].Float(), 1):
			return types.NewInt(datetime.Late), nil
		case math.IsInf(a[0].Float(), -1):
			return types.NewInt(datetime.Early), nil
		case math.Abs(micros) < math.MaxInt64:
			return integer(datetime.CheckTimestamp(int64(micros)))
		}
		return types.Null, datetime.ErrTimestampRange
	})
}

func makeDate(a []value) (int64, error) {
	year, month, day := int(a[0].Int()), int(a[1].Int()), int(a[2].Int())
	if year < 0 {
		year++
	}
	if a[0].Int() == 0 || !datetime.ValidDay(year, month, day) {
		return 0, pgerr.New(pgerr.DatetimeFieldOverflow, "date field value out of range: %d-%02d-%02d", a[0].Int(), month, day)
	}
	return datetime.CheckDate(datetime.DateOf(year, month, day))
}

func makeClock(a []value) (int64, error) {
	micros := math.RoundToEven(a[2].Float() * 1e6)
	if clock, ok := datetime.Clock(int(a[0].Int()), int(a[1].Int()), int64(micros)); ok && micros >= 0 && micros <= 60e6 {
		return clock, nil
	}
	return 0, pgerr.New(pgerr.DatetimeFieldOverflow, "time field value out of range: %d:%02d:%02g", a[0].Int(), a[1].Int(), a[2].Float())
}

func makeTimestamp(c *call, a []value) (value, error) {
	date, err := makeDate(a)
	if err != nil {
		return types.Null, err
	}
	clock, err := makeClock(a[3:])
	if err != nil {
		return types.Null, err
	}
	z := zoneFor(c, c.Result)
	if len(a) > 6 {
		if z, err = offsetOrZone(c, a[6].Text()); err != nil {
			return types.Null, err
		}
	}
	return integer(z.Timestamp(date, clock))
}

// offsetOrZone takes a signed number as ISO 8601 does, and not as a POSIX rule.
func offsetOrZone(c *call, name string) (*datetime.Zone, error) {
	switch offset, err := datetime.ParseOffset(name); {
	case err == nil:
		return datetime.FixedZone(offset), nil
	case pgerr.Is(err, pgerr.InvalidTimeZoneDisplacementValue), name != "" && name[0] >= '0' && name[0] <= '9':
		return nil, builtin.BadArgument(`invalid numeric time zone: "%s"`, name)
	}
	return c.FindZone(name)
}
