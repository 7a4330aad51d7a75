// Package temporal declares the functions, operators and casts of dates, times and intervals.
package temporal

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/compare"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	t.Func("now transaction_timestamp() timestamptz stable", func(c *call, _ []value) (value, error) { return types.NewInt(c.Now), nil })
	t.Func("statement_timestamp() timestamptz stable", func(c *call, _ []value) (value, error) { return types.NewInt(c.StatementTime), nil })
	t.Func("clock_timestamp() timestamptz volatile", func(*call, []value) (value, error) { return types.NewInt(datetime.FromTime(time.Now())), nil })
	t.Func("timeofday() text volatile", func(c *call, _ []value) (value, error) {
		now := datetime.FromTime(time.Now())
		abbreviation, _ := c.Zone.At(now)
		return types.NewText(datetime.ToTime(c.Zone.Local(now)).Format("Mon Jan 02 15:04:05.000000 2006 ") + abbreviation), nil
	})
	declareCasts(t)
	declareComparisons(t)
	declareArithmetic(t)
	declareFields(t)
	declareConstructors(t)
	declareZones(t)
}

func integer(i int64, err error) (value, error) { return types.NewInt(i), err }

func interval(iv datetime.Interval, err error) (value, error) { return types.NewInterval(iv), err }

// utc is the zone in which timestamps without one are computed.
var utc *datetime.Zone

// zoneFor returns the zone in which values of t are computed.
func zoneFor(c *call, t *types.Type) *datetime.Zone {
	if t == types.TimestampTZ {
		return c.Zone
	}
	return utc
}

func volatility(t *types.Type) string {
	if t == types.TimestampTZ {
		return " stable"
	}
	return ""
}

var timestamps = []*types.Type{types.Timestamp, types.TimestampTZ}

func declareCasts(t *builtin.Table) {
	cast := func(from, to *types.Type, context builtin.CastContext, convert builtin.Converter) {
		c := builtin.Cast{From: from, To: to, Context: context, Convert: convert}
		if from == types.TimestampTZ || to == types.TimestampTZ || to == types.TimeTZ {
			c.Volatility = builtin.Stable
		}
		t.Cast(c)
	}
	cast(types.Date, types.Timestamp, builtin.Implicit, func(_ *types.Env, v value) (value, error) { return integer(utc.Timestamp(v.Int(), 0)) })
	cast(types.Date, types.TimestampTZ, builtin.Implicit, func(env *types.Env, v value) (value, error) { return integer(env.Zone.Timestamp(v.Int(), 0)) })
	cast(types.Timestamp, types.TimestampTZ, builtin.Implicit, func(env *types.Env, v value) (value, error) { return instant(env.Zone, v) })
	cast(types.TimestampTZ, types.Timestamp, builtin.Assignment, func(env *types.Env, v value) (value, error) { return local(env.Zone, v) })
	for _, from := range timestamps {
		part := func(to *types.Type, pick func(date int64, clock datetime.TimeTZ) value) {
			cast(from, to, builtin.Assignment, func(env *types.Env, v value) (value, error) {
				ts := v.Int()
				if datetime.Infinite(ts) && to != types.Date {
					return types.Null, nil
				} else if from == types.TimestampTZ {
					ts = env.Zone.Local(ts)
				}
				date, clock := datetime.Split(ts)
				return pick(date, datetime.TimeTZ{Clock: clock, Offset: int((ts - v.Int()) / datetime.Second)}), nil
			})
		}
		part(types.Date, func(date int64, _ datetime.TimeTZ) value { return types.NewInt(date) })
		part(types.Time, func(_ int64, t datetime.TimeTZ) value { return types.NewInt(t.Clock) })
		if from == types.TimestampTZ {
			part(types.TimeTZ, func(_ int64, t datetime.TimeTZ) value { return types.NewTimeTZ(t) })
		}
	}
	cast(types.Time, types.Interval, builtin.Implicit, func(_ *types.Env, v value) (value, error) { return interval(datetime.Interval{Micros: v.Int()}, nil) })
	cast(types.Interval, types.Time, builtin.Assignment, func(_ *types.Env, v value) (value, error) { return shiftClock(types.NewInt(0), v.Interval(), 1) })
	cast(types.TimeTZ, types.Time, builtin.Assignment, func(_ *types.Env, v value) (value, error) { return types.NewInt(v.Int()), nil })
	cast(types.Time, types.TimeTZ, builtin.Implicit, func(env *types.Env, v value) (value, error) {
		today, _ := datetime.Split(env.Zone.Local(env.Now))
		return types.NewTimeTZ(datetime.TimeTZ{Clock: v.Int(), Offset: env.Zone.LocalOffset(today*datetime.Day + v.Int())}), nil
	})
}

