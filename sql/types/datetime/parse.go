package datetime

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// ParseDate reads a date in any form that PostgreSQL takes.
func (s *Settings) ParseDate(input string) (int64, error) {
	r := reading{Settings: s}
	if err := r.read(input); err != nil {
		return 0, explain(err, "date", input)
	}
	date, err := CheckDate(r.date)
	if err != nil {
		return 0, pgerr.New(pgerr.DatetimeFieldOverflow, `date out of range: "%s"`, input)
	}
	return date, nil
}

// ParseTimestamp reads a timestamp. Unless zoned is set, it ignores a zone in the text.
func (s *Settings) ParseTimestamp(input string, zoned bool) (int64, error) {
	r, typeName := reading{Settings: s}, "timestamp"
	if zoned {
		typeName = "timestamp with time zone"
	}
	if err := r.read(input); err != nil {
		return 0, explain(err, typeName, input)
	}
	ts, err := Join(r.date, r.clock)
	if err == nil && zoned && !Infinite(ts) {
		ts -= int64(r.offsetAt(ts)) * Second
	}
	if _, outside := CheckTimestamp(ts); err != nil || outside != nil {
		return 0, pgerr.New(pgerr.DatetimeFieldOverflow, `timestamp out of range: "%s"`, input)
	}
	return ts, nil
}

// ParseTime reads a time of day. Its offset is the session's, unless the text gives a zone.
func (s *Settings) ParseTime(input, typeName string) (TimeTZ, error) {
	r := reading{Settings: s, timeOnly: true}
	if err := r.read(input); err != nil {
		return TimeTZ{}, explain(err, typeName, input)
	}
	if !r.has(haveDate) {
		r.date, _ = Split(s.Zone.Local(s.Now))
	}
	local, err := Join(r.date, r.clock)
	return TimeTZ{r.clock, r.offsetAt(local)}, err
}

// fieldSet says which fields have been read. None may be given twice.
type fieldSet uint16

const (
	haveYear fieldSet = 1 << iota
	haveMonth
	haveDay
	haveTime
	haveZone
	haveDaylight
	haveMeridiem
	haveEra
	haveWeekday

	haveDate = haveYear | haveMonth | haveDay
)

// reading is a date and time, as far as its tokens have been taken in.
type reading struct {
	*Settings
	timeOnly bool

	have     fieldSet
	repeated bool
	// label is set after a word that says what the next number is.
	label Unit

	year, month, day, yearDay int
	shortYear, textMonth, bc  bool
	// dated says that date is set, in place of year, month and day.
	dated        bool
	hour, minute int
	micros       int64
	meridiem     int

	// offset applies if haveZone is set and zone is nil. saving is the hour that the word dst adds.
	zone           *Zone
	offset, saving int

	date, clock int64
}

func (r *reading) has(fields fieldSet) bool { return r.have&fields == fields }

func (r *reading) got(fields fieldSet) {
	r.repeated = r.repeated || r.have&fields != 0
	r.have |= fields
}

func (r *reading) offsetAt(local int64) int {
	switch {
	case !r.has(haveZone):
		return r.Zone.LocalOffset(local)
	case r.zone != nil:
		return r.zone.LocalOffset(local) + r.saving
	}
	return r.offset + r.saving
}

func (r *reading) read(input string) error {
	if r.readISO(input) {
		return r.finish()
	}
	var buf [8]token
	tokens, err := lex(buf[:0], input)
	if err != nil {
		return err
	}
	for i, t := range tokens {
		// In a time, only the first token can be a date, and only before a time or a zone's name.
		mayBeDate := !r.timeOnly || i == 0 && len(tokens) > 1 && (tokens[len(tokens)-1].kind == tokenDate || tokens[1].kind == tokenTime)
		switch t.kind {
		case tokenDate:
			err = r.dateToken(t.text, mayBeDate)
		case tokenTime:
			err = r.timeToken(t.text)
		case tokenSigned:
			err = r.offsetToken(t.text)
		case tokenNumber:
			err = r.numberToken(t.text, mayBeDate)
		case tokenWord:
			err = r.word(t.text)
		}
		if err != nil {
			return err
		} else if r.repeated {
			return errFormat
		}
	}
	return r.finish()
}

