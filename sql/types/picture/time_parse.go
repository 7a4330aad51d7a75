package picture

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

// Reading is what a template found in a text.
type Reading struct {
	Date, Clock int64
	// Zone is nil if the text gave none.
	Zone *datetime.Zone
}

// Has reports whether the template has fields of a date, of a time and of a zone.
func (t Time) Has() (date, clock, zone bool) {
	for _, it := range t {
		switch k := it.key; {
		case k == "" || k == "FX":
		case k == "OF" || k[0] == 'T':
			zone = true
		case k[0] == 'H' || k[0] == 'S' || k[0] == 'F' || slices.Contains([]string{"MI", "MS", "US", "AM", "PM", "A.M.", "P.M."}, k):
			clock = true
		default:
			date = true
		}
	}
	return date, clock, zone
}

// field is a quantity that a keyword gives. Zero means that none has.
type field int

const (
	year field = iota
	century
	bc
	month
	day
	yearDay
	weekday
	week
	monthWeek
	julian
	hour
	pm
	minute
	second
	daySecond
	millis
	micros
	zoneHour
	zoneMinute
	ignored
)

// numericFields gives the field and usual width of each keyword that reads digits.
var numericFields = map[string]struct {
	field field
	width int
}{
	"YYYY": {year, 4}, "YYY": {year, 3}, "YY": {year, 2}, "Y": {year, 1}, "IYYY": {year, 4}, "IYY": {year, 3}, "IY": {year, 2}, "I": {year, 1},
	"CC": {century, 2}, "MM": {month, 2}, "DD": {day, 2}, "DDD": {yearDay, 3}, "IDDD": {yearDay, 3}, "D": {weekday, 1}, "ID": {weekday, 1},
	"WW": {week, 2}, "IW": {week, 2}, "W": {monthWeek, 1}, "J": {julian, 1}, "Q": {ignored, 1},
	"HH": {hour, 2}, "HH12": {hour, 2}, "HH24": {hour, 2}, "MI": {minute, 2}, "SS": {second, 2}, "SSSS": {daySecond, 4}, "SSSSS": {daySecond, 5},
	"MS": {millis, 3}, "US": {micros, 6}, "FF1": {micros, 1}, "FF2": {micros, 2}, "FF3": {micros, 3}, "FF4": {micros, 4}, "FF5": {micros, 5}, "FF6": {micros, 6},
	"TZM": {zoneMinute, 2},
}

// scanner reads a text by a template. Its first error sticks.
type scanner struct {
	settings    *datetime.Settings
	input, rest string
	err         error
	// exact is set by FX. Without it, spare counts the characters skipped that the template did not ask for.
	exact bool
	spare int

	fields                     [ignored + 1]int
	twelveHour, iso, gregorian bool
	yearDigits, digits         int
	zoneSign                   int
	zone                       *datetime.Zone
}

func (s *scanner) fail(format string, args ...any) {
	if s.err == nil {
		s.err = pgerr.New(pgerr.InvalidDatetimeFormat, format, args...)
	}
}

func (s *scanner) outOfRange() error {
	return pgerr.New(pgerr.DatetimeFieldOverflow, `date/time field value out of range: "%s"`, s.input)
}

func (s *scanner) skipSpace() {
	trimmed := strings.TrimLeft(s.rest, " \t\n\r\v\f")
	s.rest, s.spare = trimmed, s.spare+len(s.rest)-len(trimmed)
}

func isSeparator(c byte) bool { return c < 0x7f && !isDigit(c) && (c|0x20 < 'a' || c|0x20 > 'z') }

// Parse reads input. With standard set it follows SQL/JSON, where the text must match the whole template.
func (t Time) Parse(settings *datetime.Settings, input string, standard bool) (Reading, error) {
	s := scanner{settings: settings, input: input, rest: input, exact: standard, digits: 6}
	i := 0
	for ; i < len(t) && s.rest != "" && s.err == nil; i++ {
		it := t[i]
		if !s.exact && it.key != "FX" && (it.key != "" || i == 0) {
			s.skipSpace()
		}
		switch separator := !it.quoted && isSeparator(it.text[0]); {
		case it.key != "":
			// Digits are read to their end, unless more digits follow in the template.
			s.keyword(it, it.bare || it.ordinal != "" || i+1 == len(t) || !t[i+1].numeric())
		case standard && (!strings.HasPrefix(s.rest, it.text) || !it.quoted && !strings.Contains("-./,':; ", it.text)):
			s.fail(`unmatched format character "%s"`, it.text)
		case s.exact, separator && isSeparator(s.rest[0]), !separator && s.spare <= 0:
			s.rest = skipCharacter(s.rest)
		default:
			s.spare--
		}
	}
	if s.skipSpace(); standard && (i < len(t) || s.rest != "") {
		s.fail("the input does not match the whole datetime format")
	}
	if s.iso && s.gregorian {
		s.fail("invalid combination of date conventions")
	}
	if s.err != nil {
		return Reading{}, s.err
	}
	return s.reading()
}

