package jsonpath

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/numeric"
	"github.com/spandreldb/spandrel/sql/types/picture"
)

type method struct {
	run     func(r *runner, n *node, it item, next sink) error
	maxArgs int
	argKind jsonb.Kind
}

var methods = map[string]method{
	"type":         {run: converting(typeOf)},
	"size":         {run: size},
	"keyvalue":     {run: keyValue},
	"abs":          {run: rounding(numeric.Decimal.Abs)},
	"floor":        {run: rounding(numeric.Decimal.Floor)},
	"ceiling":      {run: rounding(numeric.Decimal.Ceil)},
	"double":       {run: converting(toDouble)},
	"integer":      {run: converting(toInteger(32))},
	"bigint":       {run: converting(toInteger(64))},
	"number":       {run: converting(toDecimal)},
	"decimal":      {converting(toDecimal), 2, jsonb.KindNumber},
	"boolean":      {run: converting(toBoolean)},
	"string":       {run: converting(toString)},
	"datetime":     {toMoment(shape{}), 1, jsonb.KindString},
	"date":         {run: toMoment(shape{hasDate: true})},
	"time":         {toMoment(shape{hasClock: true}), 1, jsonb.KindNumber},
	"time_tz":      {toMoment(shape{hasClock: true, hasZone: true}), 1, jsonb.KindNumber},
	"timestamp":    {toMoment(shape{hasDate: true, hasClock: true}), 1, jsonb.KindNumber},
	"timestamp_tz": {toMoment(shape{true, true, true}), 1, jsonb.KindNumber},
}

// converting is for a method that gives one value, which is missing if the item does not suit it.
func converting(convert func(n *node, it item) (jsonb.Value, error)) func(*runner, *node, item, sink) error {
	return func(_ *runner, n *node, it item, next sink) error {
		v, err := convert(n, it)
		if err != nil {
			return err
		} else if v == "" {
			return pgerr.New(pgerr.NonNumericSQLJSONItem, "jsonpath item method .%s() cannot be applied to %.40s", n.name, it.json)
		}
		return next(item{json: v})
	}
}

func rounding(f func(numeric.Decimal) numeric.Decimal) func(*runner, *node, item, sink) error {
	return converting(func(_ *node, it item) (jsonb.Value, error) {
		if !it.is(jsonb.KindNumber) {
			return "", nil
		}
		return jsonb.NewNumber(f(it.json.Number())), nil
	})
}

func typeOf(_ *node, it item) (jsonb.Value, error) {
	if it.moment != nil {
		return jsonb.NewString(it.moment.String()), nil
	}
	return jsonb.NewString(it.json.Kind().String()), nil
}

func size(r *runner, _ *node, it item, next sink) error {
	if it.is(jsonb.KindArray) {
		return next(number(numeric.FromInt(int64(it.json.Len()))))
	} else if r.lax {
		return next(number(numeric.FromInt(1)))
	}
	return r.mismatch(pgerr.SQLJSONArrayNotFound, "jsonpath item method .size() can only be applied to an array")
}

// keyValue identifies an object by its offset in the document, or else by a count.
func keyValue(r *runner, _ *node, it item, next sink) error {
	if !it.is(jsonb.KindObject) {
		return pgerr.New(pgerr.SQLJSONObjectNotFound, "jsonpath item method .keyvalue() can only be applied to an object")
	}
	id, inside := r.root.json.OffsetOf(it.json)
	if !inside {
		r.objects++
		id = r.objects * 1e10
	}
	var pairs []jsonb.Value
	for _, m := range it.json.Members() {
		pairs = append(pairs, jsonb.NewObject([]jsonb.Member[jsonb.Value]{
			{Key: "id", Value: jsonb.NewNumber(numeric.FromInt(id))}, {Key: "key", Value: jsonb.NewString(m.Key)}, {Key: "value", Value: m.Value},
		}))
	}
	return each(pairs, next)
}

// asNumber reads a number, or a string that holds one.
func asNumber(it item) (numeric.Decimal, bool) {
	if it.is(jsonb.KindNumber) {
		return it.json.Number(), true
	}
	d, err := numeric.Parse(it.json.Unquoted())
	return d, it.is(jsonb.KindString) && err == nil && d.Form == numeric.Finite
}