func instant(z *datetime.Zone, v value) (value, error) {
	return integer(datetime.CheckTimestamp(z.Instant(v.Int())))
}
func local(z *datetime.Zone, v value) (value, error) {
	return integer(datetime.CheckTimestamp(z.Local(v.Int())))
}

func declareComparisons(t *builtin.Table) {
	points := []*types.Type{types.Date, types.Timestamp, types.TimestampTZ}
	for i, low := range points {
		for _, high := range points[i+1:] {
			order := func(c *call, a, b value) (int, error) {
				ts := a.Int()
				if low == types.Date {
					var err error
					if ts, err = datetime.Join(ts, 0); err != nil {
						return cmp.Compare(datetime.Late-1, b.Int()), nil // Later than any finite timestamp.
					}
				}
				return cmp.Compare(zoneFor(c, high).Instant(ts), b.Int()), nil
			}
			compare.DeclareMixed(t, fmt.Sprintf("(%s, %s) bool%s", low.Name, high.Name, volatility(high)), order)
			compare.DeclareMixed(t, fmt.Sprintf("(%s, %s) bool%s", high.Name, low.Name, volatility(high)), func(c *call, a, b value) (int, error) {
				sign, err := order(c, b, a)
				return -sign, err
			})
		}
	}
	for _, typ := range []*types.Type{types.Time, types.Timestamp, types.TimestampTZ} {
		for _, first := range []string{typ.Name, "interval"} {
			for _, second := range []string{typ.Name, "interval"} {
				t.Func(fmt.Sprintf("overlaps(%[1]s, %s, %[1]s, %[3]s) bool%s nonstrict", typ.Name, first, second, volatility(typ)), overlaps)
			}
		}
	}
	t.Func("overlaps(timetz, timetz, timetz, timetz) bool nonstrict", overlaps)
}

// overlaps follows the standard's rules for periods with an unknown end.
func overlaps(c *call, a []value) (value, error) {
	t := c.Args[0]
	var starts, ends [2]value
	for i := range starts {
		start, end := a[2*i], a[2*i+1]
		if c.Args[2*i+1] == types.Interval {
			var err error
			if start.IsNull() || end.IsNull() {
				end = types.Null
			} else if end, err = shift(t, 1)(c, a[2*i:2*i+2]); err != nil {
				return types.Null, err
			}
		}
		if t.CompareIn(start, end, types.Order{}) > 0 {
			start, end = end, start
		}
		if starts[i], ends[i] = start, end; start.IsNull() {
			return types.Null, nil
		}
	}
	sign := t.Compare(starts[0], starts[1], nil)
	later := max(-sign, 0)
	switch earlierEnd := ends[1-later]; {
	case sign != 0 && !earlierEnd.IsNull() && t.Compare(starts[later], earlierEnd, nil) < 0:
		return types.NewBool(true), nil
	case ends[0].IsNull() || ends[1].IsNull():
		return types.Null, nil
	}
	return types.NewBool(sign == 0), nil
}

func declareZones(t *builtin.Table) {
	for _, c := range []struct {
		from, to string
		convert  func(c *call, z *datetime.Zone, v value) (value, error)
	}{
		{"timestamp", "timestamptz", func(_ *call, z *datetime.Zone, v value) (value, error) { return instant(z, v) }},
		{"timestamptz", "timestamp", func(_ *call, z *datetime.Zone, v value) (value, error) { return local(z, v) }},
		{"timetz", "timetz", func(c *call, z *datetime.Zone, v value) (value, error) {
			offset := z.Offset(c.Now)
			return types.NewTimeTZ(datetime.TimeTZ{Clock: datetime.WrapClock(v.TimeTZ().UTC() + int64(offset)*datetime.Second), Offset: offset}), nil
		}},
	} {
		t.Func("timezone("+c.from+") "+c.to+" stable", func(call *call, a []value) (value, error) { return c.convert(call, call.Zone, a[0]) })
		t.Func("timezone(text, "+c.from+") "+c.to, func(call *call, a []value) (value, error) {
			z, err := call.FindZone(a[0].Text())
			if err != nil {
				return types.Null, err
			}
			return c.convert(call, z, a[1])
		})
		t.Func("timezone(interval, "+c.from+") "+c.to, func(call *call, a []value) (value, error) {
			iv := a[0].Interval()
			if iv.Months != 0 || iv.Days != 0 || max(iv.Micros, -iv.Micros) > 7*datetime.Day {
				return types.Null, builtin.BadArgument(`interval time zone "%s" must not include months or days`, types.Interval.Text(call.Env, a[0]))
			}
			return c.convert(call, datetime.FixedZone(int(iv.Micros/datetime.Second)), a[1])
		})
	}
}