func (r *reading) finish() error {
	if r.label != 0 {
		return errFormat
	}
	if err := r.finishDate(); err != nil {
		return err
	}
	if r.has(haveMeridiem) {
		if r.hour > 12 {
			return errField
		}
		r.hour = r.hour%12 + r.meridiem
	}
	var ok bool
	if r.clock, ok = Clock(r.hour, r.minute, r.micros); !ok {
		return errField
	}
	switch named := r.zone != nil && r.zone.Name != ""; {
	case r.saving != 0 && (named || !r.has(haveZone)),
		!r.has(haveDate) && (!r.timeOnly || r.have&haveDate != 0 || named && !r.zone.fixed()),
		r.timeOnly && !r.has(haveTime):
		return errFormat
	}
	return nil
}

func (r *reading) finishDate() error {
	switch {
	case r.dated:
		return nil
	case !r.has(haveYear):
	case r.shortYear && !r.bc:
		r.year = 1970 + (r.year+30)%100
	case r.year <= 0:
		return errField
	case r.bc:
		r.year = 1 - r.year
	}
	if r.yearDay != 0 {
		r.date = DateOf(r.year, 1, r.yearDay)
		return nil
	}
	if r.has(haveMonth) && (r.month < 1 || r.month > 12) || r.has(haveDay) && (r.day < 1 || r.day > 31) ||
		r.has(haveDate) && !ValidDay(r.year, r.month, r.day) {
		return errField
	}
	r.date = DateOf(r.year, r.month, r.day)
	return nil
}

func (r *reading) setDate(date int64) {
	r.date, r.dated = date, true
	r.got(haveDate)
}

func (r *reading) setClock(clock int64) {
	r.hour, r.minute, r.micros = int(clock/Hour), int(clock%Hour/Minute), clock%Minute
	r.got(haveTime)
}

func (r *reading) dateToken(text string, mayBeDate bool) error {
	if r.label == 0 && mayBeDate && !r.has(haveMonth|haveDay) {
		return r.separatedDate(text)
	}
	if r.label == 0 && !isDigit(text[0]) {
		if r.zone = LoadZone(text); r.zone == nil {
			return unknownZone(text)
		}
		r.got(haveZone)
		return nil
	}
	// What is left is a number run into a negative offset, as in 040506-08.
	sign := strings.IndexByte(text, '-')
	if sign < 0 {
		return errFormat
	}
	if err := r.offsetToken(text[sign:]); err != nil {
		return err
	} else if r.label != 0 {
		return r.labeled(text[:sign])
	}
	return r.runTogether(text[:sign], r.timeOnly)
}

// separatedDate reads a whole date, taking a month's name before the numbers around it.
func (r *reading) separatedDate(text string) error {
	numbers := make([]string, 0, 4)
	for text != "" {
		text = text[skip(text, 0, func(c byte) bool { return !isDigit(c) && !isLetter(c) }, ""):]
		end := skip(text, 0, isDigit, "")
		if end > 0 {
			numbers = append(numbers, text[:end])
		} else {
			end = skip(text, 0, isLetter, "")
			if k := keywords[text[:end]]; k.kind == wordMonth {
				r.month, r.textMonth = int(k.value), true
				r.got(haveMonth)
			} else if k.kind != wordNoise {
				return errFormat
			}
		}
		text = text[min(end+1, len(text)):]
	}
	for _, number := range numbers {
		if err := r.number(number); err != nil {
			return err
		}
	}
	if r.have&^haveZone != haveDate {
		return errFormat
	}
	return nil
}

func (r *reading) timeToken(text string) error {
	if r.label == Hours {
		r.label = 0
	}
	hour, minute, micros, err := readClock(text, false)
	if err == nil && hour > 24 {
		return errField
	}
	r.hour, r.minute, r.micros = int(hour), int(minute), micros
	r.got(haveTime)
	return err
}

func (r *reading) offsetToken(text string) (err error) {
	r.offset, err = readOffset(text)
	r.got(haveZone)
	return err
}

func (r *reading) numberToken(text string, mayBeDate bool) error {
	switch point := strings.IndexByte(text, '.'); {
	case r.label != 0:
		return r.labeled(text)
	case point >= 0 && mayBeDate && r.have&haveDate == 0:
		return r.separatedDate(text)
	case r.timeOnly:
		return r.runTogether(text, true)
	case point > 2 || len(text) >= 6 && (r.have&haveDate == 0 || !r.has(haveTime)):
		return r.runTogether(text, false)
	}
	return r.number(text)
}

