package types

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

// NewInterval makes an interval.
func NewInterval(iv datetime.Interval) Value {
	return newPair(uint64(iv.Micros), uint64(iv.Days)<<32|uint64(uint32(iv.Months)))
}

// Interval undoes NewInterval.
func (v Value) Interval() datetime.Interval {
	return datetime.Interval{Months: int32(v.b), Days: int32(v.b >> 32), Micros: v.Int()}
}

// NewTimeTZ makes a time with time zone.
func NewTimeTZ(t datetime.TimeTZ) Value { return newPair(uint64(t.Clock), uint64(t.Offset)) }

// TimeTZ undoes NewTimeTZ. It also reads a time, as if in UTC.
func (v Value) TimeTZ() datetime.TimeTZ { return datetime.TimeTZ{Clock: v.Int(), Offset: int(v.b)} }

func intResult(i int64, err error) (Value, error) { return NewInt(i), err }

var dateCodec = codec{
	layout: layoutInt,
	parse:  func(env *Env, _ *Type, s string) (Value, error) { return intResult(env.ParseDate(s)) },
	format: func(env *Env, _ *Type, dst []byte, v Value) []byte { return env.AppendDate(dst, v.Int()) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) {
		switch date := loadInt(b); date {
		case math.MinInt32:
			return NewInt(datetime.Early), nil
		case math.MaxInt32:
			return NewInt(datetime.Late), nil
		default:
			return intResult(datetime.CheckDate(date))
		}
	},
	send: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		return appendInt32s(dst, int(min(max(v.Int(), math.MinInt32), math.MaxInt32)))
	},
}

func nextDate(_ *Type, v Value) (Value, error) {
	if datetime.Infinite(v.Int()) {
		return Null, nil
	}
	return intResult(datetime.CheckDate(v.Int() + 1))
}

var timestampCodec, timestampTZCodec = newTimestampCodec(false), newTimestampCodec(true)

func newTimestampCodec(zoned bool) codec {
	return codec{
		layout:   layoutInt,
		parse:    func(env *Env, _ *Type, s string) (Value, error) { return intResult(env.ParseTimestamp(s, zoned)) },
		format:   func(env *Env, _ *Type, dst []byte, v Value) []byte { return env.AppendTimestamp(dst, v.Int(), zoned) },
		receive:  func(_ *Env, _ *Type, b []byte) (Value, error) { return intResult(datetime.CheckTimestamp(loadInt(b))) },
		send:     sendInt,
		modifier: secondsModifier,
	}
}

// secondsModifier is the number of digits after the second.
var secondsModifier = &modifier{
	encode: func(t *Type, args []int32) (int32, error) {
		if len(args) != 1 {
			return 0, errModifier
		} else if args[0] < 0 {
			return 0, pgerr.New(pgerr.InvalidParameterValue, "the precision of %s must not be negative", t)
		}
		return min(args[0], 6), nil
	},
	name: func(t *Type, typmod int32) string {
		return strings.Replace(t.String(), " ", fmt.Sprintf("(%d) ", typmod), 1)
	},
	fit: func(_ *Type, v Value, typmod int32, _ bool) (Value, error) {
		return newPair(uint64(datetime.Round(v.Int(), int(typmod))), v.b), nil
	},
}

var timeCodec = codec{
	layout: layoutInt,
	parse: func(env *Env, _ *Type, s string) (Value, error) {
		t, err := env.ParseTime(s, "time")
		return NewInt(t.Clock), err
	},
	format:   func(_ *Env, _ *Type, dst []byte, v Value) []byte { return datetime.AppendClock(dst, v.Int()) },
	receive:  receiveTime,
	send:     sendInt,
	modifier: secondsModifier,
}

// receiveTime reads a time, and after it any offset, which counts westward.
func receiveTime(_ *Env, _ *Type, b []byte) (Value, error) {
	t := datetime.TimeTZ{Clock: loadInt(b[:8]), Offset: -int(loadInt(b[8:]))}
	if t.Clock < 0 || t.Clock > datetime.Day || max(t.Offset, -t.Offset) >= 16*3600 {
		return Null, pgerr.New(pgerr.DatetimeFieldOverflow, "time out of range")
	}
	return NewTimeTZ(t), nil
}

var timeTZCodec = codec{
	layout: layoutPair,
	parse: func(env *Env, t *Type, s string) (Value, error) {
		parsed, err := env.ParseTime(s, t.String())
		return NewTimeTZ(parsed), err
	},
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		return datetime.AppendOffset(datetime.AppendClock(dst, v.Int()), v.TimeTZ().Offset)
	},
	receive: receiveTime,
	send: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		return appendInt32s(binary.BigEndian.AppendUint64(dst, v.a), -v.TimeTZ().Offset)
	},
	compare: func(_ *Type, a, b Value, _ *Collation) int {
		return cmp.Or(cmp.Compare(a.TimeTZ().UTC(), b.TimeTZ().UTC()), cmp.Compare(b.TimeTZ().Offset, a.TimeTZ().Offset))
	},
	key: func(_ *Type, dst []byte, v Value, _ *Collation) []byte {
		return appendIntKey(appendIntKey(dst, v.TimeTZ().UTC()), -int64(v.TimeTZ().Offset))
	},
	modifier: secondsModifier,
}

// An interval's modifier has its fields above this many bits of precision.
const (
	fieldsShift  = 16
	anyPrecision = 1<<fieldsShift - 1
)

func parseInterval(env *Env, s string, typmod int32) (Value, error) {
	iv, err := env.ParseInterval(s, datetime.Fields(typmod>>fieldsShift)&datetime.AllFields)
	return NewInterval(iv), err
}

var intervalCodec = codec{
	layout:  layoutPair,
	parse:   func(env *Env, _ *Type, s string) (Value, error) { return parseInterval(env, s, NoTypmod) },
	format:  func(env *Env, _ *Type, dst []byte, v Value) []byte { return env.AppendInterval(dst, v.Interval()) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) { return loadPair(b), nil },
	send:    func(_ *Env, _ *Type, dst []byte, v Value) []byte { return appendPair(dst, v) },
	compare: func(_ *Type, a, b Value, _ *Collation) int { return a.Interval().Compare(b.Interval()) },
	key: func(_ *Type, dst []byte, v Value, _ *Collation) []byte {
		days, micros := v.Interval().Span()
		return appendIntKey(appendIntKey(dst, days), micros)
	},
	modifier: &modifier{
		parse: parseInterval,
		encode: func(_ *Type, args []int32) (int32, error) {
			fields := datetime.Fields(args[0])
			switch {
			case len(args) > 2 || args[len(args)-1] < 0 || !fields.Valid():
				return 0, errModifier
			case len(args) == 2:
				return args[0]<<fieldsShift | min(args[1], 6), nil
			case fields == datetime.AllFields:
				return NoTypmod, nil
			}
			return args[0]<<fieldsShift | anyPrecision, nil
		},
		name: func(_ *Type, typmod int32) string {
			name := "interval" + datetime.Fields(typmod>>fieldsShift).String()
			if typmod&anyPrecision == anyPrecision {
				return name
			}
			return fmt.Sprintf("%s(%d)", name, typmod&anyPrecision)
		},
		fit: func(_ *Type, v Value, typmod int32, _ bool) (Value, error) {
			iv, err := v.Interval().Fit(datetime.Fields(typmod>>fieldsShift), int(typmod&anyPrecision))
			return NewInterval(iv), err
		},
	},
}