func (it item) numeric() bool {
	_, ok := numericFields[it.key]
	return ok || it.key == "Y,YYY" || it.key == "" && isDigit(it.text[0])
}

func (s *scanner) set(f field, n int, it item) {
	if old := s.fields[f]; old != 0 && old != n && f != ignored {
		s.fail(`conflicting values for "%s" field in formatting string`, it.text)
	}
	s.fields[f] = n
	if it.key[0] == 'I' {
		s.iso = true
	} else if (f == year || f >= month && f <= monthWeek) && it.key != "DAY" && it.key != "DY" {
		s.gregorian = true
	}
}

// number reads an integer and returns it with its length. Unless greedy, that must be width.
func (s *scanner) number(it item, width int, greedy bool) (n, length int) {
	start := len(s.rest)
	text := strings.TrimLeft(s.rest, " \t\n\r")
	end := len(text) - len(strings.TrimLeft(strings.TrimLeft(text, "+-"), "0123456789"))
	if !greedy {
		if end < width {
			s.fail(`invalid value "%.*s" for "%s"`, width, text, it.text)
		}
		end = min(end, width)
	}
	parsed, err := strconv.ParseInt(text[:end], 10, 32)
	if errors.Is(err, strconv.ErrRange) {
		s.err = cmp.Or(s.err, s.outOfRange())
	} else if err != nil {
		s.fail(`invalid value "%.*s" for "%s"`, width, text, it.text)
	}
	s.rest = text[end:]
	return int(parsed), start - len(s.rest)
}

// choice reads the longest of the words that comes next, and returns its index.
func (s *scanner) choice(it item, count int, word func(int) string) int {
	best, length := 0, 0
	for i := range count {
		if w := word(i); len(w) > length && len(w) <= len(s.rest) && strings.EqualFold(w, s.rest[:len(w)]) {
			best, length = i, len(w)
		}
	}
	if length == 0 {
		s.fail(`invalid value "%.10s" for "%s"`, s.rest, it.text)
	}
	s.rest = s.rest[length:]
	return best
}

func (s *scanner) keyword(it item, greedy bool) {
	name := func(full string) string {
		if it.key == "MON" || it.key == "DY" {
			return full[:3]
		}
		return full
	}
	switch it.key {
	case "FX":
		s.exact = true
	case "AM", "PM", "A.M.", "P.M.":
		s.twelveHour = true
		s.set(pm, s.choice(it, 2, func(i int) string { return pair(it.key)[i] }), it)
	case "AD", "BC", "A.D.", "B.C.":
		s.set(bc, s.choice(it, 2, func(i int) string { return pair(it.key)[i] }), it)
	case "MONTH", "MON":
		s.set(month, 1+s.choice(it, 12, func(i int) string { return name(time.Month(i + 1).String()) }), it)
	case "RM":
		s.set(month, 1+s.choice(it, 12, func(i int) string { return roman(i + 1) }), it)
	case "DAY", "DY":
		s.set(weekday, 1+s.choice(it, 7, func(i int) string { return name(time.Weekday(i).String()) }), it)
	case "Y,YYY":
		thousands, _ := s.number(it, 1, true)
		s.choice(it, 1, func(int) string { return "," })
		units, _ := s.number(it, 3, false)
		s.set(year, 1000*thousands+units, it)
	case "TZ", "OF", "TZH":
		s.offset(it, greedy)
	default:
		s.digitField(it, greedy)
	}
	if it.ordinal != "" {
		s.rest = skipCharacter(skipCharacter(s.rest))
	}
	if s.spare = 0; !s.exact {
		s.skipSpace()
	}
}

func (s *scanner) digitField(it item, greedy bool) {
	f := numericFields[it.key]
	n, length := s.number(it, f.width, greedy)
	switch {
	case f.field == year:
		// A short year is the one nearest to 2020.
		if s.yearDigits = f.width; f.width < 4 && length < 4 && n < 100 {
			n = 1970 + (n+30)%100
		} else if f.width < 4 && length < 4 {
			n = 1520 + (n+480)%1000
		}
	case f.field == millis:
		n *= int(math.Pow10(max(3-length, 0)))
	case f.field == micros:
		n, s.digits = n*int(math.Pow10(max(6-length, 0))), f.width
	case it.key == "ID":
		n = n%7 + 1
	case it.key == "HH" || it.key == "HH12":
		s.twelveHour = true
	case f.field == zoneMinute:
		s.zoneSign = cmp.Or(s.zoneSign, 1)
	}
	s.set(f.field, n, it)
}

