// Package formatting declares to_char, to_date, to_timestamp and to_number.
package formatting

import (
	"cmp"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/numeric"
	"github.com/spandreldb/spandrel/sql/types/picture"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	for _, name := range []string{"timestamp", "timestamptz", "interval"} {
		t.Func("to_char("+name+", text) text stable", withTemplate(timeTemplate, formatTime))
	}
	for _, name := range []string{"int4", "int8", "float4", "float8", "numeric"} {
		t.Func("to_char("+name+", text) text stable", withTemplate(picture.NewNumber, formatNumber))
	}
	t.Func("to_date(text, text) date stable", withTemplate(timeTemplate, parseTime))
	t.Func("to_timestamp(text, text) timestamptz stable", withTemplate(timeTemplate, parseTime))
	t.Func("to_number(text, text) numeric stable", withTemplate(picture.NewNumber, func(_ *call, n *picture.Number, a []value) (value, error) {
		if a[1].Text() == "" {
			return types.Null, nil
		}
		d, err := n.Parse(a[0].Text())
		return types.NewNumeric(d), err
	}))
}

const maxTemplate = 256 << 10

func timeTemplate(text string) (picture.Time, error) { return picture.NewTime(text), nil }

// withTemplate is for a function whose second argument is a template, which it reads once.
func withTemplate[T any](read func(string) (T, error), f func(*call, T, []value) (value, error)) builtin.Scalar {
	return func(c *call, a []value) (value, error) {
		if len(a[1].Text()) > maxTemplate {
			return types.Null, pgerr.New(pgerr.ProgramLimitExceeded, "a template can have at most %d bytes", maxTemplate)
		}
		template, err := builtin.Cached(c, a[1].Text(), read)
		if err != nil {
			return types.Null, err
		}
		return f(c, template, a)
	}
}

func formatTime(c *call, t picture.Time, a []value) (value, error) {
	var text string
	var err error
	switch interval := c.Args[0] == types.Interval; {
	case len(t) == 0, interval && a[0].Interval().Infinite(), !interval && datetime.Infinite(a[0].Int()):
		return types.Null, nil
	case interval:
		text, err = t.FormatInterval(a[0].Interval())
	default:
		text, err = t.Format(a[0].Int(), c.Zone, c.Args[0] == types.TimestampTZ)
	}
	return types.NewText(text), err
}

func formatNumber(c *call, n *picture.Number, a []value) (value, error) {
	var d numeric.Decimal
	significant := 0
	switch c.Args[0] {
	case types.Numeric:
		d = a[0].Numeric()
	case types.Float4:
		d, significant = numeric.FromFloat(a[0].Float(), 17), 6
	case types.Float8:
		d, significant = numeric.FromFloat(a[0].Float(), 17), 15
	default:
		d = numeric.FromInt(a[0].Int())
	}
	return types.NewText(n.Format(d, significant)), nil
}

func parseTime(c *call, t picture.Time, a []value) (value, error) {
	r, err := t.Parse(&c.Settings, a[0].Text(), false)
	var result int64
	if err == nil && c.Result == types.Date {
		result, err = datetime.CheckDate(r.Date)
	} else if err == nil {
		result, err = cmp.Or(r.Zone, c.Zone).Timestamp(r.Date, r.Clock)
	}
	return types.NewInt(result), err
}
