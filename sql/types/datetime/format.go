package datetime

import (
	"bytes"
	"strconv"
)

// appendPadded appends the absolute value of n with leading zeros.
func appendPadded[N int | int64](dst []byte, n N, width int) []byte {
	var buf [20]byte
	digits := strconv.AppendInt(buf[:0], int64(max(n, -n)), 10)
	for i := len(digits); i < width; i++ {
		dst = append(dst, '0')
	}
	return append(dst, digits...)
}

func appendSeconds(dst []byte, micros int64, width int) []byte {
	if dst = appendPadded(dst, micros/Second, width); micros%Second == 0 {
		return dst
	}
	return bytes.TrimRight(appendPadded(append(dst, '.'), micros%Second, 6), "0")
}

func appendClock(dst []byte, micros int64, hourWidth int) []byte {
	dst = append(appendPadded(dst, micros/Hour, hourWidth), ':')
	dst = append(appendPadded(dst, micros%Hour/Minute, 2), ':')
	return appendSeconds(dst, micros%Minute, 2)
}

// AppendClock appends a time of day.
func AppendClock(dst []byte, clock int64) []byte { return appendClock(dst, clock, 2) }

// AppendOffset appends an offset, without minutes and seconds that are zero.
func AppendOffset(dst []byte, offset int) []byte {
	sign := byte('+')
	if offset < 0 {
		sign = '-'
	}
	if dst = appendPadded(append(dst, sign), offset/3600, 2); offset%3600 != 0 {
		dst = appendPadded(append(dst, ':'), offset/60%60, 2)
	}
	if offset%60 != 0 {
		dst = appendPadded(append(dst, ':'), offset%60, 2)
	}
	return dst
}

func appendInfinity(dst []byte, t int64) []byte {
	if t < 0 {
		dst = append(dst, '-')
	}
	return append(dst, "infinity"...)
}

// YearOfEra returns a year as it is written, counted back if it is BC.
func YearOfEra(year int) int { return max(year, 1-year) }

func appendEra(dst []byte, date int64) []byte {
	const firstAD = -730119
	if date < firstAD {
		return append(dst, " BC"...)
	}
	return dst
}

func (s *Settings) appendDay(dst []byte, date int64) []byte {
	year, month, day := Civil(date)
	if s.style == styleISO {
		dst = append(appendPadded(dst, YearOfEra(year), 4), '-')
		return appendPadded(append(appendPadded(dst, month, 2), '-'), day, 2)
	}
	first, second, separator := month, day, "-/-."[s.style]
	if s.order == orderDMY || s.style == styleGerman {
		first, second = day, month
	}
	dst = append(appendPadded(dst, first, 2), separator)
	return appendPadded(append(appendPadded(dst, second, 2), separator), YearOfEra(year), 4)
}

// AppendDate appends a date in the session's style.
func (s *Settings) AppendDate(dst []byte, date int64) []byte {
	if Infinite(date) {
		return appendInfinity(dst, date)
	}
	return appendEra(s.appendDay(dst, date), date)
}

// AppendTimestamp appends a timestamp in the session's style, and if zoned is set in its zone.
func (s *Settings) AppendTimestamp(dst []byte, ts int64, zoned bool) []byte {
	if Infinite(ts) {
		return appendInfinity(dst, ts)
	}
	var abbreviation string
	var offset int
	if zoned {
		abbreviation, offset = s.Zone.At(ts)
	}
	date, clock := Split(ts + int64(offset)*Second)
	if s.style != stylePostgres {
		dst = AppendClock(append(s.appendDay(dst, date), ' '), clock)
	} else {
		t, layout := Midnight(date), "Mon Jan 02 "
		if s.order == orderDMY {
			layout = "Mon 02 Jan "
		}
		dst = appendPadded(append(AppendClock(t.AppendFormat(dst, layout), clock), ' '), YearOfEra(t.Year()), 4)
	}
	if zoned && s.style == styleISO {
		dst = AppendOffset(dst, offset)
	} else if zoned {
		dst = append(append(dst, ' '), abbreviation...)
	}
	return appendEra(dst, date)
}

// AppendISO appends a timestamp as JSON has it, whatever the style. With a zone, it ends in an offset.
func AppendISO(dst []byte, ts int64, zone *Zone, zoned bool) []byte {
	if Infinite(ts) {
		return appendInfinity(dst, ts)
	}
	date, clock := Split(zone.Local(ts))
	dst = AppendClock(append(new(Settings).appendDay(dst, date), 'T'), clock)
	if zoned {
		dst = AppendISOOffset(dst, zone.Offset(ts))
	}
	return appendEra(dst, date)
}

