package picture

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/datetime"
)

// Time is a template for dates, times and intervals.
type Time []item

var timeKeywords = strings.Fields(`FM TM TH SP FX A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY Day Dy D FF1 FF2 FF3 FF4 FF5 FF6
	HH24 HH12 HH IDDD ID IW IYYY IYY IY I J MI MM MONTH MON MS Month Mon OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y`)

// NewTime reads a template.
func NewTime(template string) Time {
	var t Time
	bare := false
	for _, it := range split(template, timeKeywords) {
		switch suffix := it.key == "TH" || it.key == "SP"; {
		case it.key == "FM" || it.key == "TM":
			bare = true
		case suffix && (len(t) == 0 || t[len(t)-1].key == ""):
			t = append(t, item{text: it.text[:1]}, item{text: it.text[1:]})
		case it.key == "TH":
			t[len(t)-1].ordinal = it.text
		case !suffix:
			it.bare, bare = bare, false
			t = append(t, it)
		}
	}
	return t
}

// moment is what a template prints: a reading of a clock and calendar, or the fields of an interval.
type moment struct {
	interval                  bool
	year, month, day, yearDay int
	date, micros              int64
	zone                      string
	offset                    int
}

// Format prints a finite timestamp, on a zone's clocks if zoned is set.
func (t Time) Format(ts int64, zone *datetime.Zone, zoned bool) (string, error) {
	var m moment
	if zoned {
		m.zone, m.offset = zone.At(ts)
	}
	m.date, m.micros = datetime.Split(ts + int64(m.offset)*datetime.Second)
	m.year, m.month, m.day = datetime.Civil(m.date)
	m.yearDay = datetime.Midnight(m.date).YearDay()
	return t.format(&m)
}

// FormatInterval prints a finite interval.
func (t Time) FormatInterval(iv datetime.Interval) (string, error) {
	m := moment{interval: true, year: int(iv.Months / 12), month: int(iv.Months % 12), day: int(iv.Days), micros: iv.Micros}
	m.date, m.yearDay = datetime.DateOf(m.year, m.month, m.day), 30*int(iv.Months)+m.day
	return t.format(&m)
}

func (t Time) format(m *moment) (string, error) {
	var out strings.Builder
	for _, it := range t {
		if n, width, ok := m.number(it.key); ok {
			if it.bare && it.key != "MS" && it.key != "US" && it.key[0] != 'F' && it.key[0] != 'T' {
				width = 0
			}
			digits := fmt.Sprintf("%0*d", width, max(n, -n))
			if it.key == "Y,YYY" {
				digits = fmt.Sprintf("%d,%03d", max(n, -n)/1000, max(n, -n)%1000)
			}
			if n < 0 {
				out.WriteByte('-')
			}
			if out.WriteString(digits); it.ordinal != "" {
				out.WriteString(ordinalSuffix(digits, it.ordinal))
			}
		} else if word, calendar := m.word(it); calendar && m.interval {
			return "", pgerr.New(pgerr.InvalidDatetimeFormat, "invalid format specification for an interval value").
				WithHint("Intervals are not tied to specific calendar dates.")
		} else {
			out.WriteString(word)
		}
	}
	return out.String(), nil
}

