package datetime

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
)

// ParseInterval reads an interval. The last of the fields is the unit of a number that has none.
func (s *Settings) ParseInterval(input string, fields Fields) (Interval, error) {
	var sum intervalSum
	err := sum.readWords(input, fields, s.intervalStyle == intervalStandard)
	if errors.Is(err, errFormat) {
		sum = intervalSum{}
		err = sum.readISO(input)
	}
	switch {
	case sum.overflow:
		return Interval{}, explain(errField, "interval", input)
	case err != nil:
		return Interval{}, explain(err, "interval", input)
	case sum.infinity != 0:
		return infiniteInterval(float64(sum.infinity))
	}
	iv := Interval{int32(sum.narrow(12*sum.years + sum.months)), int32(sum.days), sum.micros}
	if sum.overflow {
		return iv, ErrIntervalRange
	}
	return iv, nil
}

// intervalSum adds up the quantities in an interval's text.
type intervalSum struct {
	checked
	years, months, days, micros int64
	infinity                    int64
}

// addUnits adds a whole number and a fraction of a unit. The fraction goes to smaller units.
func (s *intervalSum) addUnits(whole int64, part float64, u Unit) {
	switch length := unitLengths[u]; {
	case u <= Hours:
		s.micros = s.add(s.micros, s.mul(whole, length))
		s.addMicros(part * float64(length))
	case u <= Weeks:
		s.days = s.narrow(s.days + s.narrow(s.narrow(whole)*length))
		s.addDays(part * float64(length))
	case u == Months:
		s.months = s.narrow(s.months + s.narrow(whole))
		s.addDays(part * 30)
	default:
		s.years = s.narrow(s.years + s.narrow(s.narrow(whole)*length/12))
		s.months = s.narrow(s.months + int64(math.RoundToEven(part*float64(length))))
	}
}

func (s *intervalSum) addDays(days float64) {
	whole, part := math.Modf(days)
	s.days = s.narrow(s.days + int64(whole))
	s.addMicros(part * float64(Day))
}

func (s *intervalSum) addMicros(micros float64) {
	whole, part := math.Modf(micros)
	s.micros = s.add(s.micros, int64(whole+math.RoundToEven(part)))
}

// unitSet has a bit for each Unit that was given. None may be given twice.
type unitSet uint32

const (
	allSeconds unitSet = 1<<Microseconds | 1<<Milliseconds | 1<<Seconds
	allClock           = allSeconds | 1<<Minutes | 1<<Hours
)

// readWords reads from the right, so that each unit is known before its number.
func (s *intervalSum) readWords(input string, fields Fields, standard bool) error {
	var buf [8]token
	tokens, err := lex(buf[:0], input)
	if err != nil || len(tokens) == 0 {
		return errFormat
	}
	if k := keywords[tokens[0].text]; len(tokens) == 1 && Infinite(k.value) {
		s.infinity = k.value
		return nil
	}
	// In the standard's style, a lone leading sign covers every field.
	negateAll := standard && tokens[0].text[0] == '-' && !slices.ContainsFunc(tokens[1:], func(t token) bool { return t.kind == tokenSigned })
	ago := tokens[len(tokens)-1].text == "ago"
	if ago {
		tokens = tokens[:len(tokens)-1]
	}
	_, unit := fields.units()
	if ago {
		unit = 0
	}
	var seen unitSet
	wantNumber := false
	for _, t := range slices.Backward(tokens) {
		if t.kind == tokenWord {
			if unit = unitNamed(t.text); wantNumber || unit == 0 || unit > Millennia || unit == Quarters {
				return errFormat
			}
			wantNumber = true
			continue
		}
		if negateAll && t.text[0] != '-' {
			t.text = "-" + t.text
		}
		var given unitSet
		if strings.Contains(t.text, ":") {
			given, unit, err = allClock, Days, s.addClock(t, fields == FieldMinute|FieldSecond)
		} else {
			given, unit, err = s.addNumber(t.text, unit)
		}
		if err != nil {
			return err
		} else if seen&given != 0 {
			return errFormat
		}
		seen, wantNumber = seen|given, false
	}
	if wantNumber || seen == 0 {
		return errFormat
	}
	if ago {
		s.years, s.months, s.days, s.micros = s.narrow(-s.years), s.narrow(-s.months), s.narrow(-s.days), s.sub(0, s.micros)
	}
	return nil
}