func (s *scanner) offset(it item, greedy bool) {
	for n := min(len(s.rest), 10); it.key == "TZ" && n > 0; n-- {
		if s.zone, _ = s.settings.Abbreviation(strings.ToLower(s.rest[:n])); s.zone != nil {
			s.rest = s.rest[n:]
			return
		}
	}
	// A minus sign may have been taken for a separator.
	s.zoneSign = 1
	if done := s.input[:len(s.input)-len(s.rest)]; strings.HasPrefix(s.rest, "-") || s.spare > 0 && strings.HasSuffix(done, "-") && !strings.HasPrefix(s.rest, "+") {
		s.zoneSign = -1
	}
	s.rest = strings.TrimLeft(s.rest, "+-")
	s.fields[zoneHour], _ = s.number(it, 2, greedy)
	if rest, ok := strings.CutPrefix(s.rest, ":"); ok && it.key != "TZH" {
		s.rest = rest
		s.fields[zoneMinute], _ = s.number(it, 2, greedy)
	}
}

func (s *scanner) reading() (Reading, error) {
	f := &s.fields
	h, m, sec := cmp.Or(f[hour], f[daySecond]/3600), cmp.Or(f[minute], f[daySecond]/60%60), cmp.Or(f[second], f[daySecond]%60)
	if s.twelveHour {
		if h < 1 || h > 12 {
			s.fail(`hour "%d" is invalid for the 12-hour clock`, h)
		}
		h = h%12 + 12*f[pm]
	}
	fraction := 1000*f[millis] + f[micros]
	clock, _ := datetime.Clock(h, m, int64(sec)*datetime.Second+int64(fraction))
	date, ok := s.date()
	r := Reading{Date: date, Clock: datetime.Round(clock, s.digits), Zone: s.zone}
	switch {
	case s.err != nil:
		return r, s.err
	case !ok || min(h, m, sec, fraction) < 0 || h > 23 || m > 59 || sec > 59 || fraction > 999999:
		return r, s.outOfRange()
	case f[zoneHour] > 15 || f[zoneMinute] > 59 || f[zoneMinute] < 0:
		return r, pgerr.New(pgerr.InvalidTimeZoneDisplacementValue, `time zone displacement out of range: "%s"`, s.input)
	case s.zoneSign != 0:
		r.Zone = datetime.FixedZone(s.zoneSign * (3600*f[zoneHour] + 60*f[zoneMinute]))
	}
	return r, nil
}

// year counts as the calendar does, with 0 for 1 BC.
func (s *scanner) year() int {
	y, cc, sign := s.fields[year], s.fields[century], 1-2*s.fields[bc]
	switch {
	case cc != 0 && (y == 0 || s.yearDigits == 1 || s.yearDigits == 2):
		within := 1
		if y != 0 {
			within = cmp.Or(y%100, 100)
		} else if cc*sign < 0 {
			within = 100
		}
		y = (max(cc, -cc)-1)*100 + within
		y *= cmp.Compare(cc*sign, 0)
	default:
		y *= sign
	}
	if y < 0 {
		return y + 1
	}
	return y
}

func (s *scanner) date() (date int64, ok bool) {
	f := &s.fields
	y, m, d := s.year(), 1, 1
	if f[julian] != 0 {
		y, m, d = datetime.Civil(int64(f[julian]) + datetime.JulianEpoch)
	}
	if f[week] != 0 && s.iso {
		return datetime.ISOWeekStart(y, f[week]) + int64(cmp.Or(f[weekday], 2)+5)%7, true
	} else if f[week] != 0 {
		f[yearDay] = 7*f[week] - 6
	}
	if f[monthWeek] != 0 {
		f[day] = 7*f[monthWeek] - 6
	}
	m, d = cmp.Or(f[month], m), cmp.Or(f[day], d)
	if f[yearDay] != 0 && (m <= 1 || d <= 1) {
		if y == 0 && f[bc] == 0 {
			s.fail("cannot calculate day of year without year information")
		}
		if s.iso {
			return datetime.ISOWeekStart(y, 1) + int64(f[yearDay]-1), true
		}
		sameYear, dayMonth, dayOfMonth := datetime.Civil(datetime.DateOf(y, 1, f[yearDay]))
		if sameYear != y {
			return 0, false
		}
		m, d = cmp.Or(f[month], dayMonth), cmp.Or(f[day], dayOfMonth)
	}
	return datetime.DateOf(y, m, d), datetime.ValidDay(y, m, d)
}