// number returns the value and width of a keyword that prints as digits.
func (m *moment) number(key string) (n, width int, ok bool) {
	hour, day := int(m.micros/datetime.Hour), datetime.Midnight(m.date)
	switch key {
	case "HH24":
		return hour, 2, true
	case "HH", "HH12":
		if hour%12 == 0 {
			return 12, 2, true
		}
		return hour % 12, 2, true
	case "MI":
		return int(m.micros / datetime.Minute % 60), 2, true
	case "SS":
		return int(m.micros / datetime.Second % 60), 2, true
	case "SSSS", "SSSSS":
		return int(m.micros / datetime.Second), 0, true
	case "MS", "US", "FF1", "FF2", "FF3", "FF4", "FF5", "FF6":
		width = fractionDigits(key)
		return int(m.micros%datetime.Second) / int(math.Pow10(6-width)), width, true
	case "MM":
		return m.month, 2, true
	case "DD":
		return m.day, 2, true
	case "DDD":
		return m.yearDay, 3, true
	case "D":
		return int(day.Weekday()) + 1, 0, !m.interval
	case "ID":
		return int(day.Weekday()+6)%7 + 1, 0, !m.interval
	case "W":
		return (m.day-1)/7 + 1, 0, true
	case "WW":
		return (m.yearDay-1)/7 + 1, 2, true
	case "IW":
		_, week := day.ISOWeek()
		return week, 2, true
	case "IDDD":
		year, _ := day.ISOWeek()
		return int(m.date-datetime.ISOWeekStart(year, 1)) + 1, 3, true
	case "Q":
		return (m.month-1)/3 + 1, 0, m.month != 0
	case "J":
		return int(m.date - datetime.JulianEpoch), 0, true
	case "CC":
		if m.interval {
			return m.year / 100, 2, true
		} else if m.year > 0 {
			return (m.year + 99) / 100, 2, true
		}
		return m.year/100 - 1, 2, true
	case "TZM":
		return max(m.offset, -m.offset) / 60 % 60, 2, !m.interval
	case "Y,YYY", "YYYY", "YYY", "YY", "Y", "IYYY", "IYY", "IY", "I":
		if n = m.year; key[0] == 'I' {
			n, _ = day.ISOWeek()
		}
		if !m.interval {
			n = datetime.YearOfEra(n)
		}
		if len(key) < 4 {
			n %= int(math.Pow10(len(key)))
		}
		return n, len(key), true
	}
	return 0, 0, false
}

func fractionDigits(key string) int {
	switch key {
	case "MS":
		return 3
	case "US":
		return 6
	}
	return int(key[2] - '0')
}

// pair returns the two words for a keyword of meridiem or era, with dots if it has them.
func pair(key string) []string {
	words := []string{"A.M.", "P.M."}
	if !strings.Contains(key, "M") {
		words = []string{"A.D.", "B.C."}
	}
	if len(key) == 2 {
		return []string{words[0][:1] + words[0][2:3], words[1][:1] + words[1][2:3]}
	}
	return words
}

// word returns the text of an item that is not a number, and whether it needs a real date.
func (m *moment) word(it item) (word string, calendar bool) {
	padded := func(name string, width int) string {
		if len(it.key) == 3 && it.key != "DAY" || it.key == "DY" {
			return it.cased(name[:3])
		} else if it.bare {
			width = 0
		}
		return fmt.Sprintf("%-*s", width, it.cased(name))
	}
	switch it.key {
	case "":
		return it.text, false
	case "FX", "Q":
		return "", false
	case "AM", "PM", "A.M.", "P.M.":
		return it.cased(pair(it.key)[max(m.micros%datetime.Day, 0)/(12*datetime.Hour)]), false
	case "AD", "BC", "A.D.", "B.C.":
		return it.cased(pair(it.key)[min(max(1-m.year, 0), 1)]), true
	case "MONTH", "MON":
		return padded(time.Month(m.month).String(), 9), true
	case "DAY", "DY":
		return padded(datetime.Midnight(m.date).Weekday().String(), 9), true
	case "RM":
		switch {
		case m.month < 0 || m.month == 0 && m.year < 0:
			return padded(roman((m.month+12)%12+1), 4), false
		case m.month > 0 || m.year > 0:
			return padded(roman((m.month+11)%12+1), 4), false
		}
		return "", false
	case "TZ":
		return it.cased(m.zone), true
	case "TZH", "OF":
		offset := string(datetime.AppendOffset(nil, m.offset/60*60))
		if it.key == "TZH" {
			offset, _, _ = strings.Cut(offset, ":")
		} else if it.bare && offset[1] == '0' {
			offset = offset[:1] + offset[2:]
		}
		return offset, true
	}
	return "", true
}
