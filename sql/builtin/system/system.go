// Package system declares the functions that belong to no one type: of chance, waiting, enums and
// the inspection of values.
package system

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	declareLSN(t)
	t.Func("pg_typeof(any) regtype stable nonstrict", func(c *call, _ []value) (value, error) { return types.NewOID(c.Args[0].OID), nil })
	t.Func("pg_collation_for(any) text stable nonstrict", collationFor)
	t.Func("num_nulls(variadic any) int4 nonstrict", countNulls(true))
	t.Func("num_nonnulls(variadic any) int4 nonstrict", countNulls(false))
	t.Func("booland_statefunc(bool, bool) bool", func(_ *call, a []value) (value, error) { return types.NewBool(a[0].Bool() && a[1].Bool()), nil })
	t.Func("boolor_statefunc(bool, bool) bool", func(_ *call, a []value) (value, error) { return types.NewBool(a[0].Bool() || a[1].Bool()), nil })

	t.Func("pg_column_size(any) int4 stable", func(c *call, a []value) (value, error) {
		if c.Args[0].Len > 0 {
			return types.NewInt(int64(c.Args[0].Len)), nil
		}
		return types.NewInt(int64(len(c.Args[0].AppendFramed(nil, a[0])))), nil
	})

	t.Func("pg_sleep(float8) void volatile", func(c *call, a []value) (value, error) { return sleep(c, a[0].Float()) })
	t.Func("pg_sleep_for(interval) void volatile", func(c *call, a []value) (value, error) {
		days, micros := a[0].Interval().Span()
		return sleep(c, float64(days)*86400+float64(micros)/1e6)
	})
	t.Func("pg_sleep_until(timestamptz) void volatile", func(c *call, a []value) (value, error) {
		return sleep(c, (float64(a[0].Int())-float64(datetime.FromTime(time.Now())))/1e6)
	})

	t.Func("pg_size_pretty(int8) text", func(_ *call, a []value) (value, error) { return prettySize(numeric.FromInt(a[0].Int())) })
	t.Func("pg_size_pretty(numeric) text", func(_ *call, a []value) (value, error) { return prettySize(a[0].Numeric()) })
	t.Func("pg_size_bytes(text) int8", builtin.Unary(parseSize))

	t.Func("enum_first(anyenum) anyenum stable nonstrict", enumEnd(0))
	t.Func("enum_last(anyenum) anyenum stable nonstrict", enumEnd(1))
	t.Func("enum_range(anyenum) anyarray stable nonstrict", func(c *call, _ []value) (value, error) { return enumRange(c, make([]value, 2)) })
	t.Func("enum_range(anyenum, anyenum) anyarray stable nonstrict", enumRange)
	declareRandom(t)
}

func collationFor(c *call, _ []value) (value, error) {
	switch t := c.Args[0]; {
	case t == types.Unknown, c.Collation == types.Indeterminate:
		return types.Null, nil
	case t.Collation == nil:
		return types.Null, pgerr.New(pgerr.DatatypeMismatch, "collations are not supported by type %s", t)
	default:
		return types.NewText(strconv.Quote(cmp.Or(c.Collation, t.Collation).Name)), nil
	}
}

func countNulls(null bool) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		values, _, ok := c.Spread(a, 0)
		if !ok {
			return types.Null, nil
		}
		var n int64
		for _, v := range values {
			if v.IsNull() == null {
				n++
			}
		}
		return types.NewInt(n), nil
	}
}

func sleep(c *call, seconds float64) (value, error) {
	const between = 0.01 // Seconds between checks for a cancel.
	for start := time.Now(); ; {
		left := seconds - time.Since(start).Seconds()
		if err := c.Poll(); err != nil || left <= 0 || math.IsNaN(left) {
			return types.NewText(""), err
		}
		time.Sleep(time.Duration(min(left, between) * float64(time.Second)))
	}
}

var sizeUnits = []string{"bytes", "kB", "MB", "GB", "TB", "PB"}

func prettySize(size numeric.Decimal) (value, error) {
	unit, shown := 0, size
	for ; unit < len(sizeUnits)-1 && shown.Abs().Cmp(numeric.FromInt(10240)) >= 0 && size.Form == numeric.Finite; unit++ {
		shown = size.DivAt(numeric.FromInt(1<<(10*unit+10)), 0)
	}
	return types.NewText(shown.String() + " " + sizeUnits[unit]), nil
}

func parseSize(v value) (value, error) {
	text := strings.TrimSpace(v.Text())
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	unit := 0
	if name := text[len(number):]; name != "" && !strings.EqualFold(name, "b") {
		unit = slices.IndexFunc(sizeUnits, func(u string) bool { return strings.EqualFold(u, name) })
	}
	d, err := numeric.Parse(number)
	if unit < 0 || pgerr.Is(err, pgerr.InvalidTextRepresentation) {
		return types.Null, builtin.BadArgument(`invalid size: "%s"`, v.Text())
	} else if bytes, ok := d.Mul(numeric.FromInt(1 << (10 * unit))).Int64(); ok {
		return types.NewInt(bytes), err
	}
	return types.Null, types.OutOfRange(types.Int8)
}

// enumEnd returns the first label for end 0, and the last for end 1.
func enumEnd(end int) builtin.Scalar {
	return func(c *call, _ []value) (value, error) {
		labels := c.Result.Labels
		if len(labels) == 0 {
			return types.Null, pgerr.New(pgerr.ObjectNotInPrerequisiteState, "enum %s contains no values", c.Result)
		}
		return labels[end*(len(labels)-1)].Value(c.Result)
	}
}

func enumRange(c *call, a []value) (value, error) {
	var elems []value
	for _, l := range c.Args[0].Labels {
		if (a[0].IsNull() || l.Key >= a[0].Text()) && (a[1].IsNull() || l.Key <= a[1].Text()) {
			v, err := l.Value(c.Args[0])
			if err != nil {
				return types.Null, err
			}
			elems = append(elems, v)
		}
	}
	return types.NewList(elems), nil
}
