package temporal

import (
	"cmp"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

func declareArithmetic(t *builtin.Table) {
	plus := func(left, right, result string, f builtin.Scalar) {
		t.Func("+("+left+", "+right+") "+result, f)
		t.Func("+("+right+", "+left+") "+result, builtin.Commuted(f))
	}
	for _, typ := range []*types.Type{types.Date, types.Time, types.TimeTZ, types.Timestamp, types.TimestampTZ} {
		result := typ.Name + volatility(typ)
		if typ == types.Date {
			result = "timestamp"
		}
		plus(typ.Name, "interval", result, shift(typ, 1))
		t.Func("-("+typ.Name+", interval) "+result, shift(typ, -1))
	}
	for _, args := range []string{"(timestamptz, interval) timestamptz stable", "(timestamptz, interval, text) timestamptz"} {
		t.Func("date_add"+args, shift(types.TimestampTZ, 1))
		t.Func("date_subtract"+args, shift(types.TimestampTZ, -1))
	}
	plus("date", "int4", "date", addDays(1))
	t.Func("-(date, int4) date", addDays(-1))
	t.Func("-(date, date) int4", func(_ *call, a []value) (value, error) {
		if datetime.Infinite(a[0].Int()) || datetime.Infinite(a[1].Int()) {
			return types.Null, pgerr.New(pgerr.DatetimeFieldOverflow, "cannot subtract infinite dates")
		}
		return types.NewInt(a[0].Int() - a[1].Int()), nil
	})
	plus("date", "time", "timestamp", combine)
	plus("date", "timetz", "timestamptz", combine)
	t.Func("timestamp(date, time) timestamp", combine)
	t.Func("timestamptz(date, timetz) timestamptz", combine)
	t.Func("timestamptz(date, time) timestamptz stable", func(c *call, a []value) (value, error) { return integer(c.Zone.Timestamp(a[0].Int(), a[1].Int())) })
	t.Func("-(time, time) interval", func(_ *call, a []value) (value, error) {
		return interval(datetime.Interval{Micros: a[0].Int() - a[1].Int()}, nil)
	})
	for _, typ := range timestamps {
		named := func(signature string) string { return strings.ReplaceAll(signature, "T", typ.Name) }
		t.Func(named("- T_mi(T, T) interval"), func(_ *call, a []value) (value, error) { return interval(datetime.Sub(a[0].Int(), a[1].Int())) })
		t.Func(named("age(T, T) interval"), func(c *call, a []value) (value, error) {
			z := zoneFor(c, typ)
			return interval(datetime.Age(z.Local(a[0].Int()), z.Local(a[1].Int())))
		})
		t.Func(named("age(T) interval stable"), func(c *call, a []value) (value, error) {
			today, _ := datetime.Split(c.Zone.Local(c.Now))
			return interval(datetime.Age(today*datetime.Day, zoneFor(c, typ).Local(a[0].Int())))
		})
		t.Func(named("date_bin(interval, T, T) T"), func(_ *call, a []value) (value, error) {
			return integer(datetime.Bin(a[0].Interval(), a[1].Int(), a[2].Int()))
		})
		t.Set(named("generate_series(T, T, interval) setof T")+volatility(typ), series)
	}
	t.Set("generate_series(timestamptz, timestamptz, interval, text) setof timestamptz", series)

	t.Func("+ interval_pl(interval, interval) interval", func(_ *call, a []value) (value, error) { return interval(a[0].Interval().Add(a[1].Interval())) })
	t.Func("- interval_mi(interval, interval) interval", func(_ *call, a []value) (value, error) { return interval(a[0].Interval().Sub(a[1].Interval())) })
	t.Func("- interval_um(interval) interval", func(_ *call, a []value) (value, error) { return interval(a[0].Interval().Neg()) })
	t.Func("/ interval_div(interval, float8) interval", func(_ *call, a []value) (value, error) { return interval(a[0].Interval().Div(a[1].Float())) })
	times := func(_ *call, a []value) (value, error) { return interval(a[0].Interval().Mul(a[1].Float())) }
	t.Func("* interval_mul(interval, float8) interval", times)
	t.Func("*(float8, interval) interval", builtin.Commuted(times))
	for _, what := range []string{"hours", "days", "interval"} {
		t.Func("justify_"+what+"(interval) interval", func(_ *call, a []value) (value, error) {
			return interval(a[0].Interval().Justify(what != "days", what != "hours"))
		})
	}
}

// zoneArgument returns the zone that the argument at an index names, or else that in which t is computed.
func zoneArgument(c *call, t *types.Type, a []value, index int) (*datetime.Zone, error) {
	if index < len(a) {
		return c.FindZone(a[index].Text())
	}
	return zoneFor(c, t), nil
}

// shift adds an interval to a value of t, or with a negative sign subtracts it.
func shift(t *types.Type, sign int64) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		ts, iv := a[0].Int(), a[1].Interval()
		if t == types.Time || t == types.TimeTZ {
			return shiftClock(a[0], iv, sign)
		}
		z, err := zoneArgument(c, t, a, 2)
		if err == nil && t == types.Date {
			ts, err = utc.Timestamp(ts, 0)
		}
		if err == nil && sign < 0 {
			iv, err = iv.Neg()
		}
		if err != nil {
			return types.Null, err
		}
		return integer(z.Add(ts, iv))
	}
}

func shiftClock(v value, iv datetime.Interval, sign int64) (value, error) {
	if iv.Infinite() {
		return types.Null, pgerr.New(pgerr.DatetimeFieldOverflow, "cannot use an infinite interval as a time")
	}
	t := v.TimeTZ()
	t.Clock = datetime.WrapClock(t.Clock + sign*(iv.Micros%datetime.Day))
	return types.NewTimeTZ(t), nil
}

func addDays(sign int64) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		if datetime.Infinite(a[0].Int()) {
			return a[0], nil
		}
		return integer(datetime.CheckDate(a[0].Int() + sign*a[1].Int()))
	}
}

func combine(_ *call, a []value) (value, error) {
	return integer(utc.Timestamp(a[0].Int(), a[1].TimeTZ().UTC()))
}

func series(c *call, a []value) (builtin.Iterator, error) {
	ts, stop, step, started := a[0].Int(), a[1].Int(), a[2].Interval(), false
	if step.Sign() == 0 || step.Infinite() {
		return nil, builtin.BadArgument("step size cannot be zero or infinite")
	}
	z, err := zoneArgument(c, c.Args[0], a, 3)
	return func() (_ value, _ bool, err error) {
		if started {
			ts, err = z.Add(ts, step)
		}
		started = true
		return types.NewInt(ts), err == nil && cmp.Compare(ts, stop) != step.Sign(), err
	}, err
}