func (s *intervalSum) addClock(t token, minuteFirst bool) error {
	hour, minute, micros, err := readClock(strings.TrimLeft(t.text, "+-"), minuteFirst)
	var c checked
	if micros = c.add(c.mul(hour, Hour), minute*Minute+micros); c.overflow {
		err = errField
	}
	if err != nil && t.kind == tokenSigned {
		return errFormat
	} else if t.text[0] == '-' {
		micros = -micros
	}
	s.micros = s.add(s.micros, micros)
	return err
}

// addNumber adds 3, 1.5 or the years and months 1-2. It returns the unit for a bare number before it.
func (s *intervalSum) addNumber(text string, unit Unit) (given unitSet, next Unit, err error) {
	whole, rest, err := cutInt(text, 64)
	if err != nil {
		return 0, 0, err
	}
	sign, part := int64(1), 0.0
	if text[0] == '-' {
		sign = -1
	}
	if after, ok := strings.CutPrefix(rest, "-"); ok {
		months, rest, err := cutInt(after, 32)
		if err != nil || months < 0 || months > 11 {
			return 0, 0, errField
		} else if rest != "" {
			return 0, 0, errFormat
		}
		whole, unit = s.add(s.mul(whole, 12), sign*months), Months
	} else if part, err = fraction(rest); err != nil || unit == 0 {
		return 0, 0, errFormat
	}
	switch s.addUnits(whole, float64(sign)*part, unit); {
	case unit == Seconds && part != 0:
		return allSeconds, unit, nil
	case unit == Hours:
		return 1 << unit, Days, nil
	}
	return 1 << unit, unit, nil
}

// readISO reads ISO 8601's forms, such as P1Y2M3DT4H5M6S and P0001-02-03T04:05:06.
func (s *intervalSum) readISO(input string) error {
	body, ok := strings.CutPrefix(input, "P")
	if !ok || body == "" {
		return errFormat
	}
	date, clock, _ := strings.Cut(body, "T")
	if err := s.readISOHalf(date, "YMDW", '-', 8, []Unit{Years, Months, Days, Weeks}); err != nil {
		return err
	}
	return s.readISOHalf(clock, "HMS", ':', 6, []Unit{Hours, Minutes, Seconds})
}

func (s *intervalSum) readISOHalf(text, letters string, separator byte, packedWidth int, units []Unit) error {
	positional := false
	for i := 0; text != ""; i++ {
		whole, part, rest, err := cutISONumber(text)
		if err != nil {
			return err
		}
		switch letter := strings.IndexByte(letters, peek(rest, 0)); {
		case letter >= 0 && !positional:
			s.addUnits(whole, part, units[letter])
		case i == 0 && rest == "" && skip(strings.TrimPrefix(text, "-"), 0, isDigit, "") == packedWidth:
			s.addUnits(whole/10000, 0, units[0])
			s.addUnits(whole/100%100, 0, units[1])
			s.addUnits(whole%100, part, units[2])
		case (i == 0 || positional) && (rest == "" || rest[0] == separator && len(rest) > 1 && i < 2):
			positional = true
			s.addUnits(whole, part, units[i])
		default:
			return errFormat
		}
		text = rest[min(1, len(rest)):]
	}
	return nil
}

func cutISONumber(s string) (whole int64, part float64, rest string, err error) {
	end := skip(s, 1, isDigit, ".")
	if peek(s, end)|0x20 == 'e' {
		end = skip(s, min(end+2, len(s)), isDigit, "")
	}
	f, err := strconv.ParseFloat(s[:end], 64)
	if err != nil || s[0] == '+' {
		return 0, 0, "", errFormat
	} else if math.Abs(f) > 1e15 {
		return 0, 0, "", errField
	}
	return int64(f), f - math.Trunc(f), s[end:], nil
}