// AppendISOOffset is AppendOffset that always gives the minutes.
func AppendISOOffset(dst []byte, offset int) []byte {
	if dst = AppendOffset(dst, offset); offset%3600 == 0 {
		return append(dst, ":00"...)
	}
	return dst
}

// AppendInterval appends an interval in the session's style.
func (s *Settings) AppendInterval(dst []byte, iv Interval) []byte {
	switch {
	case iv.Infinite():
		return appendInfinity(dst, iv.Micros)
	case s.intervalStyle == intervalVerbose:
		return iv.appendVerbose(dst)
	case s.intervalStyle == intervalStandard:
		return iv.appendStandard(dst)
	case s.intervalStyle == intervalISO:
		return iv.appendISO(dst)
	}
	return iv.appendPostgres(dst)
}

// parts returns years, months, days, hours, minutes and microseconds.
func (iv Interval) parts() [6]int64 {
	return [...]int64{int64(iv.Months / 12), int64(iv.Months % 12), int64(iv.Days), iv.Micros / Hour, iv.Micros % Hour / Minute, iv.Micros % Minute}
}

var partNames = [...]string{" year", " mon", " day", " hour", " min", " sec"}

// appendPart appends the part at index i, with its sign.
func appendPart(dst []byte, i int, n int64) []byte {
	if n < 0 {
		dst = append(dst, '-')
	}
	if i == len(partNames)-1 {
		return appendSeconds(dst, n, 1)
	}
	return appendPadded(dst, n, 1)
}

func appendNamedPart(dst []byte, i int, n int64) []byte {
	dst = append(appendPart(dst, i, n), partNames[i]...)
	if i < len(partNames)-1 && n == 1 || i == len(partNames)-1 && max(n, -n) == Second {
		return dst
	}
	return append(dst, 's')
}

func (iv Interval) appendPostgres(dst []byte) []byte {
	start, afterNegative, parts := len(dst), false, iv.parts()
	for i, n := range parts[:3] {
		if n == 0 {
			continue
		} else if afterNegative && n > 0 {
			dst = append(dst, '+')
		}
		dst, afterNegative = append(appendNamedPart(dst, i, n), ' '), n < 0
	}
	switch {
	case iv.Micros == 0 && len(dst) > start:
		return dst[:len(dst)-1]
	case iv.Micros < 0:
		dst = append(dst, '-')
	case afterNegative:
		dst = append(dst, '+')
	}
	return AppendClock(dst, iv.Micros)
}

func (iv Interval) appendVerbose(dst []byte) []byte {
	dst = append(dst, '@')
	var sign int64
	for i, n := range iv.parts() {
		if n == 0 {
			continue
		} else if sign == 0 {
			sign = n / max(n, -n)
		}
		dst = appendNamedPart(append(dst, ' '), i, n*sign)
	}
	return append(dst, [...]string{" ago", " 0", ""}[sign+1]...)
}

func (iv Interval) appendISO(dst []byte) []byte {
	if iv == (Interval{}) {
		return append(dst, "PT0S"...)
	}
	dst = append(dst, 'P')
	for i, n := range iv.parts() {
		if i == 3 && iv.Micros != 0 {
			dst = append(dst, 'T')
		}
		if n != 0 {
			dst = append(appendPart(dst, i, n), "YMDHMS"[i])
		}
	}
	return dst
}

func (iv Interval) appendStandard(dst []byte) []byte {
	months, days := int64(iv.Months), int64(iv.Days)
	yearMonth := func(dst []byte) []byte {
		return appendPadded(append(appendPadded(dst, months/12, 1), '-'), months%12, 1)
	}
	sign := func(n int64) byte { return "+-"[uint64(n)>>63] }
	negative, positive := min(months, days, iv.Micros) < 0, max(months, days, iv.Micros) > 0
	switch {
	case negative && positive || months != 0 && (days != 0 || iv.Micros != 0):
		dst = appendPadded(append(yearMonth(append(dst, sign(months))), ' ', sign(days)), days, 1)
		return appendClock(append(dst, ' ', sign(iv.Micros)), iv.Micros, 1)
	case negative:
		dst = append(dst, '-')
	case !positive:
		return append(dst, '0')
	}
	if months != 0 {
		return yearMonth(dst)
	} else if days != 0 {
		dst = append(appendPadded(dst, days, 1), ' ')
	}
	return appendClock(dst, iv.Micros, 1)
}