// labeled reads the number after J or T.
func (r *reading) labeled(text string) error {
	label := r.label
	if r.label = 0; label == Hours {
		return r.runTogether(text, true)
	}
	day, rest, err := cutInt(text, 32)
	if err != nil {
		return err
	}
	part, err := fraction(rest)
	if err != nil || label != julian {
		return errFormat
	}
	if r.setDate(day + JulianEpoch); rest != "" {
		r.setClock(int64(part * float64(Day)))
	}
	return nil
}

// runTogether reads yyyymmdd, yymmdd, hhmmss or hhmm.
func (r *reading) runTogether(text string, isTime bool) error {
	n, rest, err := cutInt(text, 64)
	if err != nil {
		return err
	}
	width := len(text) - len(rest)
	if rest == "" && width >= 6 && !isTime && !r.has(haveDate) {
		if n/10000 > 1<<31 {
			return errField
		}
		r.year, r.month, r.day, r.shortYear = int(n/10000), int(n/100%100), int(n%100), width == 6
		r.got(haveDate)
		return nil
	}
	if width == 4 {
		n *= 100
	} else if width != 6 {
		return errFormat
	}
	micros, err := fractionMicros(rest)
	r.hour, r.minute, r.micros = int(n/10000), int(n/100%100), n%100*Second+micros
	r.got(haveTime)
	return err
}

// number takes a lone number as the field that comes next, in the session's order of fields.
func (r *reading) number(text string) error {
	n64, rest, err := cutInt(text, 32)
	switch {
	case err != nil:
		return err
	case r.has(haveDate) || len(text)-len(rest) > 2 && rest != "":
		return r.runTogether(text, true)
	case rest != "":
		return errFormat
	}
	n, long := int(n64), len(text) >= 3
	switch known := r.have & haveDate; {
	case known == haveYear && len(text) == 3 && n >= 1 && n <= 366:
		r.yearDay = n
		r.got(haveMonth | haveDay)
	case known == haveMonth|haveDay, (known == 0 || known == haveMonth && r.textMonth) && (long || r.order == orderYMD):
		r.year, r.shortYear = n, !long
		r.got(haveYear)
	case known == haveYear, known == haveDay, known == 0 && r.order == orderMDY:
		r.month = n
		r.got(haveMonth)
	case known == haveYear|haveMonth && r.textMonth && long && r.shortYear:
		r.day, r.year, r.shortYear = r.year, n, false
		r.got(haveDay)
	default:
		r.day = n
		r.got(haveDay)
	}
	return nil
}

func (r *reading) word(text string) error {
	k := keywords[text]
	if r.timeOnly && (k.kind == wordMonth || k.kind == wordWeekday || k.kind == wordRelativeDay || k.kind == wordConstant) {
		return errFormat
	}
	switch k.kind {
	case notKeyword:
		return r.zoneWord(text)
	case wordNoise:
	case wordMonth:
		// A number before it was taken for the month, but is the day.
		if r.have&(haveMonth|haveDay) == haveMonth && !r.textMonth && r.month >= 1 && r.month <= 31 {
			r.day, r.have = r.month, r.have&^haveMonth|haveDay
		}
		r.month, r.textMonth = int(k.value), true
		r.got(haveMonth)
	case wordWeekday:
		r.got(haveWeekday)
	case wordMeridiem:
		r.meridiem = int(k.value)
		r.got(haveMeridiem)
	case wordEra:
		r.bc = k.value == 1
		r.got(haveEra)
	case wordDaylight:
		r.saving = 3600
		r.got(haveDaylight)
	case wordLabel:
		if r.label != 0 || text == "t" && !r.timeOnly && !r.has(haveDate) {
			return errFormat
		}
		r.label = Unit(k.value)
	case wordRelativeDay:
		today, _ := Split(r.Zone.Local(r.Now))
		r.setDate(today + k.value)
	case wordMidnight:
		r.got(haveTime | haveZone)
	case wordNow:
		r.offset, k.value = r.Zone.Offset(r.Now), r.Zone.Local(r.Now)
		fallthrough
	case wordConstant:
		date, clock := Split(k.value)
		r.setDate(date)
		r.setClock(clock)
		r.got(haveZone)
	}
	return nil
}

func (r *reading) zoneWord(text string) error {
	var daylight bool
	if r.zone, daylight = r.Abbreviation(text); r.zone == nil {
		if r.zone = LoadZone(text); r.zone == nil {
			return errFormat
		}
	}
	if r.got(haveZone); daylight {
		r.got(haveDaylight)
	}
	return nil
}