func toDouble(_ *node, it item) (jsonb.Value, error) {
	switch d, ok := asNumber(it); {
	case !ok || math.IsInf(d.Float(), 0) || d.Float() == 0 && d.Sign() != 0:
		return "", nil
	case it.is(jsonb.KindString):
		return jsonb.NewNumber(numeric.FromFloat(d.Float(), 15)), nil
	}
	return it.json, nil
}

func toInteger(bits int) func(*node, item) (jsonb.Value, error) {
	return func(_ *node, it item) (jsonb.Value, error) {
		d, ok := asNumber(it)
		if i, fits := d.Int64(); ok && fits && i<<(64-bits)>>(64-bits) == i && (it.is(jsonb.KindNumber) || !strings.ContainsAny(it.json.Unquoted(), ".eE")) {
			return jsonb.NewNumber(numeric.FromInt(i)), nil
		}
		return "", nil
	}
}

// argument returns a method's integer argument, and whether it fits in 32 bits.
func (n *node) argument(i int) (int, bool) {
	value, fits := n.args[i].literal.Number().Int64()
	return int(value), fits && value == int64(int32(value))
}

func toDecimal(n *node, it item) (jsonb.Value, error) {
	d, ok := asNumber(it)
	var limits [2]int
	for i := 0; i < len(n.args) && ok; i++ {
		limits[i], ok = n.argument(i)
	}
	if precision, scale := limits[0], limits[1]; ok && len(n.args) > 0 {
		if precision < 1 || max(precision, scale, -scale) > 1000 {
			return "", pgerr.New(pgerr.InvalidParameterValue, "NUMERIC precision %d or scale %d is out of range", precision, scale)
		}
		fitted, err := d.Fit(precision, scale)
		d, ok = fitted, err == nil
	}
	if !ok {
		return "", nil
	}
	return jsonb.NewNumber(d), nil
}

func toBoolean(_ *node, it item) (jsonb.Value, error) {
	text := strings.ToLower(it.json.Unquoted())
	abbreviates := func(word string) bool { return text != "" && strings.HasPrefix(word, text) }
	switch i, err := strconv.ParseInt(text, 10, 32); {
	case err == nil && (it.is(jsonb.KindNumber) || text == "0" || text == "1"):
		return jsonb.NewBool(i != 0), nil
	case it.is(jsonb.KindNull):
	case abbreviates("true"), abbreviates("yes"), text == "on":
		return jsonb.NewBool(true), nil
	case abbreviates("false"), abbreviates("no"), text == "of", text == "off":
		return jsonb.NewBool(false), nil
	}
	return "", nil
}

func toString(_ *node, it item) (jsonb.Value, error) {
	if it.is(jsonb.KindNull) || it.json.Kind() >= jsonb.KindArray {
		return "", nil
	}
	return jsonb.NewString(it.json.Unquoted()), nil
}

// shape tells the five types of date and time apart.
type shape struct{ hasDate, hasClock, hasZone bool }

func (s shape) String() string {
	name, zone := "time", " without time zone"
	if !s.hasClock {
		return "date"
	} else if s.hasDate {
		name = "timestamp"
	}
	if s.hasZone {
		zone = " with time zone"
	}
	return name + zone
}

// moment is a reading of a clock and calendar at an offset. The parts that its shape lacks are zero.
type moment struct {
	shape
	date int64
	datetime.TimeTZ
}

func (m moment) item() item {
	var text []byte
	switch ts := m.date*datetime.Day + m.UTC(); {
	case !m.hasClock:
		text = new(datetime.Settings).AppendDate(nil, m.date)
	case m.hasDate:
		text = datetime.AppendISO(nil, ts, datetime.FixedZone(m.Offset), m.hasZone)
	case m.hasZone:
		text = datetime.AppendISOOffset(datetime.AppendClock(nil, m.Clock), m.Offset)
	default:
		text = datetime.AppendClock(nil, m.Clock)
	}
	return item{jsonb.NewString(string(text)), &m}
}

var isoTemplates = func() []picture.Time {
	templates := []picture.Time{picture.NewTime("YYYY-MM-DD")}
	for _, date := range []string{"", "YYYY-MM-DD ", `YYYY-MM-DD"T"`} {
		for _, tail := range []string{".USTZ", "TZ", ".US", ""} {
			templates = append(templates, picture.NewTime(date+"HH24:MI:SS"+tail))
		}
	}
	return templates
}()

func (r *runner) readISO(text string) (moment, bool) {
	for _, t := range isoTemplates {
		if m, mismatch := r.readMoment(t, text); mismatch == nil {
			return m, true
		}
	}
	return moment{}, false
}

func (r *runner) readMoment(t picture.Time, text string) (m moment, err error) {
	reading, err := t.Parse(r.Settings, text, true)
	m.hasDate, m.hasClock, m.hasZone = t.Has()
	if err == nil && (m.hasZone || !m.hasDate) && !m.hasClock {
		err = pgerr.New(pgerr.InvalidDatetimeFormat, "datetime format is not dated and not timed")
	}
	if m.Clock = reading.Clock; m.hasDate && err == nil {
		m.date, err = datetime.CheckDate(reading.Date)
	}
	if m.hasClock && err == nil {
		var local int64
		local, err = datetime.Join(m.date, m.Clock)
		m.Offset = reading.Zone.LocalOffset(local)
	}
	return m, err
}

// toMoment converts to a shape, or with none keeps that of the text.
func toMoment(target shape) func(*runner, *node, item, sink) error {
	return func(r *runner, n *node, it item, next sink) error {
		unrecognized := pgerr.New(pgerr.InvalidArgumentForSQLJSONDatetimeFunction, "%s format is not recognized: %.40s", n.name, it.json)
		if !it.is(jsonb.KindString) {
			return unrecognized
		}
		m, err := moment{}, error(unrecognized)
		if target == (shape{}) && len(n.args) > 0 {
			m, err = r.readMoment(picture.NewTime(n.args[0].literal.Unquoted()), it.json.Unquoted())
		} else if found, ok := r.readISO(it.json.Unquoted()); ok {
			m, err = found, nil
		}
		if err == nil && target != (shape{}) {
			if target.hasDate && !m.hasDate || !target.hasDate && (!m.hasClock || target.hasZone && m.hasDate && !m.hasZone) {
				return unrecognized
			} else if m, err = r.convert(m, target); len(n.args) > 0 {
				digits, ok := n.argument(0)
				if m.Clock = datetime.Round(m.Clock, digits); !ok {
					return unrecognized
				}
			}
		}
		if err != nil {
			return err
		}
		return next(m.item())
	}
}

func (r *runner) convert(m moment, target shape) (moment, error) {
	if m.hasZone != target.hasZone && !r.UseZone {
		return m, pgerr.New(pgerr.FeatureNotSupported, "cannot convert value from %s to %s without time zone usage", m.shape, target).
			WithHint("Use *_tz() function for time zone support.")
	}
	zone := r.Settings.Zone
	switch {
	case m.hasZone && m.hasDate && target != m.shape:
		ts := m.date*datetime.Day + m.UTC()
		m.date, m.Clock = datetime.Split(zone.Local(ts))
		m.Offset = zone.Offset(ts)
	case target.hasZone && !m.hasZone && m.hasDate:
		m.Offset = zone.LocalOffset(m.date*datetime.Day + m.Clock)
	case target.hasZone && !m.hasZone:
		m.Offset = zone.Offset(r.Settings.Now)
	}
	if m.shape = target; !m.hasZone {
		m.Offset = 0
	}
	if !m.hasDate {
		m.date = 0
	} else if !m.hasClock {
		m.Clock = 0
	}
	return m, nil
}

// compareMoments takes two that both have a date, or both have none.
func (r *runner) compareMoments(x, y moment) (int, error) {
	common := shape{x.hasDate, true, x.hasZone || y.hasZone}
	x, xErr := r.convert(x, common)
	y, yErr := r.convert(y, common)
	sign := cmp.Compare(min(max(x.date-y.date, -9), 9)*datetime.Day+x.UTC(), y.UTC())
	if !x.hasDate {
		sign = cmp.Or(sign, cmp.Compare(y.Offset, x.Offset))
	}
	return sign, cmp.Or(xErr, yErr)
}
